"""The linear-Gaussian state-space model."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from ptheta.core import settings
from ptheta.core.arrays import Floats
from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import task
from ptheta.core.settings import Seed
from ptheta.data.columns import Numbers
from ptheta.data.inference import ColumnTypes
from ptheta.data.scale import Scale
from ptheta.data.schema import Schema
from ptheta.data.sequences.forms import Form
from ptheta.data.storage import Name, Storage
from ptheta.fitting import sizing
from ptheta.fitting.em import Run, run_em
from ptheta.models.contract import Abilities
from ptheta.models.sequences.lesson import Lesson
from ptheta.models.sequences.linear import starts
from ptheta.models.sequences.linear.base import Learning, LinearModel, Series
from ptheta.models.sequences.linear.em import Linear, executor_of
from ptheta.models.sequences.linear.leaps import Leaps
from ptheta.models.sequences.linear.starts import PARTS
from ptheta.models.sequences.linear.system import System
from ptheta.models.sequences.mistakes import refuses_lengths
from ptheta.models.sequences.steps import Steps, excerpts

_MOST_CHOSEN = 24
_STEPS_FOR_SIZING = 10_000


class States(NamedTuple):
    """`means` is (steps, states) and `covariances` (steps, states, states), or lists of those."""

    means: Any
    covariances: Any


class StateSpace(LinearModel):
    """Hidden real states that move linearly, read through noise.

    z_1 ~ N(initial_mean, initial_covariance)
    z_(t+1) = transition z_t + transition_offset + N(0, transition_covariance)
    x_t = observation z_t + observation_offset + N(0, observation_covariance)

    Args:
        n_states: "auto" is the best by BIC, or that of the given parameters.
        transition, ...: where EM starts. A number stands for that times the identity.
        fixed: the names of the given parameters that stay. An offset stays with its matrix.
        covariance_type: "full" or "diag", for the noise of the readings.
        checkpoint: a file to keep the state of EM in, and to resume from if it is there.
        tol: fitting stops when an iteration gains less in a step's mean log likelihood. Each is up
            to 16 quasi-Newton steps and one of EM; 0 runs all of `max_iter`, as plain EM.

    >>> model = StateSpace.from_parameters(1, [[1], [1]], 1, 1, initial_covariance=1)
    >>> means, covariances = model.filter(np.array([[4, np.nan]]))
    >>> means.round(9).tolist(), covariances.round(9).tolist()
    ([[2.0]], [[[0.5]]])
    """

    abilities = Abilities(
        summary="real hidden states that move linearly; the Kalman filter",
        data="sequences",
        columns="real",
        likelihood="exact",
        conditions="exact",
        marginalises_gaps=True,
    )

    def __init__(
        self,
        n_states: int | str = "auto",
        max_iter: int = 200,
        tol: float | str = "auto",
        *,
        transition: Any = None,
        observation: Any = None,
        transition_covariance: Any = None,
        observation_covariance: Any = None,
        initial_mean: Any = None,
        initial_covariance: Any = None,
        transition_offset: Any = None,
        observation_offset: Any = None,
        fixed: Collection[str] | str = (),
        covariance_type: str = "full",
        column_types: ColumnTypes = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.n_states = n_states
        self.max_iter = max_iter
        self.tol = tol
        self.transition = transition
        self.observation = observation
        self.transition_covariance = transition_covariance
        self.observation_covariance = observation_covariance
        self.initial_mean = initial_mean
        self.initial_covariance = initial_covariance
        self.transition_offset = transition_offset
        self.observation_offset = observation_offset
        self.fixed = fixed
        self.covariance_type = covariance_type
        self.column_types = column_types
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint

    @classmethod
    def from_parameters(
        cls,
        transition: Any,
        observation: Any,
        transition_covariance: Any,
        observation_covariance: Any,
        initial_mean: Any = 0.0,
        initial_covariance: Any = 1.0,
        *,
        columns: Sequence[Name] | None = None,
        **arguments: Any,
    ) -> Self:
        """A model made by hand, which `fit` goes on from. Other `arguments` are the constructor's.

        The initial state is that of the first step, before its reading. With names for the
        `columns`, samples are pandas frames.
        """
        model = cls(
            transition=transition,
            observation=observation,
            transition_covariance=transition_covariance,
            observation_covariance=observation_covariance,
            initial_mean=initial_mean,
            initial_covariance=initial_covariance,
            **arguments,
        )
        offsets = {"transition_offset": 0.0, "observation_offset": 0.0}
        given = starts.shaped(
            offsets | model._given(), model._size(), len(columns) if columns else None
        )
        model.system_, d = System(**given), len(given["observation"])
        numbers = tuple(Numbers(name, "real", Storage(), Scale()) for name in columns or range(d))
        form = Form("frames" if columns else "matrices" if d > 1 else "vectors")
        model._adopt_by_hand(Schema(numbers, "pandas" if columns else "numpy"), form)
        return model

    def _given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PARTS if getattr(self, name) is not None}

    def _size(self) -> int | None:
        size = settings.check_count_or_auto("n_states", self.n_states)
        return size and starts.check_size(size)

    def _learn(self, lesson: Lesson, y: Any, rng: np.random.Generator) -> tuple[Schema, Steps]:
        series, size = Series.of(lesson, reads_every_number=bool(self._given())), self._size()
        if series.steps.lengths.max() < 2:
            raise DataError("Learning how states move takes a sequence of at least two steps.")
        fixed = frozenset([self.fixed] if isinstance(self.fixed, str) else self.fixed)
        for part in fixed:
            if settings.check_choice("fixed", part, PARTS[:6]) not in self._given():
                raise SettingError(f"{part} cannot be fixed, since none is given.")
        max_iter = settings.check_count("max_iter", self.max_iter, least=0)
        journal = self._journal([series.readings, series.steps.bounds, series.steps.weights])
        centre, scales = series.centre, series.scales
        if self._given():
            centre, scales = 0 * centre, np.ones(len(scales))
            given = starts.shaped(self._given(), size, len(series.centre))
            start, readings, offset = starts.around(given, series, size), series.readings, 0.0
            floor = series.floor
        else:
            start = (
                journal.run.parameters.system
                if journal.run
                else starts.subspace(series, size)
                if size
                else self._best_start(series, rng)
            )
            readings, offset, floor = (
                series.standardised(),
                series.log_jacobian(),
                series.floor / series.scales**2,
            )
        executor = executor_of(
            readings, series.steps.bounds, series.steps.step_weights(), self.n_jobs
        )
        # Gains of a few hundredths of a nat, in the whole sample, are far below its noise.
        tol = (
            max(0.03 / series.steps.total_weight, 1e-6 if fixed else 3e-5)
            if self.tol == "auto"
            else settings.check_amount("tol", self.tol)
        )
        with task("Fitting", None if tol else max_iter) as advance:
            run = journal.run or Run(self._learner(start, fixed, floor))
            climber = Leaps(executor, tol) if tol else executor
            run = run_em(run, climber, max_iter, tol, advance, journal.keeper())
        self._settle(run, series.steps, centre, scales)
        self._record(run, offset, tol)
        return series.schema, series.steps

    def _in_units(self, learning: Learning) -> System:
        system = learning.learner.system
        return replace(
            system,
            observation=system.observation * learning.scales[:, None],
            observation_offset=system.observation_offset * learning.scales + learning.centre,
            observation_covariance=system.observation_covariance
            * np.outer(learning.scales, learning.scales),
        )

    def _learner(self, system: System, fixed: frozenset[str], floor: Floats) -> Linear:
        is_diagonal = (
            settings.check_choice("covariance_type", self.covariance_type, ("full", "diag"))
            == "diag"
        )
        return Linear(system, fixed, len(system.transition), floor, is_diagonal)

    def _best_start(self, series: Series, rng: np.random.Generator) -> System:
        spans = excerpts(series.steps.bounds, _STEPS_FOR_SIZING, rng)
        some = series._replace(
            steps=series.steps.parts(spans), readings=series.readings[spans.steps]
        )
        some = series if np.isnan(some.readings).all(axis=0).any() else some
        n, d = some.readings.shape
        executor, fits = (
            executor_of(
                some.standardised(), some.steps.bounds, some.steps.step_weights(), self.n_jobs
            ),
            {},
        )
        with task("Choosing the number of states") as advance:

            def merit(size: int) -> float:
                learner = self._learner(
                    starts.subspace(some, size), frozenset(), series.floor / series.scales**2
                )
                fits[size] = run_em(Run(learner), executor, 60, 1e-4)
                advance(1)
                return fits[size].log_likelihood - _n_parameters(size, d) * np.log(n) / (2 * n)

            largest = int(np.clip(min(n // 10, some.steps.lengths.max() * d // 2), 1, _MOST_CHOSEN))
            merits = sizing.refine(merit, sizing.climb(merit, largest, 1.4, lambda size: 2))
        return fits[sizing.best_size(merits)].parameters.system

    @refuses_lengths
    def filter(self, X: Any) -> States:
        """The distribution of each state, given the readings up to and with its own."""
        steps, sequences = self._read(X)
        return States(*map(sequences.shaped, self._kalman(steps).filtered()))

    @refuses_lengths
    def smooth(self, X: Any) -> States:
        """The distribution of each state, given the whole sequence."""
        steps, sequences = self._read(X)
        return States(*map(sequences.shaped, self._kalman(steps).smoothed()))

    def sample_paths(self, X: Any, n: int = 1, random_state: Seed = None) -> Any:
        """(steps, n, states): paths of states, drawn given the whole sequence."""
        (steps, sequences), rng = self._read(X), settings.generator(random_state)
        run = self._kalman(steps)
        paths = [run.drawn(rng)[0] for _ in range(settings.check_count("n", n))]
        return sequences.shaped(np.stack(paths, axis=1))

    def __getattr__(self, name: str) -> Floats:
        """`transition_` and the other fitted parameters."""
        if name.endswith("_") and name[:-1] in PARTS and "system_" in vars(self):
            return getattr(self.system_, name[:-1])
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def n_states_(self) -> int:
        self._require_fitted()
        return len(self.system_.transition)

    @property
    def n_parameters_(self) -> int:
        return _n_parameters(self.n_states_, len(self.system_.observation))

    def _chosen_arguments(self) -> dict[str, Any]:
        return {"n_states": self.n_states_}


def _n_parameters(m: int, d: int) -> int:
    """Those that the readings can tell apart: the states may be changed by any linear map."""
    return 2 * m * d + d * (d + 1) // 2 + d + m
