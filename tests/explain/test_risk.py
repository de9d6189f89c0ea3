"""The estimate under each kind of shift, against the true risk."""

import numpy as np
import pytest
from problems import assert_sound, blobs, error, frozen_model, model, select, table
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import brier_score_loss, log_loss, mean_absolute_error, mean_squared_error, zero_one_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from sklearn_idiv import DiscrepancyEstimator, PrecomputedClassifier, RatioNet, assess

FAULTS = {
    "months": lambda X: X.assign(age=12 * X["age"]),
    "stuck": lambda X: X.assign(age=40.0),
    "bad_join": lambda X: X.assign(age=X["age"].to_numpy()[::-1]),
    "missing": lambda X: X.assign(age=X["age"].where(np.arange(len(X)) % 5 > 2)),
}


def test_no_shift_applies(idiv):
    X, y = table(2000, 2)
    result = idiv.assess(X)
    assert (result.verdict, result.shift) == ("applies", "none")
    assert result.interval[0] < error(idiv, X, y) < result.interval[1]
    assert result.discrepancy < 0.02


def test_covariate_shift_towards_hard_rows(idiv):
    X, y = table(30_000, 2)
    X, y = select(X, y, 0.15 + 4 * idiv.predict_proba(X).prod(axis=1), 2000)
    result = idiv.assess(X)
    assert result.shift == "covariate"
    assert result.risk == pytest.approx(error(idiv, X, y), abs=0.02)
    reference, labels = table(3000, 1)
    assert np.average(idiv.predict(reference) != labels, weights=result.weights) > idiv.reference_risk_ + 0.04


def test_class_mix(idiv):
    X, y = table(30_000, 2)
    X, y = select(X, y, np.where(y, 10.0, 1.0), 2000)
    result = idiv.assess(X)
    assert result.shift == "class_mix"
    assert result.risk == pytest.approx(error(idiv, X, y), abs=0.025)
    assert result.class_shares[1] == pytest.approx(y.mean(), abs=0.04)
    assert np.average(table(3000, 1)[1], weights=result.weights) == pytest.approx(y.mean(), abs=0.04)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("regression", [False, True])
def test_faults_are_measured_and_traced(fault, regression):
    idiv = DiscrepancyEstimator(frozen_model(regression=regression), random_state=0).fit(*table(3000, 1, regression))
    X, y = table(2000, 2, regression)
    X = FAULTS[fault](X)
    result = idiv.assess(X)
    assert (next(iter(result.explanations)), result.shift, next(iter(result.drivers))) == ("fault", "unfamiliar", "age")
    # A bad join moves no column's distribution, so for a classifier a harmless shift keeps some weight.
    assert result.verdict == "degraded" or ((fault, regression) == ("bad_join", False) and result.chance_degraded > 0.7)
    truth = np.abs(idiv.predict(X) - y).mean()
    assert result.risk == pytest.approx(truth, rel=0.2)
    assert result.verdict == "degraded" or result.interval[0] < truth < result.interval[1]


def test_a_class_mix_under_unfamiliar_inputs_is_read_from_the_clusters():
    rng = np.random.default_rng(0)
    y, mixed = np.arange(2000) % 6, rng.choice(6, 1000, p=[0.5, 0.3, 0.05, 0.05, 0.05, 0.05])
    logits = 4 * np.eye(6)[y] + rng.normal(size=(2000, 6))
    faded = 3 * np.eye(6)[mixed] + 0.5 * rng.normal(size=(1000, 6)) + [0, 0, 0, 0, 0, 1.5]
    result = DiscrepancyEstimator(PrecomputedClassifier(), random_state=0).fit(logits, y).assess(faded)
    assert result.shift == "unfamiliar"
    assert result.risk == pytest.approx(np.mean(faded.argmax(1) != mixed), abs=0.05)


def test_digits_under_growing_noise():
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    X = np.c_[X / 16, rng.normal(size=len(X))]
    train, rest, y_train, y_rest = train_test_split(X, y, train_size=500, random_state=0)
    classifier = make_pipeline(FunctionTransformer(lambda X: X[:, :64]), LogisticRegression(C=10, max_iter=500))
    idiv = DiscrepancyEstimator(FrozenEstimator(classifier.fit(train, y_train)), random_state=0).fit(
        rest[:650], y_rest[:650]
    )
    batch, labels, found = rest[650:], y_rest[650:], []
    for rate in (0, 0.3, 0.5, 0.6, 0.7, 0.85, 1):
        noisy = (1 - rate) * batch + rate * rng.normal(0.3, 0.5, batch.shape)
        found.append(idiv.discrepancy(noisy))
        rise = error(idiv, noisy, labels) - idiv.reference_risk_
        assert rise < 0.1 or found[-1] >= rise / 2
    assert found[0] < 0.03
    assert np.all(np.diff(found) > -0.03)
    assert idiv.discrepancy(batch + 1e6 * np.eye(65)[64]) == pytest.approx(found[0], abs=0.03)


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        ("zero_one", zero_one_loss),
        ("log_loss", log_loss),
        ("brier", brier_score_loss),
        ("absolute_error", mean_absolute_error),
        ("squared_error", mean_squared_error),
    ],
)
def test_every_loss_matches_scikit_learn_and_tracks_a_shift(loss, metric):
    regression = loss.endswith("error")
    frozen, reference = frozen_model(regression=regression), table(3000, 1, regression)

    def truth(X, y):
        return metric(y, frozen.predict_proba(X)[:, 1] if loss in ("log_loss", "brier") else frozen.predict(X))

    idiv = DiscrepancyEstimator(frozen, loss=loss, random_state=0).fit(*reference)
    assert idiv.reference_risk_ == pytest.approx(truth(*reference))
    X, y = table(3000, 2, regression)
    for batch in (X, FAULTS["stuck"](X)):
        assert idiv.assess(batch).risk == pytest.approx(truth(batch, y), rel=0.15)


