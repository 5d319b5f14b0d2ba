"""PyTorch's fused AdamW, without the optimiser class, whose first use imports the compiler."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ptheta.fitting.plan import Plan


class AdamW:
    def __init__(self, network: nn.Module, plan: Plan) -> None:
        parameters = list(network.parameters())
        self._plan = plan
        self._places = {id(parameter): at for at, parameter in enumerate(parameters)}
        self.state = {
            "means": [torch.zeros_like(parameter) for parameter in parameters],
            "squares": [torch.zeros_like(parameter) for parameter in parameters],
            "steps": [parameter.new_zeros(()) for parameter in parameters],
        }

    def step(
        self, gradients: Sequence[Tensor | None], parameters: Sequence[Tensor], learning_rate: float
    ) -> None:
        """Move those of these parameters that have a gradient."""
        used = {at: gradient for at, gradient in enumerate(gradients) if gradient is not None}
        places = [self._places[id(parameters[at])] for at in used]
        means, squares, steps = ([own[at] for at in places] for own in self.state.values())
        with torch.no_grad():
            adamw(
                [parameters[at] for at in used],
                # The fused kernel reads every tensor as if it were contiguous.
                [gradient.contiguous() for gradient in used.values()],
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=self._plan.momentum,
                beta2=0.99,
                lr=learning_rate,
                weight_decay=self._plan.weight_decay,
                eps=1e-8,
                maximize=False,
            )
