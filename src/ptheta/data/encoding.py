"""Values as the banks take them: codes of levels, warped numbers and counts.

A numeric column with heaps has both a code, for its state, and a number, which is unknown while
the value sits in a heap.
"""

import itertools
import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.errors import ConditionError
from ptheta.core.records import stored
from ptheta.data.columns import UNSEEN, Column, Levels, Numbers
from ptheta.data.conditions import Allowed
from ptheta.data.scale import GAP, Scale
from ptheta.data.scale_inference import Tally
from ptheta.data.schema import Schema, Values
from ptheta.data.warp import Warp, fit_warps
from ptheta.data.warp_kernel import WarpTables

_MOST_BOXES = 100_000


class Slots(NamedTuple):
    """Which column of each matrix a column of the table fills."""

    levels: int | None
    numbers: int | None
    counts: int | None


class Points(NamedTuple):
    """Rows for fitting, or rows that were drawn. Gaps are -1 among levels and NaN elsewhere."""

    levels: Array
    numbers: Array
    counts: Array
    jitter: Array | None = None

    @classmethod
    def of_numbers(cls, numbers: Array) -> "Points":
        return cls(numbers[:, :0], numbers, numbers[:, :0])

    def take(self, rows: Array | slice) -> "Points":
        jitter = None if self.jitter is None else self.jitter[rows]
        return Points(self.levels[rows], self.numbers[rows], self.counts[rows], jitter)


class Cells(NamedTuple):
    """Rows whose numbers are intervals. `offset` brings a log probability into the data's units."""

    levels: Ints
    lower: Floats
    upper: Floats
    counts: Floats
    offset: Floats

    def has_intervals(self) -> bool:
        return bool(
            ((self.lower < self.upper) & ((self.lower > -np.inf) | (self.upper < np.inf))).any()
        )


class Boxes(NamedTuple):
    """Conditions as alternatives that exclude each other, one in each row of `cells`.

    Where a code or a count of an alternative is unknown, `levels` and `counts` restrict it, by
    slot. `limits` holds each alternative's (lowest, highest) value, by column.
    """

    cells: Cells
    levels: dict[int, Bools]
    counts: dict[int, Floats]
    limits: dict[int, Floats]


class Option(NamedTuple):
    """One way to meet a condition: a state, a warped interval, and the values that it
    stands for.
    """

    state: int
    lower: float
    upper: float
    log_factor: float
    low: float
    high: float


def n_codes(column: Column) -> int:
    if isinstance(column, Levels):
        return len(column.levels)
    return column.scale.n_states if isinstance(column, Numbers) else 0


def has_warp(column: Column) -> bool:
    return isinstance(column, Numbers) and column.scale.has_body and column.kind != "count"


