"""What `StateSpace` and `VectorAR` do once they are fitted."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError, UnsupportedError
from ptheta.core.records import stored
from ptheta.data.columns import Column, Identifier, Numbers, is_learned, separate_values
from ptheta.data.inference import infer_columns, real_schema
from ptheta.data.scale import LOG_UNSEEN
from ptheta.data.scale_inference import FEW_HEAPS
from ptheta.data.schema import Schema, Values
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Raw, Storage, as_arrow
from ptheta.distributions.covariance import variance_floor
from ptheta.fitting import stepwise
from ptheta.fitting.em import Run
from ptheta.fitting.stepwise import Memory
from ptheta.models.conditional import Conditional, Tabulated
from ptheta.models.mixtures.real_matrix import describe_columns
from ptheta.models.sequences.base import SequenceModel
from ptheta.models.sequences.lesson import Lesson
from ptheta.models.sequences.linear.em import Linear, executor_of
from ptheta.models.sequences.linear.kalman import Kalman
from ptheta.models.sequences.linear.system import Outset, System
from ptheta.models.sequences.mistakes import refuses_lengths
from ptheta.models.sequences.steps import Steps

_MOST_READINGS = 2000
_PROBE = 256


def learned_columns(schema: Schema) -> list[int]:
    return [j for j, column in enumerate(schema.columns) if column.kind == "real"]


def _constants(schema: Schema) -> dict[int, float]:
    """The one value of each column that is only carried along."""
    return {
        j: float(values[0])
        for j, column in enumerate(schema.columns)
        if (values := separate_values(column)) is not None and len(values)
    }


def _never_varies(raw: Raw) -> bool:
    if isinstance(raw, np.ndarray) and len(raw) > 1 and (raw[0] < raw[1] or raw[0] > raw[1]):
        return False
    return all(len(as_arrow(own).drop_null().unique()) < 2 for own in (raw[:_PROBE], raw))


def _linear_schema(lesson: Lesson, reads_every_number: bool) -> Schema:
    """Columns are real, but constant and empty ones beside others are carried along."""
    table = lesson.table
    undeclared = [at for at, name in enumerate(table.names) if name not in lesson.kinds]
    still = [at for at in undeclared if _never_varies(table.column(at))]
    if reads_every_number or len(still) == len(table.names):
        still = [at for at in still if not Storage.of(table.column(at)).numpy_type]
    names = [table.names[at] for at in still]
    schema = real_schema(table, lesson.kinds | dict.fromkeys(names, "identifier"))
    columns = list(schema.columns)
    for at, name in zip(still, names, strict=True):
        carried = infer_columns(table.only(at), None, None, FEW_HEAPS, {}).columns[0]
        columns[at] = replace(carried, name=name)
    return replace(schema, columns=tuple(columns))


def readings_of(schema: Schema, steps: Steps) -> Floats:
    kept = learned_columns(schema)
    readings = np.empty((steps.n_steps, len(kept)))
    for at, j in enumerate(kept):
        readings[:, at] = steps.values[j]
    return readings


class Series(NamedTuple):
    """Training steps. `floor` is the variance that each column's rounding hides."""

    schema: Schema
    steps: Steps
    readings: Floats
    centre: Floats
    scales: Floats
    floor: Floats

    @classmethod
    def of(cls, lesson: Lesson, reads_every_number: bool = False) -> "Series":
        try:
            schema = _linear_schema(lesson, reads_every_number)
        except DataError as error:
            hint = "Use HMM, or name it as the by or order column of Sequences."
            raise DataError(
                str(error).replace("Use Mixture, which takes every kind of column.", hint)
            ) from None
        if not (kept := learned_columns(schema)):
            raise DataError(
                "There is nothing to learn: every column is an identifier or never varies."
            )
        if len(kept) > _MOST_READINGS:
            raise DataError(
                f"A step can have at most {_MOST_READINGS:,} readings, not {len(kept):,}."
            )
        steps = lesson.steps(schema)
        readings = readings_of(schema, steps)
        centre, variances = describe_columns(
            readings, steps.step_weights(), [schema.names[j] for j in kept]
        )[:2]
        floor = np.maximum(variance_floor(readings, variances) / 1e4, 1e-12 * variances)
        return cls(schema, steps, readings, centre, np.sqrt(np.maximum(variances, floor)), floor)

    def standardised(self) -> Floats:
        return (self.readings - self.centre) / self.scales

    def log_jacobian(self) -> float:
        """What brings a step's mean log density from standard units into the data's."""
        by_step = ~np.isnan(self.readings) @ np.log(self.scales)
        return -float(np.average(by_step, weights=self.steps.step_weights()))

    def interpolated(self) -> Floats:
        """Standardised, with straight lines across the gaps: only for a start."""
        filled, every = self.standardised(), np.arange(len(self.readings))
        for own in filled.T:
            if (gaps := np.isnan(own)).any():
                own[gaps] = np.interp(every[gaps], every[~gaps], own[~gaps])
        return filled


