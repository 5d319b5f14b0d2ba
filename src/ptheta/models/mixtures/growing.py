"""Room, in a fitted bank and its running statistics, for the levels that a later batch shows."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError
from ptheta.core.lanes import padded
from ptheta.core.progress import tell
from ptheta.data import privacy
from ptheta.data.columns import (
    POOL,
    UNSEEN,
    Column,
    Levels,
    Numbers,
    moved_states,
    with_more_levels,
)
from ptheta.data.encoding import Encoding, n_codes
from ptheta.data.inference import as_floats
from ptheta.data.storage import Name, Raw, as_arrow
from ptheta.data.text import is_text
from ptheta.distributions.bank import Statistics
from ptheta.distributions.categorical import Categorical
from ptheta.distributions.product import Product

_MOST_VALUES = 100
_NOTABLE_SHARE = 0.01
# What a new level has in each component until the batch is counted.
_FIRST_SHARE = 1e-3


def _grown_levels(column: Levels, raw: Raw, is_declared: bool) -> Levels:
    """The rules of privacy hold for new levels too, as far as one batch can show."""
    if not column.levels and as_arrow(raw).null_count < len(raw):
        raise DataError(
            f"Column {column.name!r} was empty in the first batch. Start with a fuller one."
        )
    values = column.read(raw)
    if not (values == UNSEEN).any():
        return column
    cells = as_arrow(raw)
    if is_text(cells.type) and is_text(column.storage.type) and not is_declared:
        found, rows = cells.filter(values == UNSEEN).value_counts().flatten()
        every = pa.array([*found.to_pylist(), *column.levels])
        counts = np.r_[rows.to_numpy(), np.full(len(column.levels), len(cells) + privacy.RARE_ROWS)]
        is_rare = privacy.rare_levels(column.name, every, counts)[: len(found)]
        if len(hidden := found.filter(is_rare)):
            if not column.n_pooled:
                tell(f"Column {column.name!r}: {len(hidden)} rare level(s) left out, for privacy.")
            values = np.where(pc.is_in(cells, hidden).to_numpy(False), np.nan, values)
    wider = with_more_levels(column, raw, values)
    return (
        wider
        if wider is column
        else replace(wider, levels=tuple(sorted(wider.levels, key=lambda level: level == POOL)))
    )


def _grown_numbers(column: Numbers, raw: Raw) -> Numbers:
    values, scale = column.read(raw), column.scale
    is_new = scale.locate(values)[2] < 0
    if scale.has_body or not is_new.any():
        if is_new.mean() > _NOTABLE_SHARE:
            tell(
                f"Column {column.name!r}: {is_new.sum():,} values lie past the bounds of the first "
                "batch, and count as on them. Fit the whole file to have it decide."
            )
        return column
    found, rows = np.unique(values[is_new], return_counts=True)
    # Past a few values, one that a single row holds would be that row's.
    is_kept = (rows >= privacy.RARE_ROWS) | (len(scale.heaps) + len(found) <= _MOST_VALUES)
    if rows[~is_kept].sum() > _NOTABLE_SHARE * 5 * len(values):
        raise DataError(
            f"Column {column.name!r} took few values in the first batch, and now takes many. "
            "Start with a fair sample, or fit the whole file."
        )
    heaps = np.union1d(scale.heaps, found[is_kept])
    held = as_floats(column.storage) if (heaps % 1).any() else column.storage.widened(raw)
    kind = column.kind if column.clock else "real" if (heaps % 1).any() else "integer"
    return replace(column, kind=kind, storage=held, scale=replace(scale, heaps=heaps))


def grown(
    encoding: Encoding,
    bank: Product,
    statistics: Statistics | None,
    totals: Floats,
    cells: list[Raw | None],
    declared: Collection[Name],
) -> tuple[Encoding, Product, Statistics | None]:
    """`totals` are the weights of the components, and `cells` the batch's, by column."""
    columns: list[Column] = []
    for column, raw in zip(encoding.schema.columns, cells, strict=True):
        if isinstance(column, Levels) and raw is not None:
            column = _grown_levels(column, raw, column.name in declared)
        elif isinstance(column, Numbers) and raw is not None:
            column = _grown_numbers(column, raw)
        columns.append(column)
    wider = Encoding(replace(encoding.schema, columns=tuple(columns)), encoding.warps)
    if wider.sizes == encoding.sizes:
        return encoding, bank, statistics
    k, starts = len(totals), np.cumsum([0, *encoding.sizes])
    chances, counts = [], []
    for was, new, slots in zip(encoding.schema.columns, columns, encoding.slots, strict=True):
        if n_codes(new) < 2:
            continue
        places, at = moved_states(was, new), slots.levels
        chances.append(np.full((k, n_codes(new)), _FIRST_SHARE / n_codes(new) * (was is not new)))
        chances[-1][:, places] = 1.0 if at is None or not bank.levels else bank.levels.table(at)
        counts.append(np.zeros((n_codes(new), padded(k))))
        if statistics:
            counts[-1][places, :k] = (
                totals if at is None else statistics[0][0][starts[at] : starts[at + 1], :k]
            )
    levels = Categorical.from_counts(np.hstack(chances), wider.sizes)
    levels.smoothing = bank.levels.smoothing if bank.levels else 1.0
    if statistics is not None:
        statistics = ((np.vstack(counts),), *statistics[bank.levels is not None :])
    return wider, replace(bank, levels=levels), statistics
