"""Ranking topic models by how they complete held-out documents."""

import math
import time
from typing import Any

import numpy as np

from ptheta.api.catalogue import models_listed, seeded
from ptheta.api.leaderboard import Entry, Leaderboard
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import muted, task
from ptheta.core.settings import Seed, check_weights, generator
from ptheta.data.documents.corpus import Corpus
from ptheta.data.inference import ColumnTypes
from ptheta.data.storage import Name
from ptheta.fitting.sizing import held_out_folds, mean_and_error
from ptheta.models.topics.lda import LDA

_LEAST_DOCUMENTS = 10


def rank_models(
    data: Corpus,
    models: Any,
    target: Name,
    sample_weight: Any,
    column_types: ColumnTypes,
    random_state: Seed,
    is_thorough: bool,
) -> Leaderboard:
    if target is not None or column_types:
        raise SettingError(
            "A corpus has no columns. To classify it, fit NaiveBayes to corpus.counts."
        )
    rng, weights = generator(random_state), check_weights(sample_weight, len(data))
    seed = None if random_state is None else int(rng.integers(2**31))
    # One topic is the baseline: the same words for every document.
    listed = {
        name: seeded(model, seed)
        for name, model in models_listed([LDA(), LDA(1)] if models is None else models, LDA).items()
    }
    entries = [Entry(next(iter(listed)))]
    if is_thorough:
        if len(data) < _LEAST_DOCUMENTS:
            raise DataError(f"Comparing models takes at least {_LEAST_DOCUMENTS} documents.")
        fold, entries = held_out_folds(len(data), rng, 1)[0], []
        with task("Comparing models", len(listed)) as advance:
            for name, model in listed.items():
                entries.append(
                    _entry(
                        name, model, data, fold, np.ones(len(data)) if weights is None else weights
                    )
                )
                advance(1)
        entries.sort(key=lambda entry: entry.bits or 0.0)
    return Leaderboard(
        tuple(entries), listed[entries[0].model].fit(data, sample_weight=weights), "word"
    )


def _entry(name: str, model: LDA, data: Corpus, fold: Any, weights: Any) -> Entry:
    (training, held_out), started = fold, time.perf_counter()
    with muted():
        model.fit(data[training], sample_weight=weights[training])
    seconds = time.perf_counter() - started
    scores, sizes = model.topics_.completion(model._counts(data[held_out]), model.n_jobs)
    if not sizes.any():
        raise DataError("The held-out documents share no word with the others.")
    bits, error = mean_and_error(
        -scores / np.maximum(sizes, 1e-300) / math.log(2), sizes * weights[held_out]
    )
    return Entry(
        name,
        bits,
        error,
        model.likelihood_kind_,
        seconds,
        model.n_parameters_,
        round(model.topics_.sizes.sum()),
    )