class Normals(Conditional):
    def __init__(self, column: Column, means: Floats, variances: Floats) -> None:
        super().__init__(column)
        self._means, self._deviations = means, np.sqrt(variances)

    def _mean(self) -> Floats:
        return self._means

    _mode = _mean

    def _quantile(self, share: float) -> Floats:
        return self._means + ndtri(share) * self._deviations

    def _support(self) -> Floats:
        raise UnsupportedError(f"Column {self.column.name!r} is real. Use mean() or interval().")

    def _table(self, support: Floats) -> Floats:
        return self._support()


@stored("linear_learning")
@dataclass(frozen=True, eq=False)
class Learning:
    """Where EM stands, in its own units: readings less `centre`, over `scales`."""

    learner: Linear
    memory: Memory | None
    centre: Floats
    scales: Floats


class LinearModel(SequenceModel):
    system_: System
    learning_: Learning
    n_jobs: int | None
    _forgetting = stepwise.FORGETFUL

    @abstractmethod
    def _in_units(self, learning: Learning) -> System: ...

    def _settle(self, run: Run[Linear], steps: Steps, centre: Floats, scales: Floats) -> None:
        self.learning_ = Learning(
            run.parameters, stepwise.remembered(run, steps.total_weight), centre, scales
        )
        self.system_ = self._in_units(self.learning_)

    @refuses_lengths
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more sequences, by one step of EM. The first batch is a `fit`."""
        if not (learning := vars(self).get("learning_")):
            return self.fit(X, y, sample_weight)
        sequences, weights = self._batch(X, sample_weight)
        steps = self._steps(sequences)._replace(weights=weights)
        readings = (self._readings(steps) - learning.centre) / learning.scales
        executor = executor_of(readings, steps.bounds, steps.step_weights(), self.n_jobs)
        run, memory = stepwise.step(learning.learner, learning.memory, executor, self._forgetting)
        self.learning_ = replace(learning, learner=run.parameters, memory=memory)
        self.system_ = self._in_units(self.learning_)
        return self

    def _readings(self, steps: Steps) -> Floats:
        return readings_of(self.schema_, steps)

    def _kalman(self, steps: Steps) -> Kalman:
        return Kalman(self.system_, self._readings(steps), steps.bounds)

    def _next_states(self, steps: Steps) -> Outset:
        return self._kalman(steps).next_states()

    def _as_values(self, readings: Floats) -> Values:
        schema = self.schema_
        found = dict(zip(learned_columns(schema), readings.T, strict=True))
        constants = _constants(schema)
        return [
            found[j]
            if j in found
            else np.full(
                len(readings), constants.get(j, 0.0 if isinstance(own, Identifier) else np.nan)
            )
            for j, own in enumerate(schema.columns)
        ]

    def _log_steps(self, steps: Steps, sequences: Sequences) -> Floats:
        scores = self._kalman(steps).log_steps()
        for j, value in _constants(self.schema_).items():
            scores = scores + LOG_UNSEEN * (np.abs(steps.values[j] - value) > 0)
        return scores

    def _draw(
        self, bounds: Ints, past: tuple[Steps, Sequences] | None, rng: np.random.Generator
    ) -> Values:
        first = self._next_states(past[0]) if past else None
        return self._as_values(self.system_.simulate(bounds, rng, first)[1])

    def _fill(self, steps: Steps, sequences: Sequences, rng: np.random.Generator | None) -> Values:
        run = self._kalman(steps)
        return self._as_values((run.drawn(rng) if rng else run.expected())[1])

    def _ahead(self, steps: Steps, sequences: Sequences, count: int) -> dict[int, Conditional]:
        means, variances = self.system_.ahead(self._next_states(steps), count)
        columns = self.schema_.columns
        found: dict[int, Conditional] = {
            j: Normals(columns[j], means[..., at].ravel(), variances[..., at].ravel())
            for at, j in enumerate(learned_columns(self.schema_))
        }
        for j, value in _constants(self.schema_).items():
            if _is_number(columns[j]):
                found[j] = Tabulated(
                    columns[j], np.array([value]), np.ones((means[..., 0].size, 1))
                )
        return dict(sorted(found.items()))

    def _predicted_columns(self) -> list[int]:
        return [j for j, column in enumerate(self.schema_.columns) if _is_number(column)]

    @refuses_lengths
    def predict(self, X: Any) -> Any:
        """The mean of each step's numbers, given the steps before it: (steps, columns)."""
        steps, sequences = self._read(X)
        values = self._as_values(self._kalman(steps).predictions())
        readings = np.column_stack([values[j] for j in self._predicted_columns()])
        return sequences.shaped(
            readings[:, 0] if sequences.form.kind in ("vectors", "lists") else readings
        )

    def _why_unsuited(self, schema: Schema) -> str | None:
        for column in filter(is_learned, schema.columns):
            values = separate_values(column)
            if column.kind != "real" and (values is None or len(values) > 1):
                return f"column {column.name!r} is {column.kind}, not real"
        return None if learned_columns(schema) else "no column is real"


def _is_number(column: Column) -> bool:
    return isinstance(column, Numbers) and not column.clock
