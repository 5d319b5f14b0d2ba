"""A flow's network for tables: levels exactly and in turn, then numbers given the levels."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.special import ndtr, ndtri

from ptheta.core.arrays import Array, Floats
from ptheta.fitting.objective import Trainable
from ptheta.models.flows import kernels, layers
from ptheta.models.flows.compiled import CompiledChain, stack_of
from ptheta.models.flows.elementwise import Affine, Spline
from ptheta.models.flows.layout import Layout
from ptheta.models.flows.masked import MaskedNetwork
from ptheta.models.neural.heads import Batch, Heads, log_standard
from ptheta.models.neural.noise import Fresh, Noise
from ptheta.models.neural.packing import REACH, Packing

_STARTING_ROWS = 20_000
# The nats, over all the rows, that a unit of weight between levels must gain.
_SPARSITY = 4.0
_HIDDEN_PRICE = 2.5


def _layers(layout: Layout, size: int, n_context: int, rng: np.random.Generator) -> layers.Chain:
    if layout.recipe:
        return layers.Chain(layout.recipe(size, n_context, rng))
    elementwise = Spline() if layout.kind == "spline" else Affine()
    step = layers.Coupling if layout.kind == "realnvp" else layers.Autoregressive
    chain: list[layers.Layer] = [layers.Whitening(size)] * (layout.kind == "realnvp")
    for depth in range(layout.n_layers):
        if depth:
            chain += [layers.Reverse(), *([layers.Linear(size)] * (layout.kind == "realnvp"))]
        chain.append(step(size, n_context, layout.hidden, elementwise, rng))
    return layers.Chain(chain)


class Stage(nn.Module):
    """Some columns given a context. A level's latent is the normal quantile of its CDF.

    In evaluation mode the weights must not change any more, since kernels keep a copy.
    """

    def __init__(
        self, layout: Layout, packing: Packing, n_context: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.heads = heads = Heads(packing)
        sizes = np.diff(heads.edges[: heads.n_levels + 1]).tolist()
        self.levels = MaskedNetwork(sizes, sizes, n_context, layout.hidden, rng) if sizes else None
        self.numbers = layers.Chain([])
        if heads.n_numbers:
            self.numbers = _layers(layout, heads.n_numbers, n_context + self.heads.n_coded, rng)
        self._has_kernels = heads.n_numbers and not layout.recipe and layout.kind != "realnvp"

    @cached_property
    def _compiled_numbers(self) -> CompiledChain:
        return CompiledChain(self.numbers)

    @cached_property
    def _compiled_levels(self) -> kernels.Stack:
        assert self.levels
        return stack_of([self.levels])

    def _chain(self) -> layers.Layer:
        return self._compiled_numbers if self._has_kernels and not self.training else self.numbers

    def _logits(self, batch: Batch, context: Tensor) -> Tensor:
        assert self.levels
        logits = self.levels(batch.features[:, : self.heads.n_coded].T, context.T).T
        return functional.pad(logits, (0, self.heads.n_numbers))

    def _beside(self, batch: Batch, context: Tensor) -> Tensor:
        return torch.cat([context, batch.features[:, : self.heads.n_coded]], 1)

    def log_prob(self, batch: Batch, context: Tensor, n_draws: int, noise: Noise) -> Tensor:
        total = context.new_zeros(len(context))
        if self.levels:
            total = self.heads.level_log_prob(batch, self._logits(batch, context))
        if not self.heads.n_numbers:
            return total
        points, log_weights = self.heads.dequantised(batch, n_draws, noise)
        beside = self._beside(batch, context).repeat(len(points), 1)
        z, log_determinant = self._chain()(points.flatten(0, 1), beside)
        draws = (log_standard(z) + log_determinant).view(log_weights.shape) + log_weights
        return total + (draws[0] if len(draws) == 1 else draws.logsumexp(0) - math.log(len(draws)))

    def latents(self, batch: Batch, context: Tensor) -> Tensor:
        heads, shares = self.heads, []
        logits = self._logits(batch, context) if self.levels else context
        for at, slot in enumerate(heads.order.tolist()):
            chances = heads.level(logits, slot).exp()
            hot = batch.features[:, heads.edges[at] : heads.edges[at + 1]]
            hot = torch.cat([1 - hot, hot], 1) if hot.shape[1] == 1 else hot
            shares.append(((chances.cumsum(1) - chances / 2) * hot).sum(1, keepdim=True))
        z = self._chain()(heads.split(batch.features)[2], self._beside(batch, context))[0]
        return torch.cat([*(ndtri(share.clamp(1e-15, 1 - 1e-15)) for share in shares), z], 1)

    def points(self, latents: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `latents`: codes in the order of the features, and numbers."""
        n_levels = self.heads.n_levels
        codes = latents.new_empty((len(latents), 0), dtype=torch.long)
        if self.levels:
            shares = ndtr(latents[:, :n_levels]).numpy()
            chosen = kernels.choose_levels(self._compiled_levels, shares, context.numpy())
            codes = torch.from_numpy(chosen)
            context = torch.cat([context, self.heads.features(codes, latents[:, :0])], 1)
        numbers = self._chain().inverse(latents[:, n_levels:], context)
        return codes, numbers.nan_to_num().clamp_(-REACH, REACH)

    def start(self, batch: Batch, context: Tensor, logits: Tensor, noise: Noise) -> None:
        if self.levels:
            self.levels.biases[-1][:, 0] = logits[: self.heads.n_coded]
        points = self.heads.dequantised(batch, 1, noise)[0][0]
        self.numbers.start(points, self._beside(batch, context))


