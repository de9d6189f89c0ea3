"""What `DiscrepancyEstimator` and the baselines share: a model, and the reference as that model sees it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from sklearn_idiv._inputs.datasets import labelled_rows
from sklearn_idiv._inputs.parameters import check_count, draw_seed
from sklearn_idiv._inputs.profile import Changes
from sklearn_idiv._inputs.rows import count_columns, is_torch
from sklearn_idiv._inputs.weights import is_name, read_weights, without_column
from sklearn_idiv._model.adapters import ModelAdapter, record_columns
from sklearn_idiv._model.columns import expects_column
from sklearn_idiv._model.default import default_classifier
from sklearn_idiv._model.device import resolve_device
from sklearn_idiv._model.features import check_extractor
from sklearn_idiv._model.fitted import Scorers, Training, fit_scorers
from sklearn_idiv._model.guards import check_not_trained
from sklearn_idiv._model.losses import NEED_PROBABILITIES, Loss, resolve_loss
from sklearn_idiv._model.networks import FrozenFeatures, TorchAdapter
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._model.running import unwrap
from sklearn_idiv._model.sharing import SharingEstimator
from sklearn_idiv._saving.format import pack, unpack
from sklearn_idiv._typing import Array, Rows, Seed


class ReferenceEstimator(SharingEstimator, ABC):
    """An estimator that compares batches with a labelled reference, through a model."""

    estimator: Any
    loss: Any = "auto"
    feature_extractor: Any = None
    cv: Any
    device: Any = "auto"
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Seed
    _compact_features: ClassVar[bool] = False

    @abstractmethod
    def _compare(self, reference: Sample, batch: Sample) -> float:
        """Measure the discrepancy between two samples that have already been through the model."""

    def _check_parameters(self) -> None:
        model = self.estimator.estimator if isinstance(self.estimator, FrozenEstimator) else self.estimator
        check_not_trained(model if is_torch(model, "nn.Module") else self.estimator)
        if model is not None and not (
            hasattr(model, "__sklearn_tags__")
            and not isinstance(model, type)
            and (is_classifier(model) or is_regressor(model))
        ):
            raise ValueError(
                f"estimator must be a scikit-learn classifier or regressor; got {model!r:.80}. For any other model, "
                "use PrecomputedClassifier or PrecomputedRegressor on its outputs."
            )
        check_extractor(self.feature_extractor)
        check_count("verbose", int(self.verbose) if isinstance(self.verbose, bool) else self.verbose, 0)
        if self.device != "auto":
            resolve_device(self.device)

    def _requested_loss(self, *, regression: bool) -> Any:
        return self.loss

    def _prepare_model(self, X: Rows) -> Any:
        model = self.estimator
        if model is None:
            return default_classifier(X, keep_words=self.feature_extractor is not None)
        if isinstance(model, FrozenEstimator) and isinstance(model.estimator, ModelAdapter):
            model = model.estimator  # an adapter is frozen already, and must see the reference to be read
        if not isinstance(model, TorchAdapter):
            return model
        device = self.device if model.device == "auto" else model.device
        return clone(model).set_params(device=device, verbose=model.verbose or self.verbose)

    def _prepare_extractor(self, model: Any) -> Any:
        if not is_torch(self.feature_extractor, "nn.Module"):
            return self.feature_extractor
        preprocess = model.preprocess if isinstance(model, TorchAdapter) else None
        return FrozenFeatures(self.feature_extractor, preprocess=preprocess, device=self.device, verbose=self.verbose)

    def _fit_reference(self, X: Rows, y: Any, groups: Array | None, sample_weight: Any = None) -> None:
        """Score the reference out of sample. Call it inside `all_or_nothing`."""
        self._check_parameters()
        X, y = labelled_rows(X, y)
        weights = read_weights(sample_weight, X)
        # Weights that undo a thinning by class give the labels away, so they are no feature unless the model says so.
        if is_name(sample_weight) and not expects_column(self.estimator, sample_weight, count_columns(X) or 0):
            X = without_column(X, sample_weight)
        model = self._prepare_model(X)
        extractor = self._prepare_extractor(model)
        regression = is_regressor(model)
        loss = resolve_loss(self._requested_loss(regression=regression), regression=regression)
        training = Training(
            regression,
            extractor,
            self._compact_features,
            self.cv,
            self.n_jobs,
            self.verbose,
            draw_seed(self.random_state),
        )
        model, scorers, sample = fit_scorers(model, X, y, groups, weights, training)
        if loss in NEED_PROBABILITIES and not hasattr(model, "predict_proba"):
            raise ValueError(
                f"loss={loss!r} needs probabilities, and the model has no predict_proba. Use loss='zero_one'."
            )
        risk = float(np.average(Loss(loss, scorers.classes)(sample.outputs, sample.targets), weights=weights))

        record_columns(self, X)
        self.estimator_, self.reference_risk_ = model, risk
        self._scorers, self._sample, self._loss = scorers, sample, Loss(loss, scorers.classes)
        if not regression:
            self.classes_ = np.asarray(unwrap(model)[1].classes_)

    def _check_fitted(self) -> None:
        if not hasattr(self, "reference_risk_"):  # scikit-learn's check reads the tags of every step, which is slow
            check_is_fitted(self)

    def _conform(self, X: Rows) -> tuple[Rows, Changes]:
        self._check_fitted()
        return self._scorers.schema.conform(X, type(self).__name__)

    def _observe(self, X: Rows) -> Sample:
        X, _ = self._conform(X)
        return self._scorers.observe(X, self._scorers.inputs(X))

    def __sklearn_clone__(self) -> Self:
        check_not_trained(self.estimator)  # searches clone first, which would hide that the model was fitted
        return super().__sklearn_clone__()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        if hasattr(self.estimator, "__sklearn_tags__") and not is_torch(self.estimator, "nn.Module"):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
            tags.input_tags.positive_only = inner.positive_only
            tags.input_tags.pairwise = inner.pairwise
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Keep the parameters, the user's models and plain data, so that private classes can change freely."""
        state = super().__getstate__()
        if "_scorers" in state:
            state["_scorers"] = pack(self._scorers)
            state["_sample"], state["_loss"] = pack(self._sample), self._loss.rule
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_scorers" in state:
            plain = vars(self)
            self._scorers, self._sample = unpack(Scorers, plain["_scorers"]), unpack(Sample, plain["_sample"])
            self._loss = Loss(plain["_loss"], self._scorers.classes)
