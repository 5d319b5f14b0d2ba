"""Reading tables from files."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.atomic import STANDARD_STREAM, PathLike
from ptheta.core.errors import DataError, FileError, PthetaError, first_line
from ptheta.data import delimited
from ptheta.data.delimited import Sheet
from ptheta.data.formats import format_of
from ptheta.data.schema import match_name
from ptheta.data.storage import Name, from_objects
from ptheta.data.table import with_named_index
from ptheta.data.text import Spelling, find_spelling, is_text, plain_text, read_as

_DECIMAL_COMMAS = Spelling("number", ".,")
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(\.\d{3})+$"


@dataclass(frozen=True)
class Wishes:
    """Which columns of a text file stay text.

    Those that are `text`, or all if it is True. With `keeps_gap_words`, such columns also keep
    words like NA. With `keeps_spellings`, so do dates and amounts that typing would respell.
    """

    text: Collection[Name] | bool = ()
    keeps_gap_words: bool = False
    keeps_spellings: bool = False


def read(
    path: PathLike, *, encoding: str = "utf-8", text_columns: Collection[Name] | bool = ()
) -> Any:
    """A pandas frame from CSV, TSV, JSON Lines (also gzipped), Parquet or xlsx, or a .npy array.

    "-" is CSV on standard input. In CSV, TSV and xlsx, empty cells, `?`, `NA` and the like are
    gaps, and a column becomes numbers, dates or truth values if all its cells are. `text_columns`
    names those that stay text all the same; True keeps every column as it is written.
    """
    return read_as_wished(path, encoding, Wishes(text_columns))


def read_as_wished(path: PathLike, encoding: str, wishes: Wishes) -> Any:
    kind, is_gzipped = format_of(path)
    with explained(path, kind, encoding):
        if kind == "npy":
            return _array(path)
        if kind == "parquet":
            import pyarrow.parquet

            table = pyarrow.parquet.read_table(Path(path).resolve(strict=True))
            return frame_of_parquet(table)
        if kind == "xlsx":
            return _typed(Sheet(_sheet_columns(path)), path, wishes)
        text = _decoded(path, is_gzipped, encoding)
        if kind == "jsonl":
            return _records(text, path)
        return _typed(delimited.parse(text, path, "\t" if kind == "tsv" else ","), path, wishes)


def read_text(path: PathLike, encoding: str) -> str:
    with explained(path, "text", encoding):
        return _decoded(path, str(path).lower().endswith(".gz"), encoding)


def read_lines(path: PathLike, encoding: str) -> list[str]:
    return read_text(path, encoding).removesuffix("\n").split("\n")


@contextmanager
def explained(path: PathLike, kind: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except PthetaError:
        raise
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding} text. Save it as UTF-8, or give its encoding (--encoding)."
        ) from error
    except OSError as error:
        raise FileError(f"Cannot read {path}: {first_line(error)}.") from error
    except (ValueError, LookupError, EOFError, zlib.error, pa.ArrowException) as error:
        raise DataError(f"Cannot read {path} as {kind}: {first_line(error)}.") from error


def _array(path: PathLike) -> Any:
    with Path(path).open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    return array.reshape(-1, 1) if array.ndim < 2 and not array.dtype.names else array


def _records(text: str, path: PathLike) -> pd.DataFrame:
    """JSON has its own numbers and truth values, so only dates are found in its text."""
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError) as error:
            raise DataError(
                f"{path}, line {number} is not a JSON object. Put one on each line."
            ) from error
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        cells = from_objects(
            [None if (cell := record.get(name)) == "?" else cell for record in records], name
        )
        found = _spelt(cells, name, None) if is_text(cells.type) else None
        columns[name] = (
            found[0] if found and found[1].kind in ("iso", "time", "duration") else cells
        )
    return _to_frame(pa.table(columns))


def _decoded(path: PathLike, is_gzipped: bool, encoding: str) -> str:
    data = sys.stdin.buffer.read() if str(path) == STANDARD_STREAM else Path(path).read_bytes()
    return decoded(gzip.decompress(data) if is_gzipped else data, encoding)


def decoded(data: bytes, encoding: str) -> str:
    text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    if "\0" in text:
        raise UnicodeError
    return text.removeprefix("\ufeff")


def _sheet_columns(path: PathLike) -> list[pa.Array]:
    """The first worksheet that has any cells, as text."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with Path(path).open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
            sheets = (workbook.get_sheet_by_name(name).to_python() for name in workbook.sheet_names)
            cells = next(filter(None, sheets), [])
    except CalamineError as error:
        raise ValueError(error) from error
    if not cells:
        raise DataError(f"{path} is empty. It needs a header and at least one row.")
    rows = [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in cells
    ]
    return [
        pa.array(column, pa.string())
        for column in zip(*rows[delimited.find_header(rows) :], strict=True)
    ]


