"""The options of `audit`, `calibrate` and `monitor`, composed of the groups in `_io.options`.

Each has two classes: one for the command, which names a file's columns, and one for the Python
function, which takes arrays.

A field is declared as `Annotated[type, flag, help]`. The flag says how the command line parses the
option, and is absent if only Python takes it. The help text serves both `--help` and the function's
docstring.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from calmix._io.options import (
    ClassOptions,
    DenseOptions,
    FileOptions,
    GroupArrays,
    IntervalArrays,
    LogOptions,
    MarkerOption,
    PredictionArrays,
    SamplingArrays,
    StudyArrays,
    SubgroupArrays,
    ToleranceOption,
)
from calmix._training.data_options import CalibratorChoice, RunFolder
from calmix._training.options import Overwrite
from calmix._utils.arguments import Flag
from calmix._utils.options import (
    COLUMNS_FLAG,
    COMMA_LIST_FLAG,
    COUNT_FLAG,
    FRACTION_FLAG,
    NAME_FLAG,
    PATH_ARGUMENT,
    SWITCH_FLAG,
    Names,
)

IntervalLevel = Annotated[
    float | None,
    FRACTION_FLAG,
    "Check the prediction intervals in the columns 'low' and 'high', which should have this "
    "coverage, such as 0.9.",
]
LabelDelay = Annotated[
    float | None,
    Flag(float, "N"),
    "The longest time that a label takes to arrive: in days, or in the unit of a numeric time. "
    "Newer rows are not judged yet.",
]
Period = Annotated[
    str,
    NAME_FLAG,
    "The period by which results are shown: day, week, month, quarter, year or auto.",
]
ReportFolder = Annotated[
    Path | None, Flag(Path, "DIR"), "The folder for report.html and metrics.json."
]


@dataclass(frozen=True, kw_only=True)
class AuditFileOptions(FileOptions):
    """The options of the command `audit`."""

    out: ReportFolder = None
    bins: Annotated[
        int,
        COUNT_FLAG,
        "The number of bins for the expected calibration error (ECE) and other binned metrics.",
    ] = 15
    threshold: Annotated[
        Any,
        Flag(list[float], "P"),
        "A risk threshold at which to report the confusion counts and the net benefit.",
    ] = None
    baseline: Annotated[
        Path | None,
        Flag(Path, "FILE"),
        "Another model's predictions for the same rows, to compare with.",
    ] = None
    baseline_probs: Annotated[
        str | None,
        COMMA_LIST_FLAG,
        "The other model's columns of probabilities, in this file or in the baseline's.",
    ] = None
    id: Annotated[
        Names, COLUMNS_FLAG, "A column of both files by which rows are paired with the baseline's."
    ] = ()
    level: IntervalLevel = None
    fail_if_miscalibrated: Annotated[
        bool,
        SWITCH_FLAG,
        "Exit with status 1 if a calibration error is found that may exceed the tolerances.",
    ] = False
    fail_unless_calibrated: Annotated[
        bool,
        SWITCH_FLAG,
        "Exit with status 1 unless the model is shown to be calibrated. An inconclusive audit "
        "also fails.",
    ] = False
    fail_if_worse: Annotated[
        bool,
        SWITCH_FLAG,
        "Exit with status 1 if the negative log-likelihood (NLL) is clearly worse than the "
        "baseline's.",
    ] = False
    max_ece: Annotated[
        float | None,
        Flag(float, "X"),
        "Exit with status 1 if the whole 95% confidence interval of the ECE is above this.",
    ] = None


@dataclass(frozen=True, kw_only=True)
class MetricOptions:
    """The options of `calmix.audit` that decide what it measures."""

    thresholds: Annotated[
        Any, "Risks at which to give the confusion counts and the net benefit."
    ] = None
    baseline: Annotated[
        Any, "Another model's predictions for these rows: an array, or a pair like (mean, std)."
    ] = None
    baseline_probs: Annotated[
        Any, "Another model's probabilities, in place of `baseline`, even beside `logits`."
    ] = None
    bins: Annotated[int, "The number of bins for the binned metrics, such as ECE."] = 15


@dataclass(frozen=True, kw_only=True)
class AuditOptions(
    IntervalArrays,
    MetricOptions,
    PredictionArrays,
    SubgroupArrays,
    ToleranceOption,
    ClassOptions,
    StudyArrays,
    MarkerOption,
    DenseOptions,
):
    """The arguments of `calmix.audit`."""


@dataclass(frozen=True, kw_only=True)
class CalibratorOptions:
    """The calibrator to fit, and where to save it."""

    out: RunFolder = None
    calibrator: CalibratorChoice = "auto"
    overwrite: Overwrite = False


@dataclass(frozen=True, kw_only=True)
class CalibrateFileOptions(CalibratorOptions, FileOptions):
    """The options of the command `calibrate`."""


@dataclass(frozen=True, kw_only=True)
class CalibrateOptions(
    CalibratorOptions,
    PredictionArrays,
    SubgroupArrays,
    ToleranceOption,
    ClassOptions,
    StudyArrays,
    MarkerOption,
):
    """The arguments of `calmix.calibrate`."""


@dataclass(frozen=True, kw_only=True)
class MonitorFileOptions(LogOptions):
    """The options of the command `monitor`."""

    log: Annotated[
        Path,
        PATH_ARGUMENT,
        "A log of predictions and their times: a table, or a folder of Parquet files.",
    ]
    time: Annotated[
        str,
        Flag(str, "COL", required=True),
        "The column with each row's date, or with a number that increases over time.",
    ]
    period: Period = "auto"
    label_delay: LabelDelay = None
    out: ReportFolder = None
    level: IntervalLevel = None
    fail_if_miscalibrated: Annotated[
        bool, SWITCH_FLAG, "Exit with status 1 if there is an alarm."
    ] = False
    fail_unless_calibrated: Annotated[
        bool,
        SWITCH_FLAG,
        "Exit with status 1 unless the latest rows are shown to be calibrated. Stale labels, "
        "stuck or shifted scores and lost discrimination also fail.",
    ] = False


@dataclass(frozen=True, kw_only=True)
class MonitorOptions(
    IntervalArrays,
    PredictionArrays,
    GroupArrays,
    ToleranceOption,
    ClassOptions,
    SamplingArrays,
    MarkerOption,
):
    """The arguments of `calmix.monitor`."""

    time: Annotated[
        Any,
        "Each row's date, or a number that increases over time, (n,). A label that is NaN or None "
        "has not arrived yet.",
    ]
    period: Period = "auto"
    label_delay: LabelDelay = None
    date_order: Annotated[
        str | None, "The order of day, month and year in ambiguous dates: dmy, mdy or ymd."
    ] = None
