"""Calibrating a classifier's logits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from sklearn_idiv._stats.arrays import centre_rows, chunks, pick, row_sums
from sklearn_idiv._stats.survey import information_weights
from sklearn_idiv._typing import Array

# The precision of a weak prior on the slopes, which keeps them finite when the reference has no errors.
SLOPE_PRECISION = 0.05


@dataclass(frozen=True)
class ClassCalibration:
    """Bias-corrected temperature scaling (Alexandari, Kundaje and Shrikumar 2020), with a saturating second term.

    Centred logits u, in units of their mean size, become ``slopes[0] * u + slopes[1] * arcsinh(2 u) + bias``.
    """

    unit: float
    slopes: Array
    bias: Array

    @classmethod
    def learn(cls, logits: Array, targets: Array, weights: Array | None = None) -> Self:
        """Maximise the weighted likelihood of `targets` under centred `logits` of shape (rows, classes).

        The biases have a standard normal prior. A class with no row is left out of the likelihood and keeps a bias
        of 0: that the sample lacks it does not make the model wrong about it.
        """
        unit, bias = float(np.abs(logits).mean()) or 1.0, np.zeros(logits.shape[1])
        weights = np.ones(len(targets)) if weights is None else weights
        weights = information_weights(weights, (1 - np.bincount(targets, weights)[targets] / weights.sum()) ** 2)
        present = np.unique(targets) if np.ptp(targets) else np.arange(len(bias))
        scaled = (logits if len(present) == len(bias) else logits[:, present]) / unit
        bent, places = np.arcsinh(2 * scaled), np.searchsorted(present, targets)
        counts = np.bincount(places, weights, len(present))
        observed = np.r_[pick(scaled, places) @ weights, pick(bent, places) @ weights, counts]
        precision = np.r_[SLOPE_PRECISION, SLOPE_PRECISION, np.ones(len(present))]
        # In these units a rare class's bias bends the objective about as much as a slope, so the search is short.
        sizes = np.r_[1, 1, np.sqrt(weights.sum() / 2 / (counts + 1)).clip(1)]

        def objective(point: Array) -> tuple[float, Array]:
            parameters, total, expected = point * sizes, 0.0, np.zeros(len(point))
            narrow = parameters.astype(scaled.dtype)
            for rows in chunks(*scaled.shape):
                table = narrow[0] * scaled[rows]
                table += narrow[1] * bent[rows]
                table += narrow[2:]
                top = table.max(axis=1)
                table -= top[:, None]
                inverse = 1 / row_sums(np.exp(table, out=table))
                total += (top - np.log(inverse)) @ weights[rows]
                inverse *= weights[rows]
                expected[:2] += [np.einsum("ij,ij->i", table, term[rows]) @ inverse for term in (scaled, bent)]
                expected[2:] += inverse @ table
            value = total - parameters @ observed + precision @ parameters**2 / 2
            return value / weights.sum(), (expected - observed + precision * parameters) * sizes / weights.sum()

        start, bounds = np.r_[1, np.zeros(len(present) + 1)], [(0, None)] * 2 + [(None, None)] * len(present)
        options = {"maxiter": 40, "ftol": max(1e-7, 100 * float(np.finfo(scaled.dtype).eps))}
        best = sizes * minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        bias[present] = best[2:]
        return cls(unit, best[:2], bias)

    def __call__(self, logits: Array, out: Array | None = None) -> Array:
        """Turn the model's centred logits into calibrated, centred ones. `out` may be the logits themselves."""
        fitted = np.empty_like(logits) if out is None else out
        (slope, bend), bias = self.slopes.tolist(), self.bias.astype(logits.dtype)
        for rows in chunks(*logits.shape):
            part = slope / self.unit * logits[rows]
            part += bias
            if bend:
                part += bend * np.arcsinh(2 / self.unit * logits[rows])
            centre_rows(part, out=fitted[rows])
        return fitted
