"""Making room, in a fitted naive Bayes model, for what a later batch of rows shows."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ptheta.core.arrays import Array, Floats
from ptheta.core.progress import muted, tell
from ptheta.data import privacy
from ptheta.data.columns import POOL, UNSEEN, Column, Levels, Numbers
from ptheta.data.encoding import Encoding, has_warp, n_codes
from ptheta.data.inference import as_floats
from ptheta.data.scale_inference import Tally, closed_scale
from ptheta.data.storage import Name, Raw, as_arrow, labels
from ptheta.data.text import is_text, plain_text
from ptheta.data.warp import Warp
from ptheta.models.classifiers.columns import NaiveColumns
from ptheta.models.classifiers.features import Features, Revision, as_normal

_MOST_VALUES = 24
_LONGEST_RANGE = 64


def open_numbers(column: Numbers, values: Floats, may_be_codes: bool) -> Numbers:
    """What a column is while more rows may come. No order of its distinct `values` changes that."""
    is_few = len(values) <= _MOST_VALUES and np.ptp(values) < _LONGEST_RANGE
    if len(values) > 1 and not (may_be_codes and is_few and not (values % 1).any()):
        return as_normal(column)
    is_binary = values.tolist() == [0, 1]
    kind = "constant" if len(values) == 1 else "binary" if is_binary else "integer"
    return replace(column, kind=kind, scale=closed_scale(Tally(values, values, values)))


def widened(
    model: NaiveColumns,
    known: Floats,
    batch: Features,
    kinds: dict[Name, str],
    revise: Revision,
    may_be_codes: bool,
) -> NaiveColumns:
    """`known` (K, columns) is the weight of the rows so far that have a value."""
    old, columns = model.encoding, []
    for j, column in enumerate(old.schema.columns):
        declared = kinds.get(column.name)
        if isinstance(column, Levels) and not column.levels:
            with muted():
                alone = batch.only(j)
                kind = {alone.names[0]: declared} if declared else {}
                found = Features.infer(alone, kind, None, revise, 1).schema.columns[0]
            column = replace(found, name=column.name)
        elif isinstance(column, Levels):
            column = _with_more_levels(
                column, batch.only(j).column(0), batch.values[j], declared is not None
            )
        elif isinstance(column, Numbers):
            column = _with_more_numbers(column, batch.values[j], may_be_codes and declared is None)
        columns.append(column)
    if all(new is was for new, was in zip(columns, old.schema.columns, strict=True)):
        return model
    warps = {
        j: Warp() if column.scale.is_plain else old.warps[j]
        for j, column in enumerate(columns)
        if isinstance(column, Numbers) and has_warp(column)
    }
    encoding = Encoding(replace(old.schema, columns=tuple(columns)), warps)
    wider = NaiveColumns.blank(encoding, model.n_classes, model.alpha, model.var_smoothing)
    wider.statistics.weights[:] = model.statistics.weights
    for j in range(len(columns)):
        if n_codes(old.schema.columns[j]):
            _carry_over(model, wider, j, known[:, j])
    return wider


def _carry_over(model: NaiveColumns, wider: NaiveColumns, j: int, known: Floats) -> None:
    was, new = (own.encoding.schema.columns[j] for own in (model, wider))
    before, after = model.encoding.slots[j], wider.encoding.slots[j]
    if after.levels is not None:
        wider.state_counts(j, known)[:, _new_states(was, new)] = model.state_counts(j, known)
    if after.counts is not None:
        wider.statistics.counts[..., after.counts] = model.statistics.counts[..., before.counts]
    if after.numbers is not None and wider.encoding.scale(j).is_plain:
        wider.statistics.moments[:3, :, after.numbers] = model.raw_moments(j, known)
    elif after.numbers is not None:
        wider.statistics.moments[..., after.numbers] = model.statistics.moments[..., before.numbers]


def _new_states(was: Column, new: Column) -> Array:
    if isinstance(was, Levels) and isinstance(new, Levels):
        return np.array([new.code(level) for level in was.levels])
    assert isinstance(was, Numbers) and isinstance(new, Numbers)
    if new.scale.has_body:
        return np.arange(new.scale.n_states)
    return new.scale.heaps.searchsorted(was.scale.heaps)


def _with_more_numbers(column: Numbers, values: Array, may_be_codes: bool) -> Numbers:
    scale, held = column.scale, column.storage.numpy_type
    if held is not None and held.kind != "f" and (values % 1 > 0).any():
        column = replace(column, storage=as_floats(column.storage))
    is_new = scale.locate(values)[2] < 0
    if scale.step:
        is_new |= np.abs(scale.nearest(values) - values) > scale.step / 100
    if not is_new.any():
        return column
    if not scale.has_body:
        return open_numbers(column, np.union1d(scale.heaps, values[is_new]), may_be_codes)
    tell(
        f"Column {column.name!r} holds {column.show(values[is_new][0])}, which is off the grid or "
        "past the bounds of the first fit. From now on it is a plain normal in each class."
    )
    return as_normal(column)


def _with_more_levels(column: Levels, raw: Raw, values: Array, is_declared: bool) -> Levels:
    if not (values == UNSEEN).any():
        return column
    counted = pc.value_counts(as_arrow(raw).filter(values == UNSEEN))
    found, rows = counted.field("values"), counted.field("counts").to_numpy()
    holds_text = is_text(column.storage.type)
    found = (plain_text(found) if holds_text else found).cast(column.storage.type)
    if holds_text and not is_declared:
        every = pa.concat_arrays([found, column.storage.from_labels(column.levels)])
        rare = privacy.rare_levels(every, np.r_[rows, np.full(len(column.levels), 2**62)])
        if n_rare := rare[: len(rows)].sum():
            tell(
                f"Column {column.name!r}: {n_rare} rare level(s) left out, for privacy. Declare "
                "it categorical to keep them."
            )
        found = found.filter(~rare[: len(rows)])
    pool = [POOL] * bool(column.n_pooled and column.levels[-1] == POOL)
    levels = sorted({*column.levels, *labels(found)} - {*pool}) + pool
    kind = {1: "constant", 2: "binary"}.get(len(levels), "categorical")
    return replace(column, kind=kind, levels=tuple(levels))
