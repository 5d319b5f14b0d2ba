"""Autoencoders of tables and images, plain and variational."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats
from ptheta.data.columns import Numbers
from ptheta.data.encoding import Encoding
from ptheta.data.inference import real_schema
from ptheta.data.schema import Schema, Values
from ptheta.data.table import Table
from ptheta.models.autoencoders.layout import Layout
from ptheta.models.contract import Abilities, or_images
from ptheta.models.image_model import STEERED
from ptheta.models.neural.coding import Coder
from ptheta.models.neural.gradient import Usual, Weights, layer_widths, steps_for
from ptheta.models.neural.guide import Guide
from ptheta.models.neural.latent_model import LatentModel
from ptheta.models.neural.limits import MOST_DRAWS, check_up_to, check_up_to_or_auto
from ptheta.models.neural.packing import Packing, hidden_surprise, n_bodies, pack
from ptheta.models.pixels import recipes
from ptheta.models.pixels.painter import Lesson, Painter

if TYPE_CHECKING:
    from torch import Tensor

    from ptheta.models.neural.heads import Batch
    from ptheta.models.neural.latents import Latents
    from ptheta.models.neural.noise import Noise

_MOST_CODES_FITTED = 20_000
_ELBO_DRAWS = 16
_PRIOR_COMPONENTS = 32
_WIDE = 16


@dataclass(kw_only=True, eq=False, repr=False)
class _Autoencoding(Coder, LatentModel):
    n_latents: int | str = "auto"
    hidden: int | Sequence[int] | str = "auto"

    @staticmethod
    def _build(layout: Layout, rng: np.random.Generator) -> Any:
        from ptheta.models.autoencoders.networks import Plain, Variational

        return (Variational if layout.n_components else Plain)(layout, rng)

    def _layout(self, packing: Packing, n_rows: int, n_latents: int, n_components: int) -> Layout:
        width = 32 * int(np.clip(round((n_rows * packing.n_features) ** 0.25 / 9), 2, 12))
        return Layout(
            packing,
            layer_widths("hidden", self.hidden, (width, width)),
            settings.check_count_or_auto("n_latents", self.n_latents) or n_latents,
            n_components,
        )

    @property
    @or_images
    def n_latents_(self) -> int:
        self._require_fitted()
        return self.weights_.layout.n_latents

    def _by_rows(
        self, matrix: Array, work: Callable[[Any, "Batch", "Noise"], "Tensor"], n_draws: int = 1
    ) -> Floats:
        from ptheta.models.neural.latent_inference import by_rows

        network = self._network_for(len(matrix))
        return by_rows(network.heads, matrix, lambda *given: work(network, *given), n_draws)

    def _to_latents(self, values: Values) -> Floats:
        matrix = pack(self.encoding_, values)[0]
        return self._by_rows(matrix, lambda network, batch, _: network.codes(batch))

    def _from_latents(self, latents: Floats) -> Values:
        import torch

        from ptheta.models.neural.latent_inference import decoded

        return decoded(
            self._network_for(len(latents)), self.encoding_, torch.from_numpy(latents.copy())
        )


@dataclass(kw_only=True, eq=False, repr=False)
class Autoencoder(_Autoencoding):
    """A short code for each row, from which a decoder makes the row again. It has no likelihood.

    It samples by decoding draws from a mixture that is fitted to its codes.

    Args:
        n_latents: the length of a code. "auto" is half the columns, up to 32.
        hidden: the widths of the encoder's layers, which the decoder mirrors.

    The other arguments are those of `GradientModel`.
    """

    abilities = Abilities(
        summary="short codes of rows, and how badly each row is rebuilt from its code",
        data="table",
        columns="any",
        likelihood=None,
        conditions="approximate",
        marginalises_gaps=False,
        neural=True,
        images=STEERED,
    )

    def _learn_values(
        self, schema: Schema, values: Values, weights: Floats | None, rng: np.random.Generator
    ) -> None:
        from ptheta.models.autoencoders.losses import Reconstruction
        from ptheta.models.neural.latent_inference import by_rows

        encoding = Encoding.without_counts(schema, values, weights, "quantile")
        packing, matrix = Packing.of(encoding), pack(encoding, values)[0]
        layout = self._layout(
            packing, len(matrix), int(np.clip(-(-packing.n_slots // 2), 1, 32)), 0
        )
        network = self._build(layout, rng)
        network.decoder.start_at(network.heads.independent_outputs(matrix, weights))
        usual = Usual(steps_for(len(matrix), 15, 1000, 20_000), 128, 0.005, 200, layout.row_work)
        history = self._train_rows(
            Reconstruction(network), matrix, lambda own: pack(encoding, own)[0], weights, usual, rng
        )[0]
        rows = rng.permutation(len(matrix))[:_MOST_CODES_FITTED]
        codes = by_rows(network.heads, matrix[rows], lambda batch, _: network.codes(batch))
        # Equal rows have equal codes, and a density needs them apart.
        codes += (0.01 * codes.std(axis=0) + 1e-6) * rng.standard_normal(codes.shape)
        self.codes_ = Guide.fit(
            real_schema(Table.of(codes), None),
            list(codes.T),
            None if weights is None else weights[rows],
            rng,
            is_thorough=True,
        )
        self.encoding_, self.weights_, self.history_ = (
            encoding,
            Weights.of(layout, network),
            history,
        )

    def _paint(self, lesson: Lesson) -> Painter:
        return recipes.autoencoder(self, lesson, self.hidden, self.n_latents)

    def _latents(self) -> "Latents":
        from ptheta.models.autoencoders.networks import FromCodes

        return FromCodes(self._network(), self.codes_)

    @or_images
    def reconstruction_error(self, X: Any) -> Floats:
        """For each row, the cross-entropy of its levels plus the squared error of its numbers, each
        warped to a standard normal. Odd rows have large errors. Gaps are left out.
        """
        values = self._values(X)
        return hidden_surprise(self.encoding_, values) + self._by_rows(
            pack(self.encoding_, values)[0],
            lambda network, batch, _: network.errors(batch, network.outputs(network.codes(batch))),
        )


@dataclass(kw_only=True, eq=False, repr=False)
class VAE(_Autoencoding):
    """A variational autoencoder (Kingma and Welling 2014): p(x) = ∫ p(z) p(x | z) dz.

    Given z, a level is categorical, and a number is in one of its heaps or normal after a warp,
    integrated over its cell if it lies on a grid. The score is an importance-weighted lower bound.

    Args:
        n_latents: the length of z.
        hidden: the widths of the encoder's layers, which the decoder mirrors.
        beta: the weight of the KL divergence in the loss. Only 1 gives a bound to train on.
        prior: "mixture" learns 32 normals for p(z); "normal" keeps the standard one.
        n_training_draws: the draws of z for a training row. 1 is the ELBO.
        n_score_draws: the same for a score. More give a tighter bound.

    The other arguments are those of `GradientModel`.
    """

    abilities = Abilities(
        summary="a smooth latent space behind the rows; strong on wide tables",
        data="table",
        columns="any",
        likelihood="lower bound",
        conditions="approximate",
        marginalises_gaps=False,
        neural=True,
        images=STEERED,
    )

    beta: float = 1.0
    prior: str = "mixture"
    n_training_draws: int | str = "auto"
    n_score_draws: int = 128

    def _learn_values(
        self, schema: Schema, values: Values, weights: Floats | None, rng: np.random.Generator
    ) -> None:
        from ptheta.models.autoencoders.losses import Evidence

        beta, n_components, n_draws = self._checked()
        encoding = Encoding.without_counts(schema, values, weights, "quantile")
        packing, matrix = Packing.of(encoding), pack(encoding, values)[0]
        n_rows, n_slots = len(matrix), packing.n_slots
        n_latents = int(
            np.clip(min(n_slots, 8 + math.sqrt(n_slots)) + packing.n_numbers / 2, 2, 64)
        )
        layout = self._layout(packing, n_rows, n_latents, n_components)
        network = self._build(layout, rng)
        network.decoder.start_at(network.heads.independent_outputs(matrix, weights))
        n_draws = n_draws or (4 if beta == 1 and layout.row_work < 1e5 else 1)
        usual = Usual(
            steps=steps_for(n_rows, 25 * max(1, layout.row_work / 1.5e5), 2500, 30_000),
            batch_size=128,
            learning_rate=0.6 / max(layout.hidden[0], 100),
            epochs_remembered=60,
            row_work=layout.row_work * (1 + n_draws) / 2,
            patience=8,
        )
        history = self._train_rows(
            Evidence(network, beta, n_draws),
            matrix,
            lambda own: pack(encoding, own)[0],
            weights,
            usual,
            rng,
        )[0]
        self.encoding_, self.weights_, self.history_ = (
            encoding,
            Weights.of(layout, network),
            history,
        )

    def _checked(self) -> tuple[float, int, int | None]:
        """β, the size of the prior, and any number of training draws."""
        self._n_draws()
        is_learned = settings.check_choice("prior", self.prior, ("mixture", "normal")) == "mixture"
        return (
            settings.check_amount("beta", self.beta),
            _PRIOR_COMPONENTS if is_learned else 1,
            check_up_to_or_auto("n_training_draws", self.n_training_draws, MOST_DRAWS),
        )

    def _paint(self, lesson: Lesson) -> Painter:
        return recipes.variational(self, lesson, self.hidden, self.n_latents, *self._checked())

    def _n_draws(self) -> int:
        return check_up_to("n_score_draws", self.n_score_draws, MOST_DRAWS)

    def _is_promising(self, schema: Schema) -> bool:
        scales = [own.scale for own in schema.columns if isinstance(own, Numbers)]
        # Where many numbers have heaps, NADE's bins do better in a fraction of the time.
        n_heaped = sum(scale.has_body and len(scale.heaps) > 1 for scale in scales)
        is_wide = len(schema.columns) >= _WIDE or n_bodies(schema) >= _WIDE / 2
        return is_wide and n_heaped < len(schema.columns) / 4

    @or_images
    def elbo(self, X: Any) -> Floats:
        """Each row's evidence lower bound, in the units of `score_samples`, which is tighter."""
        values = self._values(X)
        matrix, offset = pack(self.encoding_, values)

        def bound(network: Any, batch: "Batch", noise: "Noise") -> "Tensor":
            fit, divergence = network.terms(batch, _ELBO_DRAWS, noise)
            return (fit - divergence).mean(0)

        return offset + self._by_rows(matrix, bound, _ELBO_DRAWS)
