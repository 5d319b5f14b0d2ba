"""Fitted topics, and what they make of documents."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError, SettingError
from ptheta.core.records import stored
from ptheta.core.threads import map_items, map_reduce
from ptheta.distributions.categorical import draw_from_tables
from ptheta.models.topics import kernels
from ptheta.models.topics.memory import singles, zero_rows

MOST_TOPICS = 2000
MOST_CELLS = 250_000_000

_MOST_SCORED_TOKENS = 10**7
_BLOCK_ENTRIES = 2**15
_PARTICLES = 512
_GOLDEN = 0.6180339887
_UNIFORMS = np.random.default_rng(0).random(4099)


def document_lengths(counts: Any) -> Floats:
    return counts @ np.ones(counts.shape[1], counts.dtype)


def document_blocks(bounds: Array, size: int) -> list[slice]:
    """Runs of documents with about so many entries, of which `bounds` is the running total."""
    cuts = bounds.searchsorted(np.arange(size, bounds[-1], size)).tolist()
    return [slice(*pair) for pair in pairwise(sorted({0, *cuts, len(bounds) - 1}))]


def check_size(n_words: int, n_topics: int) -> None:
    if n_topics > MOST_TOPICS:
        raise SettingError(f"There can be at most {MOST_TOPICS:,} topics, not {n_topics:,}.")
    if n_words * n_topics > MOST_CELLS:
        raise SettingError(
            f"{n_words:,} words by {n_topics:,} topics would not fit in memory; their product can "
            f"be at most {MOST_CELLS:,}. Raise min_df, or take fewer topics."
        )


def halves(counts: Any) -> tuple[Any, Any]:
    """Each document's tokens dealt out in turn, in the order of their words."""
    ends = np.cumsum(counts.data, dtype=float)
    ends -= np.repeat(np.r_[0, ends][counts.indptr[:-1]], np.diff(counts.indptr))
    first = np.clip(
        np.ceil(ends / 2 - 1e-6) - np.ceil((ends - counts.data) / 2 - 1e-6), 0, counts.data
    )
    one, other = (
        scipy.sparse.csr_array((part, counts.indices, counts.indptr), counts.shape)
        for part in (first, counts.data - first)
    )
    return one, other


