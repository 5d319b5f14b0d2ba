"""Convolutional encoders and decoders: autoencoders, plain and variational, and GANs."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from ptheta.models.neural.dense import random_weights, zero_weights
from ptheta.models.neural.heads import log_normal
from ptheta.models.neural.noise import Noise
from ptheta.models.neural.priors import MixturePrior, bounded
from ptheta.models.pixels.layout import DENSE, Layout
from ptheta.models.pixels.networks.base import LatentNetwork
from ptheta.models.pixels.networks.descent import descend
from ptheta.models.pixels.networks.head import Head
from ptheta.models.pixels.networks.layers import Affine, Conv, Enlarging, padded, unfolded

_GAIN = 1.3
_LEAK = 0.2
_INVERSION_STEPS = 40
# Pixels decoded at once, for the draws of a score.
_DECODED_AT_ONCE = 2**17


class Encoder(nn.Module):
    """Halves the image for each width, and ends in `n_outputs` numbers."""

    def __init__(self, layout: Layout, n_outputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        sizes = itertools.pairwise((layout.form.n_channels, *layout.widths))
        self.halvings = nn.ModuleList(Conv(*pair, (4, 4), rng, _GAIN) for pair in sizes)
        n_flat = math.prod(layout.sides(len(layout.widths))) * layout.widths[-1]
        self.dense, self.last = Affine(n_flat, DENSE, rng), Affine(DENSE, n_outputs, rng, 0.5)
        self.told = random_weights(rng, 0.3, layout.n_context, DENSE)

    def maps(self, x: Tensor) -> list[Tensor]:
        maps = []
        for halving in self.halvings:
            if x.shape[1] % 2 or x.shape[2] % 2:
                x = padded(x, 0, x.shape[1] % 2, 0, x.shape[2] % 2)
            maps.append(x := leaky_relu(halving(x, stride=2), _LEAK))
        return maps

    def ending(self, coarsest: Tensor, context: Tensor) -> Tensor:
        return self.last(leaky_relu(self.dense(coarsest.flatten(1)) + context @ self.told, _LEAK))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        return self.ending(self.maps(x)[-1], context)


class Decoder(nn.Module):
    """The encoder's mirror. Its last layer works at half the size and gives four pixels at once."""

    def __init__(self, layout: Layout, n_outputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.layout, widths = layout, layout.widths[::-1]
        self.coarsest = (*layout.sides(len(widths)), widths[0])
        self.first = Affine(layout.n_latents + layout.n_context, DENSE, rng, _GAIN)
        self.dense = Affine(DENSE, math.prod(self.coarsest), rng, _GAIN)
        self.doublings = nn.ModuleList(
            Enlarging(*pair, rng, _GAIN) for pair in itertools.pairwise(widths)
        )
        self.told = nn.ModuleList(Affine(DENSE, width, rng, 0.3) for width in widths[1:])
        self.refining = Conv(widths[-1], widths[-1], (3, 3), rng, 0.7)
        self.last = Conv(widths[-1], 4 * n_outputs, (3, 3), rng, 0.3)
        self.average = zero_weights(*layout.form.shape[:2], n_outputs)

    def forward(self, latents: Tensor, context: Tensor) -> Tensor:
        # Attributes are few beside the latents, and would be slow to gain a say.
        summary = leaky_relu(self.first(torch.cat([latents, 3 * context], 1)), _LEAK)
        x = leaky_relu(self.dense(summary), _LEAK).unflatten(1, self.coarsest)
        for at, (doubling, told) in enumerate(zip(self.doublings, self.told, strict=True)):
            height, width = self.layout.sides(len(self.doublings) - at)
            x = leaky_relu(doubling(x)[:, :height, :width] + told(summary)[:, None, None], _LEAK)
        x = unfolded(self.last(x + leaky_relu(self.refining(x), _LEAK)))
        return x[:, : self.average.shape[0], : self.average.shape[1]] + self.average


class _Pair(LatentNetwork):
    def __init__(
        self, layout: Layout, n_codes: int, n_outputs: int, rng: np.random.Generator
    ) -> None:
        super().__init__(layout, rng)
        self.head = Head(layout.form, 1)
        self.encoder, self.decoder = Encoder(layout, n_codes, rng), Decoder(layout, n_outputs, rng)

    def _mean_as_output(self, mean: Tensor) -> Tensor:
        return (0.95 * mean).atanh()

    def start(self, x: Tensor, context: Tensor, noise: Noise) -> None:
        self.decoder.average[..., : x.shape[3]] = self._mean_as_output(x.mean(0))

    def encode(self, x: Tensor, context: Tensor) -> Tensor:
        return self.encoder(x, context)[:, : self.layout.n_latents]

    def decode(self, latents: Tensor, context: Tensor) -> Tensor:
        # A little too wide, so that black and white can be reached.
        soft = 1.05 * self.decoder(latents, context).float().tanh()
        return soft + (soft.clamp(-1, 1) - soft).detach()

    def feature_maps(self, x: Tensor) -> list[Tensor]:
        return self.encoder.maps(x)


class Plain(_Pair):
    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(layout, layout.n_latents, layout.form.n_channels, rng)

    def errors(self, x: Tensor, context: Tensor) -> Tensor:
        """Each image's mean squared error, with black to white as 1."""
        return (self.decode(self.encode(x, context), context) - x).square().mean((1, 2, 3)) / 4

    def draw(self, context: Tensor, noise: Noise, temperature: float) -> Tensor:
        raise NotImplementedError("Its codes are drawn from a mixture, which is no network.")


class Variational(_Pair):
    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(layout, 2 * layout.n_latents, Head(layout.form, 1).width, rng)
        self.mixture = MixturePrior(layout.n_components, layout.n_latents, rng)
        self.mixture.requires_grad_(layout.n_components > 1)
        if layout.n_components == 1:
            self.mixture.means.zero_()
        self.tilts = random_weights(rng, 0.3, layout.n_context, layout.n_components)

    def _mean_as_output(self, mean: Tensor) -> Tensor:
        return 2 * (0.99 * mean).atanh() if self.head.is_binary else mean

    def posterior(
        self, x: Tensor, context: Tensor, noise: Noise, n_draws: int
    ) -> tuple[Tensor, Tensor]:
        """Latents (draws, n, n_latents), and their log q(z | x) / p(z)."""
        means, raw = self.encoder(x, context).chunk(2, 1)
        latents = means + bounded(raw).exp() * noise.normal(n_draws, self.layout.n_latents)
        log_prior = self.mixture.log_prob(latents, 5 * context @ self.tilts)
        return latents, log_normal(latents, means, bounded(raw)) - log_prior

    def terms(
        self, x: Tensor, context: Tensor, noise: Noise, n_draws: int
    ) -> tuple[Tensor, Tensor]:
        """Draws (draws, n) of log p(x | z) and of log q(z | x) / p(z)."""
        latents, divergence = self.posterior(x, context, noise, n_draws)
        fits = []
        for part in latents.split(max(1, _DECODED_AT_ONCE // x.numel())):
            outputs = self.decoder(part.flatten(0, 1), context.repeat(len(part), 1))
            fits.append(self.head.log_prob(outputs.unflatten(0, part.shape[:2]), x).sum((2, 3)))
        return torch.cat(fits), divergence

    def log_prob(self, x: Tensor, context: Tensor, noise: Noise, n_draws: int) -> Tensor:
        fit, divergence = self.terms(x, context, noise, n_draws)
        return (fit - divergence).logsumexp(0) - math.log(n_draws)

    def decode(self, latents: Tensor, context: Tensor) -> Tensor:
        return self.head.draw(self.decoder(latents, context))

    def prior(self, context: Tensor, noise: Noise) -> Tensor:
        standard, shares = noise.normal(1, self.layout.n_latents)[0], noise.uniform(1, 1)[0, :, 0]
        return self.mixture.draw(standard, shares, 5 * context @ self.tilts)

    def painted(self, outputs: Tensor, noise: Noise, temperature: float = 1.0) -> Tensor:
        return self.head.draw(outputs, self.head.chances(noise, self.form.shape[:2], temperature))

    def draw(self, context: Tensor, noise: Noise, temperature: float) -> Tensor:
        return self.painted(self.decoder(self.prior(context, noise), context), noise, temperature)

    def revised(self, x: Tensor, context: Tensor, noise: Noise | None) -> Tensor:
        if noise is None:
            return super().revised(x, context, None)
        return self.painted(
            self.decoder(self.posterior(x, context, noise, 1)[0][0], context), noise
        )


def verdicts(outputs: Tensor, context: Tensor) -> Tensor:
    """A discriminator's logits: its last output, and the projection of the context on those before
    it (Miyato and Koyama 2018).
    """
    return outputs[:, -1] + (outputs[:, -1 - context.shape[1] : -1] * context).sum(1)


class Adversarial(_Pair):
    """The encoder is the discriminator. It also learns to tell the latents of generated images."""

    n_revisions = 1

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        n_outputs = layout.n_latents + layout.n_context + 1
        super().__init__(layout, n_outputs, layout.form.n_channels, rng)

    def generated(self, latents: Tensor, context: Tensor) -> Tensor:
        x = self.decode(latents, context)
        return self.head.rounded(x) if self.head.is_binary else x

    def draw(self, context: Tensor, noise: Noise, temperature: float) -> Tensor:
        return self.generated(temperature * noise.normal(1, self.layout.n_latents)[0], context)

    def encode(self, x: Tensor, context: Tensor) -> Tensor:
        """The discriminator's guess, improved by descent on the error of the pixels."""

        def loss(latents: Tensor, x: Tensor, context: Tensor) -> Tensor:
            errors = (self.decode(latents, context) - x).square().mean((1, 2, 3))
            return (errors + 0.005 * latents.square().mean(1)).sum()

        return descend(loss, super().encode(x, context), [x, context], _INVERSION_STEPS, 0.25)
