"""Plots, in the style of scikit-learn's Displays."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any, Self

import numpy as np

from sklearn_idiv._inputs.extras import import_extra
from sklearn_idiv._results import text
from sklearn_idiv._results.style import BLUE, COLOURS, GREY
from sklearn_idiv._results.summary import ClassShare, Figure, Summarised
from sklearn_idiv._saving.format import Saved

MAX_BARS = 8


def plain(label: Any) -> str:
    """Keep a user's text from being read as mathematics, and short enough to fit."""
    label = str(label)
    return (label if len(label) <= 32 else label[:31] + "…").replace("$", r"\$")


def tidy(ax: Any, axis: Any = None, *, percent: bool = False) -> None:
    """Drop the frame's top and right, and write an axis in percent."""
    ax.spines[["top", "right"]].set_visible(False)
    if percent:
        axis.set_major_formatter(
            import_extra("matplotlib.ticker").FuncFormatter(lambda value, _: f"{100 * value:.3g}%")
        )


class AssessmentDisplay(Saved):
    """A plot of one assessment, made by :meth:`Assessment.plot`.

    Parameters
    ----------
    assessment : Assessment
        What to draw.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The panel with the risk.
    figure_ : matplotlib Figure
        The figure that holds it.
    """

    def __init__(self, assessment: Summarised) -> None:
        self.assessment = assessment

    def plot(self, ax: Any = None) -> Self:
        """Draw the risk on ``ax``, or every panel on a new figure."""
        result = self.assessment._summary()
        if ax is None:
            drivers, shares, images = (
                text.notable_drivers(result, MAX_BARS),
                text.notable_shares(result, MAX_BARS),
                [(row.picture, text.caption(row, result.loss)) for row in result.pictures()],
            )
            rows = (
                [0.3 + 1.5 * len(result.figures)]
                + [0.9 + 0.3 * max(len(drivers), 1.3 * len(shares))] * bool(drivers or shares)
                + [1.5] * bool(images)
            )
            figure = import_extra("matplotlib.pyplot").figure(figsize=(9, sum(rows)), layout="constrained")
            parts = iter(figure.subfigures(len(rows), 1, height_ratios=rows, squeeze=False).ravel())
            ax, *others = next(parts).subplots(len(result.figures), squeeze=False).ravel()
            for other, figure in zip(others, result.figures[1:], strict=True):
                _draw_figure(other, figure)
            if drivers or shares:
                axes = iter(next(parts).subplots(1, bool(drivers) + bool(shares), squeeze=False).ravel())
                if drivers:
                    _draw_drivers(next(axes), drivers)
                if shares:
                    _draw_shares(next(axes), shares)
            if images:
                _draw_images(next(parts), images)
        _draw_figure(ax, result.figures[0])
        ax.set_title(text.HEADLINES[result.verdict], loc="left", color=COLOURS[result.verdict], fontweight="bold")
        self.ax_, self.figure_ = ax, ax.figure.figure
        return self


def _draw_figure(ax: Any, figure: Figure) -> None:
    colour, (start, end) = COLOURS[figure.verdict], text.extent(figure)
    ax.axvspan(
        figure.limit, end if figure.greater_is_better else start, color=COLOURS["applies"], alpha=0.08, linewidth=0
    )
    ax.axvline(figure.limit, color=GREY, linestyle="--", linewidth=1)
    side = {"xytext": (-4, 0), "ha": "right"} if figure.limit > (start + 4 * end) / 5 else {"xytext": (4, 0)}
    ax.annotate(
        "accepted limit", (figure.limit, 2.15), textcoords="offset points", va="top", color=GREY, fontsize=9, **side
    )
    ax.plot(figure.interval, [0, 0], color=colour, linewidth=7, alpha=0.35, solid_capstyle="butt")
    for height, value, shade in ((1, figure.reference, GREY), (0, figure.value, colour)):
        ax.plot(value, height, "o", color=shade, markersize=8, clip_on=False)
        ax.annotate(
            text.amount(value, figure.percent), (value, height), (0, 7), textcoords="offset points", ha="center"
        )
    ax.set_yticks([0, 1], ["batch, estimated", "reference"])
    ax.set(xlim=(start, end), ylim=(-0.5, 2.2), xlabel=plain(figure.name))
    tidy(ax, ax.xaxis, percent=figure.percent)


def _draw_drivers(ax: Any, drivers: dict[str, float]) -> None:
    ax.barh(range(len(drivers)), list(drivers.values()), 0.6, color=BLUE, tick_label=[plain(name) for name in drivers])
    ax.set(xlabel="effect on the outputs, in standard deviations", ylim=(max(len(drivers), 2) - 0.5, -0.5))
    ax.set_title("Columns that moved the model", loc="left")
    tidy(ax)


def _draw_shares(ax: Any, shares: list[ClassShare]) -> None:
    names, before, after = zip(*map(astuple, shares), strict=True)
    place = np.arange(len(names))
    ax.barh(place - 0.18, before, 0.36, color="#b8bec7", label="reference")
    ax.barh(place + 0.18, after, 0.36, color=BLUE, label="batch")
    ax.set_yticks(place, [plain(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_title("Estimated class shares", loc="left")
    ax.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    tidy(ax, ax.xaxis, percent=True)


def _draw_images(figure: Any, images: Sequence[tuple[Any, str]]) -> None:
    figure.suptitle("Rows with the highest risk", x=0.01, ha="left")
    for ax, (image, caption) in zip(figure.subplots(1, len(images), squeeze=False).ravel(), images, strict=True):
        ax.imshow(image)
        ax.set_title("\n".join(plain(line[:18]) for line in caption.splitlines()), fontsize=8)
        ax.set_axis_off()
