"""Many possible labellings of a batch, as weights on its rows' candidate targets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._posterior.class_drift import ClassDrift
from sklearn_idiv._posterior.labelled import Known
from sklearn_idiv._posterior.posterior import Knowledge
from sklearn_idiv._posterior.sampling import inclusion_probabilities, spread_ranks
from sklearn_idiv._stats.arrays import NARROW, TINY, empty_table, pick
from sklearn_idiv._typing import Array

# The ends of a 90% interval are then each the tenth most extreme draw.
DRAWS = 200
# Larger batches are stood in for by this many of their rows, and by fewer if they have many candidates.
STAND_INS, LEAST_STAND_INS, STAND_IN_CELLS = 2000, 400, 16_000
# Draws times rows times candidates that are held at once.
CHUNK_CELLS = 1_000_000
# Labels pin the drift's few terms down faster than they do a real drift, so its draws are spread by this factor.
LABELLED_MARGIN = 1.15
# The draws' risks may pass the farther end of its interval by this factor; they are checked on this many
# rows, and shrink in these steps.
OVERSHOOT, CHECKED_ROWS, SHRINK = 2.0, 200, 0.8


def stand_ins(knowledge: Knowledge) -> tuple[Array, Array]:
    """Choose rows to stand for the batch, and give their weights. Each class gets its share, however rare it is."""
    total, mass = len(knowledge.outputs), knowledge.updated.mass
    size = int(np.clip(STAND_IN_CELLS // mass.shape[1], LEAST_STAND_INS, STAND_INS))
    if total <= size:
        return np.arange(total), np.ones(total)
    wants = np.ones(total)
    if not knowledge.outputs.regression:
        predicted = knowledge.outputs.predicted
        wants = np.sqrt(mass @ (1 / (mass.mean(axis=0) + 1 / total)) + total / np.bincount(predicted)[predicted])
    rows = np.sort(spread_ranks(wants, knowledge.order, knowledge.seed)[:size])
    return rows, 1 / inclusion_probabilities(wants, size)[rows]


def weighted(predictive: Predictive, weights: Array) -> Predictive:
    """Give a predictive distribution a leading axis if it has none, and scale each row's mass by its weight."""
    support, mass = (part.reshape(-1, *part.shape[-2:]) for part in (predictive.support, predictive.mass))
    return replace(predictive, support=support, mass=mass * weights[..., None])


def exact(known: Known, weights: Array) -> Predictive:
    """Hold known targets, with weights of shape (draws, rows)."""
    if known.outputs.regression:
        return weighted(Predictive(known.targets[:, None], np.ones((1, 1))), weights)
    return weighted(Predictive.of_classes(known.targets[:, None] == np.arange(known.outputs.scores.shape[1])), weights)


