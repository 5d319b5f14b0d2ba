"""The rows of a CSV file or a worksheet as a table: its header, and rows that are not data."""

import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, listed
from ptheta.core.progress import tell
from ptheta.data.escaping import NUMBER, cleaned
from ptheta.data.privacy import look_personal
from ptheta.data.text import GAP_WORDS, Spelling

Columns = Sequence[pa.Array]
Blocks = Callable[[], Iterable[Columns]]

PROBE_ROWS = 200

_EDGE_ROWS = 30
_LEAST_ADDED_ROWS = 5
_VALUE = re.compile(r"[-+\u2212(<>]?[$€£¥]?[.,]?\d[-+\d.,:/eETZ\s]*[%$€£¥)]?")
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?|合计|总计", re.I)


class Sheet(NamedTuple):
    """Columns of text from the header down."""

    columns: list[pa.Array]
    separator: str = ""
    is_header_quoted: bool = False


def find_header(rows: Sequence[Sequence[str]], path: object) -> int:
    """The index of the first row that is neither blank nor a title, which has far fewer cells."""
    counts = [sum(map(bool, row)) for row in rows[:PROBE_ROWS]]
    usual = statistics.median_high(
        [n for n, row in zip(counts, rows, strict=False) if n and len(row) > 1] or [1]
    )
    for index, (n, n_next) in enumerate(itertools.pairwise([*counts, 1])):
        row = rows[index]
        is_title = n <= usual / 2 and (not n_next or len(row) < usual or (n == 1 and row[0]))
        # A row straight above numbers is their header, however few names it has.
        tops_numbers = n_next and index + 1 < len(rows) and is_data(rows[index + 1])
        if n and (tops_numbers or not is_title):
            if any(counts[:index]):
                tell(f"{path}: the header is taken to be line {index + 1}, below a title.")
            return index
    return 0


def is_data(cells: Sequence[str]) -> bool:
    """Whether a first row is numbers and gaps. Series such as years or 0, 1, 2 are names."""
    numbers = [cell.strip() for cell in cells if cell.strip() not in GAP_WORDS]
    if not numbers or not all(re.match(NUMBER, own) and re.search(r"\d", own) for own in numbers):
        return False
    if not cells[0].strip() and len(numbers) == len(cells) - 1:
        return False  # The corner above the names of the rows.
    whole = [int(own) for own in numbers if re.fullmatch(r"\d{1,18}", own)]
    if len(whole) < len(cells):
        return True
    steps = {later - earlier for earlier, later in itertools.pairwise(whole)}
    are_years = whole[0] >= 1800 and whole[-1] <= 2200
    is_series = (
        are_years or (whole[0] == 0 and steps <= {1}) or (len(whole) > 3 and len(steps) == 1)
    )
    return not (is_series and min(steps, default=1) > 0)


def may_be_data(names: Sequence[str]) -> bool:
    return is_data(names) or any(_VALUE.fullmatch(name.strip()) for name in names)


def _is_like_the_rest(first: list[str], columns: Columns) -> bool:
    """Numbers top every column of numbers, and some text recurs below or is an address."""
    if not may_be_data(first):
        return False
    has_numbers = has_telling_text = False
    for cell, column in zip(first, columns, strict=True):
        below = cleaned(column[1:PROBE_ROWS]).drop_null().to_pylist()
        if below and all(map(_VALUE.fullmatch, below[:_EDGE_ROWS])):
            if not _VALUE.fullmatch(cell.strip()):
                return False
            has_numbers = True
        else:
            has_telling_text |= cell.strip() in below or bool(look_personal(pa.array([cell]))[0])
    return has_numbers and has_telling_text


def _row(columns: Columns, at: int) -> list[str]:
    return [column[at].as_py() or "" for column in columns]


def has_cells(column: pa.Array) -> bool:
    return cleaned(column).null_count < len(column)


def find_names(sheet: Sheet, path: object) -> tuple[dict[str, int], bool]:
    """Each column's position by its name, and whether the first row gave those."""
    first = _row(sheet.columns, 0)
    if not sheet.is_header_quoted and (is_data(first) or _is_like_the_rest(first, sheet.columns)):
        tell(f"The first row of {path} is data, so the columns are named 0, 1, ...")
        return {str(position): position for position in range(len(first))}, False
    positions, unnamed = {}, []
    for position, name in enumerate(cleaned(pa.array(first), with_gap_words=False).to_pylist()):
        if name in positions:
            raise DataError(f"{path} has two columns named {name!r}. Give each its own name.")
        if name or has_cells(sheet.columns[position][1:]):
            positions[name or f"Unnamed: {position}"] = position
            unnamed += [] if name else [position]
    if len(sheet.columns[0]) > 3:
        _refuse_second_header([sheet.columns[at][1:] for at in positions.values()], unnamed, path)
    return positions, True


