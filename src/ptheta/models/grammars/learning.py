"""Learning from plain sentences: where inside-outside starts, its whole run, and one more step."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptheta.core import settings
from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, SettingError, listed
from ptheta.core.progress import task
from ptheta.core.settings import Seed
from ptheta.fitting import stepwise
from ptheta.fitting.em import Executor, Run, race, run_em
from ptheta.fitting.journal import Journal
from ptheta.fitting.stepwise import Memory
from ptheta.models.grammars import inside_outside
from ptheta.models.grammars.binarised import Binarised
from ptheta.models.grammars.grammar import Grammar, check_rule_count
from ptheta.models.grammars.in_parts import WholeSentences
from ptheta.models.grammars.inside_outside import InsideOutside, UnparsableError, executor_of
from ptheta.models.grammars.language import Language

_MOST_SYMBOLS = 64


@dataclass(frozen=True)
class Learning:
    """The arguments of `PCFG` that inside-outside takes."""

    n_symbols: int
    max_length: int
    max_iter: int
    tol: float
    n_init: int
    random_state: Seed
    n_jobs: int | None

    @classmethod
    def of(cls, model: Any) -> "Learning":
        return cls(
            settings.check_count("n_symbols", model.n_symbols),
            settings.check_count("max_length", model.max_length),
            settings.check_count("max_iter", model.max_iter, 0),
            settings.check_amount("tol", model.tol),
            settings.check_count("n_init", model.n_init),
            model.random_state,
            model.n_jobs,
        )

    def fit(
        self,
        given: Language | None,
        sentences: list[list[str]],
        weights: Floats,
        whole: WholeSentences | None,
        journal_of: Callable[..., Journal],
    ) -> tuple[Language, Run[Any], Memory | None]:
        """From the `given` grammar or from nothing. With `whole`, the sentences are a sample."""
        seen = Counter(
            word for own, weight in zip(sentences, weights, strict=True) if weight for word in own
        )
        seen, has_empty = (whole.seen, whole.has_empty) if whole else (seen, not all(sentences))
        start = given or self._blank(sorted(seen), has_empty)
        grammar, language = start.grammar, Language(start.grammar, [])
        language.check_lengths(sentences, self.max_length)
        if whole and whole.longest > self.max_length:
            raise DataError(
                f"A sentence has {whole.longest:,} words. Split it, or raise max_length."
            )
        codes = list(map(language.codes, sentences))
        some = executor_of(codes, weights, self.n_jobs)
        every = whole.spread(language, self.n_jobs) if whole else some
        journal, binarised = journal_of([*codes, weights], seen.total()), language.binarised
        if journal.run:
            run = replace(journal.run, parameters=InsideOutside(journal.run.parameters, binarised))
        else:
            with _parsing(sentences, grammar):
                first = grammar if given else self._raced(grammar, binarised, seen, some, whole)
            run = Run(InsideOutside(first, binarised))
        keep = journal.keeper(lambda own: own.grammar)
        with (
            _parsing(None if whole else sentences, grammar),
            task("Fitting", None if self.tol else self.max_iter) as advance,
        ):
            run = run_em(run, every, self.max_iter, self.tol, advance, keep)
        memory = stepwise.remembered(run, every.total_weight)
        return Language(run.parameters.grammar, start.open_symbols), run, memory

    def _blank(self, words: list[str], has_empty: bool) -> Language:
        if self.n_symbols > _MOST_SYMBOLS:
            raise SettingError(f"A learned grammar has at most {_MOST_SYMBOLS} symbols.")
        if not words:
            raise DataError("Learning a grammar takes some words.")
        check_rule_count(self.n_symbols * (self.n_symbols**2 + len(words)))
        grammar = inside_outside.blank_grammar(self.n_symbols, words, has_empty)
        return Language(grammar, list(range(1, len(grammar.symbols))))

    def _raced(
        self,
        blank: Grammar,
        binarised: Binarised,
        seen: Counter[str],
        executor: Executor,
        whole: WholeSentences | None,
    ) -> Grammar:
        rng = settings.generator(self.random_state)
        frequencies = np.array([seen[word] for word in blank.words]) / seen.total()
        starts = [
            InsideOutside(inside_outside.randomised(blank, frequencies, rng), binarised)
            for _ in range(self.n_init)
        ]
        best = race(starts, executor, self.max_iter, self.tol).parameters.grammar
        if not whole:
            return best
        # EM never revives a zero, and the sample lacks some words.
        return best.normalised(best.probabilities + 1e-3 * starts[0].grammar.probabilities)

    def step(
        self,
        grammar: Grammar,
        memory: Memory,
        sentences: list[list[str]],
        weights: Floats,
        takes_words: bool,
    ) -> tuple[Grammar, Memory | None]:
        new = {word for own in sentences for word in own}.difference(grammar.word_codes)
        if new and takes_words:
            grammar = inside_outside.with_words(grammar, sorted(new))
        counts = np.pad(memory.statistics[0], (0, len(grammar.heads) - len(memory.statistics[0])))
        language = Language(grammar, [])
        language.check_lengths(sentences, self.max_length)
        executor = executor_of(list(map(language.codes, sentences)), weights, self.n_jobs)
        start, before = InsideOutside(grammar, language.binarised), Memory((counts,), memory.weight)
        with _parsing(sentences, grammar):
            run, after = stepwise.step(start, before, executor, stepwise.FORGETFUL)
        return run.parameters.grammar, after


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
