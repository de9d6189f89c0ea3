"""Explanation: a fault upstream damaged some columns, and the targets follow what those columns should have held."""

from collections.abc import Iterator

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.conditional_means import conditional_mean_test
from sklearn_idiv._explain.explanation import Explanation, Statistics, matched, once_a_view
from sklearn_idiv._explain.reconstruction import reconstruct
from sklearn_idiv._explain.reference import Reference, learnt
from sklearn_idiv._explain.view import View
from sklearn_idiv._ratio.summary import LIMIT
from sklearn_idiv._stats.arrays import TINY, column_means, softmax
from sklearn_idiv._stats.clusters import class_means
from sklearn_idiv._stats.label_shift import shares_from_means
from sklearn_idiv._stats.significance import mean_test, regularised
from sklearn_idiv._stats.weighting import Moments, moments
from sklearn_idiv._typing import Array


def explain(comparison: Comparison) -> Iterator[Explanation]:
    """Score the model's actual outputs against what it would have said on repaired rows.

    The class shares may have changed as well. They are then read from the columns that are above suspicion or, if the
    fault is noise, which leaves the means alone, from all columns.
    """
    reference, batch = comparison.reference, comparison.batch
    if not reference.curves:
        return
    damage = comparison.damage
    clean, unknown = reconstruct(comparison, damage)
    statistics = conditional_mean_test(comparison, damage.flagged) | {
        "broken_evidence": damage.evidence,
        "broken_share": (damage.remaining_spread**2 - damage.reliability**2) @ reference.relevance,
        "stuck_share": (1 - damage.remaining_spread**2) @ reference.relevance,
    }
    possible = not reference.mixed  # no fault upstream damages one mixture of features and spares the others
    fits = possible and comparison.columns.rescaled_within_range
    if reference.regression:
        yield Explanation(
            "fault/alone",
            lambda view: reference.around(clean(view)[:, 0], variance=unknown),
            statistics,
            fits=fits,
            possible=possible,
        )
        return

    @once_a_view
    def proba(view: View) -> Array:
        # Averaging a softmax over Gaussian noise flattens it by about this factor (MacKay 1992).
        return softmax(clean(view) / (1 + np.pi / 4 * unknown / max(len(reference.shares) - 1, 1)) ** 0.5)

    yield Explanation("fault/alone", matched(proba, batch, reference.shares), statistics, fits=fits, possible=possible)
    if reference.embedding:
        return
    intact, plain = np.flatnonzero(~damage.flagged[reference.curve_index]), _plain_values(reference, batch)
    moves = {
        "with_mix": (_by_class(reference, False), intact, batch.basis_means),
        "noise_with_mix": (_by_class(reference, True), np.arange(plain.shape[1]), column_means(plain)),
    }
    for name, move in moves.items():
        shares, statistics = _class_shares(comparison, *move, name)
        yield Explanation(f"fault/{name}", matched(proba, batch, shares), statistics)


@learnt
def _scales(reference: Reference) -> tuple[Array, Array, Array]:
    """Give the curves' columns of numbers, with their means and their standard deviations."""
    columns = reference.columns[~reference.categorical[reference.columns]]
    cells = reference.view.sample.features[:, columns]
    return columns, np.nanmean(cells, axis=0), np.nanstd(cells, axis=0) + np.sqrt(TINY)


def _plain_values(reference: Reference, view: View) -> Array:
    """Give the columns without their curves, since noise would bend the mean of a curve."""
    columns, centre, unit = _scales(reference)
    numbers = ((view.sample.features[:, columns] - centre) / unit).clip(-LIMIT, LIMIT)
    numbers[np.isnan(numbers)] = 0
    return np.hstack([view.basis_scores[:, reference.categorical[reference.columns][reference.curve_index]], numbers])


@learnt
def _by_class(reference: Reference, plain: bool) -> tuple[Moments, Array]:
    """Give the moments and the class means of the reference's basis scores, or of its plain values."""
    values = _plain_values(reference, reference.view) if plain else reference.view.basis_scores
    return moments(values), class_means(values, reference.view.sample.targets, len(reference.shares))


def _class_shares(
    comparison: Comparison, before: tuple[Moments, Array], used: Array, after: Array, name: str
) -> tuple[Array, Statistics]:
    """Find the class shares that account for the move of the `used` variables' means, and say how well they do."""
    old, labels, (known, means) = comparison.reference.shares, comparison.reference.view.sample.targets, before
    move, means, covariance = (after - known.mean)[used], means[:, used], known.covariance[used][:, used]
    shares, gain = shares_from_means(move, means, old, comparison.mean_variance() * regularised(covariance))
    z, misfit = mean_test(move - (shares - old) @ means, covariance, comparison.mean_variance((shares / old)[labels]))
    return shares, {f"{name}_gain": gain, f"{name}_misfit_z": z, f"{name}_misfit": misfit}
