"""The shapes in which users hold sequences: into one table of steps, and back."""

import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Array, Ints
from ptheta.core.errors import DataError, first_line
from ptheta.core.records import stored
from ptheta.data.sequences.timeline import Timeline
from ptheta.data.storage import Name, as_arrow, from_objects
from ptheta.data.table import Table

NAMED = ("frames", "long")


@stored("sequence_form")
@dataclass(frozen=True, eq=False)
class Form:
    """`kind` is "strings", "lists", "vectors", "matrices", "frames", or "long" for one table.

    `is_single` is for one sequence that came with no list around it. In strings, `gap` is the
    letter of an unknown step. `width` counts the columns that `by` and the order were among.
    """

    kind: str
    is_single: bool = False
    by: Name = None
    timeline: Timeline | None = None
    gap: str = ""
    width: int = 0

    def pieces(self, table: Table, bounds: Ints) -> list[Any]:
        """Each sequence of a table whose rows are in order."""
        spans = list(itertools.pairwise(bounds.tolist()))
        if self.kind in NAMED or self.kind == "matrices":
            if spans == [(0, table.n_rows)]:
                return [table.source]
            rows = table.source.iloc if table.container == "pandas" else table.source
            return [rows[start:end] for start, end in spans]
        raw = table.column(0)
        cells: Any
        if self.kind == "vectors":
            cells = raw if isinstance(raw, np.ndarray) else as_arrow(raw).to_numpy(False)
        elif self.kind == "lists":
            cells = as_arrow(raw).to_pylist()
        else:
            letters = as_arrow(raw).cast(pa.large_string()).fill_null(self.gap or "?")
            whole = pa.LargeListArray.from_arrays(bounds, letters)
            return pc.binary_join(whole, pa.scalar("", pa.large_string())).to_pylist()
        return [cells[start:end] for start, end in spans]


class Flat(NamedTuple):
    table: Table
    lengths: Ints
    form: Form


def is_frame(data: Any) -> bool:
    polars = sys.modules.get("polars")
    others = (polars.DataFrame, polars.LazyFrame, polars.Series) if polars else ()
    return isinstance(data, (pd.DataFrame, pd.Series, pa.Table, pa.RecordBatch, Mapping, *others))


def _is_sequence(item: Any) -> bool:
    return isinstance(item, str | list | tuple | range | np.ndarray) or is_frame(item)


def flattened(data: Any, gap: str = "") -> Flat:
    if type(data).__name__.endswith("GroupBy"):
        raise DataError(
            "Expected sequences, not a groupby. Give the table and the column to group by: "
            'ptheta.Sequences(df, by="id").'
        )
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.Series) and data.dtype in (polars.List, polars.Array):
        return _of_many(data.to_list(), gap)
    holds_objects = isinstance(data, pd.Series | np.ndarray) and data.dtype == object
    first = next(iter(data), None) if holds_objects and data.ndim == 1 else None
    if (_is_sequence(first) and not isinstance(first, str)) or getattr(data, "ndim", 0) == 3:
        return _of_many(list(data), gap)
    if is_frame(data):
        table = Table(data)
        return Flat(table, np.array([table.n_rows]), Form("frames", is_single=True, gap=gap))
    items: list[Any]
    if isinstance(data, str | np.ndarray | range):
        items = [data]
    else:
        try:
            items = list(data)
        except TypeError:
            raise DataError(
                f"Expected sequences, not {type(data).__name__}: a list of arrays, frames, lists "
                "or strings, or a table of steps."
            ) from None
        if items and isinstance(items[0], Mapping) and not any(map(np.ndim, items[0].values())):
            items = [pd.DataFrame(items)]
        elif not items or (_is_sequence(items[0]) and _is_sequence(items[-1])):
            return _of_many(items, gap)
        else:
            items = [items]
    table, lengths, form = _of_many(items, gap)
    return Flat(table, lengths, Form(form.kind, is_single=True, gap=gap))


def _of_many(items: Sequence[Any], gap: str) -> Flat:
    kinds = set(map(type, items))
    if kinds == {str}:
        lengths = np.fromiter(map(len, items), np.intp, len(items))
        return Flat(_letters("".join(items), gap), lengths, Form("strings", gap=gap))
    if not all(issubclass(kind, list | tuple | range | np.ndarray) for kind in kinds):
        for number, item in enumerate(items, 1):
            if not _is_sequence(item):
                raise DataError(
                    f"Sequence {number} is {item!r}, not a sequence. For one sequence of symbols, "
                    "put its list inside another."
                )
        if any(map(is_frame, items)):
            return _of_frames(items)
    try:
        lengths = np.fromiter(map(len, items), np.intp, len(items))
        full = items if lengths.all() else [item for item in items if len(item)]
        if full and (kinds == {np.ndarray} or np.ndim(full[0][0])):
            cells = _concatenated(full)
            kind = "vectors" if cells.ndim == 1 else "matrices"
            return Flat(Table(cells[:, None] if cells.ndim == 1 else cells), lengths, Form(kind))
    except (TypeError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        raise DataError(
            f"Every step of every sequence needs the same columns: {first_line(error)}."
        ) from error
    symbols = from_objects(list(itertools.chain.from_iterable(full)), 0)
    return Flat(Table(pa.table({"value": symbols})), lengths, Form("lists"))


def _concatenated(items: Sequence[Any]) -> Array:
    if isinstance(items[0], np.ma.MaskedArray):
        return np.concatenate([Table(own.reshape(len(own), -1)).source for own in items]).reshape(
            -1, *items[0].shape[1:]
        )
    if isinstance(items[0], np.ndarray):
        return items[0] if len(items) == 1 else np.concatenate(items)
    return Table(list(itertools.chain.from_iterable(items))).source


def _letters(text: str, gap: str) -> Table:
    points = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
    is_used = np.bincount(points) > 0
    letters = pa.array([chr(point) for point in np.flatnonzero(is_used)], pa.string())
    codes = (is_used.cumsum(dtype=np.int32) - 1)[points]
    indices = pa.array(codes, mask=points == ord(gap) if gap else None)
    return Table(pa.table({"value": letters.take(indices)}))


def _of_frames(items: Sequence[Any]) -> Flat:
    tables = [Table(item if is_frame(item) or len(item) else pd.DataFrame()) for item in items]
    lengths = np.array([table.n_rows for table in tables], np.intp)
    full = [table for table in tables if table.n_rows] or tables[:1]
    for table in full:
        if table.container != full[0].container or set(table.names) != set(full[0].names):
            raise DataError(
                f"Sequence {tables.index(table) + 1} has other columns, or is another kind of "
                "frame, than the first."
            )
    frames = [table.source for table in full]
    if len(frames) == 1:
        return Flat(full[0], lengths, Form("frames"))
    if full[0].container == "polars":
        whole = sys.modules["polars"].concat(frames, how="diagonal_relaxed")
    elif full[0].container == "arrow":
        whole = pa.concat_tables(frames, promote_options="permissive")
    else:
        whole = pd.concat(frames)
    return Flat(Table(whole), lengths, Form("frames"))
