"""Every option, declared once: its type, its default, its flag and its help. They are plain data, and read no file."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from calmix._core.arguments import Flag
from calmix._core.errors import CalmixError, check_choice, check_count, check_fraction, option, quote

if TYPE_CHECKING:
    from calmix.calibrators import Calibrator, VarianceScaling
    from calmix.mixing._method import Method

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]
Settings: TypeAlias = Mapping[str, Any] | Sequence[str] | None

MAX_EPOCHS, MAX_SEEDS, MAX_TRIALS = 100_000, 1000, 10_000
LEAST_SIDE, SMALL_SIDE = 8, 64  # pixels: up to the second, a network trained from scratch does well
DATE_ORDERS = ("dmy", "mdy", "ymd")
PERIODS = ("auto", "day", "week", "month", "quarter", "year")
SCORE_ROLES = ("logits", "probs", "prediction", "confidence", "mean", "std")

COL, COLS, LIST, NAME = Flag(str, "COL"), Flag(list[str], "COL"), Flag(str, "A,B"), Flag(str, "NAME")
COUNT, SHARE, SWITCH, PAIRS = Flag(int, "N"), Flag(float, "P"), Flag(bool), Flag(list[str], "KEY=VALUE")
PATH, FOLDER = Flag(Path, required=True, positional=True), Flag(Path, "DIR", required=True)

_METHODS = "sk, none, mixup, manifold, local, cmixup, quantile, mixup-io, regmixup, mit, rankmixup, cutmix or swap"
_OWN_METHOD = "In Python, also a `calmix.mixing.Method`."
_CALIBRATORS = (
    "auto, none, temperature, capped, platt, quadratic, spline, isotonic, structured-vector, structured-matrix or "
    "variance. In Python, also a calibrator, of which a copy is fitted."
)
_DATA = (
    "A table; a folder with a folder of images for each class; an .npz file of x and y; or cifar10, cifar100 or "
    "fashion-mnist. In Python, a table may be a data frame or a dict of columns."
)
_MODELS = (
    "For a table: mlp, trees, or auto, which is an ensemble of both unless a method is named. For images: fastnet, "
    "convnet, resnet18 or resnet34; or a pretrained hf/NAME or timm/NAME, where NAME may be a folder."
)
_FEATURES = "An audit searches features for segments that are off, and a calibrator may use them."
_FOLLOW_UP = "The label then says whether the event ended it."
_POSITIVE = "The class whose risk is judged; by default the one that a lone column scores, or the rarer of two."
_NEW_ROWS = (
    "A record, a list of records, a dict of columns, a data frame or a file name. A saved calibrator also takes an "
    "array of scores, and a model of images a folder, a list of files or pixels."
)

Accelerator = Annotated[str | None, NAME, "cpu, cuda or mps. By default it is a GPU if there is one."]
CalibratorChoice = Annotated["str | Calibrator | VarianceScaling", NAME, _CALIBRATORS]
GroupColumns = Annotated[Names | None, COLS, "A column in each of whose groups the report judges the model too."]
Horizon = Annotated[float | None, Flag(float, "T"), "The time by which the risk is predicted, in the follow-up's unit."]
IntervalLevel = Annotated[float | None, SHARE, "Judge the intervals in 'low' and 'high', which should hold this."]
Overwrite = Annotated[bool, SWITCH, "Replace a run that is already in the folder."]
Period = Annotated[str, NAME, "What the figures are given by: day, week, month, quarter, year or auto."]
Positive = Annotated[object, Flag(str, "CLASS"), _POSITIVE]
ReportFolder = Annotated[Path | None, Flag(Path, "DIR"), "Write report.html and metrics.json here."]
RunFolder = Annotated[PathLike | None, FOLDER, "The folder to save the run and its report in."]
Seed = Annotated[int, COUNT, "Decides the split, the starting weights and the mixing."]
OwnTolerances = Annotated[Settings, PAIRS, "Where an error becomes material: gap (0.05), factor (1.25) or bias (0.2)."]
WeightColumn = Annotated[str | None, COL, "The column of sampling weights."]


def fixed(value: Any) -> Any:
    """A field that shared code reads, and that this class does not offer as an option."""
    return field(default=value, init=False)


def as_names(given: Any) -> tuple[str, ...]:
    """Of a repeatable option, which may be given once."""
    return tuple(map(str, [given] if isinstance(given, str | int | float) else () if given is None else given))


def offers(options: Any, name: str) -> bool:
    return any(one.init and one.name == name for one in fields(options))


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What a user can say about a file when the file cannot say it."""

    encoding: Annotated[str | None, NAME, "A text file's encoding, if it is not UTF-8: cp1252, utf-16..."] = None
    sep: Annotated[str | None, Flag(str, "CHAR"), "What separates the cells: one character, or the word tab."] = None
    decimal: Annotated[str | None, Flag(str, "MARK"), "The decimal mark: a point or a comma."] = None
    skip_rows: Annotated[int, COUNT, "How many lines stand above the header."] = 0
    sheet: Annotated[str | None, NAME, "The sheet to read from a workbook."] = None
    na: Annotated[Names, Flag(list[str], "TEXT"), "A further marker of a missing value."] = ()
    date_order: Annotated[str | None, Flag(str, "ORDER"), "dmy, mdy or ymd, where the dates do not show it."] = None

    def __post_init__(self) -> None:
        for name in vars(self).keys() & {"na", "drop", "categorical", "text", "group", "keep", "allow_leak"}:
            object.__setattr__(self, name, as_names(getattr(self, name)))
        check_count(option("skip_rows"), self.skip_rows, 0)
        if self.decimal is not None:
            check_choice("decimal mark", self.decimal, (".", ","))
        if self.date_order is not None:
            check_choice("date order", self.date_order, DATE_ORDERS)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise CalmixError(f"{option('sep')} must be one character, or the word tab, not {quote(self.sep)}.")

    @property
    def separator(self) -> str | None:
        return "\t" if self.sep in ("tab", r"\t") else self.sep


