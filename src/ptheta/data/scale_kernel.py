"""Where a value lies on its column's scale."""

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel

# The log probability of something that the training data never showed: about 1e-10.
LOG_UNSEEN = -23.0
GAP = -1
# A value may miss its heap or bound by this share of itself, as a float32 read as a double does,
# but never by more than the second share of the column's spread.
ROUNDING, MOST_ROUNDING = 2e-7, 1e-5

# A scale as the kernels take it: lowest, highest, origin, step, spread and has_body.
Facts = tuple[float, float, float, float, float, float]


@helper
def locate(value: float, facts: Facts, marks: Floats) -> tuple[int, float, float]:
    """The state, position and penalty of a value that is not a gap. `marks` are the heaps."""
    lowest, highest, origin, step, spread, has_body = facts
    inside = min(max(value, lowest), highest)
    distance = abs(value - inside)
    position = np.rint((inside - origin) / step) if step else inside
    state, most = len(marks) if has_body else GAP, MOST_ROUNDING * spread
    if len(marks):
        nearest, count = 0, len(marks)
        while count > 1:
            half = count >> 1
            nearest += half * ((marks[nearest + half - 1] + marks[nearest + half]) / 2 < position)
            count -= half
        away = position - marks[nearest]
        on_heap = abs(away) <= (0.0 if step else min(ROUNDING * abs(position), most))
        position -= nearest + (away > 0) if step else 0
        position = np.nan if on_heap else position
        state = nearest if on_heap else state
        distance += 0.0 if on_heap or has_body else abs(away)
    if distance > min(ROUNDING * abs(value), most):
        return state if has_body else GAP, position, LOG_UNSEEN - distance / spread
    return state, position, 0.0


@kernel
def locate_all(
    values: Floats, facts: Facts, marks: Floats, states: Ints, positions: Floats, penalties: Floats
) -> None:
    for at in range(len(values)):
        states[at], positions[at], penalties[at] = (
            (GAP, np.nan, 0.0) if np.isnan(values[at]) else locate(values[at], facts, marks)
        )
