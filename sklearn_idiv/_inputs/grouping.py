"""Splitting rows into batches by columns, an array, a calendar period or a chunk size."""

import sys
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_idiv._inputs.cells import as_datetime, cells_of
from sklearn_idiv._inputs.extras import import_extra
from sklearn_idiv._inputs.keys import LEAST_MEAN_ROWS, MAX_SEGMENTS, Segmentation, hash_keys
from sklearn_idiv._inputs.parameters import check_count
from sklearn_idiv._inputs.rows import as_frame, column_names, count_rows
from sklearn_idiv._inputs.schema import Schema
from sklearn_idiv._typing import Array, Rows

PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
# pandas spells an offset differently from the period that it steps by.
OFFSETS = {"MS": "M", "ME": "M", "QS": "Q", "QE": "Q", "YS": "Y", "YE": "Y"}


def split_rows(X: Rows, by: Any, schema: Schema) -> tuple[Rows, list[tuple[Any, Array]]]:
    """Return the rows without columns that only split them, and each batch's key and positions.

    `schema` describes the reference's columns.
    """
    total = count_rows(X)
    if isinstance(by, Integral):
        check_count("by", by)
        groups = [
            (key, np.arange(start, min(start + int(by), total))) for key, start in enumerate(range(0, total, int(by)))
        ]
    else:
        several = _names_columns(X, by)
        parts, columns = zip(*(_keys(X, part, schema) for part in (by if several else [by])), strict=True)
        if len(parts[0]) != total:
            raise ValueError(f"by has {len(parts[0])} entries and X has {total} rows.")
        if spent := [name for name in dict.fromkeys(columns) if name is not None and name not in (schema.names or ())]:
            X = as_frame(X).drop(spent).to_native()
        groups = _positions(zip(*map(_listed, parts), strict=True) if several else _listed(parts[0]))
    return X, groups


def split_segments(
    X: Rows, cast: Rows, by: Any, reference_by: Any, known: list[Segmentation], total: int
) -> list[tuple[Any, Array, Array]]:
    """Give each segment's key, its rows in the batch and those among the `total` of the reference.

    A column that the reference had is read from `cast`, where it has the reference's dtype.
    """
    several, names = _names_columns(X, by), column_names(X) or []
    parts = by if several else [by]
    if absent := [part for part in parts if isinstance(part, str | int | tuple) and part not in names]:
        raise ValueError(f"by must name columns of X, or give each row's segment; X has no column {absent[0]!r}.")
    named = several or isinstance(by, str | int | tuple)
    frames = {name: as_frame(rows) for rows in (X, cast) for name in column_names(rows) or ()}
    values = [_listed(frames[part].get_column(part) if named else part) for part in parts]
    if len(values[0]) != count_rows(X):
        raise ValueError(f"by has {len(values[0])} entries and X has {count_rows(X)} rows.")
    if reference_by is not None:
        frame = as_frame(reference_by)
        columns = [reference_by] if frame is None else [frame.get_column(part) for part in parts]
        hashes = [hash_keys(_listed(column)) for column in columns]
        if len(hashes) != len(parts) or len(hashes[0]) != total:
            raise ValueError(f"reference_by must give {len(parts)} column(s) for each of the reference's {total} rows.")
    else:
        kept = {one.name: one for one in known}
        if not named or not kept.keys() >= set(parts):
            raise ValueError(
                "The estimator does not know the reference's segments. It keeps those of a frame's columns with at "
                f"most {MAX_SEGMENTS:,} values of {LEAST_MEAN_ROWS} rows each, unless feature_extractor is None. Pass "
                "reference_by with each reference row's segment."
            )
        hashes = [kept[part].hashes[kept[part].codes] for part in parts]
    distinct, numbers = np.unique(np.column_stack(hashes), axis=0, return_inverse=True)
    rows = np.split(np.argsort(numbers.ravel(), kind="stable"), np.cumsum(np.bincount(numbers.ravel()))[:-1])
    in_reference = dict(zip(map(tuple, distinct.tolist()), rows, strict=True))
    return [
        (key, batch, in_reference.get(tuple(hash_keys(list(key) if several else [key]).tolist()), batch[:0]))
        for key, batch in _positions(zip(*values, strict=True) if several else values[0])
    ]


def _is_grouper(by: Any) -> bool:
    return "pandas" in sys.modules and isinstance(by, sys.modules["pandas"].Grouper)


