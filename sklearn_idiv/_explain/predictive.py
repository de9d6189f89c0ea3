"""The predictive distribution of each row's unknown target."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sklearn_idiv._model.losses import Loss
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._stats.arrays import chunks, pick
from sklearn_idiv._typing import Array


@dataclass(frozen=True)
class Predictive:
    """Candidate targets and their probabilities.

    For classes, `mass` has shape (rows, candidates), and `support` has one row for all or one for each. `novel` is each
    row's chance of a class that the model does not know; in `mass` it is spread evenly over the classes that were not
    predicted, since it is an error like those. For numbers, `support` has shape (rows, candidates) and
    `mass` (1, candidates), and no candidate lies outside `bounds`.
    """

    support: Array
    mass: Array
    bounds: tuple[float, float] = (-np.inf, np.inf)
    novel: Array | float = 0.0

    @classmethod
    def of_classes(cls, proba: Array) -> Self:
        """Hold class probabilities."""
        return cls(np.arange(proba.shape[1])[None], proba)

    @classmethod
    def with_new_class(cls, proba: Array, novel: Array, predicted: Array) -> Self:
        """Hold each row's chance of an unknown class, and its class probabilities otherwise."""
        chance, others = novel.astype(proba.dtype), max(proba.shape[1] - 1, 1)
        mass = proba * (1 - chance[:, None])
        mass += chance[:, None] / others
        mass[np.arange(len(mass)), predicted] -= chance * (proba.shape[1] > 1) / others
        return cls(np.arange(proba.shape[1])[None], mass, novel=novel)

    def without(self, classes: Array) -> Self:
        """Rule out the classes at these positions."""
        if not len(classes):
            return self
        mass = self.mass + np.finfo(self.mass.dtype).tiny
        mass[:, classes] = 0
        return replace(self, mass=mass / mass.sum(axis=1, keepdims=True))

    def take(self, rows: slice) -> Self:
        """Select rows by position."""
        support, mass = (table if len(table) == 1 else table[rows] for table in (self.support, self.mass))
        return replace(self, support=support, mass=mass, novel=0.0)

    def parts(self, outputs: Outputs) -> Iterator[tuple[Self, Outputs]]:
        """Go through the rows a chunk at a time."""
        for rows in chunks(len(outputs), self.mass.shape[1]):
            yield self.take(rows), outputs.take(rows)

    def _mean(self, table: Array) -> Array:
        return table @ self.mass[0] if len(self.mass) == 1 else np.einsum("ij,ij->i", table, self.mass)

    def expected(self, loss: Loss, outputs: Outputs) -> Array:
        """Give each row's expected loss."""
        if loss.name == "zero_one" and len(self.support) < len(self.mass):
            return np.maximum(1 - pick(self.mass, outputs.predicted).astype(float), 0)
        return np.concatenate([part._mean(loss.table(said, part.support)) for part, said in self.parts(outputs)])

    def moments(self, loss: Loss, outputs: Outputs) -> tuple[Array, Array]:
        """Give the mean and the variance of each row's loss."""
        if loss.name == "zero_one":
            return (wrong := self.expected(loss, outputs)), wrong * (1 - wrong)
        tables = ((part, loss.table(said, part.support)) for part, said in self.parts(outputs))
        mean, square = np.hstack([(part._mean(table), part._mean(table**2)) for part, table in tables])
        return mean.copy(), np.maximum(square - mean**2, 0)
