"""The tallies of a long numeric matrix, from visits to its rows.

Going down one column at a time would read the whole matrix from memory for each.
"""

from operator import add
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.jit import kernel
from ptheta.core.threads import map_reduce, row_slices
from ptheta.data.tally import Tally

MOST_TABULATED = 4096

_SAMPLED_ROWS = 4096
_MORE_ROWS = 2**15
# So few values may be all that a column can take, and then none may be missed.
_FEW_VALUES = 64
_BLOCK_CELLS = 2**19


class Survey(NamedTuple):
    """`tallies` are by position, and only of the columns for which they were quick to get."""

    tallies: dict[int, Tally]
    has_gaps: Bools


def blocks_of(matrix: Array) -> list[slice]:
    return row_slices(len(matrix), max(256, _BLOCK_CELLS // max(1, matrix.shape[1])))


def block_at(matrix: Array, rows: Array | slice) -> Floats:
    return np.require(matrix[rows], float, ["C", "W"])


@kernel
def _describe(block: Floats, lows: Floats, highs: Floats, fractions: Floats) -> None:
    """`fractions` sums the distances from whole numbers, and so is NaN after a gap."""
    for row in range(len(block)):
        for j in range(block.shape[1]):
            value = block[row, j]
            lows[j] = value if value < lows[j] else lows[j]
            highs[j] = value if value > highs[j] else highs[j]
            fractions[j] += abs(value - np.rint(value))


@kernel
def _count(block: Floats, weights: Floats, columns: Ints, shifts: Floats, table: Floats) -> bool:
    """Add each row to table (values, 2) at value + shift. False if a value is not whole."""
    is_whole = True
    for row in range(len(block)):
        for slot in range(len(columns)):
            value = block[row, columns[slot]] + shifts[slot]
            if value == value:
                at = np.uint64(np.int64(value))
                is_whole &= np.int64(value) == value
                table[at, 0] += weights[row]
                table[at, 1] += 1.0
    return is_whole


def survey(matrix: Array, weights: Floats | None, n_jobs: int | None) -> Survey:
    def describe(rows: slice) -> Floats:
        found = np.repeat([[np.inf], [-np.inf], [0.0]], matrix.shape[1], axis=1)
        _describe(block_at(matrix, rows), *found)
        return found

    def merge(first: Floats, second: Floats) -> Floats:
        return np.array([f(a, b) for f, a, b in zip(ways, first, second, strict=True)])

    ways = np.minimum, np.maximum, np.add
    lows, highs, fractions = map_reduce(describe, merge, blocks_of(matrix), n_jobs)
    has_gaps = np.isnan(fractions)
    if len(matrix) <= 2 * _SAMPLED_ROWS:
        return Survey({}, has_gaps)
    rows = np.random.default_rng(0).choice(len(matrix), min(len(matrix), _MORE_ROWS), replace=False)
    sample = block_at(matrix, rows[:_SAMPLED_ROWS]).T
    is_finite = (np.abs(lows) < 2**52) & (np.abs(highs) < 2**52)
    is_short = is_finite & ~(fractions > 0) & (highs < lows + MOST_TABULATED)
    is_short &= ~(sample > np.floor(sample)).any(axis=1)
    tallies = _whole_tallies(matrix, weights, np.flatnonzero(is_short), lows, highs, n_jobs)

    least = 1.0 if weights is None else weights.min()

    def sampled(j: int, values: Array) -> Tally:
        shares = None if weights is None else np.append(weights[rows[: len(values)]], [least] * 2)
        return Tally.of(np.append(values, [lows[j], highs[j]]).astype(matrix.dtype), shares)

    for j in np.flatnonzero(is_finite & ~is_short).tolist():
        tally = sampled(j, sample[j])
        # Where hardly a value repeats, more rows would show no heap either.
        if tally.rows.max() <= 2 and len(tally.rows) > _SAMPLED_ROWS / 2:
            tallies[j] = tally
        elif len(tally.rows) > _FEW_VALUES and len(matrix) > _MORE_ROWS:
            tallies[j] = sampled(j, matrix[rows, j])
    return Survey(tallies, has_gaps)


def _whole_tallies(
    matrix: Array,
    weights: Floats | None,
    columns: Ints,
    lows: Floats,
    highs: Floats,
    n_jobs: int | None,
) -> dict[int, Tally]:
    if not len(columns):
        return {}
    sizes = (highs - lows + 1)[columns].astype(np.intp)
    starts = sizes.cumsum() - sizes

    def count(rows: slice) -> Floats:
        block, table = block_at(matrix, rows), np.zeros((sizes.sum(), 2))
        shares = np.ones(len(block)) if weights is None else weights[rows].copy()
        is_whole = _count(block, shares, columns, starts - lows[columns], table)
        return table if is_whole else table * np.nan

    table = map_reduce(count, add, blocks_of(matrix), n_jobs)
    return {
        j: Tally(lows[j] + np.arange(size), *table[start : start + size].T).take(
            table[start : start + size, 1] > 0
        )
        for j, start, size in zip(columns.tolist(), starts, sizes, strict=True)
        if not np.isnan(table[0, 0])
    }
