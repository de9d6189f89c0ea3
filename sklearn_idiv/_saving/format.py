"""The format of saved objects: its number, its schema, and the way from earlier formats.

A pickle names no private class. Each private record is stored as a dictionary with the keys listed here, so the
classes can move or be renamed freely. A change to `SCHEMA` needs a new `FORMAT` and a step in `_migrations.py`.
"""

from collections.abc import Callable
from typing import Any, SupportsIndex

from sklearn_idiv._pickled import blank

FORMAT = 2

SCHEMA = {
    "Outputs": ("scores", "predicted"),
    "Sample": ("outputs", "features", "targets", "groups", "in_sample"),
    "Features": ("source", "extractor", "positions", "levels", "projection", "words"),
    "Profile": ("rows", "missing", "low", "high", "unusual", "levels", "singletons"),
    "ColumnType": ("name", "options", "native", "kind", "levels", "digits", "blank"),
    "Schema": ("width", "names", "library", "types", "ignored"),
    "Fitted": ("model", "labels", "columns"),
    "Scorers": ("models", "classes", "features", "schema", "seed", "held_out", "profile", "input_names", "segments"),
    "Segmentation": ("name", "hashes", "codes"),
    "Reading": ("inputs", "names", "paths", "form", "keeps_bytes"),
    "Loss": ("rule", "classes"),
    "Predictive": ("support", "mass", "bounds", "novel"),
    "Prior": ("risk", "interval", "confidence", "regression", "ranking"),
    "Round": ("offer", "wants", "rows"),
    "Labels": ("rows", "values", "rounds"),
    "Known": ("outputs", "targets", "counts", "standards"),
    "LogRatio": ("mean", "scale", "layers", "shrinkage", "intercept"),
    "Importance": ("source", "by_class", "function", "trained", "held_out"),
    "Knowledge": ("loss", "outputs", "predictive", "prior", "labels", "reference", "seed"),
    "Doubt": ("text", "labels"),
    "Watch": ("name", "metric", "options", "reference", "best", "tolerance", "guard"),
    "Rules": ("reference_risk", "tolerance", "watches", "doubts", "blind", "damaged"),
    "MetricEstimate": ("value", "interval", "reference", "tolerance", "verdict", "greater_is_better"),
    "Assessment": (
        *("verdict", "risk", "interval", "reference_risk", "tolerance", "confidence", "shift", "doubts", "loss"),
        *("i_divergence", "error_bound", "p_value", "uncovered", "row_risk", "n_labels"),
        *("_explanations", "_column_changes", "_drivers", "_metrics", "_knowledge", "_rules", "_reference_shares"),
        *("_outputs_only", "_fixed_offer", "_weights", "_reference_rows", "_earlier"),
    ),
    "Alarm": ("since", "raised", "metric", "confirmed", "evidence"),
    "Entry": ("key", "result", "typical_risk", "codes", "ids", "rows", "values", "calls", "declared", "heard"),
    "Monitor": ("estimator", "false_alarm_rate", "_entries", "_acknowledged"),
}

State = dict[str, Any]


class Saved:
    """A public class that pickles name by its public path, so that the module which defines it is free to move."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        kind = type(self)
        if not kind.__module__.startswith("sklearn_idiv."):  # a user's subclass
            return super().__reduce_ex__(protocol)
        return blank, (f"{kind.__module__.partition('._')[0]}:{kind.__name__}",), self.__getstate__()


class Record(Saved):
    """A public, frozen dataclass of plain data."""

    def __getstate__(self) -> State:
        return stamp(pack(self))

    def __setstate__(self, state: State) -> None:
        vars(self).update(unstamp(state))


def pack(record: Any) -> State:
    """Turn a record, and the records in its fields, into plain data."""
    return {name: _plain(getattr(record, name)) for name in SCHEMA[type(record).__name__]}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    kind = type(value)
    private = kind.__name__ in SCHEMA and kind.__module__.startswith("sklearn_idiv.") and not isinstance(value, Saved)
    return (getattr(value, "packed", None) or pack(value)) if private else value


def unpack(state: State, **nested: Callable[..., Any]) -> State:
    """Rebuild the records, or the lists of records, in the named fields."""
    return state | {
        name: [kind(**one) for one in value] if isinstance(value, list) else kind(**value)
        for name, kind in nested.items()
        if (value := state[name]) is not None
    }


def stamp(state: State) -> State:
    """Add the format number to a state that is about to be pickled."""
    return {**state, "_format": FORMAT}


def unstamp(state: State, from_format_1: Callable[[State], State] = dict) -> State:
    """Bring a loaded state to today's format, refusing one from a later release."""
    state = dict(state)
    found = state.pop("_format")
    if found > FORMAT:
        raise ValueError(
            f"This file was saved in format {found}, and this release of sklearn_idiv reads formats up to {FORMAT}. "
            "Upgrade sklearn_idiv to a newer release."
        )
    return from_format_1(state) if found == 1 else state
