"""A neural autoregressive distribution estimator for tables, trained in any order."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.threads import row_slices
from ptheta.data.conditions import Allowed
from ptheta.data.scale import GAP
from ptheta.data.schema import Schema, Values, take_rows
from ptheta.distributions.binning import Binning
from ptheta.fitting.rejection import accepted
from ptheta.models.autoregressive.layout import Habits, Layout, find_rules
from ptheta.models.binned_conditional import conditional_of
from ptheta.models.conditional import Conditional
from ptheta.models.contract import Abilities
from ptheta.models.neural.gradient import Usual, Weights
from ptheta.models.neural.guessing import Guessing
from ptheta.models.neural.limits import check_up_to_or_auto
from ptheta.models.neural.packing import log_frequencies

_WIDE = 32
_ORDERS_TRIED = 16
# Nats a row that more orders must gain, since each adds the cost of a whole pass to scoring.
_GAIN_OF_ORDERS = 0.1
_ENCODED_AT_ONCE = 2**15
_MOST_BINS = 10_000
_MOST_ORDERS = 1000


@dataclass(kw_only=True, eq=False, repr=False)
class NADE(Guessing):
    """p(x) as a product of each column given those before it, all predicted by one network.

    The likelihood is the mean over the stored orders, and is exact for complete rows. With gaps,
    the known cells are predicted from each other; that approximates their marginal.

    Args:
        hidden: the width of the shared layer.
        n_bins: the most bins for a numeric column, besides its heaps.
        n_orders: the orders to store. "auto" keeps 16 where they beat one on validation rows.

    The other arguments are those of `GradientModel`.
    """

    abilities = Abilities(
        summary="a network that predicts each column from the others; the best synthetic rows",
        data="table",
        columns="any",
        likelihood="exact",
        conditions="approximate",
        marginalises_gaps=False,
        neural=True,
        images=("impute",),
    )

    _guessed_at_once = 2**14

    hidden: int | str = "auto"
    n_bins: int | str = "auto"
    n_orders: int | str = "auto"

    @staticmethod
    def _build(layout: Layout, rng: np.random.Generator) -> Any:
        from ptheta.models.autoregressive.network import Network

        return Network(layout, Habits(), rng)

    def _learn_values(
        self, schema: Schema, values: Values, weights: Floats | None, rng: np.random.Generator
    ) -> None:
        from ptheta.models.autoregressive.network import Network

        n_orders = check_up_to_or_auto("n_orders", self.n_orders, _MOST_ORDERS)
        n_bins = check_up_to_or_auto("n_bins", self.n_bins, _MOST_BINS)
        n_rows = len(values[0])
        binning = Binning.fit(
            schema, values, weights, n_bins or int(np.clip(1.6 * n_rows ** (1 / 3), 6, 128))
        )
        states = np.concatenate(
            [
                binning.encode(take_rows(values, rows))[0]
                for rows in row_slices(n_rows, _ENCODED_AT_ONCE)
            ]
        )
        layout = self._layout(binning, states, weights)
        habits = _habits(layout, n_rows)
        network = Network(layout, habits, rng) if binning.modelled else None
        history, held_out = self._train_rows(
            network,
            states,
            lambda own: binning.encode(own)[0],
            weights,
            _usual(layout, n_rows),
            rng,
        )
        fitted = Weights.of(layout, network)
        orders: Ints = np.empty((1, 0), np.intp)
        if binning.modelled:
            orders = _choose_orders(fitted.network(self._build), held_out, n_orders)
        self.binning_, self.weights_, self.orders_, self.history_ = binning, fitted, orders, history

    def _layout(self, binning: Binning, states: Ints, weights: Floats | None) -> Layout:
        n_rows, n_columns = states.shape
        is_wide = n_columns > _WIDE
        hidden = 192 if is_wide else 32 * int(np.clip(round(3 * (n_rows / 30_000) ** 0.25), 2, 8))
        hidden = settings.check_count_or_auto("hidden", self.hidden) or hidden
        locations = [binning.locations(j) for j in binning.modelled]
        frequencies, rules = (
            log_frequencies(states, binning.sizes, weights),
            find_rules(states, binning.sizes),
        )
        # A layer of its own for each column of a wide table would have more weights than data.
        return Layout(frequencies, locations, rules, hidden, 0 if is_wide else -(-hidden // 2))

    def _log_prob(self, values: Values) -> Floats:
        from ptheta.models.autoregressive import inference

        def score(rows: slice) -> Floats:
            states, offset = self.binning_.encode(take_rows(values, rows))
            if not states.size:
                return offset
            return offset + inference.log_mean_prob(
                inference.log_probs(self._network_for(len(values[0])), states, list(self.orders_))
            )

        return np.concatenate(
            [score(rows) for rows in row_slices(len(values[0]), _ENCODED_AT_ONCE)]
        )

    def _drawn(self, states: Ints, rng: np.random.Generator) -> Ints:
        """Each row takes one of the stored orders for its gaps."""
        from ptheta.models.autoregressive import inference

        choices = rng.integers(len(self.orders_), size=len(states))
        for at, order in enumerate(self.orders_ if states.size else ()):
            states[choices == at] = inference.draw(
                self._network(), states[choices == at], order.tolist(), rng
            )[0]
        return states

    def _blank(self, n: int) -> Ints:
        return np.full((n, len(self.binning_.modelled)), GAP, np.int16)

    def _draw(self, n: int, rng: np.random.Generator) -> Values:
        return self.binning_.decode(self._drawn(self._blank(n), rng), rng)

    def _draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        return self.binning_.decode(self._drawn(self.binning_.encode(values)[0], rng), rng)

    def _draw_allowed(self, allowed: Allowed, n: int, rng: np.random.Generator) -> Values:
        from ptheta.models.autoregressive import inference

        binning, layout = self.binning_, self.weights_.layout
        within = {
            j: binning.restriction(j, intervals)
            for j, intervals in allowed.items()
            if j in binning.modelled
        }
        chances = {
            binning.modelled.index(j): restriction.chances for j, restriction in within.items()
        }
        # The narrowest conditions go first, so that the weights of the rest vary least.
        order = sorted(
            chances,
            key=lambda at: (
                np.count_nonzero(chances[at]),
                np.exp(layout.log_frequencies[at]) @ chances[at],
            ),
        )

        def propose(count: int) -> tuple[list[Array], Floats]:
            states, log_weights = inference.draw(
                self._network(), self._blank(count), order, rng, chances
            )
            return [states], log_weights

        states = accepted(propose, n, rng)[0] if order else self._blank(n)
        return binning.decode(self._drawn(states, rng), rng, within)

    def _given_the_rest(
        self, states: Ints, wanted: Mapping[int, Ints]
    ) -> Iterator[tuple[int, Floats]]:
        """The probabilities of states, in some rows of some of the modelled columns."""
        from ptheta.models.autoregressive import inference

        return inference.given_the_rest(self._network(), states, wanted) if wanted else iter(())

    def _conditionals(
        self, values: Values, wanted: Mapping[int, Ints]
    ) -> Iterator[tuple[int, Conditional]]:
        binning, columns = self.binning_, self.schema_.columns
        for j in wanted.keys() - set(binning.modelled):
            yield j, conditional_of(binning, columns[j], j, np.ones((len(wanted[j]), 1)))
        inside = {at: wanted[j] for at, j in enumerate(binning.modelled) if j in wanted}
        for at, probabilities in self._given_the_rest(binning.encode(values)[0], inside):
            j = binning.modelled[at]
            yield j, conditional_of(binning, columns[j], j, probabilities)

    def _log_cells_given_the_rest(self, values: Values) -> Floats:
        binning, states = self.binning_, self.binning_.encode(values)[0]
        result = np.empty((len(states), len(values)))
        for j, own in enumerate(values):
            result[:, j] = binning.marginal(j).encode([own])[1]
        known = {at: np.flatnonzero(own != GAP) for at, own in enumerate(states.T)}
        for at, table in self._given_the_rest(states, known):
            chances = table[np.arange(len(table)), states[known[at], at]]
            result[known[at], binning.modelled[at]] += np.log(np.maximum(chances, 1e-300))
        return result


def _usual(layout: Layout, n_rows: int) -> Usual:
    row_work = max(1, len(layout.sizes)) * layout.hidden
    batch_size = int(np.clip(min(1.5 * math.sqrt(n_rows), 2**20 / row_work), 32, 512)) // 32 * 32
    steps = min(max(7 * math.sqrt(n_rows), 1200), 2 * n_rows + 50) * (1 if layout.head else 1.6)
    return Usual(
        steps=int(min(steps, 10_000)),
        batch_size=batch_size,
        learning_rate=0.007 * min(1.0, 128 / max(len(layout.sizes), 1)),
        epochs_remembered=15,
        row_work=40 * row_work,
    )


def _habits(layout: Layout, n_rows: int) -> Habits:
    """A wide table has more orders than can be learned well, and more weights for each row."""
    main_order_share, dropout = (1 / 3, 0.0) if layout.head else (2 / 3, 0.1)
    return Habits(main_order_share, dropout, sparsity=0.3 / n_rows)


def _choose_orders(network: Any, held_out: Ints, n_orders: int | None) -> Ints:
    from ptheta.models.autoregressive import inference

    main, rng = network.layout.main_order, np.random.default_rng(0)
    orders = np.array(
        [main, *(rng.permutation(main) for _ in range((n_orders or _ORDERS_TRIED) - 1))]
    )
    if n_orders or not len(held_out):
        return orders[: n_orders or 1]
    scores = inference.log_probs(network, held_out[:500], list(orders))
    return (
        orders
        if (inference.log_mean_prob(scores) - scores[0]).mean() > _GAIN_OF_ORDERS
        else orders[:1]
    )
