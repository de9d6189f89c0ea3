"""Single cells, read as the kind of value that a column held in the reference. A refusal is a ValueError."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from numbers import Integral, Real
from typing import Any

import numpy as np

from sklearn_idiv._inputs.extras import import_extra

KINDS: dict[str, Any] = {
    "text": str,
    "boolean": bool | np.bool_,
    "integer": Integral,
    "float": Real,
    "decimal": Decimal,
    "datetime": datetime,
    "date": date,
    "duration": timedelta,
}
NUMBERS = ("boolean", "integer", "float", "decimal")
TRUTHS = {"true": True, "t": True, "false": False, "f": False}
# A float holds every integer up to this one.
EXACT_FLOATS = 2**53
# The texts that a CSV reader turns into numbers or booleans.
PARSED = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)|true|false", re.IGNORECASE)


def cells_of(column: Any) -> list[Any]:
    """List a narwhals column's cells, with None for every kind of missing value."""
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [None if absent or (isinstance(cell, float) and cell != cell) else cell for cell, absent in pairs]


def kind_of(cells: Iterable[Any]) -> str:
    """Name the one kind that some cells, none of them missing, are of; otherwise "other"."""
    found = {
        next((name for name, base in KINDS.items() if issubclass(kind, base)), "other")
        for kind in set(map(type, cells))
    }
    return found.pop() if len(found) == 1 else "float" if found and found <= set(NUMBERS) else "other"


def as_number(cell: Any) -> Any:
    """Read a number exactly."""
    if isinstance(cell, str):
        try:
            return TRUTHS[word] if (word := cell.strip().lower()) in TRUTHS else Decimal(word)
        except InvalidOperation:
            pass
    elif isinstance(cell, Real | Decimal | np.bool_):
        return cell.item() if isinstance(cell, np.generic) else cell
    raise ValueError(f"{cell!r:.40} is not a number")


def as_datetime(cell: Any) -> datetime:
    """Read a time, a date or ISO text."""
    if isinstance(cell, date):
        return cell if isinstance(cell, datetime) else datetime.combine(cell, time())
    if not isinstance(cell, str):
        raise ValueError(f"{cell!r:.40} is not a time")
    return datetime.fromisoformat(cell)


def _is_whole(number: Any) -> bool:
    return bool(np.isfinite(float(number)) and number == int(number))


def _spelt(number: Any, digits: int) -> str:
    if isinstance(number, bool):
        return str(number)
    return f"{int(number):0{digits}d}" if _is_whole(number) else str(float(number))


def spelling(texts: Iterable[str]) -> int | None:
    """Give the width to which numbers among texts are padded with zeros, or None if no width gives them all back."""
    parsed = list(filter(PARSED.fullmatch, texts))
    widths = 0, min(map(len, parsed), default=0)
    return next((width for width in widths if all(_spelt(as_number(text), width) == text for text in parsed)), None)


def convert(cell: Any, kind: str, digits: int | None) -> Any:
    """Give a cell as a value of `kind`. A number or a time that is too fine for it stays as fine as it is."""
    if kind in ("integer", "text") and isinstance(cell, float) and EXACT_FLOATS < abs(cell) < np.inf:
        raise ValueError(f"{cell!r} has lost its last digits as a float. Read the column as text or as Int64")
    if kind in NUMBERS:
        if isinstance(cell, str) and not cell.strip():
            return None
        number = as_number(cell)
        if number != number:
            return None
        if kind == "decimal":
            return Decimal(str(number + 0))
        if kind == "boolean" and number in (0, 1):
            return bool(number)
        return int(number) if kind != "float" and _is_whole(number) else float(number)
    if kind == "text":
        return _as_text(cell, digits)
    if kind == "duration":
        if not isinstance(cell, timedelta | str):
            raise ValueError(f"{cell!r:.40} is not a duration")
        return import_extra("pandas").Timedelta(cell) if isinstance(cell, str) else cell
    moment = as_datetime(cell)
    return moment.date() if kind == "date" and moment.time() == time() else moment


def _as_text(cell: Any, digits: int | None) -> str:
    if isinstance(cell, Real | Decimal | np.bool_) and digits is not None:
        return _spelt(as_number(cell), digits)
    if isinstance(cell, Real | Decimal | np.bool_ | datetime | timedelta | bytes):
        raise ValueError(f"there is no telling how {cell!r:.40} was spelt. Read the column as text")
    return str(cell)
