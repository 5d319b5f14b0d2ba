"""The E and M steps of a linear-Gaussian system."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.records import stored
from ptheta.distributions.bank import Statistics, add_statistics
from ptheta.fitting.em import Expectation, Threads
from ptheta.models.sequences.linear.system import Slotted, System
from ptheta.models.sequences.steps import chunks_of

_CHUNK_STEPS = 2**13


class Chunk(NamedTuple):
    """`groups` are the steps that have the same gaps."""

    readings: Floats
    bounds: Ints
    weights: Floats
    groups: list[Array]


def executor_of(
    readings: Floats, bounds: Ints, weights: Floats | None, n_jobs: int | None
) -> Threads:
    """`weights` are of steps."""
    shares, chunks = np.ones(len(readings)) if weights is None else weights, []
    for steps, own in chunks_of(bounds, _CHUNK_STEPS):
        patterns = np.unique(
            np.packbits(np.isnan(readings[steps]), axis=1), axis=0, return_inverse=True
        )[1]
        groups = np.split(patterns.argsort(kind="stable"), np.bincount(patterns).cumsum()[:-1])
        if own[-1]:
            chunks.append(Chunk(readings[steps], own, shares[steps], groups))
    return Threads(chunks, shares.sum(), n_jobs)


def _moments(columns: list[Floats], weights: Floats) -> Floats:
    """The weighted sum of v v^T, for v the columns and then a 1."""
    rows = np.column_stack([*columns, np.ones(len(weights))])
    return (rows.T * weights) @ rows


def regress(moments: Floats, size: int, given: Floats | None = None) -> tuple[Floats, Floats]:
    """For the first `size` columns: coefficients, the offset last, and residual covariance."""
    if given is None:
        scales = np.sqrt(np.maximum(moments.diagonal()[size:], 1e-300))
        inputs = moments[size:, size:] / scales / scales[:, None]
        given = (
            np.linalg.lstsq(inputs, moments[size:, :size] / scales[:, None], rcond=1e-13)[0].T
            / scales
        )
    residual = np.hstack([np.eye(size), -given])
    covariance = residual @ moments @ residual.T / moments[-1, -1]
    return given, (covariance + covariance.T) / 2


def floored(covariance: Floats, floor: Floats | float) -> Floats:
    """With at least these variances in every direction."""
    scales = np.sqrt(floor * np.ones(len(covariance)))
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
        system, weights, m = self.system, chunk.weights, len(self.system.transition)
        found = system.filter(chunk.readings, chunk.bounds)
        means, (covariances, lagged) = (
            system.smooth_means(found),
            system.smooth_covariances(found, True),
        )
        firsts, pairs = np.flatnonzero(found.is_first), weights[1:] * (found.is_first[1:] == 0)
        starts = _moments([means[firsts]], weights[firsts])
        starts[:m, :m] += covariances.total(weights[firsts], firsts)
        moves, across = _moments([means[1:], means[:-1]], pairs), lagged.total(pairs, slice(-1))
        moves[:-1, :-1] += np.block(
            [
                [covariances.total(pairs, slice(1, None)), across],
                [across.T, covariances.total(pairs, slice(-1))],
            ]
        )
        is_known = {"observation", "observation_covariance"} <= self.fixed
        seen = (
            0.0
            if is_known
            else sum(self._seen(chunk, steps, means, covariances) for steps in chunk.groups)
        )
        return Expectation(float((found.scores * weights).sum()), (starts, moves, seen))

    def _seen(self, chunk: Chunk, steps: Ints, means: Floats, covariances: Slotted) -> Floats:
        """The moments of (reading, state, 1) at steps that have the same gaps."""
        system, gaps, weights = (
            self.system,
            np.isnan(chunk.readings[steps[0]]),
            chunk.weights[steps],
        )
        (d, m), noise, known = system.observation.shape, system.observation_covariance, ~gaps
        if gaps.all():
            return np.zeros((d + m + 1, d + m + 1))
        moments = _moments([np.nan_to_num(chunk.readings[steps]), means[steps]], weights)
        moments[d:-1, d:-1] += covariances.total(weights, steps)
        if not gaps.any():
            return moments
        # A missing reading is linear in the known ones and the state, with noise of its own.
        mean = np.column_stack([system.observation, system.observation_offset])
        borrowed = np.linalg.lstsq(noise[np.ix_(known, known)], noise[np.ix_(known, gaps)])[0].T
        filling, rows = np.eye(d + m + 1), np.flatnonzero(gaps)
        filling[rows] = 0.0
        filling[np.ix_(rows, np.flatnonzero(known))] = borrowed
        filling[rows, d:] = mean[gaps] - borrowed @ mean[known]
        moments = filling @ moments @ filling.T
        moments[np.ix_(rows, rows)] += weights.sum() * (
            noise[np.ix_(gaps, gaps)] - borrowed @ noise[np.ix_(known, gaps)]
        )
        return moments

    def merge(self, first: Statistics, second: Statistics) -> Statistics:
        return add_statistics(first, second)

    def _updated(self, part: str, moments: Floats, size: int) -> dict[str, Floats]:
        """A matrix with its offset, and its noise. Rows past `size` stay as they are."""
        present = np.column_stack(
            [getattr(self.system, part), getattr(self.system, f"{part}_offset")]
        )
        noise = getattr(self.system, f"{part}_covariance").copy()
        kept = np.r_[:size, len(present) : len(moments)]
        present[:size], residual = regress(
            moments[np.ix_(kept, kept)], size, present[:size] if part in self.fixed else None
        )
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
        given = self.system.initial_mean[:, None] if "initial_mean" in self.fixed else None
        mean, covariance = regress(starts, m, given)
        parts["initial_mean"] = mean[:, 0]
        # The starts of a few sequences would shrink their own covariance to nothing.
        if "initial_covariance" not in self.fixed and starts[-1, -1] > 2 * m + 2:
            parts["initial_covariance"] = covariance
        return replace(self, system=replace(self.system, **parts))
