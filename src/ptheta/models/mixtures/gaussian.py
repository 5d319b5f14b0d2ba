"""Gaussian mixtures of real columns, with scikit-learn's arguments and attributes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats
from ptheta.core.atomic import PathLike
from ptheta.core.errors import ConditionError, DataError, SettingError
from ptheta.core.progress import task
from ptheta.core.settings import Seed
from ptheta.core.threads import map_items, row_slices
from ptheta.data.columns import Numbers
from ptheta.data.encoding import Encoding, Points
from ptheta.data.gaps import Gaps, fit_gaps
from ptheta.data.inference import ColumnTypes, real_schema
from ptheta.data.scale import Scale
from ptheta.data.schema import Schema, Values
from ptheta.data.storage import Name, Storage
from ptheta.data.table import Table
from ptheta.data.warp import Warp
from ptheta.distributions.covariance import COVARIANCE_TYPES, CovariancePrior, variance_floor
from ptheta.distributions.normal import Normal
from ptheta.distributions.product import Product
from ptheta.fitting.em import Run
from ptheta.fitting.spread import Spread
from ptheta.fitting.stepwise import remembered
from ptheta.models.contract import Abilities, or_images
from ptheta.models.mixtures.base import Clustering, Result, check_size
from ptheta.models.mixtures.density import MixtureDensity, rows_per_chunk
from ptheta.models.mixtures.gaussian_starts import best_by_bic, given_start
from ptheta.models.mixtures.in_parts import spread_of
from ptheta.models.mixtures.real_matrix import describe_columns, real_matrix
from ptheta.models.mixtures.search import Search
from ptheta.models.mixtures.starts import METHODS
from ptheta.models.mixtures.training import Family, Training

_IDENTITY = Warp()
_DEFAULT_STARTS = 2
_NOISE_SHARE = 0.0003


class GaussianMixture(Clustering):
    """p(x) = sum over k of weights_[k] N(x; means_[k], covariances_[k]).

    Every column is any real number, and may have gaps. For levels, integers, dates, bounds and
    heaps, use `Mixture`. The arguments are scikit-learn's, with these defaults:

    - `n_components="auto"` chooses the size by BIC.
    - `reg_covar="auto"` guards against collapse in a way that ignores the columns' units. A number
      is added to every variance, as in scikit-learn.
    - `n_init="auto"` races several starts; one, if `tol` is 0.
    - `tol` and `max_iter` of "auto" are 1e-4 and 1000; or scikit-learn's 1e-3 and 100 from a start
      that was given. `tol` grows where the parameters near the rows in number.
      `tol=0` runs all of `max_iter`.

    `checkpoint` is a file to keep the state of EM in, and to resume from if it is there.

    >>> rows = [[0.0], [1.0], [float("nan")], [10.0], [11.0]]
    >>> sorted(GaussianMixture(2, random_state=0).fit(rows).means_.round(6).ravel().tolist())
    [0.5, 10.5]
    """

    abilities = Abilities(
        summary="clusters of real columns, with scikit-learn's interface",
        data="table",
        columns="real",
        likelihood="exact",
        conditions="near exact",
        marginalises_gaps=True,
        clusters=True,
        images=("impute",),
    )
    _unsaved_arguments = ("weights_init", "means_init", "precisions_init")

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int | str = "auto",
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        column_types: ColumnTypes = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.column_types = column_types
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint

    @classmethod
    def from_parameters(
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
        columns: Sequence[Name] | None = None,
    ) -> Self:
        """A model made by hand, from arrays shaped like the fitted attributes.

        With names for the `columns`, its samples are pandas frames.
        """
        shares = settings.check_probabilities("weights", weights)
        normal = Normal(means, covariances, covariance_type).check()
        names = range(normal.n_columns) if columns is None else columns
        if shares.shape != (normal.n_components,) or len(set(names)) != normal.n_columns:
            raise SettingError(
                f"Means of shape {normal.means.shape} need {normal.n_components} weights, and "
                f"{normal.n_columns} different column names if there are any."
            )
        numbers = tuple(Numbers(name, "real", Storage(), Scale()) for name in names)
        schema = Schema(numbers, "numpy" if columns is None else "pandas")
        model = cls(normal.n_components, covariance_type=covariance_type)
        density = MixtureDensity(shares, Product(None, normal, None))
        model._adopt(_encoding(schema, density), density, Gaps({}, {}))
        model.constants_ = {}
        return model

    def _learn(self, table: Table, weights: Floats | None, rng: np.random.Generator) -> None:
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        size = settings.check_count_or_auto("n_components", self.n_components)
        check_size(size, table.n_rows)
        search = self._search(is_warm or self.means_init is not None)
        schema = self.schema_ if is_warm else real_schema(table, self.column_types)
        matrix = real_matrix(schema, table, type(self).__name__)
        names = [column.name for column in schema.columns if isinstance(column, Numbers)]
        summary = describe_columns(matrix, weights, names)
        training = Training(
            Points.of_numbers(matrix),
            weights,
            self._family(matrix, summary.means, summary.variances),
            self.n_jobs,
        )
        whole, every = table.whole, cast(Training | Spread, training)
        journal = self._journal([matrix, weights], whole.n_rows if whole else 0)
        start = journal.run or (
            self._warm_start(training) if is_warm else self._start(training, size, search, rng)
        )
        if whole:
            is_given = journal.run or is_warm or self.means_init is not None
            start = start if is_given else search.settled(training, start)
            every = spread_of(whole, partial(_part, schema, training.family, self.n_jobs))[0]
        with task("Fitting", None if search.tol else search.max_iter) as advance:
            run = search.finish(every, start, advance, journal.keeper())
        gaps = Gaps({}, {})
        if summary.has_gaps or len(names) < len(schema.names):
            gaps = fit_gaps(
                schema, schema.read(table, schema.locate(table, type(self).__name__)), weights
            )
        assert run.parameters.bank.numbers
        _ = run.parameters.bank.numbers.whiteners  # Raises now if the last step collapsed.
        self._adopt(_encoding(schema, run.parameters), run.parameters, gaps)
        self.constants_, self.memory_ = summary.constants, remembered(run, every.total_weight)
        self._record(run, search.tol)
        self._print_history()

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, by one step of EM. The first batch is a `fit`."""
        values = self._values(X) if self.__sklearn_is_fitted__() else None
        super().partial_fit(X, y, sample_weight)
        for name, own in zip(self.schema_.names, values or (), strict=False):
            if (np.abs(own - self.constants_.get(name, np.nan)) > 0).any():
                self.constants_ = {
                    key: value for key, value in self.constants_.items() if key != name
                }
        return self

    def _search(self, is_start_given: bool) -> Search:
        tol = 1e-3 if is_start_given else 1e-4
        max_iter = 100 if is_start_given else 1000
        if self.tol != "auto":
            tol = settings.check_amount("tol", self.tol)
        if self.max_iter != "auto":
            max_iter = settings.check_count("max_iter", self.max_iter, least=0)
        n_starts = settings.check_count_or_auto("n_init", self.n_init) or (
            _DEFAULT_STARTS if tol else 1
        )
        return Search(
            max_iter,
            tol,
            n_starts,
            settings.check_choice("init_params", self.init_params, METHODS),
            noise_share=_NOISE_SHARE * (self.tol == "auto" and not is_start_given),
            n_moves=8 * (self.n_init == "auto" and tol > 0),
        )

    def _family(self, matrix: Array, means: Floats, variances: Floats) -> Family:
        settings.check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        floor = variance_floor(matrix, variances)
        ridge = (
            None if self.reg_covar == "auto" else settings.check_amount("reg_covar", self.reg_covar)
        )
        return Family(
            means,
            np.maximum(variances, floor),
            self.covariance_type,
            CovariancePrior(ridge, floor=floor),
        )

    def _warm_start(self, training: Training) -> Run[MixtureDensity]:
        self._check_warm_start(self.n_components, self.covariance_type)
        normal = replace(self._normal, prior=training.family.prior)
        return Run(MixtureDensity(self.weights_, Product(None, normal, None)))

    def _start(
        self, training: Training, size: int | None, search: Search, rng: np.random.Generator
    ) -> Run[MixtureDensity]:
        given = [
            part
            for part in (self.weights_init, self.means_init, self.precisions_init)
            if part is not None
        ]
        if not given:
            return (
                search.best_start(training, size, rng)
                if size
                else best_by_bic(training, search, rng)
            )
        return given_start(
            training,
            size or len(np.atleast_1d(given[0])),
            search,
            rng,
            self.weights_init,
            self.means_init,
            self.precisions_init,
        )

    def _print_history(self) -> None:
        if self.verbose:
            every = settings.check_count("verbose_interval", self.verbose_interval)
            for step in range(every, self.n_iter_ + 1, every):
                print(f"Iteration {step}: mean log likelihood {self.lower_bounds_[step - 1]:.6f}")
            print(
                f"{'Converged' if self.converged_ else 'Stopped'} after {self.n_iter_} iterations."
            )

    def _map_points(self, X: Any, work: Callable[[Points], tuple[Result, Floats]]) -> list[Result]:
        """Skips the encoding, which changes nothing here. `work` also returns log probabilities."""
        self._require_fitted()
        table = Table.of(X)
        matrix = real_matrix(self.schema_, table, type(self).__name__)

        def checked(rows: slice) -> Result:
            result, log_prob = work(Points.of_numbers(matrix[rows]))
            if not log_prob.min(initial=0.0) > -1e290:
                self._values(table)  # Names the cell, if it is infinite rather than only far out.
            return result

        size = rows_per_chunk(
            len(matrix), len(self.density_.weights), matrix.shape[1], is_plain=False
        )
        return map_items(checked, row_slices(len(matrix), size), self.n_jobs)

    def _map_posterior(self, X: Any, use: Callable[[Floats, Floats], Result]) -> list[Result]:
        def work(points: Points) -> tuple[Result, Floats]:
            shares, log_prob = self.density_.posterior_of(points)
            return use(shares, log_prob), log_prob

        return self._map_points(X, work)

    @or_images
    def score_samples(self, X: Any) -> Floats:
        """The log density of each row. Gaps are left out."""

        def work(points: Points) -> tuple[Floats, Floats]:
            log_prob = self.density_.log_prob(points)
            return log_prob, log_prob

        return np.concatenate(self._map_points(X, work))

    def _log_recorded(self, X: Any, widths: Floats) -> Floats:
        cells = self.encoding_.cells(self._values(X))
        half = np.array([widths[j] / 2 for j in self.encoding_.warps])
        boxes = cells._replace(lower=cells.lower - half, upper=cells.upper + half)
        return self.density_.posterior(self.density_.bank.log_cells(boxes)[0], len(cells.offset))[1]

    def _draw(self, n: int, rng: np.random.Generator) -> Values:
        return self._held_constant(super()._draw(n, rng), {})

    def _draw_allowed(self, allowed: dict[int, Floats], n: int, rng: np.random.Generator) -> Values:
        return self._held_constant(super()._draw_allowed(allowed, n, rng), allowed)

    def _draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        return self._held_constant(super()._draw_gaps(values, rng), {})

    def _held_constant(self, values: Values, allowed: Mapping[int, Floats]) -> Values:
        """A constant column has a tiny variance, so that it has a density; its samples have
        none.
        """
        for j, name in enumerate(self.schema_.names if self.constants_ else ()):
            if name in self.constants_:
                constant = self.constants_[name]
                if (
                    j in allowed
                    and not ((allowed[j][:, 0] <= constant) & (constant <= allowed[j][:, 1])).any()
                ):
                    raise ConditionError(f"Column {name!r} is always {constant:g}.")
                values[j] = np.full(len(values[j]), constant)
        return values

    def marginal(self, columns: Any) -> Self:
        model = super().marginal(columns)
        if not model.density_.bank.numbers:
            raise DataError("Name at least one column that is learned.")
        old_names = [
            self.schema_[name].name
            for name in ([columns] if isinstance(columns, str | int) else columns)
        ]
        pairs = zip(old_names, model.schema_.names, strict=True)
        model.constants_ = {
            new: self.constants_[old] for old, new in pairs if old in self.constants_
        }
        return model

    @property
    def _normal(self) -> Normal:
        self._require_fitted()
        assert self.density_.bank.numbers
        return self.density_.bank.numbers

    @property
    def means_(self) -> Floats:
        return self._normal.means

    @property
    def covariances_(self) -> Floats:
        return self._normal.covariances

    @property
    def precisions_(self) -> Floats:
        return self._normal.precisions

    @property
    def precisions_cholesky_(self) -> Floats:
        return self._normal.whiteners


def _part(
    schema: Schema, family: Family, n_jobs: int | None, table: Table, weights: Floats | None
) -> tuple[Training, float]:
    matrix = np.ascontiguousarray(real_matrix(schema, table, "GaussianMixture"))
    return Training(Points.of_numbers(matrix), weights, family, n_jobs), 0.0


def _encoding(schema: Schema, density: MixtureDensity) -> Encoding:
    """It leaves every number as it is. The schema learns each column's spread."""
    assert density.bank.numbers
    spreads = iter(density.bank.numbers.spreads(density.weights).tolist())
    columns = tuple(
        replace(column, scale=Scale(spread=next(spreads)))
        if isinstance(column, Numbers)
        else column
        for column in schema.columns
    )
    warps = {j: _IDENTITY for j, column in enumerate(columns) if isinstance(column, Numbers)}
    return Encoding(Schema(columns, schema.container), warps)
