"""Users' sparse matrices and tables as documents, and back."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from ptheta.core.arrays import Ints
from ptheta.core.errors import DataError
from ptheta.data.columns import Levels, Numbers
from ptheta.data.scale import Scale
from ptheta.data.schema import Schema, match_name
from ptheta.data.storage import Name, Storage
from ptheta.data.table import Table, assemble
from ptheta.models.classifiers.words import Documents, NaiveWords, WordStatistics


def checked_sparse(matrix: Any) -> Any:
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise DataError(f"A sparse matrix needs rows and columns, not the shape {matrix.shape}.")
    return scipy.sparse.csr_array(matrix)


def blank(rows: Any, n_classes: int, alpha: float, is_binary: bool) -> NaiveWords:
    """A model of these columns that has seen no rows."""
    container = rows.container if isinstance(rows, Table) else "sparse"
    n_words = len(rows.names) if isinstance(rows, Table) else rows.shape[1]
    statistics = WordStatistics(np.zeros(n_classes), np.zeros((n_words, n_classes)), np.zeros(2))
    names = None if container in ("sparse", "numpy") else rows.names
    return NaiveWords(statistics, alpha, is_binary, names, container)


def documents(model: NaiveWords, X: Any) -> Documents:
    if scipy.sparse.issparse(X):
        matrix = X.reshape(1, -1) if X.ndim == 1 else X
    elif (table := Table.of(X)).container == "numpy" and table.is_numeric_array:
        matrix = table.source
    elif table.names != model.names or (matrix := table.numeric_matrix()) is None:
        names = model.names or range(model.n_words)
        columns = tuple(Numbers(name, "real", Storage(), Scale()) for name in names)
        schema = Schema(columns, "pandas" if model.names else "numpy")
        matrix = np.column_stack(schema.read(table, schema.locate(table, "NaiveBayes")))
    if matrix.shape[1:] != (model.n_words,):
        raise DataError(
            f"X has {matrix.shape[-1]} features, but NaiveBayes is expecting {model.n_words} "
            "features as input. Count the words with the vocabulary of the training data, and give "
            "labels as y."
        )
    return Documents.of(matrix, model.is_binary)


def label_position(model: NaiveWords, table: Table, name: Name) -> int | None:
    return match_name(name, table.names) if model.names and name not in model.names else None


def assembled(model: NaiveWords, counts: Any, label: Levels, classes: Ints) -> Any:
    """Documents and then their labels, in the container of the training data."""
    cells = label.write(classes)
    if model.container == "sparse":
        is_number = label.storage.numpy_type is not None
        last = cells.to_numpy() if is_number else classes
        return scipy.sparse.hstack([counts, scipy.sparse.csr_array(last[:, None])], "csr")
    names = [*(model.names or range(model.n_words)), label.name]
    storages = [*[Storage("int64")] * model.n_words, label.storage]
    return assemble(model.container, names, [*counts.toarray().T, cells], storages)


def evidence(model: NaiveWords, odds: Any) -> Any:
    return (
        odds if model.container == "sparse" else pd.DataFrame(odds.toarray(), columns=model.names)
    )
