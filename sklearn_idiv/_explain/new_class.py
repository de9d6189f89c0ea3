"""Explanation: some rows, or all, belong to a class that the model does not know."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.explanation import Explanation, matched, once_a_view
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.reference import Reference, learnt
from sklearn_idiv._explain.view import View
from sklearn_idiv._stats.arrays import pick, quantile, softmax, take
from sklearn_idiv._stats.best_bin import known_share
from sklearn_idiv._stats.label_shift import reweight
from sklearn_idiv._stats.significance import JITTER, SIGNIFICANT_Z, log_ratio, mean_test, regularised
from sklearn_idiv._stats.weighting import moments, weighted_means
from sklearn_idiv._typing import Array


def explain(comparison: Comparison) -> Iterator[Explanation]:
    """Score how new each row looks, and find the share of high scores that the known classes do not account for.

    The reference is first reweighted by class (Garg, Balakrishnan and Lipton 2022), or a class mix would read as new.
    """
    reference, batch = comparison.reference, comparison.batch
    if reference.regression:
        return
    labels = reference.view.sample.targets
    weights = (comparison.class_shares / reference.shares)[labels]
    terms = once_a_view(partial(_terms, reference))
    known, found, slopes, drop = _novelty_scores(comparison, terms(batch), weights)
    share = np.clip(1 - known_share(known, weights, found, comparison.mean_variance(weights)), 1e-6, 1 - 1e-6)

    # If both kinds of row have normal scores of one variance, the log odds are linear in the score, with this slope.
    variance = weights @ known**2 / weights.sum() + JITTER
    slopes *= max(found.mean(), 0) / max(share, np.sqrt(comparison.mean_variance())) / variance
    middle = quantile(terms(batch) @ slopes, 1 - share)
    chances = once_a_view(lambda view: softmax(np.array([np.full(len(view), middle), terms(view) @ slopes]).T))
    known_or_new = matched(chances, batch, np.array([1 - share, share]))
    familiar = np.flatnonzero(known_or_new(batch).mass[:, 1] < 1 / 2)
    ratio = comparison.fit_shares(take(batch.proba, familiar)) / reference.shares

    def some(view: View) -> Predictive:
        novel = known_or_new(view).mass[:, 1]
        return Predictive.with_new_class(reweight(view.proba, ratio), novel, view.outputs.predicted)

    def every(view: View) -> Predictive:
        return Predictive.with_new_class(view.proba, np.ones(len(view)), view.outputs.predicted)

    # Beside a new class, the least novel rows are like the reference's. In a new style, they are not.
    cut = max(known[weights >= quantile(weights, 1 / 2)].mean(), known.min(), 0)
    rows, alike = found <= max(cut, quantile(found, 1 / 10)), ratio[labels] * (known <= cut)
    move = weighted_means(batch.inputs, rows) - weighted_means(reference.view.inputs, alike)
    misfit_z = mean_test(move, reference.view.moments.covariance, comparison.mean_variance(alike) + 1 / rows.sum())[0]
    spread = log_ratio(found.var() + JITTER, variance)
    statistics = {"novel_share": share, "novel_spread": spread, "known_misfit_z": misfit_z, "logit_drop": drop}
    # In a table, rows beyond the reference are far more often a new population, so only the weights speak there.
    some_fit = share > 2 * np.sqrt(comparison.mean_variance()) and drop > 0 and misfit_z < SIGNIFICANT_Z
    noise = comparison.mean_variance() * reference.embedding
    yield Explanation("new_class/some", some, statistics, novel_variance=noise, fits=reference.embedding and some_fit)
    yield Explanation("new_class/all", every, fits=reference.embedding and min(share, drop) > 1 / 2)


def _terms(reference: Reference, view: View) -> Array:
    """Give what a row's score is linear in: its coordinates, and last its largest logit (Vaze et al. 2022)."""
    return np.vstack([reference.coordinates(view).T, pick(view.signal, view.outputs.predicted)], dtype=float).T


@learnt
def _halves(reference: Reference) -> tuple[Array, Array, list[Array]]:
    """Give the compared rows' terms and halves, and for each half the inverse covariance to score it with.

    An embedding has so many coordinates that they are measured on the other half, and shrunk towards a sphere.
    """
    terms, half = _terms(reference, reference.view), _half(reference.dependence.units.numbers, reference.seed)
    if not (reference.embedding and half.any()):
        return terms, half, [np.linalg.inv(regularised(moments(terms[:, :-1]).covariance))] * 2
    covariances = (moments(terms[half != k, :-1].astype(np.float32)).covariance for k in range(2))
    return terms, half, [np.linalg.inv(covariance + np.eye(len(covariance))) for covariance in covariances]


def _half(units: Array, seed: int) -> Array:
    return np.random.default_rng(seed).permutation(units.max() + 1)[units] & 1


def _novelty_scores(comparison: Comparison, found: Array, weights: Array) -> tuple[Array, Array, Array, float]:
    """Score both sides by a cross-fitted linear discriminant between them, less half of the largest logit.

    Both terms have a mean of 0 and a variance of 1 on the weighted reference. Return the reference's scores, the
    batch's, the slopes for further rows, and how far the largest logit fell.
    """
    known, known_fold, precisions = _halves(comparison.reference)
    found_fold = _half(comparison.units.numbers, comparison.reference.seed + 1)
    mean, slopes = weighted_means(known, weights), np.zeros((2, known.shape[1]))
    spread = np.sqrt(weights @ (known[:, -1] - mean[-1]) ** 2 / weights.sum() + 1e-6)
    for fold, direction in enumerate(slopes if known_fold.any() and found_fold.any() else ()):
        own, others = weights * (known_fold == fold), weights * (known_fold != fold)
        move = weighted_means(found, found_fold != fold) - weighted_means(known, others)
        direction[:-1] = precisions[fold] @ move[:-1]
        variance = own @ (known @ direction - mean @ direction) ** 2 / own.sum() + JITTER * direction @ direction
        direction /= np.sqrt(variance + 1e-12)
    slopes[:, -1] = -1 / (2 * spread)
    sides = (known, known_fold), (found, found_fold)
    before, after = (pick((slopes @ side.T).T - slopes @ mean, half) for side, half in sides)
    return before, after, slopes.mean(axis=0), (mean[-1] - found[:, -1].mean()) / spread
