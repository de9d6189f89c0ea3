"""The facts about one batch, from which every figure follows. Nothing else about a batch's targets is saved."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.drift import Prediction
from sklearn_idiv._posterior.sampling import Labels
from sklearn_idiv._typing import Array


@dataclass(frozen=True)
class Hypothesis:
    """One explanation's part in the prior. Changes of the risk are in its log odds or, for a regressor, its log."""

    name: str
    weight: float
    prediction: int  # its place among the state's
    rise: float  # the change in risk that it claims beyond the calibrated outputs'
    spread: float  # how far the risk may stray from that
    size: float  # of the drift that is expected under it
    mean: float  # of that drift's first term
    noise: float  # a further spread of that term, from dependent rows and from what the explanation had to estimate


@dataclass(frozen=True)
class Forecast:
    """What the labels of earlier batches say about this one's theta, as a drift from the calibrated outputs."""

    mean: Array
    covariance: Array
    unseen: float  # the chance that something has happened which no earlier batch speaks for
    extremes: Array  # a regressor's least and greatest earlier target
    batches: int


@dataclass(frozen=True, eq=False)
class State:
    """A batch's outputs, what was predicted of its targets without their labels, and the labels that have come."""

    outputs: Outputs
    weights: Array | None  # the user's
    features: Array
    predictions: list[Prediction]  # the first is the calibrated outputs'
    hypotheses: list[Hypothesis]
    seed: int
    labels: Labels = field(default_factory=Labels.none)
    waiting: Labels = field(default_factory=Labels.none)  # labels that may have come by their outcome
    forecast: Forecast | None = None

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def row_weights(self) -> Array:
        """Each row's weight, which is 1 if the user gave none."""
        return np.broadcast_to(1.0, len(self)) if self.weights is None else self.weights

    @property
    def rise(self) -> float:
        """The change in risk that the hypotheses claim together."""
        return sum(one.weight * one.rise for one in self.hypotheses)

    @property
    def rise_spread(self) -> float:
        """How far the risk may stray from that claim."""
        return sum(one.weight * (one.spread**2 + (one.rise - self.rise) ** 2) for one in self.hypotheses) ** 0.5

    def take(self, rows: Array) -> Self:
        """Select some rows of a batch that has no labels."""
        return replace(
            self,
            outputs=self.outputs.take(rows),
            weights=None if self.weights is None else self.weights[rows],
            features=self.features[rows],
            predictions=[one.take(rows) for one in self.predictions],
        )
