"""A generative adversarial network for tables and images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats
from ptheta.core.progress import tell
from ptheta.data.conditions import Allowed
from ptheta.data.encoding import Encoding
from ptheta.data.schema import Schema, Values, take_rows
from ptheta.fitting.torch_mode import torch_mode
from ptheta.models.adversarial.layout import Layout
from ptheta.models.contract import Abilities, or_images
from ptheta.models.image_model import STEERED
from ptheta.models.neural.gradient import Usual, Weights, layer_widths, steps_for
from ptheta.models.neural.guide import Guide, completer, context_columns, gaps_of
from ptheta.models.neural.latent_model import LatentModel
from ptheta.models.neural.packing import Packing, pack
from ptheta.models.pixels import recipes
from ptheta.models.pixels.painter import Lesson, Painter

if TYPE_CHECKING:
    from ptheta.models.adversarial.networks import Generated

_PENALTIES = {"non-saturating": 0.3, "minimax": 0.3, "wasserstein": 10.0}
# Perfect samples cover 97% of real rows.
_LEAST_COVERAGE = 0.8
_ROWS_TO_JUDGE = 50


@dataclass(kw_only=True, eq=False, repr=False)
class GAN(LatentModel):
    """A generator that is trained to fool a discriminator (Goodfellow et al. 2014). It has no
    likelihood.

    The weights that are kept are a running average, at the check where nearest neighbours told
    samples from validation rows least well. `history_.measures` has the "js_divergence" that the
    discriminator implies, and the "coverage" of validation rows by samples.

    Args:
        loss: "non-saturating", "minimax" or "wasserstein".
        gradient_penalty: the price of the discriminator's gradient.
        context: columns that the generator is given. Conditions on them alone are met directly;
            any others are met by choosing among samples.
        n_latents: the length of the generator's noise.
        hidden: the widths of both networks' layers.

    The other arguments are those of `GradientModel`.
    """

    abilities = Abilities(
        summary="a generator trained against a discriminator",
        data="table",
        columns="any",
        likelihood=None,
        conditions="approximate",
        marginalises_gaps=False,
        neural=True,
        images=STEERED,
    )

    loss: str = "non-saturating"
    gradient_penalty: float | str = "auto"
    context: Any = None
    n_latents: int | str = "auto"
    hidden: int | Sequence[int] | str = "auto"

    @staticmethod
    def _build(layout: Layout, rng: np.random.Generator) -> Any:
        from ptheta.models.adversarial.networks import Rivals

        return Rivals(layout, rng)

    def _learn_values(
        self, schema: Schema, values: Values, weights: Floats | None, rng: np.random.Generator
    ) -> None:
        from ptheta.models.adversarial.losses import Game

        penalty = self._penalty()
        context = context_columns(self.context, schema)
        encoding = Encoding.without_counts(schema, values, weights, "smooth")
        layout = self._layout(encoding, context)
        complete = completer(schema, values, weights)
        values, guide = complete(values), None
        if context:
            given = [values[j] for j in context]
            guide = Guide.fit(schema.select(context), given, weights, rng, is_thorough=True)
        matrix, network = pack(encoding, values)[0], self._build(layout, rng)
        network.generator.start_at(network.heads.independent_outputs(matrix, weights))
        usual = Usual(
            steps=steps_for(len(matrix), 40, 4000, 20_000),
            batch_size=256 if layout.row_work < 1.5e5 else 128,
            learning_rate=0.1 / max(layout.hidden[0], 64),
            epochs_remembered=3000,
            row_work=layout.row_work,
            momentum=0.25,
            patience=16,
        )
        self.history_, held_out = self._train_rows(
            Game(network, penalty),
            matrix,
            lambda own: pack(encoding, complete(own))[0],
            weights,
            usual,
            rng,
        )
        self.encoding_, self.weights_ = encoding, Weights.of(layout, network)
        self.context_, self.guide_ = context, guide
        self.collapsed_ = len(held_out) >= _ROWS_TO_JUDGE and self._has_collapsed()

    def _penalty(self) -> float:
        usual = _PENALTIES[settings.check_choice("loss", self.loss, tuple(_PENALTIES))]
        is_usual = self.gradient_penalty == "auto"
        return (
            usual if is_usual else settings.check_amount("gradient_penalty", self.gradient_penalty)
        )

    def _paint(self, lesson: Lesson) -> Painter:
        return recipes.adversarial(
            self, lesson, self.hidden, self.n_latents, self.loss, self._penalty()
        )

    def _layout(self, encoding: Encoding, context: list[int]) -> Layout:
        packing, slots = Packing.of(encoding), [encoding.slots[j] for j in context]
        given = [own.levels for own in slots if own.levels is not None]
        given += [len(packing.sizes) + own.numbers for own in slots if own.numbers is not None]
        width = 96 if packing.n_features < 16 else 128 if packing.n_features < 300 else 256
        n_latents = settings.check_count_or_auto("n_latents", self.n_latents)
        return Layout(
            packing,
            layer_widths("hidden", self.hidden, (width,) * 3),
            n_latents or int(min(14 + 2 * packing.n_slots, 128)),
            given,
            self.loss,
        )

    def _has_collapsed(self) -> bool:
        history = self.history_
        by_step = dict(zip(history.steps, history.measures.get("coverage", ()), strict=True))
        coverage = by_step.get(history.best_step, 0.0)
        if coverage < _LEAST_COVERAGE:
            tell(
                f"The GAN has collapsed: its samples come near only {coverage:.0%} of held-out "
                "rows. Try more max_steps, another loss, or NADE."
            )
        return coverage < _LEAST_COVERAGE

    def _packed(self, context: Values) -> Array:
        blank, given = (
            np.full(len(context[0]), np.nan),
            dict(zip(self.context_, context, strict=True)),
        )
        return pack(self.encoding_, [given.get(j, blank) for j in range(self.n_features_in_)])[0]

    def _latents(self) -> "Generated":
        from ptheta.models.adversarial.networks import Generated

        def contexts(n: int, rng: np.random.Generator) -> Array:
            assert self.guide_
            return self._packed(self.guide_.model._draw(n, rng))

        return Generated(self._network(), contexts)

    def _draw_beside(self, context: Values, rng: np.random.Generator) -> Values:
        from ptheta.models.neural.latent_inference import decoded

        network, given = self._latents(), dict(zip(self.context_, context, strict=True))
        with torch_mode(inference=True):
            latents = network.latents_for(self._packed(context), rng)
        drawn = decoded(network, self.encoding_, latents, rng)
        return [given.get(j, own) for j, own in enumerate(drawn)]

    def _draw(self, n: int, rng: np.random.Generator) -> Values:
        if not self.guide_:
            return super()._draw(n, rng)
        return self._draw_beside(self.guide_.model._draw(n, rng), rng)

    def _draw_allowed(self, allowed: Allowed, n: int, rng: np.random.Generator) -> Values:
        if not self.guide_ or not set(allowed) <= set(self.context_):
            return super()._draw_allowed(allowed, n, rng)
        within = {self.context_.index(j): own for j, own in allowed.items()}
        return self._draw_beside(self.guide_.model._draw_allowed(within, n, rng), rng)

    def _draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        if not self.guide_:
            return super()._draw_gaps(values, rng)
        filled = self._draw_beside(
            self.guide_.completed([values[j] for j in self.context_], rng), rng
        )
        known = np.delete(~gaps_of(self.schema_, values) & ~np.isnan(values), self.context_, 0)
        rows, filled = np.flatnonzero(known.any(axis=0)), [own.astype(float) for own in filled]
        for own, new in zip(filled, super()._draw_gaps(take_rows(values, rows), rng), strict=True):
            own[rows] = new
        return filled

    @or_images
    def discriminate(self, X: Any) -> Floats:
        """The discriminator's probability that each row is real, not generated; with the
        "wasserstein" loss, the critic's score. This is no likelihood: after good training it is
        about the same for likely and unlikely rows. Gaps are imputed first.
        """
        from ptheta.models.neural.latent_inference import by_rows

        values = self._completed(self._values(X))
        matrix = pack(self.encoding_, values)[0]
        network = self._network_for(len(matrix))
        logits = by_rows(network.heads, matrix, lambda batch, _: network.logits(batch.features))
        return logits if network.layout.loss == "wasserstein" else expit(logits)
