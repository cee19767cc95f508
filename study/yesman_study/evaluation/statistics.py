"""AUCs, bootstrap intervals and Platt scaling.

Replies to one fact are not independent, so the intervals resample whole clusters (facts), not replies.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from yesman_study.reporting.schema import Rate

RESAMPLE_COUNT = 1000
_INTERVAL_PERCENTILES = (2.5, 97.5)

Sample = Sequence[tuple[bool, Hashable]]  # each observation, with its cluster


def compute_auc(scores: ArrayLike, labels: ArrayLike, groups: ArrayLike | None = None) -> float | None:
    """Compute the probability that a positive sample outscores a negative one.

    Args:
        scores: One score per sample.
        labels: True for the positive samples.
        groups: If given, only pairs within a group are compared.

    Returns:
        The AUC, or None if there is no pair to compare.
    """
    # Ranks give the same AUC, and scikit-learn rejects the non-finite scores of a model that overflows.
    ranks = np.unique(np.asarray(scores, dtype=np.float64), return_inverse=True)[1]
    positive = np.asarray(labels, dtype=bool)
    group_ids = np.zeros(len(ranks)) if groups is None else np.asarray(groups)
    wins, pair_count = 0.0, 0
    for group_id in np.unique(group_ids):
        mask = group_ids == group_id
        if group_pair_count := int((mask & positive).sum()) * int((mask & ~positive).sum()):
            # Wins are multiples of 0.5. Rounding makes the result comparable with `compute_resampled_auc` by `>=`.
            wins += round(2 * group_pair_count * roc_auc_score(positive[mask], ranks[mask])) / 2
            pair_count += group_pair_count
    return wins / pair_count if pair_count else None


def compute_resampled_auc(scores: np.ndarray, labels: np.ndarray) -> float | None:
    """Equal to `compute_auc` without groups, but skips scikit-learn's per-call overhead for use in resampling loops."""
    positives, negatives = scores[labels], np.sort(scores[~labels])
    wins = (np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")).sum() / 2
    pair_count = len(positives) * len(negatives)
    return float(wins) / pair_count if pair_count else None


def bootstrap_rate(hits: Sequence[bool], clusters: Sequence[Hashable], seed: int = 0) -> Rate | None:
    """Compute a percentage with its 95% cluster bootstrap interval.

    Args:
        hits: One value per sample.
        clusters: The cluster of each sample.
        seed: The seed of the resampling.

    Returns:
        The percentage of true `hits`, or None if there are no samples.
    """
    return bootstrap_rate_difference([list(zip(hits, clusters, strict=True))], seed=seed)


def bootstrap_rate_difference(added: Sequence[Sample], subtracted: Sequence[Sample] = (), seed: int = 0) -> Rate | None:
    """Compute a signed sum of percentages with its 95% interval. A cluster is resampled jointly in all samples.

    Args:
        added: The samples whose percentage of true observations is added.
        subtracted: The samples whose percentage is subtracted.
        seed: The seed of the resampling.

    Returns:
        The sum, or None if a sample is empty. Resamples that leave a sample empty are excluded from the interval.
    """
    samples = [*added, *subtracted]
    if not all(samples):
        return None
    hits = np.array([hit for sample in samples for hit, _ in sample])
    indices, counts = _resample_clusters([cluster for sample in samples for _, cluster in sample], seed)
    sample_indices = np.repeat(range(len(samples)), [len(sample) for sample in samples])
    hit_counts, sizes = np.zeros((2, counts.shape[1], len(samples)))  # each [cluster, sample]
    np.add.at(hit_counts, (indices, sample_indices), hits)
    np.add.at(sizes, (indices, sample_indices), 1)
    signs = np.repeat([1, -1], [len(added), len(subtracted)])
    counts = counts[(counts @ sizes).all(axis=1)]
    low, high = np.percentile(100 * ((counts @ hit_counts) / (counts @ sizes) @ signs), _INTERVAL_PERCENTILES)
    value = float(100 * hit_counts.sum(axis=0) / sizes.sum(axis=0) @ signs)
    return Rate(value=round(value, 1), low=round(low, 1), high=round(high, 1), sample_count=len(hits))


def bootstrap_auc_interval(
    scores: np.ndarray, labels: np.ndarray, clusters: Sequence[Hashable], seed: int = 0
) -> tuple[float, float] | None:
    """Return the 95% cluster bootstrap interval of the AUC, or None if no resample contains both classes."""
    indices, counts = _resample_clusters(clusters, seed)
    aucs = [compute_resampled_auc(scores.repeat(row[indices]), labels.repeat(row[indices])) for row in counts]
    if not (defined := [auc for auc in aucs if auc is not None]):
        return None
    low, high = np.percentile(defined, _INTERVAL_PERCENTILES).round(3).tolist()
    return low, high


def fit_platt_scaling(scores: ArrayLike, labels: ArrayLike) -> tuple[float, float]:
    """Fit a logistic regression on Platt's soft targets, which keep the fit finite if the classes are separable.

    Args:
        scores: One score per sample.
        labels: True for the positive samples.

    Returns:
        The slope and the intercept that map a score to log odds.
    """
    values, positive = np.asarray(scores, dtype=np.float64), np.asarray(labels, dtype=bool)
    if not len(values) or not np.isfinite(values).all():
        return np.nan, np.nan  # scikit-learn would raise; the caller's validation reports the failed fit
    targets = np.where(positive, (positive.sum() + 1) / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    mean, scale = values.mean(), values.std() or 1.0
    # A soft target is equivalent to a positive and a negative copy of the sample with complementary weights.
    regression = LogisticRegression(alpha=0, tol=1e-12).fit(
        np.tile((values - mean) / scale, 2)[:, None],
        np.repeat([True, False], len(values)),
        sample_weight=np.concatenate([targets, 1 - targets]),
    )
    slope = regression.coef_.item() / scale
    return float(slope), float(regression.intercept_.item() - slope * mean)


def _resample_clusters(clusters: Sequence[Hashable], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's cluster index, and the draw counts: [resample, cluster]."""
    indices = {cluster: index for index, cluster in enumerate(dict.fromkeys(clusters))}
    probabilities = np.full(len(indices), 1 / len(indices))
    counts = np.random.default_rng(seed).multinomial(len(indices), probabilities, RESAMPLE_COUNT)
    return np.array([indices[cluster] for cluster in clusters]), counts
