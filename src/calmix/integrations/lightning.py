"""Adaptive mixing in Lightning: a callback that runs a `MixingScheduler` and a `BestModel`."""

import math
from typing import Any

from calmix._utils.errors import CalmixError, needs_extra
from calmix._utils.messages import quote, quote_all

with needs_extra("lightning", "calmix.integrations.lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer
    from torch import nn

    from calmix.integrations._lightning_logging import ValidationRecorder, log_to_trainer
    from calmix.integrations._lightning_validation import Validation, check_can_keep_best
    from calmix.integrations._run import Run, RunLength
    from calmix.mixing import Method
    from calmix.mixing._method import MethodUse, innermost, watch_next_use

__all__ = ["MixingCallback"]


class MixingCallback(Callback):
    """A callback that adapts the strength of SK Mixup after each validation.

    SK Mixup (Similarity Kernel Mixup) trains on blends of pairs of examples, and its strength is
    how far it blends them. The callback runs a `MixingScheduler`, which raises the strength while
    the model overfits. Methods other than SK Mixup are left as they are.

    After each validation it logs "mixing_strength", and for a classifier "val_ece" and "val_nll":
    the expected calibration error and the negative log-likelihood on the first validation loader.

    Each checkpoint holds the callback's state, and the embeddings that a method with
    `space="memory"` stores. On resuming from a checkpoint that was saved just before a validation,
    Lightning skips that validation, so the strength adapts one validation later.

    Args:
        method: The method whose `loss` the module's `training_step` returns.
        monitor: The name under which the module logs its validation loss. It must be the same loss
            function as in training.
        keep_best: Whether `fit` ends with the best weights, as `calmix.nn.BestModel` chooses them.
            The callback then runs the network that `method.loss` is given on the first validation
            loader, whose batches must be `(x, y, ...)`, or dicts with "labels".
    """

    def __init__(
        self, method: Method, monitor: str = "val_loss", *, keep_best: bool = False
    ) -> None:
        self.method = method
        self.monitor = monitor
        self._run = Run(method, keep_best)
        self._use = MethodUse()  # how the module calls the method
        self._recorder: ValidationRecorder | None = None  # only during a validation
        self._logged_names: set[str] = set()
        # Each batch sets these two when it starts, so they need no saving.
        self._batches_done = 0  # in the present epoch
        self._steps_before_batch = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Check that the run has a validation and an end, and start or resume it."""
        if not trainer.enable_validation:
            raise CalmixError(
                f"MixingCallback needs the validation loss. Log {quote(self.monitor)} in a "
                "validation_step, and give fit a validation loader."
            )
        if self._run.keep_best:
            check_can_keep_best(trainer)
        length = _run_length(trainer)
        self._run.begin(pl_module, length, trainer.world_size, resumed=trainer.global_step > 0)
        self._use = watch_next_use(self.method)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        """Set the mixing strength for the batch."""
        self._batches_done = batch_idx
        self._steps_before_batch = trainer.global_step
        self._run.before_step(self._progress(trainer))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Average the weights if the optimizer has stepped, and note where a stream ends."""
        self._batches_done = batch_idx + 1
        if trainer.global_step > self._steps_before_batch:
            self._run.after_step()
        if trainer.is_last_batch:
            self._run.end_stream(self._batches_done)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Start to record the network's outputs, during `fit` only."""
        if trainer.state.fn != "fit" or trainer.sanity_checking or not self._run.has_new_steps:
            return
        network = self._use.model if isinstance(self._use.model, nn.Module) else pl_module
        self._recorder = ValidationRecorder(self._use, network)

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Forget the previous batch's outputs."""
        if self._recorder is not None:
            self._recorder.start_batch()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Measure the calibration on a batch of the first validation loader."""
        if self._recorder is not None and dataloader_idx == 0:
            self._recorder.end_batch(batch)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log the metrics, and step the scheduler with the module's validation loss."""
        recorder = self._stop_recording()
        if recorder is None:
            return
        logged = trainer.callback_metrics
        if self.monitor not in logged:
            raise CalmixError(
                f"The module logs {quote_all(logged) or 'nothing'}, and no {quote(self.monitor)}. "
                "Log the validation loss, and name it with monitor=."
            )
        loss = float(logged[self.monitor])
        self._check_method_is_used(pl_module)
        self._log(trainer, recorder.compute(loss, trainer.world_size))
        self._run.after_validation(loss, self._progress(trainer))
        if self._run.keep_best:
            validation = Validation(trainer, self._use)
            validation.check_against_log(loss)
            self._run.keep_if_best(validation.score)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Load the best weights, after scoring the last ones if no validation has seen them."""
        if self._run.keep_best and self._run.has_new_steps:
            self._run.keep_if_best(Validation(trainer, self._use).score)
        self._run.finish()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        """Leave no hook on the network of an interrupted run."""
        self._stop_recording()

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the run, for Lightning's checkpoint."""
        return self._run.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Keep a checkpoint's state, to be restored when training starts."""
        self._run.load_state_dict(state_dict)

    def _stop_recording(self) -> ValidationRecorder | None:
        """Remove the recorder's hook, and return the recorder if there was one."""
        recorder = self._recorder
        self._recorder = None
        if recorder is not None:
            recorder.close()
        return recorder

    def _log(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        """Log the metrics and the mixing strength, except under names that the module uses."""
        values = {f"val_{name}": value for name, value in metrics.items()}
        values |= self._run.values_to_log()
        for name in trainer.callback_metrics.keys() - self._logged_names:
            values.pop(name, None)
        self._logged_names |= values.keys()
        log_to_trainer(trainer, values)

    def _progress(self, trainer: Trainer) -> float:
        return self._run.length.progress(
            trainer.global_step, trainer.current_epoch, self._batches_done
        )

    def _check_method_is_used(self, pl_module: LightningModule) -> None:
        """Raise an error if the callback adapts a method that the module does not train with."""
        if self._use.has_happened or not self._run.is_adaptive:
            return
        # A module that holds the method may yet use it, as after some epochs of warm-up.
        methods = [value for value in vars(pl_module).values() if isinstance(value, Method)]
        if any(innermost(method) is innermost(self.method) for method in methods):
            return
        raise CalmixError(
            "The module has not trained with the method that MixingCallback was given, so adapting "
            "it has no effect. Pass the very object that training_step uses, as in "
            "MixingCallback(module.method). A loader's worker has only a copy of it."
        )


def _run_length(trainer: Trainer) -> RunLength:
    """Read the run's length. Lightning gives a limit that is not set as -1 or None."""
    max_epochs = trainer.max_epochs or -1
    if max_epochs < 1 and trainer.max_steps < 1:
        raise CalmixError(
            "MixingCallback needs to know the length of the run. Set max_epochs or max_steps."
        )
    return RunLength(
        max_epochs=max_epochs if max_epochs > 0 else math.inf,
        max_steps=trainer.max_steps if trainer.max_steps > 0 else math.inf,
        batches_per_step=trainer.accumulate_grad_batches,
        batches_per_epoch=trainer.num_training_batches,
    )
