"""From the explanations of a batch to its state: what each predicts, its weight, and the size of the drift under it."""

from collections.abc import Callable

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.evidence import gather
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.view import View
from sklearn_idiv._explain.weights import RiskScale, coefficients
from sklearn_idiv._posterior.baseline import Baseline, features_of
from sklearn_idiv._posterior.drift import Prediction
from sklearn_idiv._posterior.state import Hypothesis, State
from sklearn_idiv._stats.arrays import TINY, draw
from sklearn_idiv._typing import Array

# An explanation with less weight cannot reach the end of any usual interval, and is left out.
LEAST_WEIGHT = 0.01
# One that the data cannot rule out gets at least this weight, which puts its risk inside a 90% interval.
AMBIGUOUS_WEIGHT = 0.13
# Rows enough to tell how the risk responds to the drift.
SENSITIVITY_ROWS = 1000
# Where the risk hardly responds, no term's typical drift is larger than this.
LARGEST_SIZE = 1.5


def explain(
    comparison: Comparison, whole: View, default: ReferenceLosses, baseline: Baseline
) -> tuple[State, dict[str, float]]:
    """Weigh the explanations on the compared rows, and apply them to the `whole` batch.

    Also give the fitted weight of every explanation. `default` holds the reference's losses under the default loss.
    """
    reference, evidence = comparison.reference, gather(comparison, default)
    fitted = coefficients(reference.setting)
    found = {one.name: (one, estimate) for one, estimate in zip(evidence.explanations, evidence.estimates, strict=True)}
    explanations, estimates = zip(*(found[name] for name in fitted.explanations), strict=True)
    # A statistic that cannot be measured, as on a table that the model ignores, shows no change.
    x = fitted.standardise(np.array([[evidence.statistics.get(name, 0.0) for name in fitted.statistics]]))
    weights = fitted.weights(x)[0] * [one.possible for one in explanations]
    weights /= weights.sum()
    risks, errors, spreads = np.array([(one.risk, one.error, one.spread) for one in estimates]).T[:, None]
    scale = RiskScale(np.array([[default.risk + 1e-9 * risks.max() + TINY]]), reference.regression)
    sizes, rises = (
        fitted.drift_sizes(x, scale, risks, spreads)[0],
        (scale(risks) - scale(evidence.estimates[0].risk))[0],
    )

    prior = np.maximum(weights, AMBIGUOUS_WEIGHT * np.array([one.fits for one in explanations]))
    # The calibrated outputs always stay, so that labels can refute every other explanation.
    kept = [k for k, one in enumerate(explanations) if prior[k] >= LEAST_WEIGHT or one.name == "covariate/drift"]
    prior = np.maximum(prior, LEAST_WEIGHT) / np.maximum(prior, LEAST_WEIGHT)[kept].sum()
    usual = reference.calibrated
    predicts = [
        usual if explanations[k].predict == reference.typical and not reference.regression else explanations[k].predict
        for k in kept
    ]
    distinct = list(dict.fromkeys([usual, *predicts]))
    predictions, features = _predict(distinct, whole, baseline), features_of(reference, whole)

    sample, hypotheses = whole.sample, []
    rows = draw(np.flatnonzero(sample.row_weights), SENSITIVITY_ROWS, reference.seed)
    outputs, row_weights = sample.outputs.take(rows), sample.row_weights[rows]
    slopes = [
        baseline.terms.drift(one.take(rows), outputs, features[rows]).sensitivity(row_weights) for one in predictions
    ]
    # The draws themselves hold the noise of independent rows, and the baseline that of the reference.
    variances = (scale.slope(risks) ** 2 * (errors**2 - spreads**2 / len(comparison.batch)))[0]
    for k, predict in zip(kept, predicts, strict=True):
        slope = slopes[place := distinct.index(predict)]
        noise = np.sqrt(max(variances[k] - slope @ baseline.covariance @ slope, 0)) / (slope[0] + TINY)
        size = min(sizes[k] / (np.linalg.norm(slope @ baseline.shape) + TINY), LARGEST_SIZE)
        mean = np.clip(fitted.offset[k] * sizes[k] / (slope[0] + TINY), -LARGEST_SIZE, LARGEST_SIZE)
        numbers = map(
            float, (rises[k], np.hypot(sizes[k], np.sqrt(max(variances[k], 0))), size, mean, min(noise, LARGEST_SIZE))
        )
        hypotheses.append(Hypothesis(explanations[k].name, float(prior[k]), place, *numbers))
    state = State(sample.outputs, sample.weights, features, predictions, hypotheses, reference.seed)
    return state, dict(zip(fitted.explanations, weights.tolist(), strict=True))


def _predict(predicts: list[Callable[[View], Predictive]], whole: View, baseline: Baseline) -> list[Prediction]:
    """Apply each function to every row. They take a chunk of rows in turn, since they share much of their work."""
    parts = [[baseline.terms.prediction(one(view), view.outputs) for one in predicts] for _, view in whole.parts()]

    def joined(arrays: list[Array | None]) -> Array | None:
        found = [one for one in arrays if one is not None]
        return np.concatenate(found) if len(found) == len(arrays) else None

    return [
        Prediction(
            np.concatenate([one.values for one in chunks]),
            joined([one.candidates for one in chunks]),
            joined([one.novel for one in chunks]),
        )
        for chunks in zip(*parts, strict=True)
    ]
