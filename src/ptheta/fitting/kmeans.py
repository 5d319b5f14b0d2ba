"""k-means, as a start for EM."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.core.lane_math import aligned_zeros
from ptheta.core.lanes import WIDTH, padded
from ptheta.distributions.kernels.normal_dense import to_tiles
from ptheta.fitting.kmeans_kernels import add_by_label, nearest_centres, squared_distances

_MOST_LLOYD_STEPS = 15

# The points' labels; and for each label, their weighted sum and their weight.
Assignment = tuple[Ints, Floats, Floats]


class Cut(NamedTuple):
    """`gain` is the log likelihood that two groups have over one along the cut, or 0."""

    gain: float
    scatter: float
    side: Bools


class Cloud:
    """Weighted points without gaps, ready to be measured against centres."""

    def __init__(self, points: Floats, weights: Floats) -> None:
        self.points, self.weights = np.ascontiguousarray(points, dtype=float), weights
        self._tiles = aligned_zeros(padded(len(points)) // WIDTH, points.shape[1], WIDTH)
        to_tiles(self.points, self._tiles)

    def distances(self, centres: Floats) -> Floats:
        """Squared, (centres, points)."""
        out = np.empty((len(centres), len(self._tiles) * WIDTH))
        squared_distances(self._tiles, centres, out)
        return out[:, : len(self.points)]

    def labels(self, centres: Floats) -> Ints:
        labels = np.empty(len(self._tiles) * WIDTH)
        nearest_centres(self._tiles, centres, labels)
        return labels[: len(self.points)].astype(np.intp)

    def pick(self, odds: Floats, count: int, rng: np.random.Generator) -> Floats:
        cumulative = odds.cumsum()
        return self.points[cumulative.searchsorted(rng.random(count) * cumulative[-1])]

    def seeds(self, k: int, rng: np.random.Generator) -> Floats:
        """Greedy k-means++ (Arthur and Vassilvitskii 2007)."""
        centres = np.repeat(self.pick(self.weights, 1, rng), k, axis=0)
        closest = self.distances(centres[:1])[0]
        for index in range(1, k):
            trials = self.pick(self.weights * closest, 2 + int(np.log(k)), rng)
            after = np.minimum(self.distances(trials), closest)
            best = np.einsum("tn,n->t", after, self.weights).argmin()
            centres[index], closest = trials[best], after[best]
        return centres

    def swapped(self, centres: Floats, rng: np.random.Generator) -> Floats:
        """Move centres to far points wherever that pays (Lattanzi and Sohler 2019).

        Lloyd's steps cannot mend two centres in one cluster and none in another; this can.
        """
        k, centres, distances = len(centres), centres.copy(), self.distances(centres)
        for _ in range(min(k - 2, 16)):
            owners, every = distances.argmin(axis=0), np.arange(len(self.points))
            closest = distances[owners, every]
            distances[owners, every] = np.inf
            second = distances.min(axis=0)
            distances[owners, every] = closest
            trials = self.pick(self.weights * closest, 4, rng)
            reach = self.distances(trials)
            kept = np.minimum(reach, closest)
            losses = self.weights * (np.minimum(reach, second) - kept)
            costs = np.array([np.bincount(owners, loss, k) for loss in losses])
            costs += np.einsum("tn,n->t", kept - closest, self.weights)[:, None]
            trial, moved = divmod(int(costs.argmin()), k)
            if costs[trial, moved] < 0:
                centres[moved], distances[moved] = trials[trial], reach[trial]
        return centres

    def assigned(self, centres: Floats) -> Assignment:
        labels, sums = self.labels(centres), np.zeros_like(centres)
        add_by_label(self.points, self.weights, labels, sums)
        return labels, sums, np.bincount(labels, self.weights, len(centres)).astype(float)

    def kmeans(self, k: int, rng: np.random.Generator) -> Floats:
        return self.settled(self.swapped(self.seeds(k, rng), rng))

    def settled(self, centres: Floats) -> Floats:
        return lloyd(lambda centres: [self.assigned(centres)], centres, _MOST_LLOYD_STEPS)


def lloyd(assign: Callable[[Floats], list[Assignment]], centres: Floats, most_steps: int) -> Floats:
    """Lloyd's steps, until hardly any point changes its centre. `assign` covers every block."""
    previous: Ints | int = -1
    for _ in range(most_steps):
        blocks, sums, weights = zip(*assign(centres), strict=True)
        labels, totals = np.concatenate(blocks), np.sum(weights, axis=0)[:, None]
        if np.count_nonzero(labels != previous) <= len(labels) // 200:
            break
        previous = labels
        centres = np.divide(np.sum(sums, axis=0), totals, out=centres.copy(), where=totals > 0)
    return centres


def cut(points: Floats, weights: Floats) -> Cut:
    """Halve points across their widest direction. The points are overwritten."""
    nothing = Cut(0.0, 0.0, np.zeros(len(points), bool))
    if len(points) < 2 or not points.size:
        return nothing
    points -= weights @ points / weights.sum()
    scatters, directions = np.linalg.eigh((points.T * weights) @ points)
    along = points @ directions[:, -1]
    sides = np.array([weights[along > 0].sum(), weights[along <= 0].sum()])
    if not (sides.all() and scatters[-1] > 0):
        return nothing
    between = (weights @ np.maximum(along, 0)) ** 2 * (1 / sides).sum()
    within = max(1 - between / scatters[-1], 1e-12)
    gain = sides @ np.log(sides / sides.sum()) - sides.sum() / 2 * np.log(within)
    return Cut(max(float(gain), 0.0), float(scatters[-1]), along > 0)
