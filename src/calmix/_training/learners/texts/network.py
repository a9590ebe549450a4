"""One copy of a text encoder in training, with its linear head and its optimizer.

The head reads what a frozen head reads: the table's other features, and then the standardised
embedding of each text column. Those embeddings now come from the encoder that is being trained.
A mixing method blends the head's inputs, as it does for a frozen head.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from calmix._models.networks.devices import gains_from_bf16
from calmix._models.networks.pooling import PooledEncoder
from calmix._models.tables.columns import Text
from calmix._training.learners.texts.plan import FineTuningPlan, weights_to_train
from calmix._training.learners.vectors.mlp import FoldMLP
from calmix._utils.arrays import Array

# The gradient is clipped to this norm, the default of transformers' `Trainer`.
_MAX_GRADIENT_NORM = 1.0


class EncoderCopy:
    """A copy of a pretrained encoder that is trained together with a head.

    Args:
        pretrained: The encoder, whose weights are left as they are.
        head: The head, as a `FoldMLP` of one model. It is trained in place.
        columns: The encoding of each text column, which says how to standardise its embeddings.
        plan: The learning rates.
    """

    def __init__(
        self,
        pretrained: PooledEncoder,
        head: FoldMLP,
        columns: Sequence[Text],
        plan: FineTuningPlan,
    ) -> None:
        self.device = next(pretrained.parameters()).device
        # The encoder stays in evaluation mode, and so has no dropout of its own. On the samples
        # that the defaults were chosen on, cheaper kinds did as well: see `Regime`.
        self.encoder = _copy_to_train(pretrained)
        self.head = head.to(self.device)
        self.head.head.active_models = torch.zeros(1, dtype=torch.int64, device=self.device)

        means = np.concatenate([column.mean for column in columns])
        stds = np.concatenate([column.std for column in columns])
        self._mean = torch.tensor(means, dtype=torch.float32, device=self.device)
        self._std = torch.tensor(stds, dtype=torch.float32, device=self.device)

        encoder_weights = weights_to_train(self.encoder)
        head_weights = list(self.head.parameters())
        self._weights = encoder_weights + head_weights
        self._peak_rates = (plan.learning_rate, plan.head_learning_rate)
        groups = [{"params": encoder_weights}, {"params": head_weights}]
        self._optimizer = torch.optim.Adam(groups, fused=True)

    def head_input(self, other_features: Array, token_ids: Sequence[Array]) -> Tensor:
        """Return the head's input for some rows, given each text column's padded token ids."""
        with _fast_arithmetic(self.device):
            embeddings = [self.encoder(torch.from_numpy(ids).to(self.device)) for ids in token_ids]
        standardised = (torch.cat(embeddings, dim=1).float() - self._mean) / self._std
        return torch.cat([torch.from_numpy(other_features).to(self.device), standardised], dim=1)

    def step(self, rate_fraction: float) -> None:
        """Apply the accumulated gradient, at this fraction of the peak learning rates."""
        for group, peak_rate in zip(self._optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = rate_fraction * peak_rate
        nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT_NORM)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def get_weights(self) -> list[Tensor]:
        """Return a copy, on the CPU, of all the weights that are trained."""
        return [weight.detach().to("cpu", copy=True) for weight in self._weights]

    @torch.no_grad()
    def set_weights(self, values: Sequence[Tensor]) -> None:
        """Take the weights that `get_weights` of this or another copy returned."""
        for weight, value in zip(self._weights, values, strict=True):
            weight.copy_(value)


def _copy_to_train(pretrained: PooledEncoder) -> PooledEncoder:
    """Return a copy of an encoder. It shares the frozen embedding tables, to save memory."""
    trained_ids = {id(weight) for weight in weights_to_train(pretrained)}
    # `deepcopy` takes this as its record of the objects that it has copied already.
    shared = {
        id(weight): nn.Parameter(weight.detach(), requires_grad=False)
        for weight in pretrained.parameters()
        if id(weight) not in trained_ids
    }
    return copy.deepcopy(pretrained, shared)


@contextmanager
def _fast_arithmetic(device: torch.device) -> Iterator[None]:
    """Compute in bfloat16 inside a `with` block, if the device gains from it."""
    if not gains_from_bf16(device.type):
        yield
        return
    # On a CPU, the backward pass of fused attention is slow in bfloat16: a third of a whole step.
    needs_plain_attention = device.type == "cpu" and torch.is_grad_enabled()
    attention = sdpa_kernel(SDPBackend.MATH) if needs_plain_attention else nullcontext()
    with torch.autocast(device.type, torch.bfloat16), attention:
        yield
