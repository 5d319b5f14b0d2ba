"""Every column's values as codes, warped numbers and counts, in one visit to each tile of rows."""

import math
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel, zero
from ptheta.core.lane_math import exp, log
from ptheta.core.lanes import WIDTH, at_least, at_most, fill, load, store
from ptheta.data.scale_kernel import GAP, locate
from ptheta.data.warp_kernel import FARTHEST, TILE_ROWS, warp_tile

# Kinds of column. A straight one is any real number, and its warp only shifts and scales it.
NUMBERS, CODES, STRAIGHT = range(3)

_WIDEST_JITTER = math.exp(2)
_ROOT_TWELVE = math.sqrt(12)
# Rows of the tile. The first three are those that `locate` and `warp_tile` work in.
_IMAGE, _LOG_SLOPE, _POSITION, _FIRST, _SECOND = 0, 1, 3, 4, 5


class Plan(NamedTuple):
    """An encoding as arrays, with a row for each column in `facts` and `places`.

    `facts` holds a scale's own, its grain, and the log probability of an unseen level. `places`
    holds the three slots (-1 for none), the span of its heaps in `marks`, and its kind.
    `ends` and `pieces` are the warps, by slot.
    """

    facts: Floats
    places: Ints
    marks: Floats
    ends: Floats
    pieces: Floats


@helper
def _warp_cells(
    ends: Floats, pieces: Floats, is_grid: bool, as_points: bool, count: int, tile: Floats
) -> None:
    """Leaves the two ends of each cell, or of its middle half; then the image of its middle."""
    reach, n_pieces = 0.25 if as_points else 0.5, zero()
    for start in pieces[0]:
        n_pieces += start < np.inf
    for turn in range(0 if is_grid else 2, 2 if is_grid and not as_points else 3):
        shift = 0.0 if turn == 2 else reach * (2 * turn - 1)
        for at in range(0, count, WIDTH):
            store(tile, (_IMAGE, at), load(tile, (_POSITION, at)) + shift)
        warp_tile(ends, pieces, n_pieces, turn == 2, count, tile)
        for at in range(0, count * (turn < 2), WIDTH):
            store(tile, (_FIRST + turn, at), load(tile, (_IMAGE, at)))


@helper
def _settle(is_grid: bool, grain: float, as_points: bool, count: int, tile: Floats) -> None:
    """Leaves the two numbers that stand for each cell, and what it adds to the offset."""
    for at in range(0, count, WIDTH):
        first, second = load(tile, (_FIRST, at)), load(tile, (_SECOND, at))
        image, log_slope = load(tile, (_IMAGE, at)), load(tile, (_LOG_SLOPE, at))
        if not as_points:
            first = at_most(first, FARTHEST) if is_grid else image
            second = at_least(second, -FARTHEST) if is_grid else image
            log_slope = fill(0.0) if is_grid else log_slope
        elif is_grid:
            width = at_most(at_least((second - first) * 2.0, 1e-300), 1e300)
            first, log_slope = image, log(width)
            second = at_most(width, _WIDEST_JITTER) / _ROOT_TWELVE
        elif grain:
            width = exp(at_most(log_slope + math.log(grain), 2.0))
            first, second = image, width / _ROOT_TWELVE
        else:
            first, second = image, fill(0.0)
        store(tile, (_FIRST, at), first)
        store(tile, (_SECOND, at), second)
        store(tile, (_LOG_SLOPE, at), log_slope)


@kernel
def encode(
    values: Floats,
    facts: Floats,
    places: Ints,
    marks: Floats,
    ends: Floats,
    pieces: Floats,
    as_points: bool,
    members: Ints,
    tile: Floats,
    levels: Ints,
    first: Floats,
    second: Floats,
    counts: Floats,
    offset: Floats,
) -> None:
    """`first` and `second` get the ends of each number's cell, or with `as_points` the number and
    its jitter. `values` is (columns, n); `members` and `tile` (6, TILE_ROWS) are scratch.
    """
    unknown = (np.nan, 0.0) if as_points else (-np.inf, np.inf)
    for start in range(0, len(offset), TILE_ROWS):
        stop = min(start + TILE_ROWS, len(offset))
        for j in range(len(values)):
            own, code_slot, slot, count_slot = facts[j], places[j, 0], places[j, 1], places[j, 2]
            if places[j, 5] == STRAIGHT:
                origin, rate, piece = ends[slot, 4], 1 / ends[slot, 5], pieces[slot, :, 0]
                knot, base, slope, log_slope = piece[0], piece[1], piece[2], piece[3]
                for row in range(np.uint64(start), np.uint64(stop)):
                    image = base + slope * ((values[j, row] - origin) * rate - knot)
                    is_gap, image = np.isnan(image), min(max(image, -FARTHEST), FARTHEST)
                    first[row, np.uint64(slot)] = unknown[0] if is_gap else image
                    second[row, np.uint64(slot)] = unknown[1] if is_gap or as_points else image
                    offset[row] += 0.0 if is_gap else log_slope
                continue
            if places[j, 5] == CODES:
                for row in range(start, stop):
                    offset[row] += own[7] if values[j, row] < 0 else 0.0
                    if code_slot >= 0:
                        levels[row, code_slot] = values[j, row] if values[j, row] >= 0 else GAP
                continue
            scale = own[0], own[1], own[2], own[3], own[4], own[5]
            heaps, is_grid = marks[places[j, 3] : places[j, 4]], own[3] > 0
            log_step, count = math.log(own[3]) if is_grid else 0.0, zero()
            given, added = values[j, start:stop], offset[start:stop]
            for at in range(len(given)):
                tile[0, at] = given[at]
            locate(scale, heaps, len(given), tile)
            for at in range(len(given)):
                added[at] += tile[2, at] - (log_step if tile[1, at] >= 0 else 0.0)
            for at in range(len(given) * (code_slot >= 0)):
                levels[start + at, code_slot] = tile[1, at]
            for at in range(len(given) * (count_slot >= 0)):
                counts[start + at, count_slot] = 1e290 if tile[0, at] > 1e290 else tile[0, at]
            for at in range(len(given) * (slot >= 0)):
                first[start + at, slot], second[start + at, slot] = unknown
                members[count], tile[_POSITION, count] = start + at, tile[0, at]
                count += not np.isnan(tile[0, at])
            if count:
                _warp_cells(ends[slot], pieces[slot], is_grid, as_points, count, tile)
                _settle(is_grid, own[6], as_points, count, tile)
            for at in range(count):
                row = members[at]
                first[row, slot], second[row, slot] = tile[_FIRST, at], tile[_SECOND, at]
                offset[row] += tile[_LOG_SLOPE, at]
