"""Models that are known only by their logged outputs."""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils import Tags, check_array

from sklearn_idiv._inputs.labels import encode
from sklearn_idiv._inputs.parameters import check_between
from sklearn_idiv._inputs.rows import as_frame, column_names, count_columns, is_table, is_torch, take_columns
from sklearn_idiv._inputs.table import spread_vectors
from sklearn_idiv._model.adapters import ClassifierAdapter, ModelAdapter, Pass, RegressorAdapter
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._model.scales import check_logits, check_still_logits, check_width
from sklearn_idiv._typing import Array, Rows


class LogAdapter(ModelAdapter):
    """An adapter whose rows hold the model's outputs, and perhaps its inputs beside them."""

    _selector = "columns"  # the parameter that says where the outputs are

    def _start(self, X: Rows) -> Rows:
        X = super()._start(X)
        chosen = getattr(self, self._selector)
        self._positions = None if chosen is None else _locate(chosen, X, self._selector)
        return X

    def _input_positions(self) -> list[int]:
        """List the columns that hold logged features."""
        outputs = self._positions
        return [] if outputs is None else sorted(set(range(self.n_features_in_)) - set(outputs))

    def _inputs(self, X: Rows) -> tuple[Rows, list[Hashable]]:
        """Give the logged features as a table, and the name or position in `X` of each of its columns."""
        inputs = take_columns(X, positions := self._input_positions())
        if as_frame(inputs) is not None:
            return spread_vectors(inputs)
        return inputs, [self._columns[position] if self._columns else position for position in positions]

    def _outputs(self, X: Rows) -> Rows:
        return X if self._positions is None else take_columns(X, self._positions)

    def _numbers(self, logged: Rows, side: str) -> Array:
        if as_frame(logged) is not None:
            logged, _ = spread_vectors(logged)
        logged = logged.detach().cpu().double().numpy() if is_torch(logged, "Tensor") else logged
        try:
            values: Array = check_array(logged, dtype=float, ensure_2d=False, ensure_all_finite=False)
        except ValueError as error:
            raise ValueError(
                f"The {side}'s logged outputs must be numbers. If X also holds features, name the outputs with "
                f"`{self._selector}`. {error!s:.200}"
            ) from error
        return values.reshape(len(values), -1)


def _locate(chosen: Any, X: Rows, parameter: str) -> list[int]:
    """Find columns by name or, if no column has that name, by position."""
    if not is_table(X):
        raise ValueError(f"{parameter}={chosen!r} needs X to be a dense table; got {type(X).__name__} rows.")
    names, width = column_names(X) or [], count_columns(X) or 0
    if isinstance(chosen, slice):
        positions = list(range(width)[chosen])
    else:
        keys = list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
        numbered = [
            isinstance(key, Integral) and not isinstance(key, bool) and -width <= int(key) < width for key in keys
        ]
        if absent := [key for key, number in zip(keys, numbered, strict=True) if not number and key not in names]:
            raise ValueError(f"{parameter} names {absent}, which X lacks. It has {width} columns: {names!r:.200}.")
        positions = [names.index(key) if key in names else int(key) % width for key in keys]
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"{parameter} must name at least one column, and each only once; got {chosen!r}.")
    return positions


