"""The logits and labels of a Hugging Face `Trainer`'s evaluation set, from all its processes.

They are needed to choose the weights for `keep_best`, to log the calibration, and to calibrate.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import Trainer

from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix.integrations._logged_metrics import ValidationMetrics
from calmix.integrations._trainer_loss import predicts_classes
from calmix.mixing._dry_run import preserved_random_state
from calmix.mixing._tensors import tensors_in
from calmix.nn._collect import BatchOutput, concatenate, flatten_batch
from calmix.nn._validation import selection_loss


def check_can_keep_best(trainer: Trainer) -> None:
    """Raise an error if there is no validation set, or the weights are sharded or replaced."""
    if trainer.eval_dataset is None:
        raise CalmixError("keep_best chooses by the validation loss. Give it an eval_dataset.")
    if trainer.args.load_best_model_at_end:
        raise CalmixError(
            "keep_best and load_best_model_at_end both choose the final weights. Use only one."
        )
    if may_be_sharded(trainer):
        raise CalmixError(
            "keep_best needs the whole model in each process, which FSDP, DeepSpeed and tensor "
            "parallelism do not promise. Use DistributedDataParallel, or leave keep_best out."
        )


def may_be_sharded(trainer: Trainer) -> bool:
    """Tell whether a process may hold only a part of the model's weights."""
    if trainer.args.fsdp or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        return True
    return any(hasattr(tensor, "device_mesh") for tensor in trainer.model.parameters())


def first_eval_name(trainer: Trainer) -> str | None:
    """Return the name of the first of several evaluation sets, or None if there is only one."""
    if isinstance(trainer.eval_dataset, dict):
        return next(iter(trainer.eval_dataset))
    return None


def score_weights(trainer: Trainer) -> float:
    """Return the loss by which `BestModel` chooses, on all of the first evaluation set.

    With one class for each example or token, it is the negative log-likelihood after temperature
    scaling. Otherwise it is the model's own loss. The random numbers are left as they were.
    """
    config = getattr(trainer.model, "config", None)
    losses = []
    batches = []
    trainer.model.eval()  # Each training step switches back.
    with preserved_random_state(trainer.args.device):
        for inputs in trainer.get_eval_dataloader(first_eval_name(trainer)):
            batch_size = len(tensors_in(dict(inputs))[0])
            loss, outputs, labels = trainer.prediction_step(trainer.model, inputs, False)
            losses.append(_gather(trainer, loss.repeat(batch_size)))
            rows = gather_rows(trainer, outputs, labels)
            if rows is not None and _has_class_logits(rows) and predicts_classes(config, labels):
                batches.append(rows)
    if batches:
        return selection_loss(*concatenate(batches), criterion=None)
    return float(torch.cat(losses).double().mean())


def measure_batch(trainer: Trainer, outputs: Any, labels: Any, metrics: ValidationMetrics) -> None:
    """Add a batch to the logged metrics, if the model is known to classify."""
    config = getattr(trainer.model, "config", None)
    rows = None
    if isinstance(labels, Tensor) and predicts_classes(config, labels):
        rows = gather_rows(trainer, outputs, labels)
    is_multilabel = getattr(config, "problem_type", None) == "multi_label_classification"
    # Other floats could be a regression's targets, or soft labels for a softmax.
    if rows is not None and (is_multilabel or not rows.y.is_floating_point()):
        metrics.update(rows.logits, rows.y)
    else:
        metrics.give_up()


def gather_rows(
    trainer: Trainer, outputs: Any, labels: Any, first_example: int = 0
) -> BatchOutput | None:
    """Return the labelled examples or tokens of all processes' batches, as `collect` gives them.

    Args:
        trainer: The trainer, while it reads an evaluation loader.
        outputs: The outputs that `prediction_step` returned. The first tensor is the logits.
        labels: The labels that it returned.
        first_example: The number from which the examples count on, as clusters of tokens.

    Returns:
        None, unless there is a class id for each example or token, or a target for each logit.
    """
    logits = next(iter(tensors_in(outputs)), None)
    if logits is None or not isinstance(labels, Tensor) or logits.ndim not in (2, 3):
        return None
    is_one_per_row = labels.shape in (logits.shape[:-1], (*logits.shape[:-1], 1))
    if is_one_per_row and not labels.is_floating_point():
        y = _gather(trainer, labels.reshape(logits.shape[:-1]).long())
        n_classes = max(logits.shape[-1], 2)  # One logit serves two classes.
        y = y.where((y >= 0) & (y < n_classes), IGNORE_INDEX)
    elif logits.ndim == 2 and labels.numel() == logits.numel():
        y = _gather(trainer, labels.reshape(logits.shape).float())
    else:
        return None
    logits = _gather(trainer, logits.float())
    return flatten_batch(logits, y, first_example, IGNORE_INDEX, class_dim=-1)


def _has_class_logits(rows: BatchOutput) -> bool:
    """Tell whether the rows have class ids, and a logit for each class."""
    return rows.logits.ndim == 2 and not rows.y.is_floating_point()


def _gather(trainer: Trainer, tensor: Tensor) -> Tensor:
    """Join the processes' batches on the CPU, without the examples that fill up the last one."""
    padded = trainer.accelerator.pad_across_processes(tensor, dim=1, pad_index=IGNORE_INDEX)
    return trainer.accelerator.gather_for_metrics(padded).cpu()
