"""Each segment against the same segment of the reference."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from problems import Page, assert_same, assert_sound, frozen_model, table, words
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_idiv import DiscrepancyEstimator

NUMBERS = ["size", "age", "rooms"]


def homes(rows, seed):
    """Sixty districts, which the model does not read. They differ in their homes, and tenfold in its error."""
    rng = np.random.default_rng(seed)
    district = rng.integers(60, size=rows)
    values = (
        5 + np.sin(np.outer(district, [1, 2, 3])) + 0.7 * rng.normal(size=(rows, 1)) + 0.7 * rng.normal(size=(rows, 3))
    )
    X = pd.DataFrame(values, columns=NUMBERS).assign(district=9000 + district, kind=rng.choice(["flat", "house"], rows))
    return X, values @ [3, -1, 1] + (0.2 + district / 30) * rng.normal(size=rows)


def fitted(final=None, target=np.positive, **options):
    (X, y), (reference, targets) = homes(3000, 0), homes(7000, 1)
    model = make_pipeline(make_column_transformer(("passthrough", NUMBERS)), final or LinearRegression()).fit(
        X, target(y)
    )
    return DiscrepancyEstimator(FrozenEstimator(model), random_state=0, **options).fit(reference, target(targets))


X, y = homes(7000, 2)


@pytest.fixture(scope="module")
def idiv():
    return fitted()


@pytest.fixture(scope="module")
def healthy(idiv):
    return idiv.assess_segments(X, "district")


def test_healthy_segments_are_not_degraded_however_hard_they_are(idiv, healthy):
    frame, truth = healthy.to_frame(), pd.Series(np.abs(idiv.predict(X) - y)).groupby(X["district"]).mean()
    reference, targets = homes(7000, 1)
    before = pd.Series(np.abs(idiv.predict(reference) - targets)).groupby(reference["district"]).mean()
    assert "degraded" not in set(frame["verdict"])
    np.testing.assert_allclose(frame["reference_risk"], before)
    assert truth.between(frame["low"], frame["high"]).mean() >= 0.85
    assert np.mean(np.abs(np.log(frame["risk"] / truth))) < 0.12
    assert_sound(healthy[0])


def test_the_one_damaged_segment_is_found(idiv):
    series = idiv.assess_segments(X.assign(size=X["size"].where(X["district"] != 9030, 10 * X["size"])), "district")
    assert [key for key, one in zip(series.keys, series, strict=True) if one.verdict == "degraded"] == [9030]
    assert next(iter(series[30].drivers)) == "size"
    words = Page(series.to_html()).words
    assert words.index("9030") < words.index("9000")
    assert {"chance of harm: over 99%", "chance of harm: under 1%"} & set(words)
    series.plot().figure_.canvas.draw()


def test_a_large_damaged_segment_does_not_spoil_the_others():
    idiv = fitted(LogisticRegression(), lambda values: values > 15)
    series = idiv.assess_segments(X.assign(size=X["size"].where(X["kind"] == "flat", 0)), "kind")
    assert [one.verdict for one in series] == ["applies", "degraded"]


def test_several_columns_and_other_spellings(idiv, healthy):
    part = X[X["district"] < 9003]
    series = idiv.assess_segments(part, ["district", "kind"])
    assert series.keys[:3] == ((9000, "flat"), (9000, "house"), (9001, "flat"))
    reference = homes(7000, 1)[0]
    assert series[0].to_dict()["n_reference_rows"] == np.sum(
        (reference["district"] == 9000) & (reference["kind"] == "flat")
    )
    other = pickle.loads(pickle.dumps(idiv)).assess_segments(pl.from_pandas(X.astype({"district": float})), "district")
    assert_same(other[7], healthy[7])


def test_a_segment_that_the_reference_lacks_is_uncertain(idiv):
    series = idiv.assess_segments(X.assign(district=X["district"].replace(9059, 9999))[:4000], "district")
    assert (series.keys[-1], series[-1].verdict) == (9999, "uncertain")
    assert "0 in the reference's" in words(series[-1])


def test_segments_that_the_estimator_did_not_keep(idiv):
    bare, reference = fitted(feature_extractor=None), homes(7000, 1)[0]
    for estimator, by in ((bare, "kind"), (idiv, X["kind"].to_numpy())):
        with pytest.raises(ValueError, match="reference_by"):
            estimator.assess_segments(X, by)
        assert [one.verdict for one in estimator.assess_segments(X, by, reference_by=reference["kind"])] == [
            "applies"
        ] * 2
    with pytest.raises(ValueError, match="no column 'month'"):
        idiv.assess_segments(X, "month")


def test_a_segment_takes_labels(healthy):
    rows, targets = healthy[50].rows_to_label(60), y[X["district"] == 9050] + 10
    assert healthy[50].with_labels(rows, targets[rows]).verdict == "degraded"


def test_a_harmless_change_in_every_segment_degrades_none(idiv):
    grown = X.assign(**{name: X[name] + 0.7 for name in NUMBERS})
    assert "degraded" not in {one.verdict for one in idiv.assess_segments(grown, "district")}


def random_segments(rows, seed, names):
    X, y = table(rows, seed)
    return X.assign(
        shop=pd.Series(np.random.default_rng(seed).choice(np.array(names, object), rows)).infer_objects()
    ), y


def shops(names):
    return DiscrepancyEstimator(frozen_model(), random_state=0).fit(*random_segments(4000, 1, names))


def test_a_damaged_new_segment_is_measured_and_spoils_no_other():
    idiv, (batch, labels) = shops(list("NSE")), random_segments(3000, 2, list("NSEW"))
    batch["age"] *= np.where(batch["shop"] == "W", 12, 1)
    series, truth = idiv.assess_segments(batch, "shop"), (batch["shop"] == "W").to_numpy()
    assert "degraded" not in {one.verdict for one in series}
    assert [one.risk for one in series] == pytest.approx(
        [0.12] * 3 + [np.mean((idiv.predict(batch) != labels)[truth])], abs=0.07
    )


def test_a_bad_join_in_one_small_segment_never_applies():
    def rows(count, seed):
        X, y = table(count, seed, True)
        return X.assign(shop=np.random.default_rng(seed).integers(20, size=count)), y

    idiv = DiscrepancyEstimator(frozen_model(regression=True), random_state=0).fit(*rows(3000, 1))
    batch = rows(3000, 2)[0].query("shop < 6")
    joined = batch.assign(age=batch.groupby("shop")["age"].transform(lambda ages: ages.to_numpy()[::-1]))
    for key, result in zip(range(6), idiv.assess_segments(joined, "shop"), strict=True):
        assert result.verdict != "applies" or idiv.assess(joined[joined["shop"] == key]).verdict == "applies"
        assert result.interval[1] > result.reference_risk + result.tolerance


@pytest.mark.parametrize(
    "names", [["00501", "02134"], list(pd.to_datetime(["2020-01-01", "2021-01-01"])), [True, False, None]], ids=repr
)
def test_segments_survive_a_csv_file(names):
    idiv, batch = shops(names), random_segments(1500, 2, names)[0]
    clean, read = (
        idiv.assess_segments(one, "shop") for one in (batch, pd.read_csv(io.StringIO(batch.to_csv(index=False))))
    )
    assert (read.keys, len(clean)) == (clean.keys, len(names))
    for pair in zip(clean, read, strict=True):
        assert_same(*pair, 1e-3)
        assert pair[1].to_dict()["n_reference_rows"] > 1000


def test_tiny_segments_share_a_diagnosis_and_keep_their_own_level(idiv):
    frame = idiv.assess_segments(X[:1200], "district").to_frame()
    assert set(frame["verdict"]) == {"uncertain"}
    assert np.corrcoef(frame["risk"], frame.index)[0, 1] > 0.9


@pytest.mark.xfail(strict=True, reason="So few rows can hide the fault, and the interval does not allow for that")
def test_a_bad_join_in_a_small_batch_never_applies():
    idiv = DiscrepancyEstimator(frozen_model(regression=True), random_state=0).fit(*table(3000, 1, True))
    batches = (table(80, seed, True)[0] for seed in range(2, 42))
    verdicts = [idiv.assess(batch.assign(age=batch["age"].to_numpy()[::-1])).verdict for batch in batches]
    assert verdicts.count("applies") == 0
