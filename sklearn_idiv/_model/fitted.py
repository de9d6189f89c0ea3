"""The user's model, made ready to turn any rows into a `Sample`."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sklearn_idiv._inputs.copies import fingerprints, labels_agree
from sklearn_idiv._inputs.keys import Segmentation
from sklearn_idiv._inputs.labels import as_targets, encode, with_unknown_labels
from sklearn_idiv._inputs.profile import Changes, Profile
from sklearn_idiv._inputs.rows import column_names, count_columns, count_rows, is_stream, is_table, take_rows
from sklearn_idiv._inputs.schema import Schema
from sklearn_idiv._inputs.stacking import stack, stack_kind
from sklearn_idiv._inputs.weights import check_length
from sklearn_idiv._model.adapters import Adapter, ModelAdapter
from sklearn_idiv._model.columns import columns_in_use, reads_codes
from sklearn_idiv._model.crossfit import deal, fit_fold, make_splits, merge, seeded_clone, train, warn_if_unweighted
from sklearn_idiv._model.features import Features, learn_features
from sklearn_idiv._model.guards import is_frozen, warn_if_memorised
from sklearn_idiv._model.outputs import Outputs, Sample, check_size
from sklearn_idiv._model.precomputed import LogAdapter
from sklearn_idiv._model.running import Fitted, unwrap
from sklearn_idiv._typing import Array, Rows

TUPLE_OF_ARRAYS = (
    " A tuple is read as rows. Pass a torch module's inputs as a TensorDataset or a dictionary, and a log's outputs "
    "and features as one table."
)


@dataclass(frozen=True)
class Scorers:
    """The frozen model, or the fold models, with what is needed to run them as they were run on the reference."""

    models: list[Fitted]
    classes: Array | None  # the model's classes, then reference labels that it does not know; None for a regressor
    features: Features
    schema: Schema
    seed: int
    held_out: tuple[Array, Array] | None = None  # the reference rows' sorted fingerprints, and the fold of each
    profile: Profile | None = None
    input_names: list[Hashable] = field(default_factory=list)  # or positions, of the columns that the model is given
    segments: list[Segmentation] = field(default_factory=list)

    def inputs(self, X: Rows) -> Rows:
        """Give the model's inputs: the rows themselves or, of a log, the features beside the outputs."""
        inputs, names = _inputs(self.models[0].model, X)
        if names is not None and names != self.input_names:
            raise ValueError(
                f"The batch has {len(names)} logged features and the reference had {len(self.input_names)}."
            )
        return inputs

    def changes(self, inputs: Rows, dtypes: Changes) -> Changes:
        """Add the facts about a batch's columns to those about their dtypes."""
        facts = self.profile.changes(inputs, self.input_names) if self.profile and is_table(inputs) else {}
        changed = dtypes | facts
        names = [name for name in dict.fromkeys([*(self.schema.names or ()), *facts]) if name in changed]
        return {name: (*dtypes.get(name, ()), *facts.get(name, ())) for name in names}

    def observe_many(self, batches: Sequence[Rows], inputs: Sequence[Rows]) -> list[Sample]:
        """Observe each batch. Those of one kind go through a scikit-learn model in one call."""
        steps, final = unwrap(self.models[0].model)
        alike, found = defaultdict(list), dict[int, Sample]()
        if len(batches) > 2 and not any(isinstance(step, Adapter) for step in (*steps, final)):
            for place, X in enumerate(batches):
                alike[stack_kind(X)].append(place)
        for kind, places in alike.items():
            if kind is not None and len(places) > 2:
                found |= dict(zip(places, self._observe_together([batches[k] for k in places]), strict=True))
        return [found.get(k) or self.observe(*pair) for k, pair in enumerate(zip(batches, inputs, strict=True))]

    def _observe_together(self, batches: list[Rows]) -> list[Sample]:
        sizes, X = list(map(count_rows, batches)), stack(batches)
        whole, last = self.observe(X, X, sizes), self.observe(batches[-1], batches[-1])
        parts = [whole.take(rows) for rows in np.split(np.arange(len(whole)), np.cumsum(sizes)[:-1])]
        # A step that looks across rows, such as one that centres each batch, must get them as they came.
        pairs = (parts[-1].outputs.scores, last.outputs.scores), (parts[-1].features, last.features)
        same = all(np.allclose(*pair, equal_nan=True) for pair in pairs)
        return parts if same else [*(self.observe(X, X) for X in batches[:-1]), last]

    def observe(self, X: Rows, inputs: Rows, sizes: Sequence[int] = ()) -> Sample:
        """Send each row, which conforms to `schema`, through one model. `sizes` says that `X` is several batches."""
        if self.classes is not None and not is_stream(X):
            check_size(count_rows(X), len(self.classes), "batch")
        if len(self.models) == 1:
            run = self.models[0].run(X, self.classes, "batch")
            return Sample(run.outputs, self.features.compute(inputs, run.inner, len(run.outputs)))
        fold = np.concatenate(
            [deal(np.zeros(size, np.int8), len(self.models), self.seed) for size in sizes or [count_rows(X)]]
        )
        if self.held_out is not None and (prints := fingerprints(X)):
            # A copy of a reference row goes to the one model that was not trained on it.
            keys, folds = self.held_out
            place = keys.searchsorted(prints.keys).clip(max=len(keys) - 1)
            fold = np.where(keys[place] == prints.keys, folds[place], fold)
        used = np.unique(fold)
        positions = [np.flatnonzero(fold == k) for k in used]
        parts = [
            self.models[k].run(take_rows(X, rows), self.classes, "batch").outputs
            for k, rows in zip(used, positions, strict=True)
        ]
        return Sample(merge(parts, positions), self.features.compute(X, None, len(fold)))


