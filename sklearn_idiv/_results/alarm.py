"""An alarm, as a monitor and its series report it."""

from collections.abc import Hashable
from dataclasses import dataclass

from sklearn_idiv._saving.format import Record


@dataclass(frozen=True)
class Alarm(Record):
    """A standing alarm, from :attr:`Monitor.alarm`. ``print`` it for a sentence.

    Attributes
    ----------
    since : key
        The batch from which the model has most likely been beyond the limit.
    raised : key
        The batch whose evidence raised the alarm.
    metric : str
        The name of the loss or of the monitored metric.
    confirmed : bool
        Whether it rests on labels. Otherwise it rests on a batch that is grossly degraded by its estimate alone.
    evidence : str
        What was seen, in a sentence.
    """

    since: Hashable
    raised: Hashable
    metric: str
    confirmed: bool
    evidence: str

    def __str__(self) -> str:
        return f"ALARM since {self.since}: {self.evidence}"
