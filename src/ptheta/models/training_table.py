"""What `fit` was given, as one table in memory with its weights."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.settings import check_weights
from ptheta.data.inference import ColumnTypes
from ptheta.data.parts import files
from ptheta.data.parts.excerpt import standing_in
from ptheta.data.parts.on_dask import is_dask, is_in_parts, parts_of, with_columns
from ptheta.data.storage import Name
from ptheta.data.table import Table


def levels_among(kinds: ColumnTypes) -> list[Name]:
    """The columns that are declared categorical."""
    return (
        [name for name, kind in kinds.items() if kind == "categorical"]
        if isinstance(kinds, Mapping)
        else []
    )


def in_memory(X: Any, sample_weight: Any, declared: Sequence[Name]) -> tuple[Any, Any]:
    """As they are; or, for a path or data in parts, an excerpt with its weights."""
    if isinstance(X, str | PurePath):
        X = files.scan(X)
    if is_dask(sample_weight):
        X, (sample_weight,) = with_columns(X, {"(weight)": sample_weight})
    return (
        standing_in(parts_of(X), sample_weight, declared) if is_in_parts(X) else (X, sample_weight)
    )


def weighted_table(
    X: Any, sample_weight: Any, declared: Sequence[Name] = ()
) -> tuple[Table, Floats | None]:
    """Training data without its rows of zero weight."""
    X, sample_weight = in_memory(X, sample_weight, declared)
    table = Table.of(X)
    table.require_cells()
    weights = check_weights(sample_weight, table.n_rows)
    if weights is not None and not weights.all():
        table, weights = Table(table.take(np.flatnonzero(weights))), weights[weights > 0]
    return table, None if weights is None or (weights == 1).all() else weights
