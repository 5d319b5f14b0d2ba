"""Where EM starts for a state-space model: from given parameters, or from the data alone."""

from dataclasses import fields
from typing import Any

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.errors import SettingError
from ptheta.models.sequences.linear.base import Series
from ptheta.models.sequences.linear.em import floored, regress
from ptheta.models.sequences.linear.system import System

PARTS = tuple(field.name for field in fields(System))

# Whether each axis of a parameter runs along the states or the readings.
_AXES = dict(zip(PARTS, ("mm", "dm", "mm", "dd", "m", "mm", "m", "d"), strict=True))
_SAMPLED_STEPS = 20_000
_MOST_STATES = 500


def check_size(n_states: int) -> int:
    if n_states > _MOST_STATES:
        raise SettingError(f"There can be at most {_MOST_STATES} states, not {n_states:,}.")
    return n_states


def shaped(
    given: dict[str, Any], n_states: int | None, n_readings: int | None
) -> dict[str, Floats]:
    """Checked, and as full arrays."""
    try:
        arrays = {name: np.array(value, dtype=float) for name, value in given.items()}
    except (TypeError, ValueError) as error:
        raise SettingError("A state space's parameters must be arrays of numbers.") from error
    if "observation" in arrays and arrays["observation"].ndim == 1:
        arrays["observation"] = arrays["observation"][None]
    sizes = {"m": n_states, "d": n_readings}
    for name, array in arrays.items():
        for axis, size in zip(_AXES[name], array.shape, strict=False):
            sizes[axis] = sizes[axis] or size
    known = {axis: sizes[axis] or sizes["m"] or sizes["d"] or 1 for axis in sizes}
    check_size(known["m"])
    for name, array in arrays.items():
        shape = tuple(known[axis] for axis in _AXES[name])
        if not array.ndim:
            arrays[name] = array = array * (
                np.eye(shape[0], shape[1]) if len(shape) == 2 else np.ones(shape)
            )
        elif array.shape == shape[:1] and name.endswith("covariance"):
            arrays[name] = array = np.diag(array)
        if array.shape != shape or not np.isfinite(array).all():
            raise SettingError(
                f"With {known['m']} state(s) and {known['d']} reading(s), {name} must hold finite "
                f"numbers of shape {shape}, not {array.shape}."
            )
        if name.endswith("covariance") and not is_covariance(array):
            raise SettingError(
                f"{name} must be symmetric, with no negative variance in any direction."
            )
    return arrays


def is_covariance(matrix: Floats) -> bool:
    scales = np.sqrt(np.maximum(np.abs(matrix.diagonal()), 1e-150))
    scaled = matrix / scales / scales[:, None]
    return bool(np.abs(scaled - scaled.T).max() < 1e-6 and np.linalg.eigvalsh(scaled)[0] > -1e-8)


def around(given: dict[str, Floats], series: Series, n_states: int | None) -> System:
    """What is not given is broad, and on the scale of the data."""
    d = len(series.centre)
    sizes = [len(own.T) for name, own in given.items() if _AXES[name][-1] == "m"]
    m = n_states or next(iter(sizes), d)
    observation = given.get(
        "observation",
        (np.eye(d, m) + 0.1 / (1 + np.arange(d * m).reshape(d, m))) * series.scales[:, None],
    )
    offset = given.get("observation_offset", series.centre * ("observation" not in given))
    inverse = np.linalg.pinv(observation / series.scales[:, None])
    spread = (inverse**2).sum(axis=1)
    spread = np.diag(np.where(spread > 1e-12 * spread.max(), spread, spread.max() or 1.0))
    first = series.interpolated()[0] + (series.centre - offset) / series.scales
    defaults = System(
        0.9 * np.eye(m),
        observation,
        spread / 10,
        np.diag(series.scales**2) / 2,
        inverse @ first,
        100 * spread,
        np.zeros(m),
        offset,
    )
    return System(**{name: given.get(name, getattr(defaults, name)) for name in PARTS})


def subspace(series: Series, m: int) -> System:
    """For standardised readings. The states are what the past says about the future."""
    filled, bounds = series.interpolated()[:_SAMPLED_STEPS], series.steps.bounds
    n, d = filled.shape
    lags, steps = max(-(-m // d) + 1, min(3 + 12 // d, n // (20 * d))), np.arange(n)[:, None]
    owners = bounds.searchsorted(steps, "right") - 1
    past = filled[np.maximum(steps - np.arange(lags), bounds[owners])].reshape(n, -1)
    future = filled[
        np.minimum(steps + np.arange(1, lags + 1), np.minimum(bounds[owners + 1], n) - 1)
    ].reshape(n, -1)
    weights = np.linalg.solve(past.T @ past + (1 + 1e-3 * n) * np.eye(lags * d), past.T @ future)
    expected = past @ weights
    directions = np.linalg.eigh(expected.T @ expected)[1][:, ::-1][:, :m]
    states = expected @ (directions * np.where(directions.sum(axis=0) < 0, -1, 1))
    states /= np.maximum(states.std(axis=0), 1e-6)
    moves = np.column_stack([states[1:], states[:-1], np.ones(n - 1)])[np.diff(owners[:, 0]) == 0]
    seen = np.column_stack([filled, states, np.ones(n)])
    transition, shocks = regress(moves.T @ moves + 1e-6 * np.eye(2 * m + 1), m)
    observation, noise = regress(seen.T @ seen + 1e-6 * np.eye(d + m + 1), d)
    return System(
        transition[:, :-1],
        observation[:, :-1],
        floored(shocks, 1e-3),
        # The past holds this step's own noise, so the residuals understate it.
        np.diag(noise.diagonal() + 0.5 * np.mean(np.diff(filled, axis=0) ** 2, axis=0) / 2 + 1e-6),
        np.zeros(m),
        np.eye(m),
        transition[:, -1],
        observation[:, -1],
    )
