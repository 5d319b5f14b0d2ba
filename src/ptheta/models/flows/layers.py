"""Invertible layers, from which a normalizing flow is composed.

Points are (rows, size), and the context that they are conditioned on is (rows, n_context), where
n_context may be 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ptheta.models.flows.elementwise import Elementwise
from ptheta.models.flows.masked import MaskedNetwork
from ptheta.models.neural.dense import Dense, zero_weights


class Layer(nn.Module, ABC):
    @abstractmethod
    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """The image z, a step nearer to the standard normal, and each row's log |det dz/dx|."""

    @abstractmethod
    def inverse(self, z: Tensor, context: Tensor) -> Tensor: ...

    def start(self, x: Tensor, context: Tensor) -> None:
        """Called once before training, with a sample of the layer's inputs."""


class Chain(Layer):
    """Layers, one after the other."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        super().__init__()
        self._layers = list(layers)
        self.layers = nn.ModuleList(self._layers)

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        total = x.new_zeros(len(x))
        for layer in self._layers:
            x, log_determinant = layer(x, context)
            total = total + log_determinant
        return x, total

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        for layer in reversed(self._layers):
            z = layer.inverse(z, context)
        return z

    def start(self, x: Tensor, context: Tensor) -> None:
        for layer in self._layers:
            layer.start(x, context)
            x = layer(x, context)[0]


class Autoregressive(Layer):
    """Each column is mapped given those before it (Papamakarios, Pavlakou and Murray 2017)."""

    def __init__(
        self,
        size: int,
        n_context: int,
        hidden: Sequence[int],
        elementwise: Elementwise,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.elementwise = elementwise
        outputs = [elementwise.n_parameters] * size
        self.network = MaskedNetwork([1] * size, outputs, n_context, hidden, rng)

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        parameters = self.network(x.T, context.T).unflatten(0, (x.shape[1], -1))
        z, log_slopes = self.elementwise.forward(x.T, parameters.transpose(0, 1))
        return z.T, log_slopes.sum(0)

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        columns = z.T.contiguous().unbind()
        return self.network.sweep(
            context.T, lambda at, parameters: self.elementwise.inverse(columns[at], parameters)
        ).T


class Coupling(Layer):
    """The later half of the columns is mapped given the first (Dinh et al. 2017)."""

    def __init__(
        self,
        size: int,
        n_context: int,
        hidden: Sequence[int],
        elementwise: Elementwise,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.elementwise, self.halves = elementwise, (size // 2, size - size // 2)
        n_outputs = elementwise.n_parameters * self.halves[1]
        self.network = Dense([self.halves[0] + n_context, *hidden, n_outputs], rng, last_gain=0.0)

    def _parameters_for(self, kept: Tensor, context: Tensor) -> Tensor:
        outputs = self.network(torch.cat([kept, context], 1))
        return outputs.unflatten(1, (-1, self.halves[1])).transpose(0, 1)

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        kept, moved = x.split_with_sizes(self.halves, 1)
        z, log_slopes = self.elementwise.forward(moved, self._parameters_for(kept, context))
        return torch.cat([kept, z], 1), log_slopes.sum(1)

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        kept, moved = z.split_with_sizes(self.halves, 1)
        x = self.elementwise.inverse(moved, self._parameters_for(kept, context))
        return torch.cat([kept, x], 1)


class Reverse(Layer):
    """The columns in reverse order."""

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return x.T.flip(0).T, x.new_zeros(len(x))

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        return z.T.flip(0).T


class _Matrix(Layer):
    @abstractmethod
    def _matrix(self) -> tuple[Tensor, Tensor]:
        """The matrix and its log determinant."""

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        matrix, log_determinant = self._matrix()
        return (matrix @ x.T).T, log_determinant.expand(len(x))

    def inverse(self, z: Tensor, context: Tensor) -> Tensor:
        return (self._matrix()[0].double().inverse().to(z) @ z.T).T


class Linear(_Matrix):
    """A learned matrix, as the product of two triangles (Kingma and Dhariwal 2018)."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.entries = zero_weights(size, size)

    def _matrix(self) -> tuple[Tensor, Tensor]:
        logs = self.entries.diagonal()
        upper = self.entries.triu(1) + logs.exp().diag()
        return torch.addmm(upper, self.entries.tril(-1), upper), logs.sum()


class Whitening(_Matrix):
    """The fixed triangle that takes the correlations out of the training rows."""

    triangle: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("triangle", torch.eye(size, dtype=torch.float32))

    def _matrix(self) -> tuple[Tensor, Tensor]:
        return self.triangle, self.triangle.diagonal().log().sum()

    def start(self, x: Tensor, context: Tensor) -> None:
        # Few rows for many columns show correlations that are not there.
        ridge = 1e-6 + min(1.0, (x.shape[1] / len(x)) ** 2)
        moments = x.T.double() @ x.double() / len(x) * (1 - ridge) + ridge * torch.eye(x.shape[1])
        self.triangle.copy_(torch.linalg.cholesky(moments).inverse())
