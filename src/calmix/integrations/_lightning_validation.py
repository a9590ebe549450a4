"""Scoring a Lightning module's weights for `keep_best`.

`BestModel` needs the logits, for the weights and for their average. A `validation_step` returns no
logits, and calling it again would count each example twice in the module's metrics. So the network
that the module gave to `method.loss` is run here. That misses any work which `validation_step` does
on the batch, so the loss is compared with the one that the module logged.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from lightning.pytorch import Trainer, callbacks
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities import CombinedLoader
from torch import nn

from calmix._utils.errors import CalmixError
from calmix.integrations._processes import gather_from_processes, mean_over_processes
from calmix.mixing._dry_run import preserved_random_state
from calmix.mixing._labels import Criterion
from calmix.mixing._method import MethodUse
from calmix.nn._collect import BatchOutput, concatenate, run_batches
from calmix.nn._validation import selection_loss, validation_loss

# How far the loss may be from the logged one. Both are generous guesses, which leave room for half
# precision, random validation transforms and another way to average over the batches.
LOSS_RELATIVE_TOLERANCE = 0.2
LOSS_ABSOLUTE_TOLERANCE = 0.01

BATCH_REMEDY = (
    'Let the validation loader give (x, y), or dicts with "labels", as the network takes them: '
    "move any other work on the batch into the network, or into on_after_batch_transfer."
)


def check_can_keep_best(trainer: Trainer) -> None:
    """Raise an error if the weights are sharded, or if another callback replaces them."""
    strategy = trainer.strategy
    is_replicated = isinstance(strategy, SingleDeviceStrategy | DDPStrategy)
    if not is_replicated or isinstance(strategy, DeepSpeedStrategy):
        raise CalmixError(
            f"keep_best needs the whole model in each process, which {type(strategy).__name__} "
            'does not promise. Use strategy="ddp", or leave keep_best out.'
        )
    # Lightning 2.5 has no WeightAveraging.
    averaging = (callbacks.StochasticWeightAveraging, getattr(callbacks, "WeightAveraging", ()))
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, averaging):
            raise CalmixError(
                f"keep_best and {type(callback).__name__} both replace the weights by an average. "
                "Use only one of them."
            )


class Validation:
    """The callback's own pass over the validation set, with whichever weights the network has.

    Args:
        trainer: The trainer, during `fit`.
        use: How the module's `training_step` called its method.
    """

    def __init__(self, trainer: Trainer, use: MethodUse) -> None:
        if not isinstance(use.model, nn.Module):
            raise CalmixError(
                "keep_best validates the network that training_step gives to the callback's "
                "method, and it has given none. Call method.loss(network, x, y) with an nn.Module."
            )
        self._trainer = trainer
        self._network = use.model
        self._use = use

    def score(self) -> float:
        """Return the loss by which `BestModel` chooses, over the examples of all processes."""
        outputs = self._run_network()
        shares = gather_from_processes(outputs, self._trainer.world_size)
        logits, y = concatenate([output for share in shares for output in share])
        return selection_loss(logits, y, self._use.criterion)

    def check_against_log(self, logged_loss: float) -> None:
        """Raise an error unless this pass gives about the loss that the module logged."""
        outputs = self._run_network()
        logged_loss = mean_over_processes(logged_loss, self._trainer.world_size)
        losses = [self._mean_loss(outputs, self._use.criterion)]
        if not outputs[0].y.is_floating_point():
            # Modules often validate by plain cross-entropy, whatever they are trained on.
            losses.append(self._mean_loss(outputs, criterion=None))
        if not math.isfinite(logged_loss) or any(
            losses_agree(loss, logged_loss) for loss in losses
        ):
            return
        raise CalmixError(
            f"keep_best ran the network on the validation set and got a loss of {losses[0]:.3g}, "
            f"but the module logged {logged_loss:.3g}. Log the loss that training uses. "
            f"{BATCH_REMEDY}"
        )

    def _run_network(self) -> list[BatchOutput]:
        """Run the network on this process's batches, leaving the random numbers as they were."""
        use = self._use
        device = self._trainer.lightning_module.device
        outputs = run_batches(
            self._network,
            self._batches(),
            "labels",
            use.ignore_index,
            use.class_dim,
            verbose=False,
            output=use.output,
        )
        try:
            with preserved_random_state(device), self._trainer.precision_plugin.forward_context():
                return list(outputs)
        except torch.OutOfMemoryError:
            raise
        except (CalmixError, RuntimeError, LookupError, ValueError, TypeError) as error:
            raise CalmixError(
                f"keep_best could not run the network on a validation batch. {BATCH_REMEDY}"
            ) from error

    def _batches(self) -> Iterator[Any]:
        """Yield the batches of the first validation loader, prepared as Lightning prepares them."""
        trainer = self._trainer
        if trainer.val_dataloaders is None:  # No validation has been due yet.
            trainer.fit_loop.epoch_loop.val_loop.setup_data()
        loader = CombinedLoader(trainer.val_dataloaders).flattened[0]
        limit = trainer.num_val_batches[0]
        for batch in islice(loader, None if math.isinf(limit) else int(limit)):
            batch = trainer.precision_plugin.convert_input(batch)
            batch = trainer.lightning_module._on_before_batch_transfer(batch)  # noqa: SLF001
            yield trainer.strategy.batch_to_device(batch)

    def _mean_loss(self, outputs: list[BatchOutput], criterion: Criterion | None) -> float:
        """Average the losses of the batches by their sizes, as Lightning does."""
        total = 0.0
        count = 0
        for output in outputs:
            if len(output.y):
                total += validation_loss(output.logits, output.y, criterion) * len(output.y)
                count += len(output.y)
        return mean_over_processes(total / max(count, 1), self._trainer.world_size)


def losses_agree(first: float, second: float) -> bool:
    """Tell whether two losses are near enough to come from the same predictions."""
    return math.isclose(
        first, second, rel_tol=LOSS_RELATIVE_TOLERANCE, abs_tol=LOSS_ABSOLUTE_TOLERANCE
    )
