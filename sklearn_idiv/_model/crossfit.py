"""Cross-fitting: every row, on either side, is scored by one model that never saw it."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn import get_config
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sklearn_idiv._inputs.parameters import check_count
from sklearn_idiv._inputs.rows import take_columns, take_rows
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._model.running import Fitted, unwrap
from sklearn_idiv._typing import Array, Rows


def deal(strata: Array, folds: int, seed: int) -> Array:
    """Give each row a fold at random, spreading every stratum evenly, however small it is."""
    order = np.random.default_rng(seed).permutation(len(strata))
    fold = np.empty(len(strata), np.intp)
    fold[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(strata)) % folds
    return fold


def make_splits(
    cv: Any, X: Rows, y: Array, groups: Any, copies: Array | None, *, stratify: bool, seed: int
) -> list[tuple[Array, Array]]:
    """Split the reference so that each row is held out exactly once. Our own splits keep `copies` together."""
    cv = 5 if cv is None else cv
    if isinstance(cv, Integral):
        check_count("cv", cv, 2)
        groups = _joined(groups, copies)
        units = len(y) if groups is None else len(np.unique(groups))
        if units < 2:
            raise ValueError(f"Cross-fitting needs at least 2 rows or groups; got {units} sample(s).")
        count = min(int(cv), units)
        strata = np.unique(y, return_inverse=True)[1] if stratify else np.zeros(len(y), np.intp)
        if groups is None or groups is copies:
            rows = np.arange(len(y)) if groups is None else groups
            fold = deal(strata[np.unique(rows, return_index=True)[1]], count, seed)[rows]
            return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]
        splitter = StratifiedGroupKFold if stratify and np.bincount(strata).min() >= count else GroupKFold
        cv = splitter(count, shuffle=True, random_state=seed)
    splits = [(np.asarray(train), np.asarray(test)) for train, test in check_cv(cv).split(X, y, groups) if len(test)]
    if not splits or not np.array_equal(np.sort(np.concatenate([test for _, test in splits])), np.arange(len(y))):
        raise ValueError(f"cv must hold out every row exactly once, as KFold and GroupKFold do; got {cv!r:.80}.")
    if groups is not None and any(np.isin(groups[test], groups[train]).any() for train, test in splits):
        raise ValueError(
            f"cv puts rows of one group on both sides of a split. Use an integer or a group splitter; got {cv!r:.80}."
        )
    return splits


def _joined(groups: Array | None, copies: Array | None) -> Any:
    """Merge the groups that share a copied row, unless that would leave only one."""
    if groups is None or copies is None:
        return copies if groups is None else groups
    links = sparse.csr_matrix((np.ones(len(groups)), (groups, copies)))
    count, merged = connected_components(links @ links.T, directed=False)
    return merged[groups] if count > 1 else groups


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Clone an estimator, filling in every `random_state` that the user left open."""
    twin = clone(estimator)
    open_seeds = [name for name, value in twin.get_params().items() if name.endswith("random_state") and value is None]
    return twin.set_params(**dict.fromkeys(open_seeds, seed)) if open_seeds else twin


def _weight_parameters(estimator: Any) -> list[str]:
    """Name the arguments of `fit` through which a model, and any steps ahead of it, take row weights."""
    if get_config()["enable_metadata_routing"] and isinstance(get_routing_for_object(estimator), MetadataRouter):
        return ["sample_weight"]  # scikit-learn routes them as its parts request, or asks the user for a request
    if isinstance(estimator, Pipeline):
        steps = ((name, step) for name, step in estimator.steps if hasattr(step, "fit"))
        return [f"{name}__{inner}" for name, step in steps for inner in _weight_parameters(step)]
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a search hands its arguments on
        return _weight_parameters(estimator.estimator)
    return ["sample_weight"] * has_fit_parameter(estimator, "sample_weight")


def warn_if_unweighted(estimator: Any) -> None:
    """Say so if a model that is about to be trained cannot take row weights."""
    if not _weight_parameters(final := unwrap(estimator)[1]):
        warnings.warn(
            f"{type(final).__name__}.fit takes no sample_weight, so the model is trained without the weights. Every "
            "figure still uses them.",
            stacklevel=2,
        )


def train(estimator: Any, X: Rows, y: Array, groups: Array | None, weights: Array | None) -> Any:
    """Train a clone with any weights, passing `groups` on to any search inside it that splits by them."""
    owners = [
        name.removesuffix("cv")
        for name, value in estimator.get_params().items()
        if groups is not None
        and name.rpartition("__")[2] == "cv"
        and get_routing_for_object(value).consumes("split", ["groups"])
    ]
    if get_config()["enable_metadata_routing"]:
        owners = [""] * bool(owners)
    parameters = {f"{owner}groups": groups for owner in owners}
    parameters |= {} if weights is None else dict.fromkeys(_weight_parameters(estimator), weights)
    return clone(estimator).fit(X, y, **parameters)


def fit_fold(
    estimator: Any,
    X: Rows,
    y: Array,
    groups: Array | None,
    weights: Array | None,
    split: tuple[Array, Array],
    classes: Array | None,
) -> tuple[Fitted, Outputs]:
    """Train on one side of a split and run on the other."""
    rows, test = split
    columns = rows.tolist() if get_tags(estimator).input_tags.pairwise else None
    inputs, targets, labels = take_rows(X, rows), y[rows], None
    if classes is not None and len(seen := np.unique(targets)) < len(classes):
        if len(seen) == 1:
            estimator = DummyClassifier()  # most classifiers refuse a single class
        elif classes.tolist() == list(range(len(classes))) and not _weighs_labels(estimator):
            labels, targets = seen, seen.searchsorted(targets)  # XGBoost refuses labels with a gap
    inputs = inputs if columns is None else take_columns(inputs, columns)
    groups, weights = (None if values is None else values[rows] for values in (groups, weights))
    # A fold whose rows all have the weight 0 is trained on them as they are, since models refuse such weights.
    model = train(estimator, inputs, targets, groups, weights if weights is not None and weights.any() else None)
    fitted = Fitted(model, labels, columns)
    return fitted, fitted.run(take_rows(X, test), classes, "reference").outputs


def _weighs_labels(estimator: Any) -> bool:
    """Tell whether a parameter refers to labels, which then cannot be renumbered."""
    return any("class_weight" in name and isinstance(value, dict) for name, value in estimator.get_params().items())


def merge(parts: list[Outputs], positions: list[Array]) -> Outputs:
    """Put the folds' outputs back in the order of the rows."""
    return Outputs.join(parts).take(np.argsort(np.concatenate(positions)))
