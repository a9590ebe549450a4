"""Scoring a model's weights for `keep_best` in the Hugging Face `Trainer`."""

from typing import Any

import torch
from torch import Tensor
from transformers import Trainer

from calmix._data.dense import IGNORE_INDEX
from calmix._utils.errors import CalmixError
from calmix.integrations._trainer_loss import predicts_classes
from calmix.mixing._dry_run import preserved_random_state
from calmix.mixing._tensors import tensors_in
from calmix.nn._validation import selection_loss


def check_can_keep_best(trainer: Trainer) -> None:
    """Raise an error if there is no validation set, or the weights are sharded or replaced."""
    if trainer.eval_dataset is None:
        raise CalmixError("keep_best chooses by the validation loss. Give it an eval_dataset.")
    if trainer.args.load_best_model_at_end:
        raise CalmixError(
            "keep_best and load_best_model_at_end both choose the final weights. Use only one."
        )
    is_sharded = any(hasattr(tensor, "device_mesh") for tensor in trainer.model.parameters())
    if is_sharded or trainer.args.fsdp or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        raise CalmixError(
            "keep_best needs the whole model in each process, which FSDP, DeepSpeed and tensor "
            "parallelism do not promise. Use DistributedDataParallel, or leave keep_best out."
        )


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
    class_logits = []
    class_ids = []
    trainer.model.eval()  # Each training step switches back.
    with preserved_random_state(trainer.args.device):
        for inputs in trainer.get_eval_dataloader(first_eval_name(trainer)):
            batch_size = len(tensors_in(dict(inputs))[0])
            loss, outputs, labels = trainer.prediction_step(trainer.model, inputs, False)
            losses.append(_gather(trainer, loss.repeat(batch_size)))
            logits = next(iter(tensors_in(outputs)), None)
            if logits is None or not _are_class_ids(labels, logits, config):
                continue
            y = _gather(trainer, labels.reshape(logits.shape[:-1]))
            is_labelled = (y >= 0) & (y < logits.shape[-1])
            class_logits.append(_gather(trainer, logits.float())[is_labelled])
            class_ids.append(y[is_labelled].long())
    if class_ids:
        return selection_loss(torch.cat(class_logits), torch.cat(class_ids), criterion=None)
    return float(torch.cat(losses).double().mean())


def _are_class_ids(labels: Any, logits: Tensor, config: Any) -> bool:
    """Tell whether the labels are class ids for logits (B, classes) or (B, tokens, classes)."""
    if not isinstance(labels, Tensor) or labels.is_floating_point():
        return False
    if logits.ndim not in (2, 3) or logits.shape[-1] == 1 or not predicts_classes(config, labels):
        return False
    return labels.shape in (logits.shape[:-1], (*logits.shape[:-1], 1))


def _gather(trainer: Trainer, tensor: Tensor) -> Tensor:
    """Join the processes' batches on the CPU, without the examples that fill up the last one."""
    padded = trainer.accelerator.pad_across_processes(tensor, dim=1, pad_index=IGNORE_INDEX)
    return trainer.accelerator.gather_for_metrics(padded).cpu()
