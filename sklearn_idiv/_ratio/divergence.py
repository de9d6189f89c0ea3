"""I-Div: the exact likelihood ratio, the statistic and the sampling term of its bound."""

from typing import Any

import numpy as np

from sklearn_idiv._inputs.parameters import check_between
from sklearn_idiv._typing import Array


def likelihood_ratio(r: Any, gamma: float = 1.0) -> Array:
    """Solve I-Div's problem for the likelihood ratio v exactly.

    It minimises ``mean(v + gamma / 2 * (r v - 1)^2)`` subject to ``mean(r v) = 1`` and ``v >= 0``. The solution is
    ``r v = max(0, c - 1 / (gamma r))``, a projection onto the simplex. That product is capped and often 0, so it is
    not an importance weight.

    Parameters
    ----------
    r : array-like of shape (n_rows,)
        Positive density ratios, batch over reference, at the reference rows.
    gamma : float, default=1.0
        How strongly ``r v`` is held near 1.

    Returns
    -------
    ndarray of shape (n_rows,)
        The likelihood ratio of each row.

    Examples
    --------
    >>> likelihood_ratio([0.5, 2.0]).tolist()
    [0.5, 0.875]
    """
    check_between("gamma", gamma)
    ratio = np.asarray(r, dtype=float)
    if ratio.ndim != 1 or not len(ratio) or not np.all(np.isfinite(ratio) & (ratio > 0)):
        raise ValueError("r must be a non-empty vector of positive, finite density ratios.")
    cost = 1 / (gamma * ratio)
    cost -= cost.min()  # c absorbs the offset, and tiny ratios keep their precision
    ordered = np.sort(cost)
    levels = (len(cost) + np.cumsum(ordered)) / np.arange(1, len(cost) + 1)
    return np.asarray(np.maximum(levels.min() - cost, 0) / ratio)


def i_divergence(rv: Array, losses: Array) -> float:
    """Return ``mean(|r v - 1| * loss)`` over the reference."""
    return float(np.mean(np.abs(rv - 1) * losses))


def error_bound(rv: Array, loss_range: float, confidence: float) -> float:
    """Return Hoeffding's bound on the sampling error of `i_divergence`."""
    return float(loss_range * np.sqrt(np.log(2 / (1 - confidence)) * np.sum((rv - 1) ** 2) / 2) / len(rv))
