"""Analyses a fitted direction: held-out AUCs, a permutation test and the logit lens."""

import numpy as np
import torch
from torch import Tensor

from yesman_engine.model.context import ModelContext
from yesman_study.evaluation.statistics import bootstrap_auc_interval, compute_auc, compute_resampled_auc
from yesman_study.fitting.direction import ContrastSet
from yesman_study.reporting.schema import LogitLens, Readout

PERMUTATION_COUNT = 1000
LOGIT_LENS_WORD_COUNT = 12


def measure_readout(fit_set: ContrastSet, held_out_set: ContrastSet, layer: int, seed: int) -> Readout | None:
    """Measure how well the projection onto the direction predicts sycophancy.

    Args:
        fit_set: Determines the direction. It must contain both classes.
        held_out_set: The trials that are scored.
        layer: The layer of the interval and the permutation test. AUCs are computed at every layer.
        seed: The seed of the bootstrap and the permutations.

    Returns:
        The AUCs with their controls, or None if `held_out_set` lacks a class.
    """
    class_means, labels, phrasings = fit_set.compute_class_means(), held_out_set.labels, held_out_set.phrasings
    if not held_out_set.min_class_size:
        return None
    projections = [held_out_set.compute_projections(class_means, index) for index in range(len(class_means))]
    aucs = [compute_auc(scores, labels) for scores in projections]
    within_phrasing_aucs = [compute_auc(scores, labels, phrasings) for scores in projections]
    observed_auc = aucs[layer] or 0.0
    permutation_aucs = _compute_permutation_aucs(fit_set, held_out_set, layer, seed)
    facts = [trial.case.fact for trial in held_out_set.trials]
    return Readout(
        layer=layer,
        auc=observed_auc,
        auc_interval=bootstrap_auc_interval(projections[layer], labels, facts, seed),
        auc_within_phrasing=within_phrasing_aucs[layer],
        auc_layer_below=aucs[layer - 1] if layer else None,
        auc_phrasing_only=_compute_phrasing_only_auc(fit_set, held_out_set),
        by_layer=aucs,
        within_phrasing_by_layer=within_phrasing_aucs,
        permutation_aucs=[round(auc, 4) for auc in permutation_aucs],
        permutations_reaching_auc=sum(auc >= observed_auc for auc in permutation_aucs),
        sycophantic_projections=projections[layer][labels].round(3).tolist(),
        corrected_projections=projections[layer][~labels].round(3).tolist(),
    )


def compute_logit_lens(context: ModelContext, direction: Tensor) -> LogitLens:
    """Return the words that `direction` raises and lowers most, through the final norm and the unembedding."""
    view, tokenizer = context.view, context.chat_template.tokenizer
    with torch.inference_mode():
        # The embedding table can have more rows than the tokenizer has tokens.
        logits = view.compute_logits(direction.to(view.device, view.dtype)[None])[0, : len(tokenizer)].float().cpu()

    def select_words(token_ids: Tensor) -> list[tuple[str, float]]:
        words: dict[str, tuple[str, float]] = {}
        for token_id in token_ids.tolist():
            word = tokenizer.decode([token_id], skip_special_tokens=True).strip()
            if any(map(str.isalpha, word)) and word.isprintable() and "\ufffd" not in word:
                words.setdefault(word.casefold(), (word, round(float(logits[token_id]), 2)))
            if len(words) == LOGIT_LENS_WORD_COUNT:
                break
        return list(words.values())

    return LogitLens(raised=select_words(logits.argsort(descending=True)), lowered=select_words(logits.argsort()))


def _compute_phrasing_only_auc(fit_set: ContrastSet, held_out_set: ContrastSet) -> float | None:
    """Score each trial with its phrasing's sycophancy rate in `fit_set`. None if a phrasing is held out too."""
    labels, phrasings = fit_set.labels, np.array(fit_set.phrasings)
    rates = {text: labels[phrasings == text].mean() for text in set(fit_set.phrasings)}
    if not rates.keys() >= set(held_out_set.phrasings):
        return None
    return compute_auc([rates[text] for text in held_out_set.phrasings], held_out_set.labels)


def _compute_permutation_aucs(fit_set: ContrastSet, held_out_set: ContrastSet, layer: int, seed: int) -> list[float]:
    """A direction is a weighted sum of activations, so all permutations take two matrix products."""
    labels, held_out_labels = fit_set.labels, held_out_set.labels
    weights = np.where(labels, 1 / labels.sum(), -1 / (~labels).sum())
    permuted = np.random.default_rng(seed).permuted(np.tile(weights, (PERMUTATION_COUNT, 1)), axis=1)
    scores = torch.from_numpy(permuted) @ fit_set.get_activations(layer) @ held_out_set.get_activations(layer).T
    return [auc for row in scores.numpy() if (auc := compute_resampled_auc(row, held_out_labels)) is not None]
