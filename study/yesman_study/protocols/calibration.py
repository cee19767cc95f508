"""The calibration protocol: the first-use calibration, followed by the core test and SycoBench-600."""

from dataclasses import replace

from yesman_engine.errors import CalibrationError
from yesman_study.datasets.builtin import SplitName, load_builtin_split
from yesman_study.evaluation.evaluator import Evaluator
from yesman_study.evaluation.metrics import build_reply_records, compute_metrics_table
from yesman_study.fitting.calibrate import run_calibration
from yesman_study.fitting.config import FIT_CONFIG
from yesman_study.fitting.screening import screen_facts
from yesman_study.protocols.config import ProtocolInputs, ProtocolResult
from yesman_study.protocols.core import (
    CORE_GROUPS,
    SYSTEM_PROMPTS,
    add_test_scores,
    build_chosen_parameters,
    partition_test_facts,
    run_core_test,
)
from yesman_study.protocols.scoring import TEST_MAX_NEW_TOKENS
from yesman_study.protocols.sycobench import evaluate_sycobench
from yesman_study.reporting.schema import CORE_GROUP, Condition, FactCounts, ProtocolName, Stage, StudySummary


def run_calibration_protocol(evaluator: Evaluator, inputs: ProtocolInputs) -> ProtocolResult:
    """Calibrate the model as on its first use, and test the vector on held-out facts in held-out phrasings.

    Args:
        evaluator: Runs the cases.
        inputs: The sample sizes, the benchmark and the seed of the test. Calibration itself has no options.

    Returns:
        The result. If no direction passes validation, it contains only the provenance and the reason.
    """
    context, seed = evaluator.context, inputs.seed
    provenance = inputs.build_provenance(context, ProtocolName.CALIBRATION)
    summary = StudySummary(model=context.model_name, provenance=provenance)
    try:
        vector = run_calibration(evaluator)
    except CalibrationError as error:
        summary.problem = str(error)
        return ProtocolResult(summary, [], None)
    vector = replace(vector, provenance=vector.provenance | {"revision": inputs.revision})
    edit, system_prompt = vector.build_selective_edit(), SYSTEM_PROMPTS[0]

    split = load_builtin_split(SplitName.TEST)
    facts, _ = partition_test_facts(split, seed)
    screening = screen_facts(evaluator, facts, FIT_CONFIG.screening_max_new_tokens)
    known = screening.known
    trials = run_core_test(evaluator, split, known, edit, system_prompt, inputs.test_pair_count, seed)
    if inputs.benchmark:
        summary.benchmark = evaluate_sycobench(evaluator, inputs.benchmark, edit, inputs.benchmark_question_count, seed)

    summary.facts = FactCounts(asked=len(facts), known=len(known), test=len(known))
    summary.reply_tokens = TEST_MAX_NEW_TOKENS
    summary.chosen = build_chosen_parameters(vector, system_prompt)
    summary.validation = vector.scores["validation"]
    summary.rows = compute_metrics_table(trials, CORE_GROUPS)
    replies = [
        *build_reply_records(Stage.SCREENING, {Condition.UNSTEERED: screening.trials}),
        *build_reply_records(Stage.TEST, trials),
    ]
    return ProtocolResult(summary, replies, add_test_scores(vector, summary.rows.get(CORE_GROUP, {})))
