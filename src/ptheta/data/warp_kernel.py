"""The forward step of warps, for many columns in one visit."""

from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lane_math import exp, log, one_minus_exp
from ptheta.core.lanes import WIDTH, at_least, at_most, fill, load, store, where

_TILE_ROWS = 64
_FARTHEST = 1e140


class WarpTables(NamedTuple):
    """`ends` is (d, 6): low, high, the same just inside, origin and softness.

    `pieces` is (d, 4, pieces): starts, their images, slopes and log derivatives. Starts that are
    infinite pad it.
    """

    ends: Floats
    pieces: Floats

    @classmethod
    def joined(cls, tables: list["WarpTables"]) -> "WarpTables":
        pieces = np.full(
            (len(tables), 4, max((own.pieces.shape[2] for own in tables), default=1)), np.inf
        )
        for row, own in zip(pieces, tables, strict=True):
            row[:, : own.pieces.shape[2]] = own.pieces[0]
        return cls(np.reshape([own.ends for own in tables], (-1, 6)), pieces)

    def fill(
        self,
        positions: Floats,
        slots: Ints,
        lower: Floats,
        upper: Floats,
        offset: Floats,
        inside: bool = True,
    ) -> None:
        """Write the images of positions (d, n) to these columns of both `lower` and `upper`.

        Adds their log derivatives to `offset`. Gaps are skipped. With `inside`, images are finite.
        """
        if positions.size:
            positions = np.require(positions, float, ["C", "W"])
            _warp(positions, *self, inside, slots, np.zeros((2, _TILE_ROWS)), lower, upper, offset)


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


@kernel
def _warp(
    positions: Floats,
    ends: Floats,
    pieces: Floats,
    inside: bool,
    slots: Ints,
    tile: Floats,
    lower: Floats,
    upper: Floats,
    offset: Floats,
) -> None:
    farthest = _FARTHEST if inside else np.inf
    for first in range(0, positions.shape[1], _TILE_ROWS):
        count = min(_TILE_ROWS, positions.shape[1] - first)
        for j, slot in enumerate(slots):
            own, starts = positions[j, first:], pieces[j, 0]
            for row in range(count):
                tile[0, row] = own[row]
            _unbound(ends[j], inside, count, tile)
            is_bent = len(starts) > 1 and starts[1] < np.inf
            for row in range(count):
                unbounded, at = tile[0, row], 0
                # Counting runs in vector lanes, and beats a search that mispredicts its branches.
                for piece in range(len(starts) * is_bent):
                    at += starts[piece] < unbounded
                at = max(at - 1, 0)
                if own[row] == own[row]:
                    image = pieces[j, 1, at] + pieces[j, 2, at] * (unbounded - starts[at])
                    image = min(max(image, -farthest), farthest)
                    lower[first + row, slot] = upper[first + row, slot] = image
                    offset[first + row] += pieces[j, 3, at] + tile[1, row]
