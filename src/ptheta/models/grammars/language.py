"""A fitted grammar at work on lists of tokens."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.records import stored
from ptheta.data.documents.trees import Tree
from ptheta.data.scale import LOG_UNSEEN
from ptheta.models.grammars import closures
from ptheta.models.grammars.best import derivations
from ptheta.models.grammars.binarised import Binarised
from ptheta.models.grammars.chart import Parser
from ptheta.models.grammars.derivations import Drawer, dies_out, given_that_it_ends, tree_of
from ptheta.models.grammars.grammar import Grammar
from ptheta.models.grammars.sentences import spelt
from ptheta.models.grammars.word_shapes import is_shape, shapes_of

# Smoothing gives one tree many derivations, so more are listed than the trees that are wanted.
_DERIVATIONS_A_TREE = 200
_MOST_CHART_BYTES = 2**31
# Rules times spans, under which a sentence takes Python longer than its kernel.
_WORK_FOR_THREADS = 100_000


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
        if not self.open_symbols:
            return self.grammar, {}
        grammar, symbols = self.grammar, np.array(self.open_symbols, np.intp)
        names = [grammar.symbols[at] if is_shape(grammar.symbols[at]) else "" for at in symbols]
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
    def binarised(self) -> Binarised:
        return Binarised.of(self._open[0])

    @cached_property
    def summing(self) -> Parser:
        return Parser(self.binarised, self.binarised.chances(self._open[0]), is_best=False)

    @cached_property
    def maximising(self) -> Parser:
        return replace(self.summing, is_best=True)

    @cached_property
    def endings(self) -> Floats:
        """The probability that each symbol's derivation ends."""
        grammar = self.grammar.normalised(self.grammar.probabilities)
        if dies_out(grammar):
            return np.ones(len(grammar.symbols))
        chances = np.r_[grammar.probabilities, np.zeros(len(self.open_symbols)), 1.0][
            self.binarised.rules.origins
        ]
        found = closures.summed_totals(self.binarised, chances, 1.0)[: len(grammar.symbols)]
        # On the very edge, Newton's method gets only half the digits.
        return np.where(found > 1 - 1e-6, 1.0, found)

    @cached_property
    def drawer(self) -> Drawer:
        return Drawer(given_that_it_ends(self.grammar, self.endings))

    def check_lengths(self, sentences: list[list[str]], most: int) -> None:
        if (longest := max(map(len, sentences), default=0)) > most:
            at = next(at for at, own in enumerate(sentences) if len(own) > most)
            raise DataError(
                f"Sentence {at + 1} has {len(sentences[at]):,} words, and max_length is {most:,}. "
                "Split it, or raise that."
            )
        if (needed := self.summing.chart_bytes(longest)) > _MOST_CHART_BYTES:
            raise DataError(
                f"A sentence of {longest:,} words would take {needed / 2**30:.1f} GB with this "
                "grammar; the most is 2."
            )

    def is_worth_threads(self, sentences: list[list[str]]) -> bool:
        n_spans = sum(len(own) ** 2 for own in sentences) // 2
        return n_spans * len(self.binarised.pairs[1]) > _WORK_FOR_THREADS * len(sentences)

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
        chart, origins = self.maximising.inside(self.codes(tokens)), self.binarised.rules.origins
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
            self.binarised.n_symbols,
        )
        names, codes = self._label_codes
        found = [(np.empty(0, np.intp),) * 3 + (np.empty(0),)]
        if chart.log_prob > -math.inf:
            shares = self.summing.outside(chart, 1.0, self.summing.no_uses())
            for first, row in enumerate(np.split(shares, size * np.arange(n, 0, -1).cumsum())[:n]):
                by_label = (codes @ row.reshape(size, -1)).T
                lengths, labels = np.nonzero(by_label)
                found.append(
                    (0 * labels + first, first + 1 + lengths, labels, by_label[lengths, labels])
                )
        starts, ends, labels, chances = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(-chances, kind="stable")
        return pd.DataFrame(
            {
                "start": starts[order],
                "end": ends[order],
                "label": names[labels[order]],
                "probability": chances[order],
            }
        )

    @cached_property
    def _label_codes(self) -> tuple[Array, scipy.sparse.csr_array]:
        """The labels in order, and (labels, binarised symbols): which symbols show as each."""
        shown = np.array(self.grammar.shown, object)
        symbols = np.flatnonzero(shown != "")
        names, codes = np.unique(shown[symbols], return_inverse=True)
        shape = len(names), self.binarised.n_symbols
        return names, scipy.sparse.csr_array((np.ones(len(codes)), (codes, symbols)), shape)
