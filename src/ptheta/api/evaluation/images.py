"""Whether images look like the real ones, vary as they do, obey their attributes, or are copies."""

import base64
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ptheta.api.evaluation.result import Evaluation
from ptheta.api.evaluation.verdict import GOOD
from ptheta.api.leaderboard import Leaderboard
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.progress import muted
from ptheta.core.settings import Seed, generator
from ptheta.data.columns import Levels
from ptheta.data.images.images import Images
from ptheta.data.images.sheets import png
from ptheta.measures import image_features as measures
from ptheta.models.contract import Model
from ptheta.models.pixels.attributes import Attributes
from ptheta.report.records import Finding, ImageReport, Measure, Sheet

Features = Callable[[Array], Any]

_LEAST_IMAGES = 10
_LEAST_DRAWN = 200
_MOST_COMPARED = 1000
_MOST_TAUGHT = 4000
_SHOWN = 30
_NEAREST_SHOWN = 10
# A figure below this share of the real images' own is a fault.
_FAULTY = 0.75


class _Side(NamedTuple):
    images: Images
    features: Floats


class _Closeness(NamedTuple):
    """For each image: its nearest training image, and whether it is a near copy of that."""

    nearest: Ints
    distances: Floats
    is_copy: Array


def evaluate_images(
    real: Any, maker: Any, holdout: Any, features: Features | None, show_data: bool, seed: Seed
) -> Evaluation:
    real, rng = _wrapped(real), generator(seed)
    board = maker if isinstance(maker, Leaderboard) else None
    model = board.best if board else maker if isinstance(maker, Model) else None
    if model is not None and model.data_kind_ != "images":
        raise DataError(f"The real data is images, and this {type(model).__name__} is not of them.")
    order = rng.permutation(len(real))
    n_spared = 0 if holdout is not None else min(len(real) // 5, _MOST_COMPARED)
    spared, rest = order[:n_spared], order[n_spared:][:_MOST_TAUGHT]
    baseline = real[spared] if holdout is None else _some(_wrapped(holdout), rng)
    synthetic = (
        _some(_wrapped(maker), rng)
        if model is None
        else _wrapped(model.sample(max(len(baseline), _LEAST_DRAWN), random_state=rng))
    )
    for name, own in ("synthetic", synthetic), ("held-out", baseline):
        if str(own.form) != str(real.form):
            raise DataError(f"The real images are {real.form}, and the {name} ones {own.form}.")
    if min(len(synthetic), len(rest)) < _LEAST_IMAGES or len(baseline) < 2:
        raise DataError(f"Evaluation takes at least {_LEAST_IMAGES + 2} images of each kind.")

    made, held, taught = (
        _Side(own, _features(own, features)) for own in (synthetic, baseline, real[rest])
    )
    name = "patch_filters" if features is None else getattr(features, "__name__", "features")
    thumbnails = _thumbnails(real)
    close = _closeness(_thumbnails(synthetic), thumbnails, None)
    usual = _closeness(_thumbnails(baseline), thumbnails, spared if holdout is None else None)
    figures = [
        *_fidelity(made, held, taught, name.strip("<>")),
        *_obedience(made, held, taught),
        Measure("near_copies", close.is_copy.mean(), usual.is_copy.mean(), "copying", _COPIES),
    ]
    if model is not None and model.likelihood_kind_ and holdout is not None:
        figures.append(_bits(model, baseline))
    basis = (
        f"{len(synthetic):,} synthetic images, beside {len(baseline):,} real ones "
        f"{'from the training set' if holdout is None else 'that were held out'}."
    )
    found = _findings({own.name: own for own in figures}, min(len(synthetic), len(baseline)))
    return Evaluation(
        ImageReport(
            found,
            found[0].verdict == GOOD,
            basis,
            figures,
            list(_sheets(synthetic, real, close, rest, show_data)),
            "" if model is None else f"{model.headline()}.",
            board.as_text().to_dict("records") if board else (),
        )
    )


_COPIES = "The share under half as far from a training image as any other training image is."


def _wrapped(data: Any) -> Images:
    return data if isinstance(data, Images) else Images(data)


def _some(images: Images, rng: np.random.Generator) -> Images:
    return images[rng.permutation(len(images))[:_MOST_COMPARED]]


def _features(images: Images, features: Features | None) -> Floats:
    def of(pixels: Array) -> Floats:
        if features is None:
            return measures.patch_features(pixels / np.float32(images.form.n_levels - 1))
        found = np.asarray(features(images.form.presented(pixels)), dtype=float)
        if found.ndim < 2 or len(found) != len(pixels) or not np.isfinite(found).all():
            raise DataError("features must give a row of finite numbers for each image.")
        return found.reshape(len(pixels), -1)

    return np.concatenate([of(pixels) for _, pixels in images.batches()])


def _thumbnails(images: Images) -> Array:
    return np.concatenate([measures.thumbnails(pixels) for _, pixels in images.batches()])


def _closeness(queries: Array, points: Array, own_places: Ints | None) -> _Closeness:
    nearest, distances = measures.nearest(queries, points, own_places)
    others = measures.nearest(points[nearest], points, nearest)[1]
    return _Closeness(nearest, distances, distances <= others / 2)


def _fidelity(made: _Side, held: _Side, taught: _Side, name: str) -> Iterator[Measure]:
    # Each figure depends on the number of images, so both sides have equally many.
    count, reference = (
        min(len(made.images), len(held.images)),
        taught.features[: 2 * _MOST_COMPARED],
    )
    figures: dict[str, tuple[Callable[[Floats], float], str]] = {
        "precision": (
            lambda own: measures.share_among(own, reference),
            "The share that lie among the real images: whether they look right.",
        ),
        "recall": (
            lambda own: measures.share_among(reference, own),
            "The share of real images that lie among them: whether they vary.",
        ),
        f"frechet_{name}": (
            lambda own: measures.frechet_distance(own, reference),
            "The Fréchet distance on these features. Lower is better. It is not FID.",
        ),
    }
    for title, (figure, meaning) in figures.items():
        synthetic, real = (figure(side.features[:count]) for side in (made, held))
        yield Measure(title, synthetic, real, "fidelity", meaning)


def _obedience(made: _Side, held: _Side, taught: _Side) -> Iterator[Measure]:
    shared = [name for name in taught.images.attributes if name in made.images.attributes]
    with muted():
        attributes = Attributes.fit(taught.images.attributes[shared], None, None)[0]
        values = [attributes.read(side.images.attributes) for side in (taught, made, held)]
    for j, column in enumerate(attributes.schema.columns):
        known = ~np.isnan(values[0][:, j])
        if not isinstance(column, Levels) or len(np.unique(values[0][known, j])) < 2:
            continue
        judge = make_pipeline(
            StandardScaler(), LogisticRegression(C=0.03, max_iter=2000, class_weight="balanced")
        )
        judge.fit(taught.features[known].astype(np.float32), values[0][known, j])
        synthetic, real = (
            pd.Series(judge.predict(side.features) == own[:, j]).groupby(own[:, j]).mean().mean()
            for side, own in zip((made, held), values[1:], strict=True)
        )
        meaning = f"How often a classifier of real images finds their {column.name}, by level."
        if not math.isnan(synthetic):
            real = None if math.isnan(real) else real
            yield Measure(f"obeys_{column.name}", synthetic, real, "control", meaning)


def _bits(model: Any, images: Images) -> Measure:
    scores = model.images_.score_samples(images[:_LEAST_DRAWN], as_recorded=True)
    bits = float(-scores.mean() / math.log(2) / images.form.size)
    meaning = "The bits that the model needs for each value of a held-out image, at most."
    return Measure("bits_per_dimension", bits, None, "fidelity", meaning)


def _findings(figures: dict[str, Measure], count: int) -> list[Finding]:
    """A fault must be both large and beyond sampling error."""
    noise, faults = 1.5 / math.sqrt(count), []

    def is_low(own: Measure) -> bool:
        return own.real is not None and own.synthetic < min(_FAULTY * own.real, own.real - noise)

    copies, precision, recall = (figures[name] for name in ("near_copies", "precision", "recall"))
    if copies.synthetic > 2 * (copies.real or 0) + max(0.02, 3 / count):
        reason = f"{copies.synthetic:.0%} of the images are near copies of training images."
        faults.append(Finding("copies its training data", reason))
    for own, verdict, what in [
        (precision, "looks unlike the real images", "of it lies among the real images"),
        (recall, "lacks variety", "of the real images lie among it"),
    ]:
        if is_low(own):
            faults.append(
                Finding(verdict, f"{own.synthetic:.0%} {what}; real ones reach {own.real:.0%}.")
            )
    if ignored := [
        name[6:] for name, own in figures.items() if own.group == "control" and is_low(own)
    ]:
        reason = f"A classifier often fails to find its {', '.join(ignored)}."
        faults.append(Finding("disobeys its conditions", reason))
    reason = (
        f"Its precision is {precision.synthetic:.2f} and its recall {recall.synthetic:.2f}, beside "
        f"{precision.real:.2f} and {recall.real:.2f} for real images, and it does not copy them."
    )
    return faults or [Finding(GOOD, reason)]


def _sheets(
    synthetic: Images, real: Images, close: _Closeness, shuffled: Ints, show_data: bool
) -> Iterator[Sheet]:
    def shown(title: str, note: str, images: Images, captions: Sequence[str] | None) -> Sheet:
        return Sheet(title, note, base64.b64encode(png(images.sheet(captions, n_columns))).decode())

    n_columns, rows = _NEAREST_SHOWN, np.argsort(close.distances)[:_NEAREST_SHOWN]
    yield shown("Samples", "Taken at random.", synthetic[:_SHOWN], None)
    numbers = [f"image {row + 1}" for row in close.nearest[rows]]
    title = "The samples that are nearest to a training image"
    if not show_data:
        note = "Captions give that image's number, from 1; show_data shows the image."
        yield shown(title, note, synthetic[rows], [f"near {number}" for number in numbers])
        return
    pairs = np.concatenate([synthetic[rows].pixels, real[close.nearest[rows]].pixels])
    captions = ["sample"] * len(rows) + numbers
    yield shown(
        title, "Each stands above that image.", Images(real.form.presented(pairs)), captions
    )
    yield shown("Real images", "Taken at random.", real[shuffled[:_SHOWN]], None)
