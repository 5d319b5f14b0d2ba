"""The file that a long fit keeps its state in, and EM's use of one."""

import hashlib
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ptheta.core.arrays import Array
from ptheta.core.atomic import PathLike, check_writable
from ptheta.core.errors import ModelFileError
from ptheta.core.model_file import read_model_file, write_model_file
from ptheta.core.progress import tell
from ptheta.core.records import from_json, to_json
from ptheta.fitting.em import Run

# Writing may take this share of the time.
_WRITING_SHARE = 0.02


def fingerprint(settings: object, arrays: Iterable[Array | None]) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(() if array is None else array).data)
    return digest.hexdigest()


class StateFile:
    """It holds a state and the `fingerprint` of its run, never rows. It is replaced whole."""

    def __init__(self, path: PathLike, run: str) -> None:
        check_writable(path)
        self.path, self._run = Path(path), run

    def write(self, state: Any) -> None:
        arrays: dict[str, Array] = {}
        header = {"checkpoint": self._run, "state": to_json(state, arrays)}
        write_model_file(self.path, header, arrays)

    def read(self) -> Any:
        if not self.path.exists():
            return None
        with suppress(ModelFileError):
            header, arrays = read_model_file(self.path)
            if header.get("checkpoint") == self._run:
                return from_json(header["state"], arrays)
        raise ModelFileError(
            f"{self.path} is not a checkpoint of this data and these settings. Give another path, "
            "or delete it to start afresh."
        )


class Journal:
    """EM's run after each pass, with any `note` on what was chosen before it. With no path it does
    nothing. `run` is what the file held.
    """

    run: Run[Any] | None = None
    note: Any = None

    def __init__(
        self, path: PathLike | None, settings: object, arrays: Iterable[Array | None]
    ) -> None:
        self._file = None if path is None else StateFile(path, fingerprint(settings, arrays))
        self._due = 0.0
        if self._file and (state := self._file.read()):
            self.note, parameters, history, statistics = state
            self.run = Run(parameters, history, False, statistics)
            tell(f"Resuming from iteration {len(history)} of {path}.")

    def keeper(
        self, plain: Callable[[Any], Any] = lambda own: own
    ) -> Callable[[Run[Any]], None] | None:
        """`plain` gives what to store of the parameters."""

        def keep(run: Run[Any]) -> None:
            if self._file and ((started := time.monotonic()) >= self._due or run.converged):
                self._file.write([self.note, plain(run.parameters), run.history, run.statistics])
                self._due = started + (time.monotonic() - started) / _WRITING_SHARE

        return keep if self._file else None
