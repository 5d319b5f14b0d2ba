"""Counting contexts, and choosing their smoothing and the order by leaving one step out."""

from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.models.sequences.markov import blending
from ptheta.models.sequences.markov.table import ContextTable, history_of

MOST_ORDER = 12

# The nats, in all and for each step, that a longer context must gain.
_LEAST_GAIN = 6.0
_LEAST_MEAN_GAIN = 2e-4


def _distinct(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """The distinct keys, which are below `size`, and the rank of each key among them."""
    if size > 4 * len(keys) + 1000:
        return np.unique(keys, return_inverse=True)
    is_used = np.zeros(size, bool)
    is_used[keys] = True
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[keys]


class _Level(NamedTuple):
    """The contexts of one length, and their pairs with a next symbol.

    `unit` is the mean weight of a pair's steps, and `lower` its left-out chance one level down.
    """

    parents: Array
    earlier: Array
    owners: Array
    symbols: Array
    counts: Array
    unit: Array
    lower: Array

    def totals(self) -> tuple[Array, Array]:
        """The weight of each context, and how many symbols follow it."""
        return np.bincount(self.owners, self.counts), np.bincount(self.owners).astype(float)

    def pairs(self) -> Floats:
        """As `blending` takes them."""
        totals, kinds = (own[self.owners] for own in self.totals())
        return np.column_stack([self.counts, self.unit, self.lower, totals, kinds])


def count_contexts(
    codes: Ints,
    bounds: Ints,
    weights: Floats | None,
    n_symbols: int,
    order: int | None,
    smoothing: float | None,
) -> ContextTable:
    """None chooses the order or the smoothing. No context reaches past an unknown step."""
    places: Array
    contexts: Array
    lower: Array
    history, places = history_of(codes, bounds, MOST_ORDER if order is None else order, n_symbols)
    places, shares = (
        places[codes >= 0],
        np.ones((codes >= 0).sum()) if weights is None else weights[codes >= 0],
    )
    # Whole weights are repeated sequences, of which one step is left out at a time.
    units = shares if (shares % 1).any() else np.ones(len(shares))
    contexts, lower, total = (
        np.zeros(len(places), np.intp),
        np.full(len(places), 1 / n_symbols),
        shares.sum(),
    )
    parents = earlier = np.zeros(1, np.intp)
    levels: list[tuple[_Level, float, float]] = []
    gains = [0.0]
    for depth in range(1 + (MOST_ORDER if order is None else order)):
        if depth:
            kept = history[places - depth] >= 0
            if not kept.all():
                places, contexts = places[kept], contexts[kept]
                shares, units, lower = shares[kept], units[kept], lower[kept]
            if not len(places):
                break
            keys, contexts = _distinct(
                contexts * (n_symbols + 1) + history[places - depth], len(parents) * (n_symbols + 1)
            )
            parents, earlier = np.divmod(keys, n_symbols + 1)
        keys, pairs = _distinct(contexts * n_symbols + history[places], len(parents) * n_symbols)
        counts = np.bincount(pairs, shares)
        level = _Level(
            parents,
            earlier,
            *np.divmod(keys, n_symbols),
            counts,
            np.bincount(pairs, shares * units) / counts,
            np.bincount(pairs, shares * lower) / counts,
        )
        table = level.pairs()
        # An order is judged with the smoothing that suits it, whichever is then used.
        if not depth:
            used, judged = (0.0, 0.0), (1.0, 0.0)
        elif smoothing is None:
            used = judged = blending.tuned(table)
        else:
            used = smoothing, 0.0
            judged = blending.tuned(table) if order is None else used
        levels.append((level, *used))
        chances = blending.left_out(table, *judged)
        lower = chances[pairs]
        if order is None and depth:
            gain = counts @ np.log(chances / level.lower)
            gains.append(gains[-1] + gain - _LEAST_GAIN - _LEAST_MEAN_GAIN * total)
            if depth - int(np.argmax(gains)) >= 3:
                break
    return _table(levels if order is not None else levels[: 1 + int(np.argmax(gains))], n_symbols)


def _table(levels: list[tuple[_Level, float, float]], n_symbols: int) -> ContextTable:
    firsts = np.cumsum([0, *(len(level.parents) for level, _, _ in levels)])
    parents, owners, chances, back_off = [], [], [], []
    for depth, (level, strength, discount) in enumerate(levels):
        totals, kinds = level.totals()
        parents.append(level.parents + firsts[depth - 1] if depth else np.array([-1]))
        owners.append(level.owners + firsts[depth])
        chances.append((level.counts - discount) / (totals + strength)[level.owners])
        back_off.append((strength + discount * kinds) / (totals + strength))
    nodes = np.arange(firsts[-1] + 1)
    return ContextTable(
        len(levels) - 1,
        n_symbols,
        np.concatenate([level.earlier for level, _, _ in levels]),
        np.concatenate(parents).searchsorted(nodes),
        np.concatenate(owners).searchsorted(nodes),
        np.concatenate([level.symbols for level, _, _ in levels]),
        np.concatenate(chances),
        np.concatenate(back_off),
    )
