"""Metrics of many labellings of the same weighted rows at once.

Where scikit-learn has the function, each gives what it does with ``average=None`` and ``zero_division=0``. The
leading axis is what scikit-learn lacks: hundreds of labellings take as long as a few of its calls.
"""

import numpy as np

from sklearn_idiv._typing import Array


def _ratio(above: Array, below: Array, otherwise: float = 0.0) -> Array:
    return np.divide(above, below, out=np.full(above.shape, otherwise), where=below > 0)


def class_totals(targets: Array, weights: Array, classes: int) -> Array:
    """Sum the weights in each class. `targets` has shape (labellings, rows), and the result (labellings, classes)."""
    cells = targets + classes * np.arange(len(targets))[:, None]
    totals = np.bincount(cells.ravel(), np.broadcast_to(weights, cells.shape).ravel(), classes * len(targets))
    return totals.reshape(len(targets), classes)


def confusion_margins(targets: Array, predicted: Array, weights: Array, classes: int) -> tuple[Array, Array, Array]:
    """Give each class's hits, its true rows and its predicted rows."""
    wrong, hits = np.split(
        class_totals(targets + np.intp(classes) * (targets == predicted), weights, 2 * classes), 2, axis=1
    )
    said = class_totals(np.broadcast_to(predicted, np.atleast_2d(weights).shape), weights, classes)
    return hits, hits + wrong, np.broadcast_to(said, hits.shape)


def precision(hits: Array, true: Array, predicted: Array) -> Array:
    """Give the share of each class's predicted rows that belong to it."""
    return _ratio(hits, predicted)


def recall(hits: Array, true: Array, predicted: Array) -> Array:
    """Give the share of each class's rows that were found."""
    return _ratio(hits, true)


def f1(hits: Array, true: Array, predicted: Array) -> Array:
    """Give the harmonic mean of precision and recall."""
    return _ratio(2 * hits, true + predicted)


def by_threshold(member: Array, weights: Array, scores: Array) -> tuple[Array, Array]:
    """Sum the weight of a class's members, and of the other rows, at each distinct score from the highest down."""
    order = np.argsort(-scores)
    starts = np.flatnonzero(np.r_[True, scores[order][1:] != scores[order][:-1]])
    weights = weights.take(order, axis=-1)
    positive = member.take(order, axis=-1) * weights
    negative = weights - positive
    if len(starts) == len(order):
        return positive, negative
    return np.add.reduceat(positive, starts, axis=-1), np.add.reduceat(negative, starts, axis=-1)


def roc_auc(positive: Array, negative: Array) -> Array:
    """Give the chance that a positive row outranks a negative one, a tie counting half; NaN if a side is empty."""
    above = np.cumsum(positive, axis=-1) - positive / 2
    return _ratio(np.sum(above * negative, axis=-1), positive.sum(axis=-1) * negative.sum(axis=-1), np.nan)


def average_precision(positive: Array, negative: Array) -> Array:
    """Give the mean precision at the positive rows' scores."""
    precisions = _ratio(np.cumsum(positive, axis=-1), np.cumsum(positive + negative, axis=-1))
    return _ratio(np.sum(precisions * positive, axis=-1), positive.sum(axis=-1))


def ks(positive: Array, negative: Array) -> Array:
    """Give the largest lead of the true over the false positive rate: Kolmogorov and Smirnov's one-sided statistic."""
    found, false = np.cumsum(positive, axis=-1), np.cumsum(negative, axis=-1)
    return np.max(_ratio(found, found[..., -1:], np.nan) - _ratio(false, false[..., -1:], np.nan), axis=-1)


def _mean(values: Array, weights: Array) -> Array:
    return np.einsum("...i,...i->...", values, weights) / weights.sum(axis=-1)


def mean_absolute_error(targets: Array, predicted: Array, weights: Array) -> Array:
    """Give the mean distance from the target."""
    return _mean(np.abs(targets - predicted), weights)


def mean_squared_error(targets: Array, predicted: Array, weights: Array) -> Array:
    """Give the mean squared distance from the target."""
    return _mean((targets - predicted) ** 2, weights)


def root_mean_squared_error(targets: Array, predicted: Array, weights: Array) -> Array:
    """Give the root of that."""
    return np.sqrt(mean_squared_error(targets, predicted, weights))


def r2(targets: Array, predicted: Array, weights: Array) -> Array:
    """Give the share of the targets' variance that is explained. With no variance, it is 1 or 0."""
    left, whole = (mean_squared_error(targets, said, weights) for said in (predicted, _mean(targets, weights)[:, None]))
    return np.where(whole > 0, 1 - _ratio(left, whole), left == 0)


def wape(targets: Array, predicted: Array, weights: Array) -> Array:
    """Give the weighted absolute percentage error: the errors' total size over the targets'; NaN if that is 0."""
    return _ratio(
        mean_absolute_error(targets, predicted, weights), mean_absolute_error(targets, 0 * predicted, weights), np.nan
    )
