"""Documents in files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ptheta.core.atomic import STANDARD_STREAM, PathLike
from ptheta.core.errors import DataError
from ptheta.data.documents.corpus import Corpus
from ptheta.data.reading import read, read_lines, read_text
from ptheta.data.storage import Name

_TEXT_ENDINGS = ("", ".txt", ".text", ".md", ".rst")


def is_plain_text(path: PathLike) -> bool:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix in _TEXT_ENDINGS


def text_files(folder: Path, other_endings: tuple[str, ...] = ()) -> list[Path]:
    """In all its subfolders, in order. Hidden ones are left out."""
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and (is_plain_text(path) or path.suffix in other_endings)
    )
    found = [
        path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise DataError(f"{folder} holds no .txt, .md or .rst files.")
    return found


def read_documents(path: PathLike, text: Name, encoding: str) -> tuple[Any, Any]:
    """What `Corpus` takes, and the names of the documents if they have any."""
    if str(path) != STANDARD_STREAM and Path(path).is_dir():
        files = text_files(Path(path))
        texts: Iterator[str] = (read_text(file, encoding) for file in files)
        return texts, [file.relative_to(path).as_posix() for file in files]
    if text is None and is_plain_text(path):
        return read_lines(path, encoding), None
    return read(path, encoding=encoding, text_columns=True), None


def read_corpus(
    path: PathLike, text: Name = None, *, encoding: str = "utf-8", **options: Any
) -> Corpus:
    """From a folder of text files, a .txt file with a document on each line, or a table's column.

    The `options` are those of `Corpus`. A folder's file names become its `ids`.
    """
    documents, names = read_documents(path, text, encoding)
    corpus = Corpus(documents, None if names else text, **options)
    corpus.ids = names or corpus.ids
    return corpus
