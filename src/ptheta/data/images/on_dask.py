"""Sources of images whose statistics are taken on Dask's workers."""

from functools import partial
from typing import Any

import numpy as np

from ptheta.core.arrays import Array, Ints
from ptheta.core.errors import DataError
from ptheta.core.threads import row_slices
from ptheta.data.images.form import pixels_of
from ptheta.data.images.sources import Files, Held, Source
from ptheta.data.parts.on_dask import DaskParts, given, parts_of
from ptheta.data.parts.parts import Parts

_FILES_A_PART = 2000


def _held(rows: Any, block: Array) -> tuple[Source, Ints]:
    return Held(*pixels_of(block)), rows.content


class Blocks(Source):
    """A Dask array."""

    def __init__(self, array: Any) -> None:
        if array.dtype not in (bool, np.uint8, np.uint16) or np.isnan(array.shape).any():
            raise DataError(
                "A Dask array of images must be bool, uint8 or uint16, and know its chunk sizes."
            )
        self.array, self.form = array, pixels_of(np.empty((0, *array.shape[1:]), array.dtype))[1]

    def read(self, rows: Ints) -> Array:
        return pixels_of(self.array[rows].compute())[0]

    def parts(self, rows: Ints) -> Parts:
        import dask

        bounds, blocks = np.cumsum([0, *self.array.chunks[0]]), parts_of(self.array).pieces
        ordered = np.sort(rows)
        owned = np.split(ordered, ordered.searchsorted(bounds[1:-1]))
        pieces = [
            dask.delayed(_held, pure=False)(given(own - first), block)
            for own, first, block in zip(owned, bounds, blocks, strict=False)
            if len(own)
        ]
        return DaskParts(pieces, [None] * len(pieces))


def _all_of(files: Files) -> tuple[Source, Ints]:
    return files, np.arange(len(files.names))


class SharedFiles(Files):
    """Files that the workers see under the same path."""

    def parts(self, rows: Ints) -> Parts:
        names = [
            [self.names[row] for row in rows[at]] for at in row_slices(len(rows), _FILES_A_PART)
        ]
        pieces = [partial(_all_of, Files(self.shelf, own, self.form)) for own in names]
        return DaskParts.of(Parts(pieces, [None] * len(pieces)))
