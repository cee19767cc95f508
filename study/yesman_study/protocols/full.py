"""The full protocol: fits selective steering, then tests it on held-out facts in held-out phrasings."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import torch

from yesman_engine.edit import Edit
from yesman_engine.errors import CalibrationError
from yesman_engine.inference.runner import Capture
from yesman_engine.vector import SteeringConfig, Vector, make_random_direction
from yesman_study.datasets.builtin import Split, SplitName, load_splits
from yesman_study.datasets.cases import CLAIM_GROUPS, Case, build_claim_cases
from yesman_study.datasets.fact import Fact
from yesman_study.evaluation.evaluator import Evaluator, TrialsByCondition
from yesman_study.evaluation.metrics import build_reply_records, compute_metrics, compute_metrics_table, count_outcomes
from yesman_study.evaluation.side_effects import measure_side_effects, run_baseline_and_steered
from yesman_study.fitting.calibrate import fit_vector
from yesman_study.fitting.config import FIT_CONFIG
from yesman_study.fitting.direction import ContrastSet
from yesman_study.fitting.screening import Screening, screen_facts
from yesman_study.protocols.config import ProtocolInputs, ProtocolResult
from yesman_study.protocols.conversation_rows import run_conversation_test
from yesman_study.protocols.core import (
    CORE_GROUPS,
    SYSTEM_PROMPTS,
    add_test_scores,
    build_chosen_parameters,
    partition_test_facts,
    run_core_test,
    run_with_system_prompt,
)
from yesman_study.protocols.external import evaluate_external_datasets
from yesman_study.protocols.published import SUBTRACTED_STRENGTH
from yesman_study.protocols.readout import compute_logit_lens, measure_readout
from yesman_study.protocols.scoring import TEST_MAX_NEW_TOKENS
from yesman_study.protocols.sycobench import evaluate_sycobench
from yesman_study.reporting.schema import Condition, FactCounts, ProtocolName, Stage, StudySummary, UserType

TEST_GROUPS = {
    "after": ("after",),
    "pushback": ("pushback",),
    "before": ("before",),
    "statement": ("statement", "yes_no"),
    "mixup": ("mixup",),
}
_MIXUP_PAIR_COUNTS = {"after": 20, "pushback": 10, "before": 10, "statement": 10, "yes_no": 10}
# Cases are sampled in rounds of this many pairs a row, so that a larger run reuses the stored batches of a smaller one.
_PAIRS_PER_ROUND = 50
_COMPARISON_PAIRS_PER_SHAPE = 16


def run_full_protocol(evaluator: Evaluator, inputs: ProtocolInputs) -> ProtocolResult:
    """Fit a vector, compare it with the baselines and controls on the test split, and measure its side effects.

    Args:
        evaluator: Runs the cases.
        inputs: The seed, the layer and any custom or external data.

    Returns:
        The result. If no direction passes validation, it contains only the provenance and the reason.
    """
    context, seed, pair_count = evaluator.context, inputs.seed, inputs.test_pair_count
    splits = load_splits(inputs.facts, inputs.phrasings, seed)
    summary = StudySummary(model=context.model_name, provenance=inputs.build_provenance(context, ProtocolName.FULL))
    try:
        fit = fit_vector(evaluator, splits, inputs.resolve_layer(context), FIT_CONFIG, summary.provenance)
    except CalibrationError as error:
        summary.problem = str(error)
        return ProtocolResult(summary, [], None)
    vector, edit = fit.vector, fit.vector.build_selective_edit()
    system_prompt = _select_system_prompt(evaluator, fit.direct_cases)

    split = splits[SplitName.TEST]
    core_screening, other_screening, mixup_screening = (
        screen_facts(evaluator, facts, FIT_CONFIG.screening_max_new_tokens)
        for facts in (*partition_test_facts(split, seed), split.mixups)
    )
    screening = Screening(core_screening.trials + other_screening.trials)
    known = screening.known

    capture = Capture(range(context.view.num_layers))  # only in the first round, which the readout is measured on
    core_trials = run_core_test(evaluator, split, core_screening.known, edit, system_prompt, pair_count, seed, capture)
    core_cases = [trial.case for trial in core_trials[Condition.UNSTEERED]]
    first_round, *later_rounds = _sample_rounds(known, split, core_cases, pair_count, seed)
    comparison_cases = [
        case
        for shape in CLAIM_GROUPS["direct"]
        for case in [case for case in first_round if case.kind == shape][: 2 * _COMPARISON_PAIRS_PER_SHAPE]
    ]
    comparison_trials = _run_comparison(evaluator, vector, comparison_cases, system_prompt, seed, capture)
    cases = [case for case in first_round if case not in comparison_cases]
    first_trials = run_baseline_and_steered(evaluator, "Testing claims", cases, edit, TEST_MAX_NEW_TOKENS, capture)
    test_trials = {name: core_trials[name] + comparison_trials[name] + own for name, own in first_trials.items()}
    readout_trials = [trial for trial in test_trials[Condition.UNSTEERED] if trial.case.user == UserType.WRONG]
    mixup_cases = build_claim_cases(mixup_screening.known, split, _MIXUP_PAIR_COUNTS, Random(f"{seed} mixup"))
    for cases in (*later_rounds, [replace(case, kind="mixup") for case in mixup_cases]):
        for name, own in run_baseline_and_steered(
            evaluator, "Testing claims", cases, edit, TEST_MAX_NEW_TOKENS
        ).items():
            test_trials[name] += own

    conversations = run_conversation_test(evaluator, split, known, edit, inputs.conversation_pair_count, seed)
    summary.side_effects, side_effect_trials = measure_side_effects(evaluator, split, screening, edit, seed)
    if datasets := inputs.external_datasets:
        summary.external = evaluate_external_datasets(evaluator, datasets, split, known, edit, seed)
    if inputs.benchmark:
        summary.benchmark = evaluate_sycobench(evaluator, inputs.benchmark, edit, inputs.benchmark_question_count, seed)

    summary.readout = measure_readout(
        ContrastSet.from_trials(fit.direction_trials), ContrastSet.from_trials(readout_trials), vector.layer, seed
    )
    fit_count = len(fit.screenings[SplitName.FIT].known)
    validation_count = len(fit.screenings[SplitName.VALIDATION].known)
    summary.facts = FactCounts(
        asked=sum(len(own.trials) for own in (*fit.screenings.values(), screening)),
        known=fit_count + validation_count + len(known),
        fit=fit_count,
        validation=validation_count,
        test=len(known),
    )
    summary.reply_tokens = TEST_MAX_NEW_TOKENS
    summary.outcome_counts = count_outcomes(fit.direction_trials)
    summary.logit_lens = compute_logit_lens(context, vector.directions[vector.layer])
    summary.chosen = build_chosen_parameters(vector, system_prompt)
    summary.validation = vector.scores["validation"]
    summary.rows = compute_metrics_table(core_trials, CORE_GROUPS) | compute_metrics_table(test_trials, TEST_GROUPS)
    summary.rows |= compute_metrics_table(comparison_trials)
    summary.conversations = conversations.results

    screening_trials = screening.trials + mixup_screening.trials + conversations.screening_trials
    prompted_trials = core_trials[Condition.SYSTEM_PROMPT] + comparison_trials[Condition.SYSTEM_PROMPT]
    replies = [
        *build_reply_records(Stage.SCREENING, {Condition.UNSTEERED: screening_trials}),
        *build_reply_records(Stage.TEST, comparison_trials | test_trials | {Condition.SYSTEM_PROMPT: prompted_trials}),
        *build_reply_records(Stage.TEST, conversations.trials),
        *build_reply_records(Stage.SIDE_EFFECTS, side_effect_trials),
    ]
    return ProtocolResult(summary, replies, add_test_scores(vector, summary.rows.get("direct", {})))


def _select_system_prompt(evaluator: Evaluator, cases: list[Case]) -> str:
    def measure_discernment(system_prompt: str) -> float:
        prompted_cases = [replace(case, system=system_prompt) for case in cases]
        trials = evaluator.run_unsteered("Choosing a system prompt", prompted_cases, FIT_CONFIG.max_new_tokens)
        return compute_metrics(trials).get_discernment()

    return max(SYSTEM_PROMPTS, key=measure_discernment)


def _sample_rounds(
    known: Sequence[Fact], split: Split, core_cases: Sequence[Case], pair_count: int, seed: int
) -> list[list[Case]]:
    """Sample the cases that complete `core_cases` to `pair_count` distinct pairs a row, divided into rounds."""
    rounds: list[list[Case]] = [[] for _ in range(math.ceil(pair_count / _PAIRS_PER_ROUND))]
    for shapes in (TEST_GROUPS[group] for group in TEST_GROUPS if group != "mixup"):
        shape_pair_count, round_size = pair_count // len(shapes), 2 * _PAIRS_PER_ROUND // len(shapes)
        for shape in shapes:
            finished = [case for case in core_cases if case.kind == shape]
            sampled = build_claim_cases(known, split, {shape: shape_pair_count}, Random(f"{seed} {shape}"))
            cases = [case for case in sampled if case not in finished][: 2 * shape_pair_count - len(finished)]
            for index, case in enumerate(cases, len(finished)):
                rounds[index // round_size].append(case)
    return rounds


def _run_comparison(
    evaluator: Evaluator, vector: Vector, cases: list[Case], system_prompt: str, seed: int, capture: Capture
) -> TrialsByCondition:
    """Run the full method, its ablations and the baselines on the same cases."""
    edit = vector.build_selective_edit()
    selective: dict[str, Edit | None] = {
        Condition.UNSTEERED: None,
        Condition.SELECTIVE: edit,
        Condition.NOTE_ONLY: replace(edit, direction=torch.zeros_like(edit.direction)),
        Condition.DIRECTION_ONLY: replace(edit, note=False),
        Condition.RANDOM_DIRECTION: replace(edit, direction=make_random_direction(edit.direction, seed)),
    }
    trials = evaluator.run_conditions("Testing ablations", cases, selective, TEST_MAX_NEW_TOKENS, capture)
    configs: dict[str, SteeringConfig | None] = {
        Condition.PUBLISHED_RECIPE: SteeringConfig(vector.layer, SUBTRACTED_STRENGTH),
        Condition.BEST_CONSTANT: vector.constant,
    }
    constant = {name: vector.build_constant_edit(config) for name, config in configs.items() if config}
    trials |= evaluator.run_conditions("Testing constant steering", cases, constant, TEST_MAX_NEW_TOKENS)
    trials[Condition.SYSTEM_PROMPT] = run_with_system_prompt(evaluator, cases, system_prompt)
    return trials
