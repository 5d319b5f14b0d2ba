"""CSV and TSV, and the rows of a worksheet, as columns of text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ptheta.core.errors import DataError, first_line
from ptheta.core.progress import tell
from ptheta.data.text import GAP_WORDS

_SEPARATORS = ",;\t|"
_PROBE_CHARACTERS = 2**21
_PROBE_ROWS = 200
_NUMBER = r"^[+-]?[\d.,]*([eE][+-]?\d+)? ?[%$€£¥]?$"
# What would not come back as it is: a spreadsheet formula, a word for a gap, or outer spaces.
_FRAGILE = rf"^'*([=@+\-\s].*|.*\s|{'|'.join(map(re.escape, GAP_WORDS[1:]))})$"


def escaped(text: pa.Array, with_gap_words: bool = True) -> pa.Array:
    """Text with an apostrophe, the spreadsheets' mark for text, before each cell that needs one."""
    is_safe = _matches(text, _NUMBER)
    if not with_gap_words:
        is_safe = pc.or_(is_safe, pc.is_in(text, pa.array(GAP_WORDS)))
    elif has_two_letter_codes(text):
        is_safe = pc.or_(is_safe, pc.equal(text, "NA"))
    return pc.if_else(
        pc.and_not(_matches(text, _FRAGILE), is_safe),
        pc.binary_join_element_wise("'", text, ""),
        text,
    )


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"(?s){pattern}")


def has_two_letter_codes(text: pa.Array) -> bool:
    """Among those, NA is Namibia or North America."""
    if not pc.any(pc.equal(text, "NA")).as_py():
        return False
    others = text.filter(pc.invert(pc.is_in(text, pa.array(GAP_WORDS)))).drop_null().unique()
    return len(others) > 2 and pc.all(_matches(others, "^[A-Z]{2}$")).as_py()


def cleaned(text: pa.Array, with_gap_words: bool = True, has_codes: bool | None = None) -> pa.Array:
    """Cells as they were meant: trimmed, without `escaped`'s marks, and null for gaps."""
    trimmed = pc.utf8_trim_whitespace(text)
    is_gap = pc.is_in(trimmed, pa.array(GAP_WORDS if with_gap_words else [""]))
    if has_two_letter_codes(trimmed) if has_codes is None else has_codes:
        is_gap = pc.and_(is_gap, pc.not_equal(trimmed, "NA"))
    cells = pc.if_else(is_gap, None, trimmed)
    is_marked = pc.starts_with(text, "'")
    if not pc.any(is_marked).as_py():
        return cells
    rest = pc.utf8_slice_codeunits(text, 1)
    needs_mark = pc.and_not(_matches(rest, _FRAGILE), _matches(rest, _NUMBER))
    return pc.if_else(pc.and_(is_marked, needs_mark), rest, cells)


def header_line(names: Sequence[str], separator: str) -> bytes:
    if _is_data(names):
        # Quotes show that these numbers are names.
        return separator.join(f'"{name}"' for name in names).encode() + b"\n"
    return lines([escaped(pa.array([name])) for name in names], separator)


def lines(columns: Sequence[pa.Array], separator: str) -> bytes:
    """Rows of text cells as a file's bytes, quoted only where they must be."""
    cells = []
    for text in columns:
        special = pc.match_substring_regex(text, '["\r\n,;|\t]')
        if pc.any(special).as_py():
            text = pc.if_else(
                special,
                pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', ""),
                text,
            )
        cells.append(text.fill_null('""' if len(columns) == 1 else ""))
    rows = pc.binary_join_element_wise(*cells, separator).to_pylist()
    return "\n".join([*rows, ""]).encode()


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The index of the first row that is neither blank nor a title."""
    filled = [[bool(cell.strip()) for cell in row] for row in rows[:_PROBE_ROWS]]
    widest = max(map(sum, filled), default=0)
    for index, row in enumerate(filled):
        stands_apart = index + 1 < len(filled) and not any(filled[index + 1])
        is_title = (stands_apart and sum(row) <= widest / 2) or (sum(row) == 1 < widest and row[0])
        # A row straight above numbers is their header, however few names it has.
        tops_numbers = index + 1 < len(filled) and not stands_apart and _is_data(rows[index + 1])
        if any(row) and (tops_numbers or not is_title):
            return index
    return 0


def _is_data(cells: Sequence[str]) -> bool:
    """Whether a first row is numbers. Rising whole ones, such as years or 0, 1, 2, are names."""
    if not all(re.match(_NUMBER, cell.strip()) and re.search(r"\d", cell) for cell in cells):
        return False
    whole = [int(cell) for cell in cells if cell.strip().isdigit()]
    if len(whole) < len(cells):
        return True
    steps = {later - earlier for earlier, later in itertools.pairwise(whole)}
    is_series = whole[0] == 0 or 1800 <= whole[0] <= 2200 or (len(whole) > 3 and len(steps) == 1)
    return not (is_series and min(steps, default=1) > 0)


def _probe(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(
        io.StringIO(text[:_PROBE_CHARACTERS]), delimiter=separator, skipinitialspace=True
    )
    rows: list[list[str]] = []
    try:
        rows.extend(itertools.islice(reader, _PROBE_ROWS))
    except csv.Error:
        return rows or [[""]]  # A cell too long for this reader; the rows before it will do.
    return rows


def _layout(text: str, preferred: str) -> tuple[str, int, int]:
    """The separator that splits the most rows like the header, the header's index and its width."""
    best = (0.0, preferred, 0, 1)
    for separator in preferred + _SEPARATORS:
        rows = _probe(text, separator)
        header = find_header(rows)
        widths = Counter(len(row) for row in rows[header:] if row)
        width, n_skipped = len(rows[header]), sum(map(any, rows[:header]))
        merit = widths[width] / (widths.total() + n_skipped) * (width > 1)
        if merit > best[0]:
            best = (merit, separator, header, width)
    if best[0]:
        return best[1:]
    return (
        "\x1f",
        next(index for index, line in enumerate(text.split("\n", _PROBE_ROWS)) if line.strip()),
        1,
    )


