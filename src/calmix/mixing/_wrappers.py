"""Methods that wrap any mixer, and change what is trained on its mixes.

- RegMixup (Pinto et al. 2022) trains on the unmixed batch as well as on the mixed one.
- Mixup-IO (Wang et al. 2023) mixes the inputs only, and keeps hard targets.
- RankMixup (Noh et al. 2023) teaches that a more mixed example deserves less confidence.

A mixer draws a `Mix`: for each of the batch's B examples, a partner, and the weight that the
example keeps of itself. Unlike in the papers, the unmixed and mixed batches go through the model
together, and so share BatchNorm's statistics.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from calmix._utils.errors import CalmixError
from calmix._utils.validation import check_count, check_positive
from calmix.mixing._batch import Batch, Model
from calmix.mixing._method import Method, Mixer, ModuleT, Step
from calmix.mixing._mix import Mix
from calmix.mixing._mixup import Mixup
from calmix.mixing._tensors import (
    Inputs,
    at_least_float32,
    check_not_dense,
    concatenate_batches,
    slice_batch,
    tensors_in,
)

# Each of RankMixup's copies adds a whole batch to the forward pass.
MAX_COPIES = 64


@dataclass(kw_only=True)
class Wrapper(Method):
    """A method that leaves its draws, hooks and state to a `mixer`."""

    mixer: Mixer = field(default_factory=Mixup)

    def __post_init__(self) -> None:
        if not isinstance(self.mixer, Mixer):
            raise CalmixError(
                f"{type(self).__name__} wraps a mixer, such as SKMixup() or Mixup(), and "
                f"{self.mixer!r} is not one."
            )

    def attach(self, model: ModuleT) -> ModuleT:
        return self.mixer.attach(model)

    def detach(self) -> None:
        self.mixer.detach()

    def with_dataset(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> Self:
        mixer = self.mixer.with_dataset(x, y, sample_weight)
        return self if mixer is self.mixer else replace(self, mixer=mixer)

    def state_dict(self) -> dict[str, Tensor]:
        return self.mixer.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.mixer.load_state_dict(state)

    def _run_unmixed_and_mixed(
        self, model: Model, batch: Batch, count: int
    ) -> tuple[list[Mix], list[Any]]:
        """Draw `count` mixes, and run them in one pass with the unmixed batch.

        Returns:
            The mixes, and the outputs for the unmixed batch and then for each mix.
        """
        self.mixer.check_inputs(batch.x)
        mixes = self.mixer.draw_mixes(model, batch, count)
        if not self.mixer.is_active:  # All the copies would be the batch itself.
            return mixes, [self.mixer.run_model(model, batch.x, batch, mix=None)] * (count + 1)
        x = concatenate_batches([batch.x, *(mix(batch.x) for mix in mixes)])
        output = self.mixer.run_model(model, x, batch, mix=None)
        starts = [index * batch.size for index in range(count + 1)]
        return mixes, [slice_batch(output, start, start + batch.size) for start in starts]


@dataclass(kw_only=True)
class RegMixup(Wrapper):
    """A method whose loss is that on the unmixed batch, plus `eta` times that on the mixed one.

    Both go through the model together, so they share BatchNorm's statistics.

    Args:
        mixer: The `Mixer` that draws the partners and weights.
        eta: The mixed batch's weight in the loss.
    """

    name = "regmixup"
    mixer: Mixer = field(default_factory=lambda: Mixup(alpha=10.0))
    eta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eta != 0:
            check_positive("eta", self.eta)

    def _step(self, model: Model, batch: Batch) -> Step:
        [mix], outputs = self._run_unmixed_and_mixed(model, batch, count=1)
        unmixed_output, mixed_output = outputs
        unmixed_loss = batch.loss(unmixed_output)
        mixed_loss = batch.loss(mixed_output, mix)
        return Step(unmixed_loss + self.eta * mixed_loss, unmixed_output, mix)


@dataclass(frozen=True, eq=False)
class HardTargetMix(Mix):
    """A mix of the inputs by `input_mix`, with the target of whichever example weighs more."""

    input_mix: Mix = field(kw_only=True)

    def __call__(self, tensor: Inputs) -> Inputs:
        return self.input_mix(tensor)

    def targets(self, y: Tensor, num_classes: int | None = None) -> Tensor:
        return self._target_mix().targets(y, num_classes)

    def label_pairs(self, y: Tensor) -> tuple[Tensor, Tensor | None]:
        return self._target_mix().label_pairs(y)

    def sample_weights(self, sample_weight: Tensor) -> Tensor:
        return self._target_mix().sample_weights(sample_weight)

    def _target_mix(self) -> Mix:
        """Return the mix with each weight rounded to 0 or 1."""
        return replace(self.input_mix, weight=(self.weight >= 0.5).to(self.weight.dtype))


def _with_hard_targets(mix: Mix) -> Mix:
    return HardTargetMix(mix.partner, mix.weight, mix.distance, input_mix=mix)


@dataclass(kw_only=True)
class MixupIO(Wrapper, Mixer):
    """A mixer of the inputs only. The target is that of the example with the larger weight.

    Args:
        mixer: The `Mixer` that draws the partners and weights.
    """

    name = "mixup-io"
    mixer: Mixer = field(default_factory=lambda: Mixup(alpha=0.2))

    @property
    def is_active(self) -> bool:
        return self.mixer.is_active

    def draw(self, points: Tensor) -> Mix:
        return _with_hard_targets(self.mixer.draw(points))

    def check_inputs(self, x: Inputs) -> None:
        self.mixer.check_inputs(x)

    def draw_mixes(self, model: Model | None, batch: Batch, count: int = 1) -> list[Mix]:
        return [_with_hard_targets(mix) for mix in self.mixer.draw_mixes(model, batch, count)]

    def run_model(self, model: Model, x: Inputs, batch: Batch, mix: Mix | None) -> Any:
        return self.mixer.run_model(model, x, batch, mix)


@dataclass(kw_only=True)
class RankMixup(Wrapper):
    """A method that teaches less confidence on more mixed examples, by the paper's M-NDCG loss.

    It needs class ids. An example and `copies` mixes of it are ranked by their largest target
    probability. The score is 1 when the model's confidences in them have the same discounted sum as
    those target probabilities. The loss is the unmixed batch's plus `weight` · (1 − score). All go
    through the model together, so they share BatchNorm's statistics.

    Args:
        mixer: The `Mixer` that draws the partners and weights.
        copies: How many mixes of each example are ranked.
        weight: The ranking's weight in the loss.
    """

    name = "rankmixup"
    mixer: Mixer = field(default_factory=lambda: Mixup(alpha=2.0))
    copies: int = 3
    weight: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("copies", self.copies, 1, MAX_COPIES)
        check_positive("weight", self.weight)
        if isinstance(self.mixer, MixupIO):
            raise CalmixError(
                "RankMixup ranks soft targets, and MixupIO makes hard ones. Wrap its mixer instead."
            )

    def _step(self, model: Model, batch: Batch) -> Step:
        """Add the ranking loss over the mixes to the loss on the unmixed batch."""
        if not batch.has_class_ids:
            raise CalmixError(
                "RankMixup ranks class probabilities, so it needs class ids. For floats, use "
                "RegMixup."
            )
        check_not_dense(
            batch.y, "RankMixup ranks one confidence for each example, so it", "Use RegMixup."
        )
        mixes, outputs = self._run_unmixed_and_mixed(model, batch, self.copies)
        unmixed_loss = batch.loss(outputs[0])

        logits = [tensors_in(output)[0] for output in outputs]
        confidences = torch.stack([_confidence(part) for part in logits])  # (1 + copies, B)
        num_classes = max(2, logits[0].numel() // batch.size)  # one logit means two classes
        is_labelled = batch.y.long() != batch.ignore_index
        target_confidences = _target_confidences(mixes, batch.y.long(), is_labelled, num_classes)
        ranking_loss = batch.mean(
            (1 - _ranking_score(confidences, target_confidences)) * is_labelled
        )
        loss = unmixed_loss + self.weight * ranking_loss
        return Step(loss=loss, output=outputs[0], mix=mixes[0])


def _confidence(logits: Tensor) -> Tensor:
    """Return each example's largest predicted probability, (B,)."""
    logits = at_least_float32(logits).reshape(len(logits), -1)
    if logits.shape[1] == 1:
        return torch.cat([-logits, logits], dim=1).sigmoid().amax(dim=1)
    return logits.softmax(dim=1).amax(dim=1)


