"""Reading tables from files."""

import gzip
import json
import re
import sys
import zlib
from collections.abc import Callable, Collection, Iterator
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
from ptheta.core.progress import tell
from ptheta.core.threads import map_items
from ptheta.data import delimited
from ptheta.data.escaping import cleaned, has_two_letter_codes
from ptheta.data.formats import format_of
from ptheta.data.schema import match_name
from ptheta.data.sheet import Sheet, find_header, named
from ptheta.data.storage import Name, from_objects
from ptheta.data.table import with_named_index
from ptheta.data.text import (
    DECIMAL_COMMAS,
    PLAIN,
    Spelling,
    find_spelling,
    is_text,
    plain_numbers,
    plain_text,
    read_as,
    spread,
)

# Shorter columns are not worth a thread.
_ROWS_FOR_THREADS = 10_000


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
        return _typed(delimited.parse(text, path, kind == "tsv"), path, wishes)


def read_text(path: PathLike, encoding: str) -> str:
    with explained(path, "text", encoding):
        text = _decoded(path, str(path).lower().endswith(".gz"), encoding)
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
    except MemoryError as error:
        raise DataError(f"{path} does not fit in memory. `scan` reads in parts.") from error
    except (
        ValueError,
        LookupError,
        EOFError,
        OverflowError,
        RecursionError,
        zlib.error,
        pa.ArrowException,
    ) as error:
        raise DataError(f"Cannot read {path} as {kind}: {first_line(error)}.") from error


def _array(path: PathLike) -> Any:
    with Path(path).open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    return array.reshape(-1, 1) if array.ndim < 2 and not array.dtype.names else array


def _records(text: str, path: PathLike) -> pd.DataFrame:
    """JSON has its own numbers and truth values, so only dates are found in its text."""
    records = []
    for number, line in enumerate(re.split("\r\n?|\n", text), 1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError, RecursionError) as error:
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
    text = data.decode(encoding)
    # UTF-16 with no byte-order mark can pass for UTF-8.
    if "\0" in text[:100].partition("\n")[0]:
        raise UnicodeError
    return text.removeprefix("\ufeff")


def _sheet_columns(path: PathLike) -> list[pa.Array]:
    """Of the first visible worksheet that holds a table, as text. Others may hold notes."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with Path(path).open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
            sheets = [
                workbook.get_sheet_by_name(own.name, load_merged_cells=False)
                for own in workbook.sheets_metadata
                if own.visible == SheetVisibleEnum.Visible
            ]
    except CalamineError as error:
        raise ValueError(error) from error
    if not (sheets := [own for own in sheets if own.height]):
        raise DataError(f"{path} is empty. It needs a header and at least one row.")
    sheet = next((own for own in sheets if own.height > 1 and own.width > 1), sheets[0])
    if len(sheets) > 1:
        tell(f"{path} has {len(sheets)} sheets. Only {sheet.name!r} is read.")
    rows = [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in sheet.to_python()
    ]
    while len(rows) > 1 and not any(rows[-1]):
        rows.pop()
    columns = zip(*rows[find_header(rows, path) :], strict=True)
    return [pa.array(column, pa.string()) for column in columns]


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


def _each(work: Callable[[str], Any], columns: dict[str, pa.Array]) -> dict[str, Any]:
    """`work(name)` by name."""
    is_long = any(len(cells) > _ROWS_FOR_THREADS for cells in columns.values())
    return dict(zip(columns, map_items(work, list(columns), None if is_long else 1), strict=True))


def _columns(
    written: dict[str, pa.Array], separator: str, path: PathLike, wishes: Wishes
) -> dict[str, tuple[pa.Array, Spelling | None]]:
    """Each column's cells, with their spelling if they were read as values."""
    kept = _kept_as_text(list(written), wishes)
    marks = _number_spelling(
        {name: own for name, own in written.items() if name not in kept or wishes.text is True},
        separator,
        path,
    )
    is_respelt = marks and wishes.text is True

    def column(name: str) -> tuple[pa.Array, Spelling | None]:
        if name in kept:
            # Only the whole file tells 1.234 from 1,234, so such cells cannot travel as they are.
            found = _spelt(cleaned(written[name]), name, marks) if is_respelt else None
            if found and found[1].pattern == ".,":
                return plain_text(found[0]), found[1]
            return cleaned(written[name], not wishes.keeps_gap_words), None
        if (numbers := plain_numbers(written[name], marks or PLAIN)) is not None:
            return numbers, marks or PLAIN
        found = _spelt(text := cleaned(written[name]), name, marks)
        is_read = found and not (wishes.keeps_spellings and found[1].is_personal)
        return found if found and is_read else (text, None)

    return _each(column, written)


