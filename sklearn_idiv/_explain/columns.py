"""A batch beside the reference, column by column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_idiv._explain.dependence import Units
from sklearn_idiv._explain.reference import MAX_COLUMNS, Reference, learnt
from sklearn_idiv._explain.view import View
from sklearn_idiv._stats.additive import effects, residual_effects
from sklearn_idiv._stats.arrays import sorted_columns
from sklearn_idiv._stats.marginal import Values, foreign_rows, hellinger, same_shape
from sklearn_idiv._stats.significance import JITTER, SIGNIFICANT_Z, mean_test, regularised
from sklearn_idiv._typing import Array


@learnt
def _values(reference: Reference, column: int) -> Values:
    """Count a column's values among the compared rows. Copies count once."""
    first = np.unique(reference.dependence.copies, return_index=True)[1]
    return Values.of(np.sort(reference.view.sample.features[first, column]))


@dataclass(frozen=True)
class Columns:
    """Which columns moved, and what that did to the outputs. Each measurement is made on first use."""

    reference: Reference
    batch: View
    units: Units

    def mean_variance(self, weights: Array | None = None) -> float:
        """Give the variance of a difference between the two sides' means, for values of unit variance."""
        return self.reference.dependence.mean_variance(self.units, weights)

    @cached_property
    def _ordered(self) -> Array:
        return sorted_columns(self.batch.sample.features)

    @cached_property
    def bin_shares(self) -> Array:
        """Every column's histogram on the batch."""
        return self.reference.histograms.count(self._ordered)

    @cached_property
    def moves(self) -> tuple[Array, Array]:
        """Every column's squared Hellinger distance from the reference, and its z."""
        return hellinger(self.reference.histograms.shares, self.bin_shares, self.mean_variance())

    @cached_property
    def moved(self) -> Array:
        """The positions of the columns that moved most, among all that did, in the surrogate or not."""
        distances, z = self.moves
        order = np.argsort(-distances, kind="stable")[:MAX_COLUMNS]
        return order[z[order] > SIGNIFICANT_Z + np.log10(max(len(z), 1))]

    def foreign_shares(self, columns: Array) -> Array:
        """Give the share of the batch whose value the reference's column does not give. Copies count once."""
        if not len(columns):
            return np.zeros(0)
        reference, table, numbers = self.reference, self._ordered[columns], self.units.numbers
        if (rows := numbers.max() + 1) < len(numbers):
            table = sorted_columns(
                self.batch.sample.features[np.ix_(np.unique(numbers, return_index=True)[1], columns)]
            )
        found = [
            foreign_rows(_values(reference, j), Values.of(cells), rows) for j, cells in zip(columns, table, strict=True)
        ]
        new_gaps = self.bin_shares[columns, -1] * (reference.histograms.shares[columns, -1] * np.sqrt(rows) < 1)
        return np.minimum(np.divide(found, rows) + new_gaps, 1)

    @cached_property
    def foreign(self) -> Array:
        """The foreign share of each curve's column."""
        return self.foreign_shares(self.reference.columns)

    @property
    def foreign_where_relevant(self) -> float:
        """The largest foreign share in a column that matters to the model."""
        return float(np.max(self.foreign * (self.reference.relevance > JITTER), initial=0))

    @cached_property
    def rescaled_within_range(self) -> bool:
        """Whether some columns look rescaled, as a fault would do, while a real move fits just as well.

        That is so if they kept their shape and mostly their range, and no other column moved or should have.
        """
        reference, moved = self.reference, (self.reference.columns[:, None] == self.moved).any(axis=1)
        columns, marked = reference.columns[moved], moved[reference.curve_index]
        if not moved.any() or reference.categorical[columns].any() or self.foreign[moved].max() > 1 / 4:
            return False
        move, covariance = (
            self.batch.basis_means - reference.basis_moments.mean,
            reference.basis_moments.covariance,
        )
        following = covariance[~marked][:, marked] @ np.linalg.solve(
            regularised(covariance[marked][:, marked]), move[marked]
        )
        tests = (
            mean_test(move[~marked] - expected, covariance[~marked][:, ~marked], self.mean_variance())
            for expected in (0, following)
        )
        shapes = (same_shape(reference.histograms.ordered[j], self.batch.sample.features[:, j]) for j in columns)
        return all(z < SIGNIFICANT_Z for z, _ in tests) and all(shapes)

    @cached_property
    def effects(self) -> Array:
        """Each curve's part of the batch's outputs."""
        return effects(self.reference.curves, self.batch.sample.features)

    @cached_property
    def surrogate_residual(self) -> Array:
        """The part of the batch's standardised outputs that the surrogate does not give."""
        return self.batch.linear - self.reference.surrogate(self.effects)

    @property
    def surrogate_excess(self) -> float:
        """How much larger that part is than on the reference, as a share of the outputs' variance."""
        return float(np.mean(self.surrogate_residual**2)) - self.reference.surrogate_error

    def beyond_range(self, view: View) -> Array:
        """Measure how far each cell of the moved columns lies beyond the reference's range. Levels have no range.

        The curves are flat there, and a model need not be.
        """
        columns, edges = self.moved, self.reference.histograms.edges
        cells = view.sample.features[:, columns].astype(float)
        beyond = np.fmax(cells - edges[columns, -1], 0) + np.fmin(cells - edges[columns, 0], 0)  # 0 if missing
        return beyond * ~self.reference.categorical[columns]

    @cached_property
    def hidden_effects(self) -> Array:
        """For every column, the share of the outputs' variance that it adds to the surrogate's on this batch.

        This finds a column that was constant, or too weak to model, until it moved.
        """
        shares, moved = np.zeros(len(self.reference.categorical)), self.moved
        if len(moved):
            shares[moved] = residual_effects(
                self.surrogate_residual,
                self.beyond_range(self.batch),
                self.moves[0][moved],
                self.mean_variance(),
                self.reference.surrogate_error,
            )
        return shares

    @cached_property
    def hidden(self) -> Array:
        """The columns outside the surrogate that have such an effect."""
        shares = self.hidden_effects.copy()
        shares[self.reference.columns] = 0
        return np.flatnonzero(shares)
