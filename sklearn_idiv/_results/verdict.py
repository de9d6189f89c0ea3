"""The verdict, and the name of the shift."""

import numpy as np

from sklearn_idiv._explain.comparison import SIGNIFICANT, Comparison
from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._posterior.prior import Inference
from sklearn_idiv._typing import Array

VERDICTS = ("applies", "uncertain", "degraded")
# The error rate may rise by this much under tolerance="auto"; other losses, by this share of the reference risk.
AUTO_POINTS, AUTO_SHARE = 0.05, 0.2
# Each guarded class adds two metrics to every result, so only this many are guarded.
MAX_RARE = 5


def auto_tolerance(losses: ReferenceLosses) -> float:
    """Give the default tolerance. For a rare class it is small, so that a model that finds none cannot pass."""
    if losses.loss.name != "zero_one":
        return AUTO_SHARE * losses.risk
    counts = losses.reference.counts
    return min(AUTO_POINTS, max(float(1 - counts.max() / counts.sum()) / 2, AUTO_SHARE * losses.risk))


def rare_classes(counts: Array) -> Array:
    """List the commonest few of the classes whose rows could all go wrong within twice the default tolerance.

    A class is rare only beside others: with half of an equal share, or less.
    """
    shares = counts / counts.sum()
    rare = np.flatnonzero((counts > 0) & (shares < min(2 * AUTO_POINTS, 1 / 2 / np.count_nonzero(counts))))
    return rare[np.argsort(-counts[rare], kind="stable")[:MAX_RARE]]


def name_shift(comparison: Comparison, inference: Inference, verdict: str) -> str:
    """Name the leading explanation, unless no difference stands out from chance."""
    leader = next(iter(inference.weights))
    # A weak column that left its range, and did nothing, is a change that the model ignores.
    ignored = leader == "covariate" and comparison.columns.foreign.max(initial=0) > 1 / 2
    inputs_moved = (comparison.feature_ratio.p_value < SIGNIFICANT and not ignored) or len(comparison.columns.hidden)
    if not (comparison.outputs_moved or inputs_moved or (verdict == "degraded" and leader != "covariate")):
        return "none"
    return leader if leader in ("covariate", "class_mix") else "unfamiliar"


def decide(
    risk: float, interval: tuple[float, float], reference_risk: float, tolerance: float, *, doubtful: bool
) -> str:
    """Give the verdict."""
    limit = reference_risk + tolerance
    if interval[1] <= limit and not doubtful:
        return "applies"
    return "degraded" if risk > limit and interval[0] > reference_risk else "uncertain"
