"""The monitor: late labels, alarms, saving and the page."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import Page, assert_same, error, frozen_model, table, words
from sklearn import metrics
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from streams import copy, ids, week

from sklearn_idiv import DiscrepancyEstimator, Monitor


def test_without_labels_a_result_is_that_of_assess(idiv, three):
    assert_same(three[1], idiv.assess(week(1)[0]), 1e-7)
    assert three[1].drivers == idiv.assess(week(1)[0]).drivers
    assert (len(three), list(three), 2 in three, three.alarm) == (3, [0, 1, 2], True, None)


def test_late_labels_change_later_results_and_not_earlier_ones(idiv, three):
    monitor = copy(three)
    monitor.label(1, week(1, 0.25)[1])
    (X, y), later = week(2, 0.25), monitor[2]
    assert_same(monitor[0], three[0])
    assert monitor[1].risk == pytest.approx(error(idiv, *week(1, 0.25)))
    assert (three[2].verdict != "degraded", later.verdict, later.n_labels) == (True, "degraded", 0)
    assert later.interval[0] < error(idiv, X, y) < later.interval[1]
    assert later.estimate("roc_auc") == pytest.approx(metrics.roc_auc_score(y, idiv.predict_proba(X)[:, 1]), abs=0.08)
    assert "the labels of one earlier batch" in words(later)


def test_a_regressors_growing_bias_is_followed_and_grows_less_certain():
    idiv = DiscrepancyEstimator(frozen_model(regression=True), random_state=0).fit(*table(2000, 1, True))
    monitor, widths = Monitor(idiv), []
    for number in range(1, 9):
        X, y = table(400, 100 + number, True)
        result = monitor.add(number, X)
        if number <= 5:
            monitor.label(number, y + number)
        else:
            widths.append(np.ptp(result.interval))
    assert monitor[6].risk == pytest.approx(6, rel=0.1)
    assert widths[0] < widths[1] < widths[2]


def test_earlier_labels_do_not_vouch_for_a_new_fault(idiv):
    monitor = Monitor(idiv)
    for number in range(5):
        monitor.add(number, week(number)[0])
        monitor.label(number, week(number)[1])
    X, y = week(5)
    result = monitor.add(5, broken := X.assign(age=12 * X["age"]))
    assert (result.verdict, result.risk) == ("degraded", pytest.approx(error(idiv, broken, y), abs=0.1))
    alarm = monitor.alarm
    assert (alarm.since, alarm.metric, alarm.confirmed) == (5, "zero_one", False)
    assert "No labels confirm it" in str(alarm)
    assert "age" in str(alarm)
    monitor.acknowledge()
    assert monitor.alarm is None
    monitor.label(5, y)
    assert (monitor.alarm.since, monitor.alarm.confirmed) == (5, True)
    monitor.acknowledge()
    X, y = week(6)
    repaired = monitor.add(6, X)
    assert (monitor.alarm, repaired.risk) == (None, pytest.approx(error(idiv, X, y), abs=0.05))


@settings(max_examples=5)
@given(st.permutations(range(6)))
def test_the_order_of_label_calls_does_not_matter(three, order):
    def run(order):
        monitor, (first, second, third), rows = (
            copy(three),
            (week(k, 0.2)[1] for k in range(3)),
            three[1].rows_to_label(60),
        )
        calls = [
            lambda: monitor.label_ids(ids(0)[:150] + ids(2)[:30], np.r_[first[:150], third[:30]]),
            lambda: monitor.label(0, first[100:], rows=np.arange(100, 400)),
            lambda: monitor.label(1, second[rows[:20]], rows=rows[:20]),
            lambda: monitor.label(1, second[rows[20:]], rows=rows[20:]),
            lambda: monitor.label_ids(np.array(ids(1))[second == 1], second[second == 1]),
            lambda: monitor.label(2, third[200:250], rows=np.arange(200, 250), random_sample=True),
        ]
        for place in order:
            calls[place]()
            str(monitor.alarm)
        return monitor

    one, other = run(range(6)), run(order)
    assert [result.n_labels for result in one.series] == [400, 60, 50]
    assert one.series.to_dict() == other.series.to_dict()


def test_labels_that_come_by_outcome_wait(idiv, three):
    monitor, (X, y) = copy(three), week(0)
    wrong = np.flatnonzero(idiv.predict(X) != y)
    monitor.label(0, y[wrong], rows=wrong)
    monitor.label_ids(np.array(ids(0))[y == 1], y[y == 1])
    monitor.label(0, np.where(np.arange(400) == np.flatnonzero((y == 0) & (idiv.predict(X) == 0))[0], np.nan, y))
    assert (monitor.alarm, monitor.waiting, monitor[0].n_labels) == (None, {0: 399}, 0)
    assert_same(monitor[2], three[2])
    monitor.label(0, y)
    assert (monitor.waiting, monitor[0].n_labels) == ({}, 400)


def test_a_bad_call_changes_nothing(three):
    monitor, (X, y) = copy(three), week(0)
    before = pickle.dumps(monitor._entries[0].values), monitor.series.to_dict()
    for call, kind, message in [
        (lambda: monitor.label(7, y), KeyError, "No batch has the key 7"),
        (lambda: monitor.label_ids([*ids(0), "nobody"], [*y, 1]), KeyError, "'nobody'"),
        (lambda: monitor.label_ids(["0-1", "0-1"], [0, 1]), ValueError, "'0-1' comes twice"),
        (lambda: monitor.label(0, y[:-1]), ValueError, "400 rows and 399 labels"),
        (lambda: monitor.add(0, week(1)[0], ids=ids(0)), ValueError, "already names a batch"),
        (lambda: monitor.add(9, X, ids=[1] * 400), ValueError, "distinct"),
        (lambda: monitor.add(9, X, ids=range(3)), ValueError, "400 rows and ids has 3"),
        (lambda: monitor.add(9, X.drop(columns="age")), ValueError, "'age'"),
        (lambda: Monitor(monitor.estimator, false_alarm_rate=0), ValueError, "false_alarm_rate"),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert (pickle.dumps(monitor._entries[0].values), monitor.series.to_dict()) == before


def test_ids_survive_a_csv_file_and_may_recur_in_later_batches(idiv):
    monitor, (X, y) = Monitor(idiv), week(0)
    monitor.add("a", X, ids=pd.Series(range(400)))
    monitor.label_ids(np.arange(400.0)[::-1], y[::-1])
    assert monitor["a"].risk == pytest.approx(error(idiv, X, y))
    monitor.add("b", X, ids=np.arange(400))
    with pytest.raises(ValueError, match="several batches"):
        monitor.label_ids(np.arange(400).astype(str), 1 - y)
    monitor.label_ids(np.arange(400).astype(str), 1 - y, key="b")
    assert monitor["a"].risk + monitor["b"].risk == pytest.approx(1)


def test_a_saved_monitor_goes_on_and_a_batch_may_be_added_twice(three, tmp_path):
    monitor, path = copy(three), tmp_path / "monitor.pkl"
    rows = monitor[1].rows_to_label(50)
    monitor.label(0, 1 - week(0)[1])
    monitor.acknowledge()
    monitor.save(path)
    joblib.dump(monitor, tmp_path / "other.joblib")
    for one in (monitor, *(loaded := [Monitor.load(path), Monitor.load(tmp_path / "other.joblib")])):
        one.label(1, week(1)[1][rows], rows=rows)
        one.add(2, week(2)[0], ids=ids(2))
        one.add(3, week(3)[0])
    assert all(one.series.to_dict() == monitor.series.to_dict() for one in loaded)
    assert (len(monitor), monitor[1].n_labels, len(monitor.series.alarms)) == (4, 50, 1)
    assert b"sklearn_idiv._monitor" not in path.read_bytes()
    assert b"0-399" not in path.read_bytes()


def test_a_job_that_dies_while_saving_loses_nothing(three, tmp_path, monkeypatch):
    monitor, path = copy(three), tmp_path / "monitor.pkl"
    monitor.save(path)
    monitor.label(0, week(0)[1])

    def dying(_, file):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(pickle, "dump", dying)
    with pytest.raises(KeyboardInterrupt):
        monitor.save(path)
    assert (list(tmp_path.iterdir()), Monitor.load(path)[0].n_labels) == ([path], 0)


def test_a_later_fit_does_not_change_the_monitor():
    idiv = DiscrepancyEstimator(frozen_model(), random_state=0).fit(*table(500, 1))
    monitor, risk = Monitor(idiv), idiv.reference_risk_
    idiv.fit(*week(0, 0.3))
    assert monitor.add(0, week(0)[0]).reference_risk == risk


@pytest.mark.parametrize("regression", [False, True])
def test_a_labelled_row_takes_under_100_bytes_whatever_the_reference(regression):
    monitor = Monitor(DiscrepancyEstimator(frozen_model(regression=regression)).fit(*table(20_000, 1, regression)))
    X, y = table(1000, 2, regression)

    def step(number):
        monitor.add(number, X, ids=[f"customer {number} {row}" for row in range(1000)])
        monitor.label(number, y)
        return len(pickle.dumps(monitor))

    sizes = [step(number) for number in range(3)]
    assert np.diff(sizes).max() < 100_000


def test_the_series_reports(idiv, tmp_path):
    watching = DiscrepancyEstimator(frozen_model(), metrics=["f1"], random_state=0).fit(*table(2000, 1))
    monitor, keys = Monitor(watching), ["<script>", "$x^$", pd.Period("2024-05")]
    for number, key in enumerate(keys):
        X, y = week(number, 0.3)
        monitor.add(key, X.assign(age=X["age"] * (1 + 11 * (number == 2))))
        monitor.label(key, y if number < 2 else [None] * 400)
    series = monitor.series
    data = json.loads(json.dumps(series.to_dict(), allow_nan=False))
    assert [one["key"] for one in data["batches"]] == list(map(str, keys))
    assert (data["alarms"][0]["since"], data["alarms"][0]["acknowledged"]) == ("<script>", False)
    assert list(series.to_frame()["f1"]) == [one.estimate("f1") for one in series]
    segments = idiv.assess_segments(table(1500, 5)[0], "region")
    series.to_html(tmp_path / "page.html", title="<b>Churn", segments=segments)
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert {"<b>Churn", "<script>", "north", "Alarm since <script>."} <= set(page.words)
    assert any("damaged upstream: age" in part for part in page.words)
    assert not page.links
    assert "script" not in page.tags
    display = series.plot(metric="f1")
    display.figure_.canvas.draw()
    true = next(one for one in display.ax_.collections if one.get_label() == "true").get_offsets()[:2, 1]
    np.testing.assert_allclose(true, [one.estimate("f1") for one in series[:2]])


def test_a_samples_labels_that_come_by_outcome_wait_too(three):
    monitor, y = copy(three), week(1)[1]
    rows = monitor[1].rows_to_label(100)
    for outcome, count in ((0, 0), (1, 100)):
        monitor.label(1, y[rows][y[rows] == outcome], rows=rows[y[rows] == outcome])
        assert monitor[1].n_labels == count


def test_a_rare_classs_ranking_that_varies_by_batch_stays_inside_its_interval():
    rng = np.random.default_rng(0)

    def rows(count, slope):
        X = rng.normal(size=(count, 3))
        return X, rng.random(count) < 0.02 * np.exp(slope * X[:, 0] - slope**2 / 2)

    model = LogisticRegression().fit(*rows(20_000, 1.5))
    monitor, covers = Monitor(DiscrepancyEstimator(FrozenEstimator(model), random_state=0).fit(*rows(20_000, 1.5))), []
    for number in range(24):
        X, y = rows(6000, rng.uniform(0.3, 1.5))
        low, high = monitor.add(number, X).metric("roc_auc").interval
        covers.append(low < roc_auc_score(y, model.decision_function(X)) < high)
        monitor.label(number, y)
    assert np.mean(covers[4:]) >= 0.8
