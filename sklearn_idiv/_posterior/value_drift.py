"""A regressor's drift: a move of the targets, and a change in their spread."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logit

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.weights import TermSpreads
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.drift import FEATURE_LIMIT, FEATURES, Drift, Prediction, Terms
from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._stats.laplace import Likelihood
from sklearn_idiv._stats.residuals import STRATA, stratum_means
from sklearn_idiv._stats.survey import information_weights
from sklearn_idiv._typing import Array

# A row's spread is at least this share of the typical one, since candidates at the end of the labels' range have none.
LEAST_SPREAD = 0.1
# The typical spread is at least this share of the targets', so that a model without any error has a unit too.
LEAST_UNIT = 1e-9
# The noise is held as its means in this many strata, which narrow towards each tail until they hold one row in 8,000.
NODES = 128
LEVELS = (lambda half: np.r_[half, 1 - half[-2::-1]])(np.linspace(0, 1, NODES // 2 + 1) ** 2 / 2)
# Its shape is learnt in up to this many bins of the expected target, each of at least this many rows.
SHAPES, SHAPE_ROWS = 16, 150
# A standard logistic variable's mean absolute deviation, and its information about its location and its log scale.
LOGISTIC_DEVIATION, LOCATION_INFORMATION, SCALE_INFORMATION = 2 * np.log(2), 1 / 3, (np.pi**2 + 3) / 9
# Log factors are cut off here, far beyond any real drift, so that single precision holds their exponentials.
LARGEST_LOG = 25.0
# A prior that leaves the risk to the labels. The offset and the slope are in standard deviations of the targets.
VAGUE = TermSpreads(errors=2.0, offset=2.0, slope=0.3, feature=0.1, scale=0.1)


@dataclass(frozen=True)
class ValueTerms(Terms):
    """The log size of all errors; then moves, and then changes of the log spread, along the prediction and features."""

    unit: float  # the reference's typical mean absolute deviation of a target from its expected value
    centre: float  # with `width`, the targets' mean and standard deviation
    width: float
    bounds: tuple[float, float]  # of the targets so far, which no expected target passes
    edges: Array  # between the bins of the expected target
    noise: Array  # of shape (bins, NODES), in units of a row's spread
    dispersion: float = 1.0  # how many labels tell as much about the spread as one would with logistic noise

    @classmethod
    def learn(cls, predictive: Predictive, targets: Array, weights: Array) -> Self:
        """Take the units from labelled rows. The noise is logistic until `with_noise` has seen it."""
        centre = np.average(targets, weights=weights)
        width = float(np.sqrt(np.average((targets - centre) ** 2, weights=weights))) or abs(centre) or 1.0
        unit = max(np.average(_moments(predictive)[1], weights=weights), LEAST_UNIT * width)
        noise = logit((LEVELS[1:] + LEVELS[:-1]) / 2)[None] / LOGISTIC_DEVIATION
        return cls(float(unit), float(centre), width, predictive.bounds, np.zeros(0), noise.astype(np.float32))

    def with_noise(self, drift: "ValueDrift", theta: Array, targets: Array, weights: Array) -> Self:
        """Take the shape of the noise from what `theta` leaves of labelled rows' errors, unless it leaves nothing."""
        location, scale = (part[0] for part in drift.moved(theta[None]))
        noise = ((targets - drift.anchor) / self.unit - location) / scale
        if np.average(np.abs(noise), weights=weights) < LEAST_SPREAD:
            return self
        count = int(np.clip(information_weights(weights).sum() // SHAPE_ROWS, 1, SHAPES))
        edges = np.quantile(drift.expected, np.arange(1, count) / count, method="inverted_cdf")
        edges = np.unique(edges[edges < drift.expected.max()])
        bins, sizes = edges.searchsorted(drift.expected), weights * scale  # a wide row's noise counts for more
        shapes = [stratum_means(noise[bins == k], LEVELS, sizes[bins == k]) for k in range(len(edges) + 1)]
        z = LOGISTIC_DEVIATION * noise
        # The sandwich formula (White 1982) for the log scale, against the variance that the logistic density implies.
        pull = np.tanh(z / 2)
        curvature = np.average(z * pull + z**2 * (1 - pull**2) / 2, weights=weights)
        dispersion = SCALE_INFORMATION * np.average((z * pull - 1) ** 2, weights=weights) / curvature**2
        return replace(self, edges=edges, noise=np.array(shapes, np.float32), dispersion=float(max(dispersion, 1)))

    def allowing(self, targets: Array) -> Self:
        """Open each end of the range that some targets have passed, though not beyond 0 unless they passed that too."""
        low, high = self.bounds
        passed = targets.min(initial=low) < low, targets.max(initial=high) > high
        lowest = 0.0 if targets.min(initial=low) >= 0 else -np.inf
        return replace(self, bounds=(lowest if passed[0] else low, np.inf if passed[1] else high))

    def spreads(self, of: TermSpreads) -> Array:
        """Give each term the spread of its kind."""
        return np.repeat([of.errors, of.offset, of.slope, of.feature, of.scale], [1, 2, 1, FEATURES, 2 + FEATURES])

    def grown(self, scale: float) -> Array:
        """Let the moves grow with the square of the scale, since a large drift is mostly one of the level."""
        return self.spreads(TermSpreads(scale, scale**2, scale**2, scale**2, scale))

    def prediction(self, predictive: Predictive, outputs: Outputs) -> Prediction:
        """Give each row's expected error and its spread."""
        expected, spread = _moments(predictive)
        values = np.c_[expected - outputs.predicted, np.maximum(spread, LEAST_SPREAD * self.unit)] / self.unit
        return Prediction(values.clip(-np.exp(2 * LARGEST_LOG), np.exp(2 * LARGEST_LOG)).astype(np.float32))

    def drift(self, prediction: Prediction, outputs: Outputs, features: Array) -> "ValueDrift":
        """Apply the terms to some rows."""
        return ValueDrift(self, prediction.values, outputs.predicted, features)


def _moments(predictive: Predictive) -> tuple[Array, Array]:
    """Give each row's expected target, and its mean absolute deviation."""
    expected = predictive.support @ predictive.mass[0]
    return expected, np.abs(predictive.support - expected[:, None]) @ predictive.mass[0]


@dataclass(frozen=True)
class ValueDrift(Drift):
    """``(y - anchor) / unit = exp(e) * (error + spread * exp(scales @ b) * noise) + moves @ a``, for theta = (e, a, b).

    The labels are weighed by a logistic density, which is nearly as efficient as the normal one where that is right,
    and follows the mean absolute error where it is not.
    """

    terms: ValueTerms
    values: Array
    predicted: Array
    features: Array

    @cached_property
    def expected(self) -> Array:
        """Each row's expected target at theta = 0."""
        return (self.predicted + self.terms.unit * self.values[:, 0].astype(float)).clip(*self.terms.bounds)

    @cached_property
    def anchor(self) -> Array:
        """The prediction, within the targets' range. One beyond it keeps that much of its error under any theta."""
        return self.predicted.clip(*self.terms.bounds)

    @cached_property
    def _error(self) -> Array:
        return ((self.expected - self.anchor) / self.terms.unit).astype(np.float32)

    @cached_property
    def _designs(self) -> tuple[Array, Array]:
        """The moves and the scales, each of shape (terms, rows)."""
        place = ((self.expected - self.terms.centre) / self.terms.width).clip(-FEATURE_LIMIT, FEATURE_LIMIT)
        scales = np.vstack([np.ones(len(place)), place, self.features.T], dtype=np.float32, casting="same_kind")
        return np.vstack([self.values[:, 1], scales]), scales

    def moved(self, theta: Array) -> tuple[Array, Array]:
        """Give each row's location and scale under each theta, in units from the anchor."""
        (moves, scales), size = self._designs, theta[:, :1].clip(-LARGEST_LOG, LARGEST_LOG)
        location, scale = theta[:, 1 : 1 + len(moves)] @ moves, theta[:, 1 + len(moves) :] @ scales
        location += np.exp(size) * self._error
        scale += size
        np.exp(scale.clip(-LARGEST_LOG, LARGEST_LOG, out=scale), out=scale)
        return location, np.multiply(scale, self.values[:, 1], out=scale)

    def likelihood(self, targets: Array, weights: Array) -> Likelihood:
        """Give the logistic likelihood of the rows' targets."""
        errors, weights = (
            (targets - self.anchor) / self.terms.unit,
            information_weights(weights) / self.terms.dispersion,
        )
        moves, scales = self._designs
        # The derivatives of the location and of the log scale by theta. The location's first one depends on theta.
        of_location = np.vstack([self._error, moves, np.zeros_like(scales)], dtype=float)
        of_scale = np.vstack([np.ones(len(errors)), np.zeros_like(moves), scales], dtype=float)
        about_scale = SCALE_INFORMATION * of_scale * weights @ of_scale.T

        def likelihood(theta: Array) -> tuple[Array, Array, Array]:
            location, scale = self.moved(theta)
            scale /= LOGISTIC_DEVIATION
            z, factors = (errors - location) / scale, np.ones(theta.shape)
            pull, factors[:, 0] = np.tanh(z / 2), np.exp(theta[:, 0].clip(-LARGEST_LOG, LARGEST_LOG))
            value = -(np.abs(z) + 2 * np.log1p(np.exp(-np.abs(z))) + np.log(scale)) @ weights
            gradient = factors * (weights * pull / scale @ of_location.T) + weights * (z * pull - 1) @ of_scale.T
            # Fisher's information, adjusted where the errors are far larger than theta allows, to keep steps sound.
            excess = np.maximum(z * pull @ weights / (weights.sum() + TINY), 1)[:, None]
            precisions = weights / scale**2 / (excess - 1 + 1 / LOCATION_INFORMATION)
            about_location = np.array([of_location * one @ of_location.T for one in precisions])
            return (
                value,
                gradient,
                factors[:, None] * factors[..., None] * about_location + excess[..., None] * about_scale,
            )

        return likelihood

    def _targets(self, errors: Array) -> Array:
        targets = np.multiply(errors, self.terms.unit, dtype=float)
        targets += self.anchor
        # Targets that were never negative stay above their least, as logarithms need. Any other cut would lower the
        # errors, since the noise was learnt from targets within the bounds already.
        low = self.terms.bounds[0]
        return np.maximum(targets, low, out=targets) if low >= 0 else targets

    @cached_property
    def _bins(self) -> Array:
        return self.terms.edges.searchsorted(self.expected).astype(np.int32)

    def draw(self, theta: Array, uniforms: Array) -> Array:
        """Draw targets, with the noise that the reference showed at a like target."""
        location, scale = self.moved(theta.astype(np.float32))
        # This undoes `LEVELS`.
        side = uniforms - np.float32(1 / 2)
        nodes = NODES / 2 * (1 + np.copysign(1 - np.sqrt(1 - 2 * np.abs(side)), side))
        scale *= self.terms.noise.ravel().take(np.minimum(nodes.astype(np.int32), NODES - 1) + NODES * self._bins)
        return self._targets(np.add(location, scale, out=location))

    def predictive(self, theta: Array) -> Predictive:
        """Give a few candidate targets for each row."""
        location, scale = self.moved(theta[None].astype(np.float32))
        nodes = np.array([stratum_means(noise, STRATA, np.diff(LEVELS)) for noise in self.terms.noise])
        support = self._targets(location + scale * nodes.T[:, self._bins])
        return Predictive(support.T, np.diff(STRATA)[None])

    def row_errors(self) -> Array:
        """Give about each row's expected absolute error, in units."""
        return np.hypot(self.values[:, 0], self.values[:, 1], dtype=float)

    def sensitivity(self, weights: Array) -> Array:
        """Only the first term moves the risk in proportion. The moves raise it to either side."""
        return np.eye(1 + sum(map(len, self._designs)))[0]

    def centring(self, covariances: Array) -> Array:
        """Give no mean: a move to either side really does raise the errors."""
        return np.zeros(len(covariances))

    def vague_prior(self) -> tuple[float, Array]:
        """Let the targets move by as much as they vary.

        The mean tilts it towards large errors, by the Cornish-Fisher term of a gamma variable's logarithm. A scale's
        likelihood is skewed that way, which a normal at its mode would miss.
        """
        ratio = self.terms.width / self.terms.unit
        spreads = self.terms.spreads(replace(VAGUE, offset=VAGUE.offset * ratio, slope=VAGUE.slope * ratio))
        spreads[1] = 1.0  # the move in proportion to a row's own spread
        return VAGUE.errors**2 * 2 / 3, spreads
