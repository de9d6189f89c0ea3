"""The answer for one batch."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from sklearn_idiv._explain.importance import Importance
from sklearn_idiv._inputs.labels import given_labels
from sklearn_idiv._inputs.parameters import check_count
from sklearn_idiv._inputs.profile import Changes
from sklearn_idiv._inputs.rows import as_positions
from sklearn_idiv._model.threads import one_blas_thread
from sklearn_idiv._posterior.baseline import Baseline
from sklearn_idiv._posterior.draws import Draws
from sklearn_idiv._posterior.metric import Metric
from sklearn_idiv._posterior.posterior import Posterior
from sklearn_idiv._posterior.sampling import SamplingDesign
from sklearn_idiv._posterior.state import State
from sklearn_idiv._results import text
from sklearn_idiv._results.diagnosis import Diagnosis, Drivers
from sklearn_idiv._results.html import render_frame, render_page
from sklearn_idiv._results.judgement import Findings, Judge, MetricEstimate
from sklearn_idiv._results.limits import Limits, note_metrics
from sklearn_idiv._results.pictures import THUMBNAILS, thumbnail
from sklearn_idiv._results.plots import AssessmentDisplay
from sklearn_idiv._results.summary import ClassShare, Figure, RiskyRow, Summary
from sklearn_idiv._saving.format import Packed, Record, pack, stamp
from sklearn_idiv._typing import Array, Rows

# The number of `to_dict`'s format, which changes when a key is removed or changes its meaning.
JSON_FORMAT = 1

SCALARS = (
    "verdict",
    "chance_degraded",
    "risk",
    "reference_risk",
    "tolerance",
    "confidence",
    "shift",
    "discrepancy",
    "i_divergence",
    "error_bound",
    "p_value",
    "uncovered",
    "novel_share",
    "loss",
    "n_labels",
)
NUMBERS = ("discrepancy", "i_divergence", "error_bound", "p_value", "uncovered", "tolerance")
SUMMARISED = (
    *("verdict", "chance_degraded", "confidence", "loss", "shift", "explanations", "novel_share", "uncovered"),
    *("doubts", "n_labels", "column_changes"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Record):
    """Whether the model applies to a batch, how much worse it is, and why. ``print`` it for a summary.

    It comes from :meth:`DiscrepancyEstimator.assess` and is immutable. Risks are mean losses, weighted if the rows
    have a ``sample_weight``.
    """

    _state: State
    _baseline: Baseline
    _limits: Limits
    _diagnosis: Diagnosis
    _findings: Findings
    _fixed_design: SamplingDesign | None = None  # a monitor's, which labels do not change
    _images: Rows = None

    @classmethod
    @one_blas_thread
    def _of(cls, state: State, baseline: Baseline, limits: Limits, diagnosis: Diagnosis, **others: Any) -> Self:
        """Judge a batch by its state."""
        findings = Judge(Draws(Posterior(state, baseline, limits.loss)), limits, diagnosis).findings()
        return cls(state, baseline, limits, diagnosis, findings, **others)

    def _judge(self) -> Judge:
        """Draw again what the findings were read from."""
        return Judge(Draws(Posterior(self._state, self._baseline, self._limits.loss)), self._limits, self._diagnosis)

    @property
    def verdict(self) -> str:
        """One of "applies", "degraded" and "uncertain". It follows from ``chance_degraded``.

        It is "applies" if that chance is at most ``(1 - confidence) / 2`` and there are no ``doubts``, and "degraded"
        if it is at least 0.8, or up to 0.97 among many segments. With too few rows or labels to judge, it is
        "uncertain".
        """
        return self._findings.verdict

    @property
    def chance_degraded(self) -> float:
        """The chance that the risk is above ``reference_risk + tolerance`` on rows like these.

        A small batch's luck does not count as harm. If one of the ``metrics`` that bear on the verdict has a greater
        chance of being beyond its limit, it is that one.
        """
        return self._findings.chance_degraded

    @property
    def risk(self) -> float:
        """The estimated risk on the batch."""
        return self._findings.risk.value

    @property
    def interval(self) -> tuple[float, float]:
        """Bounds, at ``confidence``, for the mean loss on these very rows."""
        return self._findings.risk.interval

    @property
    def reference_risk(self) -> float:
        """The held-out risk on the reference."""
        return self._limits.reference_risk

    @property
    def tolerance(self) -> float:
        """The rise in risk that is accepted."""
        return self._limits.tolerance

    @property
    def confidence(self) -> float:
        """The level of every interval."""
        return self._limits.confidence

    @property
    def loss(self) -> str:
        """The name of the loss, or "custom"."""
        return self._limits.loss.name

    @property
    def shift(self) -> str:
        """What best explains the batch: "none", "covariate", "class_mix" or "unfamiliar".

        "unfamiliar" includes faults and new classes; ``explanations`` tells them apart.
        """
        leader = next(iter(self._findings.explanations))
        if not (self._diagnosis.moved or (self._findings.risk.verdict == "degraded" and leader != "covariate")):
            return "none"
        return leader if leader in ("covariate", "class_mix") else "unfamiliar"

    @property
    def doubts(self) -> tuple[str, ...]:
        """Why the evidence cannot support "applies", if it cannot."""
        return self._findings.doubts

    @property
    def n_labels(self) -> int:
        """How many of the batch's labels the estimate uses."""
        return self._findings.n_labels

    @property
    def row_risk(self) -> Array:
        """Each batch row's expected loss, in input order. Their weighted mean is ``risk``."""
        return np.broadcast_to(self._findings.row_risk, len(self._state))  # a view that cannot be written to

    @property
    def p_value(self) -> float:
        """The p-value against "the model's outputs are distributed as on the reference"."""
        return self._diagnosis.p_value

    @property
    def uncovered(self) -> float:
        """The share of the batch that has no reference row nearby."""
        return self._diagnosis.uncovered

    @property
    def i_divergence(self) -> float:
        """The paper's estimate of the discrepancy."""
        return self._diagnosis.i_divergence

    @property
    def error_bound(self) -> float:
        """The sampling term of the paper's bound on ``i_divergence``."""
        return self._diagnosis.error_bound

    @property
    def discrepancy(self) -> float:
        """``max(i_divergence, abs(risk - reference_risk))``; 0 means that the model sees no difference."""
        return max(self.i_divergence, abs(self.risk - self.reference_risk))

    @cached_property
    def weights(self) -> Array:
        """An importance weight for each reference row, computed on first use.

        They have a mean of 1, and are flattened if need be until they are worth half of the rows. If the reference has
        over 4,000 rows, read those of a result that was loaded from a file with
        :meth:`DiscrepancyEstimator.weights_of`.
        """
        if (importance := self._diagnosis.importance) is None:
            raise ValueError("A monitor keeps no weights. Take them from the result of add, or call assess.")
        return np.broadcast_to(importance() if callable(importance) else importance, self._baseline.sample.rows)

    @property
    def explanations(self) -> dict[str, float]:
        """The weight of each explanation, largest first. They sum to 1.

        The names are "covariate", "class_mix", "fault", "unfamiliar" and "new_class", as far as they can apply to the
        model. With no shift, "covariate" leads. The batch's labels change the weights.
        """
        return dict(self._findings.explanations)

    @property
    def novel_share(self) -> float:
        """The estimated share of the batch's rows that belong to no known class; 0 for a regressor."""
        return self._findings.novel_share

    @property
    def class_shares(self) -> dict[Any, float]:
        """The estimated share of each class in the batch. With ``novel_share`` they sum to 1. Empty for a regressor."""
        if (classes := self._limits.loss.classes) is None:
            return {}
        return dict(zip(classes.tolist(), self._findings.class_shares.tolist(), strict=True))

    @property
    def column_changes(self) -> Changes:
        """Plain facts about each column that changed, whether or not the model responds to it.

        The facts are more missing values, unseen levels, values out of range, a constant and another dtype. It is
        empty unless the rows are a table. With ``feature_extractor=None`` it lists only dtypes.
        """
        return dict(self._diagnosis.column_changes)

    @property
    def drivers(self) -> Drivers:
        """Each column's effect on the model's outputs, in their standard deviations, largest first.

        It is empty unless the features are a table's columns.
        """
        if self._diagnosis.drivers is None:
            raise ValueError("This result was saved without its drivers. Assess the batch again.")
        return dict(self._diagnosis.drivers)

    def riskiest_rows(self, n: int = 10) -> Array:
        """Return the positions of the ``n`` batch rows with the highest ``row_risk``, highest first."""
        check_count("n", n)
        return np.argsort(-self.row_risk, kind="stable")[:n]

    @property
    def metrics(self) -> dict[str, MetricEstimate]:
        """The metrics that the verdict also answers for, by name. The estimator's ``metrics`` chooses them."""
        return dict(self._metrics)

    @cached_property
    @one_blas_thread
    def _metrics(self) -> dict[str, MetricEstimate]:
        judge, found = self._judge(), self._findings.metrics
        return {one.name: found.get(one.name) or judge.estimate(one) for one in self._limits.metrics}

    @one_blas_thread
    def metric(
        self, metric: Any, *, tolerance: float | str = "auto", greater_is_better: bool | None = None, **options: Any
    ) -> MetricEstimate:
        """Estimate any metric on the batch, with its interval, its value on the reference and a verdict.

        Parameters
        ----------
        metric : str, scorer or callable
            For classifiers: "accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc",
            "average_precision", "ks" or "confusion_matrix". For regressors: "mean_absolute_error",
            "mean_squared_error", "root_mean_squared_error", "r2" or "wape". Or a name from :attr:`metrics`, the name of
            one of scikit-learn's scorers, a scorer from ``make_scorer``, or a function of ``(y_true, y_pred)``. A
            function gets predicted labels unless it calls its second argument ``y_score`` or ``y_proba``.
        tolerance : float or "auto", default="auto"
            By how much the metric may be worse than on the reference. The risk and the monitored metrics keep their
            own, however they are written. Otherwise it is 0.05 for a classifier's score of at most 1, or half of the
            score if that is less. For other metrics it is a fifth of the distance to a perfect model's value.
        greater_is_better : bool, optional
            Which way is worse. It is needed for a function, such as a default rate, whose value for a perfect model is
            at neither end of its range.
        **options
            Passed to the metric, such as ``average`` or ``pos_label``. Of two classes, the positive one is by default
            the label 1, as in scikit-learn, or else the second. More classes are macro-averaged over those that occur.

        Returns
        -------
        MetricEstimate
        """
        if monitored := self._limits.named(metric, options):
            if (tolerance, greater_is_better) == ("auto", None):
                return self._metrics[monitored.name]
            metric, options = monitored.metric, monitored.options
        limit = self._limits.limit_of(metric, options, self._baseline.sample, tolerance, greater_is_better)
        return self._judge().estimate(limit)

    @one_blas_thread
    def estimate(self, metric: Any, **options: Any) -> Any:
        """Return the ``value`` of :meth:`metric`, without the time that its interval takes.

        The confusion matrix holds expected counts, in the order of ``class_shares``.
        """
        if monitored := self._limits.named(metric, options):
            return self._metrics[monitored.name].value
        draws = self._judge().draws
        value = draws.value(Metric.of(metric, options, draws.posterior.loss.classes))
        return value if np.ndim(value) else float(value)

    @cached_property
    def _design(self) -> SamplingDesign:
        return self._fixed_design or self._judge().design(self._findings)

    @one_blas_thread
    def rows_to_label(self, n: int) -> Array:
        """Return the positions of ``n`` batch rows that have no label yet, chosen for the risk and the ``metrics``.

        A larger ``n`` gives the same rows and more. Unless they are all that are left, they come in the order in which
        to label them, so any first part of them is a fair sample too.
        """
        check_count("n", n)
        labels, left = self._state.labels, len(self._state) - len(self._state.labels)
        if n > left:
            raise ValueError(f"n is {n}, but the batch has only {left} rows{' without a label' * bool(len(labels))}.")
        if n == left:
            return np.delete(np.arange(len(self._state)), labels.rows)
        order = self._design.order
        return np.r_[order[~np.isin(order, np.r_[labels.rows, labels.skipped])], labels.skipped][:n].astype(np.intp)

    @one_blas_thread
    def with_labels(self, rows: Any, y: Any, *, random_sample: bool = False) -> Self:
        """Return a new assessment that uses these labels too. Its intervals no longer rest on the kind of shift.

        Parameters
        ----------
        rows : array-like of shape (n,)
            Positions from :meth:`rows_to_label`, in any order. Up to half of those may be left out, and can follow
            later. A row that already has a label gets the new one.
        y : array-like of shape (n,)
            Their labels, in the same order. None or NaN leaves a row unlabelled.
        random_sample : bool, default=False
            Set it to state that ``rows`` are a uniform random sample of the batch. Rows chosen in any other way
            would bias the estimate, and are refused.

        Returns
        -------
        Assessment
        """
        total, before = len(self._state), self._state
        if self.n_labels > len(before.labels):
            raise ValueError("This result was saved without its labels. Assess the batch again.")
        rows = as_positions(rows, total)
        present, values = given_labels(y, len(rows), self._limits.loss.classes)
        if not present.any():
            return self
        labels = before.labels.added(rows[present], values, None if random_sample else lambda: self._design, total)
        state = replace(before, labels=labels, waiting=before.waiting.without(labels.rows))
        others = {"_fixed_design": self._fixed_design, "_images": self._images}
        return self._of(state, self._baseline, self._limits, self._diagnosis, **others)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as strict JSON data, with a ``"format"`` number. Row-level arrays are left out."""
        return {
            "format": JSON_FORMAT,
            **{name: getattr(self, name) for name in SCALARS},
            "interval": list(self.interval),
            "doubts": list(self.doubts),
            "metrics": {name: _plain(one) for name, one in self.metrics.items()},
            "explanations": self.explanations,
            "column_changes": {str(name): list(facts) for name, facts in self.column_changes.items()},
            "outputs_only": self._diagnosis.outputs_only,
            "n_rows": len(self.row_risk),
            "n_reference_rows": self._baseline.sample.rows,
            "class_shares": {str(name): share for name, share in self.class_shares.items()},
            "drivers": None
            if self._diagnosis.drivers is None
            else {str(name): size for name, size in self.drivers.items()},
        }

    def to_html(self, path: str | Path | None = None) -> str:
        """Return the report as one self-contained page, and write it to ``path`` if one is given."""
        page = render_page(self._summary())
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def plot(self, ax: Any = None) -> AssessmentDisplay:
        """Plot the risk and, without ``ax``, the drivers, the class shares and the riskiest images beside it."""
        return AssessmentDisplay(self).plot(ax)

    def _figure(self, metric: Any) -> Figure:
        """Give any metric, or for None the risk, as the reports show it."""
        one, name = self._findings.risk, text.LOSSES[self.loss]
        if metric is not None:
            one, name = self.metric(metric), metric
            name = name if isinstance(name, str) else Metric.of(metric, {}, self._limits.loss.classes).name
        percent = metric is None and self.loss == "zero_one"
        return Figure(
            name,
            one.value,
            one.interval,
            one.reference,
            one.limit,
            one.verdict,
            one.greater_is_better,
            percent,
            one.chance_degraded,
        )

    def _figures(self) -> list[Figure]:
        return list(map(self._figure, [None, *self._metrics]))

    def _summary(self) -> Summary:
        reference, forecast = self._baseline.sample, self._state.forecast
        before = [] if self._diagnosis.reference_shares is None else self._diagnosis.reference_shares.tolist()
        numbers = {name: getattr(self, name) for name in NUMBERS}
        return Summary(
            **{name: getattr(self, name) for name in SUMMARISED},
            figures=self._figures(),
            drivers=self._diagnosis.drivers or {},
            class_shares=[
                ClassShare(name, old, new) for (name, new), old in zip(self.class_shares.items(), before, strict=True)
            ],
            numbers=numbers | {"rows in the batch": len(self._state), "rows in the reference": reference.rows},
            pictures=self._pictures,
            outputs_only=self._diagnosis.outputs_only,
            earlier=0 if forecast is None else forecast.batches,
            unlabelled=len(self._state) - self.n_labels,
            labels_to_settle=one_blas_thread(lambda: self._judge().labels_to_settle(self._findings)),
        )

    def _pictures(self) -> list[RiskyRow]:
        if self._images is None:
            return []
        classes, predicted, novel = (
            self._limits.loss.classes,
            self._state.outputs.predicted,
            self._judge().draws.row_novel(),
        )
        answers = predicted if classes is None else classes[predicted]
        return [
            RiskyRow(row, self.row_risk[row], novel[row], answers[row], picture)
            for row in self.riskiest_rows(THUMBNAILS).tolist()
            if (picture := thumbnail(self._images, row))
        ]

    def _repr_html_(self) -> str | None:
        return render_frame(self._summary())

    def __str__(self) -> str:
        return text.printed(self._summary())

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"Assessment(verdict={self.verdict!r}, risk={self.risk:.4g}, interval=({low:.4g}, {high:.4g}), "
            f"reference_risk={self.reference_risk:.4g}, shift={self.shift!r})"
        )

    @one_blas_thread
    def __getstate__(self) -> Packed:
        note_metrics(self._baseline.sample, self._limits.loss.classes)
        importance = self._diagnosis.importance
        importance = importance.saved() if isinstance(importance, Importance) else importance
        return stamp(pack(replace(self, _diagnosis=replace(self._diagnosis, importance=importance))))


def _plain(estimate: MetricEstimate) -> dict[str, Any]:
    """Give a metric as strict JSON data. One that is undefined on the batch has null for its figures."""
    numbers = estimate.value, *estimate.interval, estimate.chance_degraded
    value, low, high, chance = (None if np.isnan(number) else number for number in numbers)
    return vars(estimate) | {"value": value, "interval": [low, high], "chance_degraded": chance}
