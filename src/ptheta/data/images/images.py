"""A set of images of one size, and what is known of each."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import tell
from ptheta.core.settings import Seed, check_count, generator
from ptheta.data.images import saving, statistics
from ptheta.data.images.attributes import by_position, frame_of
from ptheta.data.images.decoding import array_of, picture_of
from ptheta.data.images.form import Form, pixels_of
from ptheta.data.images.matching import described, matches
from ptheta.data.images.on_dask import Blocks, SharedFiles
from ptheta.data.images.opening import Wanted, open_images
from ptheta.data.images.sheets import png, sheet
from ptheta.data.images.sources import Files, Held, Source
from ptheta.data.parts.on_dask import is_dask
from ptheta.data.schema import find_column
from ptheta.data.storage import Name

_SHOWN_IN_NOTEBOOKS = 40


class Images:
    """Images from an array (n, height, width) or (n, height, width, channels).

    `bool` is binary and `uint8` has 256 levels. Floats that never pass 1 are shares of white.
    `attributes` is a table with a row for each image, or one label for each.

    >>> images = Images(np.arange(12).reshape(3, 2, 2), {"hat": [True, False, True]})
    >>> images.where({"hat": True}).mean().tolist()
    [[4.0, 5.0], [6.0, 7.0]]
    """

    def __init__(self, array: Any, attributes: Any = None) -> None:
        if isinstance(array, str | PurePath):
            raise DataError(f"Expected an array, not a path. Use Images.open({str(array)!r}).")
        if isinstance(array, list | tuple):
            array = [array_of(own) if isinstance(own, Image.Image) else own for own in array]
        source = Blocks(array) if is_dask(array) else Held(*pixels_of(array))
        n = len(array) if isinstance(source, Blocks) else len(source.pixels)
        self._adopt(source, n)
        if attributes is not None:
            frame = frame_of(attributes.compute() if is_dask(attributes) else attributes)
            self.attributes = by_position(frame, n)

    @cached_property
    def attributes(self) -> pd.DataFrame:
        """A row for each image."""
        # Making even an empty frame takes longer than the mean of a few small images.
        return pd.DataFrame(index=range(len(self)))

    def _adopt(self, source: Source, n: int) -> None:
        self._source = source
        self._rows: Ints = np.arange(n)
        self._names = source.names if isinstance(source, Files) else None
        self._selection = ""

    @classmethod
    def open(
        cls,
        path: PathLike,
        attributes: Any = None,
        *,
        size: int | tuple[int, int] | None = None,
        mode: str | None = None,
        array: str | None = None,
        skip_broken: bool = False,
        encoding: str = "utf-8",
    ) -> "Images":
        """A folder, a zip, one picture, or a .npz, .npy or IDX file. Pictures are read as needed.

        Args:
            attributes: a table or its path, with a column that names the files. By default it is
                what lies beside the images: a table, subfolders, arrays or IDX labels.
            size: (height, width) to scale and cut every image to; by default the commonest.
            mode: "binary", "grey" or "colour"; by default the richest among the files.
            array: which of a .npz file's arrays holds the images.
            skip_broken: decode every file now, and leave out those that fail or are too large.
        """
        images = cls.__new__(cls)
        wanted = Wanted(attributes, size, mode, array, skip_broken, encoding)
        source, images.attributes = open_images(path, wanted)
        images._adopt(source, len(images.attributes))
        return images

    @property
    def form(self) -> Form:
        return self._source.form

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.form.shape[: 2 + self.form.has_axis])

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool if self.form.n_levels == 2 else np.uint8)

    @property
    def names(self) -> list[str] | None:
        """Of the files that they came from."""
        return None if self._names is None else [self._names[row] for row in self._rows]

    @property
    def pixels(self) -> Array:
        """All of them as uint8 (n, height, width, channels), even if binary or grey."""
        source, rows = self._source, self._rows
        if isinstance(source, Held) and np.array_equal(rows, np.arange(len(source.pixels))):
            return source.pixels
        return source.read(rows)

    @property
    def array(self) -> Array:
        """All of them, of this `shape` and `dtype`."""
        return self.form.presented(self.pixels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        """A number gives that image's array; a slice, a list or a mask gives `Images`."""
        if isinstance(key, Integral):
            return self.form.presented(self._source.read(self._rows[[int(key)]]))[0]
        if isinstance(key, tuple) and key[1:] != (...,):
            return self.array[key]
        key = key[0] if isinstance(key, tuple) else key
        if isinstance(key, str):
            raise DataError(f"Images are chosen by position. Use images.attributes[{key!r}].")
        places = np.arange(len(self))[key if isinstance(key, slice | list) else np.asarray(key)]
        chosen = copy.copy(self)
        chosen._rows, chosen._selection = self._rows[places], ""
        chosen.attributes = self.attributes.take(places).reset_index(drop=True)
        return chosen

    def __iter__(self) -> Iterator[Array]:
        for _, pixels in self.batches():
            yield from self.form.presented(pixels)

    def batches(self) -> Iterator[tuple[slice, Array]]:
        """Slices of the images, each with its `pixels`."""
        for part in statistics.batch_slices(len(self), self.form.size):
            yield part, self._source.read(self._rows[part])

    @staticmethod
    def joined(parts: Sequence["Images"]) -> "Images":
        """Of one form, one after another."""
        frame = pd.concat([own.attributes for own in parts], ignore_index=True)
        return Images(np.concatenate([own.array for own in parts]), frame)

    def replaced(self, pixels: Array, attributes: pd.DataFrame | None = None) -> "Images":
        """The same images with other `pixels`."""
        other = copy.copy(self)
        other._adopt(Held(pixels, self.form), len(pixels))
        other.attributes = self.attributes if attributes is None else attributes
        other._names = self.names
        return other

    def on_dask(self) -> "Images":
        """The same files, whose statistics Dask's workers take. They must see the same path."""
        if not isinstance(source := self._source, Files):
            raise DataError("Only picture files can be shared out. For an array, use dask.array.")
        shared = copy.copy(self)
        shared._source = SharedFiles(source.shelf, source.names, source.form)
        return shared

    def select(self, *names: Name) -> "Images":
        """With only these attributes, so that a model is conditioned on no others."""
        wanted = names[0] if len(names) == 1 and isinstance(names[0], list) else names
        chosen, known = copy.copy(self), list(self.attributes)
        places = dict.fromkeys(find_column(name, known) for name in wanted)
        chosen.attributes = self.attributes.iloc[:, list(places)]
        return chosen

    def where(self, given: Mapping[Name, Any]) -> "Images":
        """Those whose attributes have a value, one of a list, or lie `between` two."""
        chosen = self[matches(self.attributes, given)]
        verb = f"match {described(given)}" if given else "are taken"
        chosen._selection = f"{len(chosen):,} of {len(self):,} images {verb}"
        return chosen

    def mean(self) -> Floats:
        """The average image, as `np.mean(array, axis=0)`."""
        return self._image(statistics.totals(*self._summarised()) / len(self))

    def median(self) -> Floats:
        """Each value's median, as `np.median(array, axis=0)`."""
        return self._image(statistics.median(*self._summarised()))

    def histogram(self, at: tuple[int, int] | None = None) -> Ints:
        """How many images have each level: an image's shape and then the levels.

        `at` is the (row, column) of the only pixel to count.
        """
        form, band = self.form, slice(0, self.form.size)
        if at is not None:
            if np.shape(at) != (2,) or not (0 <= at[0] < form.height and 0 <= at[1] < form.width):
                raise SettingError(f"There is no pixel at {at} in images of {form}.")
            start = (at[0] * form.width + at[1]) * form.n_channels
            band = slice(start, start + form.n_channels)
        counts = statistics.histogram(*self._summarised(), band)
        return counts.reshape(*self.shape[1 if at is None else 3 :], form.n_levels)

    def resample(self, n: int = 1, *, random_state: Seed = None) -> "Images":
        """New images in which each pixel, with all its channels, is that of a random image."""
        count, rng = check_count("n", n, least=0), generator(random_state)
        drawn = statistics.resample(*self._summarised(), count, rng)
        return Images(self.form.presented(drawn.reshape(count, *self.form.shape)))

    def _summarised(self) -> tuple[Source, Ints]:
        if not len(self):
            raise DataError("There are no images.")
        if self._selection:
            tell(f"{self._selection}.")
        return self._source, self._rows

    def _image(self, values: Floats) -> Floats:
        return self.form.shaped(values.reshape(self.form.shape))

    def sheet(
        self, captions: Sequence[str] | None = None, columns: int | None = None
    ) -> Image.Image:
        """A contact sheet as a Pillow image, by default with the attributes as captions."""
        if not len(self) or (captions is not None and len(captions) not in (0, len(self))):
            raise DataError("A sheet needs at least one image, and a caption for each or for none.")
        if captions is None:
            captions = [_caption(row) for row in self.attributes.to_dict("records")]
        return sheet(self.pixels, self.form.n_levels, captions, columns)

    def save(self, path: PathLike) -> None:
        """Write a .png contact sheet (one image alone is written as it is), a .npz or .npy file, or
        a new folder with a PNG file for each image and their attributes.
        """
        ending = saving.check_destination(path)
        if not ending:
            saving.save_folder(self.batches(), self.form, self.names, self.attributes, path)
        elif ending != ".png":
            saving.save_arrays(self.array, self.attributes if ending == ".npz" else None, path)
        elif 0 < len(self) <= saving.MOST_ON_A_SHEET:
            alone = picture_of(self[:1].pixels[0], self.form.n_levels)
            saving.save_sheet(self.sheet() if len(self) > 1 else alone, path)
        else:
            raise DataError(
                f"A contact sheet takes 1 to {saving.MOST_ON_A_SHEET:,} images, not {len(self):,}. "
                "Save them to a folder or a .npz file."
            )

    def __repr__(self) -> str:
        names = ", ".join(map(str, self.attributes.columns))
        return f"Images({self._selection or f'{len(self):,}'}, {self.form}{names and '; '}{names})"

    def _repr_png_(self) -> bytes | None:
        return png(self[:_SHOWN_IN_NOTEBOOKS].sheet()) if len(self) else None


def is_images(data: Any) -> bool:
    """Whether data is `Images`, or an array that can be nothing else."""
    return isinstance(data, Images) or (
        (isinstance(data, np.ndarray) or is_dask(data)) and getattr(data, "ndim", 0) in (3, 4)
    )


def _caption(row: Mapping[Name, Any]) -> str:
    """Of many truth values, only the true ones."""

    def shown(name: Name, value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return str(name) if value else f"no {name}" if len(row) < 4 else ""
        text = f"{value:.3g}" if isinstance(value, float) else str(value)
        return text if isinstance(value, str) else f"{name} {text}"

    return ", ".join(filter(None, (shown(*pair) for pair in row.items() if not pd.isna(pair[1]))))
