"""What a Boltzmann machine is built from, besides its weights. Nothing here needs PyTorch."""

import math
from dataclasses import dataclass

from ptheta.core.records import stored
from ptheta.models.neural.limits import check_network
from ptheta.models.neural.packing import Packing

# States times the units beside them, up to which a sum is taken in full.
_MOST_ENUMERATED = 2**27
_MOST_UNITS_SUMMED_FOR_A_ROW = 10


@stored("log_partition")
@dataclass(frozen=True)
class LogPartition:
    """log Z, and a bracket around it whose ends are equal where it is exact."""

    estimate: float
    lower: float
    upper: float


@stored("boltzmann_layout")
@dataclass(frozen=True)
class Layout:
    """Each hidden layer is connected to the next, and to itself if `is_lateral`."""

    packing: Packing
    hidden: tuple[int, ...]
    is_lateral: bool = False

    @property
    def n_hidden(self) -> int:
        return sum(self.hidden)

    @property
    def is_restricted(self) -> bool:
        return len(self.hidden) == 1 and not self.is_lateral

    @property
    def n_weights(self) -> int:
        return self.packing.n_features * self.hidden[0] + self.n_hidden**2 * (
            not self.is_restricted
        )

    @property
    def has_few_hidden_states(self) -> bool:
        return 2**self.n_hidden * (self.packing.n_features + self.n_hidden) <= _MOST_ENUMERATED

    @property
    def has_few_visible_states(self) -> bool:
        can_sum = self.is_restricted and not self.packing.n_numbers
        return can_sum and math.prod(self.packing.sizes) * self.n_hidden <= _MOST_ENUMERATED

    @property
    def sums_each_row(self) -> bool:
        """Whether every hidden state is visited for a row that has no closed form."""
        return self.n_hidden <= _MOST_UNITS_SUMMED_FOR_A_ROW

    @property
    def has_closed_form(self) -> bool:
        """For the free energy of complete rows."""
        return self.is_restricted and self.packing.has_points_only

    def __post_init__(self) -> None:
        check_network(self.n_weights, len(self.hidden))
