"""A regressor's drift: a move of the targets, and a change in their spread."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._model.losses import Loss
from sklearn_idiv._posterior.drift import WIDEST, Drift, Posterior, equal_bins, laplace, prior_spreads
from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._typing import Array

# The prior spreads of the terms, against that of the log of the residuals' spread. A real shift moves the
# targets more than it spreads them, and does both to most rows alike.
MOVE, SLOPE, LOCAL = 1.0, 0.75, 0.3
# A row's spread is at least this share of the mean, since candidates at the end of the labels' range have none.
LEAST_SPREAD = 0.2
# The predictive distribution's own variance counts as this many labels.
PRIOR_LABELS = 5


@dataclass(frozen=True)
class ValueDrift(Drift):
    """The terms are three moves, then the log of the spread, and that in each group.

    The moves are the same for every row, in proportion to a row's own spread, and along the prediction. Both
    blocks are fitted by quasi-likelihood (Wedderburn 1974), which assumes nothing about the residuals' shape.
    """

    @cached_property
    def groups(self) -> Array:
        """Rows with like predictions."""
        predicted = self.outputs.predicted
        return equal_bins(predicted, np.ones(len(predicted)), np.zeros(len(predicted), np.intp))

    @cached_property
    def _centres(self) -> Array:
        return self.predictive.support @ self.predictive.mass[0]

    @cached_property
    def _units(self) -> Array:
        """Each row's mean absolute deviation."""
        deviations = np.abs(self.predictive.support - self._centres[:, None]) @ self.predictive.mass[0]
        return np.maximum(deviations, LEAST_SPREAD * deviations.mean() + 1e-9 * np.abs(self._centres).max() + 1e-100)

    @cached_property
    def _moves(self) -> Array:
        """What one unit of each move adds to each row's target. Wild predictions stop at three standard deviations."""
        predicted, usual = self.outputs.predicted, self._units.mean()
        places = ((predicted - predicted.mean()) / (predicted.std() + TINY)).clip(-3, 3)
        return np.c_[np.full(len(places), usual), self._units, usual * places]

    def effects(self, loss: Loss) -> Array:
        """Give the derivative of the risk by the log of the spread, and 0 for the other terms."""
        step, drift = 0.1, np.zeros(5 + self.groups.max())
        drift[3] = step
        wider = self.moved(replace(self.predictive, bounds=(-np.inf, np.inf)), drift, np.arange(len(self.outputs)))
        risks = [one.expected(loss, self.outputs).mean() for one in (wider, self.predictive)]
        return drift * (risks[0] - risks[1]) / step**2

    def size(self, loss: Loss, spread: float) -> float:
        """Give the size of the drift under which the risk has this standard deviation."""
        # A risk that comes from a bias hardly follows the spread, and follows a move instead.
        risk = self.predictive.expected(loss, self.outputs).mean()
        return float(spread / max(self.effects(loss)[3], risk / 2, TINY))

    def update(self, size: float, rows: Array, targets: Array, weights: Array) -> list[Posterior]:
        """Give the posterior of the move, and then that of the spread around it."""
        residuals, design = (
            (targets - self._centres[rows]) / self._units[rows],
            self._moves[rows] / self._units[rows, None],
        )
        usual = np.mean(((self.predictive.support - self._centres[:, None]) / self._units[:, None]) ** 2, axis=0)
        usual = max(
            float(usual @ self.predictive.mass[0]), np.pi / 2
        )  # a normal variable's is the least that is likely

        def pooled(values: Array, prior: float) -> float:
            mean = weights @ values / (weights.sum() + TINY)
            return float(weights @ (values - mean) ** 2 + PRIOR_LABELS * prior) / (weights.sum() + PRIOR_LABELS)

        precisions = weights / max(pooled(residuals, usual), usual / 2)

        def of_move(drift: Array) -> tuple[float, Array, Array]:
            left = residuals - design @ drift
            return -float(precisions @ left**2) / 2, design.T @ (precisions * left), design.T * precisions @ design

        move = laplace(
            of_move, prior_spreads(size, np.array([MOVE, MOVE, SLOPE]), np.abs(residuals).max(initial=WIDEST))
        )
        sizes = np.abs(residuals - design @ move.mean)
        member = np.c_[np.ones(len(rows)), self.groups[rows, None] == np.arange(self.groups.max() + 1)]
        shapes = weights / max(pooled(sizes / (sizes.sum() / max(len(rows), 1) + TINY), usual - 1), (usual - 1) / 2)

        def of_spread(drift: Array) -> tuple[float, Array, Array]:
            logs = (member @ drift).clip(-50, 50)
            ratios = sizes * np.exp(-logs)
            return (
                -float(shapes @ (ratios + logs)),
                member.T @ (shapes * (ratios - 1)),
                member.T * (shapes * ratios) @ member,
            )

        return [move, laplace(of_spread, prior_spreads(size, np.r_[1, np.full(member.shape[1] - 1, LOCAL)]))]

    def moved(self, predictive: Predictive, drifts: Array, rows: Array) -> Predictive:
        """Move and stretch the candidates."""
        centres = (predictive.support @ predictive.mass[0])[:, None]
        moves = drifts[..., :3] @ self._moves[rows].T
        factors = np.exp(drifts[..., 3:4] + drifts[..., 4 + self.groups[rows]])
        support = centres + moves[..., None] + factors[..., None] * (predictive.support - centres)
        return replace(predictive, support=support.clip(*predictive.bounds, out=support))
