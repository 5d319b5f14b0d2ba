"""What a report shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from ptheta.core.arrays import Floats

Record = dict[str, str]


@dataclass(frozen=True)
class Measure:
    """A figure for the synthetic rows, beside the same figure for real held-out rows."""

    name: str
    synthetic: float
    real: float | None
    group: str
    meaning: str


@dataclass(frozen=True)
class Finding:
    verdict: str
    reason: str


@dataclass(frozen=True)
class Bars:
    """Shares of real and synthetic rows. Ordered bars are labelled only at their ends."""

    title: str
    labels: Sequence[str]
    real: Floats
    synthetic: Floats
    is_ordered: bool
    note: str = ""


@dataclass(frozen=True)
class Dependence:
    names: Sequence[str]
    real: Floats
    synthetic: Floats


@dataclass(frozen=True)
class Trace:
    """Some steps of one sequence. `lines` are by column, scaled to lie from 0 to 1, NaN for gaps.

    `runs` are the (first step, length, state) of each stay in a state.
    """

    title: str
    side: str
    n_steps: int
    lines: dict[str, Floats]
    runs: Sequence[tuple[int, int, int]]


@dataclass(frozen=True)
class Dynamics:
    """`transitions` is between the `states`, from those in rows, and may be empty."""

    traces: Sequence[Trace]
    memory: Sequence[Bars]
    states: Sequence[str]
    transitions: Floats


@dataclass(frozen=True)
class Report:
    """`findings` is never empty, and its first is the verdict. Tables may be empty."""

    findings: Sequence[Finding]
    is_good: bool
    basis: str
    measures: Sequence[Measure]
    columns: Sequence[Bars]
    dependence: Dependence | None
    distances: Bars
    schema: Sequence[Record]
    model: str = ""
    leaderboard: Sequence[Record] = ()
    unlikely_rows: Sequence[Record] = ()
    dynamics: Dynamics | None = None


@dataclass(frozen=True)
class Topic:
    """`words` are the top ones, each with its probability."""

    number: int
    share: float
    coherence: float
    words: Sequence[tuple[str, float]]
    documents: Sequence[str]


@dataclass(frozen=True)
class TopicReport:
    headline: str
    summary: str
    topics: Sequence[Topic]
    leaderboard: Sequence[Record]


@dataclass(frozen=True)
class Sheet:
    """`png` is in base 64."""

    title: str
    note: str
    png: str


@dataclass(frozen=True)
class ImageReport:
    findings: Sequence[Finding]
    is_good: bool
    basis: str
    measures: Sequence[Measure]
    sheets: Sequence[Sheet]
    model: str
    leaderboard: Sequence[Record]
