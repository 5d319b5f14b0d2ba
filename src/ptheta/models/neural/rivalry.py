"""The parts of an adversarial game that do not depend on the kind of data."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ptheta.fitting.objective import Turn
from ptheta.models.neural.noise import Noise

_CRITIC_TURNS = 3


def turns(kind: str, judging: Turn, making: Turn) -> list[Turn]:
    return [judging] * (_CRITIC_TURNS if kind == "wasserstein" else 1) + [making]


def generator_loss(kind: str, logits: Tensor) -> Tensor:
    if kind == "wasserstein":
        return -logits.mean()
    return (-softplus(logits) if kind == "minimax" else softplus(-logits)).mean()


def squared_slopes(logits: Tensor, inputs: Tensor) -> Tensor:
    return torch.autograd.grad(logits.sum(), inputs, create_graph=True)[0].square()


def excess_slopes(
    critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor, noise: Noise
) -> Tensor:
    """The square of how far the critic's gradient is longer than 1, between real and fake."""
    shares = noise.uniform(1, 1)[0].view(-1, *[1] * (real.ndim - 1))
    between = torch.lerp(real, fake, shares).requires_grad_()
    lengths = (squared_slopes(critic(between), between).flatten(1).sum(1) + 1e-12).sqrt()
    return (lengths - 1).relu().square()
