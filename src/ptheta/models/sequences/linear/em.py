"""The E and M steps of a linear-Gaussian system."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import coo_array

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.core.records import stored
from ptheta.distributions.bank import Statistics, add_statistics
from ptheta.fitting.em import Expectation, Threads
from ptheta.models.sequences.linear.kalman import Kalman, Smoothed
from ptheta.models.sequences.linear.system import System
from ptheta.models.sequences.steps import chunks_of, firsts_of

_CHUNK_STEPS = 2**13
# The steps that begin a sequence, follow a step, have one after them, and have a reading.
_FIRST, _LATER, _EARLIER, _SEEN = range(4)


class Chunk(NamedTuple):
    """`roles` has a row of the steps' weights for each role.

    Each step has one of the `patterns` of gaps. There are none if nothing is missing.
    """

    readings: Floats
    bounds: Ints
    weights: Floats
    roles: Floats
    patterns: Bools
    which: Ints

    @classmethod
    def of(cls, readings: Floats, bounds: Ints, weights: Floats) -> "Chunk":
        gaps, is_first = np.isnan(readings), firsts_of(bounds) > 0
        roles = weights * np.array(
            [is_first[:-1], ~is_first[:-1], ~is_first[1:], ~gaps.all(axis=1)]
        )
        firsts = which = np.empty(0, np.intp)
        if gaps.any():
            packed = np.packbits(gaps, axis=1)
            keys = packed.view(f"V{packed.shape[1]}")[:, 0]
            _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        return cls(readings, bounds, weights, roles, gaps[firsts], which)


def executor_of(
    readings: Floats, bounds: Ints, weights: Floats | None, n_jobs: int | None
) -> Threads:
    """`weights` are of steps."""
    shares = np.ones(len(readings)) if weights is None else weights
    parts = [(steps, own) for steps, own in chunks_of(bounds, _CHUNK_STEPS) if own[-1]]
    chunks = [Chunk.of(readings[steps], own, shares[steps]) for steps, own in parts]
    return Threads(chunks, shares.sum(), n_jobs)


def _moments(columns: list[Floats], weights: Floats) -> Floats:
    """The weighted sum of v v^T, for v the columns and then a 1."""
    rows = np.concatenate([*(own.T for own in columns), np.ones((1, len(weights)))])
    return (rows * weights) @ rows.T


def regress(moments: Floats, size: int, given: Floats | None = None) -> tuple[Floats, Floats]:
    """For the first `size` columns: coefficients, the offset last, and residual covariance."""
    if given is None:
        scales = np.sqrt(np.maximum(moments.diagonal()[size:], 1e-300))
        inputs = moments[size:, size:] / scales / scales[:, None]
        given = (
            np.linalg.lstsq(inputs, moments[size:, :size] / scales[:, None], rcond=1e-13)[0].T
            / scales
        )
    residual = np.concatenate([np.eye(size), -given], axis=1)
    covariance = residual @ moments @ residual.T / moments[-1, -1]
    return given, (covariance + covariance.T) / 2


def floored(covariance: Floats, floor: Floats | float) -> Floats:
    """With at least these variances in every direction."""
    scales = np.sqrt(np.full(len(covariance), floor))
    variances, directions = np.linalg.eigh(covariance / scales / scales[:, None])
    if variances[0] >= 1:
        return covariance
    return (directions * np.maximum(variances, 1.0)) @ directions.T * scales * scales[:, None]


@stored("linear_learner")
@dataclass(frozen=True)
class Linear:
    """`fixed` names the parts that stay. Only the first `n_moving` states have noise of their own.

    `floor` is the least variance of a reading's noise or, if they are exact, of a state's.
    """

    system: System
    fixed: frozenset[str]
    n_moving: int
    floor: Floats
    is_diagonal: bool = False

    def expect(self, chunk: Chunk) -> Expectation:
        """The moments of (first state, 1), (state, state before, 1) and (readings, state, 1)."""
        (d, m), roles = self.system.observation.shape, chunk.roles
        learns_readings = not {"observation", "observation_covariance"} <= self.fixed
        fills = learns_readings and len(chunk.patterns) > 0
        run, totals = Kalman(self.system, chunk.readings, chunk.bounds), np.zeros((4, 2, m, m))
        seen = np.zeros((d + m + 1, d + m + 1))
        for part in run.smoothed_parts(with_lagged=True, fills=fills):
            size = len(part.matrices)
            weights = np.array([np.bincount(part.slots, own[part.steps], size) for own in roles])
            totals += (weights @ part.matrices.reshape(size, -1)).reshape(4, 2, m, -1)[..., :m]
            if fills:
                self._add_doubt_of_gaps(chunk, part, seen)
        firsts = roles[_FIRST].nonzero()[0]
        starts = _moments([run.means[firsts]], roles[_FIRST, firsts])
        starts[:m, :m] += totals[_FIRST, 0]
        moves = _moments([run.means[1:], run.means[:-1]], roles[_LATER, 1:])
        moves[:m, :m] += totals[_LATER, 0]
        moves[:m, m:-1] += totals[_EARLIER, 1]
        moves[m:-1, :m] += totals[_EARLIER, 1].T
        moves[m:-1, m:-1] += totals[_EARLIER, 0]
        if learns_readings:
            seen += _moments([run.filled, run.means], roles[_SEEN])
            seen[d:-1, d:-1] += totals[_SEEN, 0]
        total = float((run.scores * chunk.weights).sum())
        return Expectation(total, (starts, moves, seen if learns_readings else 0.0))

    def _add_doubt_of_gaps(self, chunk: Chunk, part: Smoothed, seen: Floats) -> None:
        """A missing reading is linear in the known ones and the state, with noise of its own."""
        observation, noise = self.system.observation, self.system.observation_covariance
        (d, m), size = observation.shape, len(part.matrices)
        used, which = np.unique(chunk.which[part.steps], return_inverse=True)
        weights, gaps = chunk.roles[_SEEN, part.steps], chunk.patterns[used]
        by_pattern = coo_array((weights, (which, part.slots)), (len(used), size))
        states = (by_pattern @ part.matrices[:, 0, :, :m].reshape(size, -1)).reshape(-1, m, m)
        # What is left of each reading's noise, as a function of all of it.
        left = gaps[:, :, None] * np.eye(d)
        if np.count_nonzero(noise) > np.count_nonzero(noise.diagonal()):
            scales = ~gaps / np.sqrt(np.maximum(noise.diagonal(), 1e-300))
            scales = scales[:, :, None] * scales[:, None]
            left -= left @ noise @ (np.linalg.pinv(noise * scales, hermitian=True) * scales)
        effects = left @ observation
        across = effects @ states
        own = np.einsum("g,gij->ij", np.bincount(which, weights), left) @ noise
        seen[:d, :d] += np.tensordot(across, effects, ((0, 2), (0, 2))) + (own + own.T) / 2
        seen[:d, d:-1] += across.sum(axis=0)
        seen[d:-1, :d] += across.sum(axis=0).T

    def merge(self, first: Statistics, second: Statistics) -> Statistics:
        return add_statistics(first, second)

    def _updated(self, part: str, moments: Floats, size: int) -> dict[str, Floats]:
        """A matrix with its offset, and its noise. Rows past `size` stay as they are."""
        matrix, offset = getattr(self.system, part), getattr(self.system, f"{part}_offset")
        present = np.concatenate([matrix, offset[:, None]], axis=1)
        noise = getattr(self.system, f"{part}_covariance").copy()
        if size < len(present):
            kept = np.r_[:size, len(present) : len(moments)]
            moments = moments[kept][:, kept]
        given = present[:size] if part in self.fixed else None
        present[:size], residual = regress(moments, size, given)
        if f"{part}_covariance" not in self.fixed:
            residual = (
                np.diag(residual.diagonal())
                if self.is_diagonal and part == "observation"
                else residual
            )
            is_floored = part == "observation" or not self.system.observation_covariance.any()
            noise[:size, :size] = (
                floored(residual, self.floor)
                if is_floored and size == len(self.floor)
                else residual
            )
        return {
            part: present[:, :-1],
            f"{part}_offset": present[:, -1],
            f"{part}_covariance": noise,
        }

    def maximise(self, statistics: Statistics) -> Self:
        (starts, moves, seen), (d, m) = statistics, self.system.observation.shape
        parts = self._updated("transition", moves, self.n_moving) if moves[-1, -1] else {}
        if np.ndim(seen):
            parts |= self._updated("observation", seen, d)
        is_fixed, n_starts = "initial_mean" in self.fixed, starts[-1, -1]
        mean = parts["initial_mean"] = (
            self.system.initial_mean if is_fixed else starts[-1, :m] / n_starts
        )
        # The starts of a few sequences would shrink their own covariance to nothing.
        if "initial_covariance" not in self.fixed and n_starts > 2 * m + 2:
            parts["initial_covariance"] = regress(starts, m, mean[:, None])[1]
        return replace(self, system=replace(self.system, **parts))
