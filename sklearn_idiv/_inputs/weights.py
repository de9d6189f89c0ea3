"""Users' row weights, checked once."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_idiv._inputs.labels import is_missing
from sklearn_idiv._inputs.rows import column_names, is_torch, take_columns
from sklearn_idiv._typing import Array, Rows


def is_name(sample_weight: Any) -> bool:
    """Tell a column's name from the weights themselves."""
    return isinstance(sample_weight, str | int | np.integer)


def read_weights(sample_weight: Any, X: Rows) -> Array | None:
    """Copy the weights, which are given one a row or as the name of a column of `X`."""
    if sample_weight is None:
        return None
    if is_name(sample_weight):
        names = column_names(X) or []
        if (count := names.count(sample_weight)) != 1:
            raise ValueError(
                f"sample_weight={sample_weight!r} must name one column of X, which has {count} of that name. Or pass a "
                "weight for each row."
            )
        sample_weight = nw.from_native(take_columns(X, [names.index(sample_weight)])).get_column(sample_weight)
    series = nw.from_native(sample_weight, series_only=True, pass_through=True)
    cells = series.to_numpy() if isinstance(series, nw.Series) else sample_weight
    cells = cells.tolist() if is_torch(cells, "Tensor") or np.ma.isMaskedArray(cells) else cells
    cells = np.asarray(cells)
    if cells.ndim != 1 or cells.dtype.kind in "mMc":
        raise ValueError(f"sample_weight must hold one number for each row; got {cells.dtype} of shape {cells.shape}.")
    try:
        plain = (
            cells if cells.dtype.kind in "biuf" else [np.nan if is_missing(cell) else cell for cell in cells.tolist()]
        )
        weights = np.array(plain, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}.") from error
    for bad, what in ((~np.isfinite(weights), "missing or infinite"), (weights < 0, "negative")):
        if bad.any():
            raise ValueError(
                f"sample_weight has {bad.sum()} {what} values, first at position {bad.argmax()}. Give each row a "
                "weight of 0 or more."
            )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row, so no row would count.")
    return weights


def check_length(weights: Array | None, rows: int, side: str) -> None:
    """Require one weight for each row."""
    if weights is not None and len(weights) != rows:
        raise ValueError(f"sample_weight has {len(weights)} entries and the {side} has {rows} rows.")


def without_column(X: Rows, name: Hashable) -> Rows:
    """Give a frame's other columns."""
    return take_columns(X, [place for place, other in enumerate(column_names(X) or []) if other != name])
