"""Asking every explanation about a batch."""

from dataclasses import dataclass

from sklearn_idiv._explain import class_mix, covariate, fault, new_class, unfamiliar
from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.estimates import Estimate, ReferenceLosses
from sklearn_idiv._explain.explanation import Explanation, Statistics
from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._stats.significance import log_ratio

EXPLANATIONS = (covariate, class_mix, fault, unfamiliar, new_class)


@dataclass(frozen=True)
class Evidence:
    """The explanations, what each makes of the compared rows under the default loss, and all their statistics."""

    explanations: list[Explanation]
    estimates: list[Estimate]
    statistics: Statistics


def gather(comparison: Comparison, default: ReferenceLosses) -> Evidence:
    """Collect the evidence. It uses the default loss, so that what happened does not depend on what is measured."""
    explanations = [found for module in EXPLANATIONS for found in module.explain(comparison)]
    estimates = [default.estimate(found, comparison.batch, comparison.units.design_effect) for found in explanations]
    statistics = {name: float(value) for found in explanations for name, value in found.statistics.items()}
    first, floor = estimates[0].risk, estimates[0].error + default.risk / 20 + TINY
    for found, estimate in zip(explanations[1:], estimates[1:], strict=True):
        statistics[f"{found.name}_rise"] = log_ratio(estimate.risk, first, floor)
    rise = log_ratio(first, default.risk, floor)
    statistics |= {"rise": rise, "change": abs(rise), "reference_error": default.relative_risk}
    return Evidence(explanations, estimates, statistics)
