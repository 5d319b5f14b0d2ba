"""Values as the banks take them: codes of levels, warped numbers and counts.

A numeric column with heaps has both a code, for its state, and a number, which is unknown while
the value sits in a heap.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.errors import ConditionError
from ptheta.core.records import stored
from ptheta.data.columns import Column, Levels, Numbers
from ptheta.data.conditions import Allowed
from ptheta.data.encoding_kernel import CODES, NUMBERS, STRAIGHT, Plan, encode
from ptheta.data.scale import GAP, Scale
from ptheta.data.schema import Schema, Values
from ptheta.data.tally import Tally
from ptheta.data.warp import Warp, fit_warps
from ptheta.data.warp_kernel import TILE_ROWS, WarpTables

_MOST_BOXES = 100_000
_NO_SCALE = Scale()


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
    def _plan(self) -> Plan:
        columns = self.schema.columns
        scales = [own.scale if isinstance(own, Numbers) else _NO_SCALE for own in columns]
        facts = [
            (*scale.facts, scale.grain, own.log_pooled if isinstance(own, Levels) else 0.0)
            for own, scale in zip(columns, scales, strict=True)
        ]
        ends = itertools.accumulate(len(scale.marks) for scale in scales)
        places = [
            (*(-1 if at is None else at for at in slots), end - scale.body, end, self._kind(j))
            for j, (slots, scale, end) in enumerate(zip(self.slots, scales, ends, strict=True))
        ]
        return Plan(
            np.array(facts, float).reshape(-1, 8),
            np.array(places, np.intp).reshape(-1, 6),
            np.concatenate([_NO_SCALE.marks, *(scale.marks for scale in scales)]),
            *WarpTables.stacked([warp.tables for _, warp in sorted(self.warps.items())]),
        )

    def _kind(self, j: int) -> int:
        if not isinstance(self.schema.columns[j], Numbers):
            return CODES
        is_straight = j in self.warps and self.warps[j].is_affine and self.scale(j).is_plain
        return STRAIGHT if is_straight and not self.scale(j).step else NUMBERS

    def unknown(self, n_rows: int) -> Cells:
        lower = np.full((n_rows, len(self.warps)), -np.inf)
        levels = np.full((n_rows, len(self.sizes)), GAP, np.int32)
        return Cells(
            levels, lower, -lower, np.full((n_rows, self.n_counts), np.nan), np.zeros(n_rows)
        )

    def cells(self, values: Values) -> Cells:
        """Rows for scoring and conditioning: a value on a grid is its whole cell."""
        return self._encoded(values, as_points=False)

    def points(self, values: Values) -> tuple[Points, Floats]:
        """Rows for fitting, with their offsets: a value on a grid is a point with jitter."""
        levels, numbers, jitter, counts, offset = self._encoded(values, as_points=True)
        return Points(levels, numbers, counts, jitter), offset

    def _encoded(self, values: Values, as_points: bool) -> Cells:
        n, d = len(values[0]), len(self.warps)
        cells = Cells(
            np.empty((n, len(self.sizes)), np.int32),
            np.empty((n, d)),
            np.empty((n, d)),
            np.empty((n, self.n_counts)),
            np.zeros(n),
        )
        members, tile = np.empty(TILE_ROWS, np.intp), np.zeros((6, TILE_ROWS))
        encode(np.array(values, float), *self._plan, as_points, members, tile, *cells)
        return cells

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
    log_point = math.log(scale.grain or 1e-9 * scale.spread)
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
        elif warp and scale.step:
            lower, upper = warp.forward(positions + np.array([-0.5, 0.5]))
            options.append(Option(scale.body, lower, upper, 0.0, low, high))
        elif warp:
            (image,), (log_slope,) = warp.forward_inside(positions)
            options.append(Option(scale.body, image, image, log_slope + log_point, low, high))
    if in_heaps.any():
        options.append(Option(GAP, -np.inf, np.inf, 0.0, intervals[0, 0], intervals[-1, 1]))
    return in_heaps, options
