"""Adaptive mixing in the Hugging Face Trainer: a subclass that mixes its training batches."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calmix._utils.errors import CalmixError, needs_extra
from calmix._utils.messages import quote, quote_all
from calmix._utils.notes import warn

with needs_extra("trainer", "calmix.integrations.transformers"):
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file, save_file
    from torch import nn
    from transformers import (
        Trainer,
        TrainerCallback,
        TrainerControl,
        TrainerState,
        TrainingArguments,
    )
    from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, has_length

    from calmix.integrations._adaptive import uses_sk_mixup
    from calmix.integrations._logged_metrics import ValidationMetrics
    from calmix.integrations._run import RESUME_REMEDY, Run, RunLength
    from calmix.integrations._trainer_loss import TrainerLoss
    from calmix.integrations._trainer_model import TrainerModel
    from calmix.integrations._trainer_validation import (
        check_can_keep_best,
        first_eval_name,
        measure_batch,
        score_weights,
    )
    from calmix.mixing import ManifoldMixup, Method, Mixer, NoMixup, SKMixup
    from calmix.mixing._dry_run import preserved_random_state
    from calmix.mixing._hooks import is_compiled
    from calmix.mixing._method import innermost
    from calmix.mixing._tensors import tensors_in

if TYPE_CHECKING:
    from calmix.report import Report

__all__ = ["MixingTrainer"]

STATE_FILE = "mixing.safetensors"  # in each checkpoint's folder


class MixingTrainer(Trainer):  # type: ignore[misc]
    """A `Trainer` that mixes its batches, to classify sequences, tokens or images, or to regress.

    To mix is to train on blends of pairs of examples and of their labels. Token ids cannot be
    blended, so for text the input of the model's head is mixed. The loss is the one that the
    `Trainer` would use, and with `NoMixup()` so are the final weights.

    With SK Mixup (Similarity Kernel Mixup), a `MixingScheduler` adapts how far examples are blended
    to the loss on the first evaluation set. If `eval_strategy` is unset, it evaluates after each
    epoch.

    The logs gain "mixing_strength", and for a classifier "eval_ece" and "eval_nll": the expected
    calibration error and the negative log-likelihood.

    A method with `space="memory"` compares examples by embeddings stored in earlier steps. It needs
    each example's index in a column "ids": see `calmix.mixing.WithIds`. Each checkpoint holds those
    embeddings, the state of the `MixingScheduler`, and the weights that `keep_best` keeps.

    Args:
        args: The `Trainer`'s positional arguments.
        method: Any method of `calmix.mixing`; by default `SKMixup()`.
        keep_best: Whether `train` ends with the best weights, as `calmix.nn.BestModel` chooses them
            at each evaluation.
        kwargs: The `Trainer`'s keyword arguments.
    """

    def __init__(
        self, *args: Any, method: Method | None = None, keep_best: bool = False, **kwargs: Any
    ) -> None:
        self.method = SKMixup() if method is None else method
        self._has_default_method = method is None
        self._run = Run(self.method, keep_best)
        self._metrics: ValidationMetrics | None = None  # only during an evaluation
        super().__init__(*args, **kwargs)
        if hasattr(self.model, "can_generate") and self.model.can_generate():
            raise CalmixError(
                "MixingTrainer trains classifiers and regressors, and this model generates text."
            )
        self._loss: TrainerLoss | None = None
        self._attached_method: Method | None = None  # has its hooks on a compiled model
        # First, so that the callbacks that upload the final model get the best weights.
        self.callback_handler.callbacks.insert(0, _RunCallback(self._run))
        # Last, so that it sees what the other callbacks have decided.
        self.add_callback(_EvaluationCallback(self._run))

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """Train as the `Trainer` does, after checking that there is a validation set if needed."""
        self._run.method = self.method  # the user may have replaced it
        self._run.is_adaptive = uses_sk_mixup(self.method)
        if self._run.keep_best:
            check_can_keep_best(self)
        if self._run.is_adaptive and self.eval_dataset is None:
            if self._has_default_method:
                raise CalmixError(
                    "MixingTrainer adapts the mixing strength to the validation loss. Give it an "
                    "eval_dataset."
                )
            warn(
                "Without an eval_dataset the mixing strength is not adapted: SK Mixup keeps the "
                "settings that it was given."
            )
            self._run.is_adaptive = False
        self._loss = None  # With a model_init, each run has another model.
        try:
            return super().train(*args, **kwargs)
        finally:
            if self._attached_method is not None:
                self._attached_method.detach()
            self._attached_method = None

    def calibrate(self, eval_dataset: Any = None) -> "Report":
        """Fold a calibration into the model's head, as `calmix.nn.calibrate_head` does.

        Call it after `train` and before `save_model`, in every process. The saved model then gives
        calibrated scores in a `pipeline`, without calmix.

        Args:
            eval_dataset: Labelled examples that the model did not train on, or the name of one of
                the trainer's evaluation sets. By default it is the trainer's first.

        Returns:
            An audit in which each example was corrected by a fit that did not see it.
        """
        # The audit's libraries take seconds to load, and training does not need them.
        from calmix.integrations._trainer_calibration import calibrate_trainer

        return calibrate_trainer(self, eval_dataset)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: torch.Tensor | int | None = None,
    ) -> Any:
        """Return the model's loss: on the mixed batch in training, and on the batch otherwise."""
        if not model.training or return_outputs or isinstance(self.method, NoMixup):
            return super().compute_loss(
                model, inputs, return_outputs=return_outputs, num_items_in_batch=num_items_in_batch
            )
        x = dict(inputs)
        labels = {name: x.pop(name) for name in self._label_names_in(x)}
        ids = None  # the examples' indices in the data set, not the token ids
        if self._uses_memory() and "ids" in x:
            ids = x.pop("ids").cpu()

        method = self._method_for(model, x, labels)
        trainer_model = TrainerModel(model, super().compute_loss, labels, num_items_in_batch)
        if self._loss is None:
            self._loss = TrainerLoss(self._smoothing(), getattr(self.model, "config", None))
        n_batches = getattr(self, "current_gradient_accumulation_steps", 1)
        epoch = int(self.state.epoch or 0)
        return self._loss(method, trainer_model, x, ids, n_batches, epoch)

    def prediction_step(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
    ) -> Any:
        """Predict as the `Trainer` does, without the column "ids", which the model lacks."""
        if self._uses_memory():
            inputs.pop("ids", None)
        if self._metrics is None:
            return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)
        loss, outputs, labels = super().prediction_step(model, inputs, False, ignore_keys)
        measure_batch(self, outputs, labels, self._metrics)
        return (loss, None, None) if prediction_loss_only else (loss, outputs, labels)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Evaluate as the `Trainer` does, and add the metrics that `compute_metrics` left out."""
        self._metrics = ValidationMetrics()
        try:
            output = super().evaluation_loop(
                dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )
            for name, value in self._metrics.compute().items():
                output.metrics.setdefault(f"{metric_key_prefix}_{name}", value)
        finally:
            self._metrics = None
        return output

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Log as the `Trainer` does, and add the mixing strength during training."""
        if self.is_in_train:
            logs.update(self._run.values_to_log())
        super().log(logs, *args, **kwargs)

    def _label_names_in(self, inputs: dict[str, Any]) -> list[str]:
        """Name the batch's labels. A model that takes none leaves "labels" to the `Trainer`."""
        expected_names = self.label_names or ["labels"]
        names = [name for name in expected_names if inputs.get(name) is not None]
        if not names:
            raise CalmixError(
                f"A batch has {quote_all(inputs)}, and no {quote_all(expected_names)} to mix. Name "
                "the column of targets with label_names= in the TrainingArguments."
            )
        return names

    def _method_for(self, model: nn.Module, x: dict[str, Any], labels: dict[str, Any]) -> Method:
        """Return the method, wrapped to mix hidden states if it cannot mix these inputs.

        Only a `Mixer`, a method that just transforms the batch, can be wrapped in this way.
        """
        if self._attached_method is not None:
            return self._attached_method
        method = self.method
        are_floats = all(tensor.is_floating_point() for tensor in tensors_in(x))
        if isinstance(method, Mixer) and not are_floats:
            if len(labels) > 1:
                raise CalmixError(
                    f"The model takes the labels {quote_all(labels)}, so it may have several "
                    "heads, and only one would be mixed. Name a layer that they share, as in "
                    'method=ManifoldMixup(mixer=SKMixup(), layers=["encoder"]).'
                )
            method = ManifoldMixup(mixer=method)
        if self.is_in_train and is_compiled(model):
            method.attach(model)
            self._attached_method = method
            torch.compiler.reset()  # Code that was compiled earlier would not call the hooks.
        return method

    def _smoothing(self) -> float:
        """Return the label smoothing with which the `Trainer` replaces the model's loss, or 0."""
        if self.label_smoother is None or self.compute_loss_func is not None:
            return 0.0
        return self.label_smoother.epsilon

    def _uses_memory(self) -> bool:
        return getattr(innermost(self.method), "space", None) == "memory"

    def _validation_loss(self, metrics: dict[str, float]) -> float:
        """Return the loss on the first evaluation set."""
        name = first_eval_name(self)
        key = "eval_loss" if name is None else f"eval_{name}_loss"
        if key not in metrics:
            raise CalmixError(
                f"The evaluation gave no {quote(key)}. Give the eval_dataset labels, and name "
                "their column with label_names= in the TrainingArguments."
            )
        return metrics[key]

    # The rest override private methods of the Trainer.

    def _evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Evaluate during training. The user's own calls of `evaluate` do not come this way."""
        if not self._run.needs_validation:
            return super()._evaluate(*args, **kwargs)
        if self.args.eval_strategy == "no":
            # A loader draws a seed, and an evaluation that is ours must not change the dropout.
            with preserved_random_state(self.args.device):
                metrics = super()._evaluate(*args, **kwargs)
        else:
            metrics = super()._evaluate(*args, **kwargs)
        if self._run.has_new_steps:
            progress = self._run.length.progress(self.state.global_step)
            self._run.after_validation(self._validation_loss(metrics), progress)
            self._run.keep_if_best(lambda: score_weights(self))
        return metrics

    def _set_signature_columns_if_needed(self) -> None:
        """Keep the column "ids". The Trainer drops every column that the model does not take."""
        super()._set_signature_columns_if_needed()
        if self._uses_memory() and "ids" not in self._signature_columns:
            self._signature_columns.append("ids")

    def _save_checkpoint(self, model: nn.Module, trial: Any, *args: Any, **kwargs: Any) -> None:
        """Write the run's state first, so that a checkpoint that looks complete has it."""
        if self.args.should_save:
            name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
            folder = Path(self._get_output_dir(trial), name)
            folder.mkdir(parents=True, exist_ok=True)
            state = {key: value.contiguous() for key, value in self._run.state_dict().items()}
            save_file(state, folder / STATE_FILE)
        super()._save_checkpoint(model, trial, *args, **kwargs)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None or not (self._run.needs_validation or self._uses_memory()):
            return
        path = Path(checkpoint, STATE_FILE)
        try:
            self._run.load_state_dict(load_file(path))
        except (OSError, SafetensorError) as error:
            raise CalmixError(
                f"{path} is missing or damaged, so the run cannot continue as it was. "
                f"{RESUME_REMEDY}"
            ) from error