class Network(Trainable):
    """Its rows are the stages' matrices, side by side."""

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__()
        n_context = np.cumsum([0, *(packing.n_features for packing in layout.packings)]).tolist()
        self.stages = [
            Stage(layout, packing, width, rng)
            for packing, width in zip(layout.packings, n_context, strict=False)
        ]
        self.parts = nn.ModuleList(self.stages)
        self._sparsity = 0.0
        self._widths = [packing.n_columns for packing in layout.packings]

    def _read(self, rows: Tensor) -> Iterator[tuple[Stage, Batch, Tensor]]:
        context = rows[:, :0]
        for stage, own in zip(self.stages, rows.split_with_sizes(self._widths, 1), strict=True):
            batch = stage.heads.read(own)
            yield stage, batch, context
            context = batch.features

    def log_probs(self, rows: Tensor, n_draws: int, noise: Noise) -> Tensor:
        """(rows, stages)"""
        parts = [
            stage.log_prob(batch, context, n_draws, noise)
            for stage, batch, context in self._read(rows)
        ]
        return torch.stack(parts, 1)

    def latents(self, rows: Tensor) -> Tensor:
        return torch.cat(
            [stage.latents(batch, context) for stage, batch, context in self._read(rows)], 1
        )

    def loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        # Hidden units must find the interactions first, or the price would silence them for good.
        price = float(np.interp(self.progress, (0.04, 0.12), (0, _HIDDEN_PRICE)))
        size = sum(stage.levels.size(price) for stage in self.stages if stage.levels)
        return self.log_probs(rows, 1, Fresh(rows, rng)).sum() / -len(rows) + self._sparsity * size

    def validation_losses(self, rows: Tensor, part: int) -> Tensor:
        return -self.log_probs(rows, 1, Fresh(rows, np.random.default_rng(part))).sum(1)

    @torch.no_grad()
    def start(self, matrix: Array, weights: Floats | None, rng: np.random.Generator) -> None:
        self._sparsity = _SPARSITY / len(matrix)
        rows = torch.from_numpy(matrix[rng.permutation(len(matrix))[:_STARTING_ROWS]])
        parts = np.split(matrix, np.cumsum(self._widths)[:-1], axis=1)
        for (stage, batch, context), own in zip(self._read(rows), parts, strict=True):
            stage.start(
                batch, context, stage.heads.independent_outputs(own, weights), Fresh(rows, rng)
            )
