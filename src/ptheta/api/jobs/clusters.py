"""Where the shell's work on large files runs: here, part by part, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from ptheta.core.errors import SettingError, first_line
from ptheta.core.optional import require_dask
from ptheta.core.progress import tell
from ptheta.data.parts.files import Placing, is_large, stay
from ptheta.data.parts.on_dask import DaskParts

_PATIENCE = 20


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    require_dask()
    from distributed import Client

    try:
        client = Client(address, timeout=_PATIENCE)
    except (OSError, ValueError, TypeError) as error:
        raise SettingError(
            f"Cannot reach a Dask scheduler at {address}: {first_line(error)}."
        ) from error
    with client:
        if not client.nthreads():
            tell("The scheduler has no workers yet. Waiting for one.")
        yield


def placing(path: str, scheduler: str | None) -> Placing | None:
    """Where a table's parts go, or None if it is read whole."""
    return DaskParts.of if scheduler else stay if is_large(path) else None
