"""From the explanations of a batch to its state: what each predicts, its weight, and the size of the drift under it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.evidence import gather
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.reference import Reference, effective_counts
from sklearn_idiv._explain.view import View
from sklearn_idiv._explain.weights import RiskScale, coefficients
from sklearn_idiv._posterior.baseline import Baseline, features_of
from sklearn_idiv._posterior.drift import Prediction
from sklearn_idiv._posterior.state import Hypothesis, State
from sklearn_idiv._stats.arrays import TINY, draw
from sklearn_idiv._stats.significance import SIGNIFICANT_Z
from sklearn_idiv._typing import Array

# An explanation with less weight cannot reach the end of any usual interval, and is left out.
LEAST_WEIGHT = 0.01
# One that the data cannot rule out gets just enough weight that no verdict goes against it: against "degraded" if its
# risk is lower than the others', and against "applies" if it is higher.
AMBIGUOUS_LOWER, AMBIGUOUS_HIGHER = 0.3, 0.1
# Rows enough to tell how the risk responds to the drift.
SENSITIVITY_ROWS = 1000
# Where the risk hardly responds, the first term's typical drift is no larger than this.
LARGEST_SIZE = 0.8
# Draws are discrete, so the numbers behind them are rounded to this many digits. The last bits of a model's outputs,
# which differ between devices, then change no figure.
DIGITS = 2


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

    floors = np.where(rises < weights @ rises, AMBIGUOUS_LOWER, AMBIGUOUS_HIGHER)
    prior = np.maximum(weights, floors * [one.fits for one in explanations])
    # The calibrated outputs always stay, so that labels can refute every other explanation.
    kept = [k for k, one in enumerate(explanations) if prior[k] >= LEAST_WEIGHT or one.name == "covariate/drift"]
    prior = np.maximum(prior, LEAST_WEIGHT) / np.maximum(prior, LEAST_WEIGHT)[kept].sum()
    usual = reference.calibrated
    predicts = [
        usual if explanations[k].predict == reference.typical and not reference.regression else explanations[k].predict
        for k in kept
    ]
    distinct = list(dict.fromkeys([usual, *predicts]))
    predictions, features = (
        _predict(distinct, whole, baseline, _still_absent(reference, whole)),
        features_of(reference, whole),
    )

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
        spread = np.hypot(sizes[k], np.sqrt(max(variances[k], 0)))
        numbers = (prior[k], rises[k], spread, size, mean, min(noise, LARGEST_SIZE))
        weight, *others = (round(float(f"{number:.{DIGITS}g}"), 2 * DIGITS) for number in numbers)
        hypotheses.append(Hypothesis(explanations[k].name, weight, place, *others))
    total = sum(one.weight for one in hypotheses)
    hypotheses = [replace(one, weight=one.weight / total) for one in hypotheses]
    state = State(sample.outputs, sample.weights, features, predictions, hypotheses, reference.seed)
    return state, dict(zip(fitted.explanations, weights.tolist(), strict=True))


def _still_absent(reference: Reference, whole: View) -> Array:
    """Give the classes that the reference lacks, unless it may do so by chance or the model now predicts them more."""
    absent = reference.absent
    if not len(absent) or reference.counts.sum() < SIGNIFICANT_Z**2 * len(reference.counts):
        return absent[:0]
    before, now = (
        reference.predicted_counts,
        effective_counts(whole.outputs.predicted, whole.sample, len(reference.counts)),
    )
    found, share = now[absent].sum(), now.sum() / (now.sum() + before.sum())
    both = found + before[absent].sum()
    return absent[:0] if found > share * both + SIGNIFICANT_Z * np.sqrt(both * share * (1 - share)) else absent


def _predict(
    predicts: list[Callable[[View], Predictive]], whole: View, baseline: Baseline, absent: Array
) -> list[Prediction]:
    """Apply each function to every row. They take a chunk of rows in turn, since they share much of their work."""
    parts = [
        [baseline.terms.prediction(one(view).without(absent), view.outputs) for one in predicts]
        for _, view in whole.parts()
    ]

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
