"""Contrastive divergence (Hinton 2002) and its persistent form (Tieleman 2008)."""

import numpy as np
import torch
from torch import Tensor

from ptheta.core.arrays import Floats
from ptheta.fitting.objective import Objective, Turn
from ptheta.models.boltzmann import partition
from ptheta.models.boltzmann.machine import Machine
from ptheta.models.boltzmann.normalised import Normalised
from ptheta.models.neural.heads import Heads
from ptheta.models.neural.noise import Fresh, Noise

_VALIDATION_CHAINS = 48
_VALIDATION_DRAWS = 7
_QUICKLY_ENUMERATED = 12


def whole_features(heads: Heads, rows: Tensor, noise: Noise) -> Tensor:
    """With each number somewhere in its cell."""
    batch = heads.read(rows)
    if heads.packing.has_points_only:
        return batch.features
    levels = batch.features[:, : heads.n_coded]
    return torch.cat([levels, heads.dequantised(batch, 1, noise)[0][0]], 1)


class Contrast(Objective):
    """The loss is the data's energy less the chains', which has the likelihood's gradient.

    With no `n_chains`, they start afresh from each batch. Validation anneals through
    `n_temperatures`.
    """

    chains: Tensor

    def __init__(self, machine: Machine, n_chains: int, n_sweeps: int, n_temperatures: int) -> None:
        super().__init__()
        self.machine, self.n_sweeps, self.n_temperatures = machine, n_sweeps, n_temperatures
        self.register_buffer("chains", machine.weights.new_zeros(n_chains, machine.layout.n_hidden))

    def turns(self) -> list[Turn]:
        return [Turn(self.loss, list(self.parameters()))]

    def loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        machine, states = self.machine, self.chains
        real = whole_features(machine.heads, rows, Fresh(rows, rng))
        real_fields, noise = machine.fields(real), Fresh(states if len(states) else rows, rng)
        with torch.no_grad():
            expected = machine.settled(real_fields).sigmoid() - 0.5
            if not len(states):
                states = machine.draw_hidden(real_fields, expected, noise)
            for _ in range(self.n_sweeps - 1):
                states = machine.sweep(states, noise)
            dreamt = machine.draw_visible(machine.outputs(states), noise)
        fields = machine.fields(dreamt)
        with torch.no_grad():
            states = machine.draw_hidden(fields, states, noise)
            self.chains.copy_(states[: len(self.chains)])
            if machine.layout.is_restricted:
                states = fields.sigmoid() - 0.5
        return (
            machine.harmony(dreamt, fields, states).mean()
            - machine.harmony(real, real_fields, expected).mean()
        )

    def judge(self, rows: Tensor, weights: Floats | None, batch_size: int) -> dict[str, float]:
        machine, rng = self.machine, np.random.default_rng(0)
        if machine.layout.n_hidden <= _QUICKLY_ENUMERATED and machine.layout.has_few_hidden_states:
            found, pool = partition.enumerated(machine, rng)
            log_partition = found.estimate
        else:
            log_partition, _, pool = partition.forward(
                machine, _VALIDATION_CHAINS, self.n_temperatures, rng
            )
        model = Normalised(machine, log_partition, pool > 0)
        scores = [
            model.log_marginal(machine.heads.read(own), _VALIDATION_DRAWS, Fresh(own, rng))
            for own in torch.split(rows, batch_size)
        ]
        return {"loss": -float(np.average(torch.cat(scores).cpu().numpy(), weights=weights))}
