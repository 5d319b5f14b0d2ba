"""`Corpus`: documents as counts of words."""

import copy
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

import numpy as np
import scipy.sparse

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.errors import DataError, SettingError, listed
from ptheta.core.threads import row_slices
from ptheta.data.documents.counting import Tokenizer, count_words
from ptheta.data.documents.stop_words import usual_stop_words
from ptheta.data.documents.words import lowered
from ptheta.data.parts.on_dask import is_in_parts, parts_of
from ptheta.data.schema import find_column
from ptheta.data.sequences.forms import is_frame
from ptheta.data.storage import Name, as_arrow
from ptheta.data.table import Table
from ptheta.data.text import is_text, plain_text

_DOCUMENTS_TO_PRUNE = 100
_BLOCK_ENTRIES = 2**22
_MOST_COLUMNS = 2**24
_MOST_COUNT = 10**12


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
        vocabulary: the words of a matrix's columns, in order or as a mapping to them.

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
        if text is None and hasattr(data, "to_list"):
            data = data.to_list()
        elif is_frame(data):
            data, vocabulary = _from_table(Table(data), text, vocabulary)
        elif text is not None:
            raise SettingError("text names a column of a table, but this is not a table.")
        is_dense = isinstance(data, np.ndarray) and data.dtype.kind in "biuf"
        self.is_named, self.has_own_tokenizer = vocabulary is not None, tokenizer is not None
        if is_dense or scipy.sparse.issparse(data):
            self.kind, self.counts = "dense" if is_dense else "sparse", _checked(data)
            words = None if vocabulary is None else _column_words(vocabulary, self.shape[1])
        elif vocabulary is not None or not isinstance(data, Iterable):
            raise DataError(
                "Give strings or token lists; or a matrix of counts, with its vocabulary."
            )
        else:
            self.counts, words, are_texts = count_words(
                [data] if isinstance(data, str) else data, tokenizer
            )
            self.kind, self.is_named = "texts" if are_texts else "tokens", True
        self.stop_words = self._stop_words(stop_words)
        self.ids: Any = range(1, len(self) + 1)
        self._given_limits = min_df, max_df
        self._set_limits(len(self))
        if words is None and (self.stop_words or self._limits != (None, None)):
            raise SettingError(
                "Words that are known only by their columns cannot be left out. Give vocabulary."
            )
        if words is not None:
            self.vocabulary = np.array(words, object)
            if not self.stop_words.isdisjoint(words):
                kept = np.array([word not in self.stop_words for word in words])
                places = np.where(kept, kept.cumsum(dtype=np.int32) - 1, -1)
                self.vocabulary = self.vocabulary[kept]
                self.counts = renumbered(self.counts, places, len(self.vocabulary))

    @cached_property
    def vocabulary(self) -> Array:
        """The word of each column; by default, its number."""
        return np.array(list(map(str, range(self.counts.shape[1]))), object)

    def _stop_words(self, given: Collection[str] | str | None) -> frozenset[str]:
        if given is None or (isinstance(given, Iterable) and not isinstance(given, str)):
            words = () if given is None else given
            is_lowered = self.kind == "texts" and not self.has_own_tokenizer
            return frozenset(lowered(word) if is_lowered else word for word in words)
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
        return len(self), int(self.counts.shape[1])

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


def renumbered(counts: Any, places: Ints, n_words: int) -> Any:
    """With each column moved to its place among so many, or left out if that is negative."""
    if len(places) == n_words and (places == np.arange(n_words)).all():
        return counts
    kept = (columns := places[counts.indices]) >= 0
    bounds = counts.indptr - np.flatnonzero(~kept).searchsorted(counts.indptr)
    entries = counts.data[kept], columns[kept], bounds.astype(counts.indptr.dtype)
    matrix = scipy.sparse.csr_array(entries, (counts.shape[0], n_words))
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


def _column_words(vocabulary: Iterable[str], n_columns: int) -> list[str]:
    """A mapping, such as CountVectorizer's, gives each word's column."""
    if isinstance(vocabulary, Mapping):
        places = vocabulary
        if set(places.values()) != set(range(len(places))):
            raise DataError("A vocabulary that is a mapping must give each word its own column.")
        vocabulary = sorted(places, key=places.__getitem__)
    if not len(words := list(map(str, vocabulary))) == len(set(words)) == n_columns:
        raise DataError(f"vocabulary must have {n_columns:,} different words, one for each column.")
    return words


def _checked(matrix: Any) -> Any:
    if matrix.ndim != 2:
        raise DataError(
            "A matrix of counts has a row for each document and a column for each word."
        )
    if matrix.shape[1] > _MOST_COLUMNS:
        raise DataError(
            f"A matrix of counts can have at most {_MOST_COLUMNS:,} columns, not "
            f"{matrix.shape[1]:,}. Leave out the rarest words."
        )
    counts = scipy.sparse.csr_array(matrix)
    if counts.dtype not in (np.float32, np.float64, np.int32, np.int64):
        counts = counts.astype(np.float32)
    if counts.nnz and not (counts.data.min() >= 0 and counts.data.max() <= _MOST_COUNT):
        at = (~((counts.data >= 0) & (counts.data <= _MOST_COUNT))).argmax()
        row = counts.indptr.searchsorted(at, "right")
        raise DataError(f"Document {row} holds {counts.data[at]}, which is not a count of words.")
    if not (counts.has_canonical_format and counts.data.all()):
        counts = counts.copy()
        counts.sum_duplicates()
        counts.eliminate_zeros()
    return counts
