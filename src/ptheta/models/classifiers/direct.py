"""From the rows of a numeric matrix straight to a bank's, where no number has a grid or heaps."""

from dataclasses import dataclass

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import kernel
from ptheta.data.columns import Column, Levels, Numbers
from ptheta.data.encoding import Encoding, Points
from ptheta.data.scale import GAP
from ptheta.data.survey import MOST_TABULATED
from ptheta.data.warp_kernel import WarpTables

_ROUNDING = 1e-4


@kernel
def _look_up(block: Floats, columns: Ints, spans: Floats, codes: Ints, out: Ints) -> None:
    """`spans` holds each column's lowest and highest value in steps, its first code's place, and
    its steps to a unit."""
    for row in range(len(block)):
        for slot in range(len(columns)):
            steps = block[row, columns[slot]] * spans[slot, 3]
            value = np.rint(steps)
            is_listed = (value >= spans[slot, 0]) & (value <= spans[slot, 1])
            is_listed &= abs(steps - value) < _ROUNDING
            at = np.int64(value - spans[slot, 0] + spans[slot, 2] if is_listed else 0.0)
            out[row, slot] = codes[np.uint64(at)]


@dataclass(frozen=True)
class Direct:
    """Real numbers are warped, if need be, and those of a short grid find their code in a table."""

    normals: list[int]
    warps: WarpTables | None
    columns: Ints
    spans: Floats
    codes: Ints

    @classmethod
    def of(cls, encoding: Encoding) -> "Direct | None":
        normals, columns, spans, codes = [], [], [], [GAP]
        for j, (column, slots) in enumerate(
            zip(encoding.schema.columns, encoding.slots, strict=True)
        ):
            if isinstance(column, Numbers) and (column.clock or slots.counts is not None):
                return None
            if slots.numbers is not None:
                if encoding.scale(j).grain or len(encoding.scale(j).heaps):
                    return None
                normals.append(j)
            elif slots.levels is not None:
                if (found := _in_steps(column)) is None:
                    return None
                values, factor = found
                own = np.full(int(np.ptp(values)) + 1, GAP)
                own[(values - values.min()).astype(int)] = np.arange(len(values))
                columns.append(j)
                spans.append([values.min(), values.max(), len(codes), factor])
                codes += own.tolist()
        is_plain = all(encoding.scale(j).is_plain for j in normals)
        return cls(
            normals,
            None if is_plain else WarpTables.joined([encoding.warps[j].tables for j in normals]),
            np.array(columns, np.intp),
            np.reshape(spans, (-1, 4)),
            np.array(codes, np.int32),
        )

    def points(self, block: Floats) -> Points:
        levels = np.empty((len(block), len(self.columns)), np.int32)
        if levels.size:
            _look_up(block, self.columns, self.spans, self.codes, levels)
        is_all = len(self.normals) == block.shape[1]
        numbers = block if is_all else block.take(self.normals, axis=1)
        if self.warps:
            positions, numbers = numbers.T, numbers.copy()
            self.warps.fill(
                positions, np.arange(len(positions)), numbers, numbers, np.zeros(len(block))
            )
        return Points(levels, numbers, block[:, :0])


def _in_steps(column: Column) -> tuple[Floats, float] | None:
    """The column's values as small whole numbers, and the factor that makes them so."""
    if isinstance(column, Numbers):
        values, factor = column.scale.heaps, 1 / min(column.scale.grain or 1.0, 1.0)
    elif isinstance(column, Levels) and column.storage.numpy_type is not None:
        values, factor = np.array(column.levels, float), 1.0
    else:
        return None
    steps = np.rint(values * factor)
    is_small = np.abs(steps).max() < 2**52 and np.ptp(steps) < MOST_TABULATED
    is_whole = np.abs(values * factor - steps).max() < _ROUNDING / 2
    return (steps, factor) if is_small and is_whole and len(set(steps)) == len(steps) else None
