"""One row of a fitted raster network, drawn pixel by pixel on tiles of images.

`starts` is (pixels, images, width): what each pixel knows of the rows above.
"""

import math
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lanes import WIDTH, Lanes, accumulate, load, store
from ptheta.models.neural import tiles
from ptheta.models.neural.tiles import TILE
from ptheta.models.pixels.networks.head import FIRST_LOG_SCALE, LOG_SCALES


class Ends(NamedTuple):
    """The layers before and after a family's own, and the size and the half level of its `Head`."""

    from_left: Array
    last: Array
    last_biases: Array
    output: Array
    output_biases: Array
    n_components: int
    half: float


class Row(NamedTuple):
    """Each is (images, pixels, ...). `known` is NaN where a pixel is to be drawn. The network's
    `inputs` are written, within a margin on either side.
    """

    chances: Array
    known: Array
    inputs: Array


class Gates(NamedTuple):
    here: Array
    left: Array
    back: Array
    gaps: Ints


class Memory(NamedTuple):
    """An LSTM, with its gates in PyTorch's order."""

    from_inputs: Array
    from_state: Array
    biases: Array


class _Work(NamedTuple):
    lefts: Array
    beside: Array
    sums: Array
    outputs: Array


def _work(ends: Ends) -> _Work:
    width, n_lefts = ends.from_left.shape
    return _Work._make(map(tiles.new_tile, (n_lefts, width, 4 * width, len(ends.output))))


@helper
def _begin(ends: Ends, row: Row, starts: Array, first: int, j: int, work: _Work) -> None:
    n_inputs = row.inputs.shape[2]
    tiles.gather(starts[j][first : first + TILE], work.beside)
    for image in range(min(TILE, len(row.inputs) - first)):
        for at in range(len(work.lefts)):
            work.lefts[at, image] = row.inputs[first + image, j + at // n_inputs, at % n_inputs]
    tiles.add_products(ends.from_left, work.lefts, work.beside)


@helper
def _glu(sums: Array, width: int, unit: int, at: int) -> Lanes:
    return tiles.gated(load(sums, (unit, at)), load(sums, (width + unit, at)))


@helper
def _draw(ends: Ends, outputs: Array, lane: int, chances: Array, pixel: Array) -> None:
    """`Head.draw`, for one pixel."""
    n_channels, size, is_binary = len(chances), ends.n_components, ends.half == 1
    slope = n_channels * size * (1 if is_binary else 3)
    for channel in range(n_channels):
        chosen, best, scale = 0, -np.inf, 1.0
        if not is_binary:
            for own in range(size):
                merit = outputs[(2 * n_channels + channel) * size + own, lane]
                if merit + chances[channel, 1 + own] > best:
                    chosen, best = own, merit + chances[channel, 1 + own]
            raw = outputs[(n_channels + channel) * size + chosen, lane] + FIRST_LOG_SCALE
            scale = math.exp(min(max(raw, LOG_SCALES[0]), LOG_SCALES[1]))
        value = outputs[channel * size + chosen, lane] + scale * chances[channel, 0]
        for before in range(channel):
            value += outputs[slope + chosen, lane] * pixel[before]
            slope += size
        level = np.floor(min(max(value, -1.0), 1.0) * 0.5 / ends.half)
        pixel[channel] = (2 * level + 1) * ends.half


@helper
def _finish(ends: Ends, row: Row, first: int, j: int, work: _Work) -> None:
    beside, width, n_channels = work.beside, len(work.beside), row.known.shape[2]
    tiles.spread(ends.last_biases, work.sums[: 2 * width])
    tiles.add_products(ends.last, beside, work.sums[: 2 * width])
    for unit in range(width):
        for at in range(0, TILE, WIDTH):
            accumulate(beside, (unit, at), _glu(work.sums, width, unit, at))
    tiles.spread(ends.output_biases, work.outputs)
    tiles.add_products(ends.output, beside, work.outputs)
    margin = (row.inputs.shape[1] - row.known.shape[1]) // 2
    for lane in range(min(TILE, len(row.inputs) - first)):
        pixel, known = row.inputs[first + lane, margin + j], row.known[first + lane, j]
        for channel in range(n_channels):
            pixel[channel] = known[channel]
        if math.isnan(known[0]):
            _draw(ends, work.outputs, lane, row.chances[first + lane, j], pixel)
        for mark in range(n_channels, len(pixel)):
            pixel[mark] = np.trunc(pixel[mark - n_channels] * 1.001)


@kernel
def _gated_row(
    ends: Ends, gates: Gates, row: Row, starts: Array, told: Array, work: _Work, earlier: Array
) -> None:
    beside, width = work.beside, len(work.beside)
    sums = work.sums[: 2 * width]
    for first in range(0, len(row.inputs), TILE):
        for j in range(len(starts)):
            _begin(ends, row, starts, first, j, work)
            for layer, gap in enumerate(gates.gaps):
                left = earlier[layer, j % gap]
                tiles.gather(told[layer, j][first : first + TILE], sums)
                tiles.add_products(gates.here[layer], beside, sums)
                tiles.add_products(gates.left[layer], left[: width * (j >= gap)], sums)
                tiles.copy(beside, left)
                for unit in range(width):
                    for at in range(0, TILE, WIDTH):
                        store(sums, (unit, at), _glu(sums, width, unit, at))
                tiles.add_products(gates.back[layer], sums[:width], beside)
            _finish(ends, row, first, j, work)


def draw_gated_row(ends: Ends, gates: Gates, row: Row, starts: Array, told: Array) -> None:
    """`told` is (layers, pixels, images, 2 · width)."""
    earlier = tiles.new_tile(len(gates.gaps), gates.gaps.max(), starts.shape[2])
    _gated_row(ends, gates, row, starts, told, _work(ends), earlier)


@helper
def _times_tanh(factor: Lanes, x: Lanes) -> Lanes:
    return tiles.gated(2.0 * factor, 2.0 * x) - factor


@kernel
def _recurrent_row(
    ends: Ends, memory: Memory, row: Row, starts: Array, work: _Work, state: Array, cells: Array
) -> None:
    sums, width = work.sums, len(state)
    for first in range(0, len(row.inputs), TILE):
        state[:], cells[:] = 0, 0
        for j in range(len(starts)):
            _begin(ends, row, starts, first, j, work)
            tiles.spread(memory.biases, sums)
            tiles.add_products(memory.from_inputs, work.beside, sums)
            tiles.add_products(memory.from_state, state, sums)
            for unit in range(width):
                for at in range(0, TILE, WIDTH):
                    kept = tiles.gated(load(cells, (unit, at)), load(sums, (width + unit, at)))
                    taken = tiles.gated(1.0, load(sums, (unit, at)))
                    cell = kept + _times_tanh(taken, load(sums, (2 * width + unit, at)))
                    shown = _times_tanh(tiles.gated(1.0, load(sums, (3 * width + unit, at))), cell)
                    store(cells, (unit, at), cell)
                    store(state, (unit, at), shown)
                    accumulate(work.beside, (unit, at), shown)
            _finish(ends, row, first, j, work)


def draw_recurrent_row(ends: Ends, memory: Memory, row: Row, starts: Array) -> None:
    state, cells = tiles.new_tile(2, starts.shape[2])
    _recurrent_row(ends, memory, row, starts, _work(ends), state, cells)
