"""Either side's rows, in the forms that the explanations read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from sklearn_idiv._model.outputs import Outputs, Sample
from sklearn_idiv._stats.additive import Curve, encode
from sklearn_idiv._stats.arrays import column_means, pick, softmax, take, total_variance
from sklearn_idiv._stats.weighting import Moments, moments
from sklearn_idiv._typing import Array

# Rows, and rows times classes, that are predicted at once. This bounds the memory that a large batch takes.
CHUNK_ROWS, CHUNK_CELLS = 16_000, 250_000


@dataclass(frozen=True, eq=False)
class View:
    """Rows, with what was derived from their outputs and features."""

    sample: Sample
    signal: Array  # calibrated logits, or the prediction
    linear: Array  # the outputs' standardised directions
    inputs: Array  # what the feature network reads: a summary of the outputs, then the features
    summary_width: int
    curves: list[Curve]
    coded: bool  # whether the features in `inputs` are all of the curves' basis scores

    def __len__(self) -> int:
        return len(self.sample)

    def take(self, rows: Array) -> Self:
        """Select distinct rows, in order."""
        return self if len(rows) == len(self) else self._select(rows)

    def _select(self, rows: Array | slice) -> Self:
        signal, linear, inputs = (take(table, rows) for table in (self.signal, self.linear, self.inputs))
        return replace(self, sample=self.sample.take(rows), signal=signal, linear=linear, inputs=inputs)

    def parts(self) -> Iterator[tuple[slice, Self]]:
        """Go through the rows a chunk at a time."""
        size = min(CHUNK_CELLS // self.signal.shape[1] + 1, CHUNK_ROWS)
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            yield rows, self if len(self) <= size else self._select(rows)

    @property
    def outputs(self) -> Outputs:
        """The model's answers."""
        return self.sample.outputs

    @property
    def summary(self) -> Array:
        """What the output network reads."""
        return self.inputs[:, : self.summary_width]

    @property
    def features(self) -> Array:
        """A few standardised numbers that the model responds to: columns' basis scores, or an embedding's mixtures."""
        return self.inputs[:, self.summary_width :]

    @cached_property
    def basis_scores(self) -> Array:
        """The basis scores of every column in the surrogate."""
        return self.features if self.coded else encode(self.curves, self.sample.features)

    @cached_property
    def proba(self) -> Array:
        """A classifier's calibrated probabilities."""
        return softmax(self.signal)

    @cached_property
    def moments(self) -> Moments:
        """The moments of `inputs`."""
        return moments(self.inputs)

    @cached_property
    def basis_means(self) -> Array:
        """The means of `basis_scores`."""
        return column_means(self.basis_scores)

    @cached_property
    def confidence(self) -> Array:
        """A classifier's calibrated probability of each predicted class."""
        return pick(self.proba, self.outputs.predicted)

    @cached_property
    def signal_variance(self) -> float:
        """The total variance of `signal`."""
        return total_variance(self.signal)
