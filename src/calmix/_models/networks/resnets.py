"""Two residual networks that train from scratch: a ResNet for CIFAR, and a small one for a CPU.

Both are built from the residual block of He et al. (2016), which `Residual` defines. Each is an
`nn.Sequential` of "stem", "stage1", "stage2", ..., "pool" and "head", which maps float pixels
(B, 3, H, W) from 0 to 255 to (B, outputs). The names of the arguments of `resnet` and `convnet` are
also the keys under which a saved model records them.
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from calmix._utils.validation import check_count

# The channels of each of a ResNet's four stages, and the stride of its first block.
_RESNET_WIDTHS = (64, 128, 256, 512)
_RESNET_STRIDES = (1, 2, 2, 2)
# A larger stride or number of blocks is refused, since it can only come from a damaged file.
_MAX_SETTING = 100


class Standardise(nn.Module):
    """A layer that subtracts each colour's mean and divides by its standard deviation."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], to_bgr: bool = False) -> None:
        super().__init__()
        self.reverse = to_bgr  # Whether to reverse the colours, for a network that expects BGR.
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        if self.reverse:
            pixels = pixels.flip(1)
        return (pixels - self.mean).div_(self.std)


def resnet(
    outputs: int, blocks: Sequence[int], mean: Sequence[float], std: Sequence[float]
) -> nn.Sequential:
    """Build a ResNet as it is used on CIFAR, with a 3×3 stem and no early pooling.

    Args:
        outputs: The size of the head.
        blocks: The number of residual blocks in each stage, such as (2, 2, 2, 2) for ResNet-18.
        mean: Each colour's mean, by which the pixels are standardised.
        std: Each colour's standard deviation.
    """
    stages: list[nn.Module] = []
    in_channels = _RESNET_WIDTHS[0]
    for width, stride, n_blocks in zip(_RESNET_WIDTHS, _RESNET_STRIDES, blocks, strict=True):
        check_count("blocks", n_blocks, least=1, most=_MAX_SETTING)
        first = Residual(in_channels, width, stride)
        others = [Residual(width, width) for _ in range(n_blocks - 1)]
        stages.append(nn.Sequential(first, *others))
        in_channels = width
    stem = nn.Sequential(*_conv_and_norm(3, _RESNET_WIDTHS[0]), nn.ReLU(inplace=True))
    return _assemble(Standardise(mean, std), stem, stages, in_channels, outputs)


def convnet(
    outputs: int, stride: int, width: int, mean: Sequence[float], std: Sequence[float]
) -> nn.Sequential:
    """Build a small residual network for a CPU.

    On a CPU, moving full-size activations through memory takes longer than the arithmetic. So the
    first convolution already downsamples the image by `stride`. That convolution has `width`
    channels, and each of the two stages doubles them. The other arguments are those of `resnet`.
    """
    check_count("stride", stride, least=1, most=_MAX_SETTING)

    def halving_stage(in_channels: int, out_channels: int) -> nn.Module:
        convolution, norm = _conv_and_norm(in_channels, out_channels)
        pool = nn.MaxPool2d(2, ceil_mode=True)
        block = Residual(out_channels, out_channels)
        return nn.Sequential(convolution, pool, norm, nn.ReLU(inplace=True), block)

    stem = nn.Sequential(
        *_conv_and_norm(3, width, kernel=2 * stride + 1, stride=stride), nn.ReLU(inplace=True)
    )
    stages = [halving_stage(width, 2 * width), halving_stage(2 * width, 4 * width)]
    return _assemble(Standardise(mean, std), stem, stages, 4 * width, outputs)


def _assemble(
    standardise: Standardise,
    stem: nn.Module,
    stages: list[nn.Module],
    final_channels: int,
    outputs: int,
) -> nn.Sequential:
    """Join a stem and stages, and add pooling and a head."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(stem=nn.Sequential(standardise, stem))
    for number, stage in enumerate(stages, start=1):
        layers[f"stage{number}"] = stage
    layers["pool"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    layers["head"] = nn.Linear(final_channels, outputs)
    return nn.Sequential(layers)


class Residual(nn.Module):
    """The basic block of a ResNet: two convolutions and a skip connection."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_conv_and_norm(in_channels, out_channels, stride=stride),
            nn.ReLU(inplace=True),
            *_conv_and_norm(out_channels, out_channels),
        )
        self.skip: nn.Module = nn.Identity()
        if in_channels != out_channels or stride != 1:
            self.skip = nn.Sequential(
                *_conv_and_norm(in_channels, out_channels, kernel=1, stride=stride)
            )

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.skip(x)).relu_()


def _conv_and_norm(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel, stride, padding=(kernel - 1) // 2, bias=False
    )
    return convolution, nn.BatchNorm2d(out_channels)
