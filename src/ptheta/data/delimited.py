"""CSV and TSV as columns of text. CleverCSV chooses the separator, and Arrow parses."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ptheta.core.errors import DataError, first_line
from ptheta.core.progress import muted
from ptheta.core.threads import map_items
from ptheta.data.escaping import escaped
from ptheta.data.inference import MOST_COLUMNS
from ptheta.data.sheet import PROBE_ROWS, Sheet, find_header, find_names, has_cells, may_be_data

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_SAMPLE_CHARACTERS = 2**14
_PROBE_CHARACTERS = 2**17
_BYTES_FOR_THREADS = 2**22
_BLOCK_BYTES = 2**26
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_QUOTED = r'"(?:[^"]++|"")*+"'


def header_line(names: Sequence[str], separator: str) -> bytes:
    cells = escaped(pa.array(names, pa.string()))
    if may_be_data(names := cells.to_pylist()):
        # Quotes show that these numbers are names.
        doubled = (name.replace('"', '""') for name in names)
        return separator.join(f'"{name}"' for name in doubled).encode() + b"\n"
    return separator.join(quoted(cells).to_pylist()).encode() + b"\n"


def quoted(text: pa.Array) -> pa.Array:
    """Only the cells that must be."""
    special = pc.match_substring_regex(text, f'["\r\n\ufeff{_SEPARATORS}{_NO_SEPARATOR}]')
    if not special.true_count:
        return text
    doubled = pc.replace_substring(text, '"', '""')
    return pc.if_else(special, pc.binary_join_element_wise('"', doubled, '"', ""), text)


def lines(cells: Sequence[pa.Array], separator: str) -> pa.Buffer:
    """Columns that are `quoted` already, as a file's bytes."""
    rows = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    # Quotes show that a row of gaps is a row, and not what a spreadsheet left behind.
    bare = separator * (len(cells) - 1)
    if (is_bare := pc.equal(rows, bare)).true_count:
        rows = pc.if_else(is_bare, f'""{bare}', rows)
    rows = pc.binary_join_element_wise(rows, "", "\n")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "")[0].as_buffer()


