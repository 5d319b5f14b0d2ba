"""Monotone maps of single numbers. Inputs of any shape have parameters (n_parameters, *shape)."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ptheta.models.flows.kernels import LARGEST_LOG_SCALE


def _limited(raw: Tensor) -> Tensor:
    return raw / torch.add(raw.new_ones(()), raw.abs(), alpha=1 / LARGEST_LOG_SCALE)


class Elementwise(ABC):
    """Parameters of zero should give the identity, where training starts."""

    n_parameters: int

    @abstractmethod
    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The images, and the log derivatives."""

    @abstractmethod
    def inverse(self, z: Tensor, parameters: Tensor) -> Tensor: ...


class Affine(Elementwise):
    """z = (x - shift) · scale"""

    n_parameters = 2

    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        shift, raw = parameters.unbind()
        log_scale = _limited(raw)
        return (x - shift) * log_scale.exp(), log_scale

    def inverse(self, z: Tensor, parameters: Tensor) -> Tensor:
        shift, raw = parameters.unbind()
        return torch.addcdiv(shift, z, _limited(raw).exp())


class _Bin(NamedTuple):
    left: Tensor
    width: Tensor
    bottom: Tensor
    height: Tensor
    first_slope: Tensor
    last_slope: Tensor


class Spline(Elementwise):
    """An affine map, then a rational-quadratic spline from -bound to bound, and the identity
    outside (Durkan, Bekasov, Murray and Papamakarios 2019).
    """

    def __init__(self, n_bins: int = 8, bound: float = 4.0) -> None:
        self.n_bins, self.bound, self.n_parameters = n_bins, bound, 3 * n_bins + 1
        self._affine = Affine()

    def _bin(self, points: Tensor, raw: Tensor, axis: int) -> _Bin:
        """The bin of each point, which lies on the axis of inputs (0) or of images (1)."""
        sizes, slopes = _limited(raw).exp().split_with_sizes((2 * self.n_bins, self.n_bins - 1))
        sizes = torch.unflatten(sizes, 0, (2, self.n_bins))
        sizes = sizes * (2 * self.bound / sizes.sum(1, keepdim=True))
        # A product with a triangle is far quicker than a running sum along the first axis.
        before = torch.ones(self.n_bins, self.n_bins).tril(-1).to(sizes)
        starts = (before @ sizes.flatten(2)).view(sizes.shape) - self.bound
        index = (starts[axis, 1:] <= points).sum(0, keepdim=True)
        both = index.expand(2, 1, *points.shape)
        (left, bottom), (width, height) = starts.gather(1, both)[:, 0], sizes.gather(1, both)[:, 0]
        slopes = functional.pad(slopes, (0, 0) * points.ndim + (1, 1), value=1.0)
        return _Bin(left, width, bottom, height, *slopes.gather(0, torch.cat([index, index + 1])))

    def forward(self, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        affine, raw = parameters.split_with_sizes((2, self.n_parameters - 2))
        x, log_scale = self._affine.forward(x, affine)
        inside = x.clamp(-self.bound, self.bound)
        left, width, bottom, height, first, last = self._bin(inside, raw, 0)
        slope, share = height / width, ((inside - left) / width).clamp(0, 1)
        rest = 1 - share
        middle, square = share * rest, share.square()
        denominator = slope + (first + last - 2 * slope) * middle
        z = bottom + height * (slope * square + first * middle) / denominator
        numerator = last * square + 2 * slope * middle + first * rest.square()
        log_slope = torch.log(numerator * (slope / denominator).square())
        return z + (x - inside), log_scale + log_slope * (x == inside)

    def inverse(self, z: Tensor, parameters: Tensor) -> Tensor:
        affine, raw = parameters.split_with_sizes((2, self.n_parameters - 2))
        inside = z.clamp(-self.bound, self.bound)
        left, width, bottom, height, first, last = self._bin(inside, raw, 1)
        slope, risen = height / width, ((inside - bottom) / height).clamp(0, 1)
        # The discriminant as a sum of squares, so that rounding cannot make it negative.
        lean = first * (1 - risen) - last * risen
        root = torch.sqrt(lean.square() + 4 * slope.square() * risen * (1 - risen))
        ahead = torch.where(lean > 0, 2 * slope * risen, root - lean)
        behind = torch.where(lean > 0, root + lean, 2 * slope * (1 - risen))
        x = left + width * ahead / (ahead + behind)
        return self._affine.inverse(x + (z - inside), affine)
