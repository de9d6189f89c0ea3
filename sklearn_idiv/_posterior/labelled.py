"""Rows with their targets: those that are known, a few that stand for them, and those that were drawn."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklearn_idiv._model.losses import Loss
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._stats.arrays import pick, run_starts
from sklearn_idiv._typing import Array

# A saved result holds about this many reference rows, with some of every class.
KEPT_ROWS = 1000
# Strata end at this power of evenly spaced shares, so that the largest errors are kept one by one.
TAIL_POWER = 2.5


@dataclass(frozen=True)
class Labellings:
    """Some weighted rows, and any number of ways to label them."""

    outputs: Outputs
    targets: Array  # of shape (labellings, rows)
    weights: Array  # of shape (rows,), or with a row for each labelling
    rows: int  # how many of the user's rows these stand for

    def select(self, labellings: Array | slice) -> Self:
        """Keep some of the labellings."""
        weights = self.weights if self.weights.ndim == 1 else self.weights[labellings]
        return replace(self, targets=self.targets[labellings], weights=weights)


@dataclass(frozen=True)
class LabelledSample:
    """Outputs and their known targets."""

    outputs: Outputs
    targets: Array
    weights: Array | None
    rows: int  # how many of the user's rows these stand for
    metrics: dict[str, Any] = field(default_factory=dict)  # their values on all of those rows, by our names

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def row_weights(self) -> Array:
        """Each row's weight, which is 1 if there are none."""
        return np.broadcast_to(1.0, len(self)) if self.weights is None else self.weights.astype(float, copy=False)

    @property
    def labelling(self) -> Labellings:
        """The rows in the form that metrics read."""
        return Labellings(self.outputs, self.targets[None], self.row_weights, self.rows)

    def losses(self, loss: Loss) -> Array:
        """Give each row's loss."""
        return loss(self.outputs, self.targets) if len(self) else np.zeros(0)

    def take(self, rows: Array) -> "LabelledSample":
        """Select rows by position."""
        weights = None if self.weights is None else self.weights[rows]
        return LabelledSample(self.outputs.take(rows), self.targets[rows], weights, len(rows))

    @cached_property
    def few(self) -> "LabelledSample":
        """A stratified sample: a row from each stratum of like errors, within each cell of the confusion matrix."""
        if self.rows > len(self) or len(self) <= KEPT_ROWS:
            return self
        cells, sizes = self._cells()
        order = np.lexsort((sizes, cells))
        starts = run_starts(cells[order])
        lengths = np.diff(starts)
        strata = np.ceil(KEPT_ROWS * np.sqrt(lengths) / np.sqrt(lengths).sum()).astype(int)
        ends = [
            start + np.ceil(length * np.linspace(0, 1, count + 1) ** TAIL_POWER).astype(int)
            for start, length, count in zip(starts[:-1], lengths, strata, strict=True)
        ]
        edges = np.unique(np.concatenate(ends))
        rows, weights = order[(edges[:-1] + edges[1:]) // 2], np.add.reduceat(self.row_weights[order], edges[:-1])
        weights = weights.astype(np.uint32) if self.weights is None else weights
        return replace(self, outputs=self.outputs.take(rows), targets=self.targets[rows], weights=weights)

    def _cells(self) -> tuple[Array, Array]:
        """Give each row's cell, and a number that is least for the worst rows."""
        said, width = self.outputs.predicted, self.outputs.scores.shape[1]
        if self.outputs.regression:
            return said > self.targets, -np.abs(said - self.targets)
        # Among many classes, all errors on one class share a cell.
        cells = self.targets * width + (said if width**2 <= KEPT_ROWS else said == self.targets)
        return cells, pick(self.outputs.scores, self.targets)
