"""Everything that is learnt from the reference before any batch arrives."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from sklearn_idiv._explain.dependence import Dependence
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.view import View
from sklearn_idiv._model.embedding import DIRECTIONS, is_embedding, learn_projection, project
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._ratio.summary import LIMIT, OutputSummary
from sklearn_idiv._stats.additive import effects, encode, fit_curves, screen
from sklearn_idiv._stats.arrays import TINY, column_means, draw
from sklearn_idiv._stats.calibration import ClassCalibration
from sklearn_idiv._stats.marginal import Histograms
from sklearn_idiv._stats.neighbours import Normaliser, agreement
from sklearn_idiv._stats.residuals import MASS, ResidualModel
from sklearn_idiv._stats.support import Support
from sklearn_idiv._stats.survey import information_weights, self_weighting
from sklearn_idiv._stats.weighting import Moments, moments
from sklearn_idiv._typing import Array

# The diagnosis compares samples of this size. More rows would only make it react to differences too small to matter.
DIAGNOSIS_ROWS = 4000
# Calibration has few parameters, and gains from more rows when a class is rare.
CALIBRATION_ROWS, CALIBRATION_CELLS = 20_000, 2_000_000
# The surrogate holds this many columns, and the feature network reads this many basis scores. Every column is still
# watched.
MAX_COLUMNS = 64
# With fewer rows on either side, the diagnosis could miss even a gross shift.
LEAST_ROWS = 50

T = TypeVar("T")


class Reference:
    """The labelled rows and what was learnt from them. It follows from its arguments, so it is never saved.

    An assessment reads two views, neither of which grows with the reference: `labelled`, the rows that calibration
    reads; and `view`, those among them that are compared with a batch.
    """

    def __init__(
        self,
        sample: Sample,
        categorical: Array,
        design_effect: float,
        seed: int,
        *,
        mixed: bool,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        """Learn from `sample`. `mixed` says that its features are already mixtures of many others."""
        self.sample, self.seed, self.categorical, self.regression = sample, seed, categorical, sample.outputs.regression
        width, everything = sample.outputs.scores.shape[1], np.arange(len(sample))
        size = min(CALIBRATION_ROWS, max(CALIBRATION_CELLS // width, DIAGNOSIS_ROWS))
        self.labelled_rows = draw(everything[sample.row_weights > 0], size, seed)
        labelled = sample if len(self.labelled_rows) == len(sample) else sample.take(self.labelled_rows)
        outputs, targets = labelled.outputs, labelled.targets
        # Whatever takes no weights reads these of the labelled rows.
        self.fair_rows = fair_rows(labelled, np.arange(len(labelled)), len(labelled), seed)
        self.summary = OutputSummary(outputs, seed)
        raw, self._learnt = self.summary.raw(outputs), dict[Any, Any]()
        if not self.regression:
            self.classes = ClassCalibration.learn(raw, targets, labelled.weights)
            self.counts, self.predicted_counts = (
                effective_counts(classes, sample, width) for classes in (sample.targets, sample.outputs.predicted)
            )

        self.rows = self.choose_rows(labelled)
        self._learn_features(labelled.features[self.rows], self.summary.linear(raw)[self.rows], mixed=mixed)
        self.labelled = self.look(labelled)
        self.view = self.labelled.take(self.rows)
        self.dependence = Dependence(self.view.sample, self.view.inputs, design_effect)
        if self.regression:
            fair = self.labelled.take(self.fair_rows)
            self._residuals, self._plain_residuals = (
                ResidualModel.learn(fair.outputs.predicted, fair.sample.targets, features)
                for features in (fair.features, fair.features[:, :0])
            )
            self.bounds = bounds or (float(sample.targets.min()), float(sample.targets.max()))

    def _learn_features(self, values: Array, outputs: Array, *, mixed: bool) -> None:
        self.histograms = Histograms.learn(values, self.categorical)
        columns = np.arange(values.shape[1])
        if len(columns) > MAX_COLUMNS:
            columns = np.sort(np.argsort(-screen(values, self.categorical, outputs), kind="stable")[:MAX_COLUMNS])
        self.curves = fit_curves(values, columns, self.categorical, outputs) if len(columns) else []
        self.surrogate_centre = outputs.mean(axis=0)
        self.surrogate_error = float(np.mean(np.square(outputs - self.surrogate(effects(self.curves, values)))))
        wide = values.shape[1] >= MAX_COLUMNS and not self.categorical.any() and is_embedding(values)
        self.mixed = mixed
        self.embedding = bool(values.size) and (mixed or wide)
        if self.embedding:
            whole = values.shape[1] <= DIRECTIONS
            self._projection = np.eye(values.shape[1]) if whole else learn_projection(values, outputs, self.seed)
            self._mixtures = moments(project(values, self._projection))

    def choose_rows(self, sample: Sample) -> Array:
        """Choose the rows to compare, leaving out those that the two sides could not have in common.

        These are rows that trained the feature extractor, and rows predicted as a class that the reference lacks.
        """
        usable = sample.row_weights > 0
        if sample.in_sample is not None and (usable & ~sample.in_sample).any():
            usable &= ~sample.in_sample
        if not self.regression:
            known = usable & (self.counts > 0)[sample.outputs.predicted]
            usable = known if known.sum() >= max(LEAST_ROWS, usable.sum() / 4) else usable
        return fair_rows(sample, np.flatnonzero(usable), DIAGNOSIS_ROWS, self.seed)

    def look(self, sample: Sample) -> View:
        """Prepare any rows in the way that the reference was prepared."""
        raw = self.summary.raw(sample.outputs)
        linear = self.summary.linear(raw)
        signal = raw if self.regression else self.classes(raw, out=raw)
        summary = self.summary(sample.outputs, linear)
        ends = np.cumsum([0, *(curve.basis_scores.shape[1] for curve in self.curves)])
        count = int(np.sum(ends[1:] <= MAX_COLUMNS))
        width = self._projection.shape[1] if self.embedding else ends[count]
        inputs = np.empty((len(sample), summary.shape[1] + width), np.float32, order="F")
        inputs[:, : summary.shape[1]], features = summary, inputs[:, summary.shape[1] :]
        if self.embedding:
            mixtures = project(sample.features, self._projection) - self._mixtures.mean
            features[:] = (mixtures / np.sqrt(np.diag(self._mixtures.covariance) + TINY)).clip(-LIMIT, LIMIT)
        else:
            encode(self.curves[:count], sample.features, out=features)
        coded = not self.embedding and count == len(self.curves)
        return View(sample, signal, linear, inputs, summary.shape[1], self.curves, coded)

    def surrogate(self, parts: Array) -> Array:
        """Give the surrogate's version of the standardised outputs, from the curves' effects."""
        return self.surrogate_centre + (parts.sum(axis=0, dtype=float).T if len(parts) else 0)

    def calibrated(self, view: View) -> Predictive:
        """Believe the model, as far as the reference says that it can be believed."""
        return (
            self.around(view.outputs.predicted, view.features) if self.regression else Predictive.of_classes(view.proba)
        )

    def typical(self, view: View) -> Predictive:
        """Do the same from the outputs alone. On rows like the reference's this is right for any loss."""
        return self.around(view.outputs.predicted) if self.regression else self.calibrated(view)

    def leading(self, features: Array, count: int) -> Array:
        """Give the few of a view's `features` that the model responds to most, and zeros if there are fewer."""
        order = np.arange(features.shape[1])
        if len(order) and not self.embedding:
            # Every column's first basis score comes before any column's second.
            curve_index = self.curve_index[order]
            order = np.lexsort((-self.relevance[curve_index], order - curve_index.searchsorted(curve_index)))
        leading = np.zeros((len(features), count), np.float32)
        leading[:, : len(order)] = features[:, order[:count]]
        return leading

    def around(self, predicted: Array, features: Array | None = None, variance: float = 0.0) -> Predictive:
        """Spread a regressor's targets around sound predictions, which are themselves uncertain by `variance`."""
        model = self._plain_residuals if features is None else self._residuals
        candidates = model.candidates(predicted, features, variance)
        return Predictive(candidates.clip(*self.bounds, out=candidates), MASS[None], self.bounds)

    @property
    def setting(self) -> str:
        """Which set of fitted coefficients applies."""
        inputs = "outputs" if not self.curves else "embedding" if self.embedding and not self.regression else "table"
        return f"{'regressor' if self.regression else 'classifier'}/{inputs}"

    @cached_property
    def shares(self) -> Array:
        """The class shares that the calibrated probabilities imply."""
        shares = column_means(self.view.proba)
        return shares / shares.sum()

    @cached_property
    def absent(self) -> Array:
        """The positions of the classes that have no row."""
        return np.zeros(0, np.intp) if self.regression else np.flatnonzero(self.counts == 0)

    @cached_property
    def columns(self) -> Array:
        """Each curve's position among the features."""
        return np.array([curve.index for curve in self.curves], dtype=np.intp)

    @cached_property
    def curve_index(self) -> Array:
        """For each basis score, the position in `curves` of its column."""
        return np.repeat(np.arange(len(self.curves)), [curve.basis_scores.shape[1] for curve in self.curves])

    @cached_property
    def relevance(self) -> Array:
        """Each curve's share of the effect on the model. Where the surrogate fails, they sum to less than 1."""
        variances = np.array([curve.variance for curve in self.curves])
        left = self.surrogate_error * len(self.surrogate_centre) - sum(curve.interaction for curve in self.curves) / 2
        return variances / max(variances.sum(), left, TINY)

    @cached_property
    def basis_moments(self) -> Moments:
        """The moments of the compared rows' basis scores."""
        return moments(self.view.basis_scores)

    @cached_property
    def kurtosis(self) -> Array:
        """Each basis score's fourth moment; for a rare flag, the inverse of its share."""
        return np.mean(np.square(np.square(self.view.basis_scores)), axis=0)

    def support_coordinates(self, view: View) -> Array:
        """Place rows in a space of about unit variance, where a column counts by its effect on the model."""
        if not view.features.size:
            return view.summary / np.float32(np.sqrt(view.summary_width))
        weights = np.ones(view.features.shape[1])
        if not self.embedding:
            weights = np.sqrt(self.relevance / np.bincount(self.curve_index))[self.curve_index[: len(weights)]]
        return view.features * np.sqrt(weights / weights.sum(), dtype=np.float32)

    @cached_property
    def _landmarks(self) -> Array:
        return draw(np.arange(len(self.view)), DIAGNOSIS_ROWS // 2, self.seed)

    @cached_property
    def support(self) -> Support:
        """Where the reference has rows."""
        return Support.learn(
            self.support_coordinates(self.view)[self._landmarks], self.dependence.copies[self._landmarks]
        )

    @cached_property
    def _normaliser(self) -> Normaliser:
        return Normaliser.learn(self.view.sample.features)

    def coordinates(self, view: View) -> Array:
        """Give numbers of about unit variance in which a new class can stand out.

        In an embedding, it may do so in directions that the model ignores, so these are not the few mixtures.
        """
        return self._normaliser(view.sample.features) if self.embedding else view.inputs

    @cached_property
    def neighbours(self) -> tuple[Array, Array, Array]:
        """Some rows' coordinates and labels, and how far the nearest of them agree with the model on each."""
        part, units = self.view.take(self._landmarks), self.dependence.units.numbers[self._landmarks]
        places, labels = self.coordinates(part), part.sample.targets
        return places, labels, agreement(places, part.outputs.predicted, places, labels, units[:, None] == units)


def fair_rows(sample: Sample, rows: Array, most: int, seed: int) -> Array:
    """Keep at most `most` of some rows, so that they stand for all of them without their weights."""
    along = sample.outputs.scores[:, -1]
    return self_weighting(rows, sample.weights, along, most, seed)


def effective_counts(classes: Array, sample: Sample, width: int) -> Array:
    """Count the rows in each class by their weights, so that the counts sum to what all the rows are worth."""
    return np.bincount(classes, information_weights(sample.row_weights), width)


def learnt(function: Callable[..., T]) -> Callable[..., T]:
    """Keep a function's result with the reference that is its first argument, so that no batch computes it again."""

    @wraps(function)
    def kept(reference: Reference, *arguments: Any) -> T:
        if (key := (function, *arguments)) not in reference._learnt:
            reference._learnt[key] = function(reference, *arguments)
        return reference._learnt[key]

    return kept
