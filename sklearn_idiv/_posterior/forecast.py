"""The drift over time: each labelled batch is a normal observation of theta, which is a Gaussian process."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from sklearn_idiv._explain.weights import TimeCoefficients, drift_coefficients
from sklearn_idiv._posterior.baseline import Baseline
from sklearn_idiv._posterior.posterior import Posterior
from sklearn_idiv._posterior.state import Forecast, State
from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._stats.laplace import Normals, laplace, square_roots
from sklearn_idiv._typing import Array

# A forecast reads this many of the latest labelled batches, so its cost does not grow with the stream.
WINDOW = 12
# The variances of a jump away from the reference, of a random walk, of a trend and of each period's own departure,
# in three kinds of stream: one that stays where it jumped, one that wanders, and one that keeps going.
SHAPES = np.array([[1.0, 0.1, 0.0, 1.0], [1.0, 1.0, 0.1, 0.3], [0.3, 0.3, 1.0, 0.1]])
# Each kind is tried at these logarithms of a factor on the usual size.
STEPS = np.arange(-2.0, 4.0)
# A trend fades over about this many periods.
TREND_PERIODS = 7.0
# A prior this wide keeps the estimate of a term finite where the labels say nothing of it.
WEAK = 40.0
# A claimed change in risk is new once it lies about this many spreads from every labelled batch's claim.
NEW_CLAIM = 1.5


@dataclass(frozen=True)
class Observation:
    """What one batch's labels say about its theta.

    With d for theta less the baseline's mean, their log likelihood is ``value + score @ d - d' information d / 2``.
    """

    time: float  # periods since the reference
    rise: float  # the change in risk that the batch's explanations claimed
    rise_spread: float
    value: float
    score: Array
    information: Array
    extremes: Array

    @classmethod
    def of(cls, posterior: Posterior, time: float, prediction: int = 0) -> Self:
        """Expand the labels' likelihood around its mode. By default it is that under the calibrated outputs."""
        likelihood, (mean, covariance) = posterior.likelihood(prediction), posterior.vague_prior(prediction)
        baseline, targets = posterior.baseline, posterior.labelled.targets
        prior = Normals(mean[None], square_roots(covariance + baseline.shape @ baseline.shape.T)[None])
        mode = laplace(likelihood, prior)[0].means
        ((value,), (gradient,), (information,)), step = likelihood(mode), mode[0] - baseline.mean
        score, extremes = gradient + information @ step, np.array([targets.min(), targets.max()], float)
        return cls(
            time,
            posterior.state.rise,
            posterior.state.rise_spread,
            value - (gradient + score) @ step / 2,
            score,
            information,
            extremes,
        )


def forecast(
    observations: list[Observation],
    state: State,
    time: float,
    baseline: Baseline,
    fitted: TimeCoefficients | None = None,
) -> Forecast:
    """Predict a batch's theta from some earlier batches.

    In units of the drift's usual shape, and turned to the axes of the labels' information, the terms are about
    independent. Each is then a Gaussian process over time (Harvey 1989), averaged over its kind and size.
    """
    fitted = fitted or drift_coefficients(state.outputs.regression).time
    shape = baseline.shape * np.r_[fitted.errors, np.ones(len(baseline.mean) - 1)]
    informations = shape.T @ np.array([one.information for one in observations]) @ shape
    recency = np.exp(np.arange(len(observations)) / 2)
    axes = np.linalg.eigh(np.tensordot(recency, informations, 1))[1]
    basis, informations = shape @ axes, axes.T @ informations @ axes
    # The weak prior is taken out again.
    covariances = np.linalg.inv(informations + np.eye(len(axes)) * (WEAK**-2 + 1e-12 * informations))
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    kept = np.maximum(1 - variances / WEAK**2, 1e-6)
    values = np.einsum("sij,sj->si", covariances, np.array([one.score for one in observations]) @ basis) / kept
    start = np.diag(np.linalg.solve(basis, np.linalg.solve(basis, baseline.covariance).T))

    # Labels speak for this batch as far as their own batch's explanations claimed what this one's do. The reference
    # claimed nothing.
    rises, spreads = np.array([(0, 0), *((one.rise, one.rise_spread) for one in observations)]).T
    likeness = np.exp(
        -(np.minimum(np.abs(rises - state.rise) / (NEW_CLAIM * np.hypot(spreads, state.rise_spread) + TINY), 6) ** 2)
    )
    times = np.array([*(one.time for one in observations), time])
    kernels, log_prior = _kernels(times, fitted)
    noise = np.vstack([variances / kept / likeness[1:, None], np.zeros(len(axes))]).T[:, None, :, None] * np.eye(
        len(times)
    )
    roots = np.linalg.cholesky((kernels + start[:, None, None, None] + noise) * (1 + 1e-10 * np.eye(len(times))))
    innovations = np.linalg.solve(roots[..., :-1, :-1], values.T[:, None, :, None])[..., 0]
    spreads = np.diagonal(roots, axis1=-2, axis2=-1)
    evidence = -np.sum(innovations**2 / 2 + np.log(spreads[..., :-1]), axis=-1)
    # Each term has a kind and a size of its own, and leans on what the other terms show.
    weights = softmax(log_prior + evidence + fitted.pooling * (evidence.mean(axis=0) - evidence / len(axes)), axis=1)
    means = np.sum(roots[..., -1, :-1] * innovations, axis=-1)
    mean = np.sum(weights * means, axis=1)
    # This is the typical variance. The prior's mixture of scales gives the forecast its heavy tails.
    variance = np.exp(np.sum(weights * np.log(spreads[..., -1] ** 2 + (means - mean[:, None]) ** 2), axis=1))

    extremes = np.concatenate([one.extremes for one in observations])
    covariance = basis * variance @ basis.T
    return Forecast(
        baseline.mean + basis @ mean,
        covariance,
        1 - float(likeness.max()),
        np.array([extremes.min(), extremes.max()]),
        len(observations),
    )


def _kernels(times: Array, fitted: TimeCoefficients) -> tuple[Array, Array]:
    """Give the covariance between the batches under each kind and size of stream, and the log prior of each."""
    first, second, lags = times[:, None], times[None], np.abs(times[:, None] - times[None])
    trend = (_integrated(first) + _integrated(second) - _integrated(lags)) / 2
    parts = np.array([np.full(lags.shape, fitted.jump**2), np.minimum(first, second), trend, np.eye(len(times))])
    kinds = np.kron((fitted.size * np.exp(STEPS))[:, None] ** 2, SHAPES)
    log_prior = np.ravel(-((STEPS[:, None] / fitted.range) ** 2) / 2 + np.log([fitted.steady, 1, fitted.trending]))
    return np.tensordot(kinds, parts, 1), log_prior


def _integrated(periods: Array) -> Array:
    """Give the variance of the distance that a fading trend of unit variance covers (Uhlenbeck and Ornstein 1930)."""
    return 2 * TREND_PERIODS * (periods + TREND_PERIODS * np.expm1(-periods / TREND_PERIODS))
