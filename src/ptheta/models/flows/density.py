"""A fitted flow on complete rows of values: their scores, their latents, and the way back."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.data.encoding import Encoding
from ptheta.data.schema import Values, take_rows
from ptheta.models.flows.layout import Layout
from ptheta.models.flows.network import Network
from ptheta.models.neural.blocks import map_blocks
from ptheta.models.neural.noise import Central, Repeatable
from ptheta.models.neural.packing import pack, unpack

_BLOCK_ROWS = 2048
_SWEPT_AT_ONCE = 8192


def packed(encodings: list[Encoding], layout: Layout, values: Values) -> tuple[Array, Floats]:
    """The network's rows, and the offsets (rows, stages) of their log probabilities."""
    stages = zip(encodings, layout.stages, layout.packings, strict=True)
    parts = (pack(own, [values[j] for j in columns], packing) for own, columns, packing in stages)
    matrices, offsets = zip(*parts, strict=True)
    return np.hstack(matrices) if len(matrices) > 1 else matrices[0], np.column_stack(offsets)


class Density:
    """Latents come in blocks: a stage's levels, then its numbers. Each depends on those before."""

    def __init__(
        self, encoding: Encoding, layout: Layout, network_for: Callable[[int], Network]
    ) -> None:
        self.encoding, self._layout, self._network_for = encoding, layout, network_for
        self._stages = layout.stages
        self._encodings = [encoding.select(columns) for columns in self._stages]

    @cached_property
    def latent_blocks(self) -> Ints:
        sizes = [size for own in self._layout.packings for size in (len(own.sizes), own.n_numbers)]
        return np.arange(len(sizes)).repeat(sizes)

    @cached_property
    def column_blocks(self) -> Ints:
        """(2, columns): first and last. A number with heaps is in two, a constant in none."""
        blocks = np.full((2, len(self.encoding.slots)), -1)
        for stage, columns in enumerate(self._stages):
            for j in columns:
                levels, numbers, _ = self.encoding.slots[j]
                if levels is not None or numbers is not None:
                    blocks[:, j] = 2 * stage + (levels is None), 2 * stage + (numbers is not None)
        return blocks

    def _network(self, n_rows: int) -> tuple[Network, torch.dtype]:
        network = self._network_for(n_rows)
        return network, network.stages[0].heads.dtype

    def _by_rows(
        self, values: Values, work: Callable[[Network, Tensor, Floats], Floats], n_draws: int = 1
    ) -> Floats:
        network, dtype = self._network(len(values[0]))

        def block(at: slice) -> Floats:
            matrix, offsets = packed(self._encodings, self._layout, take_rows(values, at))
            return work(network, torch.from_numpy(matrix).to(dtype), offsets)

        return np.concatenate(map_blocks(block, len(values[0]), _BLOCK_ROWS // n_draws))

    def log_probs(self, values: Values, n_draws: int = 0) -> Floats:
        """(rows, stages). With no draws, the middle of a cell stands for all of it."""
        count = 0 if self._layout.has_points_only else n_draws

        def score(network: Network, rows: Tensor, offsets: Floats) -> Floats:
            noise = Repeatable(rows) if count else Central(rows)
            return offsets + network.log_probs(rows, count or 1, noise).numpy()

        return self._by_rows(values, score, count or 1)

    def latents(self, values: Values) -> Floats:
        return self._by_rows(
            values, lambda network, rows, _: network.latents(rows).double().numpy()
        )

    def values(self, latents: Array) -> Values:
        network, dtype = self._network(len(latents))
        parts = map_blocks(
            lambda at: self._rows(network, torch.tensor(latents[at], dtype=dtype)),
            len(latents),
            _SWEPT_AT_ONCE,
        )
        return [np.concatenate(own) for own in zip(*parts, strict=True)]

    def _rows(self, network: Network, latents: Tensor) -> Values:
        context = latents[:, :0]
        columns: dict[int, Array] = {}
        for stage, encoding, positions in zip(
            network.stages, self._encodings, self._stages, strict=True
        ):
            own, latents = latents.tensor_split([stage.heads.packing.n_slots], 1)
            drawn = unpack(encoding, *stage.heads.arrays(*stage.points(own, context)))
            columns.update(zip(positions, drawn, strict=True))
            if stage is not network.stages[-1]:
                rows = torch.from_numpy(pack(encoding, drawn)[0]).to(latents.dtype)
                context = stage.heads.read(rows).features
        return [columns[j] for j in range(len(columns))]

    def draw(self, n: int, rng: np.random.Generator) -> Values:
        return self.values(rng.standard_normal((n, len(self.latent_blocks)), np.float32))
