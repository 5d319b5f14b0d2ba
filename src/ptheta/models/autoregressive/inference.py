"""Scores, conditionals and samples of a NADE's network, as functions of arrays of states."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.jit import kernel
from ptheta.fitting.torch_mode import torch_mode
from ptheta.models.autoregressive.network import Network
from ptheta.models.neural.blocks import map_blocks, map_random_blocks

_BLOCK_CELLS = 2**19
_ROWS_DRAWN_AT_ONCE = 2048


def _inside(network: Network, states: Ints) -> Tensor:
    return network.inside(torch.from_numpy(np.ascontiguousarray(states))).contiguous()


def log_probs(network: Network, states: Ints, orders: Sequence[Ints]) -> Floats:
    """(orders, rows)"""
    out, layout = np.empty((len(orders), len(states))), network.layout

    def score(rows: slice) -> None:
        block = _inside(network, states[rows])
        for at, order in enumerate(orders):
            out[at, rows] = -network.cell_losses(block, order).sum(0, dtype=torch.float64).numpy()

    if len(states):
        map_blocks(score, len(states), max(16, _BLOCK_CELLS // (len(layout.sizes) * layout.hidden)))
    return out


def log_mean_prob(scores: Floats) -> Floats:
    return np.logaddexp.reduce(scores, axis=0) - np.log(len(scores))


def _summed(network: Network, states: Tensor) -> Tensor:
    rows = network.table_rows(states).T.contiguous()
    return functional.embedding_bag(rows, network.final_table, mode="sum")


def given_the_rest(
    network: Network, states: Ints, wanted: Mapping[int, Ints]
) -> Iterator[tuple[int, Floats]]:
    """For some rows of some columns, the probabilities (rows, states) given all other known cells.

    One sum of embeddings serves all the columns of a row.
    """
    with torch_mode(inference=True):
        inside = _inside(network, states)
        contexts, known = _summed(network, inside), inside.numpy()
    for column, rows in wanted.items():
        place = network.place[column]
        with torch_mode(inference=True):
            predictor, own = network.predictors[place], known[place, rows]
            context = contexts.index_select(0, torch.from_numpy(rows))
            if (own >= 0).any():
                context -= network.final_table[
                    torch.from_numpy((predictor.start + own) * (own >= 0))
                ]
            sources = {source: known[source, rows] for source, _ in predictor.rules}
            chances = predictor.logits(context, sources).double().softmax(0)
        yield column, chances.numpy().T


def draw(
    network: Network,
    states: Ints,
    order: Sequence[int],
    rng: np.random.Generator,
    chances: Mapping[int, Floats] | None = None,
) -> tuple[Ints, Floats]:
    """Fill the gaps of the columns in `order`, one after another, each given all that is known.

    A column in `chances` is drawn with its states' probabilities multiplied by them. The log of
    what that product sums to is added to the row's weight, which is also returned.
    """
    drawn, log_weights = np.empty_like(states), np.zeros(len(states))

    def fill(rows: slice, rng: np.random.Generator) -> None:
        inside = _inside(network, states[rows])
        context, known, table = (
            _summed(network, inside),
            inside.numpy(),
            network.final_table.numpy(),
        )
        has_gaps, sums, by_column = known.min(axis=1) < 0, context.numpy(), dict(enumerate(known))
        for column in order:
            if not has_gaps[place := network.place[column]]:
                continue
            predictor = network.predictors[place]
            logits = predictor.logits(context, by_column)
            if chances and column in chances:
                logits = logits.log_softmax(0) + torch.from_numpy(chances[column]).log()[:, None]
                log_weights[rows] += logits.logsumexp(0).numpy()
            heights = logits.sub_(logits.amax(0)).exp_().float().numpy()
            _choose(heights, rng.random(len(sums)), table[predictor.start :], known[place], sums)
        drawn[rows] = known[network.place].T

    if len(states):
        map_random_blocks(fill, len(states), _ROWS_DRAWN_AT_ONCE, rng)
    return drawn, log_weights


@kernel
def _choose(heights: Array, shares: Floats, table: Array, states: Ints, contexts: Array) -> None:
    """Draw each gap from its column of `heights`, and add its embedding to the row's context."""
    for state in range(1, len(heights)):
        for row in range(len(states)):
            heights[state, row] += heights[state - 1, row]
    for row in range(len(states)):
        if states[row] < 0:
            # Within (0, total], so that a state of no probability is never the first to reach it.
            target, chosen = (1 - shares[row]) * heights[-1, row], 0
            for state in range(len(heights) - 1):
                chosen += heights[state, row] < target
            states[row] = chosen
            for unit in range(contexts.shape[1]):
                contexts[row, unit] += table[chosen, unit]
