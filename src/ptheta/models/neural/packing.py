"""Values as the one matrix that the networks read. Nothing here needs PyTorch.

A row holds the codes of its levels (-1 for a gap), the centres of its warped numbers (NaN for a
gap or a heap) and, if any column lies on a grid, the half widths of their cells.
"""

from dataclasses import dataclass

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.records import stored
from ptheta.core.threads import map_items, row_slices
from ptheta.data.columns import UNSEEN, Levels, Numbers
from ptheta.data.encoding import Cells, Encoding, Points
from ptheta.data.schema import Schema, Values, take_rows

# Networks see no warped number beyond this. Farther out, a score falls as a standard normal's does.
REACH = 12.0

_CELLS_AT_ONCE = 2**19


@stored("packing")
@dataclass(frozen=True)
class Packing:
    """`sizes` counts the codes of each level. `heaped` pairs a number with the level whose last
    code says that it is in no heap.
    """

    sizes: list[int]
    n_numbers: int
    has_cells: bool = False
    heaped: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, encoding: Encoding) -> "Packing":
        heaped = tuple(
            (slots.numbers, slots.levels)
            for slots in encoding.slots
            if slots.numbers is not None and slots.levels is not None
        )
        has_cells = any(encoding.scale(j).step for j in encoding.warps)
        return cls(encoding.sizes, len(encoding.warps), has_cells, heaped)

    @property
    def n_slots(self) -> int:
        return len(self.sizes) + self.n_numbers

    @property
    def n_columns(self) -> int:
        """Of the matrix."""
        return self.n_slots + self.n_numbers * self.has_cells

    @property
    def n_features(self) -> int:
        return sum(1 if size == 2 else size for size in self.sizes) + self.n_numbers

    @property
    def has_points_only(self) -> bool:
        """Whether every number of a complete row is a point."""
        return not (self.has_cells or self.heaped)


def n_bodies(schema: Schema) -> int:
    """The columns that hold more numbers than a list of codes would."""
    return sum(isinstance(own, Numbers) and own.scale.has_body for own in schema.columns)


def pack(
    encoding: Encoding, values: Values, packing: Packing | None = None
) -> tuple[Array, Floats]:
    """The matrix, and what to add to a row's log probability, in which a cell counts as its mean
    density. Giving the encoding's `packing` saves working it out.
    """
    packing, n_rows = packing or Packing.of(encoding), len(values[0])
    matrix, offset = np.empty((n_rows, packing.n_columns), np.float32), np.zeros(n_rows)
    first, last = len(packing.sizes), packing.n_slots

    def fill(rows: slice) -> None:
        cells = encoding.cells(take_rows(values, rows))
        matrix[rows, :first] = cells.levels
        centres = matrix[rows, first:last]
        if packing.has_points_only and _is_within_reach(cells.lower):
            centres[:] = cells.lower
        else:
            _clip(cells, centres, matrix[rows, last:])
        offset[rows] = cells.offset

    if values:
        map_items(fill, row_slices(n_rows, 1 + _CELLS_AT_ONCE // (len(values) + 64)))
    return matrix, offset


def _is_within_reach(numbers: Floats) -> bool:
    return bool(numbers.min(initial=0) >= -REACH and numbers.max(initial=0) <= REACH)


def _clip(cells: Cells, centres: Array, halves: Array) -> None:
    """Write the cells' centres and half widths within reach, and put the rest in their offset."""
    is_unknown = (cells.lower == -np.inf) & (cells.upper == np.inf)
    lower = upper = np.clip(cells.lower, -REACH, REACH)
    if halves.shape[1]:
        upper = np.clip(cells.upper, -REACH, REACH)
        widths = np.where(is_unknown, 0.0, upper - lower)
        halves[:] = widths / 2
        cells.offset[:] += np.log(np.where(widths > 0, widths, 1.0)).sum(axis=1)
    centres[:] = np.where(is_unknown, np.nan, (lower + upper) / 2)
    cells.offset[:] -= _beyond_reach(cells)


def _beyond_reach(cells: Cells) -> Floats | float:
    distances = np.maximum(cells.lower, -cells.upper)
    if distances.max(initial=0) <= REACH:
        return 0.0
    return (np.maximum(distances, REACH) ** 2 - REACH**2).sum(axis=1) / 2


def hidden_surprise(encoding: Encoding, values: Values) -> Floats:
    """The nats of each row that a network cannot see: unseen levels and numbers out of range."""
    total = np.zeros(len(values[0])) + _beyond_reach(encoding.cells(values))
    for column, own in zip(encoding.schema.columns, values, strict=True):
        if isinstance(column, Numbers):
            total -= column.scale.locate(own)[2]
        elif isinstance(column, Levels):
            total -= column.log_pooled * (own == UNSEEN)
    return total


def unpack(encoding: Encoding, codes: Ints, numbers: Array) -> Values:
    return encoding.decode(
        Points(np.asfortranarray(codes), np.asfortranarray(numbers, float), numbers[:, :0])
    )


def log_frequencies(codes: Array, sizes: list[int], weights: Floats | None) -> list[Floats]:
    """Of the first columns of `codes`."""
    shares = None if weights is None else weights / weights.mean()
    counts = [
        np.bincount(codes[:, at].astype(np.intp) + 1, shares, size + 1)[1:] + 0.25
        for at, size in enumerate(sizes)
    ]
    return [np.log(own / own.sum()) for own in counts]
