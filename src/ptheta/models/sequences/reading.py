"""Users' sequences as the steps of a fitted model."""

from typing import Any

from ptheta.core.errors import DataError
from ptheta.data.columns import UNSEEN, Levels
from ptheta.data.schema import Schema
from ptheta.data.sequences.forms import NAMED, Form
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.table import Table
from ptheta.data.text import is_text
from ptheta.models.sequences.steps import Steps


def words_of(schema: Schema) -> Levels | None:
    """The column, if the steps are symbols of text."""
    first, *others = schema.columns
    return (
        first if not others and isinstance(first, Levels) and is_text(first.storage.type) else None
    )


def knows(schema: Schema, symbol: str) -> bool:
    return (words := words_of(schema)) is not None and words.code(symbol) != UNSEEN


def sequences_for(X: Any, schema: Schema, form: Form) -> Sequences:
    """X, as a model that was fitted to data of this schema and form understands it."""
    words, width = words_of(schema), len(schema.columns)
    sequences = Sequences(
        _as_words(X, words) if words and form.kind != "strings" else X, gap=form.gap
    )
    if sequences.form.gap and not form.gap and knows(schema, sequences.form.gap):
        sequences = sequences.with_gap("")
    if sequences.form.kind == "lists" and width > 1 and set(sequences.lengths.tolist()) == {width}:
        is_rows = isinstance(X, list) and not sequences.form.is_single
        sequences = Sequences(Table(X if is_rows else list(sequences)).source)
    return sequences.arranged_as(form)


def _as_words(X: Any, words: Levels) -> Any:
    """To a model of words, a string is never letters."""
    texts = [X] if isinstance(X, str) else X
    if not (
        isinstance(texts, list | tuple) and texts and all(isinstance(own, str) for own in texts)
    ):
        return X
    if any(" " in own for own in texts) and not any(" " in own for own in words.levels):
        return Sequences.one(X.split()) if isinstance(X, str) else [own.split() for own in X]
    are_letters = all(len(own) == 1 for own in words.levels)
    return X if are_letters and max(map(len, texts)) > 1 else Sequences.one(list(texts))


def positions_of(
    sequences: Sequences, schema: Schema, form: Form, owner: str, skipped: int | None = None
) -> list[Any]:
    """Where the schema's columns are: by name if both sides have names, and otherwise in order."""
    own, width = [at for at in sequences.value_positions if at != skipped], len(schema.columns)
    if not sequences.n_steps:
        return [None] * width
    has_names = "numpy" not in (sequences.table.container, schema.container)
    if has_names and sequences.form.kind in NAMED and form.kind in NAMED:
        return schema.locate(sequences.table, owner)
    if len(own) != width:
        raise DataError(
            f"The steps have {len(own)} column(s), but {owner} is expecting {width}. One sequence "
            "is an array (steps, columns), and several are a list of those. An array with "
            "more columns goes in Sequences(array, by=, order=), without its labels."
        )
    return own


def steps_of(
    sequences: Sequences, schema: Schema, form: Form, owner: str, skipped: int | None = None
) -> Steps:
    values = schema.read(sequences.table, positions_of(sequences, schema, form, owner, skipped))
    return Steps([sequences.in_order(own) for own in values], sequences.bounds)


def impossible_error(sequences: Sequences, step: int) -> DataError:
    return DataError(
        f"The model gives probability 0 to {sequences.describe(step)}, after the steps before it. "
        "Allow more transitions or emissions, or make that step a gap."
    )
