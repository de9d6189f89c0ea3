"""The drift: how some rows' targets depart from what an explanation predicts, as a few numbers called theta.

The first term of theta always raises the errors of every row: their odds for a classifier, their size for a regressor.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.weights import TermSpreads
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._stats.laplace import Likelihood
from sklearn_idiv._typing import Array

# The drift has a slope on each of this many features, whose standardised values are cut off at this size.
FEATURES, FEATURE_LIMIT = 8, 4.0


@dataclass(frozen=True)
class Prediction:
    """What one explanation predicts for each row without labels, in the narrow form that is saved.

    For a classifier, `values` holds the log odds of each of the row's `candidates` against its predicted class. For a
    regressor it holds the expected error and the mean absolute deviation from that, in the reference's typical unit.
    """

    values: Array
    candidates: Array | None = None
    novel: Array | None = None  # the share of each row's errors that belong to no known class

    def take(self, rows: Array | slice) -> Self:
        """Select rows by position."""
        optional = (None if part is None else part[rows] for part in (self.candidates, self.novel))
        return type(self)(self.values[rows], *optional)


class Drift(ABC):
    """The distribution of some rows' targets, as a function of theta. Arguments called `theta` hold one a row."""

    @abstractmethod
    def likelihood(self, targets: Array, weights: Array) -> Likelihood:
        """Give the weighted likelihood of the rows' targets."""

    @abstractmethod
    def draw(self, theta: Array, uniforms: Array) -> Array:
        """Turn uniform numbers of shape (thetas, rows) into targets of that shape."""

    @abstractmethod
    def predictive(self, theta: Array) -> Predictive:
        """Give the rows' distribution under a single theta."""

    @abstractmethod
    def row_errors(self) -> Array:
        """Give about what each row's default loss is expected to be at theta = 0, in any unit."""

    @abstractmethod
    def sensitivity(self, weights: Array) -> Array:
        """Give the derivative by theta of the risk's log odds or, for a regressor, of its logarithm."""

    @abstractmethod
    def centring(self, covariances: Array) -> Array:
        """Give the first term the mean with which drifts of these covariances leave the typical risk as it is."""

    @abstractmethod
    def vague_prior(self) -> tuple[float, Array]:
        """Give the mean of the first term and the spread of each, for a prior that leaves the risk to the labels."""


class Terms(ABC):
    """What the reference fixes about the drift's terms, so that theta means the same in every batch."""

    @abstractmethod
    def spreads(self, of: TermSpreads) -> Array:
        """Give each term the spread of its kind."""

    @abstractmethod
    def grown(self, scale: float) -> Array:
        """Give the factor on each term's spread, in a drift that is `scale` times the usual size."""

    @abstractmethod
    def prediction(self, predictive: Predictive, outputs: Outputs) -> Prediction:
        """Narrow an explanation's predictive distribution."""

    @abstractmethod
    def drift(self, prediction: Prediction, outputs: Outputs, features: Array) -> Drift:
        """Apply the terms to some rows."""
