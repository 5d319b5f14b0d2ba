"""Where the pixels of images are: in an array, or in files that are decoded when asked for."""

import io
import os
import posixpath
import re
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from ptheta.core.arrays import Array, Ints
from ptheta.core.errors import DataError, listed
from ptheta.core.progress import task, tell
from ptheta.core.threads import map_items, row_slices
from ptheta.data.formats import counting_order
from ptheta.data.images.decoding import ENDINGS, Header, decode, header_of
from ptheta.data.images.form import MODES, Form
from ptheta.data.parts.parts import Parts

_FILES_A_TASK = 16
_zip_lock = threading.Lock()


class Source(ABC):
    form: Form

    @abstractmethod
    def read(self, rows: Ints) -> Array:
        """A new array of these images' pixels."""

    def parts(self, rows: Ints) -> Parts | None:
        """Where the images are elsewhere: a source and its wanted rows for each part of them."""
        return None


@dataclass(eq=False)
class Held(Source):
    pixels: Array
    form: Form

    def read(self, rows: Ints) -> Array:
        return self.pixels.take(rows, axis=0)


@dataclass(eq=False)
class Shelf:
    """A folder or a zip file. Names are relative to it, with forward slashes."""

    path: Path
    is_zip: bool
    _archives: dict[int, ZipFile] = field(default_factory=dict, repr=False)

    @property
    def _archive(self) -> ZipFile:
        # Forked processes would share one position in the file.
        if os.getpid() not in self._archives:
            self._archives[os.getpid()] = ZipFile(self.path)
        return self._archives[os.getpid()]

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, (self.path, self.is_zip)

    @cached_property
    def names(self) -> list[str]:
        """Of all files but hidden ones."""
        found = self._archive.namelist() if self.is_zip else self._walked()
        return sorted(
            (name for name in found if not re.search(r"(^|/)(\.[^/]|__MACOSX/)|/$", name)),
            key=counting_order,
        )

    def _walked(self) -> list[str]:
        def fail(error: OSError) -> None:
            raise error

        names, seen = [], set()
        for folder, inner, files in os.walk(self.path, onerror=fail, followlinks=True):
            if (real := Path(folder).resolve()) in seen:
                inner.clear()
                continue
            seen.add(real)
            prefix = "".join(f"{part}/" for part in Path(folder).relative_to(self.path).parts)
            names += [prefix + name for name in files]
        return names

    @property
    def pictures(self) -> list[str]:
        return [name for name in self.names if name[name.rfind(".") :].lower() in ENDINGS]

    def open(self, name: str) -> IO[bytes]:
        if not self.is_zip:
            return (self.path / name).open("rb")
        with _zip_lock:
            # Pillow seeks, which in a compressed member would inflate it again.
            return io.BytesIO(self._archive.read(name))


@dataclass(eq=False)
class Files(Source):
    shelf: Shelf
    names: Sequence[str]
    form: Form

    def read(self, rows: Ints) -> Array:
        pixels = np.empty((len(rows), *self.form.shape), np.uint8)

        def fill(part: slice) -> None:
            for at in range(part.start, part.stop):
                pixels[at] = decode(self.names[rows[at]], self.shelf.open, self.form)

        map_items(fill, row_slices(len(rows), _FILES_A_TASK))
        return pixels


def survey(
    shelf: Shelf,
    names: Sequence[str],
    size: tuple[int, int] | None,
    mode: str | None,
    skip_broken: bool,
) -> Files:
    """The files at their commonest size and richest mode, unless those are given."""
    if size and mode and not skip_broken:
        return Files(shelf, names, Form.of_mode(*size, mode))
    tally: Counter[Header | None] = Counter()

    def header(name: str) -> Header | None:
        try:
            return header_of(name, shelf.open, skip_broken)
        except DataError:
            if skip_broken:
                return None
            raise

    broken: list[str] = []
    with task("Reading headers", len(names)) as advance:
        for part in row_slices(len(names), 1024):
            # Headers alone are read by Python, so threads would only wait for each other.
            headers = map_items(header, names[part], None if skip_broken else 1)
            tally.update(headers)
            broken += [name for name, own in zip(names[part], headers, strict=True) if not own]
            advance(len(headers))
    if len(broken) == len(names):
        raise DataError(f"None of the images in {shelf.path} can be read: {listed(broken)}.")
    if broken:
        tell(f"Skipped {len(broken):,} broken or oversized file(s): {listed(broken)}.")
    sizes: Counter[tuple[int, int]] = Counter()
    for own in filter(None, tally):
        sizes[own.height, own.width] += tally[own]
    richest = max((own.mode for own in tally if own), key=MODES.index)
    form = Form.of_mode(*(size or sizes.most_common(1)[0][0]), mode or richest)
    if len(sizes) > 1 and not size:
        tell(
            f"The images have {len(sizes):,} sizes. All are scaled and cut about their centres to "
            f"the commonest, {form.height} x {form.width}; give size (--size) for another."
        )
    skipped = set(broken)
    return Files(shelf, [name for name in names if name not in skipped], form)


def classes_of(names: Sequence[str]) -> list[str | None] | None:
    """Each file's folder, below those that all share; None if there is only one."""
    folders = [name.rpartition("/")[0] for name in names]
    distinct = {folder: PurePosixPath(folder).parts for folder in set(folders)}
    if len(distinct) == 1:
        return None
    n_shared = len(PurePosixPath(posixpath.commonpath(list(distinct))).parts)
    labels = {folder: "/".join(parts[n_shared:]) or None for folder, parts in distinct.items()}
    return [labels[folder] for folder in folders]
