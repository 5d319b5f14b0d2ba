"""A table's columns: the only place that knows raw values."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Array, Bools
from ptheta.core.errors import DataError, PthetaError, SettingError, suggest
from ptheta.core.records import stored
from ptheta.data.columns import Column, Identifier, Levels, Numbers
from ptheta.data.storage import Name, Raw, Storage, as_arrow
from ptheta.data.table import Table, assemble
from ptheta.data.text import find_spelling, is_text, plain_text

# One vector for each column of a schema.
Values = list[Array]

_FEW_CELLS = 2**16


def _loosely(name: Name) -> str:
    return str(name).strip().casefold()


def match_name(name: Name, names: Sequence[Name]) -> int | None:
    """Its position: exactly, or else the only one that is the same but for case and spaces."""
    if not isinstance(name, Hashable):
        raise SettingError(f"Expected the name of a column, not a {type(name).__name__}.")
    if name in names:
        return names.index(name)
    loose = _loosely(name)
    found = [at for at, other in enumerate(names) if _loosely(other) == loose]
    return found[0] if len(found) == 1 else None


def find_column(name: Name, names: Sequence[Name], error: type[PthetaError] = DataError) -> int:
    position = match_name(name, names)
    if position is None:
        raise error(f"There is no column {name!r}. {suggest(name, names)}")
    return position


def take_rows(values: Values, rows: Array | slice) -> Values:
    return [column[rows] for column in values]


def joined_rows(blocks: Sequence[Values]) -> Values:
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


@stored("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    """`schema[name].kind` is what a column was taken for. `container` is what samples come in."""

    columns: tuple[Column, ...]
    container: str

    @cached_property
    def names(self) -> tuple[Name, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def kinds(self) -> dict[Name, str]:
        return {column.name: column.kind for column in self.columns}

    def __getitem__(self, name: Name) -> Column:
        return self.columns[find_column(name, self.names)]

    def __repr__(self) -> str:
        return f"Schema({self.kinds})"

    def select(self, positions: Sequence[int]) -> "Schema":
        columns = [self.columns[position] for position in positions]
        if self.container == "numpy":
            columns = [replace(column, name=name) for name, column in enumerate(columns)]
        return Schema(tuple(columns), self.container)

    def inserted(self, position: int, column: Column) -> "Schema":
        columns = (*self.columns[:position], column, *self.columns[position:])
        return Schema(columns, self.container).select(range(len(columns)))

    def locate(self, table: Table, owner: str, optional: Sequence[int] = ()) -> list[int | None]:
        """Where each column is in a table. Identifiers and `optional` ones may be absent."""
        if table.names == self.names:
            return list(range(len(self.names)))
        exact, own = {name: at for at, name in enumerate(table.names)}, set(self.names)
        # A loose match may not take a column that another name matches exactly.
        loose: dict[str, int | None] = {}
        for name, at in exact.items():
            loose[_loosely(name)] = None if _loosely(name) in loose or name in own else at
        positions = [exact.get(name, loose.get(_loosely(name))) for name in self.names]
        if table.container == "numpy" or (
            self.container == "numpy" and None in positions and not optional
        ):
            if len(table.names) != len(self.names):
                raise DataError(
                    f"X has {len(table.names)} features, but {owner} is expecting "
                    f"{len(self.names)} "
                    "features as input. Give every column, with NaN where it is unknown."
                )
            return list(range(len(self.names)))
        for j, column in enumerate(self.columns):
            if positions[j] is None and j not in optional and not isinstance(column, Identifier):
                taken = set(positions)
                spare = [name for at, name in enumerate(table.names) if at not in taken]
                hint = (
                    f" It has {', '.join(map(repr, spare[:3]))} instead; rename it, or add"
                    if spare
                    else " Add"
                )
                raise DataError(
                    f"The data has no column {column.name!r}.{hint} it with empty cells if "
                    "it is unknown."
                )
        return positions

    @cached_property
    def _are_numbers(self) -> list[bool]:
        return [isinstance(column, Numbers) and not column.clock for column in self.columns]

    def read(self, table: Table, positions: Sequence[int | None]) -> Values:
        matrix = self._matrix_of(table)

        def values(j: int, at: int | None) -> Array:
            if at is None:
                return np.full(table.n_rows, np.nan)
            if matrix is not None and self._are_numbers[j]:
                return matrix[:, at]
            return self.columns[j].read(table.column(at))

        return [values(j, at) for j, at in zip(range(len(self.columns)), positions, strict=True)]

    def _matrix_of(self, table: Table) -> Array | None:
        """All the cells, where they need no reading and that is quicker than each column's."""
        is_cheap = table.container == "numpy" or table.n_rows * len(table.names) <= _FEW_CELLS
        is_likely = sum(self._are_numbers) >= max(len(self.columns) - 1, 1)
        matrix = table.numeric_matrix() if is_cheap and is_likely else None
        return None if matrix is None or matrix.dtype == bool or np.isinf(matrix).any() else matrix

    def pooled(self, values: Values) -> Values:
        return [column.pooled(own) for column, own in zip(self.columns, values, strict=True)]

    def training_values(self, table: Table) -> Values:
        """Of more rows like those that this schema was inferred from."""
        return self.pooled(self.read(table, self.locate(table, "the model")))

    def write(self, values: Values, rng: np.random.Generator) -> list[Raw]:
        return [column.write(own, rng) for column, own in zip(self.columns, values, strict=True)]

    def assemble(self, cells: Sequence[Raw]) -> Any:
        return assemble(
            self.container, self.names, cells, [column.storage for column in self.columns]
        )

    def assemble_beside(
        self, cells: Sequence[Raw], given: Mapping[int, Raw], kept: Mapping[int, Bools]
    ) -> Any:
        """The same, with given cells that values cannot stand for: identifiers and pooled
        levels.
        """
        cells, storages = list(cells), [column.storage for column in self.columns]
        for j, raw in given.items():
            column = self.columns[j]
            if kept[j].any() and (
                isinstance(column, Identifier) or (isinstance(column, Levels) and column.n_pooled)
            ):
                drawn, own = as_arrow(cells[j]), as_arrow(raw)
                try:
                    own = own.cast(drawn.type)
                except pa.ArrowException:
                    own, drawn, storages[j] = plain_text(own), plain_text(drawn), Storage("string")
                cells[j] = pc.if_else(kept[j], own, drawn)
        return assemble(self.container, self.names, cells, storages)

    def fill(
        self,
        table: Table,
        positions: Sequence[int | None],
        values: Values,
        gaps: Mapping[int, Bools],
    ) -> Any:
        """A copy of the table with `values` in the gaps of each column listed, and no other
        change.
        """
        replacements = {}
        for j, gap in gaps.items():
            if (at := positions[j]) is not None and gap.any():
                raw = table.column(at)
                filled, held = patched(self.columns[j], raw, table.storage(at, raw), values[j], gap)
                replacements[at] = filled, held, gap
        return table.replaced(replacements)


