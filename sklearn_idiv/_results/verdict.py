"""The verdict on one figure, and the default limits."""

import numpy as np

from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._typing import Array

VERDICTS = ("applies", "uncertain", "degraded")
# From this chance of harm, the verdict is "degraded".
DEGRADED_CHANCE = 0.8
# Among several segments, what that lacks from 1 is shared between them (Bonferroni's rule), down to what the draws and
# the least weight of an explanation can resolve.
SUREST_CHANCE = 0.97
# A regressor's tolerance is at least the loss of missing by this share of the targets' range, which is rounding.
ROUNDING = 1e-6
# The error rate may rise by this much under tolerance="auto"; other losses, by this share of the reference risk.
AUTO_POINTS, AUTO_SHARE = 0.05, 0.2
# Each guarded class adds two metrics to every result, so only this many are guarded.
MAX_RARE = 5


def decide(chance: float, confidence: float, among: int, *, doubtful: bool) -> str:
    """Give the verdict that follows from the chance of harm. For "applies", it must fit in one tail of the interval."""
    if chance <= (1 - confidence) / 2 and not doubtful:
        return "applies"
    return "degraded" if chance >= min(1 - (1 - DEGRADED_CHANCE) / among, SUREST_CHANCE) else "uncertain"


def auto_tolerance(losses: ReferenceLosses, risk: float) -> float:
    """Give the default tolerance on the reference, or on a part of it with this `risk`.

    For a rare class it is small, so that a model that finds none cannot pass.
    """
    if (sample := losses.source.sample).outputs.regression:
        targets = sample.targets[:1] + np.array([[0, ROUNDING * np.ptp(losses.reference.bounds)]])
        rounding = np.ptp(losses.loss.table(Outputs(targets[:, :1], targets[:, 0]), targets))
        return max(AUTO_SHARE * risk, float(rounding))
    if losses.loss.name != "zero_one":
        return AUTO_SHARE * risk
    counts = losses.reference.counts
    return min(AUTO_POINTS, max(float(1 - counts.max() / counts.sum()) / 2, AUTO_SHARE * losses.risk))


def rare_classes(counts: Array) -> Array:
    """List the commonest few of the classes whose rows could all go wrong within twice the default tolerance.

    A class is rare only beside others: with half of an equal share, or less.
    """
    shares = counts / counts.sum()
    rare = np.flatnonzero((counts > 0) & (shares < min(2 * AUTO_POINTS, 1 / 2 / np.count_nonzero(counts))))
    return rare[np.argsort(-counts[rare], kind="stable")[:MAX_RARE]]
