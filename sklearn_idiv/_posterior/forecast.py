"""How far a batch's risk will be from what its outputs suggest, given how far earlier batches' risks were."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sklearn_idiv._typing import Array

# The variances of a jump away from the reference, of a random walk, of a trend and of each period's own departure,
# in three kinds of stream: one that stays where it jumped, one that wanders, and one that keeps going.
SHAPES = np.array([[1.0, 0.1, 0.0, 1.0], [1.0, 1.0, 0.1, 0.3], [0.3, 0.3, 1.0, 0.1]])
# Each kind is tried at these many steps from the usual size, which have a normal prior.
STEPS = np.arange(-3, 3)
# A trend fades over about this many periods.
TREND_PERIODS = 7.0


@dataclass(frozen=True)
class History:
    """Labelled batches, and last the batch in question. Each array has shape (..., batches).

    Risks are on the square-root scale, in standard deviations of one row's loss, so one fit serves every loss.
    """

    times: Array  # periods since the reference
    residuals: Array  # the labels' risk less the calibrated outputs'; the last is not read
    noise: Array  # the variance that the number of rows and labels gives it
    claims: Array  # the label-free estimate less the calibrated outputs'
    moves: Array  # the calibrated outputs' risk less the reference's
    refits: Array  # the risk under a calibration refitted on recent labels, less the same


@dataclass(frozen=True)
class Filter:
    """A Gaussian process over the periods (Harvey 1989), averaged over its shape and size by their likelihood."""

    log_size: float
    log_step: float
    log_jump: float
    steady: float  # with `trending`, the log odds of the first and last shape against the second
    trending: float
    claim: float  # the share of a label-free claim that comes true, and the log of its spread
    log_claim_spread: float
    log_move_spread: float
    refit: float

    def predict(self, history: History) -> tuple[Array, Array]:
        """Give the mean and the standard deviation of the last residual."""
        first, second = history.times[..., :, None], history.times[..., None, :]
        lags = np.abs(first - second)
        trend = (_travel(first) + _travel(second) - _travel(lags)) / 2
        parts = np.stack([np.full(lags.shape, np.exp(self.log_jump)), np.minimum(first, second), trend, lags == 0], -3)
        sizes = np.exp(2 * (self.log_size + STEPS * np.exp(self.log_step)))
        shared = history.noise[..., None] * np.eye(lags.shape[-1])
        for values, log_spread in ((history.claims, self.log_claim_spread), (history.moves, self.log_move_spread)):
            shared = shared + np.exp(2 * log_spread) * values[..., :, None] * values[..., None, :]
        shaped = np.einsum("mk,...kij->...mij", np.kron(sizes[:, None], SHAPES), parts)
        roots = np.linalg.cholesky((shaped + shared[..., None, :, :]) * (1 + 1e-10 * np.eye(lags.shape[-1])))

        expected = self.claim * history.claims + self.refit * (history.refits - history.refits[..., -2:-1])
        gaps, errors = history.residuals - expected, np.zeros(roots.shape[:-1])
        for k in range(lags.shape[-1] - 1):  # each period's surprise, given those before it
            errors[..., k] = (gaps[..., None, k] - np.sum(roots[..., k, :] * errors, axis=-1)) / roots[..., k, k]
        spreads = np.diagonal(roots, axis1=-2, axis2=-1)
        prior = np.ravel(-(STEPS[:, None] ** 2) / 3 + [self.steady, 0, self.trending])
        weights = softmax(prior - np.sum(errors**2, axis=-1) / 2 - np.log(spreads[..., :-1]).sum(axis=-1), axis=-1)
        means = np.sum(roots[..., -1, :] * errors, axis=-1)
        mean = np.sum(weights * means, axis=-1)
        variance = np.sum(weights * (spreads[..., -1] ** 2 + (means - mean[..., None]) ** 2), axis=-1)
        return expected[..., -1] + mean, np.sqrt(variance)


# For classifiers and for regressors. `benchmarks/fitting/stream.py` fits them to real series.
FILTERS = (
    Filter(-3.43, -0.09, 0.96, -0.44, 0.68, 0.2, -2.09, -1.02, 0.83),
    Filter(-3.17, 0.15, 0.99, -0.58, 0.97, 0.24, -2.04, -1.06, 2.13),
)


def _travel(periods: Array) -> Array:
    """Give the variance of the distance that a fading trend of unit variance covers (Uhlenbeck and Ornstein 1930)."""
    return 2 * TREND_PERIODS * (periods + TREND_PERIODS * np.expm1(-periods / TREND_PERIODS))
