"""What the reference's own labels say about the drift, which is where every batch starts from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sklearn_idiv._explain.reference import DIAGNOSIS_ROWS, Reference
from sklearn_idiv._explain.view import View
from sklearn_idiv._explain.weights import TermSpreads, drift_coefficients
from sklearn_idiv._posterior.class_drift import ClassTerms
from sklearn_idiv._posterior.drift import FEATURE_LIMIT, FEATURES, Drift, Terms
from sklearn_idiv._posterior.labelled import LabelledSample
from sklearn_idiv._posterior.value_drift import ValueDrift, ValueTerms
from sklearn_idiv._saving.format import Packed, pack
from sklearn_idiv._stats.arrays import draw
from sklearn_idiv._stats.laplace import Normals, laplace, square_roots
from sklearn_idiv._stats.significance import effective_rows
from sklearn_idiv._typing import Array

# The prior of theta on the reference. The outputs are calibrated there already, which leaves little to the
# errors and to the features' slopes.
ON_REFERENCE = TermSpreads(errors=0.2, offset=1.0, slope=0.3, feature=0.05, scale=0.05)
# One segment's errors are often half or twice the whole reference's.
SEGMENT_EFFECT = TermSpreads(errors=0.5, offset=0.5, slope=0.0, feature=0.0)


def features_of(reference: Reference, view: View) -> Array:
    """Give the features that the drift has slopes on, in the narrow form that is saved."""
    return reference.leading(view.features, FEATURES).clip(-FEATURE_LIMIT, FEATURE_LIMIT).astype(np.float16)


def _calibrated(terms: Terms, reference: Reference, view: View) -> Drift:
    """Give the drift of some of the reference's rows from their calibrated outputs."""
    return terms.drift(
        terms.prediction(reference.calibrated(view).without(reference.absent), view.outputs),
        view.outputs,
        features_of(reference, view),
    )


@dataclass(frozen=True, eq=False)
class Baseline:
    """The reference's labelled rows, the drift's terms, and the normal posterior of theta on those rows."""

    sample: LabelledSample
    terms: ClassTerms | ValueTerms
    mean: Array
    covariance: Array
    shape: Array  # a root of the covariance of a drift of size 1

    @classmethod
    def learn(cls, reference: Reference, sample: LabelledSample) -> Self:
        """Fit theta to the rows that calibrated the model, starting from that calibration."""
        terms: ClassTerms | ValueTerms
        view = reference.labelled
        targets, weights = view.sample.targets, view.sample.row_weights
        if reference.regression:
            terms = ValueTerms.learn(reference.calibrated(view), targets, weights)
        else:
            terms = ClassTerms(len(reference.counts), 1 / (2 * effective_rows(sample.row_weights) + 2))
        drift = _calibrated(terms, reference, view)
        likelihood, spreads = drift.likelihood(targets, weights), terms.spreads(ON_REFERENCE)
        mean = laplace(likelihood, Normals(np.zeros((1, len(spreads))), np.diag(spreads)[None]))[0].means[0]
        information = likelihood(mean[None])[2][0] / reference.dependence.units.design_effect
        shape = np.diag(terms.spreads(drift_coefficients(reference.regression).spreads))
        if isinstance(terms, ValueTerms) and isinstance(drift, ValueDrift):
            terms = terms.with_noise(drift, mean, targets, weights)
            information /= terms.dispersion
        precision = information + np.diag(spreads**-2.0 + 1e-10 * information.diagonal())
        if isinstance(terms, ClassTerms):
            # A drift of the slope changes how well the rows are ranked, and leaves the errors and the classes' shares.
            others = np.r_[0, 2 + np.arange(terms.contrasts.shape[1])]
            shape[others, 1] = -shape[1, 1] * np.linalg.solve(precision[np.ix_(others, others)], precision[others, 1])
        return cls(sample, terms, mean, np.linalg.inv(precision), shape)

    def within(self, reference: Reference, rows: Array) -> Self:
        """Give a segment an effect of its own, and fit that to its `rows` of the reference, which may be none."""
        covariance = self.covariance + np.diag(self.terms.spreads(SEGMENT_EFFECT) ** 2)
        if not len(rows):
            return replace(self, sample=replace(self.sample.take(rows), metrics={}), covariance=covariance)
        view = reference.look(reference.sample.take(draw(rows, DIAGNOSIS_ROWS, reference.seed)))
        prior = Normals(self.mean[None], square_roots(covariance)[None])
        found, _ = laplace(
            _calibrated(self.terms, reference, view).likelihood(view.sample.targets, view.sample.row_weights), prior
        )
        return replace(
            self, sample=self.sample.take(rows), mean=found.means[0], covariance=found.roots[0] @ found.roots[0].T
        )

    @cached_property
    def packed(self) -> Packed:
        """Its saved form, with a few of the rows. It is always the same object, so a file holds it once."""
        return pack(replace(self, sample=self.sample.few))