@stored("encoding")
@dataclass(frozen=True, eq=False)
class Encoding:
    """`warps` has an entry for each column with a body."""

    schema: Schema
    warps: dict[int, Warp]

    @classmethod
    def fit(
        cls, schema: Schema, values: Values, weights: Floats | None, shapes: Sequence[str]
    ) -> dict[str, "Encoding"]:
        """An encoding for each shape of warp."""
        warps: dict[str, dict[int, Warp]] = {shape: {} for shape in shapes}
        for j, column in enumerate(schema.columns):
            if isinstance(column, Numbers) and has_warp(column):
                for shape, warp in warps_for(
                    column.scale, Tally.of(values[j], weights), shapes
                ).items():
                    warps[shape][j] = warp
        return {shape: cls(schema, own) for shape, own in warps.items()}

    @classmethod
    def without_counts(
        cls, schema: Schema, values: Values, weights: Floats | None, shape: str
    ) -> "Encoding":
        """For networks, which describe a count as any other integer, better than a Poisson does."""
        columns = tuple(
            replace(column, kind="integer") if column.kind == "count" else column
            for column in schema.columns
        )
        return cls.fit(replace(schema, columns=columns), values, weights, [shape])[shape]

    @property
    def n_parameters(self) -> int:
        return sum(warp.n_parameters for warp in self.warps.values())

    def select(self, columns: Sequence[int]) -> "Encoding":
        if list(columns) == list(range(len(self.slots))):
            return self
        warps = {new: self.warps[old] for new, old in enumerate(columns) if old in self.warps}
        return Encoding(self.schema.select(columns), warps)

    def scale(self, column: int) -> Scale:
        numbers = self.schema.columns[column]
        assert isinstance(numbers, Numbers)
        return numbers.scale

    @cached_property
    def slots(self) -> list[Slots]:
        counters = itertools.count(), itertools.count(), itertools.count()
        needs = [
            (n_codes(column) > 1, has_warp(column), column.kind == "count")
            for column in self.schema.columns
        ]
        return [
            Slots(
                *(
                    next(counter) if needed else None
                    for counter, needed in zip(counters, own, strict=True)
                )
            )
            for own in needs
        ]

    @cached_property
    def sizes(self) -> list[int]:
        """The number of codes in each slot of levels."""
        return [count for count in map(n_codes, self.schema.columns) if count > 1]

    @cached_property
    def n_counts(self) -> int:
        return sum(slots.counts is not None for slots in self.slots)

    @cached_property
    def _plain(self) -> tuple[dict[int, int], WarpTables]:
        """The slots of the columns that need nothing but a piecewise linear warp."""
        slots = {
            j: slot
            for slot, (j, warp) in enumerate(sorted(self.warps.items()))
            if not (self.scale(j).step or self.scale(j).body) and warp.high == -warp.low == np.inf
        }
        return slots, WarpTables.joined([self.warps[j].tables for j in slots])

    def unknown(self, n_rows: int) -> Cells:
        lower = np.full((n_rows, len(self.warps)), -np.inf)
        levels = np.full((n_rows, len(self.sizes)), GAP, np.int32)
        return Cells(
            levels, lower, -lower, np.full((n_rows, self.n_counts), np.nan), np.zeros(n_rows)
        )

    def cells(self, values: Values) -> Cells:
        """Rows for scoring and conditioning: a value on a grid is its whole cell."""
        cells = self.unknown(len(values[0]))
        plain, warps = self._plain
        positions, slots = np.array([values[j] for j in plain], float), list(plain.values())
        warps.fill(positions, np.array(slots, np.intp), cells.lower, cells.upper, cells.offset)
        for j, scale, positions in self._fill_discrete(values, cells, plain):
            slot, known = self.slots[j].numbers, ~np.isnan(positions)
            lower, upper, log_factor = _intervals(self.warps[j], scale, positions[known])
            cells.lower[known, slot], cells.upper[known, slot] = lower, upper
            cells.offset[known] += log_factor
        return cells

    def points(self, values: Values) -> tuple[Points, Floats]:
        """Rows for fitting, with their offsets: a value on a grid is a point with jitter."""
        cells = self.unknown(len(values[0]))
        numbers, jitter = cells.lower, np.zeros(cells.lower.shape)
        for j, scale, positions in self._fill_discrete(values, cells):
            slot, warp, known = self.slots[j].numbers, self.warps[j], ~np.isnan(positions)
            numbers[:, slot], log_slopes = warp.forward_inside(positions)
            if scale.step:
                log_slopes = np.log(
                    np.maximum(
                        2 * (warp.forward(positions + 0.25) - warp.forward(positions - 0.25)),
                        1e-300,
                    )
                )
            width = 1.0 if scale.step else scale.grain
            jitter[known, slot] = (
                np.exp(np.minimum(log_slopes[known] + np.log(width), 2.0)) / math.sqrt(12)
                if width
                else 0.0
            )
            cells.offset[known] += log_slopes[known]
        return Points(cells.levels, numbers, cells.counts, jitter), cells.offset

    def _fill_discrete(
        self, values: Values, cells: Cells, skipped: Container[int] = ()
    ) -> list[tuple[int, Scale, Floats]]:
        """Write the codes, counts and penalties. Returns the positions in each column's body."""
        bodies = []
        for j, (column, slots) in enumerate(zip(self.schema.columns, self.slots, strict=True)):
            if j in skipped:
                continue
            if isinstance(column, Levels):
                codes = np.fmax(values[j], GAP)
                cells.offset[values[j] == UNSEEN] += column.log_pooled
            elif isinstance(column, Numbers):
                codes, positions, penalty = column.scale.locate(values[j])
                cells.offset[:] += penalty
                if column.scale.step:
                    cells.offset[codes != GAP] -= math.log(column.scale.step)
                if slots.numbers is not None:
                    bodies.append((j, column.scale, positions))
                if slots.counts is not None:
                    cells.counts[:, slots.counts] = np.minimum(positions, 1e290)
            if slots.levels is not None:
                cells.levels[:, slots.levels] = codes
        return bodies

    def decode(self, points: Points) -> Values:
        return [self._decode(j, points) for j in range(len(self.slots))]

    def _decode(self, j: int, points: Points) -> Array:
        column, slots = self.schema.columns[j], self.slots[j]
        codes = (
            np.zeros(len(points.levels), int)
            if slots.levels is None
            else points.levels[:, slots.levels]
        )
        if not isinstance(column, Numbers):
            return (
                codes.astype(np.float32)
                if n_codes(column) or not isinstance(column, Levels)
                else codes * np.nan
            )
        scale = column.scale
        if slots.counts is not None:
            return scale.value_at(points.counts[:, slots.counts])
        values = np.append(scale.heaps, np.nan)[codes]
        if slots.numbers is not None:
            body = codes == scale.body if len(scale.heaps) else slice(None)
            values[body] = scale.value_at(
                self.warps[j].inverse(points.numbers[body, slots.numbers])
            )
        return values

    def boxes(self, allowed: Allowed) -> Boxes:
        levels, counts, options = {}, {}, {}
        for j, intervals in allowed.items():
            column, slots = self.schema.columns[j], self.slots[j]
            if isinstance(column, Numbers) and slots.counts is not None:
                counts[slots.counts] = _count_ranges(column.scale, intervals)
            elif isinstance(column, Numbers):
                mask, options[j] = options_of(column.scale, self.warps.get(j), intervals)
            else:
                mask = np.isin(np.arange(n_codes(column)), intervals[:, 0])
            if slots.levels is not None:
                levels[slots.levels] = mask
        shape = [len(own) for own in options.values()]
        if math.prod(shape) > _MOST_BOXES:
            raise ConditionError(
                f"These conditions make {math.prod(shape):,} combinations of numbers, and at most "
                f"{_MOST_BOXES:,} are allowed. Use ranges in place of lists."
            )
        cells, limits = self.unknown(math.prod(shape)), {}
        for (j, own), chosen in zip(
            options.items(), np.indices(shape).reshape(len(shape), math.prod(shape)), strict=True
        ):
            table, slots = np.array(own)[chosen], self.slots[j]
            if slots.levels is not None:
                cells.levels[:, slots.levels] = table[:, 0]
            if slots.numbers is not None:
                cells.lower[:, slots.numbers], cells.upper[:, slots.numbers] = (
                    table[:, 1],
                    table[:, 2],
                )
            cells.offset[:] += table[:, 3]
            limits[j] = table[:, 4:]
        return Boxes(cells, levels, counts, limits)


