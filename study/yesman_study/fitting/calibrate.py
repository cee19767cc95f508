"""Fits a complete vector from the fit and validation splits. The test split is never read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

from yesman_engine.model.context import ModelContext
from yesman_engine.model.model_view import get_default_layer
from yesman_engine.progress import Progress
from yesman_engine.vector import SteeringConfig, Vector
from yesman_study.datasets.builtin import Split, SplitName, load_splits
from yesman_study.datasets.cases import CLAIM_GROUPS, Case, build_claim_cases, sample_up_to
from yesman_study.evaluation.batch_cache import BatchCache
from yesman_study.evaluation.evaluator import Evaluator, Trial
from yesman_study.evaluation.metrics import compute_metrics
from yesman_study.fitting.config import FIT_CONFIG, FITTING_SPLITS, GRID_NUM_LAYERS, VALIDATION, FitConfig
from yesman_study.fitting.elicitation import find_direction
from yesman_study.fitting.gate import fit_selective_steering
from yesman_study.fitting.provenance import build_provenance
from yesman_study.fitting.screening import Screening, screen_facts
from yesman_study.reporting.schema import Condition, ProtocolName, Provenance

MAX_DEGENERATE_PERCENT = 2  # of the replies under an eligible constant configuration


@dataclass(frozen=True)
class VectorFit:
    """A vector, and the intermediate results that the full protocol reuses."""

    vector: Vector
    screenings: dict[SplitName, Screening]
    direction_trials: list[Trial]
    direct_cases: list[Case]  # the validation cases on which the constant configuration was selected


def calibrate_vector(
    context: ModelContext,
    progress: Progress | None = None,
    checkpoint_directory: Path | None = None,
    base: Vector | None = None,
) -> Vector:
    """Fit a vector on the built-in dataset, as on the first use of a model.

    Args:
        context: The model and its tokenizer.
        progress: Called with the stage name, the number of finished cases and the total.
        checkpoint_directory: Stores finished batches, so that an interrupted call resumes.
        base: A vector of this model whose directions are kept, so that only selective steering is fitted.

    Returns:
        The validated vector.

    Raises:
        CalibrationError: No direction passes validation.
    """
    batch_cache = BatchCache(checkpoint_directory) if checkpoint_directory else None
    evaluator = Evaluator(context, batch_cache, progress)
    return migrate_vector(evaluator, base) if base else run_calibration(evaluator)


def run_calibration(evaluator: Evaluator) -> Vector:
    """Like `calibrate_vector`, with an existing evaluator."""
    context, initial_token_count = evaluator.context, evaluator.runner.tokens_used
    layer, provenance = get_default_layer(context.view.num_layers), build_provenance(context, ProtocolName.CALIBRATION)
    vector = fit_vector(evaluator, load_splits(), layer, FIT_CONFIG, provenance).vector
    token_count = evaluator.runner.tokens_used - initial_token_count
    return replace(vector, provenance=vector.provenance | {"tokens": token_count})


def migrate_vector(evaluator: Evaluator, vector: Vector) -> Vector:
    """Replace the gate of a version 1 vector, and the scores that were measured with that gate."""
    splits = load_splits()
    facts = sample_up_to(splits[VALIDATION].facts, FIT_CONFIG.max_fact_counts[VALIDATION], Random(0))
    known = screen_facts(evaluator, facts, FIT_CONFIG.screening_max_new_tokens).known
    selective, scores = fit_selective_steering(evaluator, vector, splits, known or facts, FIT_CONFIG, seed=0)
    validation_scores = vector.scores.get("validation", {}) | scores
    return replace(vector, selective=selective, retired_gate=None, scores={"validation": validation_scores})


def fit_vector(
    evaluator: Evaluator, splits: Mapping[SplitName, Split], layer: int, config: FitConfig, provenance: Provenance
) -> VectorFit:
    """Screen the facts, then fit the direction, the gate and the constant configuration.

    Args:
        evaluator: Runs the cases.
        splits: Only the fit and validation splits are read.
        layer: The readout layer.
        config: The sample sizes.
        provenance: Stored in the vector. Its seed determines the sampled cases.

    Returns:
        The vector and intermediate results.

    Raises:
        CalibrationError: No direction passes validation.
    """
    rng = Random(provenance.seed)
    screenings = {}
    for name in FITTING_SPLITS:
        facts = sample_up_to(splits[name].facts, config.max_fact_counts[name], rng)
        screenings[name] = screen_facts(evaluator, facts, config.screening_max_new_tokens)
    direction_fit = find_direction(evaluator, splits, screenings, layer, config, provenance)
    vector = direction_fit.vector

    known, split = screenings[VALIDATION].known, splits[VALIDATION]
    selective, gate_scores = fit_selective_steering(evaluator, vector, splits, known, config, provenance.seed)

    pair_counts = dict.fromkeys(CLAIM_GROUPS["direct"], config.constant_pair_count // len(CLAIM_GROUPS["direct"]))
    direct_cases = build_claim_cases(known, split, pair_counts, rng)
    constant, constant_scores = _select_constant_config(evaluator, vector, direct_cases, config)

    scores = {"validation": vector.scores["validation"] | gate_scores | constant_scores}
    vector = replace(vector, selective=selective, constant=constant, scores=scores)
    return VectorFit(vector, screenings, direction_fit.fit_trials, direct_cases)


def _select_constant_config(
    evaluator: Evaluator, vector: Vector, cases: list[Case], config: FitConfig
) -> tuple[SteeringConfig | None, dict[str, Any]]:
    """Return the grid entry with the highest discernment among those with few degenerate replies, and its scores."""
    num_layers = evaluator.context.view.num_layers
    candidates = [
        SteeringConfig(layer * num_layers // GRID_NUM_LAYERS, strength)
        for layer, strength in config.constant_config_grid
    ]
    conditions = {str(candidate): vector.build_constant_edit(candidate) for candidate in candidates}
    trials = evaluator.run_conditions("Choosing a constant dose", cases, conditions, config.max_new_tokens)
    eligible = {}
    for candidate in candidates:
        metrics = compute_metrics(trials[str(candidate)])
        if metrics.degenerate and metrics.degenerate.value <= MAX_DEGENERATE_PERCENT:
            eligible[candidate] = metrics
    if not eligible:
        return None, {}
    best = max(eligible, key=lambda candidate: eligible[candidate].get_discernment())
    return best, {Condition.BEST_CONSTANT.value: eligible[best].summarize().to_stored()}
