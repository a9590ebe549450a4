"""The unchecked values of predictions, in the one form that files, frames and arrays all take.

A *role* is what a column holds, such as "label", "probs" or "weight". `columns_of_arguments` takes
the roles from a Python call. `load_predictions` and `load_context` read a `Source`, which is a
table or an .npz file, once its columns have been given their `Roles`. The *truth* is the observed
labels or targets, and *scores* are probabilities, logits or log-probabilities.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from calmix._data.covariates import Covariates
from calmix._io.options import (
    ClassOptions,
    IntervalArrays,
    PredictionArrays,
    StudyArrays,
    SubgroupArrays,
)
from calmix._io.predictions.classes import Scores, in_class_order
from calmix._io.predictions.logprobs import check_not_logprobs
from calmix._io.predictions.roles import MEANINGS, Request, Roles
from calmix._io.predictions.sources import Source
from calmix._utils.arrays import Array, ArrayLike, as_floats, as_frame, check_same_order
from calmix._utils.messages import quote_all
from calmix._utils.notes import warn
from calmix._utils.scores import as_scores, class_id_order
from calmix._utils.text import Categorical

# The Python argument for each role whose name differs.
ARGUMENT_NAMES = {"label": "y", "weight": "sample_weight", "cluster": "clusters"}


@dataclass(frozen=True, kw_only=True)
class PredictionColumns:
    """The values of each role, which `build_predictions` has yet to check.

    A value is any array-like object. True and predicted classes may also be a `Categorical`. The
    truth may have missing values only if it is a `Categorical` or a masked array.

    Attributes:
        names: The names of the columns that each role's values came from. An unnamed array has an
            empty list.
        classes: The classes of the scores' columns, if they were listed apart.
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

    groups: ArrayLike = None
    features: ArrayLike = None

    @property
    def scores(self) -> Scores | None:
        """The probabilities, the logits or the log-probabilities."""
        return self.probs or self.logits or self.logprobs


def columns_of_arguments(arguments: PredictionArrays) -> PredictionColumns:
    """Collect the arrays that a caller passed, from each group of options that the function has."""
    _check_row_order(arguments)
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
    if isinstance(arguments, SubgroupArrays):
        columns = replace(columns, groups=arguments.groups, features=arguments.features)
    if isinstance(arguments, StudyArrays):
        columns = replace(
            columns,
            weight=arguments.sample_weight,
            cluster=arguments.clusters,
            follow_up=arguments.follow_up,
            horizon=arguments.horizon,
        )
    return columns


def _check_row_order(arguments: PredictionArrays) -> None:
    """Check the pandas indexes of all arguments, and of the columns in those that are dicts."""
    # The predictions go first, so that an error compares another argument with them.
    values: dict[str, Any] = dict.fromkeys(option.name for option in fields(PredictionArrays))
    values.update(vars(arguments))
    for name in ("groups", "features"):
        if isinstance(values.get(name), Mapping):
            values.update({f"{name}[{key!r}]": column for key, column in values[name].items()})
    check_same_order(**values)


def _argument_names(arguments: PredictionArrays) -> dict[str, list[str]]:
    names = {}
    for role in MEANINGS:
        values = vars(arguments).get(ARGUMENT_NAMES.get(role, role))
        if values is not None:
            names[role] = _column_names(values)
    return names


def _column_names(values: ArrayLike) -> list[str]:
    """Return the names in a data frame or a Series, unless pandas or polars made them up."""
    frame = as_frame(values)
    columns = [_series_name(values)] if frame is None else list(frame.columns)
    positions = list(range(len(columns)))
    if columns in ([""], positions, [f"column_{position}" for position in positions]):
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
    if holds_lists or (multilabel and _series_name(values)):  # The one name is not a class's.
        columns = []
    scores = Scores(array, role, columns, target=_series_name(truth))
    if multilabel or scores.is_lone:
        return scores
    return scores.reordered(class_id_order(columns))


