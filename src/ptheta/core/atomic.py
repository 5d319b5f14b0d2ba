"""Files that are replaced whole or not at all."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ptheta.core.errors import FileError, SettingError, first_line

PathLike = str | os.PathLike[str]
STANDARD_STREAM = "-"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path` only once it is complete."""
    target = Path(path)
    is_stream = str(path) == STANDARD_STREAM or (target.exists() and not target.is_file())
    try:
        with _streamed(target) if is_stream else _renamed(target.resolve()) as draft:
            yield draft
    except BrokenPipeError:
        raise
    except OSError as error:
        shown = "the output" if str(path) == STANDARD_STREAM else path
        kept = " The file that was there is unchanged." if target.is_file() else ""
        raise FileError(f"Cannot write {shown}: {first_line(error)}.{kept}") from error


@contextmanager
def _renamed(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _streamed(target: Path) -> Iterator[Path]:
    """A pipe or a device must be written to, never renamed over."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft")
        yield draft
        with draft.open("rb") as source:
            if str(target) == STANDARD_STREAM:
                shutil.copyfileobj(source, sys.stdout.buffer)
                sys.stdout.buffer.flush()
            else:
                with target.open("wb") as sink:
                    shutil.copyfileobj(source, sink)


def check_writable(path: PathLike) -> None:
    """Fail now, before long work, where the output plainly has nowhere to go."""
    target = Path(path)
    if target.is_dir():
        raise FileError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise FileError(f"Cannot write {path}: there is no folder {target.parent}.")


def refuse_inside(output: PathLike, *sources: PathLike | None) -> None:
    """Where a source is a folder, a file written into it would be read as part of it next time."""
    for source in filter(None, sources):
        is_folder = str(output) != STANDARD_STREAM and Path(source).is_dir()
        if is_folder and Path(output).resolve().is_relative_to(Path(source).resolve()):
            raise SettingError(f"Inside {source}, the output would become data. Put it elsewhere.")
