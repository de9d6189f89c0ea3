"""Rows of an embedding as directions, and a second opinion on their classes from the nearest labelled ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_idiv._typing import Array

# scikit-learn's default number of neighbours.
NEIGHBOURS = 5
# This share of the mean spread is added to each coordinate's, so that a nearly dead one does not outweigh the rest.
SPREAD_FLOOR = 0.3
# Wider embeddings keep this many of their coordinates, those that vary most: a covariance costs the cube of it.
MAX_COORDINATES = 512


@dataclass(frozen=True)
class Normaliser:
    """Standardises an embedding's coordinates, and then gives every row the same length."""

    columns: Array
    centre: Array
    scale: Array

    @classmethod
    def learn(cls, values: Array) -> Self:
        """Measure values of shape (rows, coordinates). A missing value counts as 0."""
        values = np.nan_to_num(values)
        centre, spread = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        columns = np.sort(np.argsort(-spread, kind="stable")[:MAX_COORDINATES])
        return cls(columns, centre[columns], spread[columns] + SPREAD_FLOOR * spread.mean() + 1e-12)

    def __call__(self, values: Array) -> Array:
        """Give rows whose coordinates have a mean square of 1."""
        values = (np.nan_to_num(values[:, self.columns], copy=False) - self.centre) / self.scale
        return (values / np.sqrt(np.mean(values**2, axis=1, keepdims=True) + 1e-12)).astype(np.float32)


def agreement(rows: Array, predicted: Array, known: Array, labels: Array, barred: Array | bool = False) -> Array:
    """Give the share of each row's nearest `known` rows whose label is its predicted class (Cover and Hart 1967).

    All rows have one length. `barred`, of shape (rows, known rows), marks the pairs that may not be neighbours.
    """
    count = min(NEIGHBOURS, len(labels))
    nearest = np.argpartition(np.where(barred, np.inf, -rows @ known.T), count - 1, axis=1)[:, :count]
    return np.mean(labels[nearest] == predicted[:, None], axis=1)
