"""Gradient descent on an input of a fitted network: a latent vector, or the image itself."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ptheta.fitting.adamw import AdamW
from ptheta.fitting.plan import Plan


def descend(
    loss: Callable[..., Tensor], start: Tensor, given: Sequence[Tensor], n_steps: int, rate: float
) -> Tensor:
    """Lower `loss(point, *given)`. The rate falls to zero."""
    with torch.inference_mode(False), torch.enable_grad():
        point, given = nn.Parameter(start.contiguous().clone()), [own.clone() for own in given]
        optimiser = AdamW(nn.ParameterList([point]), Plan(n_steps, len(start), rate, 0.0))
        for step in range(n_steps):
            optimiser.step(
                torch.autograd.grad(loss(point, *given), point),
                [point],
                rate * (1 - step / n_steps),
            )
    return point.detach()
