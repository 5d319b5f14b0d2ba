"""The hidden chain, and inference as functions of a matrix of log emission probabilities."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.lane_math import aligned_zeros
from ptheta.core.lanes import WIDTH, padded
from ptheta.core.records import stored
from ptheta.models.sequences.hidden import logarithmic, scaled
from ptheta.models.sequences.hidden.scaled import TILE

NO_CODES = np.empty(0, np.int32)

Tabulated = tuple[Floats, Ints, Floats, Floats]


def closing_of(bounds: Ints, weights: Floats | None = None) -> Floats:
    """Each sequence's weight at its last step, and 0 elsewhere."""
    closing, is_full = np.zeros(bounds[-1]), bounds[1:] > bounds[:-1]
    closing[bounds[1:][is_full] - 1] = 1.0 if weights is None else weights[is_full]
    return closing


def _log(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.ascontiguousarray(np.log(probabilities))


def _scratch(*shapes: tuple[int, int]) -> list[Floats]:
    """Zeros whose rows are whole vectors. On a short sequence, allocating is most of the work."""
    memory, end = aligned_zeros(sum([rows * width for rows, width in shapes])), 0
    return [
        memory[end : (end := end + rows * width)].reshape(rows, width) for rows, width in shapes
    ]


class Emitted(NamedTuple):
    """log p(step | state) as a component matrix. With `codes`, it is of the distinct steps."""

    matrix: Floats
    codes: Ints = NO_CODES

    def by_step(self) -> Floats:
        return self.matrix.take(self.codes, axis=1) if len(self.codes) else self.matrix


class Forward(NamedTuple):
    """`first` and `second` are what the backward sweep takes, on logarithms if `is_log`."""

    scores: Floats
    first: Floats
    second: Floats
    is_log: bool

    def filtered(self, k: int) -> Floats:
        """(steps, K)"""
        return (
            np.exp(self.second)
            if self.is_log
            else self.first[: len(self.scores) * k].reshape(-1, k)
        )

    def log_filtered(self, k: int) -> Floats:
        return self.second if self.is_log else _log(self.filtered(k))


@stored("hidden_chain")
@dataclass(frozen=True, eq=False)
class Chain:
    start: Floats
    transitions: Floats

    @property
    def n_states(self) -> int:
        return len(self.start)

    @property
    def _widths(self) -> tuple[int, int]:
        """Of a vector of states, and of a tile's rows.

        Rows of a power of two would all fall in the same few sets of the cache.
        """
        width = padded(self.n_states)
        return width, width + WIDTH * (width % 32 == 0)

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Floats, Floats, bool]:
        """The start, 1 for each state, transitions, their transpose, and whether any is 0."""
        width, n_rows = padded(self.n_states), -(-self.n_states // 4) * 4
        vectors, flat = _scratch((2, width), (2 * n_rows, width))
        panels = flat.reshape(2, -1, n_rows, WIDTH)
        given = np.ascontiguousarray(self.start), np.ascontiguousarray(self.transitions)
        has_zeros = scaled.lay_out(*given, vectors, panels)
        return vectors[0], vectors[1], panels[0], panels[1], has_zeros

    @cached_property
    def _log_tables(self) -> tuple[Floats, Floats, Floats]:
        """The start and the transitions, padded with minus infinity, and their plain transpose."""
        k = self.n_states
        rows = aligned_zeros(1 + -(-k // 4) * 4, padded(k))
        rows[:] = -np.inf
        rows[0, :k], rows[1 : k + 1, :k] = _log(self.start), _log(self.transitions)
        return rows[0], rows[1:], _log(self.transitions.T)

    def _tabulated(
        self, emitted: Emitted, as_logs: bool
    ) -> tuple[Tabulated, tuple[Floats, Floats, Floats]]:
        """What the forward sweeps read, and their scratch."""
        size, (width, tile) = emitted.matrix.shape[1] * (len(emitted.codes) > 0), self._widths
        table, work, across, sums = _scratch(
            (size, width), (TILE + 3, tile), (self.n_states, WIDTH), (2, TILE)
        )
        peaks = np.empty(size)
        if size:
            scaled.tabulate(emitted.matrix, as_logs, across, table, peaks)
        return (*emitted, table, peaks), (work, across, sums)

    def forward(self, emitted: Emitted, closing: Floats, n_kept: int = 2) -> Forward:
        """`n_kept` is 0 for scores alone, 1 to filter, and 2 to smooth."""
        n, scores = len(closing), np.empty(padded(len(closing)))
        # In one piece, since the allocator would hand two back to the system after every pass.
        size = n * self.n_states + WIDTH
        memory = np.empty(n_kept * size)
        kept: tuple[Floats, Floats] = memory[:size], memory[size:]
        given, scratch = self._tabulated(emitted, as_logs=False)
        start, _, transitions, _, has_zeros = self._tables
        if scaled.forward(*given, closing, start, transitions, has_zeros, *scratch, *kept, scores):
            return Forward(scores[:n], *kept, is_log=False)
        kept = np.empty((n, self.n_states)), np.empty((n, self.n_states))
        logarithmic.forward(
            emitted.by_step(), closing, _log(self.start), self._log_tables[2], *kept, scores
        )
        return Forward(scores[:n], *kept, is_log=True)

    def backward(
        self, past: Forward, closing: Floats, out: Emitted, core: slice | None
    ) -> tuple[Floats, Floats]:
        """Write the weighted posteriors over `out`, and count in the `core` if there is one.

        Gives the expected starts above the posteriors at the core's ends, and the transitions. On
        logarithms the core must be all the steps.
        """
        k, (shares, codes) = self.n_states, out
        shares[:, 0 if len(codes) else len(closing) :] = 0.0
        if past.is_log:
            counts, by_step = np.zeros((k, k)), out.by_step()
            logarithmic.backward(
                past.first, past.second, closing, _log(self.transitions), counts, by_step
            )
            if len(codes):
                shares[:] = [np.bincount(codes, own, shares.shape[1]) for own in by_step]
            return by_step[:, : len(closing)][:, np.roll(closing, 1) > 0].sum(axis=1)[None], counts
        (_, is_state, _, transposed, _), (width, tile) = self._tables, self._widths
        low, high = (core.start, core.stop) if core else (0, len(closing))
        pairs, marks, ratios, work, table = _scratch(
            (transposed.shape[1] * bool(core), width),
            (3, width),
            (TILE + 1, tile),
            (TILE, tile),
            (shares.shape[1] * (len(codes) > 0), width),
        )
        scaled.backward(
            past.first,
            past.second,
            closing,
            is_state,
            transposed,
            ratios,
            work,
            low,
            high,
            pairs,
            marks,
            codes,
            table,
            shares,
        )
        if len(table):
            shares[:] = table.T[:k]
        return marks[:, :k], pairs[:k, :k] * self.transitions[: len(pairs)]

    def best_path(self, emitted: Emitted, closing: Floats) -> Ints | None:
        """None if a sequence is impossible."""
        n, k, path = len(closing), self.n_states, np.empty(len(closing), np.intp)
        given, scratch = self._tabulated(emitted, as_logs=True)
        is_possible = scaled.viterbi(
            *given,
            closing,
            *self._log_tables,
            *scratch,
            np.empty((n * k + WIDTH) * (k > WIDTH)),
            np.empty((n * (k <= WIDTH), k), np.uint8),
            path,
        )
        return path if is_possible else None

    def draw_posterior(self, log_filtered: Floats, closing: Floats, uniforms: Floats) -> Ints:
        path, odds = np.empty(len(closing), np.intp), np.empty(self.n_states)
        logarithmic.draw_backward(log_filtered, closing, self._log_tables[2], uniforms, odds, path)
        return path

    def draw(self, starts: Floats, bounds: Ints, rng: np.random.Generator) -> Ints:
        """`starts` has the first step's probabilities for each sequence, or one row for all."""
        path = np.empty(bounds[-1], np.intp)
        odds = starts.cumsum(axis=1), self.transitions.cumsum(axis=1)
        logarithmic.draw_forward(*odds, bounds, rng.random(len(path)), path)
        return path
