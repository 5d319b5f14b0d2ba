"""The kinds of column. Each turns raw cells into values for a model, and values back into cells.

Values are a numeric vector with NaN for gaps: numbers in their own units, or codes of levels.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Array, Floats
from ptheta.core.errors import DataError
from ptheta.core.records import stored
from ptheta.data import clock as clocks
from ptheta.data.scale import LOG_UNSEEN, Scale
from ptheta.data.storage import Name, Raw, Storage, as_arrow, labels
from ptheta.data.text import Spelling, find_spelling, is_text, plain_text

UNSEEN = -1
POOL = "(other)"

_HANDFUL = 32
_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True, eq=False)
class Column(ABC):
    name: Name
    kind: str
    storage: Storage

    @abstractmethod
    def read(self, raw: Raw) -> Array: ...

    def pooled(self, values: Array) -> Array:
        """Values for training, in which levels that were pooled count as the pool."""
        return values

    @abstractmethod
    def write(self, values: Array, rng: np.random.Generator | None = None) -> Raw: ...

    @abstractmethod
    def detail(self) -> str:
        """What was decided about the column, in a few words."""


@stored("levels")
@dataclass(frozen=True, eq=False)
class Levels(Column):
    """A categorical column.

    `n_pooled` rare levels were forgotten; `log_pooled` is the mean log share of one of them. If
    together they had enough rows, the last level is `POOL` and stands for them.
    """

    levels: tuple[Any, ...]
    n_pooled: int = 0
    log_pooled: float = LOG_UNSEEN

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _cells(self) -> pa.Array:
        return self.storage.from_labels(self.levels)

    def code(self, label: Any) -> int:
        """Files lose types, so 1, 1.0 and "1" find each other, as do True and "true"."""
        if label in self._codes:
            return self._codes[label]
        if isinstance(label, str) and not is_text(self.storage.type):
            try:
                number = _TRUTHS[label.lower()] if label.lower() in _TRUTHS else float(label)
                return self._codes.get(int(label) if label.isdigit() else number, UNSEEN)
            except ValueError:
                return UNSEEN
        if isinstance(label, str):
            return UNSEEN
        texts = [str(label), str(label).lower(), str(label).upper(), str(label).removesuffix(".0")]
        return next((self._codes[text] for text in texts if text in self._codes), UNSEEN)

    def read(self, raw: Raw) -> Array:
        if isinstance(raw, np.ndarray) and raw.dtype.kind in "iu" and len(raw):
            lowest, highest = int(raw.min()), int(raw.max())
            if highest - lowest < max(len(raw) // 16, _HANDFUL) and highest < 2**62:
                table = [self.code(label) for label in range(lowest, highest + 1)]
                return np.array(table, np.float32).take(raw.astype(np.intp, copy=False) - lowest)
        if (
            len(raw) < _HANDFUL
            and not isinstance(raw, np.ndarray)
            and is_text(raw.type)
            and is_text(self.storage.type)
        ):
            cells = raw.to_pylist()
            return np.array(
                [np.nan if own is None else self.code(own) for own in cells], np.float32
            )
        is_coded = isinstance(raw, pa.DictionaryArray)
        coded = raw if is_coded else as_arrow(raw).dictionary_encode()
        found = coded.dictionary
        if not (len(found) and self.levels):
            return np.where(
                coded.is_null().to_numpy(zero_copy_only=False), np.float32("nan"), UNSEEN
            )
        if found.type != self.storage.type and (
            pa.types.is_temporal(self.storage.type) or self.storage.digits
        ):
            found = read_values(found, self.name).cast(self.storage.type, safe=False)
        codes = [np.nan if label is None else self.code(label) for label in labels(found)]
        indices = coded.indices
        if indices.null_count:
            indices = indices.cast(pa.int64()).fill_null(len(codes))
        return np.array([*codes, np.nan], np.float32)[indices.to_numpy(zero_copy_only=False)]

    def pooled(self, values: Array) -> Array:
        has_pool = self.n_pooled and self.levels[-1] == POOL
        return np.where(values == UNSEEN, len(self.levels) - 1, values) if has_pool else values

    def write(self, values: Array, rng: np.random.Generator | None = None) -> Raw:
        gaps = ~(values >= 0)
        return self._cells.take(pa.array(np.where(gaps, 0, values).astype(np.int32), mask=gaps))

    def detail(self) -> str:
        if not self.levels:
            return "always empty"
        pooled = f"; {self.n_pooled} rare not kept" if self.n_pooled else ""
        return f"{len(self.levels)} level{'s' * (len(self.levels) > 1)}{pooled}"


@stored("numbers")
@dataclass(frozen=True, eq=False)
class Numbers(Column):
    """Numbers, or dates and times if there is a `clock`.

    With a `spelling`, they are held as text.
    """

    scale: Scale
    clock: str | None = None
    spelling: Spelling | None = None

    def read(self, raw: Raw) -> Array:
        if not isinstance(raw, np.ndarray):
            was_boolean, raw = raw.type == pa.bool_(), read_values(raw, self.name, self.spelling)
            if not was_boolean and raw.type == pa.bool_() and self.kind != "binary":
                raise DataError(f"Column {self.name!r} should hold numbers, not true or false.")
            if raw.null_count == len(raw):
                return np.full(len(raw), np.nan)
        found = None if isinstance(raw, np.ndarray) else clocks.clock_of(raw.type)
        if found != self.clock and not {found, self.clock} <= set(clocks.CALENDARS):
            if isinstance(raw, np.ndarray) and np.isnan(raw).all():
                return raw
            expected = "dates or times" if self.clock else "numbers"
            raise DataError(f"Column {self.name!r} should hold {expected}, as it did in training.")
        return to_numbers(raw, self.name, self.clock, self.storage.zone)

    def write(self, values: Array, rng: np.random.Generator | None = None) -> Raw:
        held = self.storage.numpy_type
        if held is not None and held.kind == "f":
            return values.astype(held, copy=False)
        if held is not None:
            gaps, limits = np.isnan(values), np.iinfo(held)
            whole = np.clip(
                np.where(gaps, 0, np.rint(values)), limits.min, np.nextafter(limits.max + 1.0, 0)
            )
            return pa.array(whole.astype(held), mask=gaps) if gaps.any() else whole.astype(held)
        if self.spelling:
            return self.spelling.format(self.typed(values)).cast(self.storage.type)
        if self.clock:
            return clocks.from_numbers(values, self.clock, self.storage.type)
        return pa.array(values, from_pandas=True).cast(self.storage.type, safe=False)

    def typed(self, values: Array) -> pa.Array:
        """Values as Arrow numbers, dates or times, however the column holds them."""
        if self.clock:
            kind = {"time": pa.time64("us"), "duration": pa.duration("us")}.get(self.clock)
            return clocks.from_numbers(
                values, self.clock, kind or pa.timestamp("us", self.storage.zone)
            )
        numbers = pa.array(values, from_pandas=True)
        is_whole = np.all(
            (values == np.rint(values)) & (np.abs(values) < 2**62), where=~np.isnan(values)
        )
        return numbers.cast(pa.int64(), safe=False) if is_whole else numbers

    def show(self, value: float) -> str:
        if self.clock and np.isfinite(value):
            return Spelling("iso", " ").format(self.typed(np.array([value])))[0].as_py()
        return f"{value:.10g}"

    def detail(self) -> str:
        scale = self.scale
        if not scale.has_body:
            ends = dict.fromkeys(map(self.show, scale.heaps[[0, -1]]))
            return (
                f"{len(scale.heaps)} values, {' to '.join(ends)}"
                if len(ends) > 1
                else f"always {self.show(scale.heaps[0])}"
            )
        unit = {None: "", "days": " d", "months": " month", "month ends": " month"}.get(
            self.clock, " s"
        )
        parts = [
            scale.lowest > -np.inf and f"from {self.show(scale.lowest)}",
            scale.highest < np.inf and f"up to {self.show(scale.highest)}",
            scale.step and f"in steps of {scale.step:g}{unit}",
            len(scale.heaps) == 1 and f"a heap at {self.show(scale.heaps[0])}",
            len(scale.heaps) > 1 and f"{len(scale.heaps)} heaps",
        ]
        return ", ".join(part for part in parts if isinstance(part, str))


@stored("identifier")
@dataclass(frozen=True, eq=False)
class Identifier(Column):
    """A column that is not learned.

    Samples get placeholders; they count up from `first`.
    """

    reason: str
    first: int = 1

    def read(self, raw: Raw) -> Array:
        return np.where(
            as_arrow(raw).is_null().to_numpy(zero_copy_only=False), np.float32("nan"), np.float32(0)
        )

    def write(self, values: Array, rng: np.random.Generator | None = None) -> Raw:
        held, gaps = self.storage.numpy_type, np.isnan(values)
        if held is not None:
            largest = np.iinfo(held).max if held.kind != "f" else 2 ** np.finfo(held).nmant
            if len(values) > largest:
                raise DataError(
                    f"Column {self.name!r} is {held}, too small for {len(values)} keys. "
                    "Sample fewer rows."
                )
            first = min(self.first, int(largest) - len(values) + 1)
            return pa.array(np.arange(len(values), dtype=held) + held.type(first), mask=gaps)
        batch = f"{rng.integers(16**6):06x}" if rng else ""
        numbers = pa.array(np.arange(len(values)) + self.first, mask=gaps).cast(pa.string())
        return pc.binary_join_element_wise("synthetic", batch, numbers, "-").cast(self.storage.type)

    def detail(self) -> str:
        return f"not learned: {self.reason}"


def is_learned(column: Column) -> bool:
    return not isinstance(column, Identifier) and not (
        isinstance(column, Levels) and not column.levels
    )


def separate_values(column: Column) -> Floats | None:
    """Every value of a column that has a fixed set of them."""
    if isinstance(column, Levels):
        return np.arange(len(column.levels), dtype=float)
    return column.scale.heaps if isinstance(column, Numbers) and not column.scale.has_body else None


def read_values(raw: pa.Array, name: Name, spelling: Spelling | None = None) -> pa.Array:
    """A column that must hold numbers, dates or times, parsed if it is text."""
    values = as_arrow(raw)
    if not is_text(values.type):
        return values
    found = find_spelling(
        values, name, spelling and replace(spelling, prefix="", suffix=""), insist=True
    )
    assert found is not None
    return found[0]


def to_numbers(raw: Raw, name: Name, clock: str | None = None, zone: str | None = None) -> Floats:
    """Numbers from cells that are not text; a view where that is possible."""
    if clock:
        return clocks.to_numbers(raw, clock, zone)
    if not isinstance(raw, np.ndarray):
        is_number = pa.types.is_integer(raw.type) or pa.types.is_floating(raw.type)
        raw = (raw if is_number else raw.cast(pa.float64(), safe=False)).to_numpy(
            zero_copy_only=False
        )
    if raw.dtype.kind == "f" and np.isinf(raw).any():
        raise DataError(
            f"Column {name!r} holds infinity in row {np.isinf(raw).argmax() + 1}. "
            "Replace it with a finite number, or with a gap (NaN)."
        )
    return raw.view(np.uint8) if raw.dtype.kind == "b" else raw


def moved_states(was: Column, new: Column) -> Array:
    """Where each state of a column is, once it has grown."""
    if isinstance(was, Levels) and isinstance(new, Levels):
        return np.array([new.code(level) for level in was.levels])
    assert isinstance(was, Numbers) and isinstance(new, Numbers)
    if new.scale.has_body:
        return np.arange(new.scale.n_states)
    return new.scale.heaps.searchsorted(was.scale.heaps)


def with_more_levels(column: Levels, raw: Raw, values: Array) -> Levels:
    """With the cells whose values are unseen."""
    if not (values == UNSEEN).any():
        return column
    found, held = as_arrow(raw).filter(values == UNSEEN).unique(), column.storage.widened(raw)
    if not is_text(held.type) and (is_text(found.type) or held.type == pa.bool_() != found.type):
        raise DataError(
            f"Column {column.name!r} holds {found[0].as_py()!r}, unlike its earlier values."
        )
    found = (plain_text(found) if is_text(held.type) else found).cast(held.type)
    levels = sorted({*column.levels, *labels(found)})
    kind = {1: "constant", 2: "binary"}.get(len(levels), "categorical")
    return replace(column, kind=kind, storage=held, levels=tuple(levels))
