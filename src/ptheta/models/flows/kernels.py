"""Fitted masked networks on tiles of rows. They skip the weights that the masks hide, and in
either direction compute each unit once.
"""

import math
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lanes import WIDTH, accumulate, at_least, fill_singles, load, store
from ptheta.models.neural import tiles
from ptheta.models.neural.tiles import TILE

LARGEST_LOG_SCALE = 4.0


class Stack(NamedTuple):
    """Masked networks of one shape; the weights' first axis goes over them.

    A *state* is a tile of the context and inputs, followed by each hidden layer from its entry in
    `firsts`. `inner`, `inner_biases` and `n_seen` have an entry for each unit past the inputs.
    `edges[depth, column]` counts the units of the inputs, a hidden layer or the outputs that
    earlier columns may use.
    """

    inner: Array
    inner_biases: Array
    last: Array
    direct: Array
    last_biases: Array
    n_seen: Ints
    firsts: Ints
    edges: Ints


@helper
def _compute_hidden(stack: Stack, layer: int, start: int, stop: int, state: Array) -> None:
    """The hidden units that these columns are the first to use."""
    firsts, edges = stack.firsts, stack.edges
    for depth in range(1, len(firsts) - 1):
        low, high = firsts[depth] + edges[depth, start], firsts[depth] + edges[depth, stop]
        for unit in range(low, high, 2):
            pair, own, below = (
                state[unit : min(unit + 2, high)],
                unit - firsts[1],
                firsts[depth - 1],
            )
            tiles.spread(stack.inner_biases[layer][own:], pair)
            seen = state[below : below + stack.n_seen[own + len(pair) - 1]]
            tiles.add_products(stack.inner[layer][own:], seen, pair)
        tiles.silu(state[low:high])


@helper
def _compute_outputs(stack: Stack, layer: int, column: int, state: Array, outputs: Array) -> None:
    edges, top = stack.edges, stack.firsts[-2]
    first = edges[-1, column]
    tiles.spread(stack.last_biases[layer][first:], outputs)
    tiles.add_products(stack.last[layer][first:], state[top : top + edges[-2, column + 1]], outputs)
    tiles.add_products(stack.direct[layer][first:], state[: edges[0, column + 1]], outputs)


@helper
def _make_positive(parameters: Array, log_scales: Array) -> None:
    """All but the shift, whose place in the order is first. The scale is next."""
    for unit in range(1, len(parameters)):
        for at in range(0, TILE, WIDTH):
            raw = load(parameters, (unit, at))
            limited = raw / (1.0 + at_least(raw, 0.0 - raw) * (1 / LARGEST_LOG_SCALE))
            store(parameters, (unit, at), tiles.exp_within_four(limited))
            if unit == 1:
                accumulate(log_scales, (0, at), limited)


@helper
def _spline(
    point: float, parameters: Array, row: int, bound: float, is_inverse: bool
) -> tuple[float, float]:
    """`Spline` for one point within its bounds: the image, and the slope on the way forward."""
    n_bins, across, up = len(parameters) // 3, 0.0, 0.0
    widths, heights, slopes = parameters[2:], parameters[2 + n_bins :], parameters[1 + 2 * n_bins :]
    for at in range(n_bins):
        across, up = across + widths[at, row], up + heights[at, row]
    across, up = 2 * bound / across, 2 * bound / up
    at, left, bottom = 0, -bound, -bound
    width, height = across * widths[0, row], up * heights[0, row]
    while at < n_bins - 1 and (bottom + height if is_inverse else left + width) <= point:
        at, left, bottom = at + 1, left + width, bottom + height
        width, height = across * widths[at, row], up * heights[at, row]
    first = slopes[at, row] if at else 1.0
    last = slopes[at + 1, row] if at < n_bins - 1 else 1.0
    slope = height / width
    if is_inverse:
        risen = min((point - bottom) / height, 1.0)
        lean = first * (1 - risen) - last * risen
        root = math.sqrt(lean * lean + 4 * slope * slope * risen * (1 - risen))
        ahead = 2 * slope * risen if lean > 0 else root - lean
        behind = root + lean if lean > 0 else 2 * slope * (1 - risen)
        return left + width * ahead / (ahead + behind), 1.0
    share = min((point - left) / width, 1.0)
    rest, middle = 1 - share, share * (1 - share)
    inverse = 1 / (slope + (first + last - 2 * slope) * middle)
    numerator = last * share * share + 2 * slope * middle + first * rest * rest
    image = bottom + height * (slope * share * share + first * middle) * inverse
    return image, numerator * (slope * inverse) ** 2


