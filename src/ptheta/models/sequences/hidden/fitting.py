"""Turning an HMM's arguments and its training steps into a search."""

from dataclasses import replace

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.data.encoding import Encoding, Points, has_warp
from ptheta.data.schema import Schema
from ptheta.data.warp import Warp
from ptheta.distributions.covariance import CovariancePrior, variance_floor
from ptheta.models.mixtures.real_matrix import describe_columns
from ptheta.models.mixtures.training import Family
from ptheta.models.sequences.hidden.emissions import Emissions

_IDENTITY = Warp()


def plain_encoding(schema: Schema) -> Encoding:
    return Encoding(schema, {j: _IDENTITY for j, own in enumerate(schema.columns) if has_warp(own)})


def family_of(
    encoding: Encoding, points: Points, covariance_type: str, ridge: float | None, smoothing: float
) -> Family:
    floor: Floats = np.empty(0)
    means = variances = floor
    if encoding.warps:
        names = [encoding.schema.names[j] for j in encoding.warps]
        means, variances = describe_columns(points.numbers, None, names)[:2]
        # No state is narrower than the rounding of a value. A constant still needs some width.
        grains = np.array([encoding.scale(j).grain for j in encoding.warps])
        rounding = np.maximum(np.minimum(grains**2 / 12, variances / 10), 1e-12 * variances)
        floor = np.where(variances > 0, rounding, variance_floor(points.numbers[:1], variances))
    prior = CovariancePrior(ridge, floor=floor)
    return Family(
        means,
        np.maximum(variances, floor),
        covariance_type,
        prior,
        tuple(encoding.sizes),
        encoding.n_counts,
        smoothing,
    )


def under(family: Family, emissions: Emissions) -> Emissions:
    """Given emissions, with the smoothing of this fit."""
    bank = emissions.bank
    bank = replace(
        bank,
        levels=bank.levels and replace(bank.levels, smoothing=family.smoothing),
        numbers=bank.numbers and replace(bank.numbers, prior=family.prior),
        counts=bank.counts and replace(bank.counts, smoothing=family.smoothing),
    )
    return replace(emissions, bank=bank)
