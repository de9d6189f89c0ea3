"""One assessment as plain data. The printed form, the plots and the page all read this, and compute nothing."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class ClassShare:
    """One class's share of the reference, and its estimated share of the batch."""

    name: Any
    before: float
    after: float


@dataclass(frozen=True)
class RiskyRow:
    """A batch row, with its picture if it is an image."""

    position: int
    risk: float
    novel: float  # its chance of belonging to no known class
    answer: Any
    picture: Any


@dataclass(frozen=True)
class Figure:
    """The risk or a monitored metric, beside the reference's and the accepted limit."""

    name: str
    value: float
    interval: tuple[float, float]
    reference: float
    limit: float
    verdict: str
    greater_is_better: bool
    percent: bool
    chance: float  # of being beyond the limit, on rows like these

    @property
    def is_beyond(self) -> bool:
        """Whether the whole interval is worse than the limit."""
        return self.interval[1] < self.limit if self.greater_is_better else self.interval[0] > self.limit


@dataclass(frozen=True)
class Summary:
    """What there is to say about a batch. The names are those of `Assessment`."""

    verdict: str
    chance_degraded: float
    figures: list[Figure]  # the risk first
    confidence: float
    loss: str
    shift: str
    explanations: Mapping[str, float]
    novel_share: float
    uncovered: float
    doubts: tuple[str, ...]
    n_labels: int
    drivers: Mapping[Hashable, float]
    column_changes: Mapping[Hashable, tuple[str, ...]]
    class_shares: list[ClassShare]
    numbers: Mapping[str, float]  # the remaining numbers, by name
    pictures: Callable[[], list[RiskyRow]]  # reads files, so it is called only where they are shown
    outputs_only: bool
    earlier: int  # how many earlier batches' labels it uses
    unlabelled: int
    labels_to_settle: Callable[[], float]  # simulates, so it is called only for an uncertain verdict


@dataclass(frozen=True)
class Track:
    """The risk, or one metric, over many batches."""

    keys: list[str]
    figures: list[Figure]
    realised: list[float]  # NaN until all of a batch's labels have come
    alarms: list[int]  # the batches that raised one


@dataclass(frozen=True)
class AlarmNote:
    """An alarm in words."""

    since: str
    evidence: str
    stands: bool


@dataclass(frozen=True)
class SeriesSummary:
    """What there is to say about many batches or segments."""

    keys: list[str]
    results: list[Summary]
    tracks: list[Track]  # the risk first
    alarms: list[AlarmNote]

    @property
    def worst_first(self) -> list[int]:
        """The results' places: the degraded ones first, and then by the rise in widths of the interval."""

        def harm(place: int) -> tuple[bool, float]:
            risk = self.results[place].figures[0]
            return self.results[place].verdict == "degraded", (risk.value - risk.reference) / (
                risk.interval[1] - risk.interval[0] or 1
            )

        return sorted(range(len(self.keys)), key=harm, reverse=True)


class Summarised(Protocol):
    """A result that can be reported."""

    def _summary(self) -> Summary: ...
