import numpy as np
import pytest
from scipy import stats

from sklearn_idiv._stats import significance
from sklearn_idiv._stats.detector import betting_evidence, first_crossing


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("statistic", "freedom"), [(3, 4), (30, 10), (140, 100)])
def test_chi_square_z(statistic, freedom):
    exact = stats.norm.isf(stats.chi2.sf(statistic, freedom))
    assert significance.chi_square_z(statistic, freedom) == pytest.approx(exact, abs=0.05)


def test_rank_z_is_mann_whitneys(rng):
    scores, is_batch = rng.integers(5, size=200) + (np.arange(200) >= 120), np.arange(200) >= 120
    test = stats.mannwhitneyu(scores[is_batch], scores[~is_batch], use_continuity=False, alternative="greater")
    assert significance.rank_z(scores, is_batch) == pytest.approx(stats.norm.isf(test.pvalue))


def test_mean_test_is_standard_normal_without_a_move(rng):
    covariance = 0.5 + 0.5 * np.eye(8)
    z = [
        significance.mean_test(move, covariance, 0.01)[0]
        for move in rng.multivariate_normal([0] * 8, covariance / 100, 2000)
    ]
    assert (np.mean(z), np.std(z)) == pytest.approx((0, 1), abs=0.06)
    assert significance.mean_test(np.array([3.0, 4]), np.eye(2), 1e-9)[1] == pytest.approx(25, rel=0.03)


def test_one_variable_explains_a_selection_but_not_a_fault():
    covariance = 0.6 + 0.4 * np.eye(5)
    assert significance.unexplained_by_few(covariance[2], covariance, 1e-3, 1)[1] == 0
    assert significance.unexplained_by_few(np.eye(5)[2], covariance, 1e-3, 1)[1] > 0.5


def test_dependent_rows(rng):
    groups = np.arange(20_000) // 10
    values = rng.normal(size=2000)[groups] + rng.normal(size=20_000)
    assert significance.design_effect(values, groups) == pytest.approx(1 + 9 / 2, rel=0.05)
    assert significance.between_group_variance(values, groups) == pytest.approx(1, rel=0.1)
    assert significance.effective_rows(np.array([2.0, 2, 0, 0])) == 2


def test_the_detector_sums_the_evidence_of_every_start():
    evidence = np.log([[0.5], [0.5], [4.0], [10.0]])
    assert first_crossing(evidence, 1000) is None
    start, end, level = first_crossing(evidence, 50)
    assert (start, end, np.exp(level)) == (2, 3, pytest.approx(10 + 40 + 20 + 10))


def test_a_bet_at_the_limit_is_fair():
    wealth = [np.exp(betting_evidence(np.array([ratio]), np.ones(1), np.array([0.3]))) for ratio in (0.0, 5.0)]
    assert 0.8 * wealth[0] + 0.2 * wealth[1] == pytest.approx(1)
