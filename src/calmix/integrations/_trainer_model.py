"""A model as the Hugging Face `Trainer` calls it, adapted to how a mixing method calls one.

The `Trainer` passes the labels with the inputs, and the model returns its loss among its outputs. A
mixing method passes the inputs alone, and expects logits.
"""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from calmix.mixing._tensors import concatenate_batches, tensors_in


class TrainerModel(nn.Module):
    """A module that takes one batch's inputs, adds its labels, and returns the logits.

    Args:
        module: The model, with any wrappers. The hooks of `calmix.mixing` look through this name.
        compute_loss: `Trainer.compute_loss`.
        labels: The batch's labels, by the names of the model's arguments.
        n_labels: The `Trainer`'s `num_items_in_batch`: the number of labels in all the batches of
            this optimizer step. Some models divide the sum of their losses by it.

    Attributes:
        loss: The `Trainer`'s loss in the latest call.
    """

    loss: Tensor

    def __init__(
        self,
        module: nn.Module,
        compute_loss: Callable[..., Any],
        labels: dict[str, Tensor],
        n_labels: Tensor | int | None,
    ) -> None:
        super().__init__()
        self.module = module
        self.labels = labels
        self.n_labels = n_labels
        self._compute_loss = compute_loss

    def forward(self, **x: Any) -> Tensor:
        """Return the logits for `x`, which may be several copies of the batch, as in `RegMixup`."""
        labels = self.labels
        n_copies = len(tensors_in(x)[0]) // len(tensors_in(labels)[0])
        if n_copies > 1:
            labels = concatenate_batches([labels] * n_copies)
        loss, outputs = self._compute_loss(
            self.module, x | labels, return_outputs=True, num_items_in_batch=self.n_labels
        )
        self.loss = loss.mean()  # nn.DataParallel gives one for each GPU
        return find_logits(outputs, loss)

    def with_labels(
        self, labels: dict[str, Tensor], n_labels: Tensor | int | None
    ) -> "TrainerModel":
        """Return the same model with other labels."""
        return TrainerModel(self.module, self._compute_loss, labels, n_labels)


def find_logits(outputs: Any, loss: Tensor) -> Tensor:
    """Return the output "logits", or else the first that is not the loss, or else the loss."""
    if isinstance(outputs, Mapping):
        if "logits" in outputs:
            return outputs["logits"]
        outputs = list(outputs.values())
    return next((tensor for tensor in tensors_in(outputs) if tensor is not loss), loss)
