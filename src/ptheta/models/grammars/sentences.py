"""What users give as sentences or trees."""

import re
from collections.abc import Container, Iterable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from ptheta.core.errors import DataError
from ptheta.data.documents.trees import BRACKETS, Tree, parse_trees

_OPENING = re.compile(r"(?:\(\s*)?\(([^\s()]+)(\s|$)")
_ATTACHED = re.compile(r"(\W*)(.*?)(n['’]t|['’](?:s|re|ve|ll|d|m))?(\W*)")  # noqa: RUF001
_MIXED = "Give trees or sentences, not some of each."


class Given(NamedTuple):
    """Each item is a tree, a list of tokens or a text."""

    items: list[Any]
    is_single: bool

    @classmethod
    def of(cls, data: Any, labels: Container[str] | None) -> "Given":
        """`labels` are those of the grammar, if there is one yet."""
        if isinstance(data, PurePath) or not isinstance(data, Iterable | Tree):
            raise DataError(
                f"Expected sentences or trees, not {type(data).__name__}. For a file, give its "
                "text or its lines."
            )
        if hasattr(data, "columns") or isinstance(data, Mapping):
            raise DataError("Expected sentences or trees, not a table. Give its column of them.")
        if hasattr(data, "to_list"):
            data = data.to_list()
        is_single = isinstance(data, str | Tree) or hasattr(data, "pformat")
        given: Any = [data] if is_single else data
        items: list[Any] = [
            Tree.from_string(own.pformat()) if hasattr(own, "pformat") else own for own in given
        ]
        for number, own in enumerate(items, 1):
            if not isinstance(own, str | Tree | list | tuple | np.ndarray):
                raise DataError(
                    f"Sentence {number} is {own!r}. Give a text, a list of tokens or a tree."
                )
        if are_trees([own for own in items if isinstance(own, str)], labels):
            if not all(isinstance(own, str) for own in items):
                raise DataError(_MIXED)
            trees = parse_trees("\n".join(own.removesuffix("\n") for own in items), "The trees")
            return cls(list(trees), is_single and len(trees) == 1)
        return cls(items, is_single)

    @property
    def are_trees(self) -> bool:
        if len(kinds := {isinstance(own, Tree) for own in self.items}) > 1:
            raise DataError(_MIXED)
        return True in kinds

    def tokens(self, known: Container[str] | None) -> list[list[str]]:
        """Texts are split at spaces and, with `known` words, also before and after punctuation."""
        return [
            own.leaves()
            if isinstance(own, Tree)
            else _split(own, known)
            if isinstance(own, str)
            else [str(token) for token in own]
            for own in self.items
        ]


def refuse_bare_tokens(data: Any) -> None:
    """Several words in a list could be one sentence, or sentences of one word."""
    are_words = isinstance(data, list | tuple) and all(
        isinstance(own, str) and len(own.split()) == 1 for own in data
    )
    if are_words and len(data) > 1:
        raise DataError(
            "This list could be one sentence, or sentences of one word each. Give [tokens] for one "
            "sentence, or [[word] for word in words] for several."
        )


def are_trees(texts: list[str], labels: Container[str] | None) -> bool:
    """Whether half their lines open a bracket, with one of the `labels` if those are known.

    Brackets with spaces around them are tokens of a sentence.
    """
    lines = [line.strip() for text in texts for line in text.split("\n")]
    found = [_OPENING.match(line) for line in lines if line.strip("() ")]
    n_opening = sum(
        labels is None or own[1] in labels or own[1].split("-")[0] in labels for own in found if own
    )
    return n_opening > 0 and 2 * n_opening >= len(found)


def _split(text: str, known: Container[str] | None) -> list[str]:
    tokens: list[str] = []
    for piece in text.split():
        found = None if known is None or piece in known else _ATTACHED.fullmatch(piece)
        tokens += [*found[1], *filter(None, found.group(2, 3)), *found[4]] if found else [piece]
    return tokens


def spelt(token: str, known: Container[str]) -> str:
    """As a treebank would have it."""
    return token if token in known else BRACKETS.get(token, token)
