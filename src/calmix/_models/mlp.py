"""The network for tables."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from calmix._errors import check_count


class Scale(nn.Module):
    """A learned factor for each input, which lets the network turn a useless column down."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.factor = nn.Parameter(torch.ones(inputs))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


def mlp(inputs: int, outputs: int, width: int, depth: int) -> nn.Sequential:
    """Its layers are block1, block2 and so on, and then head."""
    check_count("depth", depth, 1, 100)
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    layers["block1"] = nn.Sequential(Scale(inputs), nn.Linear(inputs, width), nn.SiLU())
    for number in range(2, depth + 1):
        layers[f"block{number}"] = nn.Sequential(nn.Linear(width, width), nn.SiLU())
    layers["head"] = nn.Linear(width, outputs)
    return nn.Sequential(layers)
