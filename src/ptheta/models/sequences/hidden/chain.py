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
from ptheta.models.sequences.hidden.scaled import LEAST_TRANSITION, TILE

NO_CODES = np.empty(0, np.int32)


def closing_of(bounds: Ints, weights: Floats | None = None) -> Floats:
    """Each sequence's weight at its last step, and 0 elsewhere."""
    closing, is_full = np.zeros(bounds[-1]), np.diff(bounds) > 0
    closing[bounds[1:][is_full] - 1] = 1.0 if weights is None else weights[is_full]
    return closing


def _log(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.ascontiguousarray(np.log(probabilities))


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

    def _padded(self, table: Floats, blank: float = 0.0) -> Floats:
        k = self.n_states
        result = aligned_zeros(-(-len(table) // 4) * 4, padded(k))
        result[:] = blank
        result[: len(table), :k] = table
        return result

    def _panels(self, table: Floats) -> Floats:
        rows = self._padded(table)
        panels = aligned_zeros(rows.shape[1] // WIDTH, len(rows), WIDTH)
        panels[:] = rows.reshape(len(rows), -1, WIDTH).transpose(1, 0, 2)
        return panels

    def _tile(self, n_rows: int) -> Floats:
        """Rows of a power of two would all fall in the same few sets of the cache."""
        width = padded(self.n_states)
        return aligned_zeros(n_rows, width + WIDTH * (width % 32 == 0))

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The start, transitions, their transpose, and 1 for each state."""
        floored = np.where(
            self.transitions > 0, np.maximum(self.transitions, LEAST_TRANSITION), 0.0
        )
        start, is_state = self._padded(np.array([self.start, np.ones(self.n_states)]))[:2]
        return start, self._panels(floored), self._panels(floored.T), is_state

    def _scratch(self) -> tuple[Floats, Floats, Floats]:
        k = self.n_states
        return self._tile(TILE + 3), aligned_zeros(k, WIDTH), aligned_zeros(2, TILE)

    def _by_step(self, n_steps: int, is_wanted: bool = True) -> Floats:
        return np.empty((n_steps * self.n_states + WIDTH) * is_wanted)

    def _tabulated(self, emitted: Emitted, as_logs: bool) -> tuple[Floats, Ints, Floats, Floats]:
        size = emitted.matrix.shape[1] * (len(emitted.codes) > 0)
        table, peaks = aligned_zeros(size, padded(self.n_states)), np.empty(size)
        if size:
            scaled.tabulate(
                emitted.matrix, as_logs, aligned_zeros(self.n_states, WIDTH), table, peaks
            )
        return *emitted, table, peaks

    def forward(self, emitted: Emitted, closing: Floats, n_kept: int = 2) -> Forward:
        """`n_kept` is 0 for scores alone, 1 to filter, and 2 to smooth."""
        n, scores = len(closing), np.empty(padded(len(closing)))
        kept = self._by_step(n, n_kept > 0), self._by_step(n, n_kept > 1)
        given = self._tabulated(emitted, as_logs=False)
        (start, transitions, _, _), has_zeros = self._tables, not self.transitions.all()
        if scaled.forward(
            *given, closing, start, transitions, has_zeros, *self._scratch(), *kept, scores
        ):
            return Forward(scores[:n], *kept, is_log=False)
        kept = np.empty((n, self.n_states)), np.empty((n, self.n_states))
        logarithmic.forward(
            emitted.by_step(), closing, _log(self.start), _log(self.transitions.T), *kept, scores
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
        (_, _, transposed, is_state), width = self._tables, padded(k)
        low, high = (core.start, core.stop) if core else (0, len(closing))
        pairs, marks = (
            aligned_zeros(transposed.shape[1] * bool(core), width),
            aligned_zeros(3, width),
        )
        ratios, work = self._tile(TILE + 1), self._tile(TILE)
        table = aligned_zeros(shares.shape[1] * (len(codes) > 0), width)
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
        shares[:, : len(table)] += table.T[:k]
        return marks[:, :k], pairs[:k, :k] * self.transitions[: len(pairs)]

    def best_path(self, emitted: Emitted, closing: Floats) -> Ints | None:
        """None if a sequence is impossible."""
        n, k, log_transitions = len(closing), self.n_states, _log(self.transitions)
        path = np.empty(n, np.intp)
        is_possible = scaled.viterbi(
            *self._tabulated(emitted, as_logs=True),
            closing,
            self._padded(_log(self.start)[None], -np.inf)[0],
            self._padded(log_transitions, -np.inf),
            log_transitions.T.copy(),
            *self._scratch(),
            self._by_step(n, k > WIDTH),
            np.empty((n * (k <= WIDTH), k), np.uint8),
            path,
        )
        return path if is_possible else None

    def draw_posterior(self, log_filtered: Floats, closing: Floats, uniforms: Floats) -> Ints:
        path, odds = np.empty(len(closing), np.intp), np.empty(self.n_states)
        logarithmic.draw_backward(
            log_filtered, closing, _log(self.transitions.T), uniforms, odds, path
        )
        return path

    def draw(self, starts: Floats, bounds: Ints, rng: np.random.Generator) -> Ints:
        """`starts` has the first step's probabilities for each sequence, or one row for all."""
        path = np.empty(bounds[-1], np.intp)
        odds = starts.cumsum(axis=1), self.transitions.cumsum(axis=1)
        logarithmic.draw_forward(*odds, bounds, rng.random(len(path)), path)
        return path
