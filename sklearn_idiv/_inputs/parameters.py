"""Checks of users' parameters, with errors that name the parameter."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from sklearn_idiv._typing import Seed


def check_between(name: str, value: Any, low: float = 0, high: float = np.inf, *, closed: bool = False) -> None:
    """Require a finite number in (low, high), or in [low, high] if `closed`."""
    number: Any = value
    if isinstance(value, Real) and np.isfinite(number) and (low <= number <= high if closed else low < number < high):
        return
    span = f"[{low}, {high}]" if closed else f"({low}, {high})"
    raise ValueError(f"{name} must be a finite number in {span}; got {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Require an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Require one of the named choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def draw_seed(random_state: Seed) -> int:
    """Turn `random_state` into one integer without touching NumPy's global generator."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    check_count("random_state", random_state, 0)
    return int(random_state)