def draw_drifts(knowledge: Knowledge, rng: np.random.Generator) -> Array:
    """Draw departures from the predictive distribution. With no labels they lean as the risk's interval does."""
    drifts, prior = np.hstack([block.draw(DRAWS, rng) for block in knowledge.posteriors]), knowledge.prior
    if len(knowledge.labels):
        drifts *= LABELLED_MARGIN
    else:
        along = drifts @ knowledge.drift.effects(knowledge.loss)
        factors = knowledge.sides[(along > 0).astype(int)] / (knowledge.sides.mean() + TINY)
        drifts += np.outer((factors - 1) * along, along @ drifts / (along @ along + TINY))
    if prior.regression:
        return drifts

    # The drift's size comes from the risk's slope, but a large drift of the logits moves the risk much faster.
    size = min(CHECKED_ROWS, max(CHUNK_CELLS // DRAWS // knowledge.predictive.mass.shape[1], CHECKED_ROWS // 10))
    rows = knowledge.open_rows
    rows = rows[spread_ranks(np.ones(len(rows)), knowledge.order[rows], knowledge.seed)[:size]]
    start, (risk, low, high) = knowledge.updated.take(rows, regression=False), knowledge.estimate
    table = knowledge.loss.table(knowledge.outputs.take(rows), start.support) / len(rows)
    table *= len(knowledge.open_rows) / len(knowledge.outputs)
    while np.abs(drifts).max() > 1e-3:
        rises = np.einsum("dij,ij->d", knowledge.drift.moved(start, drifts, rows).mass - start.mass, table)
        if (
            np.abs(np.quantile(rises, (1 + np.array([-1, 1]) * prior.confidence) / 2)).max()
            <= OVERSHOOT * max(high - risk, risk - low) + 1e-4
        ):
            break
        drifts *= SHRINK
    if prior.ranking and not len(knowledge.labels):
        # A rare class's ranking can change much while the risk holds, so this is added after that check.
        assert isinstance(knowledge.drift, ClassDrift)
        drifts += np.outer(prior.ranking * rng.normal(size=DRAWS), knowledge.drift.sharpening(rows))
    return drifts


def labellings(knowledge: Knowledge, rows: Array, weights: Array) -> Iterator[Predictive]:
    """Draw a drift and then each row's target, a chunk of draws at a time.

    A row that stands for w rows moves from its expected mass to the drawn target by only 1 / sqrt(w) of the way,
    which gives the variance of w independent rows.
    """
    rng, regression = np.random.default_rng(knowledge.seed), knowledge.outputs.regression
    start, labelled = knowledge.updated.take(rows, regression=regression), np.isin(rows, knowledge.labels.rows)
    drifts, width = draw_drifts(knowledge, rng), start.mass.shape[1]
    for chunk in np.array_split(drifts, min(-(-DRAWS * len(rows) * width // CHUNK_CELLS), DRAWS)):
        moved = knowledge.drift.moved(start, chunk, rows)
        (moved.support if regression else moved.mass)[:, labelled] = (start.support if regression else start.mass)[
            labelled
        ]
        mass = np.broadcast_to(moved.mass, (len(chunk), len(rows), width))
        below = np.cumsum(mass, axis=-1) if width > NARROW else _running_sums(mass)
        passed = rng.random((len(chunk), len(rows), 1)) * below[..., -1:] < below
        passed[..., 1:] &= ~passed[..., :-1]
        drawn = np.multiply(mass, (weights - np.sqrt(weights))[:, None], out=below)
        drawn += np.multiply(passed, np.sqrt(weights)[:, None], out=np.empty_like(drawn))
        yield replace(moved, support=moved.support.reshape(-1, *moved.support.shape[-2:]), mass=drawn)


def _running_sums(mass: Array) -> Array:
    """Do what `cumsum` does along the last axis, which is slow if that is short."""
    sums = empty_table(mass.shape)
    sums[..., 0] = mass[..., 0]
    for k in range(1, mass.shape[-1]):
        np.add(sums[..., k - 1], mass[..., k], out=sums[..., k])
    return sums


@dataclass(frozen=True)
class Draws:
    """Rows that stand for a batch, their weights, and their `labellings` if those are few enough to keep."""

    rows: Array
    weights: Array
    tables: list[Predictive] = field(default_factory=list)

    def of(self, knowledge: Knowledge) -> Iterable[Predictive]:
        """Give the labellings."""
        if len(self.rows) * knowledge.predictive.mass.shape[1] > STAND_IN_CELLS:
            return labellings(knowledge, self.rows, self.weights)
        if not self.tables:
            self.tables[:] = labellings(knowledge, self.rows, self.weights)
        return self.tables


# Metrics are mostly asked of one batch in turn, so its draws are kept until the next batch's are made.
_latest: WeakKeyDictionary[Knowledge, Draws] = WeakKeyDictionary()


def shared_draws(knowledge: Knowledge) -> Draws:
    """Give the draws that all weighted metrics of a batch read."""
    if (found := _latest.get(knowledge)) is None:
        _latest.clear()
        found = _latest[knowledge] = Draws(*stand_ins(knowledge))
    return found


def group_changes(knowledge: Knowledge, rows: Array, weights: Array) -> tuple[Predictive, Array]:
    """Raise the errors of one group of rows at a time, after a first entry that raises none.

    Also give each of the batch's rows a factor that turns the change that its group makes to a metric into the
    standard deviation of what its own label would change.
    """
    regression, drift = knowledge.outputs.regression, knowledge.drift
    count, terms = drift.groups.max() + 1, sum(block.means.shape[1] for block in knowledge.posteriors)
    drifts = np.r_[np.zeros((1, terms)), np.eye(terms)[-count:] / 10]
    table = weighted(drift.moved(knowledge.updated.take(rows, regression=regression), drifts, rows), weights)
    right = 1 / 2 if regression else pick(knowledge.updated.mass, knowledge.outputs.predicted)
    variance = np.broadcast_to(right * (1 - right), len(drift.groups)).clip(0)
    totals = np.bincount(drift.groups[rows], weights * variance[rows], count)
    return table, np.sqrt(variance) / (totals[drift.groups] + TINY) * (totals[drift.groups] > 0)
