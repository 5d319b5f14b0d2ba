"""What a network of images is built from, besides its weights. Nothing here needs PyTorch."""

import math
from dataclasses import dataclass

import numpy as np

from ptheta.core.errors import DataError, SettingError
from ptheta.core.records import stored
from ptheta.data.images.form import Form
from ptheta.models.neural.limits import check_network

MOST_PIXELS = 512 * 512
# The width of the layer between a latent vector and the coarsest map.
DENSE = 256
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

    def __post_init__(self) -> None:
        form = self.form
        if form.height * form.width > MOST_PIXELS:
            raise DataError(
                f"A network takes images of up to {MOST_PIXELS:,} pixels, and these are {form}. "
                "Open them at a smaller size: size=64, --size 64."
            )
        if len(self.widths) > max(form.height, form.width).bit_length():
            raise SettingError(f"Each width in hidden halves the image, and {form} is too small.")
        squares = sum(width**2 for width in self.widths)
        if self.kind in ("gated", "recurrent"):
            n_weights = (19 * self.depth + 6) * squares
        elif self.kind == "glow":
            # The channels are four times as many after the first fold, and then double.
            sizes = [self.form.n_channels << at + 2 for at in range(len(self.widths))]
            n_weights = 10 * self.depth * (squares + sum(size**2 for size in sizes))
        else:
            n_coarsest = math.prod(self.sides(len(self.widths))) * self.widths[-1]
            n_weights = 16 * squares + 2 * DENSE * (n_coarsest + self.n_latents)
        check_network(n_weights, max(self.depth, 1) * len(self.widths))
