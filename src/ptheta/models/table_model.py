"""The interface of every model of tables. A family supplies only the mathematics, on values."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.errors import ConditionError, SettingError, UnsupportedError
from ptheta.core.optional import INSTALL_NEURAL, has_torch
from ptheta.core.progress import tell
from ptheta.core.settings import Seed, check_count, generator
from ptheta.core.threads import row_slices
from ptheta.data import conditions
from ptheta.data.columns import Identifier, Numbers, is_learned
from ptheta.data.conditions import Allowed
from ptheta.data.images.images import is_images
from ptheta.data.inference import ColumnTypes
from ptheta.data.masks import read_mask
from ptheta.data.parts import files
from ptheta.data.parts.excerpt import counted_in_all
from ptheta.data.parts.parts import Parts
from ptheta.data.schema import Schema, Values, find_column, joined_rows, take_rows
from ptheta.data.storage import Name, Storage
from ptheta.data.table import Table, assemble
from ptheta.data.text import is_text
from ptheta.models.conditional import Conditional
from ptheta.models.contract import Model, or_images
from ptheta.models.training_table import levels_among, weighted_table

_MOST_REDRAWS = 60
_GUESSED_AT_ONCE = 2**13
_MOST_CELLS = 2**31
_LEAST_NEURAL_ROWS = 250


class TableModel(Model):
    column_types: ColumnTypes

    @abstractmethod
    def _learn(self, table: Table, weights: Floats | None, rng: np.random.Generator) -> None:
        """Set `schema_`, `gaps_` and the parameters. Every weight is positive."""

    @abstractmethod
    def _log_prob(self, values: Values) -> Floats: ...

    @abstractmethod
    def _draw(self, n: int, rng: np.random.Generator) -> Values: ...

    @abstractmethod
    def _draw_allowed(self, allowed: Allowed, n: int, rng: np.random.Generator) -> Values: ...

    @abstractmethod
    def _draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        """Complete rows drawn given these. Only the cells that were gaps are used."""

    def _guess_gaps(self, values: Values) -> Values:
        """The same with each gap's `Conditional.best_guess`."""
        guesses = [np.full(len(own), np.nan) for own in values]
        for j, column in enumerate(self.schema_.columns):
            gaps = np.flatnonzero(np.isnan(values[j]) & is_learned(column))
            for at in row_slices(len(gaps), _GUESSED_AT_ONCE) if len(gaps) else ():
                rows = gaps[at]
                guesses[j][rows] = self._conditional(take_rows(values, rows), j).best_guess()
        return guesses

    @abstractmethod
    def _conditional(self, values: Values, column: int) -> Conditional:
        """The column is all gaps in `values`."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the distribution of a 2-D array or a pandas, polars or Arrow frame.

        `y` is ignored. Most models also take `Images`. A path, `ptheta.scan` or a Dask collection
        is read in parts; `sample_weight` is then the name of a column.
        """
        if is_images(X):
            return self._fit_images(X, y, sample_weight)
        table, weights = weighted_table(X, sample_weight, levels_among(self.column_types))
        earlier = self.__dict__.pop("images_", None)
        try:
            with counted_in_all(table):
                self._learn(table, weights, self._generator())
        except BaseException:
            self.__dict__.update({"images_": earlier} if earlier else {})
            raise
        return self

    @or_images
    def score_samples(self, X: Any) -> Floats:
        """log p of each row in nats, in the data's own units. Gaps are left out."""
        self._require_likelihood()
        return self._log_prob(self._values(X))

    @or_images
    def sample(
        self,
        n: int | None = None,
        *,
        given: Any = None,
        missing: bool = True,
        balance: Name = None,
        random_state: Seed = None,
    ) -> Any:
        """New rows, in the container and types of the training data.

        `given` maps columns to a value, a list of values or `between(low, high)`; or it is a frame,
        and one row comes back for each of its rows. Rows have gaps where such real rows do, unless
        `missing` is False. `balance` names a column whose levels get equally many rows; True is a
        classifier's label.
        """
        self._require_fitted()
        rng = generator(random_state)
        if given is not None and not isinstance(given, Mapping | pd.Series):
            if balance is not None and balance is not False:
                raise SettingError("A frame of given rows cannot be balanced. Give a mapping.")
            return self._sample_beside(Table.of(given), n, missing, rng)
        if isinstance(given, pd.Series):
            is_column = (
                given.name in self.schema_.names and not given.index.isin(self.schema_.names).all()
            )
            return self.sample(
                n,
                given=given.to_frame() if is_column else given.dropna().to_dict(),
                missing=missing,
                balance=balance,
                random_state=rng,
            )
        values = self._sampled_values(n, given, missing, balance, rng)
        return self.schema_.assemble(self.schema_.write(values, rng))

    def _sampled_values(
        self, n: int | None, given: Any, missing: bool, balance: Name, rng: np.random.Generator
    ) -> Values:
        count = 1 if n is None else check_count("n", n, least=0)
        if count * len(self.schema_.columns) > _MOST_CELLS:
            raise SettingError(f"{count:,} rows would not fit in memory. Use sample_in_parts.")
        allowed = conditions.resolve(given or {}, self.schema_)
        if balance is None or balance is False:
            return self._allowed_values(allowed, count, missing, rng)
        name = self._own_label() if balance is True else balance
        j, classes = conditions.classes_to_balance(name, self.schema_, allowed)
        sizes = count // len(classes) + (rng.permutation(len(classes)) < count % len(classes))
        parts = [
            self._allowed_values(allowed | {j: np.array([[value, value]])}, size, missing, rng)
            for value, size in zip(classes, sizes, strict=True)
        ]
        return take_rows(joined_rows(parts), rng.permutation(count))

    def _own_label(self) -> Name:
        raise SettingError('Name the column to balance, as in balance="income".')

    def _allowed_values(
        self, allowed: Allowed, n: int, missing: bool, rng: np.random.Generator
    ) -> Values:
        def draw(rows: Ints) -> Values:
            return (
                self._draw_allowed(allowed, len(rows), rng)
                if allowed and len(rows)
                else self._draw(len(rows), rng)
            )

        return self._with_gaps(draw, n, {j: np.ones(n, bool) for j in allowed}, missing, rng)

    def _sample_beside(
        self, table: Table, n: int | None, missing: bool, rng: np.random.Generator
    ) -> Any:
        schema = self.schema_
        if n is not None and n != table.n_rows:
            raise SettingError(
                f"A frame of {table.n_rows} rows gives one row for each; leave n out."
            )
        if table.container != "numpy":
            for name in table.names:
                find_column(name, schema.names, ConditionError)
        positions = self._locate(table, optional=range(len(schema.names)))
        given = schema.read(table, positions)
        cells = {j: table.column(at) for j, at in enumerate(positions) if at is not None}
        for j, raw in cells.items():
            conditions.check_given_rows(schema.columns[j], given[j], raw)

        def draw(rows: Ints) -> Values:
            known = take_rows(given, rows)
            return [
                np.where(np.isnan(own), drawn, own)
                for own, drawn in zip(known, self._draw_gaps(known, rng), strict=True)
            ]

        kept = {j: ~np.isnan(given[j]) for j in cells}
        sampled = schema.write(self._with_gaps(draw, table.n_rows, kept, missing, rng), rng)
        result = schema.assemble_beside(sampled, cells, kept)
        return (
            result.set_axis(table.source.index)
            if table.container == schema.container == "pandas"
            else result
        )

    def _with_gaps(
        self,
        draw: Callable[[Ints], Values],
        n: int,
        kept: dict[int, Bools],
        missing: bool,
        rng: np.random.Generator,
    ) -> Values:
        rows = np.arange(n)
        if not (missing and self.gaps_.trees):
            return draw(rows)
        values, rejected = self.gaps_.apply(draw(rows), rng, kept)
        values = [own.astype(float) for own in values]
        # A given cell is present, which makes the rows in which it would be a gap less likely.
        for _ in range(_MOST_REDRAWS):
            rows = rows[rejected]
            if not len(rows):
                break
            fresh, rejected = self.gaps_.apply(
                draw(rows), rng, {j: mask[rows] for j, mask in kept.items()}
            )
            for own, new in zip(values, fresh, strict=True):
                own[rows] = new
        return values

    @or_images
    def impute(
        self, X: Any, *, draw: bool = False, mask: Any = None, random_state: Seed = None
    ) -> Any:
        """A copy of X with its gaps filled in, and no other cell changed.

        Numbers get the valid value nearest their mean and levels their mode; with `draw`, the gaps
        of each row get a joint sample. `mask` marks more cells as gaps: truth values shaped like X,
        or a frame of them with some of its columns.
        """
        self._require_fitted()
        schema, table = self.schema_, Table.of(X)
        positions = self._locate(table)
        values, hidden = schema.read(table, positions), read_mask(mask, table)
        values = [
            np.where(hidden[at], np.nan, own) if at in hidden else own
            for at, own in zip(positions, values, strict=True)
        ]
        gaps = {}
        for j, column in enumerate(schema.columns):
            if is_learned(column) and positions[j] is None:
                tell(
                    f"There is no column {column.name!r} to fill in. Add it empty, or use predict."
                )
            elif is_learned(column):
                gaps[j] = np.isnan(values[j])
            elif positions[j] is not None and np.isnan(values[j]).any():
                tell(f"Column {column.name!r} is not learned, so its gaps stay.")
        filled = (
            self._draw_gaps(values, generator(random_state)) if draw else self._guess_gaps(values)
        )
        return schema.fill(table, positions, filled, gaps)

    @or_images
    def conditional(self, X: Any, column: Name) -> Conditional:
        """p(column | the rest of each row).

        X need not have the column; if it does, it is ignored.
        """
        self._require_fitted()
        schema, table = self.schema_, Table.of(X)
        target = find_column(column, schema.names)
        if not is_learned(schema.columns[target]):
            raise UnsupportedError(
                f"Column {column!r} is not learned ({schema.columns[target].detail()})."
            )
        positions = self._locate(table, optional=[target])
        positions[target] = None
        return self._conditional(schema.read(table, positions), target)

    def explain(self, X: Any) -> Any:
        """Each cell's surprise given the rest of its row, in nats: a table of the model's columns.

        It is -log of the cell's probability. So that columns compare, a number stands for an
        interval a quarter as wide as its column's interquartile range, unless it is in a heap or
        was recorded more coarsely. Gaps and identifiers get NaN.
        """
        self._require_likelihood()
        table = Table.of(X)
        values, schema = self._values(table), self.schema_
        log_prob, surprises = self._log_cells_given_the_rest(values), []
        for column, own, logs in zip(schema.columns, values, log_prob.T, strict=True):
            if isinstance(column, Numbers):
                logs = logs + np.log(column.scale.comparable_widths(own))
            surprises.append(
                np.where(np.isnan(own) | (not is_learned(column)), np.nan, np.maximum(-logs, 0.0))
            )
        result = assemble(
            table.container,
            [name if table.container == "pandas" else str(name) for name in schema.names],
            surprises,
            [Storage()] * len(values),
        )
        return result.set_axis(table.source.index) if table.container == "pandas" else result

    def _log_cells_given_the_rest(self, values: Values) -> Floats:
        """(n, columns), in the units of `score_samples`."""
        whole, gaps = self._log_prob(values), np.full(len(values[0]), np.nan)
        rest = np.column_stack(
            [self._log_prob([*values[:j], gaps, *values[j + 1 :]]) for j in range(len(values))]
        )
        return np.subtract(whole[:, None], rest, where=rest > -np.inf, out=np.zeros_like(rest))

    def _in_parts(self, X: Any) -> Parts | None:
        if isinstance(X, str | PurePath) and self.data_kind_ == "table":
            text = [own.name for own in self.schema_.columns if is_text(own.storage.type)]
            return files.scan(X, text_columns=text)
        return super()._in_parts(X)

    def _numbering_from(self, n_before: int) -> Self:
        if self.data_kind_ != "table":
            return self
        later, columns = copy.copy(self), self.schema_.columns
        moved = (
            replace(own, first=own.first + n_before) if isinstance(own, Identifier) else own
            for own in columns
        )
        later.schema_ = replace(self.schema_, columns=tuple(moved))
        return later

    def _require_columns(self) -> None:
        """Refuse, if what was fitted has no columns of its own to describe."""

    def _values(self, X: Any) -> Values:
        self._require_fitted()
        table = Table.of(X)
        return self.schema_.read(table, self._locate(table))

    def _locate(self, table: Table, optional: Sequence[int] = ()) -> list[int | None]:
        return self.schema_.locate(table, type(self).__name__, optional)

    def _log_recorded(self, X: Any, widths: Floats) -> Floats:
        """log P of each row as it was recorded: each number stands for an interval of its width."""
        values = self._values(X)
        scores = self._log_prob(values)
        for column, own, width in zip(self.schema_.columns, values, widths, strict=True):
            if isinstance(column, Numbers):
                scores += np.log(width) * ~(np.isnan(own) | column.scale.is_mass(own))
        return scores

    def _why_unsuited(self, schema: Schema, n_rows: int) -> str | None:
        """Why this model should not be chosen for such a table, if it should not."""
        if self.abilities.likelihood is None:
            return "it has no likelihood; judge its samples with evaluate"
        if self.abilities.neural and n_rows < _LEAST_NEURAL_ROWS:
            return f"a network needs {_LEAST_NEURAL_ROWS} rows"
        if self.abilities.neural and not has_torch():
            tell(f"{type(self).__name__} is left out: it needs PyTorch ({INSTALL_NEURAL}).")
            return "PyTorch is not installed"
        for column in schema.columns if self.abilities.columns == "real" else ():
            if not (
                isinstance(column, Numbers) and column.kind == "real" and column.scale.is_plain
            ):
                return f"its samples of {column.name!r} would not be valid values"
        return None

    def _is_promising(self, schema: Schema) -> bool:
        """Whether it wins on such tables often enough for `ptheta.fit` to spend time on it."""
        return True

    @property
    def feature_names_in_(self) -> Array:
        self._require_fitted()
        if not all(isinstance(name, str) for name in self.schema_.names):
            raise AttributeError("The training data had no column names.")
        return np.array(self.schema_.names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = True
        return tags
