"""Text that spells numbers, dates, times or truth values."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.errors import DataError
from ptheta.core.records import stored

GAP_WORDS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL")

_PROBE_ROWS = 2000
# A column this full of numbers or dates is taken to be meant as such.
_NEARLY_ALL_ROWS = 0.9
_NEARLY_ALL_VALUES = 0.8
_MANY_VALUES = 10
_FEW_STRAYS = 3
_EXPONENT = r"([eE][+-]?\d+)?"
_NUMBERS = {
    ".": rf"^[+-]?((\d+(\.\d*)?|\.\d+){_EXPONENT}|(?i:inf|infinity))$",
    ",.": r"^[+-]?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?$",
    ".,": rf"^[+-]?([1-9]\d{{0,2}}(\.\d{{3}})+|\d+)(,\d+)?{_EXPONENT}$",
}
_PLAIN_NUMBER = re.compile(_NUMBERS["."], re.ASCII)
_CODE = r"^(0\d+|\+\d{8,}|\d{20,})$"
# Accountants' negatives, and digits in groups or quotes. They are not read, but are no words.
_ODD_NUMBER = r"^(\([$€£¥]?[\d.,]+\)|[\d.,]+-|-?\d{1,3}([ ']\d{3})+([.,]\d+)?|'[-\d.,]+'?)$"
_MONTH = "(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}"
_YEAR = r"(19|20)\d\d"
_ANY_DATE = (
    rf"(?i)^([a-z]{{2,9}},? )?({_YEAR}[-/. ]+(\d\d?|{_MONTH})[-/. ]+\d\d?"
    rf"|(\d\d?[-/. ]+\d\d?[-/. ]|\d\d?(st|nd|rd|th)?[-/. ]*{_MONTH}"
    rf"|{_MONTH}[-/. ]+\d\d?(st|nd|rd|th)?[ ,])[-/., ]*{_YEAR})([ ,T]+\d\d?:\d\d[ -~]{{0,20}})?$"
)
_NARROW_SPACES = "[\u00a0\u202f]"
_DURATION = r"^-?\d+ days?\b"
_UNIT = re.compile(r"-?([$€£¥] ?)?[-+\d.,\u00a0\u202f]+( ?[$€£¥%])?")
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d|$)"
_ZONE = r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$"
_DATES = [
    *(
        f"{a}{mark}{b}{mark}{year}"
        for mark in "/.-"
        for a, b in (("%d", "%m"), ("%m", "%d"))
        for year in ("%Y", "%y")
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%m", "%d-%b-%Y", "%d-%b-%y", "%Y年%m月%d日"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
    *("%a, %d %b %Y", "%A, %B %d, %Y", "%b %Y", "%B %Y", "%m/%Y"),
]
# Version numbers such as 1.2.10 look like dotted dates with a short year, but are not padded.
_PADDED = r"^\d\d\.\d\d\.\d\d\b"
_HOLDS = {
    "number": "numbers",
    "iso": "dates",
    "date": "dates",
    "time": "times",
    "duration": "durations",
    "boolean": "truth values",
}
_TIMES = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p")


@stored("spelling")
@dataclass(frozen=True)
class Spelling:
    """How a column's text spells its values.

    `pattern` is the thousands and decimal marks of a "number", a strftime format for a "date" or
    a "time", and the character between date and time for "iso".
    """

    kind: str
    pattern: str = ""
    prefix: str = ""
    suffix: str = ""

    @property
    def is_personal(self) -> bool:
        """Whether it differs from how ptheta writes such values."""
        return self.kind == "date" or bool(self.prefix or self.suffix)

    def parse(self, text: pa.Array) -> pa.Array:
        """The values, with null wherever the text does not fit."""
        if self.kind == "boolean":
            return pc.equal(pc.index_in(pc.utf8_lower(text), pa.array(["false", "true"])), 1)
        if self.kind == "number":
            return self._parse_numbers(text)
        coded = text.dictionary_encode()
        return self._parse_moments(coded.dictionary).take(coded.indices)

    def _parse_numbers(self, text: pa.Array) -> pa.Array:
        text = pc.replace_substring(text, "\u2212", "-")
        for affix in filter(None, (self.prefix, self.suffix)):
            text = pc.replace_substring(text, affix, "", max_replacements=1)
        if self.pattern != ".":
            text = pc.replace_substring_regex(text, _NARROW_SPACES, "")
        text = _only(text, _NUMBERS[self.pattern])
        if self.pattern != ".":
            text = pc.replace_substring(pc.replace_substring(text, self.pattern[0], ""), ",", ".")
        if not _any(text, r"[.eEiI]"):
            for whole in pa.int64(), pa.uint64():
                try:
                    return pc.utf8_ltrim(text, "+").cast(whole)
                except pa.ArrowInvalid:
                    continue
        return text.cast(pa.float64())

    def _parse_moments(self, text: pa.Array) -> pa.Array:
        if self.kind == "duration":
            spans = pd.to_timedelta(_only(text, _DURATION).to_pandas(), errors="coerce")
            return pa.array(spans, from_pandas=True).cast(pa.duration("us"), safe=False)
        iso = self.kind == "iso"
        text = _only(text, _PADDED) if ".%y" in self.pattern else text
        moments = pd.to_datetime(
            (_only(text, _ISO) if iso else text).to_pandas(),
            format="ISO8601" if iso else self.pattern,
            errors="coerce",
            utc=iso and _any(text, _ZONE),
        )
        parsed = pa.array(moments, from_pandas=True)
        parsed = parsed.cast(pa.timestamp("us", parsed.type.tz), safe=False)
        return parsed.cast(pa.time64("us")) if self.kind == "time" else parsed

    def format(self, values: pa.Array) -> pa.Array:
        if self.kind in ("date", "time"):
            if self.kind == "time":
                values = values.cast(pa.time64("us")).cast(pa.int64()).cast(pa.timestamp("us"))
            moments = values.to_pandas(date_as_object=False)
            return pa.array(moments.dt.strftime(self.pattern), pa.string(), from_pandas=True)
        text = plain_text(values)
        if self.kind == "iso":
            return pc.replace_substring(text, " ", self.pattern)
        if self.pattern == ".,":
            text = pc.replace_substring(text, ".", ",")
        text = pc.binary_join_element_wise(self.prefix, text, self.suffix, "")
        return (
            pc.replace_substring(text, f"{self.prefix}-", f"-{self.prefix}")
            if self.prefix
            else text
        )


PLAIN = Spelling("number", ".")
DECIMAL_COMMAS = Spelling("number", ".,")


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def plain_text(values: pa.Array) -> pa.Array:
    """Values as text that `find_spelling` reads back, without a time of day that says nothing."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return plain_text(values.dictionary).take(values.indices)
    if pa.types.is_duration(kind):
        spans = values.to_pandas()
        return pa.array([None if pd.isna(span) else str(span) for span in spans], pa.string())
    if pa.types.is_timestamp(kind) and kind.tz is None and _all_whole(values, "day"):
        values = values.cast(pa.date32())
    elif pa.types.is_timestamp(kind) and _all_whole(values.cast(pa.timestamp(kind.unit)), "second"):
        values = values.cast(pa.timestamp("s", kind.tz))
    elif pa.types.is_time(kind) and _all_whole(values, "second"):
        values = values.cast(pa.time32("s"))
    return values.cast(pa.string())


