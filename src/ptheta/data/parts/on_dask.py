"""Parts that stay on Dask's workers. Dask is imported only once its collections are met."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from ptheta.core.errors import DataError, SettingError
from ptheta.core.optional import require_dask
from ptheta.data.parts.parts import Parts, Place, Result, Stage, through
from ptheta.data.table import Table

_MERGED_AT_ONCE = 8
_FETCHED_AT_ONCE = 8
_NO_PARTITIONS = "Give a Dask frame, array or bag, not a single delayed value."
_UNLIKE_PARTITIONS = (
    "Labels and weights must have the same rows in each partition as the data. Make them columns "
    "of it, and give their names."
)


def is_dask(data: Any) -> bool:
    if not hasattr(type(data), "__dask_graph__"):
        return False
    from dask.delayed import Delayed

    # It answers to any name with another delayed value, so nothing more can be asked of it.
    if isinstance(data, Delayed):
        raise DataError(_NO_PARTITIONS)
    return True


def is_in_parts(data: Any) -> bool:
    return isinstance(data, Parts) or is_dask(data)


@dataclass(frozen=True)
class Boxed:
    """Dask would look inside a list or a dataclass for tasks, and could not weigh it."""

    __slots__ = ("content", "n_bytes")
    content: Any
    n_bytes: int

    def __reduce__(self) -> tuple[Any, ...]:
        return Boxed, (self.content, self.n_bytes)

    def __sizeof__(self) -> int:
        return self.n_bytes


def _weighed(part: Any) -> Boxed:
    """So that the scheduler moves work to the part, and not the part to the work."""
    import cloudpickle

    buffers: list[pickle.PickleBuffer] = []
    size = len(cloudpickle.dumps(part, 5, buffer_callback=buffers.append))
    return Boxed(part, size + sum(memoryview(buffer).nbytes for buffer in buffers))


def _opened(value: Any) -> Any:
    return value.content if isinstance(value, Boxed) else value


def _work(stages: Boxed, number: int, place: Boxed, piece: Any, is_loader: bool) -> Any:
    load = _opened(piece) if is_loader else partial(_opened, piece)
    return through(stages.content, number, place.content, load)


def _merged(merge: Boxed, *results: Any) -> Any:
    return reduce(merge.content, results)


def _holders(pieces: Sequence[Any]) -> dict[Any, list[str]]:
    """The workers that hold each piece, where there is a cluster."""
    distributed = sys.modules.get("distributed")
    futures = distributed.futures_of(pieces) if distributed else ()
    return dict(futures[0].client.who_has(futures)) if futures else {}


def given(value: Any) -> Any:
    """A value that tasks take as it is."""
    import dask

    return dask.delayed(Boxed(value, 0), traverse=False, pure=False)


@dataclass(frozen=True, repr=False)
class DaskParts(Parts):
    """`pieces` are delayed parts or, if they `are_loaders`, delayed functions that load them."""

    are_loaders: bool = False
    is_kept: bool = False

    @classmethod
    def of(cls, parts: Parts) -> "DaskParts":
        """Parts of files, which the workers read for themselves."""
        require_dask()
        return cls(list(map(given, parts.pieces)), parts.places, parts.stages, parts.kind, True)

    def _tasks(self) -> list[Any]:
        import dask

        stages, work = given(self.stages), dask.delayed(_work, pure=False)
        tasks, holders = [], _holders(self.pieces) if self.is_kept else {}
        for number, (piece, place) in enumerate(zip(self.pieces, self.places, strict=True)):
            # Left alone, the scheduler evens out its first queues by moving parts.
            near = (
                {"workers": own, "allow_other_workers": True}
                if (own := holders.get(piece.key))
                else {}
            )
            with dask.annotate(**near):
                tasks.append(work(stages, number, given(place), piece, self.are_loaders))
        return tasks

    def __iter__(self) -> Iterator[Any]:
        import dask

        tasks = self._tasks()
        for first in range(0, len(tasks), _FETCHED_AT_ONCE):
            yield from dask.compute(*tasks[first : first + _FETCHED_AT_ONCE])

    def listed(self) -> list[Any]:
        import dask

        return list(dask.compute(*self._tasks()))

    def reduce(self, merge: Callable[[Result, Result], Result]) -> Result:
        """In a fixed tree, so that the result does not depend on where or when each is done."""
        import dask

        tasks, how, join = self._tasks(), given(merge), dask.delayed(_merged, pure=False)
        while len(tasks) > 1:
            starts = range(0, len(tasks), _MERGED_AT_ONCE)
            tasks = [join(how, *tasks[at : at + _MERGED_AT_ONCE]) for at in starts]
        return tasks[0].compute()

    def kept(self) -> Self:
        """In the workers' memory. What a lost worker held, Dask works out again."""
        import dask

        pieces = dask.persist(*self.map(_weighed)._tasks())
        return replace(self, pieces=pieces, stages=(), are_loaders=False, is_kept=True)

    def carried(self, split: Callable[[Any, Any, bool], tuple[Any, Any]]) -> "DaskParts":
        import dask

        pieces, left = [], None
        for number, task in enumerate(self._tasks(), 1):
            own, left = dask.delayed(split, pure=False, nout=2)(
                left, task, number == len(self.pieces)
            )
            pieces.append(own)
        return DaskParts(pieces, self.places)

    def presented(self) -> Any:
        """A Dask frame, array or bag, as the first part suggests."""
        import dask

        first = (tasks := self._tasks())[0].compute()
        if isinstance(first, pd.DataFrame):
            import dask.dataframe

            with dask.config.set({"dataframe.convert-string": False}):
                return dask.dataframe.from_delayed(tasks, first.iloc[:0], verify_meta=False)
        if isinstance(first, np.ndarray):
            import dask.array

            shape = np.nan, *first.shape[1:]
            blocks = [dask.array.from_delayed(task, shape, first.dtype) for task in tasks]
            return dask.array.concatenate(blocks)
        import dask.bag

        # A bag holds lists. Anything else is one item of it.
        return dask.bag.from_delayed(
            (self if isinstance(first, list) else self.map(_alone))._tasks()
        )


