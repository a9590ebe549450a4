"""The options of `train`, `compare` and `tune`, declared once for Python and the command line.

All three commands train with a variant of Mixup (a "method"), which has hyperparameters
("settings"). `train` fits one model, `compare` tests several methods against no mixing, and `tune`
searches one method's settings. They inherit the options for the data from `data_options.py`.

Each field becomes both a function's argument and a command's flag, such as `train(..., seed=1)` and
`calmix train --seed 1`. It is declared as `Annotated[type, flag, help]`. The flag says how the
command line parses the value, and the help text serves both `--help` and the function's docstring.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from calmix._training.data_options import (
    CalibratorOptions,
    DataOptions,
    ReportOptions,
)
from calmix._utils.arguments import Flag
from calmix._utils.options import (
    COMMA_LIST_FLAG,
    COUNT_FLAG,
    FOLDER_FLAG,
    KEY_VALUE_FLAG,
    NAME_FLAG,
    SWITCH_FLAG,
    KeyValueOptions,
    PathLike,
)

if TYPE_CHECKING:
    from calmix.mixing._method import Method

# Limits on `seeds` and `trials`, which only guard against mistaken input.
MAX_SEEDS = 1000
MAX_TRIALS = 10_000

# The version of the rules for training a timm or Hugging Face network on images. Unfinished work
# records it, so that runs that were trained by different rules are not compared as equals.
BACKBONE_RECIPE_VERSION = 2

# The least value of the option `size`, in pixels. No side of an image is scaled below it.
MIN_IMAGE_SIDE = 8
# Up to this side, in pixels, an image counts as small: a network trained from scratch does well.
MAX_SMALL_IMAGE_SIDE = 64

# Pieces of the help texts below. "sk" is Similarity Kernel Mixup.
_METHOD_NAMES = (
    "sk, none, mixup, manifold, local, cmixup, quantile, mixup-io, regmixup, mit, rankmixup, "
    "cutmix or swap"
)
_METHOD_OBJECT_HELP = "In Python, it may also be a `calmix.mixing.Method`."

# Declarations of fields that several commands have.
Overwrite = Annotated[bool, SWITCH_FLAG, "Replace a run that is already in the folder."]
Seed = Annotated[int, COUNT_FLAG, "The random seed for the split, the initial weights and mixing."]


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ReportOptions, CalibratorOptions, DataOptions):
    """The options of `train`."""

    method: Annotated[
        "str | Method",
        NAME_FLAG,
        f"The mixing method: auto, {_METHOD_NAMES}. {_METHOD_OBJECT_HELP}",
    ] = "auto"
    settings: Annotated[
        KeyValueOptions,
        KEY_VALUE_FLAG,
        "A setting of the method, such as alpha=0.4. For a method that wraps another, mixer.KEY "
        "sets the inner one.",
    ] = None
    seed: Seed = 0
    devices: Annotated[
        int | None,
        COUNT_FLAG,
        "The number of GPUs or CPU processes on each machine. Each process runs the whole script.",
    ] = None
    nodes: Annotated[
        int | None, COUNT_FLAG, "The number of machines, each of which makes the same call."
    ] = None
    resume: Annotated[
        bool, SWITCH_FLAG, "Resume interrupted training on images from the last finished epoch."
    ] = False
    overwrite: Overwrite = False


@dataclass(frozen=True, kw_only=True)
class CompareOptions(CalibratorOptions, DataOptions):
    """The options of `compare`."""

    out: Annotated[
        PathLike,
        FOLDER_FLAG,
        "The folder for the runs and the report. Repeat the call to continue an unfinished "
        "comparison.",
    ] = field()  # Required here: this removes the inherited default.
    methods: Annotated[
        "str | Sequence[str | Method] | Mapping[str, str | Method]",
        COMMA_LIST_FLAG,
        f"The methods to compare, from auto, {_METHOD_NAMES}. To try one method with different "
        "settings, list it again as LABEL=NAME. In Python, a method may also be a "
        "`calmix.mixing.Method`, and a dict maps labels to methods.",
    ] = ("none", "mixup", "sk")
    settings: Annotated[
        KeyValueOptions,
        KEY_VALUE_FLAG,
        "A setting for every method that has it. LABEL.KEY sets it for one method only.",
    ] = None
    seeds: Annotated[int, COUNT_FLAG, "The number of runs of each method, each on a new split."] = 3


@dataclass(frozen=True, kw_only=True)
class TuneOptions(DataOptions):
    """The options of `tune`."""

    out: Annotated[
        PathLike,
        FOLDER_FLAG,
        "The folder for the study and the report. Repeat the call to add trials.",
    ] = field()  # Required here: this removes the inherited default.
    method: Annotated[
        "str | Method", NAME_FLAG, f"The method whose settings to tune. {_METHOD_OBJECT_HELP}"
    ] = "sk"
    settings: Annotated[KeyValueOptions, KEY_VALUE_FLAG, "A setting to keep fixed."] = None
    trials: Annotated[int, COUNT_FLAG, "The number of trials to add to the study."] = 20
    storage: Annotated[
        str | None,
        Flag(str, "URL"),
        "The URL of a database that parallel workers share. The default is a local file.",
    ] = None
    seed: Seed = 0
