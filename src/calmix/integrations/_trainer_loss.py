"""The loss of a mixed batch in the Hugging Face `Trainer`, which is always the model's own loss.

An example that keeps the weight w of itself has the loss

    w · loss(own label) + (1 − w) · loss(partner's label).

Where the model's loss is one of torch's criteria (see `_recognition.py`), that criterion computes
this exactly. Any other loss is computed by the model, from labels that are drawn: an example keeps
its own with probability w. On average that is the same loss. While nothing is mixed, the model gets
the labels as they are, and so computes exactly what it computes under the `Trainer`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix.integrations._recognition import (
    KnownLoss,
    depends_on_count,
    recognize_loss,
    smoothed_loss,
)
from calmix.integrations._trainer_model import TrainerModel
from calmix.mixing import Method, Mix
from calmix.mixing._batch import Batch
from calmix.mixing._method import innermost
from calmix.mixing._mix import IdentityMix


class TrainerLoss:
    """The training loss of one run, and what has been found out about the model's loss.

    Args:
        smoothing: The `Trainer`'s label smoothing, if that replaces the model's loss; or else 0.
        config: The model's configuration, or None if it has none.
    """

    def __init__(self, smoothing: float, config: Any) -> None:
        self._smoothing = smoothing
        self._config = config
        self._known: KnownLoss | None = None
        self._recognized_in_epoch: int | None = None
        self._depends_on_count: bool | None = None

    def __call__(
        self,
        method: Method,
        model: TrainerModel,
        x: dict[str, Any],
        ids: Tensor | None,
        n_batches: int,
        epoch: int,
    ) -> Tensor:
        """Return the loss for the `Trainer`, of one of the `n_batches` of an optimizer step."""
        # The scheduler compares the method's loss with the validation loss, so it must be a mean.
        n_shares = n_batches if n_batches > 1 and self._is_share_of_step(model, x) else 1
        is_mixing = getattr(innermost(method), "is_active", True)
        has_own_step = type(method).step is not Method.step
        known = self._known_loss(model, x, epoch) if is_mixing or has_own_step else None
        labels = next(iter(model.labels.values()))

        batch: Batch
        if known is None:
            if has_own_step:
                raise _needs_known_loss()
            batch = _ModelLossBatch(
                x,
                labels,
                ids=ids,
                model=model,
                n_shares=n_shares,
                is_mixing=is_mixing,
                has_classes=predicts_classes(self._config, labels),
            )
        elif has_own_step:
            y = known.targets(labels)
            loss = method.loss(model, x, y, known.criterion, ids=ids, class_dim=known.class_dim)
            return known.scale(loss, model.n_labels)
        else:
            batch = _ScaledBatch(
                x,
                known.targets(labels),
                known.criterion,
                ids=ids,
                class_dim=known.class_dim,
                rescale=lambda loss: known.scale(loss, model.n_labels) * n_shares,
            )
        return method.step_on_batch(model, batch).loss / n_shares

    def _is_share_of_step(self, model: TrainerModel, x: dict[str, Any]) -> bool:
        """Tell whether a batch's loss is its share of the whole step's, and not its own mean."""
        if self._depends_on_count is None:
            self._depends_on_count = depends_on_count(model, x)
        return self._depends_on_count

    def _known_loss(self, model: TrainerModel, x: dict[str, Any], epoch: int) -> KnownLoss | None:
        """Recognize the model's loss once in each epoch: class weights may follow a schedule."""
        if epoch != self._recognized_in_epoch:
            self._recognized_in_epoch = epoch
            if self._smoothing and model.labels.keys() == {"labels"}:
                self._known = smoothed_loss(model, x, self._smoothing)
            else:
                self._known = recognize_loss(model, x)
        return self._known


def predicts_classes(config: Any, labels: Tensor) -> bool:
    """Tell whether the model is known to classify, going by its configuration and the labels."""
    problem_type = getattr(config, "problem_type", None)
    if problem_type is not None:
        return problem_type != "regression"
    if labels.is_floating_point():
        return getattr(config, "num_labels", 1) > 1
    return getattr(config, "num_labels", None) != 1


@dataclass(eq=False)
class _ScaledBatch(Batch):
    """A batch whose loss is its criterion's, on the scale of the `Trainer`'s validation loss."""

    rescale: Callable[[Tensor], Tensor] = field(kw_only=True)

    def loss(self, output: Any, mix: Mix | None = None, scale: Tensor | None = None) -> Tensor:
        self.last_loss = self.rescale(super().loss(output, mix, scale))
        return self.last_loss


@dataclass(eq=False, kw_only=True)
class _ModelLossBatch(Batch):
    """A batch whose loss the model computes as it runs, so that its labels are mixed before that.

    Args:
        model: The model, which holds the labels.
        n_shares: What the model's loss is multiplied by to make it a mean.
        is_mixing: Whether the method mixes at present.
        has_classes: Whether the task is a classification.
    """

    model: TrainerModel
    n_shares: int
    is_mixing: bool
    has_classes: bool
    _label_mix: Mix | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.has_class_ids and self.y.shape[1:] == (1,):
            self.y = self.y[:, 0]

    def check_criterion(self) -> None:
        """Accept any labels, since the model has a loss for them."""

    def is_classification(self) -> bool:
        return self.has_classes

    def before_pass(self, mix: Mix) -> None:
        self._label_mix = mix
        if not isinstance(mix, IdentityMix):
            uniform = torch.rand(self.size, device=self.y.device)
            self.model.labels = {
                name: _draw_labels(y, mix, uniform) for name, y in self.model.labels.items()
            }

    def loss(self, output: Any, mix: Mix | None = None, scale: Tensor | None = None) -> Tensor:
        is_what_model_scored = mix is not None and mix is self._label_mix and scale is None
        if self.is_mixing and not is_what_model_scored:
            raise _needs_known_loss()
        self.last_loss = self.model.loss * self.n_shares
        return self.last_loss


def _draw_labels(y: Tensor, mix: Mix, uniform: Tensor) -> Tensor:
    """Give each example its own label or its partner's, by a `uniform` number for each, (B,).

    Labels with fractions, such as probabilities, are blended instead, which adds no noise. Whole
    numbers are never blended, because the model may take them as class ids whatever their type.
    """
    pairs, weights = mix.label_pairs(y)
    if weights is None:  # Each position has one label, as in CutMix.
        return pairs[0]
    own_labels, partner_labels = pairs
    keeps_own = (uniform < weights[0]).view(-1, *[1] * (y.ndim - 1))
    mixed = own_labels.where(keeps_own, partner_labels)
    if y.is_floating_point():
        has_fractions = (y.frac().abs() > 0).any()
        mixed = mix.targets(y).where(has_fractions, mixed)
    # The ignored positions stay where they are, so that they still match the attention mask.
    is_ignored = (pairs == IGNORE_INDEX).any(dim=0)
    return own_labels.where(is_ignored, mixed)


def _needs_known_loss() -> CalmixError:
    return CalmixError(
        "This method scores the logits itself, and the model's loss is not simply one of torch's "
        "criteria, such as cross-entropy. Use a method that only mixes the batch, such as "
        "SKMixup(), Mixup(), CutMix() or ManifoldMixup()."
    )
