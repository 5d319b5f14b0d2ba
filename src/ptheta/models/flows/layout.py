"""What a flow's network is built from, besides its weights. Nothing here needs PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ptheta.core.records import stored
from ptheta.models.neural.limits import check_network, dense_weights
from ptheta.models.neural.packing import Packing

if TYPE_CHECKING:
    from ptheta.models.flows.layers import Layer

KINDS = ("realnvp", "maf", "spline")
Recipe = Callable[[int, int, np.random.Generator], Sequence["Layer"]]


@stored("flow_layout")
@dataclass(frozen=True)
class Layout:
    """`stages` are the columns of the context, if there is one, and then the others."""

    stages: list[list[int]]
    packings: list[Packing]
    kind: str
    n_layers: int
    hidden: tuple[int, ...]
    recipe: Recipe | None = None

    @property
    def has_points_only(self) -> bool:
        return all(packing.has_points_only for packing in self.packings)

    @property
    def _n_outputs(self) -> int:
        return sum(own.n_numbers for own in self.packings) * (25 if self.kind == "spline" else 2)

    @property
    def row_work(self) -> int:
        n_features = sum(packing.n_features for packing in self.packings)
        return (
            self.n_layers * self.hidden[0] * (n_features + sum(self.hidden[1:]) + self._n_outputs)
        )

    def __post_init__(self) -> None:
        n_features = sum(packing.n_features for packing in self.packings)

        def masked(n_outputs: int) -> int:
            own = dense_weights([n_features, *self.hidden, n_outputs]) + n_features * n_outputs
            return own * bool(n_outputs)

        n_coded = sum(packing.n_features - packing.n_numbers for packing in self.packings)
        n_weights = masked(n_coded) + self.n_layers * masked(self._n_outputs)
        check_network(n_weights, self.n_layers * len(self.hidden))
