"""Support for two kinds of text classifier in the transformers library, whose heads are unusual.

A multiple-choice model takes token ids (B, choices, T), and runs them as B · choices texts.

A decoder such as GPT-2 applies its head, `score`, to every token, and keeps the logits of each
text's last token before the padding. That token's hidden state is the one to measure and to mix.
In shapes, B is the batch size, T the number of tokens, and H the width of a hidden state.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from calmix.mixing._tensors import Inputs, tensors_in


def count_choices(x: Inputs) -> int:
    """Return the number of choices in multiple-choice token ids, or 1 for any other inputs."""
    token_ids = _token_ids(x)
    if token_ids is None or token_ids.ndim != 3:
        return 1
    return token_ids.shape[1]


def _token_ids(x: Inputs) -> Tensor | None:
    token_ids = x.get("input_ids") if isinstance(x, dict) else tensors_in(x)[0]
    if not isinstance(token_ids, Tensor) or token_ids.is_floating_point():
        return None
    return token_ids


def last_token_mask(model: nn.Module, x: Inputs) -> Tensor | None:
    """Return a mask (B, T) of each text's last token, or None if the model is no such classifier.

    Like the model, it goes by the token ids, and not by the attention mask.
    """
    token_ids = _token_ids(x)
    if token_ids is None or token_ids.ndim != 2:
        return None
    config = _decoder_config(model)
    if config is None:
        return None
    pad_id = -1 if config.pad_token_id is None else config.pad_token_id
    positions = torch.arange(token_ids.shape[1], device=token_ids.device)
    last_position = positions.where(token_ids != pad_id, 0).argmax(dim=1, keepdim=True)
    return positions == last_position


def _decoder_config(model: nn.Module) -> Any:
    """Return the text configuration of the decoder classifier in the model, or None."""
    for module in model.modules():
        if hasattr(module, "score"):
            config: Any = getattr(module, "config", None)
            if hasattr(config, "get_text_config"):
                return config.get_text_config()
    return None


def select_last_tokens(states: Tensor, is_last: Tensor | None) -> Tensor:
    """Reduce hidden states (B, T, H) to the last tokens', (B, H). Other tensors are unchanged."""
    if is_last is None or states.shape[:-1] != is_last.shape:
        return states
    last_position = is_last.int().argmax(dim=1)
    return states.take_along_dim(last_position[:, None, None], dim=1)[:, 0]


def align_last_tokens(
    mix: Callable[[Tensor], Tensor], is_last: Tensor | None
) -> Callable[[Tensor], Tensor]:
    """Wrap `mix` so that each text's last token is mixed with its partner's last token.

    The hidden states (B, T, H) are shifted right until the texts end together, mixed, and shifted
    back.
    """
    if is_last is None:
        return mix
    positions = torch.arange(is_last.shape[1], device=is_last.device)
    padding_length = positions[-1] - is_last.int().argmax(dim=1, keepdim=True)

    def shift_right(states: Tensor, distance: Tensor) -> Tensor:
        source = (positions - distance).clamp(0, len(positions) - 1)
        return states.take_along_dim(source[..., None], dim=1)

    def mix_aligned(states: Tensor) -> Tensor:
        if states.shape[:-1] != is_last.shape:
            return mix(states)
        mixed = mix(shift_right(states, padding_length))
        return shift_right(mixed, -padding_length)

    return mix_aligned
