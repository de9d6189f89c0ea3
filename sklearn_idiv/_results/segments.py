"""Assessing each segment of a batch against the same segment of the reference."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_idiv._explain.reference import DIAGNOSIS_ROWS, LEAST_ROWS, fair_rows
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._posterior.state import State
from sklearn_idiv._results.assessing import Context, Diagnosed, Learnt, Settings, diagnose
from sklearn_idiv._results.assessment import Assessment
from sklearn_idiv._results.diagnosis import Diagnosis
from sklearn_idiv._results.doubts import Doubt
from sklearn_idiv._results.limits import Limits
from sklearn_idiv._results.series import AssessmentSeries
from sklearn_idiv._stats.significance import SIGNIFICANT_Z, mean_test
from sklearn_idiv._typing import Array


@dataclass(frozen=True)
class Segment:
    """One segment's rows on both sides."""

    key: Any
    batch: Array
    reference: Array


@dataclass(frozen=True)
class Segments:
    """A batch and the reference, cut into the same segments."""

    parts: list[Segment]
    learnt: Learnt
    batch: Sample
    settings: Settings
    limits: Limits
    tolerance: Callable[[float], float]  # for a segment with this reference risk

    def assess(self) -> AssessmentSeries:
        """Diagnose each segment by itself, so that none depends on another. Those too small for that share one."""
        small = [part.batch for part in self.parts if len(part.batch) < LEAST_ROWS]
        pooled = np.sort(np.concatenate([np.zeros(0, np.intp), *small]))
        shared = self._diagnosed(self.learnt, pooled) if small else None
        results = []
        for part in self.parts:
            if shared and len(part.batch) < LEAST_ROWS:
                results.append(self._among_all(part, (shared[0].take(pooled.searchsorted(part.batch)), shared[1])))
            elif len(part.reference) < LEAST_ROWS:
                results.append(self._among_all(part, self._diagnosed(self.learnt, part.batch)))
            else:
                results.append(self._alone(part))
        return AssessmentSeries(tuple(part.key for part in self.parts), tuple(results), _segmented=True)

    def _diagnosed(self, against: Learnt, rows: Array) -> Diagnosed:
        return diagnose(against, [(self.batch.take(rows), Context())], self.settings)[0]

    def _limits(self, part: Segment) -> Limits:
        """Set the limits by the segment's part of the reference, if it has one."""
        limits = replace(self.limits, among=len(self.parts))
        if not len(part.reference):
            return limits
        sample = self.learnt.sample.take(part.reference)
        risk = float(np.average(self.learnt.losses.losses[part.reference], weights=sample.weights))
        return limits.within(sample, risk, self.tolerance(risk))

    def _alone(self, part: Segment) -> Assessment:
        """Assess a segment as a batch, whose reference is the segment's part if that differs from the whole."""
        losses, reference = self.learnt.losses, self.learnt.losses.reference
        view = reference.look(reference.sample.take(fair_rows(reference.sample, part.reference, DIAGNOSIS_ROWS, 0)))
        whole, noise = reference.view.moments, reference.dependence.units.design_effect / len(view)
        # Where the segment's rows are like all the others, those make a fault easier to see.
        if mean_test(view.moments.mean - whole.mean, whole.covariance, noise)[0] < SIGNIFICANT_Z:
            state, diagnosis = self._diagnosed(self.learnt, part.batch)
            return self._within(part, state, diagnosis)
        sample, bounds = reference.sample.take(part.reference), reference.bounds if reference.regression else None
        own = Learnt(replace(losses, source=replace(losses.source, sample=sample, bounds=bounds)))
        state, diagnosis = self._diagnosed(own, part.batch)
        return Assessment._of(state, own.baseline, self._limits(part), diagnosis)

    def _within(self, part: Segment, state: State, diagnosis: Diagnosis) -> Assessment:
        """Give a segment that was compared with the whole reference an effect of its own."""
        baseline = self.learnt.baseline.within(self.learnt.losses.reference, part.reference)
        if diagnosis.reference_shares is not None and len(baseline.sample):
            shares = np.bincount(baseline.sample.targets, baseline.sample.row_weights, len(diagnosis.reference_shares))
            diagnosis = replace(diagnosis, reference_shares=shares / shares.sum())
        return Assessment._of(state, baseline, self._limits(part), replace(diagnosis, importance=1.0))

    def _among_all(self, part: Segment, diagnosed: Diagnosed) -> Assessment:
        """Assess a segment that is too small to judge from a diagnosis against the whole reference."""
        state, diagnosis = diagnosed
        few = f"There are too few rows to judge: {len(part.batch)} in the segment and {len(part.reference)} in the"
        doubts = [
            Doubt(f"{few} reference's, where each needs {LEAST_ROWS}."),
            *(one for one in diagnosis.doubts if "too few rows" not in one.text),
        ]
        return self._within(part, state, replace(diagnosis, doubts=doubts, blind=True))
