"""The distribution of a regressor's targets around its predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._typing import Array

# A distribution is held as its means between these quantiles; the narrow outer strata keep the tails.
STRATA = np.array([0, 0.02, 0.1, 0.28, 0.5, 0.72, 0.9, 0.98, 1])
MASS = np.diff(STRATA)
NORMAL_NODES = -np.diff(np.exp(-(ndtri(STRATA) ** 2) / 2)) / np.sqrt(2 * np.pi) / MASS
# A local estimate from this many rows is worth as much as the overall one.
PRIOR_ROWS = 100


def stratum_means(values: Array, levels: Array = STRATA, weights: Array | None = None) -> Array:
    """Average the values between successive quantiles, splitting a value that straddles two."""
    order = np.argsort(values)
    shares = np.full(len(values), 1 / len(values)) if weights is None else weights[order] / weights.sum()
    totals = np.r_[0, np.cumsum(shares * values[order])]
    return np.diff(np.interp(levels, np.r_[0, np.cumsum(shares)], totals)) / np.diff(levels)


@dataclass(frozen=True)
class ResidualModel:
    """The location-scale model ``y = p + spread(p) * (x a + exp(tanh(x b)) * z)``.

    Here p is the prediction and x the features. The spread and the distribution of z are estimated in bins of p and
    interpolated between them, so skewed and bounded targets keep their shape. a and b are ridge regressions.
    """

    knots: Array
    spreads: Array
    effects: Array  # a and b, with shape (features, 2)
    nodes: Array  # z's stratum means, with shape (knots, strata)

    @classmethod
    def learn(cls, predicted: Array, targets: Array, features: Array) -> Self:
        """Fit the residuals, given standardised features of shape (rows, features)."""
        count = max(int(min(len(targets) / PRIOR_ROWS, np.sqrt(len(targets)) / 2)), 1)
        edges = np.quantile(predicted, np.arange(1, count) / count)
        _, bins, sizes = np.unique(np.searchsorted(edges, predicted), return_inverse=True, return_counts=True)
        knots, errors = np.bincount(bins, predicted) / sizes, targets - predicted
        spreads = (np.bincount(bins, np.abs(errors)) + np.abs(errors).mean()) / (sizes + 1) + TINY
        errors = errors / np.interp(predicted, knots, spreads)
        gram = features.T @ features + PRIOR_ROWS * np.eye(features.shape[1])
        location = np.linalg.solve(gram, features.T @ errors)
        errors = errors - features @ location
        scale = np.linalg.solve(gram, features.T @ (np.abs(errors) - np.abs(errors).mean()))
        errors = errors / np.exp(np.tanh(features @ scale))
        nodes = np.array([stratum_means(part) for part in np.split(errors[np.argsort(bins)], np.cumsum(sizes)[:-1])])
        return cls(knots, spreads, np.c_[location, scale], nodes)

    def candidates(self, predicted: Array, features: Array | None = None, variance: float = 0.0) -> Array:
        """Give targets of shape (rows, strata), with probabilities `MASS`.

        `variance` is that of normal noise in the predictions themselves.
        """
        nodes = np.array([np.interp(predicted, self.knots, column) for column in self.nodes.T])
        if features is not None:
            location, scale = self.effects.T.astype(features.dtype) @ features.T
            nodes = location + np.exp(np.tanh(scale)) * nodes
        nodes *= np.interp(predicted, self.knots, self.spreads)
        if variance:
            # Each shape counts by its share of the combined spread, which is exact when both are normal.
            centre = MASS @ nodes
            own = MASS @ np.abs(nodes - centre) * np.sqrt(np.pi / 2)
            nodes = centre + (own * (nodes - centre) + variance * NORMAL_NODES[:, None]) / np.sqrt(own**2 + variance)
        return (nodes + predicted).T
