"""Carrying what earlier batches' labels showed to a later batch."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._infer.interval import FITTED_LEVEL, FREEDOM
from sklearn_idiv._infer.stretch import with_risk
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.class_drift import LEAST_PROBA, ClassDrift
from sklearn_idiv._posterior.drift import Drift
from sklearn_idiv._posterior.forecast import FILTERS, History
from sklearn_idiv._posterior.posterior import Knowledge, with_range
from sklearn_idiv._posterior.value_drift import ValueDrift
from sklearn_idiv._stats.arrays import TINY, draw
from sklearn_idiv._stats.calibration import discriminant_slope
from sklearn_idiv._typing import Array

# A result reads this many of the latest labelled batches, so its cost does not grow with the stream.
WINDOW = 12
# Rows enough to compare a batch's risk under two calibrations.
COMPARED_ROWS = 1500
# The calibration is refitted on about this many of the latest labels. Their weight falls by a factor of e over this
# many later labels, and the drift's prior has this size.
REFIT_LABELS, FADING_LABELS, REFIT_SIZE = 3000, 1000, 0.3
# Beside a rare class, the commonest one gives the refit this many rows for each of the others'. More add little.
CONTROLS = 9
# A loss's variance on the reference counts as this many labels, and a sample's mean is taken as it is from this many
# typical losses.
REFERENCE_LABELS, EVENTS = 200, 3
# A claim is new if it differs from every recent one by this many times their usual step, and by the tolerance.
NEW_STEPS = 2.0


@dataclass(frozen=True)
class Period:
    """One batch of a stream."""

    time: int  # periods since the reference
    knowledge: Knowledge  # without any other batch's labels
    typical_risk: float  # under the calibrated outputs
    codes: Array  # a few standardised features

    def targets(self, rows: Array) -> Array:
        """Give the targets of some labelled rows."""
        return self.knowledge.known.targets[self.knowledge.labels.rows.searchsorted(rows)]

    @cached_property
    def separation(self) -> tuple[float, float]:
        """The slope of the labels on a classifier's logits, and its variance."""
        rows, _ = _informative_rows(self.knowledge, COMPARED_ROWS)
        return discriminant_slope(self.knowledge.outputs.scores[rows].clip(np.log(LEAST_PROBA)), self.targets(rows))


def _informative_rows(known: Knowledge, most: int) -> tuple[Array, Array]:
    """Draw labelled rows, and weight them. The commonest class is thinned first, as in a case-control study."""
    rows, targets, weights = known.labels.rows, known.known.targets, np.ones(len(known.labels))
    places = np.arange(len(rows)) if known.outputs.regression else np.flatnonzero(targets >= 0)
    if not known.outputs.regression and len(places):
        common = targets[places] == np.bincount(targets[places]).argmax()
        cases, controls = places[~common], places[common]
        kept = draw(controls, max(CONTROLS * len(cases), REFERENCE_LABELS), known.seed)
        weights[kept], places = len(controls) / len(kept), np.sort(np.concatenate([cases, kept]))
    places = draw(places, most, known.seed)
    return rows[places], weights[places]


