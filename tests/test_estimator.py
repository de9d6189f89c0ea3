import pickle

import numpy as np
import pytest
import sklearn
import torch
from problems import assert_same, blobs, frozen_model, model, table
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_idiv import (
    DiscrepancyEstimator,
    FrozenFeatures,
    PrecomputedClassifier,
    PrecomputedRegressor,
    RatioNet,
    TorchClassifier,
    TorchRegressor,
    assess,
    baselines,
)


class RowMean(torch.nn.Module):
    """Takes rows of any width, as the checks require."""

    def __init__(self, outputs):
        super().__init__()
        self.outputs = outputs

    def forward(self, rows):
        return rows.mean(1, keepdim=True) * torch.arange(1, self.outputs + 1)


def expected_failures(estimator):
    """A trained classifier has a fixed set of classes, and some checks invent other labels."""
    if not isinstance(estimator, TorchClassifier | PrecomputedClassifier):
        return {}
    names = ["classifiers_one_label", "classifiers_classes", "classifiers_train"]
    if isinstance(estimator, PrecomputedClassifier):
        names += ["estimators_fit_returns_self", "estimators_overwrite_params", "readonly_memmap_input"]
        names += ["classifier_data_not_an_array", "fit2d_1feature"]
    return {f"check_{name}": "the labels must be the model's own classes" for name in names}


