"""Losses, evaluated for any number of candidate targets a row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_idiv._inputs.parameters import check_choice
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._typing import Array

# scikit-learn's log_loss clips probabilities at machine precision, so that one row cannot make the mean infinite.
LARGEST_LOG_LOSS = float(-np.log(np.finfo(float).eps))


def zero_one(outputs: Outputs, targets: Array) -> Array:
    """Count 1 for a wrong class."""
    return np.asarray(outputs.predicted[:, None] != targets, dtype=float)


def log_loss(outputs: Outputs, targets: Array) -> Array:
    """Take minus the log probability of the true class."""
    return np.minimum(-np.take_along_axis(outputs.scores, targets, axis=1), LARGEST_LOG_LOSS)


def brier(outputs: Outputs, targets: Array) -> Array:
    """Take the squared distance to the true class, halved for two classes as scikit-learn does."""
    proba = np.exp(outputs.scores)
    distance = (proba**2).sum(axis=1, keepdims=True) - 2 * np.take_along_axis(proba, targets, axis=1) + 1
    return np.maximum(distance, 0) / (2 if proba.shape[1] == 2 else 1)


def absolute_error(outputs: Outputs, targets: Array) -> Array:
    """Take the distance to the target."""
    gap = outputs.scores - targets
    return np.abs(gap, out=gap)


def squared_error(outputs: Outputs, targets: Array) -> Array:
    """Take the squared distance to the target."""
    gap = outputs.scores - targets
    return np.square(gap, out=gap)


CLASS_LOSSES = {"zero_one": zero_one, "log_loss": log_loss, "brier": brier}
VALUE_LOSSES = {"absolute_error": absolute_error, "squared_error": squared_error}
NEED_PROBABILITIES = ("log_loss", "brier")


def resolve_loss(loss: Any, *, regression: bool) -> Any:
    """Check the `loss` parameter and settle "auto"."""
    if callable(loss):
        return loss
    names = VALUE_LOSSES if regression else CLASS_LOSSES
    check_choice(f"loss, for a {'regressor' if regression else 'classifier'},", loss, ["auto", *names])
    return next(iter(names)) if loss == "auto" else loss


@dataclass(frozen=True)
class Loss:
    """A loss by name, or the user's function of true and predicted labels."""

    rule: str | Callable[[Array, Array], Array]
    classes: Array | None  # None for a regressor

    @property
    def name(self) -> str:
        """The loss's name, or "custom"."""
        return self.rule if isinstance(self.rule, str) else "custom"

    @property
    def ceiling(self) -> float:
        """The largest value that the loss can take."""
        if self.name == "brier" and self.classes is not None:
            return 1.0 if len(self.classes) == 2 else 2.0
        return 1.0 if self.name == "zero_one" else np.inf

    def table(self, outputs: Outputs, targets: Array) -> Array:
        """Evaluate the loss for candidate targets of shape (rows, candidates) or (1, candidates)."""
        if isinstance(self.rule, str):
            return (CLASS_LOSSES | VALUE_LOSSES)[self.rule](outputs, targets)
        true, predicted = np.broadcast_arrays(targets, outputs.predicted[:, None])
        pair = [side.ravel() if self.classes is None else self.classes[side.ravel()] for side in (true, predicted)]
        values = np.asarray(self.rule(*pair), dtype=float)
        if values.shape != (true.size,):
            raise ValueError(f"loss must return one loss a row: for {true.size} rows it returned shape {values.shape}.")
        if not np.all(np.isfinite(values) & (values >= 0)):
            raise ValueError(
                f"loss must return finite numbers of at least 0; it returned {values.min()} to {values.max()}."
            )
        return values.reshape(true.shape)

    def __call__(self, outputs: Outputs, targets: Array) -> Array:
        """Give each row's loss."""
        return self.table(outputs, targets[:, None])[:, 0]
