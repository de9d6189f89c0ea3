"""From the draws to the figures that a result reports, each with its verdict."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sklearn_idiv._posterior.choosing import labels_to_settle, next_design
from sklearn_idiv._posterior.draws import Draws, Statistic, mean_losses
from sklearn_idiv._posterior.sampling import SamplingDesign
from sklearn_idiv._results.diagnosis import Diagnosis, by_cause
from sklearn_idiv._results.doubts import LEAST_LABELS, label_doubts
from sklearn_idiv._results.limits import Limits, MetricLimit
from sklearn_idiv._results.verdict import VERDICTS, decide
from sklearn_idiv._saving.format import Record
from sklearn_idiv._typing import Array

# The share of the labels that is chosen for metrics that the user named, or else for the guards.
METRIC_SHARE, GUARD_SHARE = 0.7, 0.3
# This many labels of a rare class show that it is still there.
LEAST_SEEN = 3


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
    chance_degraded : float
        The chance that the metric is beyond its ``limit`` on rows like these. It is NaN if there is no limit.
    """

    value: Any
    interval: tuple[Any, Any]
    reference: Any
    tolerance: float
    verdict: str
    greater_is_better: bool
    chance_degraded: float

    @property
    def limit(self) -> Any:
        """The worst value that is accepted."""
        return self.reference - self.tolerance if self.greater_is_better else self.reference + self.tolerance


@dataclass(frozen=True)
class Findings:
    """What a result reported. It is saved with the state, so that a later release shows the same figures."""

    verdict: str
    chance_degraded: float
    risk: MetricEstimate
    metrics: dict[str, MetricEstimate]  # those that bore on the verdict
    doubts: tuple[str, ...]
    explanations: dict[str, float]
    row_risk: Array
    class_shares: Array
    novel_share: float
    n_labels: int


@dataclass(frozen=True)
class Judge:
    """A batch's draws, beside what they are judged by."""

    draws: Draws
    limits: Limits
    diagnosis: Diagnosis

    @cached_property
    def _blind(self) -> bool:
        """Whether there is too little to go by, so that every verdict is "uncertain"."""
        state = self.draws.posterior.state
        return len(state.labels) < min(LEAST_LABELS, len(state)) if len(state.labels) else self.diagnosis.blind

    @cached_property
    def _doubts(self) -> tuple[str, ...]:
        posterior, limit = self.draws.posterior, self.limits.reference_risk + self.limits.tolerance
        lifted = len(posterior.state.labels) if len(posterior.open_rows) else np.finfo(float).max
        standing = (doubt.text for doubt in self.diagnosis.doubts if doubt.labels > lifted)
        return *standing, *label_doubts(posterior, limit, too_few=self._blind)

    @cached_property
    def _explanations(self) -> dict[str, float]:
        """The fitted weights or, once there are labels, the posterior's."""
        posterior, weights = self.draws.posterior, self.diagnosis.weights
        return by_cause(
            dict.fromkeys(weights, 0.0) | posterior.hypothesis_weights() if len(posterior.state.labels) else weights
        )

    @property
    def _risk_limit(self) -> MetricLimit:
        return MetricLimit(self.limits.loss.name, None, {}, self.limits.reference_risk, False, self.limits.tolerance)

    def figure(self, limit: MetricLimit) -> Statistic:
        """Give the function of labellings behind the risk or a metric."""
        loss = self.draws.posterior.loss
        return partial(mean_losses, loss) if limit.metric is None else limit.read(loss.classes)

    def estimate(self, limit: MetricLimit) -> MetricEstimate:
        """Estimate the risk or a metric, and give its verdict."""
        figure, chance, verdict = self.figure(limit), np.nan, "uncertain"
        ends: Any = self.draws.estimate(figure, self.limits.confidence)
        value, low, high = ends if np.ndim(ends[0]) else map(float, ends)
        if not np.ndim(value):
            if np.isfinite([limit.reference, limit.tolerance]).all() and not np.isnan(value):
                edge = limit.worse * limit.reference + limit.tolerance
                chance = self.draws.chance_above(lambda labellings: limit.worse * figure(labellings), edge)
            if not (self._blind or np.isnan(chance)):
                verdict = decide(chance, self.limits.confidence, self.limits.among, doubtful=bool(self._doubts))
        if verdict == "degraded" and limit.guard and not self._class_is_there(limit):
            verdict = "uncertain"
        return MetricEstimate(value, (low, high), limit.reference, limit.tolerance, verdict, limit.worse < 0, chance)

    def _class_is_there(self, guard: MetricLimit) -> bool:
        """Tell whether a fault or the labels speak against a rare class having left the batch, which is no failure."""
        posterior = self.draws.posterior
        column = guard.read(posterior.loss.classes).positive(posterior.widened(posterior.state.outputs))
        seen = int(np.count_nonzero(posterior.labelled.targets == column))
        return self._explanations.get("fault", 0) > 1 / 2 or seen >= LEAST_SEEN

    def _counts(self, limit: MetricLimit) -> bool:
        """Tell whether a monitored metric bears on the verdict.

        A batch often holds too few rows of a rare class to show anything. So a guard, which the user did not ask for,
        counts only once its estimate has gone half of the way to its limit. A loss of ranking cannot be told
        without labels, so that guard waits for some.
        """
        if limit.guard and limit.metric == "roc_auc" and not len(self.draws.posterior.state.labels):
            return False
        return not limit.guard or bool(self.draws.value(self.figure(limit)) < limit.reference - limit.tolerance / 2)

    def findings(self) -> Findings:
        """Estimate the risk and the monitored metrics, and give the verdict."""
        risk, state = self.estimate(self._risk_limit), self.draws.posterior.state
        metrics = {limit.name: self.estimate(limit) for limit in self.limits.metrics if self._counts(limit)}
        figures = [risk, *metrics.values()]
        shares, novel_share = (np.zeros(0), 0.0) if state.outputs.regression else self.draws.class_shares()
        return Findings(
            max((one.verdict for one in figures), key=VERDICTS.index),
            float(np.nanmax([one.chance_degraded for one in figures])),
            risk,
            metrics,
            self._doubts,
            self._explanations,
            self.draws.row_risk(risk.value),
            shares,
            novel_share,
            len(state.labels),
        )

    def design(self, findings: Findings) -> SamplingDesign:
        """Plan the next round of labels."""
        share = GUARD_SHARE if all(one.guard for one in self.limits.metrics) else METRIC_SHARE
        return next_design(self.draws, findings.row_risk, list(map(self.figure, self.limits.metrics)), share)

    def labels_to_settle(self, findings: Findings) -> float:
        """Give about how many more labels would settle an uncertain verdict; infinity if no number would."""
        found, count = {self._risk_limit.name: findings.risk} | findings.metrics, findings.n_labels
        unsettled = (
            one
            for one in (self._risk_limit, *self.limits.metrics)
            if one.name in found and found[one.name].verdict == "uncertain"
        )
        needs = [
            labels_to_settle(self.draws, self.figure(one), found[one.name].limit, self.limits.confidence)
            for one in unsettled
            if decide(found[one.name].chance_degraded, self.limits.confidence, self.limits.among, doubtful=False)
            == "uncertain"
        ]
        doubts = [doubt.labels for doubt in self.diagnosis.doubts]
        return max(max([0, *needs, *doubts]) - count, count / 2, LEAST_LABELS)
