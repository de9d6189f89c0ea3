"""The drift: how the batch's targets depart from a predictive distribution, as a few numbers with a prior."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, softmax

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._model.losses import Loss
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._typing import Array

# The prior is a mixture of normals with these spreads and weights. A last one, as wide as any term may be, lets
# labels overrule it quickly.
SCALES, SCALE_WEIGHTS = np.array([0.7, 2.0, 6.0]), np.array([0.8, 0.17, 0.025, 0.005])
WIDEST = 3.0
# Rows fall into this many groups by their outputs.
BINS = 5
NEWTON_STEPS = 12


@dataclass(frozen=True)
class Posterior:
    """A mixture of normals over the drift's terms."""

    weights: Array
    means: Array  # (components, terms)
    roots: Array  # (components, terms, terms); each times its transpose is a covariance

    @property
    def mean(self) -> Array:
        """The expected drift."""
        return self.weights @ self.means

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draw drifts, as departures from the mean. A Latin hypercube keeps a few hundred of them steady."""
        levels = rng.permuted(np.tile((np.arange(count) + 0.5) / count, (self.means.shape[1] + 1, 1)), axis=1).T
        component = np.searchsorted(np.cumsum(self.weights)[:-1], levels[:, 0])
        return self.means[component] - self.mean + np.einsum("dij,dj->di", self.roots[component], ndtri(levels[:, 1:]))


# For a drift: the labels' log likelihood, its gradient, and their information.
Likelihood = Callable[[Array], tuple[float, Array, Array]]


def laplace(likelihood: Likelihood, spreads: Array) -> Posterior:
    """Fit a normal to the posterior under each of the prior's components (Tierney and Kadane 1986).

    `spreads` has shape (components, terms).
    """
    drift, means, roots, evidence = np.zeros(spreads.shape[1]), [], [], []
    value, gradient, information = likelihood(drift)

    def curvature() -> Array:
        # Terms can repeat each other exactly, and a wide prior is then lost to rounding.
        return information + np.diag(precision + 1e-10 * np.diag(information))

    for precision in 1 / spreads**2:
        for _ in range(NEWTON_STEPS):
            slope = gradient - precision * drift
            step = np.linalg.solve(curvature(), slope)
            if slope @ step < 1e-3:
                break
            before = value - precision @ drift**2 / 2
            while (found := likelihood(drift + step))[0] - precision @ (drift + step) ** 2 / 2 < before - 1e-9:
                step /= 2
            drift, (value, gradient, information) = drift + step, found
        root = np.linalg.inv(np.linalg.cholesky(curvature())).T
        evidence.append(value - precision @ drift**2 / 2 + np.log(np.diag(root) * np.sqrt(precision)).sum())
        means.append(drift)
        roots.append(root)
    return Posterior(softmax(np.log(SCALE_WEIGHTS) + evidence), np.array(means), np.array(roots))


def equal_bins(values: Array, sizes: Array, strata: Array) -> Array:
    """Cut each stratum into up to `BINS` groups by `values`, with equal total `sizes`. Equal values stay together."""
    groups = np.zeros(len(values), np.intp)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        ordered = rows[np.argsort(values[rows])]
        totals = np.cumsum(sizes[ordered])
        edges = values[ordered[np.searchsorted(totals, totals[-1] * np.arange(1, BINS) / BINS)]]
        groups[rows] = BINS * stratum + np.searchsorted(edges, values[rows])
    return np.unique(groups, return_inverse=True)[1]


@dataclass(frozen=True)
class Drift(ABC):
    """The ways in which some rows' targets can depart from their predictive distribution.

    The last terms each raise the errors of one of the `groups`.
    """

    predictive: Predictive
    outputs: Outputs

    @property
    @abstractmethod
    def groups(self) -> Array:
        """A number for each row, shared by rows with like outputs."""

    @abstractmethod
    def effects(self, loss: Loss) -> Array:
        """Give the derivative of the risk by each term."""

    @abstractmethod
    def size(self, loss: Loss, spread: float) -> float:
        """Give the size of the drift under which the risk has this standard deviation."""

    @abstractmethod
    def update(self, size: float, rows: Array, targets: Array, weights: Array) -> list[Posterior]:
        """Give the posterior of each block of terms. Weights below 1 let a label count for less."""

    @abstractmethod
    def moved(self, predictive: Predictive, drifts: Array, rows: Array) -> Predictive:
        """Apply `drifts` of shape (..., terms) to the `predictive` of `rows`, which gains their leading axes."""


def prior_spreads(size: float, spreads: Array, widest: float = WIDEST) -> Array:
    """Give the terms' spreads under each of the prior's components."""
    return np.vstack([np.minimum(size * np.outer(SCALES, spreads), WIDEST), widest * spreads / spreads.max()])
