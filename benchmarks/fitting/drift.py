"""Fit the shape of the drift's prior and its course over time, by the marginal likelihood of real batches' labels.

    python drift.py spreads [--seed 1]    # each kind of term's spread, on the catalogue's natural shifts
    python drift.py time    [--seed 1]    # the forecast, on its time series

Both write to sklearn_idiv/_explain/coefficients.json. After "spreads", run `fit.py write` again, and then "time".
`fit.py labels` fits both without each fold of the tasks.
"""

import argparse
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "yardstick"))

import numpy as np
from catalogue import TASKS
from grade import fitted
from grade_labels import natural, periods
from joblib import Parallel, delayed
from key import from_task
from scipy.optimize import minimize
from scipy.special import logsumexp
from storage import update
from suite import Batch, Case
from tasks import R
from training import move_size

from sklearn_idiv import Monitor
from sklearn_idiv._explain.weights import SCALE_WEIGHTS, SCALES, TermSpreads, TimeCoefficients, drift_coefficients
from sklearn_idiv._posterior.forecast import Observation, forecast
from sklearn_idiv._posterior.posterior import Posterior

FAMILIES = {False: "classifier/drift", True: "regressor/drift"}
# A batch's gain in log likelihood counts in full up to about this many nats. A few drift beyond every normal, and
# would otherwise decide alone.
GAIN = 5.0
# Where the searches start, and how strongly they are held there.
SPREADS, TIME, RIDGE = (1.5, 1.0, 0.5, 0.3), TimeCoefficients(0.03, 1.5, 1.5, 2.5, 0.5, 2.5, 3.0), 0.005
# A regressor's moves together, against its first term. Natural shifts alone would ask for more, but a batch with no
# shift has no move, and its interval must reach below the reference's risk.
MOVE = 3.5
# Hypotheses with less weight hardly change a batch's likelihood.
LEAST_WEIGHT = 0.03


def log_evidence(seen: Observation, mean: np.ndarray, covariances: np.ndarray) -> float:
    """Integrate a batch's likelihood over a prior with this mean, and a covariance for each of the `SCALES`."""
    score, grown = seen.score - seen.information @ mean, np.eye(len(mean)) + seen.information @ covariances
    gains = np.einsum("pi,pij,j->p", np.linalg.solve(grown, score[None, :, None])[..., 0], covariances, score)
    at_mean = seen.value + (seen.score + score) @ mean / 2
    return at_mean + logsumexp((gains - np.linalg.slogdet(grown)[1]) / 2, b=SCALE_WEIGHTS)


@dataclass(frozen=True)
class Shifted:
    """A fully labelled batch, and for each of its hypotheses the likelihood and the risk's derivative."""

    posterior: Posterior
    parts: list[tuple[Any, Observation, np.ndarray]]

    def log_likelihood(self, numbers: np.ndarray) -> float:
        baseline, found = self.posterior.baseline, []
        before = baseline.terms.spreads(drift_coefficients(self.posterior.state.outputs.regression).spreads)
        shape = baseline.shape * baseline.terms.spreads(TermSpreads(1.0, *numbers)) / before
        for one, seen, slope in self.parts:
            # The drift must still move the risk as far as it did.
            size = one.size * np.linalg.norm(slope @ baseline.shape) / np.linalg.norm(slope @ shape)
            roots = np.array([size * shape * baseline.terms.grown(scale) for scale in SCALES])
            covariances = baseline.covariance + roots @ roots.swapaxes(1, 2)
            found.append(np.log(one.weight) + log_evidence(seen, 0 * slope, covariances))
        return logsumexp(found)


def shifted(task: Any, seed: int) -> list[Shifted]:
    case, found = from_task(task, seed)[0][0], []
    estimator = fitted(case)
    for batch in natural(case):
        result = estimator.assess(batch.X).with_labels(np.arange(len(batch.y)), batch.y)
        posterior = result._judge().draws.posterior
        parts = [
            (
                one,
                Observation.of(posterior, 0, one.prediction),
                posterior.drift(one.prediction, slice(None)).sensitivity(np.ones(len(batch.y))),
            )
            for one in posterior.state.hypotheses
            if one.weight > LEAST_WEIGHT
        ]
        found.append(Shifted(posterior, parts))
    return found


