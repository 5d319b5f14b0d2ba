"""Deciding what kind each column of a table is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Array, Floats
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import tell
from ptheta.core.settings import check_choice
from ptheta.data import clock as clocks
from ptheta.data import privacy
from ptheta.data.columns import POOL, Column, Identifier, Levels, Numbers, to_numbers
from ptheta.data.scale import Scale
from ptheta.data.scale_inference import (
    FEW_HEAPS,
    Heaping,
    closed_scale,
    infer_scale,
    is_count,
)
from ptheta.data.schema import Schema, Values, find_column
from ptheta.data.storage import Name, Raw, Storage, as_arrow, labels
from ptheta.data.table import Table
from ptheta.data.tally import Tally
from ptheta.data.text import Spelling, find_spelling, is_text

KINDS = ("real", "integer", "count", "binary", "categorical", "date", "constant", "identifier")
ColumnTypes = Mapping[Name, str] | str | None

LARGEST_NUMBER = 1e150
MOST_COLUMNS = 100_000
MOST_LEVELS = 100_000

_SYNONYMS = {"datetime": "date", "time": "date"}
_LARGEST_HALF = float(np.finfo(np.float16).max)
_PLAIN_SCALE = Scale()
# Text that spells no more numbers than this is taken for codes.
_MOST_TEXT_CODES = 20


class _Context(NamedTuple):
    weights: Floats | None
    may_identify: bool
    heaping: Heaping
    tallies: Mapping[Name, Tally]


def infer_schema(
    table: Table, column_types: ColumnTypes, weights: Floats | None, heaping: Heaping = FEW_HEAPS
) -> tuple[Schema, Values]:
    """The table's schema, and its values under it. Every weight is positive."""
    schema = infer_columns(table, column_types, weights, heaping, {})
    return schema, schema.pooled(schema.read(table, range(len(table.names))))


def infer_columns(
    table: Table,
    column_types: ColumnTypes,
    weights: Floats | None,
    heaping: Heaping,
    tallies: Mapping[Name, Tally],
) -> Schema:
    """The schema alone. A numeric column whose tally is given is not read."""
    _check_width(table)
    declared = declared_kinds(table, column_types)
    context = _Context(weights, not table.is_numeric_array, heaping, tallies)
    columns = []
    for position, name in enumerate(table.names):
        raw = table.column(position)
        columns.append(
            _infer_column(name, raw, table.storage(position, raw), declared.get(position), context)
        )
    tell_what_is_left_out(columns, declared)
    return Schema(tuple(columns), table.container)


def real_schema(table: Table, column_types: ColumnTypes) -> Schema:
    """The schema in which every column is any real number, unless it is declared an identifier."""
    _check_width(table)
    declared = declared_kinds(table, column_types)
    if other := set(declared.values()) - {"real", "identifier"}:
        raise SettingError(
            f"This model takes every column as real. For {other.pop()} columns use Mixture."
        )
    columns: list[Column] = []
    for position, name in enumerate(table.names):
        raw = table.column(position)
        held = table.storage(position, raw)
        if declared.get(position) == "identifier":
            columns.append(_identifier(name, raw, held, "it was declared one"))
        elif pa.types.is_temporal(held.type) or (
            is_text(held.type) and not _spells_numbers(raw, name)
        ):
            raise DataError(
                f"Column {name!r} does not hold numbers. Use Mixture, which takes every "
                "kind of column."
            )
        else:
            columns.append(Numbers(name, "real", as_floats(held), _PLAIN_SCALE))
    return Schema(tuple(columns), table.container)


def _check_width(table: Table) -> None:
    if len(table.names) > MOST_COLUMNS:
        raise DataError(
            f"The table has {len(table.names):,} columns; the most is {MOST_COLUMNS:,}. Each row "
            "should be one example. Give word counts as a sparse matrix."
        )


def kinds_by_name(table: Table, column_types: ColumnTypes) -> dict[Name, str]:
    return {table.names[at]: kind for at, kind in declared_kinds(table, column_types).items()}


def _spells_numbers(raw: Raw, name: Name) -> bool:
    found = find_spelling(as_arrow(raw), name)
    return found is not None and found[1].kind == "number"


def as_floats(held: Storage) -> Storage:
    is_float = held.arrow in ("float", "double") and held.categories is None
    return (
        held
        if is_float
        else Storage(dtype="Float64" if (held.dtype or "").startswith(("Int", "UInt")) else None)
    )


def declared_kinds(table: Table, column_types: ColumnTypes) -> dict[int, str]:
    """By position. One kind alone is that of every column."""
    if column_types is None:
        return {}
    if isinstance(column_types, str):
        kind = check_choice("column_types", column_types, KINDS)
        return dict.fromkeys(range(len(table.names)), kind)
    if not isinstance(column_types, Mapping):
        raise SettingError('column_types must map names to kinds, as in {"zip": "categorical"}.')
    return {
        find_column(name, table.names, SettingError): check_choice(
            f"The type of {name!r}", _SYNONYMS.get(kind, kind), KINDS
        )
        for name, kind in column_types.items()
    }


