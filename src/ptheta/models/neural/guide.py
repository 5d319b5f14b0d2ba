"""A small mixture beside a network, for what the network cannot do: marginals and conditions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ptheta.core.arrays import Bools, Floats
from ptheta.core.errors import SettingError
from ptheta.core.progress import muted
from ptheta.core.records import stored
from ptheta.data.columns import is_learned
from ptheta.data.encoding import Encoding
from ptheta.data.gaps import Gaps
from ptheta.data.schema import Schema, Values, find_column, take_rows
from ptheta.models.mixtures.density import MixtureDensity
from ptheta.models.mixtures.mixture import Mixture

_MOST_ROWS = 8000
_MOST_COMPONENTS = 16


@stored("guide")
@dataclass(frozen=True, eq=False)
class Guide:
    encoding: Encoding
    density: MixtureDensity

    @classmethod
    def fit(
        cls,
        schema: Schema,
        values: Values,
        weights: Floats | None,
        rng: np.random.Generator,
        is_thorough: bool = False,
    ) -> "Guide":
        """A thorough one sees all the rows and chooses its size, as `Mixture` does."""
        model = Mixture()
        if not is_thorough:
            rows = rng.permutation(len(values[0]))[:_MOST_ROWS]
            # A column that is nearly empty must still show its values.
            scarce = [own for own in values if np.count_nonzero(~np.isnan(own[rows])) < 100]
            rows = np.concatenate([rows, *(np.flatnonzero(~np.isnan(own))[:100] for own in scarce)])
            rows = np.unique(rows)
            values, weights = take_rows(values, rows), None if weights is None else weights[rows]
            size = int(np.clip(len(rows) / (30 * (len(values) + 2)), 1, _MOST_COMPONENTS))
            model = Mixture(size, shape="quantile", n_init=1, max_iter=25)
        with muted():
            model._learn_values(schema, values, weights, rng)
        return cls(model.encoding_, model.density_)

    @cached_property
    def model(self) -> Mixture:
        model = Mixture()
        model._adopt(self.encoding, self.density, Gaps({}, {}))
        return model

    def completed(self, values: Values, rng: np.random.Generator) -> Values:
        """The values with their gaps drawn."""
        rows = np.flatnonzero(gaps_of(self.encoding.schema, values).any(axis=0))
        if not len(rows):
            return values
        filled = [own.astype(float) for own in values]
        for own, drawn in zip(
            filled, self.model._draw_gaps(take_rows(values, rows), rng), strict=True
        ):
            own[rows] = np.where(np.isnan(own[rows]), drawn, own[rows])
        return filled

    def __reduce__(self) -> tuple[Any, ...]:
        return Guide, (self.encoding, self.density)


Completer = Callable[[Values], Values]


def guided(schema: Schema, values: Values, weights: Floats | None) -> tuple[Guide, Completer]:
    """A guide, and what makes training rows whole. The seed is fixed, for checkpoints' sake."""
    rng = np.random.default_rng(0)
    guide = Guide.fit(schema, values, weights, rng)
    return guide, lambda own: guide.completed(own, rng)


def completer(schema: Schema, values: Values, weights: Floats | None) -> Completer:
    """The latter alone."""
    return guided(schema, values, weights)[1] if gaps_of(schema, values).any() else list


def gaps_of(schema: Schema, values: Values) -> Bools:
    """(columns, rows): the gaps in the columns that are learned."""
    gaps = np.empty((len(values), len(values[0])), bool)
    for own, row in zip(values, gaps, strict=True):
        np.isnan(own, out=row)
    for j in np.flatnonzero(gaps.any(axis=1)):
        gaps[j] &= is_learned(schema.columns[j])
    return gaps


def context_columns(context: Any, schema: Schema) -> list[int]:
    """The positions of the columns that a `context` argument names."""
    if context is None:
        return []
    names = context if isinstance(context, Iterable) and not isinstance(context, str) else [context]
    columns = sorted({find_column(name, schema.names, SettingError) for name in names})
    for column in map(schema.columns.__getitem__, columns):
        if not is_learned(column):
            raise SettingError(f"Column {column.name!r} is not learned, so it is no context.")
    if len(columns) == len(schema.columns):
        raise SettingError("context must leave at least one column to generate.")
    return columns
