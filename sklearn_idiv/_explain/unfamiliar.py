"""Explanation: the inputs are new to the model, so its confidence means little and only its ordering is kept."""

from collections.abc import Callable, Iterator

import numpy as np

from sklearn_idiv._explain.comparison import Comparison
from sklearn_idiv._explain.explanation import Explanation, Statistics, matched, once_a_view
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.reference import Reference, learnt
from sklearn_idiv._explain.view import View
from sklearn_idiv._stats.arrays import TINY, column_means, pick, softmax
from sklearn_idiv._stats.clusters import ClassSpace, fit_clusters
from sklearn_idiv._stats.label_shift import reweight, shares_from_means
from sklearn_idiv._stats.marginal import quantile_map
from sklearn_idiv._stats.weighting import moments
from sklearn_idiv._typing import Array

# Confidence falls on new inputs, but less than accuracy does: by about half as much.
ERROR_PER_DROP = 2.0


def explain(comparison: Comparison) -> Iterator[Explanation]:
    """Match a regressor's predictions to the reference's by rank, and a classifier's to class shares.

    Matching is the idea of confidence optimal transport (Lu et al. 2023). The shares are the reference's, or those of
    the clusters in the batch, or the model's own as far as its confidence has held.
    """
    reference, batch = comparison.reference, comparison.batch
    uncovered = comparison.outputs_moved and comparison.uncovered > 1 / 2
    if reference.regression:
        pairs = quantile_map(batch.outputs.predicted, np.sort(reference.view.outputs.predicted))
        yield Explanation(
            "unfamiliar/ranks", lambda view: reference.around(np.interp(view.outputs.predicted, *pairs)), fits=uncovered
        )
        return
    # New inputs may spread the logits out, but they cannot make the model know more.
    inverse_temperature = float(min(np.sqrt(reference.view.signal_variance / (batch.signal_variance + TINY)), 1))
    centre = column_means(batch.signal).astype(batch.signal.dtype)
    tempered = once_a_view(lambda view: softmax(inverse_temperature * (view.signal - centre)))

    def match(shares: Array) -> Callable[[View], Predictive]:
        return matched(tempered, batch, shares)

    forced = once_a_view(match(reference.shares))
    yield Explanation("unfamiliar/old_shares", forced, fits=uncovered)
    shares, statistics = _cluster_shares(comparison, match)
    yield Explanation("unfamiliar/clusters", match(shares), statistics)
    yield _own_shares(comparison, forced)


def _own_shares(comparison: Comparison, forced: Callable[[View], Predictive]) -> Explanation:
    """Start from the shares that EM finds, and move towards the forced match as far as confidence has fallen."""
    reference, batch = comparison.reference, comparison.batch
    ratio = comparison.class_shares / reference.shares
    before, after = reference.view.confidence, batch.confidence
    free = np.mean(after * ratio[batch.outputs.predicted] / (batch.proba @ ratio.astype(after.dtype)))
    least = pick(forced(batch).mass, batch.outputs.predicted).mean(dtype=float)
    mixing = float(np.clip(ERROR_PER_DROP * (before.mean() - after.mean()) / max(free - least, 1e-9), 0, 1))
    drop = np.average(before, weights=ratio[reference.view.sample.targets]) - after.mean()
    return Explanation(
        "unfamiliar/own_shares",
        lambda view: Predictive.of_classes((1 - mixing) * reweight(view.proba, ratio) + mixing * forced(view).mass),
        {"confidence_drop": drop} | (_second_opinions(comparison, ratio) if reference.embedding else {}),
    )


def _second_opinions(comparison: Comparison, ratio: Array) -> Statistics:
    """Tell a batch of few classes from a style that the model mistakes for them.

    If the classes are really those, the nearest reference rows agree with the model as often as they did before, and
    the logits vary together as the reference's do under the new shares. A style that moves all rows alike hides from
    the means, but not from that covariance.
    """
    reference, batch = comparison.reference, comparison.batch
    width, weights = batch.summary_width, ratio[reference.view.sample.targets]
    found, old = (side.moments.covariance[:width, :width] for side in (batch, reference.view))

    def likeness(expected: Array) -> float:
        return float(np.sum(found * expected) / (np.linalg.norm(found) * np.linalg.norm(expected) + TINY))

    return {
        "neighbour_agreement": comparison.neighbour_agreement,
        "covariance_gain": likeness(moments(reference.view.summary, weights).covariance) - likeness(old),
    }


def _cluster_shares(
    comparison: Comparison, match: Callable[[Array], Callable[[View], Predictive]]
) -> tuple[Array, Statistics]:
    """Read the shares from the move of the mean, and refine them by the clusters if each class has enough rows.

    A new style moves the mean too. It is taken to do so along the classes' axes about as far as along the others.
    """
    reference, batch, old = comparison.reference, comparison.batch, comparison.reference.shares
    (space, mean), points = _class_space(reference), _points(batch)
    along, across = space.split(column_means(points) - mean)
    style = across + comparison.mean_variance()
    shares, gain = shares_from_means(along, space.means, old, style * np.eye(len(along)))
    separation = 0.0
    if 1 < len(old) ** 2 < min(len(batch), len(reference.view)):
        shares, separation = fit_clusters(points @ space.axes, space.means, match(shares)(batch).mass)
    return shares, {"style_move": style, "style_mix_gain": gain, "cluster_separation": max(separation, 0) ** 2}


def _points(view: View) -> Array:
    return np.hstack([view.features, view.summary[:, :-1]])


@learnt
def _class_space(reference: Reference) -> tuple[ClassSpace, Array]:
    """Give the space in which the reference's classes differ, and its rows' mean."""
    points = _points(reference.view)
    return ClassSpace.learn(points, reference.view.sample.targets, len(reference.shares)), column_means(points)
