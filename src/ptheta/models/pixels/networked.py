"""A fitted network of images as a painter. PyTorch is imported only when it is used."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from ptheta.core.arrays import Array, Bools, Floats
from ptheta.core.records import stored
from ptheta.fitting.plan import History
from ptheta.models.neural.gradient import Weights
from ptheta.models.neural.guide import Guide
from ptheta.models.pixels.attributes import Attributes
from ptheta.models.pixels.low_rank import LowRank
from ptheta.models.pixels.painter import LatentPainter, seamless

if TYPE_CHECKING:
    from torch import Tensor

    from ptheta.models.neural.noise import Noise

_LIKELIHOODS = {
    "gated": "exact",
    "recurrent": "exact",
    "glow": "lower bound",
    "variational": "lower bound",
}
_PIXELS_AT_ONCE = 2**15
# A sweep takes one pixel of each image at a time, so it needs many images.
_SWEPT_AT_ONCE = 64
_MOST_PIXELS_SWEPT = 2**20
_ELBO_DRAWS = 16


@stored("code_density")
@dataclass(frozen=True, eq=False)
class Codes:
    """A mixture of an autoencoder's codes, less their `shifts`, beside the attributes."""

    guide: Guide
    attributes: Attributes

    def draw(self, features: Floats, rng: np.random.Generator) -> Floats:
        values = self.attributes.values(features)
        n_latents = len(self.guide.encoding.schema.columns) - values.shape[1]
        blank = np.full((n_latents, len(values)), np.nan)
        return np.column_stack(self.guide.completed([*blank, *values.T], rng)[:n_latents])


