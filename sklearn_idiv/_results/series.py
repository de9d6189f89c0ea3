"""The answers for many batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_idiv._inputs.extras import import_extra
from sklearn_idiv._results.alarm import Alarm
from sklearn_idiv._results.assessment import JSON_FORMAT, Assessment
from sklearn_idiv._results.html import render_series
from sklearn_idiv._results.series_plot import MonitorDisplay
from sklearn_idiv._results.summary import AlarmNote, Figure, SeriesSummary, Track
from sklearn_idiv._results.text import amount, chance, key_name
from sklearn_idiv._saving.format import Record

FIELDS = ("reference_risk", "tolerance", "chance_degraded", "shift", "discrepancy", "p_value", "uncovered")


@dataclass(frozen=True, eq=False, repr=False)
class AssessmentSeries(Record, Sequence[Assessment]):
    """A sequence of :class:`Assessment`, one for each batch or segment.

    It comes from :meth:`DiscrepancyEstimator.assess_many`, :meth:`DiscrepancyEstimator.assess_segments` or
    :attr:`Monitor.series`.

    Attributes
    ----------
    keys : tuple
        Each batch's group, period or number.
    assessments : tuple of Assessment
        The results, in the same order.
    alarms : tuple of Alarm
        A monitor's alarms: those that were acknowledged, and then any that stands.
    """

    keys: tuple[Any, ...]
    assessments: tuple[Assessment, ...]
    alarms: tuple[Alarm, ...] = ()
    _acknowledged: int = 0  # how many of the alarms no longer stand
    _segmented: bool = False
    _earlier: tuple[Assessment | None, ...] = ()  # for a monitor's labelled batches, the result before those labels

    def __len__(self) -> int:
        return len(self.assessments)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.assessments[index]
        keys = self.keys[index]
        alarms = [
            alarm for place, alarm in enumerate(self.alarms) if alarm.raised in keys or place >= self._acknowledged
        ]
        acknowledged = len(alarms) - (len(self.alarms) - self._acknowledged)
        return AssessmentSeries(
            keys, self.assessments[index], tuple(alarms), acknowledged, self._segmented, self._earlier[index]
        )

    def to_frame(self) -> Any:
        """Return a pandas frame with a row for each batch, indexed by its key, and three columns for each metric."""
        rows = [
            {"verdict": one.verdict, "risk": one.risk, "low": one.interval[0], "high": one.interval[1]}
            | {name: getattr(one, name) for name in FIELDS}
            | {"n_rows": len(one.row_risk), "n_labels": one.n_labels}
            | {
                name + end: value
                for name, metric in one.metrics.items()
                for end, value in zip(("", "_low", "_high"), (metric.value, *metric.interval), strict=True)
            }
            for one in self
        ]
        pandas = import_extra("pandas")
        return pandas.DataFrame(rows, pandas.Index(list(self.keys), name="batch", tupleize_cols=False))

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON data: the alarms, and every result's ``to_dict`` with its ``"key"`` as text."""
        alarms = [
            vars(alarm)
            | {
                "since": key_name(alarm.since),
                "raised": key_name(alarm.raised),
                "acknowledged": place < self._acknowledged,
            }
            for place, alarm in enumerate(self.alarms)
        ]
        batches = [{"key": key_name(key), **one.to_dict()} for key, one in zip(self.keys, self, strict=True)]
        return {"format": JSON_FORMAT, "batches": batches, "alarms": alarms}

    def to_html(
        self,
        path: str | Path | None = None,
        *,
        title: str = "Model monitoring",
        segments: "AssessmentSeries | None" = None,
    ) -> str:
        """Return the report as one self-contained page, and write it to ``path`` if one is given.

        Parameters
        ----------
        path : str or Path, optional
            Where to write it.
        title : str, default="Model monitoring"
            The page's heading, such as the model's name.
        segments : AssessmentSeries, optional
            The result of ``assess_segments``, usually for the latest batch, to show as a table.

        Returns
        -------
        str
        """
        if segments is not None and not (isinstance(segments, AssessmentSeries) and segments._segmented):
            raise ValueError("segments must be the result of assess_segments.")
        batches, segments = (None, self) if self._segmented else (self, segments)
        page = render_series(str(title), *(None if one is None else one._summary() for one in (batches, segments)))
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def plot(self, ax: Any = None, *, metric: Any = None, true_risk: Any = None) -> MonitorDisplay:
        """Plot each batch's estimate, interval and verdict against the accepted limit.

        A monitor's fully labelled batch shows its true value beside the estimate that it has without its own labels.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.
        metric : str, scorer or callable, optional
            A metric to draw in place of the risk, as :meth:`Assessment.metric` takes it.
        true_risk : mapping or array-like, optional
            Values measured once labels came: by key, or one for each batch with NaN where there is none.

        Returns
        -------
        MonitorDisplay
        """
        return MonitorDisplay(self, true_risk, metric).plot(ax)

    def _track(self, metric: Any) -> Track:
        if not len(self):
            raise ValueError("The series holds no batch yet.")
        figures: list[Figure] = []
        realised = []
        for one, earlier in zip(self, self._earlier or [None] * len(self), strict=True):
            now = one._figure(metric)
            figures.append(now if earlier is None else earlier._figure(metric))
            realised.append(now.value if one.n_labels == len(one.row_risk) else np.nan)
        alarms = [self.keys.index(alarm.raised) for alarm in self.alarms if alarm.raised in self.keys]
        return Track(list(map(key_name, self.keys)), figures, realised, alarms)

    def _summary(self) -> SeriesSummary:
        tracks = [self._track(None)]
        tracks += [] if self._segmented else [self._track(name) for name in self[0].metrics]
        alarms = [
            AlarmNote(key_name(alarm.since), alarm.evidence, place >= self._acknowledged)
            for place, alarm in enumerate(self.alarms)
        ]
        return SeriesSummary(tracks[0].keys, [one._summary() for one in self], tracks, alarms)

    def __repr__(self) -> str:
        width = max((len(str(key)) for key in self.keys), default=0)
        lines = []
        for key, one in zip(self.keys, self, strict=True):
            risk, low, high = (amount(value, one.loss == "zero_one") for value in (one.risk, *one.interval))
            figures = f"{risk:>7}  ({low} to {high})  chance of harm: {chance(one.chance_degraded)}"
            lines.append(f"{key!s:<{width}}  {one.verdict:<9}  {figures}  shift: {one.shift}")
        return "\n".join([*lines, *map(str, self.alarms[self._acknowledged :])])
