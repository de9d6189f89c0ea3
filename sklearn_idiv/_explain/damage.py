"""Supposing that a fault upstream changed some columns: which ones, and what they should have held."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_idiv._explain.columns import Columns
from sklearn_idiv._explain.reference import MAX_COLUMNS
from sklearn_idiv._explain.view import View
from sklearn_idiv._stats.attenuation import fit_reliability
from sklearn_idiv._stats.marginal import intact_chances, quantile_map
from sklearn_idiv._stats.significance import JITTER, SIGNIFICANT_Z
from sklearn_idiv._stats.weighting import Moments, balance, moments
from sklearn_idiv._typing import Array

# For one curve: from a column's cells to the basis scores that it should have had, with shape (basis scores, rows).
Repair = Callable[[Array], Array]


def _repair(columns: Columns, position: int) -> Repair:
    """Take numbers to have kept their order, as after a change of unit, and some levels to have been overwritten."""
    curve, histograms = columns.reference.curves[position], columns.reference.histograms
    observed, ordered = columns.batch.sample.features[:, curve.index], histograms.ordered[curve.index]
    if columns.reference.categorical[curve.index] or not len(ordered) or np.isnan(observed).all():
        chances = intact_chances(histograms.shares[curve.index], columns.bin_shares[curve.index])
        return lambda cells: curve.basis_at(cells) * chances[histograms.bins(curve.index, cells)]
    pairs = quantile_map(observed, ordered)
    return lambda cells: curve.basis_at(np.where(np.isnan(cells), np.nan, np.interp(cells, *pairs)))


def repaired_scores(view: View, repairs: dict[int, Repair], curve_index: Array) -> Array:
    """Give the rows' basis scores after the repairs."""
    basis_scores = view.basis_scores.copy(order="F") if repairs else view.basis_scores
    for position, repair in repairs.items():
        basis_scores[:, curve_index == position] = repair(view.sample.features[:, view.curves[position].index]).T
    return basis_scores


@dataclass(frozen=True)
class Damage:
    """The state of each curve's column, if there was a fault."""

    flagged: Array  # whether it moved, and either holds foreign values or moved nearly as far as any did
    repairs: dict[int, Repair]  # for the flagged columns
    basis_scores: Array  # the compared rows', after the repairs
    weights: Array  # on the reference, so that it resembles the batch in the other columns
    before: Moments  # of the reference's basis scores, under those weights
    after: Moments  # of the batch's, after the repairs
    remaining_spread: Array  # the spread that the repairs leave, from 0 to 1
    reliability: Array  # the correlation with what it should have held: 1 is whole, and 0 is stuck or shuffled
    evidence: float  # in nats, that the correlations between columns broke

    @classmethod
    def learn(cls, columns: Columns) -> Self:
        """Repair the flagged columns, and see how much of each column's correlations with the others is left."""
        reference, batch, curve_index = columns.reference, columns.batch, columns.reference.curve_index
        distance, z = (values[reference.columns] for values in columns.moves)
        flagged = (z > SIGNIFICANT_Z) & ((columns.foreign > JITTER) | (distance >= distance.max() / 2))
        repairs = {position: _repair(columns, position) for position in np.flatnonzero(flagged).tolist()}
        basis_scores = repaired_scores(batch, repairs, curve_index)
        after = moments(basis_scores)
        remaining_spread = np.sqrt(np.bincount(curve_index, after.spread**2) / np.bincount(curve_index))
        remaining_spread = np.where(flagged, np.minimum(remaining_spread, 1), 1)

        # A change of population alters correlations too, and the weights take that part out.
        intact = np.flatnonzero(~flagged[curve_index])[:MAX_COLUMNS]
        weights = balance(reference.view.basis_scores[:, intact], after.mean[intact])
        before = moments(reference.view.basis_scores, weights)
        # A basis score that rests on a few rows, such as a rare flag's, can vanish from a batch by chance.
        well_estimated = len(batch) / columns.units.design_effect >= SIGNIFICANT_Z**2 * reference.kurtosis
        correlations = before.correlation * np.outer(well_estimated, well_estimated), after.correlation
        fit = fit_reliability(
            *correlations, curve_index, remaining_spread, flagged, columns.mean_variance(weights) + JITTER**2
        )
        return cls(flagged, repairs, basis_scores, weights, before, after, remaining_spread, *fit)