def _probe(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and where each starts."""
    rows: list[list[str]] = []
    starts, end = [0], 0

    def feed() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(text):
            end = line.end()
            yield line[0]

    reader = csv.reader(feed(), delimiter=separator, skipinitialspace=True)
    # If a cell is too long for this reader, the rows before it will do.
    with suppress(csv.Error):
        for row in itertools.islice(reader, PROBE_ROWS):
            rows.append(row)
            starts.append(end)
            if end > _PROBE_CHARACTERS and len(rows) > 2:
                break
    return rows or [[""]], starts


def _separator(text: str, path: object, is_tsv: bool) -> str:
    sample = text[:_SAMPLE_CHARACTERS].replace("\0", "")
    present = [mark for mark in _SEPARATORS if mark in sample]
    if is_tsv and "\t" in present:
        return "\t"
    if len(present) < 2:
        return present[0] if present else _NO_SEPARATOR
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    dialects = {mark: SimpleDialect(mark, '"', "") for mark in present}
    scores = ConsistencyDetector().compute_consistency_scores(sample, list(dialects.values()))
    best = max(present, key=lambda mark: scores[dialects[mark]].Q or 0)
    even = [mark for mark in present if _splits_evenly(text, mark)]
    if best not in even and len(even) == 1 and best not in sample.lstrip().partition("\n")[0]:
        return even[0]
    # Names such as "Size, m" above decimal commas split as evenly as the true columns do.
    if best == "," and (others := [mark for mark in even if mark != ","]):
        raise DataError(
            f"Both ',' and {others[0]!r} could separate the cells of {path}. Take the one "
            "that does not out of the header, or put the cells in quotes."
        )
    return best


def _splits_evenly(text: str, separator: str) -> bool:
    rows = [row for row in _probe(text, separator)[0] if row]
    is_even = len(rows) > 1 and len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return is_even and not any('"' in cell for cell in rows[0])


class Dialect(NamedTuple):
    """`start` is where the header is in the text. With `has_returns`, lines end in CR or CRLF."""

    separator: str
    start: int
    width: int
    has_returns: bool

    @classmethod
    def of(cls, text: str, path: object, is_tsv: bool) -> "Dialect":
        if not text or text.isspace():
            raise DataError(f"{path} is empty. It needs a header and at least one row.")
        separator = _separator(text, path, is_tsv)
        rows, starts = _probe(text, separator)
        if (width := max(map(len, rows))) > MOST_COLUMNS:
            raise DataError(
                f"{path} has a row of {width:,} cells, and a table may have {MOST_COLUMNS:,} "
                "columns. Put each example on its own line."
            )
        if _is_one_column(rows, separator):
            separator, width = _NO_SEPARATOR, 1
            header = next((at for at, row in enumerate(rows) if any(row)), 0)
        else:
            width = len(rows[header := find_header(rows, path)]) or 1
        end = starts[min(header + 1, len(starts) - 1)]
        return cls(separator, starts[header], width, "\r" in text[max(end - 2, 0) : end])

    def read(self, text: str, path: object, is_last: bool = True) -> Sheet:
        """The text is from the header down."""
        if self.has_returns:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if is_last:
            text = _without_blank_foot(text, self.separator)
        if '"' in text and f'{self.separator} "' in text:
            text = _without_spaces_before_quotes(text, self.separator)
        columns = _columns(text, self.separator, self.width, path)
        if (columns[-1][-1].as_py() or "").endswith("\n") and text.count('"') % 2:
            raise DataError(
                f"{path}, row {len(columns[0]) - 1}: a quote is never closed. Close or remove it."
            )
        return Sheet(columns, self.separator, text.startswith('"'))


def _is_one_column(rows: list[list[str]], separator: str) -> bool:
    """Whether the separator only occurs inside cells, as a decimal comma does."""
    if len(next(filter(any, rows), [])) > 1:
        return False
    with muted():
        widths = [len(row) for row in rows[find_header(rows, "") :] if any(row)]
    is_seldom = sum(width > 1 for width in widths) <= max(len(widths) / 2, 1)
    return is_seldom or (separator == "," and widths[0] == 1 and max(widths) == 2)


def _without_blank_foot(text: str, separator: str) -> str:
    """Spreadsheets save rows of bare separators below a table. The text ends in a line break."""
    if text.endswith("\n") and text[-2:-1] not in f"\r\n {separator}":
        return text
    line = _LINE.match(text, len(text.rstrip(f"\r\n {separator}")))
    return text[: line.end() if line else None].rstrip("\r\n") + "\n"


def _without_spaces_before_quotes(text: str, separator: str) -> str:
    return re.sub(
        rf"({re.escape(separator)}) *({_QUOTED})|^{_QUOTED}",
        lambda found: found[1] + found[2] if found[1] else found[0],
        text,
        flags=re.M,
    )


def _columns(text: str, separator: str, width: int, path: object) -> list[pa.Array]:
    """Empty cells are null."""
    names, ragged = [str(position) for position in range(width)], []
    # Arrow's threads may let go of the bytes as Python exits, so they must be Arrow's own.
    data = pa.scalar(text, pa.large_string()).as_buffer()

    def parsed(handler: Callable[[Any], str] | None, **options: Any) -> pa.Table:
        return pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(column_names=names, **options),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values='"' in text,
                ignore_empty_lines=width > 1,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def note_ragged(row: pyarrow.csv.InvalidRow) -> str:
        ragged.extend([row] if row.text.strip(f" \t{separator}") else [])
        return "error" if ragged else "skip"

    if len(data) > _BYTES_FOR_THREADS:
        # On threads Arrow does not number its rows, so an odd one is looked at below.
        with suppress(pa.ArrowInvalid):
            return map_items(pa.ChunkedArray.combine_chunks, parsed(None).columns)
    try:
        table = parsed(note_ragged, use_threads=False, block_size=_BLOCK_BYTES)
    except pa.ArrowInvalid as error:
        if not ragged:
            raise DataError(f"Cannot read {path}: {first_line(error)}.") from error
        row = ragged[0]
        raise DataError(
            f"{path}, row {row.number - 1}: {row.actual_columns} cells under a header of {width}, "
            f"in {row.text[:60]!r}. Check its separators and quotes, and remove titles and notes."
        ) from error
    if not table.num_rows:
        raise DataError(f"{path} is empty. It needs a header and at least one row.")
    return [column.combine_chunks() for column in table.columns]


def parse(text: str, path: object, is_tsv: bool) -> Sheet:
    dialect = Dialect.of(text, path, is_tsv)
    return dialect.read(text[dialect.start :], path)


class Heading(NamedTuple):
    """What the start of a long file says about all its blocks."""

    dialect: Dialect
    positions: dict[str, int]
    has_header: bool
    n_lines: int

    @classmethod
    def of(cls, text: str, path: object, is_tsv: bool) -> "Heading":
        dialect = Dialect.of(text, path, is_tsv)
        positions, has_header = find_names(dialect.read(text[dialect.start :], path), path)
        return cls(dialect, positions, has_header, text.count("\n", 0, dialect.start) + has_header)

    def read(self, text: str, path: object, is_first: bool, is_last: bool) -> pa.Table:
        separator, start, width, _ = self.dialect
        text = text[start:] if is_first else f"{separator.join('x' * width)}\n{text}"
        sheet = self.dialect.read(text, path, is_last)
        columns = [own[self.has_header or not is_first :] for own in sheet.columns]
        for at in set(range(width)) - set(self.positions.values()):
            if has_cells(columns[at]):
                raise DataError(f"Column {at + 1} of {path} has cells but no name. Name it.")
        return pa.table({name: columns[at] for name, at in self.positions.items()})
