"""Random numbers for the rows of a batch, as tensors (draws, rows, width)."""

import zlib
from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ptheta.core.arrays import Array

_TABLE_ROWS = 4096


class Noise(ABC):
    """Draws have the precision and device of `rows`."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def normal(self, n_draws: int, width: int) -> Tensor:
        return self._draw("standard_normal", n_draws, width).to(self.rows)

    def uniform(self, n_draws: int, width: int) -> Tensor:
        return self._draw("random", n_draws, width).to(self.rows)

    @abstractmethod
    def _draw(self, law: str, n_draws: int, width: int) -> Tensor: ...


class Fresh(Noise):
    def __init__(self, rows: Tensor, rng: np.random.Generator) -> None:
        super().__init__(rows)
        self.rng = rng

    @classmethod
    def of_size(cls, n_rows: int, rng: np.random.Generator, like: Tensor | None = None) -> "Fresh":
        return cls(
            (torch.empty(0, dtype=torch.float32) if like is None else like).new_empty(n_rows, 0),
            rng,
        )

    def _draw(self, law: str, n_draws: int, width: int) -> Tensor:
        shape = n_draws, len(self.rows), width
        return torch.from_numpy(getattr(self.rng, law)(shape, np.float32))


class Central(Noise):
    """No noise: the median of each law."""

    def _draw(self, law: str, n_draws: int, width: int) -> Tensor:
        return torch.full((n_draws, len(self.rows), width), 0.5 if law == "random" else 0.0)


class Repeatable(Noise):
    """A row's draws depend on that row alone, so its score does not change with its company.

    Different rows get different draws, so that their errors average out.
    """

    def __init__(self, rows: Tensor) -> None:
        super().__init__(rows)
        coarse = (rows.cpu().nan_to_num(nan=-99.0) * 16).round().double()
        factors = (_table("random", 0, 1, rows.shape[1])[0].double() * 2**20).floor()
        self._starts, self._calls = (coarse @ factors).long() % (_TABLE_ROWS - 3), 0

    def _draw(self, law: str, n_draws: int, width: int) -> Tensor:
        self._calls += 1
        table = _table(law, self._calls, _TABLE_ROWS + n_draws, width)
        return table[self._starts + torch.arange(n_draws)[:, None]]


class Seeded(Noise):
    """The same for long rows, each of which seeds a generator with its bytes."""

    def __init__(self, like: Tensor, rows: Array) -> None:
        super().__init__(like)
        self._streams = [np.random.default_rng(zlib.crc32(row.tobytes())) for row in rows]

    def _draw(self, law: str, n_draws: int, width: int) -> Tensor:
        draws = [getattr(stream, law)((n_draws, width), np.float32) for stream in self._streams]
        return torch.from_numpy(np.stack(draws, axis=1))


@lru_cache(maxsize=16)
def _table(law: str, seed: int, n_rows: int, width: int) -> Tensor:
    with torch.inference_mode(False):
        draws = getattr(np.random.default_rng(seed), law)((n_rows, width), np.float32)
        return torch.from_numpy(draws)
