"""Bringing states that were saved in format 2 to format 3.

A result of format 2 held one predictive distribution, and a risk with its interval. The first becomes the prediction of
every explanation, and the interval gives the size of the drift. The figures that it reported stay as they were.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from sklearn_idiv._explain.importance import Importance
from sklearn_idiv._explain.predictive import Predictive
from sklearn_idiv._explain.reference import Reference
from sklearn_idiv._explain.weights import RiskScale, drift_coefficients
from sklearn_idiv._model.losses import Loss, resolve_loss
from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._monitor.ledger import Entry
from sklearn_idiv._posterior.baseline import Baseline
from sklearn_idiv._posterior.class_drift import ClassTerms
from sklearn_idiv._posterior.draws import Draws
from sklearn_idiv._posterior.drift import FEATURE_LIMIT, FEATURES
from sklearn_idiv._posterior.labelled import LabelledSample
from sklearn_idiv._posterior.posterior import Posterior
from sklearn_idiv._posterior.prior import LARGEST_SIZE
from sklearn_idiv._posterior.sampling import Labels, SamplingDesign
from sklearn_idiv._posterior.state import Hypothesis, State
from sklearn_idiv._posterior.value_drift import ValueTerms
from sklearn_idiv._results.diagnosis import Diagnosis
from sklearn_idiv._results.doubts import Doubt
from sklearn_idiv._results.judgement import Judge
from sklearn_idiv._results.limits import Limits, MetricLimit
from sklearn_idiv._saving.format import Packed, pack, unpack
from sklearn_idiv._stats.arrays import TINY, softmax
from sklearn_idiv._typing import Array

# A 90% interval reaches about this many sizes of the drift to each side.
INTERVAL_SIZES = 2.0
# A monitor kept its features in steps of the inverse of this.
CODE_STEPS = 20


def estimator(state: Packed) -> Packed:
    """Rename the limits, which are settled again on first use."""
    return {"_settled" if name == "_watched" else name: value for name, value in state.items()}


def metric_estimate(state: Packed) -> Packed:
    """Mark the chance of harm as unknown."""
    return state | {"chance_degraded": np.nan}


def assessment(old: Packed) -> Packed:
    """Split a result into its state and what it reported. One from a monitor's history is left to `monitor`."""
    if not len(old["row_risk"]):
        return {"_state": SimpleNamespace(**old)}
    knowledge = old["_knowledge"]
    outputs, predictive = Outputs(**knowledge["outputs"]), Predictive(**knowledge["predictive"])
    baseline, limits, diagnosis = _baseline(old, outputs, predictive), _limits(old), _diagnosis(old)
    rounds = list(map(_design, knowledge["labels"]["rounds"]))
    state = replace(
        _state(old, baseline, outputs, [predictive]), labels=Labels(**knowledge["labels"] | {"rounds": rounds})
    )
    judge = Judge(Draws(Posterior(state, baseline, limits.loss)), limits, diagnosis)
    found, limit, (low, high) = judge.findings(), old["reference_risk"] + old["tolerance"], old["interval"]
    verdict = old["verdict"]
    if limits.metrics:  # the verdict on the risk alone was not kept, and followed from these figures
        harmed = old["risk"] > limit and low > old["reference_risk"]
        verdict = "applies" if high <= limit and not old["doubts"] else "degraded" if harmed else "uncertain"
    metrics = {
        one.name: replace(old["_metrics"][one.name], chance_degraded=judge.estimate(one).chance_degraded)
        for one in limits.metrics
        if one.name in old["_metrics"]
    }
    found = replace(
        found,
        **{name: old[name] for name in ("verdict", "doubts", "row_risk", "n_labels")},
        risk=replace(found.risk, value=old["risk"], interval=old["interval"], verdict=verdict),
        metrics=metrics,
        explanations=old["_explanations"],
    )
    if not (outputs.regression or len(state.labels)):
        shares, novel_share = _class_shares(predictive, outputs.predicted)
        found = replace(found, class_shares=shares, novel_share=novel_share)
    parts = {"_state": state, "_baseline": baseline, "_limits": limits, "_diagnosis": diagnosis, "_findings": found}
    return {name: pack(part) for name, part in parts.items()} | {
        "_fixed_design": old["_fixed_offer"] and pack(_design(old["_fixed_offer"]))
    }


def monitor(state: Packed) -> Packed:
    """Give each batch the calibrated outputs as its first prediction, from the monitor's own estimator."""
    learnt = state["estimator"]._learnt()
    return state | {
        "_entries": [pack(_entry(one, learnt.losses.reference, learnt.baseline)) for one in state["_entries"]]
    }


