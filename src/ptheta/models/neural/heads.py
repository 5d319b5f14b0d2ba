"""The inputs and output distributions of the column types, for every network that sees whole rows.

Features are the bits of levels with two codes, then the other levels one-hot, then the numbers.
Outputs are the logits and means in the same places, followed by the numbers' log deviations.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.special import log_ndtr, ndtri

from ptheta.core.arrays import Array, Floats
from ptheta.models.neural.noise import Noise
from ptheta.models.neural.packing import REACH, Packing, log_frequencies

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Within this, exponentials can be summed in single precision without a shift.
_LARGEST_LOGIT = 60.0
# A cell narrower than this many deviations counts as its centre.
_NARROW = 0.02
# Sums within levels are products with a matrix, for so many at a time, so they grow linearly.
_LEVELS_AT_ONCE = 32


class Batch(NamedTuple):
    """Unknown features are 0. `known` has a 1 or 0 for each bit, other level and number, and is
    None if all are known. `centres` and `halves` are the numbers' cells.
    """

    features: Tensor
    known: Tensor | None
    centres: Tensor
    halves: Tensor | None


def log_standard(points: Tensor) -> Tensor:
    """The standard normal's log density, summed over the last axis."""
    return -0.5 * points.square().sum(-1) - LOG_ROOT_TWO_PI * points.shape[-1]


def log_normal(points: Tensor, means: Tensor, log_scales: Tensor) -> Tensor:
    return log_standard((points - means) * torch.exp(-log_scales)) - log_scales.sum(-1)


def log_cells(centres: Tensor, halves: Tensor | None, means: Tensor, log_scales: Tensor) -> Tensor:
    """The log of a normal's mean density in each cell."""
    precisions = torch.exp(-log_scales)
    distances = ((centres - means) * precisions).abs()
    at_centres = -0.5 * distances.square() - log_scales - LOG_ROOT_TWO_PI
    if halves is None:
        return at_centres
    reaches = (halves * precisions).clamp(min=_NARROW)
    near, far = log_ndtr(reaches - distances), log_ndtr(-reaches - distances)
    masses = near + torch.log(-torch.expm1((far - near).clamp(max=-1e-7)))
    return torch.where(reaches > _NARROW, masses - torch.log(2 * reaches) - log_scales, at_centres)


def point_inside(centres: Tensor, halves: Tensor, shares: Tensor | float) -> Tensor:
    """The standard normal's quantiles within cells."""
    # Mirrored into the lower tail, where probabilities keep their precision.
    sides = 1 - 2 * (centres > 0).to(centres.dtype)
    lower, upper = sides * centres - halves, sides * centres + halves
    start, stop = torch.exp(log_ndtr(lower)), torch.exp(log_ndtr(upper))
    points = ndtri((start + (stop - start) * shares).clamp(max=1 - 1e-7))
    return sides * torch.clamp(points, lower, upper)


