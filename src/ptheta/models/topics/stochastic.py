"""Stochastic collapsed variational inference (Foulds et al. 2013), which keeps only the topics."""

from dataclasses import replace
from typing import Any

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.fitting.em import Expectation
from ptheta.models.topics.topics import Topics, document_lengths

# A step is this power of its batch's share of the tokens seen, so early mistakes fade.
_FORGETTING = 0.6
_ENTRIES_A_WORD = 8
_LEAST_ENTRIES = 20_000


def stepped(
    topics: Topics, counts: Any, weights: Floats, n_seen: float, n_all: float, n_jobs: int | None
) -> tuple[Topics, float]:
    """The topics after a batch, scaled to `n_all` tokens, and the batch's log likelihood.

    `n_seen` tokens came before it.
    """
    expected, total = topics.expected_counts(counts, weights.astype(np.float32), n_jobs)
    if not (size := float(weights @ document_lengths(counts))):
        return topics, 0.0
    step = (size / (n_seen + size)) ** _FORGETTING
    kept, added = (1 - step) * n_all / topics.sizes.sum(), step * n_all / size
    return replace(
        topics, counts=topics.counts * np.float32(kept) + expected * np.float32(added)
    ), total


def grown(topics: Topics, counts: Any, weights: Floats, n_jobs: int | None) -> Topics:
    """After documents that were not seen before, whose later words may be new."""
    if n_new := counts.shape[1] - len(topics.counts):
        topics = replace(topics, counts=np.pad(topics.counts, ((0, n_new), (0, 0))))
    n_seen = float(topics.sizes.sum())
    n_all = n_seen + float(weights @ document_lengths(counts))
    return stepped(topics, counts, weights, n_seen, n_all, n_jobs)[0]


class Stochastic:
    """The executor of EM's loop, in which a pass takes all the documents in random batches."""

    def __init__(
        self,
        topics: Topics,
        counts: Any,
        weights: Floats,
        n_tokens: float,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        self.topics, self._counts, self._weights = topics, counts, weights
        self.total_weight, self._n_seen = n_tokens, float(topics.sizes.sum())
        self._rng, self._n_jobs = rng, n_jobs

    def expect(self, parameters: Any) -> Expectation:
        (n_documents, n_words), total = self._counts.shape, 0.0
        n_batches = 1 + self._counts.nnz // max(_ENTRIES_A_WORD * n_words, _LEAST_ENTRIES)
        for rows in np.array_split(self._rng.permutation(n_documents), min(n_batches, n_documents)):
            batch, weights = self._counts[np.sort(rows)], self._weights[np.sort(rows)]
            n_seen = self._n_seen + float(weights @ document_lengths(batch))
            self.topics, own = stepped(
                self.topics,
                batch,
                weights,
                self._n_seen,
                min(n_seen, self.total_weight),
                self._n_jobs,
            )
            self._n_seen, total = n_seen, total + own
        return Expectation(total / self.total_weight, (1.0, 0.0))
