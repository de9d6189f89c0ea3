"""Bringing states that were saved in format 1 to format 2."""

from functools import partial
from typing import Any

import numpy as np

from sklearn_idiv._inputs.profile import Profile
from sklearn_idiv._inputs.rows import is_torch
from sklearn_idiv._inputs.schema import Schema
from sklearn_idiv._pickled import load_module
from sklearn_idiv._saving.format import Packed, pack
from sklearn_idiv._typing import Array


def modules(state: Packed) -> Packed:
    """Open the torch modules, which format 1 kept apart as bytes."""
    modules = {name: load_module(packed) for name, packed in state.pop("_packed_modules").items()}
    return state | modules


def logged(state: Packed, parameters: list[str]) -> Packed:
    """Add a precomputed model's new parameters, with the defaults under which its rows are outputs alone."""
    return state | dict.fromkeys(parameters) | ({"_positions": None} if "n_outputs_" in state else {})


def torch_adapter(state: Packed) -> Packed:
    """Keep a fitted module's rows as they were read then: one input, and bytes as floats."""
    return state | {"_reading": {"inputs": 1, "keeps_bytes": False}} if "layout_" in state else state


def estimator(state: Packed) -> Packed:
    """Add the groups and fingerprints, which format 1 did not keep, and describe the columns from the features."""
    if "_scorers" not in state:
        return state
    scorers, sample = state["_scorers"], state["_sample"]
    if scorers["features"]["source"] == "inner" and _misread(scorers["models"][0]):
        scorers = scorers | {"features": scorers["features"] | {"source": "none", "projection": None}}
        sample = sample | {"features": sample["features"][:, :0]}
    is_table = scorers["features"]["source"] == "columns"
    profile = _profile(scorers["features"], sample["features"], state["n_features_in_"]) if is_table else None
    kept = {name: scorers[name] for name in ("classes", "features", "seed")}
    schema = pack(Schema(state.get("n_features_in_"), scorers["columns"]))
    names = scorers["columns"] or list(range(state["n_features_in_"]) if is_table else ())
    models = [{"model": model, "labels": None, "columns": None} for model in scorers["models"]]
    return state | {
        "_scorers": kept
        | {
            "models": models,
            "schema": schema,
            "held_out": None,
            "profile": profile,
            "input_names": names,
            "segments": [],
        },
        "_sample": sample | {"groups": None, "in_sample": None},
    }


def _misread(model: Any) -> bool:
    """Tell whether format 1's features were not the model's real ones, so that no batch's would match them.

    That holds for transformers' decoders, whose last layer is named `score`, and for a convolutional last layer.
    """
    module: Any = getattr(model, "module", None)
    if not is_torch(module, "nn.Module"):
        return False
    layers = [part for part in module.modules() if is_torch(part, "nn.Linear") or is_torch(part, "nn.Conv2d")]
    return is_torch(getattr(module, "score", None), "nn.Linear") or any(
        is_torch(part, "nn.Conv2d") for part in layers[-1:]
    )


def _profile(recipe: Packed, features: Array, width: int) -> Packed:
    table = np.full((len(features), width), None, dtype=object)
    for position, levels, cells in zip(recipe["positions"], recipe["levels"], features.T, strict=True):
        # Rare levels shared one code. Each such row becomes a level that was seen once.
        names = [] if levels is None else [*map(str, levels)]
        table[:, position] = (
            cells
            if levels is None
            else [
                None if np.isnan(cell) else names[int(cell)] if cell < len(names) else f"rare {row}"
                for row, cell in enumerate(cells)
            ]
        )
    profile = Profile.learn(table)
    profile.missing[np.setdiff1d(np.arange(width), recipe["positions"])] = -1
    return pack(profile)


def assessment(state: Packed) -> Packed:
    """Give the whole weight to the shift that was named. Format 1 kept neither the reference nor any labels."""
    state = dict(state)
    regression, weights = state["_loss"]["classes"] is None, state.pop("weights")
    knowledge = {name: state.pop(f"_{name}") for name in ("loss", "outputs", "seed")} | {
        "predictive": state.pop("_belief") | {"bounds": (-np.inf, np.inf), "novel": 0.0},
        "prior": {name: state[name] for name in ("risk", "interval", "confidence")} | {"regression": regression},
        "labels": {"rows": np.zeros(0, np.intp), "values": np.zeros(0), "rounds": []},
        "reference": None,
    }
    doubts = [{"text": text} for text in state["doubts"]]
    rules = {name: state[name] for name in ("reference_risk", "tolerance")} | {
        "watches": [],
        "doubts": doubts,
        "blind": False,
    }
    return state | {
        "_knowledge": knowledge,
        "_rules": rules,
        "_explanations": {"covariate" if state["shift"] == "none" else state["shift"]: 1.0},
        "_column_changes": {},
        "_metrics": {},
        "_outputs_only": False,
        "_fixed_offer": None,
        "_weights": weights,
        "_reference_rows": len(weights),
        "_earlier": 0,
    }


def discrepancy_estimator(state: Packed) -> Packed:
    """Add the parameter `metrics`."""
    return state | {"metrics": "auto"} | ({"_watched": None} if "_reference" in state else {})


STEPS: dict[str, Any] = {
    "SharingEstimator": modules,
    "TorchAdapter": torch_adapter,
    "PrecomputedClassifier": partial(logged, parameters=["columns", "threshold"]),
    "PrecomputedRegressor": partial(logged, parameters=["column"]),
    "ReferenceEstimator": estimator,
    "DiscrepancyEstimator": discrepancy_estimator,
    "Assessment": assessment,
}
