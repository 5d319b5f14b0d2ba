"""The tables of AODE: a mixture, over parents, of P(y, parent) times each P(child | both)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.core.lane_math import aligned_zeros
from ptheta.core.lanes import WIDTH
from ptheta.core.records import stored
from ptheta.core.threads import map_items
from ptheta.distributions.bank import component_matrix
from ptheta.distributions.covariance import TINY_COUNT
from ptheta.models.classifiers import pair_kernels


def table_bytes(sizes: list[int], n_classes: int) -> int:
    """What fitting holds at once: the counts, the probabilities and their logarithms."""
    return 3 * 8 * n_classes * (sum(sizes) + 1) ** 2


def pair_counts(
    sizes: list[int], states: Ints, classes: Ints, weights: Floats, k: int, n_jobs: int | None
) -> Floats:
    """(K, S, S), in one triangle."""
    starts = np.cumsum([0, *sizes], dtype=np.intp)
    counts = np.zeros((k, starts[-1], starts[-1]))
    map_items(
        lambda j: pair_kernels.count_pairs(states, classes, weights, starts, j, counts),
        range(len(sizes)),
        n_jobs if states.size > 2**15 else 1,
    )
    return counts


@stored("pair_tables")
@dataclass(frozen=True, eq=False)
class PairTables:
    """The S states of all columns lie side by side, and the last parent is none: naive Bayes.

    `priors` (S + 1, K) is P(y, parent's state), `children` (S + 1, S, K) is P(state | y, parent's
    state), and `frequencies` (S,) is the weight of each state's rows.
    """

    sizes: Ints
    priors: Floats
    children: Floats
    frequencies: Floats

    @classmethod
    def fit(
        cls,
        sizes: list[int],
        counts: Floats,
        class_prior: Floats,
        is_empirical: bool,
        m: float,
    ) -> "PairTables":
        k, starts = len(class_prior), np.cumsum([0, *sizes], dtype=np.intp)
        n_states, m = starts[-1], m + TINY_COUNT**2
        singles = np.einsum("kss->sk", counts).copy()
        children = np.empty((n_states + 1, n_states, k))
        np.maximum(counts.transpose(1, 2, 0), counts.transpose(2, 1, 0), out=children[:-1])
        children[-1], priors = singles, np.tile(class_prior, (n_states + 1, 1))
        for start, size in zip(starts, sizes, strict=False):
            span = slice(start, start + size)
            own = children[:, span]
            own += m / size
            own /= own.sum(axis=1, keepdims=True)
            own[span] = np.eye(size)[:, :, None]
            joint = singles[span] + m / (size * k)
            priors[span] = (
                joint / joint.sum() if is_empirical else joint / joint.sum(0) * class_prior
            )
        return cls(np.array(sizes, np.intp), priors, children, singles.sum(axis=1))

    @property
    def n_parameters(self) -> int:
        k, free = self.priors.shape[1], self.sizes - 1
        return int((k * self.sizes * (free.sum() - free + 1) - 1).sum()) if len(free) else k - 1

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *self.sizes], dtype=np.intp)

    @cached_property
    def _logs(self) -> tuple[Floats, Floats]:
        logs = np.zeros(self.priors.size + WIDTH), np.zeros(self.children.size + WIDTH)
        with np.errstate(divide="ignore"):
            for flat, part in zip(logs, (self.priors, self.children), strict=True):
                np.log(part.ravel(), out=flat[:-WIDTH])
        return logs

    def _log_joint(self, states: Ints, may_parent: Bools | None, each: Floats) -> Floats:
        n_parents, k = self.priors.shape
        out = component_matrix(k, len(states))
        pair_kernels.log_joint(
            states,
            self._starts,
            np.ones(n_parents - 1, bool) if may_parent is None else may_parent,
            may_parent is None,
            *self._logs,
            np.empty((2, n_parents), np.intp),
            aligned_zeros(n_parents, WIDTH),
            out,
            each,
        )
        return out

    def votes(self, states: Ints, frequency_limit: float) -> Floats:
        """For prediction: the log of the sum over known parents that are frequent enough."""
        # Weights that are not whole numbers may leave a state that was seen with less than 1.
        least = frequency_limit if frequency_limit > 1 else min(frequency_limit, 1e-300)
        return self._log_joint(states, self.frequencies >= least, np.empty((0, 0, 0)))

    def log_joint(self, states: Ints) -> Floats:
        """(n, K): log P(the known cells, y), with every column a parent and gaps summed out."""
        sums = self._log_joint(states, None, np.empty((0, 0, 0)))
        return sums[:, : len(states)].T - np.log(max(len(self.sizes), 1))

    def log_terms(self, states: Ints) -> Floats:
        """(n, S + 1, K): the terms of `log_joint`, up to a constant."""
        each = np.full((len(states), *self.priors.shape), -np.inf)
        if len(states):
            self._log_joint(states, None, each)
        return each

    def log_chances(self, chances: list[Floats]) -> Floats:
        """(S + 1, K): the same for conditions, given the chance of each under each flat term."""
        is_parent = np.r_[np.ones(len(self.frequencies), bool), not len(self.sizes)]
        with np.errstate(divide="ignore"):
            terms = np.log(self.priors * is_parent[:, None])
            return terms + sum(np.log(own).reshape(terms.shape) for own in chances)

    def child(self, column: int) -> Floats:
        """(terms, states of the column), with the terms laid flat."""
        span = slice(*self._starts[column : column + 2])
        return self.children[:, span].transpose(0, 2, 1).reshape(self.priors.size, -1)
