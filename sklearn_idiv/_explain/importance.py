"""Importance weights on the whole reference, from a recipe that does not grow with it."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sklearn_idiv._explain.reference import DIAGNOSIS_ROWS, Reference
from sklearn_idiv._explain.view import CHUNK_ROWS
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._model.threads import one_blas_thread
from sklearn_idiv._ratio.crossfit import CrossFit, LogRatio
from sklearn_idiv._stats.weighting import flatten
from sklearn_idiv._typing import Array

# The weights are flattened until they are worth this share of the reference's rows.
WORTH = 0.5
# Up to this many weights take about as much room as their recipe, and are saved in its place.
SAVED_WEIGHTS = DIAGNOSIS_ROWS


@dataclass(frozen=True, eq=False)
class Source:
    """The arguments of a `Reference`, which is learnt on first use."""

    sample: Sample
    categorical: Array
    design_effect: float
    seed: int
    mixed: bool
    bounds: tuple[float, float] | None = None  # of the whole reference's targets, if these rows are a part of it

    @cached_property
    def reference(self) -> Reference:
        """What is learnt from the rows."""
        with one_blas_thread:
            return Reference(
                self.sample, self.categorical, self.design_effect, self.seed, mixed=self.mixed, bounds=self.bounds
            )

    @cached_property
    def digest(self) -> str:
        """A name for these rows, which is the same in any process."""
        sample, found = self.sample, hashlib.sha256(str(self.seed).encode())
        for values in (sample.outputs.scores, sample.targets, sample.features[:: len(sample) // DIAGNOSIS_ROWS + 1]):
            found.update(np.ascontiguousarray(values).data)
        return found.hexdigest()


@dataclass(frozen=True)
class Importance:
    """A weight for each class, or else a density ratio with its values at the rows that trained it."""

    source: Source | str  # only its digest, once saved
    by_class: Array | None
    function: LogRatio | None = None
    trained: Array | None = None  # positions among `Reference.labelled`
    held_out: Array | None = None

    @classmethod
    def of_ratio(cls, source: Source, ratio: CrossFit) -> Self:
        """Keep what is needed to apply a ratio to every reference row."""
        trained = ratio.trained.astype(np.min_scalar_type(len(ratio.on_reference)))
        return cls(source, None, ratio.function, trained, ratio.on_reference[trained].astype(np.float32))

    def saved(self) -> "Importance | Array":
        """Give the form that goes into a file."""
        if isinstance(self.source, str):
            return self
        return self() if len(self.source.sample) <= SAVED_WEIGHTS else replace(self, source=self.source.digest)

    def __call__(self) -> Array:
        """Weight every reference row."""
        if isinstance(source := self.source, str):
            raise ValueError(
                f"This result was saved without its reference, which has over {SAVED_WEIGHTS:,} rows. Load the "
                "estimator that made it, and call its weights_of(result)."
            )
        if self.function is None:
            return flatten(np.asarray(self.by_class)[source.sample.targets], WORTH)
        reference, sample = source.reference, source.sample
        with one_blas_thread:
            parts = (sample.take(slice(start, start + CHUNK_ROWS)) for start in range(0, len(sample), CHUNK_ROWS))
            logs = np.concatenate([self.function(reference.look(part).inputs, "cpu") for part in parts])
        logs[reference.labelled_rows[self.trained]] = self.held_out
        return flatten(np.exp(logs), WORTH)
