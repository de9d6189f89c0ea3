"""Samples with unequal chances, and what weighted rows are worth."""

import numpy as np

from sklearn_idiv._stats.arrays import TINY, draw
from sklearn_idiv._typing import Array

# Multiples of the golden ratio fill the unit interval evenly, however many of them are taken.
GOLDEN = (np.sqrt(5) - 1) / 2
# A self-weighting sample cannot take a row twice, and may leave out this share of the weight for that reason.
SHORTFALL = 0.05
# It has at least this many rows, however uneven the weights are, so that moments can be computed.
LEAST_SAMPLED = 20


def inclusion_probabilities(sizes: Array, count: int) -> Array:
    """Give chances in proportion to positive `sizes`, as far as none exceeds 1, that sum to `count`."""
    chance, certain = np.ones(len(sizes)), np.zeros(len(sizes), bool)
    while not certain.all():
        chance[~certain] = sizes[~certain] * (count - certain.sum()) / sizes[~certain].sum()
        if chance.max() <= 1:
            break
        certain |= chance >= 1
        chance[certain] = 1
    return chance


def spread_ranks(sizes: Array, along: Array, seed: int) -> Array:
    """Order rows so that the first n, for any n, are a sample in proportion to `sizes`, spread evenly over `along`.

    This is sequential Poisson sampling (Ohlsson 1998), with evenly spread numbers in place of independent ones.
    """
    rng, numbers = np.random.default_rng(seed), np.empty(len(sizes))
    shuffled = rng.permutation(len(sizes))
    numbers[shuffled[np.argsort(along[shuffled], kind="stable")]] = (rng.random() + GOLDEN * np.arange(len(sizes))) % 1
    return np.argsort(numbers / sizes)


def self_weighting(rows: Array, weights: Array | None, along: Array, most: int, seed: int) -> Array:
    """Keep at most `most` of the `rows`, which without weights are distributed as all of them are with weights.

    It is a systematic sample in the order of `along`, with chances in proportion to the weights. `weights` and `along`
    are indexed by `rows`. With no weights, or equal ones, it is a plain random sample, and only that reads the seed.
    """
    if weights is None or not np.ptp(weights[rows]):
        return draw(rows, most, seed)
    rows = rows[weights[rows] > 0]
    rows = rows[np.argsort(GOLDEN * np.arange(len(rows)) % 1)]  # so that ties do not follow any pattern in the rows
    rows, ordered = rows[np.argsort(along[rows], kind="stable")], np.sort(weights[rows])
    # For each weight as a cap: the total of the capped weights. Rows at the cap or above it are certain.
    capped = np.cumsum(ordered) + ordered * np.arange(len(rows))[::-1]
    total = (1 - SHORTFALL) * capped[-1]
    count = min(max(round(total / np.interp(total, capped, ordered)), LEAST_SAMPLED), len(rows), most)
    ends = np.cumsum(inclusion_probabilities(weights[rows], count))
    return np.unique(rows[ends.searchsorted(np.arange(count) + 1 / 2).clip(max=len(rows) - 1)])


def information_weights(weights: Array, squared_residuals: Array | float = 1.0) -> Array:
    """Scale weights so that a weighted likelihood is as sharp as its estimate is precise.

    A weighted score has the variance ``sum(w^2 r^2)``, where the likelihood implies ``sum(w r^2)``. Their ratio is the
    first-order correction of Rao and Scott (1981). With equal residuals, the weights then sum to Kish's effective rows.
    """
    terms = weights * squared_residuals
    return weights * (terms.sum() + TINY) / (terms @ weights + TINY * weights.max())


def strata(order: Array, sizes: Array, cells: Array, count: int) -> tuple[Array, Array]:
    """Cut rows, taken in `order`, into about `count` runs of equal total size, none of which spans two `cells`.

    Return each row's run, in that order, and the row in the middle of each run. Few rows each get a run of their own.
    """
    if len(order) <= count:
        return np.arange(len(order)), order
    ends = np.cumsum(sizes[order])
    steps, cells = ((ends - sizes[order] / 2) * (count / ends[-1])).astype(np.intp), cells[order]
    first = np.r_[True, (steps[1:] != steps[:-1]) | (cells[1:] != cells[:-1])]
    starts = np.flatnonzero(first)
    return np.cumsum(first) - 1, order[(starts + np.r_[starts[1:], len(order)] - 1) // 2]
