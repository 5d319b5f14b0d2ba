"""A table of real columns as one matrix, copied only where it must be."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Floats
from ptheta.core.errors import DataError
from ptheta.core.threads import row_slices
from ptheta.data.columns import Numbers, to_numbers
from ptheta.data.inference import LARGEST_NUMBER, too_large_error
from ptheta.data.schema import Schema
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.distributions.bank import add_statistics
from ptheta.distributions.normal import diagonal_moments, tiled
from ptheta.models.mixtures.density import padded_weights

_BLOCK_CELLS = 2**15


class Summary(NamedTuple):
    means: Floats
    variances: Floats
    constants: dict[Name, float]
    has_gaps: bool


def real_matrix(schema: Schema, table: Table, owner: str) -> Array:
    """The learned columns, in any numeric type and layout. Infinities may still be in it."""
    positions = schema.locate(table, owner)
    learned = [
        (column, at)
        for column, at in zip(schema.columns, positions, strict=True)
        if isinstance(column, Numbers)
    ]
    if not learned:
        raise DataError("There is nothing to learn: every column is an identifier.")
    if [at for _, at in learned] == list(range(len(table.names))) and (
        matrix := table.numeric_matrix()
    ) is not None:
        return matrix
    matrix = np.empty((table.n_rows, len(learned)))
    for slot, (column, at) in enumerate(learned):
        assert at is not None
        matrix[:, slot] = column.read(table.column(at))
    return matrix


def describe_columns(matrix: Array, weights: Floats | None, names: list[Name]) -> Summary:
    """One pass for each column's moments, which also finds the cells that cannot be fitted."""
    # Moments about a real value lose nothing to cancellation, and are exactly 0 for a constant.
    reference = matrix[0].astype(float)
    for slot in np.flatnonzero(np.isnan(reference)).tolist():
        reference[slot] = np.fmin.reduce(matrix[:, slot])
        if np.isnan(reference[slot]):
            raise DataError(f"Column {names[slot]!r} is empty. Drop it, or use Mixture.")

    def measure(rows: slice) -> tuple[Floats, int]:
        _, tiles, complete = tiled(matrix[rows])
        shares = padded_weights(len(matrix[rows]), None if weights is None else weights[rows])
        return diagonal_moments(tiles, reference[None], shares[None])[:, 0], not complete

    with np.errstate(invalid="ignore", over="ignore"):
        blocks = row_slices(len(matrix), 1 + _BLOCK_CELLS // len(names))
        moments, has_gaps = reduce(add_statistics, map(measure, blocks))
    counts, sums, squares = moments
    if not (np.isfinite(squares).all() and np.abs(reference).max() < LARGEST_NUMBER):
        for slot, name in enumerate(names):
            if np.nanmax(np.abs(to_numbers(matrix[:, slot], name))) > LARGEST_NUMBER / len(matrix):
                raise too_large_error(name)
    for slot in np.flatnonzero(squares / counts < LARGEST_NUMBER**-2).tolist():
        if np.nanmax(matrix[:, slot]) > np.nanmin(matrix[:, slot]):
            raise DataError(
                f"Column {names[slot]!r} varies by less than {1 / LARGEST_NUMBER:g}. Rescale it."
            )
    shifts = sums / counts
    constants = {names[slot]: float(reference[slot]) for slot in np.flatnonzero(squares == 0)}
    return Summary(
        reference + shifts, np.maximum(squares / counts - shifts**2, 0.0), constants, bool(has_gaps)
    )
