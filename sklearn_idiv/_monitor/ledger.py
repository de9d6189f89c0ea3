"""What a monitor keeps of one batch, and which of its labels count."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.sampling import Labels, SamplingDesign
from sklearn_idiv._posterior.state import State
from sklearn_idiv._results.diagnosis import Diagnosis
from sklearn_idiv._typing import Array

# A model's outputs for the same rows differ by no more than this between runs, even on a GPU.
SAME_OUTPUTS = 1e-3


def _nothing() -> Array:
    return np.zeros(0, np.int32)


@dataclass(frozen=True, eq=False)
class Entry:
    """One batch, as the monitor was told of it. None of its arrays grows with the reference."""

    key: Hashable
    state: State  # without any labels
    diagnosis: Diagnosis
    degraded: bool  # whether that was its verdict by itself, without any labels
    design: SamplingDesign  # the order of its `rows_to_label`
    ids: Array | None
    rows: Array = field(default_factory=_nothing)  # those whose label has come, sorted
    values: Array = field(default_factory=_nothing)
    declared: Array = field(default_factory=_nothing)  # the rows that were said to be a random sample
    estimate_acknowledged: bool = False
    labels_acknowledged: bool = False

    def __len__(self) -> int:
        return len(self.state)

    def holds(self, outputs: Outputs, weights: Array | None, ids: Array | None) -> bool:
        """Tell whether these are the outputs, the weights and the ids of this very batch."""
        mine, theirs = self.state.outputs.scores, outputs.scores
        if not outputs.regression:
            mine, theirs = np.exp(mine), np.exp(theirs)
        alike = mine.shape == theirs.shape and np.allclose(mine, theirs, 0, SAME_OUTPUTS * (theirs.std() or 1.0))
        pairs = (self.ids, ids), (self.state.weights, weights)
        return bool(alike and all(np.array_equal(np.asarray(old), np.asarray(new)) for old, new in pairs))

    def labelled(self, rows: Array, values: Array, *, random_sample: bool) -> Self:
        """Add labels, or correct them."""
        labels = Labels(self.rows, self.values, []).overlaid(rows, values)
        declared = np.union1d(self.declared, rows).astype(np.int32) if random_sample else self.declared
        declared = declared[:0] if len(labels) == len(self) else declared
        return replace(self, rows=labels.rows.astype(np.int32), values=labels.values, declared=declared)

    def unlabelled(self) -> Self:
        """Give the batch as it was before any of its labels came."""
        return replace(self, rows=self.rows[:0], values=self.values[:0], declared=self.declared[:0])

    @cached_property
    def _rounds(self) -> list[SamplingDesign]:
        """How the labels that count were chosen. It depends on the sets of rows alone, not on how they came."""
        if len(self.rows) == len(self):
            return [SamplingDesign.uniform(self.rows)]
        audit = self.design.answered_top(self.rows)
        rest = np.setdiff1d(self.declared, audit.rows)
        return [one for one in (audit, SamplingDesign.uniform(rest)) if len(one.rows)]

    @cached_property
    def counted(self) -> int:
        """The number of labels that count. The others wait until the batch is complete."""
        return sum(len(one.rows) for one in self._rounds) if 0 < len(self.rows) < len(self) else len(self.rows)

    def labelled_state(self) -> State:
        """Give the state with the batch's own labels."""
        if not len(self.rows):
            return self.state
        rows, counts = (
            self.rows.astype(np.intp),
            np.isin(self.rows, np.concatenate([self.rows[:0], *(one.rows for one in self._rounds)])),
        )
        labels, waiting = (
            Labels(rows[counts], self.values[counts], self._rounds),
            Labels(rows[~counts], self.values[~counts], []),
        )
        return replace(self.state, labels=labels, waiting=waiting)
