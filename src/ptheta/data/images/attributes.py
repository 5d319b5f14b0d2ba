"""What is known of each image: reading it, and matching its rows to files."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from ptheta.core.arrays import Ints
from ptheta.core.errors import DataError, listed
from ptheta.core.progress import tell
from ptheta.data.formats import ending_of
from ptheta.data.images.arrays import is_idx, read_idx
from ptheta.data.reading import read, read_lines
from ptheta.data.table import Table, with_named_index

FILE_COLUMN = "file"
_ROWS_LOOKED_AT = 50_000


def frame_of(attributes: Any, encoding: str = "utf-8") -> pd.DataFrame:
    """From a path, any table, or one label for each image."""
    if isinstance(attributes, str | PurePath):
        attributes = _with_truths(_read(Path(attributes), encoding))
    is_labels = isinstance(attributes, list | tuple | np.ndarray | pd.Series | pd.Categorical)
    if is_labels and np.ndim(attributes) == 1 and not isinstance(next(iter(attributes), 0), dict):
        labels = pd.Series(attributes)
        attributes = labels.to_frame("label" if labels.name is None else labels.name)
    table = Table.of(attributes)
    frame = table.source
    if table.container != "pandas":
        frame = pd.DataFrame(frame) if table.container == "numpy" else frame.to_pandas()
    return frame


def _read(path: Path, encoding: str) -> Any:
    if is_idx(path):
        return read_idx(path)
    if ending_of(path) == ".txt":
        lines = read_lines(path, encoding)
        if lines[0].strip().isdigit() and len(lines) > 1 and not lines[1].strip().isdigit():
            return parse_celeba(lines, path)
    return read(path, encoding=encoding)


def parse_celeba(lines: Sequence[str], path: object) -> pd.DataFrame:
    """A count, the attributes' names, and then a file name and its values on each line."""
    names, files, rows = lines[1].split(), [], []
    if not names:
        raise DataError(f"Line 2 of {path} must hold the attributes' names.")
    for number, line in enumerate(lines[2:], 3):
        if cells := line.split(None, 1):
            try:
                values = np.array(cells[-1].split(), np.int32)
            except (ValueError, OverflowError):
                values = np.empty(0, np.int32)
            if len(cells) < 2 or len(values) != len(names):
                raise DataError(
                    f"Line {number} of {path} must hold a file name and {len(names)} whole "
                    "numbers, one for each name on line 2."
                )
            files.append(cells[0])
            rows.append(values)
    if str(len(rows)) != lines[0].strip():
        tell(f"Line 1 of {path} promises {lines[0].strip()} rows, but it has {len(rows):,}.")
    values = np.reshape(rows, (len(rows), len(names)))
    return pd.DataFrame(values, pd.Index(files, name="image_id"), names)


def _with_truths(frame: Any) -> Any:
    """Where all of a file's numbers are 1 and -1, as in CelebA's, they are True and False."""
    if not isinstance(frame, pd.DataFrame):
        return frame
    signs = [
        name
        for name, cells in frame.items()
        if cells.dtype.kind in "if" and not _may_name_files(cells)
    ]
    values = frame[signs].to_numpy(float, na_value=np.nan)
    if not ((values == -1).any() and np.isin(values[~np.isnan(values)], (-1, 1)).all()):
        return frame
    frame = frame.copy()
    for name in signs:
        truths, gaps = frame[name] > 0, frame[name].isna()
        frame[name] = truths.astype("boolean").mask(gaps) if gaps.any() else truths
    return frame


def by_position(frame: pd.DataFrame, n_images: int) -> pd.DataFrame:
    if len(frame) != n_images:
        raise DataError(
            f"There are {n_images:,} images but {len(frame):,} rows of attributes. Give one row "
            "for each image."
        )
    return frame.reset_index(drop=True)


def by_file(frame: pd.DataFrame, names: Sequence[str], folder: str) -> pd.DataFrame:
    """A row for each file, found by the column that names the most of them."""
    if frame.index.name is None and frame.index.dtype.kind not in "iu":
        frame = frame.rename_axis("(index)")
    frame = with_named_index(frame).reset_index(drop=True)
    keys = _keys_of([f"{folder}/{name}" for name in names])
    found = {
        column: _places(cells, keys)
        for column, cells in frame.items()
        if _may_name_files(cells.head(_ROWS_LOOKED_AT))
    }
    merits = {
        own: ((places >= 0).sum(), frame[own].dtype.kind not in "iu")
        for own, places in found.items()
    }
    column = max(merits, key=merits.__getitem__, default=None)
    if column is None or not (found[column] >= 0).any():
        raise DataError(
            f"No column of the attributes ({listed(frame.columns)}) names the files, such as "
            f"{names[0]!r}. Add one. Any folders in it must be those that the files are in."
        )
    places = found[column][found[column] >= 0]
    if (counts := np.bincount(places, minlength=len(names))).max() > 1:
        raise DataError(
            f"The attributes have {counts.max()} rows for {names[int(counts.argmax())]}."
        )
    if len(lacking := np.flatnonzero(counts == 0)):
        tell(
            f"{len(lacking):,} of {len(names):,} images have no row of attributes, so theirs are "
            f"unknown: {listed(names[at] for at in lacking.tolist())}."
        )
    rows = frame[found[column] >= 0].drop(columns=column).set_axis(places)
    if len(lacking):
        rows = rows.convert_dtypes()
    return rows.reindex(range(len(names)))


def _may_name_files(cells: pd.Series) -> bool:
    """Labels are numbers too, so numbers need a heading that says what they are."""
    if cells.dtype.kind in "iu":
        return cells.is_unique and bool(
            re.search(r"id$|file|image|img|name", str(cells.name).lower())
        )
    return cells.dtype.kind in "OU" and cells.nunique() > len(cells) / 2


def _keys_of(names: Sequence[str]) -> dict[str, int]:
    """The ways to name each file that name no other: its path, any end of that, or its stem."""
    ways = []
    for name in names:
        parts = name.casefold().split("/")
        stem = parts[-1].rpartition(".")[0]
        ends = {"/".join(parts[at:]) for at in range(len(parts))}
        ways.append({*ends, stem, stem.lstrip("0") or "0"} if stem.isdigit() else {*ends, stem})
    counts = Counter(key for own in ways for key in own)
    keys = {key: at for at, own in enumerate(ways) for key in own if counts[key] == 1}
    return keys | {name.casefold().partition("/")[2]: at for at, name in enumerate(names)}


def _places(cells: pd.Series, keys: dict[str, int]) -> Ints:
    def place(cell: object) -> int:
        # The table may know folders above the one that was opened.
        path = str(cell).strip().replace("\\", "/").casefold()
        while path not in keys and path.count("/") > 1:
            path = path.partition("/")[2]
        return keys.get(path, keys.get(path.rpartition(".")[0], -1))

    return np.array([place(cell) for cell in cells.tolist()], np.intp)
