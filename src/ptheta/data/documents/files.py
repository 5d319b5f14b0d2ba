"""Documents in files."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ptheta.core.atomic import STANDARD_STREAM, PathLike
from ptheta.core.errors import DataError, SettingError, listed
from ptheta.data.documents.corpus import Corpus
from ptheta.data.formats import ending_of
from ptheta.data.reading import read, read_text
from ptheta.data.storage import Name

_TEXT_ENDINGS = (".txt", ".text", ".md", ".markdown", ".rst")


def is_plain_text(path: PathLike) -> bool:
    return ending_of(path) in ("", *_TEXT_ENDINGS)


def text_files(folder: Path, first_choice: tuple[str, ...] = ()) -> list[Path]:
    """In all its subfolders, in order: those with the preferred endings, else text, else none."""
    visible = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(folder).parts)
    )
    for endings in first_choice, _TEXT_ENDINGS, ("",):
        if found := [path for path in visible if ending_of(path) in endings]:
            if others := [path.name for path in visible if ending_of(path) not in endings]:
                warnings.warn(
                    f"Read {len(found):,} of the {len(visible):,} files in {folder}. Left out for "
                    f"their endings: {listed(others)}.",
                    stacklevel=2,
                )
            return found
    raise DataError(f"{folder} holds no .txt, .md or .rst files.")


def read_documents(path: PathLike, text: Name, encoding: str) -> tuple[Any, Any]:
    """What `Corpus` takes, and the names of the documents if they have any."""
    if str(path) != STANDARD_STREAM and Path(path).is_dir():
        if text is not None:
            raise SettingError(f"{path} is a folder, so it has no column {text!r}.")
        files = text_files(Path(path))
        texts: Iterator[str] = (read_text(file, encoding) for file in files)
        return texts, [file.relative_to(path).as_posix() for file in files]
    if text is None and is_plain_text(path):
        return read_text(path, encoding).rstrip().split("\n"), None
    return read(path, encoding=encoding, text_columns=True), None


def read_corpus(
    path: PathLike, text: Name = None, *, encoding: str = "utf-8", **options: Any
) -> Corpus:
    """From a folder of text files, a .txt file with a document on each line, or a table's column.

    The `options` are those of `Corpus`. A folder's file names become its `ids`. Blank lines
    are skipped, but counted in the `ids`.
    """
    documents, names = read_documents(path, text, encoding)
    if isinstance(documents, list) and not all(map(str.strip, documents)):
        names = [at for at, line in enumerate(documents) if line.strip()]
        documents = [documents[at] for at in names]
    corpus = Corpus(documents, text, **options)
    corpus.ids = names or corpus.ids
    return corpus
