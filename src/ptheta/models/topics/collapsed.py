"""Batch collapsed variational inference, which keeps the topic shares of every entry.

Documents and words are each cut into parts. Blocks that share neither run at once and in place, so
no count is copied, and the number of threads changes nothing.
"""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.lanes import padded
from ptheta.core.threads import map_items
from ptheta.data.documents.corpus import column_sums
from ptheta.distributions.bank import Statistics
from ptheta.fitting.em import Expectation
from ptheta.models.topics import kernels
from ptheta.models.topics.memory import singles, zero_rows
from ptheta.models.topics.topics import Topics, document_blocks, document_lengths

_SWEEPS_BEFORE_LEARNING = 10
USUAL_ETA = 0.05
_LEAST_PRIOR = 1e-4
_MOST_PRIOR = 10.0
_DRAWN_ROWS = 1024
_ALIKE = 0.65
_EMPTY = 0.1
# Over-relaxation: sweeps creep the same way many times over, so each goes this much farther.
_STRIDE = 1.8
_SLOWING = 0.8
# The random start makes the likelihood swing for so many sweeps. Later, that means overshooting.
_RESTLESS_SWEEPS = 12


def usual_alpha(k: int) -> float:
    return min(0.1, 5 / k)


def batch_bytes(n_entries: int, n_topics: int) -> int:
    return 4 * n_entries * (padded(n_topics) + 8)


@dataclass(frozen=True)
class Priors:
    """Each step makes the left-out tokens more probable (Minka 2000)."""

    alpha: Floats
    eta: float
    learns_alpha: bool
    learns_eta: bool
    n_steps: int = 0

    def maximise(self, statistics: Statistics) -> Self:
        alpha, eta = statistics
        priors = replace(self, n_steps=self.n_steps + 1)
        if self.n_steps < _SWEEPS_BEFORE_LEARNING or not eta:
            return priors
        alpha = np.clip(alpha, _LEAST_PRIOR, _MOST_PRIOR)
        eta = float(np.clip(eta, _LEAST_PRIOR, _MOST_PRIOR))
        return replace(
            priors,
            alpha=alpha if self.learns_alpha else self.alpha,
            eta=eta if self.learns_eta else self.eta,
        )


class _Block(NamedTuple):
    bounds: Ints
    first: int
    words: Ints
    counts: Floats
    shares: Floats