@dataclass(frozen=True)
class Period:
    """A period's labels, after those of earlier ones."""

    earlier: list[Observation]
    seen: Observation
    posterior: Posterior

    def log_likelihood(self, numbers: np.ndarray) -> float:
        baseline = self.posterior.baseline
        found = forecast(self.earlier, self.posterior.state, self.seen.time, baseline, TimeCoefficients(*numbers))
        return log_evidence(self.seen, found.mean - baseline.mean, SCALES[:, None, None] ** 2 * found.covariance)


def stream(case: Case, batches: list[Batch]) -> list[Period]:
    monitor = Monitor(fitted(case))
    for place, batch in enumerate(batches):
        monitor.add(place, batch.X)
        monitor.label(place, batch.y)
    return [
        Period(
            list(map(monitor._observation, monitor._earlier(place))),
            monitor._observation(place),
            monitor._posterior(entry),
        )
        for place, entry in enumerate(monitor._entries[1:], 1)
    ]


def streams(task: Any, seed: int) -> list[Period]:
    """Give a task's real series, and a batch with no shift after another."""
    case = from_task(task, seed)[0][0]
    return stream(case, periods(task, case)) + stream(case, [batch for batch in case.batches if batch.kind == "same"])


def maximise(tasks: list[list[Any]], start: Sequence[float]) -> list[float]:
    """Find the numbers under which the batches' labels are likeliest. Every task counts once."""

    def log_likelihoods(logs: np.ndarray) -> list[np.ndarray]:
        return [np.array([batch.log_likelihood(start * np.exp(logs)) for batch in task]) for task in tasks]

    first = log_likelihoods(np.zeros(len(start)))

    def objective(logs: np.ndarray) -> float:
        pairs = zip(log_likelihoods(logs), first, strict=True)
        return RIDGE * logs @ logs - np.mean([np.arcsinh((found - before) / GAIN).mean() for found, before in pairs])

    best = minimize(objective, np.zeros(len(start)), method="L-BFGS-B", options={"maxiter": 10, "eps": 1e-2})
    return (start * np.exp(best.x)).round(3).tolist()


def fit_spreads(tasks: list[list[Shifted]], regression: bool) -> TermSpreads:
    """The first term's spread is the unit of the others'. Of a regressor's moves, only the proportions are kept."""
    found = TermSpreads(1.0, *maximise(tasks, SPREADS[: 3 + regression]))
    if not regression:
        return found
    factor = MOVE / move_size(found)
    return replace(
        found, **{name: round(factor * getattr(found, name), 3) for name in ("offset", "slope", "feature", "scale")}
    )


# For each part of the coefficients: the tasks that it is fitted on, what is gathered from each, and the fit.
PARTS: dict[str, tuple[list[Any], Callable[..., Any], Callable[..., Any]]] = {
    "spreads": (
        TASKS,
        shifted,
        fit_spreads,
    ),
    "time": (
        [task for task in TASKS if task.axis == "time"],
        streams,
        lambda tasks, _: TimeCoefficients(*maximise(tasks, astuple(TIME))),
    ),
}


def fits(part: str, seed: int, regression: bool, left_out: Sequence[Collection[str]] = ((),)) -> list[Any]:
    """Fit one part once without each collection of tasks."""
    tasks, gather, fit = PARTS[part]
    gathered = {task.name: gather(task, seed) for task in tasks if (task.kind == R) == regression}
    return [fit([one for name, one in gathered.items() if name not in names], regression) for names in left_out]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    found = Parallel(-1)(delayed(fits)(args.part, args.seed, regression) for regression in FAMILIES)
    update({name: {args.part: asdict(one)} for name, (one,) in zip(FAMILIES.values(), found, strict=True)})
    print(*found, sep="\n")


if __name__ == "__main__":
    main()
