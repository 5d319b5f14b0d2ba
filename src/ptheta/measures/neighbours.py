"""Distances between rows.

Rows are points without NaN. Their distance is the sum over columns of the difference, capped at 1,
so whole-number codes count as equal or not, and no one far number hides that the rest is a copy.
"""

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import kernel
from ptheta.core.lanes import WIDTH, absolute, at_most, fill, load, padded, store
from ptheta.core.threads import map_items, row_slices

_BLOCK_CELLS = 2**20
_NEIGHBOURS = 5


@kernel
def _measure(queries: Floats, tiles: Floats, out: Floats) -> None:
    for tile in range(len(tiles)):
        for query in range(len(queries)):
            total = fill(0.0)
            for j in range(queries.shape[1]):
                total += at_most(absolute(load(tiles, (tile, j)) - queries[query, j]), 1.0)
            store(out, (query, tile * WIDTH), total)


class Neighbours:
    """A set of rows to measure others against."""

    def __init__(self, points: Floats) -> None:
        self.points = points
        filled = np.pad(points, ((0, padded(len(points)) - len(points)), (0, 0)))
        self._tiles = filled.reshape(-1, WIDTH, points.shape[1]).transpose(0, 2, 1).copy()

    def distances(self, queries: Floats) -> Floats:
        out = np.empty((len(queries), len(self._tiles) * WIDTH))
        _measure(np.ascontiguousarray(queries), self._tiles, out)
        return out[:, : len(self.points)]

    def nearest(self, queries: Floats, skipping: Ints | None = None) -> tuple[Ints, Floats]:
        """The index of each query's nearest row, other than the one it skips, and its distance."""

        def search(rows: slice) -> tuple[Ints, Floats]:
            distances = self.distances(queries[rows])
            if skipping is not None:
                distances[np.arange(len(distances)), skipping[rows]] = np.inf
            indices = distances.argmin(axis=1)
            return indices, distances[np.arange(len(indices)), indices]

        found = map_items(search, row_slices(len(queries), 4 + _BLOCK_CELLS // len(self.points)))
        return np.concatenate([part[0] for part in found]), np.concatenate(
            [part[1] for part in found]
        )

    def closeness(self, queries: Floats) -> tuple[Floats, float]:
        """Each query's distance to its nearest row, and the share that are near copies.

        A near copy is less than half as far from that row as any other row of the set is.
        """
        indices, distances = self.nearest(queries)
        return distances, float(
            np.mean(distances < self.nearest(self.points[indices], indices)[1] / 2)
        )

    def coverage(self, others: Floats) -> float:
        """The share of others that lie among these rows (Kynkäänniemi et al. 2019)."""
        return share_within(self.distances(others), self.distances(self.points))


def share_within(to_points: Floats, between_points: Floats) -> float:
    """The share of rows that are as near to a point as its fifth neighbour is."""
    k = min(_NEIGHBOURS, len(between_points) - 1)
    radii = np.partition(between_points, k, axis=1)[:, k]
    return float((to_points <= radii + 1e-9).any(axis=1).mean())


def nearer_share(queries: Floats, first: Floats, second: Floats) -> float:
    """The share of queries that are nearer to the first set than to the second; a tie is a half."""
    to_first, to_second = (Neighbours(points).nearest(queries)[1] for points in (first, second))
    return float((1 + np.sign(np.round(to_second - to_first, 9)).mean()) / 2)


def copied_share(queries: Floats, points: Floats) -> float:
    """The share of queries that equal one of the points in every column."""
    keys = [
        (rows + 0.0).astype(float, order="C").view(f"V{8 * rows.shape[1]}").ravel()
        for rows in (queries, points)
    ]
    known = np.unique(keys[1])
    return float(np.mean(known[np.minimum(known.searchsorted(keys[0]), len(known) - 1)] == keys[0]))
