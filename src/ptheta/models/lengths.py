"""The lengths of sequences and documents, which models are given and do not score."""

from typing import Any

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import SettingError
from ptheta.core.settings import check_count

MOST_STEPS = 10**10

_QUANTILES = 256


def length_quantiles(lengths: Array, weights: Floats | None) -> Ints:
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return np.rint(np.quantile(lengths, shares, weights=weights, method="inverted_cdf")).astype(
        np.intp
    )


def drawn_lengths(quantiles: Ints, length: Any, n: int | None, rng: np.random.Generator) -> Ints:
    """`length` is one number, one for each of n, or None for lengths like the training ones."""
    count = check_count("n", np.size(length) if n is None else n, least=0)
    if length is None and not len(quantiles):
        raise SettingError("This model was made by hand, so it knows no lengths. Give length.")
    if count > MOST_STEPS / 100:
        raise SettingError(f"{count:,} would not fit in memory. Sample them in batches.")
    if length is None:
        lengths = rng.choice(quantiles, count)
    elif np.ndim(length) == 0:
        lengths = np.full(count, min(check_count("length", length, least=0), MOST_STEPS + 1))
    else:
        lengths = np.array([check_count("length", own, least=0) for own in length], np.intp)
    if len(lengths) != count:
        raise SettingError(f"length must be one number, or one for each of the {count}.")
    if lengths.sum(dtype=float) > MOST_STEPS:
        raise SettingError("So many steps would not fit in memory. Sample them in batches.")
    return lengths
