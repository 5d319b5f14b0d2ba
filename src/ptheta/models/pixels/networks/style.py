"""Style transfer on a network's own features (Gatys, Ecker and Bethge 2016)."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ptheta.models.pixels.networks.base import LatentNetwork
from ptheta.models.pixels.networks.descent import descend
from ptheta.models.pixels.networks.layers import channels_first, channels_last

_STEPS = 100
_RATE = 0.08
_STYLE_WEIGHT = 3.0
# The outline of the content is kept at about so many squares a side.
_OUTLINE = 16


def _covariance(maps: Tensor) -> tuple[Tensor, Tensor]:
    places = maps.flatten(1, 2)
    centred = places - (means := places.mean(1, keepdim=True))
    return means, centred.mT @ centred / places.shape[1]


def _look(maps: Tensor) -> Tensor:
    """Their covariance, scaled to grow as the maps do. A square hardly pulls on a faint one."""
    covariance = _covariance(maps)[1]
    return covariance / (covariance.square().sum((1, 2), keepdim=True) + 1e-10) ** 0.25


def _slopes(x: Tensor) -> Tensor:
    """Each pixel less its neighbours in four directions."""
    framed = channels_last(pad(channels_first(x), (1, 1, 0, 1), "replicate"))
    neighbours = framed[:, :-1, 2:], framed[:, 1:, :-2], framed[:, 1:, 1:-1], framed[:, 1:, 2:]
    return torch.cat([x - own for own in neighbours], -1)


def _root(covariance: Tensor, power: float) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * (values.clamp(min=0) + 1e-4).pow(power)[:, None]) @ vectors.mT


def recoloured(x: Tensor, reference: Tensor) -> Tensor:
    """With the reference's mean and covariance of colours."""
    (own_mean, own), (mean, wanted) = _covariance(x), _covariance(reference)
    moved = (x.flatten(1, 2) - own_mean) @ _root(own, -0.5) @ _root(wanted, 0.5) + mean
    return moved.view(x.shape).clamp(-1, 1)


def restyled(network: LatentNetwork, x: Tensor, reference: Tensor, strength: float) -> Tensor:
    """Keeps the layout of `x` and its coarsest features, and takes on how colours, neighbouring
    pixels and the finer features vary together in the reference.
    """
    square = max(2, min(x.shape[1:3]) // _OUTLINE)

    def views(image: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        maps = network.feature_maps(image)
        half, outline = (
            channels_last(avg_pool2d(channels_first(image), size, ceil_mode=True))
            for size in (2, square)
        )
        return [outline, maps[-1]], [image, _slopes(image), _slopes(half), *maps[:2]]

    def distance(found: Tensor, wanted: Tensor) -> Tensor:
        size = wanted.flatten(1).square().mean(1) + 1e-8
        return ((found - wanted).flatten(1).square().mean(1) / size).sum()

    start = torch.lerp(x, recoloured(x, reference), min(strength, 1.0))
    contents = views(start)[0]
    pairs = zip(views(x)[1], views(reference)[1], strict=True)
    looks = [torch.lerp(_look(own), _look(wanted), min(strength, 1.0)) for own, wanted in pairs]

    def loss(point: Tensor, *wanted: Tensor) -> Tensor:
        content, look = views(point.clamp(-1, 1))
        kept = torch.stack(list(map(distance, content, wanted[:2])))
        taken = torch.stack([*map(distance, map(_look, look), wanted[2:])])
        return kept.mean() + max(strength, 1) * _STYLE_WEIGHT * taken.mean()

    return descend(loss, start, [*contents, *looks], _STEPS, _RATE) if strength else x
