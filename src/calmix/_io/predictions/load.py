"""Load the values of a file's columns, once it is decided what each column holds.

The file is a `Source`: a table or an .npz file. `Roles` names its column for each *role*, such as
"label", "probs" or "weight". The result is a `PredictionColumns`, which `build_predictions` checks.
The *truth* is the observed labels or targets, and *scores* are probabilities, logits or
log-probabilities.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calmix._data.covariates import Covariates
from calmix._io.predictions.class_names import in_class_order
from calmix._io.predictions.columns import PredictionColumns, as_competing_labels
from calmix._io.predictions.logprobs import check_not_logprobs
from calmix._io.predictions.roles import Request, Roles
from calmix._io.predictions.scores import Scores
from calmix._io.predictions.sources import Source
from calmix._utils.arrays import Array
from calmix._utils.messages import quote_all
from calmix._utils.notes import warn
from calmix._utils.scores import as_scores
from calmix._utils.text import Categorical


def load_predictions(source: Source, roles: Roles, request: Request) -> PredictionColumns:
    """Load the predictions and the truth. `request` has the user's options and known classes."""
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
    scores_by_role = {roles.score_role: scores}  # The other two kinds of scores stay None.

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
        competing=as_competing_labels(request.study.competing if request.study else None),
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
    """Load the scores, if there are any.

    Columns that were recognised by their names (`found_by_name`), such as p_cat and p_dog, are
    sorted by class. Columns that the user listed stay in that order.
    """
    if not roles.scores:
        return None
    columns = in_class_order(roles.scores, labels) if roles.found_by_name else roles.scores
    if roles.probs and not roles.found_by_name:
        # Log-probabilities that were named as probabilities often have empty or infinite cells.
        # Say what they are before `read_numbers` raises a less helpful error about those cells.
        check_not_logprobs(source.sample.stacked_numbers(columns), columns)
    # A logit or a log-probability may be infinite, and an API may omit a log-probability.
    values = source.read_numbers(
        columns, allow_infinite=not roles.probs, allow_missing=bool(roles.logprobs)
    )
    # One column may hold a list of scores in each row. Its name then gives no class.
    holds_lists = len(columns) == 1 and values.ndim > 1
    return Scores(
        as_scores(values, roles.score_role),
        roles.score_role,
        columns=() if holds_lists else columns,
        is_from_source=True,
        found_by_name=roles.found_by_name,
        inferred_class=roles.inferred_class,
        label_name=roles.label or "",
        labels_are_text=source.stores_text(roles.label) if roles.label else False,
    )


def load_context(source: Source, roles: Roles, columns: PredictionColumns) -> PredictionColumns:
    """Add the groups, weights, clusters, follow-up and features to the loaded predictions."""
    groups = source.read_groups(roles.groups, roles.categorical_groups) if roles.groups else None
    # Whether each answer was `correct` can take the place of the labels.
    truth = columns.label if columns.correct is None else columns.correct
    is_labelled = _is_labelled(truth)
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
    """Return which rows have a label. In a multi-label task, one known label is enough."""
    if isinstance(truth, Categorical):
        return truth.codes >= 0
    if truth.dtype.kind != "f":
        return np.ones(len(truth), bool)
    is_known = ~np.isnan(np.ma.getdata(truth))
    return np.asarray(is_known.any(axis=1)) if is_known.ndim > 1 else is_known


def _load_features(source: Source, roles: Roles) -> Covariates | None:
    """Load the features, and warn if the option `all_features` found none or skipped some."""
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
