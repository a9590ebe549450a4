"""Logging the validation set's calibration in Lightning, without running the network again.

A `validation_step` returns no logits. So a hook records the output of the network that the module
trains, and the labels are read from the batch. That misses any work which `validation_step` does on
either, so the metrics are logged only if the loss of what was recorded agrees with the logged one.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from calmix._utils.errors import CalmixError
from calmix.integrations._lightning_validation import losses_agree
from calmix.integrations._logged_metrics import ValidationMetrics
from calmix.integrations._processes import gather_from_processes, mean_over_processes
from calmix.mixing._batch import Batch, unwrap_logits
from calmix.mixing._labels import TorchCriterion
from calmix.mixing._method import MethodUse
from calmix.nn._collect import as_logits, flatten_batch


class ValidationRecorder:
    """A hook that measures the network's outputs during one validation.

    Args:
        use: How the module's `training_step` called its method.
        network: The module that returns the logits.
    """

    def __init__(self, use: MethodUse, network: nn.Module) -> None:
        self._use = use
        self._metrics = ValidationMetrics()
        self._outputs: list[Any] = []  # in the present batch
        self._loss_sum = 0.0
        self._n_examples = 0
        self._hook = network.register_forward_hook(self._record)

    def close(self) -> None:
        """Remove the hook."""
        self._hook.remove()

    def start_batch(self) -> None:
        """Forget the outputs of earlier batches."""
        self._outputs.clear()

    def end_batch(self, batch: Any) -> None:
        """Measure the batch, unless it is unclear what its logits and its labels are."""
        y = _labels_in(batch)
        if y is None or len(self._outputs) != 1 or not self._classifies(y):
            self._metrics.give_up()
            return
        use = self._use
        try:
            logits = as_logits((use.output or unwrap_logits)(self._outputs[0]))
            rows = flatten_batch(logits, y, 0, use.ignore_index, use.class_dim)
        except CalmixError:
            self._metrics.give_up()
            return
        self._metrics.update(rows.logits, rows.y)
        with suppress(CalmixError):  # A criterion may need more of the output than the logits.
            scored = Batch(
                logits, y, use.criterion, ignore_index=use.ignore_index, class_dim=use.class_dim
            )
            self._loss_sum += float(scored.loss(logits)) * len(y)
            self._n_examples += len(y)

    def compute(self, logged_loss: float, n_processes: int) -> dict[str, float]:
        """Return the metrics over all processes, or nothing if they are not the logged loss's."""
        metrics = ValidationMetrics()
        for share in gather_from_processes(self._metrics, n_processes):
            metrics.merge(share)
        values = metrics.compute()
        if not values:
            return {}
        logged_loss = mean_over_processes(logged_loss, n_processes)
        own_loss = mean_over_processes(self._loss_sum / max(self._n_examples, 1), n_processes)
        # Modules often validate by plain cross-entropy, whatever they are trained on.
        agrees = losses_agree(own_loss, logged_loss) or losses_agree(values["nll"], logged_loss)
        return values if agrees else {}

    def _record(self, _network: nn.Module, _inputs: object, output: Any) -> None:
        self._outputs.append(output)

    def _classifies(self, y: Tensor) -> bool:
        """Tell whether the targets are class ids, or floats for a binary cross-entropy."""
        if not y.is_floating_point():
            return True
        builtin = TorchCriterion.recognize(self._use.criterion)
        names = ("BCEWithLogitsLoss", "binary_cross_entropy_with_logits")
        return builtin is not None and builtin.name in names


def _labels_in(batch: Any) -> Tensor | None:
    """Return the labels of a batch `(x, y, ...)` or of a dict with "labels", or else None."""
    labels = None
    if isinstance(batch, Mapping):
        labels = batch.get("labels")
    elif isinstance(batch, tuple | list) and len(batch) > 1:
        labels = batch[1]
    return labels if isinstance(labels, Tensor) and labels.ndim else None


def log_to_trainer(trainer: Trainer, values: Mapping[str, float]) -> None:
    """Give values to the loggers, and to callbacks such as `ModelCheckpoint`.

    Lightning forbids `log` in `on_validation_end`, which is the first hook that is sure to have the
    module's validation loss. Its own `LearningRateMonitor` logs in this way too.
    """
    if not values:
        return
    step = trainer.fit_loop.epoch_loop._batches_that_stepped  # noqa: SLF001
    for logger in trainer.loggers:
        logger.log_metrics(dict(values), step=step)
        logger.save()
    trainer.callback_metrics.update({name: torch.tensor(value) for name, value in values.items()})
