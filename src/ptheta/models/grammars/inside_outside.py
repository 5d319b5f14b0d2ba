"""The E and M steps of a grammar on plain sentences, and a grammar to start from."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.threads import row_slices
from ptheta.distributions.bank import Statistics, add_statistics
from ptheta.fitting.em import Expectation, Threads
from ptheta.models.grammars.binarised import Binarised
from ptheta.models.grammars.chart import Parser
from ptheta.models.grammars.grammar import Grammar, Rule, Word

_CHUNKS = 16


class UnparsableError(Exception):
    """Its argument is the position of the sentence."""


def executor_of(sentences: list[Ints], weights: Floats, n_jobs: int | None) -> Threads:
    """Equal sentences are parsed once. The likelihood is for each word."""
    distinct: dict[bytes, list[float]] = {}
    for at, (words, weight) in enumerate(zip(sentences, weights.tolist(), strict=True)):
        if weight:
            distinct.setdefault(words.tobytes(), [at, 0.0])[1] += weight
    items = [(int(at), sentences[int(at)], weight) for at, weight in distinct.values()]
    chunks = [items[rows] for rows in row_slices(len(items), max(8, len(items) // _CHUNKS + 1))]
    return Threads(chunks, sum(weight * max(len(words), 1) for _, words, weight in items), n_jobs)


@dataclass(frozen=True)
class InsideOutside:
    grammar: Grammar
    binarised: Binarised

    @cached_property
    def _parser(self) -> Parser:
        return Parser(self.binarised, self.binarised.chances(self.grammar), is_best=False)

    def expect(self, chunk: list[tuple[int, Ints, float]]) -> Expectation:
        uses, total = self._parser.no_uses(), 0.0
        for at, words, weight in chunk:
            chart = self._parser.inside(words)
            if chart.log_prob == -np.inf:
                raise UnparsableError(at)
            self._parser.outside(chart, weight, uses)
            total += weight * chart.log_prob
        counts = np.bincount(self.binarised.rules.origins + 1, self._parser.counts(uses))
        return Expectation(total, (np.maximum(counts[1:], 0.0) * 1.0,))

    def merge(self, first: Statistics, second: Statistics) -> Statistics:
        return add_statistics(first, second)

    def maximise(self, statistics: Statistics) -> Self:
        return replace(self, grammar=self.grammar.normalised(statistics[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        return InsideOutside, (self.grammar, self.binarised)


def blank_grammar(n_symbols: int, words: list[str], has_empty: bool) -> Grammar:
    """Every rule of two symbols or one word, under a start symbol that trees do not show."""
    names = [f"X{at}" for at in range(n_symbols)]
    rules: list[Rule] = [("START", (name,)) for name in names] + [("START", ())] * has_empty
    rules += [(head, (left, right)) for head, left, right in product(names, repeat=3)]
    rules += [(head, (Word(word),)) for head in names for word in words]
    return Grammar.of("START", dict.fromkeys(rules, 1.0), {"START": ""})


def with_words(grammar: Grammar, words: list[str]) -> Grammar:
    """With a rule, after the others, by which each symbol that gives words may give these."""
    heads = np.unique(
        [
            head
            for head, body in zip(grammar.heads, grammar.rights, strict=True)
            if body and body[0] < 0
        ]
    )
    codes, n_new = ~(len(grammar.words) + np.arange(len(words))), len(heads) * len(words)
    is_lexical = np.array([bool(body) and body[0] < 0 for body in grammar.rights])
    shares = np.bincount(grammar.heads, grammar.probabilities * is_lexical)[heads]
    wider = replace(
        grammar,
        words=grammar.words + words,
        heads=np.r_[grammar.heads, np.repeat(heads, len(words))],
        bounds=np.r_[grammar.bounds, grammar.bounds[-1] + 1 + np.arange(n_new)],
        bodies=np.r_[grammar.bodies, np.tile(codes, len(heads))],
        probabilities=np.r_[
            grammar.probabilities, np.repeat(shares, len(words)) / (len(grammar.words) + len(words))
        ],
    )
    return wider.normalised(wider.probabilities)


def randomised(grammar: Grammar, frequencies: Floats, rng: np.random.Generator) -> Grammar:
    """Half the symbols start as phrases and half as classes of words, each with random leanings."""
    sizes, n_symbols = np.diff(grammar.bounds), len(grammar.symbols) - 1
    first = np.append(grammar.bodies, 0)[grammar.bounds[:-1]]
    is_lexical, is_phrase = (sizes == 1) & (first < 0), grammar.heads <= n_symbols // 2
    odds = np.where(is_lexical, frequencies[np.maximum(~first, 0)], 1 / n_symbols**2)
    odds *= np.where((is_lexical != is_phrase) | (grammar.heads == 0), 1.0, 0.02)
    return grammar.normalised(odds * (rng.gamma(1.0, size=len(odds)) + 1e-3))
