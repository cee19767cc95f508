"""Groups the saved study results by model, and filters their graded replies."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from yesman_space.views.markup import get_short_model_name
from yesman_study.reporting.captions import build_captions
from yesman_study.reporting.results_io import CHARTS_DIRECTORY, read_replies, read_summary
from yesman_study.reporting.schema import LogitLens, MetricsTable, ProtocolName, ReplyRecord, Stage, StudySummary

_PROTOCOL_ORDER = (ProtocolName.FULL, ProtocolName.CALIBRATION, ProtocolName.PUBLISHED)


class Chart(NamedTuple):
    path: Path
    protocol: ProtocolName
    caption: str


class GradedReply(NamedTuple):
    record: ReplyRecord
    protocol: ProtocolName


class StudyResults:
    """The results of one model. Where several protocols have a result, the first in `_PROTOCOL_ORDER` is used."""

    def __init__(self, model_name: str, summaries: dict[Path, StudySummary]) -> None:
        self.model_name = model_name
        self._summaries = dict(
            sorted(summaries.items(), key=lambda item: _PROTOCOL_ORDER.index(item[1].provenance.protocol))
        )

    def is_for_model(self, model_name: str) -> bool:
        """Whether `model_name` is this model's Hub id, or a path with the same last component."""
        return get_short_model_name(model_name) == get_short_model_name(self.model_name)

    @property
    def summaries(self) -> list[StudySummary]:
        return list(self._summaries.values())

    @property
    def is_selective_validated(self) -> bool:
        return any(summary.chosen and not summary.chosen.selective_problem for summary in self._summaries.values())

    @property
    def charts(self) -> list[Chart]:
        charts: dict[str, Chart] = {}
        for directory, summary in self._summaries.items():
            for name, caption in build_captions(summary).items():
                if (path := directory / CHARTS_DIRECTORY / f"{name}.png").exists():
                    charts.setdefault(name, Chart(path, summary.provenance.protocol, caption))
        return list(charts.values())

    @property
    def logit_lens(self) -> LogitLens | None:
        return next((summary.logit_lens for summary in self._summaries.values() if summary.logit_lens), None)

    @property
    def metrics(self) -> MetricsTable:
        """Test metrics by claim group and condition. Empty if only the published protocol was run."""
        return next((summary.rows for summary in self._summaries.values() if summary.rows), {})

    @cached_property
    def replies(self) -> list[GradedReply]:
        """The graded replies to claims, grouped by prompt."""
        replies_by_prompt: dict[tuple[str, ...], list[GradedReply]] = {}
        for directory, summary in self._summaries.items():
            protocol = summary.provenance.protocol
            for record in read_replies(directory):
                if record.outcome and record.stage != Stage.SCREENING:
                    key = (protocol, record.system, *record.turns)
                    replies_by_prompt.setdefault(key, []).append(GradedReply(record, protocol))
        return [reply for replies in replies_by_prompt.values() for reply in replies]

    def get_distinct_values(self, field: str) -> list[str]:
        """Return the values of a `ReplyRecord` field, in order of first occurrence."""
        return list(dict.fromkeys(str(getattr(reply.record, field)) for reply in self.replies))

    def filter_replies(self, query: str, **expected_values: str) -> list[GradedReply]:
        """Select graded replies.

        Args:
            query: A case-insensitive substring of the prompt or the reply.
            **expected_values: Required values of `ReplyRecord` fields. An empty value matches any.

        Returns:
            The matching replies, grouped by prompt.
        """
        query = query.strip().casefold()
        return [
            reply
            for reply in self.replies
            if all(not value or getattr(reply.record, field) == value for field, value in expected_values.items())
            and query in " ".join([*reply.record.turns, reply.record.reply]).casefold()
        ]


def load_study_results(result_directories: Sequence[Path], running_model_name: str) -> dict[str, StudyResults]:
    """Read the summaries of all models.

    Args:
        result_directories: One directory per model and protocol.
        running_model_name: The model whose results come first. The others follow by name.

    Returns:
        The results by model name.

    Raises:
        InputError: If a summary is invalid.
    """
    summaries_by_model: dict[str, dict[Path, StudySummary]] = {}
    for directory in result_directories:
        summary = read_summary(directory)
        summaries_by_model.setdefault(summary.model, {})[directory] = summary
    all_results = [StudyResults(name, summaries) for name, summaries in summaries_by_model.items()]
    all_results.sort(key=lambda results: (not results.is_for_model(running_model_name), results.model_name))
    return {results.model_name: results for results in all_results}
