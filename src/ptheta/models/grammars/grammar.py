"""A grammar's rules, as the user wrote them."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.records import stored

_MOST_RULES = 5_000_000


class Word(NamedTuple):
    """A terminal, as apart from the name of a symbol."""

    text: str


Rule = tuple[str, tuple[str | Word, ...]]


def check_rule_count(count: int) -> None:
    if count > _MOST_RULES:
        raise DataError(f"A grammar can have at most {_MOST_RULES:,} rules, not {count:,}.")


@stored("grammar")
@dataclass(frozen=True, eq=False)
class Grammar:
    """Symbol 0 is the start. `shown` is each symbol's label in trees, or "" for none.

    Rule i rewrites `heads[i]` as `bodies[bounds[i]:bounds[i + 1]]`, in which ~w is word w.
    """

    symbols: list[str]
    shown: list[str]
    words: list[str]
    heads: Ints
    bounds: Ints
    bodies: Ints
    probabilities: Floats

    @classmethod
    def of(
        cls, start: str, rules: dict[Rule, float], shown: dict[str, str] | None = None
    ) -> "Grammar":
        check_rule_count(len(rules))
        symbols: dict[str, int] = {start: 0}
        words: dict[str, int] = {}
        heads = [symbols.setdefault(head, len(symbols)) for head, _ in rules]
        bodies = [
            ~words.setdefault(part.text, len(words))
            if isinstance(part, Word)
            else symbols.setdefault(part, len(symbols))
            for _, body in rules
            for part in body
        ]
        return cls(
            list(symbols),
            [(shown or {}).get(name, name) for name in symbols],
            list(words),
            np.array(heads, np.intp),
            np.cumsum([0, *(len(body) for _, body in rules)], dtype=np.intp),
            np.array(bodies, np.intp),
            np.array(list(rules.values()), float),
        )

    @cached_property
    def rights(self) -> list[list[int]]:
        """The body of each rule."""
        bodies = self.bodies.tolist()
        return [bodies[first:end] for first, end in pairwise(self.bounds.tolist())]

    @cached_property
    def word_codes(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.words)}

    def normalised(self, counts: Floats) -> "Grammar":
        """With probabilities in proportion to these. A symbol with no count keeps its own."""
        totals = np.bincount(self.heads, counts, len(self.symbols))[self.heads]
        return replace(
            self,
            probabilities=np.divide(
                counts, totals, where=totals > 0, out=self.probabilities.copy()
            ),
        )
