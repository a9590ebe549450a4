"""The checked arguments of one training step, and the loss that they define.

There are two ways to score a mixed example. A criterion can be given soft targets, which are mixed
like the inputs. Or it can be called on each of the pair's two labels, and the two losses mixed: see
`_labels.py`. For cross-entropy both agree, and the second needs no tensor of soft targets.

A `Mix` holds each example's partner, and the weight that the example keeps of itself. In shapes, B
is the batch size.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix.mixing._labels import (
    Criterion,
    HardLabels,
    LabelPairs,
    Losses,
    TorchCriterion,
    class_axis,
    criterion_losses,
    cross_entropy_losses,
)
from calmix.mixing._mix import FoldedMix, Mix, identity_mix
from calmix.mixing._tensors import (
    Inputs,
    at_least_float32,
    can_read_values,
    check_batch_size,
    check_values,
    map_tensors,
    mapping_to_dict,
    tensors_in,
)

Model: TypeAlias = Callable[..., Any]
Output: TypeAlias = Callable[[Any], Any]  # A function from a model's output to its logits.


def call_model(model: Model, x: Inputs, output: Output | None = None) -> Any:
    """Call the model, spreading a tuple over its arguments or a dict over its keywords."""
    if isinstance(x, dict):
        returned = model(**x)
    elif isinstance(x, tuple | list):
        returned = model(*x)
    else:
        returned = model(x)
    return unwrap_logits(returned) if output is None else output(returned)


def check_output(output: object) -> None:
    """Raise an error unless the argument `output` is a function or None."""
    if output is not None and not callable(output):
        raise CalmixError(
            f"output must be a function from the model's output to its logits, not {output!r}. "
            f"Write output=lambda returned: returned[{output!r}]."
        )


def unwrap_logits(output: Any) -> Any:
    """Return the `logits` of an output that has them, as in transformers, or else the output."""
    if isinstance(output, Mapping):
        return output.get("logits", output)
    return getattr(output, "logits", output)


@dataclass(eq=False)
class Batch:
    """The arguments of `Method.step`, checked. That method documents each of them.

    Attributes:
        size: The number of examples, B.
        first_input: `x`, or its first tensor.
        has_class_ids: Whether `y` holds integers.
        last_loss: What `loss` last returned. A method that also trains on the unmixed examples
            scores those first, so that this is the loss on the mixed ones.
    """

    x: Inputs
    y: Tensor
    criterion: Criterion | None = None
    features: Tensor | None = None
    ids: Tensor | None = None
    sample_weight: Tensor | None = None
    ignore_index: int = IGNORE_INDEX
    class_dim: int = 1
    output: Output | None = None

    def __post_init__(self) -> None:
        check_output(self.output)
        self.x = mapping_to_dict(self.x)
        inputs = tensors_in(self.x)
        if not inputs or not inputs[0].ndim or not inputs[0].shape[0]:
            raise CalmixError(
                "x must be a tensor with at least one example, or a tuple or dict of such tensors."
            )
        self.first_input = inputs[0]
        self.size = self.first_input.shape[0]
        for tensor in inputs[1:]:
            check_batch_size("One of the inputs", tensor, self.size)
        check_batch_size("y", self.y, self.size)
        self.has_class_ids = not self.y.is_floating_point()
        if self.features is not None:
            check_batch_size("features", self.features, self.size)
        if self.sample_weight is not None:
            self.sample_weight = _as_sample_weight(self.sample_weight, self.size)
        self.last_loss: Tensor | None = None

    def check_criterion(self) -> None:
        """Raise an error if the targets are floats, which have no default loss."""
        if self.criterion is None and not self.has_class_ids:
            raise CalmixError(
                f"Float targets of shape {tuple(self.y.shape)} need a criterion. For a regression, "
                'call SKMixup(space="label").loss(model, x, y, F.mse_loss); for soft labels, pass '
                "F.cross_entropy; and if these are class ids, pass y.long()."
            )

    def is_classification(self) -> bool:
        """Tell whether the targets are class ids, or floats for one of torch's cross-entropies."""
        if self.has_class_ids:
            return True
        builtin = TorchCriterion.recognize(self.criterion)
        if builtin is None:
            return False
        return builtin.name.lower().startswith(("bce", "binary_cross_entropy", "crossentropy"))

    def before_pass(self, mix: Mix) -> None:
        """Note the step's only mix before the model runs, for a model that takes the labels too."""

    def loss(self, output: Any, mix: Mix | None = None, scale: Tensor | None = None) -> Tensor:
        """Return the mean loss of the model's output.

        Args:
            output: The model's output for B examples.
            mix: The partners and weights by which to mix the targets. None leaves them unmixed.
            scale: A factor for each example's loss, (B,), as in `LocalMixup`.
        """
        mix = mix or identity_mix(self.size, self.y.device)
        self._check_output(output)
        losses = self._losses(map_tensors(_floats_at_least_float32, output), mix)
        if scale is None and self.sample_weight is None:
            self.last_loss = _plain_mean(losses)
        else:
            self.last_loss = self._weighted_mean(losses, mix, scale)
        return self.last_loss

    def mean(self, values: Tensor, mix: Mix | None = None) -> Tensor:
        """Average `values` (B,) by the sample weights, which `mix` mixes like the inputs."""
        if self.sample_weight is None:
            return values.mean()
        weight = self.sample_weight if mix is None else mix.sample_weights(self.sample_weight)
        return _safe_divide((values * weight).sum(), weight.sum())

    def _weighted_mean(self, losses: Losses, mix: Mix, scale: Tensor | None) -> Tensor:
        """Average each example's losses, multiply them by `scale`, and apply the sample weights."""
        values = losses.values
        if not values.ndim or len(values) != self.size:
            feature = "sample_weight" if scale is None else "LocalMixup"
            raise CalmixError(
                f"{feature} needs a loss for each example, but the criterion returned shape "
                f'{tuple(values.shape)}. Give it reduction="none".'
            )
        example_losses = values.reshape(self.size, -1).mean(dim=1)
        if scale is not None:
            example_losses = example_losses * scale
        loss = self.mean(example_losses, mix)
        if losses.label_weights is None:
            return loss
        label_weights = losses.label_weights.reshape(self.size, -1).mean(dim=1)
        return _safe_divide(loss, self.mean(label_weights, mix))

    def _losses(self, output: Any, mix: Mix) -> Losses:
        """Score the output in the cheapest way that the criterion allows."""
        if self._is_plain_classification(output, mix):
            log_probs = output.log_softmax(1)
            partner_labels = self.y.index_select(0, mix.partner)
            partner_losses = functional.nll_loss(log_probs, partner_labels, reduction="none")
            own_losses = functional.nll_loss(log_probs, self.y, reduction="none")
            return Losses(partner_losses.lerp(own_losses, mix.weight))

        criterion = self.criterion
        if isinstance(criterion, HardLabels):
            return self._label_pair_losses(criterion.criterion, output, mix)
        # A user's subclass of `Mix` may define its own targets, which label pairs would bypass.
        has_builtin_targets = type(mix).targets.__module__.startswith("calmix.")
        if self.has_class_ids and has_builtin_targets and _is_cross_entropy(criterion):
            return self._label_pair_losses(criterion, output, mix)
        return self._soft_target_losses(output, mix)

    def _is_plain_classification(self, output: Any, mix: Mix) -> bool:
        """Tell whether there is one valid class id for each example, no criterion, and a CPU.

        This case has a short cut, because a small network feels every further operation.
        """
        if self.criterion is not None or type(mix) not in (Mix, FoldedMix):
            return False
        if output.ndim != 2 or output.dtype != mix.weight.dtype or self.class_dim != 1:
            return False
        if self.y.ndim != 1 or self.y.dtype != torch.int64 or self.ignore_index >= 0:
            return False
        if not can_read_values(output):  # on a GPU or under torch.compile
            return False
        class_ids = self.y.tolist()
        num_classes = output.shape[1]
        return num_classes > 1 and min(class_ids) >= 0 and max(class_ids) < num_classes

    def _label_pair_losses(self, criterion: Criterion | None, output: Any, mix: Mix) -> Losses:
        """Score the output on each example's own label and its partner's, and mix the losses."""
        labels, weights = mix.label_pairs(self.y)
        pairs = LabelPairs(labels, weights, self.ignore_index, self.class_dim)
        if criterion is None:
            return cross_entropy_losses(output, pairs)
        builtin = TorchCriterion.recognize(criterion)
        with _explain_failure(output):
            if builtin is not None:
                return builtin.losses(output, pairs)
            return criterion_losses(criterion, output, pairs)

    def _soft_target_losses(self, output: Any, mix: Mix) -> Losses:
        """Score the output on targets that are mixed like the inputs."""
        if self.has_class_ids and self.ignore_index != IGNORE_INDEX:
            raise CalmixError(
                "Soft targets cannot ignore a label. Wrap the criterion as HardLabels(criterion)."
            )
        targets = self._soft_targets(tensors_in(output)[0], mix)
        criterion = _soft_cross_entropy if self.criterion is None else self.criterion
        hint = " It got soft targets; if it wants class ids, wrap it as HardLabels(criterion)."
        with _explain_failure(output, hint):
            return Losses(criterion(output, targets))

    def _soft_targets(self, output: Tensor, mix: Mix) -> Tensor:
        """Return the mixed targets, in the shape and type that go with the model's `output`."""
        if self.has_class_ids:
            axis = class_axis(output, self.y, self.class_dim)
            if axis is None:  # one logit, whose target is the probability of class 1
                targets = mix.targets(self.y, num_classes=2)[:, 1].reshape(output.shape)
            else:
                targets = mix.targets(self.y, output.shape[axis]).movedim(1, axis)
        else:
            targets = mix.targets(at_least_float32(self.y))
            if output.numel() == targets.numel() == self.size:
                # (B,) against (B, 1) would broadcast to all pairs of examples.
                targets = targets.reshape(output.shape)
        return targets.to(torch.promote_types(output.dtype, torch.float32))

    def _check_output(self, output: Any) -> None:
        tensors = tensors_in(output)
        if not tensors or (self.criterion is None and not isinstance(output, Tensor)):
            raise CalmixError(
                f"The model returned a {type(output).__name__}. Return logits, or an object with "
                ".logits; or pass output=, a function that picks the logits from it; or return a "
                "tuple or dict of tensors, and pass a criterion that reads it."
            )
        if self.size > 1 or tensors[0].ndim:  # squeeze() leaves a single example without an axis
            check_batch_size("The model's output", tensors[0], self.size)


