"""A linear-Gaussian system, and inference on matrices of readings with NaN for gaps."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.lanes import padded
from ptheta.core.records import stored
from ptheta.models.sequences.linear import kernels

_FIRST_SLOTS = 128
_MOST_BYTES = 2**32


def firsts_of(bounds: Ints) -> Ints:
    marks = np.zeros(bounds[-1] + 1, np.uint8)
    marks[bounds] = 1
    return marks[:-1]


def _padded(matrix: Floats) -> Floats:
    result = np.zeros((len(matrix), padded(matrix.shape[1])))
    result[:, : matrix.shape[1]] = matrix
    return result


def _grown(arrays: list[Array], most: int) -> list[Array]:
    size = min(64 * len(arrays[0]), most)
    if size * sum(array[0].nbytes for array in arrays) > _MOST_BYTES:
        size = _MOST_BYTES // sum(array[0].nbytes for array in arrays)
    if size <= len(arrays[0]):
        raise DataError(
            "The gaps give so many steps a covariance of their own that they would take over "
            f"{_MOST_BYTES / 2**30:.0f} GB. Use fewer states, or cut the sequences into shorter "
            "ones."
        )
    grown = [np.empty((size, *array.shape[1:]), array.dtype) for array in arrays]
    for new, old in zip(grown, arrays, strict=True):
        new[: len(old)] = old
    return grown


def root(covariance: Floats) -> Floats:
    """R with R R^T equal to a covariance, which may be singular and in any units."""
    scales = np.sqrt(np.maximum(np.einsum("...ii->...i", covariance), 1e-300))
    variances, directions = np.linalg.eigh(covariance / scales[..., None] / scales[..., None, :])
    return scales[..., None] * directions * np.sqrt(np.maximum(variances, 0.0))[..., None, :]


class Slotted(NamedTuple):
    """A matrix for each step, of which many are the same."""

    matrices: Floats
    slots: Ints

    def dense(self) -> Floats:
        return self.matrices[self.slots]

    def total(self, weights: Floats, steps: Array | slice = slice(None)) -> Floats:
        """The weighted sum over these steps."""
        used, slots = (
            np.unique(self.slots[steps], return_inverse=True)
            if len(weights) < len(self.matrices)
            else (slice(None), self.slots[steps])
        )
        matrices = self.matrices[used]
        return np.einsum("s,sij->ij", np.bincount(slots, weights, len(matrices)), matrices)


class Pass(NamedTuple):
    """What the filter found. The smoother's methods overwrite `means` and `errors`."""

    is_first: Ints
    slots: Ints
    squares: Floats
    flats: Floats
    whiteners: Floats
    means: Floats
    errors: Floats
    scores: Floats

    def covariances(self, which: int = kernels.FILTERED) -> Slotted:
        return Slotted(self.squares[:, which, :, : self.means.shape[1]], self.slots)


