"""Text on its way into CSV, and back: it must never turn into a formula or a gap."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from ptheta.data.text import GAP_WORDS, emptied

NUMBER = r"^[+-]?[\d.,]*([eE][+-]?\d+)?(\d ?[%$€£¥])?$"
# All that Arrow trims.
_SPACE = r"[\s\pZ\x0b\x1c-\x1f\x85]"
# What would not come back as it is: a spreadsheet formula, a word for a gap, or outer spaces.
_FRAGILE = rf"^'*([=@+\-].*|{_SPACE}.*|.*{_SPACE}|{'|'.join(map(re.escape, GAP_WORDS[1:]))})$"
_GAPS = pa.array(GAP_WORDS)


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"(?s){pattern}")


def _needs_mark(text: pa.Array) -> pa.Array:
    is_fragile = _matches(text, _FRAGILE)
    return pc.and_not(is_fragile, _matches(text, NUMBER)) if is_fragile.true_count else is_fragile


def escaped(text: pa.Array, with_gap_words: bool = True) -> pa.Array:
    """Text with an apostrophe, the spreadsheets' mark for text, before each cell that needs one."""
    marked = _needs_mark(text)
    if not with_gap_words:
        marked = pc.and_not(marked, pc.is_in(text, _GAPS))
    elif has_two_letter_codes(text):
        marked = pc.and_not(marked, pc.equal(text, "NA"))
    if not pc.any(marked).as_py():
        return text
    return pc.if_else(marked, pc.binary_join_element_wise("'", text, ""), text)


def has_two_letter_codes(text: pa.Array) -> bool:
    """Among those, NA is Namibia or North America."""
    if not pc.any(pc.equal(text, "NA")).as_py():
        return False
    others = text.filter(pc.invert(pc.is_in(text, _GAPS))).drop_null()
    return (
        bool(pc.all(pc.equal(pc.binary_length(others), 2)).as_py())
        and len(codes := others.unique()) > 2
        and pc.all(_matches(codes, "^[A-Z]{2}$")).as_py()
    )


def cleaned(text: pa.Array, with_gap_words: bool = True, has_codes: bool | None = None) -> pa.Array:
    """Cells as they were meant: trimmed, without `escaped`'s marks, and null for gaps."""
    cells = pc.utf8_trim_whitespace(text)
    is_gap = pc.is_in(cells, _GAPS if with_gap_words else _GAPS[:1])
    if is_gap.true_count and (has_two_letter_codes(cells) if has_codes is None else has_codes):
        is_gap = pc.and_(is_gap, pc.not_equal(cells, "NA"))
    cells = emptied(cells, is_gap)
    if not (is_marked := pc.starts_with(text, "'")).true_count:
        return cells
    rest = pc.utf8_slice_codeunits(text, 1)
    return pc.if_else(pc.and_(is_marked, _needs_mark(rest)), rest, cells)
