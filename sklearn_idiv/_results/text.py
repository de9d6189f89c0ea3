"""An assessment in plain words. The printed form, the plots and the page all take their words from here."""

import textwrap
from collections.abc import Hashable, Iterator

from sklearn_idiv._results.summary import ClassShare, Gauge, RiskyRow, Summary

# A smaller effect, in standard deviations of the outputs, or a smaller share is not worth a user's attention.
NOTABLE = 0.05
# A second explanation is named from this weight.
PLAUSIBLE = 0.2
PRINTED_COLUMNS = 3

HEADLINES = {
    "applies": "The model still applies to this batch, as far as can be seen.",
    "degraded": "The model has most likely degraded on this batch.",
    "uncertain": "It is uncertain whether the model still applies to this batch.",
}
SIGNS = {"applies": "●", "uncertain": "■", "degraded": "▲"}
CAUSES = {
    "covariate": "a different mix of rows",
    "class_mix": "the same classes in other proportions",
    "fault": "columns that were damaged upstream",
    "unfamiliar": "inputs that are unlike the reference",
    "new_class": "rows of a class that the model does not know",
}
REMEDIES = {
    "fault": "check how those columns are produced, repair them and assess again",
    "new_class": "look at riskiest_rows for a class to add",
}
LOSSES = {
    "zero_one": "error rate",
    "log_loss": "log loss",
    "brier": "Brier score",
    "absolute_error": "mean absolute error",
    "squared_error": "mean squared error",
    "custom": "mean loss",
}


def amount(value: float, percent: bool) -> str:
    """Format a risk or a metric."""
    if value != value:
        return "undefined"
    if percent:
        return f"{value:.2%}" if value < 0.01 else f"{value:.1%}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def tick(value: float, percent: bool) -> str:
    """Format a round value on an axis."""
    return f"{100 * value:.4g}%" if percent else f"{value / 1000:.4g}k" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def title(name: str) -> str:
    """Write a loss's or a metric's name as a heading."""
    name = name.replace("roc_auc", "ROC AUC").replace("_", " ")
    return name[:1].upper() + name[1:]


def key_name(key: Hashable) -> str:
    """Write a batch's or a segment's key."""
    return ", ".join(map(key_name, key)) if isinstance(key, tuple) else "missing" if key is None else str(key)


def column_name(name: Hashable) -> str:
    """Name a column, which may have only a number."""
    return f"column {name}" if isinstance(name, int) else str(name)


def gauge_sentence(gauge: Gauge, summary: Summary) -> str:
    """State an estimate beside the reference's value."""
    value, low, high, before, limit = (
        amount(number, gauge.percent) for number in (gauge.value, *gauge.interval, gauge.reference, gauge.limit)
    )
    if gauge.value != gauge.value:
        return f"The {gauge.name} is undefined on these rows, against {before} on the reference."
    found = f"Estimated {gauge.name}: {value} ({100 * summary.confidence:g}% interval {low} to {high})"
    if gauge.interval[0] == gauge.interval[1]:
        found = f"The {gauge.name} is {value}" if summary.n_labels else f"Estimated {gauge.name}: {value}"
    way = "Down" if gauge.greater_is_better else "Up"
    return f"{found}, against {before} on the reference. {way} to {limit} is accepted."


def reasons(summary: Summary) -> list[str]:
    """Say what changed, and how that bears on the verdict."""
    lines, risk = list(_causes(summary)) if summary.shift != "none" else [_no_shift(summary)], summary.gauges[0]
    if summary.verdict == "applies" and summary.shift != "none":
        lines.append(f"Even so, the {risk.name} is estimated to stay within the limit.")
    lines += summary.doubts
    if risk.verdict != summary.verdict:
        *others, last = (gauge.name for gauge in summary.gauges if gauge.verdict == summary.verdict)
        deciding = " and ".join(filter(None, [", ".join(others), last]))
        lines.append(f'The verdict comes from {deciding}; by the {risk.name} alone it would be "{risk.verdict}".')
    elif summary.verdict == "uncertain" and risk.interval[0] > risk.limit:
        lines.append("The whole interval lies above the accepted limit, so only the doubt above stops a verdict.")
    elif summary.verdict == "uncertain" and risk.interval[1] > risk.limit:
        lines.append("The interval reaches above the accepted limit, but the evidence does not establish such a rise.")
    return lines


def extent(gauge: Gauge) -> tuple[float, float]:
    """Give the ends of an axis that shows a gauge. It holds 0."""
    numbers = [0, *(x for x in (gauge.value, *gauge.interval, gauge.reference, gauge.limit) if x == x)]
    return 1.15 * min(numbers), 1.15 * max(numbers) or float(not min(numbers))


def _no_shift(summary: Summary) -> str:
    if summary.verdict == "degraded":
        return "The model's outputs look as usual, so the likely cause is a change in the targets or in a few rows."
    return "No change was found in the model's outputs."


def _causes(summary: Summary) -> Iterator[str]:
    (first, _), *others = summary.explanations.items()
    yield f"Likeliest cause: {CAUSES[first]}."
    if rivals := [CAUSES[name] for name, weight in others if weight >= PLAUSIBLE]:
        yield f"Also possible: {'; '.join(rivals)}."
    if summary.novel_share >= NOTABLE:
        yield f"An estimated {summary.novel_share:.0%} of the rows look like no known class."
    if first == "class_mix" and summary.class_shares:
        grown = max(summary.class_shares, key=lambda share: share.after - share.before)
        yield f"Class {grown.name!r} went from {grown.before:.0%} to about {grown.after:.0%}."
    elif drivers := notable_drivers(summary, PRINTED_COLUMNS):
        yield f"Columns that moved the model most: {', '.join(drivers)}."
    if summary.uncovered >= 2 * NOTABLE:
        yield f"The reference has no rows like {summary.uncovered:.0%} of the batch."