@parametrize_with_checks(
    [
        DiscrepancyEstimator(cv=2),
        DiscrepancyEstimator(LogisticRegression(), cv=2),
        DiscrepancyEstimator(Ridge(), cv=2),
        RatioNet(max_epochs=3),
        *(getattr(baselines, name)(LogisticRegression(), cv=2) for name in baselines.__all__),
        FrozenFeatures(RowMean(2)),
        TorchRegressor(RowMean(1)),
        TorchClassifier(RowMean(4)),
        PrecomputedClassifier(output="logits"),
        PrecomputedRegressor(),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_pipelines_cross_validation_and_search(routing, inside):
    X, y = blobs(300, 0)
    groups = np.arange(300) // 10
    if inside:
        estimator, key = (
            DiscrepancyEstimator(make_pipeline(StandardScaler(), LogisticRegression()), random_state=0),
            "estimator",
        )
    else:
        estimator = make_pipeline(StandardScaler(), DiscrepancyEstimator(LogisticRegression(), random_state=0))
        key = "discrepancyestimator__estimator"
    with sklearn.config_context(enable_metadata_routing=routing):
        passed = {"params": {"groups": groups}} if routing else {"groups": groups}
        scores = cross_val_score(estimator, X, y, cv=GroupKFold(3), error_score="raise", **passed)
        grid = {key: [DummyClassifier(), LogisticRegression()]}
        search = GridSearchCV(estimator, grid, cv=3, n_jobs=2, error_score="raise").fit(X, y)
    assert np.all((scores > -0.45) & (scores < -0.1))
    assert isinstance(search.best_params_[key], LogisticRegression)
    assert assess(search, blobs(300, 1)[0]).shift == "none"


def test_assess_function_applies_the_preprocessing():
    X, y = blobs(600, 0)
    pipeline = make_pipeline(StandardScaler(), DiscrepancyEstimator(random_state=0)).fit(100 + X, y)
    batch = 100 + blobs(600, 1)[0]
    assert_same(assess(pipeline, batch), pipeline[-1].assess(pipeline[0].transform(batch)))
    with pytest.raises(ValueError, match="must end in a DiscrepancyEstimator"):
        assess(pipeline[:1], batch)


def test_score_is_minus_the_upper_estimate(idiv):
    X, y = table(300, 2)
    assert idiv.score(X, y) == idiv.score(X) == -(idiv.reference_risk_ + idiv.discrepancy(X))


def test_clone_keeps_the_frozen_model(idiv):
    X, _ = table(300, 2)
    assert_same(pickle.loads(pickle.dumps(clone(idiv))).fit(*table(3000, 1)).assess(X), idiv.assess(X))


def test_a_fitted_model_is_never_refitted_silently():
    X, y = table(200, 0)
    trained = model().fit(X, y)
    estimator = DiscrepancyEstimator(trained)
    half_frozen = DiscrepancyEstimator(make_pipeline(trained[0], FrozenEstimator(trained[1])))
    for attempt in (lambda: estimator.fit(X, y), lambda: clone(estimator), lambda: half_frozen.fit(X, y)):
        with pytest.raises(ValueError, match=r"FrozenEstimator.*clone"):
            attempt()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"gamma": 0}, "gamma"),
        ({"confidence": 2}, "confidence"),
        ({"loss": "hinge"}, "loss"),
        ({"loss": "squared_error"}, "loss, for a classifier"),
        ({"loss": lambda true, predicted: 0.0}, "one loss a row"),
        ({"tolerance": -1}, "tolerance"),
        ({"device": "cuda:99"}, "device"),
        ({"device": "abacus"}, "device"),
        ({"cv": 1}, "cv"),
        ({"cv": ShuffleSplit(2)}, "cv must hold out every row"),
        ({"ratio": "big"}, "ratio"),
        ({"ratio": RatioNet(lr=-1)}, "lr"),
        ({"feature_extractor": "pca"}, "feature_extractor"),
        ({"random_state": "x"}, "random_state"),
        ({"estimator": StandardScaler()}, "classifier or regressor"),
        ({"estimator": torch.nn.Linear(5, 3)}, "TorchClassifier"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        DiscrepancyEstimator(**parameters).fit(*blobs(60, 0))


@pytest.mark.parametrize("method", ["assess", "assess_many", "discrepancy", "score", "predict", "predict_proba"])
def test_methods_need_a_fit(method):
    with pytest.raises(NotFittedError):
        getattr(DiscrepancyEstimator(), method)(np.ones((3, 2)))


@pytest.mark.parametrize(
    ("change", "figure"),
    [
        ({"gamma": 0.1}, "i_divergence"),
        ({"confidence": 0.5}, "interval"),
        ({"confidence": 0.5}, "error_bound"),
        ({"tolerance": 0.0}, "verdict"),
        ({"loss": "brier"}, "risk"),
        ({"loss": "brier"}, "reference_risk"),
        ({"feature_extractor": None}, "explanations"),
        ({"ratio": RatioNet(hidden=4)}, "p_value"),
        ({"cv": KFold(3)}, "risk"),
        ({"random_state": 1}, "risk"),
    ],
)
def test_every_parameter_changes_a_figure_that_is_computed_from_it(change, figure):
    (X, y), batch = blobs(400, 0), blobs(400, 1)[0] + [0.5, 0, 0, 0, 0]
    default, same, changed = (
        getattr(DiscrepancyEstimator(**{"random_state": 0, **extra}).fit(X, y).assess(batch), figure)
        for extra in ({}, {}, change)
    )
    assert default == same != changed


def test_a_failed_refit_leaves_the_first_fit_whole():
    X, y = table(300, 1)
    idiv = DiscrepancyEstimator(frozen_model(), random_state=0).fit(X, y)
    before = idiv.assess(X)
    with pytest.raises(ValueError, match="no class in common"):
        idiv.fit(X, y + 5)
    assert_same(idiv.assess(X), before)


def test_the_default_model_asks_for_a_regressor():
    with pytest.raises(ValueError, match="Pass a regressor"):
        DiscrepancyEstimator().fit(*table(100, 0, regression=True))


def test_training_the_model_afterwards_changes_nothing():
    classifier, (X, y) = LogisticRegression(), blobs(200, 0)
    idiv = DiscrepancyEstimator(classifier).fit(X, y)
    before = idiv.assess(X)
    classifier.fit(X, y[::-1])
    assert_same(idiv.assess(X), before, 0)
