"""Fit the filter that carries labels to later batches, and grade it on series that it was not fitted on.

    python stream.py [--seeds 1] [--records FILE]

It prints the numbers for `FILTERS` in sklearn_idiv/_infer/stream/filter.py, fitted on the catalogue's time series. Then
it runs the yardstick's part "late" with, for each task, numbers that were fitted without that task.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any
from unittest.mock import patch

sys.path.append(str(Path(__file__).resolve().parents[1] / "yardstick"))

import grade_labels
import numpy as np
import pandas as pd
from catalogue import TASKS
from grade import fitted, show
from key import from_task
from scipy.optimize import minimize

from sklearn_idiv import Monitor
from sklearn_idiv._infer.stream.carry import WINDOW
from sklearn_idiv._posterior.forecast import Filter, History

# Periods of delay, labels a period (None for all), and how much each such case counts.
SCENARIOS = [(1, None, 1.0), (3, None, 0.25), (1, 50, 0.25)]
FOLDS = 5
# A typical error on the filter's scale, and how strongly the two fits are held at their starts.
UNIT, RIDGE, OWN_RIDGE = 0.1, 0.02, 0.15
START = Filter(-3.6, 0.0, 1.0, 0.0, 0.0, 0.3, -2.0, -1.0, 1.0)
SPREADS = Filter(1, 1, 1, 1, 1, 1, 1, 1, refit=3)


def streams(seeds: list[int]) -> list[tuple[Any, Any]]:
    return [
        (task, case) for seed in seeds for task in TASKS if task.axis == "time" for case, _ in from_task(task, seed)
    ]


def histories(task: Any, case: Any) -> Iterator[dict[str, Any]]:
    """Give what the filter reads before each period, beside that period's true residual."""
    monitor, periods = Monitor(fitted(case)), grade_labels.periods(task, case)
    for batch in periods:
        monitor.add(batch.name, batch.X)
    unlabelled = list(monitor._entries)
    for delay, count, weight in SCENARIOS:
        monitor._entries = list(unlabelled)
        for place, (earlier, batch) in enumerate(zip(periods, periods[delay:], strict=False), delay):
            rows = np.arange(len(earlier.y)) if count is None else unlabelled[place - delay].result._offer.offer[:count]
            monitor.label(earlier.name, earlier.y[rows], rows=rows)
            carry = monitor._carry(place, unlabelled[place])
            truth = carry.scaled(grade_labels.losses(case, batch.X, batch.y).mean())
            residual = truth - carry.scaled(carry.periods[-1].typical_risk)
            yield {
                "task": task.name,
                "family": case.family,
                "weight": weight / (len(periods) - delay),
                "history": carry.history,
                "truth": residual,
            }


def stacked(records: pd.DataFrame) -> History:
    """Stack histories, filling the short ones up with batches that are too noisy to tell anything."""

    def padded(history: History, name: str) -> np.ndarray:
        values = getattr(history, name)
        return np.r_[np.full(WINDOW + 1 - len(values), 1e8 if name == "noise" else 0), values]

    return History(*(np.array([padded(one, field.name) for one in records["history"]]) for field in fields(History)))


def fit(records: pd.DataFrame, start: Filter, ridge: float) -> Filter:
    """Minimise the absolute error and the log score of a Student's distribution."""
    lengths = records["history"].map(lambda history: min(len(history.times) // 3, 3))
    groups = [
        (stacked(part), part["truth"].to_numpy(float), part["weight"].to_numpy())
        for _, part in records.groupby(lengths)
    ]
    # Each group is cut to its longest history, which is several times faster.
    groups = [
        (History(*(a[:, -(history.noise < 1e8).sum(axis=1).max() :] for a in astuple(history))), *rest)
        for history, *rest in groups
    ]

    def objective(numbers: np.ndarray) -> float:
        total = 0.0
        for history, truth, weights in groups:
            mean, spread = Filter(*numbers).predict(history)
            total += weights @ (
                np.abs(truth - mean) / UNIT + np.log(spread) + 2.5 * np.log1p(((truth - mean) / spread) ** 2 / 2)
            )
        return total / records["weight"].sum() + ridge * np.sum(((numbers - astuple(start)) / astuple(SPREADS)) ** 2)

    return Filter(
        *minimize(
            objective,
            astuple(start),
            method="L-BFGS-B",
            bounds=[(x - 3, x + 3) for x in astuple(start)],
            options={"maxiter": 15, "eps": 1e-4},
        )
        .x.round(2)
        .tolist()
    )


def fit_both(records: pd.DataFrame) -> tuple[Filter, ...]:
    """Fit classifiers and regressors together, and then let each depart from that as far as its own series demand."""
    shared = fit(records, START, RIDGE)
    return tuple(fit(records[records["family"] == family], shared, OWN_RIDGE) for family in ("tables", "regression"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="1", help="the seeds to fit on; seed 0 is graded")
    parser.add_argument("--records", type=Path, help="keep the records here")
    args = parser.parse_args()
    if args.records and args.records.exists():
        records = pd.read_pickle(args.records)
    else:
        pairs = streams([int(seed) for seed in args.seeds.split(",")])
        records = pd.DataFrame([record for pair in pairs for record in histories(*pair)])
        if args.records:
            records.to_pickle(args.records)
    print(*fit_both(records), sep="\n", flush=True)

    folds = {task: place % FOLDS for place, task in enumerate(sorted(set(records["task"])))}
    filters = [fit_both(records[records["task"].map(folds) != fold]) for fold in range(FOLDS)]

    def each_with_its_filter() -> Iterator[tuple[Any, Any]]:
        for task, case in streams([0]):
            with patch("sklearn_idiv._infer.stream.carry.FILTERS", filters[folds[task.name]]):
                yield task, case

    show(list(grade_labels.late(each_with_its_filter())))


if __name__ == "__main__":
    main()
