"""Fitting one setting's coefficients, in two stages.

The causes' logits are a multinomial regression on what really happened, for which every batch is an example. The rest
is fitted to the true risks, by the absolute error and the log score of the risk's distribution under the prior. It has
few parameters, because each task shows only one kind of natural drift.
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
    drift_coefficients,
)
from sklearn_idiv._posterior.drift import FEATURES

# A typical error of the error rate, and of a regressor's log risk.
UNITS = {False: 0.035, True: 0.12}
# The parts of the second stage's objective, beside the log score.
ERROR_WEIGHT, CAUSE_WEIGHT = 2.0, 0.3
# Where the second stage starts, and how strongly it is held there.
STARTS = {"drift": -4.0, "rise": -2.3}
RIDGES = {"on_form": 0.008, "on_drift": 0.1, "intercept": 0.003, "drift": 0.002, "rise": 0.004, "offset": 0.08}
# The middles of the thirds of the distribution of a regressor's move, against its root mean square.
MOVES = torch.tensor([0.55, 0.9, 1.4]).double()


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
            terms = drift_coefficients(True).spreads
            move = np.sqrt(2 * terms.offset**2 + terms.slope**2 + FEATURES * terms.feature**2) / terms.errors
            moves = (move * sizes * (self.scale.reference_risk / self.risks).clip(max=1)[..., None])[..., None] * MOVES
            means = means[..., None] + torch.log1p(0.8 * moves**2) / 2
            weights, spreads = (part[..., None].expand(means.shape) for part in (weights / len(MOVES), spreads))
        return weights.flatten(1), means.flatten(1), spreads.flatten(1)

    def points(self, values: torch.Tensor) -> torch.Tensor:
        """Move values from the scale to that on which errors are counted."""
        return values if self.scale.regression else values.sigmoid()

    def log_score(self, weights: torch.Tensor, means: torch.Tensor, spreads: torch.Tensor) -> torch.Tensor:
        z = (self.scale(self.truth) - means) / spreads
        return -torch.logsumexp(torch.log(weights / spreads + 1e-100) - z**2 / 2, dim=1)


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
    truth, typical = risks.points(risks.scale(risks.truth))[:, 0], UNITS[risks.scale.regression]

    def second_stage() -> torch.Tensor:
        fitted = current()
        shares, means, spreads = risks.mixture(fitted, x)
        error = (((shares * risks.points(means)).sum(axis=1) - truth) ** 2 / typical**2 + 0.01).sqrt()
        ridge = sum(
            strength * (getattr(free, name) - STARTS.get(name, 0)).square().sum() for name, strength in RIDGES.items()
        )
        score = weights @ (risks.log_score(shares, means, spreads) + ERROR_WEIGHT * error)
        return score + CAUSE_WEIGHT * cross_entropy(fitted.weights(x, torch)) + ridge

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
    """Give each record's error and log score, as the second stage counts them."""
    fitted = Coefficients.from_json(plain)
    fitted = replace(fitted, **{n: torch.tensor(a) for n, a in vars(fitted).items() if isinstance(a, np.ndarray)})
    risks = Risks.of(records, fitted.explanations)
    mixture = risks.mixture(fitted, fitted.standardise(torch.tensor(statistics_of(records, fitted.statistics)), torch))
    error = (mixture[0] * risks.points(mixture[1])).sum(axis=1) - risks.points(risks.scale(risks.truth))[:, 0]
    return pd.DataFrame({"error": 100 * error.abs(), "log score": risks.log_score(*mixture)}, records.index)
