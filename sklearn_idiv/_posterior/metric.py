"""A metric from a name, a scorer or a function, evaluated on labellings."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn import metrics
from sklearn.exceptions import UndefinedMetricWarning

from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.labelled import Labellings
from sklearn_idiv._stats import scores
from sklearn_idiv._stats.arrays import centre_rows, chunks
from sklearn_idiv._typing import Array

COUNTED = {metrics.precision_score: scores.precision, metrics.recall_score: scores.recall, metrics.f1_score: scores.f1}
RANKED = {
    metrics.roc_auc_score: scores.roc_auc,
    metrics.average_precision_score: scores.average_precision,
    scores.ks: scores.ks,
}
OVERALL = (metrics.accuracy_score, metrics.balanced_accuracy_score)
OF_VALUES = {
    metrics.mean_absolute_error: scores.mean_absolute_error,
    metrics.mean_squared_error: scores.mean_squared_error,
    metrics.root_mean_squared_error: scores.root_mean_squared_error,
    metrics.r2_score: scores.r2,
    scores.wape: scores.wape,
}
CLASS_METRICS = {f.__name__.removesuffix("_score"): f for f in (*OVERALL, *COUNTED, *RANKED, metrics.confusion_matrix)}
VALUE_METRICS = {f.__name__.removesuffix("_score"): f for f in OF_VALUES}
# What scikit-learn's metrics call their second argument if it is not a predicted label.
RESPONSES = {
    "y_score": "predict_proba",
    "y_proba": "predict_proba",
    "y_prob": "predict_proba",
    "pred_decision": "decision_function",
}
# A function that takes no weights gets each row as often as its weight says. Where the weights are not whole, or
# would give more rows than this and than the user has, they are scaled to this total.
COPIED_ROWS = 50_000


def named_metrics(classes: Array | None) -> dict[str, Callable[..., Any]]:
    """Give the metrics that have a name of ours, for a classifier with these classes or for a regressor."""
    return VALUE_METRICS if classes is None else CLASS_METRICS


@dataclass(frozen=True)
class Metric:
    """A function of the true targets and of one of the model's outputs."""

    name: str
    function: Callable[..., Any]
    options: dict[str, Any]
    responses: tuple[str, ...]  # the model's methods whose output the function can read, the preferred one first
    sign: int | None  # a scorer's, which is -1 if it negates its function
    classes: Array | None

    @classmethod
    def of(cls, metric: Any, options: dict[str, Any], classes: Array | None) -> Self:
        """Read a name of ours, the name of one of scikit-learn's scorers, a scorer or a function."""
        named = named_metrics(classes)
        name = metric if isinstance(metric, str) else None
        if name in named or name in metrics.get_scorer_names():
            metric = named.get(metric) or metrics.get_scorer(metric)
        model, others = ("regressor", "classifiers") if classes is None else ("classifier", "regressors")
        misfit = f"is for {others}, and the model is a {model}."
        if isinstance(metric, str) and metric in CLASS_METRICS | VALUE_METRICS:
            raise ValueError(f"metric {name!r} {misfit}")
        if not callable(metric):
            raise ValueError(
                f"metric must be one of {', '.join(map(repr, named))}, a name from sklearn.metrics.get_scorer_names(), "
                f"a scorer from make_scorer or a function; got {metric!r}."
            )
        function, sign = getattr(metric, "_score_func", metric), getattr(metric, "_sign", None)
        if function is not metric:
            options, responses = metric._kwargs | options, tuple(np.atleast_1d(metric._response_method).tolist())
        elif function in RANKED or function is metrics.log_loss:
            responses = ("predict_proba",)
        else:
            responses = (RESPONSES.get([*inspect.signature(function).parameters, "", ""][1], "predict"),)
        name = name or getattr(getattr(function, "func", function), "__name__", "metric")
        kind = getattr(function, "__module__", None) or ""
        if classes is None and (responses != ("predict",) or kind.endswith("._classification")):
            raise ValueError(f"metric {name!r} {misfit}")
        if classes is not None and kind.endswith("metrics._regression") and name in metrics.get_scorer_names():
            raise ValueError(f"metric {name!r} {misfit}")
        if classes is not None and options.get("pos_label") not in [None, *classes.tolist()]:
            raise ValueError(f"pos_label must be one of the classes; got {options['pos_label']!r}.")
        found = cls(name, function, options, responses, sign, classes)
        if function in (scores.ks, scores.wape) and not found._is_own:
            raise ValueError(f"metric {name!r} does not take the options {options}.")
        return found

    @cached_property
    def plain_name(self) -> str:
        """Our name for the metric if it is one of ours as it comes, and otherwise nothing."""
        plain = not self.options and self.sign is None
        return next((name for name, own in named_metrics(self.classes).items() if plain and own is self.function), "")

    @property
    def stated_direction(self) -> bool | None:
        """Whether more is better, if the metric says so: a scorer by its sign, and scikit-learn's by its convention."""
        name = getattr(self.function, "__name__", "") if self._is_scikit_learns else ""
        if self.sign is not None or self.function is scores.ks or name.endswith("_score"):
            return True
        return False if self.function is scores.wape or name.endswith(("_error", "_loss", "_deviance")) else None

    @property
    def _is_scikit_learns(self) -> bool:
        return (getattr(self.function, "__module__", None) or "").startswith("sklearn.")

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def _is_own(self) -> bool:
        """Whether `_stats/scores.py` gives what scikit-learn would, so that all labellings can be evaluated at once."""
        if self.function in OVERALL or (self.classes is None and self.function in OF_VALUES):
            return not self.options
        extra = {name: value for name, value in self.options.items() if name not in ("average", "pos_label")}
        ranked = self.function in RANKED and "predict" not in self.responses and self.options.get("average") != "micro"
        return (ranked or self.function in COUNTED) and extra in ({}, {"multi_class": "ovr"}, {"zero_division": 0})

    def __call__(self, labellings: Labellings) -> Array:
        """Evaluate the metric under each labelling."""
        weights = labellings.weights
        if self._is_own and self.classes is None:
            values = OF_VALUES[self.function](labellings.targets, labellings.outputs.predicted, weights)
        elif self._is_own:
            parts = chunks(len(labellings.targets), labellings.targets.shape[1] // 2)
            values = np.concatenate([self._of_classes(labellings.select(part)) for part in parts])
        else:
            # A draw may hold no row of a rare class, which the user did nothing to cause.
            with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
                values = self._by_calling(labellings)
        return (self.sign or 1) * values

    def positive(self, outputs: Outputs) -> int | None:
        """Give the position of the class that is scored, or None if the metric averages over the classes.

        It is `pos_label`, or that parameter's default if that is one of two classes, or else the second of them.
        """
        classes = np.asarray(self.classes).tolist()
        label, average = self.options.get("pos_label"), self.options.get("average", "binary")
        if average != "binary" and self._averages_counts:
            return None
        # Columns beyond the model's own are labels that it can never predict.
        if label is None and len(classes) > 1 and np.isneginf(outputs.scores[:, 2:]).all():
            default = getattr(self._parameters.get("pos_label"), "default", None)
            label = default if default in classes[:2] else classes[1]
        if label is None and self.options.get("average") == "binary":
            raise ValueError(f"average='binary' needs a pos_label here, since there are {len(classes)} classes.")
        return None if label is None else classes.index(label)

    @property
    def _averages_counts(self) -> bool:
        """Whether it is of the kind of scikit-learn's F1, which scores one class unless it is told to average."""
        return getattr(self._parameters.get("average"), "default", None) == "binary"

    def _of_classes(self, labellings: Labellings) -> Array:
        outputs, targets, weights = labellings.outputs, labellings.targets, labellings.weights
        hits, true, predicted = scores.confusion_margins(targets, outputs.predicted, weights, outputs.scores.shape[1])
        average, column, counted = self.options.get("average", "macro"), self.positive(outputs), true > 0
        if self.function is metrics.accuracy_score or (average == "micro" and self.function in COUNTED):
            return np.asarray(hits.sum(axis=-1) / true.sum(axis=-1))
        if self.function is metrics.balanced_accuracy_score:
            values, column = scores.recall(hits, true, predicted), None
        elif self.function in COUNTED:
            values, counted = COUNTED[self.function](hits, true, predicted), counted | (predicted > 0)
            if (
                column is not None
                and self.function is not metrics.precision_score
                and "zero_division" not in self.options
            ):
                # A batch without the class has no recall, rather than a failed one.
                values[true + predicted * (self.function is metrics.f1_score) == 0] = np.nan
        else:
            values, table = (
                np.zeros(true.shape),
                np.asarray(outputs.decisions if self._reads_decisions(outputs) else outputs.scores),
            )
            for k in np.flatnonzero(counted.any(axis=0)) if column is None else [column]:
                values[:, k] = RANKED[self.function](*scores.by_threshold(targets == k, weights, _tied(table[:, k])))
        if column is not None or average is None:
            return values if column is None else values[:, column]
        if average not in ("macro", "weighted"):
            raise ValueError(f"average must be 'binary', 'macro', 'weighted', 'micro' or None; got {average!r}.")
        shares = true * counted if average == "weighted" else counted
        return np.asarray(np.sum(np.where(counted, values, 0) * shares, axis=-1) / shares.sum(axis=-1))

    def _by_calling(self, labellings: Labellings) -> Array:
        """Call the function once for each labelling."""
        said, options = self._response(labellings.outputs), self._defaults(labellings.outputs) | self.options
        if self.classes is not None and self._averages_counts and len(self.classes) > 2 and "labels" in options:
            options |= {"average": "macro", "pos_label": None}
        takes_weights = "sample_weight" in self._parameters and options.get("multi_class") != "ovo"

        def caller(weights: Array) -> Callable[[Array], Any]:
            if takes_weights and np.any(weights != 1):
                return lambda true: self.function(true, said, sample_weight=weights, **options)
            rows = _copies(weights, labellings.rows)
            copied = said[rows]
            return lambda true: self.function(true[rows], copied, **options)

        shared = caller(labellings.weights) if labellings.weights.ndim == 1 else None
        trues = (row if self.classes is None else self.classes[row] for row in labellings.targets)
        return np.array([(shared or caller(labellings.weights[k]))(true) for k, true in enumerate(trues)], dtype=float)

    def _defaults(self, outputs: Outputs) -> dict[str, Any]:
        """Give options that make any function read the classes as our own formulas do."""
        if (classes := self.classes) is None:
            return {}
        column, ours = self.positive(outputs), (getattr(self.function, "__module__", None) or "").startswith("sklearn.")
        label = None if column is None else classes.tolist()[column]
        found: dict[str, Any] = {} if label is None else {"pos_label": label}
        if ours and self._averages_counts:
            found |= {"zero_division": 0.0} | ({} if len(classes) == 2 else {"average": "macro"})
            found |= {"labels": [label]} if label is not None and len(classes) > 2 else {}
        elif self.function is metrics.confusion_matrix:
            found["labels"] = classes
        elif ours and "predict" not in self.responses:
            found["labels"] = np.sort(classes)
        return {name: value for name, value in found.items() if name in self._parameters}

    def _reads_decisions(self, outputs: Outputs) -> bool:
        return self.responses[0] == "decision_function" and outputs.decisions is not None

    def _response(self, outputs: Outputs) -> Array:
        """Give the outputs as scikit-learn's scorers would: by sorted class, and one column for two classes."""
        if self.classes is None or self.responses[0] == "predict":
            return outputs.predicted if self.classes is None else self.classes[outputs.predicted]
        order, column = np.argsort(self.classes), self.positive(outputs)
        if self._reads_decisions(outputs):
            values = np.asarray(outputs.decisions)
        elif "predict_proba" in self.responses:
            values = np.exp(outputs.scores)
        elif len(order) == 2:
            values = 2 * centre_rows(outputs.scores.clip(-1e3))
        else:
            raise ValueError(
                f"metric {self.name!r} reads a decision_function, and only this model's probabilities are known. Use "
                "make_scorer with response_method='predict_proba'."
            )
        if len(order) > 2 or column is None:
            return values[:, order]
        # A function of scikit-learn's that has no pos_label takes the greater label for the positive one.
        fixed = "pos_label" not in self._parameters and self._is_scikit_learns
        return values[:, order[-1] if fixed else column]


def _copies(weights: Array, rows: int) -> Array:
    """List each row as often as its weight says."""
    if np.any(weights % 1) or weights.sum() > max(rows, COPIED_ROWS):
        weights = weights * (max(len(weights), COPIED_ROWS) / weights.sum())
    return np.repeat(np.arange(len(weights)), np.diff(np.round(np.r_[0, np.cumsum(weights)])).astype(np.intp))


def _tied(values: Array) -> Array:
    """Drop the last bits, in which equal probabilities come to differ when their rows are normalised."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 2.0**40), exponent)
