"""The distribution of a pixel, given a network's outputs for it."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ptheta.data.images.form import Form
from ptheta.models.neural.noise import Noise

LOG_SCALES = (-7.0, 3.0)
FIRST_LOG_SCALE = -1.5


class Head:
    """Each channel is a Bernoulli, or a mixture of logistics that is integrated over each level
    (Salimans et al. 2017). Its logit or means move linearly with the channels before it.
    """

    def __init__(self, form: Form, n_components: int) -> None:
        self.is_binary, self.n_channels = form.n_levels == 2, form.n_channels
        self.size = 1 if self.is_binary else n_components
        self.half = 1 / (form.n_levels - 1)
        own = form.n_channels
        self.parts = [own, own * (not self.is_binary), own * (self.size > 1), own * (own - 1) // 2]
        self.width = self.size * sum(self.parts)

    def _split(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Means, log scales, the components' logits, and slopes: (..., channels, components)."""
        return outputs.unflatten(-1, (-1, self.size)).split_with_sizes(self.parts, -2)

    @staticmethod
    def _scales(raw: Tensor) -> Tensor:
        return (raw + FIRST_LOG_SCALE).clamp(*LOG_SCALES).exp()

    @staticmethod
    def _moved(means: Tensor, slopes: Tensor, earlier: list[Tensor]) -> Tensor:
        """The means of the channel that follows the `earlier` ones."""
        at = len(earlier)
        own = means[..., at, :]
        for before, value in enumerate(earlier):
            own = own + slopes[..., at * (at - 1) // 2 + before, :] * value
        return own

    def log_prob(self, outputs: Tensor, x: Tensor) -> Tensor:
        """Of each pixel. The darkest and the brightest level take the tails."""
        means, raw, logits, slopes = self._split(outputs)
        if self.n_channels > 1:
            given = list(x.split(1, -1))
            moved = [self._moved(means, slopes, given[:at]) for at in range(self.n_channels)]
            means = torch.stack(moved, -2)
        x = x[..., None]
        if self.is_binary:
            return logsigmoid(x * means).sum((-2, -1))
        precisions = self._scales(raw).reciprocal()
        centres, halves = (x - means) * precisions, self.half * precisions
        has_top, has_bottom = x < 1 - self.half, x > self.half - 1
        # F(b) - F(a) = F(b) F(-a) (1 - exp(a - b)), which loses nothing far in the tails.
        logs = (
            has_top * logsigmoid(centres + halves)
            + has_bottom * logsigmoid(halves - centres)
            + (has_top & has_bottom) * (-torch.expm1(-2 * halves)).log()
        )
        if self.size > 1:
            logs = (logs + logits - logits.logsumexp(-1, keepdim=True)).logsumexp(-1, keepdim=True)
        return logs.sum((-2, -1))

    def chances(self, noise: Noise, sides: tuple[int, int], temperature: float) -> Tensor:
        """(n, *sides, channels, draws): logistic noise, and Gumbel noise to choose a component."""
        shape = *sides, self.n_channels, 1 + self.size * (self.size > 1)
        shares = noise.uniform(1, torch.Size(shape).numel())[0].unflatten(1, shape).clamp(min=3e-8)
        return temperature * torch.cat(
            [shares[..., :1].logit(), -(-shares[..., 1:].log()).log()], -1
        )

    def draw(self, outputs: Tensor, chances: Tensor | None = None) -> Tensor:
        """Valid pixels, which pass gradients on as if they were not rounded.

        With no `chances`, the centre of a single component, which is not rounded.
        """
        means, raw, logits, slopes = self._split(outputs)
        if chances is not None:
            spread = chances if self.is_binary else chances[..., :1] * self._scales(raw)
            means = means + spread
        drawn: list[Tensor] = []
        for at in range(self.n_channels):
            value = self._moved(means, slopes, drawn)
            if self.size > 1:
                assert chances is not None
                chosen = (logits[..., at, :] + chances[..., at, 1:]).argmax(-1, keepdim=True)
                value = value.gather(-1, chosen)
            value = (value / 2).tanh() if self.is_binary else value.clamp(-1, 1)
            drawn.append(value if chances is None else self.rounded(value))
        return drawn[0] if len(drawn) == 1 else torch.cat(drawn, -1)

    def rounded(self, x: Tensor) -> Tensor:
        # Levels are the odd multiples of a half.
        exact = (x.detach() * (0.5 / self.half)).floor_().mul_(2 * self.half).add_(self.half)
        return x + (exact - x.detach()) if x.requires_grad else exact
