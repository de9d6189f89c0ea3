"""Explanation: other rows, with much the same relation between the inputs and the target."""

from collections.abc import Iterator

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.explanation import Explanation, Statistics
from sklearn_idiv._stats.arrays import quantile
from sklearn_idiv._stats.significance import JITTER, SIGNIFICANT_Z, log_ratio, mean_test, unexplained_by_few
from sklearn_idiv._typing import Array

# Rows are seldom chosen by more traits than this.
TRAITS = 4


def explain(comparison: Comparison) -> Iterator[Explanation]:
    """Believe the calibrated outputs, and weight the reference by the density ratio (Shimodaira 2000).

    The forms differ in how far the relation may have drifted: nothing changed; rows were selected from the same
    population; or the population itself moved.
    """
    reference, columns = comparison.reference, comparison.columns
    weights = np.exp(comparison.feature_ratio.fit.on_reference)
    statistics, fits = (
        _outputs(comparison) | _features(comparison) | _columns(comparison),
        columns.rescaled_within_range,
    )
    possible = columns.foreign_where_relevant < 1 / 2  # no choice among the reference's rows gives foreign values
    yield Explanation("covariate/selection", reference.calibrated, statistics, weights, fits=fits, possible=possible)
    yield Explanation("covariate/drift", reference.calibrated, weights=weights)
    yield Explanation("covariate/none", reference.typical, possible=possible)


def _outputs(comparison: Comparison) -> Statistics:
    """Say how far the outputs moved, and whether the reference has rows where the batch does."""
    before, after, width = comparison.reference.view.moments, comparison.batch.moments, comparison.batch.summary_width
    spread = log_ratio(*(np.trace(side.covariance[:width, :width]) for side in (after, before)))
    distance, far_rows = comparison.support
    return {
        "sampling_noise": comparison.mean_variance(),
        "output_divergence": comparison.output_ratio.divergence,
        "output_z": comparison.output_ratio.z,
        "output_move": np.mean((after.mean - before.mean)[:width] ** 2),
        "output_spread": spread,
        "output_spread_change": abs(spread),
        "neighbour_distance": distance,
        "far_rows": far_rows,
    }


def _features(comparison: Comparison) -> Statistics:
    """Say how far the features moved, and how much of that a choice of rows by a few traits leaves unexplained."""
    before, width, noise = comparison.reference.view.moments, comparison.batch.summary_width, comparison.mean_variance()
    move, covariance = (comparison.batch.moments.mean - before.mean)[width:], before.covariance[width:, width:]
    diffuse_z, diffuse_move = unexplained_by_few(move, covariance, noise, TRAITS)
    return {
        "feature_divergence": comparison.feature_ratio.divergence,
        "feature_z": mean_test(move, covariance, noise)[0],
        "diffuse_z": diffuse_z,
        "diffuse_move": diffuse_move,
    }


def _columns(comparison: Comparison) -> Statistics:
    """Say which columns moved: a fault moves one or two, and a new population moves most."""
    reference = comparison.reference
    if not reference.curves:
        return {}
    (distances, z), curve_index, hidden = comparison.columns.moves, reference.curve_index, comparison.columns.hidden
    used, foreign = (
        np.append(reference.columns, hidden),
        np.append(comparison.columns.foreign, comparison.columns.foreign_shares(hidden)),
    )
    relevance = np.append(reference.relevance, np.minimum(comparison.columns.hidden_effects[hidden], 1))
    moves = comparison.batch.basis_means - reference.basis_moments.mean
    squares = np.append(np.bincount(curve_index, moves**2) / np.bincount(curve_index), np.ones(len(hidden)))

    def of_others(values: Array) -> Array:
        """Leave out the column that moved most, which would be half of a narrow table."""
        return np.sort(values)[:-1] if len(values) > 1 else np.zeros(1)

    return {
        "median_column_move": quantile(of_others(distances[used]), 1 / 2),
        "median_column_z": np.sqrt(quantile(of_others(squares), 1 / 2) / comparison.mean_variance()),
        "moved_columns": np.mean(of_others(z[used]) > SIGNIFICANT_Z),
        "largest_column_move": distances[used].max(),
        "relevant_column_move": distances[used] @ relevance,
        "odd_column": log_ratio(distances[used].max(), quantile(distances, 1 / 2), JITTER),
        "largest_foreign_share": foreign.max(),
        "relevant_foreign_share": foreign @ relevance,
        "surrogate_excess": comparison.columns.surrogate_excess,
    }
