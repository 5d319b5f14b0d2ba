"""What naive Bayes keeps of a table's rows: counts and centred moments for each class."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.records import stored
from ptheta.data.encoding import Points
from ptheta.distributions.covariance import TINY_COUNT
from ptheta.distributions.normal import diagonal_moments, tiled
from ptheta.distributions.product import Product

# Moments about 0 are taken again about the means if centring leaves less than this share.
_CANCELLED = 1e-4


@stored("class_statistics")
@dataclass(frozen=True, eq=False)
class ClassStatistics:
    """The classes run along the last axis but one.

    `levels` is (K, all levels). `moments` is (4, K, numbers): count, mean, scatter about the mean,
    and summed variance of the jitter. `counts` is (2, K, count columns): total and count.
    """

    weights: Floats
    levels: Floats
    moments: Floats
    counts: Floats

    @classmethod
    def of(cls, bank: Product, points: Points, shares: Floats) -> Self:
        """`shares` is a component matrix. Only the shape of the bank matters."""
        k = len(shares)
        levels, counts = np.empty((k, 0)), np.empty((2, k, 0))
        if bank.levels:
            levels = bank.levels.statistics(bank.levels.prepare(points.levels), shares)[0][:, :k].T
        if bank.counts:
            counts = np.array(bank.counts.statistics(bank.counts.prepare(points.counts), shares))
        return cls(shares.sum(axis=1), levels, _moments(points, shares), counts)

    def __add__(self, other: Self) -> Self:
        moments = self.moments + other.moments
        share = other.moments[0] / np.maximum(moments[0], 1e-300)
        shift = other.moments[1] - self.moments[1]
        moments[1] = np.where(share < 1, self.moments[1] + share * shift, other.moments[1])
        moments[2] += self.moments[0] * share * shift**2
        return type(self)(
            self.weights + other.weights,
            self.levels + other.levels,
            moments,
            self.counts + other.counts,
        )

    def __mul__(self, weight: float) -> Self:
        factors = np.array([weight, 1.0, weight, weight])[:, None, None]
        return type(self)(
            self.weights * weight,
            self.levels * weight,
            self.moments * factors,
            self.counts * weight,
        )

    def means_and_variances(self, var_smoothing: float | None) -> tuple[Floats, Floats]:
        """Both (K, numbers). A class with no value in a column gets the column's own."""
        counts, means, scatter, jitter = self.moments
        total = counts.sum(axis=0) + TINY_COUNT
        centre = (counts * means).sum(axis=0) / total
        overall = (scatter + counts * (means - centre) ** 2).sum(axis=0) / total
        overall = np.where(overall > 0, overall, 1.0)
        is_seen = counts > 1e-9
        variances = scatter / np.where(is_seen, counts, 1.0)
        rounding = jitter / np.where(is_seen, counts, 1.0)
        # Sheppard's correction: the cells of a grid add their own variance to what is seen.
        corrected = np.maximum(variances - rounding, (variances + rounding) / 4)
        if var_smoothing:
            corrected += var_smoothing * overall.max(initial=0.0)
        else:
            # A class that shows no spread gets one imaginary row of the other classes' spread.
            has_spread = variances > (1e-14 * means) ** 2
            within = (scatter * has_spread).sum(axis=0) / total
            borrowed = np.where(within > 0, within, overall) / (counts + 1)
            corrected = np.where(has_spread, corrected, np.maximum(borrowed, corrected))
        return np.where(is_seen, means, centre), np.where(is_seen, corrected, overall)


def _moments(points: Points, shares: Floats) -> Floats:
    moments = np.zeros((4, len(shares), points.numbers.shape[1]))
    if not moments.size:
        return moments
    tiles, origin = tiled(points.numbers)[1], np.zeros_like(moments[0])
    for _ in range(2):
        counts, sums, squares = diagonal_moments(tiles, moments[1], shares)
        shifts = sums / np.maximum(counts, 1e-300)
        moments[:3] = counts, moments[1] + shifts, np.maximum(squares - sums * shifts, 0.0)
        if (moments[2] >= _CANCELLED * squares).all():
            break
    if points.jitter is not None and points.jitter.any():
        moments[3] = diagonal_moments(tiled(points.jitter)[1], origin, shares)[2]
    return moments
