"""Which values a numeric column can take: its grid, its bounds and its heaps."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ptheta.core.arrays import Array, Bools, Floats, Ints
from ptheta.core.lanes import padded
from ptheta.core.records import stored
from ptheta.data.scale_kernel import GAP, LOG_UNSEEN, MOST_ROUNDING, ROUNDING, Facts, locate

__all__ = ["GAP", "LOG_UNSEEN", "Scale"]


@stored("scale")
@dataclass(frozen=True, eq=False)
class Scale:
    """A number is in one of the `heaps`, which have their own probabilities, or in the body.

    With a `step`, values lie on the grid `origin + i * step`, and a position in the body counts
    the grid's cells with those of the heaps left out. Without one, a position is the value itself.
    `lowest` and `highest` bound the values, `spread` is their typical distance from each other,
    and `grain` is the precision they were recorded to, or 0.
    """

    heaps: Floats = field(default_factory=lambda: np.empty(0))
    has_body: bool = True
    step: float = 0.0
    origin: float = 0.0
    decimals: int | None = None
    grain: float = 0.0
    lowest: float = -np.inf
    highest: float = np.inf
    spread: float = 1.0

    @property
    def body(self) -> int:
        """The state of a value in the body. The state of one in a heap is the heap's index."""
        return len(self.heaps)

    @property
    def n_states(self) -> int:
        return len(self.heaps) + self.has_body

    @property
    def is_plain(self) -> bool:
        """Whether every real number is a valid value, and none is special."""
        bounded = self.lowest > -np.inf or self.highest < np.inf
        return not (bounded or len(self.heaps) or self.grain)

    @property
    def recorded_width(self) -> float:
        """The width of the interval that a recorded value stands for; 1 keeps a density as
        it is.
        """
        return self.grain or (1e-9 * self.spread if len(self.heaps) else 1.0)

    def _index(self, values: Array) -> Floats:
        return np.rint((values - self.origin) / self.step)

    @cached_property
    def marks(self) -> Floats:
        """The heaps, by their place on the grid if there is one."""
        return np.array(self._index(self.heaps) if self.step else self.heaps, float)

    @cached_property
    def facts(self) -> Facts:
        ends = float(self.lowest), float(self.highest)
        return *ends, float(self.origin), float(self.step), float(self.spread), float(self.has_body)

    @cached_property
    def edges(self) -> tuple[float, float]:
        """The ends of the body, as positions."""
        if not self.step:
            return self.lowest, self.highest
        first, last = self._positions_between(self.lowest, self.highest)
        return first - 0.5, last + 0.5

    def _positions_between(self, low: float, high: float) -> tuple[float, float]:
        first = np.ceil((low - self.origin) / self.step - 1e-4)
        last = np.floor((high - self.origin) / self.step + 1e-4)
        marks = self.marks
        return float(first - marks.searchsorted(first)), float(
            last - marks.searchsorted(last, "right")
        )

    def locate(self, values: Array) -> tuple[Ints, Floats, Floats]:
        """Each value's state, its position (NaN outside the body) and its penalty.

        A value that the column cannot take stands in for the nearest one that it can, or for a gap
        if there is no body. Its penalty is a log probability that falls with the distance.
        """
        count = len(values)
        tile = np.zeros((3, padded(count)))
        tile[0, :count] = values
        locate(self.facts, self.marks, count, tile)
        return tile[1, :count].astype(np.intp), tile[0, :count], tile[2, :count]

    def is_mass(self, values: Array) -> Bools:
        """Whether each value is scored by its probability, not by a density."""
        if self.step or not len(self.heaps):
            return np.zeros(len(values), bool)
        return (self.locate(values)[0] < self.body) | (not self.has_body)

    def comparable_widths(self, values: Array) -> Floats:
        """Widths that turn scores into probabilities of about equally fine events in any column."""
        in_body = self.locate(values)[0] == self.body
        return np.where(in_body, max(self.spread / 4, self.step), self.step or 1.0)

    def can_take(self, values: Floats) -> Bools:
        """Whether a condition may ask for each value. A little past a learned bound is allowed."""
        penalty = self.locate(values)[2]
        near = self.has_body & (penalty > LOG_UNSEEN - 0.25) & ((values >= 0) | (self.lowest < 0))
        return (penalty == 0) | near

    def body_between(self, low: float, high: float) -> tuple[float, float] | None:
        """The positions that bound the body's values from low to high, if it has any there."""
        low, high = max(low, self.lowest), min(high, self.highest)
        if not self.has_body or low > high:
            return None
        if self.step:
            first, last = self._positions_between(low, high)
            low, high = first - 0.5, last + 0.5
        return (low, high) if low < high else None

    def heaps_between(self, low: float, high: float) -> Bools:
        tolerance = np.minimum(ROUNDING * np.abs(self.heaps), MOST_ROUNDING * self.spread)
        return (self.heaps >= low - tolerance) & (self.heaps <= high + tolerance)

    def unrounded(self, positions: Floats) -> Floats:
        """The values at these positions of the body, between the points of the grid."""
        if not self.step:
            return positions
        skips = self.marks - np.arange(len(self.heaps)) - 0.5
        indices = positions + skips.searchsorted(positions, "right") if len(skips) else positions
        return self.origin + indices * self.step

    def value_at(self, positions: Floats) -> Floats:
        """The valid values at these positions of the body."""
        if self.step:
            positions = np.clip(np.rint(positions), self.edges[0] + 0.5, self.edges[1] - 0.5)
        return self._tidy(self.unrounded(positions))

    def nearest(self, values: Floats) -> Floats:
        """The valid values nearest to these."""
        if not self.has_body:
            return self.heaps[((self.heaps[1:] + self.heaps[:-1]) / 2).searchsorted(values)]
        values = np.clip(values, self.lowest, self.highest)
        return self._tidy(self.origin + self._index(values) * self.step if self.step else values)

    def _tidy(self, values: Floats) -> Floats:
        # Adding zero turns -0.0 into 0.0.
        return values if self.decimals is None else np.round(values, self.decimals) + 0.0
