"""Cutting numbers into bins that tell classes apart (Fayyad and Irani 1993)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.records import stored
from ptheta.core.threads import map_items, row_slices
from ptheta.data.columns import Numbers
from ptheta.data.encoding import Encoding, warps_for
from ptheta.data.scale import GAP, Scale
from ptheta.data.schema import Schema, Values
from ptheta.data.tally import Tally
from ptheta.data.warp import Warp
from ptheta.distributions.binning import Binning

_SAMPLED_ROWS = 2**16
_MOST_CANDIDATES = 1024
_BLOCK_ROWS = 2**14
# For a bin that no row fell in, beside a heap that fills its interval.
_LEAST_ROWS = 0.1


def _information(counts: Floats) -> Floats:
    """The nats that the labels of all the rows take, from counts with classes on the last axis."""
    total = counts.sum(axis=-1)
    return xlogy(total, total) - xlogy(counts, counts).sum(axis=-1)


def mdl_cuts(table: Floats) -> list[int]:
    """From counts (ordered cells, classes): the cells at which a new bin starts.

    A range is cut where that leaves the least entropy, if the cut pays for its own description.
    """
    cuts, ranges = [], [(0, len(table))]
    while ranges:
        first, end = ranges.pop()
        if end - first < 2:
            continue
        below = table[first:end].cumsum(axis=0)
        whole, below = below[-1], below[:-1]
        above = np.maximum(whole - below, 0.0)
        left = np.round(_information(below) + _information(above), 9)
        best = int(left.argmin())
        parts = np.array([whole, below[best], above[best]])
        n_classes = (parts > 1e-9).sum(axis=1)
        own = n_classes * _information(parts) / np.maximum(parts.sum(axis=1), 1e-300)
        log_ways = n_classes[0] * np.log(3) + np.log1p(-2 * 3.0 ** -n_classes[0])
        price = np.log(max(whole.sum() - 1, 1)) + log_ways - own[0] + own[1] + own[2]
        if _information(whole) - left[best] > price + 1e-9:
            cuts.append(first + best + 1)
            ranges += [(first, cuts[-1]), (cuts[-1], end)]
    return sorted(cuts)


def _cuts(values: Floats, classes: Ints, weights: Floats) -> Floats:
    values, weights, classes = values[classes >= 0], weights[classes >= 0], classes[classes >= 0]
    order, k = values.argsort(), int(classes.max(initial=0)) + 1
    values, weights, classes = values[order], weights[order], classes[order]
    firsts = np.flatnonzero(np.diff(values, prepend=-np.inf))
    if len(firsts) < 2:
        return np.empty(0)
    lowest, highest = np.minimum.reduceat(classes, firsts), np.maximum.reduceat(classes, firsts)
    # The best cut never falls between two values that hold one and the same class.
    after = firsts[1:][
        (lowest[1:] != highest[:-1]) | (highest[1:] != lowest[:-1]) | (lowest != highest)[1:]
    ]
    between = (values[after] + values[after - 1]) / 2
    between = between[:: 1 + len(between) // _MOST_CANDIDATES]
    table = np.bincount(between.searchsorted(values) * k + classes, weights, (len(between) + 1) * k)
    return between[np.array(mdl_cuts(table.reshape(-1, k).astype(float)), int) - 1]


def _body_bins(scale: Scale, warp: Warp, cuts: Floats) -> tuple[Floats, Ints]:
    """The warped edges of the body's bins, and the interval of each. Some intervals have none."""
    ends = np.r_[-np.inf, cuts, np.inf]
    # The lower end is open, so a value on a cut is in one interval only.
    lows = ends[:-1] + 1e-3 * scale.step
    spans = [scale.body_between(low, high) for low, high in zip(lows, ends[1:], strict=True)]
    starts = {at: span[0] for at, span in enumerate(spans) if span}
    images = np.r_[-np.inf, warp.forward(np.array(list(starts.values())[1:]))]
    is_wide = np.diff(np.r_[images, np.inf]) > 0
    return np.r_[-np.inf, images[is_wide][1:], np.inf], np.array(list(starts))[is_wide]


