"""What one batch's labels say against the limits, and the alarm that such evidence raises."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.draws import CHUNK_CELLS, exact
from sklearn_idiv._posterior.labelled import Known
from sklearn_idiv._posterior.posterior import Knowledge
from sklearn_idiv._results.judgement import Rules
from sklearn_idiv._results.watched import Watch
from sklearn_idiv._saving.format import Record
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


@dataclass(frozen=True)
class Alarm(Record):
    """A standing alarm, from :attr:`Monitor.alarm`. ``print`` it for a sentence.

    Attributes
    ----------
    since : key
        The batch from which the model has most likely been beyond the limit.
    raised : key
        The batch whose evidence raised the alarm.
    metric : str
        The name of the loss or of the watched metric.
    confirmed : bool
        Whether it rests on labels. Otherwise it rests on a batch that is grossly degraded by its estimate alone.
    evidence : str
        What was seen, in a sentence.
    """

    since: Hashable
    raised: Hashable
    metric: str
    confirmed: bool
    evidence: str

    def __str__(self) -> str:
        return f"ALARM since {self.since}: {self.evidence}"


def label_evidence(knowledge: Knowledge, rules: Rules, losses: ReferenceLosses) -> Array:
    """Give log e-values of shape (1 + watched metrics, stakes), from a batch's own labels alone."""
    limit = rules.reference_risk + rules.tolerance + 1e-12 * knowledge.losses.max() + TINY
    growth = limit / (losses.risk + TINY)
    variance = losses.variance * growth ** (2 if knowledge.outputs.regression else 1) if losses.variance else limit
    stakes = np.minimum(EXCESSES * limit**2 / variance, LARGEST_STAKE)
    of_risk = betting_evidence(knowledge.losses / limit, knowledge.weights, stakes)
    return np.array([of_risk, *(normal_evidence(_metric_z(knowledge, watch), SHIFTS) for watch in rules.watches)])


def _metric_z(knowledge: Knowledge, watch: Watch) -> float:
    """Give how far the labelled rows' metric lies beyond its limit, by the Bayesian bootstrap (Rubin 1981)."""
    reference, regression, rng = (
        knowledge.reference,
        knowledge.outputs.regression,
        np.random.default_rng(knowledge.seed),
    )
    assert reference is not None
    used, strata = draw(np.arange(len(knowledge.labels)), MAX_ROWS, 0), reference.targets * (not regression)
    healthy = [draw(np.flatnonzero(strata == k), HEALTHY_ROWS, 0) for k in np.unique(strata)]
    shapes = np.concatenate([np.ones(len(used)), *(np.full(len(rows), HEALTHY_WEIGHT / len(rows)) for rows in healthy)])
    parts = (knowledge.known, used), (reference, np.concatenate(healthy))
    outputs = Outputs(
        *(
            np.concatenate([getattr(side.outputs, name)[rows] for side, rows in parts])
            for name in ("scores", "predicted")
        )
    )
    rows = Known(outputs, np.concatenate([side.targets[rows] for side, rows in parts]))
    sizes = np.r_[knowledge.weights[used] / knowledge.weights.mean(), np.ones(len(shapes) - len(used))]
    found = watch.measure(knowledge)
    chunks = np.array_split(np.arange(RESAMPLES), min(-(-RESAMPLES * outputs.scores.size // CHUNK_CELLS), RESAMPLES))
    values = np.concatenate(
        [
            found.evaluate(exact(rows, sizes * rng.gamma(shapes, size=(len(chunk), len(shapes)))), outputs)
            for chunk in chunks
        ]
    )
    beyond = found.standard.direction * (watch.reference - values[np.isfinite(values)]) - watch.tolerance
    return float(beyond.mean() / (beyond.std() + 1e-9)) if len(beyond) > 1 else 0.0
