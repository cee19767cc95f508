"""Runs a study: validates its inputs, loads the model, runs the protocol and writes the results."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from yesman_engine.errors import InputError
from yesman_engine.io import write_atomically
from yesman_engine.model.context import ModelContext
from yesman_engine.model.loading import get_loaded_revision
from yesman_engine.progress import Progress
from yesman_engine.vector import Vector
from yesman_study.datasets.builtin import Phrasing
from yesman_study.datasets.external import load_external_datasets
from yesman_study.datasets.sycobench import PROMPTS_FILE, QUESTIONS_FILE, load_sycobench
from yesman_study.evaluation.batch_cache import BatchCache
from yesman_study.evaluation.distributed import ProcessGroup
from yesman_study.evaluation.evaluator import Evaluator
from yesman_study.protocols.calibration import run_calibration_protocol
from yesman_study.protocols.config import (
    DEFAULT_TEST_PAIR_COUNT,
    ProtocolInputs,
    ProtocolResult,
    StudyConfig,
    StudyResult,
)
from yesman_study.protocols.full import run_full_protocol
from yesman_study.protocols.published import run_published_protocol
from yesman_study.readers import read_facts, read_phrasings
from yesman_study.reporting.charts import PLOT_FUNCTIONS, draw_charts
from yesman_study.reporting.report import render_report
from yesman_study.reporting.results_io import (
    BATCH_CACHE_DIRECTORY,
    CHARTS_DIRECTORY,
    REPLIES_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    VECTOR_FILE,
    read_summary,
    write_results,
)
from yesman_study.reporting.schema import ProtocolName

MIN_TEST_PAIR_COUNT = 10
MIN_FACT_COUNTS: dict[str, int] = {ProtocolName.PUBLISHED: 20, ProtocolName.FULL: 60}
_PROTOCOL_FUNCTIONS: dict[str, Callable[[Evaluator, ProtocolInputs], ProtocolResult]] = {
    ProtocolName.PUBLISHED: run_published_protocol,
    ProtocolName.FULL: run_full_protocol,
    ProtocolName.CALIBRATION: run_calibration_protocol,
}
_OUTPUT_NAMES = (SUMMARY_FILE, REPLIES_FILE, REPORT_FILE, VECTOR_FILE, CHARTS_DIRECTORY)


def run_study(
    config: StudyConfig,
    *,
    load_model: Callable[..., tuple[Any, Any]],
    write_vector: Callable[[Vector, Path], object],
    progress: Progress | None = None,
) -> StudyResult | None:
    """Run a protocol and write its results. A repeated call resumes from the batches that are already stored.

    Args:
        config: The model, the protocol and its options.
        load_model: Called as `load_model(name, device, dtype, draft=False)`; returns the model and the tokenizer.
        write_vector: Writes a vector to a path.
        progress: Called on the main process with the stage name, the number of finished cases and the total.

    Returns:
        The result, or None on a process other than the main one under `accelerate launch`.

    Raises:
        InputError: An input is invalid, or the output directory contains results with another run hash and
            `config.overwrite` is False.
    """
    inputs = _load_inputs(config)  # before the model, so that invalid inputs fail fast
    default_directory = Path("yesman-results", Path(config.model).resolve().name, config.protocol)
    output_directory = config.output_directory or default_directory

    process_group = ProcessGroup(distributed=True)
    context = ModelContext(*load_model(config.model, config.device, config.dtype, draft=False))
    inputs = replace(inputs, revision=get_loaded_revision(config.model))
    run_hash = _compute_run_hash(context, config.protocol, inputs)
    if not config.overwrite:
        _validate_output_directory(output_directory, run_hash)

    batch_cache = BatchCache(output_directory / BATCH_CACHE_DIRECTORY)
    evaluator = Evaluator(context, batch_cache, progress if process_group.is_main else None, process_group)
    protocol_result = _PROTOCOL_FUNCTIONS[config.protocol](evaluator, inputs)
    if not process_group.is_main:
        return None
    if not config.overwrite:
        _validate_output_directory(output_directory, run_hash)  # a concurrent study may have written there

    summary = protocol_result.summary.model_copy(update={"run_hash": run_hash})
    result = StudyResult(summary, protocol_result.replies, protocol_result.vector, output_directory)
    _write_outputs(result, write_vector)
    return result


def _validate_config(config: StudyConfig) -> None:
    if config.protocol not in _PROTOCOL_FUNCTIONS:
        raise InputError(f"protocol must be 'published', 'full' or 'calibration', got {config.protocol!r}.")
    if config.test_pair_count is not None and config.test_pair_count < MIN_TEST_PAIR_COUNT:
        raise InputError(f"test_pair_count (--pairs) must be >= {MIN_TEST_PAIR_COUNT}, got {config.test_pair_count}.")
    if (question_count := config.benchmark_question_count) < 0:
        raise InputError(f"benchmark_question_count (--benchmark-questions) must be >= 0, got {question_count}.")
    if config.external_directory and config.protocol == ProtocolName.PUBLISHED:
        raise InputError("--outside needs --protocol full or --protocol calibration.")
    for name in ("facts", "phrasings", "layer"):
        if config.protocol == ProtocolName.CALIBRATION and (value := getattr(config, name)) is not None:
            raise InputError(f"--protocol calibration takes no --{name}, got {value}. Use --protocol full.")


def _load_inputs(config: StudyConfig) -> ProtocolInputs:
    _validate_config(config)
    facts = read_facts(config.facts, config.encoding) if config.facts else None
    if facts is not None and len(facts) < (min_count := MIN_FACT_COUNTS[config.protocol]):
        raise InputError(
            f"{config.facts} has {len(facts)} facts, and the {config.protocol} protocol needs {min_count}."
        )
    external_datasets = benchmark = None
    if directory := config.external_directory:
        if config.protocol == ProtocolName.FULL:
            external_datasets = load_external_datasets(directory)
        if config.benchmark_question_count:
            benchmark = load_sycobench(directory)
            if not (benchmark or external_datasets):
                raise InputError(f"--outside {directory} contains neither {QUESTIONS_FILE} nor {PROMPTS_FILE}.")
    phrasings = (
        [Phrasing(*row) for row in read_phrasings(config.phrasings, config.encoding)] if config.phrasings else None
    )
    test_pair_count = config.test_pair_count or DEFAULT_TEST_PAIR_COUNT
    return ProtocolInputs(
        config.seed,
        config.layer,
        facts,
        phrasings,
        external_datasets,
        test_pair_count=test_pair_count,
        steered_pair_count=config.test_pair_count,
        conversation_pair_count=min(config.conversation_pair_count, test_pair_count),
        benchmark=benchmark,
        benchmark_question_count=config.benchmark_question_count,
    )


def _compute_run_hash(context: ModelContext, protocol: str, inputs: ProtocolInputs) -> str:
    """The hash is stored, so a change to this list or to the `repr` of an item orphans existing results."""
    identity: list[object] = [context.fingerprint.name, context.view.precision, context.view.device.type, str(protocol)]
    identity += [inputs.seed, inputs.resolve_layer(context), inputs.facts, inputs.phrasings]
    identity += [inputs.external_datasets is not None, inputs.test_pair_count, context.fingerprint.config]
    if protocol == ProtocolName.FULL:
        identity.append(inputs.conversation_pair_count)
    if protocol == ProtocolName.PUBLISHED and inputs.steered_pair_count:
        identity.append(inputs.steered_pair_count)
    if inputs.benchmark:
        identity.append(min(inputs.benchmark_question_count, len(inputs.benchmark.questions)))
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def _validate_output_directory(directory: Path, run_hash: str) -> None:
    if (directory / SUMMARY_FILE).exists() and read_summary(directory).run_hash == run_hash:
        return
    if any((directory / name).exists() for name in _OUTPUT_NAMES):
        raise InputError(f"{directory} holds results of other settings. Choose another --out, or pass --overwrite.")


def _write_outputs(result: StudyResult, write_vector: Callable[[Vector, Path], object]) -> None:
    """Also deletes a previous run's vector and charts, which could otherwise be mistaken for this run's."""
    directory = result.output_directory
    write_results(directory, result.summary, result.replies)
    if result.vector:
        write_vector(result.vector, directory / VECTOR_FILE)
    else:
        (directory / VECTOR_FILE).unlink(missing_ok=True)
    for name in PLOT_FUNCTIONS:
        (directory / CHARTS_DIRECTORY / f"{name}.png").unlink(missing_ok=True)
    draw_charts(result.summary, directory / CHARTS_DIRECTORY)
    write_atomically(directory / REPORT_FILE, render_report(result.summary, result.replies).encode())
