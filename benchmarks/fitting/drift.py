"""Fit the prior of a classifier's drift, by the marginal likelihood of all labels of the catalogue's natural shifts.

    python drift.py [--seed 1]

It prints the numbers for sklearn_idiv/_infer/labels/class_drift.py.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "yardstick"))

import numpy as np
from catalogue import TASKS
from grade import fitted
from key import from_task
from scipy.optimize import minimize
from scipy.special import logsumexp
from tasks import R

from sklearn_idiv import Assessment
from sklearn_idiv._posterior.class_drift import ClassDrift
from sklearn_idiv._posterior.drift import SCALE_WEIGHTS, SCALES

# A batch with no shift counts for this much of a task's natural ones.
NO_SHIFT_WEIGHT = 1 / 3


@dataclass(frozen=True)
class Evidence:
    """One batch's log likelihood as a quadratic in the drift, and what sets the prior's size."""

    weight: float
    slope: np.ndarray
    information: np.ndarray
    effects: np.ndarray
    spread: float
    classes: int

    @classmethod
    def of(cls, result: Assessment, y: np.ndarray, weight: float) -> "Evidence":
        knowledge, everything = result._knowledge, (np.arange(len(y)), y, np.ones(len(y)))
        drift = ClassDrift(knowledge.predictive, knowledge.outputs)
        mode = drift.update(0.3, *everything)[0].means[1]
        _, gradient, information = drift.likelihood(*everything)(mode)
        effects, spread = drift.effects(knowledge.loss), knowledge.sides.mean()
        return cls(weight, gradient + information @ mode, information, effects, spread, len(drift._free))

    def log_likelihood(self, slope: float, errors: float, local: float, size: float) -> float:
        groups = len(self.slope) - self.classes - 2
        spreads = np.r_[np.full(self.classes, np.sqrt(1 / 2)), slope, errors, np.full(groups, local)]
        variances = (size * self.spread / np.linalg.norm(self.effects * spreads) * SCALES[:, None]) ** 2
        curvatures, axes = np.linalg.eigh(self.information * np.outer(spreads, spreads))
        gains = (axes.T @ (self.slope * spreads)) ** 2 * variances / (1 + curvatures * variances)
        return logsumexp(np.log(SCALE_WEIGHTS[:-1]) + np.sum(gains - np.log1p(curvatures * variances), axis=1) / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    seed, batches = parser.parse_args().seed, []
    for case, _ in (pair for task in TASKS if task.kind != R for pair in from_task(task, seed)):
        estimator, natural = fitted(case), [batch for batch in case.batches if batch.kind == "natural"]
        same = next(batch for batch in case.batches if batch.kind == "same")
        for batch, weight in [(same, NO_SHIFT_WEIGHT), *((batch, 1 / len(natural)) for batch in natural)]:
            batches.append(Evidence.of(estimator.assess(batch.X), batch.y, weight))

    def objective(logs: np.ndarray) -> float:
        return -np.average(
            [one.log_likelihood(*np.exp(logs)) for one in batches], weights=[one.weight for one in batches]
        )

    best = minimize(objective, np.log([0.25, 0.5, 0.5, 1]), method="L-BFGS-B").x
    print("SLOPE, ERRORS, LOCAL, SIZE =", ", ".join(f"{value:.2f}" for value in np.exp(best)))


if __name__ == "__main__":
    main()
