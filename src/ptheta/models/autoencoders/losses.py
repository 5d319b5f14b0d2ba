"""What autoencoders minimise."""

import math

import numpy as np
import torch
from torch import Tensor

from ptheta.core.arrays import Floats
from ptheta.fitting.objective import Trainable
from ptheta.models.autoencoders.networks import Plain, Variational
from ptheta.models.neural.heads import Batch, Heads
from ptheta.models.neural.noise import Fresh
from ptheta.models.neural.priors import warmed

# Encoders learn to read rows with gaps from this share of the batches.
_MASKED_SHARE = 0.2
_VALIDATION_DRAWS = 16
# A latent whose mean varies by less than this share of its posterior variance is unused.
_LEAST_ACTIVITY = 0.05


def _sometimes_masked(heads: Heads, batch: Batch, noise: Fresh) -> Batch:
    if noise.rng.random() >= _MASKED_SHARE:
        return batch
    kept = noise.uniform(1, heads.packing.n_slots)[0] >= noise.uniform(1, 1)[0]
    for number, level in heads.packing.heaped:
        kept[:, heads.n_levels + number] = kept[:, heads.place[level]]
    return heads.hidden(batch, kept.to(batch.features.dtype))


class Reconstruction(Trainable):
    def __init__(self, network: Plain) -> None:
        super().__init__()
        self.network = network

    def loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        network, heads = self.network, self.network.heads
        batch = heads.read(rows)
        outputs = network.outputs(network.codes(_sometimes_masked(heads, batch, Fresh(rows, rng))))
        # The deviations learn the size of the errors, without a say in them.
        spread = torch.cat([outputs[:, : heads.width].detach(), outputs[:, heads.width :]], 1)
        return (network.errors(batch, outputs) - heads.log_prob(batch, spread)).mean()

    def validation_losses(self, rows: Tensor, part: int) -> Tensor:
        batch = self.network.heads.read(rows)
        return self.network.errors(batch, self.network.outputs(self.network.codes(batch)))


class Evidence(Trainable):
    """The ELBO with its divergence weighed by β; with several draws, the importance-weighted bound
    (Burda, Grosse and Salakhutdinov 2016).
    """

    def __init__(self, network: Variational, beta: float, n_draws: int) -> None:
        super().__init__()
        self.network, self.beta, self.n_draws = network, beta, n_draws

    def _losses(self, batch: Batch, beta: float, n_draws: int, noise: Fresh) -> Tensor:
        fit, divergence = self.network.terms(batch, n_draws, noise)
        return math.log(n_draws) - (fit - beta * divergence).logsumexp(0)

    def loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        heads, noise = self.network.heads, Fresh(rows, rng)
        beta = warmed(self.beta, self.progress)
        batch = _sometimes_masked(heads, heads.read(rows), noise)
        return self._losses(batch, beta, self.n_draws, noise).mean()

    def validation_losses(self, rows: Tensor, part: int) -> Tensor:
        noise = Fresh(rows, np.random.default_rng(part))
        return self._losses(self.network.heads.read(rows), self.beta, _VALIDATION_DRAWS, noise)

    def judge(self, rows: Tensor, weights: Floats | None, batch_size: int) -> dict[str, float]:
        network, noise = self.network, Fresh(rows, np.random.default_rng(0))
        means, log_scales = network.moments(batch := network.heads.read(rows))
        activity = means.var(0, correction=0) / torch.exp(2 * log_scales).mean(0)
        return super().judge(rows, weights, batch_size) | {
            "kl_divergence": float(network.terms(batch, 1, noise)[1].mean()),
            "active_latents": float((activity > _LEAST_ACTIVITY).sum()),
        }
