"""The Muon optimizer (Jordan et al. 2024) for the filters of convolutions.

Muon is SGD with momentum whose update of a weight matrix is first orthogonalised.
`FastRecipe` in `fast_recipe.py` trains the default image network with it. `torch.optim.Muon` is
not used, because it takes only matrices, and iterates in bfloat16, which many CPUs emulate slowly.
"""

from typing import Any

import torch
from torch import Tensor

# The published coefficients a, b and c of the iteration X ← aX + (bG + cG²)X, where G = XXᵀ.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 3


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors, and singular values near 1.

    It uses the Newton-Schulz iteration, which needs only matrix products and no decomposition.
    """
    rows, columns = matrix.shape
    if rows > columns:
        # The Gram matrix of the transpose is smaller.
        return orthogonalise(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.addmm(x, polynomial, x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """SGD with Nesterov momentum, in which convolution weights take an orthogonalised step.

    Those weights are also held at a fixed norm, in place of weight decay. Each parameter group has
    an `lr`, a `momentum` and, optionally, a `weight_decay`.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every weight from its gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                update = self._nesterov_update(weight, group["momentum"], group["weight_decay"])
                is_convolution = weight.ndim == 4
                if is_convolution:
                    # Rescale the weight so that its filters have a root-mean-square norm of 1.
                    weight.mul_(len(weight) ** 0.5 / weight.norm())
                    update = _orthogonalise_filters(update)
                weight.add_(update, alpha=-group["lr"])

    def _nesterov_update(self, weight: Tensor, momentum: float, weight_decay: float) -> Tensor:
        gradient = weight.grad
        assert gradient is not None
        if weight_decay:
            gradient = gradient.add(weight, alpha=weight_decay)
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        velocity = state["momentum_buffer"].mul_(momentum).add_(gradient)
        return gradient.add(velocity, alpha=momentum)


def _orthogonalise_filters(update: Tensor) -> Tensor:
    """Orthogonalise (filters, channels, H, W) as a matrix with a row for each filter."""
    channels_last = update.movedim(1, -1)  # as it lies in memory, so flattening copies nothing
    return orthogonalise(channels_last.flatten(1)).reshape(channels_last.shape).movedim(-1, 1)
