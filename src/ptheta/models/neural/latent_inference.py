"""Scores, samples and conditionals of a latent network, as functions of values."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.data.columns import Numbers
from ptheta.data.conditions import Allowed
from ptheta.data.encoding import Encoding, options_of
from ptheta.data.schema import Values, take_rows
from ptheta.distributions.categorical import draw_from_tables
from ptheta.distributions.truncated import draw_standard, log_mass
from ptheta.fitting.rejection import accepted
from ptheta.fitting.torch_mode import torch_mode
from ptheta.models.conditional import Conditional, Tabulated
from ptheta.models.mixtures.predictive import WarpedNormals
from ptheta.models.neural.blocks import map_blocks, map_random_blocks
from ptheta.models.neural.heads import Batch, Heads
from ptheta.models.neural.latents import Explicit, Implicit, Latents, resampled
from ptheta.models.neural.noise import Fresh, Noise, Repeatable
from ptheta.models.neural.packing import pack, unpack

_DRAWS_FOR_A_SAMPLE = 32
_DRAWS_FOR_A_CONDITIONAL = 256
_LEAST_PROPOSALS = 4096
_BLOCK_CELLS = 2**19


def _block_rows(heads: Heads, n_draws: int) -> int:
    return max(1, _BLOCK_CELLS // (n_draws * (heads.width + 128)))


def by_rows(
    heads: Heads, matrix: Array, work: Callable[[Batch, Noise], Tensor], n_draws: int = 1
) -> Floats:
    """A repeatable result for each row."""

    def block(at: slice) -> Array:
        rows = torch.from_numpy(matrix[at]).to(heads.dtype)
        return work(heads.read(rows), Repeatable(rows)).numpy()

    return np.concatenate(map_blocks(block, len(matrix), _block_rows(heads, n_draws)), dtype=float)


def log_prob(network: Explicit, encoding: Encoding, values: Values, n_draws: int) -> Floats:
    matrix, offset = pack(encoding, values)
    return offset + by_rows(
        network.heads,
        matrix,
        lambda batch, noise: network.log_marginal(batch, n_draws, noise),
        1 if network.has_closed_form and network.heads.is_complete(matrix) else n_draws,
    )


def _drawn(
    network: Latents,
    encoding: Encoding,
    latents: Callable[[slice, np.random.Generator], Tensor],
    n: int,
    rng: np.random.Generator,
    n_draws: int = 1,
) -> Values:
    """A row for each latent vector of each block."""
    heads = network.heads

    def block(at: slice, rng: np.random.Generator) -> tuple[Array, Array]:
        outputs = network.outputs(latents(at, rng))
        return heads.arrays(*heads.draw(outputs, Fresh(outputs, rng)))

    return _joined(encoding, map_random_blocks(block, n, _block_rows(heads, n_draws), rng))


def _joined(encoding: Encoding, parts: Sequence[tuple[Array, Array]]) -> Values:
    codes, numbers = map(np.concatenate, zip(*parts, strict=True))
    return unpack(encoding, codes, numbers)


def decoded(
    network: Latents, encoding: Encoding, latents: Tensor, rng: np.random.Generator | None = None
) -> Values:
    """A draw for each latent vector or, with no generator, its most likely row."""
    if rng:
        return _drawn(network, encoding, lambda at, _: latents[at], len(latents), rng)
    heads = network.heads

    def block(at: slice) -> tuple[Array, Array]:
        return heads.arrays(*heads.most_likely(network.outputs(latents[at].to(heads.dtype))))

    return _joined(encoding, map_blocks(block, len(latents), _block_rows(heads, 1)))


def draw(network: Latents, encoding: Encoding, n: int, rng: np.random.Generator) -> Values:
    def latents(at: slice, rng: np.random.Generator) -> Tensor:
        noise = Fresh.of_size(at.stop - at.start, rng)
        return network.mixed(network.prior(1, noise)[0], None, noise)

    return _drawn(network, encoding, latents, n, rng)


def draw_gaps(
    network: Latents, encoding: Encoding, values: Values, rng: np.random.Generator
) -> Values:
    rows = torch.from_numpy(pack(encoding, values)[0])

    def latents(at: slice, rng: np.random.Generator) -> Tensor:
        batch, noise = network.heads.read(rows[at]), Fresh(rows[at], rng)
        chosen = resampled(*network.posterior(batch, _DRAWS_FOR_A_SAMPLE, noise), noise)
        return network.mixed(chosen, batch, noise)

    return _drawn(network, encoding, latents, len(rows), rng, _DRAWS_FOR_A_SAMPLE)


class _Choices:
    """The ways in which one column can meet its condition: a set of levels, or heaps and ranges."""

    def __init__(self, heads: Heads, encoding: Encoding, j: int, intervals: Floats) -> None:
        self._heads, self._encoding, self._j = heads, encoding, j
        self._slots, column = encoding.slots[j], encoding.schema.columns[j]
        self._codes: Array = intervals[:, 0]
        self._values = self._codes
        self._options = np.empty((0, 6))
        if isinstance(column, Numbers):
            scale = column.scale
            in_heaps, options = options_of(scale, encoding.warps.get(j), intervals)
            in_heaps[[option.state for option in options if 0 <= option.state < scale.body]] = True
            self._codes = np.flatnonzero(in_heaps[: scale.body])
            self._values = scale.heaps[self._codes]
            in_body = [option for option in options if option.state == scale.body]
            self._options = np.reshape(in_body, (-1, 6))

    def _ends(self, outputs: Tensor) -> tuple[Floats, Floats, Floats, Floats]:
        """The means and deviations (n, 1), and the options' standardised ends (n, options)."""
        assert self._slots.numbers is not None
        means, scales = (
            part.double().numpy()[:, None]
            for part in self._heads.number(outputs, self._slots.numbers)
        )
        start, stop = ((self._options[:, end] - means) / scales for end in (1, 2))
        return means, scales, start, stop

    def log_chances(self, outputs: Tensor) -> Floats:
        """(n, choices)"""
        table = np.zeros((len(outputs), 1))
        if self._slots.levels is not None:
            table = self._heads.level(outputs, self._slots.levels).double().numpy()
        chances = table[:, self._codes.astype(int)]
        if not len(self._options):
            return chances
        _, scales, start, stop = self._ends(outputs)
        densities = -0.5 * np.minimum(np.abs(start), 1e140) ** 2 - np.log(
            scales * (2 * np.pi) ** 0.5
        )
        body = np.where(start < stop, log_mass(start, stop), densities)
        return np.hstack([chances, body + self._options[:, 3] + table[:, -1:]])

    def draw(self, outputs: Tensor, rng: np.random.Generator) -> Floats:
        logs, n_codes = self.log_chances(outputs), len(self._codes)
        chances = np.exp(logs - logs.max(axis=1, keepdims=True, initial=-1e300))
        chosen = draw_from_tables(chances, np.arange(len(logs)), rng)
        values = np.append(self._values, np.nan)[np.minimum(chosen, n_codes)]
        if len(rows := np.flatnonzero(chosen >= n_codes)):
            (means, scales, start, stop), at = self._ends(outputs), (rows, chosen[rows] - n_codes)
            images = means[rows, 0] + scales[rows, 0] * draw_standard(start[at], stop[at], rng)[0]
            options = self._options[at[1]]
            positions = self._encoding.warps[self._j].inverse(np.clip(images, *options[:, 1:3].T))
            values[rows] = np.clip(
                self._encoding.scale(self._j).value_at(positions), *options[:, 4:].T
            )
        return values


