"""Normal densities and moments with lanes along rows.

Both take `tiles`, the rows regrouped by `to_tiles`, and subtract each mean before they square, so
a tight cluster far from the origin loses nothing to cancellation.
"""

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lanes import WIDTH, Lanes, accumulate, at_most, fill, lane_sum, load, store, where

PANEL = 4
# Tiles that are worked on together, so that they stay in cache across the components.
SPAN = 16
# A squared distance is capped here, so that no finite row scores minus infinity.
FARTHEST = 1e300
# A row with less than this share in a component may be left out of its moments.
NEGLIGIBLE = 1e-14


@kernel
def to_tiles(rows: Floats, tiles: Floats) -> bool:
    """Copy rows (n, d) into tiles (n / WIDTH, d, WIDTH). Returns whether every cell is finite."""
    n_rows, n_columns = rows.shape
    check = fill(0.0)
    for tile in range(n_rows // WIDTH):
        for column in range(n_columns):
            for lane in range(WIDTH):
                tiles[tile, column, lane] = rows[tile * WIDTH + lane, column]
    for row in range(n_rows // WIDTH * WIDTH, n_rows):
        for column in range(n_columns):
            tiles[row // WIDTH, column, row % WIDTH] = rows[row, column]
    for tile in range(len(tiles)):
        for column in range(n_columns):
            check += load(tiles, (tile, column)) * 0.0
    return not np.isnan(lane_sum(check))


@helper
def panel_distance(tiles: Floats, tile: int, mean: Floats, factor: Floats, panel: int) -> Lanes:
    """What one panel of whitened columns adds to the squared distance."""
    y0 = y1 = y2 = y3 = fill(0.0)
    for j in range(min(PANEL * (panel + 1), tiles.shape[1])):
        x = load(tiles, (tile, j)) - mean[j]
        y0 += x * factor[panel, j, 0]
        y1 += x * factor[panel, j, 1]
        y2 += x * factor[panel, j, 2]
        y3 += x * factor[panel, j, 3]
    return (y0 * y0 + y1 * y1) + (y2 * y2 + y3 * y3)


@kernel
def add_full_log_density(
    tiles: Floats, means: Floats, panels: Floats, log_peaks: Floats, out: Floats
) -> None:
    """Add log N(row; component) to out (K, n).

    `panels` (K, d / PANEL, d, PANEL) holds the upper Cholesky factors of the precisions.
    """
    n_tiles, n_columns, _ = tiles.shape
    n_full = (n_columns + 1) // PANEL
    for first in range(0, n_tiles, SPAN):
        for k in range(len(means)):
            mean, factor, log_peak = means[k], panels[k], log_peaks[k]
            for tile in range(first, min(first + SPAN, n_tiles)):
                distance = fill(0.0)
                for panel in range(n_full):
                    distance += panel_distance(tiles, tile, mean, factor, panel)
                if n_full * PANEL < n_columns:
                    y0 = y1 = fill(0.0)
                    for j in range(n_columns):
                        x = load(tiles, (tile, j)) - mean[j]
                        y0 += x * factor[n_full, j, 0]
                        y1 += x * factor[n_full, j, 1]
                    distance += y0 * y0 + y1 * y1
                accumulate(out, (k, tile * WIDTH), log_peak - at_most(distance, FARTHEST) * 0.5)


@helper
def _add_two_by_two(
    weighted: Floats, centred: Floats, i: int, j: int, end: int, moments: Floats
) -> None:
    s00 = s01 = s10 = s11 = fill(0.0)
    for at in range(0, end, WIDTH):
        a0, a1 = load(weighted, (0, at)), load(weighted, (1, at))
        b0, b1 = load(centred, (j, at)), load(centred, (j + 1, at))
        s00, s01, s10, s11 = s00 + a0 * b0, s01 + a0 * b1, s10 + a1 * b0, s11 + a1 * b1
    _add_pair(moments, i, j, s00, s01)
    _add_pair(moments, i + 1, j, s10, s11)


@helper
def _add_four_by_two(
    weighted: Floats, centred: Floats, i: int, j: int, end: int, moments: Floats
) -> None:
    s00 = s01 = s10 = s11 = s20 = s21 = s30 = s31 = fill(0.0)
    for at in range(0, end, WIDTH):
        b0, b1 = load(centred, (j, at)), load(centred, (j + 1, at))
        a0, a1 = load(weighted, (0, at)), load(weighted, (1, at))
        s00, s01, s10, s11 = s00 + a0 * b0, s01 + a0 * b1, s10 + a1 * b0, s11 + a1 * b1
        a2, a3 = load(weighted, (2, at)), load(weighted, (3, at))
        s20, s21, s30, s31 = s20 + a2 * b0, s21 + a2 * b1, s30 + a3 * b0, s31 + a3 * b1
    _add_pair(moments, i, j, s00, s01)
    _add_pair(moments, i + 1, j, s10, s11)
    _add_pair(moments, i + 2, j, s20, s21)
    _add_pair(moments, i + 3, j, s30, s31)


@helper
def _add_pair(moments: Floats, i: int, j: int, first: Lanes, second: Lanes) -> None:
    moments[i, j] += lane_sum(first)
    moments[i, j + 1] += lane_sum(second)


@helper
def _add_products(work: Floats, n_columns: int, end: int, moments: Floats) -> None:
    """Add the moments of the first `end` rows held in `work`, laid out as in `add_full_moments`."""
    shares, weighted, centred = work[0], work[1:], work[1 + PANEL :]
    count = fill(0.0)
    for at in range(0, end, WIDTH):
        count += load(shares, (at,))
    moments[n_columns, n_columns] += lane_sum(count)
    i = 0
    while i < n_columns:
        # Sixteen sums need the thirty-two registers that come with the wider vectors.
        height = 4 if WIDTH == 16 and i + 2 < n_columns else 2
        for row in range(height):
            total = fill(0.0)
            for at in range(0, end, WIDTH):
                product = load(centred, (i + row, at)) * load(shares, (at,))
                store(weighted, (row, at), product)
                total += product
            if i + row < n_columns:
                moments[n_columns, i + row] += lane_sum(total)
        for j in range(0, i + height, 2):
            if height == 4:
                _add_four_by_two(weighted, centred, i, j, end, moments)
            else:
                _add_two_by_two(weighted, centred, i, j, end, moments)
        i += height


@helper
def _add_few_columns(tiles: Floats, mean: Floats, shares: Floats, moments: Floats) -> None:
    """With few columns it is quicker to centre each pair afresh than to store any offsets."""
    last = tiles.shape[1]
    for i in range(last):
        for j in range(max(i, last == 1)):
            count = sum_i = sum_j = s_ii = s_ij = s_jj = fill(0.0)
            for tile in range(len(tiles)):
                share = load(shares, (tile * WIDTH,))
                x, y = load(tiles, (tile, i)) - mean[i], load(tiles, (tile, j)) - mean[j]
                weighted_x, weighted_y = x * share, y * share
                count, sum_i, sum_j = count + share, sum_i + weighted_x, sum_j + weighted_y
                s_ii, s_ij, s_jj = (
                    s_ii + weighted_x * x,
                    s_ij + weighted_x * y,
                    s_jj + weighted_y * y,
                )
            moments[i, j] += lane_sum(s_ij)
            if j == 0 and i > 0:
                moments[i, i] += lane_sum(s_ii)
                moments[last, i] += lane_sum(sum_i)
            if i <= 1:
                moments[0, 0] += lane_sum(s_jj) * i
                moments[last, 0] += lane_sum(sum_j)
                moments[last, last] += lane_sum(count)


@helper
def _gather(rows: Floats, mean: Floats, shares: Floats, members: Ints, work: Floats) -> None:
    for member in range(len(members)):
        row = members[member]
        work[0, member] = shares[row]
        for j in range(rows.shape[1]):
            work[1 + PANEL + j, member] = rows[row, j] - mean[j]


@kernel
def add_full_moments(
    rows: Floats,
    tiles: Floats,
    means: Floats,
    shares: Floats,
    work: Floats,
    members: Ints,
    moments: Floats,
) -> None:
    """Add the lower triangle of sum(share * v v^T), v = (row - mean, 1), to moments.

    `moments` is (K, d + 1, d + 1). `members` (n + 1) and `work` are scratch. `work` is zeros of
    shape (1 + PANEL + d + 1, more than SPAN * WIDTH), and holds some rows at a time: their shares,
    a panel of their weighted offsets, and their offsets.
    """
    n_rows, n_columns = rows.shape
    # Rough cycles for a row: its products, and picking it out from among the others.
    product_cost = (n_columns * (n_columns + 6) / 2 + 4) / WIDTH
    gather_cost = 1.0 + n_columns
    for k in range(len(means)):
        if n_columns <= 3:
            _add_few_columns(tiles, means[k], shares[k], moments[k])
            continue
        tally = fill(0.0)
        for tile in range(len(tiles)):
            tally += where(load(shares, (k, tile * WIDTH)) > NEGLIGIBLE, 1.0, 0.0)
        is_sparse = lane_sum(tally) * (product_cost + gather_cost) < n_rows * (product_cost - 1)
        n_members = 0 if is_sparse else n_rows
        for row in range(n_rows * is_sparse):
            members[n_members] = row
            n_members += shares[k, row] > NEGLIGIBLE
        for first in range(0, n_members, SPAN * WIDTH):
            size = min(SPAN * WIDTH, n_members - first)
            if is_sparse:
                store(work, (0, (size - 1) // WIDTH * WIDTH), fill(0.0))
                _gather(rows, means[k], shares[k], members[first : first + size], work)
            for at in range(0, size * (not is_sparse), WIDTH):
                store(work, (0, at), load(shares, (k, first + at)))
                tile = (first + at) // WIDTH
                for j in range(n_columns):
                    store(work, (1 + PANEL + j, at), load(tiles, (tile, j)) - means[k, j])
            _add_products(work, n_columns, size, moments[k])


@kernel
def add_diagonal_log_density(
    tiles: Floats, means: Floats, precisions: Floats, log_peaks: Floats, out: Floats
) -> None:
    """Add the log density of the cells that are not NaN to out (K, n). Parameters are (K, d)."""
    n_tiles, n_columns, _ = tiles.shape
    for tile in range(n_tiles):
        for k in range(len(means)):
            cost = fill(0.0)
            for j in range(n_columns):
                x = load(tiles, (tile, j)) - means[k, j]
                cost += where(x == x, x * (x * (0.5 * precisions[k, j])) - log_peaks[k, j], 0.0)
            accumulate(out, (k, tile * WIDTH), 0.0 - at_most(cost, FARTHEST))


@kernel
def add_diagonal_moments(tiles: Floats, means: Floats, shares: Floats, moments: Floats) -> None:
    """Add the count, sum and sum of squares of cell - mean to moments (3, K, d), skipping NaN."""
    n_tiles, n_columns, _ = tiles.shape
    for first in range(0, n_tiles, 2 * SPAN):
        for j in range(n_columns):
            for k in range(len(means)):
                count = total = squares = fill(0.0)
                for tile in range(first, min(first + 2 * SPAN, n_tiles)):
                    x = load(tiles, (tile, j)) - means[k, j]
                    share = where(x == x, load(shares, (k, tile * WIDTH)), 0.0)
                    x = where(x == x, x, 0.0)
                    count += share
                    total += share * x
                    squares += share * x * x
                moments[0, k, j] += lane_sum(count)
                moments[1, k, j] += lane_sum(total)
                moments[2, k, j] += lane_sum(squares)


@kernel
def correlate(rows: Floats, factors: Floats, components: Ints) -> None:
    """Multiply each row in place by the lower triangular factor of its component."""
    for row in range(len(rows)):
        k = components[row]
        for i in range(rows.shape[1] - 1, -1, -1):
            total = 0.0
            for j in range(i + 1):
                total += factors[k, i, j] * rows[row, j]
            rows[row, i] = total
