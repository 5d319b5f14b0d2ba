"""Where EM starts from: k-means partitions, and moves away from a local optimum."""

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.threads import map_items
from ptheta.data.encoding import Points
from ptheta.fitting.kmeans import Assignment, Cloud, cut, lloyd
from ptheta.models.mixtures.density import MixtureDensity
from ptheta.models.mixtures.training import Training

METHODS = ("kmeans", "k-means++", "random", "random_from_data")

_LEAST_CLOUD = 1024
_CLOUD_CELLS = 2**17
_LEVELS_EMBEDDED = 24
_MANY_COLUMNS = 24
_SPLITS_TRIED = 2
# Nats that each of a component's rows would lose without it.
_CLEARLY_NEEDED = 4


class Starts:
    """Makes starts of k components for some rows, which it sees as points in a plain space."""

    def __init__(self, training: Training, k: int, rng: np.random.Generator) -> None:
        self._training, self._k, self._rng = training, k, rng
        self._weights = training.row_weights()
        points, family = training.points, training.family
        self._roots = (
            np.ma.masked_invalid(2 * np.sqrt(points.counts)).mean(axis=0).filled(0.0)
            if family.n_counts
            else 0.0
        )
        self._indicators = []
        for codes, size in zip(points.levels.T, family.sizes, strict=True):
            counts = np.bincount(codes[codes >= 0], minlength=size)
            levels = np.argsort(-counts, kind="stable")[: _LEVELS_EMBEDDED if size > 2 else 1]
            # A gap's code finds the last row.
            table = np.vstack(
                [np.arange(size)[:, None] == levels, counts[levels] / max(counts.sum(), 1)]
            )
            self._indicators.append(table * (np.sqrt(2) if len(levels) > 1 else 2))
        width = len(family.centre) + family.n_counts + sum(own.shape[1] for own in self._indicators)
        self._small = max(_LEAST_CLOUD, 64 * k)
        # A cloud holds its rows twice, so a large one is kept to a small part of the table.
        self._large = max(
            self._small, min(training.n_rows // 8, 4 * self._small), _CLOUD_CELLS // max(width, 16)
        )
        self._whole = self._cloud(slice(None)) if training.n_rows <= self._large else None

    def _embedded(self, points: Points) -> Floats:
        """The numbers first, then counts and levels. A gap is at the mean."""
        numbers = self._training.family.standardised(points.numbers)
        if not (self._indicators or points.counts.size):
            return numbers
        parts = [numbers, np.nan_to_num(2 * np.sqrt(points.counts) - self._roots)]
        pairs = zip(points.levels.T, self._indicators, strict=True)
        return np.hstack(parts + [table.take(codes, axis=0) for codes, table in pairs])

    def _cloud(self, rows: Array | slice) -> Cloud:
        return Cloud(self._embedded(self._training.points.take(rows)), self._weights[rows])

    def _some(self, size: int) -> Cloud:
        n_rows = self._training.n_rows
        if self._whole and n_rows <= size:
            return self._whole
        return self._cloud(self._rng.choice(n_rows, min(size, n_rows), replace=False))

    def _labels(self, centres: Floats) -> Ints:
        if self._whole:
            return self._whole.labels(centres)
        blocks = self._training.blocks(self._k)
        return np.concatenate(
            map_items(lambda rows: self._cloud(rows).labels(centres), blocks, self._training.n_jobs)
        )

    def _centres(self, method: str) -> Floats:
        cloud = self._some(self._small)
        if method == "kmeans":
            centres = cloud.kmeans(self._k, self._rng)
            if cloud is not self._whole:
                centres = self._some(self._large).settled(centres)
            return self._settled_on_all(centres)
        if method == "k-means++":
            return cloud.seeds(self._k, self._rng)
        return cloud.pick(cloud.weights, self._k, self._rng)

    def _settled_on_all(self, centres: Floats) -> Floats:
        """With many correlated columns, EM hardly moves a row, and Lloyd's steps cost far less."""
        training, family = self._training, self._training.family
        if self._whole or family.covariance_type != "full" or len(family.centre) < _MANY_COLUMNS:
            return centres

        def assign(centres: Floats) -> list[Assignment]:
            blocks = training.blocks(self._k)
            return map_items(
                lambda rows: self._cloud(rows).assigned(centres), blocks, training.n_jobs
            )

        return lloyd(assign, centres, len(family.centre))

    def partition(self) -> Ints:
        """Each row's cluster, by k-means."""
        return self._labels(self._centres("kmeans"))

    def fresh(self, count: int, method: str) -> list[MixtureDensity]:
        """Up to `count` starts. Those that would repeat an earlier one's partition are left out."""
        training, family = self._training, self._training.family
        starts: dict[int, MixtureDensity] = {}
        for _ in range(count):
            centres = self._centres(method)
            labels = (
                self._rng.integers(self._k, size=training.n_rows)
                if method == "random"
                else self._labels(centres)
            )
            partition = hash(np.bincount(labels, minlength=self._k)[labels].tobytes())
            if partition not in starts:
                means = family.centre + family.deviations * centres[:, : len(family.centre)]
                starts[partition] = training.from_labels(labels, means)
        return list(starts.values())

    def around(self, means: Floats) -> MixtureDensity:
        """For a table of numbers alone: each row goes to the nearest of these means."""
        return self._training.from_labels(
            self._labels(self._training.family.standardised(means)), means
        )

    def moves(self, density: MixtureDensity, attempt: int) -> list[MixtureDensity]:
        """Starts that drop a little needed component, and each split another in two.

        EM cannot mend two components on one cluster and one across two (Ueda et al. 2000).
        """
        training, k = self._training, self._k

        def rank(rows: slice) -> tuple[Ints, Ints, Floats]:
            shares = density.posterior_of(training.points.take(rows))[0]
            first = shares.argmax(axis=0), np.arange(shares.shape[1])
            loss = -np.log1p(-np.minimum(shares[first], 1 - 1e-6))
            shares[first] = -1
            return first[0], shares.argmax(axis=0), loss

        blocks = map_items(rank, training.blocks(k), training.n_jobs)
        labels, runners_up, row_losses = map(np.concatenate, zip(*blocks, strict=True))
        losses = np.bincount(labels, row_losses * self._weights, k)
        spare = int(np.argsort(losses, kind="stable")[attempt])
        groups = {label: np.flatnonzero(labels == label) for label in range(k) if label != spare}
        cuts = {
            label: cut(self._embedded(training.points.take(rows)), self._weights[rows])
            for label, rows in groups.items()
        }
        donors = sorted(cuts, key=lambda label: (-cuts[label].gain, -cuts[label].scatter))
        if (
            not cuts[donors[0]].gain
            and losses[spare] > _CLEARLY_NEEDED * self._weights[labels == spare].sum()
        ):
            return []
        starts = []
        for donor in donors[:_SPLITS_TRIED]:
            split = np.where(labels == spare, runners_up, labels)
            split[groups[donor][cuts[donor].side]] = spare
            means = density.bank.numbers.means.copy() if density.bank.numbers else np.empty((k, 0))
            means[spare] = means[donor]
            starts.append(training.from_labels(split, means))
        return starts
