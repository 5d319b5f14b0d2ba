"""Networks that make a row's cells independent given a latent vector, and inference in them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ptheta.models.neural.heads import Batch, Heads
from ptheta.models.neural.noise import Fresh, Noise

# This share of importance samples comes from the prior, which bounds every weight.
_PRIOR_SHARE = 1 / 8
_POOL = 4096
# Among many given cells no row is near, and the nearest alone would be overconfident. So this many
# count, each for at least this much beside it.
_NEIGHBOURS = 24
_LEAST_SHARE = 0.05
# In warped deviations: how near a generated number must be to count as a given one.
_LOG_NEARNESS = math.log(0.15)


class Latents(ABC):
    """Latent vectors are (draws, rows, size)."""

    heads: Heads

    @abstractmethod
    def prior(self, n_draws: int, noise: Noise) -> Tensor: ...

    @abstractmethod
    def outputs(self, latents: Tensor) -> Tensor: ...

    @abstractmethod
    def importance(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        """Independent draws for each row, and log weights that turn them into its posterior."""

    def posterior(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        """The same, though draws may repeat."""
        return self.importance(batch, n_draws, noise)

    @abstractmethod
    def posterior_outputs(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        """Outputs of such draws that make a smooth distribution, and their log weights."""

    def mixed(self, latents: Tensor, batch: Batch | None, noise: Noise) -> Tensor:
        """Posterior or prior draws (rows, size) after the moves of a Markov chain, if any."""
        return latents


class Explicit(Latents):
    """The mean importance weight of a row estimates its probability, without bias."""

    # Whether `log_marginal` needs no draws for complete rows.
    has_closed_form = False

    @abstractmethod
    def log_prior(self, latents: Tensor) -> Tensor: ...

    @abstractmethod
    def proposal(
        self, batch: Batch, n_draws: int, noise: Noise
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Draws from a guess at each row's posterior, and the log probability under that guess."""

    def _weighed(
        self, batch: Batch, n_draws: int, noise: Noise, prior_share: float = _PRIOR_SHARE
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Latents, their outputs and their log weights."""
        n_prior = int(n_draws * prior_share)
        latents, log_proposal = self.proposal(batch, n_draws - n_prior, noise)
        latents = torch.cat([latents, self.prior(n_prior, noise)])
        excess = log_proposal(latents) - self.log_prior(latents)
        if n_prior:
            share = n_prior / n_draws
            excess = torch.logaddexp(excess + math.log1p(-share), excess.new_tensor(share).log())
        outputs = self.outputs(latents)
        return latents, outputs, self.heads.log_prob(batch, outputs) - excess

    def importance(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        return self._weighed(batch, n_draws, noise)[::2]

    def posterior_outputs(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        return self._weighed(batch, n_draws, noise)[1:]

    def log_marginal(self, batch: Batch, n_draws: int, noise: Noise) -> Tensor:
        estimate = self.importance(batch, n_draws, noise)[1].logsumexp(0) - math.log(n_draws)
        return estimate if batch.known is None else estimate * batch.known.any(1)


class Implicit(Latents):
    """With no posterior of its own, it looks for generated rows near the given cells."""

    @abstractmethod
    def draw_latents(self, n: int, rng: np.random.Generator) -> Tensor:
        """(n, size)"""

    def prior(self, n_draws: int, noise: Noise) -> Tensor:
        assert isinstance(noise, Fresh)
        n_rows = len(noise.rows)
        latents = self.draw_latents(n_draws * n_rows, noise.rng)
        return latents.view(n_draws, n_rows, latents.shape[1])

    def blurred(self, latents: Tensor) -> Tensor:
        outputs = self.outputs(latents)
        outputs[..., self.heads.width :].clamp_(min=_LOG_NEARNESS)
        return outputs

    def importance(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        latents = self.prior(n_draws, noise)
        return latents, self.heads.log_prob(batch, self.blurred(latents))

    def _pool(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        latents = self.draw_latents(_POOL, rng)
        return latents, self.blurred(latents)

    @cached_property
    def _fixed_outputs(self) -> Tensor:
        return self._pool(np.random.default_rng(0))[1]

    def posterior(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        assert isinstance(noise, Fresh)
        latents, outputs = self._pool(noise.rng)
        chosen = self._near(batch, outputs, n_draws, noise)
        return latents[chosen], outputs.new_zeros(chosen.shape)

    def posterior_outputs(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        outputs = self._fixed_outputs
        chosen = self._near(batch, outputs, n_draws, noise)
        return functional.embedding(chosen, outputs), outputs.new_zeros(chosen.shape)

    def _near(self, batch: Batch, outputs: Tensor, n_draws: int, noise: Noise) -> Tensor:
        """(draws, rows): places in the pool."""
        logs = self.heads.pairwise_log_prob(batch, outputs)
        logs -= logs.amax(1, keepdim=True)
        best, places = logs.topk(_NEIGHBOURS)
        logs.scatter_(1, places, best / (best[:, -1:] / math.log(_LEAST_SHARE)).clamp(min=1))
        running = logs.softmax(1).cumsum(1)
        targets = (
            (noise.uniform(1, 1)[0] + torch.arange(n_draws).to(running)) / n_draws * running[:, -1:]
        )
        return torch.searchsorted(running, targets).clamp(max=_POOL - 1).T


def resampled(latents: Tensor, log_weights: Tensor, noise: Noise) -> Tensor:
    """One of each row's weighted draws."""
    running = log_weights.softmax(0).cumsum(0)
    chosen = (running[:-1] <= noise.uniform(1, 1)[..., 0]).sum(0)
    return latents[chosen, torch.arange(len(chosen))]