@stored("intervals")
@dataclass(frozen=True, eq=False)
class Intervals:
    """The states of a binning in groups: for a number, one for each interval between its cuts.

    For each column with states, `groups` has the group of each, and `shares` its share of it.
    """

    binning: Binning
    groups: list[Ints]
    shares: list[Floats]

    @classmethod
    def fit(
        cls,
        schema: Schema,
        values: Values,
        classes: Ints,
        weights: Floats,
        kept_apart: float,
        n_jobs: int | None,
    ) -> tuple["Intervals", Ints]:
        """Also gives the rows' groups. A column of up to `kept_apart` values is not cut."""
        columns = [
            replace(own, kind="integer") if own.kind == "count" else own for own in schema.columns
        ]
        every = sample = np.arange(len(classes))
        if len(every) > _SAMPLED_ROWS:
            sample = np.sort(np.random.default_rng(0).choice(every, _SAMPLED_ROWS, replace=False))
        scales = {j: own.scale for j, own in enumerate(columns) if isinstance(own, Numbers)}
        numbers = [j for j, own in scales.items() if own.has_body or len(own.heaps) > kept_apart]
        warps, edges, intervals = {}, {}, {}

        def cut(j: int) -> None:
            scale = scales[j]
            for rows in sample, every:
                own = values[j][rows].astype(float)
                if not (scale.has_body and np.isnan(scale.locate(own)[1]).all()):
                    break
            own, rows = own[~np.isnan(own)], rows[~np.isnan(own)]
            cuts = _cuts(own, classes[rows], weights[rows])
            intervals[j] = cuts.searchsorted(scale.heaps)
            if scale.has_body:
                warps[j] = warps_for(scale, Tally.of(own, weights[rows]), ["quantile"])["quantile"]
                edges[j], of_bins = _body_bins(scale, warps[j], cuts)
                intervals[j] = np.r_[intervals[j], of_bins]

        map_items(cut, numbers, n_jobs)
        encoding = Encoding(replace(schema, columns=tuple(columns)), dict(sorted(warps.items())))
        binning = Binning(encoding, dict(sorted(edges.items())))
        groups: list[Ints] = [
            np.unique(intervals[j], return_inverse=True)[1] if j in intervals else np.arange(size)
            for j, size in zip(binning.modelled, binning.sizes, strict=True)
        ]
        ungrouped = cls(binning, [np.arange(len(own)) for own in groups], [])
        states = ungrouped.of(values, n_jobs)
        shares: list[Floats] = []
        for at, own in enumerate(groups):
            counts: Floats = np.ones(len(own))
            if own.max() + 1 < len(own):
                counts = np.bincount(states[:, at] + 1, weights, len(own) + 1)[1:] + _LEAST_ROWS
                states[:, at] = np.append(own, GAP)[states[:, at]]
            shares.append(counts / np.bincount(own, counts)[own])
        return cls(binning, groups, shares), states

    @property
    def sizes(self) -> list[int]:
        return [int(own.max()) + 1 for own in self.groups]

    @property
    def n_parameters(self) -> int:
        return sum(self.binning.sizes) - sum(self.sizes) + self.binning.encoding.n_parameters

    def of(self, values: Values, n_jobs: int | None) -> Ints:
        """The groups of `encode`, without the work of warping each number."""
        binning = self.binning
        columns, warps = binning.encoding.schema.columns, binning.encoding.warps
        cuts = {j: warps[j].inverse(edges[1:-1]) for j, edges in binning.edges.items()}
        groups = [np.append(own, GAP).astype(np.int16) for own in self.groups]
        result = np.empty((len(values[0]), len(groups)), np.int16)

        def states(j: int, cells: Array) -> Ints:
            column = columns[j]
            if not isinstance(column, Numbers):
                return np.fmax(cells, GAP).astype(np.intp)
            if column.scale.is_plain:
                return np.where(np.isnan(cells), GAP, cuts[j].searchsorted(cells))
            found, positions, _ = column.scale.locate(cells)
            if j not in cuts:
                return found
            return found + (found == column.scale.body) * cuts[j].searchsorted(positions)

        def fill(rows: slice) -> None:
            for at, j in enumerate(binning.modelled):
                result[rows, at] = groups[at][states(j, np.ascontiguousarray(values[j][rows]))]

        map_items(fill, row_slices(len(result), _BLOCK_ROWS), n_jobs)
        return result

    def encode(self, values: Values) -> tuple[Ints, Floats]:
        """Groups (n, columns with states), -1 for gaps, and log p(values | groups)."""
        states, offset = self.binning.encode(values)
        for own, groups, shares in zip(states.T, self.groups, self.shares, strict=True):
            offset += np.append(np.log(shares), 0.0)[own]
            own[:] = np.append(groups, GAP)[own]
        return states, offset

    def spread(self, at: int, of_groups: Floats) -> Floats:
        """Probabilities (..., groups) as those of states."""
        return of_groups[..., self.groups[at]] * self.shares[at]