def _typed(sheet: Sheet, path: PathLike, wishes: Wishes) -> pd.DataFrame:
    columns = _columns(named(sheet, path), sheet.separator, path, wishes)
    return _to_frame(pa.table({name: cells for name, (cells, _) in columns.items()}))


def types_of(written: dict[str, pa.Array], separator: str, path: PathLike, wishes: Wishes) -> Types:
    """From some of a long file's rows."""
    columns = _columns(written, separator, path, wishes)
    return Types(
        {name: spelling for name, (_, spelling) in columns.items() if spelling},
        {name for name, text in written.items() if has_two_letter_codes(text)},
    )


def frame_of_text(written: dict[str, pa.Array], types: Types, wishes: Wishes) -> pd.DataFrame:
    """Of some of a long file's rows."""
    kept = _kept_as_text(list(written), wishes)

    def column(name: str) -> pa.Array:
        spelling = types.spellings.get(name)
        if (numbers := plain_numbers(written[name], spelling)) is not None:
            return numbers
        if spelling:
            values = read_as(cleaned(written[name]), name, spelling)
            return plain_text(values) if name in kept else values
        with_gap_words = not (name in kept and wishes.keeps_gap_words)
        has_codes = None if types.coded is None else name in types.coded
        return cleaned(written[name], with_gap_words, has_codes)

    return _to_frame(pa.table(_each(column, written)))


def frame_of_parquet(table: pa.Table) -> pd.DataFrame:
    return with_named_index(_to_frame(table, dates_as_objects=True))


def _number_spelling(
    written: dict[str, pa.Array], separator: str, path: PathLike
) -> Spelling | None:
    """Semicolons suggest decimal commas, under which 1.234 is a whole number."""
    if separator == "," or len(written) < 2:
        return None
    commas = _each(lambda name: _mark_reading(written[name], ","), written).values()
    if separator != ";" and "decimal" not in commas:
        return None
    points = _each(lambda name: _mark_reading(written[name], "."), written)
    if "decimal" not in points.values() and separator == ";" and any(commas):
        return DECIMAL_COMMAS
    doubtful = [name for name, own in points.items() if own == "either"]
    if doubtful and (
        "decimal" not in points.values() or (separator == ";" and "decimal" in commas)
    ):
        cells = written[doubtful[0]]
        cell = cells.filter(pc.match_substring(cells, "."))[0].as_py()
        raise DataError(
            f"{path}, column {doubtful[0]!r}: the point in {cell!r} could mark decimals or "
            "thousands. Save the file with commas between cells, or without thousands marks."
        )
    return None


def _mark_reading(text: pa.Array, mark: str) -> str | None:
    """ "decimal" if the mark must be that in a column of numbers; "either" if it need not."""
    if not (has_mark := pc.match_substring(text, mark)).true_count:
        return None
    decimal, thousands = ((".,",), ",.") if mark == "," else ((".", ",."), ".,")
    # A few cells settle most columns.
    for some in pa.concat_arrays([spread(text, 100), spread(text.filter(has_mark), 100)]), text:
        cells = pc.utf8_trim(cleaned(some).drop_null(), " $€£¥%")
        if all(Spelling("number", own).parse(cells).null_count for own in decimal):
            return None
        if Spelling("number", thousands).parse(cells).null_count:
            return "decimal"
    return "either"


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
