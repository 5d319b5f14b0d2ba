"""The one EM loop, and the executor that runs its passes on threads."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from sklearn.exceptions import ConvergenceWarning

from ptheta.core.progress import Advance, is_muted
from ptheta.core.threads import map_reduce
from ptheta.distributions.bank import Statistics


class Expectation(NamedTuple):
    log_likelihood: float
    statistics: Statistics


class Fittable(Protocol):
    """Parameters that EM can improve. They never change; each step makes new ones."""

    def expect(self, chunk: Any) -> Expectation: ...

    def merge(self, first: Statistics, second: Statistics) -> Statistics: ...

    def maximise(self, statistics: Statistics) -> Self: ...


Parameters = TypeVar("Parameters", bound=Fittable)


class Executor(Protocol):
    """Holds the data, and decides where each chunk of a pass is worked on."""

    @property
    def total_weight(self) -> float: ...

    def expect(self, parameters: Fittable) -> Expectation:
        """The statistics of all the data, and its log likelihood for each unit of weight."""


@dataclass(frozen=True)
class Threads:
    chunks: Sequence[Any]
    total_weight: float
    n_jobs: int | None = None

    def expect(self, parameters: Fittable) -> Expectation:
        def merge(first: Expectation, second: Expectation) -> Expectation:
            return Expectation(first[0] + second[0], parameters.merge(first[1], second[1]))

        total, statistics = map_reduce(parameters.expect, merge, self.chunks, self.n_jobs)
        return Expectation(total / self.total_weight, statistics)


@dataclass(frozen=True)
class Run(Generic[Parameters]):
    """`history` holds the mean log likelihood before each step, and `statistics` the last
    step's.
    """

    parameters: Parameters
    history: tuple[float, ...] = ()
    converged: bool = False
    statistics: Statistics = ()

    @property
    def log_likelihood(self) -> float:
        return self.history[-1] if self.history else float("-inf")

    def warn_unless_converged(self, model: object, tol: float) -> None:
        if tol and self.history and not self.converged and not is_muted():
            warnings.warn(
                f"{type(model).__name__} did not converge in {len(self.history)} iterations. Raise "
                "max_iter or tol.",
                ConvergenceWarning,
                stacklevel=5,
            )


def run_em(
    run: Run[Parameters],
    executor: Executor,
    max_iter: int,
    tol: float,
    advance: Advance | None = None,
    keep: Callable[[Run[Parameters]], None] | None = None,
) -> Run[Parameters]:
    """Go on until a step gains less than `tol`, or the run has `max_iter` steps in all.

    `keep` is given the run after each step.
    """
    parameters, history, statistics = run.parameters, list(run.history), run.statistics
    while len(history) < max_iter and not _has_converged(history, tol):
        log_likelihood, statistics = executor.expect(parameters)
        parameters = parameters.maximise(statistics)
        history.append(log_likelihood)
        if keep:
            keep(Run(parameters, tuple(history), _has_converged(history, tol), statistics))
        if advance:
            advance(1)
    return Run(parameters, tuple(history), _has_converged(history, tol), statistics)


def _has_converged(history: list[float], tol: float) -> bool:
    return len(history) > 1 and abs(history[-1] - history[-2]) < tol


def race(
    starts: Sequence[Parameters], executor: Executor, max_iter: int, tol: float
) -> Run[Parameters]:
    """The most promising start. In each round the runs double in length and the worse half drop."""
    runs, length = [Run(start) for start in starts], 6
    while len(runs) > 1:
        runs = [run_em(run, executor, min(length, max_iter), tol) for run in runs]
        runs = sorted(runs, key=_promise, reverse=True)[: (len(runs) + 1) // 2]
        length *= 2
    return runs[0]


def _promise(run: Run[Any]) -> float:
    """The likelihood a few steps on, so that a run that is still climbing is not dropped early."""
    gain = run.history[-1] - run.history[-2] if len(run.history) > 1 else 0.0
    # Rounded, so that rounding error never decides between two runs at one optimum.
    return round(run.log_likelihood + 5 * max(gain, 0.0), 9)
