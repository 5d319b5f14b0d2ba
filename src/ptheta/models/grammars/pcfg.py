"""Probabilistic context-free grammars."""

import warnings
from collections.abc import Callable
from itertools import islice
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from ptheta.core import settings
from ptheta.core.arrays import Floats
from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, SettingError, UnsupportedError
from ptheta.core.settings import Seed
from ptheta.core.threads import map_items
from ptheta.data.parts.on_dask import is_in_parts, parts_of
from ptheta.fitting.em import Run
from ptheta.fitting.stepwise import Memory
from ptheta.models.contract import Abilities, Model
from ptheta.models.grammars import notation
from ptheta.models.grammars.derivations import tree_of
from ptheta.models.grammars.in_parts import standing_in
from ptheta.models.grammars.language import Language
from ptheta.models.grammars.learning import Learning
from ptheta.models.grammars.sentences import Given, refuse_bare_tokens
from ptheta.models.grammars.treebank import Reading
from ptheta.models.grammars.word_shapes import is_shape

Result = TypeVar("Result")

_MOST_PARSES = 100_000
_MOST_SAMPLES = 10**8
_RULES_SHOWN = 40


class PCFG(Model):
    """A grammar whose rules have probabilities: written down, read off trees, or learned.

    Args:
        grammar: in NLTK's notation: where inside-outside starts on plain sentences.
        n_symbols: those of the grammar that is learned from plain sentences if none is given.
        parents, siblings: for trees, how many of each a rule depends on; None is all siblings.
        smoothing: for trees, whether any sentence, with any words, gets a parse.
        function_tags: whether labels keep Penn's -SBJ, -TMP and the like.
            Under 200 trees "auto" is 0, None, False and True: plain relative frequencies. From
            there it is 1, 1, True and False.
        max_length: the most words of a sentence to parse. Time grows as its cube.
        checkpoint: a file to keep the state of EM in, and to resume from if it is there.
        tol: EM stops when a word's mean log likelihood gains less; 0 runs all of `max_iter`.

    >>> model = PCFG.from_string("S -> S S [0.4] | 'x' [0.6]")
    >>> model.parse([["x", "x"]]), np.exp(model.score_samples(["x x x"])).round(5).tolist()
    ([(S (S x) (S x))], [0.06912])
    """

    abilities = Abilities(
        summary="the phrase structure of sentences",
        data="sentences",
        columns="words",
        likelihood="exact",
        conditions=None,
        marginalises_gaps=False,
    )
    _fitted_mark = "language_"
    language_: Language
    gives_texts_: bool
    memory_: Memory | None

    def __init__(
        self,
        grammar: str | None = None,
        *,
        n_symbols: int = 10,
        parents: int | str = "auto",
        siblings: int | str | None = "auto",
        smoothing: bool | str = "auto",
        function_tags: bool | str = "auto",
        max_length: int = 200,
        max_iter: int = 500,
        tol: float = 1e-4,
        n_init: int = 4,
        random_state: Seed = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.grammar = grammar
        self.n_symbols = n_symbols
        self.parents = parents
        self.siblings = siblings
        self.smoothing = smoothing
        self.function_tags = function_tags
        self.max_length = max_length
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint

    @classmethod
    def from_string(cls, text: str, **arguments: Any) -> Self:
        """A model of a grammar in NLTK's notation, which `fit` on plain sentences goes on from."""
        model = cls(text, **arguments)
        model.language_, model.gives_texts_ = model._given_language(), False
        if (ending := model.termination_probability_) < 1:
            warnings.warn(
                "A derivation of this grammar may never end: it does with probability "
                f"{ending:.6g}. Scores sum to that, and samples are of those that end.",
                stacklevel=2,
            )
        return model

    def _given_language(self) -> Language:
        if not isinstance(self.grammar, str):
            raise SettingError(
                f"A grammar is text in NLTK's notation, not {type(self.grammar).__name__}."
            )
        return Language(*notation.parse_grammar(self.grammar))

    def to_string(self) -> str:
        """The grammar in NLTK's notation, with any annotation in the names of its symbols."""
        self._require_fitted()
        return notation.format_grammar(self.language_.grammar, self.language_.open_symbols)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from bracketed trees by counting, or from plain sentences by inside-outside."""
        if is_in_parts(X) and sample_weight is not None:
            raise SettingError("Sentences in parts take no weights.")
        X, whole = standing_in(parts_of(X)) if is_in_parts(X) else (X, None)
        given, weights = _training_data(X, sample_weight)
        if given.are_trees:
            trees = [tree for tree, weight in zip(given.items, weights, strict=True) if weight]
            grammar = Reading.of(self, weights.sum()).grammar(trees, weights[weights > 0])
            shapes = [at for at, name in enumerate(grammar.symbols) if is_shape(name)]
            self.language_, self.memory_ = Language(grammar, shapes), None
            run = Run[Any](None, converged=True)
        else:
            start = None if self.grammar is None else self._given_language()
            self.language_, run, self.memory_ = Learning.of(self).fit(
                start, given.tokens(None), weights, whole, self._journal
            )
        self.gives_texts_ = isinstance(given.items[0], str)
        self.converged_, self.n_iter_ = run.converged, len(run.history)
        self.log_likelihoods_ = list(run.history)
        run.warn_unless_converged(self, self.tol)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more plain sentences, by one step of EM. The first batch is a `fit`.

        A grammar that was learned from nothing takes new words.
        """
        if "memory_" not in vars(self):
            return self.fit(X, y, sample_weight)
        given, weights = _training_data(X, sample_weight)
        if not self.memory_ or given.are_trees:
            raise UnsupportedError("Trees are counted all at once. Give them all to fit.")
        grammar, self.memory_ = Learning.of(self).step(
            self.language_.grammar, self.memory_, given.tokens(None), weights, self.grammar is None
        )
        self.language_ = Language(grammar, self.language_.open_symbols)
        return self

    def _map(self, X: Any, work: Callable[[list[str]], Result]) -> tuple[list[Result], bool]:
        """The result for each sentence, and whether X was one alone."""
        self._require_fitted()
        language = self.language_
        given = Given.of(X, language.labels)
        sentences = given.tokens(language.grammar.word_codes if language.open_symbols else None)
        language.check_lengths(sentences, settings.check_count("max_length", self.max_length))
        # The first alone, so that the grammar's tables are made once and not by each thread.
        results = list(map(work, sentences[:1]))
        if language.is_worth_threads(sentences):
            return results + map_items(work, sentences[1:], self.n_jobs), given.is_single
        return results + list(map(work, sentences[1:])), given.is_single

    def score_samples(self, X: Any) -> Floats:
        """log p of each sentence, summed over its parses; minus infinity if it has none."""
        return np.array(self._map(X, lambda tokens: self.language_.log_prob(tokens))[0], float)

    def parse(self, X: Any, k: int | None = None) -> Any:
        """The likeliest tree of each sentence, or None; with `k`, a list of up to so many.

        A sentence is a list of tokens or a text. One text alone gives its result alone.
        """
        refuse_bare_tokens(X)
        count = settings.check_count("k", 1 if k is None else k)
        if count > _MOST_PARSES:
            raise SettingError(f"k can be at most {_MOST_PARSES:,}, not {count:,}.")
        found, is_single = self._map(X, lambda tokens: self.language_.parses(tokens, count))
        results = found if k else [next(iter(trees), None) for trees in found]
        return results[0] if is_single else results

    def span_posteriors(self, X: Any) -> Any:
        """For each sentence, a frame of the `probability` of each `label` from `start` to `end`.

        It is an expected count, which a cycle of unary rules can take past 1.
        """
        refuse_bare_tokens(X)
        found, is_single = self._map(X, lambda tokens: self.language_.span_posteriors(tokens))
        return found[0] if is_single else found

    def sample(
        self,
        n: int | None = None,
        *,
        given: Any = None,
        trees: bool = False,
        max_length: int | None = None,
        random_state: Seed = None,
    ) -> Any:
        """`n` sentences, or their trees. One longer than `max_length` is drawn again."""
        count = settings.check_count("n", 1 if n is None else n, least=0)
        if count > _MOST_SAMPLES:
            raise SettingError(f"{count:,} would not fit in memory. Use sample_in_parts.")
        if given:
            raise UnsupportedError("A PCFG takes no conditions but max_length.")
        if not self.termination_probability_:
            raise UnsupportedError(
                "No derivation of this grammar ever ends, so it has no sentences."
            )
        most = None if max_length is None else settings.check_count("max_length", max_length, 0)
        grammar, rng = self.language_.grammar, settings.generator(random_state)
        drawn = islice(self.language_.drawer.derivations(most, rng), count)
        if trees:
            return [tree_of(grammar, rules) for rules, _ in drawn]
        return [" ".join(words) if self.gives_texts_ else words for _, words in drawn]

    @property
    def termination_probability_(self) -> float:
        """That a derivation ends. Below 1, the grammar loses the rest to endless ones."""
        self._require_fitted()
        return float(self.language_.endings[0])

    @property
    def rules_(self) -> pd.DataFrame:
        """Each rule, in NLTK's notation, and its probability."""
        self._require_fitted()
        grammar = self.language_.grammar
        return pd.DataFrame(
            {"rule": notation.written_rules(grammar), "probability": grammar.probabilities}
        )

    @property
    def n_parameters_(self) -> int:
        self._require_fitted()
        return len(self.language_.grammar.heads) - len(self.language_.grammar.symbols)

    def _extent(self) -> str:
        grammar = self.language_.grammar
        n_rules, n_symbols, n_words = len(grammar.heads), len(grammar.symbols), len(grammar.words)
        return f"{n_rules:,} rules, {n_symbols:,} symbols, {n_words:,} words"

    def _records(self) -> list[dict[Any, Any]]:
        rules = self.rules_[:_RULES_SHOWN]
        return rules.assign(probability=rules["probability"].map("{:.4g}".format)).to_dict(
            "records"
        )


def _training_data(X: Any, sample_weight: Any) -> tuple[Given, Floats]:
    if not (given := Given.of(X, None)).items:
        raise DataError("There are no sentences or trees to learn from.")
    weights = settings.check_weights(sample_weight, len(given.items))
    return given, np.ones(len(given.items)) if weights is None else weights
