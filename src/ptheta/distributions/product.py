"""The bank of a mixed table: levels, correlated numbers and counts, independent given k."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.records import stored
from ptheta.data.encoding import Cells, Points, Slots
from ptheta.distributions.bank import Bank, Statistics, component_matrix
from ptheta.distributions.categorical import Categorical
from ptheta.distributions.counts import Poisson
from ptheta.distributions.normal import Normal


@stored("product")
@dataclass(frozen=True, eq=False)
class Product(Bank):
    """A part is None where the table has no such column."""

    levels: Categorical | None
    numbers: Normal | None
    counts: Poisson | None

    def _parts(self) -> Iterator[tuple[str, Bank]]:
        parts = {"levels": self.levels, "numbers": self.numbers, "counts": self.counts}
        return ((name, part) for name, part in parts.items() if part is not None)

    @property
    def n_components(self) -> int:
        return max((part.n_components for _, part in self._parts()), default=1)

    @property
    def n_parameters(self) -> int:
        return sum(part.n_parameters for _, part in self._parts())

    def prepare(self, rows: Points) -> dict[str, Any]:
        return {
            "levels": self.levels and self.levels.prepare(rows.levels),
            "numbers": self.numbers and self.numbers.prepare(rows.numbers, rows.jitter),
            "counts": self.counts and self.counts.prepare(rows.counts),
        }

    def add_log_prob(self, prepared: dict[str, Any], out: Floats) -> None:
        for name, part in self._parts():
            part.add_log_prob(prepared[name], out)

    def statistics(self, prepared: dict[str, Any], shares: Floats) -> Statistics:
        return tuple(part.statistics(prepared[name], shares) for name, part in self._parts())

    def updated(self, statistics: Statistics) -> Self:
        pairs = zip(self._parts(), statistics, strict=True)
        parts: dict[str, Any] = {name: part.updated(own) for (name, part), own in pairs}
        return replace(self, **parts)

    def centred(self, statistics: Statistics) -> Statistics:
        pairs = zip(self._parts(), statistics, strict=True)
        return tuple(part.centred(own) for (_, part), own in pairs)

    def before_rounding(self, statistics: Statistics) -> Self:
        own = dict(zip(dict(self._parts()), statistics, strict=True))
        return replace(self, numbers=self.numbers and self.numbers.before_rounding(own["numbers"]))

    def draw(self, components: Ints, rng: np.random.Generator) -> Points:
        drawn = {name: part.draw(components, rng) for name, part in self._parts()}
        absent = np.empty((len(components), 0))
        return Points(*(drawn.get(name, absent) for name in ("levels", "numbers", "counts")))

    def log_cells(self, cells: Cells, predict: bool = False) -> tuple[Floats, Floats]:
        """log P(cells | k) as a component matrix, and the predictions of `Normal.add_log_box`."""
        out = component_matrix(self.n_components, len(cells.levels))
        predicted: Floats = np.empty(0)
        if self.levels:
            self.levels.add_log_prob(self.levels.prepare(cells.levels), out)
        if self.counts:
            self.counts.add_log_prob(self.counts.prepare(cells.counts), out)
        if self.numbers and (predict or cells.has_intervals()):
            predicted = self.numbers.add_log_box(cells.lower, cells.upper, out, predict)
        elif self.numbers:
            points = np.where(cells.lower == cells.upper, cells.lower, np.nan)
            self.numbers.add_log_prob(self.numbers.prepare(points), out)
        return out, predicted

    def marginal(self, kept: list[Slots]) -> "Product":
        """The bank of the columns that fill these slots."""
        parts: dict[str, Any] = {}
        for name in ("levels", "numbers", "counts"):
            columns = [getattr(slots, name) for slots in kept if getattr(slots, name) is not None]
            parts[name] = getattr(self, name).marginal(columns) if columns else None
        return Product(**parts)
