"""The mean, histogram and median of each pixel, in memory that does not grow with the images."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.jit import kernel
from ptheta.core.progress import task
from ptheta.core.threads import map_items, row_slices
from ptheta.data.images.sources import Held, Source

_BATCH_BYTES = 2**25
_MOST_BYTES = 2**29
_MOST_HISTOGRAM_BYTES = 2**32
# So many levels add up within 16 bits.
_SUMMED_AT_ONCE = 256
_SUMMED_WIDTH = 4096
# Fewer are summed before a second thread has woken.
_LEAST_SHARED_BYTES = 2**22
# The counts of so many values fit in the first cache.
_COUNTED_WIDTH = 32
_STAGED_WIDTH = 512
_STAGED_ROWS = 512


def batch_slices(n_images: int, size: int) -> list[slice]:
    return row_slices(n_images, max(_BATCH_BYTES // size, 2))


def _blocks(source: Source, rows: Ints) -> Iterator[tuple[Array, Ints]]:
    """Matrices with an image in each row, and which of those rows are wanted."""
    if isinstance(source, Held):
        yield source.pixels.reshape(-1, source.form.size), rows
        return
    with task("Reading images", len(rows)) as advance:
        for part in batch_slices(len(rows), source.form.size):
            pixels = source.read(rows[part])
            yield pixels.reshape(len(pixels), -1), np.arange(len(pixels))
            advance(len(pixels))


@kernel
def _add(matrix: Array, rows: Ints, start: int, sums: Array, totals: Array) -> None:
    width = len(sums)
    for first in range(0, len(rows), _SUMMED_AT_ONCE):
        sums[:] = 0
        for row in rows[first : first + _SUMMED_AT_ONCE]:
            levels = matrix[row, start : start + width]
            for j in range(width):
                sums[j] += levels[j]
        for j in range(width):
            totals[j] += sums[j]


@kernel
def _count(matrix: Array, rows: Ints, start: int, staged: Array, counts: Array) -> None:
    """A tile is copied first: going down a few columns of the matrix would wait on memory."""
    width = len(counts)
    for first in range(0, len(rows), len(staged)):
        height = min(len(staged), len(rows) - first)
        for i in range(height):
            levels, copy = matrix[rows[first + i], start : start + width], staged[i]
            for j in range(width):
                copy[j] = levels[j]
        for left in range(0, width, _COUNTED_WIDTH):
            own = counts[left : left + _COUNTED_WIDTH]
            for i in range(height):
                levels = staged[i, left : left + _COUNTED_WIDTH]
                for j in range(len(own)):
                    own[j, levels[j]] += 1


@kernel
def _middles(counts: Array, n: int, out: Floats) -> None:
    for j in range(len(counts)):
        low, seen = 0, counts[j, 0]
        while seen <= (n - 1) // 2:
            low += 1
            seen += counts[j, low]
        high = low
        while seen <= n // 2:
            high += 1
            seen += counts[j, high]
        out[j] = (low + high) / 2


def _across(
    width: int, step: int, work: Callable[[slice], None], n_jobs: int | None = None
) -> None:
    map_items(work, [slice(at, min(at + step, width)) for at in range(0, width, step)], n_jobs)


def _of_part(
    statistic: Callable[..., Array], more: tuple[Any, ...], part: tuple[Source, Ints]
) -> Array:
    return statistic(*part, *more)


def totals(source: Source, rows: Ints) -> Array:
    """The sum of each value over the images."""
    if parts := source.parts(rows):
        return parts.map(partial(_of_part, totals, ())).reduce(np.add)
    sums = np.zeros(source.form.size, np.int64)

    def add(matrix: Array, wanted: Ints) -> None:
        def work(at: slice) -> None:
            _add(matrix, wanted, at.start, np.empty(at.stop - at.start, np.uint16), sums[at])

        is_small = len(wanted) * len(sums) < _LEAST_SHARED_BYTES
        _across(len(sums), _SUMMED_WIDTH, work, 1 if is_small else None)

    for block in _blocks(source, rows):
        add(*block)
    return sums


def _staging() -> Array:
    # Rows a power of two apart would share their places in the cache.
    return np.empty((_STAGED_ROWS, _STAGED_WIDTH + 64), np.uint8)


def histogram(source: Source, rows: Ints, band: slice) -> Array:
    """(values, levels): the counts of a band of each image's values."""
    shape = band.stop - band.start, source.form.n_levels
    if 4 * shape[0] * shape[1] > _MOST_HISTOGRAM_BYTES:
        raise DataError(
            f"A histogram for each pixel of {source.form} images would not fit in memory. Ask for "
            "one pixel with at=(row, column), or open them at a smaller size."
        )
    if parts := source.parts(rows):
        return parts.map(partial(_of_part, histogram, (band,))).reduce(np.add)
    counts = np.zeros(shape, np.int32)

    def count(matrix: Array, wanted: Ints) -> None:
        def work(at: slice) -> None:
            _count(matrix, wanted, band.start + at.start, _staging(), counts[at])

        _across(len(counts), _STAGED_WIDTH, work)

    for block in _blocks(source, rows):
        count(*block)
    return counts


def median(source: Source, rows: Ints) -> Floats:
    """Files are read once for each band of values whose counts, or pixels if fewer, fit."""
    form, middles = source.form, np.empty(source.form.size)
    if isinstance(source, Held):
        _median_of(*next(_blocks(source, rows)), middles)
        return middles
    n_count_bytes = 4 * form.n_levels
    for band in row_slices(form.size, _MOST_BYTES // min(len(rows), n_count_bytes)):
        if len(rows) > n_count_bytes:
            _middles(histogram(source, rows, band), len(rows), middles[band])
            continue
        gathered, filled = np.empty((len(rows), band.stop - band.start), np.uint8), 0
        for matrix, _ in _blocks(source, rows):
            gathered[filled : (filled := filled + len(matrix))] = matrix[:, band]
        _median_of(gathered, np.arange(len(rows)), middles[band])
    return middles


def _median_of(matrix: Array, rows: Ints, out: Floats) -> None:
    def work(at: slice) -> None:
        counts = np.zeros((at.stop - at.start, 256), np.int32)
        _count(matrix, rows, at.start, _staging(), counts)
        _middles(counts, len(rows), out[at])

    _across(len(out), _STAGED_WIDTH, work)


def resample(source: Source, rows: Ints, n: int, rng: np.random.Generator) -> Array:
    """Pixels (n, places, channels), each from an image drawn at random."""
    form = source.form
    n_places = form.height * form.width
    donors = rng.integers(len(rows), size=n * n_places)
    order = np.argsort(donors, kind="stable")
    donors, drawn = donors[order], np.empty((len(order), form.n_channels), np.uint8)
    first = 0
    for matrix, wanted in _blocks(source, rows):
        own = slice(*donors.searchsorted([first, first + len(wanted)]))
        places = matrix.reshape(len(matrix), n_places, -1)
        drawn[order[own]] = places[wanted[donors[own] - first], order[own] % n_places]
        first += len(wanted)
    return drawn
