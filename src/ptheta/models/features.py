"""The columns that a model learns from, where it revises what the schema took them for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ptheta.core.arrays import Array, Floats
from ptheta.data.columns import Column, Numbers
from ptheta.data.inference import infer_columns
from ptheta.data.scale import Scale
from ptheta.data.scale_inference import FEW_HEAPS, closed_scale
from ptheta.data.schema import Schema, Values
from ptheta.data.storage import Name
from ptheta.data.survey import Survey, survey
from ptheta.data.table import Table
from ptheta.data.tally import Tally

_FINE_STEPS = 30

# Changes what a column was taken for, given its tally on demand and its declared kind.
Revision = Callable[[Numbers, Callable[[], Tally], str | None], Column]


class Features:
    """A table seen through a schema. A long numeric one is read by rows, as `matrix`."""

    def __init__(self, schema: Schema, table: Table, positions: Sequence[int | None]) -> None:
        self.schema, self.table, self._positions = schema, table, positions
        self.n_rows = table.n_rows
        self._survey: Survey | None = None
        self._tallies: dict[int, Tally] = {}

    @classmethod
    def infer(
        cls,
        table: Table,
        kinds: dict[Name, str],
        weights: Floats | None,
        revise: Revision,
        n_jobs: int | None,
    ) -> "Features":
        matrix = table.numeric_matrix()
        found = None if matrix is None else survey(matrix, weights, n_jobs)
        tallies = {table.names[j]: own for j, own in found.tallies.items()} if found else {}
        schema = infer_columns(table, kinds, weights, FEW_HEAPS, tallies)
        features = cls(schema, table, range(len(schema.columns)))
        features.matrix, features._survey = matrix, found
        features._tallies = found.tallies if found else {}
        columns = tuple(
            revise(column, partial(features.tally, j, weights), kinds.get(column.name))
            if isinstance(column, Numbers)
            else column
            for j, column in enumerate(schema.columns)
        )
        features.schema = replace(schema, columns=columns)
        return features

    def tally(self, j: int, weights: Floats | None) -> Tally:
        """Of a column of numbers."""
        if j not in self._tallies:
            self._tallies[j] = Tally.of(self.schema.columns[j].read(self.table.column(j)), weights)
        return self._tallies[j]

    @cached_property
    def matrix(self) -> Array | None:
        is_in_order = list(self._positions) == list(range(len(self.table.names)))
        return self.table.numeric_matrix() if is_in_order else None

    @cached_property
    def values(self) -> Values:
        return self.schema.read(self.table, self._positions)

    @property
    def is_checked(self) -> bool:
        """Whether the matrix is known to hold no infinity."""
        return self._survey is not None or (
            self.matrix is not None and self.matrix.dtype.kind != "f"
        )

    def has(self, j: int) -> bool:
        return self._positions[j] is not None

    def only(self, j: int) -> Table:
        position = self._positions[j]
        assert position is not None
        return self.table.only(position)

    def hiding(self, j: int) -> "Features":
        """The same with gaps throughout one column."""
        hidden = Features(self.schema, self.table, self._positions)
        hidden.matrix = None
        hidden.values = [*self.values[:j], np.full(self.n_rows, np.nan), *self.values[j + 1 :]]
        return hidden

    @cached_property
    def pooled(self) -> Values:
        """For training."""
        return self.schema.pooled(self.values)

    @cached_property
    def with_gaps(self) -> list[int]:
        found = self._survey.has_gaps if self._survey else [np.isnan(v).any() for v in self.values]
        return np.flatnonzero(found).tolist()


def as_histogram(column: Numbers, tally: Tally, most_values: float) -> Numbers:
    """Each value of a short grid with its own probability, which assumes no shape."""
    scale = column.scale
    if not (scale.has_body and scale.step and column.kind != "count"):
        return column
    n_values = round((tally.values[-1] - tally.values[0]) / scale.step) + 1
    if n_values > most_values:
        return column
    values = scale.nearest(tally.values[0] + scale.step * np.arange(n_values))
    return replace(column, scale=closed_scale(tally._replace(values=values), scale.grain))


def without_fine_grid(column: Numbers, tally: Tally) -> Numbers:
    """A density in place of cells so narrow that it hardly varies in one. Samples are rounded."""
    scale = column.scale
    is_fine = scale.step and scale.spread >= _FINE_STEPS * scale.step and not len(scale.heaps)
    on_bounds = tally.counts[np.isin(tally.values, [scale.lowest, scale.highest])].sum()
    if not (is_fine and scale.decimals is not None and on_bounds < tally.counts.sum() / 1000):
        return column
    if column.kind == "count" or scale.origin or round(scale.step * 10**scale.decimals) != 1:
        return column
    # Just under half a step, so that a sample never rounds past a bound.
    lowest, highest = scale.lowest - 0.499 * scale.step, scale.highest + 0.499 * scale.step
    return replace(
        column, scale=replace(scale, step=0.0, grain=0.0, lowest=lowest, highest=highest)
    )


def as_normal(column: Numbers) -> Numbers:
    """Any real number, with no grid, bounds or heaps."""
    kind = column.kind if column.clock else "real"
    return replace(column, kind=kind, scale=Scale(spread=column.scale.spread))
