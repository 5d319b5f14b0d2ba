"""The processes that train one network together. Alone, each operation does nothing."""

import atexit
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from ptheta.core import ranks


class Team:
    def __init__(self) -> None:
        self.rank, self.size = ranks.rank(), ranks.n_ranks()
        if self.size > 1 and not distributed.is_initialized():
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            )
            atexit.register(_leave)

    def shared(self, value: Any) -> Any:
        """The first process's value."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def sums(self, *numbers: float) -> Sequence[float]:
        if self.size == 1:
            return numbers
        distributed.all_reduce(total := torch.tensor(numbers, dtype=torch.float64))
        return total.tolist()

    def gradients(self, loss: Tensor, parameters: Sequence[Tensor]) -> Sequence[Tensor | None]:
        """Of the sum of all processes' losses. Alone, None for a parameter that has no say."""
        if self.size == 1:
            return torch.autograd.grad(loss, parameters, allow_unused=True)
        own = torch.autograd.grad(loss, parameters, materialize_grads=True)
        distributed.all_reduce(flat := torch.cat([gradient.flatten() for gradient in own]))
        parts = flat.split([gradient.numel() for gradient in own])
        return [part.view(gradient.shape) for part, gradient in zip(parts, own, strict=True)]


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
