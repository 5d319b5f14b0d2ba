"""The E and M steps of a hidden Markov model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.records import stored
from ptheta.data.sequences.sequences import Sequences
from ptheta.distributions.bank import Statistics, add_statistics
from ptheta.distributions.categorical import Categorical
from ptheta.fitting.em import Expectation
from ptheta.models.sequences.hidden.chain import Chain, Emitted
from ptheta.models.sequences.hidden.emissions import Emissions
from ptheta.models.sequences.hidden.observed import Chunk, Observed, SeamError, Seams
from ptheta.models.sequences.reading import impossible_error


class ImpossibleStepError(Exception):
    """Its argument is the step, among all."""


@contextmanager
def naming_impossible_steps(sequences: Sequences | None) -> Iterator[None]:
    """None stands for sequences in parts."""
    try:
        yield
    except ImpossibleStepError as error:
        if sequences is None:
            raise DataError(
                "The model gives probability 0 to a step. Score the sequences to find it."
            ) from None
        raise impossible_error(sequences, error.args[0]) from None


@stored("hidden_rules")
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
        if isinstance(is_allowed, bool):
            smoothed = counts + self.smoothing / counts.shape[-1]
        else:
            smoothed = (counts + self.smoothing / is_allowed.sum(-1, keepdims=True)) * is_allowed
        totals = smoothed.sum(axis=-1, keepdims=True)
        return np.divide(smoothed, totals, where=totals > 1e-300, out=present.copy())


@stored("hidden")
@dataclass(frozen=True)
class Hidden:
    chain: Chain
    emissions: Emissions
    rules: Rules

    @property
    def n_parameters(self) -> int:
        return self.chain.n_states**2 - 1 + self.emissions.n_parameters

    def expect(self, chunk: Chunk) -> Expectation:
        """The last statistic is the seams of the chunk, if it is a piece."""
        prepared, core = self.emissions.bank.prepare(chunk.points), chunk.core
        matrix, within = self.emissions.log_prob(prepared, len(chunk.points.levels))
        if chunk.known is not None:
            restrict(matrix, chunk.known)
        emitted = Emitted(matrix, chunk.codes)
        past = self.chain.forward(emitted, chunk.closing)
        if chunk.is_piece and past.is_log:
            raise SeamError
        scores = past.scores if chunk.step_weights is None else past.scores * chunk.step_weights
        if (total := float(scores[core].sum())) == -np.inf:
            raise ImpossibleStepError(chunk.offset + int(past.scores.argmin()))
        marks, moves = self.chain.backward(past, chunk.closing, emitted, core)
        seams = []
        if chunk.is_piece:
            filtered = past.filtered(self.chain.n_states)[[core.start - 1, core.stop - 1]]
            seams = [Seams(core.start > 0, filtered, marks[1:])]
        shares = self.emissions.component_shares(matrix, within)
        return Expectation(
            total, (marks[0], moves, self.emissions.statistics(prepared, shares), seams)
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
        return type(self)(Chain(start, transitions), emissions, rules)

    def centred(self, statistics: Statistics) -> Statistics:
        totals, own = statistics[2]
        return *statistics[:2], (totals, self.emissions.bank.centred(own)), []

    def _emitted(self, observed: Observed) -> Iterator[tuple[Emitted, Floats]]:
        for chunk in observed.chunks(self.emissions, in_pieces=False):
            prepared = self.emissions.bank.prepare(chunk.points)
            matrix = self.emissions.log_prob(prepared, len(chunk.points.levels))[0]
            yield Emitted(matrix, chunk.codes), chunk.closing

    def log_steps(self, observed: Observed) -> Floats:
        """Without the offsets of the points."""
        return np.concatenate(
            [self.chain.forward(*own, 0).scores for own in self._emitted(observed)]
        )

    def best_path(self, observed: Observed) -> Ints:
        """Of sequences that are all possible."""
        paths = [self.chain.best_path(*own) for own in self._emitted(observed)]
        return np.concatenate([path for path in paths if path is not None])


def restrict(emitted: Floats, known: Ints) -> None:
    """Rule out every state but the known one, at the steps that have one."""
    emitted[:, : len(known)][(known != np.arange(len(emitted))[:, None]) & (known >= 0)] = -np.inf
