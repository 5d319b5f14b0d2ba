"""The mathematics of a fitted model of images, on pixels and the features of their attributes."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from ptheta.core.arrays import Array, Bools, Floats
from ptheta.data.images.images import Images
from ptheta.models.pixels.attributes import Attributes

# A seam fades over these many 64ths of the image.
_SEAM_REACHES = (1.0, 2.0, 4.0)


class Lesson(NamedTuple):
    """Training images, whose `values` and `features` have no gaps and `weights` no zeros."""

    images: Images
    attributes: Attributes
    values: Floats
    features: Floats
    weights: Floats | None
    rng: np.random.Generator


class Painter(ABC):
    """Images are returned as levels that need not be whole. `hidden` is (n, height, width)."""

    @property
    @abstractmethod
    def likelihood(self) -> str | None: ...

    @property
    @abstractmethod
    def n_parameters(self) -> int: ...

    @abstractmethod
    def fitted(self, name: str) -> Any:
        """One of the model's fitted attributes, or AttributeError."""

    @abstractmethod
    def log_prob(self, pixels: Array, features: Floats) -> Floats: ...

    def log_recorded(self, pixels: Array, features: Floats) -> Floats:
        """The log of a probability, or a bound on it, even where `log_prob` is of a density."""
        return self.log_prob(pixels, features)

    @abstractmethod
    def draw(self, features: Floats, temperature: float, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def fill(
        self, pixels: Array, hidden: Bools, features: Floats, draw: bool, rng: np.random.Generator
    ) -> Floats:
        """Only here may features be unknown."""


class LatentPainter(Painter):
    @property
    @abstractmethod
    def n_latents(self) -> int: ...

    @abstractmethod
    def guessed(self, pixels: Array, features: Floats, hidden: Bools | None = None) -> Floats:
        """The features, with the unknown ones as the pixels suggest."""

    @abstractmethod
    def encode(self, pixels: Array, features: Floats) -> Floats: ...

    @abstractmethod
    def decode(self, latents: Floats, features: Floats) -> Floats: ...

    def moved(self, latents: Floats, change: Floats) -> Floats:
        """The latents of the same images after a change of their features."""
        return latents

    def edited(
        self, pixels: Array, features: Floats, change: Floats, are_levels: Bools, strength: float
    ) -> Floats:
        """Only the difference of two decodings is added, so what they both miss is kept.

        An image that still reads as its old level after the usual step goes up to three times as
        far: a reading is shrunk towards the middle, and moves about half as much as the image.
        """
        latents = self.encode(pixels, features)
        plain = self.decode(latents, features)

        def difference(step: Floats) -> Floats:
            return self.decode(self.moved(latents, step), features + step) - plain

        # A network knows nothing beyond its levels, so it is the difference that is scaled.
        whole, of_levels = difference(change), change * are_levels
        if of_levels.any():
            wanted = features + change
            read = self.guessed(pixels + whole, np.where(of_levels != 0, np.nan, wanted))
            short = ((wanted - read) * of_levels).sum(1) / (np.square(of_levels).sum(1) + 1e-9)
            whole = whole + (2 * short).clip(0, 2)[:, None, None, None] * difference(of_levels)
        return pixels + strength * whole


def seamless(filled: Floats, pixels: Array, hidden: Bools) -> Floats:
    """A fill, plus its error on the known pixels carried a little way into the hidden ones."""
    known = (~hidden[..., None]).astype(np.float32)
    unit = max(max(hidden.shape[1:]) / 64, 0.7)

    def spread(values: Array) -> Array:
        return np.sum(
            [
                gaussian_filter(values, unit * reach, axes=(1, 2)) / reach**2
                for reach in _SEAM_REACHES
            ],
            0,
        )

    errors = (pixels - filled).astype(np.float32) * known
    return filled + spread(errors) / (spread(known) + 0.01)
