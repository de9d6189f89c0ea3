"""The answer for one batch."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from sklearn_idiv._explain.importance import Importance
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._infer.labels.risk import Prior
from sklearn_idiv._infer.metrics.measure import Measurement, Standard, note_standards
from sklearn_idiv._inputs.labels import given_labels
from sklearn_idiv._inputs.parameters import check_count
from sklearn_idiv._inputs.profile import Changes
from sklearn_idiv._inputs.rows import as_positions
from sklearn_idiv._model.losses import Loss
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._model.threads import one_blas_thread
from sklearn_idiv._posterior.labelled import Known
from sklearn_idiv._posterior.metric import Metric
from sklearn_idiv._posterior.posterior import Knowledge
from sklearn_idiv._posterior.sampling import Labels, Round
from sklearn_idiv._ratio.crossfit import LogRatio
from sklearn_idiv._results import text
from sklearn_idiv._results.doubts import Doubt
from sklearn_idiv._results.html import render_frame, render_page
from sklearn_idiv._results.judgement import Rules, judge, judge_metric, next_offer, risk_verdict
from sklearn_idiv._results.pictures import THUMBNAILS, thumbnail
from sklearn_idiv._results.plots import AssessmentDisplay
from sklearn_idiv._results.summary import ClassShare, Gauge, RiskyRow, Summary
from sklearn_idiv._results.watched import MetricEstimate, Watch
from sklearn_idiv._saving.format import Saved, pack, stamp, unpack, unstamp
from sklearn_idiv._saving.format1 import assessment_from_format_1
from sklearn_idiv._typing import Array, Rows

# The number of `to_dict`'s format, which changes when a key is removed or changes its meaning.
JSON_FORMAT = 1

Drivers = dict[Hashable, float]
SCALARS = (
    "verdict",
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
FIGURES = ("discrepancy", "i_divergence", "error_bound", "p_value", "uncovered", "tolerance")
SUMMARISED = (
    *("verdict", "confidence", "loss", "shift", "explanations", "novel_share", "uncovered"),
    *("doubts", "n_labels", "column_changes"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Saved):
    """Whether the model applies to a batch, how much worse it is, and why. ``print`` it for a summary.

    It comes from :meth:`DiscrepancyEstimator.assess` and is immutable. Risks are mean losses.

    Attributes
    ----------
    verdict : {"applies", "degraded", "uncertain"}
        With ``limit = reference_risk + tolerance``: "applies" if the interval ends at or below the limit and there
        are no ``doubts``; "degraded" if ``risk`` is above the limit and the interval lies above ``reference_risk``.
        If one of the ``metrics`` has a worse verdict, it is that one.
    risk : float
        The estimated risk on the batch.
    interval : tuple of float
        Bounds, at ``confidence``, for the mean loss on these very rows.
    reference_risk, tolerance, confidence : float
        The held-out risk on the reference, the rise that is accepted, and the interval's level.
    shift : {"none", "covariate", "class_mix", "unfamiliar"}
        What best explains the batch. "unfamiliar" includes faults and new classes; ``explanations`` tells them apart.
    doubts : tuple of str
        Why the evidence cannot support "applies", if it cannot.
    i_divergence, error_bound : float
        The paper's estimate of the discrepancy, and the sampling term of its bound.
    p_value : float
        Against "the model's outputs are distributed as on the reference".
    uncovered : float
        The share of the batch that has no reference row nearby.
    row_risk : ndarray of shape (n_batch_rows,)
        Each batch row's expected loss, in input order.
    loss : str
        The name of the loss, or "custom".
    n_labels : int
        How many of the batch's labels the estimate uses.
    """

    verdict: str
    risk: float
    interval: tuple[float, float]
    reference_risk: float
    tolerance: float
    confidence: float
    shift: str
    doubts: tuple[str, ...]
    i_divergence: float
    error_bound: float
    p_value: float
    uncovered: float
    row_risk: Array
    loss: str
    _explanations: dict[str, float]
    _column_changes: Changes
    _metrics: dict[str, MetricEstimate]  # the watched ones, as far as they have been asked for
    _knowledge: Knowledge
    _rules: Rules
    _reference_shares: Array | None
    _reference_rows: int
    _weights: Importance | Array | float | None  # None in a monitor's history
    _drivers: Drivers | None  # None in a result of format 1 whose batch was not kept
    _rows: Rows = None  # kept only to show images
    n_labels: int = 0
    _outputs_only: bool = False  # whether the diagnosis had no features to read
    _earlier: int = 0  # how many earlier batches' labels it uses
    _fixed_offer: Round | None = None  # a monitor's, which labels do not change

    def __post_init__(self) -> None:
        self.row_risk.flags.writeable = False

    @cached_property
    def _wide(self) -> Knowledge:
        return self._knowledge.widened()

    @property
    def discrepancy(self) -> float:
        """``max(i_divergence, abs(risk - reference_risk))``; 0 means that the model sees no difference."""
        return max(self.i_divergence, abs(self.risk - self.reference_risk))

    @cached_property
    def weights(self) -> Array:
        """An importance weight for each reference row, computed on first use.

        They have a mean of 1, and are flattened if need be until they are worth half of the rows. If the reference has
        over 4,000 rows, a result that was loaded from a file needs its estimator to be loaded too.
        """
        if self._weights is None:
            raise ValueError("A monitor keeps no weights. Take them from the result of add, or call assess.")
        return np.broadcast_to(self._weights() if callable(self._weights) else self._weights, self._reference_rows)

    @property
    def explanations(self) -> dict[str, float]:
        """The weight of each explanation, largest first. They sum to 1.

        The names are "covariate", "class_mix", "fault", "unfamiliar" and "new_class", as far as they can apply to the
        model. With no shift, "covariate" leads.
        """
        return dict(self._explanations)

    @property
    def novel_share(self) -> float:
        """The estimated share of the batch's rows that belong to no known class; 0 for a regressor."""
        return float(np.mean(self._wide.row_novel))

    @property
    def class_shares(self) -> dict[Any, float]:
        """The estimated share of each class in the batch. With ``novel_share`` they sum to 1. Empty for a regressor."""
        if (classes := self._knowledge.loss.classes) is None:
            return {}
        return dict(zip(classes.tolist(), self._wide.class_shares.tolist(), strict=True))

    @property
    def column_changes(self) -> Changes:
        """Plain facts about each column that changed, whether or not the model responds to it.

        The facts are more missing values, unseen levels, values out of range, a constant and another dtype. It is
        empty unless the rows are a table. With ``feature_extractor=None`` it lists only dtypes.
        """
        return dict(self._column_changes)

    @property
    def drivers(self) -> Drivers:
        """Each column's effect on the model's outputs, in their standard deviations, largest first.

        It is empty unless the features are a table's columns.
        """
        if self._drivers is None:
            raise ValueError("This result was saved by 0.1.0 without its drivers. Assess the batch again.")
        return dict(self._drivers)

    def riskiest_rows(self, n: int = 10) -> Array:
        """Return the positions of the ``n`` batch rows with the highest ``row_risk``, highest first."""
        check_count("n", n)
        return np.argsort(-self.row_risk, kind="stable")[:n]

    @property
    def metrics(self) -> dict[str, MetricEstimate]:
        """The metrics that the verdict also answers for, by name. The estimator's ``metrics`` chooses them."""
        return {watch.name: self.metric(watch.name) for watch in self._rules.watches}

    @one_blas_thread
    def metric(self, metric: Any, *, tolerance: float | str = "auto", **options: Any) -> MetricEstimate:
        """Estimate any metric on the batch, with its interval, its value on the reference and a verdict.

        Parameters
        ----------
        metric : str, scorer or callable
            For classifiers: "accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc",
            "average_precision" or "confusion_matrix". For regressors: "mean_absolute_error", "mean_squared_error",
            "root_mean_squared_error" or "r2". Or a name from :attr:`metrics`, the name of one of scikit-learn's
            scorers, a scorer from ``make_scorer``, or a function of ``(y_true, y_pred)``. A function gets predicted
            labels unless it calls its second argument ``y_score`` or ``y_proba``.
        tolerance : float or "auto", default="auto"
            By how much the metric may be worse than on the reference. A watched metric keeps its own. Otherwise it is
            0.05 for a classifier's score of at most 1, or half of the score if that is less. For other metrics it is a
            fifth of the distance to a perfect model's value.
        **options
            Passed to the metric, such as ``average`` or ``pos_label``. By default the second of two classes is the
            positive one, and more classes are macro-averaged over those that occur.

        Returns
        -------
        MetricEstimate
        """
        watched = self._watched(metric, options)
        judged = partial(judge_metric, knowledge=self._wide, rules=self._rules, doubtful=bool(self.doubts))
        if watched and tolerance == "auto":
            return self._metrics.get(watched.name) or self._metrics.setdefault(watched.name, judged(watched))
        metric, options = (watched.metric, watched.options) if watched else (metric, options)
        return judged(Watch.of(metric, options, tolerance, self._wide.loss.classes, self._wide.reference))

    @one_blas_thread
    def estimate(self, metric: Any, **options: Any) -> Any:
        """Return the ``value`` of :meth:`metric`, without the time that its interval takes.

        The confusion matrix holds expected counts, in the order of ``class_shares``.
        """
        if watched := self._watched(metric, options):
            return watched.measure(self._wide).value
        read = Metric.of(metric, options, self._wide.loss.classes)
        return Measurement(read, self._wide, Standard.of(read, self._wide.reference)).value

    def _watched(self, metric: Any, options: dict[str, Any]) -> Watch | None:
        named = (w for w in self._rules.watches if (metric, options) in ((w.name, {}), (w.metric, w.options)))
        return next(named, None)

    @cached_property
    def _offer(self) -> Round:
        return self._fixed_offer or next_offer(self._wide, self._rules.watches)

    @one_blas_thread
    def rows_to_label(self, n: int) -> Array:
        """Return the positions of ``n`` batch rows that have no label yet, chosen for the risk and the ``metrics``.

        A larger ``n`` gives the same rows and more. Unless they are all that are left, they come in the order in which
        to label them, so any first part of them is a fair sample too.
        """
        check_count("n", n)
        labels, left = self._knowledge.labels, len(self._wide.open_rows)
        if n > left:
            raise ValueError(f"n is {n}, but the batch has only {left} rows{' without a label' * bool(len(labels))}.")
        if n == left:
            return self._wide.open_rows.copy()
        offer = self._offer.offer
        return np.r_[offer[~np.isin(offer, np.r_[labels.rows, labels.skipped])], labels.skipped][:n].astype(np.intp)

    @one_blas_thread
    def with_labels(self, rows: Any, y: Any, *, random_sample: bool = False) -> Self:
        """Return a new assessment that uses these labels too. Its interval holds under any shift.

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
        total, before = len(self.row_risk), self._knowledge
        if self.n_labels > len(before.labels):
            raise ValueError("This result was saved by 0.1.0 without its labels. Assess the batch again.")
        rows = as_positions(rows, total)
        present, values = given_labels(y, len(rows), before.loss.classes)
        if not present.any():
            return self
        labels = before.labels.added(rows[present], values, None if random_sample else lambda: self._offer, total)
        return self._judged(replace(before, labels=labels))

    def _judged(self, knowledge: Knowledge) -> Self:
        figures = vars(judge(wide := knowledge.widened(), self._rules)).copy()
        result = replace(
            self, _metrics=figures.pop("metrics"), **figures, n_labels=len(wide.labels), _knowledge=knowledge
        )
        vars(result)["_wide"] = wide
        return result

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as strict JSON data, with a ``"format"`` number. Row-level arrays are left out."""
        return {
            "format": JSON_FORMAT,
            **{name: getattr(self, name) for name in SCALARS},
            "interval": list(self.interval),
            "doubts": list(self.doubts),
            "metrics": {name: _plain(one) for name, one in self.metrics.items()},
            "explanations": self.explanations,
            "column_changes": {str(name): list(facts) for name, facts in self._column_changes.items()},
            "outputs_only": self._outputs_only,
            "n_rows": len(self.row_risk),
            "n_reference_rows": self._reference_rows,
            "class_shares": {str(name): share for name, share in self.class_shares.items()},
            "drivers": None if self._drivers is None else {str(name): size for name, size in self.drivers.items()},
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

    def _gauge(self, metric: Any) -> Gauge:
        """Give any metric, or for None the risk, as the reports show it."""
        if metric is not None:
            one, name = (
                self.metric(metric),
                metric if isinstance(metric, str) else Metric.of(metric, {}, self._wide.loss.classes).name,
            )
            return Gauge(
                name, one.value, one.interval, one.reference, one.limit, one.verdict, one.greater_is_better, False
            )
        limit, verdict = self.reference_risk + self.tolerance, self.verdict
        if self._rules.watches:
            verdict = risk_verdict(self._wide, self._rules, self.risk, self.interval, doubtful=bool(self.doubts))
        name, percent = text.LOSSES[self.loss], self.loss == "zero_one"
        return Gauge(name, self.risk, self.interval, self.reference_risk, limit, verdict, False, percent)

    def _gauges(self) -> list[Gauge]:
        return list(map(self._gauge, [None, *(watch.name for watch in self._rules.watches)]))

    def _summary(self) -> Summary:
        before = () if self._reference_shares is None else self._reference_shares.tolist()
        figures = {name: getattr(self, name) for name in FIGURES}
        return Summary(
            **{name: getattr(self, name) for name in SUMMARISED},
            gauges=self._gauges(),
            drivers=self._drivers or {},
            class_shares=[
                ClassShare(name, old, new) for (name, new), old in zip(self.class_shares.items(), before, strict=True)
            ],
            figures=figures | {"rows in the batch": len(self.row_risk), "rows in the reference": self._reference_rows},
            pictures=self._pictures,
            outputs_only=self._outputs_only,
            earlier=self._earlier,
        )

    def _pictures(self) -> list[RiskyRow]:
        classes, novel, predicted = (
            self._knowledge.loss.classes,
            self._wide.row_novel,
            self._knowledge.outputs.predicted,
        )
        answers = predicted if classes is None else classes[predicted]
        return [
            RiskyRow(row, self.row_risk[row], novel[row], answers[row], picture)
            for row in self.riskiest_rows(THUMBNAILS).tolist()
            if self._rows is not None and (picture := thumbnail(self._rows, row))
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

    def __getstate__(self) -> dict[str, Any]:
        if self._knowledge.reference:
            with one_blas_thread:
                note_standards(self._knowledge.reference, self._knowledge.loss.classes)
        weights = self._weights.saved() if isinstance(self._weights, Importance) else self._weights
        return stamp(pack(replace(self, _weights=weights)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = unstamp(state, assessment_from_format_1)
        recipe = {"_weights": _reader(Importance, function=LogRatio)} if isinstance(state["_weights"], dict) else {}
        vars(self).update(unpack(state, **_PARTS, **recipe), _rows=None)
        self.__post_init__()


def _plain(estimate: MetricEstimate) -> dict[str, Any]:
    """Give a metric as strict JSON data. One that is undefined on the batch has null for its figures."""
    value, low, high = (None if np.isnan(number) else number for number in (estimate.value, *estimate.interval))
    return vars(estimate) | {"value": value, "interval": [low, high]}


def _reader(kind: Any, **nested: Any) -> Callable[..., Any]:
    return lambda **state: kind(**unpack(state, **nested))


_PARTS: dict[str, Any] = {
    "_knowledge": _reader(
        Knowledge,
        loss=Loss,
        outputs=Outputs,
        predictive=Predictive,
        prior=Prior,
        labels=_reader(Labels, rounds=Round),
        reference=_reader(Known, outputs=Outputs),
    ),
    "_rules": _reader(Rules, watches=Watch, doubts=Doubt),
    "_fixed_offer": Round,
}
