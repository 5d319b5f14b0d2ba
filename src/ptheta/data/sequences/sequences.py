"""`Sequences`: any number of sequences of any lengths, held as one table of steps."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import tell
from ptheta.data.parts.on_dask import is_in_parts, parts_of
from ptheta.data.parts.parts import joined
from ptheta.data.schema import find_column, match_name
from ptheta.data.sequences.forms import NAMED, Form, flattened
from ptheta.data.sequences.in_parts import regrouped
from ptheta.data.sequences.timeline import Timeline, counts_steps, read_times
from ptheta.data.storage import Name, as_arrow
from ptheta.data.table import Table
from ptheta.data.text import is_text

_INDEXES_OF_TIME = (pd.DatetimeIndex, pd.PeriodIndex)


def bounds_of(lengths: Any) -> Ints:
    """Where each sequence starts among all the steps, and then their number."""
    bounds = np.zeros(len(lengths) + 1, np.intp)
    bounds[1:] = lengths
    return bounds.cumsum()


def steps_between(starts: Ints, ends: Ints) -> Ints:
    """All the ranges, one after another."""
    bounds = bounds_of(ends - starts)
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], ends - starts)


class Sequences:
    """A list of arrays, frames, symbol lists or strings; one of those alone; or a long table.

    Args:
        by: the column of a long table that says which sequence a row is of. Sequences come in the
            order of their first rows.
        order: the column of numbers, dates or times that orders the steps. By default that is the
            order of the rows, or a pandas index of dates or periods.
        lengths: in place of `by`, the lengths of sequences that lie end to end.
        gap: in strings, the letter of an unknown step.

    >>> rows = {"who": ["ann", "bob", "ann"], "day": [2, 1, 1], "mood": ["up", "up", "down"]}
    >>> moods = Sequences(rows, by="who", order="day")
    >>> moods.ids, moods[0]["mood"].tolist()
    (['ann', 'bob'], ['down', 'up'])
    """

    form: Form
    # Step i is row `_rows[i]` of the table, or row i if that is None.
    _rows: Ints | None = None
    _times: Floats | None = None
    _ids: list[Any] | None = None

    def __new__(cls, data: Any = None, by: Name = None, order: Name = None, **options: Any) -> Any:
        """Data in parts stays so, with each part made `Sequences`."""
        if not is_in_parts(data):
            return super().__new__(cls)
        if (parts := parts_of(data)).kind == "sequences":
            return parts
        if options.get("lengths") is not None:
            raise SettingError("With data in parts, name the column of the sequences (by=).")
        parts = parts if by is None else regrouped(parts, by)
        return replace(parts.map(partial(cls, by=by, order=order, **options)), kind="sequences")

    def __init__(
        self, data: Any, by: Name = None, order: Name = None, *, lengths: Any = None, gap: str = ""
    ) -> None:
        if isinstance(data, PurePath):
            raise DataError(
                f"Expected sequences, not a path. Use ptheta.read_sequences({str(data)!r})."
            )
        if isinstance(data, Sequences):
            if by is not None or order is not None or lengths is not None:
                raise SettingError(
                    "These are Sequences already. Give by and order with their table."
                )
            vars(self).update(
                vars(data.with_gap(gap) if gap and data.form.kind == "strings" else data)
            )
            return
        self.table, found, self.form = flattened(data, gap)
        self.bounds = bounds_of(found)
        if lengths is not None:
            self._cut(lengths, by)
        if by is not None:
            self._group(by)
        if order is not None:
            self._sort(self.table, self._position(order))
        elif isinstance(index := getattr(self.table.source, "index", None), _INDEXES_OF_TIME):
            self._sort(Table({index.name or "time": index}), 0)

    @classmethod
    def one(cls, symbols: list[Any]) -> "Sequences":
        """A bare list as one sequence, even if it holds strings."""
        result = cls([symbols])
        result.form = replace(result.form, is_single=True)
        return result

    def with_gap(self, gap: str) -> "Sequences":
        """Symbols of text in which this one is a gap. The letter that was one is a letter again."""
        if gap == self.form.gap or not is_text((cells := as_arrow(self.table.column(0))).type):
            return self
        cells = cells.fill_null(self.form.gap) if self.form.gap else cells
        result = copy.copy(self)
        result.table = Table(pa.table({"value": pc.if_else(pc.equal(cells, gap), None, cells)}))
        result.form = replace(self.form, gap=gap if self.form.kind == "strings" else "")
        return result

    def _position(self, name: Name) -> int:
        table = self.table
        levels = list(table.source.index.names) if table.container == "pandas" else []
        if match_name(name, table.names) is None and name in levels:
            raise DataError(f"{name!r} is in the index, not a column. Use df.reset_index().")
        return find_column(name, table.names)

    def _cut(self, lengths: Any, by: Name) -> None:
        counts = np.asarray(lengths)
        if by is not None or not self.form.is_single:
            raise SettingError("lengths cut one array or table into sequences, in place of by.")
        if (
            counts.ndim != 1
            or (counts < 0).any()
            or (counts % 1).any()
            or counts.sum() != self.n_steps
        ):
            raise DataError(
                f"lengths must be whole numbers that sum to the {self.n_steps:,} steps."
            )
        self.bounds, self.form = bounds_of(counts), replace(self.form, is_single=False)

    def _group(self, by: Name) -> None:
        if not self.form.is_single:
            raise SettingError("by names a column of one long table, but this is a list.")
        position = self._position(by)
        cells = as_arrow(self.table.column(position))
        if cells.null_count:
            row = cells.is_null().index(True).as_py() + 1
            raise DataError(f"Column {by!r} names the sequences, but row {row} has no value in it.")
        coded = cells.dictionary_encode()
        codes, self._ids = coded.indices.to_numpy(), coded.dictionary.to_pylist()
        self._rows = codes.argsort(kind="stable") if (np.diff(codes) < 0).any() else None
        self.bounds = bounds_of(np.bincount(codes))
        self.form = Form("long", by=self.table.names[position], width=len(self.table.names))

    def _sort(self, table: Table, position: int) -> None:
        """By a column of the steps' own table, or of one that holds their index."""
        column, times = read_times(table, position)
        rows, is_later = self.rows, self.is_later[1:]
        if (times[rows][1:] < times[rows][:-1])[is_later].any():
            self._rows = rows = rows[np.lexsort((times[rows], self.owners))]
        rises = np.diff(times[rows])[is_later].astype(float)
        if not rises.all():
            row = rows[1:][is_later][rises.argmin()]
            raise DataError(
                f"Column {column.name!r} gives the order, but {column.show(times[row])} comes "
                f"twice in one sequence (row {row + 1}). If the table holds several sequences, "
                "name the column that tells them apart (by=, or --sequence-by)."
            )
        self._times = times[rows].astype(float)
        timeline = Timeline.of(column, self._times, rises, is_index=table is not self.table)
        self.form = replace(self.form, timeline=timeline, width=len(self.table.names))

    @property
    def n_steps(self) -> int:
        return self.table.n_rows

    @property
    def lengths(self) -> Ints:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def ids(self) -> list[Any]:
        """Each sequence's name, or else its number from 1."""
        return list(range(1, len(self) + 1)) if self._ids is None else self._ids

    @property
    def rows(self) -> Ints:
        return np.arange(self.n_steps) if self._rows is None else self._rows

    @property
    def owners(self) -> Ints:
        """The sequence of each step."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def is_later(self) -> Bools:
        """Whether each step has one before it."""
        marks = np.ones(self.n_steps + 1, bool)
        marks[self.bounds] = False
        return marks[:-1]

    @property
    def times(self) -> Floats | None:
        return self._times

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, which: Any) -> Any:
        """One sequence by its position, or `Sequences` by a slice or an array."""
        chosen = np.arange(len(self))[which]
        if np.ndim(chosen):
            return self.parts(chosen, self.bounds[chosen], self.bounds[chosen + 1])
        return next(iter(self[[int(chosen)]]))

    def __iter__(self) -> Iterator[Any]:
        table = self.table if self._rows is None else Table(self.table.take(self._rows))
        if self.form.by is not None:
            table = table.without(table.names.index(self.form.by))
        return iter(self.form.pieces(table, self.bounds))

    def __repr__(self) -> str:
        return f"Sequences: {len(self):,}, with {self.n_steps:,} steps in all"

    def require_steps(self) -> None:
        if not (self.n_steps and self.value_positions):
            raise DataError(
                "There is nothing to learn from: the sequences have no steps or columns."
            )

    def parts(self, owners: Ints, starts: Ints, ends: Ints) -> "Sequences":
        """These ranges of steps, as sequences."""
        part, steps, ids = copy.copy(self), steps_between(starts, ends), self.ids
        part.table, part._rows = Table(self.table.take(self.rows[steps])), None
        part.bounds, part._ids = bounds_of(ends - starts), [ids[owner] for owner in owners]
        part._times = None if self._times is None else self._times[steps]
        part.form = replace(self.form, is_single=False)
        return part

    @staticmethod
    def joined(parts: list["Sequences"]) -> "Sequences":
        """Of one form, one after another."""
        full = [own[:] for own in parts if own.n_steps]
        whole = copy.copy(full[0])
        whole.table = Table(joined([own.table.source for own in full]))
        whole.bounds = bounds_of(np.concatenate([own.lengths for own in full]))
        whole._ids = None if whole.form.by is None else [name for own in full for name in own.ids]
        if whole._times is not None:
            whole._times = np.concatenate([own._times for own in full if own._times is not None])
        return whole

    def named(self, ids: list[Any]) -> "Sequences":
        self._ids = ids
        return self

    def with_found_order(self) -> "Sequences":
        """For training: a column that is plainly a time is taken for the order."""
        if self.form.kind not in NAMED or self.form.timeline or len(self.value_positions) < 2:
            return self
        rows, is_later = self.rows, self.is_later
        for at in self.value_positions:
            if counts_steps(self.table, at, rows, is_later):
                tell(f"Column {self.table.names[at]!r} is taken for the order of the steps.")
                ordered = copy.copy(self)
                ordered._sort(self.table, at)
                return ordered
        return self

    def arranged_as(self, form: Form) -> "Sequences":
        """A bare table gets the sequence and order columns that a model was fitted with."""
        if form.by is None and not form.timeline:
            return self
        result, names = copy.copy(self), self.table.names
        if self.table.container == "numpy" and len(names) != form.width:
            return self  # Its columns have only positions, and those are not the fitted ones.
        if self.form.is_single and form.by is not None and match_name(form.by, names) is not None:
            result._group(form.by)
        elif self.form.is_single and form.by is not None and self.form.kind in NAMED:
            tell(f"There is no column {form.by!r}, so the rows are taken as one sequence.")
        order = None if not form.timeline or form.timeline.is_index else form.timeline.column
        if order and not self.form.timeline and (at := match_name(order.name, names)) is not None:
            result._sort(result.table, at)
        return result

    @property
    def value_positions(self) -> list[int]:
        """Of the columns that are neither `by` nor `order`."""
        timeline = self.form.timeline
        order = timeline.column.name if timeline and not timeline.is_index else None
        return [at for at, name in enumerate(self.table.names) if name not in (self.form.by, order)]

    def in_order(self, by_row: Array) -> Array:
        return by_row if self._rows is None else by_row[self._rows]

    def by_row(self, by_step: Array) -> Array:
        return by_step if self._rows is None else by_step[self._rows.argsort()]

    def shaped(self, by_step: Array) -> Any:
        """A result for each step: by the rows of one table, or in an array for each sequence."""
        by_row = self.by_row(by_step)
        if self.form.is_single or self.form.kind == "long":
            return by_row
        return [by_row[start:end] for start, end in pairwise(self.bounds.tolist())]

    def like(self, table: Table) -> Any:
        """A table with the same rows, in the form that these sequences came in."""
        if self.form.kind == "long":
            return table.source
        pieces = self.form.pieces(table, self.bounds)
        return pieces[0] if self.form.is_single else pieces

    def describe(self, step: int) -> str:
        """A step, for a message."""
        owner = int(self.bounds.searchsorted(step, "right")) - 1
        return f"sequence {self.ids[owner]!r}, step {step - self.bounds[owner] + 1}"
