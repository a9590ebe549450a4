"""The groups of options for reading tables and predictions.

Each option is declared once, as a field `name: Annotated[type, flag, help text] = default`. The
flag says how the command line parses it, and is absent if the option exists only in Python. The
signatures and docstrings of the public functions, and `--help`, are generated from these fields.

A command offers a group by listing it as a base of its options class, in the order in which its
docstring should list the groups. Groups named `...Arrays` take the values themselves in Python,
where the others name a file's columns. In the shapes, n counts the rows, K the classes and L the
labels of a multi-label task.

The command line imports this module at start-up, so it must stay quick to import.
"""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from calmix._utils.arguments import Flag
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.options import (
    COLUMN_FLAG,
    COLUMNS_FLAG,
    COMMA_LIST_FLAG,
    COUNT_FLAG,
    KEY_VALUE_FLAG,
    NAME_FLAG,
    PATH_ARGUMENT,
    SWITCH_FLAG,
    KeyValueOptions,
    Names,
    as_strings,
    options_of_names,
)
from calmix._utils.validation import check_choice, check_count

DATE_ORDERS = ("dmy", "mdy", "ymd")
PERIODS = ("auto", "day", "week", "month", "quarter", "year")
# The options that name columns of a model's output, as opposed to the label.
OUTPUT_ROLES = ("logits", "logprobs", "probs", "prediction", "confidence", "mean", "std")

_FEATURES_HELP = (
    "An audit searches the features for miscalibrated subgroups, and a calibrator may use them."
)
_FOLLOW_UP_HELP = "The label then says whether it ended in the event, or was censored."
_COMPETING_HELP = (
    "A label that marks a competing event, such as death from another cause. It ends the follow-up "
    "and rules the event out."
)

