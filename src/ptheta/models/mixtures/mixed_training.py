"""Preparing a mixed table for EM, and choosing its mixture's size and shape on held-out rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.progress import Advance
from ptheta.core.threads import map_items, row_slices
from ptheta.data.encoding import Encoding, Points
from ptheta.data.schema import Values, take_rows
from ptheta.data.table import Table
from ptheta.distributions.covariance import CovariancePrior
from ptheta.fitting import sizing
from ptheta.fitting.em import Run
from ptheta.models.mixtures.density import MixtureDensity
from ptheta.models.mixtures.search import Search
from ptheta.models.mixtures.training import Family, Training

_BLOCK_CELLS = 2**15
# Past this many numbers, they are kept in single precision to save memory.
_LARGE_TABLE = 2**20
_MOST_COMPONENTS = 256
_ROWS_A_COMPONENT = 8
_ROWS_HELD_OUT = 1000


@dataclass(frozen=True)
class MixedRows:
    """A table's values, and the settings of the mixture to fit to them."""

    values: Values
    weights: Floats | None
    covariance_type: str
    smoothing: float
    n_jobs: int | None
    # Of the table that these are a part of.
    n_rows_in_all: int = 0

    @property
    def n_rows(self) -> int:
        return len(self.values[0])

    def take(self, rows: Ints) -> "MixedRows":
        return replace(
            self,
            values=take_rows(self.values, rows),
            weights=None if self.weights is None else self.weights[rows],
        )

    def encoded(self, encoding: Encoding) -> tuple[Training, float]:
        """The rows for EM, with like gaps together, and the mean offset of their log
        probabilities.
        """
        n, d = self.n_rows, len(encoding.warps)
        is_large = max(n, self.n_rows_in_all) * d > _LARGE_TABLE
        has_grain = any(encoding.scale(j).grain for j in encoding.warps)
        points = Points(
            np.empty((n, len(encoding.sizes)), np.min_scalar_type(-max(encoding.sizes, default=1))),
            np.empty((n, d), np.float32 if is_large else float),
            np.empty((n, encoding.n_counts)),
            np.empty((n, d), np.float16 if is_large else float) if has_grain else None,
        )
        weights = None if self.weights is None else np.empty(n)

        def encode(rows: slice) -> float:
            block, offsets = encoding.points(take_rows(self.values, rows))
            gaps = np.packbits(np.isnan(block.numbers), axis=1)
            order = np.lexsort(gaps.T) if gaps.any() else slice(None)
            for whole, part in zip(points, block, strict=True):
                if whole is not None and part is not None:
                    whole[rows] = part[order]
            if weights is None or self.weights is None:
                return float(offsets.sum())
            weights[rows] = self.weights[rows][order]
            return float((offsets * self.weights[rows]).sum())

        offset = sum(
            map_items(encode, row_slices(n, 2048 + _BLOCK_CELLS // len(self.values)), self.n_jobs)
        )
        prior = CovariancePrior(rows=self.smoothing / 2, floor=1e-14)
        family = Family(
            np.zeros(d),
            np.ones(d),
            self.covariance_type,
            prior,
            tuple(encoding.sizes),
            encoding.n_counts,
            self.smoothing,
        )
        training = Training(points, weights, family, self.n_jobs)
        return training, offset / training.total_weight


def encoded_part(
    like: MixedRows, encoding: Encoding, table: Table, weights: Floats | None
) -> tuple[Training, float]:
    return replace(like, values=encoding.schema.training_values(table), weights=weights).encoded(
        encoding
    )


class Choice(NamedTuple):
    size: int
    shape: str
    start: MixtureDensity | None


class _Trials:
    """Held-out scores of one shape at any size."""

    def __init__(
        self,
        table: MixedRows,
        encoding: Encoding,
        folds: list[tuple[Ints, Ints]],
        search: Search,
        rng: np.random.Generator,
        advance: Advance,
    ) -> None:
        self._training = [table.take(rows).encoded(encoding)[0] for rows, _ in folds]
        self._held_out, offsets = zip(
            *(table.take(rows).encoded(encoding) for _, rows in folds), strict=True
        )
        self.weights = (
            None
            if table.weights is None
            else np.concatenate([part.weights for part in self._held_out])
        )
        # The warps saw the held-out rows, so their knots pay Akaike's price.
        self._offset = (
            np.average(offsets, weights=[part.total_weight for part in self._held_out])
            - encoding.n_parameters / table.n_rows
        )
        self._search, self._rng, self._advance = search, rng, advance
        self.scores: dict[int, Floats] = {}
        self.fits: dict[int, Run[MixtureDensity]] = {}

    def merit(self, size: int) -> float:
        if size not in self.scores:
            runs = [self._search.fit(training, size, self._rng) for training in self._training]
            scores = np.concatenate(
                [
                    part.log_prob(run.parameters)
                    for part, run in zip(self._held_out, runs, strict=True)
                ]
            )
            self.scores[size], self.fits[size] = sizing.bounded(scores) + self._offset, runs[0]
            self._advance(1)
        return sizing.mean_and_error(self.scores[size], self.weights)[0]

    def smallest_good_size(self, largest: int) -> int:
        largest = max(1, min(largest, self._training[0].family.most_components))
        best = sizing.best_size(
            sizing.climb(self.merit, largest, 1.45, lambda size: 2 if size < 24 else 1)
        )
        return sizing.smallest_good_size(self.scores, best, self.weights)


def choose(
    table: MixedRows,
    encodings: dict[str, Encoding],
    size: int | None,
    search: Search,
    rng: np.random.Generator,
    advance: Advance,
) -> Choice:
    """Settle whichever of the size and the shape is open. The first shape is the more flexible."""
    most_rows = 50_000 if size is None else max(2500, 50 * size)
    largest = min(_MOST_COMPONENTS, min(table.n_rows, most_rows) // _ROWS_A_COMPONENT)
    if (size and len(encodings) == 1) or largest < (size or 2):
        return Choice(size or 1, list(encodings)[-1], None)
    if table.n_rows > most_rows:
        table = table.take(rng.choice(table.n_rows, most_rows, replace=False))
    folds = sizing.held_out_folds(
        table.n_rows, rng, _ROWS_HELD_OUT if size is None else _ROWS_HELD_OUT // 2
    )
    best: tuple[float, Choice] | None = None
    for shape, encoding in encodings.items():
        trials = _Trials(table, encoding, folds, search.rough(n_starts=1), rng, advance)
        if best and trials.merit(best[1].size) < best[0] - 0.05:
            continue
        own = size or trials.smallest_good_size(largest)
        if best is None or trials.merit(own) >= best[0] - 1e-3:
            merit = trials.merit(own)
            best = (
                merit,
                Choice(
                    own,
                    shape,
                    trials.fits[own].parameters if size is None and len(folds) == 1 else None,
                ),
            )
    assert best
    return best[1]
