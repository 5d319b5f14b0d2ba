"""A fitted naive Bayes model made ready for one more batch."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.data.columns import POOL, Column, Identifier, Levels
from ptheta.data.inference import tell_what_is_left_out
from ptheta.data.storage import Storage
from ptheta.data.text import is_text
from ptheta.models.classifiers import growing
from ptheta.models.classifiers.columns import NaiveColumns
from ptheta.models.classifiers.examples import Examples
from ptheta.models.classifiers.ledgers import MOST_ENTRIES, Ledger
from ptheta.models.classifiers.naive import Naive
from ptheta.models.features import Features, Revision

Ledgers = dict[int, Ledger]

# The axis of each statistic that runs along the classes.
_CLASS_AXES = {"weights": 0, "counts": 1, "levels": 0, "moments": 1}


def _spread(array: Floats, axis: int, places: list[int], size: int) -> Floats:
    """A copy with room for `size` classes, in which the present ones are at `places`."""
    grown = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]))
    np.moveaxis(grown, axis, 0)[places] = np.moveaxis(array, axis, 0)
    return grown


def with_classes(model: Naive, gaps: Floats, old: Levels, new: Levels) -> tuple[Naive, Floats]:
    places, k = [new.code(level) for level in old.levels], len(new.levels)
    if k > len(places):
        names = [part.name for part in fields(model.statistics) if part.name in _CLASS_AXES]
        grown = {
            name: _spread(getattr(model.statistics, name), _CLASS_AXES[name], places, k)
            for name in names
        }
        model = model.having(replace(model.statistics, **grown))
    return model, _spread(gaps, 0, places, k)


def _blank(batch: Features, j: int, examples: Examples) -> Ledger:
    alone = batch.only(j)
    column = Levels("", "", alone.storage(0, alone.column(0)), ())
    return Ledger.of(column, np.empty((len(examples.label.levels), 0)), examples.label)


def _is_judged(column: Column, batch: Features, j: int, examples: Examples) -> bool:
    """Whether the rules of privacy apply to it."""
    if (
        not isinstance(column, Levels | Identifier)
        or column.name in examples.kinds
        or not batch.has(j)
    ):
        return False
    return is_text(Storage.of(batch.only(j).column(0)).type)


def _adding(ledger: Ledger, batch: Features, j: int, examples: Examples) -> Ledger:
    return ledger.adding(
        batch.only(j).column(0), examples.codes(), examples.weights, examples.label
    )


def first_ledgers(batch: Any, examples: Examples) -> Ledgers:
    columns = batch.schema.columns if isinstance(batch, Features) else ()
    return {
        j: _adding(_blank(batch, j, examples), batch, j, examples)
        for j, column in enumerate(columns)
        if _is_judged(column, batch, j, examples)
    }


def with_columns(
    model: NaiveColumns,
    gaps: Floats,
    ledgers: Ledgers,
    examples: Examples,
    revise: Revision,
    may_be_codes: bool,
) -> tuple[NaiveColumns, Features, Floats, Ledgers]:
    """The model with room for the batch, the batch as it takes it, its gaps, and new ledgers."""
    schema, known = model.encoding.schema, model.statistics.weights[:, None] - gaps
    positions = schema.locate(examples.rows, "NaiveBayes")
    batch, before, after, columns = (
        Features(schema, examples.rows, positions),
        {},
        dict(ledgers),
        [],
    )
    for j, was in enumerate(schema.columns):
        if batch.has(j) and j in ledgers:
            before[j] = ledgers[j]
        elif isinstance(was, Levels) and not was.levels and _is_judged(was, batch, j, examples):
            column = growing.grown_column(batch, j, None, revise, may_be_codes)
            before |= (
                {j: _blank(batch, j, examples)} if isinstance(column, Levels | Identifier) else {}
            )
        elif (
            isinstance(was, Levels) and is_text(was.storage.type) and was.name not in examples.kinds
        ):
            before[j] = Ledger.of(was, model.state_counts(j, known[:, j]), examples.label)
        if j in before:
            after[j] = _adding(before[j], batch, j, examples)
            column = after[j].column(was)
            if isinstance(column, Identifier) and len(after[j].rows) > MOST_ENTRIES:
                del after[j]
            if _hides(column) and not _hides(was):
                tell_what_is_left_out([column], {})
        elif batch.has(j):
            column = growing.grown_column(
                batch, j, examples.kinds.get(was.name), revise, may_be_codes
            )
        columns.append(column if batch.has(j) else was)
    wider = growing.widened(model, known, columns)
    for j, ledger in before.items():
        was, column = schema.columns[j], columns[j]
        if isinstance(column, Levels) and len(column.levels) > 1:
            kept = set(was.levels if isinstance(was, Levels) else ()) - {POOL}
            is_new = [level not in kept for level in column.levels]
            wider.state_counts(j, known[:, j])[:, is_new] = ledger.counts(column, examples.label)[
                :, is_new
            ]
    return wider, Features(wider.encoding.schema, examples.rows, positions), gaps, after


def _hides(column: Column) -> bool:
    return isinstance(column, Identifier) or (isinstance(column, Levels) and column.n_pooled > 0)
