"""A Gaussian over the pixels: a mean that is linear in the features, few factors, and noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ptheta.core.arrays import Array, Bools, Floats
from ptheta.core.records import stored
from ptheta.data.images.form import Form
from ptheta.models.pixels.painter import LatentPainter, seamless


class Factors:
    """N(0, loadingsᵀ loadings + diag(noise)), with loadings (rank, values)."""

    def __init__(self, loadings: Floats, noise: Floats) -> None:
        self.noise, self.scaled = noise, loadings / noise
        precision = np.eye(len(loadings)) + self.scaled @ loadings.T.astype(float)
        # SciPy's triangular solvers have their own threads, which would fight NumPy's.
        self.root = np.linalg.inv(np.linalg.cholesky(precision))

    def log_density(self, residuals: Floats) -> Floats:
        explained = residuals @ self.scaled.T @ self.root.T
        squares = np.square(residuals) @ (1 / self.noise) - np.square(explained).sum(axis=1)
        volume = np.log(2 * np.pi * self.noise).sum() - 2 * np.log(self.root.diagonal()).sum()
        return -0.5 * (squares + volume)

    def precision_trace(self) -> float:
        return float((1 / self.noise).sum() - np.square(self.root @ self.scaled).sum())

    def latents(self, residuals: Floats, rng: np.random.Generator | None = None) -> Floats:
        """The factors' posterior mean or, with a generator, a draw."""
        standard = residuals @ self.scaled.T @ self.root.T
        return (standard if rng is None else rng.normal(standard)) @ self.root


@stored("low_rank")
@dataclass(frozen=True, eq=False)
class LowRank(LatentPainter):
    """`effects` is (features, values), and `spread` a square root of the features' covariance.

    `doubt` is added to the noise of the known pixels when others are filled in.
    """

    form: Form
    mean: Floats
    effects: Floats
    spread: Floats
    loadings: Floats
    noise: Floats
    doubt: float
    is_mirrored: bool

    @property
    def likelihood(self) -> str:
        return "exact"

    @property
    def n_parameters(self) -> int:
        rank = len(self.loadings)
        return (2 + len(self.effects) + rank) * self.mean.size - rank * (rank - 1) // 2

    @property
    def n_latents(self) -> int:
        return len(self.loadings)

    def fitted(self, name: str) -> Any:
        shape = self.form.shape[: 2 + self.form.has_axis]
        own = {
            "rank_": len(self.loadings),
            "mirror_": self.is_mirrored,
            "doubt_": self.doubt,
            "mean_": self.mean.reshape(shape),
            "noise_variance_": self.noise.reshape(shape),
            "components_": self.loadings.reshape(-1, *shape),
        }
        if name not in own:
            raise AttributeError(name)
        return own[name]

    @cached_property
    def _factors(self) -> Factors:
        return Factors(self.loadings, self.noise)

    def _residuals(self, pixels: Array, features: Floats) -> Floats:
        return pixels.reshape(len(pixels), self.mean.size) - (self.mean + features @ self.effects)

    def log_prob(self, pixels: Array, features: Floats) -> Floats:
        return self._factors.log_density(self._residuals(pixels, features))

    def log_recorded(self, pixels: Array, features: Floats) -> Floats:
        """The mean log density over each level's interval, which is below its log probability."""
        return self.log_prob(pixels, features) - self._factors.precision_trace() / 24

    def _speckle(self, n: int, rng: np.random.Generator) -> Floats:
        deviations = np.sqrt(self.noise, dtype=np.float32)
        return (rng.standard_normal((n, self.mean.size), np.float32) * deviations).reshape(
            n, *self.form.shape
        )

    def draw(self, features: Floats, temperature: float, rng: np.random.Generator) -> Floats:
        latents = rng.standard_normal((len(features), len(self.loadings)))
        return self.decode(latents, features) + temperature * self._speckle(len(features), rng)

    def encode(self, pixels: Array, features: Floats) -> Floats:
        return self._factors.latents(self._residuals(pixels, features))

    def decode(self, latents: Floats, features: Floats) -> Floats:
        levels = self.mean + features @ self.effects + latents @ self.loadings
        return levels.reshape(-1, *self.form.shape)

    def _inferred(
        self,
        residuals: Floats,
        loadings: Floats,
        hidden: Bools | None,
        doubt: float,
        rng: np.random.Generator | None = None,
    ) -> Floats:
        """The factors behind the pixels that are not hidden. Equal masks share their work."""
        if hidden is None:
            return Factors(loadings, self.noise + doubt).latents(residuals, rng)
        groups: dict[bytes, list[int]] = {}
        for at, mask in enumerate(hidden):
            groups.setdefault(mask.tobytes(), []).append(at)
        latents = np.empty((len(residuals), len(loadings)))
        for rows in groups.values():
            known = np.repeat(~hidden[rows[0]].ravel(), self.form.n_channels)
            factors = Factors(loadings[:, known], self.noise[known] + doubt)
            latents[rows] = factors.latents(residuals[rows][:, known], rng)
        return latents

    def guessed(self, pixels: Array, features: Floats, hidden: Bools | None = None) -> Floats:
        """For this the features are more factors, with the spread that training saw."""
        if not np.isnan(features).any():
            return features
        loadings = np.vstack([self.spread @ self.effects, self.loadings])
        residuals = self._residuals(pixels, np.zeros_like(features))
        guesses = self._inferred(residuals, loadings, hidden, 0.0)[:, : len(self.spread)]
        return np.where(np.isnan(features), guesses @ self.spread, features)

    def fill(
        self, pixels: Array, hidden: Bools, features: Floats, draw: bool, rng: np.random.Generator
    ) -> Floats:
        features = self.guessed(pixels, features, hidden)
        residuals = self._residuals(pixels, features)
        latents = self._inferred(
            residuals, self.loadings, hidden, self.doubt, rng if draw else None
        )
        filled = self.decode(latents, features)
        filled = seamless(filled, pixels, hidden) if self.doubt else filled
        return filled + self._speckle(len(pixels), rng) if draw else filled