def _spelt(
    text: pa.Array, name: Name, numbers: Spelling | None
) -> tuple[pa.Array, Spelling] | None:
    try:
        return find_spelling(text, name, numbers)
    except DataError:
        return None  # It stays text. The schema reports it, unless its type is declared.


class Types(NamedTuple):
    """The spelling of each column that is not text; and those in which NA is a code, not a gap.

    With None for those, each column shows that itself.
    """

    spellings: dict[str, Spelling]
    coded: set[str] | None


def _kept_as_text(names: list[str], wishes: Wishes) -> set[str]:
    places = (
        range(len(names))
        if wishes.text is True
        else {match_name(name, names) for name in wishes.text or ()}
    )
    return {name for at, name in enumerate(names) if at in places}


def _values(
    written: dict[str, pa.Array], separator: str, path: PathLike, wishes: Wishes
) -> Iterator[tuple[str, pa.Array, Spelling]]:
    """The columns that are to be read as values."""
    kept, numbers = _kept_as_text(list(written), wishes), None
    wanted = [
        name for name in written if name not in kept or (wishes.text is True and separator == ";")
    ]
    columns = {name: delimited.cleaned(written[name]) for name in wanted}
    if separator == ";":
        numbers = _number_spelling(columns, path)
    for name, text in columns.items():
        if not (found := _spelt(text, name, numbers) if name not in kept or numbers else None):
            continue
        # Only the whole file tells 1.234 from 1,234, so such cells cannot travel as they are.
        if (
            found[1].pattern == ".,"
            if name in kept
            else not (wishes.keeps_spellings and found[1].is_personal)
        ):
            yield name, *found


def types_of(written: dict[str, pa.Array], separator: str, path: PathLike, wishes: Wishes) -> Types:
    """From some of a long file's rows."""
    spellings = {name: own for name, _, own in _values(written, separator, path, wishes)}
    return Types(
        spellings, {name for name, text in written.items() if delimited.has_two_letter_codes(text)}
    )


def frame_of_text(written: dict[str, pa.Array], types: Types, wishes: Wishes) -> pd.DataFrame:
    """Of some of a long file's rows."""
    values = {
        name: read_as(delimited.cleaned(written[name]), name, own)
        for name, own in types.spellings.items()
    }
    return _frame(written, values, wishes, types.coded)


def _typed(sheet: Sheet, path: PathLike, wishes: Wishes) -> pd.DataFrame:
    written = delimited.named(sheet, path)
    values = {name: own for name, own, _ in _values(written, sheet.separator, path, wishes)}
    return _frame(written, values, wishes, None)


def _frame(
    written: dict[str, pa.Array],
    values: dict[str, pa.Array],
    wishes: Wishes,
    coded: set[str] | None,
) -> pd.DataFrame:
    kept = _kept_as_text(list(written), wishes)

    def column(name: str) -> pa.Array:
        if name in values:
            return plain_text(values[name]) if name in kept else values[name]
        with_gap_words = not (name in kept and wishes.keeps_gap_words)
        return delimited.cleaned(
            written[name], with_gap_words, None if coded is None else name in coded
        )

    return _to_frame(pa.table({name: column(name) for name in written}))


def frame_of_parquet(table: pa.Table) -> pd.DataFrame:
    return with_named_index(_to_frame(table, dates_as_objects=True))


def _number_spelling(columns: dict[str, pa.Array], path: PathLike) -> Spelling | None:
    """Semicolons suggest decimal commas, under which 1.234 is a whole number."""
    doubt, has_decimal_points = None, False
    for name, text in columns.items():
        cells = text.drop_null()
        has_commas, dotted = (
            pc.any(pc.match_substring(cells, ",")).as_py(),
            cells.filter(pc.match_substring(cells, ".")),
        )
        if has_commas and not _DECIMAL_COMMAS.parse(cells).null_count:
            return _DECIMAL_COMMAS
        if len(dotted) and pc.all(pc.match_substring_regex(dotted, _MAYBE_THOUSANDS)).as_py():
            doubt = doubt or f"{path}, column {name!r}: the point in {dotted[0].as_py()!r}"
        elif len(dotted) and not Spelling("number", ".").parse(cells).null_count:
            has_decimal_points = True
    if doubt and not has_decimal_points:
        raise DataError(
            f"{doubt} could mark decimals or thousands. Save the file with commas between cells, "
            "or without thousands marks."
        )
    return None


def _to_frame(table: pa.Table, dates_as_objects: bool = False) -> pd.DataFrame:
    """Integers and truth values with gaps get pandas' nullable types, so that they stay
    what they are.
    """
    frame = table.to_pandas(date_as_object=dates_as_objects)
    for position, name in enumerate(table.column_names):
        column = table.column(position)
        if (
            column.null_count
            and name in frame
            and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type))
        ):
            frame[name] = pd.array(np.empty(0, column.type.to_pandas_dtype())).dtype.__from_arrow__(
                column
            )
    return frame
