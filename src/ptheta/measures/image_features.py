"""Features of images that need no training, and distances between sets of features."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.threads import row_slices
from ptheta.measures.neighbours import share_within

_PATCH = 5
_FILTERS = 16
_GRID = 4
_MOST_SIDE = 64
_THUMBNAIL = 32


@cache
def _filters(n_channels: int) -> Array:
    """Random and, but for the last, blind to brightness."""
    shape = _FILTERS, n_channels * _PATCH**2
    filters = np.random.default_rng(0).standard_normal(shape, np.float32)
    filters[:-1] -= filters[:-1].mean(axis=1, keepdims=True)
    filters[-1] = 1
    return (filters / np.linalg.norm(filters, axis=1, keepdims=True)).T


def _pooling(side: int, count: int) -> Array:
    """(count, side): the means of equal stretches."""
    edges, at = np.linspace(0, side, count + 1)[:, None], np.arange(side)
    overlaps = (np.minimum(edges[1:], at + 1) - np.maximum(edges[:-1], at)).clip(0)
    return (overlaps * count / side).astype(np.float32)


def _pooled(maps: Array, height: int, width: int) -> Array:
    n, n_rows, n_columns, depth = maps.shape
    rows = _pooling(n_rows, height) @ maps.reshape(n, n_rows, -1)
    return _pooling(n_columns, width) @ rows.reshape(n, height, n_columns, depth)


def patch_features(images: Array) -> Floats:
    """Of images (n, height, width, channels) from 0 to 1: how strongly fixed random 5 x 5 filters
    answer, in each sign, in each cell of a grid, at the full size (up to 64) and at half of that.
    """
    height, width, n_channels = images.shape[1:]
    shrunk, margin = min(1, _MOST_SIDE / max(height, width)), (_PATCH // 2,) * 2

    def block(own: Array) -> Array:
        parts = []
        for scale, grid in (shrunk, _GRID), (shrunk / 2, _GRID - 1):
            own = _pooled(own, max(round(height * scale), 1), max(round(width * scale), 1))
            framed = np.pad(own, ((0, 0), margin, margin, (0, 0)), "edge")
            patches = sliding_window_view(framed, (_PATCH, _PATCH), (1, 2))
            answers = patches.reshape(-1, n_channels * _PATCH**2) @ _filters(n_channels)
            answers = answers.reshape(*own.shape[:3], _FILTERS)
            size, sign = _pooled(np.abs(answers), grid, grid), _pooled(answers, grid, grid)
            parts += [(size + sign).reshape(len(own), -1), (size - sign).reshape(len(own), -1)]
        return np.sqrt(np.concatenate(parts, axis=1).clip(0) + 0.01)

    blocks = row_slices(len(images), 1 + 2**16 // (height * width))
    return np.concatenate([block(images[at].astype(np.float32)) for at in blocks]).astype(float)


def frechet_distance(first: Floats, second: Floats) -> float:
    """The squared Fréchet distance between normals fitted to two sets of features."""

    def root(points: Floats) -> Floats:
        centred = (points - points.mean(axis=0)) / np.sqrt(max(len(points) - 1, 1))
        return np.asarray(np.linalg.qr(centred, mode="r"))

    one, other = root(first), root(second)
    shared = np.linalg.svd(one @ other.T, compute_uv=False).sum()
    apart = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
    return max(0.0, float(apart + np.square(one).sum() + np.square(other).sum() - 2 * shared))


def squared_distances(queries: Floats, points: Floats) -> Floats:
    lengths = [np.einsum("ij,ij->i", own, own) for own in (queries, points)]
    return np.maximum(lengths[0][:, None] + lengths[1] - 2 * queries @ points.T, 0)


def thumbnails(pixels: Array) -> Array:
    """A row of at most 32 x 32 pixels for each image."""
    height, width = (min(side, _THUMBNAIL) for side in pixels.shape[1:3])
    if (height, width) != pixels.shape[1:3]:
        pixels = np.rint(_pooled(pixels.astype(np.float32), height, width)).astype(np.uint8)
    return pixels.reshape(len(pixels), -1)


def nearest(queries: Array, points: Array, skipping: Ints | None) -> tuple[Ints, Floats]:
    """The index of each query's nearest point, other than the one it skips, and its distance."""
    centre = queries.mean(axis=0, dtype=np.float32)
    least, places = np.full(len(queries), np.inf), np.zeros(len(queries), np.intp)
    for at in row_slices(len(points), 4096):
        distances = squared_distances(queries - centre, points[at] - centre)
        if skipping is not None:
            distances[skipping[:, None] == np.arange(at.start, at.stop)] = np.inf
        found = distances.min(axis=1)
        places = np.where(found < least, at.start + distances.argmin(axis=1), places)
        least = np.minimum(least, found)
    return places, np.linalg.norm(queries.astype(float) - points[places], axis=1)


def share_among(others: Floats, points: Floats) -> float:
    """The share of others that lie among the points (Kynkäänniemi et al. 2019)."""
    return share_within(squared_distances(others, points), squared_distances(points, points))
