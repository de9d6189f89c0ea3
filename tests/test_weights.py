"""Row weights: a reference whose negatives were thinned, and rows weighted by the money at stake."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from problems import assert_same, frozen_model, model, table
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_idiv import DiscrepancyEstimator, Monitor, PrecomputedClassifier, assess

SCORER = PrecomputedClassifier([0, 1], columns="score", threshold=0.15)


def loans(rows, seed, rise=0.0):
    """About 3% default. Large loans are the risky ones. `rise` moves the true log odds, and the rows do not show it."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(0.7 * rng.normal(size=(rows, 1)) + 0.7 * rng.normal(size=(rows, 3)), columns=list("abc"))
    logit = -4.6 + 1.1 * X["a"] + 0.7 * X["b"]
    amount = np.exp(8 + 0.6 * X["a"] + 0.5 * rng.normal(size=rows)).to_numpy().copy()
    return X.assign(score=expit(logit)), (rng.random(rows) < expit(logit + rise)).to_numpy(int), amount


def thinned(rows, seed):
    X, y, _ = loans(rows, seed)
    kept = (y == 1) | (np.random.default_rng(seed).random(rows) < 0.1)
    return X[kept], y[kept], np.where(y[kept], 1.0, 10.0)


def wrong(X, y):
    return (X["score"] >= 0.15).to_numpy() != y


@pytest.fixture(scope="module")
def from_thinned():
    X, y, weights = thinned(60_000, 0)
    return DiscrepancyEstimator(SCORER, random_state=0).fit(X, y, sample_weight=weights)


@pytest.fixture(scope="module")
def by_amount():
    X, y, amount = loans(20_000, 0)
    return DiscrepancyEstimator(SCORER, random_state=0).fit(X, y, sample_weight=amount)


def test_a_thinned_reference_speaks_for_the_whole_population(from_thinned):
    whole, covers = DiscrepancyEstimator(SCORER, random_state=0).fit(*loans(60_000, 0)[:2]), []
    assert from_thinned.reference_risk_ == pytest.approx(whole.reference_risk_, rel=0.1)
    assert from_thinned.tolerance_ == pytest.approx(whole.tolerance_, rel=0.1)
    for seed in range(1, 13):
        X, y, _ = loans(4000, seed)
        result = from_thinned.assess(X)
        assert (result.shift, list(result.metrics), result.verdict != "degraded") == (
            "none",
            ["recall", "roc_auc"],
            True,
        )
        assert result.class_shares[1] == pytest.approx(X["score"].mean(), rel=0.15)
        precision, truth = result.metric("precision"), metrics.precision_score(y, X["score"] >= 0.15)
        covers += [result.interval[0] <= wrong(X, y).mean() <= result.interval[1]]
        covers += [precision.interval[0] <= truth <= precision.interval[1]]
    assert np.mean(covers) >= 0.85


def test_a_thinned_reference_shows_a_fault(from_thinned):
    X, y, _ = loans(4000, 1)
    broken = X.assign(a=X["a"] + 4, score=expit(-4.6 + 1.1 * (X["a"] + 4) + 0.7 * X["b"]))
    result = from_thinned.assess(broken)
    assert (result.verdict, result.risk) == ("degraded", pytest.approx(wrong(broken, y).mean(), abs=0.1))


@pytest.mark.parametrize(("rise", "rings"), [(0.0, False), (1.3, True)])
def test_the_alarm_weighs_thinned_batches(from_thinned, rise, rings):
    monitor = Monitor(from_thinned)
    for week in range(5):
        X, y, _ = loans(8000, 10 + week, rise)
        kept = (y == 1) | (np.random.default_rng(week).random(8000) < 0.1)
        monitor.add(week, X[kept], sample_weight=np.where(y[kept], 1.0, 10.0))
        monitor.label(week, y[kept])
    assert bool(monitor.alarm) == rings


