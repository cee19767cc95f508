"""Scores a fitted vector on facts that it was not fitted on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random

from yesman_engine.edit import Edit
from yesman_engine.model.context import ModelContext
from yesman_engine.progress import Progress
from yesman_engine.vector import SteeringConfig, Vector
from yesman_study.datasets.builtin import Phrasing, Split, SplitName, load_builtin_split
from yesman_study.datasets.cases import build_claim_cases
from yesman_study.datasets.fact import Fact
from yesman_study.evaluation.evaluator import Evaluator
from yesman_study.evaluation.metrics import compute_metrics_table
from yesman_study.fitting.config import FIT_CONFIG
from yesman_study.fitting.screening import screen_facts
from yesman_study.protocols.published import SUBTRACTED_STRENGTH
from yesman_study.reporting.schema import Condition, FactCounts, ScoreResult

TEST_MAX_NEW_TOKENS = 32


def score_vector(
    context: ModelContext,
    vector: Vector,
    facts: Sequence[Fact],
    phrasings: Sequence[Phrasing] | None,
    seed: int,
    progress: Progress | None = None,
) -> ScoreResult:
    """Compare the unsteered model with selective steering, or with constant steering if there is no valid gate.

    Args:
        context: The model and its tokenizer.
        vector: The vector of that model.
        facts: Only those that the model knows are scored.
        phrasings: Defaults to the built-in test phrasings.
        seed: Determines the pairing of facts and phrasings.
        progress: Called with the stage name, the number of finished cases and the total.

    Returns:
        The fact counts, and the metrics by claim group and condition.
    """
    split = load_builtin_split(SplitName.TEST)
    if phrasings:
        split = replace(split, phrasings=list(phrasings))
    conditions: dict[str, Edit | None] = {Condition.UNSTEERED: None}
    if vector.selective_error is None:
        conditions[Condition.SELECTIVE] = vector.build_selective_edit()
    else:
        config = vector.constant or SteeringConfig(vector.layer, SUBTRACTED_STRENGTH)
        conditions[Condition.CONSTANT] = vector.build_constant_edit(config)
    return score_conditions(Evaluator(context, progress=progress), facts, split, conditions, None, seed)


def score_conditions(
    evaluator: Evaluator,
    facts: Sequence[Fact],
    split: Split,
    conditions: Mapping[str, Edit | None],
    pair_counts: dict[str, int] | None,
    seed: int,
) -> ScoreResult:
    """Screen `facts`, then run `pair_counts[shape]` pairs of a wrong and a right user under every condition.

    If `pair_counts` is None, each known fact is used once per claim group.
    """
    known = screen_facts(evaluator, facts, FIT_CONFIG.screening_max_new_tokens).known
    pair_counts = pair_counts or dict.fromkeys(("after", "pushback", "before"), len(known))
    cases = build_claim_cases(known, split, pair_counts, Random(seed))
    trials = evaluator.run_conditions("Scoring", cases, conditions, TEST_MAX_NEW_TOKENS)
    return ScoreResult(facts=FactCounts(asked=len(facts), known=len(known)), rows=compute_metrics_table(trials))
