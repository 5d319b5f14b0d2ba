"""Fitting `LowRank`: its choices on a sample of the images, and its moments in two passes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import squareform

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import SettingError
from ptheta.core.progress import task, tell
from ptheta.core.threads import row_slices
from ptheta.data.images.form import Form
from ptheta.fitting.sizing import climb, smallest_good_size
from ptheta.measures.image_features import squared_distances
from ptheta.models.pixels.attributes import Attributes
from ptheta.models.pixels.low_rank import Factors, LowRank
from ptheta.models.pixels.painter import Lesson

_MOST_RANK = 256
_MOST_SAMPLED = 1500
_MOST_SAMPLED_VALUES = 4e7
# With fewer images than this for each factor, the factors would begin to hold the images.
_IMAGES_A_FACTOR = 4
_LEAST_IMAGES_OF_A_LEVEL = 3
_IMAGES_A_GROUP = 10
_ENOUGH_HELD_OUT = 300
# In imaginary images with no effect, for each feature.
_RIDGE = 0.5
# As shares of the total variance.
_DOUBTS = (0.0, 1e-4, 3e-4, 1e-3, 2e-3, 4e-3, 8e-3, 2e-2)
_VALUES_AT_ONCE = 2**22


class Choices(NamedTuple):
    """None leaves one to be chosen."""

    rank: int | None
    mirror: bool | None
    doubt: float | None


def fit_low_rank(lesson: Lesson, wanted: Choices) -> LowRank:
    images, features, form = lesson.images, lesson.features, lesson.images.form
    n, shares = len(images), np.ones(len(images)) if lesson.weights is None else lesson.weights
    if wanted.rank and wanted.rank > min(n - 1, form.size):
        raise SettingError(f"rank must be below the number of images, {n:,}, and of their values.")

    def blocks(title: str) -> Iterator[tuple[slice, Array]]:
        with task(title, n) as advance:
            for part, pixels in images.batches():
                for at in row_slices(len(pixels), 1 + _VALUES_AT_ONCE // form.size):
                    rows = slice(part.start + at.start, part.start + at.stop)
                    yield rows, pixels[at].reshape(-1, form.size).astype(np.float32)
                advance(len(pixels))

    design = np.column_stack([np.ones(n), _without_rare_levels(features, lesson.attributes)])
    weighted = design * shares[:, None]
    moments = weighted.T @ design
    sums = sum(weighted[rows].T @ values for rows, values in blocks("Fitting the mean"))
    ridge = np.diag(np.r_[0, np.full(features.shape[1], _RIDGE)])
    solution = np.linalg.solve(moments + ridge, sums)

    size = int(np.clip(_MOST_SAMPLED_VALUES / form.size, 50, _MOST_SAMPLED))
    rows = np.sort(lesson.rng.permutation(n)[: max(size, 2 * (wanted.rank or 0))])
    sample = images[rows].pixels.reshape(len(rows), -1) - design[rows] @ solution
    mirror = np.arange(form.size).reshape(form.shape)[:, ::-1].ravel()
    trial = _Trial(form, sample.astype(np.float32), shares[rows], mirror)
    rank, is_mirrored, doubt, inflation = trial.choose(wanted)

    # A Nyström step through all the images sharpens the sample's subspace.
    basis = trial.axes(np.arange(len(rows)), is_mirrored, rank and 2 * rank + 8)[0]
    probes = np.vstack([basis, basis[:, mirror]]) if is_mirrored else basis
    images_of, variances = np.zeros(probes.shape), np.zeros(form.size)
    for at, values in blocks("Fitting the covariance"):
        values -= design[at].astype(np.float32) @ solution.astype(np.float32)
        values *= np.sqrt(shares[at, None] / shares.sum(), dtype=np.float32)
        images_of += (values @ probes.T).T @ values
        variances += np.einsum("ij,ij->j", values, values)
    if is_mirrored:
        images_of = (images_of[: len(basis)] + images_of[len(basis) :, mirror]) / 2
        variances = (variances + variances[mirror]) / 2
    sizes, turns = np.linalg.eigh(images_of @ basis.T)
    factors = (turns / np.sqrt(sizes.clip(0) + 1e-6 * sizes.max(initial=0) + 1e-12)).T @ images_of
    loadings = np.linalg.eigh(factors @ factors.T)[1][:, ::-1][:, :rank].T @ factors
    sizes, turns = np.linalg.eigh(moments[1:, 1:] / shares.sum())
    return LowRank(
        form,
        solution[0],
        solution[1:],
        (turns * np.sqrt(sizes.clip(0))).T,
        loadings.astype(np.float32),
        _noise(variances, loadings, inflation, shares.sum()),
        doubt,
        is_mirrored,
    )


def _without_rare_levels(features: Floats, attributes: Attributes) -> Floats:
    """The mean image of a level that one image has would be that image."""
    is_held = (features > 0) & attributes.are_levels
    is_held &= is_held.sum(axis=0) < _LEAST_IMAGES_OF_A_LEVEL
    features = features.copy()
    for j in np.unique(attributes.owners[is_held.any(axis=0)]).tolist():
        own = attributes.owners == j
        is_rare = is_held[:, own].any(axis=1)
        usual = features[~is_rare][:, own].sum(axis=0) / max((~is_rare).sum(), 1)
        features[np.ix_(is_rare, own)] = usual
        tell(
            f"Levels of {attributes.schema.names[j]!r} with under {_LEAST_IMAGES_OF_A_LEVEL} "
            "images get no mean image of their own, for privacy."
        )
    return features


def _noise(variances: Floats, loadings: Floats, inflation: float, n_images: float) -> Floats:
    """What the factors leave, drawn towards its mean and never below the variance of rounding."""
    left = (variances - np.square(loadings).sum(axis=0)).clip(0)
    pull = min(1.0, (2 + len(loadings)) / n_images)
    return np.maximum(inflation * ((1 - pull) * left + pull * left.mean()), 1 / 12)


class _Fold(NamedTuple):
    held_out: Ints
    loadings: Floats
    variances: Floats


class _Trial:
    """Residuals of a sample. Similar images are held out together: several of one person would
    otherwise promise more than the model can do for a stranger.
    """

    def __init__(self, form: Form, residuals: Array, weights: Floats, mirror: Ints) -> None:
        self.form, self.residuals, self.weights, self.mirror = form, residuals, weights, mirror

    def axes(self, rows: Ints, is_mirrored: bool, count: int) -> tuple[Array, Floats, Floats]:
        """The leading principal axes, their variances, and each value's variance."""
        shares = self.weights[rows, None] / self.weights[rows].sum()
        own = self.residuals[rows] * np.sqrt(shares / (1 + is_mirrored), dtype=np.float32)
        own = np.vstack([own, own[:, self.mirror]]) if is_mirrored else own
        width, rng = min(count and count + 16, *own.shape), np.random.default_rng(0)
        span = rng.standard_normal((len(own), width), np.float32)
        for _ in range(3):
            span = np.linalg.qr(own @ (own.T @ span))[0]
        factors = (span.T @ own).astype(float)
        sizes, turns = np.linalg.eigh(factors @ factors.T)
        sizes, turns = sizes[::-1][:count].clip(0), turns[:, ::-1][:, :count]
        axes = (turns / np.sqrt(sizes + 1e-9 * sizes.max(initial=0) + 1e-12)).T @ factors
        return axes.astype(np.float32), sizes, np.einsum("ij,ij->j", own, own).astype(float)

    def _parts(self) -> list[Ints]:
        n = len(self.residuals)
        distances = np.sqrt(squared_distances(self.residuals, self.residuals))
        tree = ward(squareform(distances, checks=False))
        groups = fcluster(tree, max(n // _IMAGES_A_GROUP, min(n, 10)), "maxclust")
        parts = (
            np.flatnonzero(groups % 5 == fold) for fold in range(-(-5 * _ENOUGH_HELD_OUT // n))[:5]
        )
        return [part for part in parts if 0 < len(part) < n - 1]

    def _folds(self, parts: list[Ints], is_mirrored: bool, rank: int) -> list[_Fold]:
        folds = []
        for part in parts:
            rest = np.delete(np.arange(len(self.residuals)), part)
            axes, sizes, variances = self.axes(rest, is_mirrored, rank)
            folds.append(_Fold(part, axes * np.sqrt(sizes)[:, None], variances))
        return folds

    def _factors(self, fold: _Fold, rank: int, inflation: float) -> tuple[Floats, Floats]:
        loadings, n_rest = fold.loadings[:rank], len(self.residuals) - len(fold.held_out)
        return loadings, _noise(fold.variances, loadings, inflation, n_rest)

    def _inflation(self, folds: list[_Fold], rank: int) -> float:
        """How much more the factors leave of new images than of those they were fitted to."""
        ratios = []
        for fold in folds if rank else ():
            loadings, noise = self._factors(fold, rank, 1.0)
            own = self.residuals[fold.held_out]
            left = own - Factors(loadings, noise).latents(own) @ loadings
            ratios.append(np.square(left) @ (1 / noise) / max(self.form.size - rank, 1))
        return max(1.0, float(np.concatenate(ratios).mean())) if ratios else 1.0

    def _scores(self, folds: list[_Fold], rank: int) -> Floats:
        inflation = self._inflation(folds, rank)
        return np.concatenate(
            [
                Factors(*self._factors(fold, rank, inflation)).log_density(
                    self.residuals[fold.held_out]
                )
                for fold in folds
            ]
        )

    def _best_rank(self, folds: list[_Fold], most: int, is_given: bool) -> tuple[int, Floats]:
        if is_given:
            return most, self._scores(folds, most)
        scores: dict[int, Floats] = {}

        def merit(size: int) -> float:
            scores[size - 1] = self._scores(folds, size - 1)
            return float(scores[size - 1].mean())

        merits = climb(merit, most + 1, 1.5, lambda size: 3)
        rank = smallest_good_size(scores, max(merits, key=merits.__getitem__) - 1, None)
        return rank, scores[rank]

    def choose(self, wanted: Choices) -> tuple[int, bool, float, float]:
        """The rank, whether to mirror, the doubt, and the inflation of the noise."""
        n = len(self.residuals)
        most = min(n // _IMAGES_A_FACTOR, self.form.size // 2, _MOST_RANK)
        most = most if wanted.rank is None else wanted.rank
        if not most or not (parts := self._parts() if n > 3 else []):
            return wanted.rank or 0, bool(wanted.mirror), wanted.doubt or 0.0, 1.0
        tried = {}
        for is_mirrored in (False, True) if wanted.mirror is None else (wanted.mirror,):
            folds = self._folds(parts, is_mirrored, most)
            tried[is_mirrored] = (folds, *self._best_rank(folds, most, wanted.rank is not None))
        is_mirrored = max(tried, key=lambda own: tried[own][2].mean())
        folds, rank, _ = tried[is_mirrored]
        inflation = self._inflation(folds, rank)
        doubt = self._doubt(folds, rank, inflation) if wanted.doubt is None else wanted.doubt
        return rank, is_mirrored, doubt, inflation

    def _doubt(self, folds: list[_Fold], rank: int, inflation: float) -> float:
        """The least that predicts each half of an image from the other within 1% of the best."""
        rows, columns, _ = np.indices(self.form.shape).reshape(3, -1)
        halves = [rows < self.form.height // 2, columns < self.form.width // 2]
        doubts = np.multiply(_DOUBTS, folds[0].variances.sum())
        errors = np.zeros(len(doubts))
        for fold in folds if rank else ():
            (loadings, noise), own = (
                self._factors(fold, rank, inflation),
                self.residuals[fold.held_out],
            )
            for known in (*halves, *np.logical_not(halves)):
                seen, unseen = (
                    (loadings[:, known], own[:, known]),
                    (loadings[:, ~known], own[:, ~known]),
                )
                for at, doubt in enumerate(doubts):
                    latents = Factors(seen[0], noise[known] + doubt).latents(seen[1])
                    errors[at] += np.square(latents @ unseen[0] - unseen[1]).sum()
        return float(doubts[np.argmax(errors <= 1.01 * errors.min())])
