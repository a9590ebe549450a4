"""Run a model over a data loader, and collect its logits and the labels.

A model for segmentation or tagging has a label for each position, that is, each pixel or token.
Its outputs are flattened, so that each position becomes a row.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote, quote_all
from calmix._utils.progress import progress_bar
from calmix.mixing._batch import Output, call_model, check_output
from calmix.mixing._labels import class_axis
from calmix.mixing._tensors import (
    Inputs,
    at_least_float32,
    map_tensors,
    mapping_to_dict,
    tensors_in,
)


class _LogitsAndLabels(NamedTuple):
    logits: Tensor
    y: Tensor


class Collected(_LogitsAndLabels):
    """The result of `collect`, on the CPU. It unpacks as `logits, y`.

    With a label for each pixel or token, `clusters` has the example that each row came from.
    Otherwise it is None.

    Args:
        logits: (n, K), or (n,) if the model gives one logit.
        y: The labels, (n,).
    """

    # This is an attribute of a subclass, and not a third field, so that unpacking gives two values.
    clusters: Tensor | None = None

    def _replace(self, **changes: Any) -> Self:
        """Return a copy with other `logits` or `y`, and the same `clusters`."""
        replaced = super()._replace(**changes)
        replaced.clusters = self.clusters
        return replaced


class BatchOutput(NamedTuple):
    """One batch's part of `Collected`."""

    logits: Tensor
    y: Tensor
    clusters: Tensor | None = None


def collect(
    model: nn.Module,
    loader: Iterable[Any],
    *,
    target: str | int = "labels",
    ignore_index: int = IGNORE_INDEX,
    class_dim: int = 1,
    output: Output | None = None,
    verbose: bool = True,
) -> Collected:
    """Return the model's logits and the labels, for `calmix.audit` or a calibrator.

    The model's mode is left as it was. With a label for each pixel or token, every one that is
    not ignored gives a row. Float targets and their outputs are returned as they are.

    Args:
        model: The network, on any device.
        loader: Batches `(x, y, ...)`, or dicts of the labels and the model's keyword arguments.
        target: The key of the labels in a dict, or their position in a tuple. The items before that
            position are the model's inputs.
        ignore_index: The class id of the examples or positions to leave out.
        class_dim: The axis of the logits that has the classes.
        output: A function from the model's output to its logits, for a dict or a tuple.
        verbose: Whether to show progress.
    """
    outputs = run_batches(model, loader, target, ignore_index, class_dim, verbose, output)
    return concatenate(list(outputs))


def run_batches(
    model: nn.Module,
    loader: Iterable[Any],
    target: str | int,
    ignore_index: int,
    class_dim: int,
    verbose: bool,
    output: Output | None = None,
) -> Iterator[BatchOutput]:
    """Run the model in evaluation mode, and yield each batch's output. See `collect`."""
    check_output(output)
    n_examples = 0
    for inputs, y in labelled_batches(model, loader, target, verbose, "the logits"):
        with evaluating(model):
            logits = as_logits(call_model(model, inputs, output))
        yield flatten_batch(logits, y, n_examples, ignore_index, class_dim)
        n_examples += len(y)


def labelled_batches(
    model: nn.Module, loader: Iterable[Any], target: str | int, verbose: bool, name: str
) -> Iterator[tuple[Inputs, Tensor]]:
    """Yield each batch's inputs, on the model's device, and labels. Progress shows the `name`."""
    device = device_of(model)
    for batch in _with_progress(loader, verbose, name):
        if isinstance(batch, Mapping):
            inputs, y = _split_dict(batch, target, model)
        else:
            inputs, y = _split_tuple(batch, target)
        yield map_tensors(lambda tensor: tensor.to(device), inputs), y


def unlabelled_batches(
    model: nn.Module,
    loader: Iterable[Any],
    target: str | int,
    n_inputs: int,
    verbose: bool,
    name: str,
) -> Iterator[Inputs]:
    """Yield each batch's inputs, which in a tuple are the first `n_inputs`. Labels are optional."""
    device = device_of(model)
    for batch in _with_progress(loader, verbose, name):
        if isinstance(batch, Mapping):
            inputs = _dict_inputs(batch, target, model)
        elif isinstance(batch, tuple | list):
            inputs = _tuple_inputs(batch[:n_inputs])
        else:
            inputs = batch
        yield map_tensors(lambda tensor: tensor.to(device), inputs)


def _with_progress(loader: Iterable[Any], verbose: bool, name: str) -> Iterator[Any]:
    n_batches = _count_batches(loader)
    counter = "batch {:,} of {:,}" if n_batches else "batch {:,}"
    with progress_bar(verbose, "Collecting {}", counter) as progress:
        for n_done, batch in enumerate(loader, start=1):
            yield batch
            progress(name, n_done, n_batches)


