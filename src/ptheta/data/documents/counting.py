"""From texts or token lists to a sparse matrix of word counts."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from ptheta.core.errors import DataError, SettingError

Tokenizer = Callable[[str], Iterable[str]]

_BLOCK_DOCUMENTS = 10_000
_SHORTEST_WORD = 2
_CHINESE = re.compile("[\u3400-\u9fff\U00020000-\U0003ffff]+")


def _counted(lists: pa.Array) -> tuple[Any, pa.Array]:
    """Of a list of tokens for each row: a matrix (rows, distinct tokens), and those tokens."""
    coded = lists.flatten().dictionary_encode()
    bounds = np.r_[0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum()]
    entries = np.ones(len(coded), np.float32), coded.indices.to_numpy(), bounds.astype(np.int32)
    matrix = scipy.sparse.csr_array(entries, (len(lists), len(coded.dictionary)), copy=True)
    matrix.sum_duplicates()
    return matrix, coded.dictionary


def _words(texts: list[str]) -> tuple[Any, pa.Array]:
    """Runs of two letters or more, in lower case, with Chinese segmented."""
    # What lies between spaces repeats, so the slow steps see each such piece only once.
    by_piece, pieces = _counted(pc.utf8_split_whitespace(pa.array(texts, pa.large_string())))
    cells = pieces.to_pylist()
    for at in np.flatnonzero(pc.invert(pc.string_is_ascii(pieces))):
        cells[at] = unicodedata.normalize("NFKC", cells[at])
    if len(chinese := np.flatnonzero(pc.match_substring_regex(pieces, r"\p{Han}"))):
        import rjieba

        for at in chinese:
            cells[at] = _CHINESE.sub(lambda run: f" {' '.join(rjieba.cut(run[0]))} ", cells[at])
    lowered = pc.utf8_lower(pa.array(cells, pa.large_string()))
    lowered = pc.replace_substring_regex(lowered, "\\bwon['\u2019]t", "will not")
    by_word, words = _counted(pc.split_pattern_regex(lowered, r"[^\pL\pM]+"))
    kept = np.flatnonzero(pc.greater_equal(pc.utf8_length(words), _SHORTEST_WORD))
    return by_piece @ by_word[:, kept], words.take(kept)


def _tokens(documents: list[Any]) -> tuple[Any, pa.Array]:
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
    return _counted(lists)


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


def _blocks(documents: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(documents)
    while block := list(itertools.islice(remaining, _BLOCK_DOCUMENTS)):
        yield block


def count_words(
    documents: Iterable[Any], tokenizer: Tokenizer | None
) -> tuple[Any, list[str], bool]:
    """The counts, their words in order, and whether the documents were texts."""
    places: dict[str, int] = {}
    parts, kinds, n_done = [], set(), 0
    for block in _blocks(documents):
        for at, own in enumerate(block):
            is_listed = isinstance(own, list | tuple | np.ndarray)
            if isinstance(own, str) or is_listed:
                kinds.add(is_listed)
            elif pd.api.types.is_scalar(own) and pd.isna(own):
                block[at] = None
            else:
                kinds |= {True, False}
            if len(kinds) > 1:
                raise DataError(
                    f"Document {n_done + at + 1} is {type(own).__name__}. Give a string for every "
                    "document, or a list of tokens for every one."
                )
        if True in kinds:
            matrix, words = _tokens([() if own is None else own for own in block])
        elif tokenizer:
            matrix, words = _tokens([_tokenized(own or "", tokenizer) for own in block])
        else:
            matrix, words = _words([own or "" for own in block])
        columns = np.array(
            [places.setdefault(word, len(places)) for word in words.to_pylist()], np.int32
        )
        parts.append((matrix.data, columns[matrix.indices], np.diff(matrix.indptr)))
        n_done += len(block)
    vocabulary = sorted(places)
    ranks = np.argsort([places[word] for word in vocabulary]).astype(np.int32)
    data, columns, lengths = (
        map(np.concatenate, zip(*parts, strict=True)) if parts else [np.empty(0, np.int32)] * 3
    )
    bounds = np.r_[0, lengths.cumsum()].astype(np.int32 if len(data) < 2**31 else np.int64)
    matrix = scipy.sparse.csr_array((data, ranks[columns], bounds), (n_done, len(vocabulary)))
    matrix.sort_indices()
    return matrix, vocabulary, True not in kinds