def change(summary: Summary) -> str:
    """Say in a line or two what changed in a batch, and in which columns."""
    lines = []
    if summary.shift != "none":
        columns = ", ".join(notable_drivers(summary, PRINTED_COLUMNS))
        lines.append(CAUSES[next(iter(summary.explanations))].capitalize() + f": {columns}" * bool(columns) + ".")
    lines += [f"{name}: {facts}." for name, facts in notable_changes(summary, 1).items()]
    if summary.gauges[0].verdict != summary.verdict:
        lines += [gauge_sentence(one, summary) for one in summary.gauges if one.verdict == summary.verdict]
    return " ".join(lines or summary.doubts[:1]) or "No change was found in the inputs."


def notable_drivers(summary: Summary, most: int) -> dict[str, float]:
    """Give the leading columns whose effect is worth a look."""
    drivers = list(summary.drivers.items())[:most]
    return {column_name(name): effect for name, effect in drivers if effect >= max(NOTABLE, drivers[0][1] / 10)}


def notable_changes(summary: Summary, most: int) -> dict[str, str]:
    """Give the facts about the changed columns, starting with those that moved the model most."""
    names = sorted(summary.column_changes, key=lambda name: -summary.drivers.get(name, 0))
    return {column_name(name): "; ".join(summary.column_changes[name]) for name in names[:most]}


def notable_shares(summary: Summary, most: int) -> list[ClassShare]:
    """Give the classes whose share changed most, in their own order, and then the rows of no known class."""
    changed = sorted(summary.class_shares, key=lambda share: -abs(share.after - share.before))[:most]
    novel = [ClassShare("no known class", 0, summary.novel_share)] * (summary.novel_share >= NOTABLE)
    return [share for share in summary.class_shares if share in changed] + novel


def caption(row: RiskyRow, loss: str) -> str:
    """Describe a risky row in two or three short lines."""
    answer = f"{row.answer:.3g}" if isinstance(row.answer, float) else row.answer
    return f"row {row.position}: {amount(row.risk, loss == 'zero_one')}\nsays {answer}" + "\nno known class?" * bool(
        row.novel > 1 / 2
    )


def caveat(summary: Summary) -> str:
    """Say what the estimate can and cannot see."""
    if summary.n_labels:
        return (
            f"This estimate uses {summary.n_labels} of the batch's labels, so its interval holds for any kind of shift."
        )
    if summary.earlier:
        batches = "one earlier batch" if summary.earlier == 1 else f"{summary.earlier} earlier batches"
        return f"This estimate uses the labels of {batches}. A new change in the labels alone needs this batch's own."
    blind = (
        " Only the model's outputs were read, with no features, so a fault that leaves them looking as usual, such as "
        "a bad join, cannot be seen, and no column or new class can be named."
    )
    estimate = "This is an estimate, not a measurement: a change in the labels alone cannot be seen without labels."
    return estimate + blind * summary.outputs_only


def label_alarm(gauge: Gauge, labels: int, batches: int) -> str:
    """Say what the labels showed."""
    limit, latest = (amount(value, gauge.percent) for value in (gauge.limit, gauge.value))
    where = "one batch" if batches == 1 else f"{batches} batches"
    return f"{labels:,} labels from {where} show the {gauge.name} beyond its limit of {limit}. It had reached {latest}."


def gross_alarm(gauge: Gauge, summary: Summary, *, confirmed: bool) -> str:
    """Say what is wrong with a grossly degraded batch."""
    support = "The batch's labels confirm it." if confirmed else "No labels confirm it yet."
    return " ".join([gauge_sentence(gauge, summary), *(_causes(summary) if summary.shift != "none" else ()), support])


def next_step(summary: Summary) -> str:
    """Say what to do now."""
    remedy = REMEDIES.get(next(iter(summary.explanations))) if summary.shift != "none" else None
    if summary.verdict == "applies":
        step = "carry on" if summary.n_labels else "carry on, and check now and then with rows_to_label and with_labels"
    elif not summary.n_labels:
        check = "label the rows from rows_to_label(100) and pass them to with_labels"
        step = f"{remedy}. To measure the harm, {check}" if remedy else check
    elif summary.verdict == "degraded":
        step = remedy or "retrain on rows like this batch"
    else:
        step = "label more rows from this result's rows_to_label, and pass them to its with_labels"
    return f"Next: {step}."


def printed(summary: Summary) -> str:
    """Write the printed form."""
    changes = [f"Changed in {name}: {facts}." for name, facts in notable_changes(summary, PRINTED_COLUMNS).items()]
    if (more := len(summary.column_changes) - len(changes)) > 0:
        changes.append(f"column_changes lists {more} more.")
    figures = [gauge_sentence(gauge, summary) for gauge in summary.gauges]
    parts = [*figures, " ".join(reasons(summary)), *changes, caveat(summary), next_step(summary)]
    body = [textwrap.fill(part, 110, initial_indent="  ", subsequent_indent="  ") for part in parts]
    return "\n".join([f"{summary.verdict.upper()}: {HEADLINES[summary.verdict]}", *body])
