"""The format of saved objects: its number, its schema, and the way in from earlier formats.

A pickle names no private class. Each private record is stored as a dictionary with the keys listed here, so the
classes can move or be renamed freely. A change to `SCHEMA` needs a new `FORMAT`, and a module beside this one.
"""

from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any, SupportsIndex, get_args

from sklearn_idiv._pickled import blank

FORMAT = 3

SCHEMA = {
    # An estimator's
    "Outputs": ("scores", "predicted", "decisions"),
    "Sample": ("outputs", "features", "targets", "groups", "in_sample", "weights"),
    "Features": ("source", "extractor", "positions", "levels", "projection", "words"),
    "Profile": ("rows", "missing", "low", "high", "unusual", "levels", "singletons"),
    "ColumnType": ("name", "options", "native", "kind", "levels", "digits", "blank"),
    "Schema": ("width", "names", "library", "types", "ignored"),
    "Fitted": ("model", "labels", "columns"),
    "Scorers": ("models", "classes", "features", "schema", "seed", "held_out", "profile", "input_names", "segments"),
    "Segmentation": ("name", "hashes", "codes"),
    "Reading": ("inputs", "names", "paths", "form", "keeps_bytes"),
    # A batch's
    "State": ("outputs", "weights", "features", "predictions", "hypotheses", "seed", "labels", "waiting", "forecast"),
    "Prediction": ("values", "candidates", "novel"),
    "Hypothesis": ("name", "weight", "prediction", "rise", "spread", "size", "mean", "noise"),
    "Labels": ("rows", "values", "rounds"),
    "SamplingDesign": ("order", "sizes", "rows"),
    "Forecast": ("mean", "covariance", "unseen", "extremes", "batches"),
    "Diagnosis": (
        *("weights", "moved", "doubts", "blind", "p_value", "uncovered", "i_divergence", "error_bound", "drivers"),
        *("column_changes", "reference_shares", "outputs_only", "importance"),
    ),
    "Doubt": ("text", "labels"),
    "Importance": ("source", "by_class", "function", "trained", "held_out"),
    "LogRatio": ("mean", "scale", "layers", "shrinkage", "intercept"),
    # What a result keeps of the reference
    "Baseline": ("sample", "terms", "mean", "covariance", "shape"),
    "LabelledSample": ("outputs", "targets", "weights", "rows", "metrics"),
    "ClassTerms": ("classes", "least"),
    "ValueTerms": ("unit", "centre", "width", "bounds", "edges", "noise", "dispersion"),
    "Limits": ("loss", "reference_risk", "tolerance", "confidence", "metrics", "among"),
    "Loss": ("rule", "classes"),
    "MetricLimit": ("name", "metric", "options", "reference", "greater_is_better", "tolerance", "guard"),
    # Results and monitors
    "Findings": (
        *("verdict", "chance_degraded", "risk", "metrics", "doubts", "explanations", "row_risk", "class_shares"),
        *("novel_share", "n_labels"),
    ),
    "MetricEstimate": (
        "value",
        "interval",
        "reference",
        "tolerance",
        "verdict",
        "greater_is_better",
        "chance_degraded",
    ),
    "Assessment": ("_state", "_baseline", "_limits", "_diagnosis", "_findings", "_fixed_design"),
    "AssessmentSeries": ("keys", "assessments", "alarms", "_acknowledged", "_segmented", "_earlier"),
    "Alarm": ("since", "raised", "metric", "confirmed", "evidence"),
    "Entry": (
        *("key", "state", "diagnosis", "degraded", "design", "ids", "rows", "values", "declared"),
        *("estimate_acknowledged", "labels_acknowledged"),
    ),
    "Monitor": ("estimator", "false_alarm_rate", "_entries", "_acknowledged"),
}

Packed = dict[str, Any]


class Saved:
    """A public class that pickles name by its public path, so that the module which defines it is free to move."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        kind = type(self)
        if not kind.__module__.startswith("sklearn_idiv."):  # a user's subclass
            return super().__reduce_ex__(protocol)
        return blank, (f"{kind.__module__.partition('._')[0]}:{kind.__name__}",), self.__getstate__()


class Record(Saved):
    """A public, frozen dataclass of plain data and of private records."""

    def __getstate__(self) -> Packed:
        return stamp(pack(self))

    def __setstate__(self, state: Packed) -> None:
        vars(self).update(_unpacked_fields(type(self), unstamp(state, type(self))))


def _is_private(kind: type) -> bool:
    return kind.__module__.startswith("sklearn_idiv.") and not issubclass(kind, Saved) and is_dataclass(kind)


def pack(record: Any) -> Packed:
    """Turn a record, and the records in its fields, into plain data."""
    return {name: _plain(getattr(record, name)) for name in SCHEMA[type(record).__name__]}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return (getattr(value, "packed", None) or pack(value)) if _is_private(type(value)) else value


def unpack(annotation: Any, value: Any) -> Any:
    """Rebuild the private records in a value, as far as its annotation names any."""
    kinds = _private_kinds(annotation)
    if kinds and isinstance(value, list):
        return [unpack(annotation, one) for one in value]
    if not (kinds and isinstance(value, dict)):
        return value
    (kind,) = (kind for kind in kinds if value.keys() <= set(SCHEMA[kind.__name__]))
    return kind(**_unpacked_fields(kind, value))


def _unpacked_fields(kind: Any, state: Packed) -> Packed:
    return {field.name: unpack(field.type, state[field.name]) for field in fields(kind) if field.name in state}


def _private_kinds(annotation: Any) -> list[Any]:
    if isinstance(annotation, type) and _is_private(annotation):
        return [annotation]
    return [kind for part in get_args(annotation) for kind in _private_kinds(part)]


def stamp(state: Packed) -> Packed:
    """Add the format number to a state that is about to be pickled."""
    return {**state, "_format": FORMAT}


def unstamp(state: Packed, kind: type) -> Packed:
    """Bring the loaded state of a public class to today's format, refusing one from a later release.

    Each earlier format has a module whose `STEPS` lead to the next, by the name of the class or of its bases.
    """
    state = dict(state)
    found = state.pop("_format", 2)  # a series had no number before format 3
    if found > FORMAT:
        raise ValueError(
            f"This file was saved in format {found}, and this release of sklearn_idiv reads formats up to {FORMAT}. "
            "Upgrade sklearn_idiv to a newer release."
        )
    for number in range(found, FORMAT):
        steps = import_module(f"{__package__}.format{number}").STEPS
        for base in reversed(kind.__mro__):
            state = steps.get(base.__name__, dict)(state)
    return state
