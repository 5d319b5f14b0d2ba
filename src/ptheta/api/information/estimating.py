"""Divergences between the distributions behind two samples."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ptheta.api.evaluation.views import Views
from ptheta.api.information.amounts import Amount
from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, listed
from ptheta.core.progress import muted, tell
from ptheta.core.settings import Seed, check_choice, generator
from ptheta.data.columns import Identifier, Levels
from ptheta.data.inference import ColumnTypes, infer_schema
from ptheta.data.storage import Name, as_arrow
from ptheta.data.table import Table
from ptheta.measures import density_ratios
from ptheta.measures.information import js_terms
from ptheta.models.mixtures.gaussian import GaussianMixture

MOST_ROWS = 100_000

_REPLICATES = 4
_MODELLED_ROWS = 20_000


class Samples(NamedTuple):
    """Two tables as matrices of the same columns.

    `appeared` counts the second's values in the columns that are empty in the first.
    """

    views: Views
    first: Floats
    second: Floats
    appeared: dict[Name, int]

    @classmethod
    def of(cls, first: Any, second: Any, column_types: ColumnTypes) -> "Samples":
        tables = [Table.of(_as_rows(rows)) for rows in (first, second)]
        tables[0].require_cells()
        if all(isinstance(own, pd.Series) for own in (first, second)):
            tables[1] = Table(second.to_frame(tables[0].names[0]))
        with muted():
            schema = infer_schema(tables[0], column_types, None)[0]
        views = Views(schema, tables[0], "first")
        other = views.matrix(tables[1], "second")
        used = schema.locate(tables[1], "the first table")
        appeared = {
            own.name: count
            for own, at in zip(schema.columns, used, strict=True)
            if isinstance(own, Levels)
            and not own.levels
            and at is not None
            and (count := len(as_arrow(tables[1].column(at)).drop_null()))
        }
        extra = [name for at, name in enumerate(tables[1].names) if at not in used]
        if skipped := [own.name for own in schema.columns if isinstance(own, Identifier)] + extra:
            tell(f"Not compared, being identifiers or only in the second table: {listed(skipped)}.")
        return cls(views, views.real, other, appeared)

    def shortened(self, n_rows: int, rng: np.random.Generator) -> "Samples":
        first, second = (
            rows[rng.permutation(len(rows))[:n_rows]] for rows in (self.first, self.second)
        )
        return self._replace(first=first, second=second)

    def log_ratios(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """log p / q at the rows of the first and of the second."""
        first, second = map(self.views.for_trees, (self.first, self.second))
        with warnings.catch_warnings(action="ignore"):
            return density_ratios.by_classifier(
                first, second, self.views.is_level, int(rng.integers(2**31))
            )


def estimate_divergence(
    first: Any,
    second: Any,
    kind: str = "kl",
    *,
    method: str = "classifier",
    base: float | None = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> Amount:
    """KL(first || second), or with `kind="js"` the Jensen-Shannon divergence, from two samples.

    "classifier" takes any columns and gaps. It finds only differences that its classifiers can
    learn, so it errs low. "neighbours" takes a few columns of numbers with no gaps. The standard
    error is that of sampling alone.
    """
    check_choice("kind", kind, ("kl", "js"))
    method = check_choice("method", method, ("classifier", "neighbours", "neighbors"))
    rng = generator(random_state)
    samples = Samples.of(first, second, column_types).shortened(MOST_ROWS, rng)
    if method != "classifier":
        return _by_neighbours(samples, kind, rng).in_base(base)
    ratios = samples.log_ratios(rng)
    return (kl_of(*ratios) if kind == "kl" else js_of(*ratios)).in_base(base)


def kl_of(own: Floats, other: Floats) -> Amount:
    """From log ratios at the rows of each sample. Both samples' noise moves the ratios."""
    amount = Amount.mean_of(own, "classifier")
    noise = np.exp(np.minimum(other, np.quantile(other, 0.999))).std() / math.sqrt(len(other))
    return Amount(amount, math.hypot(amount.standard_error, noise), amount.method).within(0.0)


def js_of(own: Floats, other: Floats) -> Amount:
    first, second = (Amount.mean_of(js_terms(ratios), "classifier") for ratios in (own, -other))
    return first.averaged_with(second).within(0.0)


def _as_rows(sample: Any) -> Any:
    is_vector = isinstance(sample, np.ndarray | list | tuple) and np.ndim(sample[:1]) == 1
    if is_vector and not (len(sample) and isinstance(sample[0], dict)):
        return sample[:, None] if isinstance(sample, np.ndarray) else [[cell] for cell in sample]
    return sample


def _by_neighbours(samples: Samples, kind: str, rng: np.random.Generator) -> Amount:
    if kind == "js":
        samples = samples.shortened(min(len(samples.first), len(samples.second)), rng)
    pooled = np.r_[samples.first, samples.second]
    if (unfit := samples.views.is_level | np.isnan(pooled).any(axis=0)).any():
        raise DataError(
            f"Nearest neighbours need numbers with no gaps, which column "
            f'{samples.views.columns[unfit.argmax()].name!r} is not. Use method="classifier".'
        )
    pooled = _spread_out(pooled[:, np.ptp(pooled, axis=0) > 0], rng)
    first, second = np.split(pooled, [len(samples.first)])
    if not pooled.size:
        return Amount(0.0, method="neighbours")
    plain, biases = _from_distances(first, second, kind), _biases(first, second, kind, rng)
    error = math.sqrt(plain.standard_error**2 + biases.var(ddof=1) * (1 + 1 / len(biases)))
    most = math.log(2) if kind == "js" else math.inf
    return Amount(plain - biases.mean(), error, plain.method).within(0.0, most)


def _from_distances(first: Floats, second: Floats, kind: str) -> Amount:
    if kind == "kl":
        return Amount.mean_of(density_ratios.by_neighbours(first, second), "neighbours")
    both = np.r_[first, second]
    one, other = (
        Amount.mean_of(density_ratios.by_neighbours(own, both, holds_own=True), "neighbours")
        for own in (first, second)
    )
    return one.averaged_with(other)


def _spread_out(rows: Floats, rng: np.random.Generator) -> Floats:
    """Whitened, with each rounded value spread over its cell so that no two rows are equal."""
    steps = np.array([np.diff(np.unique(own)).min() for own in rows.T])
    rows = rows + steps * rng.uniform(-0.5, 0.5, rows.shape)
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    variances, directions = np.linalg.eigh(rows.T @ rows / len(rows))
    return rows @ directions / np.sqrt(np.maximum(variances, 1e-6))


def _biases(first: Floats, second: Floats, kind: str, rng: np.random.Generator) -> Floats:
    """The estimator's errors on samples of mixtures fitted to these, whose ratio is known."""
    with muted():
        p, q = (
            GaussianMixture(random_state=rng).fit(rows[:_MODELLED_ROWS]) for rows in (first, second)
        )
    errors = []
    for _ in range(_REPLICATES):
        drawn = p.sample(len(first), random_state=rng), q.sample(len(second), random_state=rng)
        own, other = (p.score_samples(rows) - q.score_samples(rows) for rows in drawn)
        errors.append(
            _from_distances(*drawn, kind) - (own.mean() if kind == "kl" else js_of(own, other))
        )
    return np.array(errors)
