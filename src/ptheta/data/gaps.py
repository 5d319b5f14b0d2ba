"""Where gaps occur, given the values: one small decision tree for each column that has any.

A column's tree sees the columns without gaps, and the columns before it with their gaps in place.
So the trees apply in order to complete rows, whichever model drew those.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.jit import kernel
from ptheta.core.records import stored
from ptheta.data.columns import Column, Levels
from ptheta.data.schema import Schema, Values, take_rows

_MOST_ROWS = 30_000
_MOST_DEPTH = 6
_NUMBER_BINS = 32
_MOST_BINS = 256
_MOST_SEEN = 100


@stored("gap_split")
@dataclass(frozen=True, eq=False)
class Split:
    """Bin 0 is a gap in `column`, and the others lie between `edges`. A leaf is a probability."""

    column: int
    edges: Floats
    goes_left: Bools
    left: "Split | float"
    right: "Split | float"


@stored("gaps")
@dataclass(frozen=True, eq=False)
class Gaps:
    """`trees` and `rates` are keyed by column, in the order in which they apply."""

    trees: dict[int, Split | float]
    rates: dict[int, float]

    def apply(
        self, values: Values, rng: np.random.Generator, kept: dict[int, Bools]
    ) -> tuple[Values, Bools]:
        """Complete rows with gaps put in, except in the `kept` cells.

        Also returns which rows to reject, so that the rest are as likely as they are among real
        rows that have those cells.
        """
        values, rejected = list(values), np.zeros(len(values[0]), bool)
        for column, tree in self.trees.items():
            chances = np.empty(len(rejected))
            _descend(tree, values, np.arange(len(chances)), chances)
            luck = rng.random(len(chances))
            gaps = luck < chances
            if column in kept:
                rejected |= kept[column] & ((1 - luck) * (1 - _least(tree)) > 1 - chances)
                gaps &= ~kept[column]
            values[column] = np.where(gaps, np.nan, values[column])
        return values, rejected

    def after(self, rates: Floats, share: float) -> "Gaps":
        """After a batch with these rates that is this share of all rows. A tree stays as it is."""
        pairs = (
            (j, float(self.rates.get(j, 0) * (1 - share) + rate * share))
            for j, rate in enumerate(rates)
        )
        new = {j: rate for j, rate in pairs if rate}
        trees = {
            j: tree if isinstance(tree, Split) else new.get(j, 0.0)
            for j, tree in self.trees.items()
        }
        return Gaps(trees | {j: rate for j, rate in new.items() if j not in trees}, new)

    def marginal(self, columns: list[int]) -> "Gaps":
        """For a subset of the columns. A tree that looks at any other becomes its overall rate."""
        new = {old: position for position, old in enumerate(columns)}
        rates = {new[old]: rate for old, rate in self.rates.items() if old in new}
        trees = {new[old]: _renumbered(tree, new) for old, tree in self.trees.items() if old in new}
        return Gaps(
            {column: rates[column] if tree is None else tree for column, tree in trees.items()},
            rates,
        )


def _renumbered(tree: Split | float, new: dict[int, int]) -> Split | float | None:
    if not isinstance(tree, Split):
        return tree
    left, right = _renumbered(tree.left, new), _renumbered(tree.right, new)
    if left is None or right is None or tree.column not in new:
        return None
    return Split(new[tree.column], tree.edges, tree.goes_left, left, right)


def _least(tree: Split | float) -> float:
    return min(_least(tree.left), _least(tree.right)) if isinstance(tree, Split) else tree


def _bins(values: Array, edges: Floats) -> Ints:
    return np.where(np.isnan(values), 0, 1 + edges.searchsorted(values))


def _descend(tree: Split | float, values: Values, rows: Ints, chances: Floats) -> None:
    if not isinstance(tree, Split):
        chances[rows] = tree
        return
    left = tree.goes_left[_bins(values[tree.column][rows], tree.edges)]
    _descend(tree.left, values, rows[left], chances)
    _descend(tree.right, values, rows[~left], chances)


class _Features(NamedTuple):
    """Every column in bins, (n, d), with the columns that trees may see first."""

    bins: Array
    columns: list[int]
    edges: list[Floats]
    unordered: Bools
    weights: Floats

    def before(self, target: int) -> "_Features":
        """Up to this one. Of very many, the first and the last, so that wide tables stay quick."""
        half = _MOST_SEEN // 2
        if target <= _MOST_SEEN:
            return self._replace(columns=self.columns[: target + 1])
        kept = np.r_[:half, target - half : target + 1]
        columns, edges = [self.columns[at] for at in kept], [self.edges[at] for at in kept]
        return _Features(
            self.bins.take(kept, axis=1), columns, edges, self.unordered[kept], self.weights
        )


def fit_gaps(
    schema: Schema, values: Values, weights: Floats | None, keeps_blank_rows: bool = False
) -> Gaps:
    """A blank row among a table's is a spreadsheet's spacing; among steps it is a missed one."""
    if not keeps_blank_rows and len(values) > 1 and np.isnan(values[0]).any():
        is_filled = ~np.logical_and.reduce([np.isnan(own) for own in values])
        if is_filled.any() and not is_filled.all():
            values = take_rows(values, is_filled)
            weights = None if weights is None else weights[is_filled]
    rates = {
        column: float(np.average(gaps, weights=weights))
        for column, own in enumerate(values)
        if (gaps := np.isnan(own)).any()
    }
    rates = dict(sorted(rates.items(), key=lambda item: item[1]))
    if not rates:
        return Gaps({}, {})
    n_rows = len(values[0])
    rows = (
        np.arange(n_rows)
        if n_rows <= _MOST_ROWS
        else np.random.default_rng(0).choice(n_rows, _MOST_ROWS, replace=False)
    )
    order = [column for column in range(len(values)) if column not in rates] + list(rates)
    edges = [_edges(schema.columns[column], values[column][rows]) for column in order]
    bins = np.column_stack(
        [
            _bins(values[column][rows], own).astype(np.uint8)
            for column, own in zip(order, edges, strict=True)
        ]
    )
    unordered = np.array([isinstance(schema.columns[column], Levels) for column in order])
    # Evidence is counted in rows, however large the weights are.
    shares = np.ones(len(rows)) if weights is None else weights[rows] / max(1.0, weights.min())
    features = _Features(bins, order, edges, unordered, shares)
    trees: dict[int, Split | float] = {}
    for target, (column, rate) in enumerate(rates.items(), len(order) - len(rates)):
        seen = features.before(target)
        tree = _grow(seen, len(seen.columns) - 1, np.arange(len(rows)), _MOST_DEPTH)
        trees[column] = tree if isinstance(tree, Split) else rate
    return Gaps(trees, rates)


def _edges(column: Column, values: Array) -> Floats:
    if isinstance(column, Levels):
        return np.arange(min(len(column.levels), _MOST_BINS - 2)) - 0.5
    known = np.sort(values[~np.isnan(values)].astype(float))
    distinct = np.unique(known)
    after = np.arange(1, len(distinct))
    if len(distinct) > 4 * _NUMBER_BINS:
        marks = known[np.arange(1, 4 * _NUMBER_BINS) * len(known) // (4 * _NUMBER_BINS)]
        after = np.unique(np.clip(distinct.searchsorted(marks, "right"), 1, len(distinct) - 1))
    return (distinct[after - 1] + distinct[after]) / 2


@kernel
def _tabulate(bins: Array, target: int, rows: Ints, weights: Floats, table: Floats) -> None:
    """Add up the rows with and without a gap in `target`, by the bins of each earlier column."""
    for row in rows:
        is_gap = int(bins[row, target] == 0)
        for column in range(target):
            table[is_gap, column, bins[row, column]] += weights[row]


def _log_likelihood(counts: Floats) -> Floats:
    total = counts.sum(axis=0)
    return xlogy(counts, counts).sum(axis=0) - xlogy(total, total)


def _grow(features: _Features, target: int, rows: Ints, depth: int) -> Split | float:
    weights = features.weights[rows]
    rate = float(np.average(features.bins[rows, target] == 0, weights=weights))
    if not (depth and target and 0 < rate < 1):
        return rate
    table = np.zeros((2, target, 2 + max(len(edges) for edges in features.edges[:target])))
    _tabulate(features.bins, target, rows, features.weights, table)
    sizes = table.sum(axis=0)
    by_rate = (table[1] + 1e-9 * rate) / (sizes + 1e-9)
    unordered = features.unordered[:target]
    order = np.argsort(np.where(unordered[:, None], by_rate, 0.0), axis=1, kind="stable")
    left = np.take_along_axis(table, order[None], axis=2).cumsum(axis=2)
    right = np.maximum(left[:, :, -1:] - left, 0.0)
    # A split must beat the best that chance gives among all those tried.
    n_used = np.count_nonzero(sizes, axis=1)
    price = (
        np.log(target) + np.where(unordered, 0.5 * n_used, np.log(n_used)) + np.log(len(rows)) / 2
    )
    gains = (
        _log_likelihood(left)
        + _log_likelihood(right)
        - _log_likelihood(left[:, :, -1:])
        - price[:, None]
    )
    feature, last = np.unravel_index(gains.argmax(), gains.shape)
    if gains[feature, last] <= 0:
        return rate
    edges = features.edges[feature]
    goes_left = np.isin(np.arange(len(edges) + 2), order[feature, : last + 1])
    is_left = goes_left[features.bins[rows, feature]]
    branches = [_grow(features, target, rows[side], depth - 1) for side in (is_left, ~is_left)]
    if not unordered[feature] and last < len(edges) + 1:
        # One threshold is all that is needed, and all that a model file should hold.
        edges, goes_left = (
            edges[max(last - 1, 0) : last],
            goes_left[[0, 1, -1] if last else [0, -1]],
        )
    return Split(features.columns[feature], edges, goes_left, *branches)
