"""Predictions from arrays: the arguments of `calmix.audit`, or the contents of an .npz file."""

from collections.abc import Mapping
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
    column_classes,
    require,
)
from calmix._errors import CalmixError, check_fraction, option, quote, quote_all, warn
from calmix._predictions import Answers, Gaussians, Predictions, Probabilities, TopLabels, rarer_class
from calmix._rows import Groups
from calmix._tables.text import canonical, find_positive, match, natural_order, to_text
from calmix.metrics._estimates import two_sided

ANSWERS = ("correct", "confidence")
FORMS: tuple[tuple[str, ...], ...] = (("logits",), ("probs",), ("prediction", "confidence"), ("mean", "std"), ANSWERS)
_OUTCOMES: dict[str | float, int] = dict.fromkeys((0.0, "false", "no", "wrong", "incorrect"), 0)
_OUTCOMES |= dict.fromkeys((1.0, "true", "yes", "right", "correct"), 1)


def form_of(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    """The names of the arguments that hold the predictions."""
    given = {name for form in FORMS for name in form if arguments.get(name) is not None}
    for form in FORMS:
        if set(form) == given - ({"prediction"} if "correct" in given else set()):
            return form
    raise CalmixError(
        "Give probs, or logits, or prediction with confidence, or correct with confidence, or mean with std; "
        f"got {quote_all(sorted(given, reverse=True)) or 'none of them'}."
    )


def from_arrays(arguments: Mapping[str, Any]) -> Predictions:
    """`arguments` are named as those of `calmix.audit`."""
    ends, level = read_ends(*map(arguments.get, ("low", "high", "level"))), arguments.get("level")
    if implied := bool(ends and arguments.get("std") is None):
        arguments = {**arguments} | implied_normal(ends, level, arguments.get("mean"))
    form, y, positive = form_of(arguments), arguments.get("y"), arguments.get("positive")
    values = [arguments[name] for name in form]
    predictions: Predictions
    if form[0] == "mean":
        mean = as_vector(values[0], "mean")
        label = None if y is None else as_vector(y, "y", len(mean))
        predictions = Gaussians(y=label, mean=mean, std=as_std(values[1], len(mean)))
    elif form[0] == "prediction":
        predictions = _top_labels(y, values[0], as_confidence(values[1]))
    elif form == ANSWERS:
        confidence = as_confidence(values[1])
        predictions = Answers.of(outcomes(*_categorical(values[0], "correct", len(confidence)), "correct"), confidence)
    else:
        predictions = _scores(y, values[0], form[0], arguments.get("classes"), positive)
    predictions, rows = with_level(predictions, ends, level, implied), len(predictions)
    weight, cluster = as_weights(arguments.get("sample_weight"), rows), as_clusters(arguments.get("clusters"), rows)
    groups = as_groups(arguments.get("groups"), rows)
    return with_positive(replace(predictions, weight=weight, cluster=cluster, group=groups), positive)


def read_ends(low: ArrayLike | None, high: ArrayLike | None, level: float | None) -> tuple[Array, ...]:
    """The checked ends of the intervals, or nothing. An end may be infinite."""
    if level is not None:
        check_fraction(option("level"), level)
    if low is None and high is None:
        return ()
    if low is None or high is None or level is None:
        raise CalmixError(f"Intervals need low, high, and {option('level')}: the share that they should hold.")
    low, high = as_floats(low, "low"), as_floats(high, "high")
    check_rows(low, "low")
    check_rows(high, "high", len(low))
    require((low <= high) & (low < np.inf), low, "low", "It must be a number no greater than high.")
    return low, high


def implied_normal(ends: tuple[Array, ...], level: Any, mean: ArrayLike | None) -> dict[str, Array]:
    low, high = as_vector(ends[0], "low"), as_vector(ends[1], "high")
    warn(
        "The intervals come with no std, so the verdict is on their coverage alone. The other figures are those of a "
        f"normal distribution of the same width{', centred in each' * (mean is None)}."
    )
    std = (high / 2 - low / 2) / two_sided(level)
    return {"mean": low / 2 + high / 2 if mean is None else mean, "std": std.clip(1e-3 * std.mean() or 1)}


def with_level(rows: Predictions, ends: tuple[Array, ...], level: float | None, implied: bool) -> Predictions:
    """With the intervals to judge: those given, or else the normal's own."""
    if level is None:
        return rows
    if not isinstance(rows, Gaussians):
        raise CalmixError(
            f"{option('level')} is that of a regression's intervals, and these are classes. Leave it out."
        )
    low, high = ends or (rows.mean + side * two_sided(level) * rows.std for side in (-1, 1))
    check_rows(low, "low", len(rows))
    return replace(rows, low=low, high=high, level=float(level), implied=implied)


def with_positive(rows: Predictions, positive: object) -> Predictions:
    """The event is the class that is named; else the one that a lone column scores; else the rarer of two."""
    if not isinstance(rows, Probabilities):
        if positive is not None:
            raise CalmixError(f"{option('positive')} needs a probability for each class, and these rows have none.")
        return rows
    if positive is not None:
        return replace(rows, positive=find_positive(positive, rows.classes))
    return rows if rows.positive is not None else replace(rows, positive=rarer_class(rows, rows.classes))


def as_confidence(values: ArrayLike) -> Array:
    confidence = as_floats(values, "confidence")
    check_rows(confidence, "confidence")
    check_range(confidence, "The confidence")
    return confidence


def outcomes(codes: Array, levels: list[str], name: str) -> Array:
    """1 where an answer is right, 0 where it is wrong, and -1 where nobody said."""
    known = np.array([*(_OUTCOMES.get(canonical(level), -2) if level else -1 for level in levels), -1])[codes]
    if known.min() == -2:
        row = int(known.argmin())
        remedy = "Write true or false, 1 or 0, yes or no, or right or wrong."
        raise RowError(f"{name} is {quote(levels[codes[row]])}", row, remedy)
    return known


def as_groups(groups: Any, rows: int) -> Groups | None:
    if groups is None:
        return None
    if isinstance(groups, Mapping) or hasattr(groups, "columns"):
        names = groups if isinstance(groups, Mapping) else getattr(groups, "column_names", groups.columns)
        columns = {str(name): groups[name] for name in names}
    else:
        columns = {str(getattr(groups, "name", None) or "group"): groups}
    return Groups({name: _categorical(values, "groups", rows) for name, values in columns.items()}) if columns else None


def _categorical(values: ArrayLike, name: str, rows: int) -> tuple[Array, list[str]]:
    array = as_array(values, name)
    check_rows(array, name, rows)
    if array.dtype.kind in "OS":
        array = np.array([value.decode() if isinstance(value, bytes) else to_text(value) for value in array.tolist()])
    distinct, codes = np.unique(array, return_inverse=True)
    spelled = [to_text(value) for value in distinct.tolist()]
    return codes, ["" if text in ("nan", "<NA>") else text for text in spelled]


def _scores(y: ArrayLike | None, values: ArrayLike, inputs: str, classes: ArrayLike, positive: object) -> Probabilities:
    columns, lone = column_classes(values), as_array(values, inputs).ndim == 1
    names = None if classes is None else [to_text(name) for name in as_array(classes, "classes").tolist()]
    if names and not lone and sorted(order := match(names, columns)) == list(range(len(columns))):
        values = as_floats(values, inputs)[:, order]
    scores = Probabilities.from_scores(as_logits(values) if inputs == "logits" else values, inputs)
    scores = replace(scores, classes=names or scores.classes, positive=1 if lone else None)
    rows, count = scores.probs.shape
    if len(set(scores.classes)) != count or len(scores.classes) != count:
        raise CalmixError(
            f"classes must give {count} different names, one for each column, not {quote_all(scores.classes)}."
        )
    if y is None:
        return scores
    labels = as_array(y, "y")
    numeric = labels.dtype.kind in "biuf"
    if numeric and names and all(natural_order(name)[0] for name in names) and "True" not in names:
        return replace(scores, y=as_labels(labels, rows, count))
    if numeric and not names and not columns and labels.min() >= 0 and labels.max() < count:
        return replace(scores, y=as_labels(labels, rows, count))
    codes, levels = _categorical(labels.astype(int) if numeric and not names and labels.dtype == bool else y, "y", rows)
    if not names and (names := _infer_classes(levels, scores.classes, [] if lone else columns, lone, positive)):
        scores = replace(scores, classes=names)
    elif numeric and classes is None:
        return replace(scores, y=as_labels(labels, rows, count))
    label = np.array(match(levels, scores.classes))[codes]
    if label.min() < 0:
        row = int(label.argmin())
        remedy = f"The classes are {quote_all(scores.classes)}; pass classes= to name the columns, in order."
        raise RowError(f"The label is {quote(levels[codes[row]])}", row, remedy)
    return replace(scores, y=label)


def _infer_classes(levels: list[str], ids: list[str], columns: list[str], lone: bool, positive: object) -> list[str]:
    """The columns' classes, from their names or from the sorted labels. Empty if the labels are ids, or cannot say."""
    if len(set(columns)) == len(ids) and set(columns) != set(ids) and min(match(levels, columns)) >= 0:
        return columns
    if min(match(levels, ids)) >= 0 or len(levels) != len(ids) or "" in levels:
        return []
    if levels == ["-1", "1"]:
        return levels
    if lone and positive is not None:
        return levels if find_positive(positive, levels) else levels[::-1]
    if lone:
        raise CalmixError(
            f"Cannot tell whether the one column of scores is for {quote(levels[0])} or for {quote(levels[1])}. "
            f"Name its class with {option('positive')}."
        )
    named = [
        (position, at) for position, at in enumerate(match(columns, levels)) if at >= 0 and set(columns) != set(ids)
    ]
    if any(position != at for position, at in named):
        return []  # a column's name contradicts the sorted order
    # Other numbers than 1 to K are more often a marker such as -100 than a class.
    counted = levels == [str(number + 1) for number in range(len(ids))]
    return levels if counted or any(natural_order(level)[0] for level in levels) else []


def align(rows: Probabilities, classes: list[str]) -> Probabilities | None:
    """With the columns in the order of `classes`: by name, or as they are if they are only numbered."""
    order, positions = match(classes, rows.classes), list(range(len(classes)))
    by_name = len(rows.classes) == len(classes) and sorted(order) == positions
    if by_name and order != positions:
        rest = rows.metadata() | {"y": None if rows.y is None else np.append(np.argsort(order), -1)[rows.y]}
        return Probabilities.from_scores(rows.scores(rows.inputs)[:, order], rows.inputs, classes, **rest)
    return replace(rows, classes=classes) if by_name or rows.classes == list(map(str, positions)) else None


def _top_labels(y: ArrayLike | None, prediction: ArrayLike, probability: Array) -> TopLabels:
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
