"""Where a Gaussian mixture starts: from the parts that were given, or at the best size by BIC."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ptheta.core import settings
from ptheta.core.errors import SettingError
from ptheta.core.progress import task
from ptheta.distributions.product import Product
from ptheta.fitting import sizing
from ptheta.fitting.em import Run
from ptheta.models.mixtures.density import MixtureDensity
from ptheta.models.mixtures.search import Search
from ptheta.models.mixtures.training import Training

_MOST_COMPONENTS = 128
_ROWS_FOR_SIZING = 50_000


def given_start(
    training: Training,
    size: int,
    search: Search,
    rng: np.random.Generator,
    weights_init: ArrayLike | None,
    means_init: ArrayLike | None,
    precisions_init: ArrayLike | None,
) -> Run[MixtureDensity]:
    family = training.family
    shape = (size, len(family.centre))
    if means_init is None:
        density = Search(0, 0.0, 1, search.method).best_start(training, shape[0], rng).parameters
    else:
        means = np.array(means_init, dtype=float)
        if means.shape != shape or not np.isfinite(means).all():
            raise SettingError(
                f"means_init must hold finite numbers of shape {shape}, not {means.shape}."
            )
        density = (
            family.blank(means)
            if weights_init is not None and precisions_init is not None
            else search.start_around(training, means, rng)
        )
    normal, weights = density.bank.numbers, density.weights
    assert normal
    if means_init is not None:
        normal = replace(normal, means=means)
    if precisions_init is not None:
        inverse = replace(normal, covariances=np.asarray(precisions_init)).check()
        normal = replace(normal, covariances=inverse.precisions)
    if weights_init is not None:
        weights = settings.check_probabilities("weights_init", weights_init)
        if weights.shape != shape[:1]:
            raise SettingError(f"weights_init must have shape {shape[:1]}, not {weights.shape}.")
    return Run(MixtureDensity(weights, Product(None, normal, None)))


def best_by_bic(
    training: Training, search: Search, rng: np.random.Generator
) -> Run[MixtureDensity]:
    sample = training
    if training.n_rows > _ROWS_FOR_SIZING:
        sample = training.take(
            np.sort(rng.choice(training.n_rows, _ROWS_FOR_SIZING, replace=False))
        )
    # Large weights on few rows are no evidence for more components.
    weight, fits = min(sample.total_weight, sample.n_rows), {}
    with task("Choosing the number of components") as advance:

        def merit(size: int) -> float:
            fits[size] = run = search.rough(n_starts=3).fit(sample, size, rng)
            advance(1)
            return run.log_likelihood - run.parameters.n_parameters * np.log(max(weight, 2)) / (
                2 * weight
            )

        largest = min(_MOST_COMPONENTS, sample.n_rows // 2, max(1, sample.family.most_components))
        merits = sizing.refine(
            merit, sizing.climb(merit, largest, ratio=1.3, patience=lambda size: 3)
        )
    return Run(fits[sizing.best_size(merits)].parameters)
