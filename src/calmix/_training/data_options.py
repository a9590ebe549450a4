"""The options that `train`, `compare` and `tune` share, for Python and the command line alike.

Each field of these dataclasses becomes both a function's argument and a command's flag. It is
declared as `Annotated[type, flag, help]`:

    epochs: Annotated[int | None, COUNT_FLAG, "The number of epochs."] = None

That gives `train(..., epochs=10)` and `calmix train --epochs 10`. The flag says how the command
line parses the value, and is absent if only Python takes the option. The help text serves both
`--help` and the function's docstring. `options.py` adds the fields that one command alone has.
"""

import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from calmix._io.options import (
    AllowLeak,
    GroupColumns,
    Positive,
    ReadOptions,
    ToleranceSettings,
    WeightColumn,
)
from calmix._models.options import Accelerator
from calmix._utils.arguments import Flag
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.options import (
    COLUMN_FLAG,
    COLUMNS_FLAG,
    COUNT_FLAG,
    FOLDER_FLAG,
    NAME_FLAG,
    PATH_ARGUMENT,
    SWITCH_FLAG,
    Names,
    PathLike,
)
from calmix._utils.validation import check_count, check_positive

if TYPE_CHECKING:
    from calmix.calibrators import Calibrator, VarianceScaling

# These limits only guard against mistaken input.
MAX_EPOCHS = 100_000
MAX_BATCH_SIZE = 1_000_000
MAX_LEARNING_RATE = 10

# BatchNorm and mixing both need two examples in a batch.
MIN_BATCH_SIZE = 2

# The longer help texts.
_CALIBRATOR_HELP = (
    "The calibrator: auto, none, temperature, capped, platt, quadratic, spline, isotonic, "
    "structured-vector, structured-matrix or variance. In Python, it may also be a calibrator "
    "object, of which a copy is fitted."
)
_DATA_HELP = (
    "A table; a folder with a folder of images for each class; an .npz file of x and y; or "
    "cifar10, cifar100 or fashion-mnist. In Python, a table may be a data frame or a dict of "
    "columns."
)
_MODEL_HELP = (
    "For a table: mlp, trees, or auto, which is an ensemble of both unless a method is named. "
    "For images: fastnet, convnet, resnet18 or resnet34; or a pretrained hf/NAME or timm/NAME, "
    "where NAME may be a folder."
)

# Declarations of fields that other commands use too.
CalibratorChoice = Annotated["str | Calibrator | VarianceScaling", NAME_FLAG, _CALIBRATOR_HELP]
RunFolder = Annotated[PathLike | None, FOLDER_FLAG, "The folder to save the run and its report in."]


