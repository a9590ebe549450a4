"""Check the values of each role, and build `Predictions` from them.

Every file, data frame and array of predictions passes through `build_predictions`. A *role* is what
a column holds, such as "label" or "probs". A *form* is a set of roles that make up predictions:

- "probs", "logits" or "logprobs": *scores* for each class. A *lone* column scores one of two.
- `TOP_LABELS`: the predicted class, and the confidence in it.
- `ANSWERS`: whether each answer was right (its *grade*), and the confidence in it.
- `GAUSSIANS`: a regression's mean and standard deviation.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from calmix._data.covariates import Covariates
from calmix._data.predictions import (
    Answers,
    Gaussians,
    MultiLabel,
    Predictions,
    Probabilities,
    TopLabels,
    rarer_class,
)
from calmix._data.rows import Groups
from calmix._io.columns.groups import band_group
from calmix._io.predictions.classes import Scores, in_order_of, name_classes
from calmix._io.predictions.columns import PredictionColumns
from calmix._io.predictions.conventions import LABEL_PREFIX
from calmix._io.predictions.evidence import looks_like_risk
from calmix._io.predictions.follow_up import with_follow_up
from calmix._io.predictions.intervals import check_intervals, with_implied_normal, with_intervals
from calmix._io.predictions.labels import as_categorical, as_class_labels, as_grades, shared_classes
from calmix._io.predictions.logprobs import (
    check_not_logprobs,
    class_probabilities,
    event_probabilities,
)
from calmix._io.predictions.roles import ANSWERS, FORMS, GAUSSIANS, TOP_LABELS, Expected, Form
from calmix._io.tables.memory import category_columns
from calmix._utils.arrays import (
    Array,
    ArrayLike,
    as_array,
    as_clusters,
    as_floats,
    as_frame,
    as_labels,
    as_std,
    as_vector,
    as_weights,
    check_rows,
)
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote_all
from calmix._utils.mistaken_logits import check_not_probabilities
from calmix._utils.scores import (
    as_logits,
    as_multilabel_scores,
    as_multilabel_targets,
    check_range,
    class_of_column,
)
from calmix._utils.text import (
    Categorical,
    column_order,
    find_positive,
    is_non_numeric,
    natural_sort_key,
    numbered_classes,
    to_text,
)

# The most labels that a row may have. docs/files.md states this limit.
MAX_LABELS = 2000
_NOT_WITH_MULTILABEL = ("positive", "level", *TOP_LABELS, "correct", *GAUSSIANS, "low", "high")


def build_predictions(columns: PredictionColumns, expected: Expected) -> Predictions:
    """Return checked predictions, with their labels, weights, groups and features.

    Args:
        columns: The unchecked values of each role.
        expected: The form and the classes, if a saved calibrator or earlier rows have fixed them.
    """
    build = _multilabel if columns.multilabel else _single_label
    predictions = build(columns, expected)
    n_rows = len(predictions)
    predictions = replace(
        predictions,
        weight=as_weights(columns.weight, n_rows),
        cluster=as_clusters(columns.cluster, n_rows),
        group=_groups(columns.groups, n_rows),
        features=_features(columns.features, n_rows),
    )
    predictions = _with_positive(predictions, columns.positive)
    return with_follow_up(predictions, columns.follow_up, columns.horizon, columns.positive)


def form_of(values: Mapping[str, object]) -> Form:
    """Return the form of the predictions. Exactly one form's roles must have a value."""
    present = {role for form in FORMS for role in form if values[role] is not None}
    # Beside `correct`, the answers themselves may be given, and are not needed.
    needed = present - {"prediction"} if "correct" in present else present
    for form in FORMS:
        if set(form) == needed:
            return form
    raise CalmixError(
        "Give probs, or logits, or logprobs, or prediction with confidence, or correct with "
        "confidence, or mean with std; "
        f"got {quote_all(sorted(present, reverse=True)) or 'none of them'}."
    )


def check_multilabel_options(values: Mapping[str, object]) -> None:
    """Raise an error if an option is set that has no meaning with several labels in a row."""
    for name in _NOT_WITH_MULTILABEL:
        if values.get(name) is not None:
            raise CalmixError(
                f"{option(name)} does not go with {option('multilabel', True)}. Leave it out."
            )


def _single_label(columns: PredictionColumns, expected: Expected) -> Predictions:
    """Build the predictions of one class or one number for each row."""
    columns = check_intervals(columns)
    is_implied = columns.low is not None and columns.std is None
    if is_implied:
        columns = with_implied_normal(columns)

    predictions: Predictions
    form = ANSWERS if expected.form is Answers else form_of(vars(columns))
    if form == ANSWERS:
        predictions = _answers(columns)
    elif form == TOP_LABELS:
        predictions = _top_labels(columns, expected)
    elif form == GAUSSIANS:
        predictions = _gaussians(columns)
    else:
        predictions = _probabilities(columns, expected)
    return with_intervals(predictions, columns, is_implied)


