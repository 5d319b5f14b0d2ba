"""The executor of EM for data in parts: the parameters go to each, and statistics come back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ptheta.data.parts.parts import Parts
from ptheta.fitting.em import Executor, Expectation, Fittable

Weighed = tuple[Expectation, float] | None
ExecutorOf = Callable[[Any, Any], Executor]


def _expect(executor_of: ExecutorOf, parameters: Fittable, part: Any) -> Weighed:
    if part is None:
        return None
    executor = executor_of(part, parameters)
    mean, statistics = executor.expect(parameters)
    return Expectation(mean * executor.total_weight, statistics), executor.total_weight


def _merged(parameters: Fittable, first: Weighed, second: Weighed) -> Weighed:
    if first is None or second is None:
        return first or second
    statistics = parameters.merge(first[0].statistics, second[0].statistics)
    return Expectation(first[0][0] + second[0][0], statistics), first[1] + second[1]


def as_it_is(executor: Executor, parameters: Any) -> Executor:
    return executor


@dataclass(frozen=True)
class Spread:
    """`executor_of(part, parameters)` is the one that would be used if that part were all there is.

    A part with nothing in it is None. `total_weight` is for those who ask before a pass.
    """

    parts: Parts
    total_weight: float = math.nan
    executor_of: ExecutorOf = as_it_is

    def expect(self, parameters: Fittable) -> Expectation:
        found = self.parts.map(partial(_expect, self.executor_of, parameters))
        merged = found.reduce(partial(_merged, parameters))
        assert merged
        return Expectation(merged[0].log_likelihood / merged[1], merged[0].statistics)