@torch_mode(inference=True)
def draw_allowed(
    network: Latents, encoding: Encoding, allowed: Allowed, n: int, rng: np.random.Generator
) -> Values:
    """Single values go into the posterior. Sets and ranges then weigh its draws."""
    heads = network.heads
    points = {j: own[0, 0] for j, own in allowed.items() if own.min() == own.max()}
    choices = {j: _Choices(heads, encoding, j, allowed[j]) for j in allowed if j not in points}
    known = [np.array([points.get(j, np.nan)]) for j in range(len(encoding.slots))]
    batch = heads.read(torch.from_numpy(pack(encoding, known)[0]))

    def weighed(at: slice, rng: np.random.Generator) -> tuple[Array, Floats]:
        noise, count = Fresh.of_size(1, rng), at.stop - at.start
        latents, weights = (
            network.importance(batch, count, noise)
            if points
            else (network.prior(count, noise), torch.zeros(count, 1))
        )
        log_weights = weights[:, 0].double().numpy()
        if choices:
            outputs = network.outputs(latents[:, 0])
            log_weights += sum(logsumexp(own.log_chances(outputs), 1) for own in choices.values())
        return latents[:, 0].numpy(), log_weights

    def propose(count: int) -> tuple[list[Array], Floats]:
        parts = map_random_blocks(weighed, count, _block_rows(heads, 1), rng)
        latents, log_weights = map(np.concatenate, zip(*parts, strict=True))
        return [latents], log_weights

    latents = torch.from_numpy(accepted(propose, n, rng, _LEAST_PROPOSALS)[0])
    given = [own.repeat(n) for own in known]

    def settled(at: slice, rng: np.random.Generator) -> Tensor:
        if choices:
            outputs = network.outputs(latents[at])
            for j, own in choices.items():
                given[j][at] = own.draw(outputs, rng)
        if isinstance(network, Implicit):
            return latents[at]
        rows = torch.from_numpy(pack(encoding, take_rows(given, at))[0])
        return network.mixed(latents[at], heads.read(rows), Fresh(rows, rng))

    drawn = _drawn(network, encoding, settled, n, rng)
    return [given[j] if j in allowed else own for j, own in enumerate(drawn)]


