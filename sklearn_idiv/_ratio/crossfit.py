"""Cross-fitting density ratios: the rows that train each fold's network, and what the held-out rows show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklearn_idiv._inputs.parameters import draw_seed
from sklearn_idiv._model.crossfit import deal
from sklearn_idiv._model.device import resolve_device
from sklearn_idiv._model.threads import one_torch_thread
from sklearn_idiv._stats.arrays import chunks, pick, take
from sklearn_idiv._stats.significance import rank_z
from sklearn_idiv._typing import Array

# Standardised inputs are cut off here, so that one wild value cannot swamp the gradient.
INPUT_LIMIT = 8.0
SLOPES = np.linspace(0, 1, 21)
# A row that is being scored takes about as much of the cache as this many doubles.
ROW_CELLS = 12


@dataclass(frozen=True)
class Pool:
    """One side's rows. All are scored, and those at `rows` may be trained on."""

    values: Array
    rows: Array  # in order
    units: Array  # for each of `rows`; rows of one unit depend on each other, and stay in one fold

    @classmethod
    def of(cls, values: Array) -> Self:
        """Offer every row, each as a unit of its own."""
        return cls(values, np.arange(len(values)), np.arange(len(values)))

    @cached_property
    def offered(self) -> Array:
        """The values at `rows`."""
        return self.values if len(self.rows) == len(self.values) else take(self.values, self.rows)


@dataclass(frozen=True)
class LogRatio:
    """The folds' networks, with the scale of their inputs and the shrinkage of their answer."""

    mean: Array
    scale: Array
    layers: list[Array]
    shrinkage: float
    intercept: float

    def __call__(self, values: Array, device: str, folds: slice = slice(1)) -> Array:
        """Score rows that no network saw, by the mean of some folds. By default one does, as for held-out rows."""
        with _torch_on(device):
            return _score([self], values, device, folds)[0]


@dataclass(frozen=True)
class CrossFit:
    """One density ratio, and its logarithm at every row from a network that did not train on that row."""

    function: LogRatio
    z: float  # how far held-out batch rows outrank held-out reference rows
    on_reference: Array
    on_batch: Array
    trained: Array  # the reference rows that trained some fold


@dataclass(frozen=True)
class _Problem:
    """The rows that are drawn from two pools, the reference's first."""

    pools: Sequence[Pool]
    drawn: list[Array]
    mean: Array
    scale: Array
    Z: Array  # standardised, with shape (1 + features, rows); the first feature is 1
    fold: Array

    @classmethod
    def draw(cls, pools: Sequence[Pool], most: int, folds: int, seed: int) -> Self:
        rng = np.random.default_rng(seed)
        chosen = [rng.choice(len(pool.rows), min(len(pool.rows), most), replace=False) for pool in pools]
        drawn = [pool.rows[places] for pool, places in zip(pools, chosen, strict=True)]
        values = np.empty((pools[0].values.shape[1], sum(map(len, drawn))), pools[0].values.dtype)
        np.concatenate([take(pool.offered, at).T for pool, at in zip(pools, chosen, strict=True)], 1, values)
        mean, spread = values.mean(axis=1, dtype=float), values.std(axis=1, dtype=float)
        scale = np.where(spread > 1e-12 * np.abs(mean), spread, 1.0)
        Z = np.vstack([np.ones_like(values[:1]), _standardise(values, mean, scale)])
        units = [pool.units[places] for pool, places in zip(pools, chosen, strict=True)]
        return cls(pools, drawn, mean, scale, Z, _deal_units(units, min(folds, Z.shape[1]), seed))

    def fill(self, inputs: Array, signed_weights: Array) -> None:
        """Write each fold's training set: the rows outside it, with weights that average within each side."""
        for k, (table, weights) in enumerate(zip(inputs, signed_weights, strict=True)):
            kept = np.flatnonzero(self.fold != k)
            table[:, : len(kept)], count = self.Z.take(kept, axis=1), int(kept.searchsorted(len(self.drawn[0])))
            weights[:count], weights[count : len(kept)] = 1 / max(count, 1), -1 / max(len(kept) - count, 1)

    def judge(self, networks: list[list[Array]], device: str) -> list[CrossFit]:
        """Test and shrink each width's networks on their held-out rows, and score every other row."""
        from sklearn_idiv._ratio.network import apply_folds

        count, members = len(self.drawn[0]), [np.flatnonzero(self.fold == k) for k in range(self.fold.max() + 1)]
        functions, z, held_out = [], [], []
        for layers in networks:
            width = layers[0].shape[2]
            raw = pick(apply_folds(layers, self.Z[1 : 1 + width], device).T, self.fold)
            z.append(sum(rank_z(raw[rows], rows >= count) for rows in members) / len(members))
            shrinkage, intercept = best_shrinkage(raw[:count], raw[count:])
            functions.append(LogRatio(self.mean[:width], self.scale[:width], layers, shrinkage, intercept))
            held_out.append(shrinkage * raw + intercept)
        sides = []
        for pool, drawn, known in zip(self.pools, self.drawn, np.hsplit(np.array(held_out), [count]), strict=True):
            logs = _score(functions, pool.values, device) if len(drawn) < len(pool.values) else np.empty(known.shape)
            logs[:, drawn] = known
            sides.append(logs)
        return [CrossFit(*parts, self.drawn[0]) for parts in zip(functions, z, sides[0], sides[1], strict=True)]


