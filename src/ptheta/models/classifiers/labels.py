"""Class labels: reading them from y or from a column, and their priors."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.exceptions import DataConversionWarning

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError, SettingError, listed
from ptheta.data.columns import Levels
from ptheta.data.inference import infer_columns
from ptheta.data.scale_inference import FEW_HEAPS
from ptheta.data.storage import Name, Raw, as_arrow, from_objects, labels
from ptheta.data.table import Table
from ptheta.data.text import is_text

UNLABELLED = -1

Priors = str | Mapping[Any, float] | Any


def label_table(y: Any, n_rows: int | None = None) -> Table:
    """A table of one column."""
    if isinstance(y, pa.Array | pa.ChunkedArray):
        y = pa.table([y], names=[""])
    elif not (hasattr(y, "to_frame") or hasattr(y, "columns")):
        y = y if isinstance(y, list | pd.api.extensions.ExtensionArray) else np.asarray(y)
        if np.ndim(y) == 2 and np.shape(y)[1] == 1:
            note = "A column-vector y was passed when a 1d array was expected. It was flattened."
            warnings.warn(note, DataConversionWarning, stacklevel=5)
            y = np.ravel(y)
        if np.ndim(y) != 1:
            raise DataError(f"y should be a 1d array of labels, not of shape {np.shape(y)}.")
        y = pd.Series(y, copy=False)
    table = Table(y.to_frame(index=False) if isinstance(y, pd.Index) else y)
    if isinstance(y, pd.Series) and pd.api.types.infer_dtype(y) in ("mixed", "mixed-integer"):
        raise DataError(
            "Unknown label type: y mixes text with other values. Give labels of one type."
        )
    if len(table.names) != 1:
        raise DataError(f"y should be a 1d array of labels, not {len(table.names)} columns.")
    if n_rows is not None and table.n_rows != n_rows:
        raise DataError(f"X has {n_rows} rows but y has {table.n_rows}. Give a label for each.")
    return table


def infer_label(table: Table, name: Name) -> Levels:
    """The levels are sorted, as scikit-learn's metrics take them to be, and none is pooled."""
    column = infer_columns(table, "categorical", None, FEW_HEAPS, {}).columns[0]
    assert isinstance(column, Levels)
    for level in column.levels:
        if isinstance(level, float) and not level.is_integer():
            raise DataError(
                f"Unknown label type: continuous. The label {name!r} holds {level}, which is not "
                "a class. To predict a number, use conditional on a Mixture."
            )
    return replace(column, name=name, levels=tuple(sorted(column.levels)))


def with_more_classes(label: Levels, cells: Raw) -> Levels:
    """The label with any classes of these cells that it lacks."""
    new = as_arrow(cells).filter(label.read(cells) < 0).unique()
    if not len(new):
        return label
    if any(test(new.type) != test(label.storage.type) for test in (is_text, pa.types.is_boolean)):
        raise DataError(
            f"The label {new[0].as_py()!r} is not of the same type as the earlier ones, "
            f"{listed(label.levels)}."
        )
    held = label.storage.widened(new)
    found = labels(pc.cast(new, held.type))
    return replace(label, storage=held, levels=tuple(sorted({*label.levels, *found})))


def class_codes(label: Levels, cells: Raw) -> Ints:
    return np.fmax(label.read(cells), UNLABELLED).astype(np.intp)


def class_counts(label: Levels, codes: Ints, weights: Floats | None) -> Floats:
    return np.bincount(codes + 1, weights, len(label.levels) + 1)[1:].astype(float)


def class_names(label: Levels) -> Array:
    cells = label.write(np.arange(len(label.levels)))
    if label.storage.intervals:
        return np.asarray(label.storage.to_pandas(cells))
    return cells.to_numpy(zero_copy_only=False)


def class_priors(priors: Priors, label: Levels, counts: Floats) -> Floats:
    if isinstance(priors, str):
        choice = settings.check_choice("priors", priors, ("empirical", "balanced"))
        shares = counts if choice == "empirical" else (counts > 0) * 1.0
        return shares / shares.sum()
    if isinstance(priors, Mapping | pd.Series):
        given = dict(priors)
        codes = label.read(from_objects(list(given), label.name))
        if sorted(codes.tolist()) != list(range(len(counts))):
            raise SettingError(f"priors must have one share for each of {listed(label.levels)}.")
        priors = np.array(list(given.values()))[codes.argsort()]
    shares = settings.check_probabilities("priors", priors)
    if shares.shape != counts.shape:
        raise SettingError(f"priors must have one share for each of {listed(label.levels)}.")
    return shares
