"""Mixtures of tables with any kinds of column."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ptheta.core import settings
from ptheta.core.arrays import Floats
from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError
from ptheta.core.progress import task
from ptheta.core.settings import Seed
from ptheta.data.columns import UNSEEN, Levels, Numbers
from ptheta.data.encoding import Encoding
from ptheta.data.gaps import Gaps, fit_gaps
from ptheta.data.inference import ColumnTypes, infer_schema
from ptheta.data.parts.excerpt import Whole
from ptheta.data.schema import Schema, Values
from ptheta.data.table import Table
from ptheta.data.warp import SHAPES
from ptheta.distributions.bank import Distribution
from ptheta.distributions.covariance import COVARIANCE_TYPES
from ptheta.fitting.em import Run
from ptheta.fitting.spread import Spread
from ptheta.fitting.stepwise import remembered
from ptheta.models.contract import Abilities
from ptheta.models.mixtures.base import BankModel, Clustering, before_rounding, check_size
from ptheta.models.mixtures.by_hand import build
from ptheta.models.mixtures.in_parts import spread_of
from ptheta.models.mixtures.mixed_training import Choice, MixedRows, choose, encoded_part
from ptheta.models.mixtures.predictive import marginal_of
from ptheta.models.mixtures.search import Search

_MOST_CORRELATED = 100


class Mixture(Clustering):
    """A mixture over columns of any kind, with gaps anywhere.

    Inside a component, levels and heaps have their own probabilities, counts are Poisson, and the
    other numbers are jointly normal after a monotone warp of each column.

    Args:
        n_components: the size, or "auto" to choose it on held-out rows.
        covariance_type: as for `GaussianMixture`; "auto" is "full" up to 100 numeric columns and
            "diag" beyond.
        shape: the warp. "linear" bends only near a bound, "quantile" also removes skew and heavy
            tails, and "auto" chooses on held-out rows.
        smoothing: the imaginary rows that pull each component towards all the others.
        tol: EM stops when the mean log likelihood gains less; 0 runs all of `max_iter`. "auto"
            stops when the gain is small beside what fitting noise alone would gain.
        n_init: the starts to race. "auto" is 3, or 1 if `tol` is 0.
        warm_start: go on from the present parameters and schema.
        checkpoint: a file to keep the state of EM in, and to resume from if it is there.
        column_types: kinds for any columns, in place of the guesses.
        n_jobs: threads; all cores by default.
    """

    abilities = Abilities(
        summary="clusters of mixed columns, with correlated numbers in each",
        data="table",
        columns="any",
        likelihood="exact",
        conditions="near exact",
        marginalises_gaps=True,
        clusters=True,
        images=("impute",),
    )
    shape_: str

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        covariance_type: str = "auto",
        shape: str = "auto",
        smoothing: float = 1.0,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        warm_start: bool = False,
        column_types: ColumnTypes = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.shape = shape
        self.smoothing = smoothing
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.warm_start = warm_start
        self.column_types = column_types
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint

    @classmethod
    def from_parameters(cls, weights: ArrayLike, columns: Mapping[Any, Distribution]) -> Self:
        """A model made by hand. Each column's name maps to a bank with a component for each weight.

        A tuple of names maps to a bank over those columns. Samples are pandas frames.

        >>> from ptheta.distributions import Categorical, Normal
        >>> model = Mixture.from_parameters(
        ...     [0.5, 0.5],
        ...     {"cm": Normal([163, 177], [49, 56]), "sex": Categorical(np.eye(2), ["F", "M"])},
        ... )
        >>> model.conditional({"cm": [190]}, "sex").mode().tolist()
        ['M']
        """
        encoding, density = build(weights, columns)
        model = cls(len(density.weights), shape="linear")
        model._adopt(encoding, density, Gaps({}, {}))
        model.shape_ = "linear"
        return model

    def _learn(self, table: Table, weights: Floats | None, rng: np.random.Generator) -> None:
        check_size(settings.check_count_or_auto("n_components", self.n_components), table.n_rows)
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        schema, values = (
            (self.schema_, self._values_for_warm_start(table))
            if is_warm
            else infer_schema(table, self.column_types, weights)
        )
        self._learn_values(schema, values, weights, rng, is_warm, table.whole)
        self.gaps_ = fit_gaps(schema, values, weights)

    def _learn_values(
        self,
        schema: Schema,
        values: Values,
        weights: Floats | None,
        rng: np.random.Generator,
        is_warm: bool = False,
        whole: Whole | None = None,
    ) -> None:
        """Everything but the pattern of gaps."""
        size, search = (
            settings.check_count_or_auto("n_components", self.n_components),
            self._search(),
        )
        rows = MixedRows(
            values,
            weights,
            self._covariance_type(schema),
            settings.check_amount("smoothing", self.smoothing),
            self.n_jobs,
        )
        journal = self._journal([*values, weights], whole.n_rows if whole else 0)
        if is_warm:
            self._check_warm_start(self.n_components, rows.covariance_type)
            encoding, choice = (
                self.encoding_,
                Choice(self.n_components_, self.shape_, self.density_),
            )
        else:
            encodings = self._encodings(schema, rows)
            with task("Trying sizes and shapes") as advance:
                choice = (
                    Choice(0, journal.note, None)
                    if journal.run
                    else choose(rows, encodings, size, search, rng, advance)
                )
            encoding = encodings[choice.shape]
        training, offset = rows.encoded(encoding)
        start, journal.note = journal.run, choice.shape
        with task("Starting"):
            start = start or (
                Run(choice.start) if choice.start else search.best_start(training, choice.size, rng)
            )
            start = (
                search.settled(training, start) if whole and not (is_warm or journal.run) else start
            )
        every, offset = _spread(rows, encoding, whole) if whole else (training, offset)
        with task("Fitting", None if search.tol else search.max_iter) as advance:
            run = search.finish(every, start, advance, journal.keeper())
        self.memory_ = remembered(run, every.total_weight)
        self._adopt(encoding, before_rounding(run), Gaps({}, {}))
        self.shape_ = choice.shape
        self._record(replace(run, history=tuple(step + offset for step in run.history)), search.tol)

    def _values_for_warm_start(self, table: Table) -> Values:
        values = self.schema_.pooled(self._values(table))
        for column, own in zip(self.schema_.columns, values, strict=True):
            is_new = (
                column.scale.locate(own)[2] < 0 if isinstance(column, Numbers) else own == UNSEEN
            )
            if is_new.any() and not (isinstance(column, Levels) and column.n_pooled):
                raise DataError(
                    f"Column {column.name!r}, row {is_new.argmax() + 1}: a warm start cannot "
                    "learn a value beyond the "
                    "levels or bounds of the first fit. Set warm_start=False."
                )
        return values

    def _search(self) -> Search:
        is_auto = self.tol == "auto"
        tol = 1e-5 if is_auto else settings.check_amount("tol", self.tol)
        n_starts = settings.check_count_or_auto("n_init", self.n_init) or (3 if tol else 1)
        return Search(
            settings.check_count("max_iter", self.max_iter),
            tol,
            n_starts,
            noise_share=0.002 * is_auto,
        )

    def _covariance_type(self, schema: Schema) -> str:
        if (
            settings.check_choice(
                "covariance_type", self.covariance_type, ("auto", *COVARIANCE_TYPES)
            )
            != "auto"
        ):
            return self.covariance_type
        n_numbers = sum(
            isinstance(column, Numbers) and column.scale.has_body for column in schema.columns
        )
        return "full" if n_numbers <= _MOST_CORRELATED else "diag"

    def _encodings(self, schema: Schema, rows: MixedRows) -> dict[str, Encoding]:
        shape = settings.check_choice("shape", self.shape, ("auto", *SHAPES))
        encodings = Encoding.fit(
            schema, rows.values, rows.weights, SHAPES if shape == "auto" else (shape,)
        )
        if shape == "auto" and encodings["quantile"].warps == encodings["linear"].warps:
            del encodings["quantile"]
        return encodings

    def _chosen_arguments(self) -> dict[str, Any]:
        return super()._chosen_arguments() | {"shape": self.shape_}

    @property
    def means_(self) -> Floats:
        """(K, numeric columns): each component's means, in the data's units. Dates are left out."""
        means = [
            marginal_of(self.encoding_, self.density_.bank, j, np.eye(self.n_components_)).mean()
            for j, column in enumerate(self.schema_.columns)
            if isinstance(column, Numbers) and not column.clock
        ]
        return np.reshape(means, (len(means), self.n_components_)).T


class Independent(BankModel):
    """Each column on its own: the baseline that any model of dependence must beat.

    The arguments are those of `Mixture`.

    >>> model = Independent(smoothing=0).fit([[0], [1]], sample_weight=[30, 10])
    >>> np.exp(model.score_samples([[1]])).round(6).tolist()
    [0.25]
    """

    abilities = Abilities(
        summary="each column on its own; the baseline",
        data="table",
        columns="any",
        likelihood="exact",
        conditions="exact",
        marginalises_gaps=True,
        images=("impute",),
    )

    def __init__(
        self,
        *,
        shape: str = "quantile",
        smoothing: float = 1.0,
        column_types: ColumnTypes = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.shape = shape
        self.smoothing = smoothing
        self.column_types = column_types
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def from_parameters(cls, columns: Mapping[Any, Distribution]) -> Self:
        """A model made by hand, from one distribution for each column's name."""
        model = cls()
        model._adopt(*build([1.0], columns, correlated=False), Gaps({}, {}))
        return model

    def _learn(self, table: Table, weights: Floats | None, rng: np.random.Generator) -> None:
        shape = settings.check_choice("shape", self.shape, SHAPES)
        schema, values = infer_schema(table, self.column_types, weights)
        encoding = Encoding.fit(schema, values, weights, (shape,))[shape]
        rows = MixedRows(
            values, weights, "diag", settings.check_amount("smoothing", self.smoothing), self.n_jobs
        )
        search, training = Search(max_iter=2, tol=0.0, n_starts=1), rows.encoded(encoding)[0]
        every = _spread(rows, encoding, table.whole)[0] if table.whole else training
        run = search.finish(every, search.best_start(training, 1, rng))
        self.memory_ = remembered(run, every.total_weight)
        self._adopt(encoding, before_rounding(run), fit_gaps(schema, values, weights))


def _spread(rows: MixedRows, encoding: Encoding, whole: Whole) -> tuple[Spread, float]:
    like = replace(rows, values=[], weights=None, n_rows_in_all=whole.n_rows)
    return spread_of(whole, partial(encoded_part, like, encoding))