def cross_fit(net: Any, reference: Pool, batches: Sequence[Pool], widths: Sequence[int]) -> list[list[CrossFit]]:
    """Fit each batch's ratio to the reference on each number of leading features, with the settings of a `RatioNet`.

    The networks of batches of like size train together, and give what they would alone.
    """
    from sklearn_idiv._ratio.network import padded, train_folds

    net._check_parameters()
    seed, device = draw_seed(net.random_state), resolve_device(net.device)
    problems = [_Problem.draw((reference, batch), net.max_samples, net.cv, seed) for batch in batches]
    alike, found = defaultdict(list), {}
    for place, problem in enumerate(problems):
        sizes = np.bincount(problem.fold)
        alike[len(sizes), padded(sizes.sum() - sizes.min())].append(place)
    with _torch_on(device):
        for (folds, rows), places in alike.items():
            inputs = np.zeros((len(places), folds, 1 + max(widths), rows), np.float32)
            weights = np.zeros((len(places), folds, rows), np.float32)
            for place, *tables in zip(places, inputs, weights, strict=True):
                problems[place].fill(*tables)
            trained = train_folds(
                inputs,
                weights,
                widths,
                hidden=net.hidden,
                steps=net.max_epochs,
                lr=net.lr,
                decay=net.weight_decay,
                device=device,
                seed=seed,
            )
            for place, networks in zip(places, trained, strict=True):
                found[place] = problems[place].judge(networks, device)
    return [found[place] for place in range(len(problems))]


def _score(functions: list[LogRatio], values: Array, device: str, folds: slice = slice(1)) -> Array:
    """Apply functions that scale their inputs alike, of which the last reads most. The shape is (functions, rows)."""
    from sklearn_idiv._ratio.network import apply_folds

    logs, widest = np.outer([one.intercept for one in functions], np.ones(len(values))), functions[-1]
    for rows in chunks(len(values) if any(one.shrinkage for one in functions) else 0, ROW_CELLS):
        Z = _standardise(values[rows, : len(widest.mean)].T, widest.mean, widest.scale)
        for one, out in zip(functions, logs, strict=True):
            if one.shrinkage:
                raw = apply_folds([layer[folds] for layer in one.layers], Z[: len(one.mean)], device)
                out[rows] += one.shrinkage / len(raw) * raw.sum(axis=0)
    return logs


@contextmanager
def _torch_on(device: str) -> Iterator[None]:
    from sklearn_idiv._ratio.training import trainable

    with trainable(device), one_torch_thread():
        yield


def _standardise(values: Array, mean: Array, scale: Array) -> Array:
    """Scale values of shape (features, rows)."""
    scaled = values - mean.astype(values.dtype)[:, None]
    scaled *= (1 / scale).astype(values.dtype)[:, None]
    return scaled.clip(-INPUT_LIMIT, INPUT_LIMIT, out=scaled)


def _deal_units(sides: list[Array], folds: int, seed: int) -> Array:
    """Give each row its unit's fold, spreading both sides evenly. A side with too few units is dealt by row."""
    numbers = [np.cumsum(np.bincount(units) > 0)[units] - 1 for units in sides]
    first, second = (units if units.max() + 1 >= folds else np.arange(len(units)) for units in numbers)
    strata = np.repeat(np.arange(2, dtype=np.int8), [first.max() + 1, second.max() + 1])
    return deal(strata, folds, seed)[np.concatenate([first, first.max() + 1 + second])]


def best_shrinkage(reference: Array, batch: Array) -> tuple[float, float]:
    """Find the slope and intercept of the log ratio that minimise the objective on held-out rows."""
    on_reference, on_batch = (
        np.exp(np.outer(SLOPES.astype(np.float32), side.astype(np.float32))).mean(axis=1).astype(float)
        for side in (reference, -batch)
    )
    best = np.argmin(SLOPES * (reference.mean() - batch.mean()) + 2 * np.sqrt(on_reference * on_batch))
    return float(SLOPES[best]), float(np.log(on_batch[best] / on_reference[best]) / 2)
