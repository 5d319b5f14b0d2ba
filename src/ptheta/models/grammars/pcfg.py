"""Probabilistic context-free grammars."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from ptheta.core import settings
from ptheta.core.arrays import Floats
from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, SettingError, UnsupportedError, listed
from ptheta.core.progress import task
from ptheta.core.settings import Seed
from ptheta.core.threads import map_items
from ptheta.data.documents.trees import Tree
from ptheta.data.parts.on_dask import is_in_parts, parts_of
from ptheta.fitting import stepwise
from ptheta.fitting.em import Run, race, run_em
from ptheta.fitting.stepwise import Memory
from ptheta.models.contract import Abilities, Model
from ptheta.models.grammars import inside_outside, notation
from ptheta.models.grammars.binarised import Binarised
from ptheta.models.grammars.derivations import Drawer, given_that_it_ends, tree_of
from ptheta.models.grammars.grammar import Grammar
from ptheta.models.grammars.in_parts import WholeSentences, standing_in
from ptheta.models.grammars.inside_outside import InsideOutside, UnparsableError
from ptheta.models.grammars.language import Language
from ptheta.models.grammars.sentences import Given
from ptheta.models.grammars.treebank import Reading
from ptheta.models.grammars.word_shapes import PREFIX

Result = TypeVar("Result")

_TREES_TO_REFINE = 200
_MOST_CHART_BYTES = 2**31
_MOST_SYMBOLS = 64
_MOST_DRAWN_RULES = 10**7
_DRAWS_FOR_ONE = 10_000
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
        given = Given.of(X, None)
        if not given.items:
            raise DataError("There are no sentences or trees to learn from.")
        weights = settings.check_weights(sample_weight, len(given.items))
        weights = np.ones(len(given.items)) if weights is None else weights
        are_trees = {isinstance(own, Tree) for own in given.items}
        if len(are_trees) > 1:
            raise DataError("Give trees or sentences, not some of each.")
        if True in are_trees:
            trees = [tree for tree, weight in zip(given.items, weights, strict=True) if weight]
            grammar = self._reading(weights.sum()).grammar(trees, weights[weights > 0])
            shapes = [
                at for at, name in enumerate(grammar.symbols) if name.startswith(f"{PREFIX}<")
            ]
            self.language_, run = Language(grammar, shapes), Run[Any](None, converged=True)
            self.memory_ = None
        else:
            self.language_, run = self._inside_outside(given.tokens(None), weights, whole)
        self.gives_texts_ = isinstance(given.items[0], str)
        self.converged_, self.n_iter_, self.log_likelihoods_ = (
            run.converged,
            len(run.history),
            list(run.history),
        )
        run.warn_unless_converged(self, self.tol)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more plain sentences, by one step of EM. The first batch is a `fit`.

        A grammar that was learned from nothing takes new words.
        """
        if "memory_" not in vars(self):
            return self.fit(X, y, sample_weight)
        given, memory, grammar = Given.of(X, None), self.memory_, self.language_.grammar
        if not memory or any(isinstance(own, Tree) for own in given.items):
            raise UnsupportedError("Trees are counted all at once. Give them all to fit.")
        if not (sentences := given.tokens(None)):
            raise DataError("There are no sentences to learn from.")
        weights = settings.check_weights(sample_weight, len(sentences))
        new = sorted({word for own in sentences for word in own} - set(grammar.words))
        grammar = (
            inside_outside.with_words(grammar, new) if new and self.grammar is None else grammar
        )
        counts = np.pad(memory.statistics[0], (0, len(grammar.heads) - len(memory.statistics[0])))
        self._check_lengths(sentences, language := Language(grammar, []))
        executor = inside_outside.executor_of(
            list(map(language.codes, sentences)),
            np.ones(len(sentences)) if weights is None else weights,
            self.n_jobs,
        )
        with _parsing(sentences, grammar):
            start = InsideOutside(grammar, Binarised.of(grammar))
            run, self.memory_ = stepwise.step(
                start, Memory((counts,), memory.weight), executor, stepwise.FORGETFUL
            )
        self.language_ = Language(run.parameters.grammar, self.language_.open_symbols)
        return self

    def _reading(self, n_trees: float) -> Reading:
        refines, siblings = n_trees >= _TREES_TO_REFINE, self.siblings
        if siblings is not None:
            siblings = (
                (1 if refines else None)
                if siblings == "auto"
                else settings.check_count("siblings", siblings, 0)
            )
        return Reading(
            int(refines)
            if self.parents == "auto"
            else settings.check_count("parents", self.parents, 0),
            siblings,
            bool(refines)
            if self.smoothing == "auto"
            else settings.check_switch("smoothing", self.smoothing),
            not refines
            if self.function_tags == "auto"
            else settings.check_switch("function_tags", self.function_tags),
        )

    def _inside_outside(
        self, sentences: list[list[str]], weights: Floats, whole: WholeSentences | None
    ) -> tuple[Language, Run[Any]]:
        max_iter, tol = (
            settings.check_count("max_iter", self.max_iter, 0),
            settings.check_amount("tol", self.tol),
        )
        seen = Counter(
            word for own, weight in zip(sentences, weights, strict=True) if weight for word in own
        )
        seen, has_empty = (whole.seen, whole.has_empty) if whole else (seen, not all(sentences))
        if self.grammar is not None:
            given = self._given_language()
            grammar, open_symbols = given.grammar, given.open_symbols
        elif not seen or settings.check_count("n_symbols", self.n_symbols) > _MOST_SYMBOLS:
            raise DataError(
                f"Learning a grammar takes some words, and at most {_MOST_SYMBOLS} symbols."
            )
        else:
            grammar = inside_outside.blank_grammar(self.n_symbols, sorted(seen), has_empty)
            open_symbols = list(range(1, len(grammar.symbols)))
        language, binarised = Language(grammar, []), Binarised.of(grammar)
        self._check_lengths(sentences, language)
        if whole and whole.longest > self.max_length:
            raise DataError(
                f"A sentence has {whole.longest:,} words. Split it, or raise max_length."
            )
        codes = [language.codes(own) for own in sentences]
        some = inside_outside.executor_of(codes, weights, self.n_jobs)
        every = whole.spread(language, self.n_jobs) if whole else some
        journal, run = (
            self._journal([*codes, weights], seen.total()),
            Run(InsideOutside(grammar, binarised)),
        )
        with _parsing(sentences, grammar):
            if journal.run:
                run = replace(
                    journal.run, parameters=InsideOutside(journal.run.parameters, binarised)
                )
            elif self.grammar is None:
                rng = settings.generator(self.random_state)
                frequencies = np.array([seen[word] for word in grammar.words]) / seen.total()
                starts = [
                    InsideOutside(inside_outside.randomised(grammar, frequencies, rng), binarised)
                    for _ in range(settings.check_count("n_init", self.n_init))
                ]
                best = race(starts, some, max_iter, tol).parameters.grammar
                # EM never revives a zero, and the sample lacks some words.
                if whole:
                    best = best.normalised(
                        best.probabilities + 1e-3 * starts[0].grammar.probabilities
                    )
                run = Run(InsideOutside(best, binarised))
        with (
            _parsing(None if whole else sentences, grammar),
            task("Fitting", None if tol else max_iter) as advance,
        ):
            run = run_em(
                run, every, max_iter, tol, advance, journal.keeper(lambda own: own.grammar)
            )
        self.memory_ = stepwise.remembered(run, every.total_weight)
        return Language(run.parameters.grammar, open_symbols), run

    def _check_lengths(self, sentences: list[list[str]], language: Language) -> None:
        most = settings.check_count("max_length", self.max_length)
        for number, own in enumerate(sentences, 1):
            if len(own) > most:
                raise DataError(
                    f"Sentence {number} has {len(own):,} words, and max_length is {most:,}. Split "
                    "it, or raise that."
                )
        longest = max(map(len, sentences), default=0)
        if (needed := language.summing.chart_bytes(longest)) > _MOST_CHART_BYTES:
            raise DataError(
                f"A sentence of {longest:,} words would take {needed / 2**30:.1f} GB with this "
                "grammar; the most is 2."
            )

    def _map(self, X: Any, work: Callable[[list[str]], Result]) -> tuple[list[Result], bool]:
        """The result for each sentence, and whether X was one alone."""
        self._require_fitted()
        language = self.language_
        given = Given.of(X, language.labels)
        sentences = given.tokens(language.grammar.word_codes if language.open_symbols else None)
        self._check_lengths(sentences, language)
        # The first alone, so that the grammar's tables are made once and not by each thread.
        results = [*map(work, sentences[:1]), *map_items(work, sentences[1:], self.n_jobs)]
        return results, given.is_single

    def score_samples(self, X: Any) -> Floats:
        """log p of each sentence, summed over its parses; minus infinity if it has none."""
        return np.array(self._map(X, lambda tokens: self.language_.log_prob(tokens))[0], float)

    def parse(self, X: Any, k: int | None = None) -> Any:
        """The likeliest tree of each sentence, or None; with `k`, a list of up to so many.

        A sentence is a list of tokens or a text. One text alone gives its result alone.
        """
        count = settings.check_count("k", 1 if k is None else k)
        found, is_single = self._map(X, lambda tokens: self.language_.parses(tokens, count))
        results = found if k else [next(iter(trees), None) for trees in found]
        return results[0] if is_single else results

    def span_posteriors(self, X: Any) -> Any:
        """For each sentence, a frame of the `probability` of each `label` from `start` to `end`.

        It is an expected count, which a cycle of unary rules can take past 1.
        """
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
        if given:
            raise UnsupportedError("A PCFG takes no conditions but max_length.")
        if not self.termination_probability_:
            raise UnsupportedError(
                "No derivation of this grammar ever ends, so it has no sentences."
            )
        most = (
            _MOST_DRAWN_RULES
            if max_length is None
            else settings.check_count("max_length", max_length, 0)
        )
        grammar = given_that_it_ends(self.language_.grammar, self.language_.endings)
        drawer, results = Drawer(grammar, settings.generator(random_state)), []
        for _ in range(count):
            tries = (
                drawer.draw(most, _MOST_DRAWN_RULES)
                for _ in range(_DRAWS_FOR_ONE if max_length is not None else 10)
            )
            if not (drawn := next(filter(None, tries), None)):
                raise DataError(f"Hardly any sentence of this grammar has at most {most:,} words.")
            results.append(
                tree_of(grammar, drawn[0])
                if trees
                else " ".join(drawn[1])
                if self.gives_texts_
                else drawn[1]
            )
        return results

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


@contextmanager
def _parsing(sentences: list[list[str]] | None, grammar: Grammar) -> Iterator[None]:
    """Names the sentence that training cannot parse."""
    try:
        yield
    except UnparsableError as error:
        if sentences is None:
            raise DataError("The grammar cannot parse a sentence. Score them to find it.") from None
        at = error.args[0]
        unknown = [word for word in sentences[at] if word not in grammar.word_codes]
        cause = (
            f"it has no word {listed(unknown)}" if unknown else "no derivation gives those words"
        )
        raise DataError(f"The grammar cannot parse sentence {at + 1}: {cause}.") from None
