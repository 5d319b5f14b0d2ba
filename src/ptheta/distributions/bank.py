"""What a bank of K distributions offers to the models that are built on it."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError, SettingError
from ptheta.core.lane_math import aligned_zeros
from ptheta.core.lanes import padded
from ptheta.core.settings import Seed, check_count, check_weights, generator

Statistics = tuple[Any, ...]

_MOST_PASSES = 500


def component_matrix(n_components: int, n_rows: int) -> Floats:
    """Zeros (K, n) with n padded to whole vectors, as the kernels read and write them."""
    return aligned_zeros(n_components, padded(n_rows))


def add_statistics(first: Statistics, second: Statistics) -> Statistics:
    return tuple(
        add_statistics(a, b) if isinstance(a, tuple) else a + b
        for a, b in zip(first, second, strict=True)
    )


def draw_indices(probabilities: Floats, rng: np.random.Generator) -> Ints:
    """One index for each row of unnormalised probabilities."""
    cumulative = np.cumsum(probabilities, axis=1)
    return (cumulative > rng.random((len(cumulative), 1)) * cumulative[:, -1:]).argmax(axis=1)


class Bank(ABC):
    """K distributions of one family over the same columns, held as arrays.

    Log probabilities and shares are matrices from `component_matrix`, with zero shares for the
    padding. A cell that is a gap is left out of both.
    """

    @property
    @abstractmethod
    def n_components(self) -> int: ...

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters of all K."""

    def prepare(self, rows: Any) -> Any:
        """The form of a block of rows that `add_log_prob` and `statistics` share."""
        return rows

    @abstractmethod
    def add_log_prob(self, prepared: Any, out: Floats) -> None: ...

    @abstractmethod
    def statistics(self, prepared: Any, shares: Floats) -> Statistics:
        """Sufficient statistics, with each row weighted by its share in each component."""

    def merge(self, first: Statistics, second: Statistics) -> Statistics:
        """The statistics of two blocks together. Both came from this very bank."""
        return add_statistics(first, second)

    @abstractmethod
    def updated(self, statistics: Statistics) -> Self:
        """The bank that the statistics make most probable."""

    def centred(self, statistics: Statistics) -> Statistics:
        """The statistics that gave this bank, as this bank itself would have taken them."""
        return statistics

    @abstractmethod
    def draw(self, components: Ints, rng: np.random.Generator) -> Any:
        """One row from each of the components listed."""


class Distribution(Bank):
    """A bank over a plain matrix, which users can also fit, score and sample alone."""

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """0 until there are parameters."""

    @abstractmethod
    def _start(self, values: Array) -> Self:
        """One rough distribution for these values, with the settings of this bank."""

    def _read(self, values: Array) -> tuple[Array, Floats | float]:
        """Users' values as rows, and a penalty for each row's values outside the family."""
        return as_numbers(values), 0.0

    def _write(self, rows: Array) -> Array:
        return rows

    def fit(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Become the one distribution that fits X, a vector or a matrix with NaN for gaps."""
        values = _as_matrix(X, n_columns=0)
        if not values.size:
            raise DataError("There are no values to fit.")
        weights = check_weights(sample_weight, len(values))
        if weights is not None:
            values, weights = values[weights > 0], weights[weights > 0]
        shares = component_matrix(1, len(values))
        shares[0, : len(values)] = 1.0 if weights is None else weights
        bank = self._start(values)
        rows, penalty = bank._read(values)
        if np.any(penalty):
            row = np.flatnonzero(penalty)[0]
            raise DataError(
                f"A {type(self).__name__} cannot produce {values[row]}, in row {row + 1}."
            )
        prepared, previous = bank.prepare(rows), -np.inf
        # Correlated columns with gaps need EM; all else settles at once.
        for _ in range(_MOST_PASSES):
            bank = bank.updated(bank.statistics(prepared, shares))
            log_prob = component_matrix(1, len(values))
            bank.add_log_prob(prepared, log_prob)
            current = float(np.average(log_prob[0, : len(values)], weights=weights))
            if abs(current - previous) < 1e-12:
                break
            previous = current
        self.__dict__ = bank.__dict__
        return self

    def score_samples(self, X: ArrayLike) -> Floats:
        """log p of each row: shape (n,) for one distribution, (n, K) for several."""
        self._require_parameters()
        values = _as_matrix(X, self.n_columns)
        if values.shape[1] != self.n_columns:
            raise DataError(
                f"X has {values.shape[1]} columns; this distribution has {self.n_columns}."
            )
        rows, penalty = self._read(values)
        out = component_matrix(self.n_components, len(rows))
        self.add_log_prob(self.prepare(rows), out)
        log_prob = out[:, : len(rows)] + penalty
        return log_prob[0] if self.n_components == 1 else log_prob.T

    def score(self, X: ArrayLike) -> float:
        return float(self.score_samples(X).mean())

    def sample(self, n: int = 1, random_state: Seed = None, component: int = 0) -> Array:
        """n rows from one component: shape (n,) for one column, (n, d) for several."""
        self._require_parameters()
        if check_count("component", component, least=0) >= self.n_components:
            raise SettingError(f"There are {self.n_components} components, numbered from 0.")
        components = np.full(check_count("n", n, least=0), component)
        rows = self._write(self.draw(components, generator(random_state)))
        return rows[:, 0] if self.n_columns == 1 else rows

    def _require_parameters(self) -> None:
        if not self.n_columns:
            raise NotFittedError(f"Give this {type(self).__name__} parameters, or call fit.")


def as_parameter(value: ArrayLike | None) -> Floats:
    """A (K, d) matrix. A number is one distribution, and a vector K of them over one column."""
    if value is None:
        return np.empty((1, 0))
    parameter = np.asarray(value, dtype=float)
    return np.ascontiguousarray(parameter.reshape(-1, 1) if parameter.ndim < 2 else parameter)


def as_numbers(values: Array) -> Floats:
    try:
        numbers = np.ascontiguousarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"This distribution takes numbers: {error}.") from error
    if np.isinf(numbers).any():
        row = np.isinf(numbers).any(axis=1).argmax()
        raise DataError(f"Row {row + 1} holds infinity. Use NaN for a value that is unknown.")
    return numbers


def _as_matrix(X: ArrayLike, n_columns: int) -> Array:
    # NumPy would turn the NaN in a list of labels into the text "nan".
    values = np.array(X, dtype=object) if isinstance(X, list) else np.asarray(X)
    if values.ndim > 2:
        raise DataError(f"X has {values.ndim} dimensions; give a vector or a matrix.")
    if values.ndim == 2:
        return values
    return values.reshape(1, -1) if n_columns > 1 else values.reshape(-1, 1)
