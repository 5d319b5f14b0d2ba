"""The column that puts steps in order, and how it goes on."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ptheta.core.arrays import Bools, Floats
from ptheta.core.errors import DataError
from ptheta.core.progress import muted
from ptheta.core.records import stored
from ptheta.data.columns import Numbers
from ptheta.data.inference import infer_schema
from ptheta.data.scale import Scale
from ptheta.data.storage import Raw, Storage, as_arrow
from ptheta.data.table import Table
from ptheta.data.text import find_spelling, is_text

_LEAST_COUNTED = 10


@stored("timeline")
@dataclass(frozen=True, eq=False)
class Timeline:
    """Samples begin at `first` and go on by `step`, in the column's values."""

    column: Numbers
    first: float = 0.0
    step: float = 1.0
    is_index: bool = False

    def cells(self, times: Floats) -> Raw:
        return self.column.write(times)


def read_times(table: Table) -> tuple[Numbers, Floats]:
    """From a table of the order column alone."""
    name, raw = table.names[0], table.column(0)
    cells = as_arrow(raw)
    if cells.null_count:
        row = cells.is_null().index(True).as_py() + 1
        raise DataError(f"Column {name!r} gives the order, but row {row} has no value in it.")
    if not len(cells) or (isinstance(raw, pa.DictionaryArray) and raw.type.ordered):
        ranks = raw.indices.to_numpy() if len(cells) else np.empty(0)
        return Numbers(name, "integer", Storage("int64"), Scale()), ranks.astype(float)
    if is_text(cells.type):
        if not (found := find_spelling(cells, name)):
            raise DataError(
                f"Column {name!r} gives the order, but holds text such as {cells[0].as_py()!r}. It "
                "needs numbers, dates, times or an ordered category."
            )
        cells = found[0]
    is_whole = pa.types.is_integer(cells.type)
    kind = "date" if pa.types.is_temporal(cells.type) else "integer" if is_whole else "real"
    with muted():
        schema, values = infer_schema(table, kind, None)
    column = schema.columns[0]
    assert isinstance(column, Numbers)
    times = values[0] if values[0].dtype.kind in "iu" else values[0].astype(float)
    return replace(column, scale=Scale()), times


def counts_steps(raw: Raw, is_later: Bools) -> bool:
    """Whether a column is plainly a time: dates that rise, or whole numbers that rise evenly.

    `is_later` marks the rows that follow one of their own sequence.
    """
    cells = as_arrow(raw)
    if cells.null_count or not is_later.any():
        return False
    if is_text(cells.type):
        try:
            found = find_spelling(cells[:50], "") and find_spelling(cells, "")
        except DataError:
            return False
        cells = found[0] if found else cells
    is_date = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    if cells.null_count or not (is_date or pa.types.is_integer(cells.type)):
        return False
    rises = np.diff(cells.to_numpy(zero_copy_only=False).astype(np.int64))[is_later[1:]]
    is_even = len(cells) >= _LEAST_COUNTED and (rises == rises[0]).all()
    return bool((rises > 0).all() and (is_date or is_even))
