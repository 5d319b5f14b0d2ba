"""Images written as a contact sheet, a folder of PNG files or an array file."""

import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
from PIL import Image

from ptheta.core.arrays import Array
from ptheta.core.atomic import STANDARD_STREAM, PathLike, check_writable, replacing
from ptheta.core.errors import FileError, first_line
from ptheta.core.threads import map_items
from ptheta.data.images.attributes import FILE_COLUMN
from ptheta.data.images.decoding import picture_of
from ptheta.data.images.form import Form
from ptheta.data.images.opening import ATTRIBUTE_FILES
from ptheta.data.images.sheets import png
from ptheta.data.writing import write

MOST_ON_A_SHEET = 2500


def check_destination(path: PathLike) -> str:
    """Fail before long work if images could not be written there. Returns the ending."""
    target = Path(path)
    ending = "" if target.is_dir() or str(path).endswith("/") else target.suffix.lower()
    if ending not in (".png", ".npz", ".npy", "") or str(path) == STANDARD_STREAM:
        raise FileError(
            f"Cannot write images to {path}. Give a .png file for a contact sheet, a new folder "
            "for a PNG file each, or a .npz or .npy file."
        )
    if not ending and target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileError(f"{path} is there already. Give a new or empty folder.")
    if not target.is_dir():
        check_writable(path)
    return ending


def save_sheet(picture: Image.Image, path: PathLike) -> None:
    with replacing(path) as draft:
        draft.write_bytes(png(picture))


def save_arrays(images: Array, attributes: pd.DataFrame | None, path: PathLike) -> None:
    """A .npz file or, with no attributes at all, a .npy file."""
    with replacing(path) as draft, draft.open("wb") as file:
        if attributes is None:
            np.save(file, images)
            return
        arrays = {
            f"{name}{'_' * (name == 'images')}": _plain(cells) for name, cells in attributes.items()
        }
        # `np.savez` would take some attributes' names for its own arguments.
        with ZipFile(file, "w") as archive:
            for name, array in (arrays | {"images": images}).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def _plain(cells: pd.Series) -> Array:
    """An array that needs no pickle."""
    cells = cells.convert_dtypes() if cells.dtype == object else cells
    if cells.dtype.kind in "biuf" and cells.hasnans:
        return cells.to_numpy(float, na_value=np.nan)
    array = np.array(cells.tolist()) if cells.dtype.kind in "biuf" else cells.to_numpy()
    return array if array.dtype != object else np.where(cells.isna(), "", array).astype(str)


def _file_names(names: list[str] | None, n: int) -> list[str]:
    """Their own, as PNG, where those are safe and stay distinct; and otherwise their numbers."""
    own = [f"{name.rpartition('.')[0] or name}.png" for name in names or ()]
    is_safe = not any(name.startswith("/") or ".." in name or ":" in name for name in own)
    if is_safe and len({name.casefold() for name in own}) == n:
        return own
    return [f"{number:0{len(str(n))}}.png" for number in range(1, n + 1)]


def save_folder(
    batches: Iterable[tuple[slice, Array]],
    form: Form,
    names: list[str] | None,
    attributes: pd.DataFrame,
    path: PathLike,
) -> None:
    target = Path(path).resolve()
    draft, names = (
        target.with_name(f".{secrets.token_hex(6)}.part"),
        _file_names(names, len(attributes)),
    )

    def save(item: tuple[str, Array]) -> None:
        (draft / item[0]).write_bytes(png(picture_of(item[1], form.n_levels)))

    try:
        for folder in {draft, *((draft / name).parent for name in names)}:
            folder.mkdir(parents=True, exist_ok=True)
        for part, pixels in batches:
            map_items(save, list(zip(names[part], pixels, strict=True)))
        if attributes.shape[1]:
            column = FILE_COLUMN + "_" * (FILE_COLUMN in attributes)
            listing = pd.concat([pd.Series(names, name=column), attributes], axis=1)
            write(listing, draft / ATTRIBUTE_FILES[0])
        if not target.exists():
            draft.rename(target)
            return
        # The empty folder may be somebody's working folder, so it stays.
        for entry in draft.iterdir():
            shutil.move(entry, target / entry.name)
    except OSError as error:
        raise FileError(f"Cannot write {target}: {first_line(error)}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