def tell_what_is_left_out(columns: list[Column], declared: Mapping[int, str]) -> None:
    for position, column in enumerate(columns):
        if isinstance(column, Identifier) and position not in declared:
            tell(
                f"Column {column.name!r} is treated as an identifier because "
                f"{column.reason}: it is "
                "not learned, and samples get placeholders. Declare its type to model it."
            )
        elif isinstance(column, Levels) and column.n_pooled:
            fate = f"pooled as {POOL!r}" if column.levels[-1] == POOL else "left out"
            tell(
                f"Column {column.name!r}: {column.n_pooled} rare level(s) {fate}, for privacy. "
                "Declare it categorical to keep them."
            )


def _infer_column(
    name: Name, raw: Raw, held: Storage, declared: str | None, context: _Context
) -> Column:
    if declared == "identifier":
        return _identifier(name, raw, held, "it was declared one")
    wants_numbers = declared in ("real", "integer", "count", "date")
    holds_levels = held.categories is not None or held.type in (pa.bool_(), pa.null())
    if declared in ("categorical", "binary", "constant") or (holds_levels and not wants_numbers):
        return _levels(name, raw, held, declared, context.tallies.get(name))
    spelling = None
    cells = raw if isinstance(raw, np.ndarray) else as_arrow(raw)
    if is_text(held.type):
        found = find_spelling(cells, name, insist=wants_numbers)
        if found is None or (not wants_numbers and _spells_codes(*found)):
            return _levels(name, raw, held, None)
        cells, spelling = found
    if holds_levels:
        held = Storage(held.arrow if held.type != pa.bool_() else "int8", held.zone, held.digits)
    column = _numbers(name, cells, held, spelling, declared, context)
    if column is None:
        return _levels(name, pa.nulls(len(raw), held.type) if spelling else raw, held, None)
    return column


def _spells_codes(values: pa.Array, spelling: Spelling) -> bool:
    is_whole = pa.types.is_integer(values.type) and not spelling.prefix + spelling.suffix
    n_distinct = len(values.unique())
    return spelling.kind == "boolean" or (
        is_whole and n_distinct <= min(_MOST_TEXT_CODES, len(values) / 2)
    )


def _numbers(
    name: Name,
    cells: Raw,
    held: Storage,
    spelling: Spelling | None,
    declared: str | None,
    context: _Context,
) -> Column | None:
    """None where the column is better held as levels."""
    clock = None if isinstance(cells, np.ndarray) else clocks.clock_of(cells.type)
    if declared and (declared == "date") != bool(clock):
        raise DataError(
            f"Column {name!r} is declared {declared}, but holds {'dates' if clock else 'numbers'}."
        )
    if spelling and getattr(cells.type, "tz", None):
        held = replace(held, zone=cells.type.tz)
    tally = context.tallies.get(name)
    is_checked = tally and isinstance(cells, np.ndarray)
    values = cells if is_checked else to_numbers(cells, name, clock, held.zone)
    tally = tally or Tally.of(values, context.weights)
    if not len(tally.values):
        return None
    if clock in clocks.CALENDARS:
        seconds = clocks.to_seconds(tally.values, clock)
        clock = clocks.coarsest_calendar(seconds)
        tally = tally._replace(values=clocks.from_seconds(seconds, clock))
    size = tally.size
    is_whole = tally.values[0].is_integer() and bool((tally.values == np.rint(tally.values)).all())
    _check_numbers(name, values, declared, size)
    is_integer_type = held.numpy_type is not None and held.numpy_type.kind != "f"
    if declared is None and is_whole and not clock:
        reason = context.may_identify and privacy.why_numbers_identify(
            name, tally, len(values), is_integer_type
        )
        if reason:
            return _identifier(name, cells, held, reason)
        if is_integer_type and size > 2**53 and len(tally.values) <= _MOST_TEXT_CODES:
            return None
    if not clock and declared is None and tally.values[:3].tolist() == [0, 1]:
        return Numbers(name, "binary", held, closed_scale(tally), None, spelling)
    if len(tally.values) == 1 and declared != "count":
        return Numbers(name, "constant", held, closed_scale(tally), clock, spelling)
    precision = float(np.finfo(values.dtype if values.dtype.kind == "f" else float).eps)
    scale = infer_scale(tally, precision, _limits(tally, held, clock), declared, context.heaping)
    if clock:
        kind = "datetime" if clock == "seconds" else "date" if clock in clocks.CALENDARS else clock
    else:
        kind = declared or (
            "count" if is_count(tally, scale) else "integer" if is_whole else "real"
        )
    if declared == "real" and is_integer_type:
        held = as_floats(held)
    return Numbers(name, kind, held, scale, clock, spelling)


def _check_numbers(name: Name, values: Array, declared: str | None, size: float) -> None:
    if size > LARGEST_NUMBER:
        raise too_large_error(name)
    if declared in ("integer", "count"):
        wrong = np.flatnonzero((values % 1 > 0) | ((values < 0) & (declared == "count")))
        if wrong.size:
            raise DataError(
                f"Column {name!r} is declared {declared}, but row {wrong[0] + 1} holds "
                f"{values[wrong[0]]}. Declare it real."
            )


