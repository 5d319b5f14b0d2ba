"""Derivations in the user's own rules: drawing them, and their trees."""

import bisect
from collections.abc import Iterable, Iterator

import numpy as np

from ptheta.core.arrays import Array, Floats
from ptheta.core.errors import DataError
from ptheta.data.documents.trees import Tree
from ptheta.models.grammars.grammar import Grammar

_MOST_RULES = 10**7
_DRAWS_FOR_ONE = 10_000
_MOST_GENERATIONS = 30


def tree_of(grammar: Grammar, rules: Iterable[int], words: list[str] | None = None) -> Tree:
    """From the rules of a leftmost derivation. `words` stand in for the grammar's own."""
    top, steps, given = Tree(""), iter(rules), iter(words or ())
    waiting = [(0, top)]
    while waiting:
        part, parent = waiting.pop()
        if part < 0:
            parent.children.append(next(given, grammar.words[~part]))
            continue
        if label := grammar.shown[part]:
            parent.children.append(node := Tree(label))
            parent = node
        waiting += [(own, parent) for own in reversed(grammar.rights[next(steps)])]
    first, *others = top.children or [""]
    return first if isinstance(first, Tree) and not others else Tree("ROOT", top.children)


def dies_out(grammar: Grammar) -> bool:
    """Whether every symbol expects under one descendant at some small depth, and so surely ends."""
    size, is_symbol = len(grammar.symbols), grammar.bodies >= 0
    rules = np.repeat(np.arange(len(grammar.heads)), np.diff(grammar.bounds))[is_symbol]
    heads, parts = grammar.heads[rules], grammar.bodies[is_symbol]
    chances = grammar.probabilities[rules]
    expected: Array = np.ones(size)
    if not np.bincount(grammar.heads, grammar.probabilities, size).all():
        return False
    for _ in range(_MOST_GENERATIONS):
        expected = np.bincount(heads, chances * expected[parts], size)
        if expected.max() < 0.99:
            return True
    return False


def given_that_it_ends(grammar: Grammar, endings: Floats) -> Grammar:
    """`endings` is the probability that each symbol's derivation does."""
    factors = np.where(grammar.bodies < 0, 1.0, endings[np.maximum(grammar.bodies, 0)])
    products = np.multiply.reduceat(np.append(factors, 1.0), grammar.bounds[:-1])
    return grammar.normalised(
        grammar.probabilities * np.where(np.diff(grammar.bounds) > 0, products, 1.0)
    )


class Drawer:
    def __init__(self, grammar: Grammar) -> None:
        self._choices: list[tuple[list[int], list[float]]] = [([], []) for _ in grammar.symbols]
        pairs = zip(grammar.heads.tolist(), grammar.probabilities.tolist(), strict=True)
        for rule, (head, chance) in enumerate(pairs):
            if chance > 0:
                options, ends = self._choices[head]
                options.append(rule)
                ends.append(chance + (ends[-1] if ends else 0.0))
        for _, ends in self._choices:
            del ends[-1:]
        self._backwards, self._words = [body[::-1] for body in grammar.rights], grammar.words

    def derivations(
        self, most_words: int | None, rng: np.random.Generator
    ) -> Iterator[tuple[list[int], list[str]]]:
        """The rules and the words of each, without end. One that is too long is drawn again."""
        most, n_tries = (_MOST_RULES, 10) if most_words is None else (most_words, _DRAWS_FOR_ONE)
        uniforms, n_failed = _uniforms(rng), 0
        while n_failed < n_tries:
            drawn = self._draw(most, uniforms)
            n_failed = 0 if drawn else n_failed + 1
            if drawn:
                yield drawn
        raise DataError(f"Hardly any sentence of this grammar has at most {most:,} words.")

    def _draw(self, most: int, uniforms: Iterator[float]) -> tuple[list[int], list[str]] | None:
        rules: list[int] = []
        words: list[str] = []
        waiting = [0]
        while waiting:
            if (part := waiting.pop()) < 0:
                words.append(self._words[~part])
            else:
                options, ends = self._choices[part]
                rules.append(rule := options[bisect.bisect(ends, next(uniforms))])
                waiting += self._backwards[rule]
            if len(words) > most or len(rules) > _MOST_RULES:
                return None
        return rules, words


def _uniforms(rng: np.random.Generator) -> Iterator[float]:
    while True:
        yield from rng.random(256).tolist()