@stored("topics")
@dataclass(frozen=True, eq=False)
class Topics:
    """`counts` is (words, topics). `alpha` is the prior of a document's topics, `eta` of words."""

    counts: Floats
    alpha: Floats
    eta: float

    @cached_property
    def sizes(self) -> Floats:
        return self.counts.sum(axis=0, dtype=float)

    @cached_property
    def probabilities(self) -> Floats:
        """(topics, words)"""
        smoothed = np.ascontiguousarray(self.counts.T, float) + self.eta
        return smoothed / smoothed.sum(axis=1, keepdims=True)

    def top_words(self, n: int, relevance: float = 1.0) -> Ints:
        """(topics, n), by probability over that in all the topics to the power 1 - relevance."""
        merits = chances = self.probabilities
        if relevance < 1:
            merits = chances / (self.sizes / self.sizes.sum() @ chances) ** (1 - relevance)
        count = min(n, len(self.counts))
        best = np.sort(np.argpartition(-merits, count - 1, axis=1)[:, :count], axis=1)
        order = np.argsort(-np.take_along_axis(merits, best, 1), axis=1, kind="stable")
        return np.take_along_axis(best, order, 1)

    @cached_property
    def _tables(self) -> tuple[Floats, Floats]:
        totals = (self.sizes + self.eta * len(self.counts)).astype(np.float32)
        return singles((self.counts + np.float32(self.eta)) / totals), singles(self.alpha)

    def _fold_in(
        self, counts: Any, rows: slice, rounds: int, tol: float, weights: Floats, by_word: Floats
    ) -> tuple[Floats, float]:
        topics, alpha = self._tables
        shares = zero_rows(rows.stop - rows.start, len(alpha))
        scores, work = np.empty(len(shares)), singles(alpha)
        bounds = counts.indptr[rows.start : rows.stop + 1]
        own = slice(bounds[0], bounds[-1])
        entries = (
            (bounds - bounds[0]).astype(np.intp),
            counts.indices[own].astype(np.int32),
            counts.data[own].astype(np.float32),
        )
        kernels.fold_in(
            *entries, topics, alpha, rounds, tol, weights, work, shares, by_word, scores
        )
        return shares, float(scores.sum())

    def shares(self, counts: Any, n_jobs: int | None) -> Floats:
        """(documents, topics)"""
        no_weights, no_words = np.empty(0, np.float32), np.empty((0, 0), np.float32)
        shares = np.empty((counts.shape[0], len(self.alpha)))

        def infer(rows: slice) -> None:
            own = shares[rows]
            own[:] = self._fold_in(counts, rows, 200, 2e-4, no_weights, no_words)[0][
                :, : own.shape[1]
            ]
            own /= own.sum(axis=1, keepdims=True)

        map_items(infer, document_blocks(counts.indptr, _BLOCK_ENTRIES // 4), n_jobs)
        return shares

    def expected_counts(
        self, counts: Any, weights: Floats, n_jobs: int | None
    ) -> tuple[Floats, float]:
        """These documents' counts (words, topics), and their weighted log likelihood."""

        def count(rows: slice) -> tuple[Floats, float]:
            by_word = zero_rows(*self.counts.shape)
            return by_word, self._fold_in(counts, rows, 12, 0.02, weights[rows], by_word)[1]

        blocks = document_blocks(counts.indptr, max(counts.nnz // 4 + 1, _BLOCK_ENTRIES))
        by_word, total = map_reduce(count, lambda a, b: (a[0] + b[0], a[1] + b[1]), blocks, n_jobs)
        return by_word[:, : len(self.alpha)], total

    def completion(self, counts: Any, n_jobs: int | None) -> tuple[Floats, Floats]:
        """The log probability of half of each document given the other half, and its tokens."""
        held_out, seen = halves(counts)
        shares, scores = singles(self.shares(seen, n_jobs)), np.empty(counts.shape[0])
        entries = held_out.indptr.astype(np.intp), held_out.indices.astype(np.int32), held_out.data
        kernels.log_chances(*entries, self._tables[0], shares, scores)
        return scores, held_out.sum(axis=1)

    def log_prob(self, counts: Any, n_jobs: int | None) -> Floats:
        """An estimate, for the tokens in any one order."""

        repeats = np.ceil(counts.data)
        starts = np.append(0, repeats.cumsum(dtype=float))[counts.indptr]
        if (lengths := np.diff(starts)).max(initial=0) > _MOST_SCORED_TOKENS:
            raise DataError(
                f"Document {lengths.argmax() + 1} has {lengths.max():,.0f} tokens, and at most "
                f"{_MOST_SCORED_TOKENS:,} can be scored. Split it, or use perplexity."
            )
        (topics, alpha), scores = self._tables, np.empty(counts.shape[0])

        def score(rows: slice) -> None:
            own = slice(counts.indptr[rows.start], counts.indptr[rows.stop])
            tokens = np.repeat(counts.indices[own], repeats[own].astype(np.intp)).astype(np.int32)
            bounds = (starts[rows.start : rows.stop + 1] - starts[rows.start]).astype(np.intp)
            owners = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            # An order that is scrambled, but the same for the same document.
            keys = owners + (np.arange(len(tokens)) - bounds[owners]) * _GOLDEN % 1
            particles = zero_rows(2 * _PARTICLES + 2, len(alpha)).reshape(2, -1, len(alpha))
            kernels.particle_scores(
                bounds, tokens[keys.argsort()], topics, alpha, _UNIFORMS, particles, scores[rows]
            )

        map_items(score, document_blocks(starts, _BLOCK_ENTRIES // 32), n_jobs)
        return scores

    def draw(self, shares: Floats, lengths: Ints, rng: np.random.Generator) -> Ints:
        """The words of all the documents, one after another."""
        topics = draw_from_tables(shares, np.repeat(np.arange(len(lengths)), lengths), rng)
        return draw_from_tables(self.probabilities, topics, rng)
