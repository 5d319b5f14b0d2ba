"""A distribution for each class in which the columns are independent, and how it is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import add
from typing import Any, Self

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.threads import map_reduce, row_slices
from ptheta.distributions.bank import Statistics, component_matrix
from ptheta.distributions.kernels.posterior import normalise
from ptheta.fitting.em import Executor, Expectation, Run, Threads, run_em
from ptheta.fitting.sizing import held_out_folds, mean_and_error
from ptheta.models.mixtures.density import padded_weights

_CHECKED_ROWS = 2000
_WEIGHT_STEP = 8
_LEAST_UNLABELLED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Naive(ABC):
    """Its `statistics` add up, scale by a number, and have the `weights` of the classes.

    `features` is a user's rows as this family holds them, and a block is some of those.
    """

    statistics: Any
    alpha: float

    @abstractmethod
    def block_size(self, features: Any) -> int: ...

    @abstractmethod
    def block(self, features: Any, rows: Array | slice) -> Any:
        """For training."""

    @abstractmethod
    def measure(self, block: Any, shares: Floats) -> Any:
        """The statistics of a block whose rows have these shares, a component matrix."""

    @abstractmethod
    def add_log_prob(self, block: Any, out: Floats) -> None: ...

    def log_likelihoods(self, features: Any, rows: slice) -> Floats:
        """For prediction: a component matrix, without the terms that no class changes."""
        out = component_matrix(self.n_classes, rows.stop - rows.start)
        self.add_log_prob(self.block(features, rows), out)
        return out

    def steadied(self) -> Any:
        """The statistics that EM builds on."""
        return self.statistics

    @property
    def n_classes(self) -> int:
        return len(self.statistics.weights)

    @property
    def log_shares(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.statistics.weights / self.statistics.weights.sum())

    def having(self, statistics: Any) -> Self:
        return replace(self, statistics=statistics)


@dataclass(frozen=True)
class Lesson:
    """Rows to learn from. A negative code is a row with no label."""

    features: Any
    codes: Ints
    weights: Floats | None
    n_jobs: int | None

    def _weights(self, rows: Array | slice) -> Floats | None:
        return None if self.weights is None else self.weights[rows]

    def _measure(self, model: Naive, rows: Array | slice) -> Any:
        codes, weights = self.codes[rows], self._weights(rows)
        shares = component_matrix(model.n_classes, len(codes))
        np.equal(codes, np.arange(len(shares))[:, None], out=shares[:, : len(codes)])
        if weights is not None:
            shares[:, : len(codes)] *= weights
        return model.measure(model.block(self.features, rows), shares)

    def supervised(self, model: Naive) -> Naive:
        """The model with the labelled rows added to those it has seen."""
        slices = row_slices(len(self.codes), model.block_size(self.features))
        found = map_reduce(lambda rows: self._measure(model, rows), add, slices, self.n_jobs)
        return model.having(model.statistics + found)

    def unlabelled(self, model: Naive) -> Threads:
        unlabelled = np.flatnonzero(self.codes < 0)
        slices = row_slices(len(unlabelled), model.block_size(self.features))
        chunks = [
            (model.block(self.features, rows), padded_weights(len(rows), self._weights(rows)))
            for rows in (unlabelled[at] for at in slices)
        ]
        return Threads(chunks, sum(weights.sum() for _, weights in chunks), self.n_jobs)

    def weights_to_try(self, model: Naive) -> Iterator[float]:
        """Ever smaller weights for the unlabelled rows, until together they hardly count."""
        weights = np.ones(len(self.codes)) if self.weights is None else self.weights
        share, weight = weights[self.codes < 0].sum() / model.statistics.weights.sum(), 1.0
        yield weight
        while (weight := weight / _WEIGHT_STEP) * share > _LEAST_UNLABELLED_SHARE:
            yield weight

    def is_worse(self, model: Naive, blank: Naive, rng: np.random.Generator) -> bool:
        """Whether it errs on labelled rows clearly more than one fitted to other labelled rows.

        Where the columns are far from independent, EM can move the classes to unrelated clusters.
        """
        rows = rng.permutation(np.flatnonzero(self.codes >= 0))[:_CHECKED_ROWS]
        if len(rows) < 2:
            return False
        gains = np.empty(len(rows))
        for training, held_out in held_out_folds(len(rows), rng, len(rows)):
            rival = blank.having(self._measure(blank, rows[training]))
            ours, theirs = (self._is_right(own, rows[held_out]) for own in (model, rival))
            gains[held_out] = ours - theirs
        gain, error = mean_and_error(gains, self._weights(rows))
        return gain < -error / 2

    def _is_right(self, model: Naive, rows: Ints) -> Floats:
        out = component_matrix(model.n_classes, len(rows))
        model.add_log_prob(model.block(self.features, rows), out)
        predicted = (out[:, : len(rows)] + model.log_shares[:, None]).argmax(axis=0)
        return (predicted == self.codes[rows]) * 1.0


def guess(model: Naive, weight: float, unlabelled: Executor, max_iter: int, tol: float) -> Run[Any]:
    """EM from a model that has seen the labelled rows (Nigam et al. 2000)."""
    return run_em(Run(Guessing(model, model.steadied(), weight)), unlabelled, max_iter, tol)


@dataclass(frozen=True)
class Guessing:
    """EM's parameters. The labelled rows' statistics stay, and the others count `weight` each."""

    model: Naive
    labelled: Any
    weight: float

    def expect(self, chunk: tuple[Any, Floats]) -> Expectation:
        block, weights = chunk
        shares = component_matrix(self.model.n_classes, len(weights))
        self.model.add_log_prob(block, shares)
        total = normalise(shares, self.model.log_shares, weights, np.empty(len(weights)))
        return Expectation(total, (self.model.measure(block, shares),))

    def merge(self, first: Statistics, second: Statistics) -> Statistics:
        return (first[0] + second[0],)

    def maximise(self, statistics: Statistics) -> Self:
        return replace(self, model=self.model.having(self.labelled + statistics[0] * self.weight))
