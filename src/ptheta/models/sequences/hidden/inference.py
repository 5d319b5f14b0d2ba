"""What a fitted hidden Markov model makes of some sequences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.threads import map_items
from ptheta.data.columns import UNSEEN, Levels, is_learned
from ptheta.data.encoding import Encoding
from ptheta.data.schema import Values, take_rows
from ptheta.distributions.bank import draw_indices
from ptheta.models.conditional import Conditional
from ptheta.models.mixtures import drawing
from ptheta.models.mixtures.predictive import conditional_of
from ptheta.models.sequences.hidden.baum_welch import ImpossibleStepError
from ptheta.models.sequences.hidden.chain import Chain, Emitted, Forward, closing_of
from ptheta.models.sequences.hidden.emissions import Emissions, points_of
from ptheta.models.sequences.hidden.observed import chunk_size
from ptheta.models.sequences.steps import Steps, chunks_of

Result = TypeVar("Result")


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Block(NamedTuple):
    """Some whole sequences. `within` is as `Emissions.log_prob` gives it."""

    steps: slice
    closing: Floats
    emitted: Emitted
    within: Floats | None
    offset: Floats | float


@dataclass(frozen=True)
class Inference:
    """`hints` are added to the log emission probabilities of some steps: (steps, log odds)."""

    encoding: Encoding
    chain: Chain
    emissions: Emissions
    steps: Steps
    hints: tuple[Ints, Floats] | None
    n_jobs: int | None

    def _map(self, work: Callable[[Block], Result], by_step: bool = False) -> list[Result]:
        """Unless the work needs a column for each step, each symbol is scored only once."""

        column = self.encoding.schema.columns[0]
        is_shared = len(self.steps.values) == 1 and not (by_step or self.hints)

        def visit(chunk: tuple[slice, Ints]) -> Result:
            steps, bounds = chunk
            values, closing = take_rows(self.steps.values, steps), closing_of(bounds)
            if is_shared and isinstance(column, Levels) and self.emissions.n_symbols(len(closing)):
                codes = np.fmax(values[0], UNSEEN - 1).astype(np.int32) - (UNSEEN - 1)
                emitted = Emitted(self.emissions.by_symbol, codes)
                return work(Block(steps, closing, emitted, None, column.log_pooled * (codes == 1)))
            points, offset = points_of(self.encoding, values)
            matrix, within = self.emissions.log_prob(
                self.emissions.bank.prepare(points), len(values[0])
            )
            if self.hints:
                own = slice(*self.hints[0].searchsorted([steps.start, steps.stop]))
                matrix[:, self.hints[0][own] - steps.start] += self.hints[1][own].T
            return work(Block(steps, closing, Emitted(matrix), within, offset))

        size = 2 * chunk_size(self.steps.n_steps, self.emissions.weights.size, 0)
        return map_items(visit, chunks_of(self.steps.bounds, size), self.n_jobs)

    def _forward(self, block: Block, n_kept: int) -> Forward:
        past = self.chain.forward(block.emitted, block.closing, n_kept)
        if past.is_log and past.scores.min() == -np.inf:
            raise ImpossibleStepError(block.steps.start + int(past.scores.argmin()))
        return past

    def log_steps(self) -> Floats:
        def score(block: Block) -> Floats:
            return self.chain.forward(block.emitted, block.closing, 0).scores + block.offset

        return _joined(self._map(score))

    def filtered(self) -> Floats:
        return _joined(self._map(lambda own: self._forward(own, 1).filtered(self.chain.n_states)))

    def _smoothed(self, block: Block) -> Floats:
        self.chain.backward(self._forward(block, 2), block.closing, block.emitted, core=None)
        return block.emitted.matrix

    def smoothed(self) -> Floats:
        return np.concatenate(
            self._map(lambda own: self._smoothed(own)[:, : len(own.closing)].T, by_step=True)
        )

    def best_path(self) -> Ints:
        def decode(block: Block) -> Ints:
            path = self.chain.best_path(block.emitted, block.closing)
            if path is None:
                self._forward(block, 0)
            assert path is not None
            return path

        return _joined(self._map(decode))

    def _paths(self, block: Block, uniforms: Floats) -> Ints:
        log_filtered = self._forward(block, 1).log_filtered(self.chain.n_states)
        return np.column_stack(
            [
                self.chain.draw_posterior(log_filtered, block.closing, own[block.steps])
                for own in uniforms
            ]
        )

    def drawn_paths(self, n: int, rng: np.random.Generator) -> Ints:
        """(steps, n)"""
        uniforms = rng.random((n, self.steps.n_steps))
        return np.concatenate(self._map(lambda block: self._paths(block, uniforms)))

    def next_states(self) -> Floats:
        """(sequences, K): the probabilities of the step after each one's last."""
        chain, is_full = self.chain, self.steps.lengths > 0
        lasts = self._map(
            lambda own: self._forward(own, 1).filtered(chain.n_states)[own.closing > 0]
        )
        shares = chain.start[None].repeat(len(is_full), axis=0)
        shares[is_full] = np.concatenate(lasts) @ chain.transitions
        return shares

    def _incomplete(self, steps: slice) -> tuple[Ints, Values]:
        values, columns = take_rows(self.steps.values, steps), self.encoding.schema.columns
        gaps = [
            np.isnan(own) & is_learned(column) for own, column in zip(values, columns, strict=True)
        ]
        rows = np.flatnonzero(np.any(gaps, axis=0))
        return rows, take_rows(values, rows)

    def guesses(self) -> Values:
        filled: Values = [np.full(len(own), np.nan) for own in self.steps.values]
        encoding, bank = self.encoding, self.emissions.bank

        def guess(block: Block) -> None:
            rows, values = self._incomplete(block.steps)
            shares = self.emissions.component_shares(self._smoothed(block), block.within).T[rows]
            predicted = bank.log_cells(encoding.cells(values), predict=True)[1]
            for j, (column, slots) in enumerate(
                zip(encoding.schema.columns, encoding.slots, strict=True)
            ):
                if is_learned(column) and (gaps := np.isnan(values[j])).any():
                    moments = None if slots.numbers is None else predicted[gaps, slots.numbers]
                    own = conditional_of(encoding, bank, j, shares[gaps], moments)
                    filled[j][block.steps.start + rows[gaps]] = own.best_guess()

        self._map(guess, by_step=True)
        return filled

    def drawn_gaps(self, rng: np.random.Generator) -> Values:
        k, m = self.emissions.weights.shape
        rows, values = self._incomplete(slice(None))
        states = self.drawn_paths(1, rng)[rows, 0]
        points = points_of(self.encoding, values)[0]
        within = self.emissions.log_prob(self.emissions.bank.prepare(points), len(rows))[1]
        components = states * m
        if within is not None:
            components += draw_indices(
                within.reshape(k, m, -1)[states, :, np.arange(len(rows))], rng
            )
        drawn = drawing.complete_from(
            self.emissions.bank, components, self.encoding.cells(values), rng
        )
        filled: Values = [np.full(len(own), np.nan) for own in self.steps.values]
        for own, new in zip(filled, self.encoding.decode(drawn), strict=True):
            own[rows] = new
        return filled

    def ahead(self, count: int) -> dict[int, Conditional]:
        states = [self.next_states()]
        for _ in range(count - 1):
            states.append(states[-1] @ self.chain.transitions)
        return self.emissions.given_states(self.encoding, np.stack(states, axis=1))