def test_figures_by_the_money_at_stake(by_amount):
    covers, errors = [], []
    for seed in range(1, 21):
        X, y, amount = loans(2000, seed)
        result, truth = by_amount.assess(X, sample_weight=amount), np.average(wrong(X, y), weights=amount)
        assert np.average(result.row_risk, weights=amount) == pytest.approx(result.risk)
        covers.append(result.interval[0] <= truth <= result.interval[1])
        errors.append(result.risk - truth)
    assert by_amount.reference_risk_ > 1.8 * wrong(X, y).mean()
    assert (np.mean(covers) >= 0.85, abs(np.mean(errors)) < 0.015) == (True, True)
    whole = result.with_labels(np.arange(2000), y)
    assert whole.risk == pytest.approx(truth)
    assert whole.estimate("roc_auc") == pytest.approx(metrics.roc_auc_score(y, X["score"], sample_weight=amount))


def test_harm_to_the_few_large_loans_is_found_by_a_few_labels(by_amount):
    X, y, amount = loans(3000, 1)
    y = np.where(amount > np.quantile(amount, 0.95), X["score"] < 0.15, y)
    monitor = Monitor(by_amount)
    rows = monitor.add("May", X, sample_weight=amount).rows_to_label(150)
    monitor.label("May", y[rows], rows=rows)
    result = pickle.loads(pickle.dumps(monitor))["May"]
    assert amount[rows].mean() > 1.5 * amount.mean()
    assert result.interval[0] < np.average(wrong(X, y), weights=amount) < result.interval[1]
    assert (result.verdict, monitor.alarm.confirmed) == ("degraded", True)


def test_one_heavy_row_is_one_label_and_not_many(by_amount):
    X, _, amount = loans(2000, 1)
    amount[np.argmax(X["score"].between(0.3, 0.6))] = amount.sum()
    result = by_amount.assess(X, sample_weight=amount)
    assert (result.verdict, np.ptp(result.interval) > 0.45) == ("uncertain", True)
    assert "unequal weights count as fewer" in result.doubts[0]


