"""What a network of images is built from, besides its weights. Nothing here needs PyTorch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ptheta.core.records import stored
from ptheta.data.images.form import Form

if TYPE_CHECKING:
    from ptheta.models.pixels.networks.base import ImageNetwork

_COARSEST = 8


def n_halvings(form: Form) -> int:
    """How often a network halves the image: until no side is above 8, and at least once."""
    return max(1, int(np.ceil(np.log2(max(form.height, form.width) / _COARSEST))))


@stored("pixel_layout")
@dataclass(frozen=True)
class Layout:
    """`widths` are the channels at each resolution, and `n_components` those of a VAE's prior."""

    kind: str
    form: Form
    n_context: int
    widths: tuple[int, ...]
    depth: int = 0
    n_latents: int = 0
    n_components: int = 0

    def sides(self, n_times_halved: int) -> tuple[int, int]:
        factor = 2**n_times_halved
        return -(-self.form.height // factor), -(-self.form.width // factor)

    @property
    def image_work(self) -> float:
        """About the multiplications of one pass over an image."""
        if self.kind in ("gated", "recurrent"):
            a_pixel = 19 * self.depth + 6 if self.kind == "gated" else 28
            return self.form.height * self.form.width * a_pixel * self.widths[0] ** 2
        areas = [np.prod(self.sides(at + 1)) * width**2 for at, width in enumerate(self.widths)]
        return float(sum(areas)) * (14 * self.depth if self.kind == "glow" else 28)

    def build(self, rng: np.random.Generator) -> "ImageNetwork":
        from ptheta.models.pixels.networks import coders, glow, raster

        families: dict[str, type[ImageNetwork]] = {
            "gated": raster.Gated,
            "recurrent": raster.Recurrent,
            "glow": glow.Glow,
            "plain": coders.Plain,
            "variational": coders.Variational,
            "adversarial": coders.Adversarial,
        }
        return families[self.kind](self, rng)
