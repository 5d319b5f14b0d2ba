"""The interface of every model of sequences. A family supplies only the mathematics, on steps."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import SettingError, UnsupportedError
from ptheta.core.settings import Seed, check_count, check_weights, generator
from ptheta.data.columns import Numbers, is_learned
from ptheta.data.gaps import Gaps, fit_gaps
from ptheta.data.inference import ColumnTypes, declared_kinds
from ptheta.data.masks import read_mask
from ptheta.data.parts.parts import Parts
from ptheta.data.schema import Schema, Values
from ptheta.data.sequences.forms import NAMED, Form
from ptheta.data.sequences.in_parts import regrouped
from ptheta.data.sequences.sequences import Sequences, bounds_of
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.fitting.em import Run
from ptheta.models.conditional import Conditional
from ptheta.models.contract import Model
from ptheta.models.lengths import MOST_STEPS, drawn_lengths, length_quantiles
from ptheta.models.sequences.excerpt import WholeSequences, standing_in
from ptheta.models.sequences.forecast import Forecast
from ptheta.models.sequences.lesson import Lesson
from ptheta.models.sequences.mistakes import refuses_lengths, tell_what_is_odd
from ptheta.models.sequences.reading import positions_of, sequences_for, steps_of
from ptheta.models.sequences.steps import Spans, Steps, totals
from ptheta.models.sequences.writing import assembled
from ptheta.models.training_table import levels_among


class SequenceModel(Model):
    """`schema_` is that of one step. `lengths_` are quantiles of the training lengths."""

    form_: Form
    lengths_: Ints
    column_types: ColumnTypes
    _fits_in_parts: ClassVar[bool] = False
    _n_before = 0

    @abstractmethod
    def _learn(self, lesson: Lesson, y: Any, rng: np.random.Generator) -> tuple[Schema, Steps]:
        """Set the parameters, and return what they were fitted to."""

    @abstractmethod
    def _log_steps(self, steps: Steps, sequences: Sequences) -> Floats:
        """log p of each step, given those before it."""

    @abstractmethod
    def _draw(
        self, bounds: Ints, past: tuple[Steps, Sequences] | None, rng: np.random.Generator
    ) -> Values:
        """Sequences with these bounds, each of which continues the same one of `past`.

        Here and in `_ahead`, a past that is impossible is an error.
        """

    @abstractmethod
    def _fill(self, steps: Steps, sequences: Sequences, rng: np.random.Generator | None) -> Values:
        """Values for the gaps: the best guesses or, with `rng`, a joint draw."""

    @abstractmethod
    def _ahead(self, steps: Steps, sequences: Sequences, count: int) -> dict[int, Conditional]:
        """By column, with `count` rows for each sequence."""

    @refuses_lengths
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from `Sequences`, or what they are made of. A weight is of a whole sequence."""
        given, whole = Sequences(X), None
        if isinstance(given, Parts):
            if sample_weight is not None or not isinstance(y, str | int | None):
                raise SettingError("Sequences in parts take no weights, and y names a column.")
            X, whole = standing_in(given, [*levels_among(self.column_types), y])
            if whole and not self._fits_in_parts:
                raise UnsupportedError(
                    f"{type(self).__name__} is fitted in memory; HMM takes sequences in parts."
                )
        sequences = (X if isinstance(given, Parts) else given).with_found_order()
        sequences.require_steps()
        tell_what_is_odd(X, sequences)
        y = self._labels(sequences, y, whole)
        weights = check_weights(sample_weight, len(sequences))
        if weights is not None and not weights.all():
            if y is not None:
                y = y.take(Spans.whole(sequences.bounds, np.flatnonzero(weights)).steps)
            form, sequences, weights = sequences.form, sequences[weights > 0], weights[weights > 0]
            sequences.form = form
        table, positions = sequences.table, self._learned_positions(sequences, y)
        kinds = declared_kinds(table, self.column_types)
        table = table.select(positions)
        kinds_kept = {
            name: kinds[at] for name, at in zip(table.names, positions, strict=True) if at in kinds
        }
        schema, steps = self._learn(
            Lesson(
                sequences,
                table,
                kinds_kept,
                weights,
                whole,
                whole and whole.table.select(positions),
            ),
            y,
            generator(self.random_state),
        )
        self.lengths_ = whole.lengths if whole else length_quantiles(sequences.lengths, weights)
        self.schema_, self.form_ = schema, sequences.form
        self.gaps_ = fit_gaps(schema, steps.values, steps.step_weights(), keeps_blank_rows=True)
        return self

    def _labels(self, sequences: Sequences, y: Any, whole: WholeSequences | None) -> Any:
        """What `_learn` gets for y, which has a `take` of steps. Most models ignore it."""
        return None

    def _learned_positions(self, sequences: Sequences, y: Any) -> list[int]:
        return sequences.value_positions

    def _record(self, run: Run[Any], offset: float, tol: float) -> None:
        """`offset` brings the mean log likelihood of a step into the data's units."""
        self.converged_, self.n_iter_ = run.converged, len(run.history)
        self.log_likelihoods_ = [step + offset for step in run.history]
        run.warn_unless_converged(self, tol)

    def _batch(self, X: Any, sample_weight: Any) -> tuple[Sequences, Floats | None]:
        """More training sequences, and their weights."""
        sequences = self._sequences(X)
        sequences.require_steps()
        return sequences, check_weights(sample_weight, len(sequences))

    def _in_parts(self, X: Any) -> Parts | None:
        parts = super()._in_parts(X)
        self._require_fitted()
        is_bare = parts is not None and not parts.kind and self.form_.by is not None
        return regrouped(parts, self.form_.by) if parts and is_bare else parts

    def _numbering_from(self, n_before: int) -> Self:
        later = copy.copy(self)
        later._n_before = n_before
        return later

    def _adopt_by_hand(self, schema: Schema, form: Form) -> None:
        self.schema_, self.form_, self.gaps_ = schema, form, Gaps({}, {})
        self.lengths_ = np.empty(0, np.intp)

    def _sequences(self, X: Any) -> Sequences:
        self._require_fitted()
        return sequences_for(X, self.schema_, self.form_)

    def _read(self, X: Any) -> tuple[Steps, Sequences]:
        sequences = self._sequences(X)
        return self._steps(sequences), sequences

    def _steps(self, sequences: Sequences) -> Steps:
        return steps_of(sequences, self.schema_, self.form_, type(self).__name__)

    @refuses_lengths
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        return super().score(X, y, sample_weight)

    @refuses_lengths
    def score_samples(self, X: Any) -> Floats:
        """log p of each sequence in nats, given its length. Gaps are summed out."""
        steps, sequences = self._read(X)
        return totals(self._log_steps(steps, sequences), steps.bounds)

    def score_steps(self, X: Any) -> Any:
        """log p of each step, given the steps before it."""
        steps, sequences = self._read(X)
        return sequences.shaped(self._log_steps(steps, sequences))

    def _log_recorded(self, sequences: Sequences, widths: dict[Name, float]) -> Floats:
        """Of each step as it was recorded: each number stands for an interval of its width."""
        steps = self._steps(sequences)
        scores = self._log_steps(steps, sequences)
        for column, own in zip(self.schema_.columns, steps.values, strict=True):
            if isinstance(column, Numbers) and column.scale.has_body:
                scores += np.log(column.scale.step or widths.get(column.name, 1.0)) * ~np.isnan(own)
        return scores

    def sample(
        self,
        n: int | None = None,
        *,
        length: Any = None,
        given: Any = None,
        missing: bool = True,
        random_state: Seed = None,
    ) -> Any:
        """`n` new sequences, in the form of the training data: a list, or one long table.

        `length` is one number or one for each; by default, lengths are like those in training.
        `given` is a prefix to continue, or several for one continuation of each; only the new
        steps come back. Without `n`, a model of one bare sequence gives one bare sequence.
        """
        self._require_fitted()
        rng, past, prefixes = generator(random_state), None, None
        count = check_count("n", np.size(length) if n is None else n, least=0)
        if given is not None:
            past, prefixes = self._read(given)
            if len(prefixes) != 1 and n not in (None, len(prefixes)):
                raise SettingError(
                    f"{len(prefixes)} prefixes give one continuation each; leave n out."
                )
            owners = np.zeros(count, np.intp) if len(prefixes) == 1 else np.arange(len(prefixes))
            count = len(owners)
        bounds = bounds_of(drawn_lengths(self.lengths_, length, count, rng))
        values = self._draw(bounds, (past, prefixes) if past and prefixes else None, rng)
        if missing and self.gaps_.trees and (self.form_.kind != "strings" or self.form_.gap):
            values = self.gaps_.apply(values, rng, {})[0]
        ids, origins = list(range(self._n_before + 1, self._n_before + count + 1)), None
        if prefixes is not None:
            ids = prefixes.ids if len(prefixes) == count else ids
            own, fitted = prefixes.form.timeline, self.form_.timeline
            if own and fitted and prefixes.times is not None and prefixes.lengths.all():
                origins = fitted.converted(prefixes.times[prefixes.bounds[1:] - 1][owners], own)
        table = assembled(self.schema_, self.form_, values, bounds, ids, origins, rng)
        if self.form_.kind == "long":
            return table.source
        pieces = self.form_.pieces(table, bounds)
        return pieces[0] if n is None and count == 1 and self.form_.is_single else pieces

    def impute(
        self, X: Any, *, draw: bool = False, mask: Any = None, random_state: Seed = None
    ) -> Any:
        """A copy of X with its gaps filled in from the steps on both sides, and no other change.

        Numbers get their mean and levels their mode; with `draw`, each sequence's gaps get a joint
        sample. `mask` marks more cells as gaps: truth values in the form of X.
        """
        steps, sequences = self._read(X)
        schema, positions = (
            self.schema_,
            positions_of(sequences, self.schema_, self.form_, type(self).__name__),
        )
        if (mask is not None and sequences.form.kind not in NAMED) or isinstance(mask, list):
            mask = Sequences(mask).table
            mask = (
                mask
                if sequences.form.kind in NAMED
                else np.column_stack([mask.column(at) for at in range(len(mask.names))])
            )
        hidden = read_mask(mask, sequences.table)
        values = [
            np.where(sequences.in_order(hidden[at]), np.nan, own) if at in hidden else own
            for at, own in zip(positions, steps.values, strict=True)
        ]
        gaps = {
            j: sequences.by_row(np.isnan(own))
            for j, own in enumerate(values)
            if is_learned(schema.columns[j])
        }
        filled = self._fill(
            steps._replace(values=values), sequences, generator(random_state) if draw else None
        )
        result = schema.fill(
            sequences.table, positions, [sequences.by_row(own) for own in filled], gaps
        )
        result = sequences.like(Table(result))
        return (
            result.iloc[:, 0].rename(X.name)
            if isinstance(X, pd.Series) and sequences.form.is_single
            else result
        )

    def forecast(self, X: Any, steps: int = 1) -> Forecast:
        """The distribution of the next `steps` of each sequence."""
        count = check_count("steps", steps)
        past, sequences = self._read(X)
        if count * len(sequences) > MOST_STEPS / 100:
            raise SettingError("So many steps would not fit in memory. Forecast fewer.")
        names = self._names_in(sequences)
        columns = {names[j]: own for j, own in self._ahead(past, sequences, count).items()}
        return Forecast(sequences, count, columns, self.form_.timeline)

    def _names_in(self, sequences: Sequences) -> Sequence[Name]:
        """Of the schema's columns. Those of an array are where they lie beside `by` and `order`."""
        is_nameless = self.schema_.container == sequences.table.container == "numpy"
        return (
            sequences.value_positions if is_nameless and sequences.n_steps else self.schema_.names
        )

    def _why_unsuited(self, schema: Schema) -> str | None:
        """Why this model should not be chosen for steps with these columns, if it should not."""
        return None

    def _transitions(self) -> pd.DataFrame | None:
        """For reports: from each state in a row to each in a column."""
        return None
