"""An assessment in plain words. The printed form, the plots and the page all take their words from here."""

import math
import textwrap
from collections.abc import Hashable, Iterator

from sklearn_idiv._results.summary import ClassShare, Figure, RiskyRow, Summary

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


def chance(value: float) -> str:
    """Format a chance, which a few hundred draws cannot tell from 0 or from 1."""
    return "under 1%" if value < 0.01 else "over 99%" if value > 0.99 else f"{value:.0%}"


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


def figure_sentence(figure: Figure, summary: Summary) -> str:
    """State an estimate beside the reference's value."""
    value, low, high, before, limit = (
        amount(number, figure.percent) for number in (figure.value, *figure.interval, figure.reference, figure.limit)
    )
    if figure.value != figure.value:
        return f"The {figure.name} is undefined on these rows, against {before} on the reference."
    found = f"Estimated {figure.name}: {value} ({100 * summary.confidence:g}% interval {low} to {high})"
    if figure.interval[0] == figure.interval[1]:
        found = f"The {figure.name} is {value}" if summary.n_labels else f"Estimated {figure.name}: {value}"
    way = "Down" if figure.greater_is_better else "Up"
    harm = f" The chance that it is beyond that on rows like these is {chance(figure.chance)}." * (figure.chance >= 0)
    return f"{found}, against {before} on the reference. {way} to {limit} is accepted.{harm}"


def reasons(summary: Summary) -> list[str]:
    """Say what changed, and how that bears on the verdict."""
    lines, risk = list(_causes(summary)) if summary.shift != "none" else [_no_shift(summary)], summary.figures[0]
    if summary.verdict == "applies" and summary.shift != "none":
        lines.append(f"Even so, the {risk.name} is estimated to stay within the limit.")
    lines += summary.doubts
    if risk.verdict != summary.verdict:
        *others, last = (figure.name for figure in summary.figures if figure.verdict == summary.verdict)
        deciding = " and ".join(filter(None, [", ".join(others), last]))
        lines.append(f'The verdict comes from {deciding}; by the {risk.name} alone it would be "{risk.verdict}".')
    elif summary.verdict == "applies" and risk.interval[1] > risk.limit:
        lines.append("These rows may be beyond the limit, but no further than luck takes so few rows or labels.")
    elif summary.verdict == "uncertain" and risk.is_beyond and summary.doubts:
        lines.append("The whole interval lies above the accepted limit, so only the doubt above stops a verdict.")
    elif summary.verdict == "uncertain" and risk.is_beyond:
        lines.append("These rows are beyond the limit, but they are too few to rule out bad luck.")
    return lines


def extent(figure: Figure) -> tuple[float, float]:
    """Give the ends of an axis that shows a figure. It holds 0."""
    numbers = [0, *(x for x in (figure.value, *figure.interval, figure.reference, figure.limit) if x == x)]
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
    if summary.figures[0].verdict != summary.verdict:
        lines += [figure_sentence(one, summary) for one in summary.figures if one.verdict == summary.verdict]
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
        return f"This estimate uses {summary.n_labels} of the batch's labels, so its interval allows for any shift."
    if summary.earlier:
        batches = "one earlier batch" if summary.earlier == 1 else f"{summary.earlier} earlier batches"
        return f"This estimate uses the labels of {batches}. A new change in the labels alone needs this batch's own."
    blind = (
        " Only the model's outputs were read, with no features, so a fault that leaves them looking as usual, such as "
        "a bad join, cannot be seen, and no column or new class can be named."
    )
    estimate = "This is an estimate, not a measurement: a change in the labels alone cannot be seen without labels."
    return estimate + blind * summary.outputs_only


def label_alarm(figure: Figure, labels: int, batches: int) -> str:
    """Say what the labels showed."""
    limit, latest = (amount(value, figure.percent) for value in (figure.limit, figure.value))
    where = "one batch" if batches == 1 else f"{batches} batches"
    return (
        f"{labels:,} labels from {where} show the {figure.name} beyond its limit of {limit}. It had reached {latest}."
    )


def estimate_alarm(figure: Figure, summary: Summary, *, confirmed: bool) -> str:
    """Say what is wrong with a grossly degraded batch."""
    support = "The batch's labels confirm it." if confirmed else "No labels confirm it yet."
    return " ".join([figure_sentence(figure, summary), *(_causes(summary) if summary.shift != "none" else ()), support])


def next_step(summary: Summary) -> str:
    """Say what to do now."""
    remedy = REMEDIES.get(next(iter(summary.explanations))) if summary.shift != "none" else None
    if summary.verdict == "applies":
        step = "carry on" if summary.n_labels else "carry on, and check now and then with rows_to_label and with_labels"
    elif summary.verdict == "uncertain":
        step = f"{remedy}. Or {_settling(summary)}" if remedy else _settling(summary)
    elif summary.n_labels:
        step = remedy or "retrain on rows like this batch"
    else:
        check = f"label the rows from rows_to_label({min(100, summary.unlabelled)}) and pass them to with_labels"
        step = f"{remedy}. To measure the harm, {check}" if remedy else check
    return f"Next: {step}."


def _settling(summary: Summary) -> str:
    """Say about how many labels would settle an uncertain verdict."""
    needed, more = summary.labels_to_settle(), " more" * bool(summary.n_labels)
    if needed == math.inf and summary.doubts:
        return "look into the doubt above, which no number of labels would settle"
    if not summary.unlabelled:
        return "wait for more rows, since every one of these has its label"
    count = int(float(f"{min(needed, 1e9):.1g}"))
    if count < summary.unlabelled:
        return f"about {count:,}{more} labels would settle it. Take them from rows_to_label({count}), for with_labels"
    return f"it may take all {summary.unlabelled:,} open rows to settle it. Start with rows_to_label and with_labels"


def printed(summary: Summary) -> str:
    """Write the printed form."""
    changes = [f"Changed in {name}: {facts}." for name, facts in notable_changes(summary, PRINTED_COLUMNS).items()]
    if (more := len(summary.column_changes) - len(changes)) > 0:
        changes.append(f"column_changes lists {more} more.")
    figures = [figure_sentence(figure, summary) for figure in summary.figures]
    parts = [*figures, " ".join(reasons(summary)), *changes, caveat(summary), next_step(summary)]
    body = [textwrap.fill(part, 110, initial_indent="  ", subsequent_indent="  ") for part in parts]
    return "\n".join([f"{summary.verdict.upper()}: {HEADLINES[summary.verdict]}", *body])
