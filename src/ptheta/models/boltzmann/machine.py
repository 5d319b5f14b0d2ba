"""The energy of a Boltzmann machine, and Gibbs sampling in it.

Hidden units s are ±1/2. With x the features of a row, P the precisions of its numbers (1 for
levels) and m the data's mean features,

    -E(x, s) = b·Px + (Px - m)·W·s + c·s + s·J·s / 2 - (the sum of P x² / 2 over the numbers).

Centring both layers like this keeps the biases from having to follow every change of the weights.
"""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ptheta.models.boltzmann.layout import Layout
from ptheta.models.neural.dense import random_weights, zero_weights
from ptheta.models.neural.heads import LOG_ROOT_TWO_PI, Batch, Heads
from ptheta.models.neural.noise import Noise

_LEAST_LOG_SCALE = -2.5
_MEAN_FIELD_ROUNDS = 8


class Tempered(NamedTuple):
    """A machine's parameters, with the logits and means of its visible units as linear functions
    of the first hidden layer. `beta` blends its energy with that of independent columns.
    """

    beta: float
    biases: Tensor
    gains: Tensor | float
    log_scales: Tensor


class Machine(nn.Module):
    means: Tensor
    independent: Tensor
    links: Tensor

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__()
        self.layout, self.heads = layout, Heads(layout.packing)
        width, self.n_first, n_hidden = self.heads.width, layout.hidden[0], layout.n_hidden
        self.weights = random_weights(rng, 0.02, width, self.n_first)
        self.visible_biases, self.hidden_biases = zero_weights(width), zero_weights(n_hidden)
        self.log_scales = zero_weights(self.heads.n_numbers)
        coupled = 0 if layout.is_restricted else n_hidden
        self.couplings = random_weights(rng, 0.05, coupled, coupled)
        depths = np.arange(len(layout.hidden)).repeat(layout.hidden)[:coupled]
        links = np.isin(depths - depths[:, None], (0, 1) if layout.is_lateral else (1,))
        self.register_buffer("links", torch.from_numpy(np.triu(links, 1)).float(), persistent=False)
        self.register_buffer("means", torch.zeros(width, dtype=torch.float32))
        self.register_buffer("independent", torch.zeros(width, dtype=torch.float32))
        edges = (
            range(n_hidden + 1) if layout.is_lateral else np.cumsum([0, *layout.hidden]).tolist()
        )
        # The units of a block are not connected, so they are drawn together.
        self._blocks = [slice(*ends) for ends in itertools.pairwise(edges)]

    @torch.no_grad()
    def start_at(self, outputs: Tensor) -> None:
        self.independent.copy_(outputs)
        self.visible_biases.copy_(outputs)
        self.means.copy_(
            functional.pad(self.heads.probabilities(outputs), (0, self.heads.n_numbers))
        )

    def _per_feature(self, of_numbers: Tensor) -> Tensor:
        return functional.pad(of_numbers, (self.heads.width - len(of_numbers), 0), value=1.0)

    def _log_scales(self) -> Tensor:
        return self.log_scales.clamp(min=_LEAST_LOG_SCALE)

    def _scaled(self, features: Tensor) -> Tensor:
        if not self.heads.n_numbers:
            return features
        return features * self._per_feature(torch.exp(-2 * self._log_scales()))

    def _couplings(self) -> Tensor:
        upper = self.couplings * self.links
        return upper + upper.T

    def _coupling_terms(self, states: Tensor) -> Tensor | float:
        return (
            0.0 if self.layout.is_restricted else (states @ self._couplings() * states).sum(-1) / 2
        )

    def tempered(self, beta: float = 1.0) -> Tempered:
        precisions = torch.exp(-2 * self._log_scales())
        blended = 1 - beta + beta * precisions
        gains = beta * self._per_feature(precisions / blended) if len(blended) else beta
        biases = gains * self.visible_biases + (1 - beta) * self.independent
        return Tempered(beta, biases, gains, -0.5 * blended.log())

    def fields(self, features: Tensor) -> Tensor:
        """The logits of the hidden units, before they act on each other."""
        first = (self._scaled(features) - self.means) @ self.weights
        if self.n_first < self.layout.n_hidden:
            first = functional.pad(first, (0, self.layout.n_hidden - self.n_first))
        return first + self.hidden_biases

    def pulls(self, states: Tensor) -> Tensor:
        """What hidden states add to the visible logits and means."""
        return states[..., : self.n_first] @ self.weights.T

    def outputs_at(self, pulls: Tensor, at: Tempered) -> Tensor:
        outputs = at.biases + at.gains * pulls
        if not self.heads.n_numbers:
            return outputs
        return torch.cat([outputs, at.log_scales.expand(*pulls.shape[:-1], -1)], -1)

    def outputs(self, states: Tensor) -> Tensor:
        return self.outputs_at(self.pulls(states), self.tempered())

    def visible_terms(self, features: Tensor) -> Tensor:
        scaled, numbers = self._scaled(features), slice(self.heads.n_coded, None)
        return (
            scaled @ self.visible_biases
            - (scaled[..., numbers] * features[..., numbers]).sum(-1) / 2
        )

    def harmony(self, features: Tensor, fields: Tensor, states: Tensor) -> Tensor:
        """-E"""
        return (
            self.visible_terms(features) + (fields * states).sum(-1) + self._coupling_terms(states)
        )

    def log_visible(self, features: Tensor) -> Tensor:
        """Minus the free energy, in a restricted machine."""
        fields = self.fields(features)
        return self.visible_terms(features) + (functional.softplus(fields) - fields / 2).sum(-1)

    def log_hidden(
        self, states: Tensor, pulls: Tensor, outputs: Tensor, beta: float = 1.0
    ) -> Tensor:
        """The log of the sum of exp(-E) over all rows."""
        own = states @ self.hidden_biases - pulls @ self.means + self._coupling_terms(states)
        bits, many = self.heads.log_totals(outputs)
        total = beta * own + bits.sum(-1) + many.sum(-1)
        if not self.heads.n_numbers:
            return total
        means, log_scales = self.heads.split(outputs)[2:]
        return total + ((means / log_scales.exp()).square() / 2 + log_scales + LOG_ROOT_TWO_PI).sum(
            -1
        )

    def draw_visible(self, outputs: Tensor, noise: Noise) -> Tensor:
        codes, numbers = self.heads.draw(outputs, noise)
        return (
            codes if self.heads.n_bits == self.heads.width else self.heads.features(codes, numbers)
        )

    def draw_hidden(
        self, fields: Tensor, states: Tensor, noise: Noise, beta: float = 1.0
    ) -> Tensor:
        shares = noise.uniform(1, self.layout.n_hidden)[0]
        if self.layout.is_restricted:
            return (shares < torch.sigmoid(beta * fields)).to(fields.dtype).sub_(0.5)
        margins, couplings = (
            (beta * fields - shares.logit(1e-7)).T.contiguous(),
            beta * self._couplings(),
        )
        states = states.T.clone(memory_format=torch.contiguous_format)
        for block in self._blocks:
            states[block] = torch.addmm(margins[block], couplings[block], states).gt_(0).sub_(0.5)
        return states.T

    def sweep(self, states: Tensor, noise: Noise, clamped: Batch | None = None) -> Tensor:
        """One round of Gibbs sampling, in which the known cells of `clamped` stay as they are."""
        features = self.draw_visible(self.outputs(states), noise)
        return self.draw_hidden(self.fields(self._clamp(features, clamped)), states, noise)

    def _clamp(self, features: Tensor, batch: Batch | None) -> Tensor:
        if batch is None:
            return features
        if batch.known is None:
            return batch.features
        return torch.lerp(features, batch.features, batch.known[:, self.heads.owners])

    def settled(
        self, fields: Tensor, logits: Tensor | None = None, rounds: int = _MEAN_FIELD_ROUNDS
    ) -> Tensor:
        """The hidden units' logits in the mean-field approximation."""
        if self.layout.is_restricted:
            return fields
        logits, couplings = fields if logits is None else logits, self._couplings()
        for _ in range(rounds):
            logits = torch.lerp(logits, fields + (logits.sigmoid() - 0.5) @ couplings, 0.6)
        return logits

    def posterior_logits(self, batch: Batch) -> Tensor:
        """The same for rows whose unknown cells are settled along with the hidden units."""
        logits = self.settled(self.fields(self._clamp(self.means, batch)))
        for _ in range(0 if batch.known is None else _MEAN_FIELD_ROUNDS):
            outputs = self.outputs(logits.sigmoid() - 0.5)
            expected = torch.cat(
                [self.heads.probabilities(outputs), self.heads.split(outputs)[2]], 1
            )
            logits = self.settled(self.fields(self._clamp(expected, batch)), logits, 2)
        return logits
