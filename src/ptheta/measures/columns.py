"""How alike two samples are, column by column and pair by pair."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints


def shape_similarity(real: Array, other: Array, is_number: bool) -> float:
    """1 less the Kolmogorov-Smirnov distance of numbers, or the total variation of codes.

    NaN is a gap. For numbers, a larger difference in the share of gaps counts instead.
    """
    gap_difference = abs(np.isnan(real).mean() - np.isnan(other).mean())
    first, second = (np.sort(values[~np.isnan(values)]) for values in (real, other))
    if not (len(first) and len(second)):
        return float(1 - gap_difference)
    points = np.union1d(first, second)
    below = [known.searchsorted(points, "right") for known in (first, second)]
    if is_number:
        return float(
            1 - max(np.abs(below[0] / len(first) - below[1] / len(second)).max(), gap_difference)
        )
    difference = np.diff(below[0] / len(real) - below[1] / len(other), prepend=0)
    return float(1 - (np.abs(difference).sum() + gap_difference) / 2)


class Pairs(NamedTuple):
    """The joint shares of each pair of columns, from `n_rows` rows."""

    tables: dict[tuple[int, int], Floats]
    n_columns: int
    n_rows: int

    @classmethod
    def of(cls, codes: list[Ints], size: int) -> "Pairs":
        """Every code is from 0 to `size` - 1."""
        n_rows = len(codes[0])
        tables: dict[tuple[int, int], Floats] = {
            (a, b): np.bincount(codes[a] * size + codes[b], minlength=size**2).reshape(size, size)
            / n_rows
            for a, b in combinations(range(len(codes)), 2)
        }
        return cls(tables, len(codes), n_rows)

    def similarity(self, other: "Pairs") -> float:
        """1 less the mean total variation between the pairs' joint shares."""
        return float(
            1
            - np.mean(
                [
                    np.abs(table - other.tables[pair]).sum() / 2
                    for pair, table in self.tables.items()
                ]
            )
        )

    def dependence_kept(self, other: "Pairs") -> tuple[float, float] | None:
        """How much of these pairs' departure from independence the other shares.

        1 is all and 0 none; the second number is its standard error. None where there is no more
        departure than chance gives.
        """
        shared = own = chance = chance_variance = 0.0
        for pair, table in self.tables.items():
            departure = table - _independent(table)
            shared += (departure * (other.tables[pair] - _independent(other.tables[pair]))).sum()
            own += (departure**2).sum()
            # The covariances of one row's indicators give the moments of chance departures.
            first, second = (np.diag(p) - np.outer(p, p) for p in (table.sum(1), table.sum(0)))
            chance += first.trace() * second.trace() / self.n_rows
            chance_variance += 2 * (first**2).sum() * (second**2).sum() / self.n_rows**2
        signal = own - chance
        if signal <= 4 * np.sqrt(chance_variance) + 1e-12:
            return None
        ratio = self.n_rows / other.n_rows
        variance = chance_variance * (signal / chance * (1 + ratio) / 2 + 1 + ratio / 2)
        return float(shared / signal), float(np.sqrt(variance) / signal)

    def associations(self) -> Floats:
        """Cramér's V for each pair, less its bias (Bergsma 2013)."""
        matrix = np.eye(self.n_columns)
        for (a, b), table in self.tables.items():
            expected = _independent(table)
            spare = [int(np.count_nonzero(table.sum(axis=axis))) - 1 for axis in (0, 1)]
            chi_square = ((table - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
            excess = chi_square - spare[0] * spare[1] / self.n_rows
            matrix[a, b] = matrix[b, a] = np.sqrt(max(excess, 0.0) / max(min(spare), 1))
        return matrix


def _independent(table: Floats) -> Floats:
    return np.outer(table.sum(axis=1), table.sum(axis=0))
