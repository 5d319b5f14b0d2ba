"""Special functions and scratch memory for kernels that work on lanes."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from ptheta.core.arrays import Floats
from ptheta.core.jit import helper
from ptheta.core.lanes import (
    Lanes,
    binary_exponent,
    fill,
    nearest,
    power_of_two,
    where,
)

LOG_TWO_PI = math.log(2 * math.pi)

_LOG_TWO = math.log(2)
_ROOT_TWO = math.sqrt(2)
# Far enough above the subnormal range, where arithmetic is slow, to survive a few products.
_EXP_UNDERFLOW = -600.0
_ATANH_SERIES = tuple(2 / power for power in range(17, 0, -2))
_EXPM1_SERIES = tuple((-1) ** n / math.factorial(n + 1) for n in range(12, -1, -1))
_MILLS_KNEE = 4.0
_CACHE_LINE = 64


def _series(function: Callable[[Any], Any], degree: int) -> tuple[float, ...]:
    """Coefficients, highest first, of a polynomial that is close to a function on [-1, 1]."""
    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(function, degree))[::-1].tolist())


def _mills_ratio_over_t(u: Floats) -> Floats:
    """It is smooth in t = knee / (knee + x) = (u + 1) / 2."""
    t = (u + 1) / 2
    return math.sqrt(math.pi / 2) * erfcx(_MILLS_KNEE * (1 / t - 1) / _ROOT_TWO) / t


_MILLS_SERIES = _series(_mills_ratio_over_t, 20)
# 2^f for f within a half of 0. Its constant is exactly 1, so that exp(0) is.
_POWER_SERIES = (
    *(
        c * 2.0 ** (9 - i)
        for i, c in enumerate(_series(lambda u: np.expm1(u / 2 * _LOG_TWO) / (u / 2), 9))
    ),
    1.0,
)


@helper
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """An odd number of coefficients, highest first.

    Two chains halve the latency of Horner's one.
    """
    square, even, odd = x * x, fill(coefficients[0]), fill(coefficients[1])
    for power in range(3, len(coefficients), 2):
        even, odd = even * square + coefficients[power - 1], odd * square + coefficients[power]
    return even * square + (odd * x + coefficients[-1])


@helper
def exp(x: Lanes) -> Lanes:
    """e ** x for x up to 700; zero below -600 and for NaN."""
    twos = x * (1 / _LOG_TWO)
    whole = nearest(twos)
    return where(
        x > _EXP_UNDERFLOW, _polynomial(_POWER_SERIES, twos - whole) * power_of_two(whole), 0.0
    )


@helper
def one_minus_exp(x: Lanes) -> Lanes:
    """1 - e ** -x for x >= 0, precise also where that is tiny."""
    return where(x < 0.25, x * _polynomial(_EXPM1_SERIES, x), 1.0 - exp(0.0 - x))


@helper
def log(x: Lanes) -> Lanes:
    """The logarithm of x from 1e-300 to 1e300; minus infinity at zero."""
    twos = binary_exponent(x * _ROOT_TWO)
    mantissa = x * power_of_two(0.0 - twos)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return where(x > 0.0, s * _polynomial(_ATANH_SERIES, s * s) + twos * _LOG_TWO, -np.inf)


@helper
def mills_ratio(x: Lanes) -> Lanes:
    """P(Z > x) / pdf(x) for a standard normal Z and x >= 0."""
    t = _MILLS_KNEE / (x + _MILLS_KNEE)
    return t * _polynomial(_MILLS_SERIES, t * 2.0 - 1.0)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line: a vector that straddles two takes twice as long to load."""
    size = math.prod(shape)
    memory = np.zeros(size + _CACHE_LINE // 8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % _CACHE_LINE // 8
    return memory[start : start + size].reshape(shape)
