"""Data in parts, of which one process holds one at a time."""

import os
import pickle
import re
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from ptheta.core.errors import DataError, FileError, first_line

Result = TypeVar("Result")
# Takes a part and its number.
Stage = Callable[[Any, int], Any]

_KEPT_IN_MEMORY = 2**27


class Place(NamedTuple):
    """For messages: what holds a part, and the rows of that which come before it.

    `folder` is the one that was scanned, if any.
    """

    name: str
    n_rows_before: int = 0
    folder: str = ""


def renumbered(error: DataError, number: Callable[[int], int]) -> str:
    return re.sub(r"(?<=\brow )\d+", lambda row: str(number(int(row[0]))), str(error))


def through(
    stages: Sequence[Stage], number: int, place: Place | None, load: Callable[[], Any]
) -> Any:
    """A part after its stages. An error counts rows as the user does, not from the part's start."""
    try:
        return reduce(lambda part, stage: stage(part, number), stages, load())
    except DataError as error:
        if place is None:
            raise
        text = renumbered(error, lambda row: row + place.n_rows_before)
        raise type(error)(text if place.name in text else f"In {place.name}: {text}") from error


def _unnumbered(work: Callable[[Any], Any], part: Any, number: int) -> Any:
    return work(part)


@dataclass(frozen=True, repr=False)
class Parts:
    """Iterate over it for the parts, `collect` it, or give it to a model or to `ptheta.write`.

    `pieces` load the parts. `kind` is what a wrapper such as `Sequences` has made of each.
    """

    pieces: Sequence[Any]
    places: Sequence[Place | None]
    stages: tuple[Stage, ...] = ()
    kind: str = ""

    def __repr__(self) -> str:
        return f"Parts({len(self.pieces):,})"

    def map(self, work: Callable[[Any], Any]) -> Self:
        """Nothing is done until the parts are asked for."""
        return self.map_numbered(partial(_unnumbered, work))

    def map_numbered(self, stage: Stage) -> Self:
        return replace(self, stages=(*self.stages, stage))

    def __iter__(self) -> Iterator[Any]:
        for number, (piece, place) in enumerate(zip(self.pieces, self.places, strict=True)):
            yield through(self.stages, number, place, piece)

    def reduce(self, merge: Callable[[Result, Result], Result]) -> Result:
        """All the parts merged, in their order."""
        return reduce(merge, self)

    def listed(self) -> list[Any]:
        return list(self)

    def collect(self) -> Any:
        """All of it in memory, as one frame, array or list."""
        return joined(self.listed())

    def kept(self) -> Self:
        """The same parts, worked out once. Past 128 MB they wait in a temporary file."""
        spool = Spool()
        pieces = [spool.add(part) for part in self]
        return replace(self, pieces=pieces, stages=())

    def carried(self, split: Callable[[Any, Any, bool], tuple[Any, Any]]) -> "Parts":
        """`split(left, part, is_last)` gives a new part, and what is left over for the next."""
        spool, pieces, left = Spool(), [], None
        for number, part in enumerate(self, 1):
            own, left = split(left, part, number == len(self.pieces))
            pieces.append(spool.add(own))
        return Parts(pieces, [Place(f"part {at + 1}") for at in range(len(pieces))])


class Spool:
    """Its file has no name, so nothing of the data outlives the process."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, part: Any) -> Callable[[], Any]:
        start = self._file.seek(0, os.SEEK_END)
        try:
            pickle.dump(part, self._file, protocol=5)
            self._file.flush()
        except OSError as error:
            raise FileError(
                f"Cannot keep the prepared data in {tempfile.gettempdir()}: {first_line(error)}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        return partial(self._read, start)

    def _read(self, start: int) -> Any:
        self._file.seek(start)
        return pickle.load(self._file)


def joined(parts: Sequence[Any]) -> Any:
    """Frames, arrays or lists, one after another."""
    full = [part for part in parts if n_items(part)] or parts[:1]
    first = full[0]
    if len(full) == 1:
        return first
    if isinstance(first, pd.DataFrame | pd.Series):
        return pd.concat(full, ignore_index=isinstance(first.index, pd.RangeIndex))
    if isinstance(first, pa.Table):
        return pa.concat_tables(full, promote_options="permissive")
    if scipy.sparse.issparse(first):
        return scipy.sparse.vstack(full, "csr")
    if isinstance(first, list):
        return list(chain.from_iterable(full))
    if hasattr(first, "joined"):
        return first.joined(full)
    return first.vstack(joined(full[1:])) if hasattr(first, "vstack") else np.concatenate(full)


def n_items(part: Any) -> int:
    return part.shape[0] if hasattr(part, "shape") else len(part)


def shares_of(sizes: Sequence[int], count: int) -> list[int]:
    """Whole numbers in proportion to the sizes, which sum to `count` or to all there are."""
    through = np.cumsum([0, *sizes])
    return np.diff(np.rint(through * min(1.0, count / max(through[-1], 1)))).astype(int).tolist()


def drawn_rows(size: int, count: int, number: int) -> Any:
    """Of a part, at random and in order. They are the same in every run, as checkpoints need."""
    return np.sort(np.random.default_rng([size, number]).choice(size, count, replace=False))
