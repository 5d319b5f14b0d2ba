"""Normal distributions with full, tied, diagonal or spherical covariances."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError, SettingError
from ptheta.core.lane_math import LOG_TWO_PI, aligned_zeros
from ptheta.core.lanes import WIDTH, padded
from ptheta.core.records import stored
from ptheta.core.settings import check_choice
from ptheta.distributions import covariance
from ptheta.distributions.bank import Distribution, Statistics, as_numbers, as_parameter
from ptheta.distributions.covariance import (
    CORRELATED,
    COVARIANCE_TYPES,
    TINY_COUNT,
    CovariancePrior,
)
from ptheta.distributions.kernels import normal_boxes, normal_dense, normal_gaps, normal_mixture
from ptheta.distributions.kernels.normal_dense import PANEL, SPAN

# With fewer, whole distances cost less than finding out which of them matter.
_MANY_COLUMNS, _MANY_COMPONENTS = 28, 12


class Tiled(NamedTuple):
    rows: Floats
    tiles: Floats
    complete: bool
    jitter: Floats | None


class MixturePass(NamedTuple):
    log_likelihood: float
    log_prob: Floats
    counts: Floats
    statistics: Statistics


@stored("normal")
@dataclass(eq=False, init=False)
class Normal(Distribution):
    """N(means, covariances).

    `Normal(0, 9)` is one normal of variance 9, `Normal([0, 5], [1, 4])` two over one column, and
    `Normal([0, 0], [[1, 0.5], [0.5, 1]])` one over two columns. `means` is kept as (K, d), and
    `covariances` as in scikit-learn: (K, d, d) if "full", (d, d) if "tied", (K, d) if "diag" and
    (K,) if "spherical".
    """

    means: Floats
    covariances: Floats
    covariance_type: str
    prior: CovariancePrior

    def __init__(
        self,
        means: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
        covariance_type: str = "full",
        prior: CovariancePrior = CovariancePrior(),  # noqa: B008 - it is immutable
    ) -> None:
        self.covariance_type = check_choice("covariance_type", covariance_type, COVARIANCE_TYPES)
        self.prior = prior
        given = np.asarray(() if covariances is None else covariances, dtype=float)
        one_vector = given.ndim == 2 and given.shape == np.asarray(means).shape * 2
        self.means = as_parameter(means).reshape(1, -1) if one_vector else as_parameter(means)
        k, d = self.means.shape
        if means is None:
            self.covariances = given
            return
        shape = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[
            covariance_type
        ]
        try:
            self.covariances = np.ascontiguousarray(given.reshape(shape))
        except ValueError:
            raise SettingError(
                f"With means of shape {(k, d)}, {covariance_type!r} covariances must have shape "
                f"{shape}, not {given.shape}."
            ) from None

    @classmethod
    def around(
        cls, means: Floats, variances: Floats, covariance_type: str, prior: CovariancePrior
    ) -> Self:
        """Components that share the variances (d,) and have no correlation."""
        k, matrix = (
            len(means),
            np.diag(variances) if covariance_type in CORRELATED else variances,
        )
        if covariance_type == "spherical":
            matrix = variances.mean()
        shared = matrix if covariance_type == "tied" else np.repeat(matrix[None], k, axis=0)
        return cls(means, shared, covariance_type, prior)

    @property
    def n_components(self) -> int:
        return len(self.means)

    @property
    def n_columns(self) -> int:
        return self.means.shape[1]

    @property
    def n_parameters(self) -> int:
        k, d = self.means.shape
        n_matrices = {"full": k, "tied": 1}.get(self.covariance_type)
        return k * d + (n_matrices * d * (d + 1) // 2 if n_matrices else self.covariances.size)

    @property
    def correlated(self) -> bool:
        return self.covariance_type in CORRELATED

    @property
    def matrices(self) -> Floats:
        """Correlated covariances as (K, d, d), or as (1, d, d) if they are tied."""
        return self.covariances.reshape(-1, self.n_columns, self.n_columns)

    def matrix(self, k: int) -> Floats:
        """The covariance of one component, (d, d)."""
        return (
            self.matrices[min(k, len(self.matrices) - 1)]
            if self.correlated
            else np.diag(self.variances[k])
        )

    @cached_property
    def variances(self) -> Floats:
        """(K, d)"""
        compact = np.einsum("kii->ki", self.matrices) if self.correlated else self.covariances
        return np.zeros_like(self.means) + compact.reshape(len(compact), -1)

    @cached_property
    def factors(self) -> Floats:
        """Lower Cholesky factors of `matrices`."""
        try:
            return np.linalg.cholesky(self.matrices)
        except np.linalg.LinAlgError:
            raise _collapse_error() from None

    @cached_property
    def whiteners(self) -> Floats:
        """Cholesky factors of the precisions, upper if correlated, shaped like `covariances`."""
        if self.correlated:
            return np.triu(np.linalg.inv(self.factors).mT).reshape(self.covariances.shape)
        if not (self.covariances > 0).all():
            raise _collapse_error()
        return 1 / np.sqrt(self.covariances)

    @cached_property
    def precisions(self) -> Floats:
        """Inverse covariances, shaped like `covariances`."""
        return self.whiteners @ self.whiteners.mT if self.correlated else self.whiteners**2

    def spreads(self, weights: Floats) -> Floats:
        """The interquartile ranges of one normal with the variances of this mixture."""
        offsets = self.means - weights @ self.means
        return 1.349 * np.sqrt(weights @ (self.variances + offsets**2))

    def check(self) -> Self:
        """Refuse parameters given by hand that are not those of a normal."""
        valid = np.isfinite(self.means).all() and np.isfinite(self.covariances).all()
        if valid and self.correlated:
            scales = np.sqrt(np.abs(self.variances[: len(self.matrices)]))
            skew = np.abs(self.matrices - self.matrices.mT)
            valid = (skew <= 1e-6 * scales[:, :, None] * scales[:, None]).all()
        try:
            valid = valid and np.isfinite(self.whiteners).all()
        except DataError:
            valid = np.False_
        if not valid:
            raise SettingError(
                "Means must be finite, and covariances symmetric and positive definite."
            )
        return self

    @cached_property
    def _dense(self) -> tuple[Floats, Floats]:
        """What the kernels with lanes along rows take: panels or precisions, and log peaks."""
        k, d = self.means.shape
        if not self.correlated:
            precisions = np.zeros((k, d)) + self.precisions.reshape(k, -1)
            return precisions, 0.5 * (np.log(precisions) - LOG_TWO_PI)
        upper = np.zeros((k, d, -(-d // PANEL) * PANEL))
        upper[:, :, :d] = self.whiteners
        log_peaks = np.log(upper.diagonal(axis1=1, axis2=2)).sum(axis=1) - 0.5 * d * LOG_TWO_PI
        return upper.reshape(k, d, -1, PANEL).transpose(0, 2, 1, 3).copy(), log_peaks

    @cached_property
    def _are_far_apart(self) -> bool:
        """Whether a third of the columns is usually enough to rule a component out."""
        if self.n_columns < _MANY_COLUMNS or self.n_components < _MANY_COMPONENTS:
            return False
        distances = ((self.means - np.roll(self.means, 1, axis=0)) ** 2 / self.variances).sum(
            axis=1
        )
        return bool(np.median(distances) > 3 * (self.n_columns + 2 * normal_mixture.LOST))

    @cached_property
    def _precision_lanes(self) -> tuple[Floats, Floats, Floats]:
        half_log_determinants = self._dense[1] + 0.5 * self.n_columns * LOG_TWO_PI
        precisions = self.precisions.reshape(self.matrices.shape)
        return self._lanes(self.means), self._lanes(precisions), self._lanes(half_log_determinants)

    @cached_property
    def _covariance_lanes(self) -> tuple[Floats, Floats]:
        covariances = self.matrices if self.correlated else self.variances[:, :, None]
        return self._lanes(self.means), self._lanes(covariances)

    @cached_property
    def _jitter_costs(self) -> tuple[Floats, Floats, Floats]:
        """Parameters under which the diagonal kernel gives the expected cost of jitter."""
        zeros = np.zeros_like(self.means)
        diagonal = np.einsum("...ii->...i", self.precisions) if self.correlated else self._dense[0]
        return zeros, zeros + diagonal, zeros

    def _lanes(self, parameter: Floats) -> Floats:
        """Regroup (K or 1, ...) as (G, ..., WIDTH), repeating the last component as padding."""
        n_groups = padded(self.n_components) // WIDTH
        grouped = parameter.take(np.arange(n_groups * WIDTH), axis=0, mode="clip")
        lanes = aligned_zeros(n_groups, *parameter.shape[1:], WIDTH)
        lanes.reshape(n_groups, -1, WIDTH)[...] = grouped.reshape(n_groups, WIDTH, -1).mT
        return lanes

    def _scratch(self, n_rows: int, n_columns: int) -> tuple[Ints, Floats]:
        return np.empty(self.n_columns, np.intp), aligned_zeros(n_rows + 2, n_columns, WIDTH)

    def prepare(self, rows: Array, jitter: Array | None = None) -> Tiled:
        """`jitter` is the standard deviation of the noise that would spread each cell's rounding.

        Fitting the expected log density under that noise keeps a spike on a repeated value from
        paying.
        """
        rows, tiles, complete = tiled(rows)
        return Tiled(rows, tiles, complete, None if jitter is None else tiled(jitter)[1])

    def add_log_prob(self, prepared: Tiled, out: Floats) -> None:
        d = self.n_columns
        if not self.correlated:
            normal_dense.add_diagonal_log_density(prepared.tiles, self.means, *self._dense, out)
        elif prepared.complete:
            normal_dense.add_full_log_density(prepared.tiles, self.means, *self._dense, out)
        else:
            scratch = self._scratch(d, d + 1)
            normal_gaps.add_marginal_log_density(
                prepared.rows, *self._precision_lanes, *scratch, out
            )
        if prepared.jitter is not None:
            normal_dense.add_diagonal_log_density(prepared.jitter, *self._jitter_costs, out)

    def statistics(self, prepared: Tiled, shares: Floats) -> Statistics:
        """Moments about the present means, and the summed variance of the jitter."""
        k, d = self.means.shape
        if not self.correlated:
            moments = diagonal_moments(prepared.tiles, self.means, shares)
        elif prepared.complete:
            moments = np.zeros((k, d + 1, d + 1))
            work = _moment_scratch(d, shares.shape[1])
            normal_dense.add_full_moments(*prepared[:2], self.means, shares, *work, moments)
        else:
            means, precisions, _ = self._precision_lanes
            lanes = aligned_zeros(len(means), d + 1, d + 1, WIDTH)
            scratch = self._scratch(d, d + 1)
            normal_gaps.add_expected_moments(
                prepared.rows, means, precisions, shares, *scratch, lanes
            )
            moments = lanes.transpose(0, 3, 1, 2).reshape(-1, d + 1, d + 1)[:k]
        if prepared.jitter is None:
            return moments, 0.0
        return moments, diagonal_moments(prepared.jitter, self._jitter_costs[0], shares)[2]

    def mixture_pass(
        self, rows: Array, log_weights: Floats, row_weights: Floats, with_statistics: bool
    ) -> MixturePass | None:
        """What a mixture of these normals does with rows, in one visit to each small block.

        None unless the normals are correlated and every cell is finite.
        """
        if not self.correlated:
            return None
        k, d = self.means.shape
        # Narrow blocks fit the first-level cache. Wide ones need more rows to pay for their sums.
        size = min(SPAN * WIDTH * (2 if d < 6 else 4 if d < 32 else 8), len(row_weights)) or WIDTH
        tiles, shares = aligned_zeros(size // WIDTH, d, WIDTH), aligned_zeros(k, size + WIDTH)
        moments = np.zeros((k * with_statistics, d + 1, d + 1))
        log_totals = aligned_zeros(size if with_statistics else len(row_weights))
        panels, log_peaks = self._dense
        total = normal_mixture.visit(
            np.require(rows, float, ["C", "W"]),
            row_weights,
            self.means,
            panels,
            log_peaks,
            log_weights,
            tiles,
            shares,
            aligned_zeros((2 + k) * self._are_far_apart, size),
            *_moment_scratch(d, size),
            log_totals,
            moments,
        )
        return (
            None
            if np.isnan(total)
            else MixturePass(total, log_totals, moments[:, d, d], (moments, 0.0))
        )

    def updated(self, statistics: Statistics) -> Self:
        moments, jitter = statistics
        d = self.n_columns
        if self.correlated:
            counts, sums = moments[:, d, d] + TINY_COUNT, moments[:, d, :d]
            shifts = sums / counts[:, None]
            lower = moments[:, :d, :d] - sums[:, :, None] * shifts[:, None, :]
            scatter = np.where(np.tri(d, dtype=bool), lower, lower.mT)
            np.einsum("kii->ki", scatter)[:] += jitter
            tied = self.covariance_type == "tied"
            covariances = covariance.full_covariances(scatter, counts, self.prior, tied)
        else:
            counts = moments[0] + TINY_COUNT
            shifts = moments[1] / counts
            scatter = moments[2] - moments[1] * shifts + jitter
            covariances = covariance.diagonal_covariances(scatter, counts, self.prior)
            if self.covariance_type == "spherical":
                covariances = np.average(covariances, axis=1, weights=counts)
        return type(self)(self.means + shifts, covariances, self.covariance_type, self.prior)

    def centred(self, statistics: Statistics) -> Statistics:
        moments, d = statistics[0].copy(), self.n_columns
        if self.correlated:
            sums = moments[:, d, :d]
            moments[:, :d, :d] -= (
                sums[:, :, None] * sums[:, None] / (moments[:, d:, d:] + TINY_COUNT)
            )
            moments[:, d, :d] = moments[:, :d, d] = 0.0
        else:
            moments[2] -= moments[1] ** 2 / (moments[0] + TINY_COUNT)
            moments[1] = 0.0
        return moments, statistics[1]

    def before_rounding(self, statistics: Statistics) -> Self:
        """Take the jitter that these statistics saw back out of the covariances."""
        moments, jitter = statistics
        if not np.any(jitter):
            return self
        counts = (moments[:, -1, -1:] if self.correlated else moments[0]) + TINY_COUNT
        shared_along = {"tied": 0, "spherical": 1}.get(self.covariance_type, ())
        jitter = jitter.sum(shared_along, keepdims=True) / counts.sum(shared_along, keepdims=True)
        matrices = self.matrices if self.correlated else self.covariances.reshape(-1, 1, 1)
        sharpened = covariance.without_jitter(matrices, jitter.reshape(matrices.shape[:2]))
        return replace(self, covariances=sharpened)

    def add_log_box(
        self, lower: Floats, upper: Floats, out: Floats, predict: bool = False
    ) -> Floats:
        """Add log P(lower <= row <= upper); where the two are equal, a density.

        With `predict`, returns the mean and variance of each unbounded cell given the others, as
        (n, d, 2, K).
        """
        means, covariances = self._covariance_lanes
        predicted = np.empty((len(lower) * predict, self.n_columns, 2, len(means) * WIDTH))
        scratch = self._scratch(covariances.shape[2], self.n_columns)
        normal_boxes.condition_on_boxes(lower, upper, means, covariances, *scratch, out, predicted)
        return predicted[..., : self.n_components]

    def draw(self, components: Ints, rng: np.random.Generator) -> Floats:
        rows = rng.standard_normal((len(components), self.n_columns))
        if not self.correlated:
            rows *= np.sqrt(self.variances).take(components, axis=0)
        elif len(self.factors) == 1:
            rows = rows @ self.factors[0].T
        else:
            normal_dense.correlate(rows, self.factors, components.astype(np.intp, copy=False))
        rows += self.means.take(components, axis=0)
        return rows

    def marginal(self, columns: list[int]) -> Self:
        covariances = self.covariances
        if self.covariance_type != "spherical":
            covariances = covariances[..., columns]
        if self.correlated:
            covariances = covariances[..., columns, :]
        return type(self)(self.means[:, columns], covariances, self.covariance_type)

    def _start(self, values: Array) -> Self:
        rows = as_numbers(values)
        if np.isnan(rows).all(axis=0).any():
            raise DataError("A column has no values to fit.")
        variances = np.nanvar(rows, axis=0)
        prior = replace(self.prior, floor=covariance.variance_floor(rows, variances))
        variances += prior.floor
        return self.around(np.nanmean(rows, axis=0)[None], variances, self.covariance_type, prior)

    def _require_parameters(self) -> None:
        super()._require_parameters()
        self.check()


def tiled(rows: Array) -> tuple[Floats, Floats, bool]:
    rows = np.require(rows, float, ["C", "W"])
    tiles = aligned_zeros(padded(len(rows)) // WIDTH, rows.shape[1], WIDTH)
    return rows, tiles, normal_dense.to_tiles(rows, tiles)


def _moment_scratch(n_columns: int, n_rows: int) -> tuple[Floats, Ints]:
    return aligned_zeros(n_columns + PANEL + 2, (SPAN + 1) * WIDTH), np.empty(n_rows + 1, np.intp)


def diagonal_moments(tiles: Floats, means: Floats, shares: Floats) -> Floats:
    moments = np.zeros((3, *means.shape))
    normal_dense.add_diagonal_moments(tiles, means, shares, moments)
    return moments


def _collapse_error() -> DataError:
    return DataError(
        "A covariance has collapsed: a component holds too few distinct rows. "
        'Use fewer components, or a larger reg_covar, or reg_covar="auto".'
    )
