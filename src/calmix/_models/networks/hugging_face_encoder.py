"""Get one embedding per image from any Hugging Face vision model.

The models of transformers return their results in different shapes. A convolutional network gives a
feature map (B, channels, H, W), and a vision transformer a state for each token (B, tokens, width).
Either may add the output of a pooling layer. `HuggingFaceEncoder` hides these differences.
"""

from typing import Any

import torch
from torch import Tensor, nn


class HuggingFaceEncoder(nn.Module):
    """A Hugging Face vision model as a function from standardised pixels to embeddings.

    A convolutional model gives its pooled feature map. A transformer gives its summary of the image
    (the pooling layer's output, or else the first token), followed by the mean of its tokens.

    Args:
        model: A model of transformers, without its head.
        has_trained_pooler: Whether to use the model's pooling layer. If its checkpoint had no
            weights for that layer, they are random.
    """

    def __init__(self, model: Any, has_trained_pooler: bool) -> None:
        super().__init__()
        self.model = model
        self.pooled = has_trained_pooler
        # A masked autoencoder hides some patches and shuffles the rest, even in evaluation.
        # Both are turned off, so that an image always gets the same embedding.
        self._is_masked_autoencoder = hasattr(model.config, "mask_ratio")
        if self._is_masked_autoencoder:
            model.config.mask_ratio = 0.0

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the embeddings: (B, channels), or (B, 2 × width) for a transformer."""
        if self._is_masked_autoencoder:
            output = self.model(pixel_values=pixels, noise=self._unshuffled_noise(pixels))
        else:
            output = self.model(pixel_values=pixels)
        states = output.last_hidden_state
        pooled = output.get("pooler_output") if self.pooled else None

        is_convolutional = states.ndim == 4
        if is_convolutional:
            return states.mean(dim=(2, 3)) if pooled is None else pooled.flatten(1)
        summary = states[:, 0] if pooled is None else pooled.flatten(1)
        return torch.cat([summary, states.mean(dim=1)], dim=1)

    def _unshuffled_noise(self, pixels: Tensor) -> Tensor:
        """Return 0, 1, 2, ... as `noise`. The model sorts patches by it, so their order is kept."""
        positions = self.model.embeddings.position_embeddings  # (1, tokens, width)
        n_patches = positions.shape[1] - 1  # The first token is the class token, and no patch.
        return torch.arange(n_patches, device=pixels.device).float().expand(pixels.shape[0], -1)
