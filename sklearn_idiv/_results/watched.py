"""The metrics that a verdict answers for, and the verdict on one of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sklearn_idiv._infer.metrics.measure import Measurement, Standard
from sklearn_idiv._inputs.parameters import check_between
from sklearn_idiv._posterior.labelled import Known
from sklearn_idiv._posterior.metric import Metric
from sklearn_idiv._posterior.posterior import Knowledge
from sklearn_idiv._results.verdict import decide, rare_classes
from sklearn_idiv._saving.format import Record
from sklearn_idiv._stats.significance import SIGNIFICANT_Z, rank_z
from sklearn_idiv._typing import Array

# The reference must hold this many of a rare class's rows, found or ranked, to show that the model finds the class.
LEAST_FOUND = 10


@dataclass(frozen=True)
class MetricEstimate(Record):
    """One metric on a batch, from :meth:`Assessment.metric`.

    Attributes
    ----------
    value : float
        The estimate. With every row labelled it is the true value.
    interval : tuple of float
        Bounds, at the result's ``confidence``, for the metric of these very rows.
    reference : float
        The metric on the reference.
    tolerance : float
        By how much it may be worse than there.
    verdict : {"applies", "degraded", "uncertain"}
        As :attr:`Assessment.verdict`, for this metric alone. It is "uncertain" for a metric that is an array.
    greater_is_better : bool
        Which way is worse.
    """

    value: Any
    interval: tuple[Any, Any]
    reference: Any
    tolerance: float
    verdict: str
    greater_is_better: bool

    @property
    def limit(self) -> Any:
        """The worst value that is accepted."""
        return self.reference - self.tolerance if self.greater_is_better else self.reference + self.tolerance


@dataclass(frozen=True)
class Watch:
    """A metric as the user gave it, with its tolerance and what it is on the reference."""

    name: str
    metric: Any
    options: dict[str, Any]
    reference: Any
    best: Any
    tolerance: float
    guard: bool = False  # whether `metrics="auto"` chose it

    @classmethod
    def of(
        cls, metric: Any, options: dict[str, Any], tolerance: Any, classes: Array | None, known: Known | None
    ) -> Self:
        """Check a metric, and measure it on the reference. A `tolerance` of "auto" or None is the default."""
        read = Metric.of(metric, options, classes)
        standard = Standard.of(read, known)
        if tolerance is None or tolerance == "auto":
            tolerance = standard.tolerance(regression=classes is None)
        else:
            check_between(f"The tolerance of {read.name}", tolerance, closed=True)
        return cls(read.name, metric, options, standard.reference, standard.best, float(tolerance))

    def measure(self, knowledge: Knowledge) -> Measurement:
        """Apply the metric to a batch."""
        metric = Metric.of(self.metric, self.options, knowledge.loss.classes)
        return Measurement(metric, knowledge, Standard(self.reference, self.best))

    def counts(self, knowledge: Knowledge) -> bool:
        """Tell whether the metric bears on the verdict.

        A batch often holds too few rows of a rare class to show anything. So a guard, which the user did not ask for,
        counts only once its estimate has gone half of the way to its limit. A loss of ranking cannot be told
        without labels, so that guard waits for some.
        """
        if self.guard and self.metric == "roc_auc" and not len(knowledge.labels):
            return False
        return not self.guard or self.measure(knowledge).value < self.reference - self.tolerance / 2

    def judge(self, knowledge: Knowledge, *, doubtful: bool, blind: bool) -> MetricEstimate:
        """Estimate the metric and give its verdict. `blind` says that there is too little to judge by."""
        found, verdict = self.measure(knowledge), "uncertain"
        worse = -found.standard.direction
        if not (blind or np.ndim(found.value) or np.isnan([found.value, *found.interval]).any()):
            low, high = sorted(worse * end for end in found.interval)
            verdict = decide(
                worse * found.value, (low, high), worse * self.reference, self.tolerance, doubtful=doubtful
            )
        reference = self.reference if np.ndim(self.reference) else float(self.reference)
        return MetricEstimate(found.value, found.interval, reference, self.tolerance, verdict, worse < 0)


def choose_watches(metrics: Any, classes: Array | None, known: Known) -> list[Watch]:
    """Settle the `metrics` parameter on the reference."""
    if metrics is None:
        return []
    if isinstance(metrics, str) or not isinstance(metrics, Iterable):
        metrics = [metrics]
    watches: dict[str, Watch] = {}
    for metric, tolerance in metrics.items() if isinstance(metrics, Mapping) else ((one, None) for one in metrics):
        if isinstance(metric, str) and metric == "auto":
            watches = {guard.name: guard for guard in _guards(classes, known)} | watches
            continue
        try:
            watch = Watch.of(metric, {}, tolerance, classes, known)
        except ValueError as error:
            raise ValueError(f"metrics holds {metric!r:.80}: {error}") from error
        if np.ndim(watch.reference) or not np.isfinite(watch.reference):
            raise ValueError(f"metrics holds {watch.name!r}, which is not one finite number on the reference.")
        name, number = watch.name, 1
        while name in watches and not watches[name].guard:
            name = f"{watch.name} {(number := number + 1)}"
        watches[name] = replace(watch, name=name)
    return list(watches.values())


def watches_within(watches: list[Watch], classes: Array | None, known: Known) -> list[Watch]:
    """Measure the same metrics on a part of the reference, leaving out those that it is too small to show."""
    guards = {guard.name: guard for guard in _guards(classes, known)} if any(one.guard for one in watches) else {}
    found = (
        guards.get(one.name)
        if one.guard
        else replace(Watch.of(one.metric, one.options, one.tolerance, classes, known), name=one.name)
        for one in watches
    )
    return [one for one in found if one and np.isfinite(one.reference)]


def _guards(classes: Array | None, known: Known) -> Iterator[Watch]:
    """Watch that each rare class keeps half of its recall, and half of its ROC AUC's lead over chance."""
    if classes is None:
        return
    for column in rare_classes(np.bincount(known.targets, minlength=len(classes))):
        member, label = known.targets == column, classes.tolist()[column]
        options, suffix = ({}, "") if (len(classes), column) == (2, 1) else ({"pos_label": label}, f" of class {label}")
        ranks = member.sum() >= LEAST_FOUND and rank_z(known.outputs.scores[:, column], member) > SIGNIFICANT_Z
        finds = np.sum(known.outputs.predicted[member] == column) >= LEAST_FOUND
        for metric, chance, shown in (("recall", 0, finds), ("roc_auc", 1 / 2, ranks)):
            if shown:
                watch = Watch.of(metric, options, None, classes, known)
                yield replace(watch, name=metric + suffix, tolerance=float(watch.reference - chance) / 2, guard=True)
