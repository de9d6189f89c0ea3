"""Running the stages in order, from a batch's outputs and features to its assessment."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sklearn_idiv._explain.comparison import Comparison, compare
from sklearn_idiv._explain.drivers import column_effects
from sklearn_idiv._explain.estimates import ReferenceLosses
from sklearn_idiv._explain.importance import Importance
from sklearn_idiv._explain.view import View
from sklearn_idiv._infer.labels.risk import Prior
from sklearn_idiv._inputs.profile import Changes
from sklearn_idiv._model.outputs import Sample
from sklearn_idiv._posterior.posterior import Knowledge
from sklearn_idiv._posterior.prior import infer
from sklearn_idiv._posterior.sampling import Labels
from sklearn_idiv._ratio.divergence import error_bound, i_divergence, likelihood_ratio
from sklearn_idiv._ratio.estimator import RatioNet
from sklearn_idiv._results.assessment import Assessment, Drivers
from sklearn_idiv._results.doubts import (
    Doubt,
    cannot_judge,
    find_doubts,
    memorisation_doubts,
    skill_doubts,
    vanishing_doubts,
)
from sklearn_idiv._results.judgement import Rules, judge
from sklearn_idiv._results.verdict import decide, name_shift
from sklearn_idiv._results.watched import Watch
from sklearn_idiv._typing import Rows

# The networks of more batches than this no longer fit in the cache.
TRAINED_TOGETHER = 8


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters that bear on an assessment."""

    ratio: RatioNet
    gamma: float
    tolerance: float
    confidence: float
    watches: list[Watch]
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


def build_assessments(losses: ReferenceLosses, batches: Sequence[Observed], settings: Settings) -> list[Assessment]:
    """Assess some batches, each as it would be alone."""
    order, found = sorted(range(len(batches)), key=lambda place: len(batches[place][0])), {}
    for start in range(0, len(order), TRAINED_TOGETHER):
        places = order[start : start + TRAINED_TOGETHER]
        views = [losses.reference.look(batches[place][0]) for place in places]
        comparisons = compare(losses.reference, views, settings.ratio)
        for place, view, comparison in zip(places, views, comparisons, strict=True):
            found[place] = _assessment(losses, view, comparison, settings, batches[place][1])
    return [found[place] for place in range(len(batches))]


def _assessment(
    losses: ReferenceLosses, whole: View, comparison: Comparison, settings: Settings, context: Context
) -> Assessment:
    reference, loss, sample = losses.reference, losses.loss, whole.sample
    inference = infer(comparison, whole, losses, settings.confidence)
    leaks = memorisation_doubts(comparison) if settings.frozen else ()
    doubts = [
        *map(Doubt, (*context.doubts, *leaks, *find_doubts(comparison, whole, losses, inference))),
        *skill_doubts(losses),
        *(vanishing_doubts(losses, whole, comparison.units.design_effect) if settings.watches else ()),
    ]
    rules = Rules(
        losses.risk,
        settings.tolerance,
        settings.watches,
        doubts,
        cannot_judge(reference, whole),
        inference.weights.get("fault", 0) > 1 / 2,
    )
    prior = Prior(inference.risk, inference.interval, settings.confidence, reference.regression)
    knowledge = Knowledge(
        loss, sample.outputs, inference.predictive, prior, Labels.none(), losses.known, reference.seed
    )
    found = judge(knowledge, rules)
    shift = name_shift(
        comparison, inference, decide(found.risk, found.interval, losses.risk, settings.tolerance, doubtful=True)
    )

    if shift == "class_mix":
        weights = Importance(losses.source, comparison.class_shares / reference.shares)
    else:
        weights = Importance.of_ratio(losses.source, comparison.feature_ratio.fit)
    r = np.exp(comparison.output_ratio.fit.on_reference)
    rv = r * likelihood_ratio(r, settings.gamma)
    return Assessment(
        verdict=found.verdict,
        risk=found.risk,
        interval=found.interval,
        reference_risk=losses.risk,
        tolerance=settings.tolerance,
        confidence=settings.confidence,
        shift=shift,
        doubts=found.doubts,
        # The statistic bounds a change in risk, and no change can be larger than the loss allows.
        i_divergence=min(i_divergence(rv, losses.labelled), max(losses.risk, loss.ceiling - losses.risk)),
        error_bound=error_bound(rv, losses.largest, settings.confidence),
        p_value=comparison.output_ratio.p_value,
        uncovered=comparison.uncovered,
        _weights=weights,
        _reference_rows=len(reference.sample),
        row_risk=found.row_risk,
        loss=loss.name,
        _explanations=inference.weights,
        _column_changes=context.column_changes,
        _metrics=found.metrics,
        _knowledge=knowledge,
        _rules=rules,
        _reference_shares=None if reference.regression else reference.counts / reference.counts.sum(),
        _drivers=_rank_columns(comparison, settings) if settings.columns else {},
        _rows=context.images,
        _outputs_only=not sample.features.shape[1],
    )


def _rank_columns(comparison: Comparison, settings: Settings) -> Drivers:
    sizes = column_effects(comparison)
    effects = dict(zip(settings.features, sizes.tolist(), strict=True))
    return dict(sorted(((name, effects.get(name, 0.0)) for name in settings.columns), key=lambda item: -item[1]))
