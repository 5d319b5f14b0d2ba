"""The levels that a stream of batches has shown in a text column, also those kept private.

Whether a column identifies people, and which of its levels are rare, cannot be told from one batch.
So each is judged again on all the rows so far. Ledgers stay in memory and are never saved.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ptheta.core.arrays import Floats, Ints
from ptheta.data import privacy
from ptheta.data.columns import POOL, Column, Levels
from ptheta.data.inference import levels_column
from ptheta.data.storage import Raw, Storage, as_arrow
from ptheta.data.text import plain_text

MOST_ENTRIES = 20_000


@dataclass(frozen=True)
class Ledger:
    """`weights` has a row for each level and a column for each class; `rows` counts all rows."""

    storage: Storage
    weights: pd.DataFrame
    rows: pd.Series

    @classmethod
    def of(cls, column: Levels, counts: Floats, label: Levels) -> "Ledger":
        """From a model's counts (classes, levels), whose levels have passed the rules already."""
        weights = pd.DataFrame(counts.T[: len(column.levels)], column.levels, label.levels)
        weights = weights.drop(POOL) if column.n_pooled and POOL in weights.index else weights
        return cls(column.storage, weights, weights.sum(axis=1).clip(lower=privacy.RARE_ROWS))

    def adding(self, cells: Raw, classes: Ints, weights: Floats | None, label: Levels) -> "Ledger":
        codes, levels = pd.factorize(plain_text(as_arrow(cells)).to_numpy(zero_copy_only=False))
        table = np.zeros((len(levels) + 1, len(label.levels) + 1))
        np.add.at(table, (codes, classes), 1.0 if weights is None else weights)
        rows = pd.Series(np.bincount(codes + 1, minlength=len(levels) + 1)[1:], levels)
        return replace(
            self,
            weights=self.weights.add(
                pd.DataFrame(table[:-1, :-1], levels, label.levels), fill_value=0
            ),
            rows=self.rows.add(rows, fill_value=0).sort_index(),
        )

    def column(self, present: Column) -> Column:
        found = self.storage.from_labels(self.rows.index.tolist())
        return levels_column(present.name, found, self.rows.to_numpy(), self.storage, None)

    def counts(self, column: Levels, label: Levels) -> Floats:
        """(classes, levels), with the levels that the column lacks in its pool."""
        table = self.weights.reindex(list(column.levels), columns=list(label.levels)).fillna(0.0)
        if column.n_pooled and column.levels[-1] == POOL:
            table.iloc[-1] = (
                self.weights.sum().reindex(table.columns).fillna(0.0) - table.iloc[:-1].sum()
            )
        return np.maximum(table.to_numpy(float).T, 0.0)
