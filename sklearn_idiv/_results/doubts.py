"""The reasons to withhold "applies", whatever the estimate says."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from sklearn_idiv._explain.comparison import SIGNIFICANT, Comparison
from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.reference import LEAST_ROWS, Reference, effective_counts, learnt
from sklearn_idiv._explain.view import View
from sklearn_idiv._model.guards import reproduces_labels
from sklearn_idiv._posterior.posterior import Posterior
from sklearn_idiv._results.verdict import rare_classes
from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._stats.memorisation import rough_part, score_z, shrinkage_z
from sklearn_idiv._stats.significance import SIGNIFICANT_Z, effective_rows, mean_test
from sklearn_idiv._typing import Array

# A share of the batch, or of a variance, that is too large to pass over.
MATERIAL = 0.1
EXAMPLES = 5
# With fewer labels than this, their interval is too wide to be worth a verdict.
LEAST_LABELS = 20
# A sample can be trusted to show the tail in which it expects this many rows.
TAIL_ROWS = 1.5
# From this squared relative error, the losses that a sample may miss are too large for its mean to say much.
HEAVY_TAIL = 0.03


@dataclass(frozen=True)
class Doubt:
    """One reason, and how many of the batch's labels settle it."""

    text: str
    labels: float = LEAST_LABELS


def cannot_judge(reference: Reference, batch: View) -> bool:
    """Tell whether there are too few rows, or the batch is nearly all of classes that the reference lacks."""
    if _too_few(reference, batch) or reference.regression:
        return _too_few(reference, batch)
    absent = reference.counts == 0
    return bool(
        absent.mean() <= 1 / 2 and np.average(absent[batch.outputs.predicted], weights=batch.sample.weights) > 3 / 4
    )


def _too_few(reference: Reference, batch: View) -> bool:
    """Tell whether either side is too small for a verdict."""
    return min(_rows(batch), len(reference.view)) < LEAST_ROWS


def _rows(batch: View) -> int:
    """Give the number of rows that a batch is worth, which is less if their weights differ."""
    return round(effective_rows(batch.sample.row_weights))


def find_doubts(
    comparison: Comparison, whole: View, losses: ReferenceLosses, causes: dict[str, float]
) -> Iterator[str]:
    """Give each reason as a sentence or two."""
    reference = comparison.reference
    if _too_few(reference, whole):
        yield (
            f"There are too few rows to judge: {_rows(whole)} in the batch and {len(reference.view)} in the reference, "
            f"where each needs {LEAST_ROWS}."
            + " Rows with unequal weights count as fewer."
            * (whole.sample.weights is not None or reference.sample.weights is not None)
        )
    yield from _impossible_answers(reference, whole, losses)
    if _is_unexplained(comparison, losses, causes):
        yield "The model's outputs moved in a way that the reference cannot vouch for, so its confidence means little."
    elif _is_blind(comparison):
        yield "The batch plainly differs, yet the ratio network did not learn how. Check the settings of `ratio`."


def skill_doubts(losses: ReferenceLosses) -> Iterator[Doubt]:
    """Say so if the model is of no use on the reference. No labels on a batch can mend that."""
    if _is_constant(losses.reference):
        yield Doubt("The model gives every reference row the same answer, so its outputs cannot show a change.", np.inf)
    elif len(losses.reference.view) >= LEAST_ROWS and (cause := losses.lack_of_skill):
        yield Doubt(f"On the reference, the model does no better than always giving the same answer. {cause}", np.inf)


def vanishing_doubts(losses: ReferenceLosses, whole: View, design_effect: float) -> Iterator[Doubt]:
    """Name each rare class that the model predicts far less often than before.

    Without labels, a class that the model no longer finds looks just like one that has gone.
    """
    reference, classes = losses.reference, losses.loss.classes
    if classes is None:
        return
    before, now = reference.predicted_counts, effective_counts(whole.outputs.predicted, whole.sample, len(classes))
    for k in rare_classes(reference.counts):
        counts, half = np.array([now[k], now[k] + before[k]]) / design_effect, now.sum() / 2
        if before[k] and bdtr(np.floor(counts[0]), int(counts[1]), half / (half + before.sum())) < SIGNIFICANT:
            yield Doubt(
                f"The model predicts class {classes.tolist()[k]!r} for {now[k] / now.sum():.2%} of the batch, and for "
                f"{before[k] / before.sum():.2%} of the reference. Either the class has "
                "become rarer or the model no longer finds it.",
                LEAST_LABELS / 2 * reference.counts.sum() / reference.counts[k],
            )


def label_doubts(posterior: Posterior, limit: float, *, too_few: bool) -> Iterator[str]:
    """Say why a batch's labels fall short of a verdict, or why those that wait stand against "applies"."""
    state, count = posterior.state, len(posterior.state.labels)
    if count and too_few:
        yield f"There are too few labels to judge; label at least {LEAST_LABELS} rows."
    if state.outputs.regression and 0 < count < len(state) and len(few := posterior.baseline.sample.few):
        tail = _unseen_tail(few.losses(posterior.loss), few.row_weights, count)
        if tail * (1 / count - 1 / len(state)) > HEAVY_TAIL:
            yield f"A few very large losses make up much of the risk, and {count} labels can miss them all."
    if len(state.waiting):
        rows = np.r_[state.labels.rows, state.waiting.rows]
        targets = np.r_[posterior.labelled.targets, posterior.targets(state.waiting)]
        losses = posterior.loss(posterior.widened(state.outputs.take(rows)), targets)
        if state.row_weights[rows] @ losses > limit * state.row_weights.sum():
            yield "The labels that have come already put these rows beyond the limit, whatever the others are."


