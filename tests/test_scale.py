"""An assessment and its result do not grow with the reference."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest
from problems import assert_same, assert_sound, blobs, frozen_model, table
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from sklearn_idiv import DiscrepancyEstimator, PrecomputedClassifier

BATCH = table(1000, 2)[0].assign(age=lambda X: X["age"] + 4)


def fitted(rows, regression=False):
    return DiscrepancyEstimator(frozen_model(regression=regression), random_state=0).fit(*table(rows, 1, regression))


@pytest.fixture(scope="module", params=[False, True], ids=["classifier", "regressor"])
def large(request):
    return fitted(200_000, request.param)


def memory(work):
    """The bytes that the result keeps, and the most that were in use."""
    work()
    tracemalloc.start()
    result = work()
    gc.collect()
    found = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return *found, result


def test_neither_the_work_nor_the_result_grows_with_the_reference(large):
    small = fitted(20_000, not hasattr(large, "classes_"))
    (kept, peak, result), (kept_small, peak_small, result_small) = (
        memory(lambda idiv=idiv: idiv.assess(BATCH)) for idiv in (large, small)
    )
    # One byte for each further row would be more than this.
    assert max(kept - kept_small, peak - peak_small) < 170_000
    # How many explanations get a prediction of their own depends on the batch.
    saved, saved_small = (
        len(pickle.dumps(one)) - sum(part.values.nbytes for part in one._state.predictions[1:])
        for one in (result, result_small)
    )
    assert saved < 1.02 * saved_small


def test_a_result_does_not_keep_the_batchs_columns():
    X, y = blobs(2000, 0)
    wide = np.c_[X, np.random.default_rng(0).normal(size=(2000, 300)) * np.logspace(0, 3, 300)]
    idiv = DiscrepancyEstimator(FrozenEstimator(LogisticRegression().fit(wide * (np.arange(305) < 5), y))).fit(wide, y)
    kept, _, result = memory(lambda: idiv.assess(wide * np.r_[3, np.ones(304)]))
    assert kept < wide.nbytes / 10
    assert next(iter(result.drivers)) == 0


def test_weights_cover_every_row_and_favour_those_like_the_batch(large):
    known = table(200_000, 1)[0]
    result = large.assess(
        BATCH.iloc[np.argsort(BATCH["tenure"] + BATCH["income"])[500:]].assign(age=lambda X: X["age"] - 4)
    )
    assert_sound(result)
    assert np.corrcoef(result.weights, known["income"])[0, 1] > 0.3


def test_a_loaded_result_gives_the_same_answers(large):
    result, classifier = large.assess(BATCH), hasattr(large, "classes_")
    loaded = pickle.loads(pickle.dumps(result))
    assert loaded.to_dict() == result.to_dict()
    np.testing.assert_array_equal(large.weights_of(loaded), result.weights)
    for name in ("roc_auc", "f1", "average_precision") if classifier else ("r2", "mean_squared_error"):
        assert loaded.metric(name) == result.metric(name)
    for name in ("matthews_corrcoef", "neg_log_loss") if classifier else ("explained_variance", "neg_max_error"):
        truth = metrics.get_scorer(name)(large, *table(200_000, 1, not classifier))
        assert result.metric(name).reference == pytest.approx(truth)
        assert loaded.metric(name).reference == pytest.approx(truth, rel=0.01)
    rows, labels = result.rows_to_label(50), table(1000, 2, not classifier)[1]
    assert_same(loaded.with_labels(rows, labels[rows]), result.with_labels(rows, labels[rows]))


@pytest.mark.parametrize("rows", [4000, 4001])
def test_a_large_references_weights_come_from_the_loaded_estimator(rows):
    idiv = fitted(rows)
    weights, saved, check = idiv.assess(BATCH).weights, pickle.dumps(idiv.assess(BATCH)), pickle.dumps(idiv)
    result = pickle.loads(saved)
    np.testing.assert_array_equal(pickle.loads(check).weights_of(result), weights)
    if rows > 4000:
        with pytest.raises(ValueError, match=r"weights_of\(result\)"):
            result.weights  # noqa: B018
        with pytest.raises(ValueError, match="not made from this estimator"):
            fitted(4002).weights_of(result)
    else:
        np.testing.assert_array_equal(result.weights, weights)


@pytest.mark.parametrize("loss", ["zero_one", "log_loss"])
def test_single_precision_for_many_classes_changes_no_figure(monkeypatch, loss):
    # Rounding can move one draw to another explanation, and among 256 that shows in the interval's ends.
    monkeypatch.setattr("sklearn_idiv._posterior.draws.DRAWS", 2048)
    rng, y = np.random.default_rng(0), np.arange(3000) % 150
    logits, batch = (rng.normal(size=(3000, 150)) + lead * np.eye(150)[y] for lead in (4, 3))
    idiv = DiscrepancyEstimator(PrecomputedClassifier(), loss=loss, random_state=0)
    single = idiv.fit(logits, y).assess(batch)
    precision = idiv._learnt().losses.reference.view.signal.dtype
    monkeypatch.setattr("sklearn_idiv._stats.arrays.WIDE", 1000)
    double = idiv.fit(logits, y).assess(batch)
    assert precision != idiv._learnt().losses.reference.view.signal.dtype
    np.testing.assert_allclose([single.risk, *single.interval], [double.risk, *double.interval], rtol=0.01)
    assert sum(single.class_shares.values()) + single.novel_share == pytest.approx(1, abs=1e-5)
    assert single.metric("f1").value == pytest.approx(double.metric("f1").value, abs=0.005)


def test_a_model_of_one_class_gives_a_result_that_can_be_saved():
    X = blobs(3000, 0)[0]
    result = DiscrepancyEstimator(DummyClassifier()).fit(X, np.zeros(3000)).assess(X[:300])
    assert pickle.loads(pickle.dumps(result)).risk == 0
