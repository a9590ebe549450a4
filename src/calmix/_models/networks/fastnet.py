"""fastnet, the default network for small images, which is built to train in few epochs.

It follows the network that Jordan (2024, arXiv 2404.00498) designed to learn CIFAR-10 quickly. A
fixed whitening convolution is followed by stages of two convolutions each, a global max pool and a
linear head. The convolutions start as the identity, which speeds up a short training. The network
takes float pixels (B, 3, H, W) from 0 to 255, and gives (B, outputs).
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from calmix._utils.validation import check_count

# This is added to the variance of each direction, so that whitening cannot blow up mere noise.
_VARIANCE_FLOOR = 5e-4


def fastnet(
    outputs: int, stride: int, widths: Sequence[int], pools: int, sample: Tensor | None = None
) -> nn.Sequential:
    """Build the network, whose layers are "stem", "stage1", "stage2", ..., "pool" and "head".

    Args:
        outputs: The size of the head.
        stride: The stride of the whitening convolution.
        widths: The number of channels in each stage.
        pools: How many of the stages, from the first on, halve the image.
        sample: Training images to fit the whitening to. Without them, weights must be loaded.
    """
    # These may come from a saved file, so absurd values are refused.
    check_count("stride", stride, least=1, most=100)
    check_count("The number of stages", len(widths), least=1, most=100)
    whitening = Whitening(stride)
    if sample is not None:
        whitening.fit(sample)

    layers: OrderedDict[str, nn.Module] = OrderedDict(stem=nn.Sequential(whitening, nn.GELU()))
    in_channels = len(whitening.weight)  # The number of whitening filters.
    for number, width in enumerate(widths, start=1):
        layers[f"stage{number}"] = _stage(in_channels, width, halves=number <= pools)
        in_channels = width
    head = nn.Linear(in_channels, outputs, bias=False)
    nn.init.uniform_(head.weight, -(3**0.5), 3**0.5)  # Uniform on ±√3 has a variance of 1.
    layers["pool"] = GlobalMaxPool()
    layers["head"] = head
    return nn.Sequential(layers)


class Whitening(nn.Module):
    """A fixed convolution that decorrelates small patches of pixels.

    It outputs each principal component twice, as +x and −x, so that no information is lost when
    the following GELU suppresses negative values.
    """

    weight: Tensor
    mean: Tensor

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.side = max(2, stride)  # The side of a patch, in pixels.
        n_components = 3 * self.side**2  # One for each colour of each pixel in a patch.
        self.register_buffer("weight", torch.zeros(2 * n_components, 3, self.side, self.side))
        self.register_buffer("mean", torch.zeros(3, 1, 1))

    def fit(self, pixels: Tensor) -> None:
        """Set the filters from a sample (n, 3, H, W) of the training images."""
        mean = pixels.mean(dim=(0, 2, 3))[:, None, None]
        std = pixels.std(dim=(0, 2, 3)).clamp_min(1)[:, None, None]
        patches = functional.unfold((pixels - mean) / std, self.side, stride=self.side)
        patches = patches.mT.flatten(0, 1).double()  # (patches, values in a patch)

        # Principal component analysis: each filter is one direction, scaled to unit variance.
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        whitening = directions / (variances + _VARIANCE_FLOOR).sqrt()
        # Dividing by the std here saves `forward` from standardising the pixels.
        filters = whitening.T.reshape(-1, 3, self.side, self.side) / std
        self.weight.copy_(torch.cat([filters, -filters]))
        self.mean.copy_(mean)

    def forward(self, pixels: Tensor) -> Tensor:
        # Whitening would magnify the rounding errors of bfloat16.
        with torch.autocast(pixels.device.type, enabled=False):
            return functional.conv2d(pixels - self.mean, self.weight, stride=self.stride)


def _stage(in_channels: int, width: int, halves: bool) -> nn.Sequential:
    """Return two convolutions. If `halves`, a max pool between them halves the image's sides."""
    return nn.Sequential(
        _identity_conv(in_channels, width),
        nn.MaxPool2d(2) if halves else nn.Identity(),
        _batch_norm(width),
        nn.GELU(),
        _identity_conv(width, width),
        _batch_norm(width),
        nn.GELU(),
    )


def _identity_conv(in_channels: int, out_channels: int) -> nn.Conv2d:
    """Return a 3×3 convolution whose first filters start by passing their input through."""
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    # A saved network is rebuilt on torch's "meta" device, which holds no values to initialise.
    if not convolution.weight.is_meta:
        nn.init.dirac_(convolution.weight[:in_channels])
    return convolution


def _batch_norm(width: int) -> nn.BatchNorm2d:
    """Return a BatchNorm that learns a bias but no scale."""
    # This is well above torch's default of 0.1, so the running statistics follow recent batches.
    norm = nn.BatchNorm2d(width, momentum=0.4)
    norm.weight.requires_grad_(False)
    return norm


class GlobalMaxPool(nn.Module):
    """A max pool over the whole image.

    It divides by the number of channels, which lets the head start from weights of unit variance.
    """

    def forward(self, x: Tensor) -> Tensor:
        return x.amax(dim=(2, 3)) / x.shape[1]
