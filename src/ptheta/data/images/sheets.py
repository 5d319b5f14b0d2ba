"""Contact sheets: many images in one picture, with captions."""

import io
import math
import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from ptheta.core.arrays import Array
from ptheta.data.images.decoding import picture_of

_LEAST_SIDE = 80
_MOST_SIDE = 320
_GAP = 4
_LINE = 13
_MOST_LINES = 3
_LETTER_WIDTH = 5.6


def sheet(
    pixels: Array, n_levels: int, captions: Sequence[str] = (), n_columns: int | None = None
) -> Image.Image:
    """Small images are enlarged by a whole factor, so that each pixel stays a square."""
    n, height, width = pixels.shape[:3]
    longest = max(height, width)
    zoom = math.ceil(_LEAST_SIDE / longest) if longest <= _MOST_SIDE else _MOST_SIDE / longest
    tile = max(round(width * zoom), 1), max(round(height * zoom), 1)
    n_columns = min(n_columns or max(10, math.isqrt(n)), n)
    n_letters = max(int(tile[0] / _LETTER_WIDTH), 4)
    lines = [
        textwrap.wrap(caption, n_letters, max_lines=_MOST_LINES, placeholder="...")
        for caption in captions
    ]
    across = tile[0] + _GAP
    down = tile[1] + _GAP + _LINE * max(map(len, lines), default=0)
    page = Image.new("RGB", (n_columns * across + _GAP, -(-n // n_columns) * down + _GAP), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(10)
    resampling = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.LANCZOS
    for at, own in enumerate(pixels):
        left, top = _GAP + at % n_columns * across, _GAP + at // n_columns * down
        page.paste(picture_of(own, n_levels).convert("RGB").resize(tile, resampling), (left, top))
        for number, line in enumerate(lines[at] if lines else ()):
            pen.text((left, top + tile[1] + 1 + _LINE * number), line, "black", font)
    return page


def png(picture: Image.Image) -> bytes:
    picture.save(content := io.BytesIO(), "PNG", compress_level=3)
    return content.getvalue()
