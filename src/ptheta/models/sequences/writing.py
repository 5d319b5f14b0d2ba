"""Drawn steps as a table like the one that a model was fitted to."""

from typing import Any

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.data.schema import Schema, Values
from ptheta.data.sequences.forms import Form
from ptheta.data.sequences.sequences import steps_between
from ptheta.data.storage import Name, Raw, Storage
from ptheta.data.table import Table, assemble


def assembled(
    schema: Schema,
    form: Form,
    values: Values,
    bounds: Ints,
    ids: list[Any],
    origins: Floats | None,
    rng: np.random.Generator,
) -> Table:
    """With the columns of sequence and order, if the training data had them."""
    lengths, timeline = np.diff(bounds), form.timeline
    added: list[tuple[Name, Raw, Storage]] = []
    if form.by is not None:
        named = Table({"": ids}).column(0)
        added.append(
            (form.by, named.take(np.repeat(np.arange(len(ids)), lengths)), Storage.of(named))
        )
    if timeline:
        firsts = np.full(len(lengths), timeline.first) if origins is None else origins
        counts = steps_between(0 * lengths, lengths) + (origins is not None)
        times = timeline.after(np.repeat(firsts, lengths), counts)
        added.append((timeline.column.name, timeline.cells(times), timeline.column.storage))
    storages = [column.storage for column in schema.columns]
    columns = list(zip(schema.names, schema.write(values, rng), storages, strict=True))
    # An array's columns are known only by their places.
    places = [own[0] for own in added] if schema.container == "numpy" else range(len(added))
    for place, column in sorted(zip(places, added, strict=True)):
        columns.insert(place, column)
    rows = assemble(schema.container, *zip(*columns, strict=True))
    if timeline and timeline.is_index:
        rows = rows.set_index(timeline.column.name)
    elif schema.container == "pandas" and form.kind == "frames" and len(lengths) > 1:
        rows.index = steps_between(0 * lengths, lengths)
    return Table(rows)