def concatenate(outputs: Sequence[BatchOutput]) -> Collected:
    """Join the batches' outputs, or raise an error if they hold no label."""
    if not any(len(output.y) for output in outputs):
        raise CalmixError(
            "The loader gave no labelled row. Check that it is not empty, or an iterator that "
            "has been used up."
        )
    logits, y, clusters = zip(*outputs, strict=True)
    collected = Collected(torch.cat(logits), torch.cat(y))
    collected.clusters = None if clusters[0] is None else torch.cat(clusters)
    return collected


def device_of(model: nn.Module) -> torch.device | None:
    """Return the device of the model's first parameter or buffer, or None if it has neither."""
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), None)


def as_logits(output: object) -> Tensor:
    """Check that a model's output is a tensor, and return it in at least float32."""
    if not isinstance(output, Tensor):
        raise CalmixError(
            f"The model returned a {type(output).__name__}. "
            "Return logits, or an object with .logits; or pass output=, a function that picks the "
            'logits from it, as in output=lambda returned: returned["out"].'
        )
    return at_least_float32(output)


def flatten_batch(
    logits: Tensor, y: Tensor, first_example: int, ignore_index: int, class_dim: int
) -> BatchOutput:
    """Return a row on the CPU for each example or position whose class id is not ignored.

    `first_example` is the number of examples in earlier batches, from which the clusters count on.
    """
    if y.is_floating_point():
        return BatchOutput(logits.to("cpu", copy=True), y.to("cpu", copy=True))
    y = y.long().to(logits.device)  # Float targets stay off the device: MPS has no float64.
    if y.shape[1:] == (1,) and logits.ndim <= 2:  # A column (B, 1) has one label per example.
        y = y[:, 0]
    axis = class_axis(logits, y, class_dim)  # None means one logit for each binary label.
    logits = logits.reshape(y.shape) if axis is None else logits.movedim(axis, -1)
    is_kept = y != ignore_index
    clusters = None
    if y.ndim > 1:
        clusters = first_example + is_kept.nonzero()[:, 0].cpu()
    return BatchOutput(logits[is_kept].cpu(), y[is_kept].cpu(), clusters)


def _split_dict(
    batch: Mapping[Any, Any], target: str | int, model: nn.Module
) -> tuple[Any, Tensor]:
    """Split a dict into the model's inputs and the labels."""
    if target not in batch:
        raise CalmixError(
            f"A batch has the keys {quote_all(batch)}, but not {quote(target)}. "
            "Name the key of the labels with target=."
        )
    return _dict_inputs(batch, target, model), torch.as_tensor(batch[target])


def _dict_inputs(batch: Mapping[Any, Any], target: str | int, model: nn.Module) -> Inputs:
    """Return the entries of a dict that the model is called with."""
    parameters = inspect.signature(model.forward).parameters
    inputs = {key: value for key, value in batch.items() if key != target and tensors_in(value)}
    if "ids" not in parameters:
        inputs.pop("ids", None)  # `calmix.mixing.WithIds` adds these for mixing.
    if len(inputs) == 1 and not inputs.keys() & parameters:
        return tuple(inputs.values())  # A lone input is passed whatever its name is.
    return inputs


def _split_tuple(batch: object, target: str | int) -> tuple[Any, Tensor]:
    """Split a tuple or a list into the model's inputs and the labels."""
    position = target if isinstance(target, int) else 1
    if not isinstance(batch, tuple | list) or not 0 < abs(position) < len(batch):
        raise CalmixError(
            f"A batch is a {type(batch).__name__} with no labels. "
            "The loader must give (x, y), or dicts."
        )
    return _tuple_inputs(batch[:position]), torch.as_tensor(batch[position])


def _tuple_inputs(items: Sequence[Any]) -> Inputs:
    return mapping_to_dict(items[0]) if len(items) == 1 else tuple(items)


def _count_batches(loader: Iterable[Any]) -> int:
    """Return the loader's length, or 0 if it has none."""
    try:
        return len(loader) if isinstance(loader, Sized) else 0
    except TypeError:  # A DataLoader over a stream has a `__len__` that raises this.
        return 0


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch to evaluation mode without gradients, and then restore each submodule's own mode."""
    was_training = {module: module.training for module in model.modules()}
    if not any(was_training.values()):  # Setting every mode twice would slow a small batch down.
        was_training = {}
    try:
        if was_training:
            model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in was_training.items():
            module.training = training
