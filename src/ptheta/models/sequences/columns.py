"""What the columns of a step are taken for."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Ints
from ptheta.core.errors import DataError
from ptheta.core.progress import tell
from ptheta.data import privacy
from ptheta.data.columns import POOL, Column, Levels, Numbers
from ptheta.data.inference import infer_columns, tell_what_is_left_out
from ptheta.data.scale import Scale
from ptheta.data.scale_inference import FEW_HEAPS
from ptheta.data.schema import Schema
from ptheta.data.storage import Name, as_arrow
from ptheta.data.table import Table
from ptheta.data.tally import Tally
from ptheta.data.text import is_text
from ptheta.models.features import Features, as_normal

_FACES_OF_A_DIE = 6
_FEW_SYMBOLS = 10
_MANY_SYMBOLS = 50
_STEPS_A_SYMBOL = 10
_LARGEST_TYPICAL_COUNT = 30
_PROBE = 256


def holds_symbols(table: Table, is_named: bool) -> bool:
    """Whether the steps are one column of tokens: text, or nameless whole numbers like codes."""
    if len(table.names) != 1:
        return False
    raw = table.column(0)
    cells = as_arrow(raw[:_PROBE])
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        return not (pa.types.is_temporal(cells.type) or pa.types.is_decimal(cells.type))
    probe = cells.to_numpy(zero_copy_only=False)
    if is_named or (np.floor(probe) < probe).any():
        return isinstance(raw, pa.DictionaryArray)
    found, rows = _counted(table)
    distinct = found.to_numpy()
    # Floats are symbols only as whole numbers had to become floats to hold gaps.
    is_float = distinct.dtype.kind == "f"
    if is_float and not (np.isfinite(distinct).all() and (distinct == np.rint(distinct)).all()):
        return False
    most = len(raw) / _STEPS_A_SYMBOL
    if len(distinct) > (min(most * 2, _MANY_SYMBOLS) if is_float else max(most, _FEW_SYMBOLS)):
        return False
    if len(distinct) > _FACES_OF_A_DIE and (
        _are_amounts(rows[distinct.argsort()]) or _drifts(as_arrow(raw))
    ):
        return False
    if len(distinct) > _MANY_SYMBOLS:
        tell(
            f"The steps are taken as {len(distinct):,} symbols. If they are amounts, give "
            'column_types="real" or "count".'
        )
    return True


def _counted(table: Table) -> tuple[pa.Array, Ints]:
    """The distinct cells of the one column, and the steps that hold each."""
    counted = pc.value_counts(as_arrow(table.column(0)).drop_null())
    return counted.field("values"), counted.field("counts").to_numpy()


def _are_amounts(histogram: Ints) -> bool:
    """Neighbouring amounts are about as common, and some are rare. Codes are even, or jagged."""
    heights = np.sqrt(histogram)
    # Von Neumann's ratio, which is near 2 for heights in no order.
    is_smooth = (np.diff(heights) ** 2).sum() < ((heights - heights.mean()) ** 2).sum()
    return bool(is_smooth and histogram.min() < histogram.mean() / 3)


def _drifts(cells: pa.Array) -> bool:
    """Whether the steps move only to values nearby, as a trend does and codes do not."""
    values = cells.drop_null().to_numpy().astype(float)
    moves = np.diff(values)
    return bool((moves[moves != 0] ** 2).mean() < values.var() / 2)


def step_schema(table: Table, kinds: dict[Name, str], is_named: bool) -> Schema:
    """A series may wander anywhere, so a real number has no bounds or heaps."""
    if not kinds and holds_symbols(table, is_named):
        return symbol_schema(table, is_declared=False)
    return Features.infer(table, kinds, None, _revise, None).schema


def symbol_schema(table: Table, is_declared: bool) -> Schema:
    """Of one column. Unless its type is declared, what is personal in a table is not kept."""
    schema = infer_columns(table, "categorical", None, FEW_HEAPS, {})
    column = schema.columns[0]
    assert isinstance(column, Levels)
    if is_declared or not column.levels:
        return schema
    found, rows = _counted(table)
    is_words = is_text(found.type)
    reason = privacy.why_levels_identify(column.name, found, rows)
    has_phrases = is_words and pc.mean(pc.match_substring(found, " ")).as_py() > 0.5
    # Most words of any text hardly repeat.
    if reason and (has_phrases or reason != "its values hardly repeat"):
        raise DataError(
            f"Column {column.name!r} is taken for an identifier because {reason}, so there is "
            "nothing to learn. To store its values in the model and replay them in samples, "
            'declare it categorical (column_types="categorical").'
        )
    if is_words:
        column = _without_personal(column, found, rows)
        tell_what_is_left_out([column], {})
    return replace(schema, columns=(column,))


def _without_personal(column: Levels, found: pa.Array, rows: Ints) -> Levels:
    """E-mail addresses and their like among other words become one symbol."""

    def public(words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(compress(words, ~privacy.look_personal(pa.array(words, pa.string()))))

    if categories := column.storage.categories:
        column = replace(column, storage=replace(column.storage, categories=public(categories)))
    if not (is_personal := privacy.look_personal(found)).any():
        return column
    return replace(
        column,
        levels=(*(own for own in public(column.levels) if own != POOL), POOL),
        n_pooled=int(is_personal.sum()),
        log_pooled=float(np.log(rows[is_personal].mean() / rows.sum())),
    )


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
