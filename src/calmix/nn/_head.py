"""Find the layer that computes a model's logits, and fold a correction into its weights.

If the head computes z = Wx + b, then scale · z + offsets is (scale · W)x + (scale · b + offsets).
That corrects the model only if its output is the head's output. Reshaping it, selecting a token and
interpolating between pixels do no harm, but a softmax or a residual connection does. The model's
code cannot be inspected for these, so a trial correction is folded in, checked and undone.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote
from calmix.calibrators._affine import AffineMap
from calmix.mixing._hooks import named_layers, run_uncompiled

# The first axis of these layers' weights has one entry for each output.
LINEAR_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)

# The trial's scales. Powers of two cause no rounding, and a negative one exposes a ReLU.
TRIAL_SCALES = (-1.0, 0.5, -0.25)
# The trial passes within this many rounding errors of the head's precision...
MAX_ROUNDING_ERRORS = 4
# ...or this fraction of the logits' size, which is the precision of TensorFloat-32 on a GPU.
MIN_TOLERANCE = 1e-3

WRAP_REMEDY = "The model is unchanged. calmix.nn.Calibrated can wrap it instead."


@dataclass(frozen=True)
class Head:
    """The last linear layer that a model runs. A convolution counts as one.

    Attributes:
        name: The layer's name in the model.
        layer: The layer.
        output_dtype: The precision in which it computes, which autocast may lower.
    """

    name: str
    layer: Any
    output_dtype: torch.dtype

    @property
    def n_outputs(self) -> int:
        """The number of values that the layer gives for each example or position."""
        return len(self.layer.weight)

    def can_shift(self, n_logits: int) -> bool:
        """Tell whether each of the model's logits has a bias of its own.

        In multiple choice, one output scores all the choices. A missing bias cannot be added,
        because the code that loads the checkpoint would not create it.
        """
        return self.layer.bias is not None and self.n_outputs == n_logits

    def fold(self, correction: AffineMap) -> None:
        """Rewrite the weights in place. Any offsets must be 0 unless the head `can_shift`."""
        scale = torch.from_numpy(correction.scale)
        weight = self.layer.weight.detach().cpu().double()
        corrected = [weight * scale.reshape(-1, *[1] * (weight.ndim - 1))]
        if self.layer.bias is not None:
            bias = self.layer.bias.detach().cpu().double() * scale
            if correction.offsets.any():
                bias += torch.from_numpy(correction.offsets)
            corrected.append(bias)

        dtype = self.layer.weight.dtype
        if not all(tensor.to(dtype).isfinite().all() for tensor in corrected):
            raise CalmixError(
                f"The corrected weights of {quote(self.name)} are too large for {dtype}. "
                f"{WRAP_REMEDY}"
            )
        self._assign(corrected)

    @contextmanager
    def folded(self, correction: AffineMap) -> Iterator[None]:
        """Apply a correction during the block only."""
        original = [parameter.detach().clone() for parameter in self.parameters()]
        try:
            self.fold(correction)
            yield
        finally:
            self._assign(original)

    def parameters(self) -> list[Tensor]:
        """Return the weight, and the bias if there is one."""
        return [tensor for tensor in (self.layer.weight, self.layer.bias) if tensor is not None]

    @torch.no_grad()
    def _assign(self, values: list[Tensor]) -> None:
        for parameter, value in zip(self.parameters(), values, strict=True):
            parameter.copy_(value.to(parameter.dtype))
        torch.clear_autocast_cache()  # Autocast would go on using its casts of the old weights.


def find_head(model: nn.Module, predict: Callable[[], Tensor]) -> Head:
    """Return the model's head, or raise an error if a correction cannot be folded into it.

    Args:
        model: The network. Its weights are left as they were.
        predict: Runs the model on one fixed batch, and returns the logits, with the classes last.
    """
    head, logits = _run_to_last_layer(model, predict)
    _check_plain_weights(head)
    _check_not_tied(model, head)
    _check_saved_with_adapter(model, head)
    if not _output_follows_head(head, logits, predict):
        raise CalmixError(
            f"The model's output is not the output of its last linear layer, {quote(head.name)}, "
            "so a correction cannot be folded into that layer. The model is unchanged. Remove any "
            "softmax or other step after the layer, or wrap the model in calmix.nn.Calibrated."
        )
    return head


def _run_to_last_layer(model: nn.Module, predict: Callable[[], Tensor]) -> tuple[Head, Tensor]:
    """Return the last linear layer that runs, which need not be declared last, and the logits."""
    layers_run: list[Head] = []

    # nn.DataParallel calls the hook with a copy of the layer, which is of no use.
    def record(name: str, layer: nn.Module, _copy: object, _inputs: object, output: Tensor) -> None:
        layers_run.append(Head(name or type(layer).__name__, layer, output.dtype))

    with ExitStack() as hooks:
        for name, layer in named_layers(model).items():
            if isinstance(layer, LINEAR_LAYERS):
                hooks.enter_context(layer.register_forward_hook(partial(record, name, layer)))
        logits = run_uncompiled(predict)
    if not layers_run:
        raise CalmixError(
            f"The model runs no nn.Linear or convolution to fold a correction into. {WRAP_REMEDY}"
        )
    return layers_run[-1], logits


def _check_plain_weights(head: Head) -> None:
    """Raise an error unless the layer holds its whole weights, as ordinary parameters."""
    are_plain = head.layer.weight.ndim >= 2 and all(
        type(tensor) is nn.Parameter and tensor.is_floating_point() and not tensor.is_meta
        for tensor in head.parameters()
    )
    if not are_plain:
        raise CalmixError(
            f"The weights of {quote(head.name)} are quantized, sharded, offloaded or computed from "
            "other parameters, so they cannot be rewritten. Load the model with an ordinary last "
            "layer, or wrap it in calmix.nn.Calibrated."
        )


def _check_not_tied(model: nn.Module, head: Head) -> None:
    """Raise an error if another layer has the same weights, as a language model's embedding has."""
    own_ids = {id(parameter) for parameter in head.parameters()}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        owner = model.get_submodule(name.rpartition(".")[0])
        if id(parameter) in own_ids and owner is not head.layer:
            raise CalmixError(
                f"The weights of {quote(head.name)} are tied to {quote(name)}, which a correction "
                f"would change too. {WRAP_REMEDY}"
            )


