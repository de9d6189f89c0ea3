"""What torch and precomputed models share: they are already trained, and `fit` only learns how to read them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_idiv._inputs.datasets import labelled_rows
from sklearn_idiv._inputs.labels import as_targets
from sklearn_idiv._inputs.parameters import check_choice
from sklearn_idiv._inputs.rows import align_columns, as_rows, column_names, count_columns
from sklearn_idiv._model.outputs import Outputs, class_outputs, value_outputs
from sklearn_idiv._model.scales import check_range, detect_output
from sklearn_idiv._model.sharing import SharingEstimator, all_or_nothing
from sklearn_idiv._typing import Array, Rows


@dataclass(frozen=True)
class Pass:
    """The results of one pass of a model over rows."""

    values: Array
    features: Array | None = None
    labels: Array | None = None  # if the rows carried their own


class Adapter(SharingEstimator, ABC):
    """A trained model in scikit-learn's clothes."""

    @abstractmethod
    def _forward(self, X: Rows, side: str, y: Any = None) -> Pass:
        """Run the model once over the rows. `y` is the reference's labels, if they were passed."""

    def _start(self, X: Rows) -> Rows:
        """Forget any earlier fit and note the reference's columns."""
        X = as_rows(X, "reference")
        record_columns(self, X)
        self._columns = column_names(X)
        return X

    def _pass(self, X: Rows, side: str) -> Pass:
        check_is_fitted(self)
        width = getattr(self, "n_features_in_", None)
        return self._forward(
            align_columns(as_rows(X, side), getattr(self, "_columns", None), width, type(self).__name__), side
        )


def record_columns(estimator: Any, X: Rows) -> None:
    """Replace an estimator's fitted attributes with scikit-learn's description of the columns of `X`."""
    for name in [name for name in vars(estimator) if name.endswith("_") and not name.startswith("_")]:
        delattr(estimator, name)
    if (width := count_columns(X)) is not None:
        estimator.n_features_in_ = width
    if (names := column_names(X)) and all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, dtype=object)


class ModelAdapter(Adapter):
    """An adapter that predicts."""

    @abstractmethod
    def _learn(self, values: Array, y: Any) -> Array:
        """Decide how to read the model's raw values, and return the checked labels."""

    @abstractmethod
    def _read(self, values: Array, side: str) -> Outputs:
        """Turn raw values into outputs."""

    def fit(self, X: Rows, y: Any = None) -> Self:
        """Note the layout of the rows and the meaning of the outputs. Nothing is trained.

        Parameters
        ----------
        X : rows
            Reference rows.
        y : array-like of shape (n_rows,), optional
            Their labels. A ``Dataset`` or ``DataLoader`` whose items end in a label brings its own, as does a
            folder with a subfolder for each class.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            self._fit_run(*labelled_rows(X, y))
        return self

    def _fit_run(self, X: Rows, y: Any) -> tuple[Outputs, Array | None, Array]:
        done = self._forward(self._start(X), "reference", y)
        targets = self._learn(done.values, done.labels if y is None else y)
        if len(targets) != len(done.values):
            raise ValueError(f"The reference has {len(done.values)} rows and y has {len(targets)} labels.")
        outputs = self._read(done.values, "reference")
        self.n_outputs_ = done.values.shape[1]
        return outputs, done.features, targets

    def _run(self, X: Rows, side: str) -> tuple[Outputs, Array | None]:
        done = self._pass(X, side)
        if done.values.shape[1] != self.n_outputs_:
            raise ValueError(
                f"The {side} has {done.values.shape[1]} outputs a row and the reference had {self.n_outputs_}."
            )
        return self._read(done.values, side), done.features

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_outputs_")


class ClassifierAdapter(ClassifierMixin, ModelAdapter):
    """An adapter whose raw values are logits, probabilities or log probabilities."""

    classes: Any
    output: str

    def _class_names(self, targets: Array) -> Any:
        """Give the name of each output, or None if labels are the outputs' positions."""
        return self.classes

    def _learn(self, values: Array, y: Any) -> Array:
        check_choice("output", self.output, ["auto", "logits", "proba", "log_proba"])
        targets, count = as_targets(y, regression=False), max(values.shape[1], 2)
        classes = self._class_names(targets)
        self.classes_ = np.arange(count) if classes is None else np.array(classes)
        if self.classes_.shape != (count,) or len(set(self.classes_.tolist())) != count:
            raise ValueError(f"classes must give the model's {count} classes distinct names; got {classes!r:.200}.")
        if classes is None and not (targets.dtype.kind in "iuf" and np.isin(targets, self.classes_).all()):
            raise ValueError(
                f"Without classes, labels must be integers in [0, {count}); y holds {np.unique(targets)[:5].tolist()}. "
                "Pass classes=[...] to name each of the model's outputs, in order."
            )
        self.output_ = detect_output(values) if self.output == "auto" else self.output
        return targets

    def _read(self, values: Array, side: str) -> Outputs:
        check_range(values, self.output_, side)
        return class_outputs(values, self.output_, side)

    def predict_proba(self, X: Rows) -> Array:
        """Return probabilities of shape (n_rows, n_classes), in the order of ``classes_``."""
        return np.exp(self._run(X, "batch")[0].scores)

    def predict(self, X: Rows) -> Array:
        """Return each row's class."""
        predicted = self._run(X, "batch")[0].predicted
        return self.classes_[predicted]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class RegressorAdapter(RegressorMixin, ModelAdapter):
    """An adapter whose raw values are predictions."""

    def _learn(self, values: Array, y: Any) -> Array:
        return as_targets(y, regression=True)

    def _read(self, values: Array, side: str) -> Outputs:
        return value_outputs(values, side)

    def predict(self, X: Rows) -> Array:
        """Return predictions of shape (n_rows,)."""
        return self._run(X, "batch")[0].predicted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags
