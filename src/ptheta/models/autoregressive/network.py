"""The network of a NADE that takes its columns in any order.

A column's context is the sum of the embeddings of the columns before it, so one running sum gives
every conditional of a row (Larochelle and Murray 2011). Training in random orders teaches all the
others (Uria, Murray and Larochelle 2014). States are (columns, rows) here, with -1 for a gap.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptheta.core.arrays import Floats, Ints
from ptheta.fitting.objective import Trainable
from ptheta.models.autoregressive.layout import Habits, Layout
from ptheta.models.neural.dense import random_weights, zero_weights

# Columns are padded to the largest in their group; these sizes part the groups.
_GROUP_SIZES = (2, 8, 20, 64, 160, 400)
_BUMPS = 12
_OWN_PACE = 0.5
_LOG_PADDING = -1e4
_LOG_FORBIDDEN = -21.0
_SUM_BLOCK = 32


def _padded(vectors: Sequence[Floats], size: int, value: float) -> Tensor:
    return torch.tensor(
        np.array([np.pad(own, (0, size - len(own)), constant_values=value) for own in vectors]),
        dtype=torch.float32,
    )


class Group(nn.Module):
    """The embeddings and output weights of columns with similar numbers of states.

    Ordered states also share smooth functions of their location, and so learn from each other.
    """

    log_frequencies: Tensor
    basis: Tensor

    def __init__(
        self, layout: Layout, columns: list[int], is_ordered: bool, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.is_ordered, self.size = is_ordered, max(layout.sizes[j] for j in columns)
        n, width = len(columns), layout.head or layout.hidden
        # The sum over a wide table should start no larger than that over a narrow one.
        scale = 0.3 * min(1.0, (16 / len(layout.sizes)) ** 0.5)
        self.embeddings = random_weights(
            rng, scale * (0.15 if is_ordered else 1), n, self.size, layout.hidden
        )
        self.weights, self.bias = zero_weights(n, self.size, width), zero_weights(n, self.size)
        frequencies = _padded([layout.log_frequencies[j] for j in columns], self.size, _LOG_PADDING)
        self.register_buffer("log_frequencies", frequencies, persistent=False)
        if is_ordered:
            at = _padded([np.asarray(layout.locations[j]) for j in columns], self.size, 0.0)[
                ..., None
            ]
            centres = torch.linspace(-2.5, 2.5, _BUMPS, dtype=torch.float32)
            bumps = torch.exp(-0.75 * ((at - centres) / (centres[1] - centres[0])) ** 2)
            self.register_buffer("basis", torch.cat([at, bumps], dim=-1), persistent=False)
            self.smooth_embeddings = random_weights(rng, scale * 0.6, n, _BUMPS + 1, layout.hidden)
            self.smooth_weights = zero_weights(n, _BUMPS + 1, width)

    def table(self) -> Tensor:
        if not self.is_ordered:
            return self.embeddings
        return torch.baddbmm(self.embeddings, self.basis, self.smooth_embeddings, beta=_OWN_PACE)

    def output_layer(self) -> tuple[Tensor, Tensor]:
        """Weights (columns, states, width) and biases (columns, states, 1)."""
        weights: Tensor = self.weights
        if self.is_ordered:
            weights = torch.baddbmm(weights, self.basis, self.smooth_weights, beta=_OWN_PACE)
        return weights, (self.bias + self.log_frequencies)[..., None]

    def logits(self, hidden: Tensor) -> Tensor:
        """From (columns, rows, width) to (columns, states, rows)."""
        weights, bias = self.output_layer()
        return torch.baddbmm(bias, weights, hidden.mT)


class Predictor(NamedTuple):
    """One column's share of a fitted network. Its states' embeddings are `table[start:]`.

    max(context, `floor`) is the first layer less its bias, which the next layer's takes in.
    `rules` pairs a source column with what each of its states adds to the logits.
    """

    start: int
    floor: Tensor
    layers: list[tuple[Tensor, Tensor]]
    rules: list[tuple[int, Tensor]]

    def logits(self, context: Tensor, states: Mapping[int, Ints]) -> Tensor:
        """(states, rows), from the known cells' summed embeddings and the sources' states."""
        sums = torch.addmm(*self.layers[0], torch.maximum(context, self.floor).T)
        for bias, weights in self.layers[1:]:
            sums = torch.addmm(bias, weights, sums.relu_())
        for source, table in self.rules:
            sums += table[:, torch.from_numpy(states[source])]
        return sums


class Network(Trainable):
    """Inside, columns are sorted by group. `place` gives each column's position in that order."""

    starts: Tensor
    columns: Tensor

    def __init__(self, layout: Layout, habits: Habits, rng: np.random.Generator) -> None:
        super().__init__()
        self.layout, self.habits, sizes = layout, habits, layout.sizes

        def kind(j: int) -> tuple[bool, int]:
            return layout.locations[j] is not None and sizes[j] > 8, int(
                np.searchsorted(_GROUP_SIZES, sizes[j])
            )

        columns = sorted(range(len(sizes)), key=kind)
        members = [(key[0], list(own)) for key, own in itertools.groupby(columns, kind)]
        self.place = np.argsort(columns)
        self._groups = [Group(layout, own, is_ordered, rng) for is_ordered, own in members]
        self.groups = nn.ModuleList(self._groups)
        self.counts = [len(own) for _, own in members]
        self.homes = [(group, at) for group, count in enumerate(self.counts) for at in range(count)]
        padded_sizes = [self._groups[group].size for group, _ in self.homes]
        # Row 0 of the table of all embeddings is zero, for gaps.
        self.register_buffer(
            "starts", torch.tensor(np.cumsum([1, *padded_sizes[:-1]]))[:, None], persistent=False
        )
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.target_bias = zero_weights(len(sizes), 1, layout.hidden)
        if layout.head:
            self.head_weights = random_weights(
                rng, layout.hidden**-0.5, len(sizes), layout.hidden, layout.head
            )
            self.head_bias = zero_weights(len(sizes), 1, layout.head)
        self.rules: list[tuple[int, int]] = []
        for rule in layout.rules:
            self._add_rule(
                self.place[rule.source], self.place[rule.target], rule.forbidden, padded_sizes
            )
            self._add_rule(
                self.place[rule.target], self.place[rule.source], rule.forbidden.T, padded_sizes
            )

    def _add_rule(
        self, source: int, target: int, forbidden: np.ndarray, padded_sizes: list[int]
    ) -> None:
        # The last row, which a gap's -1 finds, forbids nothing.
        table = np.pad(
            forbidden * _LOG_FORBIDDEN, ((0, 1), (0, padded_sizes[target] - forbidden.shape[1]))
        )
        self.register_buffer(
            f"rule_{len(self.rules)}", torch.tensor(table.T, dtype=torch.float32), persistent=False
        )
        self.rules.append((source, target))

    def inside(self, rows: Tensor) -> Tensor:
        """(rows, columns) as users order them, to (columns, rows) as the network does."""
        return rows.T[self.columns].long()

    def table(self) -> Tensor:
        tables = [group.table().flatten(0, 1) for group in self._groups]
        return torch.cat([tables[0].new_zeros(1, self.layout.hidden), *tables])

    def table_rows(self, states: Tensor) -> Tensor:
        return (states + self.starts) * (states >= 0)

    def _contexts(self, states: Tensor, ranks: Tensor) -> Tensor:
        """For each column, the sum of the embeddings of the columns of lower rank."""
        table, rows = self.table() if self.training else self.final_table, self.table_rows(states)
        if len(states) > _SUM_BLOCK:
            return _running_sums(table, rows, ranks)
        embedded = table.index_select(0, rows.flatten()).view(len(states), -1)
        return ((ranks < ranks[:, None]).to(table.dtype) @ embedded).view(*states.shape, -1)

    def _hidden(self, contexts: Tensor, kept: Tensor | None) -> Tensor:
        hidden = (contexts + self.target_bias).relu_()
        if kept is not None:
            hidden = hidden * kept
        if not self.layout.head:
            return hidden
        return torch.baddbmm(self.head_bias, hidden, self.head_weights).relu_()

    def logits(self, states: Tensor, order: Ints, kept: Tensor | None = None) -> list[Tensor]:
        """Every column's logits given those before it in `order`, by group."""
        ranks = np.argsort(self.place[order])
        contexts = self._contexts(states, torch.as_tensor(ranks, device=states.device))
        logits = [
            group.logits(hidden)
            for group, hidden in zip(
                self._groups,
                torch.split(self._hidden(contexts, kept), self.counts),
                strict=True,
            )
        ]
        for index, (source, target) in enumerate(self.rules):
            if ranks[source] < ranks[target]:
                group, at = self.homes[target]
                logits[group][at] += self.get_buffer(f"rule_{index}")[:, states[source]]
        return logits

    @cached_property
    def predictors(self) -> list[Predictor]:
        """Of each column inside, once the weights no longer change."""
        predictors, outputs = [], [group.output_layer() for group in self._groups]
        sizes, starts = np.take(self.layout.sizes, self.columns.numpy()), self.starts[:, 0].tolist()
        for column, ((group, at), size) in enumerate(zip(self.homes, sizes, strict=True)):
            weights, bias = (own[at, :size] for own in outputs[group])
            layers = [(bias, weights)]
            if self.layout.head:
                layers.insert(0, (self.head_bias[column].T, self.head_weights[column].T))
            (bias, weights), shift = layers[0], self.target_bias[column]
            layers[0] = torch.addmm(bias, weights, shift.T), weights
            rules = [
                (source, self.get_buffer(f"rule_{index}")[:size])
                for index, (source, target) in enumerate(self.rules)
                if target == column
            ]
            predictors.append(Predictor(starts[column], -shift, layers, rules))
        return predictors

    @cached_property
    def final_table(self) -> Tensor:
        return self.table()

    def cell_losses(self, states: Tensor, order: Ints, kept: Tensor | None = None) -> Tensor:
        """-log p of each cell, (columns, rows); 0 for a gap."""
        pairs = zip(self.logits(states, order, kept), torch.split(states, self.counts), strict=True)
        return torch.cat(
            [
                functional.cross_entropy(logits, own, ignore_index=-1, reduction="none")
                for logits, own in pairs
            ]
        )

    def loss(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        habits, kept = self.habits, None
        order = (
            self.layout.main_order
            if rng.random() < habits.main_order_share
            else rng.permutation(len(self.place))
        )
        if habits.dropout:
            is_kept = rng.random((len(rows), self.layout.hidden), np.float32) >= habits.dropout
            kept = torch.from_numpy(is_kept).to(rows.device) / (1 - habits.dropout)
        loss = self.cell_losses(self.inside(rows), order, kept).sum() / len(rows)
        for group in self._groups if habits.sparsity else ():
            loss = loss + habits.sparsity * (
                group.embeddings.abs().sum() + group.weights.abs().sum()
            )
        return loss

    def validation_losses(self, rows: Tensor, part: int) -> Tensor:
        order = (
            np.random.default_rng(part).permutation(len(self.place))
            if part % 2
            else self.layout.main_order
        )
        return self.cell_losses(self.inside(rows), order).sum(0)


def _running_sums(table: Tensor, rows: Tensor, ranks: Tensor) -> Tensor:
    """`Network._contexts` for a wide table: triangular products in blocks, far quicker than
    cumsum.
    """
    (n_columns, n_rows), size = rows.shape, _SUM_BLOCK // 2
    n_blocks = -(-n_columns // size)
    ordered = functional.pad(rows[ranks.argsort()], (0, 0, 0, n_blocks * size - n_columns))
    blocks = table.index_select(0, ordered.flatten()).view(n_blocks, size, -1)
    earlier = table.new_ones(n_blocks, n_blocks).tril(-1) @ blocks.sum(1)
    within = table.new_ones(size, size).tril(-1).expand(n_blocks, size, size)
    return (
        torch.baddbmm(earlier[:, None], within, blocks)
        .view(n_blocks * size, n_rows, -1)
        .index_select(0, ranks)
    )
