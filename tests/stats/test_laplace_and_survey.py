import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from sklearn_idiv._stats import scores
from sklearn_idiv._stats.laplace import Normals, laplace, square_roots
from sklearn_idiv._stats.survey import information_weights, self_weighting, strata

seeds = st.integers(0, 1000)


@given(seeds)
def test_laplace_is_exact_for_a_normal_likelihood(seed):
    rng = np.random.default_rng(seed)
    design, seen, means, roots = (rng.normal(size=shape) for shape in ((5, 3), 5, (2, 3), (2, 3, 3)))
    covariances = roots @ roots.swapaxes(1, 2)

    def likelihood(theta):
        left = seen - theta @ design.T
        return stats.norm.logpdf(left).sum(axis=1), left @ design, np.tile(design.T @ design, (len(theta), 1, 1))

    found, evidence = laplace(likelihood, Normals(means, square_roots(covariances)))
    for k, prior in enumerate(covariances):
        marginal = np.eye(5) + design @ prior @ design.T
        gain = prior @ design.T @ np.linalg.inv(marginal)
        np.testing.assert_allclose(found.means[k], means[k] + gain @ (seen - design @ means[k]), atol=1e-5)
        np.testing.assert_allclose(found.roots[k] @ found.roots[k].T, prior - gain @ design @ prior, atol=1e-5)
        assert evidence[k] == pytest.approx(stats.multivariate_normal.logpdf(seen, design @ means[k], marginal))


@given(seeds)
def test_a_self_weighting_sample_has_the_weighted_mean(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=5000)
    weights = np.where(values > 1, 1.0, 10.0) * (rng.random(5000) > 0.1)
    rows = self_weighting(np.arange(5000), weights, values, 4000, seed)
    assert (len(set(rows)) == len(rows) > 3500, weights[rows].min() > 0) == (True, True)
    assert values[rows].mean() == pytest.approx(np.average(values, weights=weights), abs=0.01)


def test_information_weights_sum_to_kishs_rows_or_keep_the_rare_rows_whole():
    weights = np.repeat([1.0, 20.0], [100, 500])
    assert information_weights(7 * weights).sum() == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    np.testing.assert_allclose(information_weights(7 * weights, weights == 1), weights)


def test_strata_have_equal_sizes_and_stay_within_their_cells():
    sizes, cells = np.r_[np.ones(90), np.full(10, 9.0)], np.arange(100) >= 45
    numbers, middles = strata(np.arange(100), sizes, cells, 20)
    np.testing.assert_array_equal(np.bincount(numbers, sizes), np.full(20, 9))
    np.testing.assert_array_equal(middles, np.r_[4:90:9, 90:100])


@given(seeds)
def test_the_scores_of_values_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    targets, predicted, weights = rng.normal(size=(3, 40)), rng.normal(size=40), rng.random(40)
    for name in ("mean_absolute_error", "mean_squared_error", "root_mean_squared_error", "r2"):
        theirs = getattr(metrics, name, metrics.r2_score)
        expected = [theirs(one, predicted, sample_weight=weights) for one in targets]
        np.testing.assert_allclose(getattr(scores, name)(targets, predicted, weights), expected)
