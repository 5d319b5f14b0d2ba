"""How a column is held, in enough detail to make new ones like it after a model is loaded."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.errors import CellTypeError
from ptheta.core.records import stored
from ptheta.data.text import is_text, plain_text

Name: TypeAlias = Any
# A column's cells: a NumPy vector of numbers or truth values, or else an Arrow array.
Raw: TypeAlias = Any


@stored("storage")
@dataclass(frozen=True)
class Storage:
    """An Arrow type, with what pandas or polars adds to it.

    `dtype` names the frame's own type where the Arrow type does not imply it. `categories` are
    those that a categorical type declares, and `intervals` their ends if they came from `pd.cut`.
    """

    arrow: str = "double"
    zone: str | None = None
    digits: tuple[int, int] | None = None
    dtype: str | None = None
    categories: tuple[Any, ...] | None = None
    ordered: bool = False
    codes: str = "int32"
    intervals: tuple[tuple[Any, ...], tuple[Any, ...], str] | None = None

    @classmethod
    def of(cls, raw: Raw, dtype: str | None = None) -> "Storage":
        if isinstance(raw, np.ndarray):
            return _of_numpy(raw.dtype, dtype)
        kind = raw.type
        if pa.types.is_dictionary(kind):
            plain = cls.of(raw.dictionary, dtype or "category")
            return replace(
                plain,
                categories=tuple(labels(raw.dictionary)),
                ordered=kind.ordered,
                codes=str(kind.index_type),
            )
        if pa.types.is_timestamp(kind):
            return cls(f"timestamp[{kind.unit}]", zone=kind.tz, dtype=dtype)
        if pa.types.is_decimal(kind):
            return cls("decimal", digits=(kind.precision, kind.scale), dtype=dtype)
        return cls("large_string" if kind == pa.string_view() else str(kind), dtype=dtype)

    @cached_property
    def type(self) -> pa.DataType:
        """The Arrow type of the values."""
        if self.digits:
            return (pa.decimal128 if self.digits[0] <= 38 else pa.decimal256)(*self.digits)
        kind = pa.type_for_alias(self.arrow)
        return pa.timestamp(kind.unit, self.zone) if pa.types.is_timestamp(kind) else kind

    @cached_property
    def numpy_type(self) -> np.dtype[Any] | None:
        """The NumPy type of integers and floats."""
        is_number = pa.types.is_integer(self.type) or pa.types.is_floating(self.type)
        return np.dtype(self.type.to_pandas_dtype()) if is_number else None

    def widened(self, raw: Raw) -> "Storage":
        """With a type of numbers that can also hold these cells."""
        own, theirs = self.numpy_type, Storage.of(raw).numpy_type
        if own is None or theirs is None or (wider := np.result_type(own, theirs)) == own:
            return self
        return Storage(str(pa.from_numpy_dtype(wider)))

    def from_labels(self, values: Any) -> pa.Array:
        """The inverse of `labels`."""
        if pa.types.is_temporal(self.type):
            return pa.array(values, pa.int64()).cast(_ticks(self.type)).cast(self.type)
        return pa.array(values, pa.string() if self.digits else self.type).cast(self.type)

    def to_arrow(self, raw: Raw) -> pa.Array:
        values = as_arrow(raw)
        if self.categories is None:
            return values
        declared = self.from_labels(self.categories).cast(values.type)
        found = values.drop_null().unique()
        categories = pa.concat_arrays(
            [declared, found.filter(pc.invert(pc.is_in(found, declared)))]
        )
        fits = len(categories) <= np.iinfo(self.codes).max
        codes = pc.index_in(values, categories).cast(self.codes if fits else "int32")
        return pa.DictionaryArray.from_arrays(codes, categories, ordered=self.ordered)

    def to_pandas(self, raw: Raw) -> Any:
        """A NumPy or pandas array."""
        if isinstance(raw, np.ndarray) and self.dtype is None:
            return raw
        values = self.to_arrow(raw)
        if self.dtype == "arrow":
            return pd.arrays.ArrowExtensionArray(values)
        if self.dtype == "object":
            return pd.Series(
                values.to_pylist() if not is_text(values.type) else values.to_numpy(False),
                dtype=object,
            )
        if self.intervals and len(values.dictionary) == len(self.intervals[0]):
            return values.to_pandas().array.rename_categories(
                pd.IntervalIndex.from_arrays(*self.intervals)
            )
        if self.dtype is None or self.categories is not None:
            series = values.to_pandas(date_as_object=False)
            return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
        dtype = pd.api.types.pandas_dtype(self.dtype)
        if isinstance(dtype, np.dtype):  # "str", which pandas has had only since version 3.
            return pd.Series(values.to_numpy(False), dtype=object)
        if isinstance(dtype, pd.PeriodDtype):
            return values.to_pandas().astype(dtype).array
        return dtype.__from_arrow__(values)


@cache
def _of_numpy(cells: np.dtype[Any], dtype: str | None) -> Storage:
    return Storage(str(pa.from_numpy_dtype(cells)), dtype=dtype)


def _ticks(kind: pa.DataType) -> pa.DataType:
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def as_arrow(raw: Raw) -> pa.Array:
    """A plain Arrow array, with null for NaN."""
    if isinstance(raw, np.ndarray):
        return pa.array(raw, from_pandas=True)
    if pa.types.is_dictionary(raw.type):
        return as_arrow(raw.dictionary).take(raw.indices)
    if pa.types.is_floating(raw.type):
        return pa.array(raw.to_numpy(zero_copy_only=False), from_pandas=True)
    return raw.cast(pa.large_string()) if raw.type == pa.string_view() else raw


def labels(values: pa.Array) -> list[Any]:
    """Values as Python text, numbers or truth values, which JSON can hold."""
    if pa.types.is_temporal(values.type):
        values = values.cast(_ticks(values.type))
    elif pa.types.is_decimal(values.type):
        values = plain_text(values)
    return values.to_pylist()


def checked(values: pa.Array, name: Name) -> pa.Array:
    """Refuse cells that are lists, records or bytes."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if isinstance(kind, pa.BaseExtensionType):
        return _stringified(values.to_pylist(), name)
    if pa.types.is_nested(kind) or "binary" in str(kind):
        raise _cell_type_error(name, kind)
    return values


