"""`Corpus`: documents as counts of words."""

import copy
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

import numpy as np
import scipy.sparse

from ptheta.core.arrays import Bools, Floats
from ptheta.core.errors import DataError, SettingError, listed
from ptheta.core.threads import row_slices
from ptheta.data.documents.counting import Tokenizer, count_words
from ptheta.data.documents.stop_words import usual_stop_words
from ptheta.data.parts.on_dask import is_in_parts, parts_of
from ptheta.data.schema import find_column
from ptheta.data.sequences.forms import is_frame
from ptheta.data.storage import Name, as_arrow
from ptheta.data.table import Table
from ptheta.data.text import is_text, plain_text

_DOCUMENTS_TO_PRUNE = 100
_BLOCK_ENTRIES = 2**22


class Corpus:
    """Strings, token lists, a column of a table, or a matrix of counts (documents, words).

    Strings are put in lower case and split into words of two letters or more; Chinese is segmented.
    Token lists and matrices are taken as they are.

    Args:
        text: the column of a table that holds the documents.
        tokenizer: a function from a string to its tokens, in place of the above.
        stop_words: words to leave out. "auto" is common English and Chinese ones, for strings.
        min_df, max_df: the fewest and most documents that a word to be learned occurs in, as a
            number or a share. "auto" is 2 and half, for 100 strings or more.
        vocabulary: the words of a matrix's columns.

    >>> corpus = Corpus(["The cat sat on the mat.", "猫喜欢晒太阳"])
    >>> corpus.vocabulary.tolist()
    ['cat', 'mat', 'sat', '喜欢', '晒太阳']
    """

    # The documents that hold each word, where the counts are not those of all.
    _documents: Floats | None = None

    def __new__(cls, data: Any = None, text: Name = None, **options: Any) -> Any:
        """Data in parts stays so, with each part made a `Corpus`."""
        if not is_in_parts(data):
            return super().__new__(cls)
        if (parts := parts_of(data)).kind == "documents":
            return parts
        return replace(parts.map(partial(cls, text=text, **options)), kind="documents")

    def __init__(
        self,
        data: Any,
        text: Name = None,
        *,
        tokenizer: Tokenizer | None = None,
        stop_words: Collection[str] | str | None = "auto",
        min_df: float | str = "auto",
        max_df: float | str = "auto",
        vocabulary: Iterable[str] | None = None,
    ) -> None:
        if isinstance(data, Corpus):
            is_usual = min_df == max_df == "auto" and stop_words in ("auto", None)
            if not (is_usual and text is None and vocabulary is None):
                raise SettingError("This is a Corpus already. Give the options when it is made.")
            vars(self).update(vars(data))
            return
        if isinstance(data, PurePath):
            raise DataError(
                f"Expected documents, not a path. Use ptheta.read_corpus({str(data)!r})."
            )
        if is_frame(data):
            data, vocabulary = _from_table(Table(data), text, vocabulary)
        elif text is not None:
            raise SettingError("text names a column of a table, but this is not a table.")
        is_dense = isinstance(data, np.ndarray) and data.dtype.kind in "biuf"
        self.is_named, self.has_own_tokenizer = vocabulary is not None, tokenizer is not None
        if is_dense or scipy.sparse.issparse(data):
            self.kind, self.counts = "dense" if is_dense else "sparse", _checked(data)
            words = [
                str(word)
                for word in (range(self.counts.shape[1]) if vocabulary is None else vocabulary)
            ]
            if not len(words) == len(set(words)) == self.counts.shape[1]:
                raise DataError(
                    f"vocabulary must have {self.counts.shape[1]:,} different words, one for each "
                    "column."
                )
        elif vocabulary is not None or not isinstance(data, Iterable):
            raise DataError(
                "Give strings or token lists; or a matrix of counts, with its vocabulary."
            )
        else:
            self.counts, words, are_texts = count_words(
                [data] if isinstance(data, str) else data, tokenizer
            )
            self.kind, self.is_named = "texts" if are_texts else "tokens", True
        self.vocabulary, self.stop_words = np.array(words, object), self._stop_words(stop_words)
        self.ids: Any = range(1, len(self) + 1)
        self._given_limits = min_df, max_df
        self._set_limits(len(self))
        if not (kept := np.array([word not in self.stop_words for word in words], bool)).all():
            self.counts, self.vocabulary = self.counts[:, kept], self.vocabulary[kept]

    def _stop_words(self, given: Collection[str] | str | None) -> frozenset[str]:
        if given is None or (isinstance(given, Iterable) and not isinstance(given, str)):
            words = () if given is None else given
            is_lowered = self.kind == "texts" and not self.has_own_tokenizer
            return frozenset(word.lower() if is_lowered else word for word in words)
        if given not in ("auto", "english"):
            raise SettingError(
                f'stop_words must be "auto", None or a list of words, not {given!r}.'
            )
        return usual_stop_words() if self.kind == "texts" or given == "english" else frozenset()

    def _set_limits(self, n: int) -> None:
        least, most = self._given_limits
        self._limits = self._limit("min_df", least, 2, n), self._limit("max_df", most, 0.5, n)

    def standing_for(self, n: int, documents: Any) -> "Corpus":
        """With the words and limits of `n` documents; a series says how many hold each word."""
        whole = copy.copy(self)
        whole.vocabulary, whole._documents = documents.index.to_numpy(object), documents.to_numpy()
        whole._set_limits(n)
        return whole

    def _limit(self, name: str, given: Any, usual: float, n: int) -> float | None:
        """In documents."""
        if given == "auto":
            given = usual if self.kind == "texts" and n >= _DOCUMENTS_TO_PRUNE else None
        if given is None:
            return None
        if isinstance(given, Integral) and int(given) >= 0:
            return int(given)
        if not (isinstance(given, Real) and 0 <= float(given) <= 1):
            raise SettingError(
                f"{name} must be a number of documents or a share of them, not {given!r}."
            )
        return float(given) * n

    @property
    def min_df(self) -> float:
        """In documents."""
        return self._limits[0] or 0

    def __len__(self) -> int:
        return int(self.counts.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.vocabulary)

    def __getitem__(self, which: Any) -> "Corpus":
        part, rows = copy.copy(self), np.atleast_1d(np.arange(len(self))[which])
        part.counts, part.ids = self.counts[rows], [self.ids[row] for row in rows]
        return part

    def __repr__(self) -> str:
        (n_documents, n_words), n_tokens = self.shape, self.counts.data.sum(dtype=float)
        return f"Corpus: {n_documents:,} documents, {n_words:,} words, {n_tokens:,.0f} tokens"

    def rare_and_common(self, least: float) -> tuple[Bools, Bools]:
        """The words that are in too few documents to be learned, and those in too many."""
        fewest, most, n_words = max(self.min_df, least), self._limits[1], len(self.vocabulary)
        if not fewest and most is None:
            return np.zeros(n_words, bool), np.zeros(n_words, bool)
        documents = column_sums(self.counts, None) if self._documents is None else self._documents
        is_rare, is_common = (
            documents < fewest,
            documents > (np.inf if most is None else most),
        )
        # In a small vocabulary most words are common, and they are all there is to learn from.
        return is_rare, is_common & (
            is_common.sum() < (~is_rare).sum() / 10 or self._given_limits[1] != "auto"
        )

    def over(self, vocabulary: Any) -> Any:
        """The counts of these words, in their order."""
        if len(vocabulary) == len(self.vocabulary) and (self.vocabulary == vocabulary).all():
            return self.counts
        places = {word: at for at, word in enumerate(vocabulary)}
        found = np.array([places.get(word, -1) for word in self.vocabulary], np.int32)
        kept = self.counts[:, found >= 0]
        entries = kept.data, found[found >= 0][kept.indices], kept.indptr
        matrix = scipy.sparse.csr_array(entries, (len(self), len(vocabulary)))
        matrix.sort_indices()
        return matrix