@dataclass(frozen=True)
class Training:
    """The estimator's parameters that bear on the model."""

    regression: bool
    extractor: Any
    compact: bool  # whether a model's own features are mixed into a few
    cv: Any
    n_jobs: int | None
    verbose: int
    seed: int


@dataclass(frozen=True)
class _Scored:
    model: Any  # the one that `predict` uses
    models: list[Fitted]
    classes: Array | None
    outputs: Outputs
    inner: Any
    y: Array
    held_out: tuple[Array, Array] | None = None


def fit_scorers(
    model: Any, X: Rows, y: Any, groups: Array | None, weights: Array | None, training: Training
) -> tuple[Any, Scorers, Sample]:
    """Score the reference out of sample. Return the model for `predict`, the scorers and the reference."""
    if y is not None or not isinstance(model, ModelAdapter):
        y = as_targets(y, regression=training.regression)
        if not is_stream(X) and count_rows(X) != len(y):
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {count_rows(X)} rows and {len(y)} labels."
                + TUPLE_OF_ARRAYS * isinstance(X, tuple)
            )
        _check_lengths(groups, weights, y)
    scored = (
        _use_frozen(model, X, y, training) if is_frozen(model) else _cross_fit(model, X, y, groups, weights, training)
    )
    if len(scored.outputs) != len(scored.y):
        raise ValueError(f"The model gave {len(scored.outputs)} outputs and y has {len(scored.y)} labels.")
    _check_lengths(groups, weights, scored.y)
    targets = scored.y if scored.classes is None else encode(scored.y, scored.classes)
    if is_frozen(model):
        warn_if_memorised(unwrap(scored.model)[1], scored.inner, scored.outputs, targets)
    inputs, names = _inputs(scored.model, X)
    recipe, features, in_sample = learn_features(
        training.extractor,
        scored.model,
        inputs,
        scored.y,
        scored.outputs,
        scored.inner,
        training.seed,
        compact=training.compact,
    )
    profile = Profile.learn(inputs) if recipe.source != "none" and is_table(inputs) else None
    read = columns_in_use(scored.model, column_names(X), count_columns(X) or 0) if column_names(X) else []
    # Without features the inputs' text is not kept, unless the model would misread a batch for want of it.
    keep_levels = training.extractor is not None or reads_codes(scored.models[0], X, scored.classes)
    schema = Schema.learn(X, read, keep_levels=keep_levels)
    names = names or schema.names or list(range(count_columns(X) or 0) if profile else ())
    segments = [] if training.extractor is None else Segmentation.of_columns(X)
    scorers = Scorers(
        scored.models, scored.classes, recipe, schema, training.seed, scored.held_out, profile, names, segments
    )
    return scored.model, scorers, Sample(scored.outputs, features, targets, groups, in_sample, weights)


def _inputs(model: Any, X: Rows) -> tuple[Rows, list[Hashable] | None]:
    return model._inputs(X) if isinstance(model, LogAdapter) and model._input_positions() else (X, None)


def _check_lengths(groups: Array | None, weights: Array | None, y: Array) -> None:
    check_length(weights, len(y), "reference")
    if groups is not None and len(groups) != len(y):
        raise ValueError(f"groups has {len(groups)} entries and the reference has {len(y)} rows.")


def _use_frozen(model: Any, X: Rows, y: Any, training: Training) -> _Scored:
    model = clone(model)
    if isinstance(model, ModelAdapter):
        outputs, inner, y = model._fit_run(X, y)
        if training.regression:
            return _Scored(model, [Fitted(model)], None, outputs, inner, y)
        classes: Any = with_unknown_labels(model.classes_, y)
        outputs = outputs.widen(np.arange(len(model.classes_)), len(classes))
        return _Scored(model, [Fitted(model)], classes, outputs, inner, y)
    model.fit(X, y)  # trains nothing, and raises if the frozen model was never fitted
    classes = None
    if not training.regression:
        classes = with_unknown_labels(np.asarray(unwrap(model)[1].classes_), y)
        check_size(len(y), len(classes), "reference")
    run = Fitted(model).run(X, classes, "reference")
    return _Scored(model, [Fitted(model)], classes, run.outputs, run.inner, y)


def _cross_fit(
    model: Any, X: Rows, y: Array, groups: Array | None, weights: Array | None, training: Training
) -> _Scored:
    classes = None if training.regression else np.unique(y)
    if classes is not None:
        check_size(len(y), len(classes), "reference")
    prints = fingerprints(X)
    copies = prints.ties() if prints and prints.distinctive else None
    by_chance = not (prints and prints.distinctive) or (copies is not None and not labels_agree(copies, y))
    splits = make_splits(
        training.cv, X, y, groups, None if by_chance else copies, stratify=not training.regression, seed=training.seed
    )
    model = seeded_clone(model, training.seed)
    if weights is not None:
        warn_if_unweighted(model)
    # The refit comes first, so that the model's own complaints about the input are the ones raised.
    refit = train(model, X, y, groups, weights)
    folds = Parallel(training.n_jobs)(
        delayed(fit_fold)(model, X, y, groups, weights, split, classes)
        for split in tqdm(splits, desc="cross-fitting", unit="fold", delay=1, disable=not training.verbose)
    )
    tests, held_out = [test for _, test in splits], None
    if prints and not by_chance:
        keys, first = np.unique(prints.keys[np.concatenate(tests)], return_index=True)
        held_out = keys, np.repeat(np.arange(len(tests)), list(map(len, tests)))[first]
    models, parts = map(list, zip(*folds, strict=True))
    return _Scored(refit, models, classes, merge(parts, tests), None, y, held_out)
