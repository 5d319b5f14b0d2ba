"""How far a context's counts are blended with a shorter one's, judged by leaving one step out.

`pairs` has a row for each context and next symbol: its count, the mean weight of its steps, its
left-out chance after the shorter context, and the context's total count and kinds of symbol.
"""

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.jit import helper, kernel

_TUNED_PAIRS = 20_000
_FINEST_STRIDE = 0.03
_LEAST_GAIN = 1e-7


@helper
def _chance(pair: Floats, strength: float, discount: float) -> float:
    count, unit, lower, total, kinds = pair[0], pair[1], pair[2], pair[3], pair[4]
    is_lone = count - unit < 1e-9
    own = 0.0 if is_lone else max(count - unit - discount, 0.0)
    shared = strength + discount * (kinds - is_lone) + 1e-9
    return (own + shared * lower) / (max(total - unit, 0.0) + strength + 1e-9)


@kernel
def _chances(pairs: Floats, strength: float, discount: float, out: Floats) -> None:
    for at in range(len(pairs)):
        out[at] = _chance(pairs[at], strength, discount)


@helper
def _blend(x: float, y: float, ceiling: float) -> tuple[float, float]:
    return np.exp(x), ceiling / (1 + np.exp(-y))


@kernel
def _merit(pairs: Floats, x: float, y: float, ceiling: float) -> float:
    (strength, discount), total, weight = _blend(x, y, ceiling), 0.0, 0.0
    for pair in pairs:
        total += pair[0] * np.log(_chance(pair, strength, discount))
        weight += pair[0]
    return total / weight


@kernel
def _search(pairs: Floats, ceiling: float) -> tuple[float, float]:
    """A compass search over the strength's logarithm and the discount's logit."""
    x, y, best, stride = 0.0, -1.0, -np.inf, 2.0
    for start in (-1.0, 2.0, 5.0, 8.0):
        merit = _merit(pairs, start, y, ceiling)
        if merit > best:
            x, best = start, merit
    while stride > _FINEST_STRIDE:
        before = best
        for right, up in ((1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1)):
            new_x = min(max(x + right * stride, -3.0), 16.0)
            new_y = min(max(y + up * stride, -8.0), 3.0)
            merit = _merit(pairs, new_x, new_y, ceiling)
            if merit > best + _LEAST_GAIN:
                x, y, best = new_x, new_y, merit
        stride /= 1 if best > before else 2
    return _blend(x, y, ceiling)


def left_out(pairs: Floats, strength: float, discount: float) -> Floats:
    """The chance of each pair if one of its steps had not been seen."""
    chances = np.empty(len(pairs))
    _chances(pairs, strength, discount, chances)
    return chances


def tuned(pairs: Floats) -> tuple[float, float]:
    """The strength and the discount that predict left-out steps best."""
    some = np.ascontiguousarray(pairs[:: 1 + len(pairs) // _TUNED_PAIRS])
    return _search(some, min(1.0, float(pairs[:, 1].min())))
