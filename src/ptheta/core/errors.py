"""The errors that ptheta raises on purpose."""

import difflib
from collections.abc import Iterable

_CHOICES_SHOWN = 8


class PthetaError(Exception):
    """Base of every deliberate error. Its message names the cause and the remedy."""


class DataError(PthetaError, ValueError):
    """The data cannot be used as it is."""


class CellTypeError(DataError, TypeError):
    """A cell holds something that is not a number, a date or text."""


class ConditionError(PthetaError, ValueError):
    """A condition is misspelt or cannot hold."""


class SettingError(PthetaError, ValueError):
    """An argument has a value that it may not have."""


class ModelFileError(PthetaError, ValueError):
    """A file is not a model that this release can load."""


class FileError(PthetaError, OSError):
    """A file cannot be read or written."""


class UnsupportedError(PthetaError, ValueError):
    """The model cannot do what was asked."""


class MissingExtraError(PthetaError, ImportError):
    """An optional dependency is not installed."""


def suggest(wanted: object, choices: Iterable[object]) -> str:
    """A sentence that offers the choices nearest to `wanted`, or else the first few."""
    by_text = {str(choice).casefold(): choice for choice in choices}
    own = str(wanted).casefold()
    near = difflib.get_close_matches(own, by_text, n=3)
    near = near or [text for text in by_text if len(own) > 2 and own in text][:3]
    if near:
        return f"Did you mean {' or '.join(repr(by_text[text]) for text in near)}?"
    return f"Choose from {listed(by_text.values())}."


def listed(items: Iterable[object]) -> str:
    """The first few items, for a message."""
    shown = [repr(item) for item in items]
    rest = len(shown) - _CHOICES_SHOWN
    return ", ".join(shown[:_CHOICES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit inside one of our messages."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
