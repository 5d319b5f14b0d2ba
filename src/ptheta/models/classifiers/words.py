"""Naive Bayes over word counts: a multinomial, or a Bernoulli for each word, in each class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from scipy.special import gammaln

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.lane_math import aligned_zeros
from ptheta.core.lanes import WIDTH
from ptheta.core.records import stored
from ptheta.core.threads import row_slices
from ptheta.data.storage import Name
from ptheta.distributions.categorical import draw_from_tables
from ptheta.distributions.kernels import sparse
from ptheta.models.classifiers.naive import Naive

# With no smoothing at all, one unseen word would rule out every class.
_LEAST_ALPHA = 1e-10
_BLOCK_ENTRIES = 2**18
_DRAWN_CELLS = 2**22


class Documents(NamedTuple):
    """Each row is `counts[starts[i]:ends[i]]`, of the `words` there; of every word if None."""

    starts: Ints
    ends: Ints
    words: Ints | None
    counts: Array
    n_words: int

    @classmethod
    def of(cls, matrix: Any, is_binary: bool) -> "Documents":
        """From a sparse or dense matrix, which is not copied if it need not be."""
        n_rows, n_words = matrix.shape
        if scipy.sparse.issparse(matrix):
            matrix = scipy.sparse.csr_array(matrix)
            if is_binary and not matrix.has_canonical_format:
                matrix = matrix.copy()
                matrix.sum_duplicates()
            bounds, words, counts = matrix.indptr.astype(np.intp), matrix.indices, matrix.data
        else:
            bounds, words, counts = np.arange(n_rows + 1) * n_words, None, matrix.ravel()
        if counts.dtype not in (np.float32, np.float64, np.int32, np.int64):
            counts = counts.astype(np.float64 if counts.itemsize > 2 else np.float32)
        if counts.size and not (
            counts.min() >= (-1e300 if is_binary else 0) and counts.max() < np.inf
        ):
            at = (~np.isfinite(counts) | (counts < 0) & (not is_binary)).argmax()
            raise DataError(
                f"Negative values in data, NaN or inf: row {bounds.searchsorted(at, 'right')} "
                f"holds {counts[at]}, which is not a count of words. For other numbers, give "
                'a dense table with distribution="auto".'
            )
        return cls(bounds[:-1], bounds[1:], words, counts, n_words)

    @property
    def n_rows(self) -> int:
        return len(self.starts)

    def take(self, rows: Array | slice) -> "Documents":
        return self._replace(starts=self.starts[rows], ends=self.ends[rows])

    def as_sparse(self, is_binary: bool) -> Any:
        """Of all the rows, with no repeated entries."""
        shape = self.n_rows, self.n_words
        parts = self.counts, self.words, np.r_[0, self.ends]
        matrix = scipy.sparse.csr_array(
            self.counts.reshape(shape) if self.words is None else parts, shape, float, copy=True
        )
        matrix.sum_duplicates()
        return (matrix > 0).astype(float) if is_binary else matrix


@stored("word_statistics")
@dataclass(frozen=True, eq=False)
class WordStatistics:
    """`counts` is (words, K). `lengths` sums the documents' lengths, and their squares."""

    weights: Floats
    counts: Floats
    lengths: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.weights + other.weights, self.counts + other.counts, self.lengths + other.lengths
        )

    def __mul__(self, weight: float) -> Self:
        return type(self)(self.weights * weight, self.counts * weight, self.lengths * weight)


