"""What a model expects of the steps to come."""

from typing import Any

import numpy as np
import pandas as pd

from ptheta.core.arrays import Array, Floats
from ptheta.core.errors import SettingError
from ptheta.data.columns import Numbers, separate_values
from ptheta.data.schema import find_column
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.sequences.timeline import Timeline
from ptheta.data.storage import Name
from ptheta.models.conditional import Conditional

_MOST_LEVELS_SHOWN = 30


class Forecast:
    """The distribution of each column at each of the next steps, given each sequence so far.

    Results are arrays (sequences, steps, columns), without the first axis for one bare sequence,
    and without the last for one column that was not in a matrix.
    """

    def __init__(
        self, past: Sequences, steps: int, columns: dict[Name, Conditional], fitted: Timeline | None
    ) -> None:
        self._past, self._steps, self._columns, self._fitted = past, steps, columns, fitted

    def _shaped(self, flat: Array) -> Array:
        shape = (self._steps,) if self._past.form.is_single else (len(self._past), self._steps)
        return flat.reshape(*shape, *flat.shape[1:])

    def _stacked(self, parts: list[Array]) -> Array:
        if len(parts) == 1 and self._past.form.kind != "matrices":
            return self._shaped(parts[0])
        is_numeric = all(part.dtype.kind in "iuf" for part in parts)
        return self._shaped(
            np.column_stack(parts if is_numeric else [own.astype(object) for own in parts])
        )

    def _chosen(self, column: Name) -> list[Conditional]:
        every = list(self._columns.values())
        return every if column is None else [every[find_column(column, list(self._columns))]]

    def _one(self, column: Name) -> Conditional:
        if len(chosen := self._chosen(column)) > 1:
            raise SettingError(f"Name the column: one of {', '.join(map(repr, self._columns))}.")
        return chosen[0]

    def mean(self, column: Name = None) -> Array:
        return self._stacked([own.mean() for own in self._chosen(column)])

    def mode(self, column: Name = None) -> Array:
        return self._stacked([own.mode() for own in self._chosen(column)])

    def quantile(self, q: float, column: Name = None) -> Array:
        return self._stacked([own.quantile(q) for own in self._chosen(column)])

    def interval(self, level: float = 0.95, column: Name = None) -> tuple[Array, Array]:
        """The lower and upper ends that hold `level` of the probability between them."""
        low, high = _tails(level)
        return self.quantile(low, column), self.quantile(high, column)

    def probabilities(self, column: Name = None) -> Floats:
        """Of a column's `levels`, on the last axis."""
        return self._shaped(self._one(column).probabilities())

    def levels(self, column: Name = None) -> Array:
        return self._one(column).levels

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each step: numbers with their intervals, and levels with their chances."""
        past, timeline = self._past, self._past.form.timeline
        ahead = np.tile(np.arange(1, self._steps + 1), len(past))
        parts: list[tuple[Name, Any]] = []
        if not past.form.is_single:
            name = "sequence" if past.form.by is None else past.form.by
            parts.append((name, pd.Series(past.ids).repeat(self._steps).to_numpy()))
        if timeline and past.times is not None and past.lengths.all():
            timeline, times = self._paced(timeline, past.times)
            times = timeline.after(np.repeat(times[past.bounds[1:] - 1], self._steps), ahead)
            parts.append((timeline.column.name, timeline.shown(times)))
        parts.append(("ahead" + "_" * ("ahead" in self._columns), ahead))
        for name, own in self._columns.items():
            parts += _described(name, own, _tails(level))
        return pd.concat([pd.Series(cells, name=name) for name, cells in parts], axis=1)

    def _paced(self, own: Timeline, times: Floats) -> tuple[Timeline, Floats]:
        """A few steps show little of their pace, so the fitted one holds unless they break it."""
        fitted = own.on_clock_of(self._fitted or own)
        converted = fitted.converted(times, own)
        rises = np.diff(fitted.counted(converted))[self._past.is_later[1:]]
        return (fitted, converted) if (rises == fitted.step).all() else (own, times)

    def __repr__(self) -> str:
        return repr(self.to_frame())


def _tails(level: float) -> tuple[float, float]:
    if not (isinstance(level, float) and 0 < level < 1):
        raise SettingError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def _described(
    name: Name, own: Conditional, tails: tuple[float, float]
) -> list[tuple[Name, Array]]:
    if isinstance(own.column, Numbers) and separate_values(own.column) is None:
        low, high = own.quantile(tails).T
        return [(name, own.mean()), (f"{name}_low", low), (f"{name}_high", high)]
    shares = own.probabilities()
    if shares.shape[1] > _MOST_LEVELS_SHOWN:
        return [(name, own.mode()), (f"p_{name}", shares.max(axis=1, initial=0))]
    pairs = zip(own.levels, shares.T, strict=True)
    return [(name, own.mode()), *((f"p_{name}_{value}", cells) for value, cells in pairs)]
