"""Summing over the symbols that gaps may hold.

A stretch runs from a gap until `order` steps in a row are known again. All stretches advance
together, each with its own hypotheses: the contexts that the steps so far may have led to.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.threads import row_slices
from ptheta.models.sequences.markov.table import ContextTable

GAP, UNSEEN = -1, -2

# The most pairs of a context and a symbol that one gap is summed over; the likeliest are kept.
_MOST_ARCS = 2**16
_ARCS_AT_ONCE = 2**20


class _Arcs(NamedTuple):
    """One step of many stretches. An arc's `share` is of the hypothesis it leads `to`."""

    places: Ints
    stretches: Ints
    sources: Ints
    symbols: Ints
    to: Ints
    shares: Floats
    weights: Floats
    owners: Ints
    totals: Floats


def _stretches(history: Ints, table: ContextTable) -> tuple[Ints, Ints]:
    gaps = np.flatnonzero(history == GAP)
    marks = np.r_[np.flatnonzero(history == table.n_symbols), len(history)]
    ends = np.minimum(gaps + table.order + 1, marks[marks.searchsorted(gaps)])
    is_first = np.r_[True, gaps[1:] >= ends[:-1]][: len(gaps)]
    return gaps[is_first], ends[np.roll(is_first, -1)]


def _advance(history: Ints, table: ContextTable, starts: Ints, ends: Ints) -> Iterator[_Arcs]:
    order, n_symbols = table.order, table.n_symbols
    contexts = history[starts[:, None] + np.arange(-order, 0)]
    owners, weights = np.arange(len(starts)), np.ones(len(starts))
    for step in range(int((ends - starts).max())):
        live = np.flatnonzero(starts[owners] + step < ends[owners])
        is_gap = history[starts[owners[live]] + step] == GAP
        if len(live) > (most := max(1, _MOST_ARCS // n_symbols)):
            by_weight = np.lexsort((-weights[live], owners[live]))
            ranks = np.empty(len(live), np.intp)
            ranks[by_weight] = np.arange(len(live)) - owners[live].searchsorted(
                owners[live][by_weight]
            )
            live, is_gap = (own[~is_gap | (ranks < most)] for own in (live, is_gap))
        sources = np.repeat(live, np.where(is_gap, n_symbols, 1))
        stretches = owners[sources]
        symbols = history[starts[stretches] + step]
        symbols[symbols == GAP] = np.tile(np.arange(n_symbols), is_gap.sum())
        rows = np.column_stack([contexts[sources], symbols, symbols])
        places = np.arange(len(rows)) * rows.shape[1] + order
        chances, nodes = (
            table.look_up(rows.ravel(), places)[0],
            table.look_up(rows.ravel(), places + 1)[1],
        )
        flows = weights[sources] * np.where(symbols == UNSEEN, 1.0, chances)
        totals, before = (
            np.bincount(stretches, flows, len(starts)),
            np.bincount(owners[live], weights[live], len(starts)),
        )
        # After an impossible step, every hypothesis stays as likely as it was.
        flows = np.where(totals[stretches] > 0, flows, weights[sources])
        _, firsts, to = np.unique(
            stretches * len(table.back_off) + nodes, return_index=True, return_inverse=True
        )
        arriving = np.bincount(to, flows)
        contexts, owners = rows[firsts, 1:-1], stretches[firsts]
        weights = arriving / np.bincount(owners, arriving)[owners]
        shares = flows / np.maximum(arriving[to], 1e-300)
        yield _Arcs(
            starts + step,
            stretches,
            sources,
            symbols,
            to,
            shares,
            weights,
            owners,
            totals / np.maximum(before, 1e-300),
        )


def _batches(history: Ints, table: ContextTable) -> Iterator[tuple[Ints, Ints]]:
    if not (history == GAP).any():
        return
    starts, ends = _stretches(history, table)
    size = 1 + _ARCS_AT_ONCE // min(_MOST_ARCS, len(table.back_off) * table.n_symbols)
    yield from ((starts[rows], ends[rows]) for rows in row_slices(len(starts), size))


def sum_over_gaps(history: Ints, table: ContextTable, chances: Floats) -> None:
    """Correct `chances`, which has a place for each of the history's, at and after the gaps."""
    for starts, ends in _batches(history, table):
        for arcs in _advance(history, table, starts, ends):
            is_live = arcs.places < ends
            chances[arcs.places[is_live]] = arcs.totals[is_live]


def filtered_gaps(history: Ints, table: ContextTable, wanted: Ints) -> Floats:
    """(wanted places, symbols): the chances at these gaps, given what comes before them."""
    result = np.zeros((len(wanted), table.n_symbols))
    for starts, ends in _batches(history, table):
        for arcs in _advance(history, table, starts, ends):
            places = arcs.places[arcs.stretches]
            rows = np.minimum(wanted.searchsorted(places), len(wanted) - 1)
            kept = wanted[rows] == places
            np.add.at(
                result,
                (rows[kept], arcs.symbols[kept]),
                (arcs.shares * arcs.weights[arcs.to])[kept],
            )
    return result


def filled(history: Ints, table: ContextTable, rng: np.random.Generator | None) -> Ints:
    """The history with the likeliest symbol in each gap or, with `rng`, with a joint draw."""
    result = history.copy()
    for starts, ends in _batches(history, table):
        later: Array = np.empty(0)
        for arcs in reversed(list(_advance(history, table, starts, ends))):
            is_last = (arcs.places == ends - 1)[arcs.owners]
            later = np.pad(later, (0, len(is_last) - len(later)))
            flows = arcs.shares * np.where(is_last, arcs.weights, later)[arcs.to]
            odds: Array
            if rng:
                odds = flows / rng.exponential(size=len(flows))
            else:
                pairs = np.unique(
                    arcs.stretches * (table.n_symbols + 2) + arcs.symbols + 2, return_inverse=True
                )[1]
                odds = np.bincount(pairs, flows)[pairs]
            order = np.lexsort((-odds, arcs.stretches))
            chosen = order[np.diff(arcs.stretches[order], prepend=-1) > 0]
            result[arcs.places[arcs.stretches[chosen]]] = arcs.symbols[chosen]
            later = (
                np.bincount(arcs.sources[chosen]) * 1.0 if rng else np.bincount(arcs.sources, flows)
            )
    return result
