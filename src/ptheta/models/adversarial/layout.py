"""What a GAN's networks are built from, besides their weights. Nothing here needs PyTorch."""

from dataclasses import dataclass

from ptheta.core.records import stored
from ptheta.models.neural.limits import check_network, dense_weights
from ptheta.models.neural.packing import Packing


@stored("gan_layout")
@dataclass(frozen=True)
class Layout:
    """`given` lists the columns of the matrix that the generator is told, and does not make."""

    packing: Packing
    hidden: tuple[int, ...]
    n_latents: int
    given: list[int]
    loss: str

    @property
    def row_work(self) -> int:
        return 4 * self.hidden[0] * (self.packing.n_features + sum(self.hidden[1:]))

    def __post_init__(self) -> None:
        width = self.packing.n_features
        making = dense_weights([self.n_latents, *self.hidden, width])
        check_network(making + dense_weights([width, *self.hidden, 1]), len(self.hidden))
