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
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._model.skill import lack_of_skill
from sklearn_idiv._posterior.labelled import Known
from sklearn_idiv._stats.arrays import TINY, column_means
from sklearn_idiv._stats.residuals import PRIOR_ROWS
from sklearn_idiv._stats.significance import between_group_variance, effective_rows
from sklearn_idiv._typing import Array


@dataclass(frozen=True)
class Estimate:
    """What one explanation makes of the batch's risk."""

    risk: float
    error: float  # the standard error of `risk` that comes from the sizes of the reference and of the batch
    spread: float  # the standard deviation of one row's loss, given the row


@dataclass
class Tally:
    """Sums over the rows that an explanation has predicted so far."""

    explanation: Explanation
    loss: Loss
    rows: int = 0
    expected: float = 0.0
    variance: float = 0.0
    novel: float = 0.0
    classes: Array | float = 0.0  # only if the explanation is unsure of their shares

    def add(self, view: View) -> Predictive:
        """Predict some more rows, and count them."""
        predictive = self.explanation.predict(view)
        expected, variance = predictive.moments(self.loss, view.outputs)
        self.rows += len(view)
        self.expected += expected.sum()
        self.variance += variance.sum()
        self.novel += predictive.novel.sum() if isinstance(predictive.novel, np.ndarray) else 0
        if self.explanation.share_variance:
            self.classes += len(view) * column_means(predictive.mass)
        return predictive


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
    def known(self) -> Known:
        """Every reference row's outputs and target."""
        return Known(self.source.sample.outputs, self.source.sample.targets)

    @cached_property
    def losses(self) -> Array:
        """Every reference row's loss."""
        return self.loss(self.known.outputs, self.known.targets)

    @cached_property
    def risk(self) -> float:
        """The mean loss."""
        return float(self.losses.mean())

    @cached_property
    def variance(self) -> float:
        """The variance of a row's loss."""
        return float(self.losses.var())

    def typical_risk(self, outputs: Outputs) -> float:
        """Give the risk of rows whose outputs mean what the reference's do."""
        expected = self.reference.typical_of(outputs).expected(self.loss, outputs).mean()
        return float(expected * self.risk / (self._typical[0].mean() + TINY))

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
        reference, targets = self.reference, self.reference.labelled.sample.targets
        guessing = np.abs(targets - np.median(targets)).mean() if reference.regression else 1 - reference.shares.max()
        return float(self.risk / guessing) if self.risk < 2 * guessing else 2.0

    @cached_property
    def labelled(self) -> Array:
        """The losses of `Reference.labelled`."""
        return self.losses[self.reference.labelled_rows]

    @cached_property
    def _unsampled(self) -> float:
        """What the other rows add to the risk of those."""
        return self.risk - float(self.labelled.mean())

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
        expected, variance = self._typical
        return max(float(np.var(self.labelled - expected) / (variance.mean() + TINY)), 1.0) if variance.any() else 1.0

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
        shares, residuals = weights / weights.sum(), self.labelled - expected
        # One imagined error keeps the interval honest when the reference has none.
        unseen = (self.loss.name == "zero_one") / effective_rows(shares) ** 2
        variance = (terms := shares * (residuals - shares @ residuals)) @ terms + unseen
        return np.array([shares @ residuals, shares @ expected, variance])

    @cached_property
    def _plain_correction(self) -> Array:
        return self._correction(self._typical[0], np.ones(len(self.labelled)))

    def estimate(self, explanation: Explanation, batch: View, design_effect: float) -> Estimate:
        """Apply an explanation to some rows."""
        tally = Tally(explanation, self.loss)
        tally.add(batch)
        return self.corrected(tally, design_effect)

    def corrected(self, tally: Tally, design_effect: float) -> Estimate:
        """Add the reference's weighted residuals to the batch's expected loss, which is right if either part is.

        This is the doubly robust estimator (Robins, Rotnitzky and Zhao 1994). Weights that are worth few rows are
        trusted in part. `design_effect` is the batch's.
        """
        reference, correction, explanation = self.reference, self._plain_correction, tally.explanation
        dependence = reference.dependence.units.design_effect
        if (weights := explanation.weights) is not None:
            rows = effective_rows(weights) / dependence * min(weights.mean(), 1)
            if explanation.predict == reference.calibrated:
                expected, correction = self._calibrated
            else:
                expected = explanation.predict(reference.labelled).expected(self.loss, reference.labelled.outputs)
            correction = correction + rows / (rows + PRIOR_ROWS) * (self._correction(expected, weights) - correction)
        residual, typical, variance = correction

        mean, row_variance, novel = (total / tally.rows for total in (tally.expected, tally.variance, tally.novel))
        # An easier batch has less room for residuals, and a row of an unknown class has none.
        room = min(mean / (typical + TINY), 1) * (1 - novel)
        risk = min(max(mean + room * (residual + self._unsampled), 0), self.loss.ceiling)
        row_variance *= self._tails
        variance = room * dependence * variance + row_variance * design_effect / tally.rows + self._period_variance
        if explanation.share_variance:
            variance += explanation.share_variance * self._between_classes(np.divide(tally.classes, tally.rows))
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
        counts = self.reference.counts
        return np.bincount(self.known.targets, self.losses - self.risk, len(counts)) / (counts + 1)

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
