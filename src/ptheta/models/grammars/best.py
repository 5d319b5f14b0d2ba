"""The likeliest derivations of a sentence, one after another (Lawler 1972).

The chart of best scores says exactly what each choice loses. So the next derivation is the one that
makes the cheapest new choice somewhere along an earlier one, and only the best ones after it.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.models.grammars import kernels
from ptheta.models.grammars.binarised import BINARY, UNARY
from ptheta.models.grammars.chart import Chart, Parser

# Linked lists, (first, rest) or None, so that derivations share what they have in common.
Linked = Any


class _Ways:
    def __init__(self, parser: Parser, chart: Chart) -> None:
        grammar = parser.grammar
        others, by_head = grammar.by_head
        size = grammar.most_ways[0] * (len(chart.words) + 1) + grammar.most_ways[1]
        self._ways, self._scores = np.empty((size, 2), np.intp), np.empty(size)
        self._tables: tuple[Any, ...] = (
            chart.words,
            grammar.table,
            parser.chances,
            grammar.by_word,
            others,
            by_head,
            parser.closure.empty,
            chart.scales,
            chart.left,
            self._ways,
            self._scores,
        )

    def of(self, item: tuple[int, int, int]) -> tuple[Ints, Floats]:
        """The best first. They last until the next call."""
        count = kernels.list_ways(*item, *self._tables)
        return self._ways[:count], self._scores[:count]


def derivations(
    parser: Parser, chart: Chart, wants_more: bool
) -> Iterator[tuple[list[int], float]]:
    """Each is its binarised rules, from the top down and left to right, and its log probability."""
    if chart.log_prob == -math.inf:
        return
    ways, table, order = _Ways(parser, chart), parser.grammar.rule_list, itertools.count()
    queue: list[tuple[float, int, float, Linked, Linked, Any, int]] = []

    def offer(
        loss: float, done: Linked, waiting: Linked, options: tuple[Ints, Floats], rank: int
    ) -> None:
        if rank < len(options[1]):
            heapq.heappush(
                queue, (loss + options[1][rank], next(order), loss, done, waiting, options, rank)
            )

    def take(rule: int, split: int, waiting: Linked) -> Linked:
        (_, first, end), rest = waiting
        kind, _, left, right, _ = table[rule]
        rest = ((right, split, end), rest) if kind == BINARY else rest
        return ((left, first, split), rest) if kind >= UNARY else rest

    done: Linked = None
    waiting: Linked = ((0, 0, len(chart.words)), None)
    loss = 0.0
    while True:
        while waiting:
            found, scores = ways.of(waiting[0])
            if wants_more and len(scores) > 1:
                ranked = 1 + np.argsort(-scores[1:], kind="stable")
                offer(
                    loss,
                    done,
                    waiting,
                    (found[ranked], np.log(scores[0]) - np.log(scores[ranked])),
                    0,
                )
            rule, split = found[0].tolist()
            done, waiting = (rule, done), take(rule, split, waiting)
        rules = []
        while done:
            rule, done = done
            rules.append(rule)
        yield rules[::-1], chart.log_prob - loss
        if not queue:
            return
        loss, _, before, done, waiting, options, rank = heapq.heappop(queue)
        offer(before, done, waiting, options, rank + 1)
        rule, split = options[0][rank].tolist()
        done, waiting = (rule, done), take(rule, split, waiting)