def _alone(part: Any) -> list[Any]:
    return [part]


def _as_list(part: Any, number: int) -> list[Any]:
    return list(part)


def parts_of(data: Any) -> Parts:
    """Of a Dask frame, series, array or bag; or `Parts` as they are."""
    if isinstance(data, Parts):
        return data
    if not hasattr(data, "npartitions") or getattr(data, "ndim", None) == 0:
        raise DataError(_NO_PARTITIONS)
    if hasattr(data, "numblocks") and max(data.numblocks[1:], default=1) > 1:
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    pieces = data.to_delayed()
    pieces = list(pieces.ravel() if isinstance(pieces, np.ndarray) else pieces)
    stages: tuple[Stage, ...] = () if hasattr(data, "ndim") else (_as_list,)
    return DaskParts(pieces, [Place(f"partition {at}") for at in range(len(pieces))], stages)


def _beside(name: Boxed, part: Any, cells: Any) -> Any:
    table = Table.of(part)
    if len(cells) != table.n_rows:
        raise DataError(_UNLIKE_PARTITIONS)
    if table.container == "pandas":
        frame = table.source.copy(deep=False)
        frame[name.content] = cells.array if isinstance(cells, pd.Series) else cells
        return frame
    return table.inserted(len(table.names), name.content, np.ravel(cells)).source


def _split_like(data: Any, vector: Any) -> Any:
    if hasattr(vector, "chunks") and hasattr(data, "chunks"):
        is_known = not np.isnan([data.shape[0], vector.shape[0]]).any()
        return (
            vector.rechunk({0: data.chunks[0]}) if is_known and len(data) == len(vector) else vector
        )
    are_known = all(getattr(own, "known_divisions", False) for own in (data, vector))
    if are_known and data.npartitions != vector.npartitions:
        return vector.repartition(divisions=data.divisions, force=True)
    return vector


def _next_position(part: Any) -> int | None:
    """Where an array would have one more column."""
    return part.shape[1] if isinstance(part, np.ndarray) else None


def with_columns(data: Any, columns: dict[str, Any]) -> tuple[Any, Sequence[Any]]:
    """A Dask table with Dask vectors as more columns, and the names that those get.

    Rows are matched by position, as in memory. Dask's own `assign` would match them by index.
    """
    if not (is_dask(data) or isinstance(data, DaskParts)) or not all(
        map(is_dask, columns.values())
    ):
        raise SettingError("With data in parts, give labels and weights as the names of columns.")
    import dask

    parts = parts_of(data)
    assert isinstance(parts, DaskParts)
    tasks, beside = parts._tasks(), dask.delayed(_beside, pure=False)
    width = dask.delayed(_next_position, pure=False)(tasks[0]).compute()
    for name, vector in columns.items():
        pieces = parts_of(_split_like(data, vector)).pieces
        if len(pieces) != len(tasks):
            raise DataError(_UNLIKE_PARTITIONS)
        tasks = [beside(given(name), *pair) for pair in zip(tasks, pieces, strict=True)]
    names = list(columns) if width is None else range(width, width + len(columns))
    return DaskParts(tasks, parts.places), names
