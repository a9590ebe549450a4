"""Pool a transformer's states, one for each token, into one embedding for each text.

A published text encoder works well only with the pooling that it was trained with. These are the
six poolings of the library sentence-transformers, written here so that calmix does not need it.

In shapes, B is the number of texts, T the number of tokens, and D the width of a state. Each
pooling function maps the states (B, T, D) and a mask (B, T, 1), which is 1 for a token and 0 for
padding, to (B, D).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calmix._utils.arrays import Array
from calmix._utils.validation import lookup

# The token id that fills a batch after the end of a shorter text. No tokenizer uses it, so the ids
# alone give the attention mask.
PADDING_ID = -1


def pad_token_ids(token_ids: Sequence[Array]) -> Array:
    """Return the token ids of several texts as one batch (B, T), padded with -1."""
    padded = np.full((len(token_ids), max(map(len, token_ids))), PADDING_ID)
    for row, ids in zip(padded, token_ids, strict=True):
        row[: len(ids)] = ids
    return padded


def encoder_of(model: Any) -> Any:
    """Return the encoder of an encoder-decoder model of transformers, or any other model whole."""
    return model.get_encoder() if model.config.is_encoder_decoder else model


class PooledEncoder(nn.Module):
    """A transformer with its pooling: from token ids (B, T), padded with -1, to embeddings.

    Args:
        model: A model of transformers. Of an encoder-decoder model, only the encoder is used.
        poolings: The names of the poolings, whose results are concatenated.
        pad_token_id: The model's own id for padding.
        normalize: Whether to scale each embedding to unit length.
    """

    def __init__(
        self, model: Any, poolings: Sequence[str], pad_token_id: int, normalize: bool
    ) -> None:
        super().__init__()
        self.model = encoder_of(model)
        self._poolings = [lookup("pooling", name, _POOLINGS) for name in poolings]
        self._pad_token_id = pad_token_id
        self._normalize = normalize

    def forward(self, ids: Tensor) -> Tensor:
        is_token = ids >= 0
        input_ids = ids.where(is_token, self._pad_token_id)
        states = self.model(input_ids=input_ids, attention_mask=is_token.long()).last_hidden_state
        mask = is_token[:, :, None].float()
        pooled = torch.cat([pool(states, mask) for pool in self._poolings], dim=1)
        return nn.functional.normalize(pooled) if self._normalize else pooled


def _weighted_mean(states: Tensor, weight: Tensor) -> Tensor:
    """Return the mean over the tokens. With the mask as `weight`, it is the plain mean."""
    return (states * weight).sum(dim=1) / weight.sum(dim=1)


def _first_token(states: Tensor, mask: Tensor) -> Tensor:
    return states[:, 0]


def _maximum(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(mask == 0, -torch.inf).amax(dim=1)


def _mean_times_sqrt_length(states: Tensor, mask: Tensor) -> Tensor:
    return _weighted_mean(states, mask) * mask.sum(dim=1).sqrt()


def _position_weighted_mean(states: Tensor, mask: Tensor) -> Tensor:
    positions = mask.cumsum(dim=1)  # 1, 2, 3, ..., so that later tokens weigh more.
    return _weighted_mean(states, mask * positions)


def _last_token(states: Tensor, mask: Tensor) -> Tensor:
    n_tokens = mask.sum(dim=1, keepdim=True)
    is_last_token_or_padding = mask.cumsum(dim=1) == n_tokens
    return _weighted_mean(states, mask * is_last_token_or_padding)


# The names are those of sentence-transformers.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": _first_token,
    "max": _maximum,
    "mean": _weighted_mean,
    "mean_sqrt_len_tokens": _mean_times_sqrt_length,
    "weightedmean": _position_weighted_mean,
    "lasttoken": _last_token,
}
