"""The one posterior: a mixture of normals over the explanation and the drift, given a batch's state."""

from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from sklearn_idiv._explain.weights import SCALE_WEIGHTS, SCALES
from sklearn_idiv._inputs.labels import encode
from sklearn_idiv._model.losses import Loss
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.baseline import Baseline
from sklearn_idiv._posterior.drift import Drift, Terms
from sklearn_idiv._posterior.labelled import LabelledSample
from sklearn_idiv._posterior.sampling import Labels
from sklearn_idiv._posterior.state import State
from sklearn_idiv._posterior.value_drift import ValueTerms
from sklearn_idiv._stats.arrays import TINY, draw
from sklearn_idiv._stats.laplace import Likelihood, Normals, laplace, square_roots
from sklearn_idiv._typing import Array

# The prior odds that the fitted sizes are simply wrong, so that labels can overrule them quickly.
VAGUE_WEIGHT = 0.005
# Theta is fitted to at most this many labelled rows times candidates. Every label still counts in its own row.
FITTED_CELLS = 20_000
# Rows enough to centre the prior.
CENTRING_ROWS = 300


@dataclass(frozen=True)
class Mixture:
    """Normal distributions of theta, each under one of a state's predictions. Arrays have an entry for each."""

    log_weights: Array
    predictions: Array
    credits: Array  # of shape (components, hypotheses): whose weight each component holds
    vague: Array  # whether its prior left the risk to the labels
    normals: Normals

    def draw(self, count: int, seed: int, *, vague: bool = False) -> tuple[Array, Array]:
        """Draw predictions and thetas, from all components or from the `vague` ones. `count` is a power of 2.

        Sobol's points keep a few hundred draws steady.
        """
        points = qmc.Sobol(1 + self.normals.means.shape[1], seed=seed).random(count).clip(1e-9, 1 - 1e-9)
        weights = softmax(np.where(self.vague | (not vague), self.log_weights, -np.inf))
        chosen = np.cumsum(weights)[:-1].searchsorted(points[:, 0])
        moves = np.einsum("dij,dj->di", self.normals.roots[chosen], ndtri(points[:, 1:]))
        return self.predictions[chosen], self.normals.means[chosen] + moves


