"""What derivations add up to before any word is read: empty ones, unary chains, and all."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph, linalg

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.models.grammars.binarised import BINARY, EMPTY, LEXICAL, UNARY, Binarised, Rules

_MOST_CHAINED = 6000
_NEWTON_STEPS = 200


def _rule_values(rules: Rules, chances: Floats, values: Floats, of_word: float) -> Floats:
    """Each rule's probability times the values of its parts."""
    first = np.where(rules.kinds >= UNARY, values[rules.firsts * (rules.kinds >= UNARY)], 1.0)
    second = np.where(rules.kinds == BINARY, values[rules.seconds], 1.0)
    return chances * first * second * np.where(rules.kinds == LEXICAL, of_word, 1.0)


def best_totals(grammar: Binarised, chances: Floats, of_word: float) -> Floats:
    """Each symbol's likeliest finite derivation; with `of_word` 0, its likeliest empty one."""
    values = np.zeros(grammar.n_symbols)
    while True:
        better = values.copy()
        np.maximum.at(
            better, grammar.rules.heads, _rule_values(grammar.rules, chances, values, of_word)
        )
        if (better == values).all():
            return values
        values = better


def jacobian(grammar: Binarised, chances: Floats, values: Floats) -> tuple[Ints, Ints, Floats]:
    """(head, part, weight) for each part of a rule, with the other part at its value."""
    rules, unary, binary = grammar.rules, grammar.span(UNARY), grammar.span(BINARY)
    lefts, rights = rules.firsts[binary], rules.seconds[binary]
    heads = np.r_[rules.heads[unary], rules.heads[binary], rules.heads[binary]]
    weights = np.r_[
        chances[unary], chances[binary] * values[rights], chances[binary] * values[lefts]
    ]
    return (
        heads[weights > 0],
        np.r_[rules.firsts[unary], lefts, rights][weights > 0],
        weights[weights > 0],
    )


def _less_jacobian(
    grammar: Binarised, chances: Floats, values: Floats, live: Bools
) -> scipy.sparse.csc_array:
    heads, parts, weights = jacobian(grammar, chances, values)
    kept, size = live[heads] & live[parts], grammar.n_symbols
    # A hair less, so that a grammar on the very edge of never ending can still be solved.
    return scipy.sparse.eye_array(size, format="csc") - scipy.sparse.csc_array(
        (weights[kept] * (1 - 1e-14), (heads[kept], parts[kept])), (size, size)
    )


def summed_totals(grammar: Binarised, chances: Floats, of_word: float) -> Floats:
    """The same for the sum over derivations, by Newton's method (Etessami and Yannakakis 2009)."""
    live, values = (
        best_totals(grammar, (chances > 0) * 1.0, of_word) > 0,
        np.zeros(grammar.n_symbols),
    )
    for _ in range(_NEWTON_STEPS * bool(live.any())):
        shortfall = (
            np.bincount(
                grammar.rules.heads,
                _rule_values(grammar.rules, chances, values, of_word),
                len(values),
            )
            - values
        )
        if not (shortfall > 4e-16 * values).any():
            break
        step = linalg.spsolve(_less_jacobian(grammar, chances, values, live), shortfall)
        values = np.minimum(values + np.maximum(step, 0.0) * live, 1.0)
    return values


def empty_counts(grammar: Binarised, chances: Floats, empty: Floats, pulls: Floats) -> Floats:
    """The expected uses of each rule inside empty derivations, from the pull on each symbol's."""
    through = linalg.spsolve(_less_jacobian(grammar, chances, empty, empty > 0).T.tocsc(), pulls)
    return through[grammar.rules.heads] * _rule_values(grammar.rules, chances, empty, 0.0)


class Closure(NamedTuple):
    """For each symbol, from `starts`, the symbols that can become it alone, itself among them."""

    empty: Floats
    starts: Ints
    ancestors: Ints
    weights: Floats

    @classmethod
    def of(cls, grammar: Binarised, chances: Floats, is_best: bool) -> "Closure":
        """Of the likeliest chain, or of the sum over all chains, cycles included."""
        size, rules = grammar.n_symbols, grammar.rules
        empty: Floats = np.zeros(size)
        if (rules.kinds == EMPTY).any():
            empty = (best_totals if is_best else summed_totals)(grammar, chances, 0.0)
        heads, parts, weights = jacobian(grammar, chances, empty)
        kept = _reads_words(grammar, chances)[parts]
        core, places = np.unique([heads[kept], parts[kept]], return_inverse=True)
        if len(core) > _MOST_CHAINED:
            raise DataError(
                f"At most {_MOST_CHAINED:,} symbols may be in unary or empty rules, not "
                f"{len(core):,}."
            )
        links = np.zeros((len(core), len(core)))
        (np.maximum if is_best else np.add).at(links, (places[1], places[0]), weights[kept])
        costs = scipy.sparse.csr_array(links)
        costs.data = np.maximum(-np.log(costs.data), 1e-300)
        chains = np.exp(-csgraph.dijkstra(costs)) if len(core) else links
        if not is_best and len(core):
            chains = np.linalg.solve(np.eye(len(core)) - links * (1 - 1e-15), np.eye(len(core))) * (
                chains > 0
            )
            if not (chains.diagonal() < 1e12).all() or chains.min() < -1e-9:
                raise DataError(
                    "A cycle of unary rules has probability 1 or more. Make them sum to 1."
                )
        below, above = np.nonzero(chains > 0)
        alone = np.setdiff1d(np.arange(size), core)
        entries = (
            np.r_[chains[below, above], np.ones(len(alone))],
            (np.r_[core[below], alone], np.r_[core[above], alone]),
        )
        table = scipy.sparse.csr_array(entries, (size, size))
        return cls(empty, table.indptr.astype(np.intp), table.indices.astype(np.intp), table.data)


def _reads_words(grammar: Binarised, chances: Floats) -> Bools:
    """Whether each symbol can become at least one word."""
    rules, is_used = grammar.rules, (chances > 0) * 1.0
    works = _rule_values(rules, is_used, best_totals(grammar, is_used, 1.0), 1.0) > 0
    reads = np.zeros(grammar.n_symbols, bool)
    while True:
        has_words = (rules.kinds == LEXICAL) | (rules.kinds >= UNARY) & reads[
            rules.firsts * (rules.kinds >= UNARY)
        ]
        found = np.zeros_like(reads)
        found[rules.heads[works & (has_words | (rules.kinds == BINARY) & reads[rules.seconds])]] = (
            True
        )
        if (found == reads).all():
            return reads
        reads = found
