"""Finding out whether a model's own loss is one of torch's criteria, and with which options.

A model of the transformers library computes its loss inside `forward`, from one label for each
example. A mixed example has two labels, so mixing needs that loss as a function of its own.

The model is run without gradients, and its calls of torch's criteria are recorded. A call is the
model's loss if it was given the logits and the labels, and its result is the loss. The model is
then run on other labels, and must make the same call: class weights that are computed from each
batch would not.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from calmix.integrations._trainer_model import TrainerModel
from calmix.mixing._dry_run import dry_run
from calmix.mixing._hooks import run_uncompiled

CRITERIA = (
    functional.cross_entropy,
    functional.binary_cross_entropy_with_logits,
    functional.mse_loss,
    functional.l1_loss,
    functional.smooth_l1_loss,
    functional.huber_loss,
)

# A few roundings of float32. Any larger difference is another term of the loss.
RELATIVE_TOLERANCE = 1e-6


@dataclass(frozen=True, kw_only=True)
class KnownLoss:
    """A model's loss, as a criterion of its logits and labels.

    Args:
        criterion: One of `CRITERIA`, with its options.
        label_type: The type to which the labels are converted.
        label_ndim: How many axes the labels keep. Class ids (B, 1) become (B,).
        class_dim: The axis of the logits that has the classes.
        factor: What the result is multiplied by. The `Trainer` may use the number of processes.
        divides_by_count: Whether the result is then divided by `TrainerModel.n_labels`.
    """

    criterion: "partial[Tensor]"
    label_type: torch.dtype
    label_ndim: int
    class_dim: int
    factor: int = 1
    divides_by_count: bool = False

    def targets(self, labels: Tensor) -> Tensor:
        """Convert a batch's labels for the criterion."""
        return labels.reshape(labels.shape[: self.label_ndim]).to(self.label_type)

    def scale(self, result: Tensor, n_labels: Tensor | int | None) -> Tensor:
        """Turn the criterion's result into the `Trainer`'s loss."""
        if self.divides_by_count and n_labels is not None:
            result = result / n_labels
        return result * self.factor


class _Call(NamedTuple):
    """One call of a criterion."""

    function: Callable[..., Tensor]
    output: Tensor
    target: Tensor
    options: dict[str, Any]
    result: Tensor


class _CallRecorder(TorchFunctionMode):
    """A context that records the calls of `CRITERIA`, also those that their modules make."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        result = func(*args, **options)
        if func in CRITERIA and len(args) == 2:  # torch hands the options over as keywords
            output, target = args
            self.calls.append(_Call(func, output, target, options, result.clone()))
        return result


def recognize_loss(model: TrainerModel, x: dict[str, Any]) -> KnownLoss | None:
    """Return the model's loss as a criterion, or None if it is anything else."""
    if len(model.labels) != 1:
        return None
    [(name, labels)] = model.labels.items()
    first_half_twice = labels[torch.arange(len(labels), device=labels.device) // 2]
    # Both passes always run, because each process of a distributed run must make the same ones.
    known = _recognize_in_one_pass(model, x)
    again = _recognize_in_one_pass(model.with_labels({name: first_half_twice}, model.n_labels), x)
    if known is None or again is None or not _have_same_options(known.criterion, again.criterion):
        return None
    return known


def smoothed_loss(model: TrainerModel, x: dict[str, Any], smoothing: float) -> KnownLoss | None:
    """Return the loss that `label_smoothing_factor` makes the `Trainer` use, as a criterion."""
    labels = model.labels["labels"]
    logits = _run_dry(model, x)
    known = KnownLoss(
        criterion=partial(functional.cross_entropy, label_smoothing=smoothing),
        label_type=torch.int64,
        label_ndim=logits.ndim - 1,
        class_dim=-1,
    )
    # Whether it takes the mean or divides the sum by the count depends on the version.
    if depends_on_count(model, x):
        known = replace(known, criterion=partial(known.criterion, reduction="sum"))
    result = known.criterion(logits.float().flatten(end_dim=-2), labels.flatten())
    return _with_scale(known, result, model)


def depends_on_count(model: TrainerModel, x: dict[str, Any]) -> bool:
    """Tell whether the loss is divided by the number of labels in the whole optimizer step."""
    if model.n_labels is None:
        return False
    with_double_count = model.with_labels(model.labels, 2 * model.n_labels)
    _run_dry(model, x)
    _run_dry(with_double_count, x)
    return bool(with_double_count.loss.abs() < 0.75 * model.loss.abs())  # half, and not the same


def _run_dry(model: TrainerModel, x: dict[str, Any]) -> Tensor:
    """Return the logits, and leave the loss in `model.loss`, without any effect on training."""
    device = next(iter(model.labels.values())).device
    with dry_run(model, device):
        return run_uncompiled(lambda: model(**x))


def _recognize_in_one_pass(model: TrainerModel, x: dict[str, Any]) -> KnownLoss | None:
    [labels] = model.labels.values()
    with _CallRecorder() as recorder:
        logits = _run_dry(model, x)
    if len(recorder.calls) != 1:
        return None
    [call] = recorder.calls
    known = _describe_call(call, logits, labels)
    return None if known is None else _with_scale(known, call.result, model)


def _describe_call(call: _Call, logits: Tensor, labels: Tensor) -> KnownLoss | None:
    """Describe the call, if it took the logits and the labels, at most reshaped or converted."""
    if not _have_same_values(call.output, logits) or not _have_same_values(call.target, labels):
        return None
    has_class_weights = call.function is functional.cross_entropy
    if call.result.ndim or (call.options.get("weight") is not None and not has_class_weights):
        return None  # The examples may have weights, which change with the batch.
    criterion = partial(call.function, **call.options)

    if call.target.is_floating_point():
        has_one_output = logits.numel() == labels.numel() == len(labels)
        has_same_shapes = call.output.shape == logits.shape == labels.shape
        if call.output.shape != call.target.shape or not (has_one_output or has_same_shapes):
            return None
        return KnownLoss(
            criterion=criterion, label_type=torch.float32, label_ndim=labels.ndim, class_dim=1
        )

    if call.output.shape == logits.shape:
        class_dim = 1
    elif call.output.shape[1:] == logits.shape[-1:]:  # The tokens were flattened.
        class_dim = -1
    else:
        return None
    return KnownLoss(
        criterion=criterion, label_type=torch.int64, label_ndim=logits.ndim - 1, class_dim=class_dim
    )


def _with_scale(known: KnownLoss, result: Tensor, model: TrainerModel) -> KnownLoss | None:
    """Add the scale that turns the criterion's `result` into the model's loss, if one does."""
    is_sum = known.criterion.keywords.get("reduction") == "sum"
    can_divide = is_sum and model.n_labels is not None
    for divides_by_count in [True, False] if can_divide else [False]:
        unscaled = replace(known, divides_by_count=divides_by_count).scale(result, model.n_labels)
        ratio = model.loss.cpu().double() / unscaled.cpu().double()
        factor = ratio.round()
        if factor >= 1 and torch.isclose(ratio, factor, rtol=RELATIVE_TOLERANCE, atol=0):
            return replace(known, divides_by_count=divides_by_count, factor=int(factor))
    return None


def _have_same_values(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.flatten().float().cpu(), second.flatten().float().cpu())


def _have_same_options(first: "partial[Tensor]", second: "partial[Tensor]") -> bool:
    if first.func is not second.func:
        return False
    for name, value in first.keywords.items():
        other = second.keywords.get(name)
        if isinstance(value, Tensor) and isinstance(other, Tensor):
            if not _have_same_values(value, other):
                return False
        elif value != other:
            return False
    return True
