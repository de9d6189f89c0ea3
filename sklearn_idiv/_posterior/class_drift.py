"""A classifier's drift: a multinomial regression on top of an explanation's log odds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import helmert
from scipy.special import logit

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.weights import TermSpreads
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.drift import FEATURES, Drift, Prediction, Terms
from sklearn_idiv._stats.arrays import TINY, pick
from sklearn_idiv._stats.laplace import Likelihood
from sklearn_idiv._stats.survey import GOLDEN, information_weights
from sklearn_idiv._typing import Array

# Up to this many classes, each is a candidate in every row and has an offset. Beyond, a row keeps its likeliest ones.
FEW_CLASSES = 12
# Up to this many classes, a feature has a slope for each. Beyond, it has one, on the odds of an error.
SLOPED_CLASSES = 3
# Single precision holds the exponential of a log odds up to about 88.
LARGEST_LOG_ODDS = 60.0
# A prior that leaves the risk to the labels. With this spread around even odds, n labels without an error bound the
# error rate about as Clopper and Pearson's interval does.
VAGUE = TermSpreads(errors=2.5, offset=0.5, slope=0.4, feature=0.1)


@dataclass(frozen=True)
class ClassTerms(Terms):
    """The odds of an error, a slope on the log odds, the classes' offsets and the features' slopes, in that order."""

    classes: int
    least: float  # no row's chance of an error, or of being right, is smaller: the reference could not show it

    @cached_property
    def contrasts(self) -> Array:
        """For each class, its part in each offset. One unit of any offset moves two classes' log odds by about 1."""
        few = self.classes <= FEW_CLASSES
        return (helmert(self.classes).T / np.sqrt(2) if few else np.zeros((self.classes, 0))).astype(np.float32)

    @property
    def sloped(self) -> int:
        """The number of classes' offsets that each feature has a slope on, or 0 if its slope is on the errors."""
        return self.contrasts.shape[1] * (self.classes <= SLOPED_CLASSES)

    def spreads(self, of: TermSpreads) -> Array:
        """Give each term the spread of its kind."""
        counts = 1, 1, self.contrasts.shape[1], FEATURES * max(self.sloped, 1)
        return np.repeat([of.errors, of.slope, of.offset, of.feature], counts)

    def grown(self, scale: float) -> Array:
        """Let every term grow alike."""
        return self.spreads(TermSpreads(scale, scale, scale, scale))

    def prediction(self, predictive: Predictive, outputs: Outputs) -> Prediction:
        """Give the log odds of each class that was not predicted or, among many, of the likeliest few."""
        right = pick(predictive.mass, outputs.predicted)[:, None]
        if self.classes <= FEW_CLASSES:
            candidates = None
            mass = np.take_along_axis(predictive.mass, self.others(outputs.predicted), axis=1) * (self.classes > 1)
        else:
            candidates, mass = _likeliest(predictive.mass, outputs.predicted)
        log_odds = np.log((mass + self.least / mass.shape[1]) / (right + self.least))
        novel = predictive.novel / (mass.sum(axis=1) + self.least) if np.any(predictive.novel) else None
        return Prediction(log_odds.astype(np.float16), candidates, novel if novel is None else novel.astype(np.float16))

    def others(self, predicted: Array) -> Array:
        """List the classes that were not predicted."""
        return (predicted[:, None] + np.arange(1, max(self.classes, 2))) % self.classes

    def drift(self, prediction: Prediction, outputs: Outputs, features: Array) -> "ClassDrift":
        """Apply the terms to some rows."""
        candidates = self.others(outputs.predicted) if prediction.candidates is None else prediction.candidates
        return ClassDrift(self, prediction.values.T.astype(np.float32), candidates.T, outputs.predicted, features)


def _likeliest(proba: Array, predicted: Array) -> tuple[Array, Array]:
    """Give each row's likeliest wrong classes and their chances. The last is drawn from the rest, and has their sum."""
    rows, rest = np.arange(len(proba))[:, None], np.array(proba, np.float32, order="C")
    rest[rows[:, 0], predicted] = -1
    top = np.argpartition(rest, 2 - FEW_CLASSES, axis=1)[:, 2 - FEW_CLASSES :]
    mass = rest[rows, top]
    rest += np.finfo(np.float32).tiny
    rest[rows, top] = rest[rows[:, 0], predicted] = 0
    totals = np.cumsum(rest, axis=1, out=rest)
    drawn = np.argmax(totals > totals[:, -1:] * (GOLDEN * (1 + rows) % 0.999), axis=1)
    return np.c_[top, drawn].astype(np.min_scalar_type(proba.shape[1])), np.c_[mass, totals[:, -1]]


