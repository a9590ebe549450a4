"""The networks that calmix trains, and the closed table through which a saved description becomes one.

A network for images is an `nn.Sequential` whose last layer is its head, so that all before it gives the embedding.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from calmix._errors import lookup
from calmix._folders import Tensors
from calmix._models.mlp import Blend
from calmix._models.vision import convnet, resnet, timm_model

_BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "blend": Blend,
    "convnet": convnet,
    "resnet": resnet,
    "timm": timm_model,
}


def build(architecture: dict[str, Any], **starting: Any) -> nn.Module:
    settings = dict(architecture)
    return lookup("kind of network", settings.pop("kind"), _BUILDERS)(**settings, **starting)


def restore(architecture: dict[str, Any], weights: Tensors) -> nn.Module:
    """It downloads nothing and leaves the random state alone."""
    if architecture["kind"] == "timm":  # some have buffers that are computed and not saved, so they need storage
        with torch.random.fork_rng([]):
            network = build(architecture, pretrained=False)
    else:
        with torch.device("meta"):  # so that a damaged size cannot exhaust the memory
            network = build(architecture)
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
    return network.eval()


def weights_of(network: nn.Module) -> Tensors:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")
