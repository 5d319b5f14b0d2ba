"""Markov chains of any order."""

from typing import Any

import numpy as np
import pandas as pd

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError, SettingError
from ptheta.core.settings import Seed
from ptheta.core.threads import map_items, row_slices
from ptheta.data import columns
from ptheta.data.columns import Levels
from ptheta.data.inference import ColumnTypes
from ptheta.data.scale import LOG_UNSEEN
from ptheta.data.schema import Schema, Values
from ptheta.data.sequences.sequences import Sequences, bounds_of, steps_between
from ptheta.models.classifiers.labels import class_names
from ptheta.models.conditional import Conditional, Tabulated
from ptheta.models.contract import Abilities
from ptheta.models.sequences.base import SequenceModel
from ptheta.models.sequences.columns import symbol_schema
from ptheta.models.sequences.lesson import Lesson
from ptheta.models.sequences.markov import lattice
from ptheta.models.sequences.markov.counting import count_contexts
from ptheta.models.sequences.markov.table import ContextTable, history_of
from ptheta.models.sequences.reading import impossible_error
from ptheta.models.sequences.steps import Spans, Steps, totals

_MOST_ORDER = 64
_BLOCK_STEPS = 2**16
_MOST_TABLE_SYMBOLS = 10_000


class MarkovChain(SequenceModel):
    """Each symbol given the `order` before it, backing off to shorter contexts.

    P(s | context) = (count(context, s) - d + (b + d t) P(s | shorter)) / (count(context) + b),
    where t symbols follow the context and only those are discounted.

    Args:
        order: "auto" is the one, up to 12, that predicts left-out steps best.
        smoothing: b, with d = 0; so 0 is maximum likelihood, which backs off only from a context
            never seen. "auto" chooses both for each length of context, on left-out steps.

    >>> MarkovChain(1, smoothing=0).fit("aabab").transitions_.round(2).tolist()
    [[0.33, 0.67], [1.0, 0.0]]
    """

    abilities = Abilities(
        summary="each symbol given the few before it",
        data="sequences",
        columns="symbols",
        likelihood="exact",
        conditions="exact",
        marginalises_gaps=True,
    )
    table_: ContextTable

    def __init__(
        self,
        order: int | str = "auto",
        *,
        smoothing: float | str = "auto",
        column_types: ColumnTypes = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.order = order
        self.smoothing = smoothing
        self.column_types = column_types
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _learn(self, lesson: Lesson, y: Any, rng: np.random.Generator) -> tuple[Schema, Steps]:
        order = None if self.order == "auto" else settings.check_count("order", self.order, least=0)
        if order and order > _MOST_ORDER:
            raise SettingError(f"order can be at most {_MOST_ORDER}, not {order}.")
        smoothing = (
            None if self.smoothing == "auto" else settings.check_amount("smoothing", self.smoothing)
        )
        if len(lesson.table.names) != 1:
            raise DataError(
                f"A MarkovChain takes one column of symbols, not {len(lesson.table.names)}. HMM "
                "takes several; for a long table, name its by and order columns."
            )
        schema = symbol_schema(lesson.table, is_declared=bool(lesson.kinds))
        column, steps = schema.columns[0], lesson.steps(schema)
        assert isinstance(column, Levels)
        if not column.levels:
            raise DataError("There is nothing to learn from: every step is a gap.")
        if not lesson.kinds and any(isinstance(own, float) and own % 1 for own in column.levels):
            raise DataError(
                "These steps are real numbers, not symbols. Use VectorAR, StateSpace or HMM, or "
                'give column_types="categorical".'
            )
        self.table_ = count_contexts(
            _codes(steps), steps.bounds, steps.step_weights(), len(column.levels), order, smoothing
        )
        return schema, steps

    def _history(self, steps: Steps) -> tuple[Ints, Ints]:
        # At least one mark, so that the gaps of two sequences are never one stretch.
        return history_of(
            _codes(steps), steps.bounds, max(self.table_.order, 1), self.table_.n_symbols
        )

    def _log_steps(self, steps: Steps, sequences: Sequences) -> Floats:
        history, places = self._history(steps)
        chances = np.ones(len(history))

        def look_up(rows: slice) -> None:
            chances[places[rows]] = self.table_.look_up(history, places[rows])[0]

        map_items(look_up, row_slices(len(places), _BLOCK_STEPS), self.n_jobs)
        lattice.sum_over_gaps(history, self.table_, chances)
        codes = history[places]
        with np.errstate(divide="ignore"):
            scores = np.log(chances[places])
        return np.where(codes >= 0, scores, LOG_UNSEEN * (codes == lattice.UNSEEN))

    def _tails(self, steps: Steps, sequences: Sequences) -> Steps:
        """All that bears on what follows each sequence: from its last whole context on."""
        if (impossible := self._log_steps(steps, sequences) == -np.inf).any():
            raise impossible_error(sequences, int(impossible.argmax()))
        order, bounds = self.table_.order, steps.bounds
        gaps = np.flatnonzero(np.isnan(steps.values[0]))
        # The steps that come just after `order` known ones, where a gap follows.
        cuts = np.append(0, gaps[np.diff(gaps, prepend=-1) > order])
        is_whole = gaps.searchsorted(bounds[1:]) == gaps.searchsorted(bounds[1:] - order)
        ends = np.where(
            is_whole, bounds[1:], cuts[np.maximum(cuts.searchsorted(bounds[1:]), 1) - 1]
        )
        owners = np.arange(len(ends))
        return steps.parts(Spans(owners, np.maximum(ends - order, bounds[:-1]), bounds[1:]))

    def _draw(
        self, bounds: Ints, past: tuple[Steps, Sequences] | None, rng: np.random.Generator
    ) -> Values:
        lengths = np.diff(bounds)
        before = Steps([np.empty(0)], np.zeros(len(bounds), np.intp))
        if past:
            tails = self._tails(*past)
            owners = np.minimum(np.arange(len(lengths)), len(tails.bounds) - 2)
            before = tails.parts(Spans.whole(tails.bounds, owners))
            before = before._replace(values=self._fill(before, past[1], rng))
        whole = bounds_of(before.lengths + lengths)
        codes = np.insert(before.values[0], np.repeat(before.bounds[1:], lengths), 0)
        history, places = self._history(Steps([codes], whole))
        new = places[steps_between(whole[1:] - lengths, whole[1:])]
        self.table_.draw(history, new, rng)
        return [history[new].astype(np.float32)]

    def _fill(self, steps: Steps, sequences: Sequences, rng: np.random.Generator | None) -> Values:
        history, places = self._history(steps)
        return [
            np.maximum(lattice.filled(history, self.table_, rng)[places], columns.UNSEEN).astype(
                float
            )
        ]

    def _ahead(self, steps: Steps, sequences: Sequences, count: int) -> dict[int, Conditional]:
        tails = self._tails(steps, sequences)
        history, places = self._history(tails)
        # Sequences whose ends lead to the same context have the same future.
        ends = tails.bounds[1:] + max(self.table_.order, 1) * np.arange(1, len(tails.bounds))
        contexts = self.table_.look_up(np.append(history, 0), ends)[1]
        has_gaps = totals(history[places] == lattice.GAP, tails.bounds) > 0
        keys = np.where(has_gaps, -1 - np.arange(len(ends)), contexts)
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        extended, new = tails.parts(Spans.whole(tails.bounds, firsts)).extended(count)
        history, places = self._history(extended)
        chances = lattice.filtered_gaps(history, self.table_, places[new])
        chances = chances[(which[:, None] * count + np.arange(count)).ravel()]
        return {
            0: Tabulated(
                self.schema_.columns[0], np.arange(self.table_.n_symbols, dtype=float), chances
            )
        }

    @property
    def order_(self) -> int:
        self._require_fitted()
        return self.table_.order

    @property
    def symbols_(self) -> Array:
        self._require_fitted()
        column = self.schema_.columns[0]
        assert isinstance(column, Levels)
        return class_names(column)

    def _after(self, contexts: Ints) -> Floats:
        """(contexts, symbols), from the codes of contexts as long as the order."""
        n_symbols = self.table_.n_symbols
        rows = np.column_stack(
            [np.repeat(contexts, n_symbols, axis=0), np.tile(np.arange(n_symbols), len(contexts))]
        )
        places = np.arange(1, len(rows) + 1) * rows.shape[1] - 1
        return self.table_.look_up(rows.ravel(), places)[0].reshape(-1, n_symbols)

    @property
    def start_(self) -> Floats:
        """The chances of the first symbol."""
        return self._after(np.full((1, self.order_), self.table_.n_symbols))[0]

    @property
    def transitions_(self) -> Floats:
        """(symbols, symbols): the chances of the next symbol, knowing only the last."""
        contexts = np.full((len(self.symbols_), max(self.order_, 1)), lattice.UNSEEN)
        if len(contexts) > _MOST_TABLE_SYMBOLS:
            raise AttributeError("There are too many symbols for a matrix. Use forecast.")
        contexts[:, -1] = np.arange(len(contexts))
        return self._after(contexts)

    @property
    def n_parameters_(self) -> int:
        self._require_fitted()
        return len(self.table_.chances) - len(self.table_.back_off)

    def _chosen_arguments(self) -> dict[str, Any]:
        return {"order": self.order_}

    def _why_unsuited(self, schema: Schema) -> str | None:
        is_symbols = (
            len(schema.columns) == 1 and columns.separate_values(schema.columns[0]) is not None
        )
        return None if is_symbols else "it takes one column of symbols"

    def _transitions(self) -> pd.DataFrame | None:
        symbols = self.symbols_
        return pd.DataFrame(self.transitions_, symbols, symbols) if len(symbols) <= 200 else None


def _codes(steps: Steps) -> Ints:
    values = steps.values[0]
    return np.where(values == columns.UNSEEN, lattice.UNSEEN, np.fmax(values, lattice.GAP)).astype(
        np.intp
    )
