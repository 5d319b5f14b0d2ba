"""The dense encoders and decoders of tables."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ptheta.models.autoencoders.layout import Layout
from ptheta.models.neural.dense import Dense, zero_weights
from ptheta.models.neural.guide import Guide
from ptheta.models.neural.heads import Batch, Heads, log_normal, log_standard
from ptheta.models.neural.latents import Explicit, Implicit
from ptheta.models.neural.noise import Noise
from ptheta.models.neural.priors import MixturePrior, bounded


class _Pair(nn.Module):
    """An encoder that is told which cells are unknown, and a decoder."""

    def __init__(
        self, layout: Layout, n_codes: int, n_outputs: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.layout, self.heads, hidden = layout, Heads(layout.packing), layout.hidden
        self.encoder = Dense([self.heads.width, *hidden, n_codes], rng)
        self.gap_weights = zero_weights(layout.packing.n_slots, hidden[0])
        self.decoder = Dense([layout.n_latents, *reversed(hidden), n_outputs], rng, last_gain=0.3)

    def _encoded(self, batch: Batch) -> Tensor:
        shift = None if batch.known is None else (1 - batch.known) @ self.gap_weights
        return self.encoder(batch.features, shift)


class Plain(_Pair):
    """`log_scales` are those of the numbers' reconstruction errors."""

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(layout, layout.n_latents, layout.packing.n_features, rng)
        self.log_scales = zero_weights(layout.packing.n_numbers)

    def codes(self, batch: Batch) -> Tensor:
        return self._encoded(batch)

    def outputs(self, latents: Tensor) -> Tensor:
        log_scales = bounded(4 * self.log_scales).expand(*latents.shape[:-1], -1)
        return torch.cat([self.decoder(latents), log_scales], -1)

    def errors(self, batch: Batch, outputs: Tensor) -> Tensor:
        """The cross-entropy of the levels plus the squared error of the warped numbers."""
        heads = self.heads
        squares = (heads.split(outputs)[2] - heads.split(batch.features)[2]).square()
        if batch.known is not None:
            squares = squares * batch.known[:, heads.n_levels :]
        return squares.sum(-1) - heads.level_log_prob(batch, outputs)


class FromCodes(Implicit):
    """A plain decoder behind a density of its codes."""

    def __init__(self, network: Plain, codes: Guide) -> None:
        self.heads, self._network, self._codes = network.heads, network, codes

    def draw_latents(self, n: int, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(np.column_stack(self._codes.model._draw(n, rng))).float()

    def outputs(self, latents: Tensor) -> Tensor:
        return self._network.outputs(latents)


class Variational(_Pair, Explicit):
    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        packing, size = layout.packing, layout.n_components
        super().__init__(layout, 2 * layout.n_latents, packing.n_features + packing.n_numbers, rng)
        self.mixture = MixturePrior(size, layout.n_latents, rng) if size > 1 else None

    def moments(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The means and log deviations of the encoder's posterior."""
        means, log_scales = self._encoded(batch).chunk(2, -1)
        return means, bounded(log_scales)

    def codes(self, batch: Batch) -> Tensor:
        return self.moments(batch)[0]

    def outputs(self, latents: Tensor) -> Tensor:
        outputs, width = self.decoder(latents), self.heads.width
        if not self.heads.n_numbers:
            return outputs
        return torch.cat([outputs[..., :width], bounded(outputs[..., width:])], -1)

    def prior(self, n_draws: int, noise: Noise) -> Tensor:
        standard = noise.normal(n_draws, self.layout.n_latents)
        if self.mixture is None:
            return standard
        return self.mixture.draw(standard, noise.uniform(n_draws, 1)[..., 0])

    def log_prior(self, latents: Tensor) -> Tensor:
        return log_standard(latents) if self.mixture is None else self.mixture.log_prob(latents)

    def proposal(
        self, batch: Batch, n_draws: int, noise: Noise
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        means, log_scales = self.moments(batch)
        latents = means + log_scales.exp() * noise.normal(n_draws, self.layout.n_latents)
        return latents, lambda points: log_normal(points, means, log_scales)

    def terms(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        """Draws (draws, rows) of the ELBO's two terms: log p(x | z), and log q(z | x) / p(z)."""
        latents, log_proposal = self.proposal(batch, n_draws, noise)
        fit = self.heads.log_prob(batch, self.outputs(latents))
        return fit, log_proposal(latents) - self.log_prior(latents)
