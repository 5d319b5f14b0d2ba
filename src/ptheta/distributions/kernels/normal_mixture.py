"""The dense kernels chained over small blocks, which never leave the cache between them."""

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lanes import WIDTH, all_of, at_least, at_most, fill, load, store
from ptheta.distributions.kernels.normal_dense import (
    FARTHEST,
    add_full_log_density,
    add_full_moments,
    panel_distance,
    to_tiles,
)
from ptheta.distributions.kernels.posterior import normalise

# A term this many nats below another is lost in their sum.
LOST = 37.0


@helper
def _likely_log_density(
    tiles: Floats,
    means: Floats,
    panels: Floats,
    log_peaks: Floats,
    log_priors: Floats,
    work: Floats,
    out: Floats,
) -> None:
    """As `add_full_log_density`, but only an upper bound where a component's share is nothing.

    A distance only grows from panel to panel. So the components that lead after the first few are
    finished first, and each other one stops once it is out of reach in all the rows of a tile.
    `work` holds each row's best bound and best finished figure; then, for each component, the tiles
    that wait for the last turn.
    """
    n_panels = panels.shape[1]
    n_first = 1 + n_panels // 10
    for at in range(0, len(tiles) * WIDTH, WIDTH):
        store(work, (0, at), fill(-np.inf))
        store(work, (1, at), fill(-np.inf))
    for turn in range(3):
        for k in range(len(means)):
            mean, factor, prior = means[k], panels[k], log_priors[k]
            for tile in range(len(tiles)):
                at = tile * WIDTH
                bound = load(out, (k, at)) if turn else fill(log_peaks[k])
                if turn == 1:
                    work[2 + k, tile] = all_of(bound + prior < load(work, (0, at)))
                if turn and work[2 + k, tile] != turn - 1:
                    continue
                reach = load(work, (1, at)) - (LOST + prior)
                for panel in range(n_first if turn else 0, n_panels if turn else n_first):
                    if turn == 2 and all_of(bound < reach):
                        break
                    bound -= (
                        at_most(panel_distance(tiles, tile, mean, factor, panel), FARTHEST) * 0.5
                    )
                store(out, (k, at), bound)
                best = min(turn, 1)
                store(work, (best, at), at_least(bound + prior, load(work, (best, at))))


@kernel
def visit(
    rows: Floats,
    weights: Floats,
    means: Floats,
    panels: Floats,
    log_peaks: Floats,
    log_priors: Floats,
    tiles: Floats,
    shares: Floats,
    standings: Floats,
    work: Floats,
    members: Ints,
    log_totals: Floats,
    moments: Floats,
) -> float:
    """The E-step of a mixture of correlated normals; with empty `moments`, the rows' scores.

    Returns the log likelihood, or NaN at the first cell that is not finite. `standings` is
    empty, or scratch (2 + K, a block's rows) for leaving far components early.
    """
    likelihood = 0.0
    for first in range(0, len(rows), len(tiles) * WIDTH):
        last = min(first + len(tiles) * WIDTH, len(weights))
        block, used = rows[first:last], tiles[: (last - first) // WIDTH]
        if not to_tiles(block, used):
            return np.nan
        if len(standings):
            _likely_log_density(used, means, panels, log_peaks, log_priors, standings, shares)
        else:
            for k in range(len(shares)):
                for at in range(0, last - first, WIDTH):
                    store(shares, (k, at), fill(0.0))
            add_full_log_density(used, means, panels, log_peaks, shares)
        totals = log_totals[0 if len(moments) else first :]
        likelihood += normalise(shares, log_priors, weights[first:last], totals)
        if len(moments):
            add_full_moments(block, used, means, shares, work, members, moments)
    return likelihood
