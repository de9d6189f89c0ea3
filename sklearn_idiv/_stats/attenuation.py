"""How reliable each column still is, from how far its correlations with the others have weakened."""

import numpy as np

from sklearn_idiv._stats.significance import SIGNIFICANT_Z
from sklearn_idiv._typing import Array

# What it costs, in nats, to claim that a column which kept its distribution carries no information any more.
SUSPICION = 4.0
STEPS = 15


def fit_reliability(
    before: Array, after: Array, curve_index: Array, prior: Array, flagged: Array, noise: float
) -> tuple[Array, float]:
    """Fit Spearman's (1904) attenuation ``after[j, k] = t[j] * t[k] * before[j, k]`` between different columns.

    `before` and `after` are correlations of basis scores, `curve_index` gives each one's column, and `noise` is the
    variance of a correlation. Each t lies between 0 and its `prior`, and falls below that more readily for the
    `flagged`.
    Columns that were shuffled together keep their correlations with each other, so a second fit starts from the best
    split into two blocks, and blames the smaller one. Between equal blocks it blames the one with the first column,
    so give the columns that matter most first.

    Return t, and the gain in log likelihood over the prior.
    """
    member = np.eye(len(prior))[curve_index]
    kept, expected = (member.T @ (before * side) @ member / (2 * noise) for side in (after, before))
    real = expected > 2 * np.outer(member.sum(axis=0), member.sum(axis=0)) + 2
    np.fill_diagonal(real, False)
    kept, expected = kept * real * np.outer(prior, prior), expected * real * np.outer(prior, prior) ** 2
    cost = np.where(flagged, 1 / SUSPICION, SUSPICION)

    blocks = np.array([np.zeros(len(prior), bool), _smaller_block(2 * kept - expected, real.any(axis=1), cost)])
    aparts, found = ~(blocks[:, :, None] & blocks[:, None]), 1.0 - blocks[..., None]
    kept_apart, expected_apart, pull = kept * aparts, expected * aparts, cost[:, None]
    for _ in range(STEPS):
        best = np.maximum(kept_apart @ found + pull, 0) / (expected_apart @ (found * found) + pull)
        found = (found + np.minimum(best, 1)) / 2

    fits = []
    for block, apart, t in zip(blocks, aparts, found[..., 0], strict=True):
        # A loss that is within the noise of the fit is no loss (the garrote of Breiman 1995).
        z_squared = 2 * ((expected * apart) @ t**2) * (1 - t) ** 2
        t = np.where(block | flagged, t, 1 - (1 - t) * np.maximum(1 - SIGNIFICANT_Z**2 / (z_squared + 1e-9), 0))
        pairs = np.where(apart, np.outer(t, t), 1)
        gain = np.sum((1 - pairs**2) * expected - 2 * (1 - pairs) * kept) / 2 - cost @ (1 - t) ** 2
        fits.append((t * prior, float(gain)))
    return max(fits, key=lambda fit: fit[1])


def _smaller_block(affinity: Array, connected: Array, cost: Array) -> Array:
    """Split by the sign of the leading eigenvector, then move single columns while that helps."""
    leading = np.linalg.eigh(affinity)[1][:, -1]
    # Columns that are unrelated to the leading ones have entries of 0, whose signs are rounding errors.
    side = np.where(leading * np.sign(leading[np.abs(leading).argmax()]) < -1e-6, -1.0, 1.0)
    for _ in side:
        agreement = side * (affinity @ side)
        if agreement.min() >= 0:
            break
        side[agreement.argmin()] *= -1
    lead = (side * cost)[connected].sum() or -side[connected.argmax()]
    return connected & (side != np.sign(lead))
