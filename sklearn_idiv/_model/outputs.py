"""What a model says about rows, in one form for every kind of model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklearn_idiv._stats.arrays import chunks, pick, row_sums
from sklearn_idiv._typing import Array

# Several float64 tables of rows by classes are alive at once; this keeps each under 400 MB.
MAX_CELLS = 50_000_000


@dataclass(frozen=True)
class Outputs:
    """A model's answers.

    A classifier's `scores` are log probabilities of shape (rows, classes), and `predicted` holds class positions.
    A regressor's `scores` are its predictions as one column, and `predicted` holds the same numbers.
    `decisions` is a `decision_function` of more than two classes, which the probabilities do not determine.
    """

    scores: Array
    predicted: Array
    decisions: Array | None = None

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put some rows after others."""
        decisions = [part.decisions for part in parts if part.decisions is not None]
        return cls(
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.predicted for part in parts]),
            np.concatenate(decisions) if len(decisions) == len(parts) else None,
        )

    def __len__(self) -> int:
        return len(self.predicted)

    @property
    def regression(self) -> bool:
        """Whether these are a regressor's outputs."""
        return self.predicted.dtype.kind == "f"

    def take(self, rows: Array | slice) -> Self:
        """Select rows by position."""
        return type(self)(
            self.scores[rows], self.predicted[rows], None if self.decisions is None else self.decisions[rows]
        )

    def widen(self, columns: Array, width: int) -> Self:
        """Move a classifier's columns to their places among `width` classes; the others get probability 0."""
        if np.array_equal(columns, np.arange(width)):
            return self
        scores = np.full((len(self), width), -np.inf)
        scores[:, columns] = self.scores
        return type(self)(scores, columns[self.predicted])


@dataclass(frozen=True)
class Sample:
    """Rows as every later stage sees them: outputs, frozen features and, if known, targets."""

    outputs: Outputs
    features: Array  # of shape (rows, 0) when there are none
    targets: Any = None  # class positions or numbers; None for a batch
    groups: Array | None = None  # the user's, numbered from 0
    in_sample: Array | None = None  # whether the feature extractor was fitted on the row
    weights: Array | None = None  # the user's; None counts each row once

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def row_weights(self) -> Array:
        """Each row's weight, which is 1 if the user gave none."""
        return np.broadcast_to(1.0, len(self)) if self.weights is None else self.weights

    def take(self, rows: Array | slice) -> Self:
        """Select rows by position."""
        optional = self.targets, self.groups, self.in_sample, self.weights
        known = (None if values is None else values[rows] for values in optional)
        return type(self)(self.outputs.take(rows), self.features[rows], *known)


def check_size(rows: int, classes: int, side: str) -> None:
    """Refuse work whose table of probabilities would not fit in memory."""
    if rows * classes > MAX_CELLS:
        raise ValueError(
            f"The {side} has {rows:,} rows and the model {classes:,} classes; the limit is {MAX_CELLS:,} rows times "
            f"classes. Use at most {MAX_CELLS // classes:,} rows at a time."
        )


def check_finite(broken: Array, side: str) -> None:
    """Refuse outputs in which any row is marked as broken."""
    if broken.any():
        raise ValueError(
            f"The model returned NaN or inf for {broken.sum()} of the {len(broken)} rows of the {side}, first at "
            f"position {broken.argmax()}. Check those rows for missing or extreme values."
        )


def class_outputs(values: Any, kind: str, side: str) -> Outputs:
    """Read "logits", "proba" or "log_proba". A single column belongs to the second of two classes."""
    values = np.asarray(values, dtype=float).reshape(len(values), -1)
    if not np.isfinite([values.min(), values.max()]).all():
        impossible = np.isneginf(values) & (kind != "proba")
        none_possible = impossible.all(axis=1) & (values.shape[1] > 1)
        check_finite((~np.isfinite(values) & ~impossible).any(axis=1) | none_possible, side)
    if kind == "log_proba" and values.shape[1] == 1:
        values, kind = np.exp(values), "proba"
    if values.shape[1] == 1:
        values = np.hstack([1 - values if kind == "proba" else np.zeros_like(values), values])
    if kind == "proba":
        with np.errstate(divide="ignore"):
            values = np.log(values.clip(0))
    predicted, scores = values.argmax(axis=1), np.empty(values.shape)
    top = pick(values, predicted)
    check_finite(np.isneginf(top), side)
    for rows in chunks(*values.shape):
        part = np.subtract(values[rows], top[rows, None], out=scores[rows])
        part -= np.log(row_sums(np.exp(part)))[:, None]
    return Outputs(scores, predicted)


def value_outputs(values: Any, side: str) -> Outputs:
    """Read a regressor's predictions."""
    values = np.array(values, dtype=float).reshape(len(values), -1)
    if values.shape[1] != 1:
        raise ValueError(f"The model has {values.shape[1]} outputs. Multi-output regressors are not supported.")
    check_finite(~np.isfinite(values[:, 0]), side)
    return Outputs(values, values[:, 0])
