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

_MERGED_AT_ONCE = 8
_FETCHED_AT_ONCE = 8


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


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
    buffers: list[pickle.PickleBuffer] = []
    size = len(pickle.dumps(part, 5, buffer_callback=buffers.append))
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
    if not hasattr(data, "to_delayed"):
        raise DataError("Give a Dask frame, array or bag, not a delayed value.")
    if hasattr(data, "numblocks") and max(data.numblocks[1:], default=1) > 1:
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    pieces = data.to_delayed()
    pieces = list(pieces.ravel() if isinstance(pieces, np.ndarray) else pieces)
    stages: tuple[Stage, ...] = () if hasattr(data, "ndim") else (_as_list,)
    return DaskParts(pieces, [Place(f"partition {at}") for at in range(len(pieces))], stages)


def with_columns(data: Any, columns: dict[str, Any]) -> tuple[Any, Sequence[Any]]:
    """A Dask frame or array with Dask vectors as more columns, and the names that those get."""
    if not all(map(is_dask, (data, *columns.values()))):
        raise SettingError("With data in parts, give labels and weights as the names of columns.")
    if hasattr(data, "columns"):
        return data.assign(**columns), list(columns)
    import dask.array

    wider = dask.array.concatenate([data, *(own[:, None] for own in columns.values())], axis=1)
    return wider, range(data.shape[1], wider.shape[1])
