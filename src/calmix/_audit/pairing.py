"""The checks that a baseline model can be compared with the audited model, row by row.

An audit may be given a second model's predictions, such as those of the model now in use. They must
be of the same form and for the same rows. The rows are in the same order by now, and their labels
must confirm that. Two mistakes that would flatter the audited model raise an error too: a baseline
that is the model itself, and one that was read for the wrong class.

Labels are in the field `y`, where -1 is an unknown class. Either model may lack some labels.

`Answers` are the exception. They are graded answers, such as a language model's to a test: each row
has a confidence, and `y` says whether that model's own answer was right. So each model keeps its
own `y`, and the only check of the order is that both have a grade in the same rows. A baseline with
no grades is taken to have given the model's answers, with other confidences.
"""

from dataclasses import replace

import numpy as np

from calmix._data.predictions import (
    Answers,
    Gaussians,
    MultiLabel,
    Predictions,
    Probabilities,
    TopLabels,
)
from calmix._io.predictions.baseline import about_baseline
from calmix._io.predictions.evidence import are_higher_in
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote
from calmix._utils.text import binary_class_pair, match_texts

# Numbers count as equal within this relative distance, which allows for saving them as float32.
_ROUNDING = 1e-6


def pair_baseline(baseline: Predictions, model: Predictions) -> Predictions:
    """Check that a baseline is another model for the same rows, and copy the labels to it."""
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
    if baseline.y is not None and model.y is not None:
        _check_labels_agree(baseline, model)

    # The baseline takes the model's labels, weights, groups and other per-row data.
    per_row_data = model.metadata()
    has_own_grades = isinstance(baseline, Answers) and baseline.y is not None
    per_row_data["y"] = baseline.y if has_own_grades else model.y
    baseline = replace(baseline, **per_row_data)
    if model.is_labelled().any():  # Otherwise the audit raises its own error.
        _check_is_another_model(baseline, model)
        _check_is_not_reversed(baseline, model)
    return baseline


def _check_labels_agree(baseline: Predictions, model: Predictions) -> None:
    """Raise an error that names the first row whose labels contradict each other."""
    differs = ~_labels_agree(baseline, model)
    if not differs.any():
        return
    row = int(differs.argmax())
    # `line` holds each row's line number, if the rows were read from a file.
    place = f"row {row}" if model.line is None else f"line {model.line[row]} of the model's file"
    if baseline.row is not None:  # The rows were paired by id.
        remedy = "Check that an id means the same in both files, and correct the labels."
    elif model.line is not None:
        remedy = f"Give the same rows in the same order, or pair them with {option('id', 'COL')}."
    else:
        remedy = "Give the same rows in the same order."
    raise CalmixError(
        f"The baseline's label differs from the model's in {plural(int(differs.sum()), 'row')}, "
        f"first in {place}. {remedy}"
    )


def _labels_agree(baseline: Predictions, model: Predictions) -> Array:
    """Return, for each row, whether both models' labels could be those of the same example."""
    if isinstance(baseline, Answers):
        return baseline.is_labelled() == model.is_labelled()
    if isinstance(baseline, MultiLabel):
        return ((baseline.y == model.y) | (baseline.y < 0) | (model.y < 0)).all(axis=1)

    is_unknown = ~baseline.is_labelled() | ~model.is_labelled()
    # This compares class ids exactly, and lets a regression's targets differ by their rounding.
    is_same = np.isclose(baseline.y, model.y, rtol=_ROUNDING, atol=0)
    if model.follow_up is None:
        return is_same | is_unknown
    # A survival model predicts an event within a horizon, such as 5 years. Only the model's rows
    # come with times. So a later event has the label 0 there, but may be 1 in the baseline.
    is_event_after_horizon = model.follow_up.late
    return is_same | is_unknown | is_event_after_horizon


