"""One picture file as pixels of a given form."""

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple
from zipfile import BadZipFile

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ptheta.core.arrays import Array
from ptheta.core.errors import DataError, first_line
from ptheta.core.progress import tell
from ptheta.data.images.form import Form, levels_of

MOST_PIXELS = 80_000_000
_COMMON = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif")
# HEIF cannot be read, but such photos must be named, not passed over.
ENDINGS = (*_COMMON, ".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif")

# Pillow's other readers are little used, and one of them runs another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_FAULTS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, BadZipFile, struct.error)
_TURNED = (5, 6, 7, 8)

Opener = Callable[[str], IO[bytes]]


class Header(NamedTuple):
    height: int
    width: int
    mode: str


def header_of(name: str, opener: Opener, is_thorough: bool) -> Header:
    """The upright size and the mode. Being thorough, it decodes the file to see that it can."""
    with _opened(name, opener) as picture:
        if is_thorough:
            picture.load()
        if picture.format in ("TIFF", "GIF") and getattr(picture, "is_animated", False):
            tell(f"{name} holds several pictures, and only the first is taken.")
        width, height = picture.size
        if "exif" in picture.info and picture.getexif().get(ExifTags.Base.Orientation) in _TURNED:
            width, height = height, width
        return Header(height, width, _mode_of(picture))


def decode(name: str, opener: Opener, form: Form) -> Array:
    with _opened(name, opener) as picture:
        # A JPEG can be decoded at a fraction of its size, for a fraction of the time.
        picture.draft(None, (2 * max(form.height, form.width),) * 2)
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
        return conformed(picture, form)


def conformed(picture: Image.Image, form: Form) -> Array:
    """Laid over white, scaled to cover the form, and cut to it about the centre."""
    if picture.mode.startswith(("I", "F")):
        deep = np.asarray(picture)
        is_plain = picture.mode == "F" or (
            picture.mode == "I" and deep.max() <= 255 and picture.format == "TIFF"
        )
        picture = Image.fromarray(
            levels_of(deep if is_plain else deep.clip(0, 65535).astype(np.uint16))
        )
    elif picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if picture.mode != (mode := "RGB" if form.n_channels > 1 else "L"):
        picture = picture.convert(mode)
    if picture.size != (form.width, form.height):
        picture = ImageOps.fit(picture, (form.width, form.height), Image.Resampling.LANCZOS)
    pixels = np.asarray(picture).reshape(form.shape)
    return pixels >> 7 if form.n_levels == 2 else pixels


def array_of(picture: Image.Image) -> Array:
    """A Pillow image as its file would open."""
    upright = ImageOps.exif_transpose(picture)
    form = Form.of_mode(upright.height, upright.width, _mode_of(upright))
    return form.presented(conformed(upright, form))


def mask_in(name: str, opener: Opener, form: Form) -> Array:
    """True wherever a picture has any of its brighter half, or any stroke on a clear layer."""
    with _opened(name, opener) as opened:
        picture = ImageOps.exif_transpose(opened)
        alpha = np.asarray(picture.convert("RGBA"))[..., 3]
        levels = alpha if np.ptp(alpha) else np.asarray(picture.convert("F"))
    marks = Image.fromarray((levels > levels.max() / 2).astype(np.float32))
    return np.asarray(ImageOps.fit(marks, (form.width, form.height), Image.Resampling.BOX)) > 1e-6


def picture_of(pixels: Array, n_levels: int) -> Image.Image:
    """Of one image's pixels."""
    if pixels.shape[2] > 1:
        return Image.fromarray(pixels * np.uint8(255 // (n_levels - 1)))
    return Image.fromarray(pixels[..., 0].astype(bool) if n_levels == 2 else pixels[..., 0])


def _mode_of(picture: Image.Image) -> str:
    if picture.mode in ("P", "PA"):
        palette = np.reshape(picture.getpalette() or (), (-1, 3))
        return "grey" if (palette == palette[:, :1]).all() else "colour"
    if picture.mode == "1":
        return "binary"
    return "grey" if Image.getmodebase(picture.mode) == "L" else "colour"


@contextmanager
def _opened(name: str, opener: Opener) -> Iterator[Image.Image]:
    too_large = f"{name} has more than {MOST_PIXELS:,} pixels, the limit for one image"
    try:
        with opener(name) as stream, Image.open(stream, formats=_FORMATS) as picture:
            if picture.width * picture.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield picture
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise _broken(too_large) from error
    except UnidentifiedImageError as error:
        raise _broken(f"{name} is broken, or is none of {', '.join(_FORMATS)}") from error
    except (*_FAULTS, zlib.error) as error:
        raise _broken(f"Cannot read the image {name}: {first_line(error)}") from error


def _broken(cause: str) -> DataError:
    return DataError(f"{cause}. Remove it, or skip such files: skip_broken=True, --skip-broken.")