# Single options that more than one group has.
AllowLeak = Annotated[
    Names, COLUMNS_FLAG, "A column to use even though it appears to leak the target."
]
GroupColumns = Annotated[
    Names | None,
    COLUMNS_FLAG,
    "A column, such as sex or site, that defines groups. Calibration is also checked in each "
    "group.",
]
Horizon = Annotated[
    float | None,
    Flag(float, "T"),
    "The time by which the event is predicted to happen, in the unit of the follow-up.",
]
Positive = Annotated[
    object,
    Flag(str, "CLASS"),
    "The class that counts as the event. By default it is the class that a single column of "
    "predictions refers to, or the rarer of two classes.",
]
ToleranceSettings = Annotated[
    KeyValueOptions,
    KEY_VALUE_FLAG,
    "The largest acceptable calibration error: gap (between rates, default 0.05), factor "
    "(between counts, default 1.25) or bias (in predicted standard deviations, default 0.2).",
]
WeightColumn = Annotated[str | None, COLUMN_FLAG, "The column of sampling weights."]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The details of a file's format that cannot always be detected.

    An option of the type `Names` takes one text or several. Here and in every subclass, it is
    converted to a tuple.
    """

    encoding: Annotated[
        str | None,
        NAME_FLAG,
        "A text file's encoding if it is not UTF-8, such as cp1252 or utf-16.",
    ] = None
    sep: Annotated[
        str | None, Flag(str, "CHAR"), "The column separator: one character, or the word tab."
    ] = None
    decimal: Annotated[
        str | None,
        Flag(str, "MARK"),
        "The decimal mark: a point or a comma.",
    ] = None
    skip_rows: Annotated[int, COUNT_FLAG, "The number of lines to skip above the header."] = 0
    sheet: Annotated[str | None, NAME_FLAG, "The sheet to read from a workbook."] = None
    na: Annotated[Names, Flag(list[str], "TEXT"), "A text that marks a missing value."] = ()
    date_order: Annotated[
        str | None,
        Flag(str, "ORDER"),
        "The order of day, month and year in ambiguous dates: dmy, mdy or ymd.",
    ] = None

    def __post_init__(self) -> None:
        options_class: type = type(self)
        for name in options_of_names(options_class):
            object.__setattr__(self, name, as_strings(getattr(self, name)))
        check_count(option("skip_rows"), self.skip_rows, 0)
        if self.decimal is not None:
            check_choice("decimal mark", self.decimal, (".", ","))
        if self.date_order is not None:
            check_choice("date order", self.date_order, DATE_ORDERS)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise CalmixError(
                f"{option('sep')} must be one character, or the word tab, not {quote(self.sep)}."
            )

    @property
    def separator(self) -> str | None:
        """The character that `sep` stands for."""
        return "\t" if self.sep in ("tab", r"\t") else self.sep


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(ReadOptions):
    """The columns of a table, or the arrays of an .npz file, that hold labels and predictions."""

    label: Annotated[str | None, COLUMN_FLAG, "The column with the true label or value."] = None
    probs: Annotated[
        str | None,
        COMMA_LIST_FLAG,
        "The columns of probabilities, separated by commas, or the column of one class.",
    ] = None
    logits: Annotated[
        str | None,
        COMMA_LIST_FLAG,
        "The columns of logits, separated by commas, or the column of one class.",
    ] = None
    logprobs: Annotated[
        str | None,
        COMMA_LIST_FLAG,
        "The columns of log-probabilities, separated by commas, or the column of one class.",
    ] = None
    prediction: Annotated[str | None, COLUMN_FLAG, "The column with the predicted class."] = None
    confidence: Annotated[
        str | None, COLUMN_FLAG, "The column with the probability of the predicted class."
    ] = None
    mean: Annotated[str | None, COLUMN_FLAG, "The column of a regression's predictions."] = None
    std: Annotated[
        str | None, COLUMN_FLAG, "The column with a regression's predicted standard deviation."
    ] = None

    def columns(self) -> dict[str, str]:
        """Return the columns that the user named, by role."""
        names = {role: getattr(self, role) for role in ("label", *OUTPUT_ROLES)}
        return {role: name for role, name in names.items() if name}


@dataclass(frozen=True, kw_only=True)
class GradedColumnOptions(ColumnOptions):
    """The same columns, where the label may also be a grade: whether each answer was right."""

    correct: Annotated[
        str | None,
        COLUMN_FLAG,
        "The column that says whether each answer was right.",
    ] = None

    def columns(self) -> dict[str, str]:
        """Return the columns that the user named, by role."""
        columns = super().columns()
        return {"correct": self.correct, **columns} if self.correct else columns


@dataclass(frozen=True, kw_only=True)
class PositiveOption:
    """The class that counts as the event."""

    positive: Positive = None


@dataclass(frozen=True, kw_only=True)
class ToleranceOption:
    """The size from which a calibration error matters."""

    tolerances: ToleranceSettings = None


@dataclass(frozen=True, kw_only=True)
class MultiLabelOption:
    """The switch for a file in which several labels may apply to a row."""

    multilabel: Annotated[
        bool,
        SWITCH_FLAG,
        "Read multi-label data, with the columns label_<name> and p_<name> for each label.",
    ] = False


@dataclass(frozen=True, kw_only=True)
class DropOption:
    """The columns of a file of predictions that have no role, whatever their names suggest."""

    drop: Annotated[
        Names, COLUMNS_FLAG, "A column to ignore: it is not a feature, an id or a follow-up time."
    ] = ()


@dataclass(frozen=True, kw_only=True)
class GroupOptions:
    """The columns that divide the rows into groups, in which the model is judged too."""

    group: GroupColumns = None
    categorical: Annotated[
        Names, COLUMNS_FLAG, "A numeric feature or group column to treat as categorical."
    ] = ()


@dataclass(frozen=True, kw_only=True)
class SubgroupOptions(GroupOptions):
    """The groups, and the features from which further subgroups are formed."""

    features: Annotated[
        Names | None,
        COLUMNS_FLAG,
        f"A feature: a column known before the outcome. {_FEATURES_HELP}",
    ] = None
    all_features: Annotated[
        bool, SWITCH_FLAG, "Use every column that has no other role as a feature."
    ] = False
    allow_leak: AllowLeak = ()


@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """The columns that say how the rows were sampled."""

    weight: WeightColumn = None
    cluster: Annotated[
        str | None,
        COLUMN_FLAG,
        "A column, such as a patient ID, whose rows with the same value are not independent.",
    ] = None


@dataclass(frozen=True, kw_only=True)
class StudyOptions(SamplingOptions):
    """The columns that give the design of a study: how its rows were sampled and followed."""

    follow_up: Annotated[
        str | None, COLUMN_FLAG, f"The column of follow-up times. {_FOLLOW_UP_HELP}"
    ] = None
    horizon: Horizon = None
    competing: Annotated[Names, Flag(list[str], "VALUE"), _COMPETING_HELP] = ()


@dataclass(frozen=True, kw_only=True)
class FileOptions(
    PositiveOption,
    SubgroupOptions,
    ToleranceOption,
    StudyOptions,
    DropOption,
    GradedColumnOptions,
    MultiLabelOption,
    ColumnOptions,
):
    """The options that the commands `audit` and `calibrate` share."""

    predictions: Annotated[
        Path,
        PATH_ARGUMENT,
        "A table or an .npz file of labels and predictions, for data that the model was not "
        "trained on.",
    ]


@dataclass(frozen=True, kw_only=True)
class LogOptions(
    PositiveOption, GroupOptions, ToleranceOption, SamplingOptions, DropOption, GradedColumnOptions
):
    """The options that the command `monitor` shares with `audit` and `calibrate`."""


@dataclass(frozen=True)
class PredictionArrays:
    """A model's predictions and the labels, as Python arguments."""

    y: Annotated[
        Any,
        "The labels, (n,): class ids, class names or numbers. They are not needed with `correct`.",
    ] = None
    probs: Annotated[
        Any,
        "Probabilities (n, K), or (n,) for class 1. A data frame's columns are matched to the "
        "classes by name.",
    ] = None
    _: KW_ONLY
    logits: Annotated[Any, "Logits of the same shape, in place of `probs`."] = None
    logprobs: Annotated[
        Any,
        "Natural logarithms of probabilities, in place of `probs`. Each row is renormalised, and "
        "NaN marks an option outside a language model's top k.",
    ] = None
    prediction: Annotated[Any, "The predicted classes, (n,), in place of `probs`."] = None
    confidence: Annotated[Any, "Each predicted class's probability, (n,)."] = None
    correct: Annotated[
        Any, "Whether each answer was right, (n,), in place of `y` and `prediction`."
    ] = None
    mean: Annotated[Any, "A regression's predicted means, (n,)."] = None
    std: Annotated[Any, "A regression's predicted standard deviations, (n,)."] = None


