"""Assessing each segment of a batch against the same segment of the reference."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.reference import LEAST_ROWS
from sklearn_idiv._explain.view import View
from sklearn_idiv._infer.stretch import with_risk
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._posterior.labelled import Known
from sklearn_idiv._results.assessment import Assessment
from sklearn_idiv._results.doubts import Doubt
from sklearn_idiv._results.judgement import Rules
from sklearn_idiv._results.series import AssessmentSeries
from sklearn_idiv._results.watched import watches_within
from sklearn_idiv._stats.arrays import TINY, draw
from sklearn_idiv._stats.significance import mean_test
from sklearn_idiv._stats.weighting import moments
from sklearn_idiv._typing import Array

# The predictive distribution's own variance counts as this many of a segment's reference rows.
PRIOR_ROWS = 10
# Rows of each side that a segment's test reads.
TESTED_ROWS = 1000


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
    losses: ReferenceLosses
    batch: Sample
    confidence: float
    # Assesses some of the batch's rows against some of the reference's, or against all of them.
    diagnose: Callable[[Array | None, Array], Assessment]
    tolerance: Callable[[float], float]  # for a segment with this reference risk

    @cached_property
    def _view(self) -> View:
        return self.losses.reference.look(self.batch)

    @cached_property
    def _expected(self) -> tuple[Array, Array]:
        """Each row's loss under the calibrated model, in the reference and in the batch."""
        reference, loss = self.losses.reference, self.losses.loss
        before, after = (
            reference.calibrated(side).expected(loss, side.outputs) for side in (reference.whole, self._view)
        )
        factor = self.losses.risk / (before.mean() + TINY)
        return factor * before, factor * after

    @property
    def _tail(self) -> float:
        """The chance of a false finding that each segment gets (Bonferroni's rule)."""
        return (1 - self.confidence) / 2 / len(self.parts)

    def assess(self) -> AssessmentSeries:
        """Give a segment whose rows have changed a diagnosis of its own, and let the others share one."""
        changed = self._changed()
        results = {part.key: self._alone(part, len(changed)) for part in changed}
        if others := [part for part in self.parts if part.key not in results]:
            rows = np.sort(np.concatenate([part.batch for part in others]))
            known = np.sort(np.concatenate([part.reference for part in others]))
            # Where the batch has all of the reference's larger segments, what was learnt at fit serves.
            is_whole = len(known) < LEAST_ROWS or (not results and len(known) > len(self.losses.losses) * 9 / 10)
            shared = self.diagnose(None if is_whole else known, rows)
            usual = self._expected[1][rows].mean() * (1 if is_whole else self._correction(known))
            for part in others:
                results[part.key] = self._within(
                    shared, rows.searchsorted(part.batch), part, shared.risk / (usual + TINY)
                )
        keys = tuple(part.key for part in self.parts)
        return AssessmentSeries(keys, tuple(results[key] for key in keys), _segmented=True)

    def _correction(self, rows: Array) -> float:
        """Give the factor by which the calibrated model misses these reference rows' risk, as far as they show it."""
        prior = max(LEAST_ROWS - len(rows), 0) * self.losses.risk / 4 + TINY
        return float((self.losses.losses[rows].sum() + prior) / (self._expected[0][rows].sum() + prior))

    def _moves(self, part: Segment) -> tuple[Array, Array, float]:
        """Give the moves of the means and the spreads of a segment's inputs, their covariances, and the noise."""
        reference = self.losses.reference
        before = reference.whole.inputs[draw(part.reference, TESTED_ROWS, reference.seed)]
        both = np.vstack([before, self._view.inputs[draw(part.batch, TESTED_ROWS, reference.seed)]], dtype=float)
        count, values = len(before), np.array([both, np.abs(both - both.mean(axis=0))])
        moves = values[:, count:].mean(axis=1) - values[:, :count].mean(axis=1)
        # With the covariance of both sides together, the test is close to a permutation test.
        covariances = np.array([moments(one).covariance for one in values])
        return moves, covariances, reference.dependence.units.design_effect * (1 / count + 1 / (len(both) - count))

    def _changed(self) -> list[Segment]:
        """List the segments whose rows have changed in another way than most segments' have."""
        parts = [part for part in self.parts if min(len(part.batch), len(part.reference)) >= LEAST_ROWS]
        found = list(map(self._moves, parts))
        common = np.median([moves for moves, _, _ in found], axis=0) if len(found) > 2 else 0
        return [
            part
            for part, (moves, covariances, noise) in zip(parts, found, strict=True)
            if max(mean_test(*pair, noise)[0] for pair in zip(moves - common, covariances, strict=True))
            > -ndtri(self._tail / 2)
        ]

    def _known(self, part: Segment) -> Known:
        sample = self.losses.reference.sample
        return Known(sample.outputs.take(part.reference), sample.targets[part.reference])

    def _rules(self, rules: Rules, part: Segment, *, blind: bool) -> Rules:
        """Set the limits by the segment's part of the reference."""
        if not len(part.reference):
            return replace(rules, blind=True)
        risk = float(self.losses.losses[part.reference].mean())
        watches = watches_within(rules.watches, self.losses.loss.classes, self._known(part))
        return replace(rules, reference_risk=risk, tolerance=self.tolerance(risk), watches=watches, blind=blind)

    def _alone(self, part: Segment, among: int) -> Assessment:
        result, tail = self.diagnose(part.reference, part.batch), (1 - self.confidence) / 2
        rules, prior = self._rules(result._rules, part, blind=result._rules.blind), result._knowledge.prior
        result = replace(result, tolerance=rules.tolerance, _rules=rules)._judged(result._knowledge)
        low = prior.restore(prior.stabilise(np.array(prior.risk)) - prior.sides[0] * ndtri(tail / among) / ndtri(tail))
        return self._withheld(result) if among > 1 and low <= rules.reference_risk else result

    def _withheld(self, result: Assessment) -> Assessment:
        """Take back a "degraded" that does not stand out among so many segments."""
        if result.verdict != "degraded":
            return result
        doubt = Doubt(f"Among {len(self.parts)} segments, one can look this much worse by chance.")
        rules = replace(result._rules, doubts=[doubt, *result._rules.doubts], blind=True)
        return replace(result, _rules=rules)._judged(result._knowledge)

    def _within(self, shared: Assessment, places: Array, part: Segment, rise: float) -> Assessment:
        """Give a segment the `rise` that the shared diagnosis found, on top of what its own reference rows show."""
        reference, loss, whole = self.losses.reference, self.losses.loss, shared._knowledge
        outputs, predictive = whole.outputs.take(places), whole.predictive.take(places, regression=reference.regression)
        count, expected = len(part.reference), self._expected[1][part.batch] * self._correction(part.reference) * rise
        risk, known = min(expected.mean(), loss.ceiling), self._known(part) if count else whole.reference
        residuals = self.losses.losses[part.reference] - self._expected[0][part.reference] * self._correction(
            part.reference
        )
        variance = (residuals @ residuals + PRIOR_ROWS * predictive.moments(loss, outputs)[1].mean()) / (
            count + PRIOR_ROWS
        )
        # Whether a segment looks worse by chance also depends on which of its rows came.
        noise = reference.dependence.units.design_effect * (1 / len(places) + 1 / (count + PRIOR_ROWS))
        error, by_chance = np.sqrt(noise * (variance + np.array([0, expected.var()])))
        predictive = with_risk(predictive, risk, loss, outputs)
        prior = replace(whole.prior, risk=float(predictive.expected(loss, outputs).mean()))

        def interval(tail: float, error: float) -> tuple[float, float]:
            centre, sampled = prior.stabilise(np.array([prior.risk, prior.risk + error]))
            ends = centre + np.array([-1, 1]) * np.hypot(whole.prior.sides, ndtri(tail) * (sampled - centre))
            low, high = prior.restore(ends).clip(0, loss.ceiling).tolist()
            return min(low, prior.risk), max(high, prior.risk)

        few = min(len(places), count) < LEAST_ROWS
        rules = self._rules(shared._rules, part, blind=few or shared._rules.blind)
        if few:
            text = f"There are too few rows to judge: {len(places)} in the segment and {count} in the reference's"
            rules = replace(rules, doubts=[Doubt(f"{text}, where each needs {LEAST_ROWS}."), *rules.doubts])
        prior = replace(prior, interval=interval((1 - self.confidence) / 2, error))
        knowledge = replace(whole, outputs=outputs, predictive=predictive, prior=prior, reference=known)
        result = replace(
            shared,
            reference_risk=rules.reference_risk,
            tolerance=rules.tolerance,
            _rules=rules,
            _reference_rows=count,
            _reference_shares=None if reference.regression or known is None else _shares(known),
            _weights=1.0,
            _rows=None,
        )._judged(knowledge)
        stands = shared.verdict == "degraded" or interval(self._tail, by_chance)[0] > rules.reference_risk
        return result if stands else self._withheld(result)


def _shares(known: Known) -> Array:
    return np.bincount(known.targets, minlength=known.outputs.scores.shape[1]) / len(known.targets)
