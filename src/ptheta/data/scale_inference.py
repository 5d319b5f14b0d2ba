"""Finding a numeric column's grid, heaps and bounds.

The tests use counts and ratios alone, so a column in other units gets the same answer.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from ptheta.core.arrays import Bools, Floats
from ptheta.data.scale import Scale
from ptheta.data.tally import SHARED_ROWS, Tally

_FEW_VALUES = 7
_MOST_CODES = 24
_HEAP_EXCESS = 3.0
_NEIGHBOURS = 3
_FAR_SPREADS = 5
# With fewer distinct values, unless they repeat, a common divisor of their differences may be
# chance.
_VALUES_FOR_A_STEP = 10
# A grid with more cells than this between the quartiles is treated as no grid.
_FINEST_GRID = 1e7
_OFF_GRID_SHARE = 0.005
_WALL_ROWS = 25
_LARGEST_POISSON_MEAN = 10


class Heaping(NamedTuple):
    """What it takes to be a heap. `prominence` is over the nearest values that occur."""

    most: int
    least_rows: int
    least_share: float
    prominence: float


# In a mixture a heaped value loses its correlations, so only clear heaps pay. A network keeps them.
FEW_HEAPS = Heaping(most=48, least_rows=10, least_share=1 / 2000, prominence=2.0)
MANY_HEAPS = Heaping(most=80, least_rows=5, least_share=1 / 8000, prominence=0.0)


def infer_scale(
    tally: Tally,
    precision: float,
    limits: tuple[float, float],
    declared: str | None,
    heaping: Heaping = FEW_HEAPS,
) -> Scale:
    """`precision` is the relative rounding error of the values, and `limits` what their
    type holds.
    """
    spread = tally.spread()
    step, decimals = _find_grid(tally, precision)
    if declared == "count":
        return Scale(step=1.0, decimals=0, grain=1.0, lowest=0.0, highest=limits[1], spread=spread)
    grain = step or (0.0 if decimals is None else 10.0**-decimals)
    if step and spread / step > _FINEST_GRID:
        step = 0.0
    origin = 0.0
    if step:
        nearest_zero = tally.values[np.abs(tally.values).argmin()]
        step, nearest_zero = _usual_grid(tally, step, nearest_zero, decimals)
        grain, origin = step, _remainder(float(nearest_zero), step, decimals)
    scale = Scale(step=step, origin=origin, decimals=decimals, grain=grain, spread=spread)
    if step:
        tally = _on_grid(tally, scale)
    if declared is None and step and _is_poisson(tally, step):
        return replace(scale, lowest=0.0, highest=limits[1])
    is_heap = _find_heaps(tally, step, FEW_HEAPS)
    if is_heap.all() or (declared in (None, "date") and _is_closed_set(tally, step, is_heap)):
        return closed_scale(tally, grain)
    if declared == "real" and decimals == 0:
        scale = replace(scale, step=0.0, decimals=None)
    lowest, highest = _find_bounds(tally, scale, is_heap, limits)
    if heaping is not FEW_HEAPS:
        # Lesser heaps are worth their cost only where they are much of what is left.
        more = _find_heaps(tally, step, heaping) & ~is_heap
        is_heap |= more & (tally.counts[more].sum() > tally.counts[~is_heap].sum() / 4)
    # A density has no room for a value on its very bound.
    if not scale.step:
        is_heap[0] |= tally.values[0] == lowest
        is_heap[-1] |= tally.values[-1] == highest
    n_heaps = np.count_nonzero(is_heap)
    if n_heaps == len(is_heap):
        return closed_scale(tally, grain)
    if n_heaps or step:
        spread = max(tally.take(~is_heap).spread(), step)
    return replace(
        scale, heaps=tally.values[is_heap], lowest=lowest, highest=highest, spread=spread
    )


def closed_scale(tally: Tally, grain: float = 1.0) -> Scale:
    """The scale of a column that takes these values and no others."""
    spread = float(tally.values[-1] - tally.values[0] or abs(tally.values[0]) or 1.0)
    return Scale(heaps=tally.values, has_body=False, grain=grain, spread=spread)


def is_count(tally: Tally, scale: Scale) -> bool:
    """Whether `infer_scale` took the column for Poisson counts."""
    may_be = scale.step and not len(scale.heaps) and scale.lowest == 0
    return bool(may_be and _is_poisson(_on_grid(tally, scale), scale.step))


def _find_grid(tally: Tally, precision: float) -> tuple[float, int | None]:
    """The step between possible values, or 0, and the decimals they are written with, or None."""
    values, size = tally.values, tally.size
    is_telling = len(values) >= _VALUES_FOR_A_STEP or tally.counts.sum() >= 3 * _VALUES_FOR_A_STEP
    # One value rules out most numbers of decimals, and far sooner than all of them.
    probe = float(values[len(values) // 3])
    for decimals in range(23):
        unit = 10.0**decimals
        if decimals and size * unit * precision > 0.02:
            break
        tolerance = precision * unit * min(size, 1e13) * (decimals > 0 or precision < 1e-10)
        if (
            size * unit > 0.5
            and abs(math.remainder(probe * unit, 1)) <= 2 * tolerance
            and _are_whole(values * unit, tolerance)
        ):
            if size * unit > 2**62:
                return 0.0, decimals
            differences = np.diff(np.rint(values * unit).astype(np.int64))
            return (int(np.gcd.reduce(differences)) if is_telling else 1) / unit, decimals
    return _find_odd_step(values, 4 * precision * size) if is_telling else 0.0, None


def _usual_grid(
    tally: Tally, step: float, anchor: float, decimals: int | None
) -> tuple[float, float]:
    """The coarsest grid that holds nearly all values, and its point nearest zero.

    A few credit limits of 16,000 among multiples of 10,000 do not make the step 2,000.
    """
    common = np.flatnonzero(tally.counts > 1)
    common = common[np.argsort(-tally.counts[common], kind="stable")[: _VALUES_FOR_A_STEP * 2]]
    if len(common) < _VALUES_FOR_A_STEP or tally.size / step > 2**52:
        return step, anchor
    factor = int(
        np.gcd.reduce(
            np.rint((tally.values[common] - tally.values[common[0]]) / step).astype(np.int64)
        )
    )
    if factor < 2:
        return step, anchor
    on_grid = np.rint((tally.values - tally.values[common[0]]) / step) % factor == 0
    if tally.counts[~on_grid].sum() > _OFF_GRID_SHARE * (
        tally.counts.sum() - tally.counts[common[0]]
    ):
        return step, anchor
    points = tally.values[on_grid]
    return step * factor if decimals is None else round(step * factor, decimals), points[
        np.abs(points).argmin()
    ]


def _remainder(value: float, step: float, decimals: int | None) -> float:
    remainder = value - round(value / step) * step
    return (
        0.0
        if abs(remainder) < 1e-6 * step
        else remainder
        if decimals is None
        else round(remainder, decimals)
    )


def _are_whole(values: Floats, tolerance: float) -> bool:
    return bool(np.abs(values - np.rint(values)).max() <= 2 * tolerance)


def _find_odd_step(values: Floats, noise: float) -> float:
    """A step that no number of decimals shows, as after a change of units."""
    gaps = values[1:] - values[:-1]
    gaps = gaps[gaps > noise]
    if len(gaps) < 3 or (least := float(gaps.min())) < 1e3 * noise:
        return 0.0
    if any(abs(math.remainder(gap / least, 1)) > 0.25 for gap in gaps[:8].tolist()):
        return 0.0
    step = gaps.sum() / np.rint(gaps / least).sum()
    return float(step) if _are_whole((values - values[0]) / step, 1e-3) else 0.0


def _on_grid(tally: Tally, scale: Scale) -> Tally:
    """Merge values that only rounding error tells apart."""
    return tally.merged(scale.nearest(tally.values))


def _is_poisson(tally: Tally, step: float) -> bool:
    """Whether a Poisson explains the counts about as well as their own frequencies do."""
    if tally.values[0] != 0 or len(tally.values) < 4:
        return False
    counts, total = np.rint(tally.values / step), tally.counts.sum()
    rate = counts @ tally.counts / total
    if total < 30 or rate > _LARGEST_POISSON_MEAN:
        return False
    log_expected = math.log(total) + xlogy(counts, rate) - rate - gammaln(counts + 1)
    deviance = 2 * tally.counts @ (np.log(tally.counts) - log_expected)
    freedom = len(counts) - 2
    # A column that stops where a Poisson would go on, such as a rating, is not a count.
    ends_early = np.exp(log_expected[-1]) * rate / (counts[-1] + 1) > 4
    return bool(deviance < freedom + 3 * np.sqrt(2 * freedom) + 2 and not ends_early)


def _find_heaps(tally: Tally, step: float, heaping: Heaping) -> Bools:
    """The values that are far more common than their neighbours on both sides."""
    total = float(tally.counts.sum())
    least = max(min(heaping.least_rows, max(3, total / 5)), total * heaping.least_share)
    is_heap = np.zeros(len(tally.values), bool)
    if (most := tally.counts.max()) < least:
        return is_heap
    far = _FAR_SPREADS * tally.spread()
    if most <= heaping.prominence * tally.counts.min() and np.ptp(tally.values) <= far:
        return is_heap
    # A large heap hides the smaller ones beside it until it is set aside.
    for _ in range(3):
        rest = np.flatnonzero(~is_heap)
        candidates = np.flatnonzero((tally.counts[rest] >= least) & tally.is_shared(step)[rest])
        if not len(candidates) or len(rest) == 1:
            break
        values, counts = tally.values[rest], tally.counts[rest]
        through = np.concatenate([[0.0], np.cumsum(counts)])
        cells = np.arange(len(rest), dtype=float)
        if step:
            cells = np.rint((values - values[0]) / step) - (rest - cells)
        left = np.maximum(candidates - _NEIGHBOURS, 0)
        right = np.minimum(candidates + _NEIGHBOURS, len(rest) - 1)
        expected = np.maximum(
            (through[candidates] - through[left]) / np.maximum(cells[candidates] - cells[left], 1),
            (through[right + 1] - through[candidates + 1])
            / np.maximum(cells[right] - cells[candidates], 1),
        )
        seen = counts[candidates]
        evidence = seen * np.log(seen / expected) - seen + expected
        # Values that are as common as those next to them are only a coarser stretch of the grid.
        usual = (through[right + 1] - through[left] - seen) / (right - left)
        is_prominent = seen > heaping.prominence * (usual + np.sqrt(usual))
        # A sentinel such as 999999 has no neighbours to speak of.
        gaps = np.concatenate([[np.inf], values[1:] - values[:-1], [np.inf]])
        is_alone = np.minimum(gaps[candidates], gaps[candidates + 1]) > far
        stands_out = is_alone | (is_prominent & (seen > _HEAP_EXCESS * expected))
        found = np.flatnonzero(stands_out & (is_alone | (evidence > np.log(total) + 2)))
        found = found[np.argsort(-seen[found], kind="stable")][: heaping.most - is_heap.sum()]
        if not len(found):
            break
        is_heap[rest[candidates[found]]] = True
    return is_heap


def _is_closed_set(tally: Tally, step: float, is_heap: Bools) -> bool:
    """Whether the values are codes or ratings: few, all seen again and again, and not a curve."""
    if (n_values := len(tally.values)) > _MOST_CODES:
        return False
    total = tally.counts.sum()
    if total < 4 * n_values or (tally.counts < 2).sum() > total / 50:
        return False
    if tally.rows.sum() < SHARED_ROWS * n_values and not tally.is_shared(step).all():
        return False
    if n_values <= _FEW_VALUES or not step or is_heap.any():
        return True
    rises = np.diff(tally.counts)
    clear = np.sign(rises[np.abs(rises) > 4 * np.sqrt(tally.counts[1:] + tally.counts[:-1])])
    has_holes = tally.values[-1] - tally.values[0] > 2 * n_values * step
    return bool(has_holes or np.count_nonzero(np.diff(clear)) > 2)


def _find_bounds(
    tally: Tally, scale: Scale, is_heap: Bools, limits: tuple[float, float]
) -> tuple[float, float]:
    mirrored = Tally(-tally.values[::-1], tally.counts[::-1], tally.rows[::-1])
    lowest = max(limits[0], _lower_bound(tally, scale, is_heap[0]))
    highest = min(limits[1], -_lower_bound(mirrored, scale, is_heap[-1]))
    if scale.step:
        lowest = scale.origin + np.ceil((lowest - scale.origin) / scale.step - 1e-4) * scale.step
        highest = scale.origin + np.floor((highest - scale.origin) / scale.step + 1e-4) * scale.step
    return float(min(lowest, tally.values[0])) + 0.0, float(max(highest, tally.values[-1])) + 0.0


def _lower_bound(tally: Tally, scale: Scale, is_heap: bool) -> float:
    """Where the values stop at full density, as ages do at a census's minimum; else -inf."""
    least, total = float(tally.values[0]), float(tally.counts.sum())
    if is_heap:
        return least
    group = max(_WALL_ROWS, total / 100)
    if total < 16 * group:
        return -np.inf
    shares = np.array([group / 5, group, 4 * group]) / total
    tip, span, wider = tally.quantiles(shares, scale.grain) - (least - scale.grain / 2)
    # At a wall the lowest values are as close together as the next; in a tail they thin out.
    if tip > 0.45 * span or span > 0.4 * wider:
        return -np.inf
    spacing = span / group
    if 0 <= least < 8 * spacing:
        return 0.0
    return least if scale.step or scale.decimals is not None else least - 1e-3 * spacing