@dataclass(frozen=True, eq=False)
class Posterior:
    """What follows from a batch's state. It is never saved."""

    state: State
    baseline: Baseline
    model_loss: Loss  # over the model's own classes

    @cached_property
    def loss(self) -> Loss:
        """The loss, with a further class for each label that the model does not know."""
        classes, state = self.model_loss.classes, self.state
        values = [one.values for one in (state.labels, state.waiting) if len(one)]
        if classes is None or not values:
            return self.model_loss
        labels = np.concatenate(values)
        if not len(extra := np.unique(labels[encode(labels, classes) < 0])):
            return self.model_loss
        if self.model_loss.name == "brier" and len(classes) == 2:
            raise ValueError(f"The Brier score of two classes is not defined for the label {extra.tolist()[0]!r}.")
        return Loss(self.model_loss.rule, np.concatenate([classes, extra]))

    def widened(self, outputs: Outputs) -> Outputs:
        """Give some of the model's outputs a column for each of those further classes."""
        classes = self.loss.classes
        return outputs if classes is None else outputs.widen(np.arange(outputs.scores.shape[1]), len(classes))

    def targets(self, labels: Labels) -> Array:
        """Give some labels as class positions, or as numbers."""
        return labels.values if self.loss.classes is None else encode(labels.values, self.loss.classes)

    @cached_property
    def labelled(self) -> LabelledSample:
        """The labelled rows, each weighted for the part of the batch that it stands for."""
        labels, state = self.state.labels, self.state
        weights = labels.design_weights(len(state)) * state.row_weights[labels.rows]
        return LabelledSample(self.widened(state.outputs.take(labels.rows)), self.targets(labels), weights, len(labels))

    @cached_property
    def open_rows(self) -> Array:
        """The rows with no label that counts."""
        return np.delete(np.arange(len(self.state)), self.state.labels.rows)

    @cached_property
    def _terms(self) -> Terms:
        terms, state = self.baseline.terms, self.state
        if not isinstance(terms, ValueTerms):
            return terms
        earlier = np.zeros(0) if state.forecast is None else state.forecast.extremes
        return terms.allowing(np.r_[state.labels.values, earlier])

    def drift(self, prediction: int, rows: Array | slice) -> Drift:
        """Give the distribution of some rows' targets under one of the predictions."""
        state = self.state
        return self._terms.drift(
            state.predictions[prediction].take(rows), state.outputs.take(rows), state.features[rows]
        )

    def likelihood(self, prediction: int) -> Likelihood:
        """Give the likelihood of the labels under one of the predictions."""
        labelled, most = self.labelled, FITTED_CELLS // self.state.predictions[0].values.shape[1]
        used = draw(np.arange(len(labelled)), most, self.state.seed)
        drift = self.drift(prediction, self.state.labels.rows[used])
        return drift.likelihood(labelled.targets[used], labelled.row_weights[used] + TINY)

    def vague_prior(self, prediction: int) -> tuple[Array, Array]:
        """Give the mean and the covariance of a prior that leaves the risk to the labels."""
        mean, spreads = self.drift(prediction, self.state.labels.rows[:FITTED_CELLS]).vague_prior()
        return self.baseline.mean + mean * np.eye(len(spreads))[0], self.baseline.covariance + np.diag(spreads**2)

    @cached_property
    def prior(self) -> Mixture:
        """The mixture before the batch's own labels. Its vague components matter only once some have come."""
        state, baseline, forecast = self.state, self.baseline, self.state.forecast
        first, own = np.eye(len(baseline.mean))[0], np.diag([one.weight for one in state.hypotheses])
        unseen = 1.0 if forecast is None else forecast.unseen
        start = baseline.mean if forecast is None else forecast.mean
        parts: list[tuple[Array, int, Array, Array]] = []  # of credits, prediction, mean and covariance
        shapes = baseline.shape * np.array([baseline.terms.grown(scale) for scale in SCALES])[:, None]
        rows = slice(None, None, -(-len(state) // CENTRING_ROWS))
        drifts = [self.drift(place, rows) for place in range(len(state.predictions))]

        def add(credits: Array, place: int, means: Array, covariances: Array, fixed: Array | float) -> None:
            means = means + np.outer(drifts[place].centring(covariances), first)
            parts.extend(zip(np.outer(SCALE_WEIGHTS, credits), repeat(place), means, covariances + fixed))

        for one, credits in zip(state.hypotheses, own * unseen, strict=True):
            covariances = one.size**2 * shapes @ shapes.swapaxes(1, 2) + one.noise**2 * np.diag(first)
            add(credits, one.prediction, start + np.outer(SCALES * one.mean, first), covariances, baseline.covariance)
        if forecast is not None:
            add((1 - unseen) * own.diagonal(), 0, forecast.mean, SCALES[:, None, None] ** 2 * forecast.covariance, 0.0)
        parts = [part for part in parts if part[0].sum() > VAGUE_WEIGHT**2]
        fitted, predictions = len(parts), np.array([one.prediction for one in state.hypotheses])
        for place in np.unique(predictions).tolist() if len(state.labels) else ():
            parts.append((VAGUE_WEIGHT * (predictions == place) @ own, place, *self.vague_prior(place)))
        credits, places, means, covariances = map(np.array, zip(*parts, strict=True))
        totals, vague = credits.sum(axis=1), np.arange(len(parts)) >= fitted
        # Draws that follow each other then have like risks, which steadies their quantiles.
        order = np.argsort(credits @ [one.rise for one in state.hypotheses] / totals, kind="stable")
        normals = Normals(means[order], square_roots(covariances[order]))
        return Mixture(np.log(totals)[order], places[order], (credits / totals[:, None])[order], vague[order], normals)

    @cached_property
    def mixture(self) -> Mixture:
        """The mixture given the labels, which also weigh each component by how well it predicted them."""
        prior = self.prior
        if not len(self.state.labels):
            return prior
        log_weights, means, roots = prior.log_weights.copy(), prior.normals.means.copy(), prior.normals.roots.copy()
        for place in np.unique(prior.predictions).tolist():
            own = prior.predictions == place
            found, evidence = laplace(self.likelihood(place), Normals(means[own], roots[own]))
            means[own], roots[own], log_weights[own] = found.means, found.roots, log_weights[own] + evidence
        return Mixture(log_weights, prior.predictions, prior.credits, prior.vague, Normals(means, roots))

    def hypothesis_weights(self) -> dict[str, float]:
        """Give each hypothesis's weight, given the labels."""
        weights = softmax(self.mixture.log_weights) @ self.mixture.credits
        return {one.name: float(weight) for one, weight in zip(self.state.hypotheses, weights, strict=True)}