class _RunCallback(TrainerCallback):  # type: ignore[misc]
    """A callback that passes the Trainer's progress to a `Run`."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **objects: Any
    ) -> None:
        loader = objects["train_dataloader"]
        length = RunLength(
            max_steps=state.max_steps,
            batches_per_step=args.gradient_accumulation_steps,
            batches_per_epoch=len(loader) if has_length(loader) else math.inf,
        )
        self._run.begin(objects["model"], length, args.world_size, resumed=state.global_step > 0)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._run.before_step(self._run.length.progress(state.global_step))

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._run.after_step()

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if not control.should_training_stop:
            self._run.end_stream(state.global_step * args.gradient_accumulation_steps)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._run.finish()


class _EvaluationCallback(TrainerCallback):  # type: ignore[misc]
    """A callback that asks for the evaluations that a `Run` needs."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        """Move an epoch's evaluation before its last step's checkpoint, or resuming skips it."""
        is_last_step = float(state.epoch).is_integer() or control.should_training_stop
        if is_last_step and control.should_save and self._is_due_after_epoch(args, state, control):
            control.should_evaluate = True

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._is_due_after_epoch(args, state, control):
            control.should_evaluate = self._run.has_new_steps

    def _is_due_after_epoch(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl
    ) -> bool:
        if not self._run.needs_validation:
            return False
        # By default the Trainer never evaluates, even if it has an eval_dataset.
        if args.eval_strategy == "no":
            return True
        if self._run.keep_best and control.should_training_stop:
            return True
        return args.eval_strategy == "epoch" and args.eval_delay <= state.epoch
