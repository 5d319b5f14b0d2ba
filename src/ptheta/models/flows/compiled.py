"""A fitted chain of autoregressive layers, handed to the kernels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ptheta.core.arrays import Array
from ptheta.models.flows import kernels
from ptheta.models.flows.elementwise import Spline
from ptheta.models.flows.layers import Autoregressive, Chain, Layer
from ptheta.models.flows.masked import MaskedNetwork
from ptheta.models.neural.tiles import singles


def stack_of(networks: Sequence[MaskedNetwork]) -> kernels.Stack:
    edges = np.array(networks[0].edges)
    widest = int(edges[:-2, -1].max())

    def parts(network: MaskedNetwork) -> list[Array]:
        *inner, (last, last_biases) = network.masked_layers()
        tensors = (
            torch.cat([functional.pad(own, (0, widest - own.shape[1])) for own, _ in inner]),
            torch.cat([biases[:, 0] for _, biases in inner]),
            last,
            network.direct(),
            last_biases[:, 0],
        )
        return [own.numpy() for own in tensors]

    weights = (singles(np.stack(own)) for own in zip(*map(parts, networks), strict=True))
    n_seen = [edges[at - 1, 1:].repeat(np.diff(edges[at])) for at in range(1, len(edges) - 1)]
    firsts = np.r_[0, edges[:-1, -1].cumsum()]
    return kernels.Stack._make((*weights, np.concatenate(n_seen), firsts, edges))


class CompiledChain(Layer):
    """The same map as a chain of like `Autoregressive` layers with a `Reverse` between each two.
    It gives no gradients.
    """

    def __init__(self, chain: Chain) -> None:
        super().__init__()
        steps = [layer for layer in chain.layers if isinstance(layer, Autoregressive)]
        self._stack, elementwise = stack_of([step.network for step in steps]), steps[0].elementwise
        self._bound = float(elementwise.bound) if isinstance(elementwise, Spline) else 0.0

    def _run(self, points: Tensor, context: Tensor, is_inverse: bool) -> tuple[Tensor, Tensor]:
        images, logs = kernels.transform(
            self._stack, self._bound, points.numpy(), context.numpy(), is_inverse
        )
        return torch.from_numpy(images).to(points.dtype), torch.from_numpy(logs)

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return self._run(x, context, is_inverse=False)

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        return self._run(z, context, is_inverse=True)[0]
