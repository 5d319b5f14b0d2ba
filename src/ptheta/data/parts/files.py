"""Large CSV and Parquet files, and folders of them, as parts."""

import gzip
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, FileError, listed
from ptheta.data import delimited, reading
from ptheta.data.formats import DELIMITED, counting_order, format_of
from ptheta.data.parts.excerpt import excerpt
from ptheta.data.parts.parts import Parts, Place, through
from ptheta.data.reading import Wishes
from ptheta.data.sheet import refuse_totals
from ptheta.data.storage import Name, as_arrow

PART_CELLS = 2**21
PART_BYTES = 2**24
# Past these, a table is read in parts without being asked.
LARGE_CELLS = 2**24
LARGE_BYTES = 2**26

Placing = Callable[[Parts], Parts]

_LEAST_PART_ROWS = 1024
_MOST_LINES_IN_A_CELL = 1000
_TABLE_FILE = re.compile(r"\.(parquet|pq|[ct]sv(\.gz)?)$", re.I)

# Parts are mostly read in order, so a stream is left open where the next one starts.
_cursors: dict[tuple[Any, int], Iterator[Any]] = {}


def _nth(stream: Callable[[], Iterator[Any]], n: int, is_last: bool) -> Any:
    cursor = _cursors.pop((stream, n), None) or islice(stream(), n, None)
    if (item := next(cursor, None)) is None:
        raise DataError("The file has changed while it was being read.")
    _cursors.clear()
    if not is_last:
        _cursors[stream, n + 1] = cursor
    return item


def table_files(path: PathLike) -> list[Path]:
    """The file, or a folder's tables in order. Names that start with . or _ are not data."""
    if not (folder := Path(path)).is_dir():
        return [folder]
    found = (own.relative_to(folder) for own in folder.rglob("*") if own.is_file())
    names = [
        name
        for name in found
        if _TABLE_FILE.search(name.name) and not any(part[0] in "._" for part in name.parts)
    ]
    return [folder / name for name in sorted(names, key=lambda name: counting_order(str(name)))]


def is_large(path: PathLike) -> bool:
    """Whether it is a folder of tables, or one that is better not read whole."""
    if (file := Path(path)).is_dir():
        return bool(table_files(file))
    if not (file.is_file() and _TABLE_FILE.search(file.name)):
        return False
    kind, is_gzipped = format_of(file)
    if kind != "parquet":
        return file.stat().st_size * (1 + 3 * is_gzipped) > LARGE_BYTES
    with suppress(pa.ArrowException, OSError):
        facts = _parquet(file).metadata
        n_bytes = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        return facts.num_rows * facts.num_columns > LARGE_CELLS or n_bytes > 4 * LARGE_BYTES
    return False


def _parquet(path: Path) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)


@dataclass(frozen=True)
class _RowGroups:
    path: Path
    groups: tuple[int, ...]
    n_rows_a_part: int

    def __call__(self) -> Iterator[pa.Table]:
        with _parquet(self.path) as file:
            held = [file.schema_arrow.empty_table()]
            for batch in file.iter_batches(self.n_rows_a_part, self.groups, use_threads=False):
                # A batch may stop short at the end of a group.
                table = pa.concat_tables([*held, pa.Table.from_batches([batch])])
                if is_full := len(table) >= self.n_rows_a_part:
                    yield table[: self.n_rows_a_part]
                held = [table[self.n_rows_a_part * is_full :]]
            yield held[0]