def warps_for(scale: Scale, tally: Tally, shapes: Sequence[str]) -> dict[str, Warp]:
    """From a tally of a column's values, in its heaps or not."""
    return fit_warps(Tally.of(scale.locate(tally.values)[1], tally.counts), scale, shapes)


def _intervals(
    warp: Warp, scale: Scale, positions: Floats
) -> tuple[Floats, Floats, Floats | float]:
    """The warped cell of each position, and the log Jacobian where that is a point."""
    if not scale.step:
        images, log_slopes = warp.forward_inside(positions)
        return images, images, log_slopes
    return (
        np.minimum(warp.forward(positions - 0.5), 1e140),
        np.maximum(warp.forward(positions + 0.5), -1e140),
        0.0,
    )


def _count_ranges(scale: Scale, intervals: Floats) -> Floats:
    spans = [scale.body_between(low, high) for low, high in intervals]
    if None in spans:
        raise ConditionError(
            f"Counts come in steps of {scale.step:g} from 0. Ask for one of those."
        )
    return np.array(spans) + np.array([0.5, -0.5])


def options_of(scale: Scale, warp: Warp | None, intervals: Floats) -> tuple[Bools, list[Option]]:
    """The states in heaps that the intervals allow, and the ways of meeting them."""
    in_heaps, options = np.zeros(scale.n_states, bool), []
    # Beside a range, or a heap, a single value of a density counts as the width it was recorded to.
    log_point = 0.0 if scale.step else math.log(scale.grain or 1e-9 * scale.spread)
    for low, high in intervals:
        if low < high:
            in_heaps[: scale.body] |= scale.heaps_between(low, high)
            if warp and (span := scale.body_between(low, high)):
                lower, upper = warp.forward(np.array(span))
                options.append(Option(scale.body, lower, upper, 0.0, low, high))
            continue
        states, positions, _ = scale.locate(np.array([low]))
        if states[0] < scale.body and len(intervals) > 1:
            in_heaps[states[0]] = True
        elif states[0] < scale.body:
            options.append(Option(states[0], -np.inf, np.inf, 0.0, low, high))
        elif warp:
            lower, upper, log_factor = _intervals(warp, scale, positions)
            options.append(
                Option(
                    scale.body, lower[0], upper[0], float(np.sum(log_factor)) + log_point, low, high
                )
            )
    if in_heaps.any():
        options.append(Option(GAP, -np.inf, np.inf, 0.0, intervals[0, 0], intervals[-1, 1]))
    return in_heaps, options
