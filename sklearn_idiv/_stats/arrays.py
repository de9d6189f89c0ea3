"""Row-wise operations on tall, narrow tables."""

import numpy as np

from sklearn_idiv._typing import Array

# Half a megabyte of float64.
CHUNK_CELLS = 2**16
# Stands in for 0 in a divisor.
TINY = 1e-300
# No class is ruled out by more than this many nats, so reweighting can always bring it back.
DEEPEST_LOGIT = 60.0
# Tables of up to this many classes are held by column, so that NumPy's inner loops run along the rows.
NARROW = 16
# With more classes or columns than this, the time goes into moving memory.
WIDE = 100


def working_copy(table: Array) -> Array:
    """Copy a table of shape (rows, classes) into the layout and the precision that are fastest for its width."""
    width = table.shape[1]
    return np.array(table, np.float32 if width > WIDE else float, order="F" if width <= NARROW else "C")


def take(table: Array, rows: Array | slice) -> Array:
    """Select a table's rows, keeping its layout."""
    return table.T.take(rows, axis=1).T if table.flags.f_contiguous and not isinstance(rows, slice) else table[rows]


def row_sums(table: Array) -> Array:
    """Sum each row. NumPy's own reduction is ten times slower on narrow tables."""
    return table @ np.ones(table.shape[1], table.dtype)


def centre_rows(table: Array, out: Array | None = None) -> Array:
    """Subtract each row's mean."""
    return np.subtract(table, row_sums(table)[:, None] / table.shape[1], out=out)


def column_means(table: Array) -> Array:
    """Average each column."""
    return np.asarray(np.ones(len(table), table.dtype) @ table, float) / len(table)


def total_variance(table: Array) -> float:
    """Sum the columns' variances."""
    mean = column_means(table).astype(table.dtype)
    parts = ((table[rows] - mean).ravel("K") for rows in chunks(*table.shape))
    return sum(float(part @ part) for part in parts) / len(table)


def pick(table: Array, columns: Array) -> Array:
    """Take one cell from each row."""
    return table[np.arange(len(columns)), columns]


def softmax(logits: Array) -> Array:
    """Turn each row of logits into probabilities."""
    proba = np.array(logits, order="F" if logits.shape[1] <= NARROW else "C")
    for rows in chunks(*proba.shape):
        part = proba[rows]
        part -= part.max(axis=1)[:, None]
        part[part < -DEEPEST_LOGIT] = -DEEPEST_LOGIT
        part *= 1 / row_sums(np.exp(part, out=part))[:, None]
    return proba


def sorted_columns(table: Array) -> Array:
    """Give each column in order, with missing values last. The shape is (columns, rows)."""
    columns = np.empty(table.shape[::-1], table.dtype)
    for rows in chunks(*table.shape):  # turning a wide table in one step misses the cache at every cell
        columns[:, rows] = table[rows].T
    columns.sort()
    return columns


def run_starts(ordered: Array) -> Array:
    """Give the position at which each distinct value of a sorted vector starts, and then its length."""
    starts = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:-1])
    return starts.nonzero()[0]


def quantile(values: Array, level: float) -> float:
    """Give NumPy's default quantile, without the checks that take most of its time on a few thousand values."""
    return float(np.interp(level * (len(values) - 1), np.arange(len(values)), np.sort(values)))


def quantiles(ordered: Array, levels: Array) -> Array:
    """Read sorted values at the given levels, without interpolating."""
    return ordered[np.minimum((levels * len(ordered)).astype(np.intp), len(ordered) - 1)]


def draw(rows: Array, size: int, seed: int) -> Array:
    """Keep at most `size` of the rows, chosen at random, in their order."""
    return rows if len(rows) <= size else np.sort(np.random.default_rng(seed).choice(rows, size, replace=False))


def chunks(rows: int, width: int) -> list[slice]:
    """Cut a table's rows into slices whose temporary arrays stay in cache."""
    size = max(CHUNK_CELLS // max(width, 1), 1)
    return [slice(start, start + size) for start in range(0, rows, size)]
