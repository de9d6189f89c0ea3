"""Assessing many batches through joblib."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.importance import Importance
from sklearn_idiv._inputs.grouping import split_rows
from sklearn_idiv._inputs.rows import as_frame, as_rows, count_columns, count_rows, is_stream
from sklearn_idiv._inputs.schema import Schema
from sklearn_idiv._inputs.stacking import stack_kind
from sklearn_idiv._parcel import receive, wrap
from sklearn_idiv._results.assessment import Assessment
from sklearn_idiv._results.series import AssessmentSeries
from sklearn_idiv._typing import Rows

# A task holds this many batches at most, and this many cells: rows times the columns, features or classes.
TASK_BATCHES, TASK_CELLS = 256, 4_000_000
# Tasks are smaller if workers should finish together, or a progress bar should move.
FEWER_BATCHES = 32

Keyed = tuple[Any, Rows]


def _with_reference(result: Assessment, losses: ReferenceLosses | None) -> Assessment:
    """Take the reference from a result, or each would bring a worker's copy of it, and give it back."""
    assert isinstance(result._weights, Importance)
    return replace(
        result,
        _knowledge=replace(result._knowledge, reference=losses.known if losses else None),
        _weights=replace(result._weights, source=losses.source if losses else ""),
    )


def _assess_some(parcel: Any, batches: list[Keyed], keep_rows: bool) -> list[tuple[Any, Assessment]]:
    estimator, (keys, tables) = receive(parcel), zip(*batches, strict=True)
    try:
        results = estimator._assessed(estimator._observed(tables))
    except ValueError as error:
        if len(batches) == 1:
            raise ValueError(f"Batch {keys[0]!r}: {error}") from error
        return [pair for batch in batches for pair in _assess_some(parcel, [batch], keep_rows)]  # to name the bad one
    results = (_with_reference(result if keep_rows else replace(result, _rows=None), None) for result in results)
    return list(zip(keys, results, strict=True))


def _tasks(batches: Iterable[Keyed], most: int, width: int, *, borrowed: bool) -> Iterator[list[Keyed]]:
    """Gather small tables. `borrowed` ones are copied, since a generator may fill the same array again."""
    task, cells = list[Keyed](), 0.0
    for key, X in batches:
        joinable = stack_kind(X) is not None and count_rows(X)
        size = count_rows(X) * max(count_columns(X) or 1, width) if joinable else np.inf
        alone = size > TASK_CELLS / 2
        if task and (alone or len(task) == most or cells + size > TASK_CELLS):
            yield task
            task, cells = [], 0
        if alone:
            yield [(key, X)]
        else:
            task.append((key, deepcopy(X) if borrowed else X))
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


def assess_batches(
    estimator: Any, X: Any, by: Any, schema: Schema, n_jobs: int | None, verbose: int
) -> AssessmentSeries:
    """Split `X`, or read it as an iterable, and assess each batch."""
    batches: Iterable[tuple[Any, Rows]]
    if by is not None:
        if is_stream(X):
            raise ValueError("A DataLoader or an IterableDataset cannot be split by `by`. Pass an indexable Dataset.")
        total, batches = split_rows(as_rows(X, "batch"), by, schema)
    elif hasattr(X, "shape") or isinstance(X, str) or not isinstance(X, Iterable):
        raise ValueError(
            "Say how to split X with `by`: a column, an array, a period or a chunk size. Or pass a list of batches."
        )
    else:
        total = len(X) if isinstance(X, Sized) else 0
        batches = X.items() if isinstance(X, Mapping) else _keyed(X)
    parcel, jobs, losses = wrap(estimator, n_jobs), effective_n_jobs(n_jobs), estimator._learnt()
    most = TASK_BATCHES if jobs == 1 and not verbose else min(FEWER_BATCHES, -(-(total or TASK_BATCHES) // jobs))
    counted = tqdm(batches, desc="assessing", total=total or None, unit="batch", delay=1, disable=not verbose)
    width = max(losses.source.sample.features.shape[1], losses.known.outputs.scores.shape[1])
    tasks = _tasks(counted, most, width, borrowed=by is None)
    parts = Parallel(n_jobs, batch_size=1)(delayed(_assess_some)(parcel, task, by is not None) for task in tasks)
    done = [pair for part in parts for pair in part]
    if not done:
        raise ValueError("X holds no batches. (A generator is empty once it has been read.)")
    keys, results = zip(*done, strict=True)
    return AssessmentSeries(keys, tuple(_with_reference(result, losses) for result in results))
