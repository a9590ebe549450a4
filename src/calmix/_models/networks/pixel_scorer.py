"""Run a saved image network for prediction, in float32, on a GPU if there is one.

- `PixelScorer` runs a network that calmix trained. It gives each image's uncalibrated outputs, and
  an embedding, by which the out-of-distribution (OOD) detector compares that image with the
  training images.
- `ImageEmbedder` runs a pretrained network without its head. Its embeddings are the features of a
  separate, small model. They too start with statistics of earlier layers, for the OOD detector.

Both are built from what a saved model holds: an `architecture` (JSON) and `weights` (arrays).
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from calmix._models.networks.batches import Pixels, evaluation_batches, to_network_input
from calmix._models.networks.devices import best_device, image_layout, without_tf32
from calmix._models.networks.images import restore_network
from calmix._models.scorer import Scorer
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors
from calmix.nn._embeddings import MiddleLayers, choose_middle_layers

# Results are yielded for this many images at a time, because NumPy's threads and torch's slow each
# other down if they take turns often.
_IMAGES_PER_CHUNK = 4096


class PixelScorer(Scorer):
    """A trained image network, which gives outputs before calibration, and embeddings.

    If its architecture has "views", it averages the outputs over mirrored and shifted views of each
    image (test-time augmentation). The embedding is always that of the unchanged image. It starts
    with statistics of earlier layers: fastnet's own, or those of any "middle_layers".

    Args:
        architecture: The settings from which the network is built.
        weights: Its arrays, by name.
        is_new: Whether the network has just been trained, and so is yet to get its middle layers.
    """

    kind = "pixels"  # The name under which a saved model records this class.
    unit_length = True  # The OOD detector compares embeddings by their direction alone.
    device: torch.device

    def __init__(self, architecture: Json, weights: Tensors, is_new: bool = False) -> None:
        super().__init__(architecture, weights)
        self.device = best_device()
        self._network = restore_network(architecture, weights, self.device)
        *body, self._head = self._network.children()
        self._body = nn.Sequential(*body)
        self.is_fastnet = architecture["kind"] == "fastnet"  # calmix's default for small images.
        if self.is_fastnet:
            # Its embeddings start with three blocks of statistics (see `_run_fastnet_body`), and
            # the OOD detector reads the number of columns in each from `early_layer_widths`.
            whitening_channels = len(weights["stem.0.weight"])  # Its first layer whitens pixels.
            stage2_channels = architecture["widths"][1]
            self.early_layer_widths = (whitening_channels, whitening_channels, stage2_channels)
        else:
            if is_new:
                self.architecture = with_middle_layers(architecture, self._body)
            self._middle = _saved_middle_layers(self._body, self.architecture)
            self.early_layer_widths = self._middle.widths

    @torch.no_grad()
    def batches(self, features: Pixels) -> Iterator[tuple[Array, Array]]:
        """Yield the outputs (n, outputs) and the embeddings (n, width) of each chunk of images."""
        n_chunks = math.ceil(len(features) / _IMAGES_PER_CHUNK)
        for rows in np.array_split(np.arange(len(features)), n_chunks):
            results = []
            for pixels in evaluation_batches(features[rows], self.device):
                with without_tf32(self.device):
                    results.append(self._score(pixels))
            outputs = torch.cat([batch_outputs for batch_outputs, _ in results])
            embeddings = torch.cat([batch_embeddings for _, batch_embeddings in results])
            yield outputs.cpu().double().numpy(), embeddings.cpu().float().numpy()

    def _score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return a batch's outputs, and its embeddings joined to any early layers' statistics."""
        if self.is_fastnet:
            statistics, embedding = _run_fastnet_body(self._body, pixels)
        else:
            with self._middle.recording(pixels) as statistics:
                embedding = self._body(pixels)
        view_options = self.architecture.get("views", {})
        # The first view is the unchanged image, whose embedding has been computed already.
        _, *changed_views = augmented_views(pixels, **view_options)
        outputs = [self._head(embedding), *(self._network(view) for view in changed_views)]
        return torch.stack(outputs).mean(dim=0), torch.cat([*statistics, embedding], dim=1)


def with_middle_layers(architecture: Json, network: nn.Module) -> Json:
    """Return a new network's architecture, with the layers that the OOD detector is to read."""
    return architecture | {"middle_layers": choose_middle_layers(network)}


def _saved_middle_layers(network: nn.Module, architecture: Json) -> MiddleLayers:
    return MiddleLayers(network.modules(), architecture.get("middle_layers", []))


def _run_fastnet_body(body: nn.Sequential, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
    """Run fastnet up to its head, and return statistics of its early layers and its embedding.

    The statistics let the OOD detector notice changes that the last layer ignores. They are
    each channel's std and peak in the whitened pixels, and its std after the second stage.
    """
    stem, stage1, stage2, *later_layers = body
    whitening, activation = stem.children()
    whitened = whitening(pixels)
    after_stage2 = stage2(stage1(activation(whitened)))
    peaks = whitened.abs().amax(dim=(2, 3))
    statistics = [_channel_std(whitened), peaks, _channel_std(after_stage2)]
    return statistics, nn.Sequential(*later_layers)(after_stage2)


def _channel_std(x: Tensor) -> Tensor:
    """Return the standard deviation (B, C) over the pixels of feature maps (B, C, H, W)."""
    return (x - x.mean(dim=(2, 3), keepdim=True)).square_().mean(dim=(2, 3)).sqrt_()


def augmented_views(
    pixels: Tensor, mirror: bool = False, shift: int = 0, combined: bool = False
) -> list[Tensor]:
    """Return the views of a batch for test-time augmentation.

    They are the batch itself, its mirror image if `mirror`, and then a copy of each that is moved
    by `shift` pixels, if that is not 0. With `combined`, there is only one moved copy, of the
    mirror image if `mirror`, and only the batch itself beside it.
    """
    views = [pixels, pixels.flip(3)] if mirror else [pixels]
    if not shift:
        return views
    if combined:
        return [pixels, _shifted(views[-1], shift)]
    return views + [_shifted(view, shift) for view in views]


def _shifted(pixels: Tensor, shift: int) -> Tensor:
    """Move images (B, C, H, W) up and to the left by `shift` pixels.

    Max pooling drops the last row and column of an odd-sized feature map, and this direction brings
    those into view.
    """
    # Pad the right and the bottom by reflection, and then cut as much off the left and the top.
    padded = functional.pad(pixels, (0, shift, 0, shift), "reflect")
    return padded[..., shift:, shift:].contiguous(memory_format=image_layout(pixels.device))


class ImageEmbedder:
    """A pretrained network without its head, which maps images to embeddings.

    Attributes:
        early_layer_widths: The width of each block of statistics at the start of an embedding.
    """

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        self.architecture = architecture
        self.weights = weights
        self.device = best_device()
        self.network = restore_network(architecture, weights, self.device)
        self._middle = _saved_middle_layers(self.network, architecture)
        self.early_layer_widths = self._middle.widths

    @torch.no_grad()
    def __call__(self, pixels: Array) -> Array:
        """Return float32 embeddings (n, width) of uint8 images (n, H, W, 3)."""
        inputs = to_network_input(torch.from_numpy(pixels).to(self.device))
        with without_tf32(self.device), self._middle.recording(inputs) as statistics:
            last_layer = self.network(inputs)
        return torch.cat([*statistics, last_layer], dim=1).cpu().numpy()
