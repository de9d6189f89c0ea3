"""A batch beside the reference: the measurements that every explanation may read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from sklearn_idiv._explain.columns import Columns
from sklearn_idiv._explain.damage import Damage
from sklearn_idiv._explain.dependence import Units
from sklearn_idiv._explain.reference import Reference, learnt
from sklearn_idiv._explain.view import View
from sklearn_idiv._ratio.crossfit import CrossFit, Pool, cross_fit
from sklearn_idiv._ratio.estimator import RatioNet
from sklearn_idiv._stats.arrays import draw
from sklearn_idiv._stats.label_shift import fit_shares
from sklearn_idiv._stats.neighbours import agreement
from sklearn_idiv._typing import Array

# Batch rows enough to measure their distance from the reference.
SUPPORT_ROWS = 500
# Below this p-value, a difference is called a shift.
SIGNIFICANT = 0.01


@dataclass(frozen=True)
class Ratio:
    """What one ratio network found. It scored `Reference.labelled` and the compared batch rows."""

    fit: CrossFit
    z: float  # allowing for dependent rows

    @property
    def divergence(self) -> float:
        """The mean of log r over the batch, which estimates the KL divergence."""
        return max(float(self.fit.on_batch.mean()), 0.0)

    @property
    def p_value(self) -> float:
        """The chance of such a z with no shift."""
        return float(max(ndtr(-self.z), np.finfo(float).tiny))


@dataclass(frozen=True)
class Comparison:
    """The reference and a sample of a batch's rows. Each measurement is made on first use."""

    reference: Reference
    batch: View
    units: Units  # the batch's copies and near-copies
    output_ratio: Ratio  # the density ratio of the model's outputs
    feature_ratio: Ratio  # that of the outputs and the features together

    def mean_variance(self, weights: Array | None = None) -> float:
        """Give the variance of a difference between the two sides' means, for values of unit variance."""
        return self.columns.mean_variance(weights)

    @property
    def outputs_moved(self) -> bool:
        """Whether the outputs differ from the reference's by more than chance."""
        return self.output_ratio.p_value < SIGNIFICANT

    def fit_shares(self, proba: Array) -> Array:
        """Estimate the class shares of some of the batch's rows, if nothing else changed."""
        # Laplace's two imagined rows, which count for more as the real ones do for less.
        return fit_shares(proba, self.reference.shares, 2 * len(self.batch) * self.mean_variance())

    @cached_property
    def class_shares(self) -> Array:
        """The batch's class shares, if nothing else changed."""
        return self.fit_shares(self.batch.proba)

    @cached_property
    def columns(self) -> Columns:
        """The same comparison, column by column."""
        return Columns(self.reference, self.batch, self.units)

    @cached_property
    def damage(self) -> Damage:
        """The state of the columns, if there was a fault."""
        return Damage.learn(self.columns)

    @cached_property
    def _few_rows(self) -> Array:
        return draw(np.arange(len(self.batch)), SUPPORT_ROWS, self.reference.seed)

    @cached_property
    def support(self) -> tuple[float, float]:
        """How far the batch lies from the reference's rows, as `Support.compare` gives it."""
        return self.reference.support.compare(self.reference.support_coordinates(self.batch)[self._few_rows])

    @cached_property
    def neighbour_agreement(self) -> float:
        """How much more often the nearest reference rows agree with the model than before, at these class shares."""
        reference, part = self.reference, self.batch.take(self._few_rows)
        places, labels, before = reference.neighbours
        after = agreement(reference.coordinates(part), part.outputs.predicted, places, labels)
        return float(after.mean() - np.average(before, weights=(self.class_shares / reference.shares)[labels]))

    @property
    def uncovered(self) -> float:
        """The share of the batch that has no reference row nearby, or foreign values in a column that matters."""
        return max(self.support[1], self.columns.foreign_where_relevant)


@learnt
def _pool(reference: Reference) -> Pool:
    return Pool(reference.labelled.inputs, reference.rows, reference.dependence.units.numbers)


def compare(reference: Reference, batches: Sequence[View], net: RatioNet) -> Iterator[Comparison]:
    """Set a sample of each batch beside the reference. All the ratio networks train together."""
    dependence, known = reference.dependence, reference.labelled
    views = [batch.take(reference.choose_rows(batch.sample)) for batch in batches]
    units = [dependence.in_batch(view.sample, view.inputs) for view in views]
    pools = [Pool(view.inputs, np.arange(len(view)), own.numbers) for view, own in zip(views, units, strict=True)]
    widths = sorted({known.summary_width, known.inputs.shape[1]})
    fits = cross_fit(net, _pool(reference), pools, widths)
    for view, own, found in zip(views, units, fits, strict=True):
        design_effect = max(
            dependence.mean_variance(own) / (1 / len(reference.view) + 1 / len(view)), dependence.of_groups
        )
        ratios = [Ratio(fit, fit.z / np.sqrt(design_effect)) for fit in found]
        yield Comparison(reference, view, own, ratios[0], ratios[-1])