@stored("linear_system")
@dataclass(frozen=True, eq=False)
class System:
    """z' = transition z + transition_offset + noise, and x = observation z + its offset + noise."""

    transition: Floats
    observation: Floats
    transition_covariance: Floats
    observation_covariance: Floats
    initial_mean: Floats
    initial_covariance: Floats
    transition_offset: Floats
    observation_offset: Floats

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats, Floats]:
        a, c = self.transition, self.observation
        return (
            _padded(a),
            _padded(a.T),
            _padded(c),
            _padded(c.T),
            _padded(self.transition_covariance),
            _padded(self.observation_covariance),
            _padded(self.initial_covariance),
        )

    def filter(self, readings: Floats, bounds: Ints) -> Pass:
        (d, m), n, is_first = self.observation.shape, len(readings), firsts_of(bounds)
        size, slots, progress = min(_FIRST_SLOTS, n), np.empty(n, np.intp), np.array([0, 0, -1])
        stores: list[Array] = [np.empty((size, 2), np.intp), np.empty((size, 2, m, padded(m)))]
        stores += [
            np.empty((size, 2, d, padded(m))),
            np.empty((size, d, padded(d))),
            np.empty(size),
        ]
        square, flat, innovation = (
            np.empty((m, padded(m))),
            np.empty((d, padded(m))),
            np.empty((d, padded(d))),
        )
        while True:
            links, squares, flats, whiteners, log_peaks = stores
            kernels.filter_covariances(
                readings,
                is_first,
                progress,
                *self._tables,
                links,
                squares,
                flats,
                whiteners,
                log_peaks,
                square,
                flat,
                innovation,
                slots,
            )
            if progress[0] == n:
                break
            stores = _grown(stores, n)
        found = Pass(
            is_first,
            slots,
            squares[: progress[1]],
            flats,
            whiteners,
            np.empty((n, m)),
            np.empty((n, d)),
            np.empty(n),
        )
        kernels.filter_means(
            readings,
            is_first,
            slots,
            self._tables[1],
            self._tables[3],
            _padded(np.array([self.initial_mean, *[self.transition_offset] * 3])),
            _padded(np.array([self.observation_offset] * 2)),
            flats,
            whiteners,
            log_peaks,
            found.means,
            found.errors,
            found.scores,
        )
        return found

    def smooth_means(self, found: Pass) -> Floats:
        vectors = np.zeros((3, padded(len(self.transition))))
        kernels.smooth_means(
            found.is_first,
            found.slots,
            self._tables[0],
            found.squares,
            found.flats,
            vectors,
            found.errors,
            found.means,
        )
        return found.means

    def smooth_covariances(self, found: Pass, with_lagged: bool) -> list[Slotted]:
        """Of each state, and perhaps of the next state with it."""
        m, n = len(self.transition), len(found.slots)
        backs = np.empty((min(len(found.squares) + _FIRST_SLOTS, n), 2 + with_lagged, m, padded(m)))
        cache, slots, progress = (
            np.full((len(found.squares), 2), -2),
            np.empty(n, np.intp),
            np.array([n - 1, 0]),
        )
        work, flat = np.empty((4, m, padded(m))), np.empty_like(self._tables[2])
        while True:
            kernels.smooth_covariances(
                found.is_first,
                found.slots,
                progress,
                self._tables[0],
                self._tables[1],
                found.squares,
                found.flats,
                cache,
                work,
                flat,
                backs,
                slots,
            )
            if progress[0] < 0:
                break
            (backs,) = _grown([backs], n)
        backs = backs[: progress[1], :, :, :m]
        return [Slotted(backs[:, part], slots) for part in range(kernels.SMOOTHED, backs.shape[1])]

    def expected(self, readings: Floats, bounds: Ints) -> tuple[Floats, Floats]:
        """The mean of each state, and of each reading, given all the known readings."""
        found = self.filter(readings, bounds)
        states = self.smooth_means(found)
        gaps = np.flatnonzero(np.isnan(readings).any(axis=1))
        # Correlated noise in the known readings says something about that of the missing ones.
        pulls = np.einsum("nj,nji->ni", found.errors[gaps], found.whiteners[found.slots[gaps]])
        filled = readings.copy()
        filled[gaps] = states[gaps] @ self.observation.T + self.observation_offset
        filled[gaps] += pulls[:, : readings.shape[1]] @ self.observation_covariance
        return states, np.where(np.isnan(readings), filled, readings)

    def next_states(self, readings: Floats, bounds: Ints) -> tuple[Floats, Floats]:
        """The mean and covariance of the state after each sequence's last."""
        found, is_full = self.filter(readings, bounds), np.diff(bounds) > 0
        lasts, m = bounds[1:][is_full] - 1, len(self.transition)
        means = np.tile(self.initial_mean, (len(is_full), 1))
        covariances = np.tile(self.initial_covariance, (len(is_full), 1, 1))
        means[is_full] = found.means[lasts] @ self.transition.T + self.transition_offset
        covariances[is_full] = found.squares[found.slots[lasts], kernels.NEXT, :, :m]
        return means, covariances

    def ahead(self, means: Floats, covariances: Floats, count: int) -> tuple[Floats, Floats]:
        """The means and variances (sequences, count, readings), from those of the next states."""
        a, c, centres, variances = self.transition, self.observation, [], []
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(count):
                centres.append(means @ c.T + self.observation_offset)
                variances.append(
                    ((c @ covariances) * c).sum(axis=-1) + self.observation_covariance.diagonal()
                )
                means, covariances = (
                    means @ a.T + self.transition_offset,
                    a @ covariances @ a.T + self.transition_covariance,
                )
        return _finite(np.stack(centres, axis=1)), np.maximum(
            _finite(np.stack(variances, axis=1)), 0.0
        )

    def simulate(
        self, bounds: Ints, rng: np.random.Generator, first: tuple[Floats, Floats] | None = None
    ) -> tuple[Floats, Floats]:
        """States and readings. `first` is from `next_states`, for each sequence or for all."""
        (d, m), is_full = self.observation.shape, np.diff(bounds) > 0
        means, covariances = first or (self.initial_mean[None], self.initial_covariance[None])
        shocks = root(self.transition_covariance)
        shocks = shocks[:, (np.abs(shocks) > 1e-140).any(axis=0)]
        states = (
            rng.standard_normal((bounds[-1], shocks.shape[1])) @ shocks.T + self.transition_offset
        )
        starts = means + (root(covariances) @ rng.standard_normal((len(is_full), m, 1)))[..., 0]
        states[bounds[:-1][is_full]] = starts[is_full]
        kernels.accumulate_states(np.ascontiguousarray(self.transition), firsts_of(bounds), states)
        readings = _finite(states) @ self.observation.T + self.observation_offset
        if self.observation_covariance.any():
            readings += rng.standard_normal((bounds[-1], d)) @ root(self.observation_covariance).T
        return states, readings

    def draw_given(
        self, readings: Floats, bounds: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """States and readings given the known ones (Durbin and Koopman 2002)."""
        states, drawn = self.simulate(bounds, rng)
        m, d = states.shape[1], drawn.shape[1]
        centred = System(
            **vars_of(self)
            | {
                "initial_mean": np.zeros(m),
                "transition_offset": np.zeros(m),
                "observation_offset": np.zeros(d),
            }
        )
        state_shifts, shifts = centred.expected(readings - drawn, bounds)
        return states + state_shifts, drawn + shifts


def vars_of(system: System) -> dict[str, Floats]:
    return {name: getattr(system, name) for name in System.__dataclass_fields__}


def _finite(values: Floats) -> Floats:
    if not (np.abs(values) < 1e290).all():
        raise DataError(
            "The model is unstable, and so many steps take it past any number. Ask for fewer."
        )
    return values
