"""Networks that predict each pixel from those above it and to its left."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import glu

from ptheta.core.arrays import Array
from ptheta.models.neural.dense import random_weights
from ptheta.models.neural.noise import Fresh, Noise
from ptheta.models.neural.tiles import singles
from ptheta.models.pixels.layout import Layout
from ptheta.models.pixels.networks.base import ImageNetwork
from ptheta.models.pixels.networks.head import Head
from ptheta.models.pixels.networks.layers import Affine, Conv, Hints, padded
from ptheta.models.pixels.networks.raster_kernels import (
    Ends,
    Gates,
    Memory,
    Row,
    draw_gated_row,
    draw_recurrent_row,
)

_COMPONENTS = 5
_HINTS = 8
# The first layer sees so many pixels up, left and right.
_REACH = 2
_COMPLETIONS = 8

# Takes a row's `above`, (n, 1, width, channels), and draws the row.
RowDrawer = Callable[[Tensor, Row], None]


class Raster(ImageNetwork):
    """Two streams: `above` knows the earlier rows, and `beside` the earlier pixels of its own."""

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(layout, rng)
        form, width = layout.form, layout.widths[0]
        self.head = Head(form, _COMPONENTS)
        self.n_inputs = form.n_channels * (1 if self.head.is_binary else 2)
        self.hints = Hints((form.height, form.width), layout.n_context, _HINTS, rng)
        self.hinted = Affine(_HINTS, width, rng, 0.5)
        self.from_above = Conv(self.n_inputs, width, (_REACH, 2 * _REACH + 1), rng)
        self.from_left = random_weights(rng, 0.5, _REACH * self.n_inputs, width)
        self.last, self.output = (
            Affine(width, 2 * width, rng),
            Affine(width, self.head.width, rng, 0.3),
        )

    @abstractmethod
    def _streams(self, above: Tensor, beside: Tensor, context: Tensor) -> Tensor:
        """The last state of `beside`, for all pixels at once."""

    @abstractmethod
    def _cached(self, context: Tensor) -> RowDrawer:
        """The same for one pixel after the other, computing each state once."""

    def _ends(self) -> Ends:
        weights = (
            self.from_left.T,
            self.last.weight,
            self.last.bias,
            self.output.weight,
            self.output.bias,
        )
        return Ends._make((*map(_array, weights), self.head.size, self.head.half))

    def _inputs(self, x: Tensor) -> Tensor:
        """Black and white are marked, since pictures pile up there."""
        return x if self.head.is_binary else torch.cat([x, (x * 1.001).trunc()], -1)

    def _outputs(self, state: Tensor) -> Tensor:
        return self.output(state + glu(self.last(state)))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        inputs = self._inputs(x)
        above = self.from_above(padded(inputs, _REACH, -1, _REACH, _REACH), 0)
        above = above + self.hinted(self.hints(context))
        lefts = torch.cat([padded(inputs, 0, 0, at, -at) for at in range(_REACH, 0, -1)], -1)
        return self._outputs(self._streams(above, above + lefts @ self.from_left, context))

    def log_prob(self, x: Tensor, context: Tensor, noise: Noise, n_draws: int) -> Tensor:
        return self.head.log_prob(self(x, context), x).sum((1, 2))

    def sweep(self, context: Tensor, chances: Tensor, known: Tensor | None = None) -> Tensor:
        """Images that are drawn in raster order, but for the `known` pixels that are not NaN."""
        form, draw_row = self.form, self._cached(context)
        shape = len(context), form.height + _REACH, form.width + 2 * _REACH, self.n_inputs
        inputs, hints = context.new_zeros(shape), self.hints(context)
        if known is None:
            known = context.new_full((), torch.nan).expand(len(context), *form.shape)
        for i in range(form.height):
            above = self.from_above(inputs[:, i : i + _REACH], 0) + self.hinted(hints[:, i : i + 1])
            row = Row(
                _array(chances[:, i]),
                _array(known[:, i]),
                np.zeros((len(context), *shape[2:]), np.float32),
            )
            draw_row(above, row)
            inputs[:, i + _REACH] = torch.from_numpy(row.inputs)
        return inputs[:, _REACH:, _REACH:-_REACH, : form.n_channels]

    def draw(self, context: Tensor, noise: Noise, temperature: float) -> Tensor:
        return self.sweep(context, self.head.chances(noise, self.form.shape[:2], temperature))

    def fill(self, x: Tensor, hidden: Tensor, context: Tensor, noise: Noise, draw: bool) -> Tensor:
        """Completions, weighed by how well they predict the known pixels that follow. Where none
        follow, each is an exact draw.
        """
        assert isinstance(noise, Fresh)
        order = hidden.flatten(1)
        count = 1 if draw and (order[:, 1:] >= order[:, :-1]).all() else _COMPLETIONS
        x, hidden, context = (own.repeat_interleave(count, 0) for own in (x, hidden, context))
        chances = self.head.chances(Fresh(context, noise.rng), self.form.shape[:2], 1.0)
        filled = self.sweep(context, chances, x.masked_fill(hidden, torch.nan))
        if count == 1:
            return filled
        logs = (self.head.log_prob(self(filled, context), filled) * ~hidden[..., 0]).sum((1, 2))
        logs, filled = logs.view(-1, count), filled.unflatten(0, (-1, count))
        if draw:
            best = (logs - (-noise.uniform(1, count)[0].log()).log()).argmax(1)
            return filled[torch.arange(len(best)), best]
        return torch.einsum("nk,nkhwc->nhwc", logs.softmax(1), filled)


def _array(tensor: Tensor) -> Array:
    return singles(tensor.numpy())


class _Gate(nn.Module):
    def __init__(self, width: int, n_context: int, gap: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.gap = gap
        self.down, self.across = (
            Conv(width, 2 * width, (2, 3), rng),
            Affine(width, 2 * width, rng, 0.5),
        )
        self.told = random_weights(rng, 0.3, n_context, 2 * width)
        self.here, self.left = (
            random_weights(rng, 0.5 / width**0.5, width, 2 * width) for _ in "hl"
        )
        self.back = random_weights(rng, 0.7 / width**0.5, width, width)

    def vertical(self, gates: Tensor, above: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """The next state of `above`, and what it tells `beside`."""
        if context.shape[1]:
            gates = gates + (context @ self.told)[:, None, None]
        above = above + glu(gates)
        return above, self.across(above)

    def horizontal(self, told: Tensor, beside: Tensor, left: Tensor) -> Tensor:
        """All are matrices with a pixel in each row."""
        gates = torch.addmm(told, beside, self.here).addmm_(left, self.left)
        return torch.addmm(beside, glu(gates), self.back)


class Gated(Raster):
    """Gated convolutions in two stacks, which leave no blind spot (van den Oord et al. 2016).
    Their taps spread out, so that few layers see far.
    """

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(layout, rng)
        n_doublings = max(1, (max(layout.form.shape[:2]) - 1).bit_length() - 1)
        self._gates = [
            _Gate(layout.widths[0], layout.n_context, 2 ** (at % n_doublings), rng)
            for at in range(layout.depth)
        ]
        self.gates = nn.ModuleList(self._gates)

    def _streams(self, above: Tensor, beside: Tensor, context: Tensor) -> Tensor:
        for gate in self._gates:
            gates = gate.down(padded(above, gate.gap, 0, 0, 0), (0, gate.gap), 1, gate.gap)
            above, told = gate.vertical(gates, above, context)
            left = padded(beside, 0, 0, gate.gap, -gate.gap)
            flat = (own.flatten(0, 2) for own in (told, beside, left))
            beside = gate.horizontal(*flat).view(above.shape)
        return beside

    def _cached(self, context: Tensor) -> RowDrawer:
        earlier: list[list[Tensor]] = [[] for _ in self._gates]
        by_gate = [(gate.here.T, gate.left.T, gate.back.T) for gate in self._gates]
        weights = (_array(torch.stack(own)) for own in zip(*by_gate, strict=True))
        ends, gates = (
            self._ends(),
            Gates._make((*weights, np.array([own.gap for own in self._gates]))),
        )

        def draw_row(above: Tensor, row: Row) -> None:
            first, told = above, []
            for gate, rows in zip(self._gates, earlier, strict=True):
                rows.append(above)
                higher = rows.pop(0) if len(rows) > gate.gap else torch.zeros_like(above)
                sums = gate.down(torch.cat([higher, above], 1), (0, gate.gap), 1, (1, gate.gap))
                above, own = gate.vertical(sums, above, context)
                told.append(own[:, 0].transpose(0, 1))
            starts = _array(first[:, 0].transpose(0, 1))
            draw_gated_row(ends, gates, row, starts, _array(torch.stack(told)))

        return draw_row


def _memory(n_in: int, width: int, rng: np.random.Generator, both_ways: bool = False) -> nn.LSTM:
    memory = nn.LSTM(n_in, width, batch_first=True, bidirectional=both_ways, device="meta")
    memory.to_empty(device="cpu").float().requires_grad_(False)
    for name, weights in memory.named_parameters():
        weights.copy_(random_weights(rng, n_in**-0.5 * ("weight" in name), *weights.shape).detach())
        if "bias_hh" in name:
            weights[width : 2 * width] = 1  # The forget gate starts open.
    return memory.requires_grad_()


class Recurrent(Raster):
    """LSTMs run both ways along the rows above, down each column, and along the pixel's own row,
    so that every earlier pixel is seen (after van den Oord, Kalchbrenner and Kavukcuoglu 2016).
    """

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(layout, rng)
        width = layout.widths[0]
        self.sideways = _memory(width, -(-width // 2), rng, both_ways=True)
        self.down, self.along = _memory(width, width, rng), _memory(width, width, rng)
        self.told = random_weights(rng, 0.3, layout.n_context, width)

    def _spread(self, above: Tensor, context: Tensor) -> Tensor:
        above = above + (context @ self.told)[:, None, None]
        both_ways = self.sideways(above.flatten(0, 1))[0][..., : above.shape[3]]
        return above + both_ways.reshape(above.shape)

    def _streams(self, above: Tensor, beside: Tensor, context: Tensor) -> Tensor:
        columns = self._spread(above, context).transpose(1, 2)
        beside = beside + self.down(columns.flatten(0, 1))[0].reshape(columns.shape).transpose(1, 2)
        return beside + self.along(beside.flatten(0, 1))[0].reshape(beside.shape)

    def _cached(self, context: Tensor) -> RowDrawer:
        zeros = context.new_zeros(len(context) * self.form.width, self.layout.widths[0])
        state, ends, down = (zeros, zeros), self._ends(), list(self.down.parameters())
        from_inputs, from_state, bias, other_bias = self.along.parameters()
        along = Memory(_array(from_inputs), _array(from_state), _array(bias + other_bias))

        def draw_row(above: Tensor, row: Row) -> None:
            nonlocal state
            state = torch.lstm_cell(self._spread(above, context).flatten(0, 2), state, *down)
            starts = (above + state[0].view(above.shape))[:, 0].transpose(0, 1)
            draw_recurrent_row(ends, along, row, _array(starts))

        return draw_row