@dataclass(frozen=True)
class DataOptions(ReadOptions):
    """What `train`, `compare` and `tune` are all told about the data and the model."""

    data: Annotated[Any, PATH, _DATA]
    target: Annotated[str | None, COL, "The column to predict. Folders of images and .npz files need none."] = None
    _: KW_ONLY
    task: Annotated[str | None, NAME, "classification or regression, where the target does not make it plain."] = None
    drop: Annotated[Names, COLS, "A column not to learn from."] = ()
    allow_leak: Annotated[Names, COLS, "A column to learn from though it gives the target away."] = ()
    categorical: Annotated[Names, COLS, "A column whose numbers are codes."] = ()
    text: Annotated[Names, COLS, "A column of free text, which a frozen encoder embeds."] = ()
    text_model: Annotated[PathLike | None, NAME, "That encoder: a name on Hugging Face, or a folder."] = None
    weight: WeightColumn = None
    test: Annotated[Any, Flag(Path, "DATA"), "Rows to test on in place of a fifth of the data, in any form."] = None
    split_by: Annotated[str | None, COL, "Keep rows that share a value here, such as a patient's, together."] = None
    time: Annotated[str | None, COL, "Split in this column's order: later rows calibrate, the latest test."] = None
    epochs: Annotated[int | None, COUNT, "How many epochs to run. For a table it turns early stopping off."] = None
    model: Annotated[str | None, NAME, _MODELS] = None
    freeze: Annotated[bool | None, SWITCH, "Embed images once and train heads on that, or fine-tune the model."] = None
    size: Annotated[int | None, COUNT, "The longer side, in pixels, to scale images to."] = None
    augment: Annotated[str | None, NAME, "auto, none, crop, crop-flip, jitter, autoaugment or randaugment."] = None
    calibrator: CalibratorChoice = "auto"
    accelerator: Accelerator = None
    verbose: Annotated[bool, "Whether to print what was understood, and show progress."] = False
    out: PathLike | None = fixed(None)
    group: Names | None = fixed(())
    positive: object = fixed(None)
    tolerances: Settings = fixed(None)
    resume: bool = fixed(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model == "auto":
            object.__setattr__(self, "model", None)
        if self.epochs is not None:
            check_count(option("epochs"), self.epochs, 1, MAX_EPOCHS)
        if not isinstance(self.freeze, bool | None):
            raise CalmixError(f"{option('freeze')} takes True or False, not {quote(self.freeze)}.")
        for name in ("target", "weight", "split_by", "time"):
            if not isinstance(value := getattr(self, name), str | None):
                raise CalmixError(f"{option(name)} takes the name of a column as text, not a {type(value).__name__}.")
        if self.split_by is not None and self.time is not None:
            raise CalmixError(
                f"{option('split_by')} and {option('time')} ask for different splits. Keep the one that matches "
                "later use."
            )

    @property
    def path(self) -> Path | None:
        return Path(self.data) if isinstance(self.data, str | os.PathLike) else None

    @property
    def folder(self) -> Path | None:
        return None if self.out is None else Path(self.out)

    @property
    def named_columns(self) -> list[str]:
        named = self.target, *(self.group or ()), self.weight, self.split_by, self.time, *self.drop
        return [name for name in named if name]


@dataclass(frozen=True, kw_only=True)
class TrainOptions(DataOptions):
    out: RunFolder = None
    method: Annotated["str | Method", NAME, f"auto, {_METHODS}. {_OWN_METHOD}"] = "auto"
    settings: Annotated[Settings, PAIRS, "A setting of the method. A wrapped mixer's are under mixer.KEY."] = None
    seed: Seed = 0
    group: GroupColumns = None
    positive: Positive = None
    tolerances: OwnTolerances = None
    devices: Annotated[int | None, COUNT, "GPUs, or CPU processes, on each machine. Each runs the whole script."] = None
    nodes: Annotated[int | None, COUNT, "How many machines make this same call."] = None
    resume: Annotated[bool, SWITCH, "Go on from the last epoch that training on images finished."] = False
    overwrite: Overwrite = False


@dataclass(frozen=True, kw_only=True)
class CompareOptions(DataOptions):
    out: Annotated[PathLike, FOLDER, "The folder for the runs and the page. A second call continues."] = field()
    methods: Annotated[
        "str | Sequence[str | Method] | Mapping[str, str | Method]",
        LIST,
        f"Any of auto, {_METHODS}. LABEL=NAME lists one again under a label. {_OWN_METHOD} A dict gives labels.",
    ] = ("none", "mixup", "sk")
    settings: Annotated[Settings, PAIRS, "A setting, for each method that has it; under LABEL.KEY for one."] = None
    seeds: Annotated[int, COUNT, "How often to train each method, each time on a new split."] = 3


@dataclass(frozen=True, kw_only=True)
class TuneOptions(DataOptions):
    out: Annotated[PathLike, FOLDER, "The folder for the study and its page. A second call continues."] = field()
    method: Annotated["str | Method", NAME, f"The method whose settings to tune. {_OWN_METHOD}"] = "sk"
    settings: Annotated[Settings, PAIRS, "A setting to keep fixed."] = None
    trials: Annotated[int, COUNT, "How many trials this call adds to the study."] = 20
    storage: Annotated[str | None, Flag(str, "URL"), "A database that workers share, in place of a local file."] = None
    seed: Seed = 0
    calibrator: CalibratorChoice = fixed("auto")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(ReadOptions):
    """Which columns of a table, or arrays of an .npz file, hold predictions."""

    label: Annotated[str | None, COL, "The column with the truth."] = None
    probs: Annotated[str | None, LIST, "The columns of probabilities, with commas between; or one class's."] = None
    logits: Annotated[str | None, LIST, "The columns of logits, with commas between; or one class's."] = None
    prediction: Annotated[str | None, COL, "The column with the predicted class."] = None
    confidence: Annotated[str | None, COL, "The column with that class's probability."] = None
    mean: Annotated[str | None, COL, "The column with a regression's predicted mean."] = None
    std: Annotated[str | None, COL, "The column with its predicted standard deviation."] = None
    correct: str | None = fixed(None)

    def columns(self) -> dict[str, str]:
        """Those that were named, by role."""
        return {role: name for role in ("label", "correct", *SCORE_ROLES) if (name := getattr(self, role))}


@dataclass(frozen=True, kw_only=True)
class FileOptions(ColumnOptions):
    """What the commands `audit`, `calibrate` and `monitor` are told about a file of predictions."""

    predictions: Annotated[Path, PATH, "Labelled predictions, as a table or an .npz file, for rows new to the model."]
    positive: Positive = None
    group: GroupColumns = None
    features: Annotated[Names | None, COLS, f"A column that was known before the outcome. {_FEATURES}"] = None
    all_features: Annotated[bool, SWITCH, "Take every column that has no other use for a feature."] = False
    categorical: Annotated[Names, COLS, "A feature or a group whose numbers are codes."] = ()
    tolerances: OwnTolerances = None
    weight: WeightColumn = None
    cluster: Annotated[str | None, COL, "Rows that share a value here, such as a patient's, are dependent."] = None
    follow_up: Annotated[str | None, COL, f"The column of how long each row was followed. {_FOLLOW_UP}"] = None
    horizon: Horizon = None
    correct: Annotated[str | None, COL, "The column that says whether each answer was right."] = None
    multilabel: Annotated[bool, SWITCH, "Several labels may apply to a row: columns label_<name> and p_<name>."] = False
    level: float | None = fixed(None)

    @property
    def named_columns(self) -> list[str]:
        named = self.weight, self.cluster, self.follow_up, *(self.group or ()), *as_names(self.features)
        return [name for name in named if name]


@dataclass(frozen=True, kw_only=True)
class AuditFileOptions(FileOptions):
    out: ReportFolder = None
    bins: Annotated[int, COUNT, "How many bins the calibration errors use."] = 15
    threshold: Annotated[Any, Flag(list[float], "P"), "Give the counts and the net benefit at this risk."] = None
    baseline: Annotated[Path | None, Flag(Path, "FILE"), "Another model's predictions for the same rows."] = None
    level: IntervalLevel = None
    fail_if_miscalibrated: Annotated[bool, SWITCH, "Exit with 1 if any finding is material."] = False
    fail_unless_calibrated: Annotated[bool, SWITCH, "Exit with 1 unless the verdict is calibrated."] = False
    max_ece: Annotated[float | None, Flag(float, "X"), "Exit with 1 if the ECE's 95% interval is above this."] = None


@dataclass(frozen=True, kw_only=True)
class CalibrateFileOptions(FileOptions):
    out: RunFolder = None
    calibrator: CalibratorChoice = "auto"
    overwrite: Overwrite = False


@dataclass(frozen=True, kw_only=True)
class MonitorFileOptions(FileOptions):
    log: Annotated[Path, PATH, "Predictions with a time each: a table, or a folder of Parquet files, that grows."]
    time: Annotated[str, Flag(str, "COL", required=True), "The column with each row's date, or a number that rises."]
    period: Period = "auto"
    out: ReportFolder = None
    level: IntervalLevel = None
    fail_if_miscalibrated: Annotated[bool, SWITCH, "Exit with 1 if there is an alarm."] = False
    predictions: Path = fixed(None)
    group: Names | None = fixed(())
    features: Names | None = fixed(None)
    all_features: bool = fixed(False)
    categorical: Names = fixed(())
    weight: str | None = fixed(None)
    cluster: str | None = fixed(None)
    follow_up: str | None = fixed(None)
    horizon: float | None = fixed(None)
    multilabel: bool = fixed(False)

    @property
    def named_columns(self) -> list[str]:
        return [self.time]


@dataclass(frozen=True)
class PredictOptions(ColumnOptions):
    data: Annotated[Any, _NEW_ROWS]
    _: KW_ONLY
    features: Annotated[Any, "For a calibrator that uses features, if `data` lacks them: a frame or a dict."] = None
    keep: Annotated[Names, COLS, "A column to copy across."] = ()
    error_rate: Annotated[float | None, SHARE, "Add `abstain`, so that at most this share of answers is wrong."] = None
    level: Annotated[float | None, SHARE, "Add sets, or intervals, that hold the truth this often."] = None
    per_class: Annotated[bool, SWITCH, "Keep that level within each class."] = False
    threshold: Annotated[float | None, SHARE, "Add `decision`: the positive class from this risk on."] = None
    costs: Annotated[
        str | tuple[float, float] | None,
        Flag(str, "FP:FN"),
        "Set that threshold by the two errors' costs, such as 1:9.",
    ] = None
    prevalence: Annotated[float | None, SHARE, "Move the risks to rows where the positive class has this share."] = None
    positive: Annotated[object, Flag(str, "CLASS"), "The positive class, if it is not the run's own."] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("error_rate", "level", "threshold", "prevalence"):
            if (value := getattr(self, name)) is not None:
                check_fraction(option(name), value)
        if self.costs is not None and self.threshold:
            raise CalmixError(f"{option('threshold')} and {option('costs')} both set the threshold. Give one.")
        if self.per_class and not self.level:
            raise CalmixError(f"{option('per_class', True)} shapes the sets of {option('level')}. Give a level too.")
        if self.prevalence and (self.error_rate or (self.level and not self.per_class)):
            raise CalmixError(
                f"{option('error_rate' if self.error_rate else 'level')} rests on the held-out rows' prevalence, so "
                f"its promise would not hold with {option('prevalence')}. Sets with {option('per_class', True)} do."
            )

    def risk_threshold(self) -> float | None:
        if self.costs is None:
            return self.threshold
        try:
            false_positive, false_negative = map(
                float, self.costs.split(":") if isinstance(self.costs, str) else self.costs
            )
        except (TypeError, ValueError):
            false_positive = false_negative = math.nan
        if not (0 < false_positive < math.inf and 0 < false_negative < math.inf):
            raise CalmixError(
                f"{option('costs')} takes the cost of a false positive and that of a false negative, both above 0, as "
                f"in {option('costs', '1:9')}; not {quote(self.costs)}."
            )
        return false_positive / (false_positive + false_negative)


@dataclass(frozen=True)
class PredictionArrays:
    """Any model's predictions, as `calmix.audit` and `calmix.calibrate` take them."""

    y: Annotated[Any, "The truth, (n,): class ids, class names or numbers. It is not needed with `correct`."] = None
    probs: Annotated[Any, "Probabilities (n, K), or (n,) for class 1. A data frame's columns go by their names."] = None
    _: KW_ONLY
    logits: Annotated[Any, "Logits of the same shape, in place of `probs`."] = None
    prediction: Annotated[Any, "The predicted classes, (n,), in place of `probs`."] = None
    confidence: Annotated[Any, "Each predicted class's probability, (n,)."] = None
    correct: Annotated[Any, "Whether each answer was right, (n,), in place of `y` and `prediction`."] = None
    mean: Annotated[Any, "A regression's predicted means, (n,)."] = None
    std: Annotated[Any, "Its predicted standard deviations, (n,)."] = None
    groups: Annotated[Any, "Any labels, (n,), or a data frame or dict of such columns. Each is judged too."] = None
    features: Annotated[Any, f"A data frame or a dict of columns known before the outcome. {_FEATURES}"] = None
    tolerances: OwnTolerances = None
    classes: Annotated[Any, "The names of the K columns, which `y` may then hold."] = None
    positive: Positive = None
    sample_weight: Annotated[Any, "Sampling weights, (n,). Their scale means nothing."] = None
    clusters: Annotated[Any, "Any labels, (n,). Rows that share one are not independent."] = None
    follow_up: Annotated[Any, f"How long each row was followed, (n,). {_FOLLOW_UP}"] = None
    horizon: Horizon = None
    multilabel: Annotated[bool, "Whether any of L labels may apply: `y` is then (n, L), with NaN for unknown."] = False
    low: Any = fixed(None)
    high: Any = fixed(None)
    level: float | None = fixed(None)


@dataclass(frozen=True, kw_only=True)
class AuditOptions(PredictionArrays):
    low: Annotated[Any, "The lower ends of a regression's intervals, (n,), which may replace `mean` and `std`."] = None
    high: Annotated[Any, "Their upper ends, (n,)."] = None
    level: Annotated[float | None, "The share of the targets that those, or else the normal's, should hold."] = None
    thresholds: Annotated[Any, "Risks at which to give the confusion counts and the net benefit."] = None
    baseline: Annotated[Any, "Another model's predictions for these rows: an array, or a pair like (mean, std)."] = None
    bins: Annotated[int, "How many bins to use."] = 15


@dataclass(frozen=True, kw_only=True)
class CalibrateOptions(PredictionArrays):
    out: RunFolder = None
    calibrator: CalibratorChoice = "auto"
    overwrite: Overwrite = False


@dataclass(frozen=True, kw_only=True)
class MonitorOptions(AuditOptions):
    time: Annotated[Any, "Each row's date, or a number that rises, (n,). A label that is NaN or None has not arrived."]
    period: Period = "auto"
    groups: Any = fixed(None)
    features: Any = fixed(None)
    sample_weight: Any = fixed(None)
    clusters: Any = fixed(None)
    follow_up: Any = fixed(None)
    horizon: float | None = fixed(None)
    multilabel: bool = fixed(False)
    thresholds: Any = fixed(None)
    baseline: Any = fixed(None)
    bins: int = fixed(15)
