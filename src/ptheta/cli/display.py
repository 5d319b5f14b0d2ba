"""What the shell shows: tables on standard output, progress and notes on standard error."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ptheta.core import progress
from ptheta.core.ranks import rank

# Piped output is not folded to the width of a terminal that is not there.
_UNFOLDED = 10_000


def discard_output(stream: IO[str] | None = None) -> None:
    """Its reader has gone. Python would complain again when it flushes at exit."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), (stream or sys.stdout).fileno())


class _Console(Console):
    def __init__(self, **options: Any) -> None:
        # Markup is off, so that brackets in users' text stay text.
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def on_broken_pipe(self) -> None:
        """The command goes on unheard, since it may have files to write."""
        discard_output(self.file)


def say(message: str) -> None:
    _Console(stderr=True, soft_wrap=True).print(message)


def show(text: str = "", style: str | None = None) -> None:
    _Console(soft_wrap=True).print(text, style=style)


def show_table(records: Sequence[Mapping[Any, Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in records[0]:
        table.add_column(str(name), overflow="fold")
    for record in records:
        table.add_row(*map(str, record.values()))
    _Console(width=None if Console().is_terminal else _UNFOLDED).print(table)


class _Notes(logging.Handler):
    """On the console of the progress bars, which then make room for them."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage(), soft_wrap=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's notes and warnings and, on a terminal, its progress."""
    console = _Console(stderr=True)
    notes = _Notes(console)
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
        with (
            progress.shown_by(bar if console.is_terminal and not rank() else None),
            warnings.catch_warnings(),
        ):
            warnings.showwarning = lambda message, *_, **__: progress.logger.warning(
                "ptheta: warning: %s", message
            )
            yield
    finally:
        progress.logger.removeHandler(notes)