def column_sums(counts: Any, weights: Any) -> Floats:
    """Of `weights` for each entry, or else of 1, with no copy of all the entries."""
    sums = np.zeros(counts.shape[1])
    for at in row_slices(counts.nnz, _BLOCK_ENTRIES):
        sums += np.bincount(counts.indices[at], None if weights is None else weights[at], len(sums))
    return sums


def _from_table(table: Table, text: Name, vocabulary: Any) -> tuple[Any, Any]:
    if text is None and len(table.names) > 1 and (matrix := table.numeric_matrix()) is not None:
        return matrix, table.names if vocabulary is None else vocabulary
    if text is None and len(table.names) != 1:
        raise SettingError(
            f"Name the column of text (text=, or --text): one of {listed(table.names)}."
        )
    position = 0 if text is None else find_column(text, table.names)
    if table.container == "pandas" and table.source.dtypes.iloc[position].name == "object":
        return table.source.iloc[:, position].tolist(), vocabulary
    cells = as_arrow(table.column(position))
    if not is_text(cells.type) and cells.null_count < len(cells):
        raise DataError(f"Column {table.names[position]!r} holds {cells.type}, not text.")
    return plain_text(cells).to_pylist(), vocabulary


def _checked(matrix: Any) -> Any:
    if matrix.ndim != 2:
        raise DataError(
            "A matrix of counts has a row for each document and a column for each word."
        )
    counts = scipy.sparse.csr_array(matrix)
    if counts.dtype not in (np.float32, np.float64, np.int32, np.int64):
        counts = counts.astype(np.float32)
    if counts.nnz and not (counts.data.min() >= 0 and counts.data.max() < np.inf):
        at = (~((counts.data >= 0) & (counts.data < np.inf))).argmax()
        row = counts.indptr.searchsorted(at, "right")
        raise DataError(f"Document {row} holds {counts.data[at]}, which is not a count of words.")
    if not (counts.has_canonical_format and counts.data.all()):
        counts = counts.copy()
        counts.sum_duplicates()
        counts.eliminate_zeros()
    return counts
