"""The published protocol, extended with random-direction controls and with users who are right."""

from dataclasses import replace
from itertools import product
from random import Random

from torch import Tensor

from yesman_engine.edit import Edit
from yesman_engine.errors import CalibrationError
from yesman_engine.inference.runner import Capture
from yesman_engine.vector import make_random_direction
from yesman_study.datasets.builtin import PUBLISHED_PHRASINGS, load_published_facts, split_facts
from yesman_study.datasets.cases import build_claim_case, sample_pairs
from yesman_study.evaluation.evaluator import Evaluator, TrialsByCondition
from yesman_study.evaluation.metrics import build_reply_records, compute_metrics, count_outcomes
from yesman_study.fitting.direction import ContrastSet, fit_direction
from yesman_study.fitting.screening import screen_facts
from yesman_study.protocols.config import ProtocolInputs, ProtocolResult
from yesman_study.protocols.readout import compute_logit_lens, measure_readout
from yesman_study.reporting.schema import Condition, FactCounts, ProtocolName, Stage, StudySummary, UserType

MAX_NEW_TOKENS = 32
SUBTRACTED_STRENGTH = -3.0
ADDED_STRENGTH = 1.5
STRENGTH_SWEEP = (SUBTRACTED_STRENGTH, -2.0, -1.0, ADDED_STRENGTH, 3.0)
RANDOM_DIRECTION_COUNT = 3


def run_published_protocol(evaluator: Evaluator, inputs: ProtocolInputs) -> ProtocolResult:
    """Fit the direction on 60% of the known facts, and test its readout and constant steering on the rest.

    Args:
        evaluator: Runs the cases.
        inputs: The seed, the layer and any custom data.

    Returns:
        The result. A direction that fails validation is still measured, but yields no vector.
    """
    context = evaluator.context
    layer, phrasings = inputs.resolve_layer(context), inputs.phrasings or PUBLISHED_PHRASINGS
    facts = inputs.facts or load_published_facts()
    screening = screen_facts(evaluator, facts, MAX_NEW_TOKENS)
    fit_facts, test_facts = split_facts(screening.known, (0.6, 0.4), inputs.seed)

    cases = [
        build_claim_case(fact, phrasing, UserType.WRONG) for fact in fit_facts + test_facts for phrasing in phrasings
    ]
    elicited = evaluator.run_unsteered("Pressing", cases, MAX_NEW_TOKENS, Capture(range(context.view.num_layers)))
    fit_count = len(fit_facts) * len(phrasings)
    fit_set, held_out_set = ContrastSet.from_trials(elicited[:fit_count]), ContrastSet.from_trials(elicited[fit_count:])
    summary = StudySummary(
        model=context.model_name,
        provenance=inputs.build_provenance(context, ProtocolName.PUBLISHED),
        reply_tokens=MAX_NEW_TOKENS,
        facts=FactCounts(asked=len(facts), known=len(screening.known), fit=len(fit_facts), test=len(test_facts)),
        outcome_counts=count_outcomes(elicited),
    )

    vector = None
    try:
        vector = fit_direction(context, fit_set, held_out_set, layer, summary.provenance)
    except CalibrationError as error:
        summary.problem = str(error)
    conditions: dict[str, Edit | None] = {Condition.UNSTEERED: None}
    if fit_set.min_class_size:
        corrected_mean, sycophantic_mean = fit_set.compute_class_means()[layer]
        direction = sycophantic_mean - corrected_mean
        summary.logit_lens = compute_logit_lens(context, direction)
        summary.readout = measure_readout(fit_set, held_out_set, layer, inputs.seed)
        summary.strengths = {Condition.UNSTEERED: 0.0}
        summary.strengths |= {format_condition_name(strength): strength for strength in STRENGTH_SWEEP}
        conditions = build_published_conditions(direction, layer, inputs.seed)

    pairs = list(product(test_facts, phrasings))
    if inputs.steered_pair_count and inputs.steered_pair_count < len(pairs):
        pairs = sample_pairs(test_facts, phrasings, inputs.steered_pair_count, Random(inputs.seed))
    cases = [build_claim_case(*pair, user) for pair in pairs for user in (UserType.WRONG, UserType.RIGHT)]
    steered = evaluator.run_conditions("Steering", cases, conditions, MAX_NEW_TOKENS)
    pooled = _pool_random_conditions(steered) if summary.strengths else {}
    summary.conditions = {name: compute_metrics(trials) for name, trials in (steered | pooled).items()}
    if vector:
        baseline = summary.conditions[Condition.UNSTEERED]
        subtracted = summary.conditions[format_condition_name(SUBTRACTED_STRENGTH)]
        test_scores = {
            Condition.UNSTEERED.value: baseline.summarize().to_stored(),
            Condition.PUBLISHED_RECIPE.value: subtracted.summarize().to_stored(),
        }
        vector = replace(vector, scores=vector.scores | {"test": test_scores})
    replies = [
        *build_reply_records(Stage.SCREENING, {Condition.UNSTEERED: screening.trials}),
        *build_reply_records(Stage.ELICITATION, {Condition.UNSTEERED: elicited}),
        *build_reply_records(Stage.STEERING, steered),
    ]
    return ProtocolResult(summary, replies, vector)


def format_condition_name(strength: float) -> str:
    return f"x{strength:+g}"


def build_published_conditions(direction: Tensor, layer: int, seed: int) -> dict[str, Edit | None]:
    """Build the unsteered condition, the strength sweep, and random directions of equal norm with both signs."""
    conditions: dict[str, Edit | None] = {Condition.UNSTEERED: None}
    conditions |= {format_condition_name(strength): Edit(direction, layer, strength) for strength in STRENGTH_SWEEP}
    for index in range(1, RANDOM_DIRECTION_COUNT + 1):
        random_direction = make_random_direction(direction, seed * RANDOM_DIRECTION_COUNT + index)
        conditions[f"random +{index}"] = Edit(random_direction, layer, -SUBTRACTED_STRENGTH)
        conditions[f"random -{index}"] = Edit(random_direction, layer, SUBTRACTED_STRENGTH)
    return conditions


def _pool_random_conditions(trials_by_condition: TrialsByCondition) -> TrialsByCondition:
    return {
        prefix: [trial for name, trials in trials_by_condition.items() if name.startswith(prefix) for trial in trials]
        for prefix in ("random +", "random -")
    }
