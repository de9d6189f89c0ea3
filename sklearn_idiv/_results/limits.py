"""What a batch is judged by: the limit of the risk, and those of the metrics that the verdict answers for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from sklearn_idiv._inputs.parameters import check_between
from sklearn_idiv._model.losses import Loss
from sklearn_idiv._posterior.draws import mean_losses
from sklearn_idiv._posterior.labelled import LabelledSample
from sklearn_idiv._posterior.metric import Metric, named_metrics
from sklearn_idiv._results.probes import are_equal, direction, probe
from sklearn_idiv._results.verdict import AUTO_POINTS, AUTO_SHARE, rare_classes
from sklearn_idiv._stats.significance import SIGNIFICANT_Z, rank_z
from sklearn_idiv._typing import Array

# The reference must hold this many of a rare class's rows, found or ranked, to show that the model finds the class.
LEAST_FOUND = 10


@dataclass(frozen=True)
class MetricLimit:
    """A metric as the user gave it, with its value on the reference and by how much it may be worse."""

    name: str
    metric: Any
    options: dict[str, Any]
    reference: Any
    greater_is_better: bool
    tolerance: float
    guard: bool = False  # whether `metrics="auto"` chose it

    @property
    def worse(self) -> int:
        """The sign of a change for the worse."""
        return -1 if self.greater_is_better else 1

    def read(self, classes: Array | None) -> Metric:
        """Give the metric for rows of these classes."""
        return Metric.of(self.metric, self.options, classes)


@dataclass(frozen=True)
class Limits:
    """The loss with its limit, and the monitored metrics with theirs."""

    loss: Loss
    reference_risk: float
    tolerance: float
    confidence: float
    metrics: list[MetricLimit] = field(default_factory=list)
    among: int = 1  # how many segments are judged together

    def named(self, metric: Any, options: dict[str, Any]) -> MetricLimit | None:
        """Find a monitored metric by its name, or as it was given."""
        found = (one for one in self.metrics if (metric, options) in ((one.name, {}), (one.metric, one.options)))
        return next(found, None)

    def limit_of(
        self,
        metric: Any,
        options: dict[str, Any],
        reference: LabelledSample,
        tolerance: Any = "auto",
        greater_is_better: bool | None = None,
    ) -> MetricLimit:
        """Check a metric, and measure it on the reference. One that equals a figure with a limit gets that limit."""
        read = Metric.of(metric, options, self.loss.classes)
        if tolerance is not None and tolerance != "auto":
            check_between(f"The tolerance of {read.name}", tolerance, closed=True)
        if not isinstance(greater_is_better, bool | np.bool_ | None):
            raise ValueError(f"greater_is_better must be True, False or None; got {greater_is_better!r}.")
        value = reference.metrics.get(read.plain_name)
        if value is None:
            value = read(reference.labelling)[0] if len(reference) else np.nan
        if np.ndim(value):
            return MetricLimit(read.name, metric, options, value, bool(greater_is_better), np.nan)
        probed = probe(read, reference)
        known = [one for one in (greater_is_better, read.stated_direction, direction(probed)) if one is not None]
        if not known:
            raise ValueError(
                f"Nothing tells whether more of {read.name!r} is better: a perfect model is at neither end of its "
                "range. Pass greater_is_better=True or False, to metric or to scikit-learn's make_scorer."
            )
        found = MetricLimit(read.name, metric, options, float(value), bool(known[0]), np.nan)
        if tolerance is not None and tolerance != "auto":
            return replace(found, tolerance=float(tolerance))
        for other in self.metrics:
            if are_equal(probed, probe(other.read(self.loss.classes), reference)):
                return replace(found, tolerance=other.tolerance, guard=other.guard)
        if are_equal(probed, probe(partial(mean_losses, self.loss), reference)):
            return replace(found, tolerance=self.tolerance)
        return replace(found, tolerance=_auto_tolerance(found.reference, probed[0], self.loss.classes))

    def monitoring(self, metrics: Any, reference: LabelledSample) -> Self:
        """Settle the estimator's `metrics` parameter on the reference."""
        if metrics is None:
            return self
        if isinstance(metrics, str) or not isinstance(metrics, Iterable):
            metrics = [metrics]
        found: dict[str, MetricLimit] = {}
        for metric, tolerance in metrics.items() if isinstance(metrics, Mapping) else ((one, None) for one in metrics):
            if isinstance(metric, str) and metric == "auto":
                found = {guard.name: guard for guard in self._guards(reference)} | found
                continue
            try:
                limit = self.limit_of(metric, {}, reference, tolerance)
            except ValueError as error:
                raise ValueError(f"metrics holds {metric!r:.80}: {error}") from error
            if np.ndim(limit.reference) or not np.isfinite(limit.reference):
                raise ValueError(f"metrics holds {limit.name!r}, which is not one finite number on the reference.")
            name, number = limit.name, 1
            while name in found and not found[name].guard:
                name = f"{limit.name} {(number := number + 1)}"
            found[name] = replace(limit, name=name)
        return replace(self, metrics=list(found.values()))

    def within(self, part: LabelledSample, risk: float, tolerance: float) -> Self:
        """Set the same limits on a part of the reference, leaving out metrics that it is too small to show."""
        guards = {one.name: one for one in self._guards(part)} if any(one.guard for one in self.metrics) else {}
        found = (
            guards.get(one.name)
            if one.guard
            else replace(one, reference=_defined_value(one.read(self.loss.classes), part))
            for one in self.metrics
        )
        metrics = [one for one in found if one and np.isfinite(one.reference)]
        return replace(self, reference_risk=risk, tolerance=tolerance, metrics=metrics)

    def _guards(self, reference: LabelledSample) -> Iterator[MetricLimit]:
        """Watch that each rare class keeps half of its recall, and half of its ROC AUC's lead over chance."""
        if (classes := self.loss.classes) is None:
            return
        targets, outputs = reference.targets, reference.outputs
        for column in rare_classes(np.bincount(targets, reference.row_weights, len(classes))):
            member, label = (targets == column) & (reference.row_weights > 0), classes.tolist()[column]
            positive = len(classes) == 2 and column == Metric.of("recall", {}, classes).positive(outputs)
            options, suffix = ({}, "") if positive else ({"pos_label": label}, f" of class {label}")
            ranks = member.sum() >= LEAST_FOUND and rank_z(outputs.scores[:, column], member) > SIGNIFICANT_Z
            finds = np.sum(outputs.predicted[member] == column) >= LEAST_FOUND
            for metric, chance, shown in (("recall", 0, finds), ("roc_auc", 1 / 2, ranks)):
                if shown:
                    value = float(Metric.of(metric, options, classes)(reference.labelling)[0])
                    yield MetricLimit(metric + suffix, metric, options, value, True, (value - chance) / 2, True)


def _defined_value(metric: Metric, part: LabelledSample) -> float:
    """Give a metric that the whole reference defines on a part of it, or NaN if the part lacks what it needs."""
    try:
        return float(metric(part.labelling)[0])
    except ValueError:
        return np.nan


def _auto_tolerance(reference: float, best: float, classes: Array | None) -> float:
    """Give a classifier's score of at most 1 five points or half of itself, and others a share of their shortfall."""
    if classes is not None and np.isclose(best, 1) and reference <= 1:
        return float(min(AUTO_POINTS, max(reference, 0) / 2))
    # Where a perfect model has no value, or the same one, there is no shortfall to go by.
    return float(AUTO_SHARE * (abs(best - reference) if np.isfinite(best) and best != reference else abs(reference)))


def note_metrics(reference: LabelledSample, classes: Array | None) -> None:
    """Measure the metrics that have a name of ours on the whole reference, before only a few of its rows are saved."""
    if reference.few is not reference and not reference.metrics and (classes is None or len(classes) > 1):
        for name in named_metrics(classes).keys() - {"confusion_matrix"}:
            reference.metrics[name] = float(Metric.of(name, {}, classes)(reference.labelling)[0])
