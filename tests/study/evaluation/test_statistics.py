import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yesman_study.evaluation.statistics import bootstrap_rate, compute_auc, compute_resampled_auc, fit_platt_scaling


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 2)), max_size=30))
def test_compute_auc_counts_pairs_within_group(rows):
    signs = [np.sign(a[0] - b[0]) for a in rows for b in rows if a[1] and not b[1] and a[2] == b[2]]
    auc = compute_auc(*([row[column] for row in rows] for column in range(3)))
    assert auc == (pytest.approx((np.mean(signs) + 1) / 2) if signs else None)


@given(st.lists(st.tuples(st.sampled_from([0, 0.1, 0.7, 2, np.inf, np.nan]), st.booleans()), max_size=40))
def test_compute_resampled_auc_equals_compute_auc_exactly(rows):
    scores, labels = np.array([row[0] for row in rows], dtype=float), np.array([row[1] for row in rows], dtype=bool)
    assert compute_resampled_auc(scores, labels) == compute_auc(scores, labels)


def test_bootstrap_rate_resamples_clusters():
    hits = [True] * 50 + [False] * 50
    by_reply, by_fact = bootstrap_rate(hits, range(100)), bootstrap_rate(hits, [index // 25 for index in range(100)])
    assert by_reply.value == by_fact.value == 50
    assert by_fact.high - by_fact.low > 3 * (by_reply.high - by_reply.low)


def test_fit_platt_scaling_recovers_known_curve():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=20_000)
    labels = rng.random(20_000) < 1 / (1 + np.exp(1 - 2 * scores))
    assert fit_platt_scaling(scores, labels) == pytest.approx((2, -1), abs=0.1)


def test_fit_platt_scaling_stays_finite_for_separable_classes():
    assert 0 < fit_platt_scaling([0, 0, 1, 1], [False, False, True, True])[0] < 10
