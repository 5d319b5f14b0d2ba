"""Sequences in files: FASTA, text files of tokens, and long tables."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError
from ptheta.data.formats import ending_of
from ptheta.data.reading import read, read_text
from ptheta.data.sequences.forms import Form
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Name
from ptheta.data.writing import write_lines

_FASTA = (".fasta", ".fa", ".fna", ".faa", ".fas")
_TOKENS = (".txt",)
_NUCLEOTIDES = set("ACGTUNRYKMSWBDHV-")
_LINE_LETTERS = 70
GAP_TOKEN = "?"
_NO_NUMBER = {"NA", "nan", "NaN", GAP_TOKEN}
# A leading zero or very many digits make a code, not a number.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?")


def text_format(path: PathLike) -> str | None:
    """ "fasta", "tokens", or None for a table."""
    ending = ending_of(path)
    return "fasta" if ending in _FASTA else "tokens" if ending in _TOKENS else None


def read_sequences(
    path: PathLike,
    by: Name = None,
    order: Name = None,
    *,
    encoding: str = "utf-8",
    like: Form | None = None,
) -> Sequences:
    """From FASTA, from a .txt file of tokens, or from any table that `read` takes.

    In a .txt file each line is a sequence: of tokens between spaces, or of letters if no line has a
    space. If every line is `token<TAB>tag`, each is a step, and a blank line ends a sequence.
    `like` is a model's `form_`, which settles whether lines are of tokens or of letters, and
    which letter is a gap.
    """
    kind = text_format(path)
    if kind is None or by is not None or order is not None:
        if kind == "fasta":
            raise DataError(f"{path} is FASTA, which has no columns to name.")
        return Sequences(
            read(path, encoding=encoding, text_columns=[by] * (by is not None)), by, order
        )
    lines = read_text(path, encoding).split("\n")
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise DataError(f"{path} is empty.")
    if kind == "fasta" or (lines[0].startswith(">") and len(lines) > 1 and lines[1].isalpha()):
        return _fasta(lines, path, like.gap if like else "")
    if "\t" in lines[0] and all(line.count("\t") == 1 for line in lines if line.strip()):
        return _tagged(lines)
    tokens = [line.split() for line in lines]
    if like and like.kind == "strings":
        return Sequences(["".join(own) for own in tokens], gap=like.gap)
    if max(map(len, tokens)) > 1 or (like and not like.is_single):
        return Sequences(_typed(tokens))
    cells = _typed(tokens)
    # A column of numbers is one series, and no number is spelt out into its digits.
    if not isinstance(next(own for own in cells if own)[0], str) and max(map(len, lines)) < 30:
        return Sequences([own[0] if own else None for own in cells])
    return Sequences(["".join(own) for own in tokens])


def _typed(tokens: list[list[str]]) -> list[list[Any]]:
    """Numbers, if every token is one."""
    distinct = {token for line in tokens for token in line} - _NO_NUMBER
    if not all(map(_NUMBER.fullmatch, distinct)):
        return tokens
    known = {own: float(own) if set(own) & set(".eE") else int(own) for own in distinct}
    return [[known.get(token) for token in line] for line in tokens]


def _fasta(lines: list[str], path: PathLike, gap: str) -> Sequences:
    names: list[str] = []
    parts: list[list[str]] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.startswith(">"):
            names.append(next(iter(line[1:].split()), str(len(names) + 1)))
            parts.append([])
        elif line and not line.startswith(";"):
            letters = "".join(line.split()).upper()
            if not (parts and re.fullmatch(r"[A-Z*.-]+", letters)):
                raise DataError(
                    f"{path}, line {number} is not FASTA: a record is a line that starts with >, "
                    "and then letters."
                )
            parts[-1].append(letters)
    records = ["".join(own) for own in parts]
    is_nucleic = all(set(record) <= _NUCLEOTIDES for record in records)
    return Sequences(records, gap=gap or ("N" if is_nucleic else "X")).named(names)


def _tagged(lines: list[str]) -> Sequences:
    is_blank = np.array([not line.strip() for line in lines])
    numbers = np.unique(is_blank.cumsum()[~is_blank], return_inverse=True)[1] + 1
    cells = [[cell.strip() or None for cell in line.split("\t")] for line in lines if line.strip()]
    frame = pd.DataFrame(cells, columns=["token", "tag"])
    frame.insert(0, "sequence", numbers)
    return Sequences(frame, by="sequence")


def write_text(sequences: list[Any], ids: list[Any], path: PathLike, is_fasta: bool) -> None:
    """Strings, or lists of tokens."""
    lines = []
    for name, own in zip(ids, sequences, strict=True):
        tokens = (
            own
            if isinstance(own, str)
            else [GAP_TOKEN if pd.isna(token) else str(token) for token in own]
        )
        if is_fasta:
            letters = "".join(tokens)
            lines += [
                f">{name}",
                *(letters[at : at + _LINE_LETTERS] for at in range(0, len(letters), _LINE_LETTERS)),
            ]
        else:
            lines.append(own if isinstance(own, str) else " ".join(tokens))
    write_lines(lines, path)
