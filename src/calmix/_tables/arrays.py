"""Predictions from arrays: the arguments of `calmix.audit`, or the contents of an .npz file."""

from dataclasses import replace
from typing import Any

import numpy as np

from calmix._arrays import (
    Array,
    ArrayLike,
    RowError,
    as_array,
    as_clusters,
    as_floats,
    as_labels,
    as_logits,
    as_std,
    as_vector,
    as_weights,
    check_range,
    check_rows,
)
from calmix._errors import CalmixError, quote, quote_all
from calmix._predictions import Gaussians, Predictions, Probabilities, TopLabels
from calmix._tables.text import match, natural_order, to_text

_FORMS = ({"probs"}, {"logits"}, {"prediction", "confidence"}, {"mean", "std"})


def from_arrays(
    y: ArrayLike | None,
    groups: ArrayLike = None,
    classes: ArrayLike = None,
    sample_weight: ArrayLike = None,
    clusters: ArrayLike = None,
    **arrays: Any,
) -> Predictions:
    given = {name: array for name, array in arrays.items() if array is not None}
    if set(given) not in _FORMS:
        raise CalmixError(
            "Give probs, or logits, or prediction with confidence, or mean with std; "
            f"got {quote_all(given) or 'none of them'}."
        )
    predictions: Predictions
    if "mean" in given:
        mean = as_vector(given["mean"], "mean")
        label = None if y is None else as_vector(y, "y", len(mean))
        predictions = Gaussians(y=label, mean=mean, std=as_std(given["std"], len(mean)))
    elif "prediction" in given:
        predictions = _top_labels(y, given["prediction"], given["confidence"])
    else:
        [(inputs, values)] = given.items()
        predictions = _scores(y, values, inputs, classes)
    rows = len(predictions)
    predictions = replace(predictions, weight=as_weights(sample_weight, rows), cluster=as_clusters(clusters, rows))
    if groups is None:
        return predictions
    codes, levels = _categorical(groups, "groups", rows)
    return replace(predictions, group=np.array(levels, dtype=object)[codes])


def _categorical(values: ArrayLike, name: str, rows: int) -> tuple[Array, list[str]]:
    array = as_array(values, name)
    check_rows(array, name, rows)
    if array.dtype.kind in "OS":
        array = np.array([value.decode() if isinstance(value, bytes) else to_text(value) for value in array.tolist()])
    distinct, codes = np.unique(array, return_inverse=True)
    spelled = [to_text(value) for value in distinct.tolist()]
    return codes, ["" if text in ("nan", "<NA>") else text for text in spelled]


def _scores(y: ArrayLike | None, values: ArrayLike, inputs: str, classes: ArrayLike) -> Probabilities:
    scores = Probabilities.from_scores(as_logits(values) if inputs == "logits" else values, inputs)
    rows, count = scores.probs.shape
    names = [to_text(name) for name in (range(count) if classes is None else as_array(classes, "classes").tolist())]
    if len(set(names)) != count or len(names) != count:
        raise CalmixError(f"classes must give {count} different names, one for each column, not {quote_all(names)}.")
    if y is None:
        return replace(scores, classes=names)
    named_by_text = classes is not None and all(natural_order(name)[0] for name in names)
    if as_array(y, "y").dtype.kind in "biuf" and (classes is None or (named_by_text and "True" not in names)):
        label = as_labels(y, rows, count)
    else:
        codes, levels = _categorical(y, "y", rows)
        label = np.array(match(levels, names))[codes]
        if label.min() < 0:
            row = int(label.argmin())
            remedy = f"The classes are {quote_all(names)}; pass classes= to name the columns, in order."
            raise RowError(f"The label is {quote(levels[codes[row]])}", row, remedy)
    return replace(scores, y=label, classes=names)


def _top_labels(y: ArrayLike | None, prediction: ArrayLike, confidence: ArrayLike) -> TopLabels:
    probability = as_floats(confidence, "confidence")
    check_rows(probability, "confidence")
    check_range(probability, "The confidence")
    rows = len(probability)
    predicted = _categorical(prediction, "prediction", rows)
    truth = None if y is None else _categorical(y, "y", rows)
    for name, (codes, levels) in {"The prediction": predicted, "The label": truth or predicted}.items():
        if "" in levels:
            raise RowError(f"{name} is missing", int((codes == levels.index("")).argmax()), "Drop the row.")
    return top_labels(truth, predicted, probability)


def top_labels(
    truth: tuple[Array, list[str]] | None, predicted: tuple[Array, list[str]], confidence: Array
) -> TopLabels:
    """Put two columns of coded text on one list of classes. A code of -1 is a missing label."""
    (codes, classes), confidence = predicted, np.minimum(confidence, 1)
    if truth is None:
        return TopLabels(classes=classes, prediction=codes, confidence=confidence)
    label_codes, levels = truth
    positions = match(levels, classes)
    if max(positions, default=0) < 0:
        raise CalmixError(
            f"No label ({quote_all(levels, 3)}) is ever predicted ({quote_all(classes, 3)}). "
            "Name the classes alike in both."
        )
    classes, labels = list(classes), set(levels)
    for index, level in enumerate(levels):
        nearest = classes[positions[index]] if positions[index] >= 0 else None
        if nearest is None or (nearest != level and nearest in labels):  # 'hid' and 'hId' stay apart
            positions[index] = len(classes)
            classes.append(level)
    label = np.array([*positions, -1])[label_codes]
    return TopLabels(y=label, classes=classes, prediction=codes, confidence=confidence)