@stored("networked")
@dataclass(frozen=True, eq=False)
class Networked(LatentPainter):
    """`sketch` makes the first guess at hidden pixels and unknown attributes. `shifts` is how the
    training images' latents vary with their features.
    """

    weights: Weights
    history: History
    sketch: LowRank
    shifts: Floats
    n_score_draws: int = 1
    codes: Codes | None = None

    @property
    def likelihood(self) -> str | None:
        return _LIKELIHOODS.get(self.weights.layout.kind)

    @property
    def n_parameters(self) -> int:
        return sum(array.size for array in self.weights.arrays.values())

    @property
    def n_latents(self) -> int:
        return self.shifts.shape[1]

    def fitted(self, name: str) -> Any:
        if name not in ("weights_", "history_"):
            raise AttributeError(name)
        return getattr(self, name[:-1])

    @property
    def network(self) -> Any:
        from ptheta.models.pixels.networks.families import build

        return self.weights.network(build)

    @property
    def _is_swept(self) -> bool:
        return self.weights.layout.kind in ("gated", "recurrent")

    def _by_blocks(
        self,
        work: Callable[[Any, slice, "Tensor", "Noise"], "Tensor"],
        features: Floats,
        seeds: np.random.Generator | Array | None = None,
        size: int | None = None,
    ) -> Floats:
        """`work(network, rows, context, noise)`. The noise comes of a generator, or of pixels."""
        network = self.network
        import torch

        from ptheta.models.neural.blocks import map_blocks, map_random_blocks
        from ptheta.models.neural.noise import Central, Fresh, Seeded

        def block(rows: slice, rng: np.random.Generator | None = None) -> Array:
            context = torch.tensor(features[rows], dtype=torch.float32)
            noise: Noise = Fresh(context, rng) if rng else Central(context)
            if isinstance(seeds, np.ndarray):
                noise = Seeded(context, seeds[rows])
            return work(network, rows, context, noise).numpy()

        size = size or _PIXELS_AT_ONCE // (network.form.height * network.form.width)
        if isinstance(seeds, np.random.Generator):
            return np.concatenate(map_random_blocks(block, len(features), size, seeds))
        return np.concatenate(map_blocks(block, len(features), size))

    def _x(self, pixels: Array) -> "Tensor":
        return self.network.scaled(_tensor(pixels))

    def log_prob(self, pixels: Array, features: Floats) -> Floats:
        def work(network: Any, rows: slice, context: "Tensor", noise: "Noise") -> "Tensor":
            return network.log_prob(self._x(pixels[rows]), context, noise, self.n_score_draws)

        return self._by_blocks(work, features, None if self._is_swept else pixels).astype(float)

    def draw(self, features: Floats, temperature: float, rng: np.random.Generator) -> Floats:
        if self.codes:
            return self.decode(
                temperature * self.codes.draw(features, rng) + features @ self.shifts, features
            )

        def work(network: Any, rows: slice, context: "Tensor", noise: "Noise") -> "Tensor":
            return network.levels(network.draw(context, noise, temperature))

        n_pixels = math.prod(self.weights.layout.sides(0))
        n_swept = max(
            _PIXELS_AT_ONCE // n_pixels, min(_MOST_PIXELS_SWEPT // n_pixels, _SWEPT_AT_ONCE)
        )
        return self._by_blocks(work, features, rng, n_swept if self._is_swept else None)

    def guessed(self, pixels: Array, features: Floats, hidden: Bools | None = None) -> Floats:
        return self.sketch.guessed(pixels, features, hidden)

    def fill(
        self, pixels: Array, hidden: Bools, features: Floats, draw: bool, rng: np.random.Generator
    ) -> Floats:
        features = self.guessed(pixels, features, hidden)
        sketched = self.sketch.form.rounded(self.sketch.fill(pixels, hidden, features, draw, rng))
        first = np.where(hidden[..., None], sketched, pixels)

        def work(network: Any, rows: slice, context: "Tensor", noise: "Noise") -> "Tensor":
            mask = _tensor(hidden[rows, ..., None])
            return network.levels(network.fill(self._x(first[rows]), mask, context, noise, draw))

        # A mean must not change from call to call.
        filled = self._by_blocks(work, features, rng if draw else np.random.default_rng(0))
        return filled if self._is_swept else seamless(filled, pixels, hidden)

    def encode(self, pixels: Array, features: Floats) -> Floats:
        return self._by_blocks(
            lambda network, rows, context, _: network.encode(self._x(pixels[rows]), context),
            features,
        )

    def decode(self, latents: Floats, features: Floats) -> Floats:
        def work(network: Any, rows: slice, context: "Tensor", noise: "Noise") -> "Tensor":
            return network.levels(network.decode(_tensor(latents[rows]).float(), context))

        return self._by_blocks(work, features)

    def moved(self, latents: Floats, change: Floats) -> Floats:
        return latents + change @ self.shifts

    def restyled(self, pixels: Array, references: Array, strength: float) -> Floats:
        def work(network: Any, rows: slice, context: "Tensor", noise: "Noise") -> "Tensor":
            from ptheta.models.pixels.networks.style import restyled

            own, reference = self._x(pixels[rows]), self._x(references[rows])
            return network.levels(restyled(network, own, reference, strength))

        return self._by_blocks(work, np.empty((len(pixels), 0)))

    def reconstruction_error(self, pixels: Array, features: Floats) -> Floats:
        return self._by_blocks(
            lambda network, rows, context, _: network.errors(self._x(pixels[rows]), context),
            features,
        ).astype(float)

    def elbo(self, pixels: Array, features: Floats) -> Floats:
        def work(network: Any, rows: slice, context: "Tensor", noise: "Noise") -> "Tensor":
            fit, divergence = network.terms(self._x(pixels[rows]), context, noise, _ELBO_DRAWS)
            return (fit - divergence).mean(0)

        return self._by_blocks(work, features, pixels).astype(float)

    def discriminate(self, pixels: Array, features: Floats) -> Floats:
        def work(network: Any, rows: slice, context: "Tensor", noise: "Noise") -> "Tensor":
            from ptheta.models.pixels.networks.coders import verdicts

            return verdicts(network.encoder(self._x(pixels[rows]), context), context)

        return expit(self._by_blocks(work, features).astype(float))


def _tensor(array: Array) -> "Tensor":
    import torch

    return torch.tensor(np.ascontiguousarray(array))
