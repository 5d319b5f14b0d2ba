"""The chart of a sentence of n words.

Each value is kept twice, so that a pair of symbols meets all the splits of a span in one run of
memory: `left` is (first word, symbol, length - 1), and `right` (end, slot, first word), both laid
flat without their empty halves. `reach` (2, symbols or slots) holds the first and last split at
which each has a value, for the present first word and for each end.

Each word's probabilities are multiplied by its own `scales`, chosen once all the spans that start
with it are known, and raised where a phrase that grows to the right becomes faint. So no long
sentence underflows.
"""

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.models.grammars.binarised import BINARY

_FAINT = 1e-100


@helper
def _left_at(n: int, n_symbols: int, first: int, symbol: int) -> int:
    """Add the end of a span to this, to find its value."""
    return n_symbols * (first * n - first * (first - 1) // 2) + symbol * (n - first) - first - 1


@helper
def _right_at(n_slots: int, end: int, slot: int) -> int:
    """Add the first word of a span to this."""
    return n_slots * (end * (end - 1) // 2) + slot * end


@helper
def _join(old: float, new: float, is_best: bool) -> float:
    return (new if new > old else old) if is_best else old + new


@helper
def _raise_word(
    word: int, first: int, slots: Ints, n_slots: int, scales: Floats, left: Floats, right: Floats
) -> None:
    """Scale up every span that holds a word and starts at `first` or later, if none overflows."""
    n, n_symbols, largest = len(scales), len(slots), scales[word]
    for start in range(first, word + 1):
        for symbol in range(n_symbols):
            for end in range(word + 1, n + 1):
                largest = max(largest, left[_left_at(n, n_symbols, start, symbol) + end])
    if largest > 1 / _FAINT:
        return
    scales[word] /= _FAINT
    for start in range(first, word + 1):
        for symbol in range(n_symbols):
            for end in range(word + 1, n + 1):
                left[_left_at(n, n_symbols, start, symbol) + end] /= _FAINT
                if slots[symbol] >= 0:
                    right[_right_at(n_slots, end, slots[symbol]) + start] /= _FAINT


@kernel
def inside(
    words: Ints,
    is_best: bool,
    by_word: Ints,
    heads: Ints,
    chances: Floats,
    by_left: Ints,
    pair_slots: Ints,
    pair_rules: Ints,
    slots: Ints,
    closure_starts: Ints,
    ancestors: Ints,
    closure_weights: Floats,
    cells: Floats,
    active: Ints,
    left_reach: Ints,
    right_reach: Ints,
    scales: Floats,
    left: Floats,
    right: Floats,
) -> None:
    """Fill in a chart of zeros with the sum, or the best, over derivations."""
    n, n_symbols, n_slots = len(words), len(slots), right_reach.shape[1]
    direct, closed = cells[0], cells[1]
    for first in range(n - 1, -1, -1):
        n_active, peak = 0, 1.0
        for end in range(first + 1, n + 1):
            if end == first + 1:
                for rule in range(by_word[words[first]], by_word[words[first] + 1]):
                    direct[heads[rule]] = _join(direct[heads[rule]], chances[rule], is_best)
            reach = right_reach[end]
            for symbol in active[:n_active]:
                base, earliest, latest = (
                    _left_at(n, n_symbols, first, symbol),
                    left_reach[symbol, 0],
                    left_reach[symbol, 1],
                )
                for pair in range(by_left[symbol], by_left[symbol + 1]):
                    slot = np.uint64(pair_slots[np.uint64(pair)])
                    low, high = max(earliest, reach[slot, 0]), min(latest, reach[slot, 1])
                    if low > high:
                        continue
                    other, total = _right_at(n_slots, end, int(pair_slots[np.uint64(pair)])), 0.0
                    for split in range(low, high + 1):
                        total = _join(
                            total,
                            left[np.uint64(base + split)] * right[np.uint64(other + split)],
                            is_best,
                        )
                    for rule in range(pair_rules[pair], pair_rules[pair + 1]):
                        head = np.uint64(heads[np.uint64(rule)])
                        direct[head] = _join(
                            direct[head], total * chances[np.uint64(rule)], is_best
                        )
            for symbol in range(n_symbols):
                if direct[symbol] > 0:
                    for at in range(closure_starts[symbol], closure_starts[symbol + 1]):
                        above = np.uint64(ancestors[np.uint64(at)])
                        closed[above] = _join(
                            closed[above], direct[symbol] * closure_weights[np.uint64(at)], is_best
                        )
                    direct[symbol] = 0.0
            largest = 0.0
            for symbol in range(n_symbols):
                if closed[symbol] > 0:
                    left[_left_at(n, n_symbols, first, symbol) + end] = closed[symbol]
                    largest, closed[symbol] = max(largest, closed[symbol]), 0.0
                    if not left_reach[symbol, 0]:
                        left_reach[symbol, 0], active[n_active] = end, symbol
                        n_active += 1
                    left_reach[symbol, 1] = end
            if 0 < largest < _FAINT and end > first + 1:
                before = scales[end - 1]
                _raise_word(end - 1, first, slots, n_slots, scales, left, right)
                largest *= scales[end - 1] / before
            peak = largest if largest > 0 else peak
        scales[first] = 1 / max(peak, 1e-290)
        for symbol in active[:n_active]:
            base, slot = _left_at(n, n_symbols, first, symbol), slots[symbol]
            for end in range(left_reach[symbol, 0], left_reach[symbol, 1] + 1):
                left[base + end] *= scales[first]
                if slot >= 0 and left[base + end] > 0:
                    right[_right_at(n_slots, end, slot) + first] = left[base + end]
                    right_reach[end, slot, 0] = first
                    right_reach[end, slot, 1] = max(right_reach[end, slot, 1], first)
            left_reach[symbol, 0] = 0


@kernel
def outside(
    words: Ints,
    weight: float,
    by_word: Ints,
    heads: Ints,
    chances: Floats,
    by_left: Ints,
    pair_slots: Ints,
    pair_rules: Ints,
    slots: Ints,
    closure_starts: Ints,
    ancestors: Ints,
    closure_weights: Floats,
    links: Ints,
    cells: Floats,
    right_reach: Ints,
    scales: Floats,
    left: Floats,
    right: Floats,
    left_pulls: Floats,
    right_pulls: Floats,
    counts: Floats,
    link_totals: Floats,
) -> None:
    """Add the weighted expected uses of lexical and binary rules to `counts`.

    A pull is the derivative of the log probability by a value; `left_pulls` ends up with the whole
    of each. For each of the `links` (head, part), `link_totals` gets the sum over spans of the
    head's pull times the part's value.
    """
    n, n_symbols, n_slots = len(words), len(slots), right_reach.shape[1]
    direct, closed, values = cells[0], cells[1], cells[2]
    left_pulls[_left_at(n, n_symbols, 0, 0) + n] = weight / left[_left_at(n, n_symbols, 0, 0) + n]
    for first in range(n):
        for end in range(n, first, -1):
            is_used = False
            for symbol in range(n_symbols):
                at = _left_at(n, n_symbols, first, symbol) + end
                values[symbol] = left[at]
                pull = left_pulls[at] + (
                    right_pulls[_right_at(n_slots, end, slots[symbol]) + first]
                    if slots[symbol] >= 0
                    else 0.0
                )
                direct[symbol] = pull if values[symbol] > 0 else 0.0
                is_used |= direct[symbol] > 0
            if not is_used:
                continue
            for symbol in range(n_symbols):
                total = 0.0
                for at in range(
                    closure_starts[symbol], closure_starts[symbol + 1] if values[symbol] > 0 else 0
                ):
                    total += direct[np.uint64(ancestors[at])] * closure_weights[at]
                closed[symbol] = left_pulls[_left_at(n, n_symbols, first, symbol) + end] = total
            for link in range(len(link_totals)):
                link_totals[link] += closed[links[0, link]] * values[links[1, link]]
            if end == first + 1:
                for rule in range(by_word[words[first]], by_word[words[first] + 1]):
                    counts[rule] += closed[heads[rule]] * chances[rule] * scales[first]
            for symbol in range(n_symbols * (end > first + 1)):
                base = _left_at(n, n_symbols, first, symbol)
                for pair in range(by_left[symbol], by_left[symbol + 1]):
                    slot = pair_slots[pair]
                    low, high = max(first + 1, right_reach[end, slot, 0]), right_reach[end, slot, 1]
                    pull = total = 0.0
                    for rule in range(pair_rules[pair], pair_rules[pair + 1] if low <= high else 0):
                        pull += closed[np.uint64(heads[np.uint64(rule)])] * chances[np.uint64(rule)]
                    if not pull > 0:
                        continue
                    other = _right_at(n_slots, end, slot)
                    for split in range(low, high + 1):
                        here, there = np.uint64(base + split), np.uint64(other + split)
                        total += left[here] * right[there]
                        left_pulls[here] += pull * right[there]
                        right_pulls[there] += pull * left[here]
                    for rule in range(pair_rules[pair], pair_rules[pair + 1]):
                        own = np.uint64(rule)
                        counts[own] += closed[np.uint64(heads[own])] * chances[own] * total


@helper
def _value(left: Floats, empty: Floats, n: int, symbol: int, first: int, end: int) -> float:
    return empty[symbol] if first == end else left[_left_at(n, len(empty), first, symbol) + end]


@kernel
def list_ways(
    symbol: int,
    first: int,
    end: int,
    words: Ints,
    rules: Ints,
    chances: Floats,
    by_word: Ints,
    others: Ints,
    by_head: Ints,
    empty: Floats,
    scales: Floats,
    left: Floats,
    ways: Ints,
    scores: Floats,
) -> int:
    """Write each (rule, split) by which a symbol can cover a span, the best first; give how many.

    `rules` is the table of `Rules`.
    """
    n, count = len(words), 0
    for rule in (
        range(by_word[words[first]], by_word[words[first] + 1]) if end == first + 1 else range(0)
    ):
        if rules[1, rule] == symbol and chances[rule] > 0:
            ways[count, 0], ways[count, 1], scores[count] = rule, end, chances[rule] * scales[first]
            count += 1
    for rule in others[by_head[symbol] : by_head[symbol + 1]]:
        kind = rules[0, rule]
        for split in range(first if kind == BINARY else end, end + 1):
            score = chances[rule] * (
                _value(left, empty, n, rules[2, rule], first, split) if kind else first == end
            )
            if kind == BINARY and score > 0:
                score *= _value(left, empty, n, rules[3, rule], split, end)
            if score > 0:
                ways[count, 0], ways[count, 1], scores[count] = rule, split, score
                count += 1
    for at in range(1, count):
        if scores[at] > scores[0]:
            scores[at], scores[0] = scores[0], scores[at]
            ways[at, 0], ways[0, 0], ways[at, 1], ways[0, 1] = (
                ways[0, 0],
                ways[at, 0],
                ways[0, 1],
                ways[at, 1],
            )
    return count
