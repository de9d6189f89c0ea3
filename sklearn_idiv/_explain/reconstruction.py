"""What the model would have said on undamaged rows, without running it again."""

from collections.abc import Callable

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.damage import Damage, repaired_scores
from sklearn_idiv._explain.view import View
from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._stats.significance import JITTER
from sklearn_idiv._stats.weighting import moments
from sklearn_idiv._typing import Array


def _solve(correlation: Array, links: Array) -> Array:
    return np.linalg.solve(correlation + JITTER**2 * np.eye(len(correlation)), links)


def reconstruct(comparison: Comparison, damage: Damage) -> tuple[Callable[[View], Array], float]:
    """Give a function from rows to their estimated clean signal, and the variance of it that stays unknown.

    The signal has two parts. The additive one is the best linear guess from basis scores that are each only partly
    what they were (regression calibration; Carroll and Stefanski 1990).

    What the model adds to it is kept as far as the model
    saw the right values.
    """
    reference, batch, curve_index = comparison.reference, comparison.batch, comparison.reference.curve_index
    before, after, suspect, t = (
        damage.before,
        damage.after,
        damage.flagged[curve_index],
        damage.reliability[curve_index],
    )
    centre = damage.weights @ reference.view.signal
    weighted = damage.weights[:, None] * (reference.view.signal - centre)
    links = reference.view.basis_scores.T @ weighted / before.spread[:, None]
    additive = np.sum(links * _solve(before.correlation, links))
    interactions = max(np.sum(weighted * reference.view.signal) - additive, 0)

    guess = _solve(
        before.correlation * np.where(curve_index == curve_index[:, None], 1, np.outer(t, t)), t[:, None] * links
    )
    lost = max(additive - np.sum(guess * t[:, None] * links), 0)
    guess /= np.maximum(after.spread * suspect, before.spread * np.where(suspect, t, 1))[:, None] + JITTER**2

    # Whatever the damaged values explain in the batch is taken out of the model's answer.
    def regressors(view: View) -> Array:
        repaired = damage.basis_scores if view is batch else repaired_scores(view, damage.repairs, curve_index)
        return np.vstack([repaired.T, view.basis_scores.T[suspect], comparison.columns.beyond_range(view).T]).T

    compared, seen = regressors(batch), batch.signal - batch.signal.mean(axis=0)
    found = moments(compared)
    scaled = (compared - found.mean) / found.spread
    fitted = _solve(found.correlation, scaled.T @ seen / len(seen))
    left = np.sum((seen - scaled @ fitted) ** 2) / len(seen)
    kept = (1 - (1 - damage.reliability**2) @ reference.relevance) * (1 - damage.flagged @ reference.relevance / 2)
    kept *= min(np.sqrt(interactions / (left + TINY)), 1)

    slopes = -kept * fitted / found.spread[:, None]
    slopes[: len(curve_index)] += guess
    mean = centre + ((after.mean - before.mean) * ~suspect) @ guess
    offset = mean - kept * batch.signal.mean(axis=0) - found.mean @ slopes
    return (
        lambda view: (compared if view is batch else regressors(view)) @ slopes + kept * view.signal + offset,
        float(lost + (1 - kept**2) * interactions),
    )
