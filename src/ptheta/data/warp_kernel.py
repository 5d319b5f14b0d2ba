"""Warps and their inverses, on tiles of positions."""

from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.jit import helper, kernel
from ptheta.core.lane_math import exp, log, one_minus_exp
from ptheta.core.lanes import WIDTH, Lanes, absolute, at_least, at_most, fill, load, store, where

TILE_ROWS = 128
FARTHEST = 1e140


class WarpTables(NamedTuple):
    """`ends` is low, high, the same just inside, origin and softness.

    `pieces` is (4, pieces): starts, their images, slopes and log derivatives.
    """

    ends: Floats
    pieces: Floats

    @classmethod
    def stacked(cls, tables: list["WarpTables"]) -> "WarpTables":
        """With one more axis. Starts that are infinite pad the shorter ones."""
        most = max((own.pieces.shape[1] for own in tables), default=1)
        pieces = np.full((len(tables), 4, most), np.inf)
        for row, own in zip(pieces, tables, strict=True):
            row[:, : own.pieces.shape[1]] = own.pieces
        return cls(np.reshape([own.ends for own in tables], (-1, 6)), pieces)


@helper
def _unbound(ends: Floats, inside: bool, count: int, tile: Floats) -> None:
    """The first step, in place in tile[0], with its log derivative in tile[1]."""
    low, high, rate = ends[0], ends[1], 1 / ends[5]
    for at in range(0, count, WIDTH):
        given = load(tile, (0, at))
        position = at_most(at_least(given, ends[2 * inside]), ends[1 + 2 * inside])
        result, slope = (position - ends[4]) * rate, fill(1.0)
        if low > -np.inf:
            distance = (position - low) * rate
            rest = one_minus_exp(distance)
            result, slope = result + log(rest), 1.0 / rest
        if high < np.inf:
            distance = (high - position) * rate
            rest = one_minus_exp(distance)
            result, slope = result - log(rest), slope + exp(0.0 - distance) / rest
        if low > -np.inf or high < np.inf:
            # On a bound the slope is infinite, and would outweigh the fall of a normal's tail.
            slope = where(given > low, where(given < high, slope, 1.0), 1.0)
            store(tile, (1, at), log(at_most(slope, 1e300)))
        else:
            store(tile, (1, at), fill(0.0))
        store(tile, (0, at), result)


@helper
def _piece(starts: Floats, point: Lanes) -> Lanes:
    """Counting beats a search that mispredicts its branches."""
    piece = fill(0.0)
    for later in range(1, len(starts)):
        piece += where(point > starts[later], 1.0, 0.0)
    return piece


@kernel
def warp_tile(
    ends: Floats, pieces: Floats, n_pieces: int, inside: bool, count: int, tile: Floats
) -> None:
    """The images of tile[0] in place, with their log derivatives in tile[1]. tile[2] is scratch.

    With `inside`, images are finite.
    """
    farthest, starts = FARTHEST if inside else np.inf, pieces[0, :n_pieces]
    _unbound(ends, inside, count, tile)
    for at in range(0, count, WIDTH):
        store(tile, (2, at), _piece(starts, load(tile, (0, at))))
    for row in range(count):
        piece = np.uint64(np.int64(tile[2, row]))
        image = pieces[1, piece] + pieces[2, piece] * (tile[0, row] - starts[piece])
        tile[0, row] = min(max(image, -farthest), farthest)
        tile[1, row] += pieces[3, piece]


@kernel
def warp_all(
    positions: Floats, ends: Floats, pieces: Floats, inside: bool, tile: Floats, out: Floats
) -> None:
    """`out` (2, n) gets the images and log derivatives; NaN and 0 for a gap."""
    for first in range(0, len(positions), TILE_ROWS):
        count = min(TILE_ROWS, len(positions) - first)
        for row in range(count):
            tile[0, row] = positions[first + row]
        warp_tile(ends, pieces, pieces.shape[1], inside, count, tile)
        for row in range(count):
            is_gap = np.isnan(positions[first + row])
            out[0, first + row] = np.nan if is_gap else tile[0, row]
            out[1, first + row] = 0.0 if is_gap else tile[1, row]


@helper
def _log_sum(first: Lanes, second: float) -> Lanes:
    """log(e ** first + e ** second), precise also where it is tiny."""
    share = exp(0.0 - absolute(first - second))
    total = share + 1.0
    return at_least(first, second) + (log(total) + (share - (total - 1.0)) / total)


@kernel
def unwarp_all(images: Floats, ends: Floats, pieces: Floats, out: Floats) -> None:
    """`out` is padded to whole vectors."""
    low, high, origin, softness = ends[0], ends[1], ends[4], ends[5]
    for row in range(len(images)):
        out[row] = images[row]
    for at in range(0, len(images), WIDTH):
        store(out, (at,), _piece(pieces[1], load(out, (at,))))
    for row in range(len(images)):
        piece = np.uint64(np.int64(out[row]))
        out[row] = pieces[0, piece] + (images[row] - pieces[1, piece]) / pieces[2, piece]
    for at in range(0, len(images), WIDTH):
        scaled = unbounded = load(out, (at,))
        if low > -np.inf:
            scaled = _log_sum(unbounded, (low - origin) / softness)
        if high < np.inf:
            scaled = scaled - _log_sum(unbounded - (high - origin) / softness, 0.0)
        position = at_most(at_least(scaled * softness + origin, low), high)
        store(out, (at,), where(unbounded < np.inf, position, where(unbounded > 0.0, high, np.nan)))
