import numpy as np
import pytest

from sklearn_idiv._stats.additive import effects, encode, fit_curves, screen
from sklearn_idiv._stats.attenuation import fit_reliability
from sklearn_idiv._stats.marginal import Histograms, Values, foreign_rows, hellinger, intact_chances, quantile_map


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_histograms_count_edges_levels_and_gaps():
    histograms = Histograms.learn(np.array([[0.0, 0], [1, 1], [1, 1], [np.nan, 0]]), np.array([False, True]))
    cells = np.array([[-1.0, 0], [0.5, 0], [1, 2], [np.nan, 1]])
    for column, shares in enumerate(histograms.count(np.sort(cells.T))):
        np.testing.assert_array_equal(
            np.bincount(histograms.bins(column, cells[:, column]), minlength=len(shares)) / 4, shares
        )
    assert sorted(histograms.shares[0][histograms.shares[0] > 0]) == [0.25, 0.25, 0.5]
    assert hellinger(histograms.shares, histograms.count(np.sort(cells.T + 9)), 1e-12)[0] == pytest.approx([0.75, 1])


def test_foreign_values(rng):
    def foreign_share(ordered, cells):
        return foreign_rows(Values.of(ordered), Values.of(np.sort(cells)), len(cells)) / len(cells)

    ages, heights = np.sort(rng.integers(20, 60, 2000)) * 1.0, np.sort(rng.normal(size=2000))
    assert foreign_share(ages, np.r_[ages[::4], np.full(500, 30.5)]) == pytest.approx(0.5)
    assert foreign_share(heights, rng.normal(size=1000)) < 0.005
    assert foreign_share(heights, np.r_[rng.normal(size=700), np.zeros(300)]) == pytest.approx(0.3)
    assert foreign_share(heights, rng.normal(size=100) + 20) == pytest.approx(1)


def test_repairs_undo_a_distortion_and_find_overwritten_cells(rng):
    values = rng.normal(size=500)
    np.testing.assert_array_equal(np.interp(np.exp(values), *quantile_map(np.exp(values), np.sort(values))), values)
    before = np.array([0.2, 0.3, 0.5, 0])
    np.testing.assert_allclose(intact_chances(before, 0.6 * before + [0.3, 0, 0, 0.1]), [0.12 / 0.42, 1, 1, 0])


def test_the_surrogate_recovers_curves_and_leaves_out_noise(rng):
    values = np.c_[rng.normal(size=(3000, 3)), rng.integers(4, size=3000)]
    outputs = (2 * values[:, 0] + np.abs(values[:, 1]) + (values[:, 3] == 2))[:, None]
    categorical = np.arange(4) == 3
    curves = fit_curves(values, np.arange(4), categorical, outputs)
    assert {curve.index: curve.variance for curve in curves} == pytest.approx(
        {0: 4, 1: 1 - 2 / np.pi, 3: 3 / 16}, rel=0.1
    )
    assert np.std(effects(curves, values).sum(axis=0).T - outputs) < 0.05 * outputs.std()
    basis_scores = encode(curves[1:2], values)
    np.testing.assert_allclose(np.cov(basis_scores.T, ddof=0), np.eye(basis_scores.shape[1]), atol=1e-3)
    assert screen(values, categorical, outputs).argsort().tolist() == [2, 3, 1, 0]


def test_the_surrogate_finds_a_pair_that_acts_only_together(rng):
    values = rng.normal(size=(2000, 4))
    curves = fit_curves(values, np.arange(4), np.zeros(4, bool), np.sign(values[:, [1]] * values[:, [2]]))
    assert {curve.index for curve in curves if curve.interaction} == {1, 2}


@pytest.mark.parametrize("truth", [[1, 1, 1, 1, 1], [0.6, 1, 1, 1, 1], [0, 1, 1, 1, 1]])
def test_reliability_is_spearmans_attenuation(truth):
    before = 0.5 + 0.5 * np.eye(5)
    found, gain = fit_reliability(
        before, before * np.outer(truth, truth), np.arange(5), np.ones(5), np.zeros(5, bool), 1e-4
    )
    np.testing.assert_allclose(found, truth, atol=0.02)
    assert (gain > 10) == (min(truth) < 1)


def test_columns_that_were_shuffled_together_are_blamed():
    before, block = 0.5 + 0.5 * np.eye(5), np.arange(5) < 2
    after = before * (block == block[:, None])
    np.testing.assert_allclose(
        fit_reliability(before, after, np.arange(5), np.ones(5), np.zeros(5, bool), 1e-4)[0], ~block, atol=0.02
    )


def test_of_two_equal_blocks_the_one_with_the_first_column_is_blamed():
    before = np.full((4, 4), 0.6) + 0.4 * np.eye(4)
    for block in np.array([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]]):
        after = before * (block[:, None] == block)
        found = fit_reliability(before, after, np.arange(4), np.ones(4), np.zeros(4, bool), 1e-3)[0]
        assert found == pytest.approx(1 - block, abs=0.05)
