"""The parts of kernels that run a fitted network step by step, in single precision.

A network that draws one value after another takes thousands of tiny steps, and PyTorch's overhead
for each would be most of the time. A *tile* is (units, `TILE`): some rows or images side by side.
No lane reads another, so a row's result does not depend on its company.
"""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ptheta.core.arrays import Array
from ptheta.core.jit import helper
from ptheta.core.lane_math import aligned_zeros
from ptheta.core.lanes import WIDTH, Lanes, at_least, fill_singles, load, store

TILE = 4 * WIDTH

_EXP_SERIES = tuple(Chebyshev.interpolate(np.exp, 8).convert(kind=Polynomial).coef.tolist())


def new_tile(*shape: int) -> Array:
    return aligned_zeros(*shape, TILE // 2).view(np.float32)


def singles(array: Array) -> Array:
    """In the one type that the kernels are compiled for."""
    return np.require(array, np.float32, ["C", "W"])


@helper
def exp_within_four(x: Lanes) -> Lanes:
    # Estrin's scheme, whose chain of dependent steps is half as long as Horner's.
    c, u = _EXP_SERIES, x * 0.25
    square = u * u
    low = c[0] + c[1] * u + (c[2] + c[3] * u) * square
    high = c[4] + c[5] * u + (c[6] + c[7] * u + c[8] * square) * square
    result = low + high * (square * square)
    result *= result
    return result * result


@helper
def exp(x: Lanes) -> Lanes:
    """Good to about six digits, with x taken as no farther out than 32."""
    result = exp_within_four(at_least(0.0 - at_least(x * -0.125, -4.0), -4.0))
    for _ in range(3):
        result *= result
    return result


@helper
def gated(value: Lanes, gate: Lanes) -> Lanes:
    """value · sigmoid(gate)"""
    return value / (1.0 + exp(0.0 - gate))


@helper
def gather(rows: Array, tile: Array) -> None:
    """From up to `TILE` rows of a matrix. Idle lanes are cleared, or they could drift to numbers
    that are slow to compute with.
    """
    for unit in range(rows.shape[1] * (len(rows) < TILE)):
        for at in range(0, TILE, WIDTH):
            store(tile, (unit, at), fill_singles(0.0))
    for row in range(len(rows)):
        for unit in range(rows.shape[1]):
            tile[unit, row] = rows[row, unit]


@helper
def scatter(tile: Array, rows: Array) -> None:
    for row in range(len(rows)):
        for unit in range(rows.shape[1]):
            rows[row, unit] = tile[unit, row]


@helper
def copy(source: Array, target: Array) -> None:
    for unit in range(len(source)):
        for at in range(0, TILE, WIDTH):
            store(target, (unit, at), load(source, (unit, at)))


@helper
def spread(biases: Array, tile: Array) -> None:
    for unit in range(len(tile)):
        for at in range(0, TILE, WIDTH):
            store(tile, (unit, at), fill_singles(biases[unit]))


@helper
def _four(tile: Array, unit: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    return (
        load(tile, (unit, 0)),
        load(tile, (unit, WIDTH)),
        load(tile, (unit, 2 * WIDTH)),
        load(tile, (unit, 3 * WIDTH)),
    )


@helper
def _store_four(tile: Array, unit: int, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> None:
    store(tile, (unit, 0), a)
    store(tile, (unit, WIDTH), b)
    store(tile, (unit, 2 * WIDTH), c)
    store(tile, (unit, 3 * WIDTH), d)


@helper
def silu(tile: Array) -> None:
    for unit in range(len(tile)):
        a, b, c, d = _four(tile, unit)
        _store_four(tile, unit, gated(a, a), gated(b, b), gated(c, c), gated(d, d))


@helper
def add_products(weights: Array, inputs: Array, sums: Array) -> None:
    """sums += weights[: len(sums), : len(inputs)] @ inputs, with two units in registers."""
    for first in range(0, len(sums), 2):
        second = min(first + 1, len(sums) - 1)
        (a, b, c, d), (e, f, g, h) = _four(sums, first), _four(sums, second)
        for at in range(len(inputs)):
            (p, q, r, s), one, other = _four(inputs, at), weights[first, at], weights[second, at]
            a, b, c, d = a + one * p, b + one * q, c + one * r, d + one * s
            e, f, g, h = e + other * p, f + other * q, g + other * r, h + other * s
        _store_four(sums, first, a, b, c, d)
        _store_four(sums, second, e, f, g, h)