def _check_is_another_model(baseline: Predictions, model: Predictions) -> None:
    """Raise an error if both have the same predictions, since no comparison could then fail."""
    is_labelled = model.is_labelled()
    for baseline_values, model_values in zip(_outputs(baseline), _outputs(model), strict=True):
        is_close = np.isclose(baseline_values, model_values, rtol=_ROUNDING, atol=0)
        if is_close.ndim > 1 and isinstance(model, Probabilities):
            # The probabilities sum to 1. One that was computed from the others has lost digits.
            is_close = is_close.sum(axis=1) >= len(model.classes) - 1
        if not is_close[is_labelled].all():
            return
    remedy = "Give the other model's predictions"
    if isinstance(model, Probabilities | MultiLabel) and model.line is not None:
        remedy += f", and name its columns with {option('baseline_probs')} if its file has both"
    raise CalmixError(
        "The baseline has the same predictions as the model in every row, so there is nothing to "
        f"compare. {remedy}. If the model has not changed, leave the baseline out."
    )


def _outputs(predictions: Predictions) -> list[Array]:
    """Return the arrays that hold what a model said."""
    if isinstance(predictions, Gaussians):
        return [predictions.mean, predictions.std]
    if isinstance(predictions, MultiLabel):
        return [predictions.probs]
    if isinstance(predictions, Probabilities):  # The confidence is much the quicker to compare.
        return [predictions.confidence, predictions.probs]
    assert isinstance(predictions, TopLabels)
    return [predictions.confidence, predictions.prediction, predictions.y]


def _check_is_not_reversed(baseline: Predictions, model: Predictions) -> None:
    """Raise an error if the baseline's scores for two classes seem to be swapped."""
    if not isinstance(baseline, Probabilities) or len(baseline.classes) != 2:
        return
    assert isinstance(model, Probabilities)
    is_labelled = model.is_labelled()
    is_first_class = model.y[is_labelled] == 0
    baseline_scores = baseline.probs[is_labelled, 1]
    model_scores = model.probs[is_labelled, 1]
    # This quick look at the covariances nearly always saves the test.
    centred_labels = is_first_class - is_first_class.mean()
    only_baseline_is_reversed = baseline_scores @ centred_labels > 0 > model_scores @ centred_labels
    if only_baseline_is_reversed and are_higher_in(baseline_scores, is_first_class):
        first, second = model.classes
        raise CalmixError(
            f"As the baseline was read, its probability of {quote(second)} is higher in the rows "
            f"of {quote(first)}. Its scores are probably for the other class. Name each of its "
            "columns for the class that it scores, as in p_<class>."
        )


def _align_classes(baseline: Predictions, model: Predictions) -> Predictions:
    """Renumber the baseline's classes, so that an index means the same class as in `model`.

    Both are of the same type. `Probabilities` has a score for every class, and `TopLabels` only the
    predicted class. `Probabilities` and `Answers` are subclasses of `TopLabels`.
    """
    if isinstance(baseline, Probabilities) and isinstance(model, Probabilities):
        aligned = _respelled(baseline, model.classes).aligned(model.classes)
        # The comparison uses only the baseline's probabilities.
        return replace(aligned, positive=model.positive, logits=None)
    if isinstance(baseline, Answers):
        return baseline  # Its classes are always "wrong" and "right".
    if isinstance(baseline, TopLabels) and isinstance(model, TopLabels):
        return _align_predicted_classes(baseline, model)
    if isinstance(model, MultiLabel):
        return baseline.aligned(model.classes)
    return baseline  # A regression has no classes.


def _respelled(baseline: Probabilities, model_classes: list[str]) -> Probabilities:
    """Give classes such as False and True the model's spelling, such as 0 and 1."""
    own_pair = binary_class_pair(baseline.classes)
    model_pair = binary_class_pair(model_classes)
    if own_pair is None or model_pair is None:
        return baseline
    spellings = dict(zip(own_pair, model_pair, strict=True))
    return replace(baseline, classes=[spellings[name] for name in baseline.classes])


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
