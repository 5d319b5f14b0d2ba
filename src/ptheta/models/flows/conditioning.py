"""Gaps and conditions for a flow, which has no marginals: a guide proposes, and the flow weighs."""

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp, softmax

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.threads import row_slices
from ptheta.data.columns import UNSEEN, Levels, Numbers
from ptheta.data.conditions import Allowed
from ptheta.data.schema import Values, take_rows
from ptheta.distributions.binning import Binning
from ptheta.distributions.categorical import draw_from_tables
from ptheta.fitting.rejection import accepted
from ptheta.models.binned_conditional import conditional_of
from ptheta.models.conditional import Conditional
from ptheta.models.flows.density import Density
from ptheta.models.neural.guide import Guide, gaps_of

_DRAWS = 64
_DRAWS_BESIDE_A_GRID = 8
_GRID_BINS = 256
_PILOT_ROWS = 4096
# A condition that this share of free samples meets is filtered from them, which is exact.
_COMMON = 0.02
_CELLS_AT_ONCE = 2**21


class Conditioning:
    def __init__(self, density: Density, guide: Guide) -> None:
        self._density, self._guide, self._schema = density, guide, density.encoding.schema

    def _blocks(self, rows: Ints, copies: int) -> Iterator[Ints]:
        size = max(1, _CELLS_AT_ONCE // (copies * (len(self._schema.columns) + 16)))
        return (rows[at] for at in row_slices(len(rows), size) if len(rows))

    def _log_weights(self, values: Values) -> Floats:
        return self._density.log_probs(values).sum(axis=1) - self._guide.model._log_prob(values)

    def _weighted(
        self, values: Values, rows: Ints, rng: np.random.Generator
    ) -> Iterator[tuple[Ints, Values, Floats]]:
        """Some of the rows, their completions (rows, draws) for each column, and log weights."""
        for own in self._blocks(rows, _DRAWS):
            drawn = self._guide.completed(take_rows(values, own.repeat(_DRAWS)), rng)
            log_weights = self._log_weights(drawn).reshape(-1, _DRAWS)
            yield own, [column.reshape(-1, _DRAWS) for column in drawn], log_weights

    def log_prob(self, values: Values, rows: Ints) -> Floats:
        """Of the known cells of these rows, by importance sampling from a fixed seed."""
        parts = self._weighted(values, rows, np.random.default_rng(0))
        log_means = np.concatenate([logsumexp(own, 1) for *_, own in parts]) - np.log(_DRAWS)
        known = take_rows(values, rows)
        is_blank = np.all([np.isnan(own) for own in known], axis=0)
        return self._guide.model._log_prob(known) + np.where(is_blank, 0.0, log_means)

    def _last_blocks(self, known: Bools) -> tuple[Ints, Bools]:
        """For (columns, rows): each row's last block with a known cell, and whether that block and
        those before it are known in full.
        """
        first, lasts = self._density.column_blocks[..., None]
        last = np.where(known, lasts, -1).max(axis=0)
        return last, (known | (first > last) | (first < 0)).all(axis=0)

    def _refreshed(self, values: Values, last: Ints, rng: np.random.Generator) -> Values:
        """The flow itself draws what lies past a row's last given block, which needs no weights."""
        density = self._density
        rows = np.flatnonzero(last < density.latent_blocks.max(initial=-1))
        values = [own.astype(float) for own in values]
        if len(rows):
            latents = density.latents(take_rows(values, rows))
            is_free = density.latent_blocks > last[rows, None]
            drawn = density.values(np.where(is_free, rng.standard_normal(latents.shape), latents))
            for own, new, block in zip(values, drawn, density.column_blocks[1], strict=True):
                own[rows] = np.where(block > last[rows], new, own[rows])
        return values

    def draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        values = self._seen(values)
        last, is_settled = self._last_blocks(~gaps_of(self._schema, values))
        filled = [own.astype(float) for own in self._guide.completed(values, rng)]
        for rows, drawn, log_weights in self._weighted(values, np.flatnonzero(~is_settled), rng):
            every = np.arange(len(rows))
            chosen = draw_from_tables(softmax(log_weights, 1), every, rng)
            for own, new in zip(filled, drawn, strict=True):
                own[rows] = new[every, chosen]
        return self._refreshed(filled, last, rng)

    def draw_allowed(self, allowed: Allowed, n: int, rng: np.random.Generator) -> Values:
        def filtered(count: int) -> tuple[Values, Floats]:
            values, meets = self._density.draw(count, rng), np.ones(count, bool)
            for j, intervals in allowed.items():
                cells = values[j][:, None]
                meets &= ((cells >= intervals[:, 0]) & (cells <= intervals[:, 1])).any(axis=1)
            return values, np.where(meets, 0.0, -np.inf)

        unused = [filtered(_PILOT_ROWS)]
        if np.exp(unused[0][1]).mean() >= _COMMON:
            return accepted(
                lambda count: unused.pop() if unused else filtered(count), n, rng, _PILOT_ROWS
            )
        is_given = np.isin(np.arange(len(self._schema.columns)), list(allowed))
        last, is_settled = self._last_blocks(is_given[:, None])
        is_fixed = is_settled[0] and all(own.min() == own.max() for own in allowed.values())

        def guided(count: int) -> tuple[Values, Floats]:
            values = self._guide.model._draw_allowed(allowed, count, rng)
            return values, np.zeros(count) if is_fixed else self._log_weights(values)

        return self._refreshed(accepted(guided, n, rng, _PILOT_ROWS), last.repeat(n), rng)

    def _seen(self, values: Values) -> Values:
        """A level that was never seen says no more than a gap."""
        return [
            np.where(own == UNSEEN, np.nan, own) if isinstance(column, Levels) else own
            for column, own in zip(self._schema.columns, values, strict=True)
        ]

    def conditional(self, values: Values, j: int) -> Conditional:
        """The flow's density along a fine grid of the column, with any other gaps drawn."""
        binning = Binning.of(self._density.encoding.select([j]), _GRID_BINS)
        values, column = self._seen(values), self._schema.columns[j]
        if not binning.modelled:
            return conditional_of(binning, column, 0, np.ones((len(values[0]), 1)))
        grid, rng = binning.middles(0), np.random.default_rng(0)
        table = np.empty((len(values[0]), len(grid)))
        has_others = np.delete(gaps_of(self._schema, values), j, 0).any(axis=0)
        for mask, n_draws in (~has_others, 1), (has_others, _DRAWS_BESIDE_A_GRID):
            for rows in self._blocks(np.flatnonzero(mask), n_draws * len(grid)):
                known = take_rows(values, rows.repeat(n_draws))
                log_proposal: Floats = np.zeros(len(known[0]))
                if n_draws > 1:
                    known = self._guide.completed(known, rng)
                    known[j] = np.full(len(log_proposal), np.nan)
                    log_proposal = self._guide.model._log_prob(known)
                every = [own.repeat(len(grid)) for own in known]
                every[j] = np.tile(grid, len(log_proposal))
                logs = self._density.log_probs(every).sum(axis=1) - log_proposal.repeat(len(grid))
                table[rows] = logsumexp(logs.reshape(len(rows), n_draws, -1), 1)
        return conditional_of(binning, column, 0, softmax(table - binning.encode([grid])[1], 1))

    def guesses(self, values: Values, rows: Ints) -> Iterator[tuple[Ints, Values]]:
        """The weighted means or modes of completions, which serve all of a row's gaps at once."""
        parts = self._weighted(self._seen(values), rows, np.random.default_rng(0))
        for own, drawn, log_weights in parts:
            shares = softmax(log_weights, 1)
            yield (
                own,
                [
                    column.scale.nearest((shares * cells).sum(axis=1))
                    if isinstance(column, Numbers)
                    else _modes(cells, shares)
                    for column, cells in zip(self._schema.columns, drawn, strict=True)
                ],
            )


def _modes(cells: Array, shares: Floats) -> Array:
    votes = ((cells[:, :, None] == cells[:, None]) * shares[:, None]).sum(axis=2)
    return cells[np.arange(len(cells)), votes.argmax(axis=1)]
