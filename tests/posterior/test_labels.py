"""Labels on a batch: which rows are asked for, and what the labels do to the result."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import assert_same, assert_sound, blobs, error, frozen_model, rare, table, words
from sklearn import metrics
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression

from sklearn_idiv import DiscrepancyEstimator, PrecomputedRegressor
from sklearn_idiv._posterior.sampling import Labels, SamplingDesign
from sklearn_idiv._stats.survey import inclusion_probabilities

X, y = table(3000, 2)
FLIPPED = np.where(X["noise"] > 0.5, 1 - y, y)


@pytest.fixture(scope="module")
def result(idiv):
    return idiv.assess(X)


def reseeded(result, seed):
    """The same result, with another draw of the rows that it asks for."""
    return replace(result, _state=replace(result._state, seed=seed))


def labelled(result, labels, n):
    rows = result.rows_to_label(n)
    return result.with_labels(rows, labels[rows])


def test_labels_reveal_a_change_in_the_labels_alone(idiv, result):
    rows = result.rows_to_label(200)
    checked = result.with_labels(rows[::-1], FLIPPED[rows[::-1]])
    assert (result.verdict, checked.verdict, checked.n_labels) == ("applies", "degraded", 200)
    assert checked.risk == pytest.approx(error(idiv, X, FLIPPED), abs=0.08)
    assert checked.estimate("accuracy") == pytest.approx(1 - checked.risk)
    np.testing.assert_array_equal(checked.row_risk[rows], idiv.predict(X)[rows] != FLIPPED[rows])
    assert_sound(checked)


def test_labels_move_the_class_shares(result):
    mostly_ones = np.where(X["noise"] > -0.5, 1, y)
    assert labelled(result, mostly_ones, 150).class_shares[1] == pytest.approx(mostly_ones.mean(), abs=0.06)


def test_a_few_labels_do_not_spoil_a_good_estimate(idiv, result):
    risks = [labelled(reseeded(result, seed), y, 20).risk for seed in range(40)]
    plain = np.sqrt(result.risk * (1 - result.risk) / 20)
    assert np.sqrt(np.mean((np.array(risks) - error(idiv, X, y)) ** 2)) < plain / 3


@pytest.mark.parametrize("flipped", [0, 0.04, 0.1, 0.25, 1])
def test_the_interval_keeps_its_level_when_labels_are_flipped_against_the_prior(idiv, result, flipped):
    labels = np.where(np.random.default_rng(0).random(3000) < flipped, 1 - y, y)
    low, high = np.transpose([labelled(reseeded(result, seed), labels, 50).interval for seed in range(200)])
    truth = error(idiv, X, labels)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.85
    assert np.mean(high - low) < 0.28


def claims(rows, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, 3))
    return features, (rng.random(rows) < 0.05 * np.exp(0.3 * features[:, 0])) * np.exp(7 + rng.normal(size=rows))


@pytest.mark.parametrize(("loss", "power"), [("absolute_error", 1), ("squared_error", 2)])
def test_the_interval_keeps_its_level_on_skewed_losses(loss, power):
    model, (batch, amounts) = LinearRegression().fit(*claims(5000, 0)), claims(3000, 2)
    result = DiscrepancyEstimator(FrozenEstimator(model), loss=loss, random_state=0).fit(*claims(3000, 1)).assess(batch)
    truth = np.mean(np.abs(model.predict(batch) - 2 * amounts) ** power)
    results = [labelled(reseeded(result, seed), 2 * amounts, 50) for seed in range(60)]
    assert np.mean([one.interval[0] <= truth <= one.interval[1] for one in results]) >= 0.85
    assert all(one.verdict != "applies" and "very large losses" in words(one) for one in results)


@pytest.fixture(scope="module")
def far_targets():
    idiv = DiscrepancyEstimator(frozen_model(regression=True), random_state=0).fit(*table(3000, 1, True))
    targets = table(3000, 2, True)[1] + 30
    return labelled(idiv.assess(X), targets, 40), metrics.r2_score(targets, idiv.predict(X))


def test_labels_follow_a_regressors_targets_beyond_the_references_range(far_targets):
    checked, r2 = far_targets
    assert checked.risk == pytest.approx(30, rel=0.02)
    low, high = checked.metric("r2").interval
    assert low < r2 < high < r2 / 2


@pytest.mark.xfail(strict=True, reason="12% off: 40 labels leave the drift's slope, and so the targets' variance, open")
def test_r2_follows_targets_beyond_the_references_range(far_targets):
    checked, r2 = far_targets
    assert checked.estimate("r2") == pytest.approx(r2, rel=0.1)


def test_labelling_every_row_gives_the_truth(idiv, result):
    checked = result.with_labels(result.rows_to_label(3000), y)
    assert checked.interval == pytest.approx((error(idiv, X, y),) * 2)
    assert checked.class_shares[1] == pytest.approx(y.mean())


def test_labels_come_in_rounds(idiv, result):
    first = labelled(result, FLIPPED, 60)
    rows = first.rows_to_label(140)
    assert not np.isin(rows, result.rows_to_label(60)).any()
    second = pickle.loads(pickle.dumps(first)).with_labels(rows, FLIPPED[rows])
    assert second.n_labels == 200
    assert second.interval[0] < error(idiv, X, FLIPPED) < second.interval[1]
    assert np.ptp(second.interval) < 0.7 * np.ptp(first.interval)
    assert labelled(second, FLIPPED, 2800).risk == pytest.approx(error(idiv, X, FLIPPED))


def test_a_later_round_is_chosen_with_what_the_earlier_ones_showed(result):
    def sure_rows(labels):
        return np.mean(result.row_risk[labelled(result, labels, 200).rows_to_label(400)] < 0.02)

    assert sure_rows(FLIPPED) > sure_rows(y) + 0.04


def test_rows_may_stay_unlabelled_and_follow_later(result):
    rows, whole = result.rows_to_label(100), labelled(result, y, 100)
    late = np.arange(100) % 5 == 2
    part = result.with_labels(rows, pd.Series(y[rows]).mask(late))
    assert part.n_labels == 80
    assert_same(part, result.with_labels(rows[~late], y[rows[~late]]))
    assert not np.isin(part.rows_to_label(2000), rows).any()
    assert_same(part.with_labels(rows[late], y[rows[late]]), whole)
    assert_same(labelled(result, y, 60).with_labels(rows[60:], y[rows[60:]]), whole)


def test_a_label_that_comes_again_replaces_the_first(result):
    rows = result.rows_to_label(50)
    assert_same(labelled(result, FLIPPED, 50).with_labels(rows, y[rows]), labelled(result, y, 50))


def test_rows_chosen_in_another_way_are_refused(idiv, result):
    for rows in (result.riskiest_rows(50), np.flatnonzero(idiv.predict(X) != y), np.arange(2000)):
        with pytest.raises(ValueError, match="random_sample=True"):
            result.with_labels(rows, y[rows])
    with pytest.raises(ValueError, match="distinct"):
        result.with_labels([1, 1], [0, 0], random_sample=True)
    with pytest.raises(ValueError, match="only 3000 rows"):
        result.rows_to_label(3001)
    with pytest.raises(ValueError, match="not written as the model's classes"):
        result.with_labels(range(30), y[:30].astype(str), random_sample=True)
    assert result.with_labels(range(5), y[:5], random_sample=True).verdict == "uncertain"


def test_a_new_label_counts_as_an_error_and_as_no_known_class(result):
    labels = np.where(np.arange(3000) % 3 == 0, 7, y)
    with pytest.warns(UserWarning, match="does not know"):
        checked = labelled(result, labels, 400)
    assert checked.risk > 0.33
    assert checked.novel_share == pytest.approx(1 / 3, abs=0.08)
    assert (list(checked.class_shares), sum(checked.class_shares.values())) == (
        [0, 1],
        pytest.approx(1 - checked.novel_share),
    )


def test_rows_are_chosen_for_a_watched_metric():
    model, (batch, labels) = FrozenEstimator(LogisticRegression().fit(*rare(20_000, 0))), rare(20_000, 2)
    result = DiscrepancyEstimator(model, metrics=["f1"], random_state=0).fit(*rare(20_000, 1)).assess(batch)
    assert labels[result.rows_to_label(100)].sum() >= 5  # a random hundred hold one


@given(st.integers(1, 60), st.integers(0, 100))
def test_chances_sum_to_the_size(size, seed):
    chances = inclusion_probabilities(np.random.default_rng(seed).exponential(size=60) ** 3 + 0.1, size)
    assert 0 < chances.min() <= chances.max() <= 1
    assert chances.sum() == pytest.approx(size)


def test_weights_over_adaptive_rounds_give_an_unbiased_mean():
    values, means = np.random.default_rng(0).exponential(size=300), []
    for seed in range(400):
        labels = Labels.none()
        for size, influence in ((30, values + 0.5), (40, 1 / (values + 0.5))):
            rows = np.delete(np.arange(300), labels.rows)
            offer = SamplingDesign.plan(rows, influence[rows], np.zeros(len(rows)), seed + size * 1000)
            labels = labels.added(offer.order[:size], values[offer.order[:size]], lambda offer=offer: offer, 300)
        weights = labels.design_weights(300)
        assert weights.sum() == pytest.approx(300)
        means.append(weights @ labels.values / 300)
    assert np.mean(means) == pytest.approx(values.mean(), rel=0.02)


@pytest.fixture(scope="module")
def never_wrong():
    rows, labels = blobs(600, 0, 2)
    rows[:, 0] += 30 * labels
    return labelled(DiscrepancyEstimator(random_state=0).fit(rows, labels).assess(rows + 0.01), labels, 25)


def test_a_model_that_was_never_wrong_gets_no_more_certainty_than_its_labels_give(never_wrong):
    assert never_wrong.interval[0] == 0
    assert never_wrong.interval[1] > 1 - 0.1 ** (1 / 25) - 0.025
    assert never_wrong.metric("f1").interval[0] > 0.7


@pytest.mark.xfail(strict=True, reason="It ends at 0.21: with no error seen, Laplace's normal has too long a tail")
def test_a_model_that_was_never_wrong_gets_all_the_certainty_that_its_labels_give(never_wrong):
    assert never_wrong.interval == pytest.approx((0, 1 - 0.1 ** (1 / 25)), abs=0.025)


@pytest.mark.filterwarnings("ignore:The frozen model reproduces")
def test_a_regressor_that_was_exact():
    targets = table(500, 2, True)[1]
    result = DiscrepancyEstimator(PrecomputedRegressor()).fit(*[table(1000, 1, True)[1]] * 2).assess(targets)
    assert labelled(result, targets, 25).verdict != "degraded"
    assert labelled(result, targets + 1, 25).risk == pytest.approx(1, abs=0.05)
