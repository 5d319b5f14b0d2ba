"""A mixture's parameters, and its E and M steps."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.lanes import padded
from ptheta.core.records import stored
from ptheta.data.encoding import Points
from ptheta.distributions.bank import Statistics, add_statistics, component_matrix
from ptheta.distributions.categorical import draw_from_tables
from ptheta.distributions.covariance import TINY_COUNT
from ptheta.distributions.kernels.posterior import normalise
from ptheta.distributions.normal import MixturePass
from ptheta.distributions.product import Product
from ptheta.fitting.em import Expectation

# A chunk's component matrix and its rows should stay in a core's second-level cache. Plain numbers
# are visited in smaller blocks anyway, so their chunks are bounded only to save memory.
_CHUNK_CELLS = 2**17
_PLAIN_CHUNK_CELLS = 2**20
# Below this many multiplications, a chunk is not worth handing to another thread.
_LEAST_WORK = 2**21
_LEAST_PLAIN_WORK = 2**24


class Chunk(NamedTuple):
    """`weights` are padded with zeros to whole vectors."""

    points: Points
    weights: Floats

    @classmethod
    def of(cls, points: Points, weights: Floats | None) -> "Chunk":
        return cls(points, padded_weights(len(points.numbers), weights))


def padded_weights(n_rows: int, weights: Floats | None) -> Floats:
    return (
        _unit_weights(n_rows) if weights is None else np.pad(weights, (0, padded(n_rows) - n_rows))
    )


@lru_cache(maxsize=16)
def _unit_weights(n_rows: int) -> Floats:
    return np.pad(np.ones(n_rows), (0, padded(n_rows) - n_rows))


def rows_per_chunk(n_rows: int, n_components: int, n_columns: int, is_plain: bool) -> int:
    """Depends on the shape alone, so that the number of threads changes no result."""
    row_work = n_components * (n_columns**2 // 2 + 8 * n_columns + 16)
    cells, work = (
        (_PLAIN_CHUNK_CELLS, _LEAST_PLAIN_WORK) if is_plain else (_CHUNK_CELLS, _LEAST_WORK)
    )
    most = max(1024, 32 * n_columns, cells // (n_components + 2 * n_columns))
    least = (
        work // row_work
        if n_rows * row_work > 2 * work
        else max(n_rows // 2 + 1, _LEAST_WORK // row_work)
    )
    size = min(most, max(n_rows // 8 + 1, least, 256))
    count = -(-n_rows // size)
    return size if count <= 1 else -(-n_rows // (count + count % 2))


@stored("mixture_density")
@dataclass(frozen=True, eq=False)
class MixtureDensity:
    weights: Floats
    bank: Product

    @cached_property
    def log_weights(self) -> Floats:
        return np.log(self.weights, where=self.weights > 0, out=np.full(len(self.weights), -np.inf))

    @property
    def n_parameters(self) -> int:
        return len(self.weights) - 1 + self.bank.n_parameters

    def posterior(self, log_likelihoods: Floats, n_rows: int) -> tuple[Floats, Floats]:
        """From a component matrix, which is overwritten: shares (K, n) and log p (n,)."""
        if len(log_likelihoods) < len(self.weights):
            # A bank with no columns does not know how many components it has.
            log_likelihoods = component_matrix(len(self.weights), n_rows)
        log_totals = np.empty(log_likelihoods.shape[1])
        normalise(log_likelihoods, self.log_weights, _unit_weights(n_rows), log_totals)
        return log_likelihoods[:, :n_rows], log_totals[:n_rows]

    def posterior_of(self, points: Points) -> tuple[Floats, Floats]:
        out = component_matrix(len(self.weights), len(points.numbers))
        self.bank.add_log_prob(self.bank.prepare(points), out)
        return self.posterior(out, len(points.numbers))

    def _quick_pass(self, chunk: Chunk, with_statistics: bool) -> MixturePass | None:
        bank = self.bank
        if bank.levels or bank.counts or not bank.numbers or chunk.points.jitter is not None:
            return None
        return bank.numbers.mixture_pass(
            chunk.points.numbers, self.log_weights, chunk.weights, with_statistics
        )

    def log_prob(self, points: Points) -> Floats:
        quick = self._quick_pass(Chunk.of(points, None), with_statistics=False)
        return quick.log_prob[: len(points.numbers)] if quick else self.posterior_of(points)[1]

    def expect(self, chunk: Chunk) -> Expectation:
        if quick := self._quick_pass(chunk, with_statistics=True):
            return Expectation(quick.log_likelihood, (quick.counts, (quick.statistics,)))
        prepared = self.bank.prepare(chunk.points)
        shares = component_matrix(len(self.weights), len(chunk.weights))
        self.bank.add_log_prob(prepared, shares)
        total = normalise(shares, self.log_weights, chunk.weights, np.empty(len(chunk.weights)))
        return Expectation(total, (shares.sum(axis=1), self.bank.statistics(prepared, shares)))

    def merge(self, first: Statistics, second: Statistics) -> Statistics:
        return add_statistics(first, second)

    def maximise(self, statistics: Statistics) -> Self:
        counts = statistics[0] + TINY_COUNT
        return type(self)(counts / counts.sum(), self.bank.updated(statistics[1]))

    def centred(self, statistics: Statistics) -> Statistics:
        return statistics[0], self.bank.centred(statistics[1])

    def draw_components(self, n: int, rng: np.random.Generator) -> Ints:
        return draw_from_tables(self.weights[None], np.zeros(n, np.intp), rng)
