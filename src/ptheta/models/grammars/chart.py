"""Inside and outside probabilities of sentences, which are arrays of the codes of words."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.models.grammars import closures, kernels
from ptheta.models.grammars.binarised import BINARY, UNARY, Binarised
from ptheta.models.grammars.closures import Closure


class Chart(NamedTuple):
    words: Ints
    right_reach: Ints
    scales: Floats
    left: Floats
    right: Floats
    log_prob: float


class Uses(NamedTuple):
    """What `outside` adds up, over any number of sentences."""

    counts: Floats
    link_totals: Floats
    n_empty: Floats


@dataclass(frozen=True, eq=False)
class Parser:
    """A binarised grammar with its probabilities, for sums over derivations or for the best."""

    grammar: Binarised
    chances: Floats
    is_best: bool

    @cached_property
    def closure(self) -> Closure:
        return Closure.of(self.grammar, self.chances, self.is_best)

    @cached_property
    def _tables(self) -> tuple[Ints, Ints, Floats, Ints, Ints, Ints, Ints, Ints, Ints, Floats]:
        grammar = self.grammar
        return grammar.by_word, grammar.rules.heads, self.chances, *grammar.pairs, *self.closure[1:]

    def chart_bytes(self, n: int) -> int:
        return 4 * n * (n + 1) * (self.grammar.n_symbols + self.grammar.n_slots)

    def inside(self, words: Ints) -> Chart:
        """A negative code is a word that the grammar lacks."""
        n, size, n_slots = len(words), self.grammar.n_symbols, self.grammar.n_slots
        n_spans, scales = n * (n + 1) // 2 * bool((words >= 0).all()), np.ones(n)
        left, right = np.zeros(n_spans * size), np.zeros(n_spans * n_slots)
        right_reach = np.zeros((n + 1, n_slots, 2), np.int32)
        total = 0.0 if n else self.closure.empty[0]
        if n_spans:
            scratch = np.zeros((2, size)), np.empty(size, np.intp), np.zeros((size, 2), np.int32)
            kernels.inside(
                words, self.is_best, *self._tables, *scratch, right_reach, scales, left, right
            )
            total = left[n - 1]
        log_prob = math.log(total) - float(np.log(scales).sum()) if total > 0 else -math.inf
        return Chart(words, right_reach, scales, left, right, log_prob)

    @cached_property
    def _links(self) -> tuple[Ints, Ints, Ints]:
        """(head, part) of each way in which a rule covers a span with one part; its rule; and the
        other part, which is then empty, or -1.
        """
        rules, empty = self.grammar.rules, self.closure.empty
        every = np.arange(len(self.chances))
        unary, binary = every[self.grammar.span(UNARY)], every[self.grammar.span(BINARY)]
        lefts, rights = (
            binary[empty[rules.seconds[binary]] > 0],
            binary[empty[rules.firsts[binary]] > 0],
        )
        own = np.r_[unary, lefts, rights]
        parts = np.r_[rules.firsts[unary], rules.firsts[lefts], rules.seconds[rights]]
        return (
            np.array([rules.heads[own], parts]),
            own,
            np.r_[0 * unary - 1, rules.seconds[lefts], rules.firsts[rights]],
        )

    def no_uses(self) -> Uses:
        return Uses(np.zeros(len(self.chances)), np.zeros(len(self._links[1])), np.zeros(1))

    def outside(self, chart: Chart, weight: float, uses: Uses) -> Floats:
        """Adds to `uses`. Gives each symbol's expected count on each span, laid out as `left`."""
        pulls = np.zeros_like(chart.left), np.zeros_like(chart.right)
        if not len(chart.words):
            uses.n_empty[0] += weight
            return pulls[0]
        cells = np.zeros((3, self.grammar.n_symbols))
        kernels.outside(
            chart.words,
            weight,
            *self._tables,
            self._links[0],
            cells,
            chart.right_reach,
            chart.scales,
            chart.left,
            chart.right,
            *pulls,
            uses.counts,
            uses.link_totals,
        )
        return pulls[0] * chart.left

    def counts(self, uses: Uses) -> Floats:
        """The expected uses of each rule, also in unary chains and empty derivations."""
        (_, rules, others), empty = self._links, self.closure.empty
        linked = uses.link_totals * self.chances[rules]
        counts = uses.counts + np.bincount(
            rules, linked * np.append(empty, 1.0)[others], len(uses.counts)
        )
        if not empty.any():
            return counts
        pulls = np.bincount(others + 1, linked, len(empty) + 1)[1:] * 1.0
        pulls[0] += uses.n_empty[0] / (empty[0] or 1.0)
        return counts + closures.empty_counts(self.grammar, self.chances, empty, pulls)