def _target_confidences(
    mixes: list[Mix], y: Tensor, is_labelled: Tensor, num_classes: int
) -> Tensor:
    """Return the largest target probability unmixed and in each mix, (1 + copies, B)."""
    # An ignored label becomes an extra class, whose probability is then dropped.
    y = y.where(is_labelled, num_classes)
    mixed = [mix.targets(y, num_classes + 1)[:, :-1].amax(dim=1) for mix in mixes]
    return torch.stack([torch.ones_like(mixed[0]), *mixed])


def _ranking_score(confidences: Tensor, target_confidences: Tensor) -> Tensor:
    """Return each example's normalized discounted cumulative gain (NDCG), at most 1.

    Both arguments are (1 + copies, B). The copies are ranked by `target_confidences`, and rank r
    counts 1 / log₂(r + 1).
    """
    target_confidences, order = target_confidences.sort(dim=0, descending=True, stable=True)
    ranks = torch.arange(1, len(target_confidences) + 1, device=confidences.device)
    discount = math.log(2) / (ranks + 1).log()[:, None]
    gain = (confidences.gather(0, order) * discount).sum(dim=0)
    target_gain = (target_confidences * discount).sum(dim=0)
    ratio = gain / target_gain
    return torch.minimum(ratio, 1 / ratio)  # too much confidence is penalized like too little
