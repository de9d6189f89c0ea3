"""An additive surrogate of a model: its outputs as a sum of one curve for each column (Hastie and Tibshirani 1986)."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from sklearn_idiv._stats.arrays import TINY, chunks, quantiles
from sklearn_idiv._stats.significance import JITTER, SIGNIFICANT_Z
from sklearn_idiv._typing import Array

# The surrogate has about this many parameters at most, and no curve has more knots than this.
MAX_PARAMETERS, MAX_KNOTS = 480, 12
# A column is taken to be ignored if it explains less than this share of the outputs' variance.
LEAST_SHARE = 3e-4
# Numbers that stand for one column in the diagnosis.
MAX_BASIS = 3
# Rows enough to find a pair of columns that act together.
PAIR_ROWS = 2000
# Quantiles at which two distributions of effects are compared.
EFFECT_LEVELS = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True)
class Curve:
    """A column that the model responds to. Its tables hold a row for each knot, and a last one for missing values."""

    index: int  # among the features
    knots: Array
    effect: Array  # its additive part of the outputs
    basis_scores: Array  # uncorrelated functions of unit variance that span its effect and its own shape
    interaction: float  # the variance of the outputs that it explains only together with another column
    variance: float  # all that it explains, with half of the interaction

    @cached_property
    def _lines(self) -> list[Array]:
        """For the effect and for the basis scores: each piece's start, then the heights there, then the slopes."""
        lines, starts = [], np.append(self.knots, 0)
        for table in (self.effect, self.basis_scores):
            slopes = np.zeros(table.shape)
            slopes[:-2] = np.diff(table[:-1], axis=0) / np.diff(self.knots)[:, None]
            lines.append(np.vstack([starts, table.T, slopes.T]))
        return lines

    def _read(self, lines: Array, cells: Array) -> Array:
        inside = np.fmin(np.fmax(cells, self.knots[0], dtype=float), self.knots[-1])
        if len(self.knots) <= MAX_KNOTS:  # among so few, a binary search is slowed by its unpredictable branches
            piece = (inside >= self.knots[1:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.intp)
        else:
            piece = self.knots[1:].searchsorted(inside, "right")
        piece[np.isnan(cells)] = len(self.knots)
        found, middle = lines.take(piece, axis=1), len(lines) // 2 + 1
        return found[1:middle] + found[middle:] * (inside - found[0])

    def effect_at(self, cells: Array) -> Array:
        """Evaluate the effect, which is flat beyond the knots. The shape is (outputs, rows)."""
        return self._read(self._lines[0], cells)

    def basis_at(self, cells: Array) -> Array:
        """Evaluate the basis scores in the same way."""
        return self._read(self._lines[1], cells)


def encode(curves: list[Curve], values: Array, out: Array | None = None) -> Array:
    """Give the curves' basis scores for a table, with shape (rows, basis scores)."""
    ends = np.cumsum([0, *(curve.basis_scores.shape[1] for curve in curves)])
    basis_scores = np.empty((len(values), ends[-1]), np.float32, order="F") if out is None else out
    for rows in chunks(len(values), 2 * MAX_BASIS + 1):
        for curve, (start, end) in zip(curves, pairwise(ends.tolist()), strict=True):
            basis_scores[rows, start:end] = curve.basis_at(values[rows, curve.index]).T
    return basis_scores


def effects(curves: list[Curve], values: Array) -> Array:
    """Give each curve's part of the surrogate's outputs, with shape (curves, outputs, rows)."""
    return np.array([curve.effect_at(values[:, curve.index]) for curve in curves], np.float32)


def effect_quantiles(curves: list[Curve], parts: Array, basis_scores: Array) -> tuple[Array, Array]:
    """Give the quantiles of each function by which a curve moves the outputs, and each function's curve.

    The functions are the curves' `effects`, and their parts in interactions, which are taken to follow their
    basis scores.
    """
    widths = np.array([curve.basis_scores.shape[1] for curve in curves])
    sizes = np.repeat(np.sqrt([curve.interaction for curve in curves] / widths), widths).astype(np.float32)
    table = np.vstack([parts.reshape(-1, len(basis_scores)), basis_scores.T[sizes > 0] * sizes[sizes > 0, None]])
    table.sort()
    places = np.arange(len(curves))
    curve_index = np.concatenate([np.repeat(places, parts.shape[1]), np.repeat(places, widths)[sizes > 0]])
    return table[:, (EFFECT_LEVELS * len(basis_scores)).astype(int)].astype(float), curve_index


def residual_effects(residual: Array, values: Array, moves: Array, noise: float, usual: float) -> Array:
    """Credit some columns with the surrogate's `residual` on new rows, whose mean square is `usual` on the old ones.

    Each gets what its `values` significantly explain by least squares. A move of the residual's mean that they leave
    unexplained is shared in proportion to `moves`. The effects are mean squares.
    """
    values = values / np.abs(values).max(axis=0, initial=TINY)
    centred, mean = values - values.mean(axis=0), residual.mean(axis=0)
    slopes = np.linalg.lstsq(centred, residual - mean, rcond=None)[0]
    strength, left = np.mean(slopes**2, axis=1), np.mean((residual - mean - centred @ slopes) ** 2)
    strength *= strength * centred.var(axis=0) > (SIGNIFICANT_Z + np.log10(len(moves))) ** 2 * noise * left
    effects, push = np.minimum(strength * np.mean(values**2, axis=0), np.mean(residual**2)), np.mean(mean**2)
    # Interactions move the residual's mean too when the rows change, but by a small part of its usual size.
    if push > usual / SIGNIFICANT_Z and effects.sum() < push / 2:
        effects += push * moves / moves.sum()
    return effects * (effects > np.sqrt(LEAST_SHARE) / SIGNIFICANT_Z)


def _by_parabola(values: Array, outputs: Array) -> Array:
    """Give the sum of squares that each column explains by a line, a square and whether it is missing."""
    known = np.isfinite(values)
    centre = np.sum(values, axis=0, where=known, dtype=float) / np.maximum(known.sum(axis=0), 1)
    linear = np.where(known, values - centre.astype(values.dtype), 0)
    linear = (linear / np.maximum(np.abs(linear).max(axis=0), 1e-30)).astype(np.float32)
    explained = np.zeros(values.shape[1])
    for term in (linear, linear**2, *[~known] * (not known.all())):
        centred = term - term.mean(axis=0, dtype=np.float32)
        explained += np.sum((centred.T @ outputs) ** 2, axis=1) / (np.einsum("ij,ij->j", centred, centred) + 1e-6)
    return explained


def screen(values: Array, categorical: Array, outputs: Array) -> Array:
    """Give the share of the outputs' variance that each column explains alone: by its levels, or by a parabola."""
    outputs = (outputs - outputs.mean(axis=0)).astype(np.float32)
    parts = chunks(values.shape[1], len(values) // 4)
    explained = np.concatenate([_by_parabola(np.ascontiguousarray(values[:, part]), outputs) for part in parts])
    for j in np.flatnonzero(categorical):
        levels = np.nan_to_num(values[:, j] + 1).astype(np.intp)
        counts = np.bincount(levels)
        between = sum(np.bincount(levels, column) ** 2 for column in outputs.T) / np.maximum(counts, 1)
        explained[j] = between.sum() - np.count_nonzero(counts) * outputs.var(axis=0).sum()
    return explained / (float(np.sum(outputs**2)) + TINY)


@dataclass(frozen=True)
class _Basis:
    """Centred functions of one column, from which its curve is made."""

    knots: Array
    table: Array  # their values at the knots
    rows: Array  # their values on the rows, with shape (functions, rows)
    shape: Array  # at the knots: the column's rank, or flags for its two commonest levels
    freedom: int


def _basis(cells: Array, categorical: bool, size: int, outputs: Array, *, merge: bool) -> _Basis:
    """Make `size` hat functions, or a flag for each level; with `merge`, only a few mixtures of the flags."""
    ordered = np.sort(cells[np.isfinite(cells)]).astype(float)
    if categorical or not len(ordered):
        knots = np.arange(ordered.max(initial=-1) + 2)
        shape = np.eye(len(knots) + 1, 2)
    else:
        # Cosine spacing puts more knots in the tails, where a few rows span a wide range.
        knots = np.unique(quantiles(ordered, (1 - np.cos(np.linspace(0, np.pi, size))) / 2))
        ranks = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / (2 * len(ordered))
        shape = np.sqrt(12) * np.r_[ranks, 1 / 2][:, None]
    count, rows = len(knots), np.arange(len(cells))
    place = np.where(np.isnan(cells), count, np.interp(cells, knots, np.arange(count)))
    left, hats = place.astype(np.intp), np.zeros((count + 1, len(cells)), np.float32)
    hats[np.minimum(left + 1, count), rows] = place - left
    hats[left, rows] = 1 - (place - left)
    shares, table = hats.mean(axis=1, dtype=float), np.eye(count + 1)
    if merge and count > size:
        means = hats @ outputs / (len(cells) * shares[:, None] + 1)
        table = np.linalg.svd(means, full_matrices=False)[0][:, : max(size - 2, 1)] * np.sqrt(count)
        table = np.c_[table, shape]
        hats = table.T.astype(np.float32) @ hats
    # A level or a gap that the reference never had says nothing, so it gets the mean.
    seen, centre = shares[:, None] > 0, shares @ table
    hats -= centre[:, None].astype(np.float32)
    return _Basis(knots, seen * (table - centre), hats, shape, int(seen.sum()) - 1)


def fit_curves(values: Array, columns: Array, categorical: Array, outputs: Array) -> list[Curve]:
    """Fit outputs of shape (rows, outputs) on the listed columns. Return the curves that matter, strongest first."""
    rows, outputs = len(values), (outputs - outputs.mean(axis=0)).astype(np.float32)
    size = int(np.clip(min(rows / 8, MAX_PARAMETERS) / len(columns), 3, MAX_KNOTS))
    merge = np.nan_to_num(values[:, columns[categorical[columns]]]).max(axis=0, initial=0).sum() > MAX_PARAMETERS
    bases = [_basis(values[:, j], categorical[j], size, outputs, merge=merge) for j in columns]
    parts = [slice(*pair) for pair in pairwise(np.cumsum([0, *(len(basis.rows) for basis in bases)]))]
    design = np.vstack([basis.rows for basis in bases])
    gram = (design @ design.T).astype(float)
    heights = np.linalg.solve(gram + np.eye(len(gram)), design @ outputs)
    residual, least = outputs - design.T @ heights.astype(np.float32), LEAST_SHARE * float(outputs.var(axis=0).sum())
    noise = float(np.sum(residual**2)) / max(rows - sum(basis.freedom for basis in bases), rows / 4)

    basis_scores = [
        _codes(basis, heights[part], gram[part, part] / rows) for basis, part in zip(bases, parts, strict=True)
    ]
    pairs = _interactions(
        [mix.T[:2].astype(np.float32) @ b.rows for mix, b in zip(basis_scores, bases, strict=True)], residual
    )
    curves = []
    for j, basis, part, mix, together in zip(columns, bases, parts, basis_scores, pairs, strict=True):
        alone = float(np.sum(heights[part] * (gram[part, part] @ heights[part]))) / rows
        alone *= alone > max(least, SIGNIFICANT_Z * noise * basis.freedom / rows)
        together *= together > np.sqrt(LEAST_SHARE) * outputs.var(axis=0).sum()
        if alone + together and mix.size:
            tables = basis.table @ heights[part], basis.table @ mix
            curves.append(Curve(int(j), basis.knots, *tables, float(together), float(alone + together / 2)))
    return sorted(curves, key=lambda curve: -curve.variance)


def _codes(basis: _Basis, heights: Array, covariance: Array) -> Array:
    """Span a column's effect and its own shape by a few uncorrelated mixtures of its basis, of unit variance."""
    merged = len(heights) != len(basis.shape)  # its last functions are then the shape itself
    shape = np.eye(len(heights))[:, -basis.shape.shape[1] :] if merged else basis.shape
    shapes = np.c_[heights / np.sqrt(max(np.sum(heights * (covariance @ heights)), 1e-30)), shape]
    strength, axes = np.linalg.eigh(shapes.T @ covariance @ shapes)
    best = np.flatnonzero(strength > JITTER)[::-1][:MAX_BASIS]
    return shapes @ axes[:, best] / np.sqrt(strength[best])


def _interactions(basis_scores: list[Array], residual: Array) -> Array:
    """For each column, give the most of the residual's variance that its basis times another column's explains."""
    curve_index = np.repeat(np.arange(len(basis_scores)), list(map(len, basis_scores)))
    stacked, residual = np.vstack(basis_scores)[:, :PAIR_ROWS].clip(-SIGNIFICANT_Z, SIGNIFICANT_Z), residual[:PAIR_ROWS]
    squares = stacked**2
    size, explained = squares @ squares.T + 1e-12, np.zeros((len(curve_index), len(curve_index)))
    for left in residual.T[np.argsort(-residual.var(axis=0))[:MAX_BASIS]]:
        weighted = stacked * left
        link = weighted @ stacked.T
        # There are many pairs, so each must pass twice the usual bar.
        explained += (link**2 > (2 * SIGNIFICANT_Z) ** 2 * (weighted**2 @ squares.T)) * link**2 / size / len(left)
    member = np.eye(len(basis_scores))[curve_index]
    return (member.T @ explained @ member * (1 - np.eye(len(basis_scores)))).max(axis=1)
