"""From texts or token lists to a sparse matrix of word counts."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from ptheta.core.arrays import Bools, Ints
from ptheta.core.errors import DataError, SettingError
from ptheta.data.documents.words import SHORTEST_WORD, spaced

Tokenizer = Callable[[str], Iterable[str]]
# A matrix (documents, words), and those words in order.
Counted = tuple[Any, list[str]]

# In characters or tokens.
_BLOCK_LENGTH = 2**23


def _coded(lists: pa.Array) -> tuple[Ints, Ints, pa.Array]:
    """Where each list starts, the code of each of their items, and the distinct items."""
    coded = lists.values.dictionary_encode()
    return lists.offsets.to_numpy(), coded.indices.to_numpy(), coded.dictionary


def _counted(bounds: Ints, codes: Ints, words: pa.Array, is_kept: Bools | None = None) -> Counted:
    """The codes are of words that are kept, which by default is all."""
    order = pc.array_sort_indices(words).to_numpy()
    order = order if is_kept is None else order[is_kept[order]]
    ranks = np.empty(len(words), np.int32)
    ranks[order] = np.arange(len(order))
    entries = np.ones(len(codes), np.float32), ranks[codes], bounds.astype(np.int32)
    matrix = scipy.sparse.csr_array(entries, (len(bounds) - 1, len(order)))
    matrix.sum_duplicates()
    return matrix, words.to_numpy(zero_copy_only=False)[order].tolist()


def _words(texts: list[str]) -> Counted:
    # What lies between spaces repeats, so the slow steps see each such piece only once.
    bounds, codes, pieces = _coded(pc.utf8_split_whitespace(pa.array(texts, pa.large_string())))
    cells = pa.array(spaced("\n".join(pieces.to_pylist())).split("\n"), pa.large_string())
    starts, parts, words = _coded(pc.ascii_split_whitespace(cells))
    is_long = pc.utf8_length(words).to_numpy() >= SHORTEST_WORD
    kept = np.flatnonzero(is_long[parts])
    by_piece = pa.ListArray.from_arrays(kept.searchsorted(starts).astype(np.int32), parts[kept])
    tokens = by_piece.take(codes)
    return _counted(tokens.offsets.to_numpy()[bounds], tokens.values.to_numpy(), words, is_long)


def _tokens(documents: list[Any]) -> Counted:
    kind = pa.large_list(pa.large_string())
    try:
        lists = pa.array(documents, kind)
    except (pa.ArrowException, TypeError):
        lists = None
    if lists is None or lists.flatten().null_count:
        _refuse_counts(documents)
        lists = pa.array(
            [[str(token) for token in own if not pd.isna(token)] for own in documents], kind
        )
    return _counted(*_coded(lists))


def _refuse_counts(documents: list[Any]) -> None:
    first = next((own[0] for own in documents if len(own)), None)
    is_matrix = (
        isinstance(first, Real) and len(documents) > 1 and len(set(map(len, documents))) == 1
    )
    if is_matrix or isinstance(first, tuple | list):
        raise DataError(
            "These lists look like counts. Give counts as an array or a sparse matrix, and "
            "tokens as strings."
        )


def _tokenized(text: str, tokenizer: Tokenizer) -> list[str]:
    if not callable(tokenizer) or isinstance(tokens := tokenizer(text), str):
        raise SettingError("tokenizer must be a function from a string to a list of tokens.")
    return list(tokens)


def _blocks(documents: Iterable[Any]) -> Iterator[tuple[list[Any], bool]]:
    """Runs of documents, in which a gap is an empty one, and whether they are token lists."""
    block: list[Any] = []
    are_listed, length = None, 0
    for number, own in enumerate(documents, 1):
        is_listed = not isinstance(own, str) and isinstance(own, list | tuple | np.ndarray)
        if (is_listed or isinstance(own, str)) and are_listed in (None, is_listed):
            are_listed = is_listed
        elif pd.api.types.is_scalar(own) and pd.isna(own):
            own = ""
        else:
            raise DataError(
                f"Document {number} is {type(own).__name__}. Give a string for every document, or "
                "a list of tokens for every one."
            )
        if length > _BLOCK_LENGTH:
            yield block, bool(are_listed)
            block, length = [], 0
        block.append(own)
        length += len(own) + 1
    yield block, bool(are_listed)


def _count_block(block: list[Any], are_listed: bool, tokenizer: Tokenizer | None) -> Counted:
    try:
        if are_listed:
            return _tokens([own if len(own) else () for own in block])
        return (
            _tokens([_tokenized(own, tokenizer) for own in block]) if tokenizer else _words(block)
        )
    except UnicodeEncodeError as error:
        raise DataError(
            f"The text {error.object[max(error.start - 20, 0) : error.end + 20]!a} is not valid "
            "Unicode. Read it again in its own encoding."
        ) from None


def count_words(
    documents: Iterable[Any], tokenizer: Tokenizer | None
) -> tuple[Any, list[str], bool]:
    """The counts, their words in order, and whether the documents were texts."""
    places: dict[str, int] = {}
    parts: list[tuple[Any, Any, Any]] = []
    are_listed = False
    for block, are_listed in _blocks(documents):
        matrix, words = _count_block(block, are_listed, tokenizer)
        # A block that is not full is the last.
        if not parts and sum(map(len, block)) + len(block) <= _BLOCK_LENGTH:
            return matrix, words, not are_listed
        columns = np.array([places.setdefault(word, len(places)) for word in words], np.int32)
        parts.append((matrix.data.copy(), columns[matrix.indices], np.diff(matrix.indptr)))
    vocabulary = sorted(places)
    ranks = np.argsort([places[word] for word in vocabulary]).astype(np.int32)
    data, columns, lengths = map(np.concatenate, zip(*parts, strict=True))
    bounds = np.r_[0, lengths.cumsum()].astype(np.int32 if len(data) < 2**31 else np.int64)
    shape = len(lengths), len(vocabulary)
    return scipy.sparse.csr_array((data, ranks[columns], bounds), shape), vocabulary, not are_listed