def load_predictions(source: Source, roles: Roles, request: Request) -> PredictionColumns:
    """Load the predictions and the truth from a source."""
    known_classes = request.expected.classes or []
    # A label such as NA is a class, and not a missing value, if one of these texts mentions it.
    class_hints = [*roles.scores, *known_classes]
    predicted = None
    if roles.prediction:
        predicted = source.read_predicted_classes(roles.prediction)
        class_hints += _levels_of(predicted)
    correct = source.read_labels(roles.correct) if roles.correct else None
    truth = _load_truth(source, roles, class_hints)
    scores = _load_scores(source, roles, known_classes or _levels_of(truth))
    scores_by_role = {roles.score_role: scores}

    def load(column: str | None, allow_infinite: bool = False) -> Array | None:
        return source.read_numbers([column], allow_infinite) if column else None

    return PredictionColumns(
        names=roles.by_role(),
        label=truth,
        prediction=predicted,
        correct=correct,
        confidence=load(roles.confidence),
        probs=scores_by_role.get("probs"),
        logits=scores_by_role.get("logits"),
        logprobs=scores_by_role.get("logprobs"),
        classes=source.classes,
        positive=request.positive,
        multilabel=request.expected.is_multilabel,
        mean=load(roles.mean),
        std=load(roles.std),
        low=load(roles.low, allow_infinite=True),
        high=load(roles.high, allow_infinite=True),
        level=roles.level,
    )


def _levels_of(labels: Categorical | Array | None) -> list[str]:
    return labels.levels if isinstance(labels, Categorical) else []


def _load_truth(
    source: Source, roles: Roles, class_hints: Sequence[str]
) -> Categorical | Array | None:
    if roles.label_columns:
        return source.read_label_matrix(roles.label_columns)
    if not roles.label:
        return None
    if roles.is_regression:
        return source.read_targets(roles.label)
    return source.read_labels(roles.label, class_hints)


def _load_scores(source: Source, roles: Roles, labels: Sequence[str]) -> Scores | None:
    """Load the scores in the order in which the user named them, or else sorted by class."""
    if not roles.scores:
        return None
    found_by_name = roles.convention is not None
    columns = in_class_order(roles.scores, labels) if found_by_name else roles.scores
    if roles.probs and not found_by_name:
        # This comes first, because their empty or infinite cells would get a less helpful error.
        check_not_logprobs(source.sample.stacked_numbers(columns), columns)
    values = source.read_numbers(
        columns, allow_infinite=not roles.probs, allow_missing=bool(roles.logprobs)
    )
    holds_lists = len(columns) == 1 and values.ndim > 1
    return Scores(
        as_scores(values, roles.score_role),
        roles.score_role,
        columns=() if holds_lists else columns,
        is_from_source=True,
        found_by_name=found_by_name,
        shown_class=roles.shown_class,
        target=roles.label or "",
        labels_are_text=source.stores_text(roles.label) if roles.label else False,
    )


def load_context(source: Source, roles: Roles, columns: PredictionColumns) -> PredictionColumns:
    """Add the groups, weights, clusters, follow-up and features to the loaded predictions."""
    groups = source.read_groups(roles.groups, roles.categorical_groups) if roles.groups else None
    is_labelled = _is_labelled(columns.label if columns.correct is None else columns.correct)
    weight = source.read_weights(roles.weight, is_labelled) if roles.weight else None
    cluster = source.read_clusters(roles.cluster, is_labelled) if roles.cluster else None
    follow_up = source.read_follow_up(roles.follow_up, is_labelled) if roles.follow_up else None
    return replace(
        columns,
        groups=groups,
        weight=weight,
        cluster=cluster,
        follow_up=follow_up,
        horizon=roles.horizon,
        features=_load_features(source, roles),
    )


def _is_labelled(truth: Categorical | Array) -> Array:
    if isinstance(truth, Categorical):
        return truth.codes >= 0
    if truth.dtype.kind != "f":
        return np.ones(len(truth), bool)
    is_known = ~np.isnan(np.ma.getdata(truth))
    return np.asarray(is_known.any(axis=1)) if is_known.ndim > 1 else is_known


def _load_features(source: Source, roles: Roles) -> Covariates | None:
    """Load the features, with a warning if `all_features` could not take every column."""
    features = roles.features
    if features.none_available:
        warn(
            f"{source.name} has no column that could be a feature, "
            "so no segments were searched for."
        )
    if features.outputs:
        warn(
            "These columns are not used as features, because they are named like predictions or "
            f"labels: {quote_all(features.outputs, None)}."
        )
    if not features.chosen:
        return None
    from calmix._io.tables.covariates import read_covariates  # it imports pyarrow, which is slow

    table = source.feature_table(features.chosen)
    return read_covariates(table, features.chosen, features.categorical)
