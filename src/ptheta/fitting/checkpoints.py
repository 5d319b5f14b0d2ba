"""A gradient fit's state in a file, from which it can go on."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ptheta.core.arrays import Array, Floats
from ptheta.core.progress import tell
from ptheta.fitting.adamw import AdamW
from ptheta.fitting.journal import StateFile, fingerprint
from ptheta.fitting.plan import History, Plan
from ptheta.fitting.team import Team


@dataclass
class State:
    seed: int
    best: dict[str, Tensor]
    step: int = 0
    seconds: float = 0.0
    history: History = field(default_factory=History)


class Checkpoint:
    """Of a team, the first process alone reads and writes it."""

    def __init__(
        self, plan: Plan, data: Array, weights: Floats | None, network: nn.Module, team: Team
    ) -> None:
        assert plan.checkpoint
        shapes = [tuple(tensor.shape) for tensor in network.state_dict().values()]
        settings = (
            plan.steps,
            plan.batch_size,
            plan.learning_rate,
            plan.weight_decay,
            plan.validation_fraction,
            plan.identity,
            shapes,
        )
        self._team = team
        self._file = (
            None
            if team.rank
            else StateFile(plan.checkpoint, fingerprint(settings, [data, weights]))
        )

    def save(self, state: State, network: nn.Module, averaged: nn.Module, optimiser: AdamW) -> None:
        tensors = [state.best, network.state_dict(), averaged.state_dict(), optimiser.state]
        if self._file:
            self._file.write(
                [state.seed, state.step, state.seconds, state.history, *map(_converted, tensors)]
            )

    def restore(self, network: nn.Module, averaged: nn.Module, optimiser: AdamW) -> State | None:
        if not (content := self._team.shared(self._file and self._file.read())):
            return None
        seed, step, seconds, history, *tensors = content
        best, latest, mean, moments = map(_converted, tensors)
        network.load_state_dict(latest)
        averaged.load_state_dict(mean)
        for name, own in optimiser.state.items():
            for tensor, saved in zip(own, moments[name], strict=True):
                tensor.copy_(saved)
        if self._file:
            tell(f"Resuming from step {step} of {self._file.path}.")
        return State(seed, best, step, seconds, history)


def _converted(tree: Any) -> Any:
    """Tensors as arrays, and arrays as tensors."""
    if isinstance(tree, dict):
        return {key: _converted(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_converted(value) for value in tree]
    return tree.detach().cpu().numpy() if isinstance(tree, Tensor) else torch.tensor(tree)
