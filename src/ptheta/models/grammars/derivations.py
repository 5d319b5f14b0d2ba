"""Derivations in the user's own rules: drawing them, and their trees."""

import bisect
from collections.abc import Iterable, Iterator

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.data.documents.trees import Tree
from ptheta.models.grammars.grammar import Grammar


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


def given_that_it_ends(grammar: Grammar, endings: Floats) -> Grammar:
    """`endings` is the probability that each symbol's derivation does."""
    factors = np.where(grammar.bodies < 0, 1.0, endings[np.maximum(grammar.bodies, 0)])
    products = np.multiply.reduceat(np.append(factors, 1.0), grammar.bounds[:-1])
    return grammar.normalised(
        grammar.probabilities * np.where(np.diff(grammar.bounds) > 0, products, 1.0)
    )


class Drawer:
    def __init__(self, grammar: Grammar, rng: np.random.Generator) -> None:
        order = np.argsort(grammar.heads, kind="stable")
        order = order[grammar.probabilities[order] > 0]
        groups = np.split(order, grammar.heads[order].searchsorted(range(1, len(grammar.symbols))))
        self._choices = [
            (own.tolist(), grammar.probabilities[own].cumsum()[:-1].tolist()) for own in groups
        ]
        self._backwards = [body[::-1] for body in grammar.rights]
        self._words, self._uniforms = grammar.words, _uniforms(rng)

    def draw(self, most_words: int, most_rules: int) -> tuple[list[int], list[str]] | None:
        """The rules and the words of a derivation, unless it passes either limit."""
        rules: list[int] = []
        words: list[str] = []
        waiting = [0]
        while waiting:
            if (part := waiting.pop()) < 0:
                words.append(self._words[~part])
            else:
                options, ends = self._choices[part]
                rules.append(rule := options[bisect.bisect(ends, next(self._uniforms))])
                waiting += self._backwards[rule]
            if len(words) > most_words or len(rules) > most_rules:
                return None
        return rules, words


def _uniforms(rng: np.random.Generator) -> Iterator[float]:
    while True:
        yield from rng.random(4096).tolist()
