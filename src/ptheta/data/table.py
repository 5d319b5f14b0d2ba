"""One view of arrays and of pandas, polars and Arrow frames, and the way back to each."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import PurePath
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from ptheta.core.arrays import Array
from ptheta.core.errors import DataError, first_line
from ptheta.core.threads import row_slices
from ptheta.data import storage
from ptheta.data.storage import Name, Raw, Storage, as_arrow

_BLOCK_CELLS = 2**15
_POLARS_NUMBERS = {
    "Float32",
    "Float64",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "UInt8",
    "UInt16",
    "UInt32",
}


class Table:
    """A user's table. Nothing is copied or converted until a column is asked for.

    An excerpt of a table in parts has those as its `whole`.
    """

    whole: Any = None

    def __init__(self, data: Any) -> None:
        self._columns: dict[int, Raw] = {}
        self.names: tuple[Name, ...]
        self._record = dict(data) if _is_record(data) else None
        if self._record:
            self.container, self.n_rows, self.names = "pandas", 1, tuple(self._record)
            self._columns = dict(enumerate(map(_column_of, self._record.values())))
            return
        self.container, self.source = _recognise(data)
        self.n_rows, n_columns = self.source.shape
        if self.container == "numpy":
            self.names = tuple(range(n_columns))
        elif self.container == "arrow":
            self.names = tuple(self.source.column_names)
        else:
            columns = self.source.columns
            self.names = tuple(
                map(_plain_name, columns if self.container == "polars" else columns.tolist())
            )
        if len(set(self.names)) < n_columns:
            repeated = Counter(self.names).most_common(1)[0][0]
            raise DataError(f"Two columns are named {repeated!r}. Give each its own name.")

    @cached_property
    def source(self) -> Any:
        """Making a frame of one record takes longer than scoring it, so that waits until asked."""
        return pd.DataFrame(self._record, index=[0])

    @classmethod
    def of(cls, data: Any) -> "Table":
        return data if isinstance(data, Table) else cls(data)

    def require_cells(self) -> None:
        shape = (self.n_rows, len(self.names))
        if 0 in shape:
            what = "feature(s)" if self.n_rows else "sample(s)"
            raise DataError(
                f"The table is empty: 0 {what} (shape={shape}) while a minimum of 1 is required."
            )

    @property
    def is_numeric_array(self) -> bool:
        return self.container == "numpy" and self.source.dtype.kind in "biuf"

    def numeric_matrix(self) -> Array | None:
        """All the cells at once, where they are plain numbers. A gap is NaN."""
        if self._record:
            are_numbers = all(type(cell) in (int, float) for cell in self._record.values())
            return np.array([list(self._record.values())]) if are_numbers else None
        if self.container == "pandas":
            kinds = set(self.source.dtypes.to_numpy())
            is_plain = all(isinstance(kind, np.dtype) and kind.kind in "iuf" for kind in kinds)
        elif self.container == "polars":
            kinds = {type(kind).__name__ for kind in self.source.dtypes}
            is_plain = kinds <= _POLARS_NUMBERS
        else:
            return self.source if self.is_numeric_array else None
        return self.source.to_numpy() if is_plain and kinds else None

    @cached_property
    def _arrow(self) -> pa.Table:
        try:
            return self.source.to_arrow() if self.container == "polars" else self.source
        except pa.ArrowException as error:
            raise DataError(
                f"A column has a type that Arrow lacks; cast it: {first_line(error)}."
            ) from error

    @cached_property
    def _series(self) -> list[pd.Series]:
        return [series for _, series in self.source.items()]

    def column(self, position: int) -> Raw:
        if position not in self._columns:
            self._columns[position] = self._converted(position)
        return self._columns[position]

    def _converted(self, position: int) -> Raw:
        name = self.names[position]
        if self.container == "numpy":
            return storage.from_numpy(self.source[:, position], name)
        if self.container == "pandas":
            return storage.from_pandas(self._series[position], name)
        return storage.from_arrow(self._arrow.column(position), name)

    def storage(self, position: int, raw: Raw) -> Storage:
        """How the column, whose cells are `raw`, is held."""
        if self.container == "pandas":
            return storage.pandas_storage(raw, self._series[position].dtype)
        if self.container == "numpy":
            return Storage.of(raw, "object" if self.source.dtype.kind == "O" else None)
        is_enum = (
            self.container == "polars"
            and self.source.dtypes[position] == sys.modules["polars"].Enum
        )
        return Storage.of(raw, "enum" if is_enum else None)

    def take(self, rows: Array) -> Any:
        """These rows, in the same container."""
        if self.container in ("pandas", "arrow"):
            return self.source.take(rows)
        return self.source[rows]

    def select(self, positions: Sequence[int]) -> "Table":
        if list(positions) == list(range(len(self.names))):
            return self
        if self.container == "numpy":
            return Table(self.source[:, positions])
        if self.container == "pandas":
            return Table(self.source.iloc[:, positions])
        return Table(self.source.select([self.names[position] for position in positions]))

    def only(self, position: int) -> "Table":
        return self.select([position])

    def without(self, position: int) -> "Table":
        return self.select([at for at in range(len(self.names)) if at != position])

    def inserted(self, position: int, name: Name, cells: Array) -> "Table":
        """With one more column, of numbers."""
        if self.container == "numpy":
            widened = self.source.astype(_common_type([self.source, cells]), copy=False)
            return Table(np.insert(widened, position, cells, axis=1))
        if self.container == "arrow":
            return Table(self.source.add_column(position, name, as_arrow(cells)))
        if self.container == "polars":
            series = sys.modules["polars"].Series(name, cells)
            return Table(self.source.clone().insert_column(position, series))
        frame = self.source.copy(deep=False)
        frame.insert(position, name, cells)
        return Table(frame)

    def replaced(self, columns: Mapping[int, tuple[Raw, Storage, Array]]) -> Any:
        """A copy with some columns replaced. Each comes with the mask of its cells that changed."""
        if self.container == "numpy":
            return self._replaced_in_array(columns)
        if self.container == "pandas":
            frame = self.source.copy()
            for position, (raw, held, changed) in columns.items():
                cells = held.to_pandas(raw)
                if not (isinstance(raw, np.ndarray) and cells is raw):
                    cells = _with_given_cells(pd.Series(cells), self._series[position], changed)
                    cells = cells.set_axis(frame.index)
                frame.isetitem(position, cells)
            return frame
        if self.container == "polars":
            frame = self.source.clone()
            for position, (raw, held, _) in columns.items():
                frame.replace_column(position, _polars_series(self.names[position], raw, held))
            return frame
        frame = self.source
        for position, (raw, held, _) in columns.items():
            frame = frame.set_column(position, self.names[position], held.to_arrow(raw))
        return frame

    def _replaced_in_array(self, columns: Mapping[int, tuple[Raw, Storage, Array]]) -> Array:
        vectors = {position: _vector(raw, held) for position, (raw, held, _) in columns.items()}
        array = self.source.astype(_common_type([self.source, *vectors.values()]))
        for position, (_, _, changed) in columns.items():
            array[changed, position] = vectors[position][changed]
        return array


def with_named_index(data: Any) -> Any:
    """A pandas index with a name is data, so on its way to or from a file it is a column."""
    if isinstance(data, pd.DataFrame):
        named = [name for name in data.index.names if name is not None and name not in data]
        return data.reset_index(named) if named else data
    return data


def assemble(
    container: str, names: Sequence[Name], columns: Sequence[Raw], storages: Sequence[Storage]
) -> Any:
    """A new table of the named kind."""
    pairs = list(zip(columns, storages, strict=True))
    if container == "numpy":
        vectors = [_vector(raw, held) for raw, held in pairs]
        array = np.empty((len(vectors[0]), len(vectors)), _common_type(vectors))
        # A block of rows stays in the cache while each column is written into it.
        for rows in row_slices(len(array), max(512, _BLOCK_CELLS // len(vectors))):
            for position, vector in enumerate(vectors):
                array[rows, position] = vector[rows]
        return array
    if container == "pandas":
        cells = {name: held.to_pandas(raw) for name, (raw, held) in zip(names, pairs, strict=True)}
        return pd.DataFrame(cells, copy=False)
    if container == "polars":
        import polars

        return polars.DataFrame(
            [_polars_series(name, *pair) for name, pair in zip(names, pairs, strict=True)]
        )
    return pa.table([held.to_arrow(raw) for raw, held in pairs], names=list(names))


def _with_given_cells(cells: pd.Series, given: pd.Series, changed: Array) -> pd.Series:
    """Arrow holds mixed objects, intervals and periods only as text, so they are put back."""
    if given.dtype == object:
        return pd.Series(np.where(changed, cells.astype(object), given), dtype=object)
    if (
        isinstance(given.dtype, pd.CategoricalDtype | pd.IntervalDtype)
        and cells.dtype != given.dtype
    ):
        known = given.cat.categories if given.dtype == "category" else given.dropna().unique()
        objects = cells.astype(object).map({str(cell): cell for cell in known})
        if objects.notna().equals(cells.notna()):
            return objects.astype(given.dtype)
    return cells


def _vector(raw: Raw, held: Storage) -> Array:
    if held.dtype == "object":
        return held.to_pandas(raw).to_numpy()
    return raw if isinstance(raw, np.ndarray) else as_arrow(raw).to_numpy(zero_copy_only=False)


def _common_type(arrays: Sequence[Array]) -> np.dtype[Any]:
    kinds = {array.dtype.kind for array in arrays}
    return (
        np.result_type(*{array.dtype for array in arrays})
        if len(kinds) == 1 or kinds <= set("biuf")
        else np.dtype(object)
    )


def _polars_series(name: str, raw: Raw, held: Storage) -> Any:
    import polars

    if isinstance(raw, np.ndarray) and held.categories is None:
        return polars.Series(name, raw, nan_to_null=True)
    values = held.to_arrow(raw)
    series = polars.Series(name, as_arrow(values))
    if held.categories is None:
        return series
    return series.cast(
        polars.Enum(values.dictionary.to_pylist()) if held.dtype == "enum" else polars.Categorical
    )


def _is_record(data: Any) -> bool:
    def is_plain(cell: Any) -> bool:
        return (
            abs(cell) < 2**53 if type(cell) is int else type(cell) in (str, float, bool, NoneType)
        )

    return type(data) is dict and all(type(key) is str and is_plain(data[key]) for key in data)


def _column_of(cell: str | float | None) -> Raw:
    return np.array([cell]) if isinstance(cell, int | float) else pa.array([cell])


def _plain_name(name: Any) -> Name:
    """A name that a model file can hold."""
    if isinstance(name, tuple):
        return tuple(map(_plain_name, name))
    return name if isinstance(name, str | int | float) else str(name)


def _recognise(data: Any) -> tuple[str, Any]:
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = pd.DataFrame(data)
    if isinstance(data, np.ndarray):
        return "numpy", _matrix(data)
    if isinstance(data, pd.DataFrame | pd.Series):
        return "pandas", data if isinstance(data, pd.DataFrame) else data.to_frame()
    if isinstance(data, pa.Table | pa.RecordBatch):
        return "arrow", pa.table(data)
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.DataFrame | polars.LazyFrame | polars.Series):
        data = data.collect() if isinstance(data, polars.LazyFrame) else data
        return "polars", data.to_frame() if isinstance(data, polars.Series) else data
    if (name := type(data).__name__) in ("Sequences", "Corpus", "Images"):
        raise DataError(
            f"This takes a table, not {name}. `ptheta models` says what each model takes."
        )
    if name == "Parts" or hasattr(type(data), "__dask_graph__"):
        raise DataError(
            "This takes a table in memory, not one in parts. Give each part, or a sample."
        )
    if isinstance(data, str | PurePath):
        raise DataError(f"Expected a table, not a path. Use ptheta.read({str(data)!r}).")
    if scipy.sparse.issparse(data):
        raise DataError("This model does not take sparse data. Use X.toarray().")
    try:
        if isinstance(data, Mapping):
            return "pandas", pd.DataFrame(
                data, index=None if any(map(np.ndim, data.values())) else [0]
            )
        if isinstance(data, list) and data and isinstance(data[0], Mapping):
            return "pandas", pd.DataFrame(data)
        array = np.asarray(data)
    except ValueError as error:
        raise DataError("The rows or columns differ in length. Use None for a gap.") from error
    # NumPy turns every cell into text where any is.
    return "numpy", _matrix(np.array(data, dtype=object) if array.dtype.kind in "US" else array)


def _matrix(array: Array) -> Array:
    if array.dtype.kind == "c":
        raise DataError("Complex data not supported. Give real and imaginary parts as columns.")
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(float if array.dtype.kind in "biuf" else object), np.nan)
    if array.ndim == 1 and not array.size:
        return np.empty((0, 0))
    if array.ndim != 2:
        raise DataError(
            f"Expected a frame or a 2D array, got {array.ndim} dimensions. "
            "Reshape your data: array.reshape(-1, 1) is one column, array.reshape(1, -1) one row."
        )
    return np.asarray(array)
