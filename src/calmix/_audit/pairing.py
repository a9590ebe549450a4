"""Matching a baseline model's predictions to those of the audited model, row by row.

An audit may be given a second model's predictions, such as those of the model now in use. The two
are compared on paired rows, so they must be of the same form and for the same rows, in the same
order. Rows have no ids, so their order is checked by comparing their labels.

Labels are in the field `y`, where -1 is an unknown class. Either model may lack some labels.

`Answers` are the exception. They are graded answers, such as a language model's to a test: each row
has a confidence, and `y` says whether that model's own answer was right. So each model keeps its
own `y`, and the only check of the order is that both have a grade in the same rows. A baseline with
no grades is taken to have given the model's answers, with other confidences.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from calmix._data.predictions import Answers, Predictions, Probabilities, TopLabels
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.text import match_texts


def pair_baseline(baseline: Predictions, model: Predictions) -> Predictions:
    """Check that a baseline is for the same rows, and copy the model's labels to it."""
    # `form` identifies the kind of predictions, and `title` describes it, as "a mean and a std".
    if baseline.form != model.form:
        raise CalmixError(
            f"The baseline has {baseline.title}, and the model {model.title}. Give both alike."
        )
    if len(baseline) != len(model):
        raise CalmixError(
            f"The baseline has {len(baseline):,} rows, and the model {len(model):,}. "
            "Give the same rows, in order."
        )
    with about_baseline():
        baseline = _align_classes(baseline, model)
    if baseline.y is not None:
        _check_labels_agree(baseline, model)

    # The baseline takes the model's labels, weights, groups and other per-row data.
    per_row_data = model.metadata()
    has_own_grades = isinstance(baseline, Answers) and baseline.y is not None
    per_row_data["y"] = baseline.y if has_own_grades else model.y
    return replace(baseline, **per_row_data)


def _check_labels_agree(baseline: Predictions, model: Predictions) -> None:
    """Raise an error that names the first row whose labels contradict each other."""
    agrees = _labels_agree(baseline, model)
    if not agrees.all():
        row = int(agrees.argmin())
        # `line` holds each row's line number, if the rows were read from a file.
        place = f"row {row}" if model.line is None else f"line {model.line[row]}"
        raise CalmixError(
            f"The baseline's label differs from the model's in {place}. "
            "Give the same rows in the same order."
        )


def _labels_agree(baseline: Predictions, model: Predictions) -> Array:
    """Return, for each row, whether both models' labels could be those of the same example."""
    if isinstance(baseline, Answers):
        return baseline.is_labelled() == model.is_labelled()

    is_unknown = ~baseline.is_labelled() | ~model.is_labelled()
    # This compares class ids exactly, and lets a regression's targets differ by their rounding.
    is_same = np.isclose(baseline.y, model.y, rtol=1e-6, atol=0)
    if model.follow_up is None:
        return is_same | is_unknown
    # A survival model predicts an event within a horizon, such as 5 years. Only the model's rows
    # come with times. So a later event has the label 0 there, but may be 1 in the baseline.
    is_event_after_horizon = model.follow_up.late
    return is_same | is_unknown | is_event_after_horizon


def _align_classes(baseline: Predictions, model: Predictions) -> Predictions:
    """Renumber the baseline's classes, so that an index means the same class as in `model`.

    Both are of the same type. `Probabilities` has a score for every class, and `TopLabels` only the
    predicted class. `Probabilities` and `Answers` are subclasses of `TopLabels`.
    """
    if isinstance(baseline, Probabilities) and isinstance(model, Probabilities):
        aligned = baseline.aligned(model.classes)
        # The comparison uses only the baseline's probabilities.
        return replace(aligned, positive=model.positive, logits=None)
    if isinstance(baseline, Answers):
        return baseline  # Its classes are always "wrong" and "right".
    if isinstance(baseline, TopLabels) and isinstance(model, TopLabels):
        return _align_predicted_classes(baseline, model)
    return baseline  # The other types, such as a regression, need no renumbering.


def _align_predicted_classes(baseline: TopLabels, model: TopLabels) -> TopLabels:
    """Renumber the baseline's labels and predicted classes.

    The classes that the model does not know become one extra class, which is never the label. For
    example, if the model has [cat, dog] and the baseline [dog, fox, cat], `new_index` is [1, 2, 0].
    """
    new_index = np.array(match_texts(baseline.classes, model.classes))  # -1 without a match
    new_index[new_index < 0] = len(model.classes)
    labels = None if baseline.y is None else np.where(baseline.y < 0, -1, new_index[baseline.y])
    classes = [*model.classes, ""]  # the extra class has no name
    return replace(baseline, y=labels, prediction=new_index[baseline.prediction], classes=classes)


@contextmanager
def about_baseline() -> Iterator[None]:
    """Make the errors that a block raises say that they concern the baseline."""
    try:
        yield
    except CalmixError as error:
        raise CalmixError(f"In the baseline: {error}") from None
