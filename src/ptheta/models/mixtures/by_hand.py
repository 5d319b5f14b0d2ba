"""A mixture of mixed columns from banks that the user wrote down."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from ptheta.core.arrays import Floats
from ptheta.core.errors import SettingError
from ptheta.core.settings import check_probabilities
from ptheta.data.columns import Column, Levels, Numbers
from ptheta.data.encoding import Encoding
from ptheta.data.scale import Scale
from ptheta.data.schema import Schema
from ptheta.data.storage import Name, Storage, as_arrow, labels
from ptheta.data.table import Table
from ptheta.data.warp import Warp
from ptheta.distributions.bank import Distribution
from ptheta.distributions.categorical import Categorical
from ptheta.distributions.counts import Bernoulli, Poisson
from ptheta.distributions.normal import Normal
from ptheta.distributions.product import Product
from ptheta.models.mixtures.density import MixtureDensity

_COUNTS = Scale(step=1.0, decimals=0, grain=1.0, lowest=0.0)
_ZERO_OR_ONE = Scale(heaps=np.array([0.0, 1.0]), has_body=False, grain=1.0)


def build(
    weights: ArrayLike, banks: Mapping[Any, Distribution], correlated: bool = True
) -> tuple[Encoding, MixtureDensity]:
    shares = check_probabilities("weights", weights)
    columns: list[Column] = []
    tables: list[Floats] = []
    normals: list[Normal] = []
    rates: list[Floats] = []
    for key, bank in banks.items():
        names = key if isinstance(key, tuple) else (key,)
        _check(key, bank, len(shares), len(names))
        if isinstance(bank, Normal) and (correlated or len(names) == 1):
            spreads = zip(names, bank.check().spreads(shares).tolist(), strict=True)
            columns += [
                Numbers(name, "real", Storage(), Scale(spread=spread)) for name, spread in spreads
            ]
            normals.append(bank)
        elif isinstance(bank, Poisson):
            columns += [Numbers(name, "count", Storage("int64"), _COUNTS) for name in names]
            rates.append(bank.rates)
        elif isinstance(bank, Bernoulli):
            columns += [Numbers(name, "binary", Storage("int64"), _ZERO_OR_ONE) for name in names]
            tables += [np.column_stack([1 - p, p]) for p in bank.p.T]
        elif isinstance(bank, Categorical):
            columns += [_levels(name, bank.levels_of(j)) for j, name in enumerate(names)]
            tables += [bank.table(j) for j in range(len(names)) if bank.sizes[j] > 1]
        else:
            raise SettingError(
                f"{key!r} must be a Categorical, Bernoulli, Poisson or Normal; in Independent, "
                "over one column."
            )
    if not columns or len({column.name for column in columns}) < len(columns):
        raise SettingError("Name at least one column, and each only once.")
    product = Product(
        Categorical(np.hstack(tables), sizes=[table.shape[1] for table in tables])
        if tables
        else None,
        _joined(normals) if normals else None,
        Poisson(np.hstack(rates)) if rates else None,
    )
    warps = {j: Warp() for j, column in enumerate(columns) if column.kind == "real"}
    return Encoding(Schema(tuple(columns), "pandas"), warps), MixtureDensity(shares, product)


def _check(key: Any, bank: Any, n_components: int, n_columns: int) -> None:
    if not isinstance(bank, Distribution) or (bank.n_components, bank.n_columns) != (
        n_components,
        n_columns,
    ):
        raise SettingError(
            f"{key!r} needs a bank from ptheta.distributions with {n_components} component(s) "
            f"over {n_columns} column(s)."
        )


def _levels(name: Name, levels: pd.Index) -> Levels:
    if not levels.is_unique or levels.hasnans:
        raise SettingError(
            f"The levels of {name!r} must differ from each other, and none may be a gap."
        )
    table = Table(levels.to_frame())
    raw = table.column(0)
    return Levels(name, "categorical", table.storage(0, raw), tuple(labels(as_arrow(raw))))


def _joined(normals: list[Normal]) -> Normal:
    blocks = [
        block_diag(*(normal.matrix(k) for normal in normals))
        for k in range(normals[0].n_components)
    ]
    return Normal(np.hstack([normal.means for normal in normals]), blocks)
