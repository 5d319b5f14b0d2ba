"""Choosing a number of components."""

from collections.abc import Callable, Iterator

import numpy as np

from ptheta.core.arrays import Floats, Ints

# Nats below the lower quartile; more than two unseen levels cost.
_MOST_SURPRISE = 50.0


def ladder(largest: int, ratio: float) -> Iterator[int]:
    """1, 2, 3, ... growing by `ratio` once that is more than one."""
    size = 1
    while size < largest:
        yield size
        size = max(size + 1, round(size * ratio))
    yield max(largest, 1)


def climb(
    merit: Callable[[int], float], largest: int, ratio: float, patience: Callable[[int], int]
) -> dict[int, float]:
    """The merits of growing sizes, until `patience(size)` in a row fail to beat the best."""
    merits: dict[int, float] = {}
    for size in ladder(largest, ratio):
        merits[size] = merit(size)
        if sum(tried > best_size(merits) for tried in merits) >= patience(size):
            break
    return merits


def refine(merit: Callable[[int], float], merits: dict[int, float]) -> dict[int, float]:
    """Bisect the sizes that the ladder skipped on either side of the best."""
    merits = dict(merits)
    while True:
        best = best_size(merits)
        below = max((size for size in merits if size < best), default=best)
        above = min((size for size in merits if size > best), default=best)
        untried = sorted({(below + best) // 2, (best + above) // 2} - merits.keys())
        if not untried:
            return merits
        merits.update({size: merit(size) for size in untried})


def best_size(merits: dict[int, float]) -> int:
    return max(sorted(merits), key=merits.__getitem__)


def mean_and_error(scores: Floats, weights: Floats | None) -> tuple[float, float]:
    """The weighted mean of held-out scores, and its standard error."""
    shares = np.full(len(scores), 1 / len(scores)) if weights is None else weights / weights.sum()
    mean = float((shares * scores).sum())
    return mean, float(np.hypot.reduce(shares * (scores - mean)))


def smallest_good_size(scores: dict[int, Floats], best: int, weights: Floats | None) -> int:
    """The smallest size whose held-out scores are within a standard error of the best's."""
    for size in sorted(scores):
        loss, error = mean_and_error(scores[best] - scores[size], weights)
        if loss <= error + 1e-9:
            return size
    return best


def block_means(scores: Floats, weights: Floats | None, n_blocks: int) -> Floats:
    """Of equally long runs, scaled so that their mean is the weighted one.

    Neighbouring steps are not independent, so a standard error is taken between runs.
    """
    blocks = np.arange(len(scores)) * (count := min(n_blocks, len(scores))) // len(scores)
    shares = np.full(len(scores), 1 / len(scores)) if weights is None else weights / weights.sum()
    mean = (shares * scores).sum()
    return mean + count * np.bincount(blocks, shares * (scores - mean))


def held_out_folds(n_rows: int, rng: np.random.Generator, enough: int) -> list[tuple[Ints, Ints]]:
    """(training rows, held-out rows) of as many fifths as it takes to hold out `enough` rows."""
    fold_of = rng.permutation(n_rows) % 5
    n_folds = min(5, n_rows, -(-5 * enough // n_rows))
    return [
        (np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold))
        for fold in range(n_folds)
    ]


def bounded(scores: Floats) -> Floats:
    """Held-out scores with a floor, so that one mistyped cell cannot decide a comparison."""
    low, high = np.quantile(np.maximum(scores, -1e300), [0.25, 0.75])
    return np.maximum(scores, low - max(_MOST_SURPRISE, 10 * (high - low)))