def _check_saved_with_adapter(model: nn.Module, head: Head) -> None:
    """Raise an error if the model has a PEFT adapter whose checkpoint leaves the head out."""
    has_adapter = any(type(module).__module__.startswith("peft.") for module in model.modules())
    if has_adapter and "modules_to_save" not in head.name.split("."):
        raise CalmixError(
            f"The model's last linear layer, {quote(head.name)}, is not among its adapter's "
            "modules_to_save, so a saved adapter would lack the correction. The model is "
            "unchanged. List the head in modules_to_save, or call merge_and_unload() first."
        )


def _output_follows_head(head: Head, logits: Tensor, predict: Callable[[], Tensor]) -> bool:
    """Tell whether a trial correction of the head changes the model's logits by the same map."""
    before = logits.cpu().double().numpy()
    n_logits = before.shape[-1]
    if head.n_outputs not in (1, n_logits):
        return False
    size = np.abs(before).max(initial=1.0)
    trial = AffineMap(np.resize(TRIAL_SCALES, head.n_outputs), np.zeros(head.n_outputs))
    if head.layer.bias is not None:
        trial = trial._replace(offsets=np.linspace(size, -size, head.n_outputs))
    with head.folded(trial):
        after = run_uncompiled(predict).cpu().double().numpy()

    tolerance = max(MIN_TOLERANCE, MAX_ROUNDING_ERRORS * torch.finfo(head.output_dtype).eps)
    error = np.abs(after - (before * trial.scale + trial.offsets)).max()
    return bool(error <= tolerance * size)
