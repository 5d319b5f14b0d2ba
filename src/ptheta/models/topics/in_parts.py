"""Topics of documents that are in parts: a start from a sample, and then passes over all."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ptheta.core.arrays import Floats
from ptheta.data.documents.corpus import Corpus, column_sums
from ptheta.data.parts.parts import Parts, drawn_rows, joined, shares_of
from ptheta.distributions.bank import Statistics, add_statistics
from ptheta.fitting.em import Expectation, Threads
from ptheta.fitting.spread import Spread
from ptheta.models.topics.topics import Topics, document_lengths
from ptheta.models.topics.vocabulary import Vocabulary

MOST_ENTRIES = 2 * 10**6


class _Census(NamedTuple):
    """`blank` has the corpus's options, and `documents` counts those that hold each word."""

    blank: Corpus
    documents: pd.Series
    sizes: list[int]


def _census(corpus: Corpus) -> _Census:
    documents = pd.Series(column_sums(corpus.counts, None), pd.Index(corpus.vocabulary, object))
    return _Census(corpus[:0], documents, [len(corpus)])


def _merged(first: _Census, second: _Census) -> _Census:
    documents = first.documents.add(second.documents, fill_value=0)
    return _Census(
        (first if sum(first.sizes) else second).blank, documents, first.sizes + second.sizes
    )


def _some(counts: list[int], matrix: Any, number: int) -> Any:
    return matrix[drawn_rows(matrix.shape[0], counts[number], number)]


def sampled(parts: Parts) -> tuple[Vocabulary, Any, Parts | None]:
    """The words of the whole, a sample's counts, and those of all unless that is the sample."""
    found = parts.map(_census).reduce(_merged)
    words = Vocabulary.of(found.blank.standing_for(sum(found.sizes), found.documents))
    matrices = parts.map(words.counts).kept()
    n_wanted = int(sum(found.sizes) * MOST_ENTRIES / max(found.documents.sum(), 1)) + 1
    some = joined(matrices.map_numbered(partial(_some, shares_of(found.sizes, n_wanted))).listed())
    return words, some, matrices if n_wanted < sum(found.sizes) else None


@dataclass(frozen=True)
class Refolding:
    """EM's parameters, in which a pass folds every document into the topics of the last."""

    topics: Topics
    n_jobs: int | None

    def expect(self, chunk: tuple[Any, Floats]) -> Expectation:
        counts, total = self.topics.expected_counts(*chunk, self.n_jobs)
        return Expectation(total, (counts,))

    def merge(self, first: Statistics, second: Statistics) -> Statistics:
        return add_statistics(first, second)

    def maximise(self, statistics: Statistics) -> Self:
        return replace(
            self, topics=replace(self.topics, counts=np.ascontiguousarray(statistics[0]))
        )


def executor_of(counts: Any, weights: Floats | None = None) -> Threads | None:
    weights = np.ones(counts.shape[0]) if weights is None else weights
    n_tokens = float(weights @ document_lengths(counts))
    return Threads([(counts, weights.astype(np.float32))], n_tokens) if n_tokens else None


def spread_of(matrices: Parts) -> Spread:
    return Spread(matrices.map(executor_of))