class Collapsed:
    """The executor of EM's loop, in which a pass is a sweep and the parameters are the priors."""

    total_weight = 1.0
    _last: float | None

    def __init__(
        self, counts: Any, weights: Floats, k: int, rng: np.random.Generator, n_jobs: int | None
    ) -> None:
        self._k, self._n_jobs, self._weights = k, n_jobs, weights.astype(np.float32)
        self._lengths = document_lengths(counts).astype(np.float32)
        self._by_document = zero_rows(counts.shape[0], k)
        self._by_word = zero_rows(counts.shape[1], k)
        # Where a topic has only a document or two, nothing else can vouch for their words.
        self._doubt = np.float32(np.interp(weights.sum() / k, (2, 10), (0, 1)))
        work = counts.nnz * (padded(k) + 16)
        n_parts = 1 if work < 2**21 else 2 if work < 2**25 else 4 if work < 2**27 else 8
        parts = document_blocks(counts.indptr, counts.nnz // n_parts + 1)
        n = len(parts)
        # Words are dealt out back and forth by frequency, so that their parts are equally large.
        ranks = np.argsort(np.argsort(-column_sums(counts, None), kind="stable")) % (2 * n)
        part_of = np.minimum(ranks, 2 * n - 1 - ranks).astype(np.uint8)
        drawn = singles(rng.dirichlet(np.full(k, 0.3), _DRAWN_ROWS))
        picks = rng.integers(_DRAWN_ROWS, size=counts.nnz, dtype=np.int16)

        def blocks_of(rows: slice) -> list[_Block]:
            bounds = counts.indptr[rows.start : rows.stop + 1]
            own, blocks = slice(bounds[0], bounds[-1]), []
            words, amounts, owners = (
                counts.indices[own],
                counts.data[own],
                part_of[counts.indices[own]],
            )
            for part in range(n):
                kept = np.flatnonzero(owners == part)
                entries = (
                    words[kept].astype(np.int32),
                    amounts[kept].astype(np.float32),
                    drawn.take(picks[own][kept], 0, zero_rows(len(kept), k), "clip"),
                )
                blocks.append(_Block(kept.searchsorted(bounds - bounds[0]), rows.start, *entries))
            return blocks

        grid = map_items(blocks_of, parts, n_jobs)
        self._rounds = [[grid[at][(at + shift) % n] for at in range(n)] for shift in range(n)]
        self._recount()

    def _recount(self) -> None:
        """Afresh, since single precision drifts."""
        self._by_document[:], self._by_word[:] = 0.0, 0.0
        for blocks in self._rounds:
            map_items(
                lambda own: kernels.add_shares(
                    *own[:4], self._weights, own.shares, self._by_document, self._by_word
                ),
                blocks,
                self._n_jobs,
            )
        self._sizes = self._weights.astype(float) @ self._by_document
        self._stride, self._last = _STRIDE, None

    def expect(self, parameters: Any) -> Expectation:
        """The likelihood is the mean of two sweeps', since long strides make it zigzag."""
        now, statistics = self._sweep(parameters, self._stride)
        before, self._last = now if self._last is None else self._last, now
        if now < before and parameters.n_steps >= _RESTLESS_SWEEPS:
            self._stride = 1 + (self._stride - 1) * _SLOWING
        return Expectation((before + now) / 2, statistics)

    def _sweep(self, parameters: Priors, stride: float) -> Expectation:
        alpha, prior_total = singles(parameters.alpha), parameters.eta * len(self._by_word)
        pull, measures = np.zeros(len(alpha)), np.zeros(4)

        def sweep(block: _Block) -> tuple[Floats, Floats, Floats]:
            before = (np.maximum(self._sizes, 0.0) + prior_total).astype(np.float32)
            totals, work, own = singles(before), zero_rows(4, self._k), np.zeros(4)
            kernels.sweep(
                *block[:4],
                self._weights,
                self._lengths,
                alpha,
                np.float32(parameters.eta),
                np.float32(stride),
                self._doubt,
                block.shares,
                self._by_document,
                self._by_word,
                totals,
                work,
                own,
            )
            return totals - before, work[3], own

        for blocks in self._rounds:
            for change, own_pull, own in map_items(sweep, blocks, self._n_jobs):
                self._sizes, pull, measures = self._sizes + change, pull + own_pull, measures + own
        weight, total, push, eta_pull = measures
        sizes = np.maximum(self._sizes[: self._k], 1e-9)
        eta_push = len(self._by_word) * (sizes / (sizes + prior_total)).sum() / sizes.sum()
        # One token more, as if drawn under the usual priors, steadies a small corpus.
        alpha = (pull[: self._k] + 1) / (push + 1 / usual_alpha(self._k))
        eta = (eta_pull + 1) / (weight * eta_push + 1 / USUAL_ETA)
        return Expectation(total / weight, (alpha, eta))

    def move_spare_topic(self, priors: Priors, rng: np.random.Generator) -> Priors | None:
        """Merge two topics that are really one, or drop an empty one, and halve the largest.

        Sweeps cannot leave such a state. Gives None if there is none.
        """
        sizes, k = self._sizes[: self._k], self._k
        likeness = np.maximum(
            _cosines(np.sqrt(np.maximum(self._by_word[:, :k], 0))),
            _cosines(_centred(self._by_document[:, :k] / (self._lengths[:, None] + 1))),
        )
        likeness[sizes.argsort()[1 % k], sizes.argmin()] += sizes.min() < _EMPTY * sizes.mean()
        np.fill_diagonal(likeness, 0.0)
        kept, spare = np.unravel_index(likeness.argmax(), likeness.shape)
        if k < 3 or likeness[kept, spare] < _ALIKE:
            return None
        halved = next(at for at in np.argsort(-sizes) if at not in (kept, spare))
        parts = rng.random(len(self._lengths), np.float32)
        for block in chain.from_iterable(self._rounds):
            shares, own = block.shares, parts[block.first :][: len(block.bounds) - 1]
            shares[:, kept] += shares[:, spare]
            shares[:, spare] = shares[:, halved] * np.repeat(own, np.diff(block.bounds))
            shares[:, halved] -= shares[:, spare]
        self._recount()
        alpha = priors.alpha.copy()
        if priors.learns_alpha:
            alpha[[kept, spare, halved]] = alpha[[kept, spare, halved]].mean()
        return replace(priors, alpha=alpha, n_steps=0)

    def topics(self, priors: Priors) -> Topics:
        """The largest first, after a plain sweep, which makes each entry's shares sum to 1."""
        self._sweep(priors, 1.0)
        self._recount()
        order = np.argsort(-self._sizes[: self._k], kind="stable")
        return Topics(self._by_word.take(order, axis=1), priors.alpha[order], priors.eta)


def _centred(columns: Floats) -> Floats:
    return columns - columns.mean(axis=0)


def _cosines(columns: Floats) -> Floats:
    products = columns.T @ columns
    norms = np.sqrt(products.diagonal()) + 1e-12
    return products / norms / norms[:, None]
