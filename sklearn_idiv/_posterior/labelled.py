"""Rows whose targets are known, and a few of them that stand for all."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._saving.format import State, pack
from sklearn_idiv._stats.arrays import pick, run_starts
from sklearn_idiv._typing import Array

# A saved result holds about this many reference rows, with some of every class.
KEPT_ROWS = 1000
# Strata end at this power of evenly spaced shares, so that the largest errors are kept one by one.
TAIL_POWER = 2.5


@dataclass(frozen=True)
class Known:
    """Outputs and their targets."""

    outputs: Outputs
    targets: Array
    counts: Array | None = None  # how many rows each stands for, if more than itself
    standards: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # of all those rows, by a metric's name

    @property
    def weights(self) -> Array:
        """How many rows each stands for."""
        return np.ones(len(self.targets)) if self.counts is None else self.counts.astype(float)

    @cached_property
    def classes(self) -> Array:
        """The classes that occur."""
        return np.flatnonzero(np.bincount(self.targets))

    @cached_property
    def few(self) -> "Known":
        """A stratified sample: a row from each stratum of like errors, within each cell of the confusion matrix."""
        if self.counts is not None or len(self.targets) <= KEPT_ROWS:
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
        rows = order[(edges[:-1] + edges[1:]) // 2]
        return replace(
            self, outputs=self.outputs.take(rows), targets=self.targets[rows], counts=np.diff(edges).astype(np.uint32)
        )

    def _cells(self) -> tuple[Array, Array]:
        """Give each row's cell, and a number that is least for the worst rows."""
        said, width = self.outputs.predicted, self.outputs.scores.shape[1]
        if self.outputs.regression:
            return said > self.targets, -np.abs(said - self.targets)
        # Among many classes, all errors on one class share a cell.
        cells = self.targets * width + (said if width**2 <= KEPT_ROWS else said == self.targets)
        return cells, pick(self.outputs.scores, self.targets)

    def spread(self, size: int) -> Array:
        """Give the positions of at most `size` rows, repeated in proportion to the rows that they stand for."""
        ends = np.cumsum(self.weights)
        size = min(size, round(ends[-1]))
        return ends.searchsorted((np.arange(size) + 1 / 2) * ends[-1] / size)

    @cached_property
    def packed(self) -> State:
        """The `few` rows as plain data. It is always the same object, so a file of many results holds them once."""
        return pack(self.few)
