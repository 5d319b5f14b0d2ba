"""Layers on images with their channels last, where convolutions are fastest."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptheta.models.neural.dense import random_weights, zero_weights

_MOST_HINT_SIDE = 16


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def padded(x: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    """With zeros around it. A negative amount cuts."""
    if x.shape[2] + right < 0:
        return x.new_zeros(len(x), x.shape[1], x.shape[2] + left + right, x.shape[3])
    return functional.pad(x, (0, 0, left, right, top, bottom))


def folded(x: Tensor) -> Tensor:
    """Each square of four pixels as one pixel with four times the channels."""
    return x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3)


def unfolded(x: Tensor) -> Tensor:
    return x.unflatten(3, (2, 2, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


class Affine(nn.Module):
    """On the last axis, so it is also a 1 x 1 convolution."""

    def __init__(self, n_in: int, n_out: int, rng: np.random.Generator, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = random_weights(rng, gain / max(n_in, 1) ** 0.5, n_out, n_in)
        self.bias = zero_weights(n_out)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Conv(nn.Module):
    def __init__(
        self,
        n_in: int,
        n_out: int,
        kernel: tuple[int, int],
        rng: np.random.Generator,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        deviation = gain / (n_in * math.prod(kernel)) ** 0.5
        self.weight = random_weights(rng, deviation, n_out, n_in, *kernel)
        self.bias = zero_weights(n_out)

    def forward(
        self,
        x: Tensor,
        padding: int | tuple[int, int] = 1,
        stride: int = 1,
        dilation: int | tuple[int, int] = 1,
    ) -> Tensor:
        # With one channel, PyTorch takes the layout from the weights.
        weight = self.weight.to(memory_format=torch.channels_last)
        maps = functional.conv2d(channels_first(x), weight, self.bias, stride, padding, dilation)
        return channels_last(maps)


class Enlarging(nn.Module):
    """A transposed convolution that doubles each side."""

    def __init__(self, n_in: int, n_out: int, rng: np.random.Generator, gain: float) -> None:
        super().__init__()
        self.weight = random_weights(rng, gain / (4 * n_in) ** 0.5, n_in, n_out, 4, 4)

    def forward(self, x: Tensor) -> Tensor:
        return channels_last(
            functional.conv_transpose2d(channels_first(x), self.weight, None, 2, 1)
        )


class Hints(nn.Module):
    """Learned maps that tell a convolution where it is, and what the attributes put there."""

    def __init__(
        self, sides: tuple[int, int], n_context: int, width: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.sides = sides
        self.coarse = width, *(min(side, _MOST_HINT_SIDE) for side in sides)
        self.places = random_weights(rng, 0.1, *sides, width)
        self.effects = random_weights(rng, 0.1, n_context, math.prod(self.coarse))

    def forward(self, context: Tensor) -> Tensor:
        maps = (context @ self.effects).unflatten(1, self.coarse)
        if self.coarse[1:] != self.sides:
            maps = functional.interpolate(maps, self.sides, mode="bilinear")
        # Each weight is used at one place only, so it must move faster than a filter's.
        return 3 * (self.places + channels_last(maps))
