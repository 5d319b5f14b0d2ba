"""Sentences that are in parts, each of which is a list."""

from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ptheta.data.documents.trees import Tree
from ptheta.data.parts.parts import Parts, drawn_rows, joined, shares_of
from ptheta.fitting.em import Threads
from ptheta.fitting.spread import Spread
from ptheta.models.grammars.inside_outside import executor_of
from ptheta.models.grammars.language import Language
from ptheta.models.grammars.sentences import Given

MOST_SENTENCES = 2000


class WholeSentences(NamedTuple):
    """`seen` counts the words, and `longest` is the most in a sentence."""

    parts: Parts
    seen: Counter[str]
    has_empty: bool
    longest: int

    def spread(self, language: Language, n_jobs: int | None) -> Spread:
        return Spread(
            self.parts.map(partial(_executor, language, n_jobs)).kept(), self.seen.total()
        )


def _executor(language: Language, n_jobs: int | None, part: Any) -> Threads | None:
    codes = [language.codes(own) for own in Given.of(part, None).tokens(None)]
    return executor_of(codes, np.ones(len(codes)), n_jobs) if codes else None


def _census(part: Any) -> tuple[Counter[str], set[int]]:
    sentences = Given.of(part, None).tokens(None)
    return Counter(word for own in sentences for word in own), set(map(len, sentences))


def _merged(first: Any, second: Any) -> tuple[Counter[str], set[int]]:
    return first[0] + second[0], first[1] | second[1]


def _some(counts: list[int], part: Any, number: int) -> list[Any]:
    items = list(part)
    return [items[at] for at in drawn_rows(len(items), counts[number], number)]


def standing_in(parts: Parts) -> tuple[list[Any], WholeSentences | None]:
    """A sample of plain sentences; or everything, if it is little, or trees to be counted."""
    sizes = parts.map(len).listed()
    some = joined(parts.map_numbered(partial(_some, shares_of(sizes, MOST_SENTENCES))).listed())
    if len(some) == sum(sizes):
        return some, None
    if isinstance(Given.of(some, None).items[0], Tree):
        return parts.map(list).collect(), None
    seen, lengths = parts.map(_census).reduce(_merged)
    return some, WholeSentences(parts, seen, 0 in lengths, max(lengths))
