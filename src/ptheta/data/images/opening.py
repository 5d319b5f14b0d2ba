"""What a path holds: the source of its images, their names and their attributes."""

import tempfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, FileError, PthetaError, SettingError, first_line, listed
from ptheta.core.settings import check_choice, check_count
from ptheta.data.images import attributes as tables
from ptheta.data.images.arrays import is_idx, read_arrays
from ptheta.data.images.decoding import ENDINGS, MOST_PIXELS, conformed, picture_of
from ptheta.data.images.form import MODES, Form, pixels_of
from ptheta.data.images.sources import Files, Held, Shelf, Source, classes_of, survey

ATTRIBUTE_FILES = ("attributes.csv", "list_attr_celeba.txt", "list_attr_celeba.csv")


class Opened(NamedTuple):
    source: Source
    attributes: pd.DataFrame


class Wanted(NamedTuple):
    """The arguments of `Images.open`."""

    attributes: Any
    size: int | tuple[int, int] | None
    mode: str | None
    array: str | None
    skip_broken: bool
    encoding: str


def holds_images(path: PathLike) -> bool:
    """Whether a path is images, as opposed to a table, sequences or text."""
    path = Path(path)
    ending = path.suffix.lower()
    if path.is_dir():
        shelf = Shelf(path, is_zip=False)
        texts = [name for name in shelf.names if name.endswith((".txt", ".md", ".parquet"))]
        return len(shelf.pictures) > len(texts) - 3 and bool(shelf.pictures)
    if ending == ".npy" and path.is_file():
        try:
            return np.load(path, mmap_mode="r").ndim > 2
        except (ValueError, EOFError):
            return False
    return ending in (".zip", ".npz", *ENDINGS) or is_idx(path)


def open_images(path: PathLike, wanted: Wanted) -> Opened:
    size, mode = _checked_size(wanted.size), wanted.mode
    mode = mode and check_choice("mode", {"gray": "grey", "color": "colour"}.get(mode, mode), MODES)
    place, given = Path(path), wanted.attributes
    frame = None if given is None else tables.frame_of(given, wanted.encoding)
    try:
        place = place.resolve(strict=True) if place.is_dir() else place.absolute()
        if place.suffix.lower() in (".npy", ".npz") or (is_idx(place) and not place.is_dir()):
            return _from_arrays(place, frame, size, mode, wanted.array)
        files = _survey(place, size, mode, wanted.skip_broken)
        if frame is None and files.shelf.path == place:
            frame = _found_beside(files.shelf, wanted.encoding)
    except PthetaError:
        raise
    except OSError as error:
        raise FileError(f"Cannot read {path}: {first_line(error)}.") from error
    except (ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise DataError(f"Cannot read {path} as images: {first_line(error)}.") from error
    if frame is not None:
        return Opened(
            files,
            tables.by_file(
                frame,
                files.names,
                files.shelf.path.stem if files.shelf.is_zip else files.shelf.path.name,
            ),
        )
    classes = classes_of(files.names)
    return Opened(
        files, pd.DataFrame({"label": classes} if classes else {}, range(len(files.names)))
    )


def _checked_size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise SettingError(f"size must be one number or (height, width), not {size!r}.")
    height, width = (check_count("size", side) for side in sides)
    if height * width > MOST_PIXELS:
        raise SettingError(f"size may hold at most {MOST_PIXELS:,} pixels.")
    return height, width


def _survey(path: Path, size: tuple[int, int] | None, mode: str | None, skips: bool) -> Files:
    if not path.is_dir() and path.suffix.lower() != ".zip":
        path.stat()
        return survey(Shelf(path.parent, is_zip=False), [path.name], size, mode, skips)
    shelf = Shelf(path, is_zip=not path.is_dir())
    if not (names := shelf.pictures):
        held = f" It holds {listed(shelf.names)}; give one file." if shelf.names else ""
        raise DataError(f"{path} holds no picture files.{held}")
    return survey(shelf, names, size, mode, skips)


def _found_beside(shelf: Shelf, encoding: str) -> pd.DataFrame | None:
    found = [name for name in shelf.names if name.rpartition("/")[2] in ATTRIBUTE_FILES]
    if not found or len({name.rpartition("/")[0] for name in found}) > 1:
        return None
    if not shelf.is_zip:
        return tables.frame_of(shelf.path / found[0], encoding)
    with tempfile.TemporaryDirectory() as folder, shelf.open(found[0]) as member:
        copy = Path(folder, found[0].rpartition("/")[2])
        copy.write_bytes(member.read())
        return tables.frame_of(copy, encoding)


def _from_arrays(
    path: Path,
    frame: pd.DataFrame | None,
    size: tuple[int, int] | None,
    mode: str | None,
    name: str | None,
) -> Opened:
    array, beside = read_arrays(path, name)
    pixels, form = pixels_of(array)
    # Text has no gap of its own in an array.
    beside = {
        key: np.where(own == "", np.array(None), own) if own.dtype.kind == "U" else own
        for key, own in beside.items()
    }
    wanted = Form.of_mode(*(size or form.shape[:2]), mode or form.mode)
    if (size or mode) and str(wanted) != str(form):
        resized = [conformed(picture_of(own, form.n_levels), wanted) for own in pixels]
        pixels, form = np.array(resized, np.uint8).reshape(-1, *wanted.shape), wanted
    if frame is None:
        frame = tables.frame_of(beside) if beside else pd.DataFrame(index=range(len(pixels)))
    return Opened(Held(pixels, form), tables.by_position(frame, len(pixels)))
