"""Fitting one setting's coefficients, in two stages.

The causes' logits are a multinomial regression on what really happened, for which every batch is an example. The rest
is fitted to the true risks, by the absolute error and the interval score of the risk's distribution under the prior.
It has few parameters, because each task shows only one kind of natural drift.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from settings import CAUSES, Setting, record_weights, true_causes

from sklearn_idiv._explain.weights import (
    BY_EXPLANATION,
    BY_STATISTIC,
    SCALE_WEIGHTS,
    SCALES,
    Coefficients,
    RiskScale,
    TermSpreads,
    drift_coefficients,
)
from sklearn_idiv._posterior.drift import FEATURES

# A typical error of the error rate, and of a regressor's log risk.
UNITS = {False: 0.035, True: 0.12}
# The parts of the second stage's objective, beside the interval score.
ERROR_WEIGHT, CAUSE_WEIGHT = 10.0, 1.0
# Where the second stage starts, and how strongly it is held there.
STARTS = {"drift": -4.0, "rise": -2.3}
RIDGES = {"on_form": 0.03, "on_drift": 0.4, "intercept": 0.012, "drift": 0.004, "rise": 0.012, "offset": 0.3}
# The ends of a 90% interval, and between them the quantiles whose mean is about that of the middle half.
LEVELS = torch.tensor([0.05, 1 / 3, 1 / 2, 2 / 3, 0.95]).double()
BISECTIONS = 12
# The middles of the thirds of the distribution of a regressor's move, against its root mean square.
MOVES = torch.tensor([0.55, 0.9, 1.4]).double()


def move_size(terms: TermSpreads) -> float:
    """Give the root mean square of a regressor's moves together."""
    return float(np.sqrt(2 * terms.offset**2 + terms.slope**2 + FEATURES * terms.feature**2))


