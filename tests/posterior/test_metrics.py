"""Any metric with its interval and verdict, and the metrics that a verdict answers for."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import blobs, frozen_model, rare, select, table, words
from scipy import stats
from sklearn import metrics
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

from sklearn_idiv import DiscrepancyEstimator, PrecomputedClassifier

X, y = table(3000, 2)
NAMES = np.array(["c", "a", "b"])


def fully(result, labels):
    return result.with_labels(np.arange(len(labels)), labels)


@pytest.fixture(scope="module")
def result(idiv):
    return idiv.assess(X)


@pytest.fixture(scope="module")
def three():
    """A model of three named classes, a batch and its labels."""
    (train, first), (reference, second), (batch, labels) = (blobs(1500, seed) for seed in range(3))
    model = LogisticRegression().fit(train, NAMES[first])
    idiv = DiscrepancyEstimator(FrozenEstimator(model), random_state=0).fit(reference, NAMES[second])
    return model, idiv.assess(batch), batch, NAMES[labels]


@pytest.fixture(scope="module")
def regressor():
    return DiscrepancyEstimator(frozen_model(regression=True), random_state=0).fit(*table(3000, 1, True))


@pytest.fixture(scope="module")
def class_mix(idiv):
    batch, labels = select(*table(20_000, 3), np.where(table(20_000, 3)[1], 4.0, 1.0), 3000)
    return batch, labels, idiv.assess(batch)


PULLED = pytest.mark.xfail(strict=True, reason="0.027 too low: the other explanations keep 14% of the weight")


@pytest.mark.parametrize(
    "name",
    ["f1", pytest.param("precision", marks=PULLED), "recall", "balanced_accuracy", "roc_auc", "matthews_corrcoef"],
)
def test_a_metrics_value_under_a_class_mix(idiv, class_mix, name):
    batch, labels, result = class_mix
    assert result.estimate(name) == pytest.approx(metrics.get_scorer(name)(idiv, batch, labels), abs=0.025)


def test_metrics_under_a_class_mix(idiv, class_mix):
    batch, labels, result = class_mix
    predicted = idiv.predict(batch)
    assert result.estimate("accuracy") == pytest.approx(1 - result.risk)
    for name in ("f1", "precision", "recall", "balanced_accuracy", "roc_auc", "matthews_corrcoef"):
        found, truth = result.metric(name), metrics.get_scorer(name)(idiv, batch, labels)
        # A rescaled column cannot be ruled out here, and the interval reaches what that would do.
        span = 2 if name == "matthews_corrcoef" else 1  # it runs from -1 to 1
        assert truth - 0.35 * span < found.interval[0] < truth < found.interval[1] + 0.005
        assert found.reference == pytest.approx(metrics.get_scorer(name)(idiv, *table(3000, 1)))
        assert found.value == result.estimate(name)
    matrix = result.metric("confusion_matrix")
    np.testing.assert_allclose(matrix.value, metrics.confusion_matrix(labels, predicted), atol=80)
    assert np.all((matrix.interval[0] < matrix.value) & (matrix.value < matrix.interval[1]))


BINARY = ["roc_auc", "average_precision", "f1", "recall", "neg_log_loss", "neg_brier_score", "jaccard", "f1_weighted"]
MANY = ["f1_macro", "precision_weighted", "recall_micro", "roc_auc_ovr", "roc_auc_ovr_weighted", "neg_log_loss"]
VALUES = ["r2", "neg_mean_squared_error", "neg_median_absolute_error", "neg_max_error", "explained_variance"]


@pytest.mark.parametrize("name", [*BINARY, metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label=0)])
def test_with_every_label_a_binary_metric_is_scikit_learns(idiv, result, name):
    labels = np.random.default_rng(0).permutation(y)
    found = fully(result, labels).metric(name)
    assert (found.value, *found.interval) == pytest.approx((metrics.get_scorer(name)(idiv, X, labels),) * 3)
    assert found.verdict == "degraded"


@pytest.mark.parametrize("name", [*MANY, "balanced_accuracy", "top_k_accuracy"])
def test_many_classes_with_and_without_labels(three, name):
    model, result, batch, labels = three
    truth = metrics.get_scorer(name)(model, batch, labels)
    assert fully(result, labels).estimate(name) == pytest.approx(truth)
    assert result.estimate(name) == pytest.approx(truth, abs=0.04)


@pytest.mark.parametrize("name", VALUES)
def test_a_regressors_metrics_with_and_without_labels(regressor, name):
    result, targets = regressor.assess(X[:500]), table(3000, 2, True)[1][:500]
    truth, found = metrics.get_scorer(name)(regressor, X[:500], targets), result.metric(name)
    assert fully(result, targets).estimate(name) == pytest.approx(truth)
    assert found.interval[0] < truth < found.interval[1]
    assert found.value == pytest.approx(truth, rel=0.25)
    assert found.greater_is_better


def test_the_losss_own_metric_has_the_risks_interval(result, regressor):
    assert result.metric("accuracy").interval == pytest.approx((1 - result.interval[1], 1 - result.interval[0]))
    result = regressor.assess(X)
    found = result.metric("mean_absolute_error")
    assert (found.value, *found.interval) == pytest.approx((result.risk, *result.interval))
    assert (found.verdict, found.greater_is_better) == (result.verdict, False)


def test_a_scorer_says_which_output_it_needs(result):
    def wrapped(true, said, sample_weight=None):
        return metrics.roc_auc_score(true, said, sample_weight=sample_weight)

    scorer = metrics.make_scorer(wrapped, response_method="predict_proba")
    assert result.estimate(scorer) == pytest.approx(result.estimate("roc_auc"))
    assert result.estimate(metrics.roc_auc_score) == result.estimate("roc_auc")
    assert result.estimate(wrapped) == pytest.approx(result.estimate("balanced_accuracy"))


def test_a_function_without_weights_and_of_unknown_direction(idiv):
    def cost(true, said):
        return np.mean(5 * (true > said) + (true < said))

    found, truth = idiv.assess(X[:600]).metric(cost), cost(y[:600], idiv.predict(X[:600]))
    assert not found.greater_is_better
    assert found.interval[0] < truth < found.interval[1] < 2 * truth


@given(st.integers(0, 1000), st.sampled_from(["macro", "weighted"]))
def test_averages_and_ties_are_scikit_learns_when_a_class_has_no_rows(seed, average):
    rng = np.random.default_rng(seed)
    proba, labels = rng.multinomial(10, [0.3, 0.3, 0.3, 0.1], 120) / 10, np.r_[0, 1, 2, rng.integers(3, size=117)]
    idiv = DiscrepancyEstimator(PrecomputedClassifier(), random_state=0).fit(proba, labels)
    result, said = fully(idiv.assess(proba), labels), idiv.predict(proba)
    weights = np.bincount(labels) if average == "weighted" else None
    for name, function in (("roc_auc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score)):
        expected = np.average([function(labels == k, proba[:, k]) for k in range(3)], weights=weights)
        assert result.estimate(name, average=average) == pytest.approx(expected)
    assert result.estimate("f1", average=average) == pytest.approx(metrics.f1_score(labels, said, average=average))


def test_an_average_leaves_out_a_class_that_nothing_has_shown():
    model, (reference, labels), (batch, truth) = (
        LogisticRegression().fit(*blobs(2000, 0, 5)),
        blobs(2000, 1, 4),
        blobs(2000, 2, 4),
    )
    result = DiscrepancyEstimator(FrozenEstimator(model), random_state=0).fit(reference, labels).assess(batch)
    expected = np.mean(
        [metrics.average_precision_score(truth == k, model.predict_proba(batch)[:, k]) for k in range(4)]
    )
    assert result.estimate("average_precision") == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("name", ["roc_auc", "f1"])
def test_a_metrics_interval_follows_flipped_labels(idiv, result, name):
    for share in (0.2, 1):
        labels, rows = np.where(np.random.default_rng(1).random(3000) < share, 1 - y, y), result.rows_to_label(200)
        found = result.with_labels(rows, labels[rows]).metric(name)
        assert found.interval[0] < metrics.get_scorer(name)(idiv, X, labels) < found.interval[1]
        assert found.verdict == "degraded"


def test_bad_metrics_are_named(result, regressor):
    for call, message in [
        (lambda: result.metric("r3"), "metric must be one of"),
        (lambda: result.metric("r2"), "for regressors"),
        (lambda: regressor.assess(X).metric("f1"), "for classifiers"),
        (lambda: result.metric("recall", pos_label=5), "pos_label"),
        (lambda: result.metric("f1", tolerance=-1), "tolerance of f1"),
        (lambda: DiscrepancyEstimator(metrics=["f2"]).fit(X, y), "metrics holds 'f2'"),
        (lambda: DiscrepancyEstimator(metrics=["confusion_matrix"]).fit(X, y), "not one finite number"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_verdict_and_every_report_answer_for_the_watched_metrics():
    idiv = DiscrepancyEstimator(frozen_model(), metrics={"precision": 0.1, "roc_auc": 0.2}, random_state=0)
    batch, _ = select(*table(30_000, 3), np.where(table(30_000, 3)[1], 0.1, 1.0), 3000)
    result = idiv.fit(*table(3000, 1)).assess(batch)
    assert {name: one.verdict for name, one in result.metrics.items()} == {
        "precision": "degraded",
        "roc_auc": "applies",
    }
    assert (result.verdict, result.metric("precision").tolerance) == ("degraded", 0.1)
    assert 'The verdict comes from precision; by the error rate alone it would be "applies"' in words(result)
    assert "Estimated precision" in result.to_html()
    assert "precision" in [ax.get_xlabel() for ax in result.plot().figure_.axes]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["metrics"]["precision"]["verdict"] == "degraded"
    assert pickle.loads(pickle.dumps(result)).metrics == result.metrics
    assert idiv.set_params(metrics=None).assess(batch).verdict == "applies"


@pytest.fixture(scope="module")
def guarded():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.01).fit(*rare(20_000, 0))
    return DiscrepancyEstimator(FrozenEstimator(model), random_state=0).fit(*rare(20_000, 1))


def test_a_healthy_rare_class_model_applies(guarded, result):
    healthy = guarded.assess(rare(20_000, 2)[0])
    assert (healthy.verdict, list(healthy.metrics), result.metrics) == ("applies", ["recall", "roc_auc"], {})


def test_a_model_that_flags_nobody_never_applies(guarded):
    batch, labels = rare(20_000, 2)
    batch[:, :2] = 0
    result = guarded.assess(batch)
    assert result.verdict != "applies"
    checked = fully(result, labels)
    assert checked.risk < checked.reference_risk
    assert (checked.verdict, checked.metrics["recall"].value) == ("degraded", 0)
    assert ("The recall" in words(result), "The recall" in words(checked)) == (False, True)


def test_a_rare_class_that_is_no_longer_found_looks_like_one_that_has_gone():
    model, (batch, labels) = LogisticRegression().fit(*rare(30_000, 0, 0.004)), rare(30_000, 2, 0.004)
    idiv = DiscrepancyEstimator(FrozenEstimator(model), random_state=0).fit(*rare(30_000, 1, 0.004))
    batch[labels == 1, :2] -= 2.5
    result = idiv.assess(batch)
    assert result.verdict == "uncertain"
    assert "or the model no longer finds it" in words(result)
    rows = result.rows_to_label(100)
    assert result.with_labels(rows, labels[rows]).verdict != "applies"
    assert fully(result, labels).verdict == "degraded"


def test_a_rare_class_model_that_ranks_at_chance_is_degraded_once_labels_show_it():
    idiv = DiscrepancyEstimator(LogisticRegression(C=1e-4), random_state=0).fit(*rare(10_000, 1))
    batch, labels = rare(10_000, 2)
    checked = fully(idiv.assess(batch), np.random.default_rng(0).permutation(labels))
    assert checked.risk < checked.reference_risk + checked.tolerance
    assert (checked.verdict, checked.estimate("roc_auc")) == ("degraded", pytest.approx(0.5, abs=0.1))


def test_a_batch_without_positives_has_no_recall(idiv):
    found = fully(idiv.assess(X[y == 0]), y[y == 0]).metric("recall")
    assert (np.isnan(found.value), found.verdict) == (True, "uncertain")


def default_rate(y_true, y_pred):
    return np.mean(y_true)


def test_a_direction_that_cannot_be_known_is_asked_for(result, regressor):
    def approvals(y_true, y_pred):
        return np.mean(y_pred)

    def bias(y_true, y_pred):
        return np.mean(y_pred - y_true)

    for call in (
        lambda: result.metric(default_rate),
        lambda: result.metric(approvals),
        lambda: regressor.assess(X).metric(bias),
        lambda: DiscrepancyEstimator(metrics={default_rate: 0.01}).fit(X, y),
    ):
        with pytest.raises(ValueError, match="greater_is_better"):
            call()
    doubled = fully(result, y | (X["noise"] > 0).to_numpy())
    verdicts = [doubled.metric(default_rate, greater_is_better=way).verdict for way in (False, True)]
    assert (verdicts, result.estimate(default_rate)) == (["degraded", "applies"], pytest.approx(y.mean(), abs=0.03))
    assert doubled.metric(metrics.make_scorer(default_rate, greater_is_better=False)).verdict == "degraded"


def test_a_scorers_sign_gives_its_direction(result):
    flipped = fully(result, 1 - y)
    assert flipped.metric("positive_likelihood_ratio").verdict == "degraded"
    rows, labels = blobs(400, 0, 2)
    rows[:, 0] += 30 * labels
    never_wrong = fully(DiscrepancyEstimator(random_state=0).fit(rows, labels).assess(rows + 0.01), 1 - labels)
    assert never_wrong.metric(metrics.make_scorer(metrics.zero_one_loss, greater_is_better=False)).verdict == "degraded"


@pytest.mark.parametrize(
    ("classes", "positive"), [((0, 1), 1), ((1, 2), 1), (("no", "yes"), "yes"), (("ok", "fraud"), "fraud")]
)
def test_one_rule_gives_the_positive_class(idiv, classes, positive):
    def logged(rows):
        return idiv.predict_proba(rows)[:, 1]

    names, (reference, known) = np.array(classes), table(1000, 1)
    fitted = DiscrepancyEstimator(PrecomputedClassifier(classes), random_state=0).fit(logged(reference), names[known])
    result, said = fully(fitted.assess(logged(X)), names[y]), names[idiv.predict(X)]
    f1, jaccard = (score(names[y], said, pos_label=positive) for score in (metrics.f1_score, metrics.jaccard_score))
    for form in ("f1", metrics.f1_score, metrics.make_scorer(metrics.fbeta_score, beta=1)):
        assert result.estimate(form) == pytest.approx(f1)
    assert result.estimate("jaccard") == pytest.approx(jaccard)

    def own_auc(y_true, y_score):
        return metrics.roc_auc_score(y_true == classes[1], y_score)

    assert result.estimate(own_auc) == pytest.approx(result.estimate("roc_auc"))
    assert result.estimate("roc_auc") == pytest.approx(metrics.roc_auc_score(y, logged(X)))
    assert result.estimate("neg_log_loss") == pytest.approx(-metrics.log_loss(y, logged(X)))


def test_scorers_of_many_classes_read_what_scikit_learns_do(three):
    model, result, batch, labels = three
    hinge = metrics.make_scorer(metrics.hinge_loss, greater_is_better=False, response_method="decision_function")
    for scorer in ("average_precision", "roc_auc_ovo", "top_k_accuracy", hinge):
        scorer = metrics.get_scorer(scorer)
        assert fully(result, labels).estimate(scorer) == pytest.approx(scorer(model, batch, labels))
    assert result.estimate("roc_auc_ovo") == pytest.approx(fully(result, labels).estimate("roc_auc_ovo"), abs=0.03)
    for options in ({}, {"pos_label": "c"}):
        assert result.estimate(metrics.fbeta_score, beta=1, **options) == pytest.approx(
            result.estimate("f1", **options)
        )
    proba = model.predict_proba(batch)
    logged = DiscrepancyEstimator(PrecomputedClassifier(model.classes_)).fit(proba, labels).assess(proba)
    with pytest.raises(ValueError, match="only this model's probabilities are known"):
        logged.estimate(hinge)


def test_ks_and_wape(idiv, result, regressor):
    scores, targets = idiv.predict_proba(X)[:, 1], table(3000, 2, True)[1]
    for name, found, labels, truth in [
        ("ks", result, y, stats.ks_2samp(scores[y == 1], scores[y == 0]).statistic),
        ("wape", regressor.assess(X), targets, np.abs(regressor.predict(X) - targets).sum() / np.abs(targets).sum()),
    ]:
        estimate = found.metric(name)
        assert fully(found, labels).estimate(name) == pytest.approx(truth)
        assert (estimate.interval[0] < truth < estimate.interval[1], estimate.greater_is_better) == (True, name == "ks")
    assert fully(result, 1 - y).metric("ks").verdict == "degraded"


def test_a_monitored_metric_keeps_its_limit_however_it_is_written():
    idiv = DiscrepancyEstimator(frozen_model(), metrics={"recall": 0.123}, random_state=0).fit(*table(1000, 1))

    def missed(y_true, y_pred):
        return np.mean(y_pred[y_true == 1] == 0)

    result = idiv.assess(X[:500])
    named, own = result.metric("recall"), result.metric(missed)
    assert (own.tolerance, own.verdict, own.chance_degraded) == (0.123, named.verdict, named.chance_degraded)
