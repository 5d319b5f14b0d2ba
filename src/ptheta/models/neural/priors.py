"""The latent side of a variational autoencoder, for any kind of data."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptheta.models.neural.dense import random_weights, zero_weights
from ptheta.models.neural.heads import LOG_ROOT_TWO_PI

_WARM_UP = 0.25
_LEAST_LOG_SCALE = -6.0
_MOST_LOG_SCALE = 1.5


def bounded(log_scales: Tensor) -> Tensor:
    """About the same near -1, and never beyond the limits."""
    span = _MOST_LOG_SCALE - _LEAST_LOG_SCALE
    return _LEAST_LOG_SCALE + span * torch.sigmoid(0.6 * log_scales + 1)


def warmed(beta: float, progress: float) -> float:
    """The price of information rises from a fifth early in the run (Bowman et al. 2016), so that
    the decoder uses its latents before they can collapse onto the prior.
    """
    return beta * min(1.0, 0.2 + 0.8 * progress / _WARM_UP)


class MixturePrior(nn.Module):
    """Learned diagonal normals. They follow the encoder's clusters, so few draws fall between.

    `tilts` are added to their logits, for each row.
    """

    def __init__(self, n_components: int, n_latents: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.logits = zero_weights(n_components)
        self.means = random_weights(rng, 0.5, n_components, n_latents)
        self.log_scales = zero_weights(n_components, n_latents)

    def log_prob(self, latents: Tensor, tilts: Tensor | float = 0.0) -> Tensor:
        log_scales = self.log_scales.clamp(min=-3)
        precisions = torch.exp(-2 * log_scales)
        constants = (self.logits + tilts).log_softmax(-1) - (
            0.5 * self.means.square() * precisions + log_scales + LOG_ROOT_TWO_PI
        ).sum(1)
        slopes = torch.cat([self.means * precisions, -0.5 * precisions], 1)
        powers = torch.cat([latents, latents.square()], -1)
        return (functional.linear(powers, slopes) + constants).logsumexp(-1)

    def draw(self, standard: Tensor, shares: Tensor, tilts: Tensor | float = 0.0) -> Tensor:
        edges = (self.logits + tilts).softmax(-1).cumsum(-1)[..., :-1].contiguous()
        chosen = torch.searchsorted(edges, shares[..., None].contiguous())[..., 0]
        return self.means[chosen] + self.log_scales.clamp(min=-3).exp()[chosen] * standard
