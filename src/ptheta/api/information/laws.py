"""One view of everything that can be drawn from and scored: models and distributions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ptheta.api.information.counts import Shares
from ptheta.core.arrays import Array, Floats
from ptheta.core.errors import DataError, UnsupportedError, listed
from ptheta.data.columns import Numbers, is_learned, separate_values
from ptheta.data.schema import Values, find_column, match_name
from ptheta.data.storage import Name, as_arrow
from ptheta.data.table import Table
from ptheta.distributions import Bernoulli, Categorical, Normal, Poisson
from ptheta.distributions.bank import Distribution
from ptheta.models.contract import Model
from ptheta.models.mixtures.base import BankModel
from ptheta.models.table_model import TableModel

MOST_OUTCOMES = 2**16


class Law(ABC):
    """Its points are pandas frames with a column for each of `names`. A gap is summed out."""

    names: Sequence[Name]
    # What its scores are, if they are not exact.
    caveat: str = ""
    sums_gaps: bool = True

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> pd.DataFrame: ...

    @abstractmethod
    def log_prob(self, points: pd.DataFrame) -> Floats:
        """As `score_samples`."""

    def log_recorded(self, points: pd.DataFrame, other: "Law") -> Floats:
        """The same, of events that are equally wide for both laws."""
        return self.log_prob(points)

    def widths(self) -> dict[Name, float]:
        """Of the numbers that are recorded to a precision, or in heaps."""
        return {}

    @abstractmethod
    def outcomes_of(self, j: int) -> Array | None:
        """Every value that a column can take, if those are few."""

    def normal(self) -> Normal | None:
        """The one normal distribution that it is, if it is."""
        return None

    def points_at(self, outcomes: pd.Index, columns: Sequence[int] | None = None) -> pd.DataFrame:
        """Outcomes of some of the columns, with gaps in the others."""
        names = list(self.names) if columns is None else [self.names[j] for j in columns]
        if len(names) > 1 and all(isinstance(outcome, tuple) for outcome in outcomes[:1]):
            outcomes = outcomes if outcomes.nlevels > 1 else pd.MultiIndex.from_tuples(outcomes)
        if outcomes.nlevels != len(names):
            raise DataError(
                f"The supports do not match: the outcomes have {outcomes.nlevels} part(s), and the "
                f"model has {len(names)} column(s)."
            )
        points = outcomes.to_frame(index=False).infer_objects()
        if set(outcomes.names) != set(names):
            points = points.set_axis(names, axis=1)
        return points.reindex(columns=pd.Index(self.names, tupleize_cols=False))

    def shares(self, columns: Sequence[int] | None = None) -> Shares | None:
        """The exact distribution of some of the columns, or all, if it can be listed."""
        chosen = list(range(len(self.names)) if columns is None else columns)
        if self.caveat or not (self.sums_gaps or len(chosen) == len(self.names)):
            return None
        lists = [own for j in chosen if (own := self.outcomes_of(j)) is not None]
        if len(lists) < len(chosen) or math.prod(map(len, lists)) > MOST_OUTCOMES:
            return None
        outcomes = pd.MultiIndex.from_product(lists, names=[self.names[j] for j in chosen])
        outcomes = outcomes if len(chosen) > 1 else outcomes.get_level_values(0)
        mass = np.exp(self.log_prob(self.points_at(outcomes, chosen)))
        return Shares(mass / mass.sum(), outcomes)


class BankLaw(Law):
    def __init__(self, bank: Distribution) -> None:
        bank._require_parameters()
        if bank.n_components > 1:
            raise DataError(
                f"This {type(bank).__name__} holds {bank.n_components} distributions. Give one, or "
                "weigh them with Mixture.from_parameters."
            )
        self.bank, self.names = bank, range(bank.n_columns)

    def draw(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        return pd.DataFrame(self.bank.sample(n, rng))

    def log_prob(self, points: pd.DataFrame) -> Floats:
        return self.bank.score_samples(points.to_numpy())

    def widths(self) -> dict[Name, float]:
        return dict.fromkeys(self.names, 1.0) if self.outcomes_of(0) is not None else {}

    def outcomes_of(self, j: int) -> Array | None:
        if isinstance(self.bank, Categorical):
            return self.bank.levels_of(j).to_numpy()
        if isinstance(self.bank, Poisson):
            return self.bank.likely_counts(j).astype(int)
        return np.arange(2) if isinstance(self.bank, Bernoulli) else None

    def normal(self) -> Normal | None:
        return self.bank if isinstance(self.bank, Normal) else None


class TableLaw(Law):
    def __init__(self, model: TableModel) -> None:
        model._require_fitted()
        self.model, self._schema = model, model.schema_
        self._kept = [j for j, column in enumerate(self._schema.columns) if is_learned(column)]
        self.names = [self._schema.names[j] for j in self._kept]
        self.sums_gaps = model.abilities.marginalises_gaps
        kind = model.likelihood_kind_
        self.caveat = {"exact": "", "estimate": "an estimate", None: "no likelihood"}.get(
            kind, f"a {kind}"
        )

    def draw(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        values = self.model._draw(n, rng)
        pairs = enumerate(zip(self.names, self._kept, strict=True))
        return pd.DataFrame({name: self._cells(at, values[j]) for at, (name, j) in pairs})

    def _cells(self, at: int, values: Array) -> Array:
        column = self._schema.columns[self._kept[at]]
        cells = column.typed(values) if isinstance(column, Numbers) else column.write(values)
        return as_arrow(cells).to_pandas()

    def _values(self, points: pd.DataFrame) -> Values:
        self.model._require_likelihood()
        table, positions = Table(points), {j: at for at, j in enumerate(self._kept)}
        return self._schema.read(table, [positions.get(j) for j in range(len(self._schema.names))])

    def log_prob(self, points: pd.DataFrame) -> Floats:
        return self.model._log_prob(self._values(points))

    def widths(self) -> dict[Name, float]:
        columns = [self._schema.columns[j] for j in self._kept]
        return {
            own.name: own.scale.recorded_width
            for own in columns
            if isinstance(own, Numbers) and (own.scale.grain or len(own.scale.heaps))
        }

    def log_recorded(self, points: pd.DataFrame, other: Law) -> Floats:
        values, own, theirs = self._values(points), self.widths(), other.widths()
        scores = self.model._log_prob(values)
        for name, j, twin in zip(self.names, self._kept, other.names, strict=True):
            if isinstance(column := self._schema.columns[j], Numbers):
                widths = [found for found in (own.get(name), theirs.get(twin)) if found]
                width = column.scale.step or max(widths, default=1.0)
                scores += np.log(width) * ~(np.isnan(values[j]) | column.scale.is_mass(values[j]))
        return scores

    def outcomes_of(self, j: int) -> Array | None:
        values = separate_values(self._schema.columns[self._kept[j]])
        return None if values is None else self._cells(j, values)

    def normal(self) -> Normal | None:
        model = self.model
        if not isinstance(model, BankModel) or len(model.density_.weights) > 1:
            return None
        bank, warps = model.density_.bank.numbers, model.encoding_.warps
        is_normal = all(j in warps and warps[j].is_affine for j in self._kept) and not self.widths()
        if not (bank and is_normal):
            return None
        bank = bank.marginal([sorted(warps).index(j) for j in self._kept])
        origins, ends = np.array([warps[j].inverse(np.array([0.0, 1.0])) for j in self._kept]).T
        scales = ends - origins
        covariance = bank.matrix(0) * np.outer(scales, scales)
        return Normal(origins + scales * bank.means, covariance[None])

    def in_order_of(self, names: Sequence[Name]) -> None:
        order = [find_column(name, self.names) for name in names]
        self.names, self._kept = [self.names[at] for at in order], [self._kept[at] for at in order]


def law_of(given: Any) -> Law | None:
    """None for what is not a model."""
    if isinstance(given, Distribution):
        return BankLaw(given)
    if isinstance(given, TableModel) and given.__sklearn_is_fitted__():
        given._require_columns()
    if isinstance(given, TableModel):
        return TableLaw(given)
    if isinstance(given, Model):
        raise UnsupportedError(f"{type(given).__name__} is not a model of a table's rows.")
    return None


def match_columns(p: Law, q: Law) -> None:
    """Put q's columns in the order of p's. Columns that have no names go by position."""
    are_named = all(any(isinstance(name, str) for name in law.names) for law in (p, q))
    unmatched = [
        name
        for one, other in ((p, q), (q, p))
        for name in one.names
        if are_named and match_name(name, other.names) is None
    ]
    if unmatched or len(p.names) != len(q.names):
        raise DataError(
            f"The supports do not match: only one of the models learned {listed(unmatched)}."
            if unmatched
            else f"The supports do not match: p has {len(p.names)} column(s) and q {len(q.names)}."
        )
    if are_named and isinstance(q, TableLaw):
        q.in_order_of(p.names)