@dataclass(frozen=True)
class Risks:
    """Every explanation's estimate for some records, with shape (records, explanations), and the true risks."""

    scale: RiskScale
    risks: torch.Tensor
    errors: torch.Tensor
    spreads: torch.Tensor
    truth: torch.Tensor

    @classmethod
    def of(cls, records: pd.DataFrame, names: list[str]) -> "Risks":
        table = torch.tensor([[found[name] for name in names] for found in records["estimates"]]).double()
        before, truth = (torch.tensor(records[[name]].to_numpy(float)) for name in ("unchanged", "truth"))
        return cls(RiskScale(before, records["family"].iloc[0] == "regression", torch), *table.permute(2, 0, 1), truth)

    def mixture(self, fitted: Coefficients, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Give the weights, means and spreads of normals whose mixture is about the prior of the risk, on its scale.

        The product draws the drift and then the targets. This is the same to first order, and can be differentiated.
        """
        sizes = fitted.drift_sizes(x, self.scale, self.risks, self.spreads)[..., None] * torch.tensor(SCALES)
        weights = fitted.weights(x, torch)[..., None] * torch.tensor(SCALE_WEIGHTS)
        means = self.scale(self.risks)[..., None] + fitted.offset[:, None] * sizes
        spreads = (sizes**2 + (self.scale.slope(self.risks) * self.errors)[..., None] ** 2).sqrt()
        if self.scale.regression:
            # A move of the targets to either side raises the risk, the more so the less of the risk is a bias already.
            move = move_size(drift_coefficients(True).spreads)
            moves = (
                move * sizes * torch.tensor(SCALES) * (self.scale.reference_risk / self.risks).clip(max=1)[..., None]
            )[..., None] * MOVES
            means = means[..., None] + torch.log1p(0.8 * moves**2) / 2
            weights, spreads = (part[..., None].expand(means.shape) for part in (weights / len(MOVES), spreads))
        return weights.flatten(1), means.flatten(1), spreads.flatten(1)

    def quantiles(self, fitted: Coefficients, x: torch.Tensor) -> torch.Tensor:
        """Find the risk's `LEVELS` by bisection. A last Newton step gives them their gradients."""
        weights, means, spreads = (part[:, None].float() for part in self.mixture(fitted, x))
        with torch.no_grad():
            ends = means + spreads * torch.special.ndtri(LEVELS.float())[:, None]
            low, high = ends.amin(dim=2), ends.amax(dim=2)
            for _ in range(BISECTIONS):
                middle = (low + high) / 2
                below = (weights * torch.special.ndtr((middle[..., None] - means) / spreads)).sum(dim=2) < LEVELS
                low, high = middle.where(below, low), high.where(below, middle)
        z = (middle[..., None] - means) / spreads
        density = (weights / spreads * torch.exp(-(z**2) / 2)).sum(dim=2).detach() / np.sqrt(2 * np.pi)
        return (middle + (LEVELS - (weights * torch.special.ndtr(z)).sum(dim=2)) / density.clip(min=0.02)).double()

    def figures(self, fitted: Coefficients, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Give the estimate, the ends of its interval and the truth, as error rates or as logarithms."""
        found = torch.cat([self.quantiles(fitted, x), self.scale(self.truth)], dim=1)
        found = found if self.scale.regression else found.sigmoid()
        return found[:, 1:4].mean(dim=1), found[:, 0], found[:, 4], found[:, 5]

    def losses(self, fitted: Coefficients, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Give each record's absolute error and Winkler's interval score, smoothed, in typical errors."""
        risk, low, high, truth = (part / UNITS[self.scale.regression] for part in self.figures(fitted, x))
        error, below, above = (torch.sqrt(gap**2 + 0.01) for gap in (risk - truth, low - truth, truth - high))
        return error, high - low + (below + above - (high - low)) / (2 * LEVELS[0])


def statistics_of(records: pd.DataFrame, names: list[str]) -> np.ndarray:
    return np.array([[found.get(name, 0.0) for name in names] for found in records["statistics"]])


def minimise(objective: Callable[[], torch.Tensor], parameters: list[torch.Tensor], steps: int) -> None:
    optimizer = torch.optim.LBFGS(
        [p.requires_grad_() for p in parameters], max_iter=steps, history_size=20, line_search_fn="strong_wolfe"
    )

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        (value := objective()).backward()
        return value

    optimizer.step(closure)
    for parameter in parameters:
        parameter.requires_grad_(False)


def start(records: pd.DataFrame, setting: Setting) -> tuple[Coefficients, list[str]]:
    """Scale the statistics, and set everything else to its starting value."""
    statistics = list(dict.fromkeys(f"{setting.causes} {setting.forms} {setting.drift}".split()))
    explanations = list(records["estimates"].iloc[0])
    causes = list(dict.fromkeys(CAUSES.get(name, name) for name in explanations))
    values = statistics_of(records, statistics)
    low, high = np.quantile(values, [0.002, 0.998], axis=0)
    unit = np.array([max(np.median(np.abs(column[column != 0])), 1e-3) for column in values.T])
    x, (s, k, c) = np.arcsinh(values.clip(low, high) / unit), map(len, (statistics, explanations, causes))
    member = [[CAUSES.get(name, name) == cause for cause in causes] for name in explanations]
    shapes = {"on_cause": (s, c), "on_form": (s, k), "on_drift": s, "cause_intercept": k, "intercept": k}
    shapes |= {"drift": k, "rise": k, "offset": k}
    arrays = {
        "low": low,
        "high": high,
        "unit": unit,
        "centre": x.mean(axis=0),
        "spread": x.std(axis=0) + 1e-6,
        "cause": member,
    }
    arrays |= {name: np.full(shape, STARTS.get(name, 0.0)) for name, shape in shapes.items()}
    return Coefficients(
        statistics, explanations, **{n: torch.tensor(np.array(a, float)) for n, a in arrays.items()}
    ), causes


def train(records: pd.DataFrame, setting: Setting) -> dict[str, Any]:
    """Fit on the records of one setting, and return its part of the coefficient file."""
    free, causes = start(records, setting)
    values = torch.tensor(statistics_of(records, free.statistics))
    weights = torch.tensor(record_weights(records))
    right = torch.tensor(true_causes(records, causes) * 1.0) @ free.cause.T
    masks = {
        f"on_{name}": torch.tensor(np.isin(free.statistics, names.split()))
        for name, names in (("cause", setting.causes), ("form", setting.forms), ("drift", setting.drift))
    }
    priors, log_unit, sharpness = (
        torch.zeros(len(causes)).double(),
        torch.zeros_like(free.unit),
        torch.zeros(1).double(),
    )

    def current() -> Coefficients:
        slopes = {name: (mask * getattr(free, name).t()).t() for name, mask in masks.items()}
        slopes["on_cause"] = sharpness.exp() * slopes["on_cause"]
        return replace(
            free, **slopes, unit=free.unit * log_unit.exp(), cause_intercept=sharpness.exp() * (free.cause @ priors)
        )

    def cross_entropy(found: torch.Tensor) -> torch.Tensor:
        return -weights @ torch.log((found * right).sum(axis=1) + 1e-12)

    def first_stage() -> torch.Tensor:
        fitted = current()
        found = fitted.weights(fitted.standardise(values, torch), torch)
        return (
            cross_entropy(found)
            + setting.ridge * free.on_cause.square().sum()
            + 1e-3 * log_unit.square().sum()
            + 1e-5 * priors.square().sum()
        )

    minimise(first_stage, [free.on_cause, priors, log_unit], 200)
    x = current().standardise(values, torch)
    risks = Risks.of(records, free.explanations)

    def second_stage() -> torch.Tensor:
        fitted = current()
        error, score = risks.losses(fitted, x)
        ridge = sum(
            strength * (getattr(free, name) - STARTS.get(name, 0)).square().sum() for name, strength in RIDGES.items()
        )
        return weights @ (score + ERROR_WEIGHT * error) + CAUSE_WEIGHT * cross_entropy(fitted.weights(x, torch)) + ridge

    minimise(second_stage, [sharpness, *(getattr(free, name) for name in RIDGES)], 60)
    return as_json(current(), causes, setting.margin)


def as_json(fitted: Coefficients, causes: list[str], margin: float) -> dict[str, Any]:
    """Scale the drift's size by the margin, leaving its mean as it is, and round to four digits."""
    wider = {name: getattr(fitted, name) + np.log(margin) for name in ("drift", "rise")}
    fitted = replace(fitted, **wider, offset=fitted.offset / margin)

    def plain(values: torch.Tensor, digits: str = ".3f") -> Any:
        return [plain(value) for value in values] if values.ndim else float(format(values.item(), digits)) + 0.0

    def table(names: list[str], columns: tuple[str, ...]) -> dict[str, Any]:
        scales = dict.fromkeys(("low", "high", "unit"), ".4g")
        return {
            name: {c: plain(getattr(fitted, c)[row], scales.get(c, ".3f")) for c in columns}
            for row, name in enumerate(names)
        }

    explanations = {
        name: row | {"cause": CAUSES.get(name, name)}
        for name, row in table(fitted.explanations, BY_EXPLANATION).items()
    }
    return {
        "causes": causes,
        "explanations": explanations,
        "statistics": table(fitted.statistics, BY_STATISTIC),
    }


def scores(plain: dict[str, Any], records: pd.DataFrame) -> pd.DataFrame:
    """Give each record's error and interval score, as the second stage counts them."""
    fitted = Coefficients.from_json(plain)
    fitted = replace(fitted, **{n: torch.tensor(a) for n, a in vars(fitted).items() if isinstance(a, np.ndarray)})
    x = fitted.standardise(torch.tensor(statistics_of(records, fitted.statistics)), torch)
    error, score = Risks.of(records, fitted.explanations).losses(fitted, x)
    return pd.DataFrame({"error": error, "score": score}, records.index)
