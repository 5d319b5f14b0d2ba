"""Making room, in a fitted naive Bayes model, for what a later batch of rows shows."""

from dataclasses import replace

import numpy as np

from ptheta.core.arrays import Array, Floats
from ptheta.core.progress import muted, tell
from ptheta.data.columns import Column, Levels, Numbers, moved_states, with_more_levels
from ptheta.data.encoding import Encoding, has_warp, n_codes
from ptheta.data.inference import as_floats
from ptheta.data.scale_inference import closed_scale
from ptheta.data.tally import Tally
from ptheta.data.warp import Warp
from ptheta.models.classifiers.columns import NaiveColumns
from ptheta.models.features import Features, Revision, as_normal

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


def grown_column(
    batch: Features, j: int, declared: str | None, revise: Revision, may_be_codes: bool
) -> Column:
    """With room for a batch's values."""
    column, alone = batch.schema.columns[j], batch.only(j)
    if isinstance(column, Levels) and not column.levels:
        with muted():
            kind = {alone.names[0]: declared} if declared else {}
            return replace(
                Features.infer(alone, kind, None, revise, 1).schema.columns[0], name=column.name
            )
    if isinstance(column, Levels):
        return with_more_levels(column, alone.column(0), batch.values[j])
    if isinstance(column, Numbers):
        return _with_more_numbers(column, batch.values[j], may_be_codes and declared is None)
    return column


def widened(model: NaiveColumns, known: Floats, columns: list[Column]) -> NaiveColumns:
    """The model over these columns. `known` (K, columns) is the weight of the rows with a value."""
    old = model.encoding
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
        states = moved_states(was, new)
        wider.state_counts(j, known)[:, states[states >= 0]] = model.state_counts(j, known)[
            :, states >= 0
        ]
    if after.counts is not None:
        wider.statistics.counts[..., after.counts] = model.statistics.counts[..., before.counts]
    if after.numbers is not None and wider.encoding.scale(j).is_plain:
        wider.statistics.moments[:3, :, after.numbers] = model.raw_moments(j, known)
    elif after.numbers is not None:
        wider.statistics.moments[..., after.numbers] = model.statistics.moments[..., before.numbers]


def _with_more_numbers(column: Numbers, values: Array, may_be_codes: bool) -> Numbers:
    scale, held = column.scale, column.storage.numpy_type
    if held is not None and held.kind != "f" and (values % 1 > 0).any():
        column = replace(column, storage=as_floats(column.storage))
    elif (
        held is not None
        and held.kind != "f"
        and ((values < np.iinfo(held).min) | (values > np.iinfo(held).max)).any()
    ):
        column = replace(column, storage=column.storage.widened(values))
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