@dataclass(frozen=True, kw_only=True)
class CalibratorOptions:
    """The option of the commands that calibrate what they train."""

    calibrator: CalibratorChoice = "auto"


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The options that shape the report on one trained model."""

    group: GroupColumns = None
    positive: Positive = None
    tolerances: ToleranceSettings = None


@dataclass(frozen=True)
class DataOptions(ReadOptions):
    """The options for the data and the model, which `train`, `compare` and `tune` share.

    `ReadOptions` adds those for parsing a file. A command that also calibrates its model, or
    reports on it, inherits from `CalibratorOptions` or `ReportOptions` as well.
    """

    data: Annotated[Any, PATH_ARGUMENT, _DATA_HELP]
    target: Annotated[
        str | None,
        COLUMN_FLAG,
        "The column to predict. Folders of images and .npz files need none.",
    ] = None
    _: KW_ONLY
    out: RunFolder = None
    task: Annotated[
        str | None,
        NAME_FLAG,
        "The task, if the target leaves it unclear: classification or regression.",
    ] = None
    drop: Annotated[Names, COLUMNS_FLAG, "A column to leave out of the model."] = ()
    allow_leak: AllowLeak = ()
    categorical: Annotated[Names, COLUMNS_FLAG, "A numeric column to treat as categorical."] = ()
    text: Annotated[
        Names, COLUMNS_FLAG, "A column of free text, to be embedded by a pretrained text encoder."
    ] = ()
    text_model: Annotated[
        PathLike | None, NAME_FLAG, "The text encoder: a name on Hugging Face, or a folder."
    ] = None
    weight: WeightColumn = None
    test: Annotated[
        Any,
        Flag(Path, "DATA"),
        "A separate test set. By default, 20% of the data are held out for testing.",
    ] = None
    split_by: Annotated[
        str | None,
        COLUMN_FLAG,
        "A column, such as a patient ID, whose rows with the same value stay in the same split.",
    ] = None
    time: Annotated[
        str | None,
        COLUMN_FLAG,
        "A column of times. The earliest rows are used for training, later rows for calibration, "
        "and the latest for testing.",
    ] = None
    epochs: Annotated[
        int | None,
        COUNT_FLAG,
        "The number of epochs. For a table, setting it turns early stopping off.",
    ] = None
    learning_rate: Annotated[
        float | None,
        Flag(float, "X"),
        "The peak learning rate of a network that is fine-tuned, or trained on images. If its "
        "layers have different rates, all change in proportion.",
    ] = None
    batch_size: Annotated[
        int | None,
        COUNT_FLAG,
        "The number of examples in a step of such a network, over all devices.",
    ] = None
    model: Annotated[str | None, NAME_FLAG, _MODEL_HELP] = None
    freeze: Annotated[
        bool | None,
        SWITCH_FLAG,
        "Whether to freeze a pretrained image model or text encoder and train only heads, instead "
        "of fine-tuning it.",
    ] = None
    size: Annotated[int | None, COUNT_FLAG, "The longer side of scaled images, in pixels."] = None
    augment: Annotated[
        str | None,
        NAME_FLAG,
        "The image augmentation: auto, none, crop, crop-flip, jitter, autoaugment or randaugment.",
    ] = None
    accelerator: Accelerator = None
    verbose: Annotated[bool, "Whether to print how the data were read, and show progress."] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.model, str | None):
            raise CalmixError(
                f"{option('model')} takes a name, such as 'mlp' or 'resnet18', not a "
                f"{type(self.model).__name__}. To calibrate your own model, wrap it in "
                "calmix.nn.Calibrated, or in calmix.CalibratedClassifier if it follows "
                "scikit-learn. To train it with Mixup, use calmix.mixing in your own loop."
            )
        if self.model == "auto":
            object.__setattr__(self, "model", None)  # The dataclass is frozen.
        if self.epochs is not None:
            check_count(option("epochs"), self.epochs, 1, MAX_EPOCHS)
        self._check_optimizer_options()
        if not isinstance(self.freeze, bool | None):
            raise CalmixError(f"{option('freeze')} takes True or False, not {quote(self.freeze)}.")
        for name in ("target", "weight", "split_by", "time"):
            value = getattr(self, name)
            if not isinstance(value, str | None):
                raise CalmixError(
                    f"{option(name)} takes the name of a column as text, "
                    f"not a {type(value).__name__}."
                )
        if self.split_by is not None and self.time is not None:
            raise CalmixError(
                f"{option('split_by')} and {option('time')} ask for different splits. "
                "Keep the one that matches later use."
            )

    def _check_optimizer_options(self) -> None:
        """Check the learning rate and batch size, and convert NumPy's numbers for saving."""
        if self.learning_rate is not None:
            check_positive(option("learning_rate"), self.learning_rate)
            if self.learning_rate > MAX_LEARNING_RATE:
                raise CalmixError(
                    f"{option('learning_rate')} must be at most {MAX_LEARNING_RATE}, not "
                    f"{self.learning_rate:g}. Write 0.0001 as 1e-4."
                )
            object.__setattr__(self, "learning_rate", float(self.learning_rate))
        if self.batch_size is not None:
            check_count(option("batch_size"), self.batch_size, MIN_BATCH_SIZE, MAX_BATCH_SIZE)
            object.__setattr__(self, "batch_size", int(self.batch_size))

    @property
    def optimizer_settings(self) -> dict[str, float | None]:
        """The learning rate and the batch size by name, each None unless the user set it."""
        return {"learning_rate": self.learning_rate, "batch_size": self.batch_size}

    @property
    def asks_to_fine_tune(self) -> bool:
        """Whether the user turned `freeze` off, or set an option that only fine-tuning has."""
        return self.freeze is False or any(self.optimizer_settings.values())

    @property
    def data_path(self) -> Path | None:
        """The path of the data, or None if they are in memory."""
        return Path(self.data) if isinstance(self.data, str | os.PathLike) else None

    @property
    def out_folder(self) -> Path | None:
        """The folder to write to, if there is one."""
        return None if self.out is None else Path(self.out)

    @property
    def reporting(self) -> ReportOptions:
        """The options for the report, or their defaults if this command does not offer them.

        This and `calibration` let shared code read these options whichever command is running.
        """
        return self if isinstance(self, ReportOptions) else ReportOptions()

    @property
    def calibration(self) -> CalibratorOptions:
        """The choice of calibrator, or its default if this command does not offer one."""
        return self if isinstance(self, CalibratorOptions) else CalibratorOptions()

    @property
    def named_columns(self) -> list[str]:
        """The columns to which an option gives a role other than that of a feature."""
        groups = self.reporting.group or ()
        names = (self.target, *groups, self.weight, self.split_by, self.time, *self.drop)
        return [name for name in names if name]
