"""EM on one batch after another, which keeps running statistics (Cappé and Moulines 2009)."""

from dataclasses import dataclass
from typing import Any

from ptheta.core.records import stored
from ptheta.distributions.bank import Statistics
from ptheta.fitting.em import Executor, Run

# With hidden variables a new row counts up to so many times, since early guesses were poor.
FORGETFUL = 3.0


def scaled(statistics: Any, factor: float) -> Any:
    if isinstance(statistics, tuple | list):
        return type(statistics)(scaled(part, factor) for part in statistics)
    return statistics * factor


def factors(n_seen: float, n_new: float, forgetting: float) -> tuple[float, float]:
    """For the old statistics and the new, which together keep the weight of all the rows."""
    total = n_seen + n_new
    kept = (n_seen / total) ** forgetting
    return kept * total / max(n_seen, 1e-300), (1 - kept) * total / n_new


@stored("memory")
@dataclass(frozen=True, eq=False)
class Memory:
    """The statistics that the present parameters came from, and the weight of their rows."""

    statistics: Statistics
    weight: float


def remembered(run: Run[Any], weight: float) -> Memory | None:
    """Parameters with `centred` take moments about their own means, which the last step moved."""
    centred = getattr(run.parameters, "centred", lambda statistics: statistics)
    return Memory(centred(run.statistics), float(weight)) if run.statistics else None


def step(
    parameters: Any, memory: Memory | None, executor: Executor, forgetting: float
) -> tuple[Run[Any], Memory | None]:
    log_likelihood, statistics = executor.expect(parameters)
    weight = executor.total_weight
    if memory:
        old, new = factors(memory.weight, weight, forgetting)
        statistics = parameters.merge(scaled(memory.statistics, old), scaled(statistics, new))
        weight += memory.weight
    run = Run(parameters.maximise(statistics), (log_likelihood,), False, statistics)
    return run, remembered(run, weight)
