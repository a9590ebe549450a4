"""The unchecked values of predictions, and their collection from the arguments of a Python call.

A *role* is what a column holds, such as "label", "probs" or "weight". `PredictionColumns` has a
field for each role. `columns_of_arguments` fills it from a caller's arrays, and `load.py` from a
file. The *truth* is the observed labels or targets, and *scores* are probabilities, logits or
log-probabilities.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from calmix._io.options import (
    ClassOptions,
    GroupArrays,
    IntervalArrays,
    PredictionArrays,
    SamplingArrays,
    StudyArrays,
    SubgroupArrays,
)
from calmix._io.predictions.roles import MEANINGS
from calmix._io.predictions.scores import Scores
from calmix._utils.arrays import Array, ArrayLike, as_array, as_floats, as_frame, check_same_order
from calmix._utils.errors import CalmixError
from calmix._utils.scores import as_scores, class_id_order
from calmix._utils.text import cell_text, to_text

# The Python argument for each role whose name differs.
ARGUMENT_NAMES = {"label": "y", "weight": "sample_weight", "cluster": "clusters"}


@dataclass(frozen=True, kw_only=True)
class CompetingRows:
    """The rows whose follow-up ended in a competing event, and one label for them all."""

    mask: Array
    label: str


@dataclass(frozen=True, kw_only=True)
class PredictionColumns:
    """The values of each role, which `build_predictions` has yet to check.

    A value is any array-like object. True and predicted classes may also be a `Categorical`. The
    truth may have missing values only if it is a `Categorical` or a masked array.

    Attributes:
        names: The names of the columns that each role's values came from. An unnamed array has an
            empty list.
        classes: The classes of the scores' columns, if the caller or an .npz file listed them.
        positive: The class that the user named as the event.
        multilabel: Whether several labels may apply to a row.
        level: The fraction of the targets that the intervals from `low` to `high` should contain.
        horizon: The time by which a risk is predicted, in the unit of `follow_up`.
        competing: The labels that the user named as competing events.
        competing_rows: The rows that have those labels, once `set_competing_aside` has hidden them.
        groups: A mapping, a data frame or a single column.
        features: `Covariates` that have been read, or else a data frame, a mapping or an array.
    """

    names: Mapping[str, Sequence[str]] = field(default_factory=dict)

    label: ArrayLike = None
    prediction: ArrayLike = None
    correct: ArrayLike = None
    confidence: ArrayLike = None
    probs: Scores | None = None
    logits: Scores | None = None
    logprobs: Scores | None = None
    classes: ArrayLike = None
    positive: object = None
    multilabel: bool = False

    mean: ArrayLike = None
    std: ArrayLike = None
    low: ArrayLike = None
    high: ArrayLike = None
    level: float | None = None

    weight: ArrayLike = None
    cluster: ArrayLike = None
    follow_up: ArrayLike = None
    horizon: float | None = None
    competing: Sequence[str] = ()
    competing_rows: CompetingRows | None = None

    groups: ArrayLike = None
    features: ArrayLike = None

    @property
    def scores(self) -> Scores | None:
        """The probabilities, the logits or the log-probabilities."""
        return self.probs or self.logits or self.logprobs

    def listed_classes(self) -> list[str]:
        """Return `classes` as text, or an empty list if none were given."""
        if self.classes is None:
            return []
        return [to_text(name) for name in as_array(self.classes, "classes").tolist()]


def columns_of_arguments(arguments: PredictionArrays) -> PredictionColumns:
    """Collect the arrays that a caller passed.

    Each public function has its own class of arguments, which inherits the groups of options that
    the function takes. The `isinstance` checks find out which groups those are.
    """
    check_row_order(arguments)
    multilabel = isinstance(arguments, StudyArrays) and arguments.multilabel
    columns = PredictionColumns(
        names=_argument_names(arguments),
        label=arguments.y,
        prediction=arguments.prediction,
        correct=arguments.correct,
        confidence=arguments.confidence,
        probs=as_named_scores(arguments.probs, "probs", arguments.y, multilabel),
        logits=as_named_scores(arguments.logits, "logits", arguments.y, multilabel),
        logprobs=as_named_scores(arguments.logprobs, "logprobs", arguments.y, multilabel),
        multilabel=multilabel,
        mean=arguments.mean,
        std=arguments.std,
    )
    if isinstance(arguments, ClassOptions):
        columns = replace(columns, classes=arguments.classes, positive=arguments.positive)
    if isinstance(arguments, IntervalArrays):
        columns = replace(columns, low=arguments.low, high=arguments.high, level=arguments.level)
    if isinstance(arguments, GroupArrays):
        columns = replace(columns, groups=arguments.groups)
    if isinstance(arguments, SubgroupArrays):
        columns = replace(columns, features=arguments.features)
    if isinstance(arguments, SamplingArrays):
        columns = replace(columns, weight=arguments.sample_weight, cluster=arguments.clusters)
    if isinstance(arguments, StudyArrays):
        columns = replace(
            columns,
            follow_up=arguments.follow_up,
            horizon=arguments.horizon,
            competing=as_competing_labels(arguments.competing),
        )
    return columns


def as_competing_labels(values: object) -> list[str]:
    """Convert the option `competing`, which is None, one label or several, to texts."""
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    labels = [cell_text(to_text(value)) for value in values]
    n_repeats = len(labels) - len(set(labels))
    if n_repeats > len(set(labels)):
        raise CalmixError(
            "competing takes the labels that mark a competing event, such as 2 or 'death', and "
            "not a value for each row. Give those rows a label of their own, and name it."
        )
    return labels


def check_row_order(arguments: PredictionArrays) -> None:
    """Check that the pandas indexes of all arguments agree, including columns inside dicts."""
    # The error names the first pair that disagrees. To put the labels and predictions first, their
    # keys are inserted first. They keep those places when `update` fills in the values.
    values: dict[str, Any] = dict.fromkeys(option.name for option in fields(PredictionArrays))
    values.update(vars(arguments))
    for name in ("groups", "features"):
        if isinstance(values.get(name), Mapping):
            values.update({f"{name}[{key!r}]": column for key, column in values[name].items()})
    check_same_order(**values)


def _argument_names(arguments: PredictionArrays) -> dict[str, list[str]]:
    """Map the role of each argument that was given to the names of its columns."""
    names = {}
    for role in MEANINGS:  # Its keys are all the roles.
        values = vars(arguments).get(ARGUMENT_NAMES.get(role, role))
        if values is not None:
            names[role] = _column_names(values)
    return names


def _column_names(values: ArrayLike) -> list[str]:
    """Return the names in a data frame or a Series, unless pandas or polars made them up."""
    frame = as_frame(values)
    columns = [_series_name(values)] if frame is None else list(frame.columns)
    unnamed_array = [""]
    pandas_defaults = list(range(len(columns)))
    polars_defaults = [f"column_{position}" for position in range(len(columns))]
    if columns in (unnamed_array, pandas_defaults, polars_defaults):
        return []
    return [str(column) for column in columns]


def _series_name(values: ArrayLike) -> str:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) else ""


def as_named_scores(
    values: ArrayLike, role: str, truth: ArrayLike = None, multilabel: bool = False
) -> Scores | None:
    """Convert a caller's scores, if there are any, and keep their names."""
    if values is None:
        return None
    array = as_scores(as_floats(values, role), role)
    columns = _column_names(values)
    holds_lists = array.ndim > 1 and len(columns) == 1
    # A column with a list of scores in each row is not named for any one class. Nor is a Series in
    # a multi-label task.
    if holds_lists or (multilabel and _series_name(values)):
        columns = []
    scores = Scores(array, role, columns, label_name=_series_name(truth))
    if multilabel or scores.is_lone:  # A lone column scores one of two classes.
        return scores
    # Columns that are named for class ids, such as p_1 and p_0, are sorted by those ids.
    return scores.reordered(class_id_order(columns))
