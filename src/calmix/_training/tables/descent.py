"""AdamW, and a running average of the weights that it visits, which predicts better than any one of them."""

import copy

import torch
from torch import nn
from torch.optim.adamw import adamw


class Descent:
    """`torch.optim.AdamW` spends more on its bookkeeping than a small table's step spends on arithmetic."""

    def __init__(self, network: nn.Module, decay: float, averaged_steps: int) -> None:
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.steps = 0
        self._decay, self._least_rate = decay, 1 / averaged_steps
        self._weights: list[torch.Tensor] = list(network.parameters())
        self._averages: list[torch.Tensor] = list(self.average.parameters())
        self._first, self._second = ([torch.zeros_like(weight) for weight in self._weights] for _ in range(2))
        self._counts = [weight.new_zeros(()) for weight in self._weights]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Use up the gradients."""
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        adamw(
            self._weights,
            gradients,
            self._first,
            self._second,
            [],
            self._counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.95,
            lr=rate,
            weight_decay=self._decay,
            eps=1e-8,
            maximize=False,
        )
        self.steps += 1
        torch._foreach_lerp_(self._averages, self._weights, max(2 / (self.steps + 1), self._least_rate))
        for weight in self._weights:
            weight.grad = None
