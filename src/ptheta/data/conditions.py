"""Conditions on columns: values, sets and ranges."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ptheta.core.arrays import Array, Bools, Floats
from ptheta.core.errors import ConditionError, DataError, suggest
from ptheta.data.columns import UNSEEN, Column, Levels, Numbers, separate_values
from ptheta.data.scale import Scale
from ptheta.data.schema import Schema, find_column, match_name
from ptheta.data.storage import Name, as_arrow, from_objects
from ptheta.data.text import is_text

# For each column that has a condition: closed intervals of its values, (m, 2), in order and apart.
Allowed = dict[int, Floats]

_MOST_MARKS = 20
_GROUPED = re.compile(r"-?\d{1,2}(,\d{3})+(\.\d+)?")


@dataclass(frozen=True)
class Between:
    low: Any
    high: Any


def between(low: Any = None, high: Any = None) -> Between:
    """The condition that a number or date lies from `low` to `high`, both included.

    Leave one out for a range with no end on that side.
    """
    return Between(low, high)


def resolve(given: Mapping[Name, Any], schema: Schema) -> Allowed:
    """Check the conditions that a user wrote, and put them in terms of values."""
    allowed = {}
    for name, condition in given.items():
        position = find_column(name, schema.names, ConditionError)
        column = schema.columns[position]
        is_set = isinstance(condition, Iterable) and not isinstance(condition, str | bytes)
        options = list(condition) if is_set else [condition]
        if not options:
            raise ConditionError(f"The condition on {column.name!r} allows no value.")
        points = [option for option in options if not isinstance(option, Between)]
        ranges = [_range(column, option) for option in options if isinstance(option, Between)]
        allowed[position] = _merged(
            np.vstack([np.repeat(_points(column, points)[:, None], 2, 1), *ranges])
        )
    return allowed


def classes_to_balance(name: Name, schema: Schema, allowed: Allowed) -> tuple[int, Floats]:
    """A column's position, and those of its values that the conditions allow."""
    position = find_column(name, schema.names, ConditionError)
    column = schema.columns[position]
    values = separate_values(column)
    if values is None or not len(values):
        raise ConditionError(
            f"Column {column.name!r} is {column.kind}, so it has no classes to balance. Declare it "
            "categorical."
        )
    if position in allowed:
        low, high = allowed[position].T
        values = values[((low <= values[:, None]) & (values[:, None] <= high)).any(axis=1)]
    return position, values


def parse_conditions(texts: Iterable[str], schema: Schema) -> dict[Name, list[Any]]:
    """Conditions as the shell writes them: `sex=Female`, `age=30..40`, `race=Black,Other`."""
    given: dict[Name, list[Any]] = {}
    for text in texts:
        if not (marks := [at for at, character in enumerate(text) if character == "="]):
            raise ConditionError(
                f"Write the condition {text!r} as column=value, column=a,b or column=low..high."
            )
        # A name may hold = too.
        at = next(
            (at for at in marks[:_MOST_MARKS] if match_name(text[:at], schema.names) is not None),
            marks[0],
        )
        name, wanted = text[:at], text[at + 1 :]
        column = schema.columns[find_column(name, schema.names, ConditionError)]
        if column.name in given and (
            ".." in wanted or any(isinstance(option, Between) for option in given[column.name])
        ):
            raise ConditionError(
                f"Give the range of {column.name!r} once, as {column.name}=low..high."
            )
        if isinstance(column, Numbers) and any(map(_GROUPED.fullmatch, wanted.split(".."))):
            raise ConditionError(
                f"{wanted!r} could be one number or a list. Drop thousands marks, or put a space "
                "after each comma."
            )
        takes_ranges = isinstance(column, Numbers) or not is_text(column.storage.type)
        is_one_level = isinstance(column, Levels) and column.code(wanted) != UNSEEN
        for part in [wanted] if is_one_level else map(str.strip, wanted.split(",")):
            low, dots, high = part.partition("..")
            option = Between(low or None, high or None) if dots and takes_ranges else part
            given.setdefault(column.name, []).append(option)
    return given


def check_given_rows(column: Column, values: Array, raw: Any) -> None:
    """Refuse a frame of conditions with a cell that cannot occur."""
    # A pooled column has forgotten some of its real levels, so it cannot tell them from typing
    # errors.
    if isinstance(column, Numbers) or (isinstance(column, Levels) and not column.n_pooled):
        wrong = np.flatnonzero(~_can_take(column, values))
        if wrong.size:
            raise _impossible(column, as_arrow(raw)[wrong[0]].as_py(), f" in row {wrong[0] + 1}")


