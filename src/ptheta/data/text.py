"""Text that spells numbers, dates, times or truth values."""

import re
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
_MANY_VALUES = 30
_EXPONENT = r"([eE][+-]?\d+)?"
_NUMBERS = {
    ".": rf"^[+-]?((\d+\.?\d*|\.\d+){_EXPONENT}|(?i:inf|infinity))$",
    ",.": r"^[+-]?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?$",
    ".,": rf"^[+-]?([1-9]\d{{0,2}}(\.\d{{3}})+|\d+)(,\d+)?{_EXPONENT}$",
}
_CODE = r"^(0\d+|\+\d{8,}|\d{20,})$"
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
]
# Version numbers such as 1.2.10 look like the dotted forms with a short year.
_DATES = [date for date in _DATES if not date.endswith(".%y")]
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
    return pc.if_else(pc.is_in(text, pa.array(GAP_WORDS, text.type)), None, text)


def _fits_format(example: str, pattern: str) -> bool:
    try:
        datetime.strptime(example, pattern)
    except ValueError:
        return False
    return True


def _candidates(examples: list[str]) -> list[Spelling]:
    """The spellings that any of a few values could be in."""
    found = []
    for example in examples:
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
    text = without_gap_words(text.cast(pa.string()))
    known = text.drop_null()
    if not len(known):
        return (text.cast(pa.float64()), Spelling("number", ".")) if insist else None
    probe = known.take(np.linspace(0, len(known) - 1, min(len(known), _PROBE_ROWS)).astype(int))
    examples = probe.take(np.linspace(0, len(probe) - 1, 7).astype(int)).unique().to_pylist()
    spellings = _candidates(examples)
    if preferred:
        spellings.sort(key=lambda spelling: replace(spelling, prefix="", suffix="") != preferred)
    readings: list[tuple[pa.Array, Spelling]] = []
    for spelling in spellings:
        parsed = spelling.parse(probe)
        # Many different values show a column's kind, however common one stray mark is.
        is_varied = len(parsed.unique()) > _MANY_VALUES
        if parsed.null_count > (1 - _NEARLY_ALL_ROWS) * len(probe) and not (insist or is_varied):
            continue
        if spelling.kind == "number" and not insist and _any(known, _CODE):
            return None
        values = spelling.parse(text)
        is_settled = spelling.pattern == "." or (
            preferred and spelling.pattern == preferred.pattern
        )
        if values.null_count == text.null_count and is_settled:
            return values, spelling
        readings.append((values, spelling))
    readings.sort(key=lambda reading: reading[0].null_count)
    if readings and readings[0][0].null_count == text.null_count:
        _refuse_ambiguity(text, name, [values for values, _ in readings])
        return readings[0]
    values, meant = readings[0] if readings else (pa.nulls(len(text)), Spelling("number"))
    misfits = pc.and_(text.is_valid(), values.is_null())
    n_strays = len(text.filter(misfits).unique())
    if insist or (readings and n_strays <= (1 - _NEARLY_ALL_VALUES) * len(known.unique()) + 1e-9):
        raise _misfit_error(text, misfits, name, meant, insist)
    return None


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
    what = {"number": "numbers", "time": "times"}.get(meant.kind, "dates")
    remedy = "" if insist else ", or declare the column categorical"
    return DataError(
        f"Column {name!r} should hold {what}, but has {cells}{more}. Correct or empty those "
        f"cells{remedy}."
    )
