"""What a monitor keeps of one batch, and which of its labels count."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._infer.stream.carry import Period
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.labelled import Known
from sklearn_idiv._posterior.posterior import Knowledge
from sklearn_idiv._posterior.sampling import Labels, Round
from sklearn_idiv._results.assessment import Assessment
from sklearn_idiv._typing import Array

# A standardised feature is kept in one byte, in steps of the inverse of this.
CODE_STEPS = 20
# A model's outputs for the same rows differ by no more than this between runs, even on a GPU.
SAME_OUTPUTS = 1e-3
# A sample's labels can come by outcome too, so they wait until this share of them has come.
LEAST_ANSWERED = 0.8


@dataclass(frozen=True, eq=False)
class Entry:
    """One batch. Its arrays are narrow, and none of them grows with the reference."""

    key: Hashable
    result: Assessment  # without any labels, `row_risk` or `weights`
    typical_risk: float
    codes: Array
    ids: Array | None
    rows: Array  # those whose label has come, sorted
    values: Array
    calls: list[Array]  # the sets of rows that were labelled by position
    declared: Array  # the rows that were said to be a random sample
    heard: tuple[bool, bool] = (False, False)  # whether an alarm on its estimate, and on its labels, was acknowledged

    @classmethod
    def of(cls, key: Hashable, result: Assessment, typical_risk: float, codes: Array, ids: Array | None) -> Self:
        """Keep a result that used no labels."""
        knowledge, nothing = result._knowledge, np.zeros(0, np.int32)
        scores, predicted, predictive = knowledge.outputs.scores, knowledge.outputs.predicted, knowledge.predictive
        if knowledge.outputs.regression:
            outputs = Outputs(scores, np.zeros(0))
            predictive = replace(predictive, support=(predictive.support - scores).astype(np.float32))
        else:
            width = scores.shape[1]
            outputs = Outputs(
                scores.astype(np.float32 if width > 2 else float), predicted.astype(np.min_scalar_type(width))
            )
            predictive = replace(predictive, mass=predictive.mass.astype(np.float32))
        kept = replace(
            result,
            row_risk=np.zeros(0),
            _knowledge=replace(knowledge, outputs=outputs, predictive=predictive, reference=None),
            _weights=None,
            _rows=None,
            _fixed_offer=result._offer,
        )
        narrow = np.round(CODE_STEPS * codes).clip(-127, 127).astype(np.int8)
        return cls(key, kept, typical_risk, narrow, ids, nothing, np.zeros(0), [], nothing)

    def __len__(self) -> int:
        return len(self.codes)

    def holds(self, outputs: Outputs, ids: Array | None) -> bool:
        """Tell whether these are the outputs and the ids of this very batch."""
        mine, theirs = self.result._knowledge.outputs.scores, outputs.scores
        if not outputs.regression:
            mine, theirs = np.exp(mine), np.exp(theirs)
        alike = mine.shape == theirs.shape and np.allclose(mine, theirs, 0, SAME_OUTPUTS * (theirs.std() or 1.0))
        return bool(alike and np.array_equal(np.asarray(self.ids), np.asarray(ids)))

    def labelled(self, rows: Array, values: Array, *, by_position: bool, random_sample: bool) -> Self:
        """Add labels, or correct them."""
        labels, chosen = Labels(self.rows, self.values, []).overlaid(rows, values), np.sort(rows).astype(np.int32)
        entry = replace(self, rows=labels.rows.astype(np.int32), values=labels.values)
        if len(labels) == len(self):
            return replace(entry, calls=[], declared=chosen[:0])
        if random_sample:
            return replace(entry, declared=np.union1d(self.declared, chosen))
        is_new = by_position and not any(np.array_equal(chosen, call) for call in self.calls)
        return replace(entry, calls=[*self.calls, chosen]) if is_new else entry

    def unlabelled(self) -> Self:
        """Give the batch as it was before any of its labels came."""
        return replace(self, rows=self.rows[:0], values=self.values[:0], calls=[], declared=self.declared[:0])

    @cached_property
    def _rounds(self) -> list[Round]:
        """How the labels that count were chosen. It depends on the sets of rows alone, not on their order in time."""
        offer = self.result._offer

        def follows(rows: Array) -> bool:
            drawn = offer.joined(rows)
            return len(rows) >= max(LEAST_ANSWERED * len(drawn.asked), 1) and drawn.is_followed(or_nearly_whole=False)

        def union(calls: list[Array]) -> Array:
            return reduce(np.union1d, calls, self.rows[:0])

        sets = np.setdiff1d(self.rows, self.declared), union(self.calls), union(list(filter(follows, self.calls)))
        rounds = [offer.joined(rows) for rows in sets if follows(rows)][:1]
        rest = np.setdiff1d(self.declared, union([one.rows for one in rounds]))
        return rounds + [Round.uniform(rest)] * (len(rest) > 0)

    @cached_property
    def counted(self) -> int:
        """The number of labels that count. The others wait until the batch is complete."""
        if len(self.rows) in (0, len(self)):
            return len(self.rows)
        return sum(len(one.rows) for one in self._rounds)

    def knowledge(self, reference: Known) -> Knowledge:
        """Give what is known of the batch by itself."""
        kept = self.result._knowledge
        scores, predictive = kept.outputs.scores.astype(float), kept.predictive
        if kept.outputs.regression:
            outputs, predictive = (
                Outputs(scores, scores[:, 0]),
                replace(predictive, support=predictive.support + scores),
            )
        else:
            outputs, mass = Outputs(scores, kept.outputs.predicted.astype(np.intp)), predictive.mass.astype(float)
            predictive = Predictive(predictive.support, mass / mass.sum(axis=1, keepdims=True), novel=predictive.novel)
        labels = Labels.none()
        if self.counted:
            rounds = [Round.uniform(self.rows)] if self.counted == len(self) else self._rounds
            rows = np.sort(np.concatenate([one.rows for one in rounds])).astype(np.intp)
            labels = Labels(rows, self.values[self.rows.searchsorted(rows)], rounds)
        return replace(kept, outputs=outputs, predictive=predictive, labels=labels, reference=reference)

    def period(self, time: int, reference: Known) -> Period:
        """Give the batch as the filter reads it."""
        return Period(time, self.knowledge(reference), self.typical_risk, self.codes / np.float32(CODE_STEPS))
