"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

METHODS = "sk, none, mixup, manifold, local, cmixup, quantile, mixup-io, regmixup, mit, rankmixup or cutmix"
_DATA = "A table; a folder of class folders; an .npz of x and y; or cifar10, cifar100 or fashion-mnist."
_AUGMENTS = "auto, none, crop, crop-flip, jitter, autoaugment or randaugment."

Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that is already in --out.")]
Group = Annotated[str | None, Option(metavar="COL", help="Report the calibration of each group in this column.")]
Weight = Annotated[str | None, Option(metavar="COL", help="The column of sampling weights.")]
Cluster = Annotated[
    str | None, Option(metavar="COL", help="Rows that share a value here, such as a patient's, are not independent.")
]
Calibrator = Annotated[
    str,
    Option(
        metavar="NAME",
        help="auto, none, temperature, platt, quadratic, isotonic, structured-vector, structured-matrix or variance.",
    ),
]

Data = Annotated[Path, Argument(help=_DATA)]
Target = Annotated[str | None, Option(metavar="COL", help="The column to predict.")]
Task = Annotated[str | None, Option(metavar="NAME", help="classification or regression, if not plain.")]
Drop = Annotated[list[str] | None, Option(metavar="COL", help="A column not to learn from. Repeatable.")]
Categorical = Annotated[list[str] | None, Option(metavar="COL", help="A column whose numbers are codes. Repeatable.")]
Test = Annotated[Path | None, Option(metavar="DATA", help="Test on these rows, not on a fifth of DATA.")]
SplitBy = Annotated[
    str | None, Option(metavar="COL", help="Keep the rows that share a value here, such as a patient's, together.")
]
Time = Annotated[str | None, Option(metavar="COL", help="Split in this column's order; test on the latest.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Run this many epochs, and keep the best.")]
Seed = Annotated[int, Option(metavar="N", help="Decides the split, the starting weights and the mixing.")]
Model = Annotated[str | None, Option(metavar="NAME", help="convnet, resnet18, resnet34 or timm/NAME.")]
Size = Annotated[int | None, Option(metavar="N", help="The longer side, in pixels, to scale images to.")]
Augment = Annotated[str | None, Option(metavar="NAME", help=_AUGMENTS)]

Encoding = Annotated[str | None, Option(metavar="NAME", help="The file's encoding, if not UTF-8: cp1252, utf-16...")]
Sep = Annotated[str | None, Option(metavar="CHAR", help="What separates the cells: one character, or tab.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark: a point or a comma.")]
SkipRows = Annotated[int, Option(metavar="N", help="How many lines stand above the header.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet to read from a workbook.")]
DateOrder = Annotated[str | None, Option(metavar="ORDER", help="dmy, mdy or ymd, if the dates do not show it.")]
Na = Annotated[list[str] | None, Option(metavar="TEXT", help="A further marker of a missing value. Repeatable.")]

Label = Annotated[str | None, Option(metavar="COL", help="The column with the truth.")]
Probs = Annotated[str | None, Option(metavar="A,B", help="The columns of probabilities; one is the positive class's.")]
Logits = Annotated[str | None, Option(metavar="A,B", help="The columns of logits; one is the positive class's.")]
Prediction = Annotated[str | None, Option(metavar="COL", help="The column with the predicted class.")]
Confidence = Annotated[str | None, Option(metavar="COL", help="The column with that class's probability.")]
Mean = Annotated[str | None, Option(metavar="COL", help="The column with a regression's predicted mean.")]
Std = Annotated[str | None, Option(metavar="COL", help="The column with its predicted standard deviation.")]
