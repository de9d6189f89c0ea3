"""From what is known about a batch to the figures that a result shows, and to the rows that it asks labels for."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_idiv._infer.labels.risk import HEAVY_TAIL
from sklearn_idiv._posterior.posterior import Knowledge
from sklearn_idiv._posterior.sampling import Round
from sklearn_idiv._results.doubts import LEAST_LABELS, Doubt
from sklearn_idiv._results.verdict import VERDICTS, decide
from sklearn_idiv._results.watched import MetricEstimate, Watch
from sklearn_idiv._stats.arrays import TINY
from sklearn_idiv._typing import Array

TOO_FEW_LABELS = f"There are too few labels to judge; label at least {LEAST_LABELS} rows."
# This share of the risk's labels is spread evenly: the shift that labels should catch is one that the estimate missed.
EVEN_SHARE = 0.75
# The share of the labels that is chosen for metrics that the user named, or else for the guards.
METRIC_SHARE, GUARD_SHARE = 0.7, 0.3
# This many labels of a rare class show that it is still there.
LEAST_SEEN = 3


@dataclass(frozen=True)
class Rules:
    """What a batch is judged by, apart from its labels."""

    reference_risk: float
    tolerance: float
    watches: list[Watch]
    doubts: list[Doubt]
    blind: bool  # whether the rows are too few, or too strange, for any verdict without labels
    damaged: bool = False  # whether a fault upstream is the likeliest explanation


@dataclass(frozen=True)
class Judgement:
    """The figures of a result that labels change."""

    verdict: str
    risk: float
    interval: tuple[float, float]
    row_risk: Array
    doubts: tuple[str, ...]
    metrics: dict[str, MetricEstimate]  # those that bear on the verdict


def is_blind(knowledge: Knowledge, rules: Rules) -> bool:
    """Tell whether every verdict must be "uncertain"."""
    count = len(knowledge.labels)
    return count < min(LEAST_LABELS, len(knowledge.outputs)) if count else rules.blind


def risk_verdict(
    knowledge: Knowledge, rules: Rules, risk: float, interval: tuple[float, float], *, doubtful: bool
) -> str:
    """Give the verdict on the risk alone."""
    if is_blind(knowledge, rules):
        return "uncertain"
    return decide(risk, interval, rules.reference_risk, rules.tolerance, doubtful=doubtful)


def judge_metric(watch: Watch, knowledge: Knowledge, rules: Rules, *, doubtful: bool) -> MetricEstimate:
    """Estimate one metric and give its verdict.

    A rare class that has left the batch is no failure of the model's, so its guard says "degraded" only after a fault
    or once labels have shown the class.
    """
    found = watch.judge(knowledge, doubtful=doubtful, blind=is_blind(knowledge, rules))
    if watch.guard and found.verdict == "degraded" and not rules.damaged:
        label = watch.options.get("pos_label", np.asarray(knowledge.loss.classes)[1])
        if knowledge.labels.values.tolist().count(label) < LEAST_SEEN:
            return replace(found, verdict="uncertain")
    return found


def judge(knowledge: Knowledge, rules: Rules) -> Judgement:
    """Estimate the risk and the watched metrics, and give the verdict."""
    count, blind = len(knowledge.labels), is_blind(knowledge, rules)
    lifted = count if len(knowledge.open_rows) else np.finfo(float).max
    doubts = [doubt.text for doubt in rules.doubts if doubt.labels > lifted] + [TOO_FEW_LABELS] * (blind and count > 0)
    if knowledge.tail_noise > HEAVY_TAIL:
        doubts.append(f"A few very large losses make up much of the risk, and {count} labels can miss them all.")
    row_risk = knowledge.updated.expected(knowledge.loss, knowledge.outputs)
    risk, low, high = knowledge.estimate
    risk = float(row_risk.mean()) if count else risk
    interval = (min(low, risk), max(high, risk)) if len(knowledge.open_rows) else (risk, risk)
    verdict = risk_verdict(knowledge, rules, risk, interval, doubtful=bool(doubts))
    metrics = {
        watch.name: judge_metric(watch, knowledge, rules, doubtful=bool(doubts))
        for watch in rules.watches
        if watch.counts(knowledge)
    }
    verdict = max([verdict, *(one.verdict for one in metrics.values())], key=VERDICTS.index)
    return Judgement(verdict, risk, interval, row_risk, tuple(doubts), metrics)


def next_offer(knowledge: Knowledge, watches: list[Watch]) -> Round:
    """Offer the unlabelled rows, by what their labels would tell about the risk and the metrics (Neyman 1934)."""
    rows = np.setdiff1d(knowledge.open_rows, knowledge.labels.skipped, assume_unique=True)

    def shares(spreads: Array) -> Array:
        return (spreads[rows] + TINY) / (spreads[rows] + TINY).sum()

    of_risk = shares(np.sqrt(knowledge.updated.moments(knowledge.loss, knowledge.outputs)[1]))
    wants = EVEN_SHARE / max(len(rows), 1) + (1 - EVEN_SHARE) * of_risk
    if watches:
        part = GUARD_SHARE if all(watch.guard for watch in watches) else METRIC_SHARE
        wants = (1 - part) * wants + part * np.mean(
            [shares(one.measure(knowledge).influence()) for one in watches], axis=0
        )
    return Round.plan(rows, wants * len(rows), knowledge.order[rows], knowledge.seed + len(knowledge.labels.rounds))