def _entry(entry: Packed, reference: Reference, baseline: Baseline) -> Entry:
    old = vars(entry["result"]._state)
    scores, predicted = (old["_knowledge"]["outputs"][name] for name in ("scores", "predicted"))
    scores, predictive = scores.astype(float), Predictive(**old["_knowledge"]["predictive"])
    if reference.regression:
        outputs, predictive = Outputs(scores, scores[:, 0]), replace(predictive, support=predictive.support + scores)
        calibrated = reference.around(outputs.predicted)
    else:
        outputs = Outputs(scores, predicted.astype(np.intp))
        calibrated = Predictive.of_classes(softmax(reference.classes(reference.summary.raw(outputs))))
    state = _state(old, baseline, outputs, [calibrated, predictive])
    if entry["codes"].size:
        # Its features were in the order of their columns' effects on the model.
        order = np.arange(reference.view.features.shape[1])
        order = (
            order
            if reference.embedding
            else np.argsort(-reference.relevance[reference.curve_index[order]], kind="stable")
        )
        kept = np.zeros((len(outputs), len(order)), np.float32)
        kept[:, order[: entry["codes"].shape[1]]] = entry["codes"] / CODE_STEPS
        state.features[:] = reference.leading(kept, FEATURES).clip(-FEATURE_LIMIT, FEATURE_LIMIT)
    labels = (entry[name] for name in ("ids", "rows", "values", "declared"))
    return Entry(
        entry["key"],
        state,
        _diagnosis(old),
        old["verdict"] == "degraded",
        _design(old["_fixed_offer"]),
        *labels,
        *entry["heard"],
    )


def _design(old: Packed) -> SamplingDesign:
    return SamplingDesign(old["offer"], old["wants"], old["rows"])


def _baseline(old: Packed, outputs: Outputs, predictive: Predictive) -> Baseline:
    """Take the terms from the batch itself. The result's interval allowed for the reference's noise already."""
    rows, known = old["_reference_rows"], old["_knowledge"]["reference"]
    sample = LabelledSample(outputs.take(slice(0)), outputs.predicted[:0], None, rows)
    if known is not None:
        values = {name: float(value) for name, (value, _) in known.get("standards", {}).items()}
        weights = known.get("counts")
        sample = LabelledSample(Outputs(**known["outputs"]), known["targets"], weights, rows, values)
    terms: ClassTerms | ValueTerms = ClassTerms(outputs.scores.shape[1], 1 / (2 * rows + 2))
    if outputs.regression:
        terms = ValueTerms.learn(predictive, predictive.support @ predictive.mass[0], np.ones(len(outputs)))
    spreads = terms.spreads(drift_coefficients(outputs.regression).spreads)
    return Baseline(sample, terms, np.zeros(len(spreads)), np.diag(spreads**2) * 1e-6, np.diag(spreads))


def _state(old: Packed, baseline: Baseline, outputs: Outputs, predictives: list[Predictive]) -> State:
    """Give every explanation the last of the `predictives`."""
    knowledge, features = old["_knowledge"], np.zeros((len(outputs), FEATURES), np.float16)
    predictions = [baseline.terms.prediction(one, outputs) for one in predictives]
    default = Loss(resolve_loss("auto", regression=outputs.regression), knowledge["loss"]["classes"])
    risks = np.array([one.expected(default, outputs).mean() for one in predictives])
    scale, prior = RiskScale(risks[:1] + TINY, outputs.regression), knowledge["prior"]
    ends = np.array(prior["interval"]) / (prior["risk"] + TINY) * risks[-1]
    reach = np.ptp(scale(ends.clip(0, default.ceiling))) / 2 / INTERVAL_SIZES
    slope = baseline.terms.drift(predictions[-1], outputs, features).sensitivity(np.ones(len(outputs)))
    size, rise = (
        min(float(reach / (np.linalg.norm(slope @ baseline.shape) + TINY)), LARGEST_SIZE),
        float(np.diff(scale(risks[[0, -1]]))[0]),
    )
    hypotheses = [
        Hypothesis(name, weight, len(predictions) - 1, rise, float(reach), size, 0.0, 0.0)
        for name, weight in old["_explanations"].items()
        if weight
    ]
    return State(outputs, None, features, predictions, hypotheses, knowledge["seed"])


def _limits(old: Packed) -> Limits:
    metrics = [
        MetricLimit(
            **{name: value for name, value in one.items() if name != "best"},
            greater_is_better=bool(one["best"] > one["reference"] or one["best"] == one["reference"] != 0),
        )
        for one in old["_rules"]["watches"]
    ]
    return Limits(
        Loss(**old["_knowledge"]["loss"]), old["reference_risk"], old["tolerance"], old["confidence"], metrics
    )


def _diagnosis(old: Packed) -> Diagnosis:
    return Diagnosis(
        weights=old["_explanations"],
        moved=old["shift"] != "none",
        doubts=[Doubt(**one) for one in old["_rules"]["doubts"]],
        blind=old["_rules"]["blind"],
        importance=unpack(Importance, old["_weights"]),
        **{name: old[name] for name in ("p_value", "uncovered", "i_divergence", "error_bound")},
        **{name: old[f"_{name}"] for name in ("drivers", "column_changes", "outputs_only", "reference_shares")},
    )


def _class_shares(predictive: Predictive, predicted: Array) -> tuple[Array, float]:
    """Take the rows of no known class out of the classes that were not predicted."""
    count, novel = predictive.mass.shape[1], np.broadcast_to(predictive.novel, len(predicted))
    spread = (novel.sum() - np.bincount(predicted, novel, count)) / max(count - 1, 1) / len(predicted)
    return np.maximum(predictive.mass.mean(axis=0, dtype=float) - spread, 0), float(np.mean(novel))


STEPS: dict[str, Any] = {
    "DiscrepancyEstimator": estimator,
    "MetricEstimate": metric_estimate,
    "Assessment": assessment,
    "Monitor": monitor,
}
