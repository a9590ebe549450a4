"""Build `Probabilities` from a classifier's scores, for a task with one label in each row.

*Scores* are probabilities, logits or log-probabilities. There is a column for each class, or a
*lone* column for one of two classes. The *listed* classes are those that the caller passed as
`classes`, or that an .npz file has in an array of that name. `build_predictions` calls this module.

A `Categorical` holds text labels as integer codes, with a list of the distinct texts. The result,
`Probabilities`, has a column for every class, and in `y` each row's class id, or -1 if unlabelled.
"""

from dataclasses import replace

import numpy as np

from calmix._data.predictions import Probabilities
from calmix._io.predictions.classes import in_order_of, name_classes
from calmix._io.predictions.columns import PredictionColumns
from calmix._io.predictions.labels import as_class_labels
from calmix._io.predictions.logprobs import class_probabilities
from calmix._io.predictions.roles import Expected
from calmix._io.predictions.score_kind import check_log_odds, check_score_kind
from calmix._io.predictions.scores import Scores
from calmix._utils.arrays import Array, as_array, as_labels
from calmix._utils.errors import CalmixError
from calmix._utils.messages import quote_all
from calmix._utils.scores import as_logits
from calmix._utils.text import Categorical, is_non_numeric, natural_sort_key


def build_probabilities(columns: PredictionColumns, expected: Expected) -> Probabilities:
    """Decide each score column's class, and convert the labels to positions among the classes.

    Args:
        columns: The unchecked scores and labels.
        expected: The classes and column names that a saved calibrator or earlier rows have fixed.
    """
    scores = columns.scores
    assert scores is not None
    check_score_kind(scores, expected)  # whether they are the kind that their role says
    listed = columns.listed_classes()
    has_name_per_class = len(listed) == scores.class_count and len(set(listed)) == len(listed)
    if listed and not has_name_per_class:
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

    # The listed classes come first, then a saved calibrator's, and then what the names suggest.
    if listed:
        classes = listed
        scores = in_order_of(listed, scores)
    elif expected.classes and _is_remembered_column(scores, expected):
        classes = list(expected.classes)
    else:
        classes = name_classes(scores, labels, expected.classes, columns.positive)

    predictions = _as_probabilities(scores, classes)
    if scores.is_lone:
        predictions = _with_lone_column(predictions, scores, classes_are_listed=bool(listed))
    elif scores.columns:
        top_class = _top_class_by_name(predictions)
        predictions = replace(predictions, sources=list(scores.columns), prediction=top_class)
    y = labels.class_ids(classes) if labels else None
    # Lone logits are checked against the labels, unless earlier rows, such as a saved calibrator's,
    # have already settled how they are read.
    are_new_lone_logits = scores.role == "logits" and scores.is_lone and not expected.classes
    if are_new_lone_logits and y is not None:
        is_labelled = y >= 0
        if columns.competing_rows:  # Their labels are hidden for now, but they had no event.
            is_labelled |= columns.competing_rows.mask
        check_log_odds(scores, is_event=y == predictions.positive, is_labelled=is_labelled)
    return replace(predictions, y=y)


def _as_probabilities(scores: Scores, classes: list[str]) -> Probabilities:
    """Convert any kind of scores. A lone column becomes the second of two columns."""
    if scores.role == "logits":
        return Probabilities.from_scores(as_logits(scores.values), "logits", classes)
    probs = class_probabilities(scores.values) if scores.role == "logprobs" else scores.values
    return Probabilities.from_scores(probs, "probs", classes)


def _interpret_numeric_labels(
    truth: Array, scores: Scores, listed: list[str]
) -> Categorical | Array:
    """Read numeric labels as positions if the listed classes are words: 1 is "b" of ["a", "b"].

    With no listed classes, False and True become 0 and 1. Other labels are returned unchanged.
    """
    if not listed:
        return truth.astype(int) if truth.dtype == bool else truth
    if "True" in listed:  # Boolean labels match the classes "False" and "True" by name.
        return truth
    labels_are_numbers = truth.dtype.kind in "biuf"  # booleans, integers or floats
    classes_are_words = all(map(is_non_numeric, listed))
    if labels_are_numbers and classes_are_words:
        positions = as_labels(truth, len(scores.values), scores.class_count)
        return Categorical(positions, listed)
    return truth


def _is_remembered_column(scores: Scores, expected: Expected) -> bool:
    """Return whether a lone column can be taken for the one that a saved calibrator was fitted on.

    It must have the same name, or no name at all.
    """
    fitted_on = expected.columns.get(scores.role)
    if fitted_on is None or "," in fitted_on:  # Commas join the names of several columns.
        return False
    is_binary = len(expected.classes or ()) == 2
    has_no_other_name = set(scores.columns) <= {fitted_on}
    return is_binary and scores.is_lone and has_no_other_name


def _with_lone_column(
    predictions: Probabilities, scores: Scores, classes_are_listed: bool
) -> Probabilities:
    """Make the class of a lone column the `positive` one, which counts as the event.

    `predictions` has the scores in its second column. That is wrong if the column is named for the
    first listed class. With the classes [cat, dog], a p_cat of 0.9 arrives as [0.1, 0.9], and is
    corrected to [0.9, 0.1].

    `sources` records the name of each class's column, with "" for the class that has none.
    """
    column = scores.columns[0] if scores.columns else ""
    classes = predictions.classes
    if classes_are_listed and column:
        # This gives [the other class, the column's class].
        order_by_name = name_classes(scores, truth=None, known=classes, positive=None)
        if order_by_name != classes:
            renamed = replace(predictions, classes=classes[::-1])  # [dog, cat]: [0.1, 0.9]
            reordered = renamed.aligned(classes)  # [cat, dog]: [0.9, 0.1]
            return replace(reordered, positive=0, sources=[column, ""])
    return replace(predictions, positive=1, sources=["", column])


def _top_class_by_name(predictions: Probabilities) -> Array:
    """Return each row's top class, with ties broken by name and not by the columns' order.

    With the classes [dog, cat], the probabilities [0.5, 0.5] give 1, the position of cat.
    """
    classes = predictions.classes
    order = sorted(range(len(classes)), key=lambda index: natural_sort_key(classes[index]))
    if order == sorted(order):  # The columns are sorted by name already.
        return predictions.prediction
    top_among_sorted = predictions.probs[:, order].argmax(axis=1)
    return np.array(order)[top_among_sorted]
