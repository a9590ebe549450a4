"""The networks for images. Each takes pixels from 0 to 255, and ends in a linear layer named head.

Each is an `nn.Sequential`, so that all before the head gives the embedding. A trained one scores in float32, on a
GPU if there is one.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calmix._arrays import Array
from calmix._errors import CalmixError, check_count, lookup, needs_extra, option, quote, suggestion
from calmix._folders import Json, Tensors
from calmix._learners.pixels.feed import Pixels, in_order
from calmix._pipeline.scorer import Scorer

_HANDED_OVER = 4096  # images: NumPy's threads and torch's slow each other down if they take turns often


class Standardise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean).div_(self.std)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(*_conv(inputs, outputs, 3, stride), nn.ReLU(inplace=True), *_conv(outputs, outputs))
        same = inputs == outputs and stride == 1
        self.skip = nn.Identity() if same else nn.Sequential(*_conv(inputs, outputs, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.skip(x)).relu_()


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False), nn.BatchNorm2d(outputs)


def _assemble(first: Standardise, stem: nn.Module, stages: list[nn.Module], width: int, outputs: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict(stem=nn.Sequential(first, stem))
    layers |= {f"stage{number}": stage for number, stage in enumerate(stages, start=1)}
    layers["pool"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    layers["head"] = nn.Linear(width, outputs)
    return nn.Sequential(layers)


def convnet(outputs: int, stride: int, width: int, mean: Sequence[float], std: Sequence[float]) -> nn.Sequential:
    """For a CPU, where full-size activations cost more than arithmetic: the stem shrinks the image at once."""
    check_count("stride", stride, 1, 100)

    def halving(inputs: int, outputs: int) -> list[nn.Module]:
        convolution, norm = _conv(inputs, outputs)
        return [convolution, nn.MaxPool2d(2, ceil_mode=True), norm, nn.ReLU(inplace=True)]

    stem = nn.Sequential(*_conv(3, width, 2 * stride + 1, stride), nn.ReLU(inplace=True))
    stages: list[nn.Module] = [
        nn.Sequential(*halving(width, 2 * width), Residual(2 * width, 2 * width)),
        nn.Sequential(*halving(2 * width, 4 * width), Residual(4 * width, 4 * width)),
    ]
    return _assemble(Standardise(mean, std), stem, stages, 4 * width, outputs)


def resnet(outputs: int, blocks: Sequence[int], mean: Sequence[float], std: Sequence[float]) -> nn.Sequential:
    """The ResNet of He et al. (2016) as it is used on CIFAR: a 3×3 stem, and no pooling after it."""
    stages: list[nn.Module] = []
    inputs = 64
    for width, stride, count in zip((64, 128, 256, 512), (1, 2, 2, 2), blocks, strict=True):
        check_count("blocks", count, 1, 100)
        stages.append(
            nn.Sequential(Residual(inputs, width, stride), *(Residual(width, width) for _ in range(count - 1)))
        )
        inputs = width
    return _assemble(Standardise(mean, std), nn.Sequential(*_conv(3, 64), nn.ReLU(inplace=True)), stages, 512, outputs)


def timm_config(name: str) -> Any:
    """Only names in timm's own registry pass, so a saved run can point neither to a hub nor to a folder."""
    with needs_extra("vision", f"The model timm/{name}"):
        import timm

    known = timm.list_pretrained() if "." in name else timm.list_models()
    if name not in known:
        near = suggestion(name, known, "timm.list_pretrained() and timm.list_models() give the names.")
        raise CalmixError(f"timm has no model {quote(name)}. {near}")
    return timm.get_pretrained_cfg(name)


def timm_model(
    outputs: int, name: str, mean: Sequence[float], std: Sequence[float], pretrained: bool = False
) -> nn.Sequential:
    timm_config(name)
    import timm

    try:
        body = timm.create_model(name, pretrained=pretrained, num_classes=0)
    except Exception as error:  # the hub's client raises types of its own and of its HTTP library
        if not pretrained:
            raise
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise CalmixError(
            f"Cannot download the weights of timm/{name}: {reason}. Check the network, or train from scratch with "
            f"{option('model', 'convnet')}."
        ) from None
    head = nn.Linear(getattr(body, "head_hidden_size", body.num_features), outputs)
    return nn.Sequential(OrderedDict(body=nn.Sequential(Standardise(mean, std), body), head=head))


# The closed table through which a saved description becomes a network.
_BUILDERS: dict[str, Callable[..., nn.Module]] = {"convnet": convnet, "resnet": resnet, "timm": timm_model}


def build_network(architecture: Json, **starting: Any) -> nn.Module:
    settings = dict(architecture)
    return lookup("kind of network", settings.pop("kind"), _BUILDERS)(**settings, **starting)


def restore_network(architecture: Json, weights: Tensors, device: torch.device) -> nn.Module:
    """It downloads nothing and leaves the random state alone."""
    # On "meta", a damaged size cannot exhaust the memory. Some of timm's have buffers that are computed and not saved.
    with torch.random.fork_rng([]), torch.device("cpu" if architecture["kind"] == "timm" else "meta"):
        network = build_network(architecture)
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
    return network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def has_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) for module in network.modules())


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")


class PixelScorer(Scorer):
    unit_length = True

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        super().__init__(architecture, weights)
        self._device = best_device()
        *body, self._head = restore_network(architecture, weights, self._device).children()
        self._body = nn.Sequential(*body)

    @torch.no_grad()
    def batches(self, features: Pixels) -> Iterator[tuple[Array, Array]]:
        for part in np.array_split(np.arange(len(features)), -(-len(features) // _HANDED_OVER)):
            embeddings = torch.cat([self._body(batch) for batch in in_order(features[part], self._device)])
            yield self._head(embeddings).cpu().double().numpy(), embeddings.cpu().float().numpy()
