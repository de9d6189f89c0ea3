"""Where a page draws one metric over many batches. Places are in percent of the chart, from its top left."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_idiv._results.summary import Track

# Keys under the axis: few enough for a phone.
TICKS = 3


@dataclass(frozen=True)
class Chart:
    """One track's geometry."""

    track: Track

    @cached_property
    def levels(self) -> list[float]:
        """Round values for the vertical axis, which span everything that is drawn."""
        numbers = [x for g in self.track.figures for x in (*g.interval, g.reference, g.limit)] + self.track.realised
        low, high = np.nanmin(numbers), np.nanmax(numbers)
        low = min(low, 0) if not self.track.figures[0].greater_is_better else low
        rough = (high - low) / 4 or abs(high) or 1.0
        unit = 10 ** np.floor(np.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first, last = np.floor(low / step + 1e-9), np.ceil(high / step - 1e-9)
        return list(step * np.arange(first, max(last, first + 1) + 1) + 0.0)

    def x(self, place: float) -> float:
        """Give a batch's horizontal place."""
        return round(100 * (place + 0.5) / len(self.track.keys), 2)

    def y(self, value: float) -> float:
        """Give a value's vertical place."""
        return round(100 * (self.levels[-1] - value) / (self.levels[-1] - self.levels[0]), 2)

    def _points(self, values: list[float]) -> list[str]:
        return [f"{self.x(place)},{self.y(value)}" for place, value in enumerate(values) if value == value]

    @property
    def line(self) -> str:
        """The estimates, as the points of an SVG line."""
        return " ".join(self._points([figure.value for figure in self.track.figures]))

    @property
    def band(self) -> str:
        """The intervals, as the points of an SVG polygon."""
        low, high = (self._points([figure.interval[side] for figure in self.track.figures]) for side in (0, 1))
        return " ".join([*low, *reversed(high)])

    @property
    def ticks(self) -> list[int]:
        """The batches whose key is written under the axis."""
        count = len(self.track.keys)
        return sorted({int((k + 0.5) * count / TICKS) for k in range(TICKS)})