def _all_whole(moments: pa.Array, unit: str) -> bool:
    return pc.all(pc.equal(pc.floor_temporal(moments, unit=unit), moments), min_count=0).as_py()


def _any(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _only(text: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(text, pattern), text, None)


def without_gap_words(text: pa.Array) -> pa.Array:
    """Trimmed text, with null for each way of writing a gap."""
    text = pc.utf8_trim_whitespace(text)
    return emptied(text, pc.is_in(text, pa.array(GAP_WORDS, text.type)))


def emptied(text: pa.Array, is_gap: pa.Array) -> pa.Array:
    return pc.if_else(is_gap, None, text) if is_gap.true_count else text


def spread(text: pa.Array, count: int) -> pa.Array:
    """Cells from all along a column."""
    if len(text) <= count:
        return text
    return text.take(np.arange(count) * (len(text) - 1) // (count - 1))


def plain_numbers(text: pa.Array, spelling: Spelling | None) -> pa.Array | None:
    """A quick way to the commonest column: numbers as programs write them, and nulls."""
    if spelling == DECIMAL_COMMAS and not pc.match_substring(text, ".").true_count:
        text = pc.replace_substring(text, ",", ".")
    elif spelling != PLAIN:
        return None
    examples = [cell for cell in spread(text, 16).to_pylist() if cell is not None]
    if not examples or not all(map(_PLAIN_NUMBER.fullmatch, examples)):
        return None
    # Arrow's casts also take 007, 0x7 and nan, which are no numbers here.
    with suppress(pa.ArrowInvalid):
        if all(cell.lstrip("-").isdigit() for cell in examples):
            whole = text.cast(pa.int64())
            return whole if whole.cast(text.type).equals(text) else None
    with suppress(pa.ArrowInvalid):
        numbers = text.cast(pa.float64())
        is_whole = pc.equal(pc.floor(numbers), numbers)
        has_fractions = is_whole.false_count and not pc.is_nan(numbers).true_count
        if has_fractions and not (is_whole.true_count and _any(text.filter(is_whole), _CODE)):
            return numbers
    return None


def _fits_format(example: str, pattern: str) -> bool:
    try:
        datetime.strptime(example, pattern)
    except ValueError:
        return False
    return True


def _candidates(examples: list[str]) -> list[Spelling]:
    """The spellings that any of a few values could be in."""
    found = []
    for example in (own.replace("\u2212", "-") for own in examples if len(own) < 400):
        if example.lower() in ("true", "false"):
            found.append(Spelling("boolean"))
        units = _UNIT.fullmatch(example)
        if units or re.match(_NUMBERS["."], example):
            prefix, suffix = units.groups("") if units else ("", "")
            found += [Spelling("number", marks, prefix, suffix) for marks in _NUMBERS]
        if re.match(_DURATION, example) and ":" in example:
            found.append(Spelling("duration"))
        elif re.match(_ISO, example):
            found.append(Spelling("iso", example[10:11] or " "))
        elif (
            len(example) < 40
            and re.search(r"\d[-/. :年]|[ ,]\d{4}", example)
            and not re.match(_NUMBERS["."], example)
        ):
            found += [Spelling("time", time) for time in _TIMES if _fits_format(example, time)]
            endings = [f" {time}" for time in _TIMES] if ":" in example else [""]
            formats = (date + ending for date in _DATES for ending in endings)
            found += [
                Spelling("date", pattern) for pattern in formats if _fits_format(example, pattern)
            ]
    return list(dict.fromkeys(found))


def find_spelling(
    text: pa.Array, name: object, preferred: Spelling | None = None, insist: bool = False
) -> tuple[pa.Array, Spelling] | None:
    """The values that a column of text spells, or None where it is just text.

    Raises where the column is ambiguous, or nearly all values; with `insist`, unless all are.
    """
    text = text.cast(pa.string())
    if (numbers := plain_numbers(text, preferred or PLAIN)) is not None:
        return numbers, preferred or PLAIN
    probe = without_gap_words(spread(text, _PROBE_ROWS)).drop_null()
    if len(probe) < min(len(text), _PROBE_ROWS) / 10:
        probe = spread(without_gap_words(text).drop_null(), _PROBE_ROWS)
    if not len(probe):
        return (pa.nulls(len(text), pa.float64()), PLAIN) if insist else None
    examples = spread(probe, 7).to_pylist() + spread(probe.unique(), 7).to_pylist()
    spellings = _candidates(list(dict.fromkeys(examples)))
    if not (spellings or insist or any(re.search(_YEAR, own) for own in examples)):
        return None
    if preferred:
        spellings.sort(key=lambda spelling: replace(spelling, prefix="", suffix="") != preferred)
    text, hinted = without_gap_words(text), [(own, own.parse(probe)) for own in spellings]
    readings: list[tuple[pa.Array, Spelling]] = []
    for spelling, parsed in hinted:
        if parsed.null_count:
            continue
        if spelling.kind == "number" and not insist and _any(text, _CODE):
            break
        values = spelling.parse(text)
        if values.null_count == text.null_count:
            if spelling.pattern in (".", preferred and preferred.pattern):
                return values, spelling
            readings.append((values, spelling))
    if readings:
        _refuse_ambiguity(text, name, [values for values, _ in readings])
        return readings[0]
    _refuse_misfits(text, probe, hinted, name, insist)
    return None


def _refuse_misfits(
    text: pa.Array,
    probe: pa.Array,
    hinted: list[tuple[Spelling, pa.Array]],
    name: object,
    insist: bool,
) -> None:
    """No one spelling fits all the cells. `hinted` is how each of some read the probe."""
    best, parsed = min(hinted, key=lambda own: own[1].null_count, default=(None, probe))
    is_value = pc.match_substring_regex(probe, _ANY_DATE)
    if best is None or parsed.null_count == len(probe):
        best = Spelling("iso" if is_value.true_count else "number", ".")
    elif best.kind == "number":
        is_value = pc.match_substring_regex(probe, _ODD_NUMBER)
    for spelling, own in hinted:
        if _HOLDS[spelling.kind] == _HOLDS[best.kind]:
            is_value = pc.or_(is_value, own.is_valid())
    if not insist and (best.kind == "boolean" or not _is_nearly_all(probe, is_value)):
        return
    misfits = pc.and_(text.is_valid(), best.parse(text).is_null())
    if best.kind == "number" and not insist and _any(text, _CODE):
        # They are all codes, unless most have fractions.
        if pc.match_substring_regex(probe, r"[.,]\d").true_count <= len(probe) / 2:
            return
        misfits = pc.or_(misfits, pc.match_substring_regex(text, _CODE).fill_null(False))
    raise _misfit_error(text, misfits, name, best, insist)


def _is_nearly_all(cells: pa.Array, is_value: pa.Array) -> bool:
    n_strays, n_values = is_value.false_count, len(cells.filter(is_value).unique())
    return (
        is_value.true_count >= _NEARLY_ALL_ROWS * len(cells)
        or n_strays <= min(_FEW_STRAYS, len(cells) / 4)
        # Many different values show a column's kind, however common one stray mark is.
        or n_values >= max(_MANY_VALUES, _NEARLY_ALL_VALUES * len(cells.unique()))
    )


def read_as(text: pa.Array, name: object, spelling: Spelling) -> pa.Array:
    """The values of cells that must all have this spelling."""
    text = without_gap_words(text)
    if (values := spelling.parse(text)).null_count > text.null_count:
        raise _misfit_error(text, pc.and_(text.is_valid(), values.is_null()), name, spelling, False)
    return values


def _refuse_ambiguity(text: pa.Array, name: object, readings: list[pa.Array]) -> None:
    first = readings[0]
    for other in readings[1:]:
        if other.null_count == first.null_count and other.to_pylist() != first.to_pylist():
            row = next(i for i in range(len(text)) if first[i].as_py() != other[i].as_py())
            raise DataError(
                f"Column {name!r}, row {row + 1}: {text[row].as_py()!r} could mean {first[row]} or "
                f"{other[row]}. Write dates as YYYY-MM-DD and numbers without thousands marks, or "
                "declare the column categorical."
            )


def _misfit_error(
    text: pa.Array, misfits: pa.Array, name: object, meant: Spelling, insist: bool
) -> DataError:
    rows = np.flatnonzero(misfits.to_numpy(zero_copy_only=False))
    cells = ", ".join(f"{text[row].as_py()[:40]!r} in row {row + 1}" for row in rows[:3])
    more = f" and {len(rows) - 3} more" if len(rows) > 3 else ""
    what = _HOLDS[meant.kind]
    example = {"numbers": " (as in -1234.5)", "dates": " (as in 2024-01-31)"}.get(what, "")
    remedy = "" if insist else ", or declare the column categorical"
    return DataError(
        f"Column {name!r} should hold {what}, but has {cells}{more}. Correct or empty those "
        f"cells{example}{remedy}."
    )