def _probabilities(columns: PredictionColumns, expected: Expected) -> Probabilities:
    """Decide each score column's class, and convert the labels to positions among the classes."""
    scores = columns.scores
    assert scores is not None
    _check_kind(scores, expected)
    listed = _listed_classes(columns)
    if listed and not len(set(listed)) == len(listed) == scores.class_count:
        raise CalmixError(
            f"classes must give {scores.class_count} different names, one for each column, "
            f"not {quote_all(listed)}."
        )

    truth = columns.label
    if truth is not None and not isinstance(truth, Categorical):
        truth = as_array(truth, "y")
        scores = replace(scores, labels_are_text=isinstance(truth.flat[0], str | bytes))
        truth = _interpret_numeric_labels(truth, scores, listed)
    labels = None if truth is None else as_class_labels(truth, "y", len(scores.values))

    if listed:
        classes = listed
        scores = in_order_of(listed, scores)
    elif expected.classes and _is_remembered_column(scores, expected):
        classes = list(expected.classes)
    else:
        classes = name_classes(scores, labels, expected.classes, columns.positive)

    if scores.role == "logits":
        predictions = Probabilities.from_scores(as_logits(scores.values), "logits", classes)
    elif scores.role == "logprobs":
        predictions = Probabilities.from_scores(
            class_probabilities(scores.values), "probs", classes
        )
    else:
        predictions = Probabilities.from_scores(scores.values, "probs", classes)
    predictions = _with_sources(predictions, scores, classes_are_listed=bool(listed))
    return replace(predictions, y=labels.class_ids(classes) if labels else None)


def _check_kind(scores: Scores, expected: Expected) -> None:
    """Raise an error if the values contradict the kind of scores that they were given as."""
    if scores.role == "probs":
        check_not_logprobs(scores.values, scores.columns if scores.is_from_source else ())
    elif scores.role == "logits":
        check_not_probabilities(scores.values, _remedy_for_probabilities(scores, expected))


def _remedy_for_probabilities(scores: Scores, expected: Expected) -> str:
    if expected.classes and not scores.columns:
        return "Pass logits, as before, or give probabilities in columns named p_<class>."
    return f"Pass probabilities with {option('probs')}, in place of {option('logits')}."


def _listed_classes(columns: PredictionColumns) -> list[str]:
    if columns.classes is None:
        return []
    return [to_text(name) for name in as_array(columns.classes, "classes").tolist()]


def _interpret_numeric_labels(
    truth: Array, scores: Scores, listed: list[str]
) -> Categorical | Array:
    """Take numbers for positions among listed class names, and bools for 0 and 1."""
    if not listed:
        return truth.astype(int) if truth.dtype == bool else truth
    if truth.dtype.kind in "biuf" and all(map(is_non_numeric, listed)) and "True" not in listed:
        return Categorical(as_labels(truth, len(scores.values), scores.class_count), listed)
    return truth


def _is_remembered_column(scores: Scores, expected: Expected) -> bool:
    """Return whether a lone column stands for the one that a saved calibrator was fitted on."""
    fitted_on = expected.columns.get(scores.role)
    if fitted_on is None or "," in fitted_on:
        return False
    is_binary = len(expected.classes or ()) == 2
    return is_binary and scores.is_lone and set(scores.columns) <= {fitted_on}


def _with_sources(
    predictions: Probabilities, scores: Scores, classes_are_listed: bool
) -> Probabilities:
    """Record each class's column in `sources`. A lone column's class becomes the positive one."""
    if not scores.is_lone:
        if not scores.columns:
            return predictions
        top_class = _top_class_by_name(predictions)
        return replace(predictions, sources=list(scores.columns), prediction=top_class)

    column = scores.columns[0] if scores.columns else ""
    classes = predictions.classes
    is_named = classes_are_listed and column
    if is_named and name_classes(scores, truth=None, known=classes, positive=None) != classes:
        # The column's name says that it scores the first of the caller's classes, not the second.
        predictions = replace(predictions, classes=classes[::-1]).aligned(classes)
        return replace(predictions, positive=0, sources=[column, ""])
    return replace(predictions, positive=1, sources=["", column])


def _top_class_by_name(predictions: Probabilities) -> Array:
    """Return each row's top class, with ties broken by name and not by the columns' order."""
    classes = predictions.classes
    order = sorted(range(len(classes)), key=lambda index: natural_sort_key(classes[index]))
    if order == sorted(order):
        return predictions.prediction
    return np.array(order)[predictions.probs[:, order].argmax(axis=1)]


def _top_labels(columns: PredictionColumns, expected: Expected) -> TopLabels:
    """Build the predicted classes with their confidence, unless that is really a risk."""
    confidence = _confidence(columns.confidence)
    predicted = as_class_labels(columns.prediction, "prediction", len(confidence))
    y = None
    classes = predicted.levels
    if columns.label is not None:
        y, classes = shared_classes(as_class_labels(columns.label, "y", len(confidence)), predicted)
    if looks_like_risk(confidence, predicted, expected.classes or classes):
        raise CalmixError(
            "confidence looks like the risk of one class, and not the confidence in the predicted "
            "class: the rows that prediction gives to one class are those in which it is low. "
            "Pass it as probs, with no prediction."
        )
    return TopLabels(y=y, classes=classes, prediction=predicted.codes, confidence=confidence)


