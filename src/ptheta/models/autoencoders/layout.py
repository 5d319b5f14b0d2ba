"""What an autoencoder's networks are built from, besides their weights."""

from dataclasses import dataclass

from ptheta.core.records import stored
from ptheta.models.neural.limits import check_network, dense_weights
from ptheta.models.neural.packing import Packing


@stored("autoencoder_layout")
@dataclass(frozen=True)
class Layout:
    """`n_components` is the size of a variational prior: 1 is a standard normal, 0 is none."""

    packing: Packing
    hidden: tuple[int, ...]
    n_latents: int
    n_components: int = 0

    @property
    def row_work(self) -> int:
        return 2 * (
            self.packing.n_features * self.hidden[0] + sum(size**2 for size in self.hidden[1:])
        )

    def __post_init__(self) -> None:
        sizes = self.packing.n_features, *self.hidden, self.n_latents
        check_network(2 * dense_weights(sizes), len(self.hidden))