def _unseen_tail(losses: Array, weights: Array, labels: int) -> float:
    """Give the part of the squared coefficient of variation that lies in the tail which `labels` rows miss."""
    order, shares = np.argsort(losses), weights / weights.sum()
    levels = np.cumsum(shares[order]) - shares[order] / 2
    seen = np.minimum(losses, np.interp(max(1 - TAIL_ROWS / labels, 1 / 2), levels, losses[order]))
    whole, part = (shares @ (values - shares @ values) ** 2 for values in (losses, seen))
    return float((whole - part) / ((shares @ losses) ** 2 + TINY))


def memorisation_doubts(comparison: Comparison) -> Iterator[str]:
    """Say so if a frozen model seems to have been trained on the reference."""
    reference, sides = comparison.reference, (comparison.reference.view, comparison.batch)
    # A model that is always right although no sum of curves resembles it has more likely learnt the rows than a rule.
    rough = reference.surrogate_error > 2 * MATERIAL if reference.curves else comparison.outputs_moved
    seen = rough and reproduces_labels(reference.view.outputs, reference.view.sample.targets)
    # Another choice of rows can have a smaller rough part too.
    if not seen and reference.curves and (z := _memorisation_z(reference)) > 0 and not len(comparison.columns.moved):
        outputs = np.vstack([side.linear for side in sides])
        parts = np.split(rough_part(outputs, np.vstack([side.basis_scores for side in sides])), [len(reference.view)])
        # A model that is short of its best shows the first sign on any rows, so that alone is never enough.
        seen = (
            min(z, SIGNIFICANT_Z) / 2 + shrinkage_z(*parts) / np.sqrt(reference.dependence.units.design_effect)
            > SIGNIFICANT_Z
        )
    if seen:
        yield (
            "The model seems to have been trained on the reference's rows, so the reference risk and the estimate are "
            "probably too low. Use held-out rows, or have an untrained model cross-fitted."
        )


@learnt
def _memorisation_z(reference: Reference) -> float:
    """Give how much better the model's rough part predicts the labels than its smooth part, in standard errors."""
    view, targets = reference.view, reference.view.sample.targets[:, None]
    proba = None if reference.regression else view.proba
    residuals = targets - view.signal if proba is None else (targets == np.arange(proba.shape[1])) - proba
    return score_z(rough_part(view.signal, view.basis_scores), view.signal, residuals, proba)


@learnt
def _is_constant(reference: Reference) -> bool:
    """Tell whether the model's outputs vary by no more than the folds of a constant model do."""
    scores, targets = reference.view.outputs.scores, reference.view.sample.targets
    if len(np.unique(scores[:, 0])) >= LEAST_ROWS / 2:
        return False
    if reference.regression:
        return bool(scores.std() <= MATERIAL * targets.std() / 2)
    return bool(np.exp(scores).std(axis=0).max() <= MATERIAL * np.sqrt(1 - reference.shares.max()) / 2)


def _is_blind(comparison: Comparison) -> bool:
    """Tell whether a network found only a small part of the divergence that the move of the means alone proves."""
    before, batch = comparison.reference.view.moments, comparison.batch
    move = batch.moments.mean - before.mean
    for ratio, width in ((comparison.output_ratio, batch.summary_width), (comparison.feature_ratio, len(move))):
        z, length = mean_test(move[:width], before.covariance[:width, :width], comparison.mean_variance())
        if z > 2 * SIGNIFICANT_Z and length > 1 and ratio.divergence < MATERIAL * min(length / 2, 2):
            return True
    return False


def _impossible_answers(reference: Reference, whole: View, losses: ReferenceLosses) -> Iterator[str]:
    """Name the answers that the reference's labels cannot vouch for."""
    said = whole.outputs.predicted
    if reference.regression:
        low, high = reference.bounds
        if count := np.count_nonzero(np.abs(said - said.clip(low, high)) > high - low + losses.default.risk):
            yield (
                f"{count} predictions lie far beyond every label of the reference, which run from {low:.6g} to "
                f"{high:.6g}. They count as errors, and lead riskiest_rows."
            )
        return
    absent = reference.counts == 0
    if (share := np.average(absent[said], weights=whole.sample.weights)) > MATERIAL / 2:
        counts = np.bincount(said, minlength=len(absent)) * absent
        classes = np.asarray(losses.loss.classes).tolist()
        names = [repr(classes[k]) for k in np.argsort(-counts, kind="stable") if counts[k]]
        listed = ", ".join(names[:EXAMPLES]) + f" and {len(names) - EXAMPLES} more" * (len(names) > EXAMPLES)
        yield (
            f"The reference has no row of class {listed}, which the model predicts for {share:.0%} of the batch. "
            "Add labelled rows of every class to the reference."
        )


def _is_unexplained(comparison: Comparison, losses: ReferenceLosses, causes: dict[str, float]) -> bool:
    """Tell whether the outputs moved, and neither a class mix nor a choice among familiar rows says why."""
    reference, columns = comparison.reference, comparison.columns
    allowed = MATERIAL * losses.default.relative_risk**2  # the stronger the model, the less it takes to matter
    if columns.hidden_effects.sum() > allowed:
        return True
    if not comparison.outputs_moved or causes.get("class_mix", 0) > 1 / 2:
        return False
    if reference.curves and not len(columns.moved) and columns.surrogate_excess > reference.surrogate_error + allowed:
        return True
    foreign = causes.get("unfamiliar", 0) + causes.get("new_class", 0) > 1 / 2
    return comparison.output_ratio.divergence > MATERIAL and (foreign or comparison.uncovered > 3 * MATERIAL)
