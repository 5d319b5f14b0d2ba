"""A normalizing flow for tables and images."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ptheta.core import settings
from ptheta.core.arrays import Array, Bools, Floats
from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, SettingError, UnsupportedError
from ptheta.data.conditions import Allowed
from ptheta.data.encoding import Encoding
from ptheta.data.scale_inference import FEW_HEAPS
from ptheta.data.schema import Schema, Values, take_rows
from ptheta.models.conditional import Conditional
from ptheta.models.contract import Abilities, or_images
from ptheta.models.flows.layout import KINDS, Layout, Recipe
from ptheta.models.image_model import STEERED
from ptheta.models.neural.coding import Coder
from ptheta.models.neural.gradient import Usual, Weights, layer_widths, steps_for
from ptheta.models.neural.guide import context_columns, gaps_of, guided
from ptheta.models.neural.packing import Packing, n_bodies
from ptheta.models.pixels import recipes
from ptheta.models.pixels.painter import Lesson, Painter

if TYPE_CHECKING:
    from ptheta.models.flows.conditioning import Conditioning
    from ptheta.models.flows.density import Density

_DEQUANTISING_DRAWS = 8
_MOST_SPLINE_COLUMNS = 24
_WIDE = 32


@dataclass(eq=False, repr=False)
class NormalizingFlow(Coder):
    """An invertible map f from rows to a standard normal: p(x) = N(f(x)) |det df/dx|.

    Levels are predicted exactly, one after the other, and the flow maps the numbers given them.
    Numbers on a grid or with heaps are dequantised, and the likelihood is then a lower bound.

    Args:
        kind: "realnvp" (affine couplings), "maf" (affine, autoregressive) or "spline"
            (autoregressive). "auto" is "spline" up to 24 numeric columns, and "maf" beyond.
            Images get "glow".
        n_layers: how many such layers.
        hidden: the widths of each layer's network.
        context: columns that the others are conditioned on, exactly; see `score_given_context`.
        layers: your own in place of `kind`: a function of (size, n_context, rng) that gives a list
            of `ptheta.flows.Layer`.

    The other arguments are those of `GradientModel`.
    """

    abilities = Abilities(
        summary="an invertible network; the best densities of real numbers; a bound on grids",
        data="table",
        columns="any",
        likelihood="exact",
        conditions="approximate",
        marginalises_gaps=False,
        neural=True,
        images=STEERED,
    )
    _heaping = FEW_HEAPS
    _unsaved_arguments = (*Coder._unsaved_arguments, "layers")

    kind: str = "auto"
    _: KW_ONLY
    n_layers: int | str = "auto"
    hidden: int | Sequence[int] | str = "auto"
    context: Any = None
    layers: Recipe | None = None

    @staticmethod
    def _build(layout: Layout, rng: np.random.Generator) -> Any:
        from ptheta.models.flows.network import Network

        return Network(layout, rng)

    def _learn_values(
        self, schema: Schema, values: Values, weights: Floats | None, rng: np.random.Generator
    ) -> None:
        from ptheta.models.flows.density import packed

        encoding = Encoding.without_counts(schema, values, weights, "frugal")
        context, n_rows = context_columns(self.context, schema), len(values[0])
        others = [j for j in range(len(values)) if j not in context]
        stages = [context, others] if context else [others]
        encodings = [encoding.select(columns) for columns in stages]
        layout = self._layout(stages, [Packing.of(own) for own in encodings], n_rows)
        guide, complete = guided(schema, values, weights)

        def encode(own: Values) -> Array:
            return packed(encodings, layout, complete(own))[0]

        matrix = encode(values)
        network = self._build(layout, rng)
        network.start(matrix, weights, rng)
        usual = Usual(
            steps=steps_for(n_rows, 12, 1000, 20_000),
            batch_size=int(np.clip(1.5 * n_rows**0.5, 64, 512)) // 64 * 64,
            learning_rate=_pace(layout, n_rows) / max(layout.hidden[0], 64),
            epochs_remembered=30,
            row_work=layout.row_work,
            patience=8,
        )
        self.history_ = self._train_rows(network, matrix, encode, weights, usual, rng)[0]
        self.encoding_, self.guide_, self.weights_ = encoding, guide, Weights.of(layout, network)

    def _paint(self, lesson: Lesson) -> Painter:
        if self.kind not in ("auto", "glow") or self.layers is not None:
            raise SettingError('A flow of images is of the kind "glow", and takes no layers.')
        return recipes.glow(self, lesson, self.hidden, self.n_layers)

    def _layout(self, stages: list[list[int]], packings: list[Packing], n_rows: int) -> Layout:
        if not (self.layers is None or callable(self.layers)):
            raise SettingError(
                "layers must be a function of (size, n_context, rng) that gives a list."
            )
        n_numbers = sum(packing.n_numbers for packing in packings)
        kind = settings.check_choice("kind", self.kind, ("auto", *KINDS))
        if kind == "auto":
            kind = "spline" if n_numbers <= _MOST_SPLINE_COLUMNS else "maf"
        n_layers = {"realnvp": 8, "maf": 5, "spline": 3}[kind]
        width = 32 * int(np.clip(round((n_rows * n_numbers) ** 0.25 / 8), 2, 12))
        return Layout(
            stages,
            packings,
            kind,
            settings.check_count_or_auto("n_layers", self.n_layers) or n_layers,
            layer_widths("hidden", self.hidden, (width, width)),
            self.layers,
        )

    def _is_promising(self, schema: Schema) -> bool:
        n_numbers, n_columns = n_bodies(schema), len(schema.columns)
        return n_numbers >= max(2, 0.75 * n_columns) or (n_columns >= _WIDE and not n_numbers)

    @property
    @or_images
    def likelihood_kind_(self) -> str:
        self._require_fitted()
        return "exact" if self.weights_.layout.has_points_only else "lower bound"

    @property
    @or_images
    def n_latents_(self) -> int:
        self._require_fitted()
        return sum(packing.n_slots for packing in self.weights_.layout.packings)

    def _density(self) -> "Density":
        from ptheta.models.flows.density import Density

        return Density(self.encoding_, self.weights_.layout, self._network_for)

    def _conditioning(self) -> "Conditioning":
        from ptheta.models.flows.conditioning import Conditioning

        return Conditioning(self._density(), self.guide_)

    def _log_prob(self, values: Values) -> Floats:
        has_gaps: Bools = np.logical_or.reduce(gaps_of(self.schema_, values))
        if not has_gaps.any():
            return self._density().log_probs(values, _DEQUANTISING_DRAWS).sum(axis=1)
        scores = np.empty(len(has_gaps))
        scores[has_gaps] = self._conditioning().log_prob(values, np.flatnonzero(has_gaps))
        scores[~has_gaps] = self._log_prob(take_rows(values, ~has_gaps))
        return scores

    def score_given_context(self, X: Any) -> Floats:
        """log p(the other columns | the `context` columns) of each row, which must be complete."""
        values = self._values(X)
        if len(self.weights_.layout.stages) == 1:
            raise UnsupportedError("This flow has no context. Fit it with context=[columns].")
        if len(gaps := np.argwhere(gaps_of(self.schema_, values))):
            raise DataError(
                f"Column {self.schema_.names[gaps[0, 0]]!r} has a gap in row {gaps[0, 1] + 1}. "
                "Impute it, or use score_samples, which takes gaps."
            )
        return self._density().log_probs(values, _DEQUANTISING_DRAWS)[:, -1]

    def _draw(self, n: int, rng: np.random.Generator) -> Values:
        return self._density().draw(n, rng)

    def _draw_allowed(self, allowed: Allowed, n: int, rng: np.random.Generator) -> Values:
        return self._conditioning().draw_allowed(allowed, n, rng)

    def _draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        return self._conditioning().draw_gaps(values, rng)

    def _conditional(self, values: Values, column: int) -> Conditional:
        return self._conditioning().conditional(values, column)

    def _guess_gaps(self, values: Values) -> Values:
        n_gaps = gaps_of(self.schema_, values).sum(axis=0)
        guesses = [np.full(len(n_gaps), np.nan) for _ in values]
        single = np.flatnonzero(n_gaps == 1)
        parts = [(single, super()._guess_gaps(take_rows(values, single)))]
        for rows, found in (
            *parts,
            *self._conditioning().guesses(values, np.flatnonzero(n_gaps > 1)),
        ):
            for own, new in zip(guesses, found, strict=True):
                own[rows] = new
        return guesses

    def _to_latents(self, values: Values) -> Floats:
        return self._density().latents(self._completed(values))

    def _from_latents(self, latents: Floats) -> Values:
        return self._density().values(latents)

    def save(self, path: PathLike) -> None:
        """As for every model, unless the flow has `layers` of your own: a file holds no code."""
        self._require_fitted()
        if self.data_kind_ == "table" and self.weights_.layout.recipe:
            raise UnsupportedError(
                "A model file holds no code, so a flow with its own layers cannot be saved in one. "
                "Use pickle."
            )
        super().save(path)


def _pace(layout: Layout, n_rows: int) -> float:
    """The learning rate times the width. Quick steps overfit few rows of numbers."""
    if not any(packing.n_numbers for packing in layout.packings):
        return 1.2
    return float(np.clip(n_rows**0.5 / 200, 0.3, 0.8))
