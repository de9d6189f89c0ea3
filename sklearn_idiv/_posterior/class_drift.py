"""A classifier's drift: a multinomial regression on top of the predictive distribution's logits."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._model.losses import Loss
from sklearn_idiv._posterior.drift import (
    SCALES,
    WIDEST,
    Drift,
    Likelihood,
    Posterior,
    equal_bins,
    laplace,
    prior_spreads,
)
from sklearn_idiv._stats.arrays import TINY, empty_table, pick, softmax, take
from sklearn_idiv._typing import Array

# The prior spreads of the terms, against that of a class's offset, and the factor on the size that the risk's
# interval implies. `benchmarks/fitting/drift.py` fits them by the marginal likelihood of real batches.
SLOPE, ERRORS, LOCAL, SIZE = 0.37, 0.27, 0.51, 1.35
# The slope decides ROC AUC, and strays even where the risk holds. This much more spread keeps that interval's level.
SLOPE_FLOOR = 0.18
# The same for the slope of a feature, of which there are many.
FEATURE = 0.45
# No class is ruled out by more than this, so that labels can bring it back.
LEAST_PROBA = 1e-5
# Each predicted class has its own groups if the classes are this few, and this many classes have an offset.
FEW_CLASSES, MAX_OFFSETS = 12, 128


@dataclass(frozen=True)
class ClassDrift(Drift):
    """The terms are an offset for each class, a slope of the logits, the odds of an error, and those in each group.

    The last `unknown` classes are ones that only the labels have shown.
    """

    unknown: int = 0
    features: Array | None = None  # standardised; each gets a slope for every class, if the classes are few

    @cached_property
    def groups(self) -> Array:
        """Rows with the same prediction and a like chance of an error."""
        mass, predicted = self.predictive.mass, self.outputs.predicted
        wrong = (1 - pick(mass, predicted)).clip(LEAST_PROBA, 1 - LEAST_PROBA)
        return equal_bins(wrong, np.sqrt(wrong * (1 - wrong)), predicted * (mass.shape[1] <= FEW_CLASSES))

    @cached_property
    def _free(self) -> Array:
        """The classes that have an offset."""
        shares = self.predictive.mass.mean(axis=0)
        shares[len(shares) - self.unknown :] = 1
        return np.sort(np.argsort(-shares, kind="stable")[:MAX_OFFSETS])

    @cached_property
    def _design(self) -> Array:
        """What each class's logit gets a term for: a constant, and any features."""
        ones = np.ones((len(self.outputs), 1), np.float32)
        return ones if self.features is None or len(self._free) > FEW_CLASSES else np.c_[ones, self.features]

    @property
    def _count(self) -> int:
        return self._design.shape[1] * len(self._free)

    @cached_property
    def _spreads(self) -> Array:
        # Two classes have one offset between them, which each of these makes half of.
        by_class = np.repeat(np.r_[1, np.full(self._design.shape[1] - 1, FEATURE)], len(self._free)) / np.sqrt(2)
        return np.r_[by_class, SLOPE, ERRORS, np.full(self.groups.max() + 1, LOCAL)]

    def _terms(self, rows: Array) -> tuple[Array, Array]:
        """Give the logits, and which classes would be errors."""
        mass = take(self.predictive.mass, rows)
        wrong = np.not_equal(self.outputs.predicted[rows, None], np.arange(mass.shape[1]), np.empty_like(mass, bool))
        return np.log(mass.clip(LEAST_PROBA)), wrong

    def _change(self, drifts: Array, rows: Array) -> Array:
        (logits, wrong), count = self._terms(rows), self._count
        offsets = np.zeros((*drifts.shape[:-1], self._design.shape[1], logits.shape[1]))
        offsets[..., self._free] = drifts[..., :count].reshape(*offsets.shape[:-1], -1)
        odds = drifts[..., count + 1, None] + drifts[..., count + 2 + self.groups[rows]]
        change = empty_table((*odds.shape, logits.shape[1]))
        change[:] = offsets if self._design.shape[1] == 1 else self._design[rows] @ offsets
        term = np.empty_like(change)
        change += np.multiply(drifts[..., count, None, None], logits, out=term)
        change += np.multiply(odds[..., None], wrong, out=term)
        return change

    def _project(self, table: Array, rows: Array) -> Array:
        """Give the derivative of ``sum(table * change)`` by each term."""
        logits, wrong = self._terms(rows)
        errors = np.bincount(self.groups[rows], np.sum(table * wrong, axis=1), self.groups.max() + 1)
        return np.r_[
            (self._design[rows].T @ table[:, self._free]).ravel(), np.sum(table * logits), errors.sum(), errors
        ]

    def effects(self, loss: Loss) -> Array:
        """Give the derivative of the risk by each term."""
        mass, table = self.predictive.mass, loss.table(self.outputs, self.predictive.support)
        centred = table - np.einsum("ij,ij->i", table, mass)[:, None]
        return self._project(mass * centred, np.arange(len(mass))) / len(mass)

    def size(self, loss: Loss, spread: float) -> float:
        """Give the size of the drift under which the risk has this standard deviation."""
        return float(SIZE * spread / (np.linalg.norm(self.effects(loss) * self._spreads) + TINY))

    def likelihood(self, rows: Array, targets: Array, weights: Array) -> Likelihood:
        """Give the likelihood of these rows' classes."""
        (logits, wrong), count = self._terms(rows), self._count
        seen = targets[:, None] == np.arange(logits.shape[1])
        member = np.c_[np.ones(len(rows)), self.groups[rows, None] == np.arange(self.groups.max() + 1)]

        design, classes = np.asfortranarray(self._design[rows], float), np.arange(count) % len(self._free)
        same_class = classes[:, None] == classes

        def per_term(table: Array) -> Array:
            return (design.T[:, None] * table.T[self._free]).reshape(count, len(rows)).T

        def likelihood(drift: Array) -> tuple[float, Array, Array]:
            proba = softmax(logits + self._change(drift, rows))
            weighted = weights[:, None] * proba
            slope, error = (term - np.sum(proba * term, axis=1, keepdims=True) for term in (logits, wrong))
            free, information = per_term(weighted), np.zeros((len(drift), len(drift)))
            information[:count, :count] = np.repeat(design.T @ free, len(self._free), axis=0) * same_class
            information[:count, :count] -= free.T @ per_term(proba)
            information[count + 1 :, :count] = member.T @ per_term(weighted * error)
            information[count + 1 :, count + 1 :] = member.T * np.sum(weighted * error**2, axis=1) @ member
            information[:count, count + 1 :] = information[count + 1 :, :count].T
            information[count] = information[:, count] = self._project(weighted * slope, rows)
            gradient = self._project(weights[:, None] * seen - weighted, rows)
            return float(weights @ np.log(pick(proba, targets))), gradient, information

        return likelihood

    def sharpening(self, rows: Array) -> Array:
        """Give the drift that raises the slope by 1, with offsets that keep these rows' class shares."""
        count, drift = self._count, np.zeros(len(self._spreads))
        information = self.likelihood(rows, self.outputs.predicted[rows], np.ones(len(rows)))(drift)[2]
        drift[:count] = -np.linalg.solve(information[:count, :count] + 1e-6 * np.eye(count), information[:count, count])
        drift[count] = 1
        return drift

    def update(self, size: float, rows: Array, targets: Array, weights: Array) -> list[Posterior]:
        """Give the posterior of all terms as one block."""
        spreads, count = prior_spreads(size, self._spreads), len(self._free)
        spreads[:-1, self._count] = np.hypot(spreads[:-1, self._count], SCALES * SLOPE_FLOOR)
        spreads[:, count - min(self.unknown, count) : count] = WIDEST
        return [laplace(self.likelihood(rows, targets, weights), spreads)]

    def moved(self, predictive: Predictive, drifts: Array, rows: Array) -> Predictive:
        """Tilt the probabilities. Rows of no known class keep their part of the errors."""
        logits = self._change(drifts, rows)
        logits += np.log(predictive.mass.clip(LEAST_PROBA))
        mass = softmax(logits.reshape(-1, logits.shape[-1])).reshape(logits.shape)
        if drifts.ndim > 1 or not np.any(predictive.novel):
            return replace(predictive, mass=mass, novel=0.0)
        before, after = (1 - pick(table, self.outputs.predicted[rows]) for table in (predictive.mass, mass))
        return replace(predictive, mass=mass, novel=after * (predictive.novel / (before + TINY)).clip(0, 1))
