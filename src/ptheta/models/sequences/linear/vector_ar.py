"""Autoregression of one series or many."""

from dataclasses import replace
from typing import Any

import numpy as np

from ptheta.core import settings
from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError, SettingError
from ptheta.core.settings import Seed
from ptheta.core.threads import row_slices
from ptheta.data.inference import ColumnTypes
from ptheta.data.schema import Schema, take_rows
from ptheta.data.sequences.sequences import steps_between
from ptheta.fitting.em import Run, run_em
from ptheta.models.contract import Abilities
from ptheta.models.sequences.lesson import Lesson
from ptheta.models.sequences.linear.base import Learning, LinearModel, Series
from ptheta.models.sequences.linear.em import Linear, executor_of, floored, regress
from ptheta.models.sequences.linear.system import Outset, System
from ptheta.models.sequences.steps import Steps

_CRITERIA = ("bic", "aic")
_MOST_STATES = 2000
_MOST_CHOSEN_STATES = 400
_STEPS_A_COEFFICIENT = 4
_BLOCK_CELLS = 2**18
_FIXED = frozenset({"observation", "observation_covariance", "initial_mean", "initial_covariance"})


class VectorAR(LinearModel):
    """x_t = intercept_ + the sum over lags i of coefficients_[i - 1] x_(t-i) + normal noise.

    It is fitted by least squares, or by EM if there are gaps. So that the first steps have a
    density too, the steps before a sequence are taken as normal, like the training windows.

    Args:
        order: the number of lags; "auto" takes the best by `criterion`, up to `max_order`.
        max_order: "auto" is 12 (steps / 100)^(1/4), or fewer if the steps cannot support that.
        criterion: "bic" or "aic".
        tol, max_iter: of EM.

    >>> model = VectorAR(1).fit([16.0, 8.0, 4.0, 2.0, 1.0])
    >>> model.forecast([16.0, 8.0], 2).mean().round(6).tolist()
    [4.0, 2.0]
    """

    abilities = Abilities(
        summary="each step of one series or many, linear in the steps before it",
        data="sequences",
        columns="real",
        likelihood="exact",
        conditions="exact",
        marginalises_gaps=True,
    )
    order_: int
    _forgetting = 1.0

    def __init__(
        self,
        order: int | str = "auto",
        *,
        max_order: int | str = "auto",
        criterion: str = "bic",
        tol: float = 1e-6,
        max_iter: int = 500,
        column_types: ColumnTypes = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.order = order
        self.max_order = max_order
        self.criterion = criterion
        self.tol = tol
        self.max_iter = max_iter
        self.column_types = column_types
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _learn(self, lesson: Lesson, y: Any, rng: np.random.Generator) -> tuple[Schema, Steps]:
        series, tol = Series.of(lesson), settings.check_amount("tol", self.tol)
        is_open, d = self.order == "auto", len(series.centre)
        most = self._most_order(series) if is_open else 0
        order = (
            self._best_order(series, most)
            if is_open
            else settings.check_count("order", self.order, least=0)
        )
        run = self._fit_order(series, order, tol)
        # Gaps leave few complete windows to show the longer lags, so those are tried by EM.
        while run.history and order < most:
            longer = self._fit_order(series, order + 1, tol)
            if 2 * (longer.log_likelihood - run.log_likelihood) <= self._price(
                d, series.steps.n_steps
            ):
                break
            run, order = longer, order + 1
        self._settle(run, series.steps, series.centre, series.scales)
        self.order_ = order
        self._record(run, series.log_jacobian(), tol)
        return series.schema, series.steps

    def _in_units(self, learning: Learning) -> System:
        """The state stays centred, which keeps a small series on a large offset precise."""
        system = learning.learner.system
        scales = np.tile(learning.scales, len(system.transition) // len(learning.scales))
        return replace(
            system,
            transition=system.transition * scales[:, None] / scales,
            transition_covariance=system.transition_covariance * np.outer(scales, scales),
            initial_mean=system.initial_mean * scales,
            initial_covariance=system.initial_covariance * np.outer(scales, scales),
            transition_offset=system.transition_offset * scales,
            observation_offset=learning.centre,
        )

    def _next_states(self, steps: Steps) -> Outset:
        """Last steps that have no gap are the state itself, whatever came before them."""
        system, n_lags = self.system_, max(self.order_, 1)
        if len(steps.bounds) > 1 and steps.lengths.min() >= n_lags:
            lasts = (steps.bounds[1:, None] - np.arange(1, n_lags + 1)).ravel()
            tails = self._readings(Steps(take_rows(steps.values, lasts), np.array([0, len(lasts)])))
            if not np.isnan(tails).any():
                states = (tails - system.observation_offset).reshape(-1, len(system.transition))
                means = states @ system.transition.T + system.transition_offset
                return Outset(means, system.transition_covariance[None], np.zeros(len(means), int))
        return super()._next_states(steps)

    def _fit_order(self, series: Series, order: int, tol: float) -> Run[Linear]:
        d, floor, steps = len(series.centre), series.floor / series.scales**2, series.steps
        if max(order, 1) * d > _MOST_STATES:
            raise SettingError(
                f"The order times the number of columns can be at most {_MOST_STATES:,}, not "
                f"{order:,} x {d:,}."
            )
        if (n_windows := _n_windows(steps, order)) <= order * d:
            raise DataError(
                f"Order {order} has {order * d + 1:,} coefficients for each column, and the "
                f"sequences have {n_windows:,} steps with so many before them. Use a lower order."
            )
        moments = _moments(series, order)
        coefficients, noise = regress(moments, d)
        system = _companion(coefficients, floored(noise, floor), moments, floor)
        start = Linear(system, _FIXED if order else _FIXED | {"transition"}, d, floor)
        if not np.isnan(series.readings).any():
            # The moments of the windows are those of EM's moves that its step looks at.
            m = len(system.transition)
            kept, moves = np.r_[:d, m : m + order * d, 2 * m], np.zeros((2 * m + 1,) * 2)
            moves[np.ix_(kept, kept)] = moments
            return Run(start, (), True, (np.zeros((m + 1, m + 1)), moves, 0.0))
        executor = executor_of(
            series.standardised(), steps.bounds, steps.step_weights(), self.n_jobs
        )
        return run_em(Run(start), executor, settings.check_count("max_iter", self.max_iter), tol)

    def _price(self, n_columns: int, n_steps: float) -> float:
        """Of one more lag, in twice the log likelihood of a step."""
        is_bic = settings.check_choice("criterion", self.criterion, _CRITERIA) == "bic"
        return n_columns**2 * (np.log(max(n_steps, 2)) if is_bic else 2.0) / n_steps

    def _most_order(self, series: Series) -> int:
        d, steps = len(series.centre), series.steps
        lengths = np.sort(steps.lengths)
        typical = int(lengths[lengths.cumsum().searchsorted(steps.n_steps / 2)])
        usual = min(
            int(12 * (steps.n_steps / 100) ** 0.25), max(_MOST_CHOSEN_STATES // d, 1), typical // 2
        )
        most = min(
            settings.check_count_or_auto("max_order", self.max_order) or usual,
            int(steps.lengths.max()),
            _MOST_STATES // d,
        )
        while most and _n_windows(steps, most) < _STEPS_A_COEFFICIENT * (most * d + 1):
            most -= 1
        return most

    def _best_order(self, series: Series, most: int) -> int:
        d = len(series.centre)
        while most > 1 and np.isnan(series.readings).any():
            enough = max(_STEPS_A_COEFFICIENT * (most * d + 1), _n_windows(series.steps, most) / 10)
            if len(_complete(series, most)) >= enough:
                break
            most -= 1
        moments, floor = _moments(series, most), series.floor / series.scales**2
        n = moments[-1, -1]
        price = self._price(d, n)
        # Each lag's residuals follow from the last's by one more block of a Cholesky factor.
        order = np.r_[len(moments) - 1, d : len(moments) - 1, :d]
        shuffled = moments[np.ix_(order, order)] / n
        below = np.linalg.cholesky(shuffled + 1e-11 * np.eye(len(order)))[-d:]
        residuals = (below[:, 1 + lags * d :] for lags in range(most + 1))
        merits = [
            np.linalg.slogdet(floored(own @ own.T, np.maximum(floor, 1e-8)))[1] + price * lags
            for lags, own in enumerate(residuals)
        ]
        return int(np.argmin(np.round(merits, 9)))

    @property
    def _width(self) -> int:
        self._require_fitted()
        return len(self.system_.observation)

    @property
    def coefficients_(self) -> Floats:
        """(order, columns, columns): the effect of each column, on the last axis, at each lag."""
        d = self._width
        return (
            self.system_.transition[:d, : self.order_ * d]
            .reshape(d, self.order_, d)
            .transpose(1, 0, 2)
        )

    @property
    def intercept_(self) -> Floats:
        d, centre = self._width, self.system_.observation_offset
        return self.system_.transition_offset[:d] + centre - self.coefficients_.sum(axis=0) @ centre

    @property
    def covariance_(self) -> Floats:
        """Of the noise, by maximum likelihood."""
        return self.system_.transition_covariance[: self._width, : self._width]

    @property
    def n_parameters_(self) -> int:
        d = self._width
        return self.order_ * d * d + d + d * (d + 1) // 2

    def _chosen_arguments(self) -> dict[str, Any]:
        return {"order": self.order_}


def _n_windows(steps: Steps, order: int) -> int:
    return int(np.maximum(steps.lengths - order, 0).sum())


def _windows(steps: Steps, order: int) -> Ints:
    """The steps that have `order` before them."""
    return steps_between(np.minimum(steps.bounds[:-1] + order, steps.bounds[1:]), steps.bounds[1:])


def _complete(series: Series, order: int) -> Ints:
    ends = _windows(series.steps, order)
    gaps = np.r_[0, np.isnan(series.readings).any(axis=1).cumsum()]
    return ends[gaps[ends + 1] == gaps[ends - order]]


def _moments(series: Series, order: int) -> Floats:
    """Of (x_t, x_(t-1), ..., 1), standardised: from complete windows, if there are enough."""
    ends, weights = _complete(series, order), series.steps.step_weights()
    n, d = series.readings.shape
    if len(ends) < 2 * ((order + 1) * d + 1):
        ends = _windows(series.steps, order)
    filled, shares = np.ones((d + 1, n)), np.zeros(n + 1)
    filled[:d], shares[ends] = series.interpolated().T, 1.0 if weights is None else weights[ends]
    products = _lagged_products(filled, shares, order)
    kept = np.append(np.arange(len(products)).reshape(-1, d + 1)[:, :d], d)
    return products[kept][:, kept]


def _lagged_products(series: Floats, shares: Floats, order: int) -> Floats:
    """The sum of v v^T, for v each step and the `order` before it, weighted by its share.

    Going back a step on both sides changes a sum only where the shares change. So past the first
    lag, the work grows with the runs of windows and not with the steps.
    """
    (d, n), weighted = series.shape, series * shares[:-1]
    sums = np.zeros((order + 1, d, order + 1, d))
    for lag in range(order + 1):
        sums[0, :, lag] = weighted[:, lag:] @ series[:, : n - lag].T
    sums[:, :, 0] = sums[0].transpose(1, 2, 0)
    changes = np.diff(shares)
    edges = np.flatnonzero(changes)
    for block in row_slices(len(edges), 1 + _BLOCK_CELLS // (order * d)) if order else ():
        rows = series.T[edges[block, None] - np.arange(order)].reshape(-1, order * d)
        sums[1:, :, 1:] += ((rows.T * changes[edges[block]]) @ rows).reshape(order, d, order, d)
    for lag in range(order):
        sums[lag + 1, :, 1:] += sums[lag, :, :-1]
    return sums.reshape((order + 1) * d, -1)


def _companion(coefficients: Floats, noise: Floats, moments: Floats, floor: Floats) -> System:
    """The system whose state is the last steps, and whose readings are exact."""
    d, n_lagged = len(noise), coefficients.shape[1] - 1
    m = max(n_lagged, d)
    transition, shocks, offset = np.eye(m, k=-d), np.zeros((m, m)), np.zeros(m)
    transition[:d, :n_lagged], shocks[:d, :d], offset[:d] = (
        coefficients[:, :-1],
        noise,
        coefficients[:, -1],
    )
    lagged = np.r_[len(moments) - 1 - m : len(moments)]
    mean, spread = regress(moments[np.ix_(lagged, lagged)], m)
    initial = transition @ floored(spread, np.tile(floor, m // d)) @ transition.T + shocks
    return System(
        transition,
        np.eye(d, m),
        shocks,
        np.zeros((d, d)),
        transition @ mean[:, 0] + offset,
        initial,
        offset,
        np.zeros(d),
    )
