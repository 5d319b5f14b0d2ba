"""What `Independent`, `GaussianMixture` and `Mixture` do once they are fitted."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import SettingError
from ptheta.core.threads import map_items, row_slices
from ptheta.data.columns import is_learned
from ptheta.data.conditions import Allowed
from ptheta.data.encoding import Encoding
from ptheta.data.gaps import Gaps
from ptheta.data.schema import Values, find_column, joined_rows, take_rows
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.fitting import stepwise
from ptheta.fitting.em import Run
from ptheta.fitting.stepwise import Memory
from ptheta.models.conditional import Conditional
from ptheta.models.contract import Saved, or_images
from ptheta.models.image_model import ImageModel
from ptheta.models.mixtures import drawing
from ptheta.models.mixtures.density import MixtureDensity
from ptheta.models.mixtures.growing import grown
from ptheta.models.mixtures.mixed_training import MixedRows, encoded_part
from ptheta.models.mixtures.predictive import conditional_of
from ptheta.models.mixtures.training import Training
from ptheta.models.table_model import TableModel
from ptheta.models.training_table import levels_among, weighted_table

Result = TypeVar("Result")

_BLOCK_CELLS = 2**20
_ROWS_DRAWN_AT_ONCE = 2**15


class BankModel(TableModel, ImageModel):
    """A table as a weighted bank of distributions."""

    encoding_: Encoding
    density_: MixtureDensity
    n_jobs: int | None
    memory_: Memory | None

    def _adopt(self, encoding: Encoding, density: MixtureDensity, gaps: Gaps) -> None:
        self.schema_, self.encoding_, self.density_, self.gaps_ = (
            encoding.schema,
            encoding,
            density,
            gaps,
        )

    def _batch(self, encoding: Encoding, table: Table, weights: Floats | None) -> Training:
        """More rows, for a step of EM. The family that comes with them is not used."""
        return encoded_part(
            MixedRows([], None, "diag", 0.0, self.n_jobs), encoding, table, weights
        )[0]

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, by one step of EM. The first batch is a `fit`.

        That one settles the size, and each number's bounds, heaps and warp. Levels may come later.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        table, weights = weighted_table(Table.of(X), sample_weight)
        density, memory = self.density_, vars(self).get("memory_")
        totals, own = memory.statistics if memory else (density.weights, None)
        cells = [None if at is None else table.column(at) for at in self._locate(table)]
        encoding, bank, own = grown(
            self.encoding_, density.bank, own, totals, cells, levels_among(self.column_types)
        )
        batch, k = self._batch(encoding, table, weights), len(totals)
        run, self.memory_ = stepwise.step(
            MixtureDensity(density.weights, bank),
            memory and Memory((totals, own), memory.weight),
            batch.executor(k),
            stepwise.FORGETFUL if k > 1 else 1.0,
        )
        rates = np.isnan(encoding.schema.training_values(table)).mean(axis=1)
        share = batch.total_weight / (self.memory_.weight if self.memory_ else batch.total_weight)
        self._adopt(encoding, before_rounding(run), self.gaps_.after(rates, share))
        return self

    def _fitted(self) -> dict[str, Any]:
        # The encoding holds the schema.
        return {name: value for name, value in super()._fitted().items() if name != "schema_"}

    @classmethod
    def _restore(cls, saved: Saved) -> Self:
        model = super()._restore(saved)
        if "encoding_" in vars(model):
            model.schema_ = model.encoding_.schema
        return model

    @property
    @or_images
    def n_parameters_(self) -> int:
        """The number of free parameters."""
        self._require_fitted()
        return self.density_.n_parameters + self.encoding_.n_parameters

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on X. Lower is better."""
        total, weight = self._total_score(X, sample_weight)
        return float(-2 * total + self.n_parameters_ * np.log(weight))

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion on X. Lower is better."""
        return -2 * self._total_score(X, sample_weight)[0] + 2 * self.n_parameters_

    def marginal(self, columns: Name | Iterable[Name]) -> Self:
        """The model of some of the columns, with the others summed out."""
        self._require_fitted()
        names = [columns] if isinstance(columns, str | int) else list(columns)
        kept = [find_column(name, self.schema_.names) for name in names]
        if not kept or len(set(kept)) < len(kept):
            raise SettingError("Name at least one column, and each only once.")
        encoding = self.encoding_.select(kept)
        bank = self.density_.bank.marginal([self.encoding_.slots[j] for j in kept])
        model = copy.copy(self)
        model.memory_ = None
        model._adopt(
            encoding, MixtureDensity(self.density_.weights, bank), self.gaps_.marginal(kept)
        )
        return model

    def _in_blocks(
        self, work: Callable[[slice], Result], n_rows: int, cells_a_row: int
    ) -> list[Result]:
        size = int(np.clip(min(n_rows // 2 + 1, _BLOCK_CELLS // cells_a_row), 512, 8192))
        return map_items(work, row_slices(n_rows, size), self.n_jobs)

    def _posterior(self, values: Values, predict: bool = False) -> tuple[Floats, Floats, Floats]:
        """Shares (K, n), log p (n,) and, with `predict`, the moments of the unknown numbers."""
        cells = self.encoding_.cells(values)
        log_likelihoods, predicted = self.density_.bank.log_cells(cells, predict)
        shares, log_prob = self.density_.posterior(log_likelihoods, len(cells.offset))
        if predict:
            drawing.require_possible(log_prob)
        return shares, log_prob + cells.offset, predicted

    def _map_posterior(self, X: Any, use: Callable[[Floats, Floats], Result]) -> list[Result]:
        """Apply `use` to the shares and log probabilities of each block of X."""
        return self._map_values(self._values(X), use)

    def _map_values(self, values: Values, use: Callable[[Floats, Floats], Result]) -> list[Result]:
        def work(rows: slice) -> Result:
            return use(*self._posterior(take_rows(values, rows))[:2])

        return self._in_blocks(work, len(values[0]), 4 * (len(self.density_.weights) + len(values)))

    def _log_prob(self, values: Values) -> Floats:
        return np.concatenate(self._map_values(values, lambda shares, log_prob: log_prob))

    def _drawn_in_blocks(
        self, draw: Callable[[slice, np.random.Generator], Values], n: int, rng: np.random.Generator
    ) -> Values:
        slices = row_slices(
            n, min(_ROWS_DRAWN_AT_ONCE, 1 + 2 * _BLOCK_CELLS // len(self.density_.weights))
        )
        if len(slices) == 1:
            return draw(slices[0], rng)
        streams = [
            np.random.default_rng(seed) for seed in rng.integers(2**63, size=(len(slices), 2))
        ]
        blocks = map_items(
            lambda pair: draw(*pair), list(zip(slices, streams, strict=True)), self.n_jobs
        )
        return joined_rows(blocks)

    def _draw(self, n: int, rng: np.random.Generator) -> Values:
        def draw(rows: slice, rng: np.random.Generator) -> Values:
            components = self.density_.draw_components(rows.stop - rows.start, rng)
            return self.encoding_.decode(self.density_.bank.draw(components, rng))

        return self._drawn_in_blocks(draw, n, rng)

    def _draw_allowed(self, allowed: Allowed, n: int, rng: np.random.Generator) -> Values:
        def draw(rows: slice, rng: np.random.Generator) -> Values:
            return drawing.draw_allowed(
                self.density_, self.encoding_, allowed, rows.stop - rows.start, rng
            )

        return self._drawn_in_blocks(draw, n, rng)

    def _draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        def draw(rows: slice, rng: np.random.Generator) -> Values:
            cells = self.encoding_.cells(take_rows(values, rows))
            return self.encoding_.decode(drawing.complete(self.density_, cells, rng))

        return self._drawn_in_blocks(draw, len(values[0]), rng)

    def _predicted_cells(self) -> int:
        return 2 * (len(self.encoding_.warps) + 1) * (len(self.density_.weights) + 16)

    def _guess_gaps(self, values: Values) -> Values:
        gaps = {
            j: np.isnan(own) for j, own in enumerate(values) if is_learned(self.schema_.columns[j])
        }
        incomplete = np.flatnonzero(np.any(list(gaps.values()), axis=0))
        guesses = [np.full(len(own), np.nan) for own in values]

        def guess(block: slice) -> None:
            rows = incomplete[block]
            shares, _, predicted = self._posterior(take_rows(values, rows), predict=True)
            for j, gap in gaps.items():
                if len(wanted := np.flatnonzero(gap[rows])):
                    slot = self.encoding_.slots[j].numbers
                    moments = None if slot is None else predicted[wanted, slot]
                    own = conditional_of(
                        self.encoding_, self.density_.bank, j, shares.T[wanted], moments
                    )
                    guesses[j][rows[wanted]] = own.best_guess()

        self._in_blocks(guess, len(incomplete), self._predicted_cells())
        return guesses

    def _conditional(self, values: Values, column: int) -> Conditional:
        slot = self.encoding_.slots[column].numbers

        def infer(rows: slice) -> Values:
            shares, _, predicted = self._posterior(take_rows(values, rows), predict=True)
            return [shares.T] if slot is None else [shares.T, predicted[:, slot].copy()]

        shares, *moments = joined_rows(
            self._in_blocks(infer, len(values[0]), self._predicted_cells())
        )
        return conditional_of(
            self.encoding_, self.density_.bank, column, shares, moments[0] if moments else None
        )


class Clustering(BankModel):
    """A bank model whose components are clusters, fitted by EM."""

    def _record(self, run: Run[MixtureDensity], tol: float) -> None:
        self.converged_, self.n_iter_ = run.converged, len(run.history)
        self.lower_bound_, self.lower_bounds_ = run.log_likelihood, list(run.history)
        run.warn_unless_converged(self, tol)

    def _check_warm_start(self, n_components: int | str, covariance_type: str) -> None:
        normal = self.density_.bank.numbers
        if n_components not in ("auto", self.n_components_) or (
            normal and normal.covariance_type != covariance_type
        ):
            raise SettingError(
                "A warm start cannot change n_components or covariance_type. Set warm_start=False."
            )

    @property
    def weights_(self) -> Floats:
        self._require_fitted()
        return self.density_.weights

    @property
    def n_components_(self) -> int:
        return len(self.weights_)

    @or_images
    def predict(self, X: Any) -> Ints:
        """The most probable component of each row."""
        return np.concatenate(
            self._map_posterior(X, lambda shares, log_prob: shares.argmax(axis=0))
        )

    @or_images
    def predict_proba(self, X: Any) -> Floats:
        """(n, K): the probability of each component, given each row."""

        def probabilities(shares: Floats, log_prob: Floats) -> Floats:
            # A row that no component can produce says nothing about which one did.
            shares[:, log_prob == -np.inf] = self.density_.weights[:, None]
            return shares.T

        return np.concatenate(self._map_posterior(X, probabilities))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Ints:
        return self.fit(X, y, sample_weight).predict(X)

    def _chosen_arguments(self) -> dict[str, Any]:
        return {"n_components": self.n_components_}


def before_rounding(run: Run[MixtureDensity]) -> MixtureDensity:
    return replace(run.parameters, bank=run.parameters.bank.before_rounding(run.statistics[1]))


def check_size(n_components: int | None, n_rows: int) -> None:
    if n_components and n_components > n_rows:
        raise SettingError(
            f"n_components={n_components} needs at least as many rows, but n_samples={n_rows}."
        )
