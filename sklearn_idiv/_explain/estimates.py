"""From an explanation's predictive distribution to its risk under one loss, with the sampling error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_idiv._explain.explanation import Explanation
from sklearn_idiv._explain.importance import Source
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.reference import Reference
from sklearn_idiv._explain.view import View
from sklearn_idiv._model.losses import Loss, resolve_loss
from sklearn_idiv._model.skill import lack_of_skill
from sklearn_idiv._stats.arrays import TINY, column_means
from sklearn_idiv._stats.residuals import PRIOR_ROWS
from sklearn_idiv._stats.significance import between_group_variance, effective_rows
from sklearn_idiv._stats.survey import information_weights
from sklearn_idiv._typing import Array


@dataclass(frozen=True)
class Estimate:
    """What one explanation makes of the batch's risk."""

    risk: float
    error: float  # the standard error of `risk` that comes from the sizes of the reference and of the batch
    spread: float  # the standard deviation of one row's loss, given the row


@dataclass(frozen=True)
class ReferenceLosses:
    """The reference's losses, and their residuals: what was lost less what was expected."""

    source: Source
    loss: Loss

    @property
    def reference(self) -> Reference:
        """What was learnt from the rows."""
        return self.source.reference

    @cached_property
    def losses(self) -> Array:
        """Every reference row's loss."""
        return self.loss(self.source.sample.outputs, self.source.sample.targets)

    @cached_property
    def risk(self) -> float:
        """The weighted mean loss."""
        return float(np.average(self.losses, weights=self.source.sample.weights))

    @cached_property
    def variance(self) -> float:
        """The variance of a row's loss."""
        return float(np.average((self.losses - self.risk) ** 2, weights=self.source.sample.weights))

    @cached_property
    def _default(self) -> "ReferenceLosses | None":
        """None if it is this very one, which would otherwise keep itself and its large arrays alive."""
        rule = resolve_loss("auto", regression=self.reference.regression)
        return None if self.loss.rule == rule else ReferenceLosses(self.source, Loss(rule, self.loss.classes))

    @property
    def default(self) -> "ReferenceLosses":
        """The same under the default loss."""
        return self._default or self

    @cached_property
    def relative_risk(self) -> float:
        """Under the default loss, the risk over that of the best constant answer."""
        reference, targets = self.reference, self.reference.labelled.sample.targets[self.reference.fair_rows]
        guessing = np.abs(targets - np.median(targets)).mean() if reference.regression else 1 - reference.shares.max()
        return float(self.risk / guessing) if self.risk < 2 * guessing else 2.0

    @cached_property
    def labelled(self) -> Array:
        """The losses of `Reference.labelled`."""
        return self.losses[self.reference.labelled_rows]

    @cached_property
    def _unsampled(self) -> float:
        """What the other rows add to the risk of those."""
        return self.risk - float(np.average(self.labelled, weights=self.reference.labelled.sample.weights))

    @cached_property
    def _typical(self) -> tuple[Array, Array]:
        labelled = self.reference.labelled
        return self.reference.typical(labelled).moments(self.loss, labelled.outputs)

    @cached_property
    def _calibrated(self) -> tuple[Array, Array]:
        labelled = self.reference.labelled
        expected = self.reference.calibrated(labelled).expected(self.loss, labelled.outputs)
        return expected, self._correction(expected, np.ones(len(expected)))

    @cached_property
    def _tails(self) -> float:
        """The factor by which real losses vary more than a regressor's few candidates do."""
        losses, expected, variance = (values[self.reference.fair_rows] for values in (self.labelled, *self._typical))
        return max(float(np.var(losses - expected) / (variance.mean() + TINY)), 1.0) if variance.any() else 1.0

    @cached_property
    def _period_variance(self) -> float:
        """The variance of a new period's or site's residual, as the reference's own periods or sites show it."""
        if (groups := self.reference.labelled.sample.groups) is None or not self.reference.dependence.periods:
            return 0.0
        groups = np.unique(groups, return_inverse=True)[1]
        # Few groups show it only roughly, and this factor is about what Student's tails add.
        return between_group_variance(self.labelled - self._typical[0], groups) * (1 + 2 / groups.max()) ** 2

    def _correction(self, expected: Array, weights: Array) -> Array:
        """Give the weighted means of the residuals and of the expected losses, and the former's variance."""
        weights = weights * self.reference.labelled.sample.row_weights
        shares, residuals = weights / weights.sum(), self.labelled - expected
        # One imagined error keeps the interval honest when the reference has none.
        unseen = (self.loss.name == "zero_one") / effective_rows(shares) ** 2
        variance = (terms := shares * (residuals - shares @ residuals)) @ terms + unseen
        return np.array([shares @ residuals, shares @ expected, variance])

    @cached_property
    def _plain_correction(self) -> Array:
        return self._correction(self._typical[0], np.ones(len(self.labelled)))

    def estimate(self, explanation: Explanation, batch: View, design_effect: float) -> Estimate:
        """Add the reference's weighted residuals to the batch's expected loss, which is right if either part is.

        This is the doubly robust estimator (Robins, Rotnitzky and Zhao 1994). Weights that are worth few rows are
        trusted in part. `design_effect` is the batch's.
        """
        reference, correction, predictive = self.reference, self._plain_correction, explanation.predict(batch)
        dependence = reference.dependence.units.design_effect
        if (weights := explanation.weights) is not None:
            fair = weights[reference.fair_rows]
            rows = effective_rows(fair) / dependence * min(fair.mean(), 1)
            if explanation.predict == reference.calibrated:
                expected, correction = self._calibrated
            else:
                expected = explanation.predict(reference.labelled).expected(self.loss, reference.labelled.outputs)
            correction = correction + rows / (rows + PRIOR_ROWS) * (self._correction(expected, weights) - correction)
        residual, typical, variance = correction

        mean, row_variance, novel = map(np.mean, (*predictive.moments(self.loss, batch.outputs), predictive.novel))
        # An easier batch has less room for residuals, and a row of an unknown class has none.
        shrinkage = min(mean / (typical + TINY), 1) * (1 - novel)
        risk = min(max(mean + shrinkage * (residual + self._unsampled), 0), self.loss.ceiling)
        row_variance *= self._tails
        variance = shrinkage * dependence * variance + row_variance * design_effect / len(batch) + self._period_variance
        if explanation.share_variance:
            variance += explanation.share_variance * self._between_classes(column_means(predictive.mass))
        if explanation.novel_variance:
            variance += explanation.novel_variance * self._loss_of_an_error**2
        return Estimate(float(risk), float(np.sqrt(variance)), float(np.sqrt(row_variance)))

    @cached_property
    def _loss_of_an_error(self) -> float:
        view = self.reference.view
        wrong = Predictive.with_new_class(view.proba, np.ones(len(view)), view.outputs.predicted)
        return float(wrong.expected(self.loss, view.outputs).mean())

    @cached_property
    def _class_risks(self) -> Array:
        counts, sample = self.reference.counts, self.source.sample
        excess = information_weights(sample.row_weights) * (self.losses - self.risk)
        return np.bincount(sample.targets, excess, len(counts)) / (counts + 1)

    def _between_classes(self, shares: Array) -> float:
        """Give the variance of the classes' risks, which is how much their shares matter."""
        shares = (shares + self.reference.shares) / 2
        return float(shares @ (self._class_risks - shares @ self._class_risks) ** 2)

    @cached_property
    def largest(self) -> float:
        """The largest value that the loss can take or, if it has no bound, that it took."""
        return self.loss.ceiling if np.isfinite(self.loss.ceiling) else float(self.losses.max())

    @cached_property
    def lack_of_skill(self) -> str | None:
        """The likely cause, if the model does no better than a constant."""
        labelled = self.reference.labelled.sample
        return lack_of_skill(labelled.outputs, labelled.targets, self.loss.classes)
