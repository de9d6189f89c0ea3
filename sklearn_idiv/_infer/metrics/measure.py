"""A metric's value, interval and verdict on a batch, and what each row's label would tell about it."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.exceptions import UndefinedMetricWarning

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.draws import Draws, exact, group_changes, shared_draws, weighted
from sklearn_idiv._posterior.labelled import Known
from sklearn_idiv._posterior.metric import Metric, named_metrics
from sklearn_idiv._posterior.posterior import Knowledge
from sklearn_idiv._results.verdict import AUTO_POINTS, AUTO_SHARE
from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._stats.residuals import MASS, ResidualModel
from sklearn_idiv._typing import Array

# Reference rows enough to show how a regressor's few candidates understate a metric, and resamples of them.
TAIL_ROWS, RESAMPLES = 5000, 20
# The metrics that are a loss's risk under another name: the loss, and the function of the risk.
SAME_AS_LOSS: dict[Any, tuple[str, Any]] = {
    metrics.accuracy_score: ("zero_one", lambda risk: 1 - risk),
    metrics.log_loss: ("log_loss", np.positive),
    metrics.brier_score_loss: ("brier", np.positive),
    metrics.mean_absolute_error: ("absolute_error", np.positive),
    metrics.mean_squared_error: ("squared_error", np.positive),
    metrics.root_mean_squared_error: ("squared_error", np.sqrt),
}


def realised(metric: Metric, known: Known) -> Any:
    """Give the metric of rows whose targets are all known."""
    return metric(exact(known, known.weights[None]), known.outputs)[0]


def perfect(known: Known) -> Known:
    """Give the same rows with outputs that are right and all but sure."""
    targets, width = known.targets, known.outputs.scores.shape[1]
    if known.outputs.regression:
        return Known(Outputs(targets[:, None], targets), targets, known.counts)
    return Known(Outputs(np.where(targets[:, None] == np.arange(width), 0.0, -40.0), targets), targets, known.counts)


@dataclass(frozen=True)
class Standard:
    """What a metric is on the reference, and what it would be there for a perfect model."""

    reference: Any
    best: Any

    @classmethod
    def of(cls, metric: Metric, reference: Known | None) -> "Standard":
        """Ask the metric itself, which also shows whether more of it is better."""
        if reference is None:
            return cls(np.nan, np.nan)
        found = reference.standards.get(metric.plain_name)
        found = found or (realised(metric, reference), realised(metric, perfect(reference)))
        if metric.plain_name and not np.ndim(found[0]):
            reference.standards[metric.plain_name] = found
        return cls(*found)

    @property
    def direction(self) -> int:
        """1 if more is better, and -1 if less is."""
        return (
            1 if np.all(self.best > self.reference) or np.all((self.best == self.reference) & (self.best != 0)) else -1
        )

    def tolerance(self, *, regression: bool) -> float:
        """Give the default: for a score of at most 1, five points or half of it; else a share of its shortfall."""
        if np.ndim(self.reference):
            return np.nan
        if not regression and np.isclose(self.best, 1):
            return float(min(AUTO_POINTS, max(self.reference, 0) / 2))
        return float(AUTO_SHARE * abs(self.best - self.reference))


def note_standards(reference: Known, classes: Array | None) -> None:
    """Measure the metrics that have a name of ours on the whole reference, before only a few of its rows are saved."""
    if reference.few is not reference and (classes is None or len(classes) > 1):
        for name in named_metrics(classes).keys() - {"confusion_matrix"}:
            Standard.of(Metric.of(name, {}, classes), reference)


@dataclass(frozen=True)
class Measurement:
    """One metric on one batch. Each part is computed on first use."""

    metric: Metric
    knowledge: Knowledge
    standard: Standard

    @cached_property
    def _unseen(self) -> Array | bool:
        """The classes that neither the reference nor the labels hold, if they are the exception."""
        knowledge = self.knowledge
        if knowledge.outputs.regression or knowledge.reference is None:
            return False
        targets = np.r_[knowledge.reference.classes, knowledge.known.targets]
        return np.bincount(targets, minlength=knowledge.outputs.scores.shape[1]) == 0

    @cached_property
    def _draws(self) -> Draws:
        total = len(self.knowledge.outputs)
        return shared_draws(self.knowledge) if self.metric.takes_weights else Draws(np.arange(total), np.ones(total))

    def evaluate(self, table: Predictive, outputs: Outputs) -> Array:
        """Apply the metric to weighted candidates of rows with these outputs."""
        # A draw may hold no row of a rare class, which the user did nothing to cause.
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            return self.metric(table, outputs, self._unseen)

    @cached_property
    def _raw_draws(self) -> Array:
        outputs = self.knowledge.outputs.take(self._draws.rows)
        return np.concatenate([self.evaluate(table, outputs) for table in self._draws.of(self.knowledge)])

    @cached_property
    def _expected(self) -> Any:
        """The metric of the expected labels or, for a function that takes no weights, the median of its draws."""
        knowledge = self.knowledge
        if not len(knowledge.open_rows):
            return realised(self.metric, knowledge.known)
        if not self.metric.takes_weights:
            return np.nanmedian(self._raw_draws, axis=0)
        return self.evaluate(weighted(knowledge.updated, np.ones(len(knowledge.outputs))), knowledge.outputs)[0]

    @cached_property
    def _of_risk(self) -> Any:
        """The function that turns the risk into this metric, if there is one."""
        loss, function = SAME_AS_LOSS.get(self.metric.function, (None, None))
        return function if loss == self.knowledge.loss.name and not self.metric.options else None

    @cached_property
    def _tails(self) -> tuple[float, float]:
        """By what factor a regressor's few candidates understate the metric's shortfall, and that log's error."""
        knowledge, metric, best = self.knowledge, self.metric, self.standard.best
        usable = knowledge.outputs.regression and not np.ndim(best)
        if not usable or knowledge.reference is None or self._of_risk or not len(knowledge.open_rows):
            return 1.0, 0.0
        few, rng = knowledge.reference.few, np.random.default_rng(knowledge.seed)
        rows = rng.permutation(few.spread(TAIL_ROWS))
        outputs, targets = few.outputs.take(rows), few.targets[rows]
        support = ResidualModel.learn(outputs.predicted, targets, np.zeros((len(rows), 0))).candidates(
            outputs.predicted
        )
        # Both are given as many rows as the batch has, which matters to a metric such as the largest error.
        size, share = min(len(knowledge.outputs) / len(rows), 1), len(knowledge.open_rows) / len(knowledge.outputs)
        table = weighted(Predictive(support.clip(targets.min(), targets.max()), MASS[None]), np.full(len(rows), size))
        weights = size * rng.exponential(size=(RESAMPLES, len(rows)))
        resampled = metric(exact(Known(outputs, targets), weights), outputs)
        typical = realised(metric, Known(outputs, targets)) if metric.takes_weights else np.median(resampled)
        logs = np.log(np.abs(np.r_[metric(table, outputs), typical, resampled] - best) + TINY)
        error = share * logs[2:].std() * np.sqrt(1 + len(rows) / len(knowledge.open_rows) * metric.takes_weights)
        return float(1 + share * np.expm1(np.clip(logs[1] - logs[0], -1, 3))), float(error)

    def _corrected(self, values: Any, noise: Array | float = 0.0) -> Any:
        factor, error = self._tails
        if (factor, error) == (1, 0):
            return values
        return self.standard.best + (values - self.standard.best) * factor * np.exp(error * noise)

    @cached_property
    def value(self) -> Any:
        """The estimate."""
        value = self._corrected(self._expected)
        return value if np.ndim(value) else float(value)

    @cached_property
    def interval(self) -> tuple[Any, Any]:
        """Bounds for the metric of these very rows."""
        knowledge = self.knowledge
        if not len(knowledge.open_rows):
            return self.value, self.value
        if self._of_risk:
            ends = np.sort(self.metric.sign * self._of_risk(np.array(knowledge.estimate[1:])))
        else:
            draws, rows, weights = self._raw_draws, self._draws.rows, self._draws.weights
            if len(rows) < len(knowledge.outputs):
                part = knowledge.updated.take(rows, regression=knowledge.outputs.regression)
                draws = draws + self._expected - self.evaluate(weighted(part, weights), knowledge.outputs.take(rows))[0]
            draws = self._corrected(draws, np.random.default_rng(knowledge.seed).normal(size=len(draws)))
            tail = (1 - knowledge.prior.confidence) / 2
            with warnings.catch_warnings(
                action="ignore", category=RuntimeWarning
            ):  # a metric may be undefined throughout
                ends = np.nanquantile(draws, [tail, 1 - tail], axis=0, method="weibull")
            if self.metric.is_own:
                ends = ends.clip(min(self.metric.sign, 0), max(self.metric.sign, 0))
        low, high = np.minimum(ends[0], self.value), np.maximum(ends[1], self.value)
        return (low, high) if np.ndim(low) else (float(low), float(high))

    def influence(self) -> Array:
        """Give the standard deviation of what each row's label would change, on any scale."""
        if not self.metric.takes_weights:  # then a fraction of a row cannot be told from none
            return np.zeros(len(self.knowledge.outputs))
        rows, weights = self._draws.rows, self._draws.weights
        table, factors = group_changes(self.knowledge, rows, weights)
        values = self.evaluate(table, self.knowledge.outputs.take(rows))
        changes = np.abs(np.nan_to_num(values[1:] - values[0])).reshape(len(values) - 1, -1).sum(axis=1)
        return changes[self.knowledge.drift.groups] * factors
