"""A perceptron whose outputs for a column see only earlier columns (Germain et al. 2015).

Its tensors are (features, rows), which keeps each feature's values side by side in memory.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptheta.core.arrays import Bools
from ptheta.models.neural.dense import random_weights, zero_weights


class _MaskedLinear(nn.Module):
    mask: Tensor

    def __init__(self, mask: Bools, gain: float, rng: np.random.Generator) -> None:
        super().__init__()
        self.register_buffer("mask", torch.from_numpy(mask).float(), persistent=False)
        self.weights = random_weights(rng, gain, *mask.shape)
        self.weights.data *= self.mask / self.mask.sum(1, keepdim=True).clamp(min=1).sqrt()

    def forward(self) -> Tensor:
        return self.weights * self.mask


class MaskedNetwork(nn.Module):
    """The sizes count each column's inputs and outputs. All outputs see the context, and start
    at zero. Inputs also reach the outputs directly, so linear relations need no hidden units.
    """

    def __init__(
        self,
        input_sizes: Sequence[int],
        output_sizes: Sequence[int],
        n_context: int,
        hidden: Sequence[int],
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        # A unit's rank is the first column whose outputs may use it.
        columns = np.arange(len(input_sizes))
        inputs = np.r_[np.zeros(n_context, int), (columns + 1).repeat(input_sizes)]
        first = 0 if n_context or len(columns) == 1 else 1
        units = [first + np.arange(size) * (len(columns) - first) // size for size in hidden]
        ranks = [inputs, *units, columns.repeat(output_sizes)]
        gains = [1.0] * len(hidden) + [0.0]
        self.layers = nn.ModuleList(
            _MaskedLinear(after[:, None] >= before, gain, rng)
            for before, after, gain in zip(ranks, ranks[1:], gains, strict=False)
        )
        self.direct = _MaskedLinear(ranks[-1][:, None] >= inputs, 0.0, rng)
        self.biases = nn.ParameterList(zero_weights(len(own), 1) for own in ranks[1:])
        self.edges = [own.searchsorted(np.arange(len(columns) + 2)).tolist() for own in ranks]

    def masked_layers(self) -> list[tuple[Tensor, Tensor]]:
        return [(own(), bias) for own, bias in zip(self.layers, self.biases, strict=True)]

    def size(self, hidden_price: float) -> Tensor:
        """The sum of the weights' absolute values, with those of hidden units at their price."""
        hidden = sum(own.abs().sum() for own, _ in self.masked_layers())
        return self.direct().abs().sum() + hidden_price * hidden

    def forward(self, inputs: Tensor, context: Tensor) -> Tensor:
        hidden = inputs = torch.cat([context, inputs]) if len(context) else inputs
        *inner, (last, last_bias) = self.masked_layers()
        for weights, bias in inner:
            hidden = functional.silu(torch.addmm(bias, weights, hidden))
        return torch.addmm(last_bias, last, hidden).addmm_(self.direct(), inputs)

    @torch.no_grad()
    def sweep(self, context: Tensor, decide: Callable[[int, Tensor], Tensor]) -> Tensor:
        """The inputs, which `decide(column, its outputs)` gives in turn. Each unit is computed
        once, when its own inputs are ready, so this has the multiplications of one `forward`.
        """
        edges, layers, direct = self.edges, self.masked_layers(), self.direct()
        states = [context.new_empty(own[-1], context.shape[1]) for own in edges[:-1]]
        states[0][: len(context)] = context
        for column in range(len(edges[0]) - 2):
            for depth, (weights, bias) in enumerate(layers):
                units, seen = (
                    slice(*edges[depth + 1][column : column + 2]),
                    edges[depth][column + 1],
                )
                if units.start < units.stop:
                    sums = torch.addmm(bias[units], weights[units, :seen], states[depth][:seen])
                    if depth + 1 < len(layers):
                        states[depth + 1][units] = functional.silu(sums, inplace=True)
            start, stop = edges[0][column + 1 : column + 3]
            outputs = sums.addmm_(direct[units, :start], states[0][:start])
            states[0][start:stop] = decide(column, outputs)
        return states[0][len(context) :]
