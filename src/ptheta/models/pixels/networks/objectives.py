"""What the networks of images minimise."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ptheta.core.arrays import Floats
from ptheta.fitting.objective import Objective, Trainable, Turn
from ptheta.measures.image_features import frechet_distance, patch_features
from ptheta.models.neural import rivalry
from ptheta.models.neural.noise import Fresh
from ptheta.models.neural.priors import warmed
from ptheta.models.pixels.networks.base import ImageNetwork
from ptheta.models.pixels.networks.coders import Adversarial, Encoder, Plain, Variational, verdicts

# The penalty on a discriminator's gradient is paid in one step of so many, so many times over.
_PENALISED_EVERY = 4
_LEAST_SAMPLES_JUDGED = 500
_MOST_VALUES_JUDGED = 2**24
# In nats a pixel: a VAEGAN's error in the discriminator's features, and its adversarial loss.
_FEATURE_WEIGHT = 1.0
_RIVALRY_WEIGHT = 0.3


class _OfImages(Trainable):
    def __init__(self, network: ImageNetwork) -> None:
        super().__init__()
        self.network = network

    def _losses(self, x: Tensor, context: Tensor, noise: Fresh) -> Tensor:
        return -self.network.log_prob(x, context, noise, 1)

    def loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        x, context = self.network.unpacked(rows)
        return self._losses(x, context, Fresh(context, rng)).mean()

    def validation_losses(self, rows: Tensor, part: int) -> Tensor:
        x, context = self.network.unpacked(rows)
        return self._losses(x, context, Fresh(context, np.random.default_rng(part)))


class Likelihood(_OfImages):
    """The negative log likelihood, or its bound."""


class Reconstruction(_OfImages):
    network: Plain
    tolerates_half = True

    def _losses(self, x: Tensor, context: Tensor, noise: Fresh) -> Tensor:
        return self.network.errors(x, context)


class Evidence(_OfImages):
    network: Variational

    def __init__(self, network: Variational, beta: float, n_draws: int) -> None:
        super().__init__(network)
        self.beta, self.n_draws = beta, n_draws

    def _losses(self, x: Tensor, context: Tensor, noise: Fresh) -> Tensor:
        fit, divergence = self.network.terms(x, context, noise, self.n_draws)
        beta = warmed(self.beta, self.progress) if torch.is_grad_enabled() else self.beta
        return math.log(self.n_draws) - (fit - beta * divergence).logsumexp(0)


class _Contest(Objective):
    """A discriminator against what makes images. Both are judged by the Fréchet distance."""

    network: ImageNetwork
    discriminator: Encoder

    def __init__(self, kind: str, penalty: float) -> None:
        super().__init__()
        self.kind, self.penalty = kind, penalty

    def _judging_loss(
        self, real: Tensor, fake: Tensor, context: Tensor, noise: Fresh
    ) -> tuple[Tensor, Tensor]:
        """The discriminator's loss, and its outputs for the generated images."""

        def logits(x: Tensor) -> Tensor:
            return verdicts(self.discriminator(x, context), context)

        outputs = self.discriminator(fake, context)
        of_fake = verdicts(outputs, context)
        if self.kind == "wasserstein":
            price = self.penalty * rivalry.excess_slopes(logits, real, fake, noise)
            return (of_fake - logits(real) + price).mean(), outputs
        is_penalised = bool(self.penalty) and noise.rng.random() < 1 / _PENALISED_EVERY
        of_real = logits(real.requires_grad_(is_penalised))
        losses = softplus(-of_real) + softplus(of_fake)
        if is_penalised:
            slopes = rivalry.squared_slopes(of_real, real).sum((1, 2, 3))
            losses = losses + _PENALISED_EVERY * self.penalty * slopes
        return losses.mean(), outputs

    def judge(self, rows: Tensor, weights: Floats | None, batch_size: int) -> dict[str, float]:
        network, rng = self.network, np.random.default_rng(0)
        real, context = network.unpacked(rows[: 2 + _MOST_VALUES_JUDGED // rows.shape[1]])
        wanted = min(_LEAST_SAMPLES_JUDGED, 8 * len(real), _MOST_VALUES_JUDGED // rows.shape[1])
        contexts = context.repeat(max(1, wanted // len(real)), 1).split(batch_size)
        fake = torch.cat([network.draw(own, Fresh(own, rng), 1.0) for own in contexts])
        if not fake.isfinite().all():
            return {"loss": math.nan}
        features = (patch_features(((own + 1) / 2).cpu().numpy()) for own in (real, fake))
        return {"loss": frechet_distance(*features)}


class Game(_Contest):
    network: Adversarial
    tolerates_half = True

    def __init__(self, network: Adversarial, kind: str, penalty: float) -> None:
        super().__init__(kind, penalty)
        self.network, self.discriminator = network, network.encoder

    def turns(self) -> list[Turn]:
        judging = Turn(self.discriminator_loss, list(self.discriminator.parameters()))
        making = Turn(self.generator_loss, list(self.network.decoder.parameters()))
        return rivalry.turns(self.kind, judging, making)

    def discriminator_loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        real, context = self.network.unpacked(rows)
        latents = (noise := Fresh(context, rng)).normal(1, self.network.layout.n_latents)[0]
        with torch.no_grad():
            fake = self.network.generated(latents, context)
        loss, outputs = self._judging_loss(real, fake, context, noise)
        return loss + (outputs[:, : latents.shape[1]] - latents).square().mean()

    def generator_loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        context = self.network.unpacked(rows)[1]
        outputs = self.discriminator(self.network.draw(context, Fresh(context, rng), 1.0), context)
        return rivalry.generator_loss(self.kind, verdicts(outputs, context))


class EvidenceGame(_Contest):
    """A VAE whose decoder must also fool a discriminator, and whose reconstructions must match in
    that one's features (Larsen et al. 2016). It sees true samples, with their pixel noise.
    """

    network: Variational

    def __init__(
        self, network: Variational, realism: float, penalty: float, rng: np.random.Generator
    ) -> None:
        super().__init__("non-saturating", penalty)
        self.network, self.realism = network, realism
        self.discriminator = Encoder(network.layout, network.layout.n_context + 1, rng)

    def turns(self) -> list[Turn]:
        learned = [own for own in self.network.parameters() if own.requires_grad]
        judging = Turn(self.discriminator_loss, list(self.discriminator.parameters()))
        return [judging, Turn(self.maker_loss, learned)]

    def discriminator_loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        real, context = self.network.unpacked(rows)
        with torch.no_grad():
            fake = self.network.draw(context, noise := Fresh(context, rng), 1.0)
        return self._judging_loss(real, fake, context, noise)[0]

    def maker_loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        network, discriminator = self.network, self.discriminator
        real, context = network.unpacked(rows)
        latents, divergence = network.posterior(real, context, noise := Fresh(context, rng), 1)
        outputs = network.decoder(latents[0], context)
        fit = network.head.log_prob(outputs, real).sum((1, 2))
        bound = (warmed(1.0, self.progress) * divergence[0] - fit).mean() / network.form.size
        with torch.no_grad():
            wanted, seeds = discriminator.maps(real)[-1], network.prior(context, noise)
        found = discriminator.maps(network.head.draw(outputs))[-1]
        mismatch = (found - wanted).square().mean() / (wanted.var() + 1e-8)
        fake = network.painted(network.decoder(seeds, context), noise)
        fooling = rivalry.generator_loss(self.kind, verdicts(discriminator(fake, context), context))
        return bound + self.realism * (_FEATURE_WEIGHT * mismatch + _RIVALRY_WEIGHT * fooling)
