"""Which rows to label next, and how many would settle a verdict."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from sklearn_idiv._posterior.draws import Draws, Statistic
from sklearn_idiv._posterior.labelled import Labellings
from sklearn_idiv._posterior.sampling import SamplingDesign
from sklearn_idiv._stats.arrays import TINY, pick
from sklearn_idiv._typing import Array

# This share of the risk's labels is spread evenly: the shift that labels should catch is one that the estimate missed.
EVEN_SHARE = 0.75
# A label's effect on a metric is measured in this many groups of rows for each predicted class, if the classes are few.
GROUPS, GROUPED_CLASSES = 5, 12
# It is measured by turning this share of the population's weight from right to wrong.
TURNED_SHARE = 1e-4
# A figure's sampling error is measured on this many resamples.
RESAMPLES = 40


def next_design(draws: Draws, row_risk: Array, metrics: list[Statistic], metric_share: float) -> SamplingDesign:
    """Order the unlabelled rows by what their labels would tell about the risk and the metrics (Neyman 1934)."""
    posterior, state = draws.posterior, draws.posterior.state
    rows = np.setdiff1d(posterior.open_rows, state.labels.skipped, assume_unique=True)
    outputs, weights, risks = state.outputs.take(rows), state.row_weights[rows], row_risk[rows]

    def shares(spreads: Array | float) -> Array:
        sizes = weights * spreads + 1e-6 * np.mean(weights * spreads if len(rows) else 0) + TINY
        return sizes / sizes.sum()

    if outputs.regression:
        spreads, along = risks, _winding(risks, outputs.predicted)
    else:
        wrong = row_risk if posterior.loss.name == "zero_one" else draws.row_errors
        spreads, along = (
            np.sqrt(wrong * (1 - wrong).clip(0)),
            2 * outputs.predicted + np.exp(pick(outputs.scores, outputs.predicted)),
        )
    sizes = EVEN_SHARE * shares(1.0) + (1 - EVEN_SHARE) * shares(spreads if outputs.regression else spreads[rows])
    if metrics and not outputs.regression:
        effects = [shares((spreads * _effects(draws, metric))[rows]) for metric in metrics]
        sizes = (1 - metric_share) * sizes + metric_share * np.mean(effects, axis=0)
    return SamplingDesign.plan(rows, sizes * len(rows), along, state.seed + len(state.labels.rounds))


def _winding(risks: Array, predicted: Array) -> Array:
    """Place a regressor's rows on a path through their expected loss and their prediction, which a drift follows."""
    if not len(risks):
        return risks
    bins = np.quantile(risks, np.arange(1, GROUPS) / GROUPS).searchsorted(risks)
    return bins + (-1.0) ** bins * (predicted - predicted.mean()) / (3 * np.ptp(predicted) + TINY)


def _effects(draws: Draws, metric: Statistic) -> Array:
    """Give how much a classifier's metric changes, on any scale, if one row is an error rather than right."""
    outputs, errors, base = draws.posterior.state.outputs, draws.row_errors, draws.typical.select(slice(1))
    width = outputs.scores.shape[1]
    groups, spreads = np.zeros(len(errors), np.intp), np.sqrt(errors * (1 - errors).clip(0)) + TINY
    for cell in np.unique(cells := outputs.predicted * (width <= GROUPED_CLASSES)):
        rows = np.flatnonzero(cells == cell)
        rows = rows[np.argsort(errors[rows], kind="stable")]
        totals = np.cumsum(spreads[rows])
        groups[rows] = GROUPS * cell + np.minimum(
            (totals - spreads[rows] / 2) / totals[-1] * GROUPS, GROUPS - 1
        ).astype(np.intp)
    _, groups, counts = np.unique(groups, return_inverse=True, return_counts=True)
    # Each group's middle row joins a typical labelling with a small weight: once as right, and once as wrong.
    middles = np.lexsort((errors, groups))[np.cumsum(counts) - (counts + 1) // 2]
    added, count = draws.posterior.widened(outputs.take(middles)), len(middles)
    runner_up = np.where(
        np.arange(width) == added.predicted[:, None], -np.inf, added.scores[:, :width].clip(-1e3)
    ).argmax(axis=1)
    step = max(TURNED_SHARE * base.weights.sum(), base.weights.mean())
    trials = Labellings(
        type(added).join([base.outputs, added]),
        np.c_[np.repeat(base.targets, 2 * count, axis=0), np.repeat([added.predicted, runner_up], count, axis=0)],
        np.c_[np.tile(base.weights, (2 * count, 1)), step * np.tile(np.eye(count), (2, 1))],
        base.rows + 1,
    )
    right, wrong = np.split(metric(trials), 2)
    return np.abs(np.nan_to_num(wrong - right))[groups]


def labels_to_settle(draws: Draws, figure: Statistic, limit: float, confidence: float) -> float:
    """Give the number of random labels with which, as likely as not, a figure is clearly to one side of its limit."""
    population, rng = draws.population, np.random.default_rng(draws.posterior.state.seed)
    values = figure(population)
    if not len(defined := np.flatnonzero(np.isfinite(values))):
        return np.inf
    middle = defined[np.argsort(values[defined])[len(defined) // 2]]
    shares = population.weights / population.weights.sum()
    # These weights vary as the counts of so many random rows would, and stay positive.
    weights = rng.gamma(len(shares) * shares + TINY, size=(RESAMPLES, len(shares))) * population.weights.mean()
    resampled = figure(replace(population, targets=population.targets[[middle] * RESAMPLES], weights=weights))
    variance, gap = len(shares) * np.nanvar(resampled), np.median(np.abs(values[defined] - limit))
    return float(ndtri((1 + confidence) / 2) ** 2 * variance / (gap**2 + TINY))
