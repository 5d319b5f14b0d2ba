"""Which columns and levels a model must not remember.

These tests count rows, never weights: a large weight does not make a name any less personal.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Bools, Ints
from ptheta.data.storage import Name
from ptheta.data.tally import Tally
from ptheta.data.text import is_text

RARE_ROWS = 5

_MANY_LEVELS = 20
_MOST_LEVELS = 1000
_SENTENCE_WORDS = 5
# A class of Unicode letters would take milliseconds to compile, for each column.
_PATTERNS = {
    "e-mail addresses": r"[^@\s]@[^@\s]+\.[^\s\d[:punct:]]{2}",
    "unique codes": r"(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}",
    "network addresses": r"^\d{1,3}(\.\d{1,3}){3}$",
    "phone numbers": (
        r"^(\+?(\(?\d{1,4}\)?[-. ]){1,4}\d{3,4}[-. ]?\d{4}|\+\d([- ()]*\d){8,14}"
        r"|\(?0\d{2,4}\)?[- ]\d{6,8}|0\d([. ]\d\d){4})$"
    ),
    "personal numbers": r"^\d{3}-\d\d-\d{4}$",
}
_PEOPLE = (
    "first|last|full|given|family|middle|user|customer|client|patient|employee|person|member"
    "|student|contact|owner|doctor|driver|author|manager|guest|passenger"
)
_DOCUMENTS = "account|card|order|invoice|serial|ticket|policy|record|row|licen[cs]e|tracking"
_PERSONAL = re.compile(
    rf"(^|\b({_PEOPLE}) ?)name$|\b({_PEOPLE}|{_DOCUMENTS}) ?(id|no|num|number)$"
    r"|\b(surname|e ?mail|(tele)?phone( no| number)?|ssn|iban|passport|password|address)$"
    r"|^(user|customer|client|patient|employee|person|doctor|passenger)$"
    r"|姓名|电话|邮箱|地址|身份证"
)
_KEY = re.compile(r"\b(id|key|uuid|guid|index|name)$|^id\b|^unnamed 0$|编号")
_ALSO_A_MEASURE = re.compile(r"\b(mail|email|phone|address|index|name|password|passport)$")
_FULL_NAME = r"^\p{Lu}[\pL'.-]+,?( \p{Lu}[\pL'.-]*){1,3}$"
_MEASURE = re.compile(r"\b(year|yr|month|week|day|hour|time|age|t|x|y)$")


def _words(name: Name) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.sub(r"[\W_]+", " ", spaced).strip().lower()


def _named_as_identifier(name: Name, n_distinct: int, n_rows: int) -> bool:
    words = _words(name)
    barely_repeats = n_distinct >= 3 and n_distinct > n_rows / 2
    if _PERSONAL.search(words):
        return barely_repeats or n_distinct > 10
    return bool(_KEY.search(words)) and (
        barely_repeats or n_distinct > max(_MANY_LEVELS, min(n_rows / 5, 200))
    )


def _are_sentences(levels: pa.Array) -> Bools:
    n_spaces, lengths = pc.count_substring(levels, " "), pc.binary_length(levels)
    return (n_spaces.to_numpy() >= _SENTENCE_WORDS - 1) | (lengths.to_numpy() > 48)


def _matches(levels: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(pc.utf8_trim_whitespace(levels), pattern)


def look_personal(levels: pa.Array) -> Bools:
    if not pc.any(pc.match_substring_regex(levels, r"[@\d]")).as_py():
        return np.zeros(len(levels), bool)
    pattern = "|".join(f"(?:{pattern})" for pattern in _PATTERNS.values())
    return _matches(levels, pattern).to_numpy(zero_copy_only=False)


def may_name_people(categories: pa.Array) -> bool:
    """Whether a type's declared categories could be names from rows that were filtered out."""
    if pa.types.is_integer(categories.type):
        return len(categories) > _MOST_LEVELS // 10
    return is_text(categories.type) and (
        len(categories) > _MANY_LEVELS or bool(look_personal(categories).any())
    )


def rare_levels(name: Name, levels: pa.Array, rows: Ints) -> Bools:
    """Text levels to forget: personal ones, and those of few rows that could tell of a person."""
    may_tell = _are_sentences(levels)
    if len(levels) > _MANY_LEVELS or may_tell.mean() >= 0.5 or _PERSONAL.search(_words(name)):
        may_tell[:] = True
    rare = look_personal(levels) | (may_tell & (rows < RARE_ROWS))
    rare[np.argsort(-rows, kind="stable")[_MOST_LEVELS:]] = True
    return rare


def why_levels_identify(name: Name, levels: pa.Array, rows: Ints) -> str | None:
    """Why a column of levels must not be learned, given them and the rows that hold each."""
    n_rows, probe = int(rows.sum()), levels.slice(0, 1000)
    is_words = is_text(levels.type)
    if not (is_words or pa.types.is_integer(levels.type)):
        return None
    for what, pattern in _PATTERNS.items() if is_words and look_personal(probe).any() else ():
        if pc.mean(_matches(probe, pattern)).as_py() >= 0.5:
            return f"it holds {what}"
    if _named_as_identifier(name, len(levels), n_rows):
        return "it is named like a key or personal detail"
    mostly_distinct = len(levels) > n_rows * (0.5 if len(levels) > _MANY_LEVELS else 0.9)
    if mostly_distinct and len(levels) < 10:
        are_full_names = is_words and pc.all(pc.match_substring_regex(probe, _FULL_NAME)).as_py()
        mostly_distinct = are_full_names and len(levels) >= RARE_ROWS
    if mostly_distinct or (is_words and rows[rare_levels(name, levels, rows)].sum() > n_rows / 2):
        return (
            "it holds free text"
            if is_words and _are_sentences(probe).mean() >= 0.5
            else "its values hardly repeat"
        )
    return None


def why_numbers_identify(
    name: Name, tally: Tally, n_rows: int, is_integer_type: bool
) -> str | None:
    """The same for a frame's column of whole numbers."""
    n_tallied, words = int(tally.rows.sum()), _words(name)
    # Minutes on the phone, or a price index, are measures that only end like a key.
    may_be_key = tally.values[-1] >= 1e5 or words == "index" or not _ALSO_A_MEASURE.search(words)
    if may_be_key and _named_as_identifier(name, len(tally.values), n_tallied):
        return "it is named like a key or personal detail"
    is_run = (
        len(tally.values) == n_tallied >= 50 and tally.values[-1] - tally.values[0] < 1.5 * n_rows
    )
    if is_integer_type and is_run and isinstance(name, str) and not _MEASURE.search(words):
        return "it numbers the rows"
    return None