class PrecomputedClassifier(LogAdapter, ClassifierAdapter):
    """A classifier that is known by its log: ``X`` holds its outputs and, with ``columns``, its features too.

    Parameters
    ----------
    classes : array-like, optional
        ``classes[j]`` names output j. A single output belongs to ``classes[1]``. Columns that are named after the
        classes are read by name. Without ``classes``, labels must be integers in [0, k).
    columns : name, position, list of either, or slice, optional
        The columns of ``X`` that hold the outputs. The others are the logged features or embeddings, which the
        diagnosis reads as it would the model's inputs. By default ``X`` is outputs alone.
    threshold : float, optional
        For two classes: the second is predicted if its probability is at least this. By default the most probable
        class is predicted.
    output : {"auto", "logits", "proba", "log_proba"}, default="auto"
        What the outputs are. ``"auto"`` is decided once, on the reference, and refuses outputs that fit no reading.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class of each output.
    output_ : str
        How the outputs are read.

    Examples
    --------
    >>> log = [[120, 0.1], [950, 0.8]]
    >>> model = PrecomputedClassifier(["ham", "spam"], columns=-1, threshold=0.3).fit(log, ["ham", "spam"])
    >>> model.predict([[400, 0.35], [80, 0.2]]).tolist()
    ['spam', 'ham']
    """

    def __init__(
        self, classes: Any = None, columns: Any = None, threshold: float | None = None, *, output: str = "auto"
    ) -> None:
        self.classes = classes
        self.columns = columns
        self.threshold = threshold
        self.output = output

    def _forward(self, X: Rows, side: str, y: Any = None) -> Pass:
        logged = self._outputs(X)
        names = column_names(X) or getattr(self, "_columns", None) or []
        names = names if self._positions is None or not names else [names[place] for place in self._positions]
        classes = [] if self.classes is None else [str(name) for name in self.classes]
        values = self._numbers(logged, side)
        named = names and all(isinstance(name, str) for name in names) and sorted(map(str, names)) == sorted(classes)
        return Pass(values[:, [names.index(name) for name in classes]] if named else values)

    def _learn(self, values: Array, y: Any) -> Array:
        if self.classes is not None and self.columns is None and values.shape[1] > max(len(self.classes), 1):
            raise ValueError(
                f"X has {values.shape[1]} columns, and classes names {len(self.classes)}. Pass columns=[...] to say "
                "which columns are the model's outputs."
            )
        targets = super()._learn(values, y)
        if self.threshold is not None:
            check_between("threshold", self.threshold, 0, 1, closed=True)
            if len(self.classes_) != 2:
                raise ValueError(f"threshold applies to two classes, and the model has {len(self.classes_)}.")
        if self.output == "auto" and self.output_ == "logits":
            if self.classes is None and self.columns is None:
                check_width(values, targets)
            check_logits(values, encode(targets, self.classes_))
        return targets

    def _read(self, values: Array, side: str) -> Outputs:
        outputs = super()._read(values, side)
        if self.output == "auto" and self.output_ == "logits":
            check_still_logits(values, side)
        if self.threshold is None:
            return outputs
        # Logged probabilities are compared as they are, since a score that equals the threshold must stay equal.
        exact = self.output_ == "proba" and (values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1))
        second = values[:, -1] if exact else expit(outputs.scores[:, 1] - outputs.scores[:, 0])
        return Outputs(outputs.scores, (second >= self.threshold).astype(np.intp))


class PrecomputedRegressor(LogAdapter, RegressorAdapter):
    """A regressor that is known by its log: ``X`` holds its predictions and, with ``column``, its features too.

    Parameters
    ----------
    column : name or position, optional
        The column of ``X`` that holds the predictions. The others are the logged features or embeddings. By default
        ``X`` is the predictions alone, as a vector or one column.

    Examples
    --------
    >>> PrecomputedRegressor().fit([1.0, 2.0], [1.5, 2.5]).predict([3.0]).tolist()
    [3.0]
    """

    _selector = "column"

    def __init__(self, column: Any = None) -> None:
        self.column = column

    def _forward(self, X: Rows, side: str, y: Any = None) -> Pass:
        values = self._numbers(self._outputs(X), side)
        if values.shape[1] > 1:
            raise ValueError(
                f"The {side} has {values.shape[1]} columns of predictions. Multi-output regressors are not supported: "
                "pass column=... to say which one column holds them."
            )
        return Pass(values)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.column is None:
            tags.input_tags.one_d_array, tags.input_tags.two_d_array = True, False  # as for IsotonicRegression
        return tags
