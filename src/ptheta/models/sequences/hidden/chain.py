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


def closing_of(bounds: Ints, weights: Floats | None = None) -> Floats:
    """Each sequence's weight at its last step, and 0 elsewhere."""
    closing, is_full = np.zeros(bounds[-1]), np.diff(bounds) > 0
    closing[bounds[1:][is_full] - 1] = 1.0 if weights is None else weights[is_full]
    return closing


def _log(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.ascontiguousarray(np.log(probabilities))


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

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The start, transitions, their transpose, and 1 for each state."""
        floored = np.where(
            self.transitions > 0, np.maximum(self.transitions, LEAST_TRANSITION), 0.0
        )
        start, is_state = self._padded(np.array([self.start, np.ones(self.n_states)]))[:2]
        return start, self._padded(floored), self._padded(floored.T), is_state

    def _scratch(self) -> tuple[Floats, Floats, Floats]:
        k = self.n_states
        return aligned_zeros(TILE + 3, padded(k)), aligned_zeros(k, WIDTH), aligned_zeros(2, TILE)

    def _by_step(self, n_steps: int, is_wanted: bool = True) -> Floats:
        return np.empty((n_steps * self.n_states + WIDTH) * is_wanted)

    def forward(self, emitted: Floats, closing: Floats, n_kept: int = 2) -> Forward:
        """`n_kept` is 0 for scores alone, 1 to filter, and 2 to smooth."""
        n, scores = len(closing), np.empty(emitted.shape[1])
        kept = self._by_step(n, n_kept > 0), self._by_step(n, n_kept > 1)
        if scaled.forward(emitted, closing, *self._tables[:2], *self._scratch(), *kept, scores):
            return Forward(scores[:n], *kept, is_log=False)
        kept = np.empty((n, self.n_states)), np.empty((n, self.n_states))
        logarithmic.forward(
            emitted, closing, _log(self.start), _log(self.transitions.T), *kept, scores
        )
        return Forward(scores[:n], *kept, is_log=True)

    def backward(self, past: Forward, closing: Floats, out: Floats, with_counts: bool) -> Floats:
        """Write the weighted posteriors to a component matrix. Gives the expected transitions."""
        k = self.n_states
        out[:, len(closing) :] = 0.0
        if past.is_log:
            counts = np.zeros((k, k))
            logarithmic.backward(
                past.first, past.second, closing, _log(self.transitions), counts, out
            )
            return counts
        _, floored, transposed, is_state = self._tables
        pairs = aligned_zeros(len(floored) * with_counts, padded(k))
        ratios, work = aligned_zeros(TILE + 1, padded(k)), aligned_zeros(TILE, padded(k))
        scaled.backward(
            past.first, past.second, closing, is_state, transposed, ratios, work, pairs, out
        )
        return pairs[:k, :k] * self.transitions[: k * with_counts]

    def best_path(self, emitted: Floats, closing: Floats) -> Ints | None:
        """None if a sequence is impossible."""
        path, log_transitions = np.empty(len(closing), np.intp), _log(self.transitions)
        is_possible = scaled.viterbi(
            emitted,
            closing,
            self._padded(_log(self.start)[None], -np.inf)[0],
            self._padded(log_transitions, -np.inf),
            log_transitions.T.copy(),
            *self._scratch(),
            self._by_step(len(closing)),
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
