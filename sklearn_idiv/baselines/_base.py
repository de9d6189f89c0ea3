"""What the baselines share."""

from typing import Any, Self

import numpy as np

from sklearn_idiv._inputs.labels import as_groups
from sklearn_idiv._model.estimator import ReferenceEstimator
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._model.sharing import all_or_nothing
from sklearn_idiv._model.threads import one_blas_thread
from sklearn_idiv._ratio.summary import OutputSummary
from sklearn_idiv._typing import Array, Rows, Seed

# Held-out statistics need two rows in each half of each side.
LEAST_ROWS = 4


class Baseline(ReferenceEstimator):
    """A two-sample statistic of the reference and a batch, as a model sees them."""

    # Kernel and density estimates need few dimensions.
    _compact_features = True

    def __init__(self, estimator: Any = None, *, cv: Any = 5, random_state: Seed = None) -> None:
        self.estimator = estimator
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Rows, y: Any = None, groups: Any = None) -> Self:
        """Run the model over the reference, as :meth:`sklearn_idiv.DiscrepancyEstimator.fit` does."""
        with all_or_nothing(self):
            self._fit_reference(X, y, as_groups(groups))
        return self

    def discrepancy(self, X: Rows) -> float:
        """Return the statistic for a batch. Higher means more different."""
        batch = self._observe(X)
        with one_blas_thread:
            return self._compare(self._sample, batch)


class FeatureBaseline(Baseline):
    """A baseline that reads the frozen features, or the outputs where there are none."""

    def __init__(
        self, estimator: Any = None, *, feature_extractor: Any = "auto", cv: Any = 5, random_state: Seed = None
    ) -> None:
        super().__init__(estimator, cv=cv, random_state=random_state)
        self.feature_extractor = feature_extractor

    def _vectors(self, reference: Sample, batch: Sample) -> tuple[Array, Array]:
        """Give both sides as dense vectors, standardised on their union."""
        if min(len(reference), len(batch)) < LEAST_ROWS:
            raise ValueError(
                f"{type(self).__name__} needs {LEAST_ROWS} rows a side; got {len(reference)} and {len(batch)}."
            )
        table, levels = np.vstack([reference.features, batch.features]), self._scorers.features.levels
        if levels:
            table = np.hstack([_dense(column, known) for column, known in zip(table.T, levels, strict=True)])
        elif not table.size:
            summary = OutputSummary(reference.outputs, self._scorers.seed)
            table = np.vstack([summary.linear(summary.raw(side.outputs)) for side in (reference, batch)])
        table = table - table[0]
        varies = table.any(axis=0)
        table = (table - table.mean(axis=0))[:, varies] / table.std(axis=0)[varies] if varies.any() else table[:, :1]
        return table[: len(reference)], table[len(reference) :]


def _dense(column: Array, levels: list[Any] | None) -> Array:
    """One-hot encode a categorical column; fill a numeric one's gaps with its mean, and mark them."""
    if levels is not None:
        return (column[:, None] == np.arange(len(levels) + 1)).astype(float)
    missing = np.isnan(column)
    return np.c_[np.where(missing, 0 if missing.all() else column[~missing].mean(), column), missing]
