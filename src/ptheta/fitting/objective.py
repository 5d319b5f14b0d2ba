"""What the gradient trainer trains: networks with their losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ptheta.core.arrays import Floats
from ptheta.core.threads import row_slices


class Turn(NamedTuple):
    """A loss of a batch, and the parameters that lower it."""

    loss: Callable[[Tensor, np.random.Generator], Tensor]
    parameters: Sequence[Tensor]


class Objective(nn.Module, ABC):
    """`progress` is the share of the run that is over.

    One that `tolerates_half` has no likelihood to harm, and takes its steps in bfloat16 on a GPU.
    """

    progress = 0.0
    tolerates_half = False

    @abstractmethod
    def turns(self) -> list[Turn]:
        """The updates of one step, in order. All their randomness comes from their generator."""

    @abstractmethod
    def judge(self, rows: Tensor, weights: Floats | None, batch_size: int) -> dict[str, float]:
        """Repeatable measures on the validation rows. The lowest "loss" chooses the weights."""


class Trainable(Objective):
    """The usual case: one loss, which is a mean over rows."""

    @abstractmethod
    def loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor: ...

    @abstractmethod
    def validation_losses(self, rows: Tensor, part: int) -> Tensor:
        """Each row's loss, the same at every call for the same `part` of the validation rows."""

    def turns(self) -> list[Turn]:
        return [Turn(self.loss, list(self.parameters()))]

    def judge(self, rows: Tensor, weights: Floats | None, batch_size: int) -> dict[str, float]:
        parts = row_slices(len(rows), min(batch_size, -(-len(rows) // 4)))
        losses = torch.cat([self.validation_losses(rows[at], i) for i, at in enumerate(parts)])
        return {"loss": float(np.average(losses.cpu().numpy(), weights=weights))}