def _as_sample_weight(sample_weight: Tensor, batch_size: int) -> Tensor:
    """Check the sample weights, and return them as floats of shape (B,)."""
    check_batch_size("sample_weight", sample_weight, batch_size)
    if sample_weight.numel() != batch_size:
        raise CalmixError(f"sample_weight must have shape (B,), not {tuple(sample_weight.shape)}.")
    weight = at_least_float32(sample_weight).flatten()
    if can_read_values(weight):
        is_valid = (weight >= 0) & weight.isfinite()
        check_values(is_valid, weight, "sample_weight", "Weights are finite and not below 0.")
    return weight


def _floats_at_least_float32(tensor: Tensor) -> Tensor:
    return at_least_float32(tensor) if tensor.is_floating_point() else tensor


def _is_cross_entropy(criterion: Criterion | None) -> bool:
    """Tell whether the criterion is the default, or torch's cross-entropy."""
    if criterion is None:
        return True
    builtin = TorchCriterion.recognize(criterion)
    return builtin is not None and builtin.name == "CrossEntropyLoss"


def _soft_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    if logits.ndim < 2 or logits.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return functional.cross_entropy(logits, targets, reduction="none")


def _plain_mean(losses: Losses) -> Tensor:
    if losses.label_weights is None:
        return losses.values.mean()
    return _safe_divide(losses.values.sum(), losses.label_weights.sum())


def _safe_divide(total: Tensor, weight: Tensor) -> Tensor:
    """Divide so that 0 / 0 is 0, as for a batch whose labels are all ignored."""
    return total / weight.clamp_min(torch.finfo(weight.dtype).tiny)


@contextmanager
def _explain_failure(output: Any, hint: str = "") -> Iterator[None]:
    """Turn an error inside the user's criterion into one that names the likely causes."""
    try:
        yield
    except (CalmixError, torch.OutOfMemoryError):
        raise
    except (RuntimeError, LookupError, ValueError, TypeError, AttributeError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        message = f"The criterion failed: {reason}.{hint}"
        if isinstance(output, Tensor):
            message += (
                " An output with .logits is unwrapped to those alone; to pass aux_logits too, "
                "train a module whose forward returns tuple(model(x))."
            )
        raise CalmixError(message) from error
