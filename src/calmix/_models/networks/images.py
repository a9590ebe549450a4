"""Build an image network from its JSON description, and save and restore its weights.

The description, or architecture, holds the network's "kind" and the arguments of that kind's
function in `_BUILDERS`. For example: {"kind": "resnet", "outputs": 10, "blocks": [2, 2, 2, 2], ...}

- "fastnet", "convnet" and "resnet" are calmix's own networks, which train from scratch.
- "timm" and "hf" (Hugging Face) put a new head on a backbone, which is another library's network.

Each takes pixels from 0 to 255, and is an `nn.Sequential` that ends in a layer named "head", so
everything before the head gives the embedding.
"""

import copy
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from calmix._models.networks.backbones import Backbone
from calmix._models.networks.devices import image_layout, weights_of
from calmix._models.networks.fastnet import fastnet
from calmix._models.networks.hugging_face_encoder import HuggingFaceEncoder
from calmix._models.networks.pretrained import model_weights, restore_model
from calmix._models.networks.resnets import Standardise, convnet, resnet
from calmix._models.networks.timm_registry import timm_module
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix._utils.validation import lookup

# `_with_head` builds a network whose "body" has two layers. "body.0" standardises the pixels, and
# "body.1" is the backbone, so the names of the backbone's weights start with that.
_BACKBONE_PREFIX = "body.1"
# A Hugging Face backbone holds the model of transformers in its attribute `model`.
_HUGGING_FACE_PREFIX = f"{_BACKBONE_PREFIX}.model"
# These keys of an architecture are no arguments of the network. "views" sets the test-time
# augmentation, and "middle_layers" says which layers the outlier detector reads.
_OTHER_KEYS = ("kind", "views", "middle_layers")


def build_network(architecture: Json, **initialisation: Any) -> nn.Module:
    """Build a network. Further arguments, such as `pretrained`, say how its weights start."""
    arguments = {key: value for key, value in architecture.items() if key not in _OTHER_KEYS}
    build = lookup("kind of network", architecture["kind"], _BUILDERS)
    return build(**arguments, **initialisation)


def network_from_backbone(backbone: Backbone, outputs: int) -> nn.Sequential:
    """Return a network with a copy of a loaded backbone, and a new head."""
    architecture = backbone.architecture
    return _with_head(
        copy.deepcopy(backbone.module),
        architecture["width"],
        outputs,
        mean=architecture["mean"],
        std=architecture["std"],
        reverse=architecture["reverse"],
    )


def _timm_network(
    outputs: int,
    name: str,
    arguments: Json | None = None,
    width: int = 0,
    pretrained: bool = False,
    **standardisation: Any,
) -> nn.Sequential:
    """Build a timm backbone with a new head. `width` is its embedding's length, or 0 if unknown."""
    backbone: Any = timm_module(name, arguments, pretrained)
    if not width:
        # Some timm models, such as MobileNetV3, have a hidden layer after their `num_features`.
        width = getattr(backbone, "head_hidden_size", backbone.num_features)
    return _with_head(backbone, width, outputs, **standardisation)


def _hugging_face_network(
    outputs: int, config: Json, pooled: bool, weights: Tensors, width: int, **standardisation: Any
) -> nn.Sequential:
    """Rebuild a saved Hugging Face backbone. `pooled` is whether its pooling layer was trained."""
    backbone = HuggingFaceEncoder(
        restore_model(config, weights, pip_extra="vision"), has_trained_pooler=pooled
    )
    return _with_head(backbone, width, outputs, **standardisation)


def _with_head(
    backbone: nn.Module,
    width: int,
    outputs: int,
    mean: Sequence[float],
    std: Sequence[float],
    reverse: bool = False,
) -> nn.Sequential:
    """Put the standardisation of pixels before a backbone, and a linear head after it.

    The arguments are named after the keys of a saved architecture.

    Args:
        backbone: The network that maps standardised pixels to embeddings.
        width: The length of an embedding.
        outputs: The size of the head. With 0 there is none, and the network gives the embeddings.
        mean: Each colour's mean.
        std: Each colour's standard deviation.
        reverse: Whether the backbone takes the colours in the order blue, green, red.
    """
    body = nn.Sequential(Standardise(mean, std, to_bgr=reverse), backbone)
    head = nn.Linear(width, outputs) if outputs else nn.Identity()
    return nn.Sequential(OrderedDict(body=body, head=head))


# A saved architecture can name only these, so loading a model executes no other code.
_BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "fastnet": fastnet,
    "convnet": convnet,
    "resnet": resnet,
    "timm": _timm_network,
    "hf": _hugging_face_network,
}


def saved_weights(network: nn.Module) -> Tensors:
    """Return a network's weights for saving.

    A Hugging Face backbone's weights are named as in its checkpoint files, because the names of its
    modules change between releases of transformers.
    """
    weights = weights_of(network)
    backbone = dict(network.named_modules()).get(_BACKBONE_PREFIX)
    if not isinstance(backbone, HuggingFaceEncoder):
        return weights
    backbone_weights = add_prefix(
        _HUGGING_FACE_PREFIX, model_weights(backbone.model, pip_extra="vision")
    )
    return _outside_hugging_face(weights) | backbone_weights


def restore_network(architecture: Json, weights: Tensors, device: torch.device) -> nn.Module:
    """Rebuild a saved network for evaluation, with no download and no use of the random state."""
    with torch.random.fork_rng(devices=[]):
        network = _build_for_loading(architecture, weights)

    state: dict[str, Tensor] = {}
    if architecture["kind"] == "hf":
        # transformers has already loaded the backbone's weights, and may have renamed them.
        # `load_state_dict` needs every weight, so these are taken from the network itself.
        loaded_weights = strip_prefix(_HUGGING_FACE_PREFIX, network.state_dict())
        state = add_prefix(_HUGGING_FACE_PREFIX, loaded_weights)
        weights = _outside_hugging_face(weights)
    state |= {name: torch.tensor(array) for name, array in weights.items()}
    network.load_state_dict(state, assign=True)
    return network.eval().to(device, memory_format=image_layout(device))  # type: ignore[call-overload]


def _build_for_loading(architecture: Json, weights: Tensors) -> nn.Module:
    """Build a network that is about to receive saved weights.

    The device "meta" allocates nothing, so a corrupt size in a saved file cannot exhaust the
    memory. Backbones cannot use it, because they may have buffers that are computed and not saved.
    """
    kind = architecture["kind"]
    with torch.device("cpu" if kind in ("timm", "hf") else "meta"):
        if kind == "hf":
            return build_network(architecture, weights=strip_prefix(_HUGGING_FACE_PREFIX, weights))
        if kind == "timm":
            # This also keeps an edited architecture from asking for a download.
            return build_network(architecture, pretrained=False)
        return build_network(architecture)


def _outside_hugging_face(weights: Tensors) -> Tensors:
    """Return the weights of the layers around a Hugging Face model: `Standardise` and the head."""
    return {
        name: array for name, array in weights.items() if not name.startswith(_HUGGING_FACE_PREFIX)
    }


def has_batch_norm(network: nn.Module) -> bool:
    """Return whether any layer is a BatchNorm, which training must treat specially."""
    return any(isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) for module in network.modules())
