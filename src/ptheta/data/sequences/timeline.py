"""The column that puts steps in order, and how it goes on."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.progress import muted
from ptheta.core.records import stored
from ptheta.data.clock import CALENDARS, from_seconds, to_seconds
from ptheta.data.columns import Numbers
from ptheta.data.inference import infer_schema
from ptheta.data.scale import Scale
from ptheta.data.storage import Raw, Storage, as_arrow
from ptheta.data.table import Table
from ptheta.data.text import find_spelling, is_text

_LEAST_COUNTED = 10
_UNIT_OF_TIME = re.compile(
    r"(?i)(^|[\W_])(year|yr|quarter|month|week|day|hour|period|date|time|t)$"
)
# Day 0, the first of 1970, was so many days after a Monday.
_THURSDAY = 3


@stored("timeline")
@dataclass(frozen=True, eq=False)
class Timeline:
    """Samples begin at `first` and go on by `step`, in the column's values.

    Those are ranks for an ordered category, and ordinals for periods.
    """

    column: Numbers
    first: float = 0.0
    step: float = 1.0
    is_index: bool = False
    skips_weekends: bool = False

    @classmethod
    def of(cls, column: Numbers, times: Floats, rises: Floats, is_index: bool) -> "Timeline":
        step = float(np.quantile(rises, 0.5, method="lower")) if len(rises) else 1.0
        is_daily = column.clock == "days" and step == 1
        skips = is_daily and (rises == 3).any() and ((times + _THURSDAY) % 7 < 5).all()
        return cls(column, times.min() if len(times) else 0.0, step, is_index, bool(skips))

    def converted(self, times: Floats, source: "Timeline") -> Floats:
        """From another's values. A date or two may be in days where many were in months."""
        own, theirs = self.column.clock or "", source.column.clock or ""
        if own == theirs or not {own, theirs} <= set(CALENDARS):
            return times
        return from_seconds(to_seconds(times, theirs), own)

    def on_clock_of(self, fitted: "Timeline") -> "Timeline":
        """This column, going on as the fitted one does."""
        are_dates = {self.column.clock, fitted.column.clock} <= set(CALENDARS)
        column = replace(self.column, clock=fitted.column.clock) if are_dates else self.column
        skips = fitted.skips_weekends and are_dates
        return replace(self, column=column, step=fitted.step, skips_weekends=skips)

    def counted(self, times: Floats) -> Floats:
        """On a scale where every step is as long. A weekend that is skipped counts as Friday."""
        if not self.skips_weekends:
            return times
        weeks, days = np.divmod(times + _THURSDAY, 7)
        return 5 * weeks + np.minimum(days, 4)

    def after(self, times: Floats, n_steps: Ints) -> Floats:
        later = self.counted(times) + self.step * n_steps
        return later // 5 * 7 + later % 5 - _THURSDAY if self.skips_weekends else later

    def cells(self, times: Floats) -> Raw:
        """Steps past the last of an ordered category have no name."""
        held = self.column.storage
        if held.categories is not None:
            ranks = pa.array(times.astype(np.int64), mask=times >= len(held.categories))
            return held.from_labels(held.categories).take(ranks)
        if _is_period(held):
            periods = pd.arrays.PeriodArray(times.astype(np.int64), dtype=held.dtype)
            return pa.array(periods.astype(str), pa.string())
        return self.column.write(times)

    def shown(self, times: Floats) -> Any:
        """As a column for pandas."""
        held, cells = self.column.storage, self.cells(times)
        return held.to_pandas(cells) if _is_period(held) else as_arrow(cells).to_pandas()


def _is_period(held: Storage) -> bool:
    return (held.dtype or "").startswith("period")


def _ordinals(table: Table, position: int) -> Ints:
    return table.source.iloc[:, position].array.asi8


def read_times(table: Table, position: int) -> tuple[Numbers, Floats]:
    name, raw = table.names[position], table.column(position)
    cells = as_arrow(raw)
    if cells.null_count:
        row = cells.is_null().index(True).as_py() + 1
        raise DataError(f"Column {name!r} gives the order, but row {row} has no value in it.")
    if not len(cells):
        return Numbers(name, "integer", Storage("int64"), Scale()), np.empty(0)
    held = table.storage(position, raw)
    if held.ordered or _is_period(held):
        ranks = raw.indices.to_numpy() if held.ordered else _ordinals(table, position)
        return Numbers(name, "integer", held, Scale()), ranks.astype(np.int64)
    if isinstance(raw, np.ndarray) and raw.dtype.kind in "iu":
        return Numbers(name, "integer", held, Scale()), raw
    if is_text(cells.type):
        if not (found := find_spelling(cells, name)):
            raise DataError(
                f"Column {name!r} gives the order, but holds text such as {cells[0].as_py()!r}. It "
                "needs numbers, dates, times or an ordered category."
            )
        cells = found[0]
    is_whole = pa.types.is_integer(cells.type)
    kind = "date" if pa.types.is_temporal(cells.type) else "integer" if is_whole else "real"
    with muted():
        schema, values = infer_schema(table.only(position), kind, None)
    column = schema.columns[0]
    assert isinstance(column, Numbers)
    times = values[0] if values[0].dtype.kind in "iu" else values[0].astype(float)
    return replace(column, name=name, scale=Scale()), times


def counts_steps(table: Table, position: int, rows: Ints, is_later: Bools) -> bool:
    """Whether a column is plainly a time: dates, or even whole numbers, that run one way.

    `is_later` marks the `rows` that follow one of their own sequence.
    """
    raw = table.column(position)
    if isinstance(raw, np.ndarray) and raw.dtype.kind == "f":
        return False
    cells, is_period = as_arrow(raw), _is_period(table.storage(position, raw))
    if cells.null_count or not is_later.any():
        return False
    cells = pa.array(_ordinals(table, position)) if is_period else cells
    if is_text(cells.type):
        try:
            found = find_spelling(cells[:50], "") and find_spelling(cells, "")
        except DataError:
            return False
        cells = found[0] if found else cells
    is_date = is_period or pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    if cells.null_count or not (is_date or pa.types.is_integer(cells.type)):
        return False
    rises = np.diff(cells.to_numpy(zero_copy_only=False).astype(np.int64)[rows])[is_later[1:]]
    is_even = len(cells) >= _LEAST_COUNTED and (rises == rises[0]).all()
    # Whole numbers that fall may be a countdown, unless their name says otherwise.
    may_fall = is_date or _UNIT_OF_TIME.search(str(table.names[position]))
    runs_one_way = (rises > 0).all() or (may_fall and (rises < 0).all())
    return bool(runs_one_way and (is_date or is_even))
