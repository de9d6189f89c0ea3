"""Signs that a model was trained on the rows that are meant to test it.

A flexible model is a sum of smooth curves plus a rough part. On its training rows the rough part has followed the
labels' noise, so it predicts them better than the smooth part does, and it is larger than on fresh rows.
"""

import numpy as np

from sklearn_idiv._stats.arrays import TINY, row_sums
from sklearn_idiv._stats.significance import JITTER
from sklearn_idiv._typing import Array


def rough_part(signal: Array, basis_scores: Array) -> Array:
    """Give what is left of a signal of shape (rows, outputs) after least squares on the columns' basis scores."""
    signal, basis_scores = signal - signal.mean(axis=0), basis_scores - basis_scores.mean(axis=0, dtype=float)
    gram = basis_scores.T @ basis_scores + JITTER * np.eye(basis_scores.shape[1])
    return signal - basis_scores @ np.linalg.solve(gram, basis_scores.T @ signal)


def score_z(rough: Array, signal: Array, residuals: Array, proba: Array | None = None) -> float:
    """Test whether `rough` deserves a larger slope than the rest of `signal`, by the score test of Rao (1948).

    `residuals` are the targets less their expectations. `proba` is given for a classifier, whose signal is logits.
    """

    def information(first: Array, second: Array) -> float:
        if proba is None:
            return float(np.sum(first * second))
        return float(np.sum(proba * first * second) - row_sums(proba * first) @ row_sums(proba * second))

    signal = signal - signal.mean(axis=0)
    scores = row_sums(residuals * (rough - signal * information(rough, signal) / (information(signal, signal) + 1e-12)))
    return float(scores.sum() / np.sqrt(scores @ scores + TINY))


def shrinkage_z(before: Array, after: Array) -> float:
    """Test whether rough parts are smaller on average `after` than `before` (Welch 1947)."""
    sizes = [np.sqrt(row_sums(part**2)) for part in (before, after)]
    return float((sizes[0].mean() - sizes[1].mean()) / np.sqrt(sum(size.var() / len(size) for size in sizes) + 1e-12))
