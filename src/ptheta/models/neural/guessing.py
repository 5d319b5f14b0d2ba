"""Networks that give the distributions of all the gaps of a row in one visit."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np

from ptheta.core.arrays import Ints
from ptheta.core.threads import row_slices
from ptheta.data.schema import Values, take_rows
from ptheta.models.conditional import Conditional
from ptheta.models.neural.base import NeuralModel
from ptheta.models.neural.guide import gaps_of


class Guessing(NeuralModel):
    _guessed_at_once: ClassVar[int] = 2048

    @abstractmethod
    def _conditionals(
        self, values: Values, wanted: Mapping[int, Ints]
    ) -> Iterable[tuple[int, Conditional]]:
        """Of some columns, each in some rows where it is a gap."""

    def _conditional(self, values: Values, column: int) -> Conditional:
        return dict(self._conditionals(values, {column: np.arange(len(values[0]))}))[column]

    def _guess_gaps(self, values: Values) -> Values:
        gaps, guesses = gaps_of(self.schema_, values), [np.full(len(own), np.nan) for own in values]
        incomplete = np.flatnonzero(gaps.any(axis=0))
        for at in row_slices(len(incomplete), self._guessed_at_once) if len(incomplete) else ():
            rows = incomplete[at]
            wanted = {j: np.flatnonzero(own) for j, own in enumerate(gaps[:, rows]) if own.any()}
            for j, conditional in self._conditionals(take_rows(values, rows), wanted):
                guesses[j][rows[wanted[j]]] = conditional.best_guess()
        return guesses
