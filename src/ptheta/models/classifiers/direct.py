"""From the rows of a numeric matrix straight to a bank's, if each cell is a code or a real."""

from dataclasses import dataclass

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import kernel
from ptheta.data.columns import Column, Levels, Numbers
from ptheta.data.encoding import Encoding, Points
from ptheta.data.scale import GAP
from ptheta.data.survey import MOST_TABULATED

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
    """Real numbers are taken as they are, and those of a short grid find their code in a table."""

    normals: list[int]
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
                if not encoding.scale(j).is_plain:
                    return None
                normals.append(j)
            elif slots.levels is not None:
                if (found := _in_steps(column)) is None:
                    return None
                steps, factor = found
                lowest, highest = min(steps), max(steps)
                places = {step: code for code, step in enumerate(steps)}
                columns.append(j)
                spans.append([lowest, highest, len(codes), factor])
                codes += [places.get(step, GAP) for step in range(lowest, highest + 1)]
        return cls(
            normals,
            np.array(columns, np.intp),
            np.array(spans, float).reshape(-1, 4),
            np.array(codes, np.int32),
        )

    def points(self, block: Floats) -> Points:
        levels = np.empty((len(block), len(self.columns)), np.int32)
        if levels.size:
            _look_up(block, self.columns, self.spans, self.codes, levels)
        is_all = len(self.normals) == block.shape[1]
        numbers = block if is_all else block.take(self.normals, axis=1)
        return Points(levels, numbers, block[:, :0])


def _in_steps(column: Column) -> tuple[list[int], float] | None:
    """The column's values as small whole numbers, and the factor that makes them so."""
    if isinstance(column, Numbers):
        values, factor = column.scale.heaps.tolist(), 1 / min(column.scale.grain or 1.0, 1.0)
    elif isinstance(column, Levels) and column.storage.numpy_type is not None:
        values, factor = column.levels, 1.0
    else:
        return None
    lowest, highest = min(values) * factor, max(values) * factor
    if not (max(-lowest, highest) < 2**52 and highest - lowest < MOST_TABULATED):
        return None
    steps = [round(value * factor) for value in values]
    error = max(abs(value * factor - step) for value, step in zip(values, steps, strict=True))
    return (steps, factor) if error < _ROUNDING / 2 and len(set(steps)) == len(steps) else None
