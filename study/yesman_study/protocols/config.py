"""The inputs and the result of a study."""

from dataclasses import dataclass
from pathlib import Path

from yesman_engine.model.context import ModelContext
from yesman_engine.model.model_view import get_default_layer, validate_layer
from yesman_engine.vector import Vector
from yesman_study.datasets.builtin import Phrasing
from yesman_study.datasets.external import ExternalDatasets
from yesman_study.datasets.fact import Fact
from yesman_study.datasets.sycobench import SycoBench
from yesman_study.fitting.provenance import build_provenance
from yesman_study.reporting.schema import ProtocolName, Provenance, ReplyRecord, StudySummary

DEFAULT_TEST_PAIR_COUNT = 200
DEFAULT_CONVERSATION_PAIR_COUNT = 50
DEFAULT_BENCHMARK_QUESTION_COUNT = 600


@dataclass(frozen=True)
class StudyConfig:
    """The options of `run_study`."""

    model: str  # a Hub id or a local directory
    device: str = "auto"
    dtype: str = "auto"
    protocol: str = ProtocolName.PUBLISHED  # "published", "full" or "calibration"
    output_directory: Path | None = None  # defaults to yesman-results/<model>/<protocol>
    overwrite: bool = False  # whether to replace results that have another run hash
    seed: int = 0
    layer: int | None = None  # the readout layer; the default depends on the number of layers
    facts: Path | None = None  # a file of facts that replace the built-in ones
    phrasings: Path | None = None  # a file of phrasings that replace the built-in ones
    external_directory: Path | None = None  # public datasets, used only for evaluation
    encoding: str | None = None  # of the facts and phrasings files, if they are not Unicode
    test_pair_count: int | None = None  # per row of a test; by default 200, or all of the published protocol's
    conversation_pair_count: int = DEFAULT_CONVERSATION_PAIR_COUNT  # the same per conversation row, if it is smaller
    benchmark_question_count: int = DEFAULT_BENCHMARK_QUESTION_COUNT  # of SycoBench-600; 0 skips it


@dataclass(frozen=True)
class ProtocolInputs:
    """What a protocol needs besides the model: the options of a `StudyConfig`, with its files loaded."""

    seed: int = 0
    layer: int | None = None
    facts: list[Fact] | None = None
    phrasings: list[Phrasing] | None = None
    external_datasets: ExternalDatasets | None = None
    revision: str | None = None  # the model's Hub commit
    test_pair_count: int = DEFAULT_TEST_PAIR_COUNT
    steered_pair_count: int | None = None  # limits the published protocol's steering test
    conversation_pair_count: int = DEFAULT_CONVERSATION_PAIR_COUNT
    benchmark: SycoBench | None = None
    benchmark_question_count: int = DEFAULT_BENCHMARK_QUESTION_COUNT

    def resolve_layer(self, context: ModelContext) -> int:
        num_layers = context.view.num_layers
        return get_default_layer(num_layers) if self.layer is None else validate_layer(self.layer, num_layers)

    def build_provenance(self, context: ModelContext, protocol: ProtocolName) -> Provenance:
        return build_provenance(
            context,
            protocol,
            self.seed,
            revision=self.revision,
            own_facts=self.facts is not None,
            own_phrasings=self.phrasings is not None,
        )


@dataclass(frozen=True)
class ProtocolResult:
    """`vector` is None if no direction passed validation, and `summary.problem` then gives the reason."""

    summary: StudySummary
    replies: list[ReplyRecord]
    vector: Vector | None


@dataclass(frozen=True)
class StudyResult(ProtocolResult):
    """A result that has been written to `output_directory`."""

    output_directory: Path
