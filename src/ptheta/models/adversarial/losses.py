"""The game between a generator and a discriminator, and how its samples are judged."""

import math

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import softplus

from ptheta.core.arrays import Floats
from ptheta.fitting.objective import Objective, Turn
from ptheta.models.adversarial.networks import Rivals
from ptheta.models.neural import rivalry
from ptheta.models.neural.noise import Fresh

_NEIGHBOURS = 5
# The penalty on numbers fades over this share of the run: it finds the modes, but blurs them.
_PENALISED = 0.4
# This share of it stays where there are many numbers, which would otherwise oscillate.
_LASTING = 0.12


class Game(Objective):
    """`penalty` prices the discriminator's gradient: its distance from length 1 between real and
    generated rows for "wasserstein" (Gulrajani et al. 2017), and otherwise its square on real rows
    (Mescheder, Geiger and Nowozin 2018).
    """

    def __init__(self, network: Rivals, penalty: float) -> None:
        super().__init__()
        self.network, self.penalty, self.kind = network, penalty, network.layout.loss

    def turns(self) -> list[Turn]:
        network = self.network
        judging = Turn(self.discriminator_loss, list(network.discriminator.parameters()))
        making = Turn(self.generator_loss, list(network.generator.parameters()))
        return rivalry.turns(self.kind, judging, making)

    def discriminator_loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        network, noise = self.network, Fresh(rows, rng)
        with torch.no_grad():
            batch = network.heads.read(rows)
            real, fake = network.real(batch, noise), network.fake(batch, noise)
        if self.kind == "wasserstein":
            excess = rivalry.excess_slopes(network.logits, real, fake, noise)
            of_real, of_fake = network.logits(torch.cat([real, fake])).chunk(2)
            return (of_fake - of_real + self.penalty * excess).mean()
        floor = _LASTING * (1 - 2 / max(network.heads.n_numbers, 2))
        on_numbers = self.penalty / 3 * max(floor, max(0.0, 1 - self.progress / _PENALISED) ** 2)
        is_penalised = bool(on_numbers or (self.penalty and network.heads.n_levels))
        of_real = network.logits(real.requires_grad_(is_penalised))
        loss = softplus(-of_real) + softplus(network.logits(fake))
        if is_penalised:
            bits, levels, numbers, _ = network.heads.split(rivalry.squared_slopes(of_real, real))
            loss = loss + self.penalty * (bits.sum(1) + levels.sum(1)) + on_numbers * numbers.sum(1)
        return loss.mean()

    def generator_loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        network = self.network
        logits = network.logits(network.fake(network.heads.read(rows), Fresh(rows, rng)))
        return rivalry.generator_loss(self.kind, logits)

    def judge(self, rows: Tensor, weights: Floats | None, batch_size: int) -> dict[str, float]:
        network, noise = self.network, Fresh(rows, np.random.default_rng(0))
        batch = network.heads.read(rows)
        real, fake = network.real(batch, noise), network.fake(batch, noise)
        if not fake.isfinite().all():
            return {"loss": math.nan, "coverage": math.nan, "js_divergence": math.nan}
        shares = np.ones(len(rows)) if weights is None else weights / weights.mean()
        logits = [network.logits(own).cpu().double().numpy() for own in (real, fake)]
        # Generated rows stand for the weighted data, unless they follow real rows' contexts.
        fake_shares = shares if len(network.given) else np.ones(len(rows))
        both = np.r_[shares, fake_shares]
        divergence = _implied_divergence(np.concatenate(logits), both, self.kind == "wasserstein")
        # A generated row would be too near to the real row that gave it its context.
        first, second = (slice(None),) * 2
        if len(network.given) and len(rows) > 1:
            first, second = slice(0, -1, 2), slice(1, None, 2)
        points = torch.cat([real[first], fake[second]]).cpu()
        separation, coverage = _neighbour_test(points, np.r_[shares[first], fake_shares[second]])
        return {"loss": separation, "coverage": coverage, "js_divergence": divergence}


def _implied_divergence(logits: Floats, weights: Floats, needs_scaling: bool) -> float:
    """log 2 less the cross-entropy of telling the first half from the second. A critic's scores are
    first scaled to logits.
    """
    is_real = np.arange(len(logits)) < len(logits) / 2
    if needs_scaling:
        scores = ((logits - logits.mean()) / (logits.std() + 1e-12))[:, None]
        logits = LogisticRegression().fit(scores, is_real, weights).decision_function(scores)
    losses = np.logaddexp(0, np.where(is_real, -logits, logits))
    return max(0.0, math.log(2) - float(np.average(losses, weights=weights)))


def _neighbour_test(points: Tensor, weights: Floats) -> tuple[float, float]:
    """For real points and then as many generated ones: the share of nearest neighbours that are of
    a point's own kind (a half at best), and the share of real points with a generated neighbour.
    """
    # Equal rows would otherwise prefer the neighbours that come first.
    points = (
        points.double()
        + 1e-4 * Fresh(points, np.random.default_rng(0)).normal(1, points.shape[1])[0]
    )
    distances = torch.cdist(points, points).fill_diagonal_(math.inf)
    nearest = distances.topk(min(_NEIGHBOURS, len(points) - 1), largest=False).indices.numpy()
    is_real = np.arange(len(points)) < len(points) / 2
    is_kin = is_real[nearest] == is_real[:, None]
    kinship = np.average(is_kin, axis=1, weights=weights[nearest])
    covered = ~is_kin[is_real].all(axis=1)
    return float(np.average(kinship, weights=weights)), float(
        np.average(covered, weights=weights[is_real])
    )