def test_a_callable_loss_sees_the_users_labels():
    def cost(true, predicted):
        return np.where(true == "sick", 5.0, 1.0) * (true != predicted)

    (X, y), (batch, labels), names = table(3000, 1), table(3000, 2), np.array(["well", "sick"])
    idiv = DiscrepancyEstimator(model(), loss=cost, random_state=0).fit(X, names[y])
    assert idiv.assess(batch).risk == pytest.approx(cost(names[labels], idiv.predict(batch)).mean(), rel=0.15)


@pytest.mark.parametrize("rows", [200, 5000, 200_000])
def test_a_small_harmless_shift_applies_however_significant(idiv, rows):
    X, y = table(3 * rows, 2)
    result = idiv.assess(select(X, y, np.exp(0.2 * X["tenure"]), rows)[0])
    assert len(result.row_risk) == rows
    assert result.verdict == "applies"


@pytest.mark.parametrize(("reference", "batch"), [(400, 400), (1200, 60), (60, 1200)])
@pytest.mark.parametrize("final", [LogisticRegression(), DecisionTreeClassifier(max_depth=2)], ids=["linear", "ties"])
def test_false_alarms_are_rare(reference, batch, final):
    X, y = blobs(3000, 1)
    frozen, results = FrozenEstimator(clone(final).fit(*blobs(600, 0))), []
    for seed in range(200):
        rows = np.random.default_rng(seed).permutation(3000)
        idiv = DiscrepancyEstimator(frozen, random_state=seed).fit(X[rows[:reference]], y[rows[:reference]])
        results.append(idiv.assess(X[rows[-batch:]]))
    p_values = np.array([result.p_value for result in results])
    assert np.mean(p_values < 0.05) <= 0.08
    assert p_values.min() > 0
    assert np.mean([result.shift != "none" for result in results]) <= 0.05
    assert np.mean([result.verdict == "degraded" for result in results]) <= 0.02


