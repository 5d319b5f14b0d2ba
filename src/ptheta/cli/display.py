"""What the shell shows: tables on standard output, progress and notes on standard error."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ptheta.core import progress
from ptheta.core.ranks import rank

# Markup is off, so that brackets in users' text stay text.
_PLAIN: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
# Piped output is not folded to the width of a terminal that is not there.
_UNFOLDED = 10_000


def say(message: str) -> None:
    Console(stderr=True, soft_wrap=True, **_PLAIN).print(message)


def show(text: str = "", style: str | None = None) -> None:
    Console(soft_wrap=True, **_PLAIN).print(text, style=style)


def show_table(records: Sequence[Mapping[Any, Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in records[0]:
        table.add_column(str(name), overflow="fold")
    for record in records:
        table.add_row(*map(str, record.values()))
    Console(width=None if Console().is_terminal else _UNFOLDED, **_PLAIN).print(table)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's notes and, on a terminal, its progress."""
    console, notes = Console(stderr=True, **_PLAIN), _Notes()
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    bars = Progress(*columns, console=console, transient=True, redirect_stdout=False)

    @contextmanager
    def bar(description: str, total: float | None) -> Iterator[progress.Advance]:
        bars.start()
        task = bars.add_task(description, total=total)
        try:
            yield lambda steps: bars.advance(task, steps)
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()

    # Under torchrun, the first process speaks for all.
    notes.setLevel(logging.CRITICAL if rank() else logging.NOTSET)
    progress.logger.addHandler(notes)
    try:
        with progress.shown_by(bar if console.is_terminal and not rank() else None):
            yield
    finally:
        progress.logger.removeHandler(notes)
