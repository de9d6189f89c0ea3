import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from sklearn_idiv._stats.arrays import softmax
from sklearn_idiv._stats.calibration import ClassCalibration
from sklearn_idiv._stats.label_shift import fit_shares, reweight, shares_from_means
from sklearn_idiv._stats.memorisation import rough_part, score_z, shrinkage_z
from sklearn_idiv._stats.residuals import MASS, NORMAL_NODES, ResidualModel, stratum_means
from sklearn_idiv._stats.sinkhorn import match_shares


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_classes(proba, rng):
    return (rng.random(len(proba))[:, None] > proba.cumsum(axis=1)).sum(axis=1)


def test_calibration_undoes_a_temperature_and_a_bias(rng):
    true = 2 * rng.normal(size=(20_000, 3))
    said = 3 * true + [2, 0, -2]
    said -= said.mean(axis=1, keepdims=True)
    found = softmax(ClassCalibration.learn(said, draw_classes(softmax(true), rng))(said))
    assert np.abs(found - special.softmax(true, axis=1)).mean() < 0.006


def test_calibration_does_not_rule_out_a_class_that_it_never_saw(rng):
    logits = 2 * rng.normal(size=(9000, 3))
    logits -= logits.mean(axis=1, keepdims=True)
    y = draw_classes(softmax(logits), rng)
    found = softmax(ClassCalibration.learn(logits[y < 2], y[y < 2])(logits))
    assert found[:, 2].mean() == pytest.approx(1 / 3, abs=0.02)


def test_strata_of_a_normal_distribution():
    np.testing.assert_allclose(stratum_means(stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5)), NORMAL_NODES, atol=1e-3)
    assert np.abs(NORMAL_NODES) @ MASS == pytest.approx(np.sqrt(2 / np.pi))


def test_residual_model_finds_bias_spread_and_added_variance(rng):
    predicted, x = rng.uniform(1, 3, 20_000), rng.normal(size=(20_000, 1))
    model = ResidualModel.learn(predicted, predicted + 0.5 + predicted * rng.normal(size=20_000), x)
    at = np.linspace(1.5, 2.5, 50)
    for variance in (0.0, 9.0):
        candidates = model.candidates(at, variance=variance)
        centre = candidates @ MASS
        assert np.mean(centre - at) == pytest.approx(0.5, abs=0.06)
        spread = np.abs(candidates - centre[:, None]) @ MASS / np.sqrt(2 / np.pi * (at**2 + variance))
        assert spread.mean() == pytest.approx(1, abs=0.03)


def test_em_recovers_class_shares(rng):
    y = rng.choice(3, 20_000, p=[0.7, 0.2, 0.1])
    proba = softmax(2 * (2 * np.eye(3)[y] + rng.normal(size=(20_000, 3))))
    np.testing.assert_allclose(fit_shares(proba, np.full(3, 1 / 3), 1), np.bincount(y) / len(y), atol=0.01)


def test_em_with_certain_rows_is_laplaces_rule():
    np.testing.assert_allclose(fit_shares(np.eye(2)[[0, 0, 0]], np.array([0.5, 0.5]), 2), [0.8, 0.2])


def test_reweighting_is_bayes_rule():
    np.testing.assert_allclose(reweight(np.array([[0.5, 0.5], [0.2, 0.8]]), np.array([4, 1])), [[0.8, 0.2], [0.5, 0.5]])


def test_shares_from_means():
    means, old = np.array([[0.0, 0], [1, 0], [0, 1]]), np.array([0.5, 0.3, 0.2])
    shares, gain = shares_from_means(np.array([0.3, -0.1]), means, old, 1e-8 * np.eye(2))
    np.testing.assert_allclose(shares, [0.3, 0.6, 0.1], atol=1e-5)
    assert gain > 100
    assert shares_from_means(np.zeros(2), means, old, 1e-4 * np.eye(2))[1] < 0


@given(st.integers(0, 1000), st.integers(2, 6))
def test_sinkhorn_meets_its_constraint(seed, classes):
    rng = np.random.default_rng(seed)
    proba, shares = softmax(2 * rng.normal(size=(200, classes))), rng.dirichlet(np.full(classes, 3))
    np.testing.assert_allclose(reweight(proba, match_shares(proba, shares)).mean(axis=0), shares, atol=1e-3)


def test_signs_of_memorisation(rng):
    codes, noise, other = rng.normal(size=(3000, 2)), rng.normal(size=(3000, 1)), rng.normal(size=(3000, 1))
    smooth = codes @ [[2.0], [1.0]]
    seen, unseen = smooth + noise / 2, smooth + other / 2
    np.testing.assert_allclose(rough_part(seen, codes), noise / 2, atol=0.1)
    assert score_z(rough_part(seen, codes), seen, smooth + noise - seen) > 20
    assert score_z(rough_part(unseen, codes), unseen, smooth + noise - unseen) < -10
    assert shrinkage_z(noise, other / 2) == pytest.approx(
        stats.ttest_ind(abs(noise), abs(other) / 2, equal_var=False).statistic[0], rel=1e-3
    )
