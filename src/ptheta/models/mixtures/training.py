"""The rows that a mixture is fitted to, and the family it is drawn from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import SettingError
from ptheta.core.threads import map_items, map_reduce, row_slices
from ptheta.data.encoding import Points
from ptheta.distributions.bank import Statistics, component_matrix
from ptheta.distributions.categorical import Categorical
from ptheta.distributions.counts import Poisson
from ptheta.distributions.covariance import CORRELATED, CovariancePrior
from ptheta.distributions.normal import Normal
from ptheta.distributions.product import Product
from ptheta.fitting.em import Threads
from ptheta.models.mixtures.density import Chunk, MixtureDensity, rows_per_chunk

_BLOCK_CELLS = 2**15
_MOST_PARAMETERS = 100_000_000


@dataclass(frozen=True)
class Family:
    """Everything about a mixture but its size and parameters.

    `centre` and `variances` describe the numbers as a whole; `sizes` count the levels.
    """

    centre: Floats
    variances: Floats
    covariance_type: str
    prior: CovariancePrior
    sizes: tuple[int, ...] = ()
    n_counts: int = 0
    smoothing: float = 0.0

    @property
    def most_components(self) -> int:
        """So many that their parameters are within the limit."""
        d = len(self.centre)
        each = d * (d if self.covariance_type in CORRELATED else 2) + sum(self.sizes)
        return _MOST_PARAMETERS // max(each + self.n_counts, 1)

    def check_size(self, k: int) -> None:
        if k > self.most_components:
            is_correlated = self.covariance_type in CORRELATED
            raise SettingError(
                f"{k:,} component(s) over {len(self.centre):,} numeric columns and "
                f"{sum(self.sizes):,} levels would hold more than {_MOST_PARAMETERS:,} numbers. "
                + ('Use covariance_type="diag", or ' if is_correlated else "Use ")
                + "fewer components or columns."
            )

    def blank(self, means: Floats) -> MixtureDensity:
        """Equal components at these means, about which the first moments are taken."""
        self.check_size(k := len(means))
        bank = Product(
            Categorical.flat(k, self.sizes, self.smoothing) if self.sizes else None,
            Normal.around(means, self.variances, self.covariance_type, self.prior)
            if len(self.centre)
            else None,
            Poisson(np.ones((k, self.n_counts)), self.smoothing) if self.n_counts else None,
        )
        return MixtureDensity(np.full(k, 1 / k), bank)

    @cached_property
    def deviations(self) -> Floats:
        """The units of the distances that starts use."""
        # A spherical model is the one kind for which the columns' own units matter.
        is_spherical = self.covariance_type == "spherical" and len(self.variances)
        return np.sqrt(
            np.full_like(self.variances, self.variances.mean()) if is_spherical else self.variances
        )

    def standardised(self, numbers: Array) -> Floats:
        """With gaps at the mean."""
        scaled = (numbers - self.centre) / self.deviations
        scaled[np.isnan(scaled)] = 0.0
        return scaled


@dataclass(frozen=True)
class Training:
    """Rows to fit, and how."""

    points: Points
    weights: Floats | None
    family: Family
    n_jobs: int | None

    @property
    def n_rows(self) -> int:
        return len(self.points.numbers)

    @property
    def total_weight(self) -> float:
        return self.n_rows if self.weights is None else float(self.weights.sum())

    def take(self, rows: Array | slice) -> "Training":
        return Training(
            self.points.take(rows),
            None if self.weights is None else self.weights[rows],
            self.family,
            self.n_jobs,
        )

    def _slices(self, k: int, is_plain: bool) -> list[slice]:
        width = len(self.family.centre) + self.family.n_counts + len(self.family.sizes) // 4
        return row_slices(self.n_rows, rows_per_chunk(self.n_rows, k, width, is_plain))

    def blocks(self, k: int) -> list[slice]:
        """Slices small enough for work that makes whole matrices of their rows."""
        return self._slices(k, is_plain=False)

    def slices(self, k: int) -> list[slice]:
        family = self.family
        only_numbers = not (family.sizes or family.n_counts) and self.points.jitter is None
        return self._slices(k, only_numbers and family.covariance_type in CORRELATED)

    def executor(self, k: int) -> Threads:
        parts = map(self.take, self.slices(k))
        return Threads(
            [Chunk.of(part.points, part.weights) for part in parts], self.total_weight, self.n_jobs
        )

    def log_prob(self, density: MixtureDensity) -> Floats:
        def score(rows: slice) -> Floats:
            return density.log_prob(self.points.take(rows))

        return np.concatenate(map_items(score, self.slices(len(density.weights)), self.n_jobs))

    def sample(self, size: int, rng: np.random.Generator) -> "Training":
        """About `size` rows, weighted to stand for all.

        Far rows are kept more often, so that a small distant cluster is not missed (Bachem, Lucic
        and Krause 2018).
        """
        if self.n_rows <= 3 * size:
            return self
        width, rate = max(1, len(self.family.centre)), size / self.total_weight
        chosen, shares = [], []
        for rows in row_slices(self.n_rows, 1 + _BLOCK_CELLS // width):
            scaled = self.family.standardised(self.points.numbers[rows])
            weights = np.ones(len(scaled)) if self.weights is None else self.weights[rows]
            odds = rate * weights * (1 + np.einsum("nd,nd->n", scaled, scaled) / width) / 2
            kept = np.flatnonzero(rng.random(len(odds)) < odds)
            chosen.append(rows.start + kept)
            shares.append(weights[kept] / np.minimum(odds[kept], 1.0))
        share = np.concatenate(shares)
        points = self.points.take(np.concatenate(chosen))
        return Training(points, share / share.mean(), self.family, self.n_jobs)

    def row_weights(self) -> Floats:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    def from_labels(self, labels: Ints, means: Floats) -> MixtureDensity:
        """The mixture whose components are these groups of rows, each near one of the means."""
        blank = self.family.blank(means)

        def measure(rows: slice) -> Statistics:
            part = self.take(rows)
            shares = component_matrix(len(means), part.n_rows)
            shares[labels[rows], np.arange(part.n_rows)] = part.row_weights()
            return shares.sum(axis=1), blank.bank.statistics(
                blank.bank.prepare(part.points), shares
            )

        return blank.maximise(
            map_reduce(measure, blank.merge, self.blocks(len(means)), self.n_jobs)
        )
