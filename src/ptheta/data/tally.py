"""A column's distinct values, and how often each occurs."""

from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Bools, Floats
from ptheta.core.jit import kernel
from ptheta.core.threads import row_slices

SHARED_ROWS = 3

_TALLY_ROWS = 2**16
_QUARTILES = np.array([0.25, 0.75])


@kernel
def _quantiles(values: Floats, counts: Floats, shares: Floats, cell: float, out: Floats) -> None:
    total = 0.0
    for at in range(len(counts)):
        total += counts[at]
    at, through = 0, counts[0]
    for place in range(len(shares)):
        target = shares[place] * total
        while at + 1 < len(values) and through - (0.0 if cell else counts[at] / 2) < target:
            at += 1
            through += counts[at]
        past = through - counts[at] / 2 - target
        if cell:
            out[place] = values[at] - cell * past / counts[at]
        elif at and past > 0:
            rise = (values[at] - values[at - 1]) / ((counts[at] + counts[at - 1]) / 2)
            out[place] = max(values[at] - past * rise, values[at - 1])
        else:
            out[place] = values[at]


class Tally(NamedTuple):
    """Distinct values in ascending order, and the weight and number of the rows that hold each."""

    values: Floats
    counts: Floats
    rows: Floats

    @classmethod
    def of(cls, values: Array, weights: Floats | None) -> "Tally":
        """Exact, unless the values are very many. Then it is of a sample, and of both extremes."""
        if len(values) <= 2 * _TALLY_ROWS:
            return cls._exact(values, weights)
        values, is_drawn = np.ascontiguousarray(values), np.zeros(len(values), bool)
        is_drawn[np.random.default_rng(0).integers(len(values), size=_TALLY_ROWS)] = True
        ends = np.fmin.reduce(values), np.fmax.reduce(values)
        is_drawn[[(values == end).argmax() for end in ends]] = True
        (rows,) = is_drawn.nonzero()
        sample = cls._exact(values[rows], None if weights is None else weights[rows])
        if len(sample.values) > _TALLY_ROWS / 8:
            return sample
        blocks = row_slices(len(values), _TALLY_ROWS)
        parts = [cls._exact(values[at], None if weights is None else weights[at]) for at in blocks]
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        whole = whole.take(whole.values.argsort(kind="stable"))
        return whole.merged(whole.values)

    @classmethod
    def _exact(cls, values: Array, weights: Floats | None) -> "Tally":
        ordered = np.sort(values)
        if ordered.dtype.kind == "f":
            ordered = ordered[: ordered.searchsorted(ordered.dtype.type(np.nan))]
        is_edge = np.ones(len(ordered) + 1, bool)
        np.not_equal(ordered[1:], ordered[:-1], out=is_edge[1:-1])
        (edges,) = is_edge.nonzero()
        distinct = ordered[edges[:-1]].astype(float, copy=False)
        rows = (edges[1:] - edges[:-1]).astype(float)
        if weights is None:
            return cls(distinct, rows, rows)
        # Gaps sort last, into a bin of their own.
        counts = np.bincount(distinct.searchsorted(values), weights, len(rows))[: len(rows)]
        return cls(distinct, counts.astype(float), rows)

    @property
    def size(self) -> float:
        """The largest magnitude."""
        return max(-float(self.values[0]), float(self.values[-1]))

    def take(self, which: Array) -> "Tally":
        return Tally(*(part[which] for part in self))

    def merged(self, values: Floats) -> "Tally":
        """With these ascending values in place of its own, and equal ones joined."""
        is_new = values[1:] != values[:-1]
        if is_new.all():
            return self._replace(values=values)
        firsts = np.flatnonzero(np.append(True, is_new))
        return Tally(
            values[firsts], np.add.reduceat(self.counts, firsts), np.add.reduceat(self.rows, firsts)
        )

    def is_shared(self, step: float) -> Bools:
        """Whether a value may be stored: several rows hold it, or it is one of a crowded grid."""
        is_crowded = step > 0 and self.values[-1] - self.values[0] < 2 * step * len(self.values)
        return (self.rows >= SHARED_ROWS) | is_crowded

    def quantiles(self, shares: Array, cell: float = 0.0) -> Floats:
        """Of ascending shares. With `cell`, each value is spread evenly over that width."""
        out = np.empty(len(shares))
        values, counts = np.ascontiguousarray(self.values), np.ascontiguousarray(self.counts)
        _quantiles(values, counts, shares, float(cell), out)
        return out

    def spread(self) -> float:
        """The interquartile range, or what stands in for it in a column that hardly varies."""
        low, high = self.quantiles(_QUARTILES).tolist()
        return float(high - low or self.values[-1] - self.values[0] or abs(low) or 1.0)
