"""Draws from the posterior: first a drift, and then every row's target. Any figure is a function of these."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._model.losses import Loss
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.labelled import Labellings
from sklearn_idiv._posterior.posterior import Posterior
from sklearn_idiv._stats.arrays import TINY, chunks
from sklearn_idiv._stats.scores import class_totals
from sklearn_idiv._stats.survey import GOLDEN, strata
from sklearn_idiv._typing import Array

# Each end of a 90% interval then has 13 draws beyond it. Half as many come from the vague prior.
DRAWS = 256
# A larger batch is simulated on about this many of its rows, and "rows like these" always on this many.
BATCH_ROWS, POPULATION_ROWS = 2000, 1000
# With many classes, they are fewer: this many rows times classes, but at least this many rows.
SIMULATED_CELLS, LEAST_SIMULATED = 16_000, 500
# Where errors are rare, a batch gets enough rows to hold this many. A drawn error stands for several rows, and too
# few such lumps would raise the average precision.
SIMULATED_ERRORS = 200
# What an explanation says about the share of errors that belong to no known class counts as this many labelled errors.
NOVEL_PRIOR_ERRORS = 2.0

# A figure: for some labellings, its value under each.
Statistic = Callable[[Labellings], Array]


def mean_losses(loss: Loss, labellings: Labellings) -> Array:
    """Give the risk under each labelling."""
    losses, weights = loss.table(labellings.outputs, labellings.targets.T).T, labellings.weights
    return np.einsum("...i,...i->...", losses, weights) / weights.sum(axis=-1)


@dataclass(frozen=True)
class _Strata:
    """Rows that each stand for some like ones."""

    rows: Array
    weights: Array
    chances: Array  # the inverse of the effective number of rows behind each


@dataclass(frozen=True, eq=False)
class Draws:
    """Possible labellings of a batch. They take much room and little time, so no result keeps them."""

    posterior: Posterior

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.posterior.state.seed, purpose])

    @cached_property
    def _thetas(self) -> tuple[Array, Array]:
        return self.posterior.mixture.draw(DRAWS, self.posterior.state.seed)

    @cached_property
    def row_errors(self) -> Array:
        """Each row's expected error without labels, by which like rows are found."""
        state, total = self.posterior.state, np.zeros(len(self.posterior.state))
        shares = np.bincount([one.prediction for one in state.hypotheses], [one.weight for one in state.hypotheses])
        for place, share in enumerate(shares):
            total += share * self.posterior.drift(place, slice(None)).row_errors()
        return total

    def _strata(self, rows: Array, most: float) -> _Strata:
        """Group rows by prediction and expected error. Heavy rows, risky ones and rare classes get small groups."""
        state = self.posterior.state
        weights, errors, outputs = state.row_weights[rows], self.row_errors[rows], state.outputs
        cells = np.zeros(len(rows), np.intp) if outputs.regression else outputs.predicted[rows]
        sizes = weights * (1 + errors / (np.average(errors, weights=weights + TINY) + TINY))
        totals = np.bincount(cells, sizes)
        count = int(np.clip(SIMULATED_CELLS // outputs.scores.shape[1], LEAST_SIMULATED, most))
        order = np.lexsort((errors, cells))
        numbers, middles = strata(order, sizes / np.sqrt(totals[cells] + TINY) + TINY, cells, count)
        total, squares = (np.bincount(numbers, weights[order] ** power) for power in (1, 2))
        return _Strata(rows[middles], total, squares / (total**2 + TINY))

    def _targets(self, part: _Strata, thetas: tuple[Array, Array], rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the rows' targets, and whether each is of no known class.

        Evenly spread numbers give almost no noise. Independent ones take their place with each row's chance, so that
        the noise is that of the rows which it stands for.
        """
        posterior, (places, theta), count = self.posterior, thetas, len(part.rows)
        outputs = posterior.state.outputs
        kind = float if outputs.regression else np.min_scalar_type(2 * len(np.asarray(posterior.loss.classes)))
        targets, novel = np.empty((len(theta), count), kind), np.zeros((len(theta), count), bool)
        # All numbers are drawn at once, so that a slight change of the weights gives each draw the same ones.
        uniforms = rng.random(targets.shape, np.float32) if part.chances.any() else None
        mixed = uniforms is not None and part.chances.mean() < 1 - 1e-9
        independent = rng.random(targets.shape, np.float32) < part.chances if mixed else None
        starts = rng.random((len(theta), 1), np.float32)
        cells = np.zeros(count) if outputs.regression else outputs.predicted[part.rows]
        for place in np.unique(places).tolist():
            drift, share, steps = (
                posterior.drift(place, part.rows),
                self._novel_share(place, part.rows),
                np.empty(count, np.float32),
            )
            steps[np.lexsort((drift.row_errors(), cells))] = GOLDEN * np.arange(count) % 1
            draws = np.flatnonzero(places == place)
            for own in (
                draws[some] for some in chunks(len(draws), count * posterior.state.predictions[0].values.shape[1])
            ):
                numbers = steps + starts[own]
                numbers -= np.floor(numbers)
                if uniforms is not None:
                    numbers = (
                        uniforms[own] if independent is None else np.where(independent[own], uniforms[own], numbers)
                    )
                targets[own] = drift.draw(theta[own], numbers)
                if np.any(share):
                    novel[own] = (targets[own] != outputs.predicted[part.rows]) & (
                        rng.random(numbers.shape, np.float32) < share
                    )
        if len(unknown := self._unknown_labels):
            targets[novel] = rng.choice(unknown, novel.sum())
        return targets, novel

    @cached_property
    def _unknown_labels(self) -> Array:
        """The labelled rows' targets that are of no class of the model's."""
        targets, outputs = self.posterior.labelled.targets, self.posterior.state.outputs
        return targets[:0] if outputs.regression else targets[targets >= outputs.scores.shape[1]]

    def _novel_share(self, place: int, rows: Array) -> Array | float:
        """Give the share of these rows' errors that are of no known class, by Laplace's rule on the labelled errors."""
        labelled, novel = self.posterior.labelled, self.posterior.state.predictions[place].novel
        errors = np.count_nonzero(labelled.targets != labelled.outputs.predicted)
        expected = 0.0 if novel is None else NOVEL_PRIOR_ERRORS * novel[rows].astype(np.float32)
        return (expected + len(self._unknown_labels)) / (NOVEL_PRIOR_ERRORS + errors)

    def _outputs(self, rows: Array) -> Outputs:
        return self.posterior.widened(self.posterior.state.outputs.take(rows))

    @cached_property
    def population(self) -> Labellings:
        """Labellings of rows like the batch's, without the luck of a few. A labelled row is drawn anew too."""
        total = len(self.posterior.state)
        copies = -(-POPULATION_ROWS // total)
        part = self._strata(np.tile(np.arange(total), copies), POPULATION_ROWS + total * (copies > 1))
        targets, _ = self._targets(replace(part, chances=0 * part.chances), self._thetas, self._rng(1))
        return Labellings(self._outputs(part.rows), targets, part.weights, copies * total)

    @cached_property
    def _batch(self) -> tuple[Labellings, Array]:
        """Labellings of these very rows, and which of their targets are of no known class."""
        posterior, state = self.posterior, self.posterior.state
        labels, waiting, known = state.labels, state.waiting, posterior.labelled.targets
        unknown = np.isin(known, self._unknown_labels)
        if not len(posterior.open_rows):
            return Labellings(self._outputs(labels.rows), known[None], state.row_weights, len(state)), unknown[None]
        thetas = self._thetas
        if len(labels):
            vague = posterior.mixture.draw(DRAWS // 2, state.seed, vague=True)
            thetas = np.r_[thetas[0], vague[0]], np.r_[thetas[1], vague[1]]
        rest = np.setdiff1d(posterior.open_rows, waiting.rows, assume_unique=True)
        rarity = 0 if state.outputs.regression else SIMULATED_ERRORS / self.row_errors.mean()
        part = self._strata(rest, max(BATCH_ROWS, rarity))
        weights = np.r_[state.row_weights[waiting.rows], part.weights]
        part = _Strata(np.r_[waiting.rows, part.rows], weights, np.r_[np.ones(len(waiting)), part.chances])
        targets, novel = self._targets(part, thetas, self._rng(0))
        if len(waiting):
            self._bound(Labellings(self._outputs(part.rows), targets, weights, len(state)))
        targets, novel = (
            np.c_[np.broadcast_to(given.astype(drawn.dtype), (len(drawn), len(labels))), drawn]
            for given, drawn in ((known, targets), (unknown, novel))
        )
        rows, weights = np.r_[labels.rows, part.rows], np.r_[state.row_weights[labels.rows], weights]
        return Labellings(self._outputs(rows), targets, weights, len(state)), novel

    def _bound(self, drawn: Labellings) -> None:
        """Replace each labelling that the waiting labels rule out, whose rows come first, with the nearest possible.

        Such labels may have come by their outcome, so they say only that there are at least that many of each kind.
        """
        posterior, targets, weights, said = self.posterior, drawn.targets, drawn.weights, drawn.outputs.predicted
        known, loss = posterior.targets(posterior.state.waiting), posterior.loss
        count = len(known)
        if drawn.outputs.regression:
            least = weights[:count] @ loss(drawn.outputs.take(slice(count)), known)
            targets[weights @ loss.table(drawn.outputs, targets.T) < least] = np.r_[known, said[count:]]
            return
        # A kind is a predicted class, and whether it was right.
        kinds, width = 2 * said + (targets == said), 2 * drawn.outputs.scores.shape[1]
        least = np.bincount(2 * said[:count] + (known == said[:count]), weights[:count], width)
        short = class_totals(kinds, weights, width) < least * (1 - 1e-9)
        other = (said + 1) % posterior.state.outputs.scores.shape[1]
        targets[:] = np.where(np.take_along_axis(short, kinds, axis=1), np.where(targets == said, other, said), targets)
        targets[short.any(axis=1), :count] = known

    @cached_property
    def _central(self) -> Array:
        """The middle half of the posterior's draws, by their risk. Every estimate is a mean over these."""
        order = np.argsort(mean_losses(self.posterior.loss, self._batch[0].select(slice(DRAWS))), kind="stable")
        return np.sort(order[len(order) // 4 : len(order) - len(order) // 4])

    @property
    def typical(self) -> Labellings:
        """The labellings of these very rows that the estimates are read from."""
        return self._batch[0].select(self._central)

    def value(self, statistic: Statistic) -> Array:
        """Estimate a figure on these very rows."""
        return _defined(np.nanmean, statistic(self.typical))

    def estimate(self, statistic: Statistic, confidence: float) -> tuple[Array, Array, Array]:
        """Give the `value` and the ends of its interval.

        Once there are labels, it also holds the interval under the vague prior, which keeps about its level wherever
        the truth lies.
        """
        values, tails = statistic(self._batch[0]), np.array([1 - confidence, 1 + confidence]) / 2
        value = _defined(np.nanmean, values[self._central])
        ends = [value, *_defined(np.nanquantile, values[:DRAWS], tails, method="weibull")]
        if len(values) > DRAWS:
            ends += [*_defined(np.nanquantile, values[DRAWS:], tails, method="weibull")]
        return value, np.min(ends, axis=0), np.max(ends, axis=0)

    def chance_above(self, statistic: Statistic, limit: float) -> float:
        """Give the chance that a figure is above `limit` on rows like these; NaN if they never define it."""
        values = statistic(self.population)
        above = np.where(np.isnan(values), np.nan, values > limit + 1e-9 * abs(limit))
        return float(_defined(np.nanmean, above))

    def class_shares(self) -> tuple[Array, float]:
        """Give the share of each of the model's classes, and that of no known class."""
        typical, width = self.typical, self.posterior.state.outputs.scores.shape[1]
        targets = np.where(self._batch[1][self._central], width, typical.targets.astype(np.intp))
        shares = class_totals(targets, typical.weights / typical.weights.sum(), width + 1).mean(axis=0)
        return shares[:-1], float(shares[-1])

    def _by_row(self, rows: Array, read: Callable[[Predictive, int, Array], Array]) -> Array:
        """Average what `read` makes of some rows under each prediction, at its mean theta over the central draws."""
        (places, theta), total = (part[self._central] for part in self._thetas), np.zeros(len(rows))
        for part in chunks(len(rows), self.posterior.state.predictions[0].values.shape[1]):
            for place in np.unique(places).tolist():
                own = places == place
                predictive = self.posterior.drift(place, rows[part]).predictive(theta[own].mean(axis=0))
                total[part] += own.mean() * read(predictive, place, rows[part])
        return total

    def row_novel(self) -> Array:
        """Give each row's chance of being of no known class."""
        state, rest, novel = self.posterior.state, self.posterior.open_rows, np.zeros(len(self.posterior.state))
        novel[state.labels.rows] = np.isin(self.posterior.labelled.targets, self._unknown_labels)
        if len(rest) and not state.outputs.regression:
            novel[rest] = self._by_row(rest, lambda q, place, rows: self._novel_share(place, rows) * (1 - q.mass[:, 0]))
        return novel

    def row_risk(self, risk: float) -> Array:
        """Share the `risk` out among the rows, by their expected losses."""
        posterior, state, rest = self.posterior, self.posterior.state, self.posterior.open_rows
        losses = np.zeros(len(state))
        losses[state.labels.rows] = posterior.labelled.losses(posterior.loss)
        if not len(rest):
            return losses
        losses[rest] = self._by_row(rest, lambda q, _, rows: q.expected(posterior.loss, self._outputs(rows)))
        # The rows were read at the mean theta, and the risk from the draws, so their sums differ slightly.
        weights, ceiling = state.row_weights / state.row_weights.sum(), posterior.loss.ceiling
        missing, mean, room = risk - weights @ losses, weights[rest] @ losses[rest], weights[rest].sum()
        if missing > 0 and (np.isfinite(ceiling) or not mean):
            free = (
                np.minimum(ceiling - losses[rest], losses[rest] + missing)
                if np.isfinite(ceiling)
                else np.ones(len(rest))
            )
            losses[rest] += missing * free / (weights[rest] @ free + TINY)
        elif room:
            losses[rest] *= max(1 + missing / (mean + TINY), 0)
        return losses.clip(0, ceiling)


def _defined(function: Callable[..., Array], values: Array, *arguments: object, **options: object) -> Array:
    """Reduce over the draws that define a figure, which may be none."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return function(values, *arguments, axis=0, **options)