@dataclass(frozen=True, kw_only=True)
class IntervalArrays:
    """A regression's prediction intervals."""

    low: Annotated[
        Any,
        "The lower ends of a regression's prediction intervals, (n,). Intervals may replace "
        "`mean` and `std`.",
    ] = None
    high: Annotated[Any, "The upper ends of the prediction intervals, (n,)."] = None
    level: Annotated[
        float | None,
        "The fraction of true values that the prediction intervals should contain. Without `low` "
        "and `high`, the intervals are those of a normal distribution.",
    ] = None


@dataclass(frozen=True, kw_only=True)
class ClassOptions:
    """The names of the classes, and the one that counts as the event."""

    classes: Annotated[Any, "The class names of the K columns. `y` may then hold these names."] = (
        None
    )
    positive: Positive = None


@dataclass(frozen=True, kw_only=True)
class GroupArrays:
    """The values that divide the rows into groups, in which the model is judged too."""

    groups: Annotated[
        Any,
        "Each row's group, (n,), or a data frame or dict of such columns. Calibration is also "
        "checked in each group.",
    ] = None


@dataclass(frozen=True, kw_only=True)
class SubgroupArrays(GroupArrays):
    """The groups, and the features from which further subgroups are formed."""

    features: Annotated[
        Any, f"A data frame or a dict of columns known before the outcome. {_FEATURES_HELP}"
    ] = None
    drop: Annotated[Names, COLUMNS_FLAG, "A column of `features` to ignore."] = ()
    allow_leak: AllowLeak = ()


@dataclass(frozen=True, kw_only=True)
class DenseOptions:
    """The layout of a label for each pixel or token, and the label that marks none."""

    ignore_index: Annotated[int, "The class id of the rows, pixels or tokens to leave out."] = -100
    class_dim: Annotated[
        int,
        "The class axis of the scores, if each pixel or token has a label: `y` is then (B, ...), "
        "and the scores are (B, K, ...). Each example is a cluster unless `clusters` is given.",
    ] = 1


@dataclass(frozen=True, kw_only=True)
class MarkerOption:
    """The numbers that mark a missing label in a caller's arrays."""

    na: Annotated[
        Names,
        Flag(list[str], "TEXT"),
        'A number, such as -999, that marks a missing target. With "", all numbers are real.',
    ] = ()


@dataclass(frozen=True, kw_only=True)
class SamplingArrays:
    """The values that say how the rows were sampled."""

    sample_weight: Annotated[Any, "Sampling weights, (n,). Only their ratios matter."] = None
    clusters: Annotated[
        Any,
        "Each row's cluster, such as a patient ID, (n,). Rows of one cluster are not independent.",
    ] = None


@dataclass(frozen=True, kw_only=True)
class StudyArrays(SamplingArrays):
    """The design of a study: how its rows were sampled, followed and labelled."""

    follow_up: Annotated[Any, f"The follow-up times, (n,). {_FOLLOW_UP_HELP}"] = None
    horizon: Horizon = None
    competing: Annotated[Any, f"{_COMPETING_HELP} Several labels are given as a list."] = None
    multilabel: Annotated[
        bool, "Whether the task is multi-label. `y` is then (n, L), with NaN for an unknown label."
    ] = False
