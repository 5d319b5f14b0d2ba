"""Tables as the measures take them, each seen through the real table's schema."""

from typing import Any

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError
from ptheta.data.columns import Column, Levels, Numbers, is_learned
from ptheta.data.schema import Schema
from ptheta.data.table import Table
from ptheta.report.records import Bars

COARSE_CODES = 17

_LEAST_ROWS = 10
_PAIRED_COLUMNS = 40
_NUMBER_BINS = 10
_TREE_LEVELS = 250
_BARS = 20
_LEVELS_SHOWN = 10
_FAR_AWAY = 1e9


class Views:
    """A matrix holds the learned columns: numbers, or codes that count down the real
    frequencies.
    """

    def __init__(self, schema: Schema, real: Table, role: str = "real") -> None:
        self._schema = schema
        self._kept = [j for j, column in enumerate(schema.columns) if is_learned(column)]
        if not self._kept:
            raise DataError("There is nothing to compare: every column is empty or an identifier.")
        self.columns = [schema.columns[j] for j in self._kept]
        self.is_level = np.array([isinstance(column, Levels) for column in self.columns])
        self._commonest: dict[int, Ints] = {}
        self.real = self.matrix(real, role)
        for at in np.flatnonzero(self.is_level).tolist():
            codes = self.real[:, at]
            self._commonest[at] = np.argsort(
                -np.bincount(codes[codes >= 0].astype(int)), kind="stable"
            )
        self._rank_levels(self.real)
        known = [values[~np.isnan(values)] for values in self.real.T]
        self._edges = [
            np.unique(np.quantile(values, np.arange(1, _NUMBER_BINS) / _NUMBER_BINS))
            for values in known
        ]
        self._centres = np.array([np.median(values) for values in known])
        self._units = np.array([_unit(*pair) for pair in zip(self.columns, known, strict=True)])
        self.paired = self._most_dependent()

    def _most_dependent(self) -> list[int]:
        """The columns whose pairs are compared: in a wide table, those most tied to another."""
        every = list(range(len(self.columns)))
        if len(every) <= _PAIRED_COLUMNS:
            return every
        codes = np.array(self.coarse(self.real[:: 1 + len(self.real) // 5000], every), dtype=float)
        codes -= codes.mean(axis=1, keepdims=True)
        codes /= np.linalg.norm(codes, axis=1, keepdims=True) + 1e-12
        ties = np.abs(codes @ codes.T - np.eye(len(every)) * codes.any(axis=1)).max(axis=1)
        return sorted(np.argsort(-ties, kind="stable")[:_PAIRED_COLUMNS].tolist())

    def matrix(self, data: Any, role: str) -> Floats:
        table, schema = Table.of(data), self._schema
        if table.n_rows < _LEAST_ROWS:
            raise DataError(
                f"The {role} table has {table.n_rows} rows; comparing takes at least {_LEAST_ROWS}."
            )
        try:
            values = schema.pooled(schema.read(table, schema.locate(table, "the comparison")))
        except DataError as error:
            raise DataError(f"In the {role} table: {error}") from error
        matrix = np.column_stack([values[j].astype(float) for j in self._kept])
        self._rank_levels(matrix)
        return matrix

    def _rank_levels(self, matrix: Floats) -> None:
        for at, commonest in self._commonest.items():
            known = ~np.isnan(matrix[:, at])
            # The code of an unseen level, -1, finds the rank after the last.
            matrix[known, at] = np.append(commonest.argsort(), len(commonest))[
                matrix[known, at].astype(int)
            ]

    def level_name(self, at: int, rank: int) -> str:
        codes = self._commonest[at][rank : rank + 1]
        return repr(self.columns[at].write(codes)[0].as_py()) if len(codes) else "new levels"

    def exact(self, matrix: Floats) -> Floats:
        """Rows that are equal where they are the same, up to the rounding of single precision."""
        return np.nan_to_num(np.round((matrix - self._centres) / self._units, 6), nan=_FAR_AWAY)

    def points(self, matrix: Floats) -> Floats:
        """For distances. Numbers go to the real column's grid, where noise cannot hide a copy."""
        snapped = matrix.copy()
        for at, column in enumerate(self.columns):
            if isinstance(column, Numbers):
                known = ~np.isnan(matrix[:, at])
                snapped[known, at] = column.scale.nearest(matrix[known, at])
        return np.nan_to_num((snapped - self._centres) / self._units, nan=_FAR_AWAY)

    def for_trees(self, matrix: Floats) -> Floats:
        return np.where(self.is_level, np.minimum(matrix, _TREE_LEVELS), matrix)

    def coarse(self, matrix: Floats, columns: list[int]) -> list[Ints]:
        """Codes below `COARSE_CODES`: tenths of the numbers, or the commonest levels, or a gap."""
        codes: list[Ints] = []
        for at in columns:
            values = matrix[:, at]
            own = (
                np.minimum(values, COARSE_CODES - 2)
                if self.is_level[at]
                else self._edges[at].searchsorted(values)
            )
            codes.append(np.where(np.isnan(values), COARSE_CODES - 1, own).astype(np.intp))
        return codes

    def bars(self, at: int, synthetic: Floats, similarity: float) -> Bars:
        column, pair = self.columns[at], (self.real[:, at], synthetic[:, at])
        note, is_ordered = f"similarity {similarity:.3f}", False
        if isinstance(column, Numbers):
            labels, edges = _number_bins(column, pair[0])
            is_ordered = column.scale.has_body or len(labels) > _LEVELS_SHOWN
        else:
            shown = self._commonest[at][:_LEVELS_SHOWN]
            labels = [str(label) for label in column.write(shown).to_pylist()]
            labels += ["all others"] * any((values >= len(shown)).any() for values in pair)
            edges = np.arange(1, len(labels)) - 0.5
        counts = [
            np.bincount(edges.searchsorted(values[~np.isnan(values)]), minlength=len(labels))
            for values in pair
        ]
        if any(gaps := [np.isnan(values).mean() for values in pair]):
            note += f"; gaps {gaps[0]:.1%} real, {gaps[1]:.1%} synthetic"
        real, other = (own / max(own.sum(), 1) for own in counts)
        return Bars(str(column.name), labels, real, other, is_ordered, note)


def _unit(column: Column, values: Floats) -> float:
    """Two standard deviations, unless sentinels or outliers have blown those up."""
    if not isinstance(column, Numbers):
        return 1.0
    return float(min(2 * values.std(), 4 * column.scale.spread) or 1.0)


def _number_bins(column: Numbers, real: Floats) -> tuple[list[str], Floats]:
    """Labels, and the edges between them. The end bins take the tails, so no extreme is shown."""
    scale = column.scale
    if not scale.has_body:
        return [column.show(value) for value in scale.heaps], (
            scale.heaps[1:] + scale.heaps[:-1]
        ) / 2
    low, high = np.nanquantile(real, [0.01, 0.99])
    rough = (high - low or scale.spread) / _BARS
    sizes = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 2.5, 5, 10])
    width = float(sizes[sizes >= rough][0])
    width = np.ceil(width / scale.step - 1e-6) * scale.step if scale.step else width
    starts = (
        np.arange(np.floor(low / width), max(np.floor(high / width), np.floor(low / width) + 1) + 1)
        * width
    )
    return [column.show(start) for start in starts], starts[1:] - 1e-6 * width
