"""Which class each column of scores is for, from the columns' names and the labels."""

from typing import NamedTuple

import numpy as np

from calmix._core.arrays import Array, ArrayLike, as_scores, column_classes
from calmix._core.errors import CalmixError, option, quote, quote_all, warn
from calmix._core.text import Categorical, find_positive, is_word, match, no_and_yes, numbered


class Scores(NamedTuple):
    values: ArrayLike  # (n, K), or (n,) for one class of two
    names: list[str]  # of the columns, less any p_ or logit_; empty if they have none
    are_classes: bool = False  # whether the names hold whatever the labels are, as a file's p_<class> do

    @classmethod
    def of(cls, values: ArrayLike, inputs: str) -> "Scores":
        """A data frame whose columns are only numbered names no class."""
        if isinstance(values, Scores):
            return values
        names = column_classes(values)
        return cls(as_scores(values, inputs), [] if set(names) == set(numbered(len(names))) else names)


def name_classes(scores: Scores, labels: list[str], known: list[str] | None, positive: object) -> list[str]:
    """`labels` are those that occur, and `known` a saved calibrator's classes. A lone column scores the second."""
    names = scores.names
    if len(set(names)) < len(names):
        raise CalmixError(f"The columns {quote_all(names)} name a class twice. Give one column for each class.")
    if scores.values.ndim == 1:
        return _known_pair(names, known) if known and names else _two_classes(names, labels, positive)
    if not names:
        return _unnamed(scores.values.shape[1], labels, known)
    if scores.are_classes or max(match(labels or known or [], names), default=0) >= 0:
        return names
    return _by_position(names, known or labels)


def _known_pair(names: list[str], known: list[str]) -> list[str]:
    if len(known) != 2:
        raise CalmixError(f"There is one column of scores, but the run has {len(known)} classes. Give one for each.")
    return known[::-1] if match(names, known) == [0] else known


def _two_classes(names: list[str], labels: list[str], positive: object) -> list[str]:
    if (at := max(match(names, labels), default=-1)) >= 0 and len(labels) <= 2:
        return [*([label for label in labels if label != labels[at]] or [f"not {names[0]}"]), labels[at]]
    if positive is not None and not labels:
        return [f"not {positive}", str(positive)]
    if pair := no_and_yes(labels):
        return pair
    if len(labels) > 2:
        raise CalmixError(
            f"One column of scores is for two classes, and there are {len(labels):,} labels: {quote_all(labels)}. "
            "Correct the labels, or give a column for each class."
        )
    if positive is not None and len(labels) == 2:
        return labels if find_positive(positive, labels) else labels[::-1]
    raise CalmixError(
        f"Cannot tell which class the one column of scores is for; the labels are {quote_all(labels)}. "
        f"Name it p_<class> or logit_<class>, or pass {option('positive')}."
    )


def _unnamed(count: int, labels: list[str], known: list[str] | None) -> list[str]:
    """The labels are ids, or else they sort in the columns' order."""
    for classes in (numbered(count), known or []):
        if len(classes) == count and min(match(labels, classes), default=0) >= 0:
            return classes
    if len(labels) == count and any(map(is_word, labels)):
        return sorted(labels)
    # Other numbers than these are more often a marker such as -100 than a class.
    return labels if len(labels) == count and labels in (numbered(count + 1)[1:], ["-1", "1"]) else numbered(count)


def _by_position(names: list[str], labels: list[str]) -> list[str]:
    """Columns whose names are not labels: each ends in its label, or the labels count or sort in their order."""
    endings = [max((x for x in labels if name.endswith(x)), key=len, default=None) for name in names]
    if None not in endings and len(set(endings)) == len(names):
        return [str(ending) for ending in endings]
    if min(match(labels, ids := numbered(len(names)))) >= 0:
        return ids
    ordered = sorted(labels) if any(map(is_word, labels)) else labels
    if len(labels) != len(names) or any(end not in (None, own) for end, own in zip(endings, ordered, strict=True)):
        raise CalmixError(
            f"Cannot pair the columns {quote_all(names)} with the labels {quote_all(labels)}. Name each column "
            f"p_<class> or logit_<class>, or number the labels from 0 to {len(names) - 1} in the columns' order."
        )
    warn(
        "The columns are not named for the labels, so they are taken in the labels' sorted order, as scikit-learn "
        f"writes them: {quote(names[0])} is {quote(ordered[0])}, and so on. To say otherwise, name each p_<class>."
    )
    return ordered


def shared_classes(truth: Categorical, predicted: Categorical) -> tuple[Array, list[str]]:
    """The labels' ids, on one list of classes that starts with the predicted ones."""
    classes, positions = list(predicted.levels), match(truth.levels, predicted.levels)
    if max(positions, default=0) < 0:
        raise CalmixError(
            f"No label ({quote_all(truth.levels, 3)}) is ever predicted ({quote_all(classes, 3)}). "
            "Name the classes alike in both."
        )
    labels = set(truth.levels)
    for index, level in enumerate(truth.levels):
        nearest = classes[positions[index]] if positions[index] >= 0 else None
        if nearest is None or (nearest != level and nearest in labels):  # 'hid' and 'hId' stay apart
            positions[index] = len(classes)
            classes.append(level)
    return np.array([*positions, -1])[truth.codes], classes
