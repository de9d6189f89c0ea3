"""What the comparison of a batch's rows with the reference's found, apart from the prediction of their targets."""

from collections.abc import Hashable
from dataclasses import dataclass

from sklearn_idiv._explain.importance import Importance
from sklearn_idiv._inputs.profile import Changes
from sklearn_idiv._results.doubts import Doubt
from sklearn_idiv._typing import Array

Drivers = dict[Hashable, float]


@dataclass(frozen=True)
class Diagnosis:
    """Facts that no label changes."""

    weights: dict[str, float]  # the fitted weight of each form of each explanation
    moved: bool  # whether any difference stands out from chance
    doubts: list[Doubt]
    blind: bool  # whether the rows are too few, or too strange, for any verdict without labels
    p_value: float
    uncovered: float
    i_divergence: float
    error_bound: float
    drivers: Drivers | None  # None if a result was saved without them
    column_changes: Changes
    reference_shares: Array | None  # of the classes
    outputs_only: bool  # whether there were no features to read
    importance: Importance | Array | float | None  # of the reference's rows; None in a monitor's history


def by_cause(weights: dict[str, float]) -> dict[str, float]:
    """Sum the weights of each explanation's forms, and give their shares, largest first."""
    totals = dict[str, float]()
    for name, weight in weights.items():
        cause = name.partition("/")[0]
        totals[cause] = totals.get(cause, 0) + weight
    return {cause: totals[cause] / sum(totals.values()) for cause in sorted(totals, key=lambda cause: -totals[cause])}
