"""Asking a metric about a perfect model and some spoilt ones, to learn which way is worse and what else it equals."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_idiv._model.outputs import Outputs
from sklearn_idiv._posterior.draws import Statistic
from sklearn_idiv._posterior.labelled import LabelledSample
from sklearn_idiv._typing import Array

# The log probability that a sure model gives every other class.
RULED_OUT = -40.0


def _models(sample: LabelledSample) -> Iterator[Outputs]:
    """Yield the outputs of a perfect model, of the user's, and of models that err in opposite ways."""
    targets, own = sample.targets, sample.outputs
    if own.regression:
        centre, step = targets.mean(), np.abs(own.predicted - targets).mean() or targets.std() or 1.0
        spoilt = [targets + 2 * step, targets - 2 * step, (targets + centre) / 2, 2 * targets - centre]
        yield from (Outputs(said[:, None], said) for said in (targets, own.predicted, *spoilt))
        return
    width, present = own.scores.shape[1], np.unique(targets)
    impossible = np.isneginf(own.scores).all(axis=0) & (np.arange(width) > 1)

    def sure(said: Array) -> Outputs:
        logs = np.where(said[:, None] == np.arange(width), 0.0, np.where(impossible, -np.inf, RULED_OUT))
        return Outputs(logs, said, None if own.decisions is None else logs.clip(RULED_OUT))

    yield sure(targets)
    yield own
    yield from map(sure, ((targets + 1) % width, *(np.full(len(targets), k) for k in present[[0, -1]])))


def probe(figure: Statistic, sample: LabelledSample) -> Array:
    """Give a figure's value for each of those models on a few of the rows, and NaN where it has none."""

    def value(outputs: Outputs) -> float:
        try:
            return float(figure(replace(sample.few.labelling, outputs=outputs))[0])
        except (ArithmeticError, ValueError):  # such as the logarithm of a prediction that was moved below 0
            return np.nan

    with warnings.catch_warnings(action="ignore"):
        return np.array([value(outputs) for outputs in _models(sample.few)] if len(sample) else [np.nan] * 2)


def direction(probed: Array) -> bool | None:
    """Tell whether more is better, if every model that errs lies on the same side of the perfect one."""
    gaps = probed[0] - probed[1:]
    signs = np.unique(np.sign(gaps[np.abs(gaps) > 1e-9 * np.nanmax(np.abs(probed), initial=0)]))
    return bool(signs[0] > 0) if len(signs) == 1 else None


def are_equal(first: Array, second: Array) -> bool:
    """Tell whether two probed figures are one, apart from their sign and origin, as accuracy and the error rate are."""
    first, second = (np.abs(probed - probed[0]) for probed in (first, second))
    return bool(np.nansum(first) > 0 and np.allclose(first, second, 1e-3, 0, equal_nan=True))
