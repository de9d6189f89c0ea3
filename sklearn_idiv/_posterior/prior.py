"""Weighing the explanations into one predictive distribution, one risk and its interval."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.estimates import Estimate, ReferenceLosses, Tally
from sklearn_idiv._explain.evidence import gather
from sklearn_idiv._explain.explanation import Explanation
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.view import View
from sklearn_idiv._explain.weights import Coefficients, coefficients
from sklearn_idiv._infer.interval import Estimates, risk_and_interval
from sklearn_idiv._infer.stretch import with_risk
from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._typing import Array

# An explanation with less weight is judged on the compared rows alone, and stays out of the rows' distribution.
LEAST_WEIGHT = 0.03


@dataclass(frozen=True)
class Inference:
    """What the explanations together say about a batch."""

    weights: dict[str, float]  # by public name, largest first
    predictive: Predictive
    risk: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class _Weighed:
    explanation: Explanation
    weight: float
    estimate: Estimate


def infer(comparison: Comparison, whole: View, losses: ReferenceLosses, confidence: float) -> Inference:
    """Weigh the explanations on the compared rows, and apply them to the `whole` batch."""
    evidence, fitted = gather(comparison, losses.default), coefficients(comparison.reference.setting)
    # A statistic that cannot be measured, as on a table that the model ignores, shows no change.
    x = fitted.standardise(np.array([[evidence.statistics.get(name, 0.0) for name in fitted.statistics]]))
    possible = {explanation.name: explanation.possible for explanation in evidence.explanations}
    shares = fitted.weights(x)[0] * [possible[name] for name in fitted.explanations]
    weights = dict(zip(fitted.explanations, (shares / shares.sum()).tolist(), strict=True))
    leading = {one.name: Tally(one, losses.loss) for one in evidence.explanations if weights[one.name] >= LEAST_WEIGHT}
    predictive = _blend([(tally, weights[name]) for name, tally in leading.items()], whole)
    found, public, design_effect = {}, defaultdict[str, float](float), comparison.units.design_effect
    for explanation, estimate in zip(evidence.explanations, evidence.estimates, strict=True):
        name = explanation.name
        if name in leading and whole is not comparison.batch:
            estimate = losses.corrected(leading[name], design_effect)
        elif losses is not losses.default:
            estimate = losses.estimate(explanation, comparison.batch, design_effect)
        found[name] = _Weighed(explanation, weights[name], estimate)
        public[name.partition("/")[0]] += weights[name]

    parts = [found[name] for name in fitted.explanations]
    risk, low, high = np.clip(_risk_and_interval(fitted, x, parts, losses, confidence), 0, losses.loss.ceiling)
    predictive = with_risk(predictive, risk, losses.loss, whole.outputs)
    risk = float(predictive.expected(losses.loss, whole.outputs).mean())
    interval = float(min(low, risk)), float(max(high, risk))
    return Inference(dict(sorted(public.items(), key=lambda item: -item[1])), predictive, risk, interval)


def _risk_and_interval(
    fitted: Coefficients, x: Array, parts: list[_Weighed], losses: ReferenceLosses, confidence: float
) -> tuple[float, float, float]:
    """Apply the fitted formula, and widen its interval to every explanation that the data cannot rule out."""
    table, weights = (
        np.array([tuple(vars(part.estimate).values()) for part in parts]),
        np.array([[part.weight for part in parts]]),
    )
    unit = losses.risk + 1e-9 * table.max() + TINY  # the formula holds in any unit, and this one keeps it finite
    risks, errors, spreads = table.T[:, None] / unit
    before = np.array([[max(losses.risk / unit, 1e-9)]])
    estimates = Estimates(risks, errors, spreads, before, losses.reference.regression)
    risk, low, high = (unit * value.item() for value in risk_and_interval(fitted, x, weights, estimates, confidence))
    for estimate in (part.estimate for part in parts if part.explanation.fits):
        margin = ndtri((1 + confidence) / 2) * estimate.error
        low, high = min(low, estimate.risk - margin), max(high, estimate.risk + margin)
    return risk, low, high


def _blend(leading: list[tuple[Tally, float]], whole: View) -> Predictive:
    """Average the explanations' class probabilities or, for a regressor, their quantiles. Tally each on the way."""
    total, field = sum(weight for _, weight in leading), "support" if whole.outputs.regression else "mass"
    novel, table = np.zeros(len(whole)), None
    for rows, view in whole.parts():
        for tally, weight in leading:
            part = tally.add(view)
            if table is None:
                table = np.zeros_like(getattr(part, field), shape=(len(whole), part.mass.shape[1]))
            table[rows] += weight / total * getattr(part, field)
            novel[rows] += weight / total * part.novel
    blended: dict[str, Any] = {field: table, "novel": novel if novel.any() else 0.0}
    return replace(part, **blended)