@helper
def _mirror(tile: Array) -> None:
    for low in range(len(tile) // 2):
        high = len(tile) - 1 - low
        for at in range(0, TILE, WIDTH):
            kept = load(tile, (low, at))
            store(tile, (low, at), load(tile, (high, at)))
            store(tile, (high, at), kept)


@kernel
def _transform(
    stack: Stack,
    bound: float,
    is_inverse: bool,
    given: Array,
    context: Array,
    images: Array,
    log_determinants: Array,
    state: Array,
    points: Array,
    parameters: Array,
    logs: Array,
) -> None:
    n_layers, size, inputs = len(stack.last), len(points), state[context.shape[1] :]
    for first in range(0, len(given), TILE):
        count = min(TILE, len(given) - first)
        tiles.gather(given[first : first + count], points)
        tiles.gather(context[first : first + count], state)
        logs[:] = 0
        for step in range(n_layers):
            layer = n_layers - 1 - step if is_inverse else step
            if step:
                _mirror(points)
            if not is_inverse:
                tiles.copy(points, inputs)
            for j in range(size):
                if is_inverse or not j:
                    _compute_hidden(stack, layer, j, j + 1 if is_inverse else size, state)
                _compute_outputs(stack, layer, j, state, parameters)
                _make_positive(parameters, logs)
                for at in range(0, TILE * (not is_inverse), WIDTH):
                    centred = load(points, (j, at)) - load(parameters, (0, at))
                    store(points, (j, at), centred * load(parameters, (1, at)))
                for row in range(count * (bound > 0)):
                    if abs(points[j, row]) < bound:
                        points[j, row], slope = _spline(
                            points[j, row], parameters, row, bound, is_inverse
                        )
                        logs[0, row] += math.log(slope)
                for at in range(0, TILE * is_inverse, WIDTH):
                    centred = load(points, (j, at)) / load(parameters, (1, at))
                    store(points, (j, at), centred + load(parameters, (0, at)))
                    store(inputs, (j, at), load(points, (j, at)))
        tiles.scatter(points, images[first : first + count])
        tiles.scatter(logs, log_determinants[first : first + count])


def transform(
    stack: Stack, bound: float, given: Array, context: Array, is_inverse: bool
) -> tuple[Array, Array]:
    """Autoregressive layers with the columns reversed between them: the images, and on the way
    forward their log determinants. `bound` is that of the splines, or 0 for affine layers.
    """
    given, context = tiles.singles(given), tiles.singles(context)
    images, logs = np.empty_like(given), np.empty((len(given), 1), np.float32)
    heights = stack.firsts[-1], given.shape[1], stack.edges[-1, 1], 1
    state, points, parameters, sums = map(tiles.new_tile, heights)
    _transform(
        stack, bound, is_inverse, given, context, images, logs, state, points, parameters, sums
    )
    return images, logs[:, 0]


@helper
def _accumulate_chances(logits: Array) -> None:
    for at in range(0, TILE, WIDTH):
        top, running = load(logits, (0, at)), fill_singles(0.0)
        for code in range(1, len(logits)):
            top = at_least(load(logits, (code, at)), top)
        for code in range(len(logits)):
            running += tiles.exp(load(logits, (code, at)) - top)
            store(logits, (code, at), running)


@kernel
def _choose_levels(
    stack: Stack, shares: Array, context: Array, state: Array, logits: Array, codes: Ints
) -> None:
    for first in range(0, len(shares), TILE):
        count = min(TILE, len(shares) - first)
        tiles.gather(context[first : first + count], state)
        for j in range(shares.shape[1]):
            features = state[stack.edges[0, j + 1] : stack.edges[0, j + 2]]
            # A bit has a logit and a feature for its second code only.
            n_implied = int(len(features) == 1)
            running = logits[: n_implied + len(features)]
            running[0], features[:] = 0, 0
            _compute_hidden(stack, 0, j, j + 1, state)
            _compute_outputs(stack, 0, j, state, running[n_implied:])
            _accumulate_chances(running)
            for row in range(count):
                target, code = shares[first + row, j] * running[-1, row], 0
                for below in range(len(running) - 1):
                    code += running[below, row] < target
                codes[first + row, j] = code
                if code >= n_implied:
                    features[code - n_implied, row] = 1


def choose_levels(stack: Stack, shares: Array, context: Array) -> Ints:
    """Each level in turn, as the code at which its CDF reaches its share: (rows, levels)."""
    codes = np.empty(shares.shape, np.int64)
    state, logits = (
        tiles.new_tile(stack.firsts[-1]),
        tiles.new_tile(np.diff(stack.edges[-1]).max() + 1),
    )
    _choose_levels(stack, tiles.singles(shares), tiles.singles(context), state, logits, codes)
    return codes
