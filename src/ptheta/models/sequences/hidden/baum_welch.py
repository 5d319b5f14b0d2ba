"""The E and M steps of a hidden Markov model."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.data.encoding import Points
from ptheta.distributions.bank import Statistics, add_statistics
from ptheta.distributions.categorical import Categorical
from ptheta.fitting.em import Expectation, Threads
from ptheta.models.sequences.hidden.chain import Chain, closing_of
from ptheta.models.sequences.hidden.emissions import Emissions
from ptheta.models.sequences.steps import Spans, chunks_of

_CHUNK_CELLS = 2**17
_LEAST_CHUNK_CELLS = 2**14


class ImpossibleStepError(Exception):
    """Its argument is the step, among all."""


def chunk_size(n_steps: int, n_components: int, n_levels: int) -> int:
    """It depends on the shape alone, so that the number of threads changes no result."""
    cells = min(_CHUNK_CELLS, max(n_steps * n_components // 2, _LEAST_CHUNK_CELLS))
    return max(cells // n_components, 256, 2 * n_levels)


class Chunk(NamedTuple):
    points: Points
    closing: Floats
    firsts: Ints
    step_weights: Floats | None
    known: Ints | None
    offset: int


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

    def parts(self, spans: Spans) -> "Observed":
        steps = spans.steps
        return Observed(
            self.points.take(steps),
            spans.bounds,
            None if self.weights is None else self.weights[spans.owners],
            None if self.known is None else self.known[steps],
            self.n_jobs,
        )

    def executor(self, emissions: Emissions) -> Threads:
        levels = emissions.bank.levels
        size = chunk_size(
            self.n_steps, emissions.weights.size, int(levels.sizes.sum()) if levels else 0
        )
        closing, weights = closing_of(self.bounds, self.weights), self.step_weights
        chunks = [
            Chunk(
                self.points.take(steps),
                closing[steps],
                bounds[:-1][np.diff(bounds) > 0],
                None if weights is None else weights[steps],
                None if self.known is None else self.known[steps],
                steps.start,
            )
            for steps, bounds in chunks_of(self.bounds, size)
        ]
        return Threads(chunks, self.n_steps if weights is None else weights.sum(), self.n_jobs)


@dataclass(frozen=True)
class Rules:
    """`smoothing` is the imaginary starts, and moves from each state, spread over those allowed."""

    smoothing: float
    fixed: frozenset[str] = frozenset()
    may_start: Bools | bool = True
    may_move: Bools | bool = True
    may_emit: Bools | None = None

    def shares(self, counts: Array, is_allowed: Bools | bool, present: Floats) -> Floats:
        """A row with no count at all stays as it is."""
        allowed = np.broadcast_to(is_allowed, counts.shape)
        smoothed = (counts + self.smoothing / allowed.sum(axis=-1, keepdims=True)) * allowed
        totals = smoothed.sum(axis=-1, keepdims=True)
        return np.divide(smoothed, totals, where=totals > 1e-300, out=present.copy())


@dataclass(frozen=True)
class Hidden:
    chain: Chain
    emissions: Emissions
    rules: Rules

    @property
    def n_parameters(self) -> int:
        return self.chain.n_states**2 - 1 + self.emissions.n_parameters

    def expect(self, chunk: Chunk) -> Expectation:
        n_steps, prepared = len(chunk.closing), self.emissions.bank.prepare(chunk.points)
        emitted, within = self.emissions.log_prob(prepared, n_steps)
        if chunk.known is not None:
            restrict(emitted, chunk.known)
        past = self.chain.forward(emitted, chunk.closing)
        total = (
            past.scores.sum()
            if chunk.step_weights is None
            else (past.scores * chunk.step_weights).sum()
        )
        if total == -np.inf:
            raise ImpossibleStepError(chunk.offset + int(past.scores.argmin()))
        moves = self.chain.backward(past, chunk.closing, emitted, with_counts=True)
        starts = emitted[:, chunk.firsts].sum(axis=1)
        shares = self.emissions.component_shares(emitted, within)
        return Expectation(
            float(total), (starts, moves, self.emissions.statistics(prepared, shares))
        )

    def merge(self, first: Statistics, second: Statistics) -> Statistics:
        return add_statistics(first, second)

    def maximise(self, statistics: Statistics) -> Self:
        rules, emissions = self.rules, self.emissions
        start, transitions = self.chain.start, self.chain.transitions
        if "start" not in rules.fixed:
            start = rules.shares(statistics[0], rules.may_start, start)
        if "transitions" not in rules.fixed:
            transitions = rules.shares(statistics[1], rules.may_move, transitions)
        if "emissions" not in rules.fixed:
            emissions = emissions.updated(statistics[2])
        if (levels := emissions.bank.levels) and rules.may_emit is not None:
            kept = Categorical.from_counts(
                levels.probabilities * rules.may_emit, levels.sizes.tolist()
            )
            kept.smoothing = levels.smoothing
            emissions = replace(emissions, bank=replace(emissions.bank, levels=kept))
        return replace(self, chain=Chain(start, transitions), emissions=emissions)

    def log_steps(self, observed: Observed) -> Floats:
        """Without the offsets of the points."""
        scores = []
        for chunk in observed.executor(self.emissions).chunks:
            prepared = self.emissions.bank.prepare(chunk.points)
            emitted = self.emissions.log_prob(prepared, len(chunk.closing))[0]
            scores.append(self.chain.forward(emitted, chunk.closing, n_kept=0).scores)
        return np.concatenate(scores)


def restrict(emitted: Floats, known: Ints) -> None:
    """Rule out every state but the known one, at the steps that have one."""
    emitted[:, : len(known)][(known != np.arange(len(emitted))[:, None]) & (known >= 0)] = -np.inf
