"""Which rows to label, and how many of the batch's rows each labelled one stands for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sklearn_idiv._typing import Array

# Multiples of the golden ratio fill the unit interval evenly, however many of them are taken.
GOLDEN = (np.sqrt(5) - 1) / 2
# Rows count as taken from an offer if others would lie that near its top less often than this.
CHANCE = 1e-3


def inclusion_probabilities(wants: Array, size: int) -> Array:
    """Give chances in proportion to `wants`, as far as none exceeds 1, that sum to `size`."""
    chance, certain = np.ones(len(wants)), np.zeros(len(wants), bool)
    while not certain.all():
        chance[~certain] = wants[~certain] * (size - certain.sum()) / wants[~certain].sum()
        if chance.max() <= 1:
            break
        certain |= chance >= 1
        chance[certain] = 1
    return chance


def spread_ranks(wants: Array, along: Array, seed: int) -> Array:
    """Order rows so that the first n, for any n, are a sample in proportion to `wants`, spread evenly over `along`.

    This is sequential Poisson sampling (Ohlsson 1998), with evenly spread numbers in place of independent ones.
    """
    rng, numbers = np.random.default_rng(seed), np.empty(len(wants))
    shuffled = rng.permutation(len(wants))
    numbers[shuffled[np.argsort(along[shuffled], kind="stable")]] = (rng.random() + GOLDEN * np.arange(len(wants))) % 1
    return np.argsort(numbers / wants)


@dataclass(frozen=True)
class Round:
    """Rows in the order in which they were offered for labelling, and those that got a label."""

    offer: Array
    wants: Array  # for each of `offer`
    rows: Array

    @classmethod
    def plan(cls, candidates: Array, wants: Array, along: Array, seed: int) -> Self:
        """Offer the candidates, each with a chance in proportion to how much it is wanted."""
        order = spread_ranks(wants, along, seed)
        return cls(candidates[order].astype(np.int32), wants[order].astype(np.float32), candidates[:0])

    @classmethod
    def uniform(cls, rows: Array) -> Self:
        """Hold a uniform random sample."""
        return cls(rows, np.ones(len(rows), np.float32), rows)

    @property
    def asked(self) -> Array:
        """The top of the offer, down to the last row that got a label."""
        return self.offer[: np.flatnonzero(np.isin(self.offer, self.rows)).max(initial=-1) + 1]

    @property
    def chances(self) -> Array:
        """The chance that each labelled row had of being asked for, in the order of the rows' positions."""
        answered = np.flatnonzero(np.isin(self.offer, self.rows))
        chances = inclusion_probabilities(self.wants.astype(float), answered.max(initial=-1) + 1)
        return chances[answered[np.argsort(self.offer[answered])]]

    def joined(self, rows: Array) -> Self:
        """Add labelled rows."""
        return replace(self, rows=np.union1d(self.rows, rows))

    def is_followed(self, *, or_nearly_whole: bool) -> bool:
        """Tell whether the labelled rows are the top of the offer, apart from some that stayed unlabelled.

        When the offer was taken to its end, their places prove nothing, and only `or_nearly_whole` lets a tenth go.
        """
        share = len(self.rows) / max(len(self.asked), 1)
        if not np.isin(self.rows, self.offer).all() or share < 1 / 2:
            return False
        return share >= (0.9 if or_nearly_whole else 1) or np.log(self.chances).sum() < np.log(CHANCE)


def row_weights(rounds: list[Round], rows: Array, total: int) -> Array:
    """Give each of the sorted labelled `rows` the number of the batch's rows that it stands for.

    Each round estimates the whole batch: earlier rounds' rows are known, and its own stand for the rest. So a round
    may depend on earlier labels. The rounds are averaged by their precision (Farquhar, Gal and Rainforth 2021).
    """
    weights, known, precision = np.zeros(len(rows)), np.zeros(len(rows)), 0.0
    for one in rounds:
        places, inverse, left = rows.searchsorted(np.sort(one.rows)), 1 / one.chances, total - known.sum()
        own, worth = known.copy(), len(places) / left / (left - len(places) + 1e-12)
        others = inverse - 1 if inverse.max() > 1 else inverse  # the unlabelled rows behind each labelled one
        own[places] = 1 + others / others.sum() * (left - len(places))
        weights, precision, known[places] = weights + worth * own, precision + worth, 1
    return weights / precision


@dataclass(frozen=True)
class Labels:
    """What is known of a batch's targets, and how those rows were chosen."""

    rows: Array  # sorted
    values: Array  # the user's own labels
    rounds: list[Round]

    @classmethod
    def none(cls) -> Self:
        """Hold no labels."""
        return cls(np.zeros(0, np.intp), np.zeros(0), [])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def skipped(self) -> Array:
        """The rows that were asked for and stayed unlabelled."""
        return np.setdiff1d(np.concatenate([self.rows, *(one.asked for one in self.rounds)]), self.rows)

    def overlaid(self, rows: Array, values: Array) -> Self:
        """Add labels, or correct them, without placing their rows in a round."""
        merged, first = np.unique(np.r_[rows, self.rows], return_index=True)
        return replace(
            self, rows=merged, values=(np.concatenate([values, self.values]) if len(self) else values)[first]
        )

    def added(self, rows: Array, values: Array, offer: Callable[[], Round] | None, total: int) -> Self:
        """Add labels for rows of `offer`, for late rows of an earlier round or, with no offer, for a uniform sample."""
        labels, new, rounds = self.overlaid(rows, values), np.setdiff1d(rows, self.rows), list(self.rounds)
        if len(labels) == total:
            return replace(labels, rounds=[Round.uniform(labels.rows)])
        for place, one in enumerate(rounds):
            if offer is not None and len(new) and one.joined(new).is_followed(or_nearly_whole=False):
                late = new
            else:
                late = np.intersect1d(new, one.asked)
            rounds[place], new = one.joined(late), np.setdiff1d(new, late)
        if len(new):
            rounds.append(Round.uniform(new) if offer is None else offer().joined(new))
            if not rounds[-1].is_followed(or_nearly_whole=True):
                raise ValueError(
                    "These are not the rows of rows_to_label, or over half of those are missing. Rows that are chosen "
                    "in another way, such as by their outcome, would bias the estimate. Label the rows from "
                    "rows_to_label, or pass random_sample=True if these are a uniform random sample."
                )
        return replace(labels, rounds=rounds)
