"""Progress and notes. Library code reports; whoever listens decides how to show it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

logger = logging.getLogger("ptheta")

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)
_muted: ContextVar[bool] = ContextVar("muted", default=False)


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """A piece of work; call the value it yields with the number of steps just done."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda steps: None)


@contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def tell(note: str) -> None:
    """Say something that the user should know, such as a column that was left out."""
    if not is_muted():
        logger.warning(note)


def is_muted() -> bool:
    return _muted.get()


@contextmanager
def muted(is_on: bool = True) -> Iterator[None]:
    """Hold back the notes of trial fits, which the final fit repeats."""
    token = _muted.set(is_on or _muted.get())
    try:
        yield
    finally:
        _muted.reset(token)
