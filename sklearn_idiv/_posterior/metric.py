"""A metric from a name, a scorer or a function, evaluated on weighted candidate targets."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn import metrics

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._stats import scores
from sklearn_idiv._stats.arrays import centre_rows
from sklearn_idiv._typing import Array

COUNTED = {metrics.precision_score: scores.precision, metrics.recall_score: scores.recall, metrics.f1_score: scores.f1}
RANKED = {metrics.roc_auc_score: scores.roc_auc, metrics.average_precision_score: scores.average_precision}
OVERALL = (metrics.accuracy_score, metrics.balanced_accuracy_score)
CLASS_METRICS = {f.__name__.removesuffix("_score"): f for f in (*OVERALL, *COUNTED, *RANKED, metrics.confusion_matrix)}
VALUE_METRICS = {
    "mean_absolute_error": metrics.mean_absolute_error,
    "mean_squared_error": metrics.mean_squared_error,
    "root_mean_squared_error": metrics.root_mean_squared_error,
    "r2": metrics.r2_score,
}
# What scikit-learn's metrics call their second argument if it is not a predicted label.
RESPONSES = {
    "y_score": "predict_proba",
    "y_proba": "predict_proba",
    "y_prob": "predict_proba",
    "pred_decision": "decision_function",
}


def named_metrics(classes: Array | None) -> dict[str, Callable[..., Any]]:
    """Give the metrics that have a name of ours, for a classifier with these classes or for a regressor."""
    return VALUE_METRICS if classes is None else CLASS_METRICS


@dataclass(frozen=True)
class Metric:
    """A function of the true targets and of one of the model's outputs."""

    name: str
    function: Callable[..., Any]
    options: dict[str, Any]
    response: str  # the name of the model's method whose output the function reads
    sign: int  # -1 for a scorer that negates its function
    classes: Array | None

    @classmethod
    def of(cls, metric: Any, options: dict[str, Any], classes: Array | None) -> Self:
        """Read a name of ours, the name of one of scikit-learn's scorers, a scorer or a function."""
        named = named_metrics(classes)
        name = metric if isinstance(metric, str) else None
        if name in named or name in metrics.get_scorer_names():
            metric = named.get(metric) or metrics.get_scorer(metric)
        if not callable(metric):
            raise ValueError(
                f"metric must be one of {', '.join(map(repr, named))}, a name from sklearn.metrics.get_scorer_names(), "
                f"a scorer from make_scorer or a function; got {metric!r}."
            )
        function, sign = getattr(metric, "_score_func", metric), getattr(metric, "_sign", 1)
        if function is not metric:
            options, methods = metric._kwargs | options, np.atleast_1d(metric._response_method).tolist()
            response = "predict_proba" if "predict_proba" in methods else methods[0]
        else:
            second = [*inspect.signature(function).parameters, "", ""][1]
            response = "predict_proba" if function is metrics.log_loss else RESPONSES.get(second, "predict")
        name = name or getattr(getattr(function, "func", function), "__name__", "metric")
        kind = getattr(function, "__module__", "")
        if classes is None and (response != "predict" or kind.endswith("._classification")):
            raise ValueError(f"metric {name!r} is for classifiers, and the model is a regressor.")
        if classes is not None and kind.endswith("metrics._regression") and name in metrics.get_scorer_names():
            raise ValueError(f"metric {name!r} is for regressors, and the model is a classifier.")
        if classes is not None and options.get("pos_label") not in [None, *classes.tolist()]:
            raise ValueError(f"pos_label must be one of the classes; got {options['pos_label']!r}.")
        return cls(name, function, options, response, sign, classes)

    @cached_property
    def plain_name(self) -> str:
        """Our name for the metric if it is one of ours as it comes, and otherwise nothing."""
        named = named_metrics(self.classes)
        plain = not self.options and self.sign == 1 and (self.response == "predict_proba") == (self.function in RANKED)
        return next((name for name, function in named.items() if plain and function is self.function), "")

    @cached_property
    def is_own(self) -> bool:
        """Whether `_stats/scores.py` gives what scikit-learn would, so that all draws can be evaluated at once."""
        if self.function in OVERALL:
            return not self.options
        extra = {name: value for name, value in self.options.items() if name not in ("average", "pos_label")}
        ranked = self.function in RANKED and self.response != "predict" and self.options.get("average") != "micro"
        return (ranked or self.function in COUNTED) and extra in ({}, {"multi_class": "ovr"}, {"zero_division": 0})

    @cached_property
    def takes_weights(self) -> bool:
        """Whether the function has a `sample_weight`."""
        parameters = inspect.signature(self.function).parameters.values()
        return any(one.name == "sample_weight" or one.kind is one.VAR_KEYWORD for one in parameters)

    def __call__(self, table: Predictive, outputs: Outputs, unseen: Array | bool = False) -> Array:
        """Evaluate the metric for each entry of the leading axis of `table`, whose mass holds weights.

        `unseen` marks classes that averages leave out, since nothing shows that they occur.
        """
        if self.is_own:
            return self.sign * self._own(table.mass, outputs, unseen)
        supports, weights = np.broadcast_arrays(table.support, table.mass)
        return self.sign * np.array([self._given(*pair, outputs) for pair in zip(supports, weights, strict=True)])

    def _column(self, binary: bool) -> int | None:
        """Give the positive class, or None if the metric averages over the classes."""
        assert self.classes is not None
        average, label = self.options.get("average", "binary"), self.options.get("pos_label")
        if self.function in COUNTED and average != "binary":
            return None
        if label is None and not binary and self.options.get("average") == "binary":
            raise ValueError(f"average='binary' needs a pos_label here, since there are {len(self.classes)} classes.")
        return self.classes.tolist().index(label) if label is not None else 1 if binary else None

    def _own(self, table: Array, outputs: Outputs, unseen: Array | bool) -> Array:
        hits, true, predicted = scores.confusion_margins(table, outputs.predicted)
        average = self.options.get("average", "macro")
        if self.function is metrics.accuracy_score or (average == "micro" and self.function in COUNTED):
            return np.asarray(hits.sum(axis=-1) / true.sum(axis=-1))
        # Columns beyond the model's own are labels that it can never predict.
        column = self._column(binary=table.shape[-1] == 2 or bool(np.isneginf(outputs.scores[:, 2:]).all()))
        counted = (true >= np.minimum(1 / 2, true.max(axis=-1, keepdims=True))) & ~np.asarray(unseen)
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
            values, total = np.zeros(true.shape), np.einsum("...k->...", table)
            for k in np.flatnonzero(counted.any(axis=0)) if column is None else [column]:
                values[:, k] = RANKED[self.function](
                    *scores.by_threshold(table[..., k], total, _tied(outputs.scores[:, k]))
                )
        if column is not None or average is None:
            return values if column is None else values[:, column]
        if average not in ("macro", "weighted"):
            raise ValueError(f"average must be 'binary', 'macro', 'weighted', 'micro' or None; got {average!r}.")
        weights = true * counted if average == "weighted" else counted
        return np.asarray(np.sum(np.where(counted, values, 0) * weights, axis=-1) / weights.sum(axis=-1))

    def _given(self, support: Array, weights: Array, outputs: Outputs) -> Any:
        """Call the function on one entry for each row and candidate that has any weight."""
        classes, options = self.classes, self.options
        if classes is not None and self.response == "predict" and self.takes_weights:
            # Rows with the same prediction are alike, so one entry stands for each pair of classes.
            counts = np.zeros((len(classes), len(classes)))
            np.add.at(counts, outputs.predicted, weights)
            said, true = np.nonzero(counts)
            return self.function(
                classes[true], classes[said], sample_weight=counts[said, true], **self._defaults | options
            )
        rows, candidates = np.nonzero(weights)
        true, weights = support[rows, candidates], weights[rows, candidates]
        true, said = true if classes is None else classes[true], self._response(outputs)[rows]
        if self.takes_weights:
            # In older releases, scikit-learn's weighted median is not the plain one even under equal weights.
            plain = self.function is metrics.median_absolute_error and np.all(weights == 1)
            return self.function(true, said, sample_weight=None if plain else weights, **self._defaults | options)
        copies = np.diff(np.round(np.r_[0, np.cumsum(weights)])).astype(int)
        return self.function(np.repeat(true, copies), np.repeat(said, copies, axis=0), **options)

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        """Options that make scikit-learn's functions read the classes as our own formulas do."""
        if (classes := self.classes) is None:
            return {}
        if self.function in COUNTED:
            binary = len(classes) == 2 and "average" not in self.options
            return {"zero_division": 0.0} | ({"pos_label": classes.tolist()[1]} if binary else {"average": "macro"})
        if self.function is metrics.confusion_matrix:
            return {"labels": classes}
        parameters = inspect.signature(self.function).parameters if self.response != "predict" else ()
        known = {"labels": np.sort(classes), "pos_label": np.sort(classes).tolist()[-1] if len(classes) == 2 else None}
        return {name: value for name, value in known.items() if name in parameters and value is not None}

    def _response(self, outputs: Outputs) -> Array:
        """Give the outputs as scikit-learn's scorers would: by sorted class, and one column for two classes."""
        if self.classes is None or self.response == "predict":
            return outputs.predicted if self.classes is None else self.classes[outputs.predicted]
        logs, order = outputs.scores, np.argsort(self.classes)
        values = (
            np.exp(logs) if self.response == "predict_proba" else centre_rows(logs.clip(-1e3)) * (1 + (len(order) == 2))
        )
        if len(order) > 2:
            return values[:, order]
        label = self.options.get("pos_label")
        return values[:, order[-1] if label is None else self.classes.tolist().index(label)]


def _tied(values: Array) -> Array:
    """Drop the last bits, in which equal probabilities come to differ when their rows are normalised."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 2.0**40), exponent)
