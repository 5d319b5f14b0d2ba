"""Joint, marginal and conditional tables of discrete columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ptheta.api.information.counts import as_counts, normalised
from ptheta.api.information.laws import MOST_OUTCOMES, law_of
from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, SettingError, UnsupportedError
from ptheta.core.settings import check_weights
from ptheta.data.schema import find_column
from ptheta.data.storage import Name, as_arrow
from ptheta.data.table import Table

Columns = Name | Sequence[Name]

NO_ROWS = "No row has a value in all of these columns."

_MOST_CELLS = 10**8


def names_in(columns: Columns) -> list[Name]:
    if columns is None:
        return []
    return list(columns) if pd.api.types.is_list_like(columns) else [columns]


class Cells(NamedTuple):
    """Rows of some named columns, which are equally likely unless they have `weights`."""

    names: list[Name]
    columns: list[Any]
    weights: Floats | None

    @classmethod
    def of(cls, data: Any, names: list[Name], sample_weight: Any) -> "Cells":
        """Of what `joint_table` takes, other than a model."""
        if isinstance(data, np.ndarray | list | tuple):
            counts = normalised(data, None)
            axes = [find_column(name, range(counts.ndim)) for name in names or range(counts.ndim)]
            places = np.nonzero(np.ones(counts.shape, bool))
            return cls(list(axes), [places[at] for at in axes], counts.ravel())
        shares = as_counts(data)
        if shares is not None and not any(
            name in getattr(data, "columns", ()) and name not in shares.index.names
            for name in names
        ):
            table, weights = (
                Table(shares.index.to_frame(index=False)),
                normalised(shares, shares.index),
            )
            return cls._in(table, names, weights)
        return cls._in(table := Table.of(data), names, check_weights(sample_weight, table.n_rows))

    @classmethod
    def _in(cls, table: Table, names: list[Name], weights: Floats | None) -> "Cells":
        positions = [find_column(name, table.names) for name in names or table.names]
        columns = [
            table.source.iloc[:, at].array
            if table.container == "pandas"
            else as_arrow(table.column(at)).to_pandas().array
            for at in positions
        ]
        return cls([table.names[at] for at in positions], columns, weights)


def joint_table(data: Any, columns: Columns = None, *, sample_weight: Any = None) -> pd.Series:
    """The probability of each combination of values of some columns; by default, of all.

    `data` is a frame of rows, a fitted model, an array of counts whose axes are the columns 0, 1
    and so on, or a table that this gave. Rows with a gap in these columns are left out.
    """
    names = names_in(columns)
    if len(set(names)) < len(names):
        raise SettingError("Name each column only once.")
    if law := law_of(data):
        listing = law.shares([find_column(name, law.names) for name in names or law.names])
        if listing is None:
            raise UnsupportedError(
                f"An exact table needs columns of levels with at most {MOST_OUTCOMES:,} "
                "combinations, and a model that sums out the others exactly. Use "
                "joint_table(model.sample(n))."
            )
        return pd.Series(listing.values, listing.outcomes, name="probability")
    names, keys, weights = Cells.of(data, names, sample_weight)
    counts = pd.Series(1.0 if weights is None else weights, range(len(keys[0])))
    sums = counts.groupby(list(map(pd.Series, keys)), observed=True).sum()
    if not sums.any():
        raise DataError(NO_ROWS)
    return (sums / sums.sum()).rename("probability").rename_axis(names)


def marginal_table(data: Any, columns: Columns, *, sample_weight: Any = None) -> pd.Series:
    """The `joint_table` of these columns, with the others summed out."""
    if not names_in(columns):
        raise SettingError("Name at least one column to keep.")
    return joint_table(data, columns, sample_weight=sample_weight)


def conditional_table(
    data: Any, columns: Columns, given: Columns, *, sample_weight: Any = None
) -> pd.DataFrame:
    """P(columns | given), with a row that sums to 1 for each combination of `given` that occurs."""
    conditions, outcomes = names_in(given), names_in(columns)
    if not (conditions and outcomes):
        raise SettingError("Name at least one column, and at least one that is given.")
    joint = joint_table(data, [*conditions, *outcomes], sample_weight=sample_weight)
    # By position, since pandas would take a level that is named 0 for the first.
    names, joint = joint.index.names, joint.rename_axis([None] * joint.index.nlevels)
    levels = list(range(len(conditions), joint.index.nlevels))
    if np.prod(joint.index.levshape, dtype=float) > _MOST_CELLS and len(joint) ** 2 > _MOST_CELLS:
        raise DataError("These columns have too many values for a table. Cut numbers into bins.")
    table = joint.unstack(levels, fill_value=0.0)
    table = table.rename_axis(index=names[: len(conditions)], columns=names[len(conditions) :])
    totals = table.sum(axis=1)
    return table[totals > 0].div(totals[totals > 0], axis=0)
