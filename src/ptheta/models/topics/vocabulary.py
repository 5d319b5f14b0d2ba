"""The words that a topic model knows, and how it reads and writes documents."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import scipy.sparse

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.records import stored
from ptheta.data.documents.corpus import Corpus, renumbered
from ptheta.data.documents.counting import Tokenizer
from ptheta.data.sequences.sequences import bounds_of
from ptheta.data.storage import Name

_IGNORED, _UNKNOWN = -1, -2


@stored("vocabulary")
@dataclass(frozen=True, eq=False)
class Vocabulary:
    """`kind` is that of the training corpus. `ignored` words do not count as unknown."""

    words: list[str]
    ignored: list[str]
    kind: str
    is_named: bool
    has_own_tokenizer: bool
    min_df: float

    @classmethod
    def of(cls, corpus: Corpus) -> "Vocabulary":
        blank = cls(
            [],
            sorted(corpus.stop_words),
            corpus.kind,
            corpus.is_named,
            corpus.has_own_tokenizer,
            corpus.min_df,
        )
        return blank.extended(corpus)

    def extended(self, corpus: Corpus) -> "Vocabulary":
        """With the new words of a corpus that are neither too rare in it nor too common."""
        (is_rare, is_common), known = corpus.rare_and_common(self.min_df), self._places
        new = [word for word in corpus.vocabulary[~(is_rare | is_common)] if word not in known]
        common = [word for word in corpus.vocabulary[is_common] if word not in known]
        if not (new or common):
            return self
        return replace(self, words=self.words + new, ignored=self.ignored + common)

    @cached_property
    def array(self) -> Array:
        return np.array(self.words, object)

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict.fromkeys(self.ignored, _IGNORED) | {w: at for at, w in enumerate(self.words)}

    def _places_of(self, corpus: Corpus) -> Ints:
        found = map(self._places.get, corpus.vocabulary.tolist(), repeat(_UNKNOWN))
        return np.fromiter(found, np.int32, corpus.shape[1])

    def corpus(self, data: Any, tokenizer: Tokenizer | None, text: Name = None) -> Corpus:
        """Bare data is read as the training data was."""
        if self.kind == "tokens":
            tokenizer = tokenizer or str.split
        corpus = Corpus(data, text, tokenizer=tokenizer, stop_words=None)
        lacks_tokenizer = self.has_own_tokenizer and not corpus.has_own_tokenizer
        if lacks_tokenizer and corpus.kind == "texts" and len(corpus):
            raise DataError(
                "This model was fitted with its own tokenizer, which a file cannot hold. Give "
                "Corpus(texts, tokenizer=...) or token lists."
            )
        if corpus.is_named and not self.is_named and len(corpus.vocabulary):
            raise DataError("This model knows its words only by number. Give a matrix of counts.")
        if not corpus.is_named and corpus.shape[1] != len(self.words):
            raise DataError(
                f"X has {corpus.shape[1]:,} features, but LDA is expecting {len(self.words):,}. "
                "Give a column for each word of vocabulary_, or Corpus(X, vocabulary=...)."
            )
        return corpus

    def counts(self, corpus: Corpus) -> Any:
        if not corpus.is_named:
            return corpus.counts
        return renumbered(corpus.counts, self._places_of(corpus), len(self.words))

    def n_unknown(self, corpus: Corpus) -> Floats:
        """The tokens of each document that are neither known nor ignored."""
        if not corpus.is_named:
            return np.zeros(len(corpus))
        return corpus.counts @ (self._places_of(corpus) == _UNKNOWN).astype(float)

    def documents(self, tokens: Ints, lengths: Ints) -> Any:
        """In the form of the training data."""
        if self.kind in ("sparse", "dense"):
            entries = (
                np.ones(len(tokens), np.int64),
                (np.repeat(np.arange(len(lengths)), lengths), tokens),
            )
            matrix = scipy.sparse.csr_array(entries, (len(lengths), len(self.words)))
            return matrix if self.kind == "sparse" else matrix.toarray()
        words = self.array[tokens].tolist()
        lists = [words[start:end] for start, end in pairwise(bounds_of(lengths).tolist())]
        return lists if self.kind == "tokens" else [" ".join(own) for own in lists]
