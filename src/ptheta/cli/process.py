"""What surrounds every command: starting quickly, showing progress, and tidying up."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, wraps
from importlib import import_module
from typing import Any

Command = Callable[..., None]

_held = ExitStack()


@cache
def import_for_good(module: str) -> None:
    """Modules last as long as the process, so the garbage collector need not walk them."""
    gc.disable()
    try:
        import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def connect(scheduler: str | None) -> None:
    """Until the command ends."""
    from ptheta.api.jobs.clusters import connected

    _held.enter_context(connected(scheduler))


def surrounded(command: Command) -> Command:
    @wraps(command)
    def in_surroundings(**given: Any) -> None:
        import_for_good("ptheta.models.table_model")
        from ptheta.cli.display import discard_output, reporting

        with reporting(), _held:
            try:
                command(**given)
            except BrokenPipeError:
                discard_output()

    return in_surroundings
