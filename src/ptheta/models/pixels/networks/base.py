"""What every network of images can be asked."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from ptheta.models.neural.noise import Noise
from ptheta.models.pixels.layout import Layout


class ImageNetwork(nn.Module, ABC):
    """`context` is (n, n_context): the features of each image's attributes."""

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__()
        self.layout, self.form = layout, layout.form

    def scaled(self, levels: Tensor) -> Tensor:
        return levels.float() * (2 / (self.form.n_levels - 1)) - 1

    def levels(self, x: Tensor) -> Tensor:
        return (x + 1) * ((self.form.n_levels - 1) / 2)

    def unpacked(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The images and contexts of training rows, which hold the bytes of both."""
        n_bytes = 4 * self.layout.n_context
        context = rows[:, :n_bytes].flatten().clone().view(torch.float32)
        x = self.scaled(rows[:, n_bytes:]).unflatten(1, self.form.shape)
        return x, context.view(len(rows), self.layout.n_context)

    def start(self, x: Tensor, context: Tensor, noise: Noise) -> None:
        """Called once before training, with a sample of the images."""

    def log_prob(self, x: Tensor, context: Tensor, noise: Noise, n_draws: int) -> Tensor:
        """Of each image, or a bound on that from so many draws."""
        raise NotImplementedError

    @abstractmethod
    def draw(self, context: Tensor, noise: Noise, temperature: float) -> Tensor: ...

    @abstractmethod
    def fill(self, x: Tensor, hidden: Tensor, context: Tensor, noise: Noise, draw: bool) -> Tensor:
        """`x` holds a first guess where it is `hidden`, (n, height, width, 1)."""


class LatentNetwork(ImageNetwork):
    """One with a latent vector for each image."""

    n_revisions = 4

    @abstractmethod
    def encode(self, x: Tensor, context: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, latents: Tensor, context: Tensor) -> Tensor: ...

    @abstractmethod
    def feature_maps(self, x: Tensor) -> list[Tensor]:
        """From fine to coarse."""

    def revised(self, x: Tensor, context: Tensor, noise: Noise | None) -> Tensor:
        """An image like `x` that the model finds more usual; with noise, a random one."""
        return self.decode(self.encode(x, context), context)

    def fill(self, x: Tensor, hidden: Tensor, context: Tensor, noise: Noise, draw: bool) -> Tensor:
        """The hidden part is revised in turns (Rezende, Mohamed and Wierstra 2014)."""
        for _ in range(self.n_revisions):
            revised = self.revised(x, context, noise if draw else None)
            x = torch.where(hidden, revised, x)
        return revised