def _read(column: Column, cells: list[Any]) -> Floats:
    if not isinstance(column, Levels | Numbers):
        raise ConditionError(
            f"Column {column.name!r} is an identifier and is not learned, so it takes no condition."
        )
    if any(np.ndim(cell) or pd.isna(cell) for cell in cells):
        raise ConditionError(
            f"The condition on {column.name!r} must be a value, a list of values or a "
            "range, not a gap."
        )
    try:
        # One by one, since each may be of another type or spelling.
        values = np.array(
            [column.read(from_objects([_plain(cell)], column.name))[0] for cell in cells],
            dtype=float,
        )
    except DataError as error:
        expected = "a date or time" if getattr(column, "clock", None) else "a finite number"
        raise ConditionError(
            f"The condition on {column.name!r} needs {expected}, not {cells!r}."
        ) from error
    if np.isnan(values).any():
        raise ConditionError(f"The condition on {column.name!r} is empty. Give a value.")
    return values


def _plain(cell: Any) -> Any:
    return pd.Timestamp(cell) if isinstance(cell, np.datetime64) else cell


def _can_take(column: Column, values: Array) -> Bools:
    if not isinstance(column, Numbers):
        return values != UNSEEN
    numbers = np.asarray(values, dtype=float)
    must_be_whole = column.scale.decimals == 0
    return column.scale.can_take(numbers) & ~((numbers % 1 > 0) & must_be_whole)


def _points(column: Column, cells: list[Any]) -> Floats:
    values = _read(column, cells)
    for cell, possible in zip(cells, _can_take(column, values), strict=True):
        if not possible:
            raise _impossible(column, cell)
    return values


def _range(column: Column, wanted: Between) -> Floats:
    ends = [None if end in (None, -np.inf, np.inf) else end for end in (wanted.low, wanted.high)]
    if isinstance(column, Levels):
        return _levels_in_range(column, *ends)
    low, high = (
        side * np.inf if end is None else _read(column, [end])[0]
        for side, end in zip((-1, 1), ends, strict=True)
    )
    assert isinstance(column, Numbers)
    if low == high:
        return np.repeat(_points(column, [wanted.low])[:, None], 2, 1)
    if low > high or not (
        column.scale.heaps_between(low, high).any() or column.scale.body_between(low, high)
    ):
        raise ConditionError(
            f"No value of {column.name!r} lies from {column.show(low)} to {column.show(high)}. "
            f"The column is {column.kind}: {column.detail() or 'any number'}."
        )
    return np.array([[low, high]])


def _levels_in_range(column: Levels, low: Any, high: Any) -> Floats:
    if column.storage.ordered:
        ranks = pd.Index(column.storage.categories).get_indexer(column.levels)
        first, last = (
            default if end is None else ranks[int(_points(column, [end])[0])]
            for end, default in ((low, 0), (high, ranks.max()))
        )
        codes = np.flatnonzero((first <= ranks) & (ranks <= last))
    elif column.storage.numpy_type is not None:
        as_number = Numbers(column.name, "real", column.storage, Scale())
        ((first, last),) = _range(as_number, Between(low, high))
        codes = np.flatnonzero([first <= level <= last for level in column.levels])
    else:
        raise ConditionError(
            f"The levels of {column.name!r} have no order. Give a list of them, not a range."
        )
    if not len(codes):
        raise ConditionError(f"No level of {column.name!r} lies from {low} to {high}.")
    return np.repeat(codes[:, None], 2, 1).astype(float)


def _impossible(column: Column, cell: Any, where: str = "") -> ConditionError:
    if isinstance(column, Levels):
        hint = suggest(cell, column.write(np.arange(len(column.levels))).to_pylist())
        return ConditionError(f"Column {column.name!r} has no level {cell!r}{where}. {hint}")
    return ConditionError(
        f"Column {column.name!r} cannot be {cell}{where}. It is {column.kind}: {column.detail()}."
    )


def _merged(intervals: Floats) -> Floats:
    intervals = intervals[np.argsort(intervals[:, 0])]
    reach = np.maximum.accumulate(intervals[:, 1])
    starts = np.r_[True, intervals[1:, 0] > reach[:-1]]
    return np.column_stack([intervals[starts, 0], reach[np.r_[starts[1:], True]]])