def _names_columns(X: Rows, by: Any) -> bool:
    """Tell a list of columns and periods from a list that gives each row's group."""
    columns = column_names(X)
    if not (columns and isinstance(by, list) and by):
        return False
    if len(by) == count_rows(X):
        return all(isinstance(part, str) and part in columns for part in by) and len(set(by)) == len(by)
    return len(by) <= len(columns) and all(isinstance(part, str | tuple) or _is_grouper(part) for part in by)


def _keys(X: Rows, by: Any, schema: Schema) -> tuple[Any, Any]:
    """Give each row's key, and the column that the keys came from, if any."""
    if isinstance(by, str) and by in (column_names(X) or ()):
        return as_frame(X).get_column(by), by
    if isinstance(by, str):
        return _periods(X, by, None, by, schema)
    if _is_grouper(by) and by.freq is None:
        if by.key not in (column_names(X) or ()):
            raise ValueError(f"by={by!r} needs a freq, or a key that is a column of X.")
        return as_frame(X).get_column(by.key), by.key
    if _is_grouper(by):
        return _periods(X, by, by.key, by.freq.freqstr, schema)
    if isinstance(by, tuple) and len(by) == 2 and (count_rows(X) != 2 or by[0] in (column_names(X) or ())):
        return _periods(X, by, by[0], by[1], schema)
    return by, None


def _periods(X: Rows, by: Any, column: Any, period: str, schema: Schema) -> tuple[Any, Any]:
    pandas, frame = import_extra("pandas"), as_frame(X)
    if column is None and isinstance(getattr(X, "index", None), pandas.DatetimeIndex):
        times = X.index.tz_localize(None)
    else:
        column = _date_column(frame, by, schema) if column is None else column
        times = pandas.DatetimeIndex(_times(frame, column))
    try:
        periods = times.to_period((PERIODS | OFFSETS).get(period.partition("-")[0], period))
    except ValueError as error:
        raise ValueError(
            f"by={by!r} names neither a column of X nor a period, such as {', '.join(PERIODS)}."
        ) from error
    if periods.freq.n != 1:
        raise ValueError(f"by={by!r} spans several periods. Use a single period, or pass each row's group as an array.")
    return pandas.Series(periods), column


def _date_column(frame: Any, by: Any, schema: Schema) -> Any:
    types = {} if frame is None else frame.schema
    dates = [name for name, dtype in types.items() if dtype in (nw.Datetime, nw.Date)] or schema.dates
    if len(dates) != 1:
        raise ValueError(
            f"by={by!r} is not a column of X, and as a period it needs a datetime index or exactly one datetime "
            f"column; X has {len(dates)}. Name the column, as in by=('date', 'month')."
        )
    return dates[0]


def _times(frame: Any, column: Any) -> Any:
    """Give a column's local times. It may hold them as ISO text, as a CSV file does."""
    refusal = (
        f"by names {column!r}, which is not a datetime column of X. Convert it with pandas.to_datetime, or pass a list "
        "to split by several columns."
    )
    if frame is None or column not in frame.columns:
        raise ValueError(refusal)
    values = frame.get_column(column)
    if values.dtype in (nw.Datetime, nw.Date):
        return (values if values.dtype == nw.Date else values.dt.replace_time_zone(None)).to_numpy()
    try:
        return [None if cell is None else as_datetime(cell).replace(tzinfo=None) for cell in _listed(values)]
    except ValueError as error:
        raise ValueError(refusal) from error


def _listed(keys: Any) -> list[Any]:
    """List keys, with None for a missing one."""
    series = nw.from_native(keys, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return cells_of(series)
    values = keys.tolist() if isinstance(keys, np.ndarray) and keys.dtype.kind != "M" else keys
    return [None if key != key else key for key in values]


def _positions(keys: Iterable[Any]) -> list[tuple[Any, Array]]:
    """Group positions by key, in sorted order. Rows with no key form a last group, so that none is lost."""
    groups: dict[Any, list[int]] = {}
    for position, key in enumerate(keys):
        groups.setdefault(key, []).append(position)
    return [(key, np.array(groups[key])) for key in sorted(groups, key=_rank)]


def _rank(key: Any) -> tuple[Any, ...]:
    return key is None, isinstance(key, str), tuple(map(_rank, key)) if isinstance(key, tuple) else key
