"""Images written as a contact sheet, a folder of PNG files or an array file."""

import secrets
import shutil
from pathlib import Path
from typing import IO, TYPE_CHECKING
from zipfile import ZipFile

import numpy as np
import pandas as pd
from PIL import Image

from ptheta.core.arrays import Array
from ptheta.core.atomic import STANDARD_STREAM, PathLike, check_writable, replacing
from ptheta.core.errors import DataError, FileError, first_line
from ptheta.core.threads import map_items
from ptheta.data.images.attributes import FILE_COLUMN
from ptheta.data.images.decoding import picture_of
from ptheta.data.images.opening import ATTRIBUTE_FILES
from ptheta.data.images.sheets import png
from ptheta.data.writing import write

if TYPE_CHECKING:
    from ptheta.data.images.images import Images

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


def save_images(images: "Images", path: PathLike) -> None:
    ending = check_destination(path)
    if not ending:
        _save_folder(images, Path(path).resolve())
        return
    if ending == ".png" and not 0 < len(images) <= MOST_ON_A_SHEET:
        raise DataError(
            f"A contact sheet takes 1 to {MOST_ON_A_SHEET:,} images, not {len(images):,}. Save "
            "them to a folder or a .npz file."
        )
    if ending == ".png":
        alone = picture_of(images[:1].pixels[0], images.form.n_levels)
        save_sheet(images.sheet() if len(images) > 1 else alone, path)
        return
    with replacing(path) as draft, draft.open("wb") as file:
        if ending == ".npy":
            np.save(file, images.array)
        else:
            _save_arrays(images, file)


def save_sheet(picture: Image.Image, path: PathLike) -> None:
    with replacing(path) as draft:
        draft.write_bytes(png(picture))


def _save_arrays(images: "Images", file: IO[bytes]) -> None:
    """`np.savez` would take some attributes' names for its own arguments."""
    arrays = {
        f"{name}{'_' * (name == 'images')}": _plain(cells)
        for name, cells in images.attributes.items()
    }
    with ZipFile(file, "w") as archive:
        for name, array in (arrays | {"images": images.array}).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _plain(cells: pd.Series) -> Array:
    """An array that needs no pickle."""
    cells = cells.convert_dtypes() if cells.dtype == object else cells
    if cells.dtype.kind in "biuf" and cells.hasnans:
        return cells.to_numpy(float, na_value=np.nan)
    array = np.array(cells.tolist()) if cells.dtype.kind in "biuf" else cells.to_numpy()
    return array if array.dtype != object else np.where(cells.isna(), "", array).astype(str)


def _file_names(images: "Images") -> list[str]:
    """Their own, as PNG, where those are safe and stay distinct; and otherwise their numbers."""
    own = [f"{name.rpartition('.')[0] or name}.png" for name in images.names or ()]
    is_safe = not any(name.startswith("/") or ".." in name or ":" in name for name in own)
    if is_safe and len({name.casefold() for name in own}) == len(images):
        return own
    return [f"{number:0{len(str(len(images)))}}.png" for number in range(1, len(images) + 1)]


def _save_folder(images: "Images", target: Path) -> None:
    draft, names = target.with_name(f".{secrets.token_hex(6)}.part"), _file_names(images)

    def save(item: tuple[str, Array]) -> None:
        (draft / item[0]).write_bytes(png(picture_of(item[1], images.form.n_levels)))

    try:
        for folder in {draft, *((draft / name).parent for name in names)}:
            folder.mkdir(parents=True, exist_ok=True)
        for part, pixels in images.batches():
            map_items(save, list(zip(names[part], pixels, strict=True)))
        if images.attributes.shape[1]:
            column = FILE_COLUMN + "_" * (FILE_COLUMN in images.attributes)
            listing = pd.concat([pd.Series(names, name=column), images.attributes], axis=1)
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
