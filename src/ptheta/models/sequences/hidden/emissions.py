"""What the states emit: a bank with one component for each state, or a mixture of several."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.records import stored
from ptheta.data.columns import is_learned
from ptheta.data.encoding import Encoding, Points
from ptheta.data.schema import Values
from ptheta.distributions.bank import Statistics, component_matrix
from ptheta.distributions.categorical import draw_from_tables
from ptheta.distributions.kernels.posterior import normalise
from ptheta.distributions.product import Product
from ptheta.models.conditional import Conditional
from ptheta.models.mixtures.predictive import marginal_of


def points_of(encoding: Encoding, values: Values) -> tuple[Points, Floats | float]:
    """Steps as a bank takes them, and what to add to their log probability. No number is warped."""
    n_steps, others = len(values[0]), [j for j in range(len(values)) if j not in encoding.warps]
    numbers = np.empty((n_steps, len(encoding.warps)))
    for slot, j in enumerate(encoding.warps):
        numbers[:, slot] = values[j]
    if not others:
        return Points.of_numbers(numbers), 0.0
    cells = encoding.select(others).cells([values[j] for j in others])
    return Points(cells.levels, numbers, cells.counts), cells.offset


@stored("emissions")
@dataclass(frozen=True, eq=False)
class Emissions:
    """`weights` is (states, components of each), and the bank holds them all, state by state."""

    weights: Floats
    bank: Product

    @property
    def n_parameters(self) -> int:
        return self.weights.size - len(self.weights) + self.bank.n_parameters

    def n_symbols(self, n_steps: int) -> int:
        """How many, if the steps are symbols that repeat enough to be scored once each; or 0."""
        bank = self.bank
        is_symbols = (
            bank.levels and bank.levels.n_columns == 1 and not (bank.numbers or bank.counts)
        )
        size = int(bank.levels.sizes[0]) if bank.levels and is_symbols else 0
        return size * (2 * size < n_steps)

    @cached_property
    def _log_weights(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.weights)

    def log_prob(self, prepared: Any, n_steps: int) -> tuple[Floats, Floats | None]:
        """log p(step | state), and each component's share of its state: component matrices."""
        k, m = self.weights.shape
        shares = component_matrix(k * m, n_steps)
        self.bank.add_log_prob(prepared, shares)
        if m == 1:
            return shares, None
        emitted, ones = component_matrix(k, n_steps), np.ones(shares.shape[1])
        for state in range(k):
            normalise(
                shares[state * m : (state + 1) * m], self._log_weights[state], ones, emitted[state]
            )
        return emitted, shares

    @cached_property
    def by_symbol(self) -> Floats:
        """log p(step | state) for a gap, an unseen symbol, and then each symbol. Never written."""
        assert self.bank.levels
        codes = np.maximum(np.arange(-2, self.bank.levels.sizes[0]), -1)[:, None]
        points = Points(codes, codes[:, :0], codes[:, :0])
        return self.log_prob(self.bank.prepare(points), len(codes))[0]

    def component_shares(self, smoothed: Floats, within: Floats | None) -> Floats:
        """From the states' shares, and what `log_prob` gave, which is overwritten."""
        if within is None:
            return smoothed
        within.reshape(*self.weights.shape, -1)[...] *= smoothed[:, None]
        return within

    def statistics(self, prepared: Any, shares: Floats) -> Statistics:
        totals = shares.sum(axis=1) if self.weights.shape[1] > 1 else np.ones(len(shares))
        return totals, self.bank.statistics(prepared, shares)

    def updated(self, statistics: Statistics) -> "Emissions":
        bank = self.bank.updated(statistics[1])
        if self.weights.shape[1] == 1:
            return Emissions(self.weights, bank)
        totals = statistics[0].reshape(self.weights.shape) + 1e-10 * self.weights
        return Emissions(totals / totals.sum(axis=1, keepdims=True), bank)

    def widened(self, factor: float) -> "Emissions":
        """With every covariance multiplied."""
        if factor == 1 or not (numbers := self.bank.numbers):
            return self
        wider = replace(numbers, covariances=numbers.covariances * factor)
        return Emissions(self.weights, replace(self.bank, numbers=wider))

    def given_states(self, encoding: Encoding, states: Floats) -> dict[int, Conditional]:
        """Each learned column's distribution, for each row of probabilities of the states."""
        shares = (states[..., None] * self.weights).reshape(-1, self.weights.size)
        learned = [j for j, column in enumerate(encoding.schema.columns) if is_learned(column)]
        return {j: marginal_of(encoding, self.bank, j, shares) for j in learned}

    def draw_components(self, states: Ints, rng: np.random.Generator) -> Ints:
        m = self.weights.shape[1]
        return states if m == 1 else states * m + draw_from_tables(self.weights, states, rng)
