import weakref
from pathlib import Path
from typing import ClassVar

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from dask.distributed import Client, LocalCluster
from problems import assert_same, blobs, frozen_model, model, table
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_idiv import DiscrepancyEstimator

X = table(360, 2)[0]
DATES = pd.date_range("2023-01-01", periods=360, freq="6h")
MONTH = DATES.month.to_numpy()


@pytest.mark.parametrize(
    ("rows", "by"),
    [
        (X, MONTH),
        (X, pd.Series(MONTH, index=np.arange(360)[::-1])),
        (X.assign(month=MONTH), "month"),
        (X.set_axis(DATES), "month"),
        (X.set_axis(DATES.tz_localize("Asia/Tokyo")), "MS"),
        (X.assign(day=DATES), "M"),
        (X.assign(day=DATES), ("day", "month")),
        (X.assign(day=DATES), pd.Grouper(key="day", freq="MS")),
        (pl.from_pandas(X.assign(day=DATES)), "month"),
        ((X[MONTH == month] for month in (1, 2, 3)), None),
        (X.groupby(MONTH), None),
        ({month: X[MONTH == month] for month in (1, 2, 3)}, None),
    ],
)
def test_each_answer_equals_assess(idiv, rows, by):
    for result, month in zip(idiv.assess_many(rows, by=by), (1, 2, 3), strict=True):
        assert_same(result, idiv.assess(X[MONTH == month]))


def test_chunks_known_columns_and_missing_keys_lose_no_row(idiv):
    assert idiv.assess_many(X, by=100).to_frame()["n_rows"].tolist() == [100, 100, 100, 60]
    assert idiv.assess_many(X, by="region").keys == ("east", "north", "south")
    frame = idiv.assess_many(X, by=np.where(MONTH == 1, np.nan, MONTH)).to_frame()
    assert frame["n_rows"].tolist() == [112, 124, 124]
    assert frame["verdict"].isin(["applies", "uncertain"]).all()


@pytest.mark.parametrize(
    ("by", "message"), [(None, "how to split"), ("mnoth", "not a column"), ([1, 2], "2 entries"), (0, "by must be")]
)
def test_a_bad_split_is_explained(idiv, by, message):
    with pytest.raises(ValueError, match=message):
        idiv.assess_many(X, by=by)


def test_batches_from_an_iterable_are_not_kept(idiv):
    alive = []

    def batches():
        for seed in range(6):
            assert sum(batch() is not None for batch in alive) <= 2
            batch = table(100, seed)[0]
            alive.append(weakref.ref(batch))
            yield batch

    results = idiv.assess_many(batches())
    assert not any(batch() is not None for batch in alive)
    assert results[5].drivers == pytest.approx(idiv.assess(table(100, 5)[0]).drivers)
    assert "Estimated error rate" in results[0].to_html()


class Counted(LogisticRegression):
    """Notes the rows of each call."""

    calls: ClassVar = []

    def predict_proba(self, X):
        self.calls.append(len(X))
        return super().predict_proba(X)


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas], ids=["pandas", "polars"])
@pytest.mark.parametrize("frozen", [True, False])
def test_small_batches_share_the_models_calls(convert, frozen):
    known, y = table(1000, 1)
    final = FrozenEstimator(model(Counted()).fit(convert(table(500, 0)[0]), table(500, 0)[1])) if frozen else None
    idiv, rows = DiscrepancyEstimator(final or model(Counted()), cv=2).fit(convert(known), y), convert(X)
    Counted.calls.clear()
    results = idiv.assess_many(rows, by=30)
    # One pass over all twelve, and a check of the last one by itself.
    assert (len(Counted.calls), sum(Counted.calls)) == (2 if frozen else 4, 390)
    for start, result in zip(range(0, 360, 30), results, strict=True):
        assert_same(result, idiv.assess(rows[start : start + 30]), 1e-5)


