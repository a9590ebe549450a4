"""A torch module that holds one independent MLP for each cross-validation fold.

K-fold cross-validation trains K models, each on all folds but one. Small MLPs train faster as one
batched network than one after another, so `FoldMLP` holds these fold models side by side. Its
activations are (rows, fold models, width), and no weight is shared.

To keep a fold model from learning its own held-out fold, the training loop draws each batch from a
single fold, and sets `head.active_models` to all the other models. Only those enter the loss.

This module is for training. A saved model predicts with `_models/mlp.py`, which computes the same
outputs in NumPy.
"""

from collections import OrderedDict
from typing import cast

import torch
from torch import Tensor, nn

from calmix._models.mlp import MLPArchitecture
from calmix._training.learners.task_settings import InitialGains
from calmix._training.learners.vectors.piecewise_linear import PiecewiseLinear
from calmix._utils.validation import lookup

_ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


class FoldMLP(nn.Sequential):
    """The MLPs of all folds. Its layers are named block1, block2 and so on, and then head.

    These names must not change. Saved runs contain them, and users pass them to Manifold Mixup to
    choose the layers whose activations it blends.
    """

    block1: nn.Sequential
    head: "FoldHead"

    def __init__(self, n_features: int, n_outputs: int, architecture: MLPArchitecture) -> None:
        activation = lookup("activation", architecture.activation, _ACTIVATIONS)
        n_models = architecture.members
        n_numeric = architecture.numbers

        # block1 holds the encoding of the input, and also the first hidden layer if there is one.
        encoding = PiecewiseLinear(n_features, n_numeric, architecture.bins)
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        block = nn.Sequential(encoding, FastDropout(architecture.input_dropout))
        layers["block1"] = block

        n_inputs = n_features + n_numeric * architecture.bins
        for depth in range(1, architecture.depth + 1):
            if depth > 1:
                block = nn.Sequential()
                layers[f"block{depth}"] = block
            block.append(FoldLinear(n_models, n_inputs, architecture.width))
            block.append(activation())
            block.append(FastDropout(architecture.dropout))
            n_inputs = architecture.width

        layers["head"] = FoldHead(n_models, n_inputs, n_outputs)
        super().__init__(layers)

    @property
    def encoding(self) -> PiecewiseLinear:
        """The first layer, which must be fitted to the data before training."""
        return cast(PiecewiseLinear, self.block1[0])

    @torch.no_grad()
    def scale_hidden_weights(self, gains: InitialGains) -> None:
        """Multiply the weights of each hidden layer by its gain."""
        linear_layers = [module for module in self.modules() if isinstance(module, FoldLinear)]
        for index, layer in enumerate(linear_layers[:-1]):  # The last one is the head.
            layer.weight.mul_(gains.first_layer if index == 0 else gains.later_layers)


class FoldLinear(nn.Linear):
    """A linear layer for each fold model, with their weights stacked in one matrix."""

    def __init__(self, n_models: int, n_inputs: int, n_outputs: int) -> None:
        super().__init__(n_inputs, n_models * n_outputs)
        self.n_models = n_models

    def forward(self, x: Tensor) -> Tensor:
        """Map (rows, models, inputs), or a shared (rows, inputs), to (rows, models, outputs)."""
        if x.ndim == 2:
            return super().forward(x).unflatten(1, (self.n_models, -1))
        weight = self.weight.view(self.n_models, -1, self.in_features)
        bias = self.bias.view(self.n_models, 1, -1)
        x_by_model = x.transpose(0, 1)
        return torch.baddbmm(bias, x_by_model, weight.mT).transpose(0, 1)


class FoldHead(FoldLinear):
    """The last layer. In evaluation it gives every fold model's outputs.

    In training it gives a pair: the mean output of the `active_models`, which a mixup variant may
    read as the prediction, and their separate outputs, from which the loss is computed.
    """

    active_models: Tensor  # the fold models that may learn from the current batch

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:  # type: ignore[override]
        output = super().forward(x)
        if not self.training:
            return output
        output = output.index_select(1, self.active_models)
        return output.mean(dim=1), output


class FastDropout(nn.Module):
    """Dropout with one mask for all fold models, in which each random byte decides one unit.

    Drawing random numbers is a large part of a small network's step. With `nn.Dropout`, a run of
    `calmix.train` took 5% more CPU time on up to 1,000 rows, and 8% to 16% more on larger tables.

    It is off under `torch.no_grad`, so that a mixup variant measures the distances between examples
    without dropout's noise.
    """

    def __init__(self, probability: float) -> None:
        super().__init__()
        # A unit is dropped if its random byte, from 0 to 255, is below this.
        self.cutoff = round(256 * probability)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.cutoff and self.training and torch.is_grad_enabled()):
            return x
        width = x.shape[-1]
        # Each random 64-bit integer supplies eight bytes.
        random_integers = torch.empty(len(x), (width + 7) // 8, dtype=torch.int64, device=x.device)
        random_bytes = random_integers.random_(-(2**63), None).view(torch.uint8)
        is_kept = random_bytes.ge_(self.cutoff)[:, :width]
        mask = is_kept.to(x.dtype).mul_(256 / (256 - self.cutoff))
        return x * (mask if x.ndim == 2 else mask[:, None])
