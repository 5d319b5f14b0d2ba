"""The size and the kind of pixel that a set of images shares."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ptheta.core.arrays import Array
from ptheta.core.errors import DataError
from ptheta.core.progress import tell
from ptheta.core.records import stored

MODES = ("binary", "grey", "colour")


@stored("image_form")
@dataclass(frozen=True)
class Form:
    """Inside ptheta, *pixels* are uint8 levels of shape (n, height, width, channels).

    `has_axis` says whether the user's arrays have the last of those axes.
    """

    height: int
    width: int
    n_channels: int
    n_levels: int
    has_axis: bool

    @classmethod
    def of_mode(cls, height: int, width: int, mode: str) -> "Form":
        is_colour = mode == "colour"
        return cls(height, width, 3 if is_colour else 1, 2 if mode == "binary" else 256, is_colour)

    @property
    def mode(self) -> str:
        return "colour" if self.n_channels > 1 else "binary" if self.n_levels == 2 else "grey"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.n_channels

    @property
    def size(self) -> int:
        return self.height * self.width * self.n_channels

    def __str__(self) -> str:
        return f"{self.height} x {self.width} {self.mode}"

    def shaped(self, array: Array) -> Array:
        """Without the axis of channels, unless the user has it."""
        return array if self.has_axis else array[..., 0]

    def presented(self, pixels: Array) -> Array:
        return self.shaped(pixels.view(bool) if self.n_levels == 2 else pixels)

    def rounded(self, levels: Array) -> Array:
        """The nearest valid pixels."""
        nearest = np.rint(np.nan_to_num(levels)).clip(0, self.n_levels - 1)
        return nearest.astype(np.uint8).reshape(-1, *self.shape)


def pixels_of(data: Any) -> tuple[Array, Form]:
    """A user's array of images as pixels. One that needs no conversion is not copied."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError(
            "The images differ in size. Resize them, or open them as files with Images.open."
        ) from error
    if array.ndim not in (3, 4) or 0 in array.shape[1:]:
        raise DataError(
            "Images need the shape (n, height, width) or (n, height, width, channels), not "
            f"{array.shape}. One image alone is image[None]."
        )
    has_axis = array.ndim == 4
    if has_axis and array.shape[3] not in (1, 3, 4):
        raise DataError(
            f"The last axis of {array.shape} must hold 1, 3 or 4 channels. If they come first, "
            "use array.transpose(0, 2, 3, 1)."
        )
    n_levels = 2 if array.dtype == bool else 256
    if array.dtype == np.uint16 and 0 < array.max(initial=0) < 2**12:
        tell("uint16 runs to 65,535, so these images come out nearly black. Rescale them.")
    pixels = levels_of(array if has_axis else array[..., None])
    if pixels.shape[3] == 4:
        alpha = pixels[..., 3:] / np.float32(n_levels - 1)
        pixels = np.rint(pixels[..., :3] * alpha + (n_levels - 1) * (1 - alpha)).astype(np.uint8)
    height, width, n_channels = pixels.shape[1:]
    return np.ascontiguousarray(pixels), Form(height, width, n_channels, n_levels, has_axis)


def levels_of(array: Array) -> Array:
    """uint16 runs to 65,535 and floats that never pass 1 run to 1. Other numbers run to 255."""
    if array.dtype in (np.uint8, bool):
        return array.view(np.uint8)
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if array.dtype.kind not in "iuf":
        raise DataError(f"Pixels must be numbers or truth values, not {array.dtype}.")
    low, high = array.min(initial=0), array.max(initial=0)
    is_share = array.dtype.kind == "f" and high <= 1 + 1e-4
    # Shares that overshoot, as after a filter, would come out black as levels.
    is_doubtful = not is_share and high < 2 and array.dtype.kind == "f"
    if not (low >= -1e-4 and high <= 255) or is_doubtful:
        raise DataError(
            f"Pixels must run from 0 to 255, or from 0.0 to 1.0, and these run from {low} to "
            f"{high}. Rescale them; to mark unknown pixels, give impute a mask."
        )
    return (np.rint(array * (255 if is_share else 1)) if array.dtype.kind == "f" else array).astype(
        np.uint8
    )
