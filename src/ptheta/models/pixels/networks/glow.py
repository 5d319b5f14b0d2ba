"""A multi-scale flow of images (Kingma and Dhariwal 2018)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ptheta.models.neural.dense import random_weights, zero_weights
from ptheta.models.neural.heads import log_standard
from ptheta.models.neural.noise import Central, Noise
from ptheta.models.pixels.layout import Layout
from ptheta.models.pixels.networks.base import LatentNetwork
from ptheta.models.pixels.networks.layers import Conv, Hints, folded, padded, unfolded

_HINTS = 6
# Black and white lie about so far beyond the last edge, in logits, and so widely in its logarithm.
_BEYOND = 1.0
_SPREAD = 0.3
# The share of a latent vector that a revision keeps.
_KEPT = 0.9


class _Coupling(nn.Module):
    """Shifts and scales some channels, given the others."""

    def __init__(self, size: int, width: int, n_context: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.first = Conv(size + _HINTS, width, (3, 3), rng)
        self.told = random_weights(rng, 0.3, n_context, width)
        self.middle = Conv(width, width, (3, 3), rng)
        self.last = Conv(width, 2 * size, (3, 3), rng, gain=0.0)

    def features(self, kept: Tensor, hints: Tensor, context: Tensor) -> Tensor:
        hidden = self.first(torch.cat([kept, hints], -1))
        if context.shape[1]:
            hidden = hidden + (context @ self.told)[:, None, None]
        hidden = hidden.relu()
        return hidden + self.middle(hidden).relu()

    def forward(self, kept: Tensor, hints: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        shifts, raw = (0.2 * self.last(self.features(kept, hints, context))).chunk(2, -1)
        return shifts, 2 * (raw / 2).tanh()


class _Step(nn.Module):
    """Normalises the channels, mixes them by an invertible matrix, and couples their halves."""

    def __init__(self, size: int, width: int, n_context: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.centres, self.log_gains = zero_weights(size), zero_weights(size)
        rotation = np.linalg.qr(rng.standard_normal((size, size)))[0]
        self.matrix = nn.Parameter(torch.tensor(rotation, dtype=torch.float32).contiguous())
        self.coupling = _Coupling(size // 2, width, n_context, rng)

    def forward(
        self, x: Tensor, hints: Tensor, context: Tensor, is_first: bool
    ) -> tuple[Tensor, Tensor]:
        if is_first:
            self.centres.copy_(x.mean((0, 1, 2)))
            self.log_gains.copy_(-(x.std((0, 1, 2), correction=0) + 0.01).log())
        matrix = self.log_gains.exp()[:, None] * self.matrix
        kept, moved = ((x - self.centres) @ matrix).chunk(2, -1)
        shifts, logs = self.coupling(kept, hints, context)
        log_slope = logs.sum((1, 2, 3)) + x.shape[1] * x.shape[2] * matrix.slogdet()[1]
        return torch.cat([(moved + shifts) * logs.exp(), kept], -1), log_slope

    def inverse(self, z: Tensor, hints: Tensor, context: Tensor) -> Tensor:
        moved, kept = z.chunk(2, -1)
        shifts, logs = self.coupling(kept, hints, context)
        matrix = (self.log_gains.exp()[:, None] * self.matrix).double().inverse().to(z)
        return torch.cat([kept, moved * (-logs).exp() - shifts], -1) @ matrix + self.centres


class Glow(LatentNetwork):
    """Each level folds the image to half its sides, takes its steps, and sets the half of the
    channels that were moved last aside as latents.
    """

    edges: Tensor

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(layout, rng)
        form, n_levels = layout.form, len(layout.widths)
        self.sides = [side * 2**n_levels for side in layout.sides(n_levels)]
        self.shapes, self._levels = [], []
        for at, width in enumerate(layout.widths):
            size = form.n_channels * 2 ** (at + 2)
            sides = self.sides[0] >> at + 1, self.sides[1] >> at + 1
            steps = [_Step(size, width, layout.n_context, rng) for _ in range(layout.depth)]
            self._levels.append((Hints(sides, layout.n_context, _HINTS, rng), steps))
            self.shapes.append((*sides, size if at == n_levels - 1 else size // 2))
        self.levels_of_steps = nn.ModuleList(
            nn.ModuleList([hints, *steps]) for hints, steps in self._levels
        )
        edges = (torch.arange(1, form.n_levels, dtype=torch.float32) / form.n_levels).logit()
        self.register_buffer("edges", edges, persistent=False)

    def _dequantised(self, x: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """A point in each level's interval of logits, and the log density that it was drawn with.

        The first and last interval are endless. Sides that cannot be halved get a margin of noise.
        """
        levels, last = self.levels(x).round().long(), self.form.n_levels - 1
        low, high = self.edges[(levels - 1).clamp(min=0)], self.edges[levels.clamp(max=last - 1)]
        shape = *self.sides, self.form.n_channels
        normal = noise.normal(1, math.prod(shape))[0].unflatten(1, shape)
        own, is_end = normal[:, : x.shape[1], : x.shape[2]], (levels == 0) | (levels == last)
        gaps = _BEYOND * (_SPREAD * own).exp()
        inside = torch.lerp(low, high, torch.special.ndtr(own))
        points = torch.where(is_end, low + torch.where(levels == 0, -gaps, gaps), inside)
        # The change of density from the normal draw to each point.
        widths = torch.where(is_end, _SPREAD * gaps, high - low).log()
        changes = (widths + ~is_end * log_standard(own[..., None])).sum((1, 2, 3))
        log_density = log_standard(normal.flatten(1)) - changes
        whole = normal.clone()
        whole[:, : x.shape[1], : x.shape[2]] = points
        return whole, log_density

    def forward(
        self, points: Tensor, context: Tensor, is_first: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The latents, and log |det| of the map to them."""
        latents, total = [], points.new_zeros(len(points))
        for (hinter, steps), shape in zip(self._levels, self.shapes, strict=True):
            points, hints = folded(points), hinter(context)
            for step in steps:
                points, log_slope = step(points, hints, context, is_first)
                total = total + log_slope
            latents.append(points[..., : shape[2]].flatten(1))
            points = points[..., shape[2] :]
        return torch.cat(latents, 1), total

    def inverse(self, latents: Tensor, context: Tensor) -> Tensor:
        parts = latents.split_with_sizes([math.prod(shape) for shape in self.shapes], 1)
        rest: list[Tensor] = []
        for at in reversed(range(len(parts))):
            hinter, steps = self._levels[at]
            points = torch.cat([parts[at].unflatten(1, self.shapes[at]), *rest], -1)
            hints = hinter(context)
            for step in reversed(steps):
                points = step.inverse(points, hints, context)
            rest = [unfolded(points)]
        return rest[0]

    def start(self, x: Tensor, context: Tensor, noise: Noise) -> None:
        self(self._dequantised(x, noise)[0], context, is_first=True)

    def log_prob(self, x: Tensor, context: Tensor, noise: Noise, n_draws: int) -> Tensor:
        terms = []
        for _ in range(n_draws):
            points, log_density = self._dequantised(x, noise)
            latents, log_slope = self(points, context)
            terms.append(log_standard(latents) + log_slope - log_density)
        return torch.stack(terms).mean(0)

    def encode(self, x: Tensor, context: Tensor) -> Tensor:
        return self(self._dequantised(x, Central(context))[0], context)[0]

    def decode(self, latents: Tensor, context: Tensor) -> Tensor:
        points = self.inverse(latents, context)[:, : self.form.height, : self.form.width]
        return self.scaled(torch.bucketize(points.nan_to_num().contiguous(), self.edges))

    def _normal(self, noise: Noise) -> Tensor:
        return noise.normal(1, sum(map(math.prod, self.shapes)))[0]

    def draw(self, context: Tensor, noise: Noise, temperature: float) -> Tensor:
        return self.decode(temperature * self._normal(noise), context)

    def revised(self, x: Tensor, context: Tensor, noise: Noise | None) -> Tensor:
        latents = _KEPT * self.encode(x.clamp(-1, 1), context).clamp(-3, 3)
        if noise:
            latents = latents + math.sqrt(1 - _KEPT**2) * self._normal(noise)
        return self.decode(latents, context)

    def feature_maps(self, x: Tensor) -> list[Tensor]:
        margins = self.sides[0] - x.shape[1], self.sides[1] - x.shape[2]
        points = padded(2 * (0.95 * x).atanh(), 0, margins[0], 0, margins[1])
        context, maps = x.new_zeros(len(x), self.layout.n_context), []
        for hinter, steps in self._levels:
            points, hints = folded(points), hinter(context)
            maps.append(steps[0].coupling.features(points.chunk(2, -1)[0], hints, context))
            points = nn.functional.avg_pool1d(points.flatten(0, 2), 2).view(*points.shape[:3], -1)
        return maps
