"""Ranking models of images by the bits they need for a held-out image."""

import math
import time
from typing import Any

import numpy as np
from sklearn.base import clone

from ptheta.api.catalogue import models_listed, seeded
from ptheta.api.leaderboard import Entry, Leaderboard
from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError, PthetaError, SettingError
from ptheta.core.optional import INSTALL_NEURAL, has_torch
from ptheta.core.progress import muted, task, tell
from ptheta.core.settings import Seed, check_weights, generator
from ptheta.data.images.images import Images
from ptheta.data.inference import ColumnTypes
from ptheta.data.storage import Name
from ptheta.fitting.sizing import mean_and_error
from ptheta.models.autoencoders.models import VAE
from ptheta.models.flows.flow import NormalizingFlow
from ptheta.models.image_model import ImageModel
from ptheta.models.pixels.models import PixelCNN, PixelGaussian

_LEAST_IMAGES = 10
_LEAST_NEURAL_IMAGES = 250
_MOST_HELD_OUT = 500
# Fitting again on so few more images is not worth a network's time.
_NEGLIGIBLE = 0.05


def rank_models(
    images: Images,
    models: Any,
    target: Name,
    sample_weight: Any,
    column_types: ColumnTypes,
    random_state: Seed,
    is_thorough: bool,
) -> Leaderboard:
    if target is not None:
        raise SettingError(
            "Images take no target. A model of them predicts any attribute with conditional."
        )
    rng, weights = generator(random_state), check_weights(sample_weight, len(images))
    seed = None if random_state is None else int(rng.integers(2**31))
    kind: Any = ImageModel
    found = models_listed(_usual(images, is_thorough) if models is None else models, kind)
    listed = {name: seeded(model, seed) for name, model in found.items()}
    for model in listed.values():
        model.set_params(column_types=model.get_params()["column_types"] or column_types)
    if len(listed) == 1 and not is_thorough:
        ((name, model),) = listed.items()
        return Leaderboard((Entry(name),), model.fit(images, sample_weight=weights), "image")
    if len(images) < _LEAST_IMAGES:
        raise DataError(f"Comparing models takes at least {_LEAST_IMAGES} images.")
    order = rng.permutation(len(images) if weights is None else np.flatnonzero(weights))
    held_out, training = map(np.sort, np.split(order, [min(len(order) // 5, _MOST_HELD_OUT)]))
    entries = []
    with task("Comparing models", len(listed)) as advance:
        for name, model in listed.items():
            entries.append(_entry(name, model, images, training, held_out, weights))
            advance(1)
    entries.sort(key=lambda entry: math.inf if entry.bits is None else entry.bits)
    if entries[0].bits is None:
        raise DataError(f"No model could be ranked. {entries[0].model}: {entries[0].note}")
    best = listed[entries[0].model]
    if not best.abilities.neural or len(held_out) > _NEGLIGIBLE * len(order):
        best = clone(best).fit(images, sample_weight=weights)
    return Leaderboard(tuple(entries), best, "image")


def _usual(images: Images, is_thorough: bool) -> list[ImageModel]:
    classical: list[ImageModel] = [PixelGaussian(), *[PixelGaussian(0)] * is_thorough]
    if len(images) < _LEAST_NEURAL_IMAGES:
        return classical
    if not has_torch():
        tell(f"The networks are left out: they need PyTorch ({INSTALL_NEURAL}).")
        return classical
    return [*classical, PixelCNN(), *([VAE(), NormalizingFlow()] if is_thorough else [])]


def _entry(
    name: str,
    model: ImageModel,
    data: Images,
    training: Ints,
    held_out: Ints,
    weights: Floats | None,
) -> Entry:
    if model.abilities.likelihood is None:
        return Entry(name, note="it has no likelihood; judge its samples with evaluate")
    started, shares = time.perf_counter(), np.ones(len(data)) if weights is None else weights
    try:
        with muted():
            model.fit(data[training], sample_weight=None if weights is None else shares[training])
            seconds = time.perf_counter() - started
            scores = model.images_.score_samples(data[held_out], as_recorded=True)
    except SettingError:
        raise
    except PthetaError as error:
        return Entry(name, note=str(error))
    bits, spread = mean_and_error(-scores / math.log(2), shares[held_out])
    kind = (
        "lower bound"
        if model.abilities.columns == "real" or isinstance(model, PixelGaussian)
        else None
    )
    return Entry(
        name,
        bits,
        spread,
        kind or model.likelihood_kind_,
        seconds,
        model.n_parameters_,
        len(training),
    )
