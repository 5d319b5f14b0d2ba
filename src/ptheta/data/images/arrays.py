"""Images that are stored as arrays: .npy, .npz and the IDX files of MNIST."""

import gzip
import math
import re
from pathlib import Path

import numpy as np

from ptheta.core.arrays import Array
from ptheta.core.errors import DataError, SettingError, listed, suggest

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_idx(path: Path) -> bool:
    return bool(re.search(r"(^|[-._])(idx\d?|ubyte)([-._]ubyte)?(\.gz)?$", path.name.lower()))


def read_idx(path: Path) -> Array:
    content = path.read_bytes()
    content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise DataError(f"{path} is not an IDX file.")
    shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
    cell, start = np.dtype(_IDX_TYPES[content[2]]), 4 + 4 * len(shape)
    if len(content) - start != math.prod(shape) * cell.itemsize:
        raise DataError(
            f"{path} does not hold the {shape} values that it declares. Fetch it again."
        )
    values = np.frombuffer(content, cell, offset=start).reshape(shape)
    return values.astype(cell.newbyteorder("="))


def read_arrays(path: Path, name: str | None) -> tuple[Array, dict[str, Array]]:
    """The images, and whatever is stored beside them with one value for each."""
    if is_idx(path):
        labels = path.with_name(re.sub(r"images([-._])idx3", r"labels\1idx1", path.name))
        has_labels = labels != path and labels.exists()
        return read_idx(path), {"label": read_idx(labels)} if has_labels else {}
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="c"), {}
    with np.load(path) as archive:
        arrays = dict(archive)
    stacks = [key for key, array in arrays.items() if array.ndim in (3, 4)]
    if name is None and len(stacks) != 1 and "images" not in stacks:
        raise DataError(
            f"{path} holds {len(stacks)} arrays of images among {listed(arrays)}. Name one with "
            "array= (--array)."
        )
    name = name or ("images" if "images" in stacks else stacks[0])
    if name not in stacks:
        raise SettingError(f"{path} has no images named {name!r}. {suggest(name, stacks)}")
    n = len(arrays[name])
    beside = {key: own.reshape(n) for key, own in arrays.items() if own.shape in ((n,), (n, 1))}
    if sum(len(arrays[key]) == n for key in stacks) > 1 and "_" in name:
        # The labels of x_test are y_test, not y_train.
        others = {word for key in stacks if key != name for word in key.split("_")} - set(
            name.split("_")
        )
        beside = {key: own for key, own in beside.items() if not others & set(key.split("_"))}
    return arrays[name], beside
