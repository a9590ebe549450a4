"""The options that several commands share. Each is named as the library's argument that it becomes."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

F = TypeVar("F", bound=Callable[..., None])

METHODS = "sk, none, mixup, manifold, local, cmixup, quantile, mixup-io, regmixup, mit, rankmixup, cutmix or swap"
_CALIBRATORS = "auto, none, temperature, platt, quadratic, isotonic, structured-vector, structured-matrix or variance."
_DATA = "A table; a folder of class folders; an .npz of x and y; or cifar10, cifar100 or fashion-mnist."
_MODELS = (
    "For a table: auto, mlp or trees. For images: fastnet, convnet, resnet18, resnet34, hf/NAME or timm/NAME. NAME may "
    "be a folder."
)
_TEXT, _TEXTS, _NUMBER = (str | None, None), (list[str] | None, None), (int | None, None)

Data = Annotated[Path, Argument(help=_DATA)]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that is already in --out.")]

# By name: the type, the default, the placeholder and the help.
TRAINING = {
    "target": (*_TEXT, "COL", "The column to predict."),
    "task": (*_TEXT, "NAME", "classification or regression, if not plain."),
    "drop": (*_TEXTS, "COL", "A column not to learn from. Repeatable."),
    "categorical": (*_TEXTS, "COL", "A column whose numbers are codes. Repeatable."),
    "text": (*_TEXTS, "COL", "A column of free text, to embed with a frozen encoder. Repeatable."),
    "text_model": (*_TEXT, "NAME", "That encoder: a name on Hugging Face, or a folder."),
    "test": (Path | None, None, "DATA", "Test on these rows, not on a fifth of DATA."),
    "split_by": (*_TEXT, "COL", "Keep the rows that share a value here, such as a patient's, together."),
    "time": (*_TEXT, "COL", "Split in this column's order; test on the latest."),
    "epochs": (*_NUMBER, "N", "Run this many epochs, and keep the best."),
    "model": (*_TEXT, "NAME", _MODELS),
    "freeze": (bool | None, None, None, "Embed images once and train heads on that, or fine-tune the model."),
    "accelerator": (*_TEXT, "NAME", "cpu, cuda or mps. By default, a GPU if there is one."),
    "size": (*_NUMBER, "N", "The longer side, in pixels, to scale images to."),
    "augment": (*_TEXT, "NAME", "auto, none, crop, crop-flip, jitter, autoaugment or randaugment."),
}
PREDICTIONS = {
    "label": (*_TEXT, "COL", "The column with the truth."),
    "probs": (*_TEXT, "A,B", "The columns of probabilities; one is the positive class's."),
    "logits": (*_TEXT, "A,B", "The columns of logits; one is the positive class's."),
    "prediction": (*_TEXT, "COL", "The column with the predicted class."),
    "confidence": (*_TEXT, "COL", "The column with that class's probability."),
    "mean": (*_TEXT, "COL", "The column with a regression's predicted mean."),
    "std": (*_TEXT, "COL", "The column with its predicted standard deviation."),
}
READING = {
    "encoding": (*_TEXT, "NAME", "The file's encoding, if not UTF-8: cp1252, utf-16..."),
    "sep": (*_TEXT, "CHAR", "What separates the cells: one character, or tab."),
    "decimal": (*_TEXT, "MARK", "The decimal mark: a point or a comma."),
    "skip_rows": (int, 0, "N", "How many lines stand above the header."),
    "sheet": (*_TEXT, "NAME", "The sheet to read from a workbook."),
    "na": (*_TEXTS, "TEXT", "A further marker of a missing value. Repeatable."),
}
_OTHERS = {
    "correct": (*_TEXT, "COL", "The column that says whether each answer was right, beside --confidence."),
    "multilabel": (bool, False, None, "Several labels may apply to a row: columns label_<name> and p_<name>."),
    "positive": (*_TEXT, "CLASS", "The class that is the event, whose risk is judged and acted on."),
    "group": (*_TEXTS, "COL", "Judge each group in this column too. Repeatable."),
    "weight": (*_TEXT, "COL", "The column of sampling weights."),
    "cluster": (*_TEXT, "COL", "Rows that share a value here, such as a patient's, are not independent."),
    "calibrator": (str, "auto", "NAME", _CALIBRATORS),
    "seed": (int, 0, "N", "Decides the split, the starting weights and the mixing."),
    "date_order": (*_TEXT, "ORDER", "dmy, mdy or ymd, if the dates do not show it."),
}


def takes(*names: str) -> Callable[[F], F]:
    """Give a command these options, which reach it in `**options`. Typer reads them from its signature."""

    def add(command: Any) -> Any:
        parameters = list(inspect.signature(command).parameters.values())[:-1]
        for name in names:
            kind, default, placeholder, text = (TRAINING | PREDICTIONS | READING | _OTHERS)[name]
            flags = [f"--{name}"] * (kind is bool)
            typed = Annotated[kind, Option(*flags, metavar=placeholder, help=text)]  # type: ignore[valid-type]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=typed)
            )
        command.__signature__ = inspect.Signature(parameters)
        return command

    return add
