"""Writing tables to files."""

import gzip
import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, starmap
from typing import Any

import numpy as np
import pyarrow as pa

from ptheta.core.arrays import Array
from ptheta.core.atomic import PathLike, check_writable, refuse_inside, replacing
from ptheta.core.errors import DataError, FileError, first_line
from ptheta.core.progress import task
from ptheta.core.threads import map_items, row_slices
from ptheta.data import delimited
from ptheta.data.escaping import escaped
from ptheta.data.formats import format_of
from ptheta.data.parts.on_dask import is_in_parts, parts_of
from ptheta.data.parts.parts import Spool
from ptheta.data.storage import as_arrow
from ptheta.data.table import Table, with_named_index
from ptheta.data.text import is_text, plain_text

_ROWS_AT_ONCE = 50_000
_FEW_ROWS = 2000


def check_output(path: PathLike) -> str:
    """Fail before long work if a table could not be written there. Returns the format."""
    kind = format_of(path)[0]
    if kind == "xlsx":
        raise FileError(
            f"Cannot write {path}: workbooks are read, not written. Use .csv or .parquet."
        )
    check_writable(path)
    return kind


def write(data: Any, path: PathLike) -> None:
    """Write a table as CSV, TSV, JSON Lines (also gzipped), Parquet or .npy, by the path's ending.

    "-" is CSV on standard output. A file that is already there is replaced whole or not at all.
    A table in parts is written part by part, and `Images` as by their `save`.
    """
    if type(data).__name__ == "Images":
        data.save(path)
    else:
        write_table(data, path, marks_gap_words=True)


def write_table(data: Any, path: PathLike, marks_gap_words: bool) -> None:
    kind, parts = check_output(path), parts_of(data) if is_in_parts(data) else None
    refuse_inside(path, *{place.folder for place in (parts.places if parts else ()) if place})
    sources = [data] if parts is None else [parts.collect()] if kind == "npy" else parts
    tables = (_writable(source, path) for source in sources)
    opener = gzip.open if format_of(path)[1] else open
    with replacing(path) as draft, opener(draft, "wb") as file:
        if kind == "npy":
            np.save(file, _matrix(*next(tables)))
        elif kind == "parquet":
            _write_parquet(tables, file, path)
        else:
            with task("Writing", None if parts else Table.of(data).n_rows) as advance:
                for number, (table, columns) in enumerate(tables):
                    names, cells = list(map(str, table.names)), list(map(as_arrow, columns))
                    blocks = _text_blocks(kind, names, cells, marks_gap_words)
                    for n_rows, block in islice(blocks, number > 0 and kind != "jsonl", None):
                        file.write(block)
                        advance(n_rows)


def _writable(data: Any, path: PathLike) -> tuple[Table, list[Any]]:
    if not (table := Table.of(with_named_index(data))).names:
        raise DataError(f"Cannot write {path}: the table has no columns.")
    return table, [table.column(position) for position in range(len(table.names))]


def _write_parquet(tables: Iterator[tuple[Table, list[Any]]], file: Any, path: PathLike) -> None:
    """Parts may differ in their types, as when the first has only whole numbers, or only gaps. So
    several are set aside until the types that hold them all are known.
    """
    import pyarrow.parquet

    def converted(table: Table, columns: list[Any]) -> pa.Table:
        arrays = [raw if isinstance(raw, pa.DictionaryArray) else as_arrow(raw) for raw in columns]
        return pa.table(arrays, names=list(map(str, table.names)))

    spool, schemas = Spool(), []
    pieces: list[Callable[[], pa.Table]] = []
    for own in starmap(converted, tables):
        is_blank = [column.null_count == len(column) for column in own.columns]
        fields = zip(own.schema, is_blank, strict=True)
        schemas.append(
            pa.schema(field.with_type(pa.null()) if blank else field for field, blank in fields)
        )
        pieces.append(spool.add(own) if pieces else partial(own.slice, 0))
    try:
        fields = zip(
            pa.unify_schemas(schemas, promote_options="permissive"), pieces[0]().schema, strict=True
        )
        schema = pa.schema(first if field.type == pa.null() else field for field, first in fields)
        # Looking for repeats among floats takes half the time, and seldom finds any.
        coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
        with pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=coded) as writer:
            for piece in pieces:
                writer.write_table(piece().cast(schema))
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise DataError(f"Cannot write {path}: {first_line(error)}. Write CSV instead.") from error


def write_lines(lines: list[str], path: PathLike) -> None:
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    with replacing(path) as draft, opener(draft, "wb") as file:
        file.write("".join(line + "\n" for line in lines).encode())


def _matrix(table: Table, columns: list[Any]) -> Array:
    if table.is_numeric_array:
        return table.source
    vectors = [as_arrow(raw).to_numpy(zero_copy_only=False) for raw in columns]
    for name, vector in zip(table.names, vectors, strict=True):
        if vector.dtype.kind not in "biuf":
            raise DataError(
                f"A .npy file holds only numbers, and column {name!r} has more. Use "
                ".csv or .parquet."
            )
    return np.column_stack(vectors)


def _text_blocks(
    kind: str, names: list[str], columns: list[pa.Array], marks_gap_words: bool
) -> Iterator[tuple[int, bytes | pa.Buffer]]:
    separator = "\t" if kind == "tsv" else ","

    def spelt(column: pa.Array) -> pa.Array:
        if kind == "jsonl":
            return plain_text(column) if pa.types.is_temporal(column.type) else column
        text = plain_text(column)
        return delimited.quoted(escaped(text, marks_gap_words)) if is_text(column.type) else text

    cells = map_items(spelt, columns, None if len(columns[0]) > _FEW_ROWS else 1)
    if kind != "jsonl":
        yield 0, delimited.header_line(names, separator)
    for rows in row_slices(len(columns[0]), _ROWS_AT_ONCE):
        block = [column[rows] for column in cells]
        if kind == "jsonl":
            records = pa.table(block, names=names).to_pylist()
            lines = (json.dumps(own, ensure_ascii=False, default=float) + "\n" for own in records)
            yield len(records), "".join(lines).encode()
        else:
            yield len(block[0]), delimited.lines(block, separator)
