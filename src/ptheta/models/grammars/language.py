"""A fitted grammar at work on lists of tokens."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ptheta.core.arrays import Floats, Ints
from ptheta.core.records import stored
from ptheta.data.documents.trees import Tree
from ptheta.data.scale import LOG_UNSEEN
from ptheta.models.grammars import closures
from ptheta.models.grammars.best import derivations
from ptheta.models.grammars.binarised import Binarised
from ptheta.models.grammars.chart import Parser
from ptheta.models.grammars.derivations import tree_of
from ptheta.models.grammars.grammar import Grammar
from ptheta.models.grammars.sentences import spelt
from ptheta.models.grammars.word_shapes import PREFIX, shapes_of

# Smoothing gives one tree many derivations, so more are listed than the trees that are wanted.
_DERIVATIONS_A_TREE = 200


@stored("language")
@dataclass(frozen=True, eq=False)
class Language:
    """A word that the grammar lacks is very unlikely, and may be any of the `open_symbols`.

    If those are shapes of words, it is the one of its own shape.
    """

    grammar: Grammar
    open_symbols: list[int]

    @cached_property
    def _open(self) -> tuple[Grammar, dict[str, int]]:
        """The grammar with a stand-in word for each shape, or one for all; and their codes."""
        grammar, symbols = self.grammar, np.array(self.open_symbols, np.intp)
        names = [
            grammar.symbols[at] if grammar.symbols[at].startswith(f"{PREFIX}<") else ""
            for at in symbols
        ]
        codes = {name: len(grammar.words) + at for at, name in enumerate(dict.fromkeys(names))}
        widened = replace(
            grammar,
            words=[*grammar.words, *codes],
            heads=np.r_[grammar.heads, symbols],
            bounds=np.r_[grammar.bounds, grammar.bounds[-1] + 1 + np.arange(len(names))],
            bodies=np.r_[grammar.bodies, np.array([~codes[name] for name in names], np.intp)],
            probabilities=np.r_[grammar.probabilities, np.full(len(names), math.exp(LOG_UNSEEN))],
        )
        return widened, codes

    @cached_property
    def labels(self) -> frozenset[str]:
        return frozenset(self.grammar.shown) - {""}

    @cached_property
    def _binarised(self) -> Binarised:
        return Binarised.of(self._open[0])

    @cached_property
    def summing(self) -> Parser:
        return Parser(self._binarised, self._binarised.chances(self._open[0]), is_best=False)

    @cached_property
    def maximising(self) -> Parser:
        return replace(self.summing, is_best=True)

    @cached_property
    def endings(self) -> Floats:
        """The probability that each symbol's derivation ends."""
        grammar = self.grammar.normalised(self.grammar.probabilities)
        chances = np.r_[grammar.probabilities, np.zeros(len(self.open_symbols)), 1.0][
            self._binarised.rules.origins
        ]
        found = closures.summed_totals(self._binarised, chances, 1.0)[: len(grammar.symbols)]
        # On the very edge, Newton's method gets only half the digits.
        return np.where(found > 1 - 1e-6, 1.0, found)

    def codes(self, tokens: list[str]) -> Ints:
        """-1 for a word that can be nothing."""
        known, stand_ins = self.grammar.word_codes, self._open[1]

        def code(at: int, token: str) -> int:
            if token in known or not stand_ins:
                return known.get(token, -1)
            if (token := spelt(token, known)) in known or (
                not at and (token := token.lower() if token.lower() in known else token) in known
            ):
                return known[token]
            return next(
                (stand_ins[name] for name in shapes_of(token) if name in stand_ins),
                next(iter(stand_ins.values())),
            )

        return np.array([code(at, token) for at, token in enumerate(tokens)], np.intp)

    def log_prob(self, tokens: list[str]) -> float:
        return self.summing.inside(self.codes(tokens)).log_prob

    def parses(self, tokens: list[str], k: int) -> list[Tree]:
        chart, origins = self.maximising.inside(self.codes(tokens)), self._binarised.rules.origins
        trees: dict[str, Tree] = {}
        for count, (rules, log_prob) in enumerate(derivations(self.maximising, chart, k > 1), 1):
            own = origins[rules]
            tree = tree_of(self._open[0], own[own >= 0].tolist(), tokens)
            tree.log_prob = log_prob
            trees.setdefault(repr(tree) if k > 1 else "", tree)
            if len(trees) == k or count == k * _DERIVATIONS_A_TREE:
                break
        return list(trees.values())

    def span_posteriors(self, tokens: list[str]) -> pd.DataFrame:
        chart, n, size = (
            self.summing.inside(self.codes(tokens)),
            len(tokens),
            self._binarised.n_symbols,
        )
        parts = [pd.DataFrame({"start": [0], "end": [0], "label": [""], "probability": [0.0]})]
        if chart.log_prob > -math.inf:
            shares, labels = (
                self.summing.outside(chart, 1.0, self.summing.no_uses()),
                np.array(self.grammar.shown, object),
            )
            for first, row in enumerate(np.split(shares, size * np.arange(n, 0, -1).cumsum())[:n]):
                symbols, lengths = np.nonzero(own := row.reshape(size, -1)[: len(labels)])
                parts.append(
                    pd.DataFrame(
                        {
                            "start": first,
                            "end": first + 1 + lengths,
                            "label": labels[symbols],
                            "probability": own[symbols, lengths],
                        }
                    )
                )
        table = pd.concat(parts).groupby(["start", "end", "label"], as_index=False).sum()
        return table[table["label"] != ""].sort_values(
            "probability", ascending=False, kind="stable", ignore_index=True
        )
