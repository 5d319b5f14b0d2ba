"""Checks of the arguments that users pass."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, SettingError, suggest

Seed = int | np.random.Generator | np.random.RandomState | None


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_count_or_auto(name: str, value: Any) -> int | None:
    """The count, or None for "auto"."""
    return None if isinstance(value, str) and value == "auto" else check_count(name, value)


def check_amount(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise SettingError(f"{name} must be a finite number of at least 0, not {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(f"{name} cannot be {value!r}. {suggest(value, choices)}")
    return value


def check_switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SettingError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_probabilities(name: str, value: Any) -> Floats:
    """An array whose last axis sums to 1."""
    probabilities = np.array(value, dtype=float, ndmin=1)
    totals = probabilities.sum(axis=-1, keepdims=True)
    if not ((probabilities >= 0).all() and (np.abs(totals - 1) < 1e-5).all()):
        raise SettingError(f"{name} must be at least 0 and sum to 1.")
    return probabilities / totals


def check_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    """One weight for each row, or None for equal weights."""
    weights = given_weights(sample_weight, n_rows)
    # Whole numbers count rows. Other weights are only relative, and priors count in rows.
    return (
        weights / weights[weights > 0].mean()
        if weights is not None and (weights % 1).any()
        else weights
    )


def given_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError("sample_weight must hold a number for each row.") from error
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise DataError(
            f"sample_weight has shape {weights.shape}; give one for each of {n_rows} rows."
        )
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if bad.size:
        raise DataError(
            f"The weight of row {bad[0] + 1} is {weights[bad[0]]}; weights must be finite "
            "and at least 0."
        )
    if not weights.any():
        raise DataError("Every weight is zero; give at least one row a positive weight.")
    return weights


def generator(random_state: Seed) -> np.random.Generator:
    """A generator that never touches NumPy's global state."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_count("random_state", random_state, least=0))
