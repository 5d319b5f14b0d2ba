"""Dense layers whose first weights come from a given generator, never from PyTorch's own."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def random_weights(rng: np.random.Generator, deviation: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(rng.standard_normal(shape, np.float32)) * deviation)


def zero_weights(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, dtype=torch.float32))


class Dense(nn.Module):
    """A perceptron with these sizes, from inputs to outputs. `last_gain` scales the last layer."""

    def __init__(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        last_gain: float = 1.0,
        activation: Callable[[Tensor], Tensor] = functional.silu,
    ) -> None:
        super().__init__()
        gains = [1.0] * (len(sizes) - 2) + [last_gain]
        self.weights = nn.ParameterList(
            random_weights(rng, gain / max(n_in, 1) ** 0.5, n_out, n_in)
            for gain, (n_in, n_out) in zip(gains, itertools.pairwise(sizes), strict=True)
        )
        self.biases = nn.ParameterList(zero_weights(size) for size in sizes[1:])
        self.activation = activation

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.weights.parameters(), self.biases.parameters(), strict=True))

    def forward(self, inputs: Tensor, shift: Tensor | None = None) -> Tensor:
        """`shift` is added to the first layer."""
        first, *rest = self.layers()
        hidden = functional.linear(inputs, *first)
        if shift is not None:
            hidden = hidden + shift
        for weights, bias in rest:
            hidden = functional.linear(self.activation(hidden), weights, bias)
        return hidden

    @torch.no_grad()
    def start_at(self, outputs: Tensor) -> None:
        self.biases[-1][: len(outputs)] = outputs
