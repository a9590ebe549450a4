"""Measure how sharp images are, for the out-of-distribution score.

Blur, noise and a lower resolution all change an image's finest detail. Whether a network's layers
respond to that depends on its weights, and fine-tuning weakens the response. So the detail is
measured on the image itself.

Each difference between neighbouring pixels is a high-pass filter, and repeating it keeps ever finer
detail. From one repetition to the next, the mean absolute value nearly doubles for noise, and falls
for a blurred image. The score uses only the proportions of those means, which do not depend on the
image's brightness or contrast.
"""

import torch
from torch import Tensor

# The number of repeated differences. Among photos of clothing, fewer missed some enlarged images of
# CIFAR-100 and Fashion-MNIST, and more found no others.
SHARPNESS_WIDTH = 4


def sharpness(images: Tensor) -> Tensor:
    """Return the mean absolute differences (B, orders) of the brightness of images (B, C, H, W)."""
    brightness = images.mean(dim=1, dtype=torch.float32)
    vertical = _mean_absolute_differences(brightness, dim=1)
    horizontal = _mean_absolute_differences(brightness, dim=2)
    return vertical + horizontal


def _mean_absolute_differences(brightness: Tensor, dim: int) -> Tensor:
    """Return each order's mean along one axis. It is 0 if the axis is too short for that order."""
    means = []
    differences = brightness
    for _ in range(SHARPNESS_WIDTH):
        differences = differences.diff(dim=dim)
        _, height, width = differences.shape
        means.append(differences.abs().sum(dim=(1, 2)) / max(1, height * width))
    return torch.stack(means, dim=1)
