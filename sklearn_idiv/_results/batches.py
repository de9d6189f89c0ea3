"""Assessing many batches through joblib."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sized
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_idiv._explain.importance import Importance
from sklearn_idiv._inputs.grouping import split_rows
from sklearn_idiv._inputs.rows import as_frame, as_rows, count_columns, count_rows, is_stream, take_rows
from sklearn_idiv._inputs.schema import Schema
from sklearn_idiv._inputs.stacking import stack_kind
from sklearn_idiv._inputs.weights import check_length, is_name, read_weights
from sklearn_idiv._results.assessing import Learnt
from sklearn_idiv._results.assessment import Assessment
from sklearn_idiv._results.series import AssessmentSeries
from sklearn_idiv._typing import Rows

# A task holds this many batches at most, and this many cells: rows times the columns, features or classes.
TASK_BATCHES, TASK_CELLS = 256, 4_000_000
# Tasks are smaller if a progress bar should move, or workers share an unknown number of batches.
FEWER_BATCHES = 32


@dataclass(frozen=True)
class Batch:
    """One batch's key, its rows, and its weights or the name of their column."""

    key: Any
    X: Rows
    sample_weight: Any


def _with_reference(result: Assessment, learnt: Learnt | None) -> Assessment:
    """Take the reference from a result, or each would bring a worker's copy of it, and give it back."""
    importance = result._diagnosis.importance
    assert isinstance(importance, Importance)
    diagnosis = replace(
        result._diagnosis, importance=replace(importance, source=learnt.losses.source if learnt else "")
    )
    sample = learnt.sample if learnt else result._baseline.sample.take(np.zeros(0, np.intp))
    return replace(
        result, _diagnosis=diagnosis, _baseline=learnt.baseline if learnt else replace(result._baseline, sample=sample)
    )


def _for_workers(estimator: Any, jobs: int) -> Any:
    """Pickle an estimator once for all tasks, as an array, which joblib shares between them. Threads need no copy."""
    if jobs == 1 or getattr(get_active_backend()[0], "uses_threads", False):
        return estimator
    return np.frombuffer(cloudpickle.dumps(estimator), np.uint8)


def _assess_some(estimator: Any, batches: list[Batch], keep_rows: bool) -> list[tuple[Any, Assessment]]:
    estimator = pickle.loads(estimator.tobytes()) if isinstance(estimator, np.ndarray) else estimator
    try:
        observed = estimator._observed([one.X for one in batches], [one.sample_weight for one in batches])
        results = estimator._assessed(observed)
    except ValueError as error:
        if len(batches) == 1:
            raise ValueError(f"Batch {batches[0].key!r}: {error}") from error
        return [
            pair for batch in batches for pair in _assess_some(estimator, [batch], keep_rows)
        ]  # to name the bad one
    results = (_with_reference(result if keep_rows else replace(result, _images=None), None) for result in results)
    return list(zip((one.key for one in batches), results, strict=True))


def _tasks(batches: Iterable[Batch], most: int, width: int, *, borrowed: bool) -> Iterator[list[Batch]]:
    """Gather small tables. `borrowed` ones are copied, since a generator may fill the same array again."""
    task, cells = list[Batch](), 0.0
    for batch in batches:
        X = batch.X
        joinable = stack_kind(X) is not None and count_rows(X)
        size = count_rows(X) * max(count_columns(X) or 1, width) if joinable else np.inf
        alone = size > TASK_CELLS / 2
        if task and (alone or len(task) == most or cells + size > TASK_CELLS):
            yield task
            task, cells = [], 0
        if alone:
            yield [batch]
        else:
            task.append(
                replace(batch, X=deepcopy(X), sample_weight=deepcopy(batch.sample_weight)) if borrowed else batch
            )
            cells += size
    if task:
        yield task


def _keyed(batches: Iterable[Any]) -> Iterator[tuple[Any, Rows]]:
    """Give each batch its number, unless it comes with a key, as the groups of a frame do."""
    for number, batch in enumerate(batches):
        named = (
            isinstance(batch, tuple)
            and len(batch) == 2
            and as_frame(batch[1]) is not None
            and as_frame(batch[0]) is None
        )
        yield batch if named else (number, batch)


def _with_weights(batches: Iterable[tuple[Any, Rows]], sample_weight: Any) -> Iterator[Batch]:
    """Give each of some separate batches the name of its weights' column, or its own entry of a mapping or a list."""
    shared = sample_weight is None or is_name(sample_weight)
    others = iter(()) if shared or isinstance(sample_weight, Mapping) else iter(sample_weight)
    for key, X in batches:
        own: Any = sample_weight.get(key) if isinstance(sample_weight, Mapping) else next(others, None)
        if not shared and np.ndim(own) != 1:
            raise ValueError(
                f"sample_weight has no weights for batch {key!r}. Without `by`, it must name a column, or hold an "
                "array for each batch."
            )
        yield Batch(key, X, sample_weight if shared else own)


def assess_batches(
    estimator: Any, X: Any, by: Any, sample_weight: Any, schema: Schema, n_jobs: int | None, verbose: int
) -> AssessmentSeries:
    """Split `X`, or read it as an iterable, and assess each batch."""
    batches: Iterable[Batch]
    if by is not None:
        if is_stream(X):
            raise ValueError("A DataLoader or an IterableDataset cannot be split by `by`. Pass an indexable Dataset.")
        weights = read_weights(sample_weight, X := as_rows(X, "batch"))
        check_length(weights, count_rows(X), "batch")
        X, groups = split_rows(X, by, schema)
        total = len(groups)
        batches = (Batch(key, take_rows(X, rows), None if weights is None else weights[rows]) for key, rows in groups)
    elif hasattr(X, "shape") or isinstance(X, str) or not isinstance(X, Iterable):
        raise ValueError(
            "Say how to split X with `by`: a column, an array, a period or a chunk size. Or pass a list of batches."
        )
    else:
        total = len(X) if isinstance(X, Sized) else 0
        batches = _with_weights(X.items() if isinstance(X, Mapping) else _keyed(X), sample_weight)
    # Each task carries the estimator to its worker, so there are as few as keep the workers busy.
    jobs, learnt = effective_n_jobs(n_jobs), estimator._learnt()
    most = (
        FEWER_BATCHES if verbose or (jobs > 1 and not total) else min(TASK_BATCHES, -(-(total or TASK_BATCHES) // jobs))
    )
    counted = tqdm(batches, desc="assessing", total=total or None, unit="batch", delay=1, disable=not verbose)
    width = max(learnt.losses.source.sample.features.shape[1], learnt.sample.outputs.scores.shape[1])
    tasks = _tasks(counted, most, width, borrowed=by is None)
    sent = _for_workers(estimator, jobs)
    parts = Parallel(n_jobs, batch_size=1)(delayed(_assess_some)(sent, task, by is not None) for task in tasks)
    done = [pair for part in parts for pair in part]
    if not done:
        raise ValueError("X holds no batches. (A generator is empty once it has been read.)")
    keys, results = zip(*done, strict=True)
    return AssessmentSeries(keys, tuple(_with_reference(result, learnt) for result in results))
