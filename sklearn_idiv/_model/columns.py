"""What a fitted model tells about the columns that it reads."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from sklearn_idiv._inputs.dtypes import ColumnType
from sklearn_idiv._inputs.rows import as_frame
from sklearn_idiv._inputs.schema import Schema
from sklearn_idiv._model.running import Fitted, unwrap
from sklearn_idiv._typing import Array, Rows


def _flat(steps: list[Any]) -> list[Any]:
    """Open frozen and nested steps."""
    flat: list[Any] = []
    for step in steps:
        if isinstance(step, FrozenEstimator):
            flat += _flat([step.estimator])
        else:
            flat += _flat([inner for _, inner in step.steps]) if isinstance(step, Pipeline) else [step]
    return flat


def _parts(step: ColumnTransformer, names: list[Hashable]) -> Iterator[tuple[Any, list[int]]]:
    """Yield each transformer that does not drop its columns, and their positions."""
    for _, transformer, selection in step.transformers_:
        if isinstance(transformer, str) and transformer == "drop":
            continue
        if isinstance(selection, slice):
            start, stop = selection.start, selection.stop
            start = names.index(start) if isinstance(start, str) else start
            stop = names.index(stop) + 1 if isinstance(stop, str) else stop
            yield transformer, list(range(len(names))[start : stop : selection.step])
            continue
        keys = np.atleast_1d(np.asarray(selection, dtype=object)).tolist()
        if keys and isinstance(keys[0], bool | np.bool_):
            keys = np.flatnonzero(keys).tolist()
        yield transformer, [names.index(key) if isinstance(key, str) else key % len(names) for key in keys]


def columns_in_use(model: Any, names: list[Hashable] | None, width: int) -> list[int]:
    """List the columns that are not dropped by a leading ColumnTransformer."""
    steps = _flat(unwrap(model)[0])
    if not steps or not isinstance(steps[0], ColumnTransformer):
        return list(range(width))
    return sorted({position for _, positions in _parts(steps[0], names or [*range(width)]) for position in positions})


def expects_column(model: Any, name: Hashable, width: int) -> bool:
    """Tell whether a model was trained on a column of a frame this wide or, if it is untrained, names the column."""
    steps, final = unwrap(model)
    first = _flat([*steps, final])[0]
    if hasattr(first, "feature_names_in_"):
        return name in list(first.feature_names_in_)
    if isinstance(first, ColumnTransformer):
        selections = (np.atleast_1d(np.asarray(part[2], dtype=object)).tolist() for part in first.transformers)
        return any(name in selection for selection in selections)
    return getattr(first, "n_features_in_", None) == width


def reads_codes(fitted: Fitted, X: Rows, classes: Array | None) -> bool:
    """Ask a model whether the order of a frame's categories matters to it, by reversing that order."""
    frame = as_frame(X)
    types = [] if frame is None else [(column, ColumnType.of(column)) for column in frame.iter_columns()]
    turned = [
        replace(found, levels=found.levels[::-1]).cast(column, found)
        for column, found in types
        if found.levels and found.kind != "other"
    ]
    if not turned:
        return False
    before = fitted.run(X, classes, "reference").outputs
    try:
        after = fitted.run(frame.with_columns(*turned).to_native(), classes, "reference").outputs
    except (TypeError, ValueError):
        return True
    return not np.allclose(before.scores, after.scores)


def pipeline_schema(steps: list[Any], X: Rows) -> Schema:
    """Recover the names that leading steps were fitted on, and the kind of value that their encoders know."""
    steps, frame = _flat(steps), as_frame(X)
    if frame is None or not steps or not hasattr(steps[0], "feature_names_in_"):
        return Schema()
    names = list(steps[0].feature_names_in_)
    pandas, encoded = frame.implementation.is_pandas(), dict(_encoded(steps, names))
    types = [
        ColumnType.for_levels(encoded[name].tolist(), pandas=pandas) if name in encoded else None for name in names
    ]
    return Schema(len(names), names, None, types)


def _encoded(steps: list[Any], names: list[Hashable]) -> Iterator[tuple[Hashable, Any]]:
    """Yield the columns that reach an encoder with their own values, and its levels for each."""
    step = next((step for step in steps if not isinstance(step, SimpleImputer)), None)
    if isinstance(step, ColumnTransformer) and step.n_features_in_ == len(names):
        for transformer, positions in _parts(step, names):
            yield from _encoded(_flat([transformer]), [names[position] for position in positions])
    elif len(categories := getattr(step, "categories_", ())) == len(names):
        yield from zip(names, categories, strict=True)
