"""What one batch's labels say against the limits. It reads no drift, so the alarm does not depend on that model."""

import numpy as np

from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.labelled import Labellings
from sklearn_idiv._posterior.posterior import Posterior
from sklearn_idiv._results.limits import Limits, MetricLimit
from sklearn_idiv._stats.arrays import TINY, draw
from sklearn_idiv._stats.detector import betting_evidence, normal_evidence
from sklearn_idiv._typing import Array

# The detector bets on a risk that exceeds its limit by each of these shares, and on a metric that does so by each of
# these standard errors. No bet stakes more than this share of what has been won.
EXCESSES, SHIFTS, LARGEST_STAKE = np.array([0.04, 0.12, 0.3, 0.6, 1.5]), np.array([0.25, 0.5, 1, 2, 4]), 0.8
# A metric's standard error comes from this many resamples, of at most this many labelled rows.
RESAMPLES, MAX_ROWS = 100, 10_000
# Healthy rows are added to each resample, so that three misses of three are not taken as certain: for each class, this
# many rows' weight, spread over this many of the reference's rows.
HEALTHY_WEIGHT, HEALTHY_ROWS = 2.0, 30


def label_evidence(posterior: Posterior, limits: Limits, reference: ReferenceLosses) -> Array:
    """Give log e-values of shape (1 + monitored metrics, stakes), from a batch's own labels alone."""
    labelled = posterior.labelled
    losses = labelled.losses(posterior.loss)
    limit = limits.reference_risk + limits.tolerance + 1e-12 * losses.max() + TINY
    growth = limit / (reference.risk + TINY)
    variance = reference.variance * growth ** (2 if labelled.outputs.regression else 1) if reference.variance else limit
    stakes = np.minimum(EXCESSES * limit**2 / variance, LARGEST_STAKE)
    of_risk = betting_evidence(losses / limit, labelled.row_weights + TINY, stakes)
    return np.array([of_risk, *(normal_evidence(_metric_z(posterior, one), SHIFTS) for one in limits.metrics)])


def _metric_z(posterior: Posterior, limit: MetricLimit) -> float:
    """Give how far the labelled rows' metric lies beyond its limit, by the Bayesian bootstrap (Rubin 1981)."""
    own, reference = posterior.labelled, posterior.baseline.sample
    own = own.take(draw(np.arange(len(own)), MAX_ROWS, 0))
    weights, strata = own.row_weights + TINY, (own.targets * (not own.outputs.regression)).astype(np.intp)
    classes = np.where(reference.row_weights > 0, reference.targets * (not own.outputs.regression), -1)
    groups = [draw(np.flatnonzero(classes == k), HEALTHY_ROWS, 0) for k in np.unique(classes[classes >= 0])]
    healthy = reference.take(np.concatenate(groups))
    shapes = np.concatenate([np.ones(len(own)), *(np.full(len(rows), HEALTHY_WEIGHT / len(rows)) for rows in groups)])
    # A healthy row weighs as much as the labelled rows of its class do, since weights may have thinned a class.
    usual = [
        weights[alike].mean() if (alike := strata == classes[rows[0]]).any() else weights.mean() for rows in groups
    ]
    sizes = np.r_[weights, np.repeat(usual, list(map(len, groups)))] / weights.mean()
    resampled = Labellings(
        Outputs.join([own.outputs, posterior.widened(healthy.outputs)]),
        np.broadcast_to(np.r_[own.targets, healthy.targets], (RESAMPLES, len(shapes))),
        sizes * np.random.default_rng(posterior.state.seed).gamma(shapes, size=(RESAMPLES, len(shapes))),
        len(shapes),
    )
    values = limit.read(posterior.loss.classes)(resampled)
    beyond = limit.worse * (values[np.isfinite(values)] - limit.reference) - limit.tolerance
    return float(beyond.mean() / (beyond.std() + 1e-9)) if len(beyond) > 1 else 0.0
