"""A trie of contexts, each with its own chances and a share that backs off to a shorter one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.records import stored


@helper
def _find(keys: Ints, first: int, end: int, key: int) -> int:
    """Its place in keys[first:end], which are sorted, or -1."""
    count = end - first
    while count > 1:
        half = count >> 1
        first += half * (keys[first + half] <= key)
        count -= half
    return first if count > 0 and keys[first] == key else -1


@helper
def _descend(history: Ints, end: int, earlier: Ints, children: Ints, nodes: Ints) -> int:
    """Write the contexts that end before history[end], shortest first. Returns the last's depth."""
    depth = nodes[0] = 0
    while depth < len(nodes) - 1:
        node = nodes[depth]
        child = _find(earlier, children[node], children[node + 1], history[end - 1 - depth])
        if child < 0:
            break
        depth += 1
        nodes[depth] = child
    return depth


@kernel
def _look_up(
    history: Ints,
    places: Ints,
    earlier: Ints,
    children: Ints,
    starts: Ints,
    symbols: Ints,
    chances: Floats,
    back_off: Floats,
    nodes: Ints,
    found: Ints,
    out: Floats,
) -> None:
    for i, place in enumerate(places):
        depth, chance = _descend(history, place, earlier, children, nodes), 0.0
        for node in nodes[: depth + 1]:
            at = _find(symbols, starts[node], starts[node + 1], history[place])
            chance = back_off[node] * chance + (chances[at] if at >= 0 else 0.0)
        found[i], out[i] = nodes[depth], chance


@kernel
def _draw(
    history: Ints,
    places: Ints,
    earlier: Ints,
    children: Ints,
    starts: Ints,
    symbols: Ints,
    cumulative: Floats,
    back_off: Floats,
    nodes: Ints,
    uniforms: Floats,
) -> None:
    for i, place in enumerate(places):
        depth, uniform = _descend(history, place, earlier, children, nodes), uniforms[i]
        while uniform < back_off[nodes[depth]]:
            uniform /= back_off[nodes[depth]]
            depth -= 1
        node = nodes[depth]
        first, count, target = (
            starts[node],
            starts[node + 1] - starts[node],
            uniform - back_off[node],
        )
        while count > 1:
            half = count >> 1
            first += half * (cumulative[first + half - 1] <= target)
            count -= half
        history[place] = symbols[first]


@stored("context_table")
@dataclass(frozen=True, eq=False)
class ContextTable:
    """Node 0 is the empty context, and each other adds the symbol `earlier` before its parent's.

    The children of node i are nodes `children[i]` up to `children[i + 1]`, and its own `symbols`
    and `chances` lie from `starts[i]`. A history has `n_symbols` for the start of a sequence, and
    a negative code for a step that is unknown.
    """

    order: int
    n_symbols: int
    earlier: Ints
    children: Ints
    starts: Ints
    symbols: Ints
    chances: Floats
    back_off: Floats

    @cached_property
    def _cumulative(self) -> Floats:
        sums = np.cumsum(self.chances)
        return sums - np.repeat(np.r_[0.0, sums][self.starts[:-1]], np.diff(self.starts))

    def look_up(self, history: Ints, places: Ints) -> tuple[Floats, Ints]:
        """The chance of the symbol at each place, and the longest context before it."""
        chances, found = np.empty(len(places)), np.empty(len(places), np.intp)
        trie = self.earlier, self.children, self.starts, self.symbols
        _look_up(
            history,
            places,
            *trie,
            self.chances,
            self.back_off,
            np.empty(self.order + 1, np.intp),
            found,
            chances,
        )
        return chances, found

    def draw(self, history: Ints, places: Ints, rng: np.random.Generator) -> None:
        """Fill in these places, in turn."""
        trie, nodes = (
            (self.earlier, self.children, self.starts, self.symbols),
            np.empty(self.order + 1, np.intp),
        )
        _draw(
            history, places, *trie, self._cumulative, self.back_off, nodes, rng.random(len(places))
        )


def history_of(codes: Ints, bounds: Ints, order: int, n_symbols: int) -> tuple[Ints, Ints]:
    """The codes with a run of start marks before each sequence, and the place of each step."""
    lengths = np.diff(bounds)
    places = np.arange(bounds[-1]) + order * np.repeat(np.arange(1, len(bounds)), lengths)
    history = np.full(bounds[-1] + order * len(lengths), n_symbols, np.intp)
    history[places] = codes
    return history, places
