"""Deciding from a sample of labelled images whether left-right mirroring is a safe augmentation.

Mirroring helps on photos, but changes the class of a digit or a letter. To tell the two apart,
subtract each image's mirror image from it, and average those differences within a class. Cats face
left as often as right, so their differences cancel. Every "3" opens to the left, so theirs do not.

This is done twice: on the pixels, and on the responses of small filters, which see local shapes.
"""

import numpy as np
import torch
from torch import Tensor

from calmix._utils.arrays import Array

# An asymmetry is the fraction of the differences' sum of squares that the class means explain. The
# two limits are rules of thumb. Lower ones would turn mirroring off for more datasets.
_MAX_PIXEL_ASYMMETRY = 0.03
_MAX_SHAPE_ASYMMETRY = 0.2
# Images are subsampled to about this side, in pixels.
_CHECKED_SIDE = 32
# Local shapes are measured by this many random 5×5 filters.
_SHAPE_FILTERS = 16


def can_mirror(pixels: Array, labels: Array) -> bool:
    """Return whether the sample shows that a mirror image stays in its class.

    `pixels` are the images, (images, height, width, 3), and `labels` are their classes.
    """
    if len(np.unique(labels)) == len(labels):
        return False  # Both checks compare images of one class, so there is no evidence.
    if _pixel_asymmetry(pixels, labels) >= _MAX_PIXEL_ASYMMETRY:
        return False
    return _shape_asymmetry(pixels, labels) <= _MAX_SHAPE_ASYMMETRY


def _pixel_asymmetry(pixels: Array, labels: Array) -> float:
    """Measure how far classes differ from their mirror images pixel by pixel, as digits do."""
    step = max(1, pixels.shape[2] // _CHECKED_SIDE)
    original = pixels[:, ::step, ::step].astype(np.float32)
    mirrored = pixels[:, ::step, ::-step]
    difference = original - mirrored
    return _fraction_explained(difference.reshape(len(pixels), -1), labels)


def _shape_asymmetry(pixels: Array, labels: Array) -> float:
    """Measure how far classes differ from their mirror images in local shapes, such as slants.

    Unlike the pixels, these show an asymmetry wherever in the image the object lies.
    """
    step = max(1, min(pixels.shape[1:3]) // _CHECKED_SIDE)
    grey = torch.from_numpy(pixels[:, ::step, ::step].mean(axis=3, dtype=np.float32))[:, None]
    filters = torch.randn(_SHAPE_FILTERS, 1, 5, 5, generator=torch.Generator().manual_seed(0))
    filters -= filters.mean(dim=(2, 3), keepdim=True)  # so that they ignore brightness

    original = _filter_responses(grey, filters)
    mirrored = _filter_responses(grey.flip(3), filters)
    relative_difference = (original - mirrored) / (original + mirrored + 1e-6)
    return _fraction_explained(relative_difference.numpy(), labels)


def _filter_responses(images: Tensor, filters: Tensor) -> Tensor:
    """Return the root mean square of each filter's positive responses, (images, filters)."""
    mean_squares = [
        torch.conv2d(batch, filters, padding=2).relu().square().mean(dim=(2, 3))
        for batch in images.split(256)
    ]
    return torch.cat(mean_squares).sqrt()


def _fraction_explained(vectors: Array, labels: Array) -> float:
    """Return the fraction of the vectors' sum of squares that is due to their classes' means.

    A class of n vectors contributes (|Σv|² − Σ|v|²) / (n − 1), which estimates n·|mean|². That uses
    only products of *different* vectors, so pure noise gives 0 on average.
    """
    explained = 0.0
    total = 0.0
    for label in np.unique(labels):
        in_class = vectors[labels == label]
        if len(in_class) < 2:
            continue
        sum_of_squares = float(np.square(in_class).sum(dtype=np.float64))
        square_of_sum = float(np.square(in_class.sum(axis=0, dtype=np.float64)).sum())
        explained += (square_of_sum - sum_of_squares) / (len(in_class) - 1)
        total += sum_of_squares
    return explained / total if total else 0.0
