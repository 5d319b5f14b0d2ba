"""What the columns of a step are taken for."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.progress import tell
from ptheta.data.columns import Column, Numbers
from ptheta.data.scale import Scale
from ptheta.data.scale_inference import Tally
from ptheta.data.schema import Schema
from ptheta.data.storage import Name, as_arrow
from ptheta.data.table import Table
from ptheta.models.features import Features, as_normal

_FEW_SYMBOLS = 10
_MANY_SYMBOLS = 50
_STEPS_A_SYMBOL = 10
_LARGEST_TYPICAL_COUNT = 30
_PROBE = 256


def holds_symbols(table: Table, is_named: bool) -> bool:
    """Whether the steps are one column of tokens: text, or nameless whole numbers that repeat."""
    if len(table.names) != 1:
        return False
    raw = table.column(0)
    cells = as_arrow(raw[:_PROBE])
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        return not (pa.types.is_temporal(cells.type) or pa.types.is_decimal(cells.type))
    if is_named or (cells.to_numpy(zero_copy_only=False) % 1 > 0).any():
        return isinstance(raw, pa.DictionaryArray)
    distinct = pc.unique(as_arrow(raw)).drop_null().to_numpy()
    # Floats are symbols only as whole numbers had to become floats to hold gaps.
    is_float = distinct.dtype.kind == "f"
    if is_float and not (np.isfinite(distinct).all() and (distinct == np.rint(distinct)).all()):
        return False
    most = len(raw) / _STEPS_A_SYMBOL
    if len(distinct) > (min(most * 2, _MANY_SYMBOLS) if is_float else max(most, _FEW_SYMBOLS)):
        return False
    if len(distinct) > _MANY_SYMBOLS:
        tell(
            f"The steps are taken as {len(distinct):,} symbols. If they are amounts, give "
            'column_types="real" or "count".'
        )
    return True


def step_schema(table: Table, kinds: dict[Name, str], is_named: bool) -> Schema:
    """A series may wander anywhere, so a real number has no bounds or heaps."""
    if not kinds and holds_symbols(table, is_named):
        kinds = {table.names[0]: "categorical"}
    return Features.infer(table, kinds, None, _revise, None).schema


def _revise(column: Numbers, tally: Callable[[], Tally], declared: str | None) -> Column:
    scale = column.scale
    if column.kind in ("count", "binary", "constant") or (
        column.kind == "integer" and not scale.has_body
    ):
        return column
    if column.kind == "integer" and declared is None and scale.step == 1 and _are_counts(tally()):
        counts = Scale(step=1.0, decimals=0, grain=1.0, lowest=0.0, spread=scale.spread)
        return replace(column, kind="count", scale=counts)
    normal = as_normal(column)
    return replace(normal, scale=replace(normal.scale, grain=scale.grain, decimals=scale.decimals))


def _are_counts(tally: Tally) -> bool:
    """Poissons with several rates are small numbers with at least a Poisson's spread."""
    mean = np.average(tally.values, weights=tally.counts)
    variance = np.average((tally.values - mean) ** 2, weights=tally.counts)
    return bool(tally.values[0] >= 0 and 0.9 * mean <= variance and mean <= _LARGEST_TYPICAL_COUNT)