def too_large_error(name: Name) -> DataError:
    return DataError(
        f"Column {name!r} holds numbers beyond {LARGEST_NUMBER:g}. Rescale it, or use gaps."
    )


def _limits(tally: Tally, held: Storage, clock: str | None) -> tuple[float, float]:
    """The bounds that come from the column's sign and type."""
    if clock == "time":
        return 0.0, clocks.DAY - 1e-3
    if clock in clocks.CALENDARS:
        return -np.inf, np.inf
    lowest = 0.0 if tally.values[0] >= 0 else -np.inf
    highest = 0.0 if tally.values[-1] <= 0 else np.inf
    if (
        held.numpy_type is not None
        and held.numpy_type.kind != "f"
        and held.numpy_type.itemsize <= 2
    ):
        limits = np.iinfo(held.numpy_type)
        return max(lowest, limits.min), min(highest, limits.max)
    if held.numpy_type == np.float16:
        return max(lowest, -_LARGEST_HALF), min(highest, _LARGEST_HALF)
    return lowest, highest


def _count_levels(raw: Raw, held: Storage, tally: Tally | None) -> tuple[pa.Array, Array]:
    """The distinct cells in order, and the rows that hold each."""
    if tally and tally.rows.sum() == len(raw):
        return pa.array(tally.values).cast(held.type), tally.rows
    is_whole = isinstance(raw, np.ndarray) and raw.dtype.kind in "iu"
    if is_whole and raw.min(initial=0) == 0 and raw.max(initial=0) <= len(raw):
        rows = np.bincount(raw.astype(np.intp, copy=False))
        (codes,) = rows.nonzero()
        return pa.array(codes.astype(raw.dtype)), rows[codes]
    is_coded = isinstance(raw, pa.DictionaryArray)
    counted = pc.value_counts((raw.indices if is_coded else as_arrow(raw)).drop_null())
    found, rows = counted.field("values"), counted.field("counts").to_numpy()
    found = as_arrow(raw.dictionary).take(found) if is_coded else found
    if is_coded and (found.null_count or len(found.unique()) < len(found)):
        return _count_levels(as_arrow(raw), held, None)
    order = pc.sort_indices(found).to_numpy() if len(found) else np.arange(0)
    return found.take(order), rows[order]


def _levels(
    name: Name, raw: Raw, held: Storage, declared: str | None, tally: Tally | None = None
) -> Column:
    return levels_column(name, *_count_levels(raw, held, tally), held, declared)


def levels_column(
    name: Name, found: pa.Array, rows: Array, held: Storage, declared: str | None
) -> Column:
    """From the distinct cells in order, and the rows that hold each."""
    most = {"binary": 2, "constant": 1}.get(declared or "", len(found))
    if len(found) > most:
        raise DataError(
            f"Column {name!r} is declared {declared}, but has {len(found)} values. Declare "
            "it categorical."
        )
    rare = np.zeros(len(found), bool)
    if declared is None and len(found):
        if reason := privacy.why_levels_identify(name, found, rows):
            return _identifier(name, found, held, reason)
        rare = privacy.rare_levels(name, found, rows) if is_text(found.type) else rare
    if (n_kept := len(found) - np.count_nonzero(rare)) > MOST_LEVELS:
        raise DataError(
            f"Column {name!r} has {n_kept:,} levels; the most is {MOST_LEVELS:,}. Group them, or "
            "declare it an identifier."
        )
    levels = labels(found.filter(pa.array(~rare)) if rare.any() else found)
    if held.categories is not None:
        # A declared category that no row holds could be a name from rows that were filtered out.
        kept, declared_levels = set(levels), held.from_labels(held.categories)
        is_private = declared is None and (rare.any() or privacy.may_name_people(declared_levels))
        categories = tuple(level for level in held.categories if level in kept or not is_private)
        held, levels = (
            replace(held, categories=categories),
            [level for level in categories if level in kept],
        )
    pooled_rows = int(rows[rare].sum())
    if pooled_rows >= privacy.RARE_ROWS:
        levels = [*(level for level in levels if level != POOL), POOL]
    kind = {0: "constant", 1: "constant", 2: "binary"}.get(len(levels), "categorical")
    column = Levels(name, declared or kind, held, tuple(levels))
    if not pooled_rows:
        return column
    return replace(
        column, n_pooled=int(rare.sum()), log_pooled=float(np.log(rows[rare].mean() / rows.sum()))
    )


def _identifier(name: Name, raw: Raw, held: Storage, reason: str) -> Identifier:
    if held.categories is not None:
        held = replace(held, categories=(), intervals=None)
    if held.numpy_type is None:
        is_kept = is_text(held.type) and not (held.dtype or "").startswith("period")
        return Identifier(name, "identifier", held if is_kept else Storage("string"), reason)
    # Starting past the real keys' order of magnitude avoids them without storing one.
    largest = pc.max(as_arrow(raw)).as_py() or 0
    return Identifier(
        name, "identifier", held, reason, 10 ** len(str(int(min(abs(largest), 1e19))))
    )
