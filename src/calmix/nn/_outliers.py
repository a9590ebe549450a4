"""The out-of-distribution (OOD) score of `calmix.calibrators._outliers`, for a torch model.

A model's *embedding* is the input of its head: the last linear layer that runs, or without one the
last convolution. A hook reads it during the forward pass that also gives the logits.
"""

import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from calmix._data.rows import Rows
from calmix._utils.errors import CalmixError
from calmix._utils.files import Tensors
from calmix.calibrators._outliers import TINY, ClassGaussians, TermScales, outlier_threshold
from calmix.mixing._batch import Output, call_model
from calmix.mixing._hooks import CONVOLUTIONS, head_candidates, is_compiled, run_uncompiled
from calmix.mixing._tensors import Inputs, at_least_float32, tensors_in
from calmix.mixing._tokens import count_choices, last_token_mask, select_last_tokens
from calmix.nn._buffers import Float64Buffers
from calmix.nn._collect import as_logits

# Wider embeddings are averaged down to this width, a ResNet-50's, since the covariance has width²
# entries and takes width³ operations to invert.
_MAX_WIDTH = 2048


def run_and_embed(model: nn.Module, x: Inputs, output: Output | None) -> tuple[Tensor, Tensor]:
    """Run the model once, and return its logits and an embedding of each example, (B, width)."""
    thread = threading.get_ident()
    last_call: list[tuple[nn.Module, Tensor]] = []

    def record(layer: nn.Module, args: tuple[Any, ...], kwargs: Any = None) -> None:
        if threading.get_ident() == thread:  # A server may run the model in several threads.
            last_call[:] = [(layer, tensors_in((args, kwargs))[0])]

    heads = head_candidates((layer, layer) for layer in model.modules())
    handles = [head.register_forward_pre_hook(record, with_kwargs=True) for head in heads]
    try:
        if is_compiled(model):  # A compiled model ignores hooks that were added after tracing.
            logits = run_uncompiled(lambda: call_model(model, x, output))
        else:
            logits = call_model(model, x, output)
    finally:
        for handle in handles:
            handle.remove()
    if not last_call:
        raise CalmixError(
            "The out-of-distribution score reads the input of the model's last nn.Linear or "
            "convolution, and this model runs none that a hook can reach. Leave reference= out, "
            "or pass the model as it was before TorchScript, torch.export or nn.DataParallel."
        )
    [(head, head_input)] = last_call
    return as_logits(logits), _as_embeddings(at_least_float32(head_input), head, model, x)


def _as_embeddings(states: Tensor, head: nn.Module, model: nn.Module, x: Inputs) -> Tensor:
    """Reduce the head's input to one vector for each example, by a mean over any positions."""
    batch_size = len(tensors_in(x)[0])
    n_choices = count_choices(x)
    if n_choices > 1 and len(states) == batch_size * n_choices:
        states = states.unflatten(0, (batch_size, n_choices))
    if states.ndim < 2 or len(states) != batch_size:
        raise CalmixError(
            f"The input of the model's last layer has shape {tuple(states.shape)}, which is not "
            f"one embedding for each of the {batch_size} examples. The out-of-distribution score "
            "needs those, so leave reference= out."
        )
    if isinstance(head, CONVOLUTIONS):
        states = states.movedim(1, -1)
    elif states.ndim > 2:
        states = select_last_tokens(states, last_token_mask(model, x))
    if states.ndim > 2:
        is_token = x.get("attention_mask") if isinstance(x, dict) else None
        if is_token is not None and is_token.shape == states.shape[:-1]:
            states = states * is_token[..., None]  # Only the direction of the mean is used.
        states = states.flatten(1, -2).mean(dim=1)
    if states.shape[1] > _MAX_WIDTH:
        states = functional.adaptive_avg_pool1d(states, _MAX_WIDTH)
    return states


class OutlierModule(Float64Buffers):
    """The OOD score and its threshold.

    Its buffers are the fields of `ClassGaussians`. `fit_threshold` adds those of `TermScales`, and
    the `threshold`.
    """

    centre: Tensor
    whitening: Tensor
    means: Tensor
    term_means: Tensor
    term_stds: Tensor
    threshold: Tensor
    BUFFER_NAMES = (*ClassGaussians._fields, *TermScales._fields, "threshold")

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        super().__init__()
        self.store(arrays)

    def terms(self, embeddings: Tensor, largest_logits: Tensor | None) -> Tensor:
        """Return the terms of the score, (B, 2), or (B, 1) without the largest logits."""
        if embeddings.shape[1] != len(self.centre):
            raise CalmixError(
                f"The model's embeddings have {embeddings.shape[1]} values, and the "
                f"out-of-distribution score was fitted on {len(self.centre)}. Fit it again on "
                "this model."
            )
        with torch.autocast(embeddings.device.type, enabled=False):
            unit = functional.normalize(embeddings.to(self.centre), eps=TINY)
            points = (unit - self.centre) @ self.whitening
            distances = torch.cdist(points, self.means).amin(dim=1)
        if largest_logits is None:
            return distances[:, None]
        return torch.stack([distances, -largest_logits.to(distances)], dim=1)

    def fit_threshold(self, held_out_terms: Tensor) -> None:
        """Standardise the terms and set the threshold, on examples that did not fit the means."""
        terms = held_out_terms.cpu().double().numpy()
        scales = TermScales.fit(terms)
        threshold = outlier_threshold(scales.scores(terms), Rows())
        arrays: Tensors = scales._asdict()
        self.store({**arrays, "threshold": threshold})

    def forward(self, embeddings: Tensor, largest_logits: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return whether each example is flagged, and its score. A score of NaN is flagged."""
        terms = self.terms(embeddings, largest_logits)
        scores = ((terms - self.term_means) / self.term_stds).sum(dim=1)
        return ~(scores <= self.threshold), scores.to(embeddings.dtype)
