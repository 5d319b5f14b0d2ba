"""Correlated normals on rows with gaps, with lanes along components.

Parameters come in groups of WIDTH components: means (G, d, WIDTH), precisions (G, d, d, WIDTH).
Working from the precision, a row with m gaps needs only an m x m factor, which is kept for as long
as the following rows have the same gaps.
"""

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel, zero
from ptheta.core.lane_math import LOG_TWO_PI, log
from ptheta.core.lanes import WIDTH, Lanes, accumulate, all_of, at_most, fill, load, sqrt, store
from ptheta.distributions.kernels.normal_dense import FARTHEST

# A row whose share is smaller in every component of a group is skipped.
_NEGLIGIBLE = 1e-9


@helper
def _has_gaps_of(rows: Floats, row: int, other: int) -> bool:
    same = other >= 0
    for j in range(rows.shape[1] if same else 0):
        same &= np.isnan(rows[row, j]) == np.isnan(rows[other, j])
    return same


@helper
def _factorise(
    rows: Floats, row: int, precision: Floats, order: Ints, factor: Floats
) -> tuple[int, Lanes]:
    """List the row's gaps first in `order` and factor their precision, diagonal inverted.

    Returns the number of gaps and the log determinant of the factor.
    """
    n_gaps, last = 0, rows.shape[1]
    for j in range(rows.shape[1]):
        if np.isnan(rows[row, j]):
            order[n_gaps] = j
            n_gaps += 1
        else:
            last -= 1
            order[last] = j
    log_determinant = fill(0.0)
    for a in range(n_gaps):
        for b in range(a + 1):
            rest = load(precision, (order[a], order[b]))
            for c in range(b):
                rest -= load(factor, (a, c)) * load(factor, (b, c))
            if b < a:
                store(factor, (a, b), rest * load(factor, (b, b)))
            else:
                store(factor, (a, a), 1.0 / sqrt(rest))
                log_determinant += log(rest) * 0.5
    return n_gaps, log_determinant


@helper
def _centre(
    rows: Floats,
    row: int,
    mean: Floats,
    precision: Floats,
    order: Ints,
    n_gaps: int,
    offsets: Floats,
    pull: Floats,
) -> None:
    """Write the known cells' offsets from the mean, and their pull on each gap."""
    for b in range(n_gaps, len(order)):
        store(offsets, (order[b],), rows[row, order[b]] - load(mean, (order[b],)))
    for a in range(n_gaps):
        total = fill(0.0)
        for b in range(n_gaps, len(order)):
            total -= load(precision, (order[a], order[b])) * load(offsets, (order[b],))
        store(pull, (a,), total)


@helper
def _solve_lower(factor: Floats, size: int, vector: Floats) -> None:
    for a in range(size):
        rest = load(vector, (a,))
        for b in range(a):
            rest -= load(factor, (a, b)) * load(vector, (b,))
        store(vector, (a,), rest * load(factor, (a, a)))


@helper
def _solve(factor: Floats, size: int, vector: Floats) -> None:
    _solve_lower(factor, size, vector)
    for a in range(size - 1, -1, -1):
        rest = load(vector, (a,))
        for b in range(a + 1, size):
            rest -= load(factor, (b, a)) * load(vector, (b,))
        store(vector, (a,), rest * load(factor, (a, a)))


@kernel
def add_marginal_log_density(
    rows: Floats,
    means: Floats,
    precisions: Floats,
    half_log_determinants: Floats,
    order: Ints,
    scratch: Floats,
    out: Floats,
) -> None:
    """Add the log density of each row's known cells to out (K, n).

    `half_log_determinants` (G, WIDTH) are of the precisions. `order` (d,) and `scratch`
    (d + 2, d + 1, WIDTH) are scratch.
    """
    n_rows, n_columns = rows.shape
    offsets, pull, factor = scratch[0], scratch[1], scratch[2:]
    for group in range(len(means)):
        mean, precision = means[group], precisions[group]
        n_gaps, log_peak = zero(), fill(0.0)
        for row in range(n_rows):
            if not _has_gaps_of(rows, row, row - 1):
                n_gaps, lost = _factorise(rows, row, precision, order, factor)
                log_peak = load(half_log_determinants, (group,)) - lost
                log_peak -= 0.5 * LOG_TWO_PI * (n_columns - n_gaps)
            if n_gaps == n_columns:
                continue
            _centre(rows, row, mean, precision, order, n_gaps, offsets, pull)
            _solve_lower(factor, n_gaps, pull)
            cost = fill(0.0)
            for a in range(n_gaps):
                cost -= load(pull, (a,)) * load(pull, (a,)) * 0.5
            for a in range(n_gaps, n_columns):
                offset = load(offsets, (order[a],))
                total = load(precision, (order[a], order[a])) * offset * 0.5
                for b in range(n_gaps, a):
                    total += load(precision, (order[a], order[b])) * load(offsets, (order[b],))
                cost += total * offset
            store(pull, (0,), log_peak - at_most(cost, FARTHEST))
            for lane in range(min(WIDTH, len(out) - group * WIDTH)):
                out[group * WIDTH + lane, row] += pull[0, lane]


@helper
def _add_gap_covariance(
    factor: Floats, order: Ints, n_gaps: int, share: Lanes, vector: Floats, moments: Floats
) -> None:
    for a in range(n_gaps):
        for b in range(n_gaps):
            store(vector, (b,), fill(1.0 * (a == b)))
        _solve(factor, n_gaps, vector)
        for b in range(a + 1):
            accumulate(moments, (order[a], order[b]), load(vector, (b,)) * share)


@kernel
def add_expected_moments(
    rows: Floats,
    means: Floats,
    precisions: Floats,
    shares: Floats,
    order: Ints,
    scratch: Floats,
    moments: Floats,
) -> None:
    """Add the lower triangle of sum(share * E[v v^T]), v = (row - mean, 1), to moments.

    `moments` is (G, d + 1, d + 1, WIDTH); the scratch is as for `add_marginal_log_density`.
    """
    n_rows, n_columns = rows.shape
    offsets, pull, factor = scratch[0], scratch[1], scratch[2:]
    for group in range(len(means)):
        mean, precision, sums = means[group], precisions[group], moments[group]
        n_gaps, factored_row, run_share = zero(), zero() - 1, fill(0.0)
        for row in range(n_rows + 1):
            share = fill(0.0)
            if row < n_rows:
                store(pull, (0,), share)
                for lane in range(min(WIDTH, len(shares) - group * WIDTH)):
                    pull[0, lane] = shares[group * WIDTH + lane, row]
                share = load(pull, (0,))
                if all_of(share < _NEGLIGIBLE):
                    continue
            if row == n_rows or not _has_gaps_of(rows, row, factored_row):
                _add_gap_covariance(factor, order, n_gaps, run_share, pull, sums)
                if row == n_rows:
                    break
                n_gaps, _ = _factorise(rows, row, precision, order, factor)
                factored_row, run_share = row, fill(0.0)
            if n_gaps == n_columns:
                continue
            run_share += share
            _centre(rows, row, mean, precision, order, n_gaps, offsets, pull)
            _solve(factor, n_gaps, pull)
            for a in range(n_gaps):
                store(offsets, (order[a],), load(pull, (a,)))
            store(offsets, (n_columns,), fill(1.0))
            for i in range(n_columns + 1):
                weighted = load(offsets, (i,)) * share
                for j in range(i + 1):
                    accumulate(sums, (i, j), weighted * load(offsets, (j,)))