@dataclass(frozen=True)
class ClassDrift(Drift):
    """``log P(candidate) / P(predicted) = log_odds + design @ theta``. Tables have shape (candidates, rows)."""

    terms: ClassTerms
    log_odds: Array
    candidates: Array
    predicted: Array
    features: Array

    @cached_property
    def design(self) -> Array:
        """What one unit of each term adds to the log odds, with shape (terms, candidates, rows)."""
        contrasts, ones = self.terms.contrasts.T, np.ones((1, *self.log_odds.shape), np.float32)
        offsets = contrasts[:, self.candidates] - contrasts[:, None, self.predicted]
        slopes = self.features.T.astype(np.float32)[:, None, None] * (offsets if self.terms.sloped else ones)
        return np.concatenate([ones, self.log_odds[None], offsets, slopes.reshape(-1, *ones.shape[1:])])

    def _log_odds(self, theta: Array) -> Array:
        moved = (theta @ self.design.reshape(len(self.design), -1)).reshape(len(theta), *self.log_odds.shape)
        moved += self.log_odds
        return np.minimum(moved, LARGEST_LOG_ODDS, out=moved)

    def _seen(self, targets: Array) -> Array:
        """Mark each row's target among its candidates. A class that the model does not know is any one of them."""
        seen = (self.candidates == targets) & (targets != self.predicted)
        seen[-1] |= (targets != self.predicted) & ~seen.any(axis=0)  # the last candidate stands for the rest
        return np.where(targets >= self.terms.classes, 1 / len(seen), seen)

    def likelihood(self, targets: Array, weights: Array) -> Likelihood:
        """Give the multinomial likelihood of the rows' classes."""
        seen, design, odds = self._seen(targets), self.design.astype(float), np.exp(self.log_odds, dtype=float)
        residuals = seen - odds / (1 + odds.sum(axis=0))
        weights, flat = information_weights(weights, np.sum(residuals**2, axis=0)), design.reshape(len(design), -1)

        def likelihood(theta: Array) -> tuple[Array, Array, Array]:
            log_odds = self._log_odds(theta)
            odds = np.exp(log_odds)
            total = 1 + odds.sum(axis=1)
            proba = odds / total[:, None]
            value = (np.sum(seen * log_odds, axis=1) - np.log(total)) @ weights
            gradient = (weights * (seen - proba)).reshape(len(theta), -1) @ flat.T
            # The information is the covariance of the design under the probabilities, summed over the rows.
            means = (np.einsum("tcn,pcn->ptn", design, one[None])[0] for one in proba)
            information = [
                flat * (weights * one).ravel() @ flat.T - mean * weights @ mean.T
                for one, mean in zip(proba, means, strict=True)
            ]
            return value, gradient, np.array(information)

        return likelihood

    def draw(self, theta: Array, uniforms: Array) -> Array:
        """Draw classes. The candidates take the lowest of the uniform numbers, in turn."""
        below = self._log_odds(theta.astype(np.float32))
        np.exp(below, out=below)
        for place in range(1, len(self.candidates)):
            below[:, place] += below[:, place - 1]
        level, kind = uniforms * (1 + below[:, -1]), np.min_scalar_type(2 * self.terms.classes)
        # From the predicted class, step back to each candidate whose running sum is above the level. Steps wrap around.
        classes = np.vstack([self.candidates, self.predicted]).astype(kind)
        targets = np.tile(classes[-1], (len(theta), 1))
        for place, step in enumerate(classes[:-1] - classes[1:]):
            targets += (level < below[:, place]) * step
        return targets

    def predictive(self, theta: Array) -> Predictive:
        """Give the probabilities of the predicted class and of the candidates."""
        odds = np.vstack([np.ones(len(self.predicted)), np.exp(self._log_odds(theta[None].astype(np.float32))[0])])
        return Predictive(np.vstack([self.predicted, self.candidates]).T, (odds / odds.sum(axis=0)).T)

    def row_errors(self) -> Array:
        """Give each row's chance of an error."""
        odds = np.exp(self.log_odds, dtype=float).sum(axis=0)
        return odds / (1 + odds)

    def sensitivity(self, weights: Array) -> Array:
        """Give the derivative of the error rate's log odds."""
        odds, risk = np.exp(self.log_odds), np.average(self.row_errors(), weights=weights)
        slopes = odds / (1 + odds.sum(axis=0)) ** 2 * (weights / weights.sum())
        return np.tensordot(self.design, slopes) / (risk * (1 - risk) + TINY)

    def centring(self, covariances: Array) -> Array:
        """Offset the errors that noise in the rows' log odds adds, since a small chance is convex in its log odds.

        To second order that is half of ``trace(curvature @ covariance)``. It is damped as in MacKay (1992).
        """
        variances = np.tensordot(covariances, self._curvature)
        return -variances / 2 / np.sqrt(1 + np.pi / 8 * np.abs(variances))

    @cached_property
    def _curvature(self) -> Array:
        """The second derivative of the error rate by theta, over its first derivative by the first term."""
        odds = np.exp(self.log_odds, dtype=float)
        wrong, shares = self.row_errors(), odds / odds.sum(axis=0)
        weights = wrong * (1 - wrong) / (wrong @ (1 - wrong) + TINY)
        # What moves all rows alike moves the risk to either side, and is no noise.
        design = self.design - np.tensordot(self.design, shares * weights)[:, None, None]
        flat, means = design.reshape(len(design), -1), np.sum(design * shares, axis=1)
        return flat * (shares * weights).ravel() @ flat.T - means * (2 * wrong * weights) @ means.T

    def vague_prior(self) -> tuple[float, Array]:
        """Centre the prior on an error rate of about a half."""
        return -float(logit(self.row_errors().mean())), self.terms.spreads(VAGUE)
