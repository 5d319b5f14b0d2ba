"""Where a value lies on its column's scale."""

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.jit import kernel
from ptheta.core.lanes import WIDTH, absolute, at_least, at_most, fill, load, nearest, store, where

# The log probability of something that the training data never showed: about 1e-10.
LOG_UNSEEN = -23.0
GAP = -1
# A value may miss its heap or bound by this share of itself, as a float32 read as a double does,
# but never by more than the second share of the column's spread.
ROUNDING, MOST_ROUNDING = 2e-7, 1e-5

# A scale as the kernels take it: lowest, highest, origin, step, spread and has_body.
Facts = tuple[float, float, float, float, float, float]


@kernel
def locate(facts: Facts, marks: Floats, count: int, tile: Floats) -> None:
    """Turn the values in tile[0] into positions, with states in tile[1] and penalties in tile[2].

    `marks` are the heaps.
    """
    lowest, highest, origin, step, spread, has_body = facts
    most = MOST_ROUNDING * spread
    for at in range(0, count, WIDTH):
        value = load(tile, (0, at))
        inside = at_most(at_least(value, lowest), highest)
        distance = absolute(value - inside)
        position = nearest((inside - origin) / step) if step else inside
        state = fill(len(marks) if has_body else GAP)
        if len(marks):
            heap, mark = fill(0.0), fill(marks[0])
            for later in range(1, len(marks)):
                is_past = position > (marks[later - 1] + marks[later]) / 2
                heap, mark = where(is_past, later, heap), where(is_past, marks[later], mark)
            away = position - mark
            slack = fill(0.0) if step else at_most(absolute(position) * ROUNDING, most)
            is_off = absolute(away) > slack
            if step:
                position -= heap + where(away > 0.0, 1.0, 0.0)
            position, state = where(is_off, position, np.nan), where(is_off, state, heap)
            if not has_body:
                distance += where(is_off, absolute(away), 0.0)
        is_outside = distance > at_most(absolute(value) * ROUNDING, most)
        if not has_body:
            state = where(is_outside, GAP, state)
        store(tile, (0, at), where(value == value, position, np.nan))
        store(tile, (1, at), where(value == value, state, GAP))
        store(tile, (2, at), where(is_outside, LOG_UNSEEN - distance / spread, 0.0))
