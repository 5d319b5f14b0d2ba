"""The sequences that Baum-Welch is fitted to, in chunks for threads."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.data.encoding import Points
from ptheta.fitting.em import Expectation, Fittable, Threads
from ptheta.models.sequences.hidden.chain import NO_CODES, closing_of
from ptheta.models.sequences.hidden.emissions import Emissions
from ptheta.models.sequences.hidden.scaled import TILE
from ptheta.models.sequences.steps import Spans, chunks_of

_OVERLAP = 16 * TILE
_SEAM = 1e-12
_CHUNK_CELLS = 2**18
_LEAST_CHUNK_CELLS = 2**14


def chunk_size(n_steps: int, n_components: int, n_levels: int) -> int:
    """It depends on the shape alone, so that the number of threads changes no result."""
    cells = min(_CHUNK_CELLS, max(n_steps * n_components // 2, _LEAST_CHUNK_CELLS))
    return max(cells // n_components, 256, 4 * n_levels)


class Chunk(NamedTuple):
    """With `codes`, the points are the distinct ones. Only the steps of the `core` count."""

    points: Points
    codes: Ints
    closing: Floats
    step_weights: Floats | None
    known: Ints | None
    offset: int
    core: slice

    @property
    def is_piece(self) -> bool:
        return self.core.stop - self.core.start < len(self.closing)


class SeamError(Exception):
    """A piece cannot stand for its part of a sequence."""


class Seams(NamedTuple):
    """p(state) just before each end of a piece's core given the past, and at it given all."""

    has_earlier: bool
    filtered: Floats
    smoothed: Floats

    def joins(self, earlier: "Seams") -> bool:
        return not self.has_earlier or bool(
            (np.abs(self.filtered[0] - earlier.filtered[1]) <= _SEAM * self.filtered[0]).all()
            and np.abs(self.smoothed[0] - earlier.smoothed[1]).max()
            <= _SEAM * self.smoothed[0].sum()
        )


@dataclass(frozen=True)
class Observed:
    """Sequences to fit. `known` has each step's state, or -1; `weights` are of whole sequences."""

    points: Points
    bounds: Ints
    weights: Floats | None
    known: Ints | None
    n_jobs: int | None

    @property
    def n_steps(self) -> int:
        return int(self.bounds[-1])

    @property
    def step_weights(self) -> Floats | None:
        return None if self.weights is None else np.repeat(self.weights, np.diff(self.bounds))

    @property
    def is_known(self) -> bool:
        """Whether every step's state is."""
        return self.known is not None and bool(self.known.min() >= 0)

    def parts(self, spans: Spans) -> "Observed":
        steps = spans.steps
        return Observed(
            self.points.take(steps),
            spans.bounds,
            None if self.weights is None else self.weights[spans.owners],
            None if self.known is None else self.known[steps],
            self.n_jobs,
        )

    def chunks(self, emissions: Emissions, in_pieces: bool) -> list[Chunk]:
        levels, n_components = emissions.bank.levels, emissions.weights.size
        size = chunk_size(self.n_steps, n_components, int(levels.sizes.sum()) if levels else 0)
        closing, weights = closing_of(self.bounds, self.weights), self.step_weights
        n_symbols = emissions.n_symbols(min(size, self.n_steps)) * (self.known is None)
        symbols = np.arange(-1, n_symbols)[:, None]

        def chunk(steps: slice, core: slice) -> Chunk:
            ends = closing[steps].copy()
            ends[-1:] = 1.0 if weights is None else weights[steps][-1:]
            return Chunk(
                Points(symbols, symbols[:, :0], symbols[:, :0])
                if n_symbols
                else self.points.take(steps),
                self.points.levels[steps, 0] + 1 if n_symbols else NO_CODES,
                ends,
                None if weights is None else weights[steps],
                None if self.known is None else self.known[steps],
                steps.start,
                slice(core.start - steps.start, core.stop - steps.start),
            )

        found, length = [], max(size // 2, 8 * _OVERLAP) // _OVERLAP * _OVERLAP
        for steps, _ in chunks_of(self.bounds, size):
            first, end = steps.start, steps.stop
            cuts = (
                range(first + length, end - length // 2, length)
                if in_pieces and end - first > 4 * length
                else ()
            )
            for low, high in pairwise([first, *cuts, end]):
                found.append(
                    chunk(
                        slice(max(low - _OVERLAP, first), min(high + _OVERLAP, end)),
                        slice(low, high),
                    )
                )
        return found

    def executor(self, emissions: Emissions) -> "Pieces":
        return Pieces(self, emissions)


class Pieces:
    """Cuts a long sequence into overlapping pieces, so that it too can use every core.

    A chain soon forgets where it started, so inside a piece it has the posteriors of the whole.
    That is checked at every seam. If it fails once, sequences stay whole from then on.
    """

    def __init__(self, observed: Observed, emissions: Emissions) -> None:
        self._observed, self._emissions = observed, emissions
        self._threads = self._over(in_pieces=True)
        self.total_weight = self._threads.total_weight

    def _over(self, in_pieces: bool) -> Threads:
        observed = self._observed
        total = (
            observed.n_steps
            if observed.weights is None
            else observed.weights @ np.diff(observed.bounds)
        )
        return Threads(observed.chunks(self._emissions, in_pieces), float(total), observed.n_jobs)

    def expect(self, parameters: Fittable) -> Expectation:
        if len(self._threads.chunks) == 1:
            return self._threads.expect(parameters)
        with suppress(SeamError):
            found = self._threads.expect(parameters)
            if all(later.joins(earlier) for earlier, later in pairwise(found.statistics[-1])):
                return Expectation(found.log_likelihood, (*found.statistics[:-1], []))
        self._threads = self._over(in_pieces=False)
        return self._threads.expect(parameters)
