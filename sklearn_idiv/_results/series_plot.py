"""The plot of many assessments."""

from typing import Any, Self

import numpy as np

from sklearn_idiv._inputs.extras import import_extra
from sklearn_idiv._results.plots import plain, tidy
from sklearn_idiv._results.style import BLUE, COLOURS, GREY, MARKERS
from sklearn_idiv._saving.format import Saved

MAX_TICKS = 12


class MonitorDisplay(Saved):
    """A plot of many assessments, made by :meth:`AssessmentSeries.plot`.

    Parameters
    ----------
    series : AssessmentSeries
        What to draw.
    true_risk : mapping or array-like, optional
        Values measured once labels came. A fully labelled batch shows its own.
    metric : str, optional
        The metric to draw in place of the risk.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes that were drawn on.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    metric: Any = None

    def __init__(self, series: Any, true_risk: Any = None, metric: Any = None) -> None:
        self.series = series
        self.true_risk = true_risk
        self.metric = metric

    def _truth(self) -> Any:
        keys = self.series.keys
        if self.true_risk is None:
            return np.full(len(keys), np.nan)
        if hasattr(self.true_risk, "items"):
            known = {str(key): value for key, value in self.true_risk.items()}
            if odd := known.keys() - set(map(str, keys)):
                raise ValueError(
                    f"true_risk has keys that name no batch: {sorted(odd)[:5]}. The first batch is {keys[0]!r}."
                )
            return np.array([known.get(str(key), np.nan) for key in keys], dtype=float)
        if len(self.true_risk) != len(keys):
            raise ValueError(f"true_risk has {len(self.true_risk)} values for {len(keys)} batches.")
        return np.array(self.true_risk, dtype=float)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        track, given = self.series._track(self.metric), self._truth()
        if ax is None:
            ax = import_extra("matplotlib.pyplot").subplots(figsize=(9, 4), layout="constrained")[1]
        place, first = np.arange(len(track.keys)), track.figures[0]
        value, low, high, reference, limit = np.array(
            [(g.value, *g.interval, g.reference, g.limit) for g in track.figures]
        ).T
        band = f"{100 * self.series[0].confidence:g}% interval"
        if self.series._segmented:
            ax.hlines(reference, place - 0.4, place + 0.4, GREY, linewidth=1, label="reference")
            ax.hlines(limit, place - 0.4, place + 0.4, GREY, "dotted", linewidth=1, label="accepted limit")
            ax.vlines(place, low, high, BLUE, alpha=0.3, linewidth=3, label=band)
        else:
            ax.axhline(first.reference, color=GREY, linewidth=1, label="reference")
            ax.axhline(first.limit, color=GREY, linewidth=1, linestyle="--", label="accepted limit")
            ax.fill_between(place, low, high, color=BLUE, alpha=0.15, linewidth=0, label=band)
            ax.plot(place, value, color=BLUE, linewidth=1.2, label="estimate")
        for verdict, colour in COLOURS.items():
            if (chosen := np.array([figure.verdict == verdict for figure in track.figures])).any():
                size = min(48, 5 + 1200 / len(place))
                ax.scatter(place[chosen], value[chosen], size, colour, marker=MARKERS[verdict], zorder=3, label=verdict)
        if not np.isnan(truth := np.where(np.isnan(given), track.realised, given)).all():
            ax.scatter(place, truth, 30, "black", marker="x", linewidths=1.1, zorder=4, label="true")
        for number, alarm in enumerate(track.alarms):
            ax.axvline(alarm, color=COLOURS["degraded"], linewidth=1, alpha=0.6, label=None if number else "alarm")
        ticks = place[:: -(-len(place) // MAX_TICKS)]
        labels = [plain(track.keys[tick]) for tick in ticks]
        ax.set_xticks(ticks, labels, **({"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 60 else {}))
        if not first.greater_is_better and np.nanmin(low) >= 0:
            ax.set_ylim(bottom=0)
        ax.set_ylabel(plain(first.name))
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        tidy(ax, ax.yaxis, percent=first.percent)
        self.ax_, self.figure_ = ax, ax.figure.figure
        return self