def test_a_model_that_looks_across_rows_gets_each_batch_alone():
    known, y = blobs(600, 0)
    centring = make_pipeline(FunctionTransformer(lambda X: X - X.mean(axis=0)), LogisticRegression())
    idiv = DiscrepancyEstimator(FrozenEstimator(centring.fit(*blobs(600, 1)))).fit(known, y)
    batches = [blobs(90, seed)[0] + seed * np.eye(5)[0] for seed in range(4)]
    for batch, result in zip(batches, idiv.assess_many(batches), strict=True):
        assert_same(result, idiv.assess(batch))


def test_a_generator_may_fill_one_array_again():
    idiv, buffer = DiscrepancyEstimator().fit(*blobs(600, 0)), np.empty((90, 5))
    batches = [blobs(90, seed)[0] for seed in range(1, 5)]
    for batch, result in zip(batches, idiv.assess_many(np.add(batch, 0, out=buffer) for batch in batches), strict=True):
        assert_same(result, idiv.assess(batch), 1e-5)


def test_batches_of_other_dtypes_and_sizes_keep_their_own_answers():
    known, y = table(1000, 1)
    idiv = DiscrepancyEstimator(frozen_model()).fit(known.astype({"region": "category"}), y)
    batches = [X[:60], X[60:130], X.assign(region="west"), X[:1], X.astype({"age": str}), X[::3]]
    batches += [pd.concat([X[:50].assign(id=1), X[:50].assign(id=2)["id"]], axis=1)] * 3
    for batch, result in zip(batches, idiv.assess_many(batches), strict=True):
        assert_same(result, idiv.assess(batch), 1e-5)
        assert result.column_changes == idiv.assess(batch).column_changes


def test_the_one_bad_batch_is_named(idiv):
    with pytest.raises(ValueError, match=r"Batch 'c': .*missing: 'age'"):
        idiv.assess_many({"a": X, "b": X, "c": X.drop(columns="age"), "d": X})


class Tracked(LogisticRegression):
    """Notes in a file each time that it is unpickled."""

    def __setstate__(self, state):
        super().__setstate__(state)
        with open(self.log, "a") as file:
            file.write("x")


@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_workers_receive_the_estimator_once(tmp_path, backend):
    final = Tracked()
    trained = model(final).fit(*table(500, 0))
    final.log = tmp_path / "log"
    idiv = DiscrepancyEstimator(FrozenEstimator(trained), random_state=0).fit(*table(1000, 1))
    expected = idiv.assess_many(X, by=30)
    if backend == "dask":
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
            results = idiv.assess_many(X, by=30)
    else:
        results = idiv.set_params(n_jobs=2).assess_many(X, by=30)
    assert 1 <= len(final.log.read_text()) <= 2
    for result, serial in zip(results, expected, strict=True):
        assert_same(result, serial, 1e-4)
        assert result.drivers == pytest.approx(serial.drivers, abs=1e-4)


def test_the_monitor_plot_holds_the_figures(idiv):
    results = idiv.assess_many(X.set_axis(DATES), by="month")
    ax = results.plot(true_risk={"2023-02": 0.3}).ax_
    drawn = {artist.get_label(): artist for artist in [*ax.lines, *ax.collections]}
    np.testing.assert_array_equal(drawn["estimate"].get_ydata(), [result.risk for result in results])
    assert drawn["true"].get_offsets()[1].tolist() == [1, 0.3]
    assert drawn["accepted limit"].get_ydata()[0] == idiv.reference_risk_ + idiv.tolerance_
    with pytest.raises(ValueError, match="name no batch"):
        results.plot(true_risk={"February": 0.3})


def test_a_series_holds_the_references_outputs_once(tmp_path):
    idiv = DiscrepancyEstimator(frozen_model(), n_jobs=2, random_state=0).fit(*table(20_000, 1))
    series = idiv.assess_many(table(600, 2)[0], by=100)
    assert series[0].metric("f1").reference == idiv.assess(table(100, 2)[0]).metric("f1").reference
    sizes = [Path(joblib.dump(series[:count], tmp_path / f"{count}.joblib")[0]).stat().st_size for count in (1, 6)]
    assert (sizes[1] - sizes[0]) / 5 < sizes[0] - 1000 * 32  # the reference's 1,000 rows of four numbers
    np.testing.assert_allclose(series[0].weights, idiv.assess(table(600, 2)[0][:100]).weights, atol=1e-3)
