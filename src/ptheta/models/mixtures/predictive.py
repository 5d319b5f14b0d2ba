"""The distribution of one unknown cell under a mixture."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from ptheta.core.arrays import Floats
from ptheta.core.threads import row_slices
from ptheta.data.columns import Levels, Numbers
from ptheta.data.encoding import Encoding
from ptheta.data.warp import Warp
from ptheta.distributions.product import Product
from ptheta.models.conditional import Conditional, Tabulated
from ptheta.models.warped_conditional import REACH, Warped

_NEGLIGIBLE_SHARE = 1e-9
_CELLS_SUMMED = 64
# Gauss-Hermite, without the outer nodes, whose weights are below 1e-8.
_NODES, _NODE_WEIGHTS = (part[6:-6] for part in hermegauss(32))
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()


def marginal_of(encoding: Encoding, bank: Product, j: int, shares: Floats) -> Conditional:
    """Where the components' shares (n, K) are known, and no other cell is."""
    moments = None
    if bank.numbers and (slot := encoding.slots[j].numbers) is not None:
        own = np.stack([bank.numbers.means[:, slot], bank.numbers.variances[:, slot]])
        moments = np.broadcast_to(own, (len(shares), *own.shape))
    return conditional_of(encoding, bank, j, shares, moments)


def conditional_of(
    encoding: Encoding, bank: Product, j: int, shares: Floats, moments: Floats | None
) -> Conditional:
    """`shares` (n, K) are the posteriors, and `moments` (n, 2, K) those of the column's number."""
    column, slots = encoding.schema.columns[j], encoding.slots[j]
    table: Floats = np.ones((shares.shape[1], 1))
    if bank.levels and slots.levels is not None:
        table = bank.levels.table(slots.levels)
    if isinstance(column, Levels):
        return Tabulated(column, np.arange(table.shape[1], dtype=float), shares @ table)
    assert isinstance(column, Numbers)
    if bank.counts and slots.counts is not None:
        counts = bank.counts.likely_counts(slots.counts)
        probabilities = shares @ np.exp(bank.counts.log_table(slots.counts, counts))
        return Tabulated(column, column.scale.value_at(counts), probabilities)
    if moments is None:
        return Tabulated(column, column.scale.heaps, shares @ table)
    return WarpedNormals(
        column, encoding.warps[j], shares @ table[:, :-1], shares * table[:, -1], moments
    )


class WarpedNormals(Warped):
    """Heaps with probabilities (n, heaps), beside normals with weights (n, K) in the warped
    body.
    """

    def __init__(
        self, column: Numbers, warp: Warp, heaps: Floats, weights: Floats, moments: Floats
    ) -> None:
        super().__init__(column, warp, heaps)
        # Most components have no share in a given row, so only the pairs that do are kept.
        kept = weights >= _NEGLIGIBLE_SHARE * weights.max(axis=1, keepdims=True)
        self._rows = np.nonzero(kept)[0]
        self._weights, self._means = weights[kept], moments[:, 0][kept]
        self._deviations = np.sqrt(moments[:, 1][kept])
        self._firsts = self._rows.searchsorted(np.arange(len(heaps)))

    def _by_row(self, reduce: np.ufunc, terms: Floats) -> Floats:
        return reduce.reduceat(terms, self._firsts) if len(terms) else terms

    def _summed(self, term: Callable[[Floats, Floats], Floats]) -> Floats:
        """The weighted sum, in each row, of a function of the mean and deviation."""
        parts = [
            term(self._means[at, None], self._deviations[at, None])
            for at in row_slices(len(self._rows), 4096)
        ]
        return self._by_row(np.add, self._weights * np.concatenate(parts))

    def _body_total(self) -> Floats:
        scale, warp, cells = self._scale, self._warp, self._cells()

        def cell_by_cell(mean: Floats, deviation: Floats) -> Floats:
            assert cells is not None
            values, edges = scale.value_at(cells), warp.forward(cells[1:] - 0.5)
            return values[0] + ndtr((mean - edges) / deviation) @ np.diff(values)

        def by_quadrature(mean: Floats, deviation: Floats) -> Floats:
            values = scale.unrounded(warp.inverse(mean + deviation * _NODES))
            return np.clip(values, scale.lowest, scale.highest) @ _NODE_WEIGHTS

        if cells is not None and len(cells) <= _CELLS_SUMMED:
            return self._summed(cell_by_cell)
        if warp.is_affine and not (scale.step and len(scale.heaps)):
            return self._summed(lambda mean, _: scale.unrounded(warp.inverse(mean[:, 0])))
        return self._summed(by_quadrature)

    def _standardised(self, images: Floats) -> Floats:
        return (images[self._rows] - self._means) / self._deviations

    def _body_below(self, images: Floats) -> Floats:
        return self._by_row(np.add, self._weights * ndtr(self._standardised(images)))

    def _body_density(self, images: Floats) -> Floats:
        heights = np.exp(-0.5 * np.minimum(np.abs(self._standardised(images)), 1e3) ** 2)
        return self._by_row(np.add, self._weights * heights / self._deviations) / np.sqrt(2 * np.pi)

    def _reach(self) -> tuple[Floats, Floats]:
        reach = REACH * self._deviations
        return self._by_row(np.minimum, self._means - reach), self._by_row(
            np.maximum, self._means + reach
        )

    def _peaks(self) -> tuple[Iterator[Floats], Floats]:
        """Around the four tallest components of each row, and all along, since many may add up."""
        tallest = np.lexsort((-self._weights / self._deviations, self._rows))
        lasts = np.append(self._firsts[1:], len(self._rows))[: len(self._firsts)] - 1
        pairs = [tallest[np.minimum(self._firsts + rank, lasts)] for rank in range(4)]
        offsets = (0, -0.5, 0.5, -1, 1, -2, 2)
        peaks = (
            self._means[pair] + offset * self._deviations[pair]
            for pair in pairs
            for offset in offsets
        )
        ladder = (np.full(len(self._firsts), image) for image in np.linspace(-4, 4, 65))
        return itertools.chain(peaks, ladder), self._deviations[pairs[0]] / 2
