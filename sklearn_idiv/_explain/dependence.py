"""Rows that depend on each other: the user's groups, copies and near-copies."""

from dataclasses import dataclass

import numpy as np

from sklearn_idiv._inputs.copies import Fingerprints, fingerprints, labels_agree
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._stats.significance import effective_rows
from sklearn_idiv._stats.support import link, near_copy_radius
from sklearn_idiv._typing import Array

# Groups that are no more than this many, and at least this large, are taken to be periods or sites.
MOST_PERIODS = 40


@dataclass(frozen=True)
class Units:
    """One side's rows, in units that must stay in one fold."""

    numbers: Array  # each row's unit
    design_effect: float  # how many rows are worth one independent row


def _fingerprints(sample: Sample) -> Fingerprints:
    found = fingerprints(sample.features)
    # Outputs alone cannot show whether their ties are chance.
    return found or Fingerprints(sample.outputs.scores[:, 0].copy().view(np.uint64), False)


def _size(numbers: Array) -> float:
    """Give the size of the average row's unit, which is the design effect of copies."""
    return len(numbers) / effective_rows(np.bincount(numbers))


class Dependence:
    """What the reference shows about dependent rows. A batch comes without groups, and is taken to be made alike."""

    def __init__(self, sample: Sample, inputs: Array, design_effect: float) -> None:
        """Learn from the compared rows, their `inputs`, and the design effect of the user's groups."""
        prints, alone = _fingerprints(sample), np.arange(len(sample))
        ties = prints.ties()
        copied = ties is not None and labels_agree(ties, sample.targets)
        self._outputs_copied = copied and not sample.features.size
        self._ties_by_chance = ties is not None and not copied
        self.copies = ties if ties is not None and copied and (prints.distinctive or self._outputs_copied) else alone
        self.of_groups, self._radius, self.periods = design_effect, 0.0, False
        numbers = self.copies
        if sample.groups is not None and np.ptp(sample.groups):
            groups = np.unique(sample.groups, return_inverse=True)[1]
            self._radius = near_copy_radius(inputs, groups)
            self.copies = groups if self._radius else self.copies
            self.periods = not self._radius and groups.max() < MOST_PERIODS <= _size(groups)
            numbers = self.copies if self.periods else groups
        # A batch holds many small groups, but it is one period or site, whose drift is counted apart.
        self._design_effect = 1.0 if self.periods else design_effect
        self.units = Units(numbers, max(self._design_effect, _size(self.copies)))

    def in_batch(self, sample: Sample, inputs: Array) -> Units:
        """Find the units among a batch's compared rows."""
        if self._radius:
            numbers = Fingerprints(link(inputs, self._radius), True).ties()
        elif self._ties_by_chance:
            numbers = None
        else:
            prints = _fingerprints(sample)
            numbers = prints.ties() if self._outputs_copied or prints.distinctive else None
        numbers = np.arange(len(sample)) if numbers is None else numbers
        return Units(numbers, max(self._design_effect, _size(numbers)))

    def mean_variance(self, batch: Units, weights: Array | None = None) -> float:
        """Give the variance of a difference between the two sides' means, for values of unit variance."""
        rows = len(self.units.numbers) if weights is None else effective_rows(weights)
        return self.units.design_effect / rows + batch.design_effect / len(batch.numbers)