@pytest.mark.parametrize("kind", ["covariate", "class_mix"])
@pytest.mark.parametrize("dropped_by", ["column_transformer", "function"])
def test_an_ignored_timestamp_changes_nothing(kind, dropped_by):
    frozen = frozen_model(HistGradientBoostingClassifier(max_iter=30, random_state=0))
    if dropped_by == "function":
        frozen = FrozenEstimator(make_pipeline(FunctionTransformer(lambda X: X.iloc[:, :6]), frozen.estimator))
    (X, y), (pool, labels) = table(3000, 1), table(20_000, 2)
    batch, _ = select(pool, labels, np.exp(pool["income"]) if kind == "covariate" else 1 + 5.0 * labels, 1000)
    plain = DiscrepancyEstimator(frozen, random_state=0).fit(X, y).assess(batch)
    stamped = DiscrepancyEstimator(frozen, random_state=0).fit(X.assign(time=1e9 + np.arange(3000)), y)
    result = stamped.assess(batch.assign(time=2e9 + np.arange(1000)))
    assert result.risk == pytest.approx(plain.risk, abs=0.01)
    assert (result.shift, result.drivers["time"]) == (plain.shift, 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_leaky_pipeline_does_not_pass(seed):
    rng = np.random.default_rng(seed)
    pipeline = make_pipeline(SelectKBest(k=50), DiscrepancyEstimator(LogisticRegression(), random_state=0))
    pipeline.fit(rng.normal(size=(200, 5000)), rng.integers(2, size=200))
    assert pipeline[-1].reference_risk_ < 0.25
    assert assess(pipeline, rng.normal(size=(500, 5000))).verdict != "applies"


def test_a_dead_rare_class_model_does_not_pass():
    def rare(seed):
        rng = np.random.default_rng(seed)
        y = rng.random(20_000) < 0.003
        return rng.normal(size=(20_000, 4)) + np.outer(y, [4.5, 0, 0, 0]), y

    idiv = DiscrepancyEstimator(FrozenEstimator(LogisticRegression().fit(*rare(0))), random_state=0).fit(*rare(1))
    healthy = rare(2)[0]
    broken = healthy * [0, 1, 1, 1]
    assert not idiv.predict(broken).any()
    assert idiv.tolerance_ < 0.002
    assert idiv.assess(broken).verdict != "applies"
    assert idiv.assess(healthy).verdict == "applies"


@pytest.mark.parametrize("final", [DummyClassifier(), DummyRegressor()])
def test_a_constant_model_is_no_evidence(final):
    X, y = blobs(500, 0)
    result = DiscrepancyEstimator(final, random_state=0).fit(X, y).assess(X + 50)
    assert result.verdict == "uncertain"
    assert "same answer" in str(result)


@pytest.mark.parametrize("ratio", [RatioNet(max_epochs=1), RatioNet(lr=1e-8)])
@pytest.mark.parametrize("extractor", ["auto", None])
def test_an_untrained_network_is_no_evidence(ratio, extractor):
    idiv = DiscrepancyEstimator(frozen_model(), ratio=ratio, feature_extractor=extractor, random_state=0)
    assert idiv.fit(*table(2000, 1)).assess(FAULTS["months"](table(1000, 2)[0])).verdict != "applies"


def test_outputs_alone_catch_a_gross_fault():
    idiv = DiscrepancyEstimator(frozen_model(), feature_extractor=None, random_state=0).fit(*table(2000, 1))
    X, y = table(1000, 2)
    result = idiv.assess(FAULTS["months"](X))
    assert (result.verdict != "applies", result.shift) == (True, "unfamiliar")
    assert result.risk == pytest.approx(error(idiv, FAULTS["months"](X), y), abs=0.1)
    assert idiv.assess(X).verdict == "applies"


@pytest.mark.parametrize(("reference", "batch"), [(500, 1), (500, 8), (500, 30), (10, 500)])
def test_too_few_rows_are_uncertain_and_say_so(reference, batch):
    result = DiscrepancyEstimator(random_state=0).fit(*blobs(reference, 0)).assess(blobs(batch, 1)[0])
    assert_sound(result)
    assert result.verdict == "uncertain"
    assert "too few rows" in str(result)


def test_a_thousand_classes_with_one_row_each():
    rng = np.random.default_rng(0)

    def logged(y, strength):
        return softmax(4 * (strength * np.eye(1000)[y] + rng.normal(size=(len(y), 1000))), axis=1)

    idiv = DiscrepancyEstimator(PrecomputedClassifier(), random_state=0).fit(
        logged(np.arange(1000), 4), np.arange(1000)
    )
    for y, strength in [
        (rng.integers(1000, size=1000), 4),
        (rng.integers(1000, size=1000), 0),
        (np.zeros(300, int), 4),
    ]:
        batch = logged(y, strength)
        result = idiv.assess(batch)
        assert_sound(result)
        assert result.interval[0] <= np.mean(batch.argmax(1) != y) + 0.06
        assert (result.verdict == "degraded") == (strength == 0)


def test_a_column_that_matters_only_through_an_interaction():
    def checkerboard(seed):
        X = np.random.default_rng(seed).normal(size=(2000, 4))
        return X, X[:, 0] * X[:, 1] > 0

    frozen = FrozenEstimator(HistGradientBoostingClassifier(max_iter=30, random_state=0).fit(*checkerboard(0)))
    X, y = checkerboard(1)
    idiv = DiscrepancyEstimator(frozen, random_state=0).fit(X, y ^ (np.arange(2000) % 20 == 0))
    batch = checkerboard(2)[0]
    result = idiv.assess(batch + np.array([4, 0, 0, 0]))
    assert (result.verdict, next(iter(result.drivers))) == ("degraded", 0)
    assert idiv.assess(batch + np.array([0, 0, 0, 4])).verdict == "applies"


def test_a_batch_of_classes_that_the_reference_lacks():
    rng = np.random.default_rng(0)
    logits = 4 * (4.5 * np.eye(1000) + rng.normal(size=(1000, 1000)))
    result = (
        DiscrepancyEstimator(PrecomputedClassifier(), random_state=0)
        .fit(logits[:600], np.arange(600))
        .assess(logits[600:])
    )
    assert result.interval[0] < np.mean(logits[600:].argmax(1) != np.arange(600, 1000)) < result.interval[1] < 0.3


@pytest.mark.parametrize("regression", [False, True])
def test_a_weak_column_far_out_of_range(regression):
    def rows(seed):
        X = np.random.default_rng(seed).normal(size=(2000, 3))
        score = X @ [2, 0.4, 0.5]
        return X[:, :2], score if regression else (score > 0).astype(int)

    frozen = FrozenEstimator((Ridge() if regression else LogisticRegression()).fit(*rows(0)))
    X, y = rows(2)
    X[:, 1] += 6
    result = DiscrepancyEstimator(frozen, random_state=0).fit(*rows(1)).assess(X)
    assert result.verdict == "degraded"
    assert result.risk == pytest.approx(np.abs(frozen.predict(X) - y).mean(), rel=0.2)
