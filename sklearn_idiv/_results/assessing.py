"""Running the stages in order, from a batch's outputs and features to its state and its diagnosis."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sklearn_idiv._explain.comparison import SIGNIFICANT, Comparison, compare
from sklearn_idiv._explain.drivers import column_effects
from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.importance import Importance
from sklearn_idiv._explain.view import View
from sklearn_idiv._inputs.profile import Changes
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._model.threads import one_blas_thread
from sklearn_idiv._posterior.baseline import Baseline
from sklearn_idiv._posterior.labelled import LabelledSample
from sklearn_idiv._posterior.prior import explain
from sklearn_idiv._posterior.state import State
from sklearn_idiv._ratio.divergence import error_bound, i_divergence, likelihood_ratio
from sklearn_idiv._ratio.estimator import RatioNet
from sklearn_idiv._results.diagnosis import Diagnosis, Drivers, by_cause
from sklearn_idiv._results.doubts import (
    Doubt,
    cannot_judge,
    find_doubts,
    memorisation_doubts,
    skill_doubts,
    vanishing_doubts,
)
from sklearn_idiv._typing import Rows

# The networks of more batches than this no longer fit in the cache.
TRAINED_TOGETHER = 8


@dataclass(frozen=True)
class Learnt:
    """The reference, or a part of it, with everything that is learnt from it on first use."""

    losses: ReferenceLosses

    @cached_property
    def sample(self) -> LabelledSample:
        """Every row's outputs, target and weight."""
        rows = self.losses.source.sample
        return LabelledSample(rows.outputs, rows.targets, rows.weights, len(rows))

    @cached_property
    def baseline(self) -> Baseline:
        """What those rows say about the drift."""
        with one_blas_thread:
            return Baseline.learn(self.losses.reference, self.sample)


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters that bear on a diagnosis."""

    ratio: RatioNet
    gamma: float
    confidence: float
    guarded: bool  # whether any metric is monitored
    frozen: bool  # whether the model came already trained
    columns: list[Hashable]  # all of a table's columns
    features: list[Hashable]  # the column behind each feature


@dataclass(frozen=True)
class Context:
    """What is known about a batch apart from its outputs and features."""

    column_changes: Changes = field(default_factory=dict)
    images: Rows = None
    doubts: tuple[str, ...] = ()


Observed = tuple[Sample, Context]
Diagnosed = tuple[State, Diagnosis]


def diagnose(learnt: Learnt, batches: Sequence[Observed], settings: Settings) -> list[Diagnosed]:
    """Compare some batches with the reference, each as it would be alone."""
    order, found = sorted(range(len(batches)), key=lambda place: len(batches[place][0])), {}
    reference = learnt.losses.reference
    for start in range(0, len(order), TRAINED_TOGETHER):
        places = order[start : start + TRAINED_TOGETHER]
        views = [reference.look(batches[place][0]) for place in places]
        for place, view, comparison in zip(places, views, compare(reference, views, settings.ratio), strict=True):
            state, weights = explain(comparison, view, learnt.losses.default, learnt.baseline)
            found[place] = state, _diagnosis(learnt.losses, view, comparison, weights, settings, batches[place][1])
    return [found[place] for place in range(len(batches))]


def _diagnosis(
    losses: ReferenceLosses,
    whole: View,
    comparison: Comparison,
    weights: dict[str, float],
    settings: Settings,
    context: Context,
) -> Diagnosis:
    reference, causes = losses.reference, by_cause(weights)
    leader = next(iter(causes))
    # A weak column that left its range, and did nothing, is a change that the model ignores.
    ignored = leader == "covariate" and comparison.columns.foreign.max(initial=0) > 1 / 2
    inputs_moved = (comparison.feature_ratio.p_value < SIGNIFICANT and not ignored) or len(comparison.columns.hidden)
    moved = bool(comparison.outputs_moved or inputs_moved)
    if moved and leader == "class_mix":
        importance = Importance(losses.source, comparison.class_shares / reference.shares)
    else:
        importance = Importance.of_ratio(losses.source, comparison.feature_ratio.fit)
    r = np.exp(comparison.output_ratio.fit.on_reference[reference.fair_rows])
    rv = r * likelihood_ratio(r, settings.gamma)
    # The statistic bounds a change in risk, and no change can be larger than the loss allows.
    largest = max(losses.risk, losses.loss.ceiling - losses.risk)
    return Diagnosis(
        weights=weights,
        moved=moved,
        doubts=list(_doubts(losses, whole, comparison, causes, settings, context)),
        blind=cannot_judge(reference, whole),
        p_value=comparison.output_ratio.p_value,
        uncovered=comparison.uncovered,
        i_divergence=min(i_divergence(rv, losses.labelled[reference.fair_rows]), largest),
        error_bound=error_bound(rv, losses.largest, settings.confidence),
        drivers=_rank_columns(comparison, settings) if settings.columns else {},
        column_changes=context.column_changes,
        reference_shares=None if reference.regression else reference.counts / reference.counts.sum(),
        outputs_only=not whole.sample.features.shape[1],
        importance=importance,
    )


def _doubts(
    losses: ReferenceLosses,
    whole: View,
    comparison: Comparison,
    causes: dict[str, float],
    settings: Settings,
    context: Context,
) -> Iterator[Doubt]:
    leaks = memorisation_doubts(comparison) if settings.frozen else ()
    yield from map(Doubt, (*context.doubts, *leaks, *find_doubts(comparison, whole, losses, causes)))
    yield from skill_doubts(losses)
    if settings.guarded:
        yield from vanishing_doubts(losses, whole, comparison.units.design_effect)


def _rank_columns(comparison: Comparison, settings: Settings) -> Drivers:
    sizes = column_effects(comparison)
    effects = dict(zip(settings.features, sizes.tolist(), strict=True))
    return dict(sorted(((name, effects.get(name, 0.0)) for name in settings.columns), key=lambda item: -item[1]))
