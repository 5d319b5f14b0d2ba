"""A grammar as rules of at most two symbols, with the same derivations and probabilities.

A long body is built from the left, through extra symbols for its prefixes that all rules share. A
word among other parts gets a symbol of its own. Those extra rules have probability 1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.models.grammars.grammar import Grammar

EMPTY, LEXICAL, UNARY, BINARY = range(4)


class Rules(NamedTuple):
    """`firsts` is a word in a lexical rule. `origins` is the user's rule, or -1."""

    kinds: Ints
    heads: Ints
    firsts: Ints
    seconds: Ints
    origins: Ints


def starts_of(keys: Ints, size: int) -> Ints:
    """Where each key's run starts among sorted keys, and then their number."""
    return keys.searchsorted(np.arange(size + 1))


@dataclass(frozen=True, eq=False)
class Binarised:
    """The rules are sorted by kind, then by their parts, so each kind and each pair is one run."""

    rules: Rules
    n_symbols: int
    n_words: int

    @classmethod
    def of(cls, grammar: Grammar) -> "Binarised":
        rules: list[tuple[int, int, int, int, int]] = []
        extras: dict[tuple[int, int, int], int] = {}

        def extra(kind: int, first: int, second: int) -> int:
            if (kind, first, second) not in extras:
                extras[kind, first, second] = symbol = len(grammar.symbols) + len(extras)
                rules.append((kind, symbol, first, second, -1))
            return extras[kind, first, second]

        for origin, (head, body) in enumerate(
            zip(grammar.heads.tolist(), grammar.rights, strict=True)
        ):
            if len(body) < 2:
                kind = EMPTY if not body else LEXICAL if body[0] < 0 else UNARY
                rules.append((kind, head, max(body[0], ~body[0]) if body else 0, 0, origin))
                continue
            first, *middle, last = (extra(LEXICAL, ~part, 0) if part < 0 else part for part in body)
            for part in middle:
                first = extra(BINARY, first, part)
            rules.append((BINARY, head, first, last, origin))
        table = np.array(rules, np.intp).T
        table = table[:, np.lexsort(table[[3, 2, 0]])].copy()
        return cls(Rules(*table), len(grammar.symbols) + len(extras), len(grammar.words))

    def chances(self, grammar: Grammar) -> Floats:
        return np.append(grammar.probabilities, 1.0)[self.rules.origins]

    def span(self, kind: int) -> slice:
        return slice(*self.rules.kinds.searchsorted([kind, kind + 1]).tolist())

    @cached_property
    def table(self) -> Ints:
        return np.array(self.rules)

    @cached_property
    def rule_list(self) -> list[list[int]]:
        return self.table.T.tolist()

    @cached_property
    def by_word(self) -> Ints:
        own = self.span(LEXICAL)
        return own.start + starts_of(self.rules.firsts[own], self.n_words)

    @cached_property
    def by_head(self) -> tuple[Ints, Ints]:
        """The rules that are not lexical, in runs for each symbol; and where those start."""
        others = np.flatnonzero(self.rules.kinds != LEXICAL)
        others = others[np.argsort(self.rules.heads[others], kind="stable")]
        return others, starts_of(self.rules.heads[others], self.n_symbols)

    @cached_property
    def n_slots(self) -> int:
        return int(self.pairs[3].max()) + 1

    @cached_property
    def most_ways(self) -> tuple[int, int]:
        """The most rules of one symbol that are not lexical, and the most of one word."""
        return int(np.diff(self.by_head[1]).max()), int(np.diff(self.by_word).max(initial=0))

    @cached_property
    def pairs(self) -> tuple[Ints, Ints, Ints, Ints]:
        """Where each left symbol's pairs start; each pair's right slot and first rule; the slots.

        Only a symbol that is ever on the right has a slot, and the others have -1.
        """
        own = self.span(BINARY)
        lefts, rights = self.rules.firsts[own], self.rules.seconds[own]
        firsts = np.flatnonzero(np.diff(lefts * self.n_symbols + rights, prepend=-1))
        slots = np.full(self.n_symbols, -1)
        slots[np.unique(rights)] = np.arange(len(np.unique(rights)))
        return (
            starts_of(lefts[firsts], self.n_symbols),
            slots[rights[firsts]],
            np.r_[own.start + firsts, own.stop],
            slots,
        )
