"""The fitted coefficients, which turn the explanations' statistics into their weights and the size of the drift.

`benchmarks/fitting/fit.py` writes `coefficients.json`. The formulas take NumPy arrays, or torch tensors with
``xp=torch``, so that the script fits the very formulas that are used here.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Self

import numpy as np

from sklearn_idiv._typing import Array

# What the file holds for each statistic, and for each explanation.
BY_STATISTIC = ("low", "high", "unit", "centre", "spread", "on_cause", "on_form", "on_drift")
BY_EXPLANATION = ("cause", "cause_intercept", "intercept", "drift", "rise", "offset")
# A drift is a mixture of normals with these spreads, in units of its size, and these weights: about Student's t4.
SCALES, SCALE_WEIGHTS = np.array([0.7, 2.0, 5.0]), np.array([0.78, 0.19, 0.03])
# The drift's size levels off at this many standard deviations of one row's loss.
LARGEST_DRIFT = 3.0
# So that the scale is finite, an error rate keeps this far from 0 and 1, and a regressor's risk is at least this share
# of the reference's.
LEAST_RATE, LEAST_SHARE = 0.002, 0.01


@dataclass(frozen=True)
class RiskScale:
    """The scale on which a drift moves the risk evenly: an error rate's log odds, or a regressor's log risk."""

    reference_risk: Array  # of shape (batches, 1)
    regression: bool
    xp: Any = np

    def __call__(self, risks: Any) -> Array:
        """Move risks to that scale."""
        if self.regression:
            return self.xp.log(risks + LEAST_SHARE * self.reference_risk)
        return self.xp.log((risks + LEAST_RATE) / (1 - risks + LEAST_RATE))

    def slope(self, risks: Array) -> Array:
        """Give the scale's derivative."""
        if self.regression:
            return 1 / (risks + LEAST_SHARE * self.reference_risk)
        return 1 / (risks + LEAST_RATE) + 1 / (1 - risks + LEAST_RATE)


@dataclass(frozen=True)
class Coefficients:
    """The coefficients for one setting, with S statistics, C causes and K explanations."""

    statistics: list[str]
    explanations: list[str]
    low: Array  # (S,) with `high`, the range that was seen in fitting; nothing is extrapolated
    high: Array
    unit: Array  # (S,) a statistic is linear below this and logarithmic above
    centre: Array  # (S,) with `spread`, standardises the result
    spread: Array
    on_cause: Array  # (S, C) slopes of the causes' logits
    on_form: Array  # (S, K) slopes of the logits of the explanations within a cause
    on_drift: Array  # (S,) slopes of the drift's log size
    cause: Array  # (K, C) which cause each explanation is a form of
    cause_intercept: Array  # (K,)
    intercept: Array  # (K,)
    drift: Array  # (K,) intercepts of the drift's log size
    rise: Array  # (K,) the log of the share by which the explanation misjudges a change in risk
    offset: Array  # (K,) the drift's mean, in units of its size

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> Self:
        """Read one setting's part of the file."""
        tables = {"statistics": BY_STATISTIC, "explanations": BY_EXPLANATION}
        columns = {
            name: np.array([row[name] for row in plain[table].values()]) for table in tables for name in tables[table]
        }
        columns["cause"] = (columns["cause"][:, None] == np.array(plain["causes"])).astype(float)
        return cls(list(plain["statistics"]), list(plain["explanations"]), **columns)

    def standardise(self, values: Array, xp: Any = np) -> Array:
        """Bring statistics of shape (batches, S) to one scale."""
        return (xp.arcsinh(xp.clip(values, self.low, self.high) / self.unit) - self.centre) / self.spread

    def weights(self, x: Array, xp: Any = np) -> Array:
        """Give weights of shape (batches, K): a softmax over the causes, times a softmax over each cause's forms."""
        causes, forms = (
            xp.exp(x @ self.on_cause @ self.cause.T + self.cause_intercept),
            xp.exp(x @ self.on_form + self.intercept),
        )
        weights = causes * forms / (forms @ self.cause @ self.cause.T)
        return weights / weights.sum(axis=1, keepdims=True)

    def drift_sizes(self, x: Array, scale: RiskScale, risks: Array, spreads: Array) -> Array:
        """Give how far the drift moves the risk under each explanation, on the `scale`. Tables have shape (batches, K).

        One part is a number of standard deviations of a row's loss, the `spreads`, and is partly predictable from how
        far the inputs moved (Jin, Egami and Rothenhäusler 2024). The other is a share of the change that is claimed.
        """
        xp = scale.xp
        drift = LARGEST_DRIFT * spreads * scale.slope(risks) / (1 + xp.exp(-(x @ self.on_drift)[:, None] - self.drift))
        misjudged = xp.exp(self.rise) * (scale(risks) - scale(scale.reference_risk))
        return xp.sqrt(drift**2 + misjudged**2 + 1e-12)


@dataclass(frozen=True)
class TermSpreads:
    """A prior spread for each kind of the drift's terms."""

    errors: float
    offset: float
    slope: float
    feature: float
    scale: float = 0.0  # a regressor's, for the terms of its log spread


@dataclass(frozen=True)
class TimeCoefficients:
    """How the drift moves from one period to the next, in units of its usual shape."""

    size: float  # of a typical stream
    errors: float  # a further factor on the first term
    range: float  # the spread of the log size between streams
    jump: float  # the first step away from the reference, against a later one
    steady: float  # with `trending`, the odds of the first and the last kind of stream against the second
    trending: float
    pooling: float  # for how many terms the others together count, when a term's kind and size are learnt


@dataclass(frozen=True)
class DriftCoefficients:
    """The shape of the drift's prior, and of its course over time."""

    spreads: TermSpreads
    time: TimeCoefficients


@cache
def _file() -> dict[str, Any]:
    return json.loads(files("sklearn_idiv._explain").joinpath("coefficients.json").read_text("utf-8"))


@cache
def coefficients(setting: str) -> Coefficients:
    """Load the coefficients that ship with the package."""
    return Coefficients.from_json(_file()[setting])


def drift_coefficients(regression: bool) -> DriftCoefficients:
    """Load those of a classifier's drift or of a regressor's, which serve every setting."""
    plain = _file()["regressor/drift" if regression else "classifier/drift"]
    return DriftCoefficients(TermSpreads(**plain["spreads"]), TimeCoefficients(**plain["time"]))
