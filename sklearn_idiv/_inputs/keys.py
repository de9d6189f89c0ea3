"""Ids and segments as hashes, so that they can be matched later and no user's text is kept."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from decimal import Decimal
from hashlib import blake2b
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_idiv._inputs.labels import is_missing
from sklearn_idiv._inputs.rows import as_frame
from sklearn_idiv._typing import Array, Rows

# A column can name segments if it has at most this many values, with this many rows each on average.
MAX_SEGMENTS, LEAST_MEAN_ROWS = 5000, 5
# Bits of a hash that are looked at before a search. Their table takes 4 MB.
MARKED_BITS = 22
# Whole numbers above this are not exact as floats.
LARGEST_EXACT = 2**53


def hash_keys(keys: list[Any]) -> Array:
    """Give each key 64 bits. 7, 7.0 and "7" are one key, as they are after a trip through a CSV file."""
    hashes = {key: blake2b(_spelt(key).encode(errors="replace"), digest_size=8).digest() for key in set(keys)}
    return np.frombuffer(b"".join(map(hashes.__getitem__, keys)), "<u8")


def _spelt(key: Any) -> str:
    if is_missing(key):
        return "\0"
    whole = isinstance(key, float | np.number | Decimal | bool | np.bool_) and float(key).is_integer()
    return str(int(key) if whole else key)


def read_ids(ids: Any) -> tuple[list[Any], Array]:
    """Check some rows' ids, and give them with their hashes."""
    series = nw.from_native(ids, series_only=True, pass_through=True)
    cells = series.to_list() if isinstance(series, nw.Series) else ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(cells, str) or not hasattr(cells, "__len__") or not all(isinstance(one, Hashable) for one in cells):
        raise ValueError(f"ids must hold one id for each row, as a column does; got {ids!r:.60}.")
    if missing := sum(map(is_missing, cells)):
        raise ValueError(f"ids has {missing} missing values.")
    if any(isinstance(one, float) and abs(one) > LARGEST_EXACT for one in cells):
        raise ValueError("ids holds floats that are too long to be exact. Read them as integers or as text.")
    return list(cells), hash_keys(list(cells))


def finder(wanted: Array) -> Callable[[Array], tuple[Array, Array]]:
    """Give a function that finds sorted, distinct hashes among others, and returns their positions in both."""
    # Most batches hold none of them, and a look at the hashes' last bits shows that without a search (Bloom 1970).
    marks = np.zeros(2**MARKED_BITS, bool)
    marks[wanted.view(np.int64) & (len(marks) - 1)] = True

    def find(hashes: Array) -> tuple[Array, Array]:
        rows = marks[hashes.view(np.int64) & (len(marks) - 1)].nonzero()[0]
        if not len(rows):
            return rows, rows
        places = np.minimum(wanted.searchsorted(hashes[rows]), len(wanted) - 1)
        same = wanted[places] == hashes[rows]
        return rows[same], places[same]

    return find


@dataclass(frozen=True)
class Segmentation:
    """One column of the reference: the hashes of its values, and each row's position among them."""

    name: Hashable
    hashes: Array
    codes: Array

    @classmethod
    def of_columns(cls, X: Rows) -> list[Self]:
        """Keep every column of a frame that has few enough values to name segments."""
        frame, found = as_frame(X), []
        for column in () if frame is None else frame.iter_columns():
            most = min(MAX_SEGMENTS, len(column) // LEAST_MEAN_ROWS)
            # pandas holds booleans with gaps, and dates, as objects.
            plain = column.dtype != nw.Object or all(isinstance(cell, Hashable) for cell in column.to_list())
            if column.dtype.is_nested() or not plain:
                continue
            if column.head(2 * most).n_unique() <= most and column.n_unique() <= most:
                found.append(cls._of(column))
        return found

    @classmethod
    def _of(cls, column: Any) -> Self:
        cells = column.to_numpy()
        if cells.dtype.kind in "biuf":
            values, places = np.unique(cells, return_inverse=True)
            hashes, codes = np.unique(hash_keys(values.tolist()), return_inverse=True)
            codes = codes[places]
        else:
            hashes, codes = np.unique(hash_keys(column.to_list()), return_inverse=True)
        return cls(column.name, hashes, codes.astype(np.min_scalar_type(len(hashes))))
