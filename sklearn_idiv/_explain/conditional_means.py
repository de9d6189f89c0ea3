"""Telling a segment from a fault. In a segment the other columns move with the odd one; in a fault they stay put."""

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.explanation import Statistics
from sklearn_idiv._stats.arrays import column_means
from sklearn_idiv._stats.significance import effective_rows, mean_test, regularised
from sklearn_idiv._stats.weighting import moments
from sklearn_idiv._typing import Array


def conditional_mean_test(comparison: Comparison, flagged: Array) -> Statistics:
    """Test two accounts of the other columns' means: that they stayed, and that rows were chosen by the odd column."""
    reference, curve_index, histograms = (
        comparison.reference,
        comparison.reference.curve_index,
        comparison.reference.histograms,
    )
    odd = int(np.argmax(comparison.columns.moves[1][reference.columns]))
    index, others = reference.columns[odd], ~flagged[curve_index] & (curve_index != odd)
    ratio = comparison.columns.bin_shares[index] / (histograms.shares[index] + 1 / len(reference.view))
    weights = ratio[histograms.bins(index, reference.view.sample.features[:, index])] + 1e-6

    # Choosing the middle of the odd column leaves the others' means alone, but narrows their prediction of it.
    covariance = reference.basis_moments.covariance[others]
    slopes = np.linalg.solve(regularised(covariance[:, others]), covariance[:, np.argmax(curve_index == odd)])
    slopes = (slopes / np.sqrt(slopes @ covariance[:, others] @ slopes + 1e-12)).astype(np.float32)
    before, after = (side.basis_scores[:, others] for side in (reference.view, comparison.batch))
    before, after = (np.vstack([side.T, np.abs(side @ slopes)]).T for side in (before, after))

    plain, chosen, noise = moments(before), moments(before, weights), comparison.mean_variance(weights)
    move, expected = column_means(after) - plain.mean, chosen.mean - plain.mean
    stay_z, stay = mean_test(move, plain.covariance, comparison.mean_variance())
    follow_z, follow = mean_test(move - expected, (plain.covariance + chosen.covariance) / 2, noise)
    direction = np.linalg.solve(regularised(plain.covariance), expected)
    by_chance = len(move) * (1 / effective_rows(weights) - 1 / len(weights))
    return {
        "others_stay_z": stay_z,
        "others_move": stay / len(move),
        "others_follow_z": follow_z,
        "others_follow_misfit": follow / len(move),
        # The log likelihood ratio of following against staying.
        "company": (direction @ move - max(direction @ expected - by_chance, 0) / 2) / noise,
        "odd_constant": np.count_nonzero(comparison.columns.bin_shares[index]) == 1,
    }
