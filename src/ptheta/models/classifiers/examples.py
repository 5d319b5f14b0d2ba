"""A classifier's training data: the rows, and their labels from y or from a column."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import tell
from ptheta.core.settings import check_weights, given_weights
from ptheta.data.columns import Levels
from ptheta.data.inference import ColumnTypes, kinds_by_name
from ptheta.data.parts.parts import Parts
from ptheta.data.schema import find_column
from ptheta.data.storage import Name, Raw
from ptheta.data.table import Table
from ptheta.models.classifiers import labels

_MANY_CLASSES = 50


class Examples(NamedTuple):
    """Training data, without its rows of zero weight. `rows` is a table or a sparse matrix.

    The label was the column `position` of X if `is_inside`, and otherwise goes there. If these
    are an excerpt, `whole` has the examples of each part, and `extent` is their `Whole`.
    """

    rows: Any
    kinds: dict[Name, str]
    label: Levels
    cells: Raw
    position: int
    is_inside: bool
    weights: Floats | None
    given_weights: Floats | None
    whole: Parts | None = None
    extent: Any = None

    def codes(self) -> Ints:
        return labels.class_codes(self.label, self.cells)

    def require_labels(self) -> None:
        if not self.label.levels:
            raise DataError(f"No row has a label: {self.label.name!r} is NaN or None throughout.")
        if (n_classes := len(self.label.levels)) > max(_MANY_CLASSES, len(self.cells) / 2):
            raise DataError(
                f"The label {self.label.name!r} has {n_classes:,} classes in {len(self.cells):,} "
                "rows, so a model would only store the rows. Predict a column whose values repeat."
            )


def _examples_of(label: Levels, position: int, part: tuple[Table, Floats | None]) -> Examples:
    table, weights = part
    return Examples(
        table.without(position), {}, label, table.column(position), position, True, weights, weights
    )


def examples_in(
    rows: Any, y: Any, sample_weight: Any, target: Name, column_types: ColumnTypes, owner: str
) -> Examples:
    is_table, extent = isinstance(rows, Table), getattr(rows, "whole", None)
    n_rows, names = (rows.n_rows, rows.names) if is_table else (rows.shape[0], ())
    kinds = kinds_by_name(rows, column_types) if is_table else {}
    if y is None or isinstance(y, str | Integral):
        name = target if y is None else y
        if name is None or not is_table:
            raise SettingError(
                f"{owner} requires y to be passed, but the target y is None. "
                "Give the labels, or the name of their column."
            )
        position = find_column(name, names)
        given, name = rows.only(position), names[position]
    elif extent:
        raise SettingError("With data in parts, y is the name of a column, or a Dask vector.")
    else:
        given = labels.label_table(y, n_rows)
        name = given.names[0] if isinstance(given.names[0], str) else ""
        name = target if isinstance(target, str) else name or _free_name(names)
        position = names.index(name) if name in names else len(names)
        if name in names:
            tell(f"Column {name!r} of X has the label's name, so it is not learned from.")
    if is_inside := position < len(names):
        rows, kept = rows.without(position), names[:position] + names[position + 1 :]
        kinds = {new: kinds[old] for old, new in zip(kept, rows.names, strict=True) if old in kinds}
        if not kept:
            raise DataError(f"There is no column beside the label, {name!r}, to learn from.")
    weights = given_weights(sample_weight, n_rows)
    if weights is not None and not weights.all():
        counted = np.flatnonzero(weights)
        rows = Table(rows.take(counted)) if is_table else rows[counted]
        given, weights = Table(given.take(counted)), weights[counted]
    label = labels.infer_label(given, name)
    return Examples(
        rows,
        kinds,
        label,
        given.column(0),
        position,
        is_inside,
        check_weights(weights, given.n_rows),
        weights,
        extent and extent.parts.map(partial(_examples_of, label, position)),
        extent,
    )


def _free_name(names: Sequence[Name]) -> str:
    return next(name for i in range(len(names) + 1) if (name := "label" + "_" * i) not in names)
