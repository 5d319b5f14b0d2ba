"""The interface of the models whose network is a `Latents`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.data.conditions import Allowed
from ptheta.data.encoding import Encoding
from ptheta.data.schema import Values, take_rows
from ptheta.models.conditional import Conditional
from ptheta.models.neural.guessing import Guessing
from ptheta.models.neural.guide import gaps_of

if TYPE_CHECKING:
    from ptheta.models.neural.latents import Latents


class LatentModel(Guessing):
    encoding_: Encoding

    def _latents(self) -> "Latents":
        return self._network()

    def _log_prob(self, values: Values) -> Floats:
        self._require_likelihood()
        from ptheta.models.neural.latent_inference import log_prob

        network = self._network_for(len(values[0]))
        return log_prob(network, self.encoding_, values, self._n_draws())

    def _n_draws(self) -> int:
        """The importance samples behind a score."""
        return 64

    def _draw(self, n: int, rng: np.random.Generator) -> Values:
        from ptheta.models.neural.latent_inference import draw

        return draw(self._latents(), self.encoding_, n, rng)

    def _draw_allowed(self, allowed: Allowed, n: int, rng: np.random.Generator) -> Values:
        from ptheta.models.neural.latent_inference import draw_allowed

        return draw_allowed(self._latents(), self.encoding_, allowed, n, rng)

    def _draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        from ptheta.models.neural.latent_inference import draw_gaps

        rows = np.flatnonzero(gaps_of(self.schema_, values).any(axis=0))
        filled = [own.astype(float) for own in values]
        drawn = draw_gaps(self._latents(), self.encoding_, take_rows(values, rows), rng)
        for own, new in zip(filled, drawn, strict=True):
            own[rows] = new
        return filled

    def _conditionals(
        self, values: Values, wanted: Mapping[int, Ints]
    ) -> Iterable[tuple[int, Conditional]]:
        from ptheta.models.neural.latent_inference import conditionals

        return conditionals(self._latents(), self.encoding_, values, wanted).items()