class Heads(nn.Module):
    order: Tensor
    starts: Tensor
    last_codes: Tensor
    members: Tensor
    owners: Tensor

    def __init__(self, packing: Packing) -> None:
        super().__init__()
        sizes = np.array(packing.sizes, np.int64)
        order = np.argsort(sizes > 2, kind="stable")
        self.packing, self.n_bits = packing, int((sizes == 2).sum())
        self.n_levels, self.n_numbers, self.width = (
            len(sizes),
            packing.n_numbers,
            packing.n_features,
        )
        self.n_coded = self.width - self.n_numbers
        self.n_hot = self.n_coded - self.n_bits
        # Where each level of the matrix is among the bits and other levels.
        self.place = np.argsort(order)
        many = sizes[order][self.n_bits :]
        lengths = np.r_[np.ones(self.n_bits, int), many, np.ones(self.n_numbers, int)]
        self.edges = np.r_[0, lengths.cumsum()].tolist()
        self._runs = [
            int(many[at : at + _LEVELS_AT_ONCE].sum())
            for at in range(0, len(many), _LEVELS_AT_ONCE)
        ]
        members = np.eye(min(len(many), _LEVELS_AT_ONCE), dtype=np.float32)
        for name, array in {
            "order": order,
            "starts": many.cumsum() - many,
            "last_codes": many - 1,
            "members": members[np.arange(len(many)).repeat(many) % _LEVELS_AT_ONCE],
            "owners": np.arange(len(lengths)).repeat(lengths),
        }.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    @property
    def dtype(self) -> torch.dtype:
        return self.members.dtype

    def split(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Bits, other levels, numbers and whatever follows."""
        sizes = self.n_bits, self.n_hot, self.n_numbers, outputs.shape[-1] - self.width
        return outputs.split_with_sizes(sizes, -1)

    def _split_known(self, batch: Batch) -> tuple[Tensor, ...]:
        known = batch.known
        if known is None:
            known = batch.features.new_ones(self.packing.n_slots)
        return known.split_with_sizes((self.n_bits, len(self.starts), self.n_numbers), -1)

    def is_complete(self, rows: Tensor | Array) -> bool:
        has_levels = self.n_levels and len(rows)
        return not (
            math.isnan(rows.sum().item()) or (has_levels and rows[:, : self.n_levels].min() < 0)
        )

    def read(self, rows: Tensor) -> Batch:
        """A number on a grid has the median of its cell for its feature."""
        codes, centres = rows[:, : self.n_levels], rows[:, self.n_levels : self.packing.n_slots]
        if self.n_hot and self.n_bits:
            codes = codes[:, self.order]
        known = None
        if not self.is_complete(rows):
            known = torch.cat([codes >= 0, ~centres.isnan()], 1).to(rows.dtype)
            centres = centres.nan_to_num()
        halves = rows[:, self.packing.n_slots :] if self.packing.has_cells else None
        numbers = centres if halves is None else point_inside(centres, halves, 0.5)
        return Batch(self.features(codes, numbers), known, centres, halves)

    def features(self, codes: Tensor, numbers: Tensor) -> Tensor:
        """From codes in the order of the features."""
        if not self.n_levels:
            return numbers
        bits, many = codes[..., : self.n_bits], codes[..., self.n_bits :]
        hot = numbers.new_zeros(*codes.shape[:-1], self.n_hot)
        hot.scatter_(-1, many.long().clamp(min=0) + self.starts, (many >= 0).to(hot.dtype))
        return torch.cat([bits.clamp(min=0), hot, numbers], -1)

    def hidden(self, batch: Batch, kept: Tensor) -> Batch:
        """The batch with gaps where `kept` is 0."""
        known = kept if batch.known is None else kept * batch.known
        return batch._replace(features=batch.features * known[:, self.owners], known=known)

    def dequantised(self, batch: Batch, n_draws: int, noise: Noise) -> tuple[Tensor, Tensor]:
        """Numbers (draws, rows, numbers) inside their cells, and the log importance weights that
        turn a density there into the cells' mean density. An unknown number's cell is everything.
        """
        centres, halves = batch.centres, batch.halves
        if halves is None and batch.known is None:
            return centres[None], centres.new_zeros(1, len(centres))
        known = self._split_known(batch)[2]
        halves = (0 if halves is None else halves) * known + REACH * (1 - known)
        points = point_inside(centres, halves, noise.uniform(n_draws, self.n_numbers))
        zero = centres.new_zeros(())
        log_masses = (log_cells(centres, halves, zero, zero) * known).sum(-1)
        return points, log_masses - log_standard(points)

    def _exponentials(self, logits: Tensor) -> Tensor:
        return logits.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT).exp()

    def _by_runs(self, work: Callable[[Tensor, Tensor], Tensor], heights: Tensor) -> Tensor:
        """`work(heights, members)` for the levels with more than two codes."""
        if len(self._runs) < 2:
            return work(heights, self.members)
        members = self.members.split_with_sizes(self._runs)
        return torch.cat(list(map(work, heights.split_with_sizes(self._runs, -1), members)), -1)

    def log_totals(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The log normalisers of the bits and of the other levels."""
        bits, logits, *_ = self.split(outputs)
        totals = self._by_runs(torch.matmul, self._exponentials(logits))
        return functional.softplus(bits), totals[..., : len(self.starts)].log()

    def probabilities(self, outputs: Tensor) -> Tensor:
        """The expected features of the levels."""
        bits, logits, *_ = self.split(outputs)
        heights = self._exponentials(logits)
        totals = self._by_runs(lambda own, members: own @ members @ members.T, heights)
        return torch.cat([bits.sigmoid(), heights / totals], -1)

    def level_log_prob(self, batch: Batch, outputs: Tensor) -> Tensor:
        n_features, (bits, many) = self.width - self.n_numbers, self.log_totals(outputs)
        if batch.known is not None:
            known = self._split_known(batch)
            bits, many = bits * known[0], many * known[1]
        logits = outputs[..., :n_features]
        if self.n_hot:
            logits = logits.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        return (batch.features[..., :n_features] * logits).sum(-1) - bits.sum(-1) - many.sum(-1)

    def log_prob(self, batch: Batch, outputs: Tensor) -> Tensor:
        """Of the known cells of each row, for outputs (..., rows, outputs)."""
        total = self.level_log_prob(batch, outputs) if self.n_levels else outputs[..., :0].sum(-1)
        if not self.n_numbers:
            return total
        cells = log_cells(batch.centres, batch.halves, *self.split(outputs)[2:])
        return total + (cells * self._split_known(batch)[2]).sum(-1)

    def pairwise_log_prob(self, batch: Batch, outputs: Tensor) -> Tensor:
        """(rows, outputs): every row under every output, with cells taken as points."""
        bits, logits, means, log_scales = self.split(outputs)
        precisions, numbers = torch.exp(-2 * log_scales), self.split(batch.features)[2]
        known = [part.expand(len(numbers), -1) for part in self._split_known(batch)]
        totals = [*self.log_totals(outputs), 0.5 * means.square() * precisions + log_scales]
        slopes = [bits, logits.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT), means * precisions]
        return torch.cat([batch.features, -0.5 * numbers.square(), -torch.cat(known, 1)], 1) @ (
            torch.cat([*slopes, precisions, *totals], 1).T
        )

    def draw(self, outputs: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Codes in the order of the features, and numbers, for outputs (rows, outputs)."""
        bits, _, means, log_scales = self.split(outputs)
        shares = noise.uniform(1, self.n_levels)[0]
        codes = (shares[:, : self.n_bits] < bits.sigmoid()).to(outputs.dtype)
        if self.n_hot:
            # Each level's probabilities sum to 1, so one running sum serves them all.
            running = self.probabilities(outputs)[:, self.n_bits :].cumsum(1, dtype=torch.float64)
            targets = shares[:, self.n_bits :].double() + torch.arange(len(self.starts)).to(running)
            many = torch.searchsorted(running, targets, right=True) - self.starts
            codes = torch.cat([codes, torch.minimum(many.clamp(min=0), self.last_codes)], 1)
        return codes, means + log_scales.exp() * noise.normal(1, self.n_numbers)[0]

    def most_likely(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        tables = [self.level(outputs, slot) for slot in self.order.tolist()]
        codes = [table.argmax(-1, keepdim=True) for table in tables]
        return torch.cat([outputs[:, :0], *codes], 1), self.split(outputs)[2]

    def level(self, outputs: Tensor, slot: int) -> Tensor:
        """The log probabilities of one level of the matrix."""
        return self.log_table(self.logits(outputs, slot))

    def logits(self, outputs: Tensor, slot: int) -> Tensor:
        at = self.place[slot]
        return outputs[..., self.edges[at] : self.edges[at + 1]]

    @staticmethod
    def log_table(logits: Tensor) -> Tensor:
        """From one level's logits; a bit has only one."""
        both = functional.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits
        return both.log_softmax(-1)

    def number(self, outputs: Tensor, slot: int) -> tuple[Tensor, Tensor]:
        """The means and deviations of one number."""
        _, _, means, log_scales = self.split(outputs)
        return means[..., slot], log_scales[..., slot].exp()

    def arrays(self, codes: Tensor, numbers: Tensor) -> tuple[Array, Array]:
        """As `unpack` takes them."""
        return codes.to(torch.int32).numpy()[:, self.place], numbers.numpy()

    def independent_outputs(self, matrix: Array, weights: Floats | None) -> Tensor:
        """The logits and means that describe each column alone: where training starts."""
        tables = log_frequencies(matrix, self.packing.sizes, weights)
        logits = [
            np.diff(own) if len(own) == 2 else own for own in map(tables.__getitem__, self.order)
        ]
        return torch.tensor(
            np.concatenate([*logits, np.zeros(self.n_numbers)]), dtype=torch.float32
        )
