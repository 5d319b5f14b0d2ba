"""Quasi-Newton steps between those of EM, which alone crawls along a state space's likelihood.

EM's moments give the likelihood's gradient too. Its step is taken for that gradient times a first
guess at the inverse curvature, which L-BFGS then corrects (after Jamshidian and Jennrich 1997).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.distributions.bank import Statistics
from ptheta.fitting.em import Expectation, Fittable, Threads
from ptheta.models.sequences.linear.em import Linear, floored
from ptheta.models.sequences.linear.starts import PARTS, is_covariance
from ptheta.models.sequences.linear.system import System

_STEPS_A_LEAP = 16
_MOST_HALVINGS = 12
_MOST_FAILURES = 3
# EM never revives a variance of 0, so a step leaves at least this share of each.
_LEAST_KEPT = 0.1
_COVARIANCES = tuple(name for name in PARTS if name.endswith("covariance"))


class _Point(NamedTuple):
    """Parameters as one vector, the gradient there, and EM's step. Or the change in each."""

    place: Floats
    gradient: Floats
    step: Floats


def _flat(system: System) -> Floats:
    return np.concatenate([getattr(system, name).ravel() for name in PARTS])


def _moved(system: System, shift: Floats) -> System:
    parts, end = [getattr(system, name) for name in PARTS], 0
    return System(*[own + shift[end : (end := end + own.size)].reshape(own.shape) for own in parts])


def _slopes(moments: Floats, noise: Floats, *coefficients: Floats) -> tuple[Floats, Floats]:
    """Of a regression's log likelihood, along its coefficients and along its noise."""
    if not np.ndim(moments):
        return np.zeros((len(noise), sum(own.shape[1] for own in coefficients))), 0 * noise
    identity, scales = np.eye(len(noise)), np.maximum(noise.diagonal(), 1e-100) ** -0.5
    scales = scales * scales[:, None]
    precision = np.linalg.inv(noise * scales + 1e-12 * identity) * scales
    negated = np.concatenate([-identity, *coefficients], axis=1)
    products = negated @ moments
    excess = products @ negated.T - moments[-1, -1] * noise
    return -precision @ products[:, len(noise) :], precision @ excess @ precision / 2


def gradient(system: System, statistics: Statistics) -> System:
    """Of the log likelihood, from the moments that this very system gave."""
    starts, moves, seen = statistics
    a, q = _slopes(
        moves, system.transition_covariance, system.transition, system.transition_offset[:, None]
    )
    c, r = _slopes(
        seen, system.observation_covariance, system.observation, system.observation_offset[:, None]
    )
    mean, spread = _slopes(starts, system.initial_covariance, system.initial_mean[:, None])
    return System(a[:, :-1], c[:, :-1], q, r, mean[:, 0], spread, a[:, -1], c[:, -1])


def _direction(point: _Point, changes: list[_Point]) -> Floats:
    slope, direction, shares = point.gradient, point.step, []
    for move, bend, turn in reversed(changes):
        shares.append(share := move @ slope / (move @ bend))
        slope, direction = slope - share * bend, direction - share * turn
    for (move, bend, _), share in zip(changes, reversed(shares), strict=True):
        direction = direction - (share + bend @ direction / (move @ bend)) * move
    return direction


@dataclass(frozen=True)
class Leaps:
    """An executor that climbs for some passes, and gives the statistics of where it arrives.

    It keeps nothing between leaps, and the likelihood never falls.
    """

    passes: Threads
    tol: float

    @property
    def total_weight(self) -> float:
        return self.passes.total_weight

    def expect(self, parameters: Fittable) -> Expectation:
        assert isinstance(parameters, Linear)
        learner, found = parameters, self.passes.expect(parameters)
        changes: list[_Point] = []
        last, reach = None, 1.0
        for _ in range(_STEPS_A_LEAP):
            plain, place = learner.maximise(found.statistics), _flat(learner.system)
            slope = _flat(gradient(learner.system, found.statistics))
            point = _Point(place, slope, _flat(plain.system) - place)
            if last:
                change = _Point(*map(np.subtract, point, last))
                # Where the likelihood curves upwards, there is no peak to aim for.
                if change.place @ change.gradient < 0:
                    changes, reach = [*changes, change], 1.0
                else:
                    reach *= 3
            direction, before = reach * _direction(point, changes), found.log_likelihood
            better = last and direction @ slope > 0 and self._along(learner, direction, before)
            if better and better[1].log_likelihood - before < self.tol / 100:
                return better[1]
            if not better:
                better, changes, reach = (plain, self.passes.expect(plain)), [], 1.0
            (learner, found), last = better, point
        return found

    def _along(
        self, learner: Linear, shift: Floats, least: float
    ) -> tuple[Linear, Expectation] | None:
        """The first of ever shorter steps that is valid and has more than this likelihood."""
        present, n_failures = learner.system, 0
        for _ in range(_MOST_HALVINGS):
            system, shift = _moved(present, shift), shift / 2
            kept = (
                getattr(system, own) - _LEAST_KEPT * getattr(present, own) for own in _COVARIANCES
            )
            if not all(map(is_covariance, kept)):
                continue
            if "observation_covariance" not in learner.fixed:
                noise = floored(system.observation_covariance, learner.floor)
                system = replace(system, observation_covariance=noise)
            tried = replace(learner, system=system)
            if (found := self.passes.expect(tried)).log_likelihood > least:
                return tried, found
            if (n_failures := n_failures + 1) == _MOST_FAILURES:
                break
            shift = shift / 2
        return None
