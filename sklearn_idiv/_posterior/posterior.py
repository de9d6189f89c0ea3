"""What is known about a batch's targets: a predictive distribution and its risk, updated by any labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._infer.interval import FREEDOM
from sklearn_idiv._infer.labels.risk import Prior, SampleMean, count_table, posterior_risk, scale_table, unseen_tail
from sklearn_idiv._infer.stretch import with_risk
from sklearn_idiv._inputs.labels import encode
from sklearn_idiv._model.losses import Loss
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.class_drift import ClassDrift
from sklearn_idiv._posterior.drift import Drift, Posterior, equal_bins
from sklearn_idiv._posterior.labelled import Known
from sklearn_idiv._posterior.sampling import Labels, row_weights
from sklearn_idiv._posterior.value_drift import ValueDrift
from sklearn_idiv._stats.arrays import TINY, draw, pick
from sklearn_idiv._typing import Array

# The drift is fitted to at most this many labelled rows times candidates; the risk uses every label.
DRIFT_CELLS = 1_000_000
# A class that only the labels have shown starts with at least this chance in every row.
UNKNOWN_PROBA = 1e-3


@dataclass(frozen=True, eq=False)
class Knowledge:
    """A batch's outputs, what was expected of its targets without their labels, and the labels that have come."""

    loss: Loss
    outputs: Outputs
    predictive: Predictive
    prior: Prior
    labels: Labels
    reference: Known | None  # None in a result of format 1
    seed: int
    unknown: int = 0  # how many of the last classes only the labels have shown

    def widened(self) -> "Knowledge":
        """Give each label that the model does not know a class of its own, which takes the rows of no known class."""
        classes, values = self.loss.classes, self.labels.values
        if classes is None or not len(extra := np.unique(values[encode(values, classes) < 0])):
            return self
        if self.loss.name == "brier" and len(classes) == 2:
            raise ValueError(f"The Brier score of two classes is not defined for the label {extra.tolist()[0]!r}.")
        count, predicted = len(classes), self.outputs.predicted
        novel = np.broadcast_to(self.predictive.novel, len(predicted))[:, None]
        known = self.predictive.mass - novel * (predicted[:, None] != np.arange(count)) / max(count - 1, 1)
        mass = np.c_[known.clip(0), np.tile(np.maximum(novel / len(extra), UNKNOWN_PROBA), len(extra))]
        columns, width = np.arange(count), mass.shape[1]
        return replace(
            self,
            loss=Loss(self.loss.rule, np.concatenate([classes, extra])),
            outputs=self.outputs.widen(columns, width),
            predictive=Predictive.of_classes(mass / mass.sum(axis=1, keepdims=True)),
            reference=self.reference and replace(self.reference, outputs=self.reference.outputs.widen(columns, width)),
            unknown=len(extra),
        )

    @cached_property
    def known(self) -> Known:
        """The labelled rows."""
        classes, values = self.loss.classes, self.labels.values
        return Known(self.outputs.take(self.labels.rows), values if classes is None else encode(values, classes))

    @cached_property
    def losses(self) -> Array:
        """The labelled rows' losses."""
        if (wide := self.widened()) is not self:
            return wide.losses
        return self.loss(self.known.outputs, self.known.targets)

    @cached_property
    def weights(self) -> Array:
        """How many of the batch's rows each labelled one stands for."""
        return row_weights(self.labels.rounds, self.labels.rows, len(self.outputs))

    @cached_property
    def open_rows(self) -> Array:
        """The rows with no label."""
        return np.delete(np.arange(len(self.outputs)), self.labels.rows)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.predictive.moments(self.loss, self.outputs)

    @cached_property
    def sample(self) -> SampleMean:
        """What the labels alone say about the risk."""
        expected = self._moments[0]
        return SampleMean.of(self.losses, expected[self.labels.rows], self.weights, float(expected.mean()))

    @cached_property
    def _tail(self) -> float:
        if self.reference is None:
            return 0.0
        few = self.reference.few
        return unseen_tail(self.loss(few.outputs, few.targets), few.weights, len(self.labels))

    @property
    def tail_noise(self) -> float:
        """The squared relative error of the labels' mean loss that comes from large losses which they may miss."""
        return self.sample.noise * self._tail if len(self.labels) and self.outputs.regression else 0.0

    @cached_property
    def estimate(self) -> tuple[float, float, float]:
        """The risk by the mean loss alone, and the ends of its interval."""
        if not len(self.labels):
            return self.prior.risk, *self.prior.interval
        total, least = len(self.outputs), float(self.losses.sum()) / len(self.outputs)
        if not len(self.open_rows):
            return (float(self.losses.mean()),) * 3
        expected, variance = self._moments
        if self.outputs.regression and np.mean(self.losses > 0) > 1 / 2:
            table = scale_table(self.sample, self._tail)
        else:
            # With no ceiling the count is Poisson's, which a binomial with a far one comes close to.
            far = 1000 * max(self.losses.max(), expected.max(), variance.sum() / (expected.sum() + TINY)) or 1.0
            largest = self.loss.ceiling if np.isfinite(self.loss.ceiling) else far
            table = count_table(self.sample, (expected.mean(), variance.mean() + expected.var()), largest)
        most = least + self.loss.ceiling * len(self.open_rows) / total
        risk, low, high = np.clip(posterior_risk(self.prior, table), least, most).tolist()
        return risk, low, high

    @cached_property
    def drift(self) -> Drift:
        """The ways in which the targets can depart from the predictive distribution."""
        if self.outputs.regression:
            return ValueDrift(self.predictive, self.outputs)
        return ClassDrift(self.predictive, self.outputs, self.unknown)

    @cached_property
    def sides(self) -> Array:
        """The prior's spread of the risk, down and up, less the part that the rows' own noise gives."""
        prior, noise = self.prior, self._moments[1].sum() / len(self.outputs) ** 2
        # The fitted scale is the logarithm or the square root; this is its slope at the risk.
        ends = prior.sides * (prior.risk if prior.regression else 2 * np.sqrt(prior.risk))
        spreads = ends / stdtrit(FREEDOM, (1 + prior.confidence) / 2)
        return np.sqrt(np.maximum(spreads**2 - noise / 2, spreads**2 / 4))

    @cached_property
    def posteriors(self) -> list[Posterior]:
        """The drift's distribution, block by block."""
        used = draw(np.arange(len(self.labels)), DRIFT_CELLS // self.predictive.mass.shape[1], self.seed)
        size = self.drift.size(self.loss, float(self.sides.mean())) + 1e-6
        return self.drift.update(size, self.labels.rows[used], self.known.targets[used], np.ones(len(used)))

    @cached_property
    def updated(self) -> Predictive:
        """The predictive distribution given the labels. A labelled row has one candidate: its label."""
        if not len(self.labels):
            return self.predictive
        regression, rest, targets = self.outputs.regression, self.open_rows, self.known.targets
        whole = with_range(self.predictive, targets) if regression else self.predictive
        part = whole.take(rest, regression=regression)
        if len(rest):
            part = self.drift.moved(part, np.concatenate([block.mean for block in self.posteriors]), rest)
            # The drift's terms know more than the mean loss does, and the mean loss needs no model. Halfway is best.
            modelled = (self.losses.sum() + part.expected(self.loss, self.outputs.take(rest)).sum()) / len(self.outputs)
            risk = np.clip(np.sqrt(modelled * self.estimate[0]), *self.estimate[1:])
            risk = (len(self.outputs) * risk - self.losses.sum()) / len(rest)
            part = with_risk(part, max(risk, 0.0), self.loss, self.outputs.take(rest))
        if regression:
            support = np.empty(whole.support.shape)
            support[rest], support[self.labels.rows] = part.support, targets[:, None]
            return replace(whole, support=support)
        mass, novel = np.zeros(whole.mass.shape), np.zeros(len(self.outputs))
        mass[rest], mass[self.labels.rows, targets] = part.mass, 1
        # Every row of no known class that was expected among the labelled ones, and did not come, makes them rarer.
        novel[rest] = part.novel / (1 + np.broadcast_to(whole.novel, len(novel))[self.labels.rows].sum())
        return replace(whole, mass=mass, novel=novel if novel.any() else 0.0)

    @property
    def class_shares(self) -> Array:
        """The share of each of the model's classes."""
        shares = self.updated.class_shares(self.outputs.predicted)
        return shares[: len(shares) - self.unknown]

    @cached_property
    def row_novel(self) -> Array:
        """Each row's chance of belonging to no class of the model's."""
        if self.unknown:
            return self.updated.mass[:, -self.unknown :].sum(axis=1)
        return np.broadcast_to(self.updated.novel, len(self.outputs))

    @cached_property
    def order(self) -> Array:
        """A number for each row, such that rows with like outputs lie near each other."""
        predicted = self.outputs.predicted
        if not self.outputs.regression:
            return 2 * predicted + np.exp(pick(self.outputs.scores, predicted))
        # A regressor's loss follows its expected loss, and under a drift its prediction. This path winds through both.
        bins = equal_bins(self._moments[0], np.ones(len(predicted)), np.zeros(len(predicted), np.intp))
        return bins + (-1.0) ** bins * (predicted - predicted.mean()) / (3 * np.ptp(predicted) + TINY)


def with_range(predictive: Predictive, targets: Array) -> Predictive:
    """Open each end of a regressor's range that the targets have passed."""
    low, high = predictive.bounds
    return replace(
        predictive, bounds=(-np.inf if targets.min() < low else low, np.inf if targets.max() > high else high)
    )