@stored("naive_words")
@dataclass(frozen=True, eq=False)
class NaiveWords(Naive):
    """`names` are those of a frame's columns. `container` is "sparse", or that of the table."""

    statistics: WordStatistics
    is_binary: bool
    names: tuple[Name, ...] | None
    container: str

    @property
    def n_words(self) -> int:
        return len(self.statistics.counts)

    @property
    def n_parameters(self) -> int:
        return self.n_classes * self.n_words + (0 if self.is_binary else 2 - self.n_classes)

    @cached_property
    def probabilities(self) -> Floats:
        """(words, K)"""
        alpha = max(self.alpha, _LEAST_ALPHA)
        smoothed = self.statistics.counts + alpha
        smoothed /= self.statistics.weights + 2 * alpha if self.is_binary else smoothed.sum(axis=0)
        return smoothed

    @cached_property
    def _logs(self) -> tuple[Floats, Floats]:
        """What each occurrence adds, flat and padded for the kernel; and what no word gives."""
        flat = np.zeros(self.probabilities.size + WIDTH)
        table = flat[:-WIDTH].reshape(self.probabilities.shape)
        np.log(self.probabilities, out=table)
        if not self.is_binary:
            return flat, np.zeros(self.n_classes)
        absent = np.log1p(-np.minimum(self.probabilities, 1 - 1e-16))
        table -= absent
        return flat, absent.sum(axis=0)

    @property
    def log_empty(self) -> Floats:
        return self._logs[1]

    def block_size(self, features: Documents) -> int:
        # Each block of training fills a whole table of its own, so few are better.
        entries = max(_BLOCK_ENTRIES, 4 * self.statistics.counts.size)
        n_blocks = min(
            2 * -(-len(features.counts) // (2 * entries)), 1 + len(features.counts) // 2**15
        )
        return max(1, min(-(-features.n_rows // max(n_blocks, 1)), 2**22 // self.n_classes))

    def block(self, features: Documents, rows: Array | slice) -> Documents:
        return features.take(rows)

    def measure(self, block: Documents, shares: Floats) -> WordStatistics:
        flat, lengths = np.zeros(self.statistics.counts.size + WIDTH), np.empty(block.n_rows)
        sparse.add_counts(*block[:4], self.is_binary, shares, aligned_zeros(WIDTH), flat, lengths)
        weighted = shares[:, : block.n_rows].sum(axis=0) * lengths
        return WordStatistics(
            shares.sum(axis=1),
            flat[:-WIDTH].reshape(self.n_words, -1),
            np.array([weighted.sum(), (weighted * lengths).sum()]),
        )

    def add_log_prob(self, block: Documents, out: Floats) -> None:
        table, empty = self._logs
        sparse.add_products(*block[:4], self.is_binary, table, aligned_zeros(WIDTH), out)
        if self.is_binary:
            out += empty[:, None]

    @cached_property
    def _length(self) -> tuple[float, float]:
        """The negative binomial of lengths, which all classes share: successes and their chance."""
        mean, square = self.statistics.lengths / self.statistics.weights.sum()
        chance = min(mean / max(square - mean**2, 1e-300), 1 - 1e-6) if mean else 0.5
        return max(mean, 1e-10) * chance / (1 - chance), chance

    def log_shared(self, documents: Documents) -> Floats:
        """The part of log p(x | y) that `add_log_prob` leaves out."""
        if self.is_binary:
            return np.zeros(documents.n_rows)
        matrix, (successes, chance) = documents.as_sparse(False), self._length
        lengths = matrix.sum(axis=1)
        matrix.data = gammaln(matrix.data + 1)
        # The length's factorial, in the multinomial coefficient, cancels that of its own law.
        log_length = gammaln(lengths + successes) - gammaln(successes) + successes * np.log(chance)
        return log_length + lengths * np.log1p(-chance) - matrix.sum(axis=1)

    def odds(self, documents: Documents, first: Ints, second: Ints) -> Any:
        """Sparse: what the words that occur add to the log odds of one class over another."""
        matrix, table = documents.as_sparse(self.is_binary), self._logs[0]
        rows, at = matrix.tocoo().row, matrix.indices.astype(np.intp) * self.n_classes
        matrix.data *= table[at + first[rows]] - table[at + second[rows]]
        return matrix

    def draw(self, classes: Ints, rng: np.random.Generator) -> Any:
        if self.is_binary:
            blocks = [
                scipy.sparse.csr_array(
                    rng.random((len(classes[rows]), self.n_words))
                    < self.probabilities.T[classes[rows]]
                )
                for rows in row_slices(len(classes), 1 + _DRAWN_CELLS // self.n_words)
            ]
            return scipy.sparse.vstack(blocks, "csr", np.int64)
        lengths = rng.negative_binomial(*self._length, size=len(classes))
        rows = np.repeat(np.arange(len(classes)), lengths)
        words = draw_from_tables(np.ascontiguousarray(self.probabilities.T), classes[rows], rng)
        entries = np.ones(len(rows), np.int64), (rows, words)
        return scipy.sparse.csr_array(entries, (len(classes), self.n_words))
