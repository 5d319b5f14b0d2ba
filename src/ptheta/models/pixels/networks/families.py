"""The network of each kind of layout."""

import numpy as np

from ptheta.models.pixels.layout import Layout
from ptheta.models.pixels.networks import coders, glow, raster
from ptheta.models.pixels.networks.base import ImageNetwork

_FAMILIES: dict[str, type[ImageNetwork]] = {
    "gated": raster.Gated,
    "recurrent": raster.Recurrent,
    "glow": glow.Glow,
    "plain": coders.Plain,
    "variational": coders.Variational,
    "adversarial": coders.Adversarial,
}


def build(layout: Layout, rng: np.random.Generator) -> ImageNetwork:
    return _FAMILIES[layout.kind](layout, rng)