@dataclass(frozen=True)
class Carry:
    """The latest labelled batches before a batch, and last that batch."""

    periods: list[Period]
    losses: ReferenceLosses
    tolerance: float

    @cached_property
    def _fitted(self) -> list[tuple[Array, Array]]:
        """Some labelled rows of each earlier period, with their weights. The latest periods get theirs first."""
        left, found = REFIT_LABELS, []
        for period in self.periods[-2::-1]:
            found.append(_informative_rows(period.knowledge, min(left, COMPARED_ROWS)))
            left -= len(found[-1][0])
        return found[::-1]

    @cached_property
    def _parts(self) -> list[Array]:
        """Each period's rows that the refit reads: some of its labelled ones first, then some to compare on."""
        compared = (draw(np.arange(len(one.codes)), COMPARED_ROWS, one.knowledge.seed) for one in self.periods[:-1])
        return [*(rows for rows, _ in self._fitted), *compared, np.arange(len(self.periods[-1].codes))]

    @cached_property
    def _refitted(self) -> tuple[Array, Array, Predictive]:
        """Each period's risk before and after the refit, and the last one's refitted predictive distribution."""
        count, periods = len(self.periods) - 1, [*self.periods[:-1], *self.periods]
        pairs, sizes = list(zip(periods, self._parts, strict=True)), np.array(list(map(len, self._parts)))
        taken = [period.knowledge.outputs.take(rows) for period, rows in pairs]
        outputs = Outputs(np.vstack([one.scores for one in taken]), np.concatenate([one.predicted for one in taken]))
        targets = np.concatenate([one.targets(rows) for one, rows in pairs[:count]])
        typical, regression, loss = self.losses.reference.typical_of(outputs), outputs.regression, self.losses.loss
        drift: Drift = ValueDrift(typical, outputs)
        if not regression:
            drift = ClassDrift(typical, outputs, features=np.vstack([period.codes[rows] for period, rows in pairs]))
        later = sizes[:count].sum() - np.cumsum(sizes[:count])
        weights, rows = np.repeat(np.exp(-later / FADING_LABELS), sizes[:count]), np.arange(len(targets), len(outputs))
        weights *= np.concatenate([counts for _, counts in self._fitted])
        mean = np.concatenate(
            [block.mean for block in drift.update(REFIT_SIZE, np.arange(len(targets)), targets, weights)]
        )
        before = (with_range(typical, targets) if regression else typical).take(rows, regression=regression)
        after, starts = drift.moved(before, mean, rows), np.cumsum(sizes[count:]) - sizes[count:]
        old, new = (
            np.add.reduceat(one.expected(loss, outputs.take(rows)), starts) / sizes[count:] for one in (before, after)
        )
        return old, new, after.take(slice(starts[-1], None), regression=regression)

    @cached_property
    def _level(self) -> tuple[float, float]:
        """The recent risk, and the variance of a row's loss over its mean."""
        known = [period.knowledge for period in self.periods[:-1]]
        counts = np.array([len(one.labels) for one in known])
        weights = np.minimum(counts, FADING_LABELS) * np.exp((np.cumsum(counts) - counts.sum()) / REFERENCE_LABELS)
        risk, variance = self.losses.risk + TINY, self.losses.variance
        level = (weights @ [one.sample.value for one in known] + risk) / (weights.sum() + 1)
        # A regressor's errors grow in size, and a classifier's in number.
        usual = variance / risk * (level / risk if self.losses.reference.regression else 1)
        seen = weights @ [one.losses.var() for one in known] / level
        return float(level), float((seen + REFERENCE_LABELS * usual) / (weights.sum() + REFERENCE_LABELS)) or 1.0

    def scaled(self, risks: Array | float) -> Array:
        """Put risks on the filter's scale."""
        return 2 * np.sqrt(np.maximum(risks, 0) / self._level[1])

    @cached_property
    def history(self) -> History:
        """What the filter reads."""
        (level, dispersion), known = self._level, [period.knowledge for period in self.periods]
        typical = np.array([period.typical_risk for period in self.periods])
        values, noise = np.array([(one.sample.value, one.sample.noise) for one in known[:-1]] + [(level, 0)]).T
        noise += [1 / len(one.outputs) for one in known]
        # The root of a mean of very few losses is too low, so it is taken along the tangent at a steadier value.
        steady = values + (level - values) / (1 + level / (EVENTS * dispersion * noise))
        seen = self.scaled(steady) + (values - steady) / np.sqrt(steady * dispersion + TINY)
        (old, new, _), base = self._refitted, self.scaled(typical)
        return History(
            np.array([period.time for period in self.periods], dtype=float),
            seen - base,
            noise,
            self.scaled(np.array([one.prior.risk for one in known])) - base,
            base - self.scaled(self.losses.risk),
            self.scaled(new) - self.scaled(old),
        )

    @cached_property
    def _surprise(self) -> tuple[float, float]:
        """How far the label-free claim lies from the nearest labelled batch's, and from 0 to 1, how new that makes it.

        Earlier labels cannot vouch for a batch that a fault has just hit.
        """
        claims, risk = self.history.claims, self.periods[-1].typical_risk
        gaps = claims[-1] - claims[:-1]
        gap, step = gaps[np.abs(gaps).argmin()], np.sqrt(np.mean(np.diff(np.r_[0, claims[:-1]]) ** 2))
        usual = max(NEW_STEPS * step, float(self.scaled(risk + self.tolerance) - self.scaled(risk)), 1e-9)
        return float(gap), float(gap**4 / (gap**4 + usual**4))

    @property
    def _ranking(self) -> float:
        """How much the outputs' power to tell the classes apart varies from batch to batch, as a share of it."""
        earlier = [] if self.losses.reference.regression else self.periods[:-1]
        if len(found := [one.separation for one in earlier if one.separation[1] < np.inf]) < 2:
            return 0.0
        slopes, noise = np.array(found).T
        return float(min(np.sqrt(max(slopes.var(ddof=1) - noise.mean(), 0)) / (abs(slopes.mean()) + TINY), 1))

    def knowledge(self) -> Knowledge:
        """Give the last batch's knowledge, with a prior that uses the earlier labels."""
        own, (gap, new) = self.periods[-1].knowledge, self._surprise
        chosen = FILTERS[own.outputs.regression]
        mean, spread = chosen.predict(self.history)
        levels = stdtrit(FREEDOM, (1 + np.array([own.prior.confidence, FITTED_LEVEL])) / 2)
        # What the filter does not credit of a new claim may still come true.
        sides = (
            np.hypot(ndtri((1 + FITTED_LEVEL) / 2) * spread, (1 - chosen.claim) * np.maximum([-gap, gap], 0))
            * levels[0]
            / levels[1]
        )
        carried = self.scaled(self.periods[-1].typical_risk) + mean + np.array([0, -sides[0], sides[1]])
        alone = self.scaled(np.array([own.prior.risk, *own.prior.interval]))
        alone = np.maximum(alone, carried) if gap > 0 else np.r_[alone[:2], max(alone[2], carried[2])]
        risk, low, high = ((carried + new * (alone - carried)).clip(0) ** 2 * self._level[1] / 4).clip(
            0, own.loss.ceiling
        )

        refitted = self._refitted[2]
        part = "support" if own.outputs.regression else "mass"
        mixed = {part: (1 - new) * getattr(refitted, part) + new * getattr(own.predictive, part)}
        predictive = with_risk(
            replace(refitted, **mixed, novel=new * own.predictive.novel), risk, own.loss, own.outputs
        )
        risk = float(predictive.expected(own.loss, own.outputs).mean())
        prior = replace(
            own.prior, risk=risk, interval=(min(float(low), risk), max(float(high), risk)), ranking=self._ranking
        )
        return replace(own, predictive=predictive, prior=prior)
