"""The laws that every figure obeys: for classifiers and regressors, with and without labels, weights and a monitor."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import frozen_model, table
from sklearn import metrics

from sklearn_idiv import DiscrepancyEstimator, Monitor

seeds, flags = st.integers(0, 1000), st.booleans()
SHIFTS = {
    "none": lambda X: X,
    "moved": lambda X: X.assign(age=X["age"] + 4),
    "stuck": lambda X: X.assign(age=40.0),
    "months": lambda X: X.assign(age=12 * X["age"]),
}
shifts = st.sampled_from(list(SHIFTS))
evidence = st.sampled_from(["none", "labels", "monitor"])


def stakes(X):
    """Whole-number weights that favour the rows with a high income."""
    return 1 + np.digitize(X["income"], [-0.5, 0.3, 1.0])


@cache
def estimator(regression, weighted, seed=0):
    X, y = table(3000, 1, regression)
    idiv = DiscrepancyEstimator(frozen_model(regression=regression), random_state=seed)
    return idiv.fit(X, y, sample_weight=stakes(X) if weighted else None)


@dataclass
class Case:
    regression: bool
    weighted: bool
    seed: int
    shift: str = "none"
    rows: int = 800

    def __post_init__(self):
        X, self.y = table(self.rows, self.seed + 2, self.regression)
        self.X, self.weights = SHIFTS[self.shift](X), stakes(X) if self.weighted else None
        self.idiv = estimator(self.regression, self.weighted)

    def result(self, evidence, idiv=None):
        idiv = idiv or self.idiv
        if evidence == "monitor":
            monitor, (X, y) = Monitor(idiv), table(600, self.seed + 2000, self.regression)
            monitor.add("before", X, sample_weight=stakes(X) if self.weighted else None)
            monitor.label("before", y)
            return monitor.add("now", self.X, sample_weight=self.weights)
        result = idiv.assess(self.X, sample_weight=self.weights)
        if evidence == "none":
            return result
        rows = result.rows_to_label(60)
        return result.with_labels(rows, self.y[rows])

    def losses(self, y=None):
        return np.abs(self.idiv.predict(self.X) - (self.y if y is None else y))


def figures(estimate, turn=np.positive):
    return [turn(estimate.value), *sorted(turn(np.array(estimate.interval))), estimate.chance_degraded]


@settings(max_examples=12)
@given(flags, flags, seeds, shifts, evidence, st.sampled_from([300, 2600]))
def test_law_1_equal_metrics_have_equal_figures(regression, weighted, seed, shift, evidence, rows):
    def plain(y_true, y_pred):
        return np.mean(np.abs(y_true - y_pred))

    def with_weights(y_true, y_pred, sample_weight=None):
        return np.average(np.abs(y_true - y_pred), weights=sample_weight)

    result = Case(regression, weighted, seed, shift, rows).result(evidence)
    forms = [(plain, np.positive), (metrics.make_scorer(with_weights, greater_is_better=False), np.negative)]
    if regression:
        forms += [("mean_absolute_error", np.positive)]
    else:
        forms += [(name, lambda value: 1 - value) for name in ("accuracy", "recall_micro")]
    for metric, turn in forms:
        found = result.metric(metric)
        assert figures(found, turn) == pytest.approx([result.risk, *result.interval, result.chance_degraded])
        assert (found.verdict, found.tolerance) == (result.verdict, pytest.approx(result.tolerance))


@settings(max_examples=4)
@given(flags, seeds, shifts, evidence)
def test_law_1_a_ranking_metric_by_name_and_by_hand(weighted, seed, shift, evidence):
    def auc(y_true, y_score):
        ordered = np.sort(y_score[y_true == 0])
        below = ordered.searchsorted(y_score[y_true == 1]) + ordered.searchsorted(y_score[y_true == 1], "right")
        return below.mean() / 2 / len(ordered) if len(below) and len(ordered) else np.nan

    result = Case(False, weighted, seed, shift, 400).result(evidence)
    named, own = result.metric("roc_auc"), result.metric(auc)
    assert figures(own) == pytest.approx(figures(named))
    assert own.verdict == named.verdict


NEAR = {
    False: ["accuracy", "f1", "roc_auc", "average_precision", "balanced_accuracy", "ks"],
    True: ["mean_absolute_error", "root_mean_squared_error", "r2", "wape"],
}


@given(flags, flags, seeds, evidence)
def test_law_2_with_no_shift_every_metric_is_near_its_reference(regression, weighted, seed, evidence):
    result = Case(regression, weighted, seed, rows=2000).result(evidence)
    for name in NEAR[regression]:
        found = result.metric(name)
        assert found.value == pytest.approx(found.reference, rel=0.1 if regression else 0.04)
        # Labels bring their own luck, by which a 90% interval must sometimes miss.
        assert evidence != "none" or found.interval[0] <= found.reference <= found.interval[1]


def defined_scorers(case):
    for name in metrics.get_scorer_names():
        scorer = metrics.get_scorer(name)
        if case.regression == scorer._score_func.__module__.endswith("_regression"):
            try:
                yield name, scorer(case.idiv.estimator, case.X, case.y, **weights_of(case))
            except (TypeError, ValueError):  # scikit-learn itself has no answer for these targets or weights
                continue


def weights_of(case):
    return {"sample_weight": case.weights} if case.weighted else {}


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=8)
@given(flags, flags, seeds, st.sampled_from(["none", "moved"]))
def test_law_2_with_every_label_each_scorer_is_scikit_learns(regression, weighted, seed, shift):
    case = Case(regression, weighted, seed, shift, 300)
    result = case.result("none").with_labels(np.arange(300), case.y)
    expected = dict(defined_scorers(case))
    assert len(expected) > 7
    assert {name: result.estimate(name) for name in expected} == pytest.approx(expected)


@settings(max_examples=10)
@given(flags, seeds, shifts)
def test_law_3_whole_weights_give_the_estimate_of_repeated_rows(regression, seed, shift):
    case, (X, y) = Case(regression, True, seed, shift, 1500), table(3000, 1, regression)
    before, after = (np.repeat(np.arange(len(weights)), weights) for weights in (stakes(X), case.weights))
    idiv = DiscrepancyEstimator(case.idiv.estimator, random_state=0).fit(X.iloc[before], y[before])
    weighted, repeated = case.result("none"), idiv.assess(case.X.iloc[after])
    assert weighted.reference_risk == pytest.approx(repeated.reference_risk)
    assert weighted.risk == pytest.approx(repeated.risk, abs=np.ptp(weighted.interval) / 5)
    name, every = NEAR[regression][2], np.arange(len(after))
    whole = weighted.with_labels(np.arange(1500), case.y), repeated.with_labels(every, case.y[after])
    assert whole[0].risk == pytest.approx(whole[1].risk)
    assert whole[0].estimate(name) == pytest.approx(whole[1].estimate(name))


def segments(case, X, seed):
    rng = np.random.default_rng(seed)
    by, reference_by = rng.integers(4, size=len(X)), rng.integers(4, size=3000)
    return by, lambda X: case.idiv.assess_segments(X, by, reference_by=reference_by, sample_weight=case.weights)


@settings(max_examples=10)
@given(flags, flags, seeds, st.sampled_from(["none", "stuck", "months"]))
def test_law_4_random_segments_agree_with_their_batch(regression, weighted, seed, shift):
    case = Case(regression, weighted, seed, shift, 2400)
    whole, (_, assess) = case.result("none"), segments(case, case.X, seed)
    for part in assess(case.X):
        assert part.interval[0] <= whole.risk <= part.interval[1]
        assert part.risk == pytest.approx(whole.risk, rel=0.3)
        assert {part.verdict, whole.verdict} != {"applies", "degraded"}


@settings(max_examples=10)
@given(flags, flags, seeds, st.sampled_from(["stuck", "months"]))
def test_law_4_damage_to_one_segment_moves_no_others_verdict(regression, weighted, seed, shift):
    case = Case(regression, weighted, seed, rows=2400)
    by, assess = segments(case, case.X, seed)
    damaged = assess(case.X.where(np.tile(by[:, None] != 0, case.X.shape[1]), SHIFTS[shift](case.X)))
    assert damaged[0].verdict == "degraded"
    assert [one.verdict for one in damaged[1:]] == [one.verdict for one in assess(case.X)[1:]]


@settings(max_examples=25)
@given(flags, flags, seeds, st.integers(1, 199), st.sampled_from(["asked", "waiting"]))
def test_law_5_no_interval_holds_what_the_labels_rule_out(regression, weighted, seed, count, how):
    case = Case(regression, weighted, seed, rows=200)
    y, shares = case.y + 3 if regression else 1 - case.y, np.ones(200) if case.weights is None else case.weights
    monitor, losses, shares = Monitor(case.idiv), case.losses(y), shares / shares.sum()
    first = monitor.add("now", case.X, sample_weight=case.weights)
    rows = first.rows_to_label(count) if how == "asked" else np.argsort(-losses, kind="stable")[:count]
    monitor.label("now", y[rows], rows=rows)
    result, least = monitor["now"], shares[rows] @ losses[rows]
    assert result.interval[0] >= least - 1e-9
    if not regression:
        assert result.interval[1] <= least + 1 - shares[rows].sum() + 1e-9
        assert result.metric("accuracy").interval[1] <= 1 - least + 1e-9


@given(flags, flags, seeds, flags)
def test_law_5_one_more_label_takes_no_evidence_away(regression, weighted, seed, by_id):
    case, monitor = Case(regression, weighted, seed), Monitor(estimator(regression, weighted))
    rows = monitor.add("now", case.X, ids=range(800), sample_weight=case.weights).rows_to_label(100)
    y = case.y + 3 if regression else 1 - case.y
    stray = np.random.default_rng(seed).choice(np.setdiff1d(np.arange(800), rows), 1)
    for some in (rows, stray):
        monitor.label_ids(some, y[some]) if by_id else monitor.label("now", y[some], rows=some)
        assert monitor["now"].n_labels >= 100
        assert (monitor["now"].verdict, monitor.alarm.confirmed) == ("degraded", True)


@settings(max_examples=10)
@given(flags, flags, seeds)
def test_law_6_a_monitor_depends_on_what_it_was_told_and_not_on_how(regression, weighted, seed):
    cases, rng = [Case(regression, weighted, seed + k, rows=200) for k in range(3)], np.random.default_rng(seed)

    def told(portions):
        monitor, calls = Monitor(cases[0].idiv), []
        for key, case in enumerate(cases):
            first = monitor.add(key, case.X, ids=200 * key + np.arange(200), sample_weight=case.weights)
            rows = [np.arange(200), first.rows_to_label(40), np.flatnonzero(case.y > 0)[:30]][key]
            calls += [(key, part) for part in np.array_split(rng.permutation(rows), portions)]
        for place in rng.permutation(len(calls)):
            key, rows = calls[place]
            if rng.random() < 1 / 2:
                monitor.label(key, cases[key].y[rows], rows=rows)
            else:
                monitor.label_ids(200 * key + rows, cases[key].y[rows])
        return monitor.series.to_dict(), monitor.waiting

    assert told(1) == told(4)


@given(flags, flags, seeds, shifts, st.sampled_from(["none", "monitor"]))
def test_law_7_the_seed_hardly_moves_the_risk(regression, weighted, seed, shift, evidence):
    case = Case(regression, weighted, seed, shift)
    first, second = (case.result(evidence, estimator(regression, weighted, k)) for k in (0, 1 + seed % 3))
    assert abs(first.risk - second.risk) < np.ptp(first.interval) / 5
