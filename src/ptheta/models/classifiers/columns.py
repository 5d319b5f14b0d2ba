"""Naive Bayes over the columns of a table: a bank with a component for each class."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from ptheta.core.arrays import Array, Floats
from ptheta.core.records import stored
from ptheta.data.columns import Levels, Numbers
from ptheta.data.encoding import Encoding, Points, has_warp, warps_for
from ptheta.data.schema import take_rows
from ptheta.data.survey import block_at
from ptheta.data.warp import Warp
from ptheta.distributions.bank import component_matrix
from ptheta.distributions.categorical import Categorical
from ptheta.distributions.counts import Poisson
from ptheta.distributions.covariance import TINY_COUNT
from ptheta.distributions.normal import Normal
from ptheta.distributions.product import Product
from ptheta.models.classifiers.direct import Direct
from ptheta.models.classifiers.naive import Naive
from ptheta.models.classifiers.statistics import ClassStatistics
from ptheta.models.features import Features

_IDENTITY = Warp()
_BLOCK_CELLS = 2**17
_NODES, _NODE_WEIGHTS = hermegauss(16)
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()


def encoding_for(features: Features, weights: Floats | None) -> Encoding:
    """A column that may be any real number is left as it is. Others lose their bounds and skew."""
    warps = {
        j: _IDENTITY
        if column.scale.is_plain
        else warps_for(column.scale, features.tally(j, weights), ["smooth"])["smooth"]
        for j, column in enumerate(features.schema.columns)
        if isinstance(column, Numbers) and has_warp(column)
    }
    return Encoding(features.schema, warps)


@stored("naive_columns")
@dataclass(frozen=True, eq=False)
class NaiveColumns(Naive):
    statistics: ClassStatistics
    encoding: Encoding
    var_smoothing: float | None

    @classmethod
    def blank(
        cls, encoding: Encoding, k: int, alpha: float, var_smoothing: float | None
    ) -> "NaiveColumns":
        shapes = (
            (k,),
            (k, sum(encoding.sizes)),
            (4, k, len(encoding.warps)),
            (2, k, encoding.n_counts),
        )
        return cls(
            ClassStatistics(*(np.zeros(shape) for shape in shapes)), alpha, encoding, var_smoothing
        )

    @cached_property
    def bank(self) -> Product:
        statistics, sizes = self.statistics, self.encoding.sizes
        levels = numbers = counts = None
        if sizes:
            levels = Categorical.from_counts(statistics.levels + self.alpha + TINY_COUNT**2, sizes)
        if self.encoding.warps:
            numbers = Normal(*statistics.means_and_variances(self.var_smoothing), "diag")
        if self.encoding.n_counts:
            counts = Poisson(smoothing=self.alpha).updated(tuple(statistics.counts))
        return Product(levels, numbers, counts)

    @cached_property
    def _direct(self) -> Direct | None:
        return Direct.of(self.encoding)

    def _direct_points(self, features: Features, rows: Array | slice) -> Points | None:
        if not self._direct or features.matrix is None:
            return None
        block = block_at(features.matrix, rows)
        is_finite = features.is_checked or not np.isinf(block).any()
        return self._direct.points(block) if is_finite else None

    def block_size(self, features: Features) -> int:
        if not self._direct or features.matrix is None:
            _ = features.pooled  # Read now, and not by each thread.
        return max(256, _BLOCK_CELLS // (len(features.schema.columns) + self.n_classes))

    def block(self, features: Features, rows: Array | slice) -> Points:
        direct = self._direct_points(features, rows)
        return direct or self.encoding.points(take_rows(features.pooled, rows))[0]

    def steadied(self) -> ClassStatistics:
        """A class keeps the spread that it borrowed; else a sliver of a row would collapse it."""
        moments = self.statistics.moments.copy()
        smoothed = self.statistics.means_and_variances(None)[1]
        moments[2] = np.maximum(moments[2], moments[0] * smoothed)
        return replace(self.statistics, moments=moments)

    def measure(self, block: Points, shares: Floats) -> ClassStatistics:
        return ClassStatistics.of(self.bank, block, shares)

    def add_log_prob(self, block: Points, out: Floats) -> None:
        self.bank.add_log_prob(self.bank.prepare(block), out)

    def log_likelihoods(self, features: Features, rows: slice) -> Floats:
        out = component_matrix(self.n_classes, rows.stop - rows.start)
        if direct := self._direct_points(features, rows):
            self.add_log_prob(direct, out)
        else:
            out += self.bank.log_cells(self.encoding.cells(take_rows(features.values, rows)))[0]
        return out

    def column_log_likelihoods(self, features: Features, j: int) -> Floats:
        """(n, K), of one column alone."""
        cells = self.encoding.select([j]).cells([features.values[j]])
        own = self.bank.marginal([self.encoding.slots[j]]).log_cells(cells)[0]
        return np.broadcast_to(own[:, : features.n_rows].T, (features.n_rows, self.n_classes))

    def with_label(self, position: int, label: Levels) -> tuple[Encoding, Product]:
        """The same over a table that also has the label, which each component fixes."""
        if (position, label) not in self._joints:
            self._joints[position, label] = self._joint(position, label)
        return self._joints[position, label]

    @cached_property
    def _joints(self) -> dict[tuple[int, Levels], tuple[Encoding, Product]]:
        return {}

    def _joint(self, position: int, label: Levels) -> tuple[Encoding, Product]:
        encoding, bank, k = self.encoding, self.bank, self.n_classes
        warps = {j + (j >= position): warp for j, warp in encoding.warps.items()}
        joint = Encoding(encoding.schema.inserted(position, label), warps)
        if (slot := joint.slots[position].levels) is None:
            return joint, bank
        tables = (
            [bank.levels.table(at) for at in range(bank.levels.n_columns)] if bank.levels else []
        )
        tables.insert(slot, np.eye(k))
        return joint, replace(bank, levels=Categorical(np.hstack(tables), None, joint.sizes))

    def state_counts(self, j: int, known: Floats) -> Floats:
        """(K, states) of a column, given the weight of each class's rows that have a value."""
        if (slot := self.encoding.slots[j].levels) is None:
            return known[:, None]
        start = sum(self.encoding.sizes[:slot])
        return self.statistics.levels[:, start : start + self.encoding.sizes[slot]]

    def raw_moments(self, j: int, known: Floats) -> Floats:
        """(3, K): the count, mean and scatter of a column of numbers, in the data's units."""
        scale, slots = self.encoding.scale(j), self.encoding.slots[j]
        if slots.counts is not None and self.bank.counts:
            counts, rates = self.statistics.counts[1][:, slots.counts], self.bank.counts.rates
            means = scale.step * rates[:, slots.counts]
            return np.array([counts, means, counts * scale.step * means])
        weights = self.state_counts(j, known)[:, : scale.body]
        values = np.broadcast_to(scale.heaps, weights.shape)
        if slots.numbers is not None:
            counts, means, scatter, _ = self.statistics.moments[:, :, slots.numbers]
            if scale.is_plain:
                return np.array([counts, means, scatter])
            images = means[:, None] + np.sqrt(scatter / (counts + TINY_COUNT))[:, None] * _NODES
            values = np.hstack([values, scale.unrounded(self.encoding.warps[j].inverse(images))])
            weights = np.hstack([weights, counts[:, None] * _NODE_WEIGHTS])
        counts = weights.sum(axis=1)
        means = (weights * values).sum(axis=1) / np.maximum(counts, 1e-300)
        return np.array([counts, means, (weights * (values - means[:, None]) ** 2).sum(axis=1)])
