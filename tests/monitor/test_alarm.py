from dataclasses import replace

import numpy as np
import pytest
from problems import assert_same, error, rare
from sklearn import metrics
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from streams import copy, ids, week

from sklearn_idiv import DiscrepancyEstimator, Monitor
from sklearn_idiv._monitor.alarm import label_evidence
from sklearn_idiv._stats.detector import first_crossing


def test_labels_that_refute_a_gross_estimate_clear_its_alarm(idiv):
    monitor, X = Monitor(idiv), week(0)[0]
    monitor.add("odd", odd := X.assign(age=12 * X["age"]))
    assert monitor.alarm
    monitor.label("odd", idiv.predict(odd))
    assert monitor.alarm is None


def test_a_corrected_label_takes_its_alarm_back(three):
    monitor, right = copy(three), copy(three)
    monitor.label(0, 1 - week(0)[1])
    assert (monitor.alarm.confirmed, monitor.alarm.raised) == (True, 0)
    for one in (monitor, right):
        one.label_ids(ids(0), week(0)[1])
    assert monitor.alarm is None
    assert_same(monitor[2], right[2])


def test_the_alarm_rings_when_the_error_doubles_and_says_since_when(idiv):
    monitor, rang = Monitor(idiv), None
    for number in range(14):
        X, y = week(number, 0.2 * (number >= 6), 300)
        rows = monitor.add(number, X).rows_to_label(50)
        monitor.label(number, y[rows], rows=rows)
        if rang := monitor.alarm:
            break
    assert 6 <= rang.raised <= 11
    assert (rang.since, rang.confirmed) == (pytest.approx(6, abs=1), True)


@pytest.mark.parametrize("metric", [None, ["recall"]])
def test_the_false_alarm_rate_holds_right_at_the_limit(metric):
    """Each row of one large batch is drawn again and again, so the truth is known and can be made the limit."""
    model, (X, y) = FrozenEstimator(LogisticRegression().fit(*rare(5000, 0, 0.2))), rare(20_000, 2, 0.2)
    idiv = DiscrepancyEstimator(model, metrics=metric, random_state=0).fit(*rare(3000, 1, 0.2))
    y = y ^ (np.random.default_rng(0).random(len(y)) < 0.04)
    if metric:
        idiv.set_params(
            metrics={"recall": idiv._limits().metrics[0].reference - metrics.recall_score(y, idiv.predict(X))}
        )
    result, rng = (
        idiv.set_params(tolerance=error(idiv, X, y) - idiv.reference_risk_).assess(X),
        np.random.default_rng(1),
    )
    posterior, evidence = result._judge().draws.posterior, []
    for _ in range(250):
        rows = rng.choice(len(y), 100, replace=False)
        state = replace(posterior.state, labels=posterior.state.labels.added(rows, y[rows], None, len(y)))
        evidence.append(label_evidence(replace(posterior, state=state), result._limits, idiv._learnt().losses)[-1])
    rang = [first_crossing(np.array(evidence)[rng.integers(250, size=20)], 100) is not None for _ in range(400)]
    assert 0 < np.mean(rang) <= 20 / 100


def test_an_alarm_names_the_metric():
    idiv = DiscrepancyEstimator(LogisticRegression(), tolerance=0.05, random_state=0).fit(*rare(10_000, 1))
    monitor, (X, y) = Monitor(idiv), rare(5000, 2)
    monitor.add("May", X)
    monitor.label("May", np.random.default_rng(0).permutation(y))
    assert monitor.alarm.metric in ("recall", "roc_auc")
    assert monitor.alarm.metric in str(monitor.alarm)


def test_an_old_alarm_does_not_swallow_a_new_fault(three):
    monitor, X = copy(three), week(3)[0]
    monitor.label(0, week(0, 0.25)[1])
    monitor.add(3, X.assign(age=12 * X["age"]))
    assert (monitor.alarm.raised, monitor.alarm.confirmed) == (0, True)
    monitor.acknowledge()
    assert (monitor.alarm.raised, monitor.alarm.confirmed) == (3, False)
