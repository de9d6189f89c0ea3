"""Which of the user's columns moved the model."""

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.reference import Reference, learnt
from sklearn_idiv._stats.additive import effect_quantiles, effects
from sklearn_idiv._stats.significance import SIGNIFICANT_Z
from sklearn_idiv._typing import Array


def column_effects(comparison: Comparison) -> Array:
    """Measure how far each feature's change moves the outputs, in their standard deviations."""
    return np.sqrt(_within_surrogate(comparison) ** 2 + comparison.columns.hidden_effects)


def _within_surrogate(comparison: Comparison) -> Array:
    """Take the Wasserstein distance between the two sides' values of each curve, less sampling noise.

    If the error that a column's broken correlations imply is more, take that.
    """
    reference, found = comparison.reference, np.zeros(len(comparison.reference.categorical))
    if not reference.curves:
        return found
    damage, (before, curve_index, spread) = comparison.damage, _reference_effects(reference)
    after, _ = effect_quantiles(reference.curves, comparison.columns.effects, comparison.batch.basis_scores)
    lost = (1 - damage.reliability) * (damage.evidence > SIGNIFICANT_Z**2)
    moved = np.sqrt(np.bincount(curve_index, np.abs(after - before).mean(axis=1) ** 2))
    sizes = np.maximum(moved - SIGNIFICANT_Z * spread * np.sqrt(comparison.mean_variance()), lost * spread)
    found[reference.columns] = sizes / np.sqrt(len(reference.surrogate_centre))
    return found


@learnt
def _reference_effects(reference: Reference) -> tuple[Array, Array, Array]:
    """Give the reference's `effect_quantiles`, and each curve's spread."""
    curves, view = reference.curves, reference.view
    quantiles, curve_index = effect_quantiles(curves, effects(curves, view.sample.features), view.basis_scores)
    return quantiles, curve_index, np.sqrt(np.bincount(curve_index, quantiles.var(axis=1)))
