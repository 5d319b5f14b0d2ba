"""Fitted topics, and what they make of documents."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from ptheta.core.arrays import Floats, Ints
from ptheta.core.lanes import padded
from ptheta.core.records import stored
from ptheta.core.threads import map_items, map_reduce
from ptheta.distributions.categorical import draw_from_tables
from ptheta.models.topics import kernels

_BLOCK_ENTRIES = 2**15
_PARTICLES = 512
_UNIFORMS = np.random.default_rng(0).random(4099)


def singles(matrix: Floats) -> Floats:
    """Its rows padded, for the kernels."""
    result = np.zeros((*matrix.shape[:-1], padded(matrix.shape[-1])), np.float32)
    result[..., : matrix.shape[-1]] = matrix
    return result


def document_lengths(counts: Any) -> Floats:
    return counts @ np.ones(counts.shape[1], counts.dtype)


def document_blocks(counts: Any, size: int) -> list[slice]:
    """Runs of documents with about so many entries."""
    edges = np.unique(
        np.r_[0, counts.indptr.searchsorted(range(size, counts.nnz, size)), counts.shape[0]]
    )
    return [slice(int(first), int(end)) for first, end in pairwise(edges)]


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

    @cached_property
    def _tables(self) -> tuple[Floats, Floats]:
        totals = (self.sizes + self.eta * len(self.counts)).astype(np.float32)
        return singles((self.counts + np.float32(self.eta)) / totals), singles(self.alpha)

    def _fold_in(
        self, counts: Any, rows: slice, rounds: int, tol: float, weights: Floats, by_word: Floats
    ) -> tuple[Floats, float]:
        topics, alpha = self._tables
        shares, scores = (
            np.empty((rows.stop - rows.start, len(alpha)), np.float32),
            np.empty(rows.stop - rows.start),
        )
        bounds = counts.indptr[rows.start : rows.stop + 1]
        own = slice(bounds[0], bounds[-1])
        entries = (
            (bounds - bounds[0]).astype(np.intp),
            counts.indices[own].astype(np.int32),
            counts.data[own].astype(np.float32),
        )
        kernels.fold_in(
            *entries,
            topics,
            alpha,
            rounds,
            tol,
            weights,
            np.empty_like(alpha),
            shares,
            by_word,
            scores,
        )
        return shares, float(scores.sum())

    def shares(self, counts: Any, n_jobs: int | None) -> Floats:
        """(documents, topics)"""
        nothing, k = np.empty((0, 0), np.float32), len(self.alpha)

        def infer(rows: slice) -> Floats:
            return self._fold_in(counts, rows, 200, 2e-4, np.empty(0, np.float32), nothing)[0][
                :, :k
            ]

        shares = np.concatenate(
            [
                np.empty((0, k)),
                *map_items(infer, document_blocks(counts, _BLOCK_ENTRIES // 4), n_jobs),
            ]
        )
        return shares / shares.sum(axis=1, keepdims=True)

    def expected_counts(
        self, counts: Any, weights: Floats, n_jobs: int | None
    ) -> tuple[Floats, float]:
        """These documents' counts (words, topics), and their weighted log likelihood."""

        def count(rows: slice) -> tuple[Floats, float]:
            by_word = np.zeros_like(self._tables[0])
            return by_word, self._fold_in(counts, rows, 12, 0.02, weights[rows], by_word)[1]

        blocks = document_blocks(counts, max(counts.nnz // 4 + 1, _BLOCK_ENTRIES))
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

        def score(rows: slice) -> Floats:
            own = counts[rows]
            repeats = np.ceil(own.data).astype(np.intp)
            bounds, tokens = np.r_[0, repeats.cumsum()][own.indptr], np.repeat(own.indices, repeats)
            owners = np.repeat(np.arange(own.shape[0]), np.diff(bounds))
            # An order that is scrambled, but the same for the same document.
            tokens = tokens[
                np.argsort(owners + (np.arange(len(tokens)) - bounds[owners]) * kernels.GOLDEN % 1)
            ]
            topics, alpha = self._tables
            particles, scores = (
                np.empty((2, _PARTICLES, len(alpha)), np.float32),
                np.empty(own.shape[0]),
            )
            kernels.particle_scores(
                bounds,
                tokens.astype(np.int32),
                topics,
                alpha,
                _UNIFORMS,
                particles,
                np.empty(_PARTICLES),
                scores,
            )
            return scores

        return np.concatenate(
            [np.empty(0), *map_items(score, document_blocks(counts, _BLOCK_ENTRIES // 8), n_jobs)]
        )

    def draw(self, shares: Floats, lengths: Ints, rng: np.random.Generator) -> Ints:
        """The words of all the documents, one after another."""
        topics = draw_from_tables(shares, np.repeat(np.arange(len(lengths)), lengths), rng)
        return draw_from_tables(self.probabilities, topics, rng)
