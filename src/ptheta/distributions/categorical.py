"""Categorical distributions over one column or many."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.errors import SettingError
from ptheta.core.lane_math import aligned_zeros
from ptheta.core.lanes import WIDTH, padded
from ptheta.core.records import stored
from ptheta.core.settings import check_amount, check_probabilities
from ptheta.data.scale import LOG_UNSEEN
from ptheta.distributions.bank import Distribution, Statistics
from ptheta.distributions.covariance import TINY_COUNT
from ptheta.distributions.kernels import lookup


@stored("categorical")
@dataclass(eq=False, init=False)
class Categorical(Distribution):
    """A probability for each level.

    `Categorical([0.2, 0.8], levels=["a", "b"])` is one distribution and a matrix is K of them.
    Several columns lie side by side in `probabilities` (K, all levels), and `sizes` says how many
    levels each has. Fitting adds `smoothing` imaginary rows to each component, spread as the
    levels are in all components together.
    """

    probabilities: Floats
    levels: tuple[Any, ...] | None
    sizes: Ints
    smoothing: float

    def __init__(
        self,
        probabilities: ArrayLike | None = None,
        levels: Sequence[Any] | None = None,
        sizes: ArrayLike | None = None,
        smoothing: float = 1.0,
    ) -> None:
        if probabilities is None:
            probabilities, sizes = (), ()
        elif sizes is None:
            probabilities = check_probabilities("probabilities", probabilities)
            sizes = probabilities.shape[-1:]
        self.probabilities = np.array(probabilities, dtype=float, ndmin=2)
        self.sizes = np.asarray(sizes, dtype=np.intp)
        self.levels = None if levels is None else tuple(levels)
        self.smoothing = check_amount("smoothing", smoothing)
        if self.levels is not None and len(self.levels) != self.probabilities.shape[1]:
            raise SettingError("Give as many levels as each distribution has probabilities.")

    @classmethod
    def flat(cls, n_components: int, sizes: Sequence[int], smoothing: float) -> Self:
        counts = np.asarray(sizes, dtype=np.intp)
        return cls(
            np.tile(np.repeat(1 / counts, counts), (n_components, 1)), None, counts, smoothing
        )

    @classmethod
    def from_counts(cls, counts: Floats, sizes: Sequence[int]) -> Self:
        """In proportion to counts (K, all levels)."""
        return cls(cls(counts, None, sizes)._normalised(counts), None, sizes)

    @property
    def n_components(self) -> int:
        return len(self.probabilities)

    @property
    def n_columns(self) -> int:
        return len(self.sizes)

    @property
    def n_parameters(self) -> int:
        return self.n_components * int((self.sizes - 1).sum())

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    def _span(self, column: int) -> slice:
        return slice(self._starts[column], self._starts[column] + self.sizes[column])

    def table(self, column: int) -> Floats:
        """(K, levels of the column)"""
        return self.probabilities[:, self._span(column)]

    def _lane_table(self) -> Floats:
        return aligned_zeros(self.probabilities.shape[1], padded(self.n_components))

    @cached_property
    def _log_table(self) -> Floats:
        table = self._lane_table()
        with np.errstate(divide="ignore"):
            table[:, : self.n_components] = np.log(self.probabilities.T)
        return table

    def prepare(self, rows: Ints) -> Ints:
        """Rows are codes, with -1 for a gap."""
        return np.ascontiguousarray(rows, dtype=np.int32)

    def add_log_prob(self, prepared: Ints, out: Floats) -> None:
        lookup.add_looked_up(
            prepared, self._starts, self._log_table, aligned_zeros(WIDTH, WIDTH), out
        )

    def statistics(self, prepared: Ints, shares: Floats) -> Statistics:
        table = self._lane_table()
        lookup.add_counts(prepared, self._starts, shares, aligned_zeros(WIDTH, WIDTH), table)
        return (table,)

    def updated(self, statistics: Statistics) -> Self:
        counts = statistics[0][:, : self.n_components].T
        even = np.repeat(1 / self.sizes, self.sizes)
        smoothing = self.smoothing + TINY_COUNT
        pooled = self._normalised(counts.sum(axis=0, keepdims=True) + smoothing * even)
        probabilities = self._normalised(counts + smoothing * pooled)
        return type(self)(probabilities, self.levels, self.sizes, self.smoothing)

    def _normalised(self, counts: Floats) -> Floats:
        return counts / np.repeat(np.add.reduceat(counts, self._starts, axis=1), self.sizes, axis=1)

    def draw(self, components: Ints, rng: np.random.Generator) -> Ints:
        codes = np.empty((len(components), self.n_columns), np.int32, order="F")
        for column in range(self.n_columns):
            codes[:, column] = self.draw_column(column, components, rng)
        return codes

    def draw_column(
        self, column: int, components: Ints, rng: np.random.Generator, allowed: Bools | None = None
    ) -> Ints:
        table = self.table(column)
        return draw_from_tables(table if allowed is None else table * allowed, components, rng)

    def marginal(self, columns: list[int]) -> Self:
        tables = np.hstack([self.table(column) for column in columns])
        return type(self)(tables, None, self.sizes[columns], self.smoothing)

    def _start(self, values: Array) -> Self:
        found = [pd.factorize(column, sort=True)[1].tolist() or [None] for column in values.T]
        bank = self.flat(1, [len(levels) for levels in found], self.smoothing)
        bank.levels = tuple(level for levels in found for level in levels)
        return bank

    def levels_of(self, column: int) -> pd.Index:
        return pd.Index(
            self.levels[self._span(column)] if self.levels else range(self.sizes[column])
        )

    def _read(self, values: Array) -> tuple[Ints, Floats]:
        codes = np.column_stack(
            [self.levels_of(j).get_indexer(values[:, j]) for j in range(self.n_columns)]
        )
        return codes, LOG_UNSEEN * ((codes < 0) & ~pd.isna(values)).sum(axis=1)

    def _write(self, rows: Ints) -> Array:
        return np.column_stack(
            [self.levels_of(j).to_numpy()[rows[:, j]] for j in range(self.n_columns)]
        )


def draw_from_tables(tables: Floats, components: Ints, rng: np.random.Generator) -> Ints:
    """For each component listed, an index drawn from its row of unnormalised `tables`."""
    drawn = np.empty(len(components), np.intp)
    uniforms = rng.random(len(components))
    lookup.invert(
        np.cumsum(tables, axis=1), components.astype(np.intp, copy=False), uniforms, drawn
    )
    return drawn
