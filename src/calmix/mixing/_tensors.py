"""Checks and conversions for inputs and targets.

Reading a tensor's values makes the CPU wait for a GPU. A training step therefore checks shapes and
types everywhere, but values only where `can_read_values` allows it, or after torch has failed.
In shapes, B is the batch size.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from calmix._utils.errors import CalmixError

Inputs: TypeAlias = Any  # a tensor, or a tuple, list or dict that holds tensors


def map_tensors(function: Callable[[Tensor], Tensor], inputs: Inputs) -> Inputs:
    """Apply the function to every tensor in `inputs`, keeping their structure."""
    if isinstance(inputs, Tensor):
        return function(inputs)
    return tree_map_only(Tensor, function, inputs)


def tensors_in(inputs: Inputs) -> list[Tensor]:
    """List the tensors in `inputs`, in the order in which `map_tensors` visits them."""
    if isinstance(inputs, Tensor):
        return [inputs]
    return [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor)]


def mapping_to_dict(inputs: Inputs) -> Inputs:
    """Convert any mapping, such as a tokenizer's result, to a dict, which `map_tensors` needs."""
    if isinstance(inputs, Tensor) or not isinstance(inputs, Mapping):  # the first test is quicker
        return inputs
    return dict(inputs)


def concatenate_batches(batches: list[Inputs]) -> Inputs:
    """Join batches of the same structure, so that one forward pass serves them all.

    DistributedDataParallel with BatchNorm allows only one pass with gradients in each step.
    """
    matching_tensors = zip(*map(tensors_in, batches), strict=True)
    return map_tensors(lambda _: torch.cat(next(matching_tensors)), batches[0])


def slice_batch(inputs: Inputs, start: int, stop: int) -> Inputs:
    """Take the examples from `start` to `stop` of every tensor that is not a scalar."""
    return map_tensors(lambda tensor: tensor[start:stop] if tensor.ndim else tensor, inputs)


def at_least_float32(tensor: Tensor) -> Tensor:
    """Convert to at least float32, since squares overflow in half precision and in uint8."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def broadcastable(weight: Tensor, like: Tensor) -> Tensor:
    """Give a weight for each example, (B,), the type of `like` and the shape (B, 1, ..., 1)."""
    if weight.dtype != like.dtype:
        weight = weight.to(like.dtype)
    return weight.view(-1, *[1] * (like.ndim - 1))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor to a device, without waiting for the copy where that is safe.

    CUDA takes its own copy of the source at once. MPS reads the source later, even if it is freed.
    """
    if tensor.device == device:
        return tensor
    return tensor.to(device, non_blocking=device.type == "cuda")


def as_soft_targets(y: Tensor, num_classes: int | None) -> Tensor:
    """Convert class ids (B, ...) to one-hot floats (B, num_classes, ...). Floats are unchanged."""
    if y.is_floating_point():
        return y
    if num_classes is None:
        raise CalmixError(
            "Mixing class ids needs the number of classes. Pass num_classes=, or float targets."
        )
    ids = y.long()
    try:
        one_hot = ids.new_zeros((ids.shape[0], num_classes, *ids.shape[1:]), dtype=torch.float32)
        return one_hot.scatter_(1, ids.unsqueeze(1), 1)
    except RuntimeError:
        advice = (
            "Soft targets cannot ignore a label: call loss with no criterion, or with HardLabels."
        )
        check_class_ids(ids, num_classes, advice)
        raise


def can_read_values(tensor: Tensor) -> bool:
    """Tell whether reading the values neither waits for a GPU nor breaks a compiled graph."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def check_values(is_valid: Tensor, values: Tensor, name: str, remedy: str) -> None:
    """Raise an error that shows the first of the `values` that is not valid, if there is one."""
    if not is_valid.all():
        position = int(is_valid.flatten().int().argmin())
        value = values.flatten()[position].item()
        raise CalmixError(f"{name} is {value} at position {position}. {remedy}") from None


def check_batch_size(name: str, tensor: object, batch_size: int) -> None:
    """Raise an error unless `tensor` is a tensor with `batch_size` examples on its first axis."""
    if not isinstance(tensor, Tensor):
        raise CalmixError(
            f"{name} must be a torch tensor, not a {type(tensor).__name__}. Use torch.as_tensor."
        )
    if not tensor.ndim or tensor.shape[0] != batch_size:
        raise CalmixError(
            f"{name} has shape {tuple(tensor.shape)}, but the batch has {batch_size} examples. "
            "Put the examples on the first axis."
        )


def check_floats(inputs: Inputs) -> None:
    """Raise an error if an input holds integers, which cannot be interpolated."""
    for tensor in tensors_in(inputs):
        if not tensor.is_floating_point():
            raise CalmixError(
                f"An input of type {tensor.dtype} cannot be mixed. Convert pixels to floats, as in "
                "x.float() / 255, and one-hot encode categories. For token ids and their masks, "
                "mix hidden states instead: ManifoldMixup(mixer=SKMixup())."
            )


def check_class_ids(
    ids: Tensor, num_classes: int, advice: str = "If it marks a label to skip, pass ignore_index=."
) -> None:
    """Raise an error if a class id is out of range. `advice` says how to ignore a label."""
    remedy = (
        f"With {num_classes} classes, ids run from 0 to {num_classes - 1}. "
        f"For a regression, pass y.float(). {advice}"
    )
    check_values((ids >= 0) & (ids < num_classes), ids, "The class id", remedy)


def check_not_dense(y: Tensor, subject: str, remedy: str) -> None:
    """Raise an error, which starts with `subject`, if `y` has several class ids per example."""
    if y.ndim > 1 and not y.is_floating_point():
        raise CalmixError(
            f"{subject} needs one class id for each example, not ids of shape {tuple(y.shape)}. "
            f"{remedy}"
        )