def conditionals(
    network: Latents, encoding: Encoding, values: Values, wanted: Mapping[int, Ints]
) -> dict[int, Conditional]:
    """The distributions of some unknown columns, each in its own rows, which are sorted."""
    heads, matrix = network.heads, pack(encoding, values)[0]

    def parts_of(j: int, picked: Tensor, outputs: Tensor, shares: Tensor) -> list[Array]:
        slots, table = encoding.slots[j], shares[:, picked, None]
        if slots.levels is not None:
            logits = heads.logits(outputs, slots.levels).index_select(1, picked)
            table = table * heads.log_table(logits).exp()
        parts = [table.sum(0)]
        if slots.numbers is not None:
            means, scales = heads.number(outputs, slots.numbers)
            parts += [table[..., -1].T, torch.stack([means.T[picked], scales.T[picked] ** 2], 1)]
        return [own.numpy() for own in parts]

    def block(at: slice) -> dict[int, list[Array]]:
        rows = torch.from_numpy(matrix[at])
        outputs, log_weights = network.posterior_outputs(
            heads.read(rows), _DRAWS_FOR_A_CONDITIONAL, Repeatable(rows)
        )
        shares = log_weights.double().softmax(0)
        picked = {
            j: own[slice(*own.searchsorted([at.start, at.stop]))] for j, own in wanted.items()
        }
        return {
            j: parts_of(j, torch.from_numpy(own - at.start), outputs, shares)
            for j, own in picked.items()
            # An empty part is needed only to give its shape where there is no other.
            if len(own) or not at.start
        }

    blocks = map_blocks(block, len(matrix), _block_rows(heads, _DRAWS_FOR_A_CONDITIONAL // 2))
    by_column = {j: zip(*(own[j] for own in blocks if j in own), strict=True) for j in wanted}
    return {
        j: _conditional(encoding, j, *(np.concatenate(own, dtype=float) for own in parts))
        for j, parts in by_column.items()
    }


def _conditional(encoding: Encoding, j: int, table: Floats, *normals: Floats) -> Conditional:
    column = encoding.schema.columns[j]
    if not isinstance(column, Numbers):
        return Tabulated(column, np.arange(table.shape[1], dtype=float), table)
    if not normals:
        return Tabulated(column, column.scale.heaps, table)
    return WarpedNormals(column, encoding.warps[j], table[:, :-1], *normals)
