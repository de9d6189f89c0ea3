"""Running any fitted model over rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline

from sklearn_idiv._inputs.labels import encode
from sklearn_idiv._inputs.rows import take_columns
from sklearn_idiv._model.adapters import ModelAdapter
from sklearn_idiv._model.outputs import Outputs, class_outputs, value_outputs
from sklearn_idiv._model.scales import in_unit_range
from sklearn_idiv._stats.arrays import row_sums
from sklearn_idiv._typing import Array, Rows


@dataclass(frozen=True)
class Run:
    """One pass of a model."""

    outputs: Outputs
    inner: Any  # the model's own features: a penultimate layer, or the input of a pipeline's last step


@dataclass(frozen=True)
class Fitted:
    """A trained model: the user's own, or a fold's."""

    model: Any
    labels: Array | None = None  # what its classes stand for, if it was trained on their positions
    columns: list[int] | None = None  # of a precomputed kernel, those of the rows that it was trained on

    def run(self, X: Rows, classes: Array | None, side: str) -> Run:
        """Run the model, with its columns placed as in `classes`. A classifier decides by `predict` on every row."""
        X = X if self.columns is None else take_columns(X, self.columns)
        final, inner = last_step(self.model, X)
        model, rows = (final, inner) if _hands_on(self.model) else (self.model, X)
        if isinstance(model, ModelAdapter):
            outputs, inner = model._run(rows, side)
        elif classes is None:
            outputs = value_outputs(model.predict(rows), side)
        else:
            outputs = _classify(model, rows, side)
        if classes is not None:
            own = np.asarray(final.classes_)
            outputs = outputs.widen(encode(own if self.labels is None else self.labels[own], classes), len(classes))
        return Run(outputs, inner)


def _inside(model: Any) -> Any:
    """Give the model that a frozen estimator, a search or a pipeline ends in, and None for any other."""
    if isinstance(model, FrozenEstimator):
        return model.estimator
    return model.steps[-1][1] if isinstance(model, Pipeline) else getattr(model, "best_estimator_", None)


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """Open frozen estimators, searches and pipelines into their transformers and the final model."""
    if (inside := _inside(model)) is None:
        return [], model
    own = [step for _, step in model.steps[:-1] if hasattr(step, "transform")] if isinstance(model, Pipeline) else []
    steps, final = unwrap(inside)
    return [*own, *steps], final


def _hands_on(model: Any) -> bool:
    """Tell whether the wrappers return the final model's answers, as scikit-learn's do and a user's need not."""
    if (inside := _inside(model)) is None:
        return True
    owners = [kind for kind in type(model).__mro__ if {"predict", "predict_proba"} & vars(kind).keys()]
    return all(kind.__module__.startswith("sklearn.") for kind in owners) and _hands_on(inside)


def last_step(model: Any, X: Rows) -> tuple[Any, Rows]:
    """Return the final model and the rows as they reach it."""
    steps, final = unwrap(model)
    for step in steps:
        X = step.transform(X)
    return final, X


def _classify(model: Any, X: Rows, side: str) -> Outputs:
    final = unwrap(model)[1]
    classes, answers = np.asarray(final.classes_), np.asarray(model.predict(X))
    predicted = encode(answers.ravel(), classes)
    if len(predicted) != len(answers) or predicted.min() < 0:
        raise ValueError(
            f"{type(final).__name__}.predict must return one of the model's classes, which begin "
            f"{classes[:5].tolist()}, for each row; on the {side} it returned shape {answers.shape} and values such "
            f"as {answers.ravel().tolist()[predicted.argmin()]!r}. If these are raw scores, as under a custom "
            "objective, pass them to PrecomputedClassifier(output='logits')."
        )
    decisions, has_proba = None, len(classes) > 1 and hasattr(model, "predict_proba")
    # With two classes, the probabilities' logit serves as the decision.
    wanted = len(classes) > 1 + has_proba and getattr(final, "decision_function_shape", "") != "ovo"
    if wanted and hasattr(model, "decision_function"):
        found = np.asarray(model.decision_function(X), dtype=float).reshape(len(predicted), -1)
        decisions = found if max(found.shape[1], 2) == len(classes) else None  # and not one for each pair of classes
    kept = decisions if len(classes) > 2 else None
    if has_proba:
        return Outputs(
            class_outputs(_probabilities(model, X, len(classes), side), "proba", side).scores, predicted, kept
        )
    if decisions is not None:
        return Outputs(class_outputs(decisions, "logits", side).scores, predicted, kept)
    return Outputs(np.where(predicted[:, None] == np.arange(len(classes)), 0.0, -np.inf), predicted)


def _probabilities(model: Any, X: Rows, count: int, side: str) -> Array:
    final, proba = unwrap(model)[1], np.asarray(model.predict_proba(X), dtype=float)
    proba = proba.reshape(len(proba), -1)
    if max(proba.shape[1], 2) != count or not in_unit_range(proba):
        raise ValueError(
            f"{type(final).__name__}.predict_proba must return a probability for each of its {count} "
            f"classes; on the {side} it returned shape {proba.shape}, from {np.nanmin(proba):.3g} to "
            f"{np.nanmax(proba):.3g}. Pass raw scores to PrecomputedClassifier(output='logits')."
        )
    # A one-versus-rest model favours no class where none claims the row. It gives zeros or, in older releases, 0 / 0.
    sums = row_sums(proba)
    unclaimed = ((sums == 0) & (proba.shape[1] > 1)) | (np.isnan(sums) & isinstance(final, OneVsRestClassifier))
    return np.where(unclaimed[:, None], 1.0, proba) if unclaimed.any() else proba
