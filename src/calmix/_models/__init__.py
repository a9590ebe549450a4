"""The networks that calmix trains, and the closed table through which a saved description becomes one."""

from typing import Any

import torch
from torch import nn

from calmix._errors import lookup
from calmix._folders import Tensors
from calmix._models.mlp import mlp

_BUILDERS = {"mlp": mlp}


def build(architecture: dict[str, Any]) -> nn.Module:
    settings = dict(architecture)
    return lookup("kind of network", settings.pop("kind"), _BUILDERS)(**settings)


def restore(architecture: dict[str, Any], weights: Tensors) -> nn.Module:
    """Built without storage: that draws no random numbers, and a damaged size cannot exhaust the memory."""
    with torch.device("meta"):
        network = build(architecture)
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
    return network.eval()


def weights_of(network: nn.Module) -> Tensors:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in network.state_dict().items()}
