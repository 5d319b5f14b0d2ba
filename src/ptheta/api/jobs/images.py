"""The shell's jobs on images."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ptheta.api.jobs.refusing import refuse_table
from ptheta.api.jobs.tables import with_columns
from ptheta.core.arrays import Array
from ptheta.core.errors import DataError, SettingError, suggest
from ptheta.core.progress import muted
from ptheta.core.settings import check_choice, generator
from ptheta.data.conditions import parse_conditions
from ptheta.data.images.decoding import mask_in
from ptheta.data.images.images import Images
from ptheta.data.images.matching import described, whole_schema
from ptheta.data.images.saving import MOST_ON_A_SHEET, check_destination, save_sheet
from ptheta.data.images.sources import Shelf
from ptheta.data.schema import find_column

STATISTICS = ("mean", "median", "resampled")
REGIONS = ("top", "bottom", "left", "right", "centre")

_PAIRS_A_ROW = 5


class Opening(NamedTuple):
    """What the options say about a path of images."""

    attributes: str | None = None
    use: Sequence[str] | None = None
    where: Sequence[str] | None = None
    size: str | None = None
    mode: str | None = None
    array: str | None = None
    skip_broken: bool | None = None

    def options(self) -> dict[str, Any]:
        return {name: value or None for name, value in self._asdict().items()}

    def open(self, path: str, encoding: str, like: Any = None) -> Images:
        """In the form of a model's images, or of other images, if those are given."""
        refuse_table(path, "this takes pictures: a file, a folder or a zip")
        form = like and (like.form if isinstance(like, Images) else like.images_.form)
        images = Images.open(
            path,
            self.attributes,
            size=form.shape[:2] if form else self._size(),
            mode=form.mode if form else self.mode,
            array=self.array,
            skip_broken=bool(self.skip_broken),
            encoding=encoding,
        )
        images = images.where(conditions(self.where, images)) if self.where else images
        if not self.use:
            return images
        return images.select(
            [name for own in self.use for name in own.split(",") if name != "none"]
        )

    def _size(self) -> tuple[int, int] | None:
        if self.size is None:
            return None
        if not (found := re.fullmatch(r"(\d{1,9})(?:[x,](\d{1,9}))?", self.size.lower())):
            raise SettingError(f"Write --size as 64 or as HEIGHTxWIDTH, not {self.size!r}.")
        return int(found[1]), int(found[2] or found[1])


def conditions(texts: Sequence[str], images: Images) -> dict[Any, Any]:
    return parse_conditions(texts, whole_schema(images.attributes)[0])


def model_conditions(texts: Sequence[str], model: Any) -> dict[Any, Any]:
    attributes = model.images_.attributes
    return parse_conditions(texts, attributes.required().encoding.schema) if texts else {}


def averages(
    images: Images, given: Sequence[str], by: str | None, kinds: Sequence[str], seed: int | None
) -> Images:
    """Each statistic of the images that match, or of each level of `by` among them."""
    wanted, rng = conditions(given, images) if given else {}, generator(seed)
    groups = [wanted]
    if by is not None:
        name = images.attributes.columns[find_column(by, list(images.attributes))]
        levels = images.where(wanted).attributes[name].dropna().unique()
        groups = [wanted | {name: level} for level in pd.Series(levels).sort_values().tolist()]
    pictures, records = [], []
    for group in groups:
        own = images.where(group)
        for at, kind in enumerate(kinds):
            check_choice("--statistic", kind, STATISTICS)
            with muted(at > 0):
                levels = (
                    own.resample(random_state=rng)[0]
                    if kind == "resampled"
                    else getattr(own, kind)()
                )
            pictures.append(np.rint(levels * (255 / (images.form.n_levels - 1))).astype(np.uint8))
            records.append({"statistic": f"{kind} of {len(own):,}", "given": described(group)})
    return Images(pictures, records)


def mask_of(text: str | None, model: Any) -> Array:
    """A named half or the centre, or the white pixels of a picture."""
    form = model.images_.form
    if text is None:
        raise SettingError(f"Give --mask: {', '.join(REGIONS)}, or a picture that is white there.")
    if text.replace("center", "centre") not in REGIONS:
        if not Path(text).is_file():
            raise SettingError(f"There is no mask {text!r}. {suggest(text, REGIONS)}")
        if not (marks := mask_in(text, Shelf(Path(), is_zip=False).open, form)).any():
            raise DataError(f"{text} marks no pixel. Paint white where images are to be restored.")
        return marks
    down, across = ((np.indices(form.shape[:2]).T + 0.5) / form.shape[:2] - 0.5).T
    middle = np.maximum(abs(down), abs(across)) < 0.25
    return {"top": down < 0, "bottom": down > 0, "left": across < 0, "right": across > 0}.get(
        text, middle
    )


def masked(images: Images, hidden: Array) -> Images:
    """With the hidden pixels grey, or black if they are binary."""
    grey = np.uint8((images.form.n_levels - 1) // 2)
    return images.replaced(np.where(hidden[..., None], grey, images.pixels))


def save_changed(before: Images, after: Images, words: tuple[str, str], path: str) -> None:
    """On a contact sheet, each result stands beside what it was made from."""
    if check_destination(path) != ".png" or not 1 < len(after) <= MOST_ON_A_SHEET:
        after.save(path)
        return
    pairs = np.stack([before.array, after.array], axis=1).reshape(-1, *after.shape[1:])
    save_sheet(Images(pairs).sheet(words * len(after), 2 * _PAIRS_A_ROW), path)


def listed_with(images: Images, added: dict[str, Any]) -> pd.DataFrame:
    """A row for each image: its file or number, its attributes, and these columns."""
    names = {"file": images.names} if images.names else {"image": np.arange(len(images)) + 1}
    known = with_columns(pd.DataFrame(names), dict(images.attributes.items()))
    return with_columns(known, added)


def predicted(model: Any, images: Images, target: str | None) -> pd.DataFrame:
    names = model.images_.attributes.required().encoding.schema.names
    if target is None and len(names) > 1:
        raise SettingError(f"Name the attribute with --target: {', '.join(map(str, names))}.")
    found = model.conditional(images, names[0] if target is None else target)
    shares = zip(found.levels, found.probabilities().T, strict=True)
    return listed_with(images, {"prediction": found.mode(), **{f"p_{a}": p for a, p in shares}})
