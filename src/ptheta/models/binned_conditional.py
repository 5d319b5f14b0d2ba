"""The distribution of one unknown cell, from the probabilities of its states."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from ptheta.core.arrays import Floats, Ints
from ptheta.data.columns import Column, Numbers
from ptheta.distributions.binning import Binning
from ptheta.models.conditional import Conditional, Tabulated
from ptheta.models.warped_conditional import REACH, Warped

_FEW_BINS = 16


def conditional_of(binning: Binning, column: Column, j: int, probabilities: Floats) -> Conditional:
    if not isinstance(column, Numbers):
        return Tabulated(column, np.arange(probabilities.shape[1], dtype=float), probabilities)
    if j not in binning.edges:
        return Tabulated(column, column.scale.heaps, probabilities)
    return Binned(column, binning, j, probabilities)


class Binned(Warped):
    """A body that is a standard normal inside each bin, rescaled to the bin's probability."""

    def __init__(self, column: Numbers, binning: Binning, j: int, probabilities: Floats) -> None:
        first = column.scale.body
        super().__init__(column, binning.encoding.warps[j], probabilities[:, :first])
        self._bins, self._edges, self._bin_means = (
            probabilities[:, first:],
            binning.edges[j],
            binning.bin_means[j],
        )
        self._shares = ndtr(self._edges)

    @cached_property
    def _before(self) -> Floats:
        return self._bins.cumsum(axis=1) - self._bins

    def _at(self, images: Floats) -> tuple[tuple[Ints, Ints], Floats]:
        """Each row's bin, and the height of its body there over that of a standard normal."""
        bins = self._edges[1:-1].searchsorted(images)
        at = np.arange(len(bins)), bins
        return at, self._bins[at] / np.diff(self._shares)[bins]

    def _body_below(self, images: Floats) -> Floats:
        at, heights = self._at(images)
        return self._before[at] + heights * (ndtr(images) - self._shares[at[1]])

    def _body_density(self, images: Floats) -> Floats:
        return (
            self._at(images)[1]
            * np.exp(-0.5 * np.minimum(np.abs(images), 1e3) ** 2)
            / np.sqrt(2 * np.pi)
        )

    def _body_total(self) -> Floats:
        return self._bins @ self._bin_means

    def _reach(self) -> tuple[Floats, Floats]:
        return np.full(len(self._bins), -REACH), np.full(len(self._bins), REACH)

    def _peaks(self) -> tuple[Iterator[Floats], Floats]:
        middles = ndtri((self._shares[1:] + self._shares[:-1]) / 2)
        if len(middles) < _FEW_BINS:
            # A wide bin may peak anywhere inside it.
            middles = np.r_[middles, np.linspace(-4, 4, 129)]
        return (np.full(len(self._bins), middle) for middle in middles), np.full(
            len(self._bins), 0.1
        )
