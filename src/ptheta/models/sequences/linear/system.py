"""A linear-Gaussian system, and what follows from a distribution of its first state."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.lanes import padded
from ptheta.core.records import stored
from ptheta.models.sequences.linear import kernels
from ptheta.models.sequences.steps import firsts_of


def in_lanes(matrices: Floats) -> Floats:
    """With rows padded to whole vectors."""
    result = np.zeros((*matrices.shape[:-1], padded(matrices.shape[-1])))
    result[..., : matrices.shape[-1]] = matrices
    return result


def root(covariance: Floats) -> Floats:
    """R with R R^T equal to a covariance, which may be singular and in any units."""
    scales = np.sqrt(np.maximum(np.einsum("...ii->...i", covariance), 1e-300))
    variances, directions = np.linalg.eigh(covariance / scales[..., None] / scales[..., None, :])
    return scales[..., None] * directions * np.sqrt(np.maximum(variances, 0.0))[..., None, :]


class Outset(NamedTuple):
    """The first state of each sequence: its mean, and `which` of the covariances it has."""

    means: Floats
    covariances: Floats
    which: Ints


class Tables(NamedTuple):
    """The matrices as the kernels take them."""

    transition: Floats
    transition_t: Floats
    observation: Floats
    observation_t: Floats
    state_noise: Floats
    reading_noise: Floats
    initial: Floats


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
    def tables(self) -> Tables:
        a, c = self.transition, self.observation
        noises = self.transition_covariance, self.observation_covariance, self.initial_covariance
        return Tables(*map(in_lanes, (a, a.T, c, c.T, *noises)))

    @cached_property
    def _roots(self) -> tuple[Floats, Floats, Floats]:
        """Of the states' noise, the readings' and the first state, without empty directions."""
        noises = self.transition_covariance, self.observation_covariance, self.initial_covariance
        moves, reads, first = (own[:, (np.abs(own) > 1e-140).any(0)].T for own in map(root, noises))
        return moves, reads, first

    def ahead(self, outset: Outset, count: int) -> tuple[Floats, Floats]:
        """The means and variances (sequences, count, readings)."""
        tables, d = self.tables, len(self.observation)
        centres = np.empty((len(outset.means), count, d))
        variances = np.empty((len(outset.covariances), count, d))
        kernels.look_ahead(
            tables.transition,
            tables.state_noise,
            np.ascontiguousarray(self.transition_offset),
            outset.means,
            in_lanes(outset.covariances),
            tables.observation.copy(),
            np.empty_like(tables.observation),
            np.array([self.observation_offset, self.observation_covariance.diagonal()]),
            centres,
            variances,
        )
        return _finite(centres), np.maximum(_finite(variances), 0.0)[outset.which]

    def simulate(
        self, bounds: Ints, rng: np.random.Generator, outset: Outset | None = None
    ) -> tuple[Floats, Floats]:
        """States and readings. An `outset` is for each sequence, or one is for all."""
        (moves, reads, first), is_full = self._roots, bounds[1:] > bounds[:-1]
        states = rng.standard_normal((bounds[-1], len(moves))) @ moves
        states += self.transition_offset
        if outset is None:
            starts = self.initial_mean + rng.standard_normal((len(is_full), len(first))) @ first
        else:
            roots, noise = (
                root(outset.covariances),
                rng.standard_normal((len(is_full), len(moves.T))),
            )
            roots = roots if len(roots) == 1 else roots[outset.which]
            starts = outset.means + (roots @ noise[..., None])[..., 0]
        states[bounds[:-1][is_full]] = starts[is_full]
        kernels.accumulate_states(np.ascontiguousarray(self.transition), firsts_of(bounds), states)
        readings = _finite(states) @ self.observation.T + self.observation_offset
        if len(reads):
            readings += rng.standard_normal((bounds[-1], len(reads))) @ reads
        return states, readings


def _finite(values: Floats) -> Floats:
    if not (values.max(initial=0) < 1e290 and values.min(initial=0) > -1e290):
        raise DataError(
            "The model is unstable, and so many steps take it past any number. Ask for fewer."
        )
    return values
