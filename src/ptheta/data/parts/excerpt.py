"""A table that stands for a larger one: a fair sample, and the rows that show what it lacks."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.progress import task
from ptheta.core.settings import given_weights
from ptheta.data.parts.parts import Parts, drawn_rows, joined, renumbered, shares_of
from ptheta.data.privacy import RARE_ROWS
from ptheta.data.schema import find_column, match_name
from ptheta.data.storage import Name, Raw, as_arrow
from ptheta.data.table import Table
from ptheta.data.text import is_text

MOST_ROWS = 2**17
_LEAST_ROWS = 2**14
_MOST_CELLS = 2**22
_MOST_LEVELS = 2000
_MOST_NUMBERS = 300
_PROBED_ROWS = 8000
_MOST_DECIMALS = 8
# Cells that change what a column of digits is: a code, a word, and a mark.
_SPELLINGS = (r"^\s*(0\d|\+\d{8})", r"[^-+\d.,eE\s]", ",", r"\.")


class Whole(NamedTuple):
    """All the rows behind an excerpt. Each of the `parts` is a table and its weights, or None."""

    parts: Parts
    sizes: list[int]
    total_weight: float
    # Of the excerpt's rows.
    numbers: Ints

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)


@contextmanager
def counted_in_all(data: Any) -> Iterator[None]:
    """An error about a row of an excerpt names it by its number among all the rows."""
    try:
        yield
    except DataError as error:
        # An error from a part has been counted already.
        if not (whole := getattr(data, "whole", None)) or isinstance(error.__cause__, DataError):
            raise
        raise type(error)(
            renumbered(error, lambda row: whole.numbers[min(row, len(whole.numbers)) - 1] + 1)
        ) from None


def _levels_shown(cells: pa.Array, most: float) -> list[Ints]:
    """The first few rows of each distinct value, unless those are many."""
    if len(cells[:_PROBED_ROWS].unique()) > most:
        return []
    coded = cells.dictionary_encode()
    if len(coded.dictionary) > most:
        return []
    codes = coded.indices.fill_null(-1).to_numpy()
    rows = np.arange(len(codes))
    # Common values are settled by the first rows, which leaves few to sort.
    early = np.bincount(codes[:_PROBED_ROWS] + 1, minlength=len(coded.dictionary) + 1)
    rows = rows[(rows < _PROBED_ROWS) | (early < RARE_ROWS)[codes + 1]]
    rows = rows[codes[rows].argsort(kind="stable")]
    return [
        rows[
            np.r_[[True] * RARE_ROWS, codes[rows[RARE_ROWS:]] != codes[rows[:-RARE_ROWS]]][
                : len(rows)
            ]
        ]
    ]


def _finest(numbers: Floats) -> list[int]:
    """A row that needs the most decimals, and one off the common step of the others."""
    row, known = [], np.flatnonzero(np.abs(numbers) < 1e9)
    for decimals in range(_MOST_DECIMALS if len(known) else 0):
        for rows in known[:_PROBED_ROWS], known:
            scaled = numbers[rows] * 10.0**decimals
            is_off = np.abs(scaled - np.rint(scaled)) > 4 * np.finfo(scaled.dtype).eps * np.abs(
                scaled
            )
            if is_off.any():
                row = [int(rows[is_off.argmax()])]
                break
        else:
            steps = np.gcd.accumulate(np.rint(scaled - scaled[0]).astype(np.int64))
            return [*row, known[0], *known[1:][np.diff(steps) != 0]]
    return row


def _telling(raw: Raw, is_declared: bool) -> list[Any]:
    cells = as_arrow(raw)
    kind, found = cells.type, []
    if cells.null_count:
        found.append([pc.index(cells.is_null(), True).as_py()])
    if cells.null_count == len(cells):
        return found
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if is_number or pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        ordered = cells.cast(pa.int64()) if pa.types.is_duration(kind) else cells
        found.append([pc.index(ordered, end).as_py() for end in pc.min_max(ordered).values()])
        most = _MOST_NUMBERS
    else:
        found.append([pc.index(cells.is_valid(), True).as_py()])
        most = _MOST_LEVELS
    if is_text(kind):
        lengths = pc.binary_length(cells)
        found.append([pc.index(lengths, pc.max(lengths)).as_py()])
        firsts = (
            pc.index(pc.match_substring_regex(cells, own), True).as_py() for own in _SPELLINGS
        )
        found.append([row for row in firsts if row >= 0])
    if is_number:
        numbers = cells.to_numpy(zero_copy_only=False)
        found.append(_finest(numbers if numbers.dtype.kind == "f" else numbers.astype(float)))
    return [*found, *_levels_shown(cells, np.inf if is_declared else most)]


def telling_rows(table: Table, declared: Collection[Name] | None) -> Ints:
    """The earliest rows with each column's extremes, finest value, a gap, and each of its levels.

    However many levels a `declared` column has, they are all shown. None declares every column.
    """
    named = (
        range(len(table.names))
        if declared is None
        else {match_name(own, table.names) for own in declared}
    )
    found = [
        rows
        for at in range(len(table.names) * bool(table.n_rows))
        for rows in _telling(table.column(at), at in named)
    ]
    return np.unique(np.concatenate([[], *found])).astype(np.intp)


class _Rows(NamedTuple):
    """`numbers` count among all the rows, from 0."""

    cells: Any
    numbers: Ints

    def take(self, rows: Ints) -> "_Rows":
        return _Rows(Table(self.cells).take(rows), self.numbers[rows])


def _together(parts: Sequence[_Rows]) -> _Rows:
    return _Rows(
        joined([own.cells for own in parts]), np.concatenate([own.numbers for own in parts])
    )


# The samples of some parts, and the telling rows that those lack.
_Found = tuple[list[_Rows], _Rows]


def _look(
    sizes: list[int], counts: list[int], declared: Collection[Name] | None, part: Any, number: int
) -> _Found:
    table = Table.of(part)
    if table.n_rows != sizes[number]:
        raise DataError("The data changed between two readings. Persist it, or fix its seed.")
    own = _Rows(table.source, sum(sizes[:number]) + np.arange(table.n_rows))
    rows = drawn_rows(table.n_rows, counts[number], number)
    return [own.take(rows)], own.take(np.setdiff1d(telling_rows(table, declared), rows))


def _merged(declared: Collection[Name] | None, first: _Found, second: _Found) -> _Found:
    both = _together([first[1], second[1]])
    return first[0] + second[0], both.take(telling_rows(Table(both.cells), declared))


def _shape(part: Any) -> tuple[int, int]:
    return (table := Table.of(part)).n_rows, len(table.names)


def excerpt(parts: Parts, declared: Collection[Name] | None = ()) -> tuple[Table, list[int], Ints]:
    """Also how many rows each part has, and which were taken. Few rows are all taken."""
    with task("Surveying the data"):
        sizes, widths = zip(*parts.map(_shape).listed(), strict=True)
        count = min(max(_MOST_CELLS // max(*widths, 1), _LEAST_ROWS), MOST_ROWS)
        if sum(sizes) <= count:
            return (
                Table(joined([Table.of(part).source for part in parts.listed()])),
                list(sizes),
                np.arange(sum(sizes)),
            )
        looks = parts.map_numbered(partial(_look, list(sizes), shares_of(sizes, count), declared))
        samples, telling = looks.reduce(partial(_merged, declared))
        both = _together([*samples, telling])
        kept = both.take(np.union1d(np.arange(count), telling_rows(Table(both.cells), declared)))
        return Table(kept.cells), list(sizes), kept.numbers


def _counted(name: Name, part: Any) -> Any:
    """Without the rows of zero weight."""
    table = Table.of(part)
    weights = weights_in(table, name)
    if not (weights == 0).all():
        given_weights(weights, table.n_rows)
    return table.take(np.flatnonzero(weights))


def weights_in(table: Table, name: Name) -> Floats:
    cells = as_arrow(table.column(find_column(name, table.names))).to_pandas()
    return pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)


def _split(name: Name, unit: float, part: Any) -> tuple[Table, Floats | None]:
    table = Table.of(part)
    if name is None:
        return table, None
    return table.without(find_column(name, table.names)), weights_in(table, name) / unit


def _weight_sums(name: Name, part: Any) -> Floats:
    weights = weights_in(Table.of(part), name)
    return np.array([weights.sum(), (weights % 1).sum()])


def standing_in(
    parts: Parts, weight: Name, declared: Collection[Name]
) -> tuple[Table, Floats | None]:
    """An excerpt and its weights. Unless it is all there is, its `whole` is set."""
    if parts.kind:
        raise DataError(f"This takes a table, not {parts.kind}.")
    if not (weight is None or isinstance(weight, str | int)):
        raise DataError("With data in parts, sample_weight is the name of a column.")
    parts = parts if weight is None else parts.map(partial(_counted, weight))
    rows, sizes, numbers = excerpt(parts, declared)
    total, unit = float(sum(sizes)), 1.0
    if weight is not None and total:
        total, fractions = parts.map(partial(_weight_sums, weight)).reduce(np.add)
        # As in memory, weights that are not whole are only relative.
        unit = total / sum(sizes) if fractions else 1.0
    table, weights = _split(weight, unit, rows)
    if table.n_rows < sum(sizes):
        table.whole = Whole(parts.map(partial(_split, weight, unit)), sizes, total / unit, numbers)
    return table, weights