def patched(
    column: Column, raw: Raw, held: Storage, values: Array, gaps: Bools
) -> tuple[Raw, Storage]:
    """Cells with `values` written into their gaps, in their own type if that can hold them."""
    values = np.where(gaps, values, np.nan)
    fills = column.write(values)
    if all(isinstance(own, np.ndarray) and own.dtype.kind == "f" for own in (raw, fills)):
        return np.where(gaps, fills.astype(raw.dtype, copy=False), raw), held
    given, fills = as_arrow(raw), as_arrow(fills)
    if isinstance(column, Numbers) and is_text(given.type):
        spelt = find_spelling(given, column.name, column.spelling, insist=True)
        has_examples = spelt is not None and spelt[0].null_count < len(given)
        typed = column.typed(values)
        fills = spelt[1].format(typed) if spelt and has_examples else plain_text(typed)
    elif isinstance(column, Levels) and is_text(given.type):
        fills = _spelt_as_given(column, given, values, plain_text(fills))
    holds_numbers = isinstance(column, Numbers) and column.storage.numpy_type and held.numpy_type
    if given.null_count == len(given) and not (
        holds_numbers or is_text(given.type) or held.categories
    ):
        # A column of nothing but gaps has no type of its own.
        return fills, column.storage if held.dtype != "object" else replace(
            column.storage, dtype="object"
        )
    try:
        fills = fills.cast(given.type)
    except pa.ArrowException:
        wider = pa.float64() if isinstance(column, Numbers) and not column.clock else fills.type
        given, fills = given.cast(wider, safe=False), fills.cast(wider, safe=False)
        held = Storage.of(given)
    return pc.if_else(gaps, fills, given), held


def _spelt_as_given(column: Levels, given: pa.Array, codes: Array, default: pa.Array) -> pa.Array:
    """Levels as this table writes them, such as TRUE for true."""
    examples = given.unique()
    at = pc.index_in(
        pa.array(codes.astype(np.float32)), pa.array(np.nan_to_num(column.read(examples), nan=-2))
    )
    return pc.coalesce(examples.take(at), default.cast(given.type))
