"""The drift's likelihoods, and what labels and earlier batches do to it. None of this holds without its update."""

from dataclasses import replace

import numpy as np
import pytest
from problems import blobs, error, frozen_model, rare, table, words
from scipy.special import expit
from sklearn import metrics
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from sklearn_idiv import DiscrepancyEstimator, Monitor, PrecomputedClassifier

X, y = table(3000, 2)


@pytest.fixture(scope="module")
def regressor():
    return DiscrepancyEstimator(frozen_model(regression=True), random_state=0).fit(*table(3000, 1, True))


def drift_of(kind, idiv, regressor):
    if kind == "values":
        return regressor.assess(X)._judge().draws.posterior.drift(0, np.arange(3000))
    if kind == "two":
        return idiv.assess(X)._judge().draws.posterior.drift(0, np.arange(3000))
    rng, count = np.random.default_rng(0), {"three": 3, "five": 5, "many": 30}[kind]
    labels = np.arange(3000) % count
    logits, batch = rng.normal(size=(2, 3000, count)) + 2.5 * np.eye(count)[labels]
    result = DiscrepancyEstimator(PrecomputedClassifier(), random_state=0).fit(logits, labels).assess(batch)
    return result._judge().draws.posterior.drift(0, np.arange(3000))


@pytest.mark.parametrize("kind", ["two", "three", "five", "many", "values"])
def test_the_draws_the_gradient_and_the_information_belong_to_one_likelihood(idiv, regressor, kind):
    drift, rng = drift_of(kind, idiv, regressor), np.random.default_rng(0)
    count = len(drift.sensitivity(np.ones(3000)))
    theta = 0.15 * rng.normal(size=(1, count))
    labellings = drift.draw(theta.repeat(300, 0), rng.random((300, 3000), np.float32))
    likelihood = drift.likelihood(labellings[0], np.ones(3000))
    (value,), (gradient,), (information,) = likelihood(theta)
    np.testing.assert_allclose((likelihood(theta + 1e-6 * np.eye(count))[0] - value) / 1e-6, gradient, atol=0.02)
    # Under its own draws, a likelihood's gradient has a mean of 0 and its information as the variance.
    gradients = np.array([drift.likelihood(one, np.ones(3000))(theta)[1][0] for one in labellings])
    spreads = np.sqrt(information.diagonal())
    assert np.all(np.abs(gradients.mean(axis=0)) <= (2 if kind == "values" else 0.25) * spreads)
    np.testing.assert_allclose(gradients.std(axis=0), spreads, rtol=0.25)


def test_labels_teach_which_unlabelled_rows_went_wrong(idiv):
    moved = (np.random.default_rng(0).random(3000) < expit(0.35 * (X["age"] - 40) - 3 * X["income"] - 1)).to_numpy(int)
    result = idiv.assess(X)
    rows = result.rows_to_label(500)
    rest, wrong = np.setdiff1d(np.arange(3000), rows), idiv.predict(X) != moved
    before, after = (
        metrics.roc_auc_score(wrong[rest], one.row_risk[rest])
        for one in (result, result.with_labels(rows, moved[rows]))
    )
    assert after > max(before + 0.1, 0.8)


def test_labels_overrule_a_faults_harm_and_count_against_it(idiv):
    older = X.assign(age=X["age"] + 25)
    truth = idiv.predict(older) ^ (np.random.default_rng(0).random(3000) < 0.03)
    result = idiv.assess(older)
    checked = result.with_labels(rows := result.rows_to_label(100), truth[rows])
    assert (result.verdict, result.explanations["fault"] > 0.8) == ("degraded", True)
    assert checked.verdict == "applies"
    assert checked.explanations["covariate"] > 5 * result.explanations["covariate"]


def test_earlier_labels_carry_a_features_effect_to_another_mix_of_rows(regressor):
    def rows(seed, least=-np.inf):
        X, y = table(3000, seed, True)
        kept = (X["income"] > least).to_numpy()
        return X[kept][:600], (y + 1.5 * X["income"].to_numpy())[kept][:600]

    monitor = Monitor(regressor)
    for week in range(3):
        monitor.add(week, rows(10 + week)[0])
        monitor.label(week, rows(10 + week)[1])
    rich, targets = rows(20, 0.7)
    truth = np.abs(regressor.predict(rich) - targets).mean()
    assert truth > 1.3 * monitor[2].risk
    assert monitor.add(3, rich).risk == pytest.approx(truth, rel=0.12)