def test_the_weights_unit_and_rows_of_no_weight_change_nothing(by_amount):
    X, y, amount = loans(1500, 1)
    assert_same(by_amount.assess(X, sample_weight=amount), by_amount.assess(X, sample_weight=amount / 1024), 1e-4)
    assert_same(by_amount.assess(X), by_amount.assess(X, sample_weight=np.ones(1500)))
    junk = pd.concat([X, X.assign(a=50.0, score=1.0)])
    result = by_amount.assess(junk, sample_weight=np.r_[amount, 0 * amount])
    assert (result.shift, result.risk) == (
        "none",
        pytest.approx(by_amount.assess(X, sample_weight=amount).risk, abs=0.005),
    )
    assert result.rows_to_label(200).max() < 1500
    assert result.with_labels(np.arange(3000), np.r_[y, y]).risk == pytest.approx(
        np.average(wrong(X, y), weights=amount)
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_a_named_column_of_weights_gives_no_label_away(frame):
    X, y, weights = thinned(10_000, 0)
    X, batch = X.drop(columns="score"), loans(1000, 1)[0].drop(columns="score")
    named = DiscrepancyEstimator(random_state=0).fit(frame(X.assign(w=weights)), y, sample_weight="w")
    given = DiscrepancyEstimator(random_state=0).fit(frame(X), y, sample_weight=list(weights))
    assert list(named.feature_names_in_) == list("abc")
    assert_same(named.assess(frame(batch)), given.assess(frame(batch)))
    assert named.predict_proba(frame(batch))[:, 1].mean() < 0.05  # the model was trained with the weights


@pytest.mark.parametrize("estimator", [frozen_model(), model()])
def test_a_named_column_that_the_model_reads_stays(estimator):
    (X, y), batch = table(1000, 1), table(500, 2)[0]
    idiv = DiscrepancyEstimator(estimator, random_state=0).fit(X, y, sample_weight="age")
    assert_same(idiv.assess(batch, sample_weight="age"), idiv.assess(batch, sample_weight=batch["age"]))
    assert "age" in idiv.feature_names_in_


def test_every_way_in_takes_weights(by_amount):
    X, _, amount = loans(1200, 1)
    X, halves = X.assign(amount=amount, half=np.arange(1200) // 600), (slice(600), slice(600, None))
    alone = [by_amount.assess(X[rows], sample_weight=amount[rows]) for rows in halves]
    for series in (
        by_amount.assess_many(X, by="half", sample_weight="amount"),
        by_amount.assess_many(X, by=600, sample_weight=amount),
        by_amount.assess_many([X[rows] for rows in halves], sample_weight=[amount[rows] for rows in halves]),
        by_amount.assess_many({k: X[rows] for k, rows in enumerate(halves)}, sample_weight="amount"),
    ):
        for pair in zip(series, alone, strict=True):
            assert_same(*pair, 1e-3)
    segments = by_amount.assess_segments(X, "half", reference_by=np.arange(20_000) % 2, sample_weight="amount")
    assert [one.risk for one in segments] == pytest.approx([one.risk for one in alone], abs=0.03)
    assert_same(assess(by_amount, X[:600], sample_weight="amount"), alone[0])
    assert by_amount.score(X[:600], None, amount[:600]) == -(by_amount.reference_risk_ + alone[0].discrepancy)


def test_weights_are_routed():
    X, y, weights = thinned(10_000, 0)
    with sklearn.config_context(enable_metadata_routing=True):
        idiv = DiscrepancyEstimator(random_state=0)
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            cross_val_score(idiv, X, y, params={"sample_weight": weights}, error_score="raise")
        idiv.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), idiv)
        weighted, plain = (
            cross_val_score(pipeline, X, y, cv=2, params=params, error_score="raise")
            for params in ({"sample_weight": weights}, None)
        )
        inner = make_pipeline(StandardScaler(), LogisticRegression())
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            DiscrepancyEstimator(inner).fit(X, y, sample_weight=weights)
        on_frame = idiv.fit(X, y, sample_weight=weights).reference_risk_
    assert weighted.min() > -0.07 > -0.12 > plain.max()
    assert on_frame == pytest.approx(
        DiscrepancyEstimator(random_state=0).fit(X, y, sample_weight=weights).reference_risk_
    )


def test_a_model_that_takes_no_weights_is_named():
    X, y, weights = thinned(5000, 0)
    with pytest.warns(UserWarning, match="KNeighborsClassifier.fit takes no sample_weight"):
        DiscrepancyEstimator(KNeighborsClassifier()).fit(X, y, sample_weight=weights)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1.0] * 99 + [-1], "1 negative values, first at position 99"),
        ([np.nan] + [1.0] * 99, "1 missing or infinite values, first at position 0"),
        (pd.Series([1] * 98 + [None] * 2, dtype="Int64"), "2 missing"),
        (np.ma.masked_equal([1] * 99 + [7], 7), "1 missing"),
        ([np.inf] * 100, "100 missing or infinite"),
        (np.zeros(100), "zero for every row"),
        (np.ones(99), "99 entries and the .* has 100 rows"),
        (np.ones((100, 2)), "one number for each row"),
        (["a lot"] * 100, "must hold numbers"),
        ("amount", "must name one column of X"),
    ],
)
def test_bad_weights_are_named(by_amount, weights, message):
    X, y, _ = loans(100, 1)
    monitor = Monitor(by_amount)
    for call in (
        lambda: DiscrepancyEstimator(SCORER).fit(X, y, sample_weight=weights),
        lambda: by_amount.assess(X, sample_weight=weights),
        lambda: by_amount.assess_many(X, by=50, sample_weight=weights),
        lambda: monitor.add("May", X, sample_weight=weights),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert not len(monitor)