def _refuse_second_header(columns: list[pa.Array], unnamed: list[int], path: object) -> None:
    """One word in a column of numbers is the schema's to report. A row of them is a heading."""
    first = [cell.strip() for cell in _row(columns, 0)]
    words = [at for at, cell in enumerate(first) if cell not in GAP_WORDS]
    if any(_VALUE.fullmatch(first[at]) for at in words):
        return
    below = {at: cleaned(columns[at][1:_EDGE_ROWS]).drop_null().to_pylist() for at in words}
    odd = [at for at, own in below.items() if len(own) > 1 and all(map(_VALUE.fullmatch, own))]
    # The names of groups leave blanks in the header, which the row below fills.
    names_groups = any(unnamed) and len(words) == len(first)
    if names_groups and not odd:
        odd = [at for at, own in below.items() if len(set(own)) <= len(own) / 4]
        if any(columns[at][1:].index(columns[at][0]).as_py() >= 0 for at in words):
            return
    if len(odd) > 1 or (odd and (names_groups or len(words) == 1 < len(first))):
        raise DataError(
            f"{path}, row 1: {listed(first[at][:40] for at in odd)} cannot be data like the rows "
            "below. If it is a row of units or a second row of names, keep one header row only."
        )


def _amounts(text: pa.Array, separator: str) -> Floats:
    """Each cell as a number in any spelling, or else 0."""
    text = pc.utf8_trim(text, " $€£¥%")
    spellings = (".,", ".", ",.") if separator == ";" else (".", ",.", ".,")
    readings = [Spelling("number", own).parse(text).cast("double", safe=False) for own in spellings]
    return np.nan_to_num(pc.coalesce(*readings).fill_null(0).to_numpy(), posinf=0, neginf=0)


def refuse_totals(end: Columns, blocks: Blocks, separator: str, path: object) -> None:
    """A last row that says it is a total, or that holds the sums of the others.

    `end` is the columns of the file's last rows. `blocks` gives all of them, if it comes to that.
    """
    if not end or len(end[0]) < 3:
        return
    last = [cell.strip() for cell in _row(end, -1)]
    filled = [at for at, cell in enumerate(last) if cell not in GAP_WORDS]
    numbers = [at for at in filled if _VALUE.fullmatch(last[at])]
    if not numbers or len(last) == 1:
        return
    is_labelled = any(
        _TOTAL.fullmatch(last[at]) and end[at].index(end[at][-1]).as_py() == len(end[at]) - 1
        for at in filled
    )
    # Beside other text, "Total" may be a name, and a sum may be chance.
    n_signs = is_labelled + (len(filled) <= len(numbers) + 1)
    if n_signs == 2 or (n_signs and _holds_sums(end, blocks, numbers, separator)):
        raise DataError(
            f"The last row of {path} holds totals: {listed(last[at][:40] for at in filled)}. "
            "Remove it or, if it is data, move it up."
        )


def _holds_sums(end: Columns, blocks: Blocks, numbers: list[int], separator: str) -> bool:
    """Whether half or more of the last row's numbers are each the sum of several above."""
    tails = pa.concat_arrays([end[at][-_LEAST_ADDED_ROWS - 1 :] for at in numbers])
    amounts = _amounts(tails, separator).reshape(len(numbers), -1)
    totals, enough = amounts[:, -1], max(np.count_nonzero(amounts[:, -1]) / 2, 1)
    # Only a row that towers over those before it is worth a pass over the file.
    towers = np.flatnonzero(np.abs(totals) / 2 > np.abs(amounts[:, :-1]).max(axis=1))
    if len(towers) < enough:
        return False
    sums, n_terms = -totals[towers], np.full(len(towers), -1)
    with np.errstate(all="ignore"):
        for block in blocks():
            for j, at in enumerate(towers):
                terms = _amounts(block[numbers[at]], separator)
                sums[j] += terms.sum()
                n_terms[j] += np.count_nonzero(terms)
        is_sum = np.isclose(sums, totals[towers], rtol=1e-5, atol=0)
    return (is_sum & (n_terms >= _LEAST_ADDED_ROWS)).sum() >= enough


def named(sheet: Sheet, path: object) -> dict[str, pa.Array]:
    """The columns under the names in their first row."""
    positions, has_header = find_names(sheet, path)
    columns = [sheet.columns[at][has_header:] for at in positions.values()]
    refuse_totals(columns, lambda: [columns], sheet.separator, path)
    return dict(zip(positions, columns, strict=True))