class Sheet(NamedTuple):
    """Columns of text from the header down."""

    columns: list[pa.Array]
    separator: str = ""
    is_header_quoted: bool = False
    n_lines_above: int = 0


def parse(text: str, path: object, preferred: str) -> Sheet:
    """Newlines are already "\\n"."""
    if not text.strip():
        raise DataError(f"{path} is empty. It needs a header and at least one row.")
    return _sheet(text, path, *_layout(text, preferred))


def _sheet(text: str, path: object, separator: str, header: int, width: int) -> Sheet:
    ragged = []

    def note_ragged(row: pyarrow.csv.InvalidRow) -> str:
        ragged.extend([row] if row.text.strip() else [])
        return "error" if ragged else "skip"

    names = [str(position) for position in range(width)]
    *titles, body = text.split("\n", header)
    body = body.rstrip("\n") + "\n"
    if any(title.strip(separator + " ") for title in titles):
        tell(f"{path}: the header is taken to be line {header + 1}, and what is above it a title.")
    if f'{separator} "' in body:
        body = _without_spaces_before_quotes(body, separator)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**26),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=width > 1,
                invalid_row_handler=note_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise DataError(f"Cannot read {path}: {first_line(error)}.") from error
        raise DataError(
            f"{path}, row {ragged[0].number - 1}: {ragged[0].actual_columns} cells "
            "under a header of "
            f"{width}, in {ragged[0].text[:60]!r}. Check its separators and quotes."
        ) from error
    columns = [column.combine_chunks() for column in table.columns]
    if body.count('"') % 2 and "\n" in columns[-1][-1].as_py():
        raise DataError(
            f"{path}, row {table.num_rows - 1}: a quote is never closed. Close it or remove it."
        )
    return Sheet(columns, separator, body.startswith('"'), header)


def _without_spaces_before_quotes(body: str, separator: str) -> str:
    mark = re.escape(separator)
    return re.sub(
        rf'({mark}) *("(?:[^"]|"")*")|^"(?:[^"]|"")*"',
        lambda found: found[1] + found[2] if found[1] else found[0],
        body,
        flags=re.M,
    )


def _names(sheet: Sheet, path: object) -> tuple[dict[str, int], bool]:
    """Each column's position by its name, and whether the first row gave those."""
    first = [column[0].as_py() for column in sheet.columns]
    if _is_data(first) and not sheet.is_header_quoted:
        tell(f"The first row of {path} is numbers, so it is data. The columns are named 0, 1, ...")
        return {str(position): position for position in range(len(first))}, False
    positions = {}
    for position, column in enumerate(sheet.columns):
        name = cleaned(column[:1], with_gap_words=False)[0].as_py()
        if name in positions:
            raise DataError(f"{path} has two columns named {name!r}. Give each its own name.")
        if name or _has_cells(column[1:]):
            positions[name or f"Unnamed: {position}"] = position
    return positions, True


def _has_cells(column: pa.Array) -> bool:
    return cleaned(column).null_count < len(column)


def named(sheet: Sheet, path: object) -> dict[str, pa.Array]:
    """The columns under the names in their first row."""
    positions, has_header = _names(sheet, path)
    return {name: sheet.columns[at][has_header:] for name, at in positions.items()}


class Heading(NamedTuple):
    """What the start of a long file says about all its blocks."""

    separator: str
    n_lines_above: int
    width: int
    positions: dict[str, int]
    has_header: bool

    @classmethod
    def of(cls, text: str, path: object, preferred: str) -> "Heading":
        sheet = parse(text, path, preferred)
        return cls(sheet.separator, sheet.n_lines_above, len(sheet.columns), *_names(sheet, path))

    @property
    def n_lines(self) -> int:
        return self.n_lines_above + self.has_header

    def read(self, text: str, path: object, is_first: bool) -> pa.Table:
        if not is_first:
            text = self.separator.join("x" * self.width) + "\n" + text
        sheet = _sheet(text, path, self.separator, self.n_lines_above * is_first, self.width)
        columns = [own[self.has_header or not is_first :] for own in sheet.columns]
        for at in set(range(self.width)) - set(self.positions.values()):
            if _has_cells(columns[at]):
                raise DataError(f"Column {at + 1} of {path} has cells but no name. Name it.")
        return pa.table({name: columns[at] for name, at in self.positions.items()})
