"""Calibrating the head of a Hugging Face `Trainer`'s model.

Every process gathers the whole evaluation set and makes the same fit, so their weights stay equal.
"""

from typing import Any

from torch import Tensor
from transformers import Trainer

from calmix._api.calibrate_head import fit_and_fold
from calmix._utils.errors import CalmixError
from calmix._utils.validation import check_choice
from calmix.integrations._trainer_validation import first_eval_name, gather_rows, may_be_sharded
from calmix.mixing._tensors import tensors_in
from calmix.nn._collect import concatenate, evaluating
from calmix.report import Report


def calibrate_trainer(trainer: Trainer, eval_dataset: Any) -> Report:
    """Do the work of `MixingTrainer.calibrate`."""
    if may_be_sharded(trainer):
        raise CalmixError(
            "calibrate needs the whole model in each process, which FSDP, DeepSpeed and tensor "
            "parallelism do not promise. Save the model, load it in one process, and calibrate it "
            "there."
        )
    batches = []
    n_examples = 0
    with evaluating(trainer.model):
        for inputs in trainer.get_eval_dataloader(_choose_dataset(trainer, eval_dataset)):
            _, outputs, labels = trainer.prediction_step(trainer.model, inputs, False)
            rows = gather_rows(trainer, outputs, labels, n_examples)
            if rows is None:
                raise CalmixError(
                    "calibrate needs a class id for each example or token, or a 0 or 1 for each "
                    "logit. Give the eval_dataset such labels, and name their column with "
                    "label_names= in the TrainingArguments."
                )
            batches.append(rows)
            n_examples += len(labels) * trainer.args.world_size

        def predict_last_batch() -> Tensor:
            _, outputs, _ = trainer.prediction_step(trainer.model, inputs, False)
            return tensors_in(outputs)[0]

        return fit_and_fold(trainer.model, concatenate(batches), predict_last_batch)


def _choose_dataset(trainer: Trainer, eval_dataset: Any) -> Any:
    """Return the argument for `get_eval_dataloader`: a data set, its name, or None."""
    if eval_dataset is None:
        if trainer.eval_dataset is None:
            raise CalmixError(
                "calibrate needs examples that the model did not train on. Give it an eval_dataset."
            )
        return first_eval_name(trainer)
    if isinstance(eval_dataset, dict):
        raise CalmixError("calibrate takes one data set, and this is a dict. Pass one of its sets.")
    if isinstance(eval_dataset, str):
        names = list(trainer.eval_dataset) if isinstance(trainer.eval_dataset, dict) else []
        check_choice("evaluation set", eval_dataset, names)
    return eval_dataset