def from_objects(cells: Any, name: Name) -> pa.Array:
    """Python objects as Arrow. A column that mixes types becomes text."""
    try:
        return checked(pa.array(cells, from_pandas=True), name)
    except (pa.ArrowException, OverflowError):
        return _stringified(cells, name)


def _stringified(cells: Any, name: Name) -> pa.Array:
    for cell in cells:
        if isinstance(cell, list | tuple | set | dict | bytes | complex | np.ndarray):
            raise _cell_type_error(name, type(cell).__name__)
    return pa.array([None if pd.isna(cell) else str(cell) for cell in cells], pa.string())


def _cell_type_error(name: Name, kind: object) -> CellTypeError:
    return CellTypeError(
        f"Column {name!r} holds {kind} cells, but each argument must be a string, a date or a "
        "number. Flatten the column or drop it."
    )


def from_pandas(series: pd.Series, name: Name) -> Raw:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_numpy(series.to_numpy(), name)
    if isinstance(dtype, pd.SparseDtype):
        return from_numpy(series.sparse.to_dense().to_numpy(), name)
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        return _stringified(series, name)
    if isinstance(dtype, pd.CategoricalDtype):
        codes = series.array.codes
        categories = as_arrow(from_pandas(dtype.categories.to_series(), name))
        return pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=codes < 0), categories, ordered=bool(dtype.ordered)
        )
    return from_arrow(pa.array(series.array), name)


def pandas_storage(raw: Raw, dtype: Any) -> Storage:
    if isinstance(dtype, pd.ArrowDtype):
        return Storage.of(raw, "arrow")
    if isinstance(dtype, pd.StringDtype) and dtype.name == "string":
        return Storage.of(raw, f"string[{dtype.storage}]")
    if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.inferred_type == "interval":
        cuts = dtype.categories
        if cuts.left.dtype.kind in "iuf":
            ends = tuple(cuts.left.tolist()), tuple(cuts.right.tolist())
            return replace(Storage.of(raw), intervals=(*ends, cuts.closed))
    if isinstance(dtype, np.dtype):
        return Storage.of(raw, "object" if dtype.kind == "O" else None)
    implied = isinstance(dtype, pd.DatetimeTZDtype | pd.SparseDtype | pd.IntervalDtype)
    return Storage.of(raw, None if implied else dtype.name)


def from_numpy(cells: Any, name: Name) -> Raw:
    if cells.dtype.kind in "biuf":
        return cells if cells.dtype.isnative and cells.itemsize <= 8 else cells.astype(float)
    return from_objects(cells.astype(str) if cells.dtype.kind == "S" else cells, name)


def from_arrow(values: pa.Array | pa.ChunkedArray, name: Name) -> Raw:
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return checked(values, name)
