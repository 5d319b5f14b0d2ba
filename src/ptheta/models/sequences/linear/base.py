"""What `StateSpace` and `VectorAR` do once they are fitted."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError, UnsupportedError
from ptheta.data.columns import Column, Numbers, is_learned
from ptheta.data.inference import real_schema
from ptheta.data.schema import Schema, Values
from ptheta.data.sequences.sequences import Sequences
from ptheta.distributions.covariance import variance_floor
from ptheta.models.conditional import Conditional
from ptheta.models.mixtures.real_matrix import describe_columns
from ptheta.models.sequences.base import Lesson, SequenceModel
from ptheta.models.sequences.linear.system import System
from ptheta.models.sequences.steps import Steps


def learned_columns(schema: Schema) -> list[int]:
    return [j for j, column in enumerate(schema.columns) if is_learned(column)]


def readings_of(schema: Schema, steps: Steps) -> Floats:
    return np.column_stack([steps.values[j] for j in learned_columns(schema)]).astype(
        float, copy=False
    )


class Series(NamedTuple):
    """Training steps. `floor` is the variance that each column's rounding hides."""

    schema: Schema
    steps: Steps
    readings: Floats
    centre: Floats
    scales: Floats
    floor: Floats

    @classmethod
    def of(cls, lesson: Lesson) -> "Series":
        try:
            schema = real_schema(lesson.table, lesson.kinds)
        except DataError as error:
            hint = "Use HMM, or name it as the by or order column of Sequences."
            raise DataError(
                str(error).replace("Use Mixture, which takes every kind of column.", hint)
            ) from None
        if not (kept := learned_columns(schema)):
            raise DataError("There is nothing to learn: every column is an identifier.")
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


class LinearModel(SequenceModel):
    system_: System

    def _readings(self, steps: Steps) -> Floats:
        return readings_of(self.schema_, steps)

    def _as_values(self, readings: Floats) -> Values:
        columns = iter(readings.T)
        return [
            next(columns) if is_learned(own) else np.zeros(len(readings))
            for own in self.schema_.columns
        ]

    def _log_steps(self, steps: Steps, sequences: Sequences) -> Floats:
        return self.system_.filter(self._readings(steps), steps.bounds).scores

    def _check_prefixes(self, past: Steps, prefixes: Sequences) -> None:
        """Every reading is possible."""

    def _draw(
        self, bounds: Ints, past: tuple[Steps, Sequences] | None, rng: np.random.Generator
    ) -> Values:
        first = self.system_.next_states(self._readings(past[0]), past[0].bounds) if past else None
        return self._as_values(self.system_.simulate(bounds, rng, first)[1])

    def _fill(self, steps: Steps, sequences: Sequences, rng: np.random.Generator | None) -> Values:
        known = self._readings(steps), steps.bounds
        return self._as_values(
            (self.system_.draw_given(*known, rng) if rng else self.system_.expected(*known))[1]
        )

    def _ahead(self, steps: Steps, sequences: Sequences, count: int) -> dict[int, Conditional]:
        means, variances = self.system_.ahead(
            *self.system_.next_states(self._readings(steps), steps.bounds), count
        )
        return {
            j: Normals(self.schema_.columns[j], means[..., at].ravel(), variances[..., at].ravel())
            for at, j in enumerate(learned_columns(self.schema_))
        }

    def predict(self, X: Any) -> Any:
        """The mean of each step's readings, given the steps before it: (steps, columns)."""
        (steps, sequences), system = self._read(X), self.system_
        found = system.filter(self._readings(steps), steps.bounds)
        states = np.roll(found.means, 1, axis=0) @ system.transition.T + system.transition_offset
        states[found.is_first > 0] = system.initial_mean
        readings = states @ system.observation.T + system.observation_offset
        return sequences.shaped(
            readings[:, 0] if sequences.form.kind in ("vectors", "lists") else readings
        )

    def _why_unsuited(self, schema: Schema) -> str | None:
        for column in filter(is_learned, schema.columns):
            if not (isinstance(column, Numbers) and column.kind == "real"):
                return f"column {column.name!r} is {column.kind}, not real"
        return None
