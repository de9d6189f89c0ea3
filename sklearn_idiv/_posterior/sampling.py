"""Which rows to label, and how many of the batch's rows each labelled one stands for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import rel_entr

from sklearn_idiv._stats.survey import inclusion_probabilities, spread_ranks
from sklearn_idiv._typing import Array

# Rows count as taken from a design if others would lie that near its top less often than this.
CHANCE = 1e-3
# A sample's labels can come by outcome too, so in a monitor they wait until this share of them has come.
LEAST_ANSWERED = 0.8
# Rows enough to show how many labels follow the top of the order.
COMPARED_ROWS = 50


def _divergence(share: Array, other: Array | float) -> Array:
    """Give the Kullback-Leibler divergence between two chances of a label."""
    return rel_entr(share, other) + rel_entr(1 - share, 1 - other)


@dataclass(frozen=True)
class SamplingDesign:
    """One round of labelling: the rows in the order in which they were offered, and those that got a label."""

    order: Array
    sizes: Array  # for each of `order`
    rows: Array

    @classmethod
    def plan(cls, candidates: Array, sizes: Array, along: Array, seed: int) -> Self:
        """Order the candidates, each with a chance in proportion to its size measure."""
        order = spread_ranks(sizes, along, seed)
        return cls(candidates[order].astype(np.int32), sizes[order].astype(np.float32), candidates[:0])

    @classmethod
    def uniform(cls, rows: Array) -> Self:
        """Hold a uniform random sample."""
        return cls(rows, np.ones(len(rows), np.float32), rows)

    @property
    def sampled(self) -> Array:
        """The top of the order, down to the last row that got a label."""
        return self.order[: np.flatnonzero(np.isin(self.order, self.rows)).max(initial=-1) + 1]

    @property
    def chances(self) -> Array:
        """The chance that each labelled row had of being asked for, in the order of the rows' positions."""
        answered = np.flatnonzero(np.isin(self.order, self.rows))
        chances = inclusion_probabilities(self.sizes.astype(float), answered.max(initial=-1) + 1)
        return chances[answered[np.argsort(self.order[answered])]]

    def joined(self, rows: Array) -> Self:
        """Add labelled rows."""
        return replace(self, rows=np.union1d(self.rows, rows))

    def answered_top(self, rows: Array) -> Self:
        """Find the top of the order that was labelled as a sample, among `rows` that may hold any others too.

        It ends where the share of labelled rows most likely falls, and counts only if chance cannot explain that fall.
        """
        answered, total = np.isin(self.order, rows), len(self.order)
        counts, lengths = np.cumsum(answered), np.arange(1, total + 1)
        top, overall = counts / lengths, answered.mean()
        rest = (counts[-1] - counts) / np.maximum(total - lengths, 1)
        evidence = lengths * _divergence(top, overall) + (total - lengths) * _divergence(rest, overall)
        end = int(np.argmax(np.where(answered & (top >= LEAST_ANSWERED) & (top > overall), evidence, 0))) + 1
        # The first labels of a larger sample may have come by their outcome, which the next rows then show.
        after = answered[end : end + max(end, COMPARED_ROWS)]
        following = (after.sum() + overall) / (len(after) + 1)
        falls = top[end - 1] > following and min(
            evidence[end - 1], end * _divergence(top[end - 1], following)
        ) > -np.log(CHANCE)
        found = falls and top[end - 1] >= LEAST_ANSWERED
        return replace(self, rows=np.sort(self.order[:end][answered[:end] & found]))

    def is_followed(self, *, or_nearly_whole: bool) -> bool:
        """Tell whether the labelled rows are the top of the order, apart from some that stayed unlabelled.

        When the order was taken to its end, their places prove nothing, and only `or_nearly_whole` lets a tenth go.
        """
        share = len(self.rows) / max(len(self.sampled), 1)
        if not np.isin(self.rows, self.order).all() or share < 1 / 2:
            return False
        return share >= (0.9 if or_nearly_whole else 1) or np.log(self.chances).sum() < np.log(CHANCE)


@dataclass(frozen=True)
class Labels:
    """What is known of a batch's targets, and how those rows were chosen."""

    rows: Array  # sorted
    values: Array  # the user's own labels
    rounds: list[SamplingDesign]

    @classmethod
    def none(cls) -> Self:
        """Hold no labels."""
        return cls(np.zeros(0, np.intp), np.zeros(0), [])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def skipped(self) -> Array:
        """The rows that were asked for and stayed unlabelled."""
        return np.setdiff1d(np.concatenate([self.rows, *(one.sampled for one in self.rounds)]), self.rows)

    def design_weights(self, total: int) -> Array:
        """Give each labelled row the number of the batch's `total` rows that it stands for.

        Each round estimates the whole batch: earlier rounds' rows are known, and its own stand for the rest. So a round
        may depend on earlier labels. The rounds are averaged by their precision (Farquhar, Gal and Rainforth 2021).
        """
        weights, known, precision = np.zeros(len(self)), np.zeros(len(self)), 0.0
        for one in self.rounds:
            places, inverse, left = self.rows.searchsorted(np.sort(one.rows)), 1 / one.chances, total - known.sum()
            own, worth = known.copy(), len(places) / left / (left - len(places) + 1e-12)
            others = inverse - 1 if inverse.max() > 1 else inverse  # the unlabelled rows behind each labelled one
            own[places] = 1 + others / others.sum() * (left - len(places))
            weights, precision, known[places] = weights + worth * own, precision + worth, 1
        return weights / precision if self.rounds else weights

    def without(self, rows: Array) -> Self:
        """Leave out some rows' labels, from labels that belong to no round."""
        kept = ~np.isin(self.rows, rows)
        return replace(self, rows=self.rows[kept], values=self.values[kept])

    def overlaid(self, rows: Array, values: Array) -> Self:
        """Add labels, or correct them, without placing their rows in a round."""
        merged, first = np.unique(np.r_[rows, self.rows], return_index=True)
        return replace(
            self, rows=merged, values=(np.concatenate([values, self.values]) if len(self) else values)[first]
        )

    def added(self, rows: Array, values: Array, design: Callable[[], SamplingDesign] | None, total: int) -> Self:
        """Add labels for rows of `design`, for late rows of an earlier round or, with none, for a uniform sample."""
        labels, new, rounds = self.overlaid(rows, values), np.setdiff1d(rows, self.rows), list(self.rounds)
        if len(labels) == total:
            return replace(labels, rounds=[SamplingDesign.uniform(labels.rows)])
        for place, one in enumerate(rounds):
            if design is not None and len(new) and one.joined(new).is_followed(or_nearly_whole=False):
                late = new
            else:
                late = np.intersect1d(new, one.sampled)
            rounds[place], new = one.joined(late), np.setdiff1d(new, late)
        if len(new):
            rounds.append(SamplingDesign.uniform(new) if design is None else design().joined(new))
            if not rounds[-1].is_followed(or_nearly_whole=True):
                raise ValueError(
                    "These are not the rows of rows_to_label, or over half of those are missing. Rows that are chosen "
                    "in another way, such as by their outcome, would bias the estimate. Label the rows from "
                    "rows_to_label, or pass random_sample=True if these are a uniform random sample."
                )
        return replace(labels, rounds=rounds)
