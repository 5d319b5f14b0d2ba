"""A fitted flow on complete rows of values: their scores, their latents, and the way back."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.data.encoding import Encoding
from ptheta.data.schema import Values, take_rows
from ptheta.models.flows.network import Network
from ptheta.models.neural.blocks import map_blocks
from ptheta.models.neural.gradient import Weights
from ptheta.models.neural.noise import Central, Repeatable
from ptheta.models.neural.packing import pack, unpack

_BLOCK_ROWS = 2048
_SWEPT_AT_ONCE = 8192
# Up to this many rows get double precision, which costs little there.
_FEW_ROWS = 256


def packed(
    encodings: list[Encoding], stages: list[list[int]], values: Values
) -> tuple[Array, Floats]:
    """The network's rows, and the offsets (rows, stages) of their log probabilities."""
    matrices, offsets = zip(
        *(
            pack(own, [values[j] for j in columns])
            for own, columns in zip(encodings, stages, strict=True)
        ),
        strict=True,
    )
    return np.hstack(matrices) if len(stages) > 1 else matrices[0], np.column_stack(offsets)


class Density:
    """Latents come in blocks: a stage's levels, then its numbers. Each depends on those before."""

    def __init__(self, encoding: Encoding, weights: Weights) -> None:
        self.encoding, self._weights, self._stages = encoding, weights, weights.layout.stages
        self._encodings = [encoding.select(columns) for columns in self._stages]
        sizes = [
            size for own in weights.layout.packings for size in (len(own.sizes), own.n_numbers)
        ]
        self.latent_blocks: Ints = np.arange(len(sizes)).repeat(sizes)
        # A number with heaps is in two blocks, and a constant in none.
        self.first_blocks: Ints = np.full(len(encoding.slots), -1)
        self.last_blocks: Ints = self.first_blocks.copy()
        for stage, columns in enumerate(self._stages):
            for j in columns:
                levels, numbers, _ = encoding.slots[j]
                if levels is not None or numbers is not None:
                    self.first_blocks[j] = 2 * stage + (levels is None)
                    self.last_blocks[j] = 2 * stage + (numbers is not None)

    def _network(self, n_rows: int) -> tuple[Network, torch.dtype]:
        if n_rows <= _FEW_ROWS:
            return self._weights.precise_network, torch.float64
        return self._weights.network, torch.float32

    def _by_rows(
        self, values: Values, work: Callable[[Network, Tensor, Floats], Floats], n_draws: int = 1
    ) -> Floats:
        network, dtype = self._network(len(values[0]))

        def block(at: slice) -> Floats:
            matrix, offsets = packed(self._encodings, self._stages, take_rows(values, at))
            return work(network, torch.from_numpy(matrix).to(dtype), offsets)

        return np.concatenate(map_blocks(block, len(values[0]), _BLOCK_ROWS // n_draws))

    def log_probs(self, values: Values, n_draws: int = 0) -> Floats:
        """(rows, stages). With no draws, the middle of a cell stands for all of it."""
        count = 0 if self._weights.layout.has_points_only else n_draws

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
        return self.values(rng.standard_normal((len(self.latent_blocks), n), np.float32).T)