def _parquet_pieces(path: Path) -> Iterator[tuple[Callable[[], Any], int]]:
    """Each piece with the rows before it. Small groups are joined, and large ones cut."""
    facts = _parquet(path).metadata
    groups = [facts.row_group(at) for at in range(facts.num_row_groups)]
    n_cells = max(
        facts.num_rows * facts.num_columns, sum(own.total_byte_size for own in groups) // 8, 1
    )
    size = max(PART_CELLS * facts.num_rows // n_cells, _LEAST_PART_ROWS)
    first = n_before = n_rows = 0
    for at, group in enumerate(groups):
        n_rows += group.num_rows
        if at + 1 == len(groups) or n_rows + groups[at + 1].num_rows > size:
            count = max(round(n_rows / size), 1)
            stream = _RowGroups(
                path.absolute(), tuple(range(first, at + 1)), max(-(-n_rows // count), 1)
            )
            for n in range(count):
                yield partial(_nth, stream, n, n + 1 == count), n_before + n * stream.n_rows_a_part
            first, n_before, n_rows = at + 1, n_before + n_rows, 0


def _open(path: Path) -> IO[bytes]:
    return gzip.open(path) if format_of(path)[1] else path.open("rb")  # type: ignore[return-value]


def _block(file: IO[bytes]) -> bytes:
    """Whole rows. A line break inside quotes ends none; a quote that never closes is a stray."""
    lines = [file.read(PART_BYTES) + file.readline()]
    n_quotes = lines[0].count(b'"')
    while n_quotes % 2 and len(lines) < _MOST_LINES_IN_A_CELL and (line := file.readline()):
        lines.append(line)
        n_quotes += line.count(b'"')
    return b"".join(lines)


@dataclass(frozen=True)
class _Blocks:
    path: Path
    start: int
    lengths: tuple[int, ...]

    def __call__(self) -> Iterator[bytes]:
        with _open(self.path) as file:
            file.seek(self.start)
            yield from map(file.read, self.lengths)


def _text_piece(
    load: Callable[[], bytes],
    encoding: str,
    heading: delimited.Heading,
    path: Path,
    is_first: bool,
    is_last: bool,
) -> pa.Table:
    with reading.explained(path, "csv", encoding):
        text = reading.decoded(load(), encoding) if is_first else load().decode(encoding)
        return heading.read(text, path, is_first, is_last)


def _text_pieces(
    path: Path, encoding: str, separators: list[str]
) -> list[tuple[Callable[[], Any], int]]:
    """As for Parquet. The file's separator is added to the list."""
    with _open(path) as file:
        # In UTF-16, a line's end cannot be told from its bytes alone.
        is_cut = "\n\n".encode(encoding).endswith(b"\n\n")
        block = _block(file) if is_cut else file.read()
        ending: list[bytes] = []
        is_tsv = format_of(path)[0] == "tsv"
        heading = delimited.Heading.of(reading.decoded(block, encoding), path, is_tsv)
        separators.append(separator := heading.dialect.separator)
        lengths, counts = [], [0]
        while block:
            lengths.append(len(block))
            counts.append(counts[-1] + block.count(b"\n") - heading.n_lines * (len(lengths) == 1))
            # A few rows alone do not show how the file ends.
            ending = [*ending[-1:], block] if len(block) < PART_BYTES / 2 else [block]
            block = _block(file)
    together, pieces = _Blocks(path.absolute(), 0, tuple(lengths)), []
    for n, length in enumerate(lengths):
        alone, is_last = (
            _Blocks(path.absolute(), sum(lengths[:n]), (length,)),
            n + 1 == len(lengths),
        )
        load = partial(_nth, *((together, n, is_last) if format_of(path)[1] else (alone, 0, True)))
        pieces.append(partial(_text_piece, load, encoding, heading, path, n == 0, is_last))
    places = [Place(str(path), count) for count in counts[:-1]]
    load = partial(b"".join, ending)
    end = partial(_text_piece, load, encoding, heading, path, len(ending) == len(pieces), True)
    refuse_totals(
        _cells(through((), 0, places[-len(ending)], end)),
        lambda: Parts(pieces, places).map(_cells),
        separator,
        path,
    )
    return list(zip(pieces, counts, strict=False))


def _cells(table: pa.Table) -> list[pa.Array]:
    return [column.combine_chunks() for column in table.columns]


def _folder_columns(path: PathLike, file: Path) -> dict[str, str | None]:
    """Folders named column=value hold that column for their files."""
    folders = file.relative_to(path).parts[:-1] if file != Path(path) else ()
    pairs = [unquote(folder).split("=", 1) for folder in folders if "=" in folder]
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _widened(load: Callable[[], pa.Table], more: dict[str, pa.Scalar], path: Path) -> pa.Table:
    with reading.explained(path, "parquet", "utf-8"):
        table = load()
    for name, value in more.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def _in_order(names: list[str], table: pa.Table) -> pa.Table:
    if set(table.column_names) != set(names):
        odd = sorted(set(table.column_names) ^ set(names))
        raise DataError(f"The files differ in their columns: {listed(odd)} are not in all of them.")
    return table.select(names)


def stay(parts: Parts) -> Parts:
    return parts


def scan(
    path: PathLike, *, encoding: str = "utf-8", text_columns: Collection[Name] | bool = ()
) -> Parts:
    """What `read` gives, in parts that are read when they are needed: for a CSV or Parquet file of
    any length, or a folder of them.
    """
    return scan_as_wished(path, encoding, Wishes(text_columns))


def scan_as_wished(
    path: PathLike,
    encoding: str,
    wishes: Wishes,
    placed: Placing = stay,
) -> Parts:
    """Frames. `placed` may hand the reading to a cluster."""
    if not (files := table_files(path)):
        raise FileError(f"{path} holds no CSV or Parquet files.")
    kinds = {"csv" if format_of(file)[0] in DELIMITED else format_of(file)[0] for file in files}
    if len(kinds) > 1:
        raise DataError(f"{path} holds both CSV and Parquet files. Keep one kind in it.")
    if kinds - {"csv", "parquet"} or str(path) == "-":
        whole = reading.read_as_wished(path, encoding, wishes)
        return placed(Parts([partial(_itself, whole)], [None]))
    pieces, places, is_text = [], [], kinds == {"csv"}
    separators: list[str] = []
    folder = str(Path(path).absolute()) if Path(path).is_dir() else ""
    beside = [_folder_columns(path, file) for file in files]
    texts = {
        name
        for own in beside
        for name, value in own.items()
        if not re.fullmatch(r"0|-?[1-9]\d{0,14}", value or "0")
    }
    for file, own in zip(files, beside, strict=True):
        more = {
            name: pa.scalar(value, pa.string()).cast(
                pa.string() if is_text or name in texts else pa.int64()
            )
            for name, value in own.items()
        }
        with reading.explained(file, min(kinds), encoding):
            for piece, n_before in (
                _text_pieces(file, encoding, separators) if is_text else _parquet_pieces(file)
            ):
                pieces.append(partial(_widened, piece, more, file))
                places.append(Place(str(file), n_before, folder))
    if not pieces:
        raise DataError(f"{path} has no rows.")
    parts = Parts(pieces, places)
    parts = placed(
        parts.map(partial(_in_order, next(iter(parts)).column_names)) if len(files) > 1 else parts
    )
    if not is_text:
        return parts.map(reading.frame_of_parquet)
    separator = separators[0]
    # A column's type is settled for the whole file: its first part may hold no date past the 12th.
    if wishes.text is True and separator != ";":
        return parts.map(partial(_typed, reading.Types({}, None), wishes))
    sample = excerpt(parts)[0]
    written = {
        str(name): as_arrow(sample.column(at)).cast(pa.string())
        for at, name in enumerate(sample.names)
    }
    return parts.map(partial(_typed, reading.types_of(written, separator, path, wishes), wishes))


def _itself(value: Any) -> Any:
    return value


def _typed(types: reading.Types, wishes: Wishes, table: pa.Table) -> Any:
    written = dict(zip(table.column_names, _cells(table), strict=True))
    return reading.frame_of_text(written, types, wishes)
