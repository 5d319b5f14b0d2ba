"""Inference in a linear-Gaussian system, on a matrix of readings with NaN for gaps.

Scattered gaps give every step a covariance of its own. So steps are taken in blocks whose
covariances fit a fixed room, and the smoother filters a block again from where it began.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.lanes import padded
from ptheta.models.sequences.linear import kernels
from ptheta.models.sequences.linear.system import Outset, System, in_lanes
from ptheta.models.sequences.steps import firsts_of

_BLOCK_BYTES = 2**27
_MOST_CARRIED_BYTES = 2**30
_MOST_RETURNED_CELLS = 2**30

_NOTHING = np.empty((0, 0))
_NOWHERE = np.empty(0, np.intp)


class _Block(NamedTuple):
    """Some steps and their covariances. `carried` was predicted for the first of them."""

    steps: slice
    carried: Floats
    slots: Ints
    squares: Floats
    flats: Floats
    whiteners: Floats
    log_peaks: Floats


class Smoothed(NamedTuple):
    """For the slot of each of some steps, the state's covariance, then the next state's with it."""

    steps: slice
    slots: Ints
    matrices: Floats


def _room(n_steps: int, cells: int) -> int:
    """The slots of a block, if each has so many cells."""
    return min(n_steps, max(_BLOCK_BYTES // (8 * cells), 1))


class Kalman:
    """One run over some sequences. Each run writes `scores`, the log density of each step.

    Once the smoother has passed a step, it has its `means` and, in `filled`, its readings' means.
    """

    means: Floats
    filled: Floats

    def __init__(self, system: System, readings: Floats, bounds: Ints) -> None:
        self._system, self._readings, self._bounds = system, readings, bounds
        self._is_first, self._m = firsts_of(bounds), len(system.transition)
        self.scores = np.empty(len(readings))

    def _block(self, first: int, carried: Floats) -> _Block:
        (d, m), n = self._system.observation.shape, len(self._readings) - first
        wide, narrow = padded(m), padded(d)
        size, slots = _room(n, 2 * (m + d) * wide + d * narrow), np.empty(n, np.intp)
        squares, flats = np.empty((size, 2, m, wide)), np.empty((size, 2, d, wide))
        whiteners, log_peaks = np.empty((size, d, narrow)), np.empty(size)
        count, n_used = kernels.filter_covariances(
            self._readings[first:],
            self._is_first[first:],
            *self._system.tables,
            carried,
            np.empty((size, 2), np.intp),
            squares,
            flats,
            whiteners,
            log_peaks,
            np.empty((m, wide)),
            np.empty((d, wide)),
            np.empty((d, narrow)),
            slots,
        )
        steps = slice(first, first + count)
        return _Block(steps, carried, slots[:count], squares[:n_used], flats, whiteners, log_peaks)

    def _filter(
        self,
        places: Ints = _NOWHERE,
        means: Floats = _NOTHING,
        errors: Floats = _NOTHING,
        expected: Floats = _NOTHING,
    ) -> Iterator[_Block]:
        """Writes what `kernels.filter_means` does."""
        system, tables = self._system, self._system.tables
        states = in_lanes(np.array([system.initial_mean, *[system.transition_offset] * 3]))
        readings = in_lanes(np.array([system.observation_offset] * 3))
        first, carried = 0, tables.initial
        while first < len(self._readings):
            block = self._block(first, carried)
            steps = block.steps
            kernels.filter_means(
                self._readings[steps],
                self._is_first[first:],
                block.slots,
                tables.transition_t,
                tables.observation_t,
                states,
                readings,
                block.flats,
                block.whiteners,
                block.log_peaks,
                places[steps],
                means,
                errors[steps],
                expected[steps],
                self.scores[steps],
            )
            yield block
            first, carried = steps.stop, block.squares[block.slots[-1], kernels.NEXT].copy()

    def _smooth(self, fills: bool) -> Iterator[_Block]:
        """From the last block to the first."""
        system, tables, n = self._system, self._system.tables, len(self._readings)
        self.means, errors = np.empty((n, self._m)), np.empty(self._readings.shape)
        self.filled = self._readings.copy() if fills else self._readings
        outsets, vectors = [], np.zeros((3, padded(self._m)))
        for block in self._filter(np.arange(n), self.means, errors):
            outsets.append((block.steps.start, block.carried))
            if len(outsets) * block.carried.nbytes > _MOST_CARRIED_BYTES:
                raise DataError(
                    f"With {self._m:,} states and these gaps, at most {block.steps.start:,} steps "
                    "can be smoothed at once. Use fewer states, or fewer steps at a time."
                )
        for first, carried in reversed(outsets):
            block = block if first == block.steps.start else self._block(first, carried)
            steps = block.steps
            found = errors[steps], self.means[steps]
            kernels.smooth_means(
                self._is_first[first:],
                block.slots,
                tables.transition,
                block.squares,
                block.flats,
                vectors,
                *found,
            )
            if fills:
                kernels.fill_gaps(
                    block.slots,
                    tables.observation,
                    np.ascontiguousarray(system.observation_offset),
                    tables.reading_noise,
                    block.whiteners,
                    *found,
                    np.empty_like(tables.reading_noise[0]),
                    self.filled[steps],
                )
            yield block

    def smoothed_parts(self, with_lagged: bool, fills: bool) -> Iterator[Smoothed]:
        """From the last steps to the first. The matrices are padded."""
        tables = self._system.tables
        shape, later = (2 + with_lagged, *tables.transition.shape), np.zeros_like(tables.initial)
        for block in self._smooth(fills):
            offset, end = block.steps.start, len(block.slots)
            while end:
                backs = np.empty((1 + _room(end, shape[0] * later.size), *shape))
                backs[0], slots = later, np.empty(end, np.intp)
                first, n_used = kernels.smooth_covariances(
                    self._is_first[offset:],
                    block.slots[:end],
                    tables.transition,
                    tables.transition_t,
                    block.squares,
                    block.flats,
                    np.full((len(block.squares), 2), -2),
                    np.empty((4, *later.shape)),
                    np.empty_like(tables.observation),
                    backs,
                    slots,
                )
                steps = slice(offset + first, offset + end)
                yield Smoothed(steps, slots[first:], backs[:n_used, kernels.SMOOTHED :])
                later, end = backs[slots[first], kernels.INFORMATION].copy(), first

    def _squares(self) -> Floats:
        n, m = len(self._readings), self._m
        if n * m * m > _MOST_RETURNED_CELLS:
            raise DataError(
                f"The covariances of {m:,} states at {n:,} steps would take over 8 GB. "
                f"Give at most {_MOST_RETURNED_CELLS // m**2:,} steps at a time."
            )
        return np.empty((n, m, m))

    def _spread(self, matrices: Floats, slots: Ints, out: Floats) -> None:
        # Clipping changes no slot, but spares NumPy a copy of the result.
        matrices[..., : self._m].take(slots, axis=0, out=out, mode="clip")

    def filtered(self) -> tuple[Floats, Floats]:
        """The means and covariances of the states, given the readings so far."""
        covariances = self._squares()
        means = np.empty(covariances.shape[:2])
        for block in self._filter(np.arange(len(means)), means):
            self._spread(block.squares[:, kernels.FILTERED], block.slots, covariances[block.steps])
        return means, covariances

    def smoothed(self) -> tuple[Floats, Floats]:
        """The same, given all the readings."""
        covariances = self._squares()
        for steps, slots, matrices in self.smoothed_parts(with_lagged=False, fills=False):
            self._spread(matrices[:, 0], slots, covariances[steps])
        return self.means, covariances

    def log_steps(self) -> Floats:
        _exhaust(self._filter())
        return self.scores

    def predictions(self) -> Floats:
        """The mean of each step's readings, given those before it."""
        expected = np.empty(self._readings.shape)
        _exhaust(self._filter(expected=expected))
        return expected

    def expected(self) -> tuple[Floats, Floats]:
        """The mean of each state, and of each reading, given all the known readings."""
        _exhaust(self._smooth(fills=True))
        return self.means, self.filled

    def next_states(self) -> Outset:
        """The state after each sequence's last."""
        system, lengths = self._system, np.diff(self._bounds)
        owners, means = (
            np.repeat(np.arange(len(lengths)), lengths),
            np.zeros((len(lengths), self._m)),
        )
        covariances, which = [system.initial_covariance[None]], np.zeros(len(lengths), np.intp)
        for block in self._filter(owners, means):
            is_last = self._is_first[1:][block.steps] > 0
            used, ranks = np.unique(block.slots[is_last], return_inverse=True)
            which[owners[block.steps][is_last]] = sum(map(len, covariances)) + ranks
            covariances.append(block.squares[used, kernels.NEXT, :, : self._m])
        means = means @ system.transition.T + system.transition_offset
        means[lengths == 0], skipped = system.initial_mean, int(lengths.all())
        return Outset(means, np.concatenate(covariances)[skipped:], which - skipped)

    def drawn(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """States and readings given the known ones (Durbin and Koopman 2002)."""
        system = self._system
        states, readings = system.simulate(self._bounds, rng)
        centred = replace(
            system,
            initial_mean=0 * system.initial_mean,
            transition_offset=0 * system.transition_offset,
            observation_offset=0 * system.observation_offset,
        )
        state_shifts, shifts = Kalman(centred, self._readings - readings, self._bounds).expected()
        return states + state_shifts, readings + shifts


def _exhaust(blocks: Iterator[_Block]) -> None:
    for _ in blocks:
        pass
