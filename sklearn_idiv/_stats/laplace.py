"""Laplace's approximation of a posterior, under many normal priors at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sklearn_idiv._typing import Array

# For parameters of shape (priors, terms): the log likelihoods, their gradients and their information matrices.
Likelihood = Callable[[Array], tuple[Array, Array, Array]]

# Newton's method stops once a step would gain less than this many nats, or after this many tries.
LEAST_GAIN, MOST_STEPS = 1e-3, 60


@dataclass(frozen=True)
class Normals:
    """Some normal distributions. Each root times its transpose is a covariance, which may be singular."""

    means: Array  # (distributions, terms)
    roots: Array  # (distributions, terms, terms)


def square_roots(covariances: Array) -> Array:
    """Give the symmetric roots of covariances of shape (..., terms, terms)."""
    scales = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))[..., None] + 1e-100
    values, vectors = np.linalg.eigh(covariances / scales / scales.swapaxes(-1, -2))
    return scales * (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.swapaxes(-1, -2)


def laplace(likelihood: Likelihood, priors: Normals) -> tuple[Normals, Array]:
    """Give each prior's posterior, and the log of its marginal likelihood (Tierney and Kadane 1986).

    With ``theta = mean + root u``, every prior is standard normal in u. The posterior is the normal at the mode of
    ``f(u) = log likelihood - |u|^2 / 2`` with the precision ``H = I + root' information root``, and the marginal
    likelihood is ``exp(f) / sqrt(det H)`` there.
    """
    count, terms = priors.means.shape

    def at(which: Array, u: Array) -> tuple[Array, Array, Array]:
        roots = priors.roots[which]
        value, gradient, information = likelihood(priors.means[which] + np.einsum("pij,pj->pi", roots, u))
        precision = roots.swapaxes(1, 2) @ information @ roots
        # Terms can repeat each other exactly, and a wide prior is then lost to rounding.
        precision += np.eye(terms) * (1 + 1e-10 * precision)
        return value - np.sum(u**2, axis=1) / 2, np.einsum("pij,pi->pj", roots, gradient) - u, precision

    modes, lengths = np.zeros((count, terms)), np.ones(count)
    values, slopes, precisions = at(np.arange(count), modes)
    for _ in range(MOST_STEPS):
        steps = lengths[:, None] * np.linalg.solve(precisions, slopes[..., None])[..., 0]
        if not len(moving := np.flatnonzero(np.sum(steps * slopes, axis=1) > LEAST_GAIN)):
            break
        found = at(moving, modes[moving] + steps[moving])
        better = found[0] > values[moving]
        kept = moving[better]
        modes[kept] += steps[kept]
        values[kept], slopes[kept], precisions[kept] = (part[better] for part in found)
        lengths[moving] = np.where(better, np.minimum(2 * lengths[moving], 1), lengths[moving] / 4)
    factors = np.linalg.cholesky(precisions)
    means = priors.means + np.einsum("pij,pj->pi", priors.roots, modes)
    roots = np.linalg.solve(factors, priors.roots.swapaxes(1, 2)).swapaxes(1, 2)
    return Normals(means, roots), values - np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