def _answers(columns: PredictionColumns) -> Answers:
    confidence = _confidence(columns.confidence)
    if columns.correct is None:
        return Answers.of(None, confidence)
    grades = as_categorical(columns.correct, "correct", len(confidence))
    return Answers.of(as_grades(grades), confidence)


def _confidence(values: ArrayLike) -> Array:
    confidence = as_floats(values, "confidence")
    check_rows(confidence, "confidence")
    check_range(confidence, "The confidence")
    return np.minimum(confidence, 1)


def _gaussians(columns: PredictionColumns) -> Gaussians:
    mean = as_vector(columns.mean, "mean")
    y = columns.label
    if np.ma.isMaskedArray(y):
        y = y.filled(np.nan)
    elif y is not None:
        y = as_vector(y, "y", len(mean))
    return Gaussians(y=y, mean=mean, std=as_std(columns.std, len(mean)))


def _multilabel(columns: PredictionColumns, expected: Expected) -> MultiLabel:
    """Build a risk for each of several labels. Two data frames' columns are matched by name."""
    from scipy.special import expit  # slow to import

    check_multilabel_options(vars(columns))
    form_of(vars(columns))  # This raises an error unless there is one kind of scores.
    scores = columns.scores
    assert scores is not None
    if scores.role == "logprobs":
        values = as_multilabel_scores(event_probabilities(scores.values), "probs")
    else:
        _check_kind(replace(scores, values=scores.values.reshape(-1)), expected)
        values = as_multilabel_scores(scores.values, scores.role)
    count = values.shape[1]
    if count > MAX_LABELS:
        raise CalmixError(
            f"There are {count:,} labels, and the limit is {MAX_LABELS:,}. Split the labels up."
        )

    listed = _listed_classes(columns)
    truth_columns = getattr(as_frame(columns.label), "columns", ())
    truth_names = [re.sub(f"(?i)^{LABEL_PREFIX}", "", str(column)) for column in truth_columns]
    names = [class_of_column(column) for column in scores.columns]
    if names in ([], numbered_classes(count)):
        names = listed or truth_names or numbered_classes(count)
    if not len(set(names)) == len(names) == count:
        raise CalmixError(
            f"The {count} labels need {count} different names, not {quote_all(names)}."
        )

    y = None
    if columns.label is not None:
        y = as_multilabel_targets(columns.label, values.shape)
        y = y[:, column_order(names, truth_names or names, "labels")]
    if scores.role == "logits":
        probs = expit(values.astype(float))
        predictions = MultiLabel(y=y, classes=names, probs=probs, logits=values)
    else:
        predictions = MultiLabel(y=y, classes=names, probs=values)
    return predictions.aligned(listed or names)


def _with_positive(predictions: Predictions, positive: object) -> Predictions:
    """Set the positive class: the user's, or else a lone column's, or else the rarer of two."""
    if not isinstance(predictions, Probabilities):
        if positive is not None:
            raise CalmixError(
                f"{option('positive')} needs a probability for each class, "
                "and these rows have none."
            )
        return predictions
    if positive is not None:
        return replace(predictions, positive=find_positive(positive, predictions.classes))
    if predictions.positive is None:
        return replace(predictions, positive=rarer_class(predictions, predictions.classes))
    return predictions


def _groups(groups: ArrayLike, n_rows: int) -> Groups | None:
    """Convert a mapping, a data frame or a single column to groups."""
    if groups is None:
        return None
    frame = as_frame(groups)
    if frame is not None:
        groups = frame.to_dict()
    elif not isinstance(groups, Mapping):
        groups = {getattr(groups, "name", None) or "group": groups}
    columns = {str(name): _group_column(str(name), groups[name], n_rows) for name in groups}
    return Groups(columns) if columns else None


def _group_column(name: str, values: ArrayLike, n_rows: int) -> Categorical:
    """Make a group of each distinct value, or of each quintile of a quantity."""
    distinct = as_categorical(values, "groups", n_rows)
    if isinstance(values, Categorical) or category_columns({name: values}):
        return distinct
    if as_array(values, "groups").dtype.kind not in "iuf":
        return distinct
    numbers = as_floats(values, "groups").astype(float)
    return band_group(name, numbers, remedy="give them as text") or distinct


def _features(features: ArrayLike, n_rows: int) -> Covariates | None:
    if features is None or isinstance(features, Covariates):
        return features
    # This imports pyarrow, which is slow.
    from calmix._io.tables.covariates import feature_table, read_covariates

    table = feature_table(features, n_rows)
    return read_covariates(table, table.columns, category_columns(features))
