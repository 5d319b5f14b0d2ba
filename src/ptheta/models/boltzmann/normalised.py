"""A Boltzmann machine whose log Z is known, as a distribution of rows given hidden states."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ptheta.models.boltzmann.machine import Machine
from ptheta.models.boltzmann.partition import hidden_states, log_hidden
from ptheta.models.neural.heads import Batch
from ptheta.models.neural.latents import Explicit
from ptheta.models.neural.noise import Noise

_SWEEPS = 25
_POOL_SHARE = 0.5


class Normalised(Explicit):
    """`pool` holds hidden states of all the modes in their right shares; chains start from it."""

    def __init__(self, machine: Machine, log_partition: float, pool: Tensor) -> None:
        self.heads, self._machine = machine.heads, machine
        self._log_partition, self._pool = log_partition, pool
        self.has_closed_form = machine.layout.has_closed_form

    def outputs(self, latents: Tensor) -> Tensor:
        return self._machine.outputs(latents)

    def prior(self, n_draws: int, noise: Noise) -> Tensor:
        chosen = (noise.uniform(n_draws, 1)[..., 0] * len(self._pool)).long()
        return self._pool[chosen.clamp(max=len(self._pool) - 1)].to(noise.rows) - 0.5

    def log_prior(self, latents: Tensor) -> Tensor:
        return log_hidden(self._machine, latents) - self._log_partition

    def proposal(
        self, batch: Batch, n_draws: int, noise: Noise
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        logits = self._machine.posterior_logits(batch)
        latents = (noise.uniform(n_draws, logits.shape[1]) < logits.sigmoid()).to(logits) - 0.5
        log_total = (functional.softplus(logits) - logits / 2).sum(-1)
        return latents, lambda states: (states * logits).sum(-1) - log_total

    def posterior(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        """Given few cells, the mean field settles in one mode. The pool has all of them."""
        return self._weighed(batch, n_draws, noise, _POOL_SHARE)[::2]

    def mixed(self, latents: Tensor, batch: Batch | None, noise: Noise) -> Tensor:
        for _ in range(_SWEEPS):
            latents = self._machine.sweep(latents, noise, batch)
        return latents

    def _every_state(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The outputs (states, 1, outputs) of all hidden states, and log p(state, row)."""
        machine = self._machine
        states = hidden_states(machine, torch.arange(2**machine.layout.n_hidden))[:, None]
        outputs = self.outputs(states)
        joint = self.heads.log_prob(batch, outputs) + self.log_prior(states)
        return outputs, joint.expand(-1, len(batch.features))

    def posterior_outputs(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        if not self._machine.layout.sums_each_row:
            return super().posterior_outputs(batch, n_draws, noise)
        outputs, joint = self._every_state(batch)
        return outputs.expand(*joint.shape, -1), joint

    def log_marginal(self, batch: Batch, n_draws: int, noise: Noise) -> Tensor:
        machine, layout = self._machine, self._machine.layout
        if layout.has_closed_form and batch.known is None:
            return machine.log_visible(batch.features) - self._log_partition
        if layout.sums_each_row:
            return self._every_state(batch)[1].logsumexp(0)
        estimate = super().log_marginal(batch, n_draws, noise)
        if not layout.has_closed_form or batch.known is None:
            return estimate
        exact = machine.log_visible(batch.features) - self._log_partition
        return torch.where(batch.known.all(1), exact, estimate)