def test_a_steady_stream_gets_narrower_intervals_than_a_swinging_one(idiv):
    def width(flipped):
        monitor = Monitor(idiv)
        for week, share in enumerate(flipped):
            X, y = table(1000, 50 + week)
            monitor.add(week, X)
            monitor.label(week, y ^ (np.random.default_rng(week).random(1000) < share))
        return np.ptp(monitor.add("next", table(1000, 99)[0]).interval)

    assert 1.4 * width([0.1] * 8) < width([0.0, 0.2, 0.02, 0.25, 0.0, 0.18, 0.22, 0.0])


def test_a_rare_class_whose_share_swings_stays_inside_its_intervals():
    model, rng = LogisticRegression().fit(*rare(20_000, 0, 0.02)), np.random.default_rng(0)
    monitor = Monitor(
        DiscrepancyEstimator(FrozenEstimator(model), metrics=None, random_state=0).fit(*rare(20_000, 1, 0.02))
    )
    covers = []
    for week in range(24):
        batch, _ = rare(3000, 10 + week, 0.02)
        labels = rng.random(3000) < expit(model.decision_function(batch) + rng.normal(0, 0.9))
        result = monitor.add(week, batch)
        monitor.label(week, labels * 1)
        found = [
            (result.metric(name).interval, metrics.get_scorer(name)(model, batch, labels))
            for name in ("f1", "average_precision")
        ]
        covers.append([low <= truth <= high for (low, high), truth in found])
    assert np.mean(covers[3:], axis=0).min() >= 0.85


def test_the_chance_of_harm_tells_luck_from_harm(idiv):
    wrong = idiv.predict(X) != y
    lucky = [
        np.r_[np.flatnonzero(wrong)[: round(0.19 * count)], np.flatnonzero(~wrong)[: round(0.81 * count)]]
        for count in (60, 1800)
    ]
    small, large = (idiv.assess(X.iloc[rows]).with_labels(np.arange(len(rows)), y[rows]) for rows in lucky)
    assert min(small.risk, large.risk) > idiv.reference_risk_ + idiv.tolerance_
    assert (small.verdict != "degraded", large.verdict) == (True, "degraded")
    assert small.chance_degraded < 0.6 < 0.85 < large.chance_degraded


def test_the_chance_falls_as_the_tolerance_grows_and_the_verdict_follows_it():
    idiv, batch = DiscrepancyEstimator(random_state=0).fit(*blobs(1500, 0)), blobs(800, 1)[0] * [0, 1, 1, 1, 1]
    results = [idiv.set_params(tolerance=tolerance).assess(batch) for tolerance in np.linspace(0, 0.5, 11)]
    chances = np.array([one.chance_degraded for one in results])
    assert np.all(np.diff(chances) <= 0)
    assert (chances[0] > 0.8, chances[-1] < 0.05) == (True, True)
    for one in results:
        low = "uncertain" if one.doubts else "applies"
        assert one.verdict == (
            "degraded" if one.chance_degraded >= 0.8 else low if one.chance_degraded <= 0.05 else "uncertain"
        )


def test_about_as_many_labels_as_the_result_names_settle_it(idiv):
    monitor, flipped = Monitor(idiv), y ^ (np.random.default_rng(0).random(3000) < 0.065)
    monitor.add(0, X[:300])
    monitor.label(0, flipped[:300])
    result = monitor.add(1, X)
    assert result.verdict == "uncertain"
    assert f"on rows like these is {result.chance_degraded:.0%}" in words(result)
    count = int(words(result).partition("Next: about ")[2].split()[0].replace(",", ""))

    def settled(count, seed):
        draws = replace(result, _state=replace(result._state, seed=seed))._judge().draws
        rows = np.random.default_rng(seed).choice(3000, count, replace=False)
        # The truth is one that the result itself finds possible.
        places, theta = draws.posterior.mixture.draw(256, seed)
        truth = draws.posterior.drift(places[seed], rows).draw(
            theta[seed][None], np.random.default_rng(seed).random((1, count))
        )
        return result.with_labels(rows, truth[0], random_sample=True).verdict != "uncertain"

    few, enough = (np.mean([settled(n, seed) for seed in range(30)]) for n in (max(count // 10, 20), count))
    assert few < 0.4 < enough
    assert error(idiv, X, flipped) < result.interval[1]
