"""Pair each column of scores with a class.

A name that gives a class always wins over the column's position. Columns that name no class go to
the labels in sorted order, as scikit-learn writes them. docs/files.md lists the rules.

*Scores* are probabilities, logits or log-probabilities. A *lone* column scores one of two classes.
`labels` are the distinct values among the observed labels (the *truth*), and `known` are classes
that were fixed beforehand, by a saved calibrator or by the caller. A *convention* is a tool's way
to name columns.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from calmix._io.predictions.conventions import CALMIX, class_in
from calmix._io.predictions.evidence import are_higher_in
from calmix._utils.arrays import Array
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import quote, quote_all
from calmix._utils.notes import warn
from calmix._utils.text import (
    Categorical,
    Matcher,
    binary_class_pair,
    find_positive,
    is_non_numeric,
    match_texts,
    natural_sort_key,
    numbered_classes,
)

# The classes' own names may share a prefix or a suffix of up to this many characters, as
# "Iris-setosa" and "Iris-virginica" do. It bounds the search for them in the columns' names.
_MAX_SHARED_CHARACTERS = 24
# A shorter word than this is too often a part of another by chance.
_MIN_HINT_LENGTH = 3
# The position of a text that is not among the classes.
_NO_MATCH = -1
_NEGATIONS = frozenset({"no", "non", "not", "never", "without"})
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")  # it splits camelCase too


@dataclass(frozen=True)
class Scores:
    """A classifier's scores, with all that can show which class each column is for.

    Attributes:
        values: The scores: (n, K), or (n,) for one of two classes.
        role: "probs", "logits" or "logprobs".
        columns: The columns' names, if each has one.
        is_from_source: Whether they were read from a table or an .npz file, and not passed.
        found_by_name: Whether a convention found the columns, so that nobody chose their order.
        shown_class: The class that a lone column scores, if the predicted classes show it.
        target: The name of the truth's column.
        labels_are_text: Whether the truth is text, in a source that could have held numbers.
    """

    values: Array
    role: str
    columns: Sequence[str] = ()
    is_from_source: bool = False
    found_by_name: bool = False
    shown_class: str | None = None
    target: str = ""
    labels_are_text: bool = False

    @property
    def is_lone(self) -> bool:
        """Whether there is one column, for one of two classes."""
        return self.values.ndim == 1

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return 2 if self.is_lone else int(self.values.shape[1])

    def reordered(self, order: list[int]) -> Self:
        """Return the scores with their columns in this order. An empty order changes nothing."""
        if order == sorted(order):
            return self
        columns = [self.columns[index] for index in order]
        return replace(self, values=self.values[:, order], columns=columns)


def count_matches(labels: Sequence[str], classes: Sequence[str]) -> int:
    """Count the labels that are one of the classes, in any usual spelling."""
    matcher = Matcher(classes)
    return sum(matcher.level(label, _NO_MATCH) != _NO_MATCH for label in labels)


def classes_in(columns: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Return the class in each column's name.

    That is the class that a convention finds, unless more of the labels appear once a prefix or a
    suffix that all the names share is removed.
    """
    best = [class_in(column) for column in columns]
    if not labels:
        return best
    best_count = 0
    for shortened in _shortenings(columns):
        names = _respell_as_labels(shortened, labels)
        count = count_matches(labels, names) if len(set(names)) == len(names) else 0
        if count > best_count:
            best = names
            best_count = count
        if best_count == min(len(labels), len(columns)):
            break
    return best


def in_class_order(columns: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Sort columns by the classes in their names, so that their order in a file does not matter."""
    keys = map(natural_sort_key, classes_in(columns, labels))
    return [column for _, column in sorted(zip(keys, columns, strict=True))]


def _shortenings(columns: Sequence[str]) -> Iterator[list[str]]:
    """Yield each way to cut the columns' names down to what may be their classes."""
    yield [class_in(column) for column in columns]
    yield list(columns)
    if len(columns) < 2:
        return
    shared_prefix = _shared_prefix_length([column.lower() for column in columns])
    shared_suffix = _shared_prefix_length([column[::-1].lower() for column in columns])
    for prefix in range(max(0, shared_prefix - _MAX_SHARED_CHARACTERS), shared_prefix + 1):
        for suffix in range(max(0, shared_suffix - _MAX_SHARED_CHARACTERS), shared_suffix + 1):
            yield [column[prefix : len(column) - suffix] for column in columns]


def _shared_prefix_length(names: list[str]) -> int:
    return len(os.path.commonprefix(names))  # noqa: RUF071 (by character is what is wanted)


def _respell_as_labels(names: list[str], labels: Sequence[str]) -> list[str]:
    """Restore the spaces and hyphens of a class, which R and SAS turn into "." or "_"."""
    if count_matches(labels, names) == len(labels):
        return names
    find_label = Matcher([re.sub(r"\W", "_", label) for label in labels])
    respelled = []
    for name in names:
        can_differ = name not in labels and is_non_numeric(name)
        position = find_label(re.sub(r"\W", "_", name)) if can_differ else _NO_MATCH
        respelled.append(labels[position] if position >= 0 else name)
    return respelled


def _name_template(scores: Scores) -> str:
    """Return calmix's own name for a column of these scores, such as "p_<class>"."""
    template: str = getattr(CALMIX, scores.role)
    return template.replace("*", "<class>")


def _words(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]


def name_classes(
    scores: Scores, truth: Categorical | None, known: list[str] | None, positive: object
) -> list[str]:
    """Return the class of each column. For a lone column, return [other class, scored class].

    Args:
        scores: The scores.
        truth: The labels, if there are any.
        known: The classes of a saved calibrator, or those that the caller listed.
        positive: The class that the user named as the event.
    """
    if scores.is_lone:
        return _classes_of_lone_column(scores, truth, known, positive)
    labels = truth.levels if truth else []
    if scores.columns:
        return _classes_of_named_columns(scores, labels, known)
    return _classes_of_unnamed_columns(scores, labels, known)


def in_order_of(classes: list[str], scores: Scores) -> Scores:
    """Order the columns as the caller's `classes` are, if the columns are named for them."""
    if len(scores.columns) < 2:
        return scores
    matcher = Matcher(classes_in(scores.columns, classes))
    order = [matcher.level(name, _NO_MATCH) for name in classes]
    if sorted(order) == list(range(len(classes))):
        return scores.reordered(order)
    is_any_misplaced = any(
        position not in (_NO_MATCH, index) for index, position in enumerate(order)
    )
    if is_any_misplaced and not _numbering(scores.columns):
        raise CalmixError(
            f"classes is {quote_all(classes)}, but the columns are named "
            f"{quote_all(scores.columns)}. Name them alike."
        )
    return scores


def _classes_of_named_columns(
    scores: Scores, labels: list[str], known: list[str] | None
) -> list[str]:
    """Return the classes in the columns' names, or else pair the columns by their position."""
    columns = scores.columns
    labels = known or labels
    names = classes_in(columns, labels)
    if len(set(names)) < len(names):
        raise CalmixError(
            f"The columns {quote_all(columns)} name a class twice. Give one column for each class."
        )
    n_matches = count_matches(labels, names)
    if n_matches == len(labels) or (scores.found_by_name and known):
        return names
    # Beside the labels 0 and 1, the 1 in V1 and V2 counts the columns, and is not the class 1.
    numbering = _numbering(columns)
    numbers_are_positions = (
        numbering and len(labels) == len(names) and not any(map(is_non_numeric, labels))
    )
    if n_matches and not numbers_are_positions:
        return names

    paired = _pair_by_position(columns, numbering, labels, are_ordered=bool(known))
    if paired:
        _flag_pairing_by_position(scores, labels, paired)
        return paired
    if scores.found_by_name:
        return names
    raise CalmixError(
        f"Cannot pair the columns {quote_all(columns)} with the labels {quote_all(labels)}. Name "
        f"each column {_name_template(scores)}, or number the labels from 0 to "
        f"{len(names) - 1} in the columns' order."
    )


def _numbering(columns: Sequence[str]) -> list[int]:
    """Return each column's position if their names count from 0 or from 1, or else nothing."""
    for first in (0, 1):
        numbers = [str(first + offset) for offset in range(len(columns))]
        positions = match_texts(classes_in(columns, numbers), numbers)
        if sorted(positions) == list(range(len(columns))):
            return positions
    return []


def _pair_by_position(
    columns: Sequence[str], numbering: list[int], labels: list[str], are_ordered: bool
) -> list[str] | None:
    """Return the class of each column by its position, or None if that would be unsafe.

    The labels must either count the columns from 0, or be as many as the columns. In that case they
    are taken in sorted order, unless they `are_ordered` already.
    """
    class_ids = numbered_classes(len(columns))
    if not numbering and count_matches(labels, class_ids) == len(labels):
        return class_ids
    if len(labels) != len(columns):
        return None
    if not are_ordered and any(map(is_non_numeric, labels)):
        labels = sorted(labels)
    if numbering:
        return [labels[position] for position in numbering]
    return None if _hints_at_another_order(columns, labels) else labels


def _hints_at_another_order(columns: Sequence[str], labels: list[str]) -> bool:
    """Return whether a column's name resembles another label than the one at its position.

    An example is the columns "pos" and "neg", with the labels "negative" and "positive".
    """
    words_by_column = [set(_words(column)) for column in columns]
    shared_words = set.intersection(*words_by_column)
    plain_labels = ["".join(_words(label)) for label in labels]
    for position, words in enumerate(words_by_column):
        hinted = [
            index
            for index, label in enumerate(plain_labels)
            if any(_resembles(word, label) for word in words - shared_words)
        ]
        if hinted and position not in hinted:
            return True
    return False


def _resembles(word: str, label: str) -> bool:
    if min(len(word), len(label)) < _MIN_HINT_LENGTH:
        return word == label
    return word in label or label in word


def _flag_pairing_by_position(scores: Scores, labels: list[str], paired: list[str]) -> None:
    """Warn that the columns' order decided. If nobody chose that order, raise an error."""
    columns = scores.columns
    pairs = f"{quote(columns[0])} is {quote(paired[0])}, {quote(columns[1])} is {quote(paired[1])}"
    if len(columns) > 2:
        pairs += ", and so on"
    if scores.found_by_name:
        raise Ambiguous(
            f"The columns {quote_all(columns)} are not named for the labels {quote_all(labels)}. "
            f"Name each {_name_template(scores)}.",
            {f"Or, if {pairs}": {scores.role: ",".join(columns)}},
        )
    class_ids = numbered_classes(len(paired))
    if set(paired) != set(class_ids) and list(columns) != class_ids:
        warn(
            "The columns are not named for the labels, so they are taken in the labels' sorted "
            f"order, as scikit-learn writes them: {pairs}. To say otherwise, name each "
            f"{_name_template(scores)}."
        )


def _classes_of_unnamed_columns(
    scores: Scores, labels: list[str], known: list[str] | None
) -> list[str]:
    """Return a bare matrix's classes: ids from 0, or else the labels in sorted order."""
    count = scores.class_count
    classes = numbered_classes(count)
    if known and len(known) == count:
        labels_are_ids = all(position >= 0 for position in match_texts(labels, classes))
        return classes if labels_are_ids else known
    if len(labels) == count and any(map(is_non_numeric, labels)):
        return sorted(labels)
    # Only 1 to K, and -1 and 1, are accepted as the classes. Other numbers, such as -100, are more
    # often a marker of a missing label.
    counted_from_one = numbered_classes(count + 1)[1:]
    if len(labels) == count and labels in (counted_from_one, ["-1", "1"]):
        classes = labels

    # As text, 10 sorts before 2.
    has_two_orders = scores.labels_are_text and not known and classes != sorted(classes)
    if has_two_orders and count_matches(labels, classes) == len(labels):
        raise CalmixError(
            "The labels are numbers stored as text, so the columns may be in the order "
            f"{quote_all(classes, 4)}, or in scikit-learn's: {quote_all(sorted(classes), 4)}. "
            f"Name each column {_name_template(scores)}; or give their order, with classes= in "
            "Python or an array 'classes' in an .npz file."
        )
    return classes


def _classes_of_lone_column(
    scores: Scores, truth: Categorical | None, known: list[str] | None, positive: object
) -> list[str]:
    """Return [other class, scored class] for a lone column.

    The scored class is decided by the first of these that applies: the class in the column's name,
    a label with which that name ends, the user's `positive`, and the default order of the classes.
    """
    labels = truth.levels if truth else []
    column = scores.columns[0] if scores.columns else ""
    _check_two_classes(column, labels, known)
    if positive is not None and not labels and not known:
        return [f"not {positive}", str(positive)]

    # The order that holds if nothing says otherwise: the known classes', or no before yes.
    default_order = known if known and column else binary_class_pair(labels)
    classes = default_order or labels
    scored = _class_given_by_name(scores, column, classes)
    if scored:
        return _with_other_class(scored, classes)

    named_class = class_in(column)
    names_a_class = named_class != column
    # If no row has the class that the column names, the only label is the other class.
    may_name_absent_class = names_a_class and not (default_order and is_non_numeric(named_class))
    if may_name_absent_class and len(labels) == 1 and not known and positive is None:
        return [labels[0], named_class]

    # A last word such as the 0 in "model0", or a "no", may not be meant as a class.
    ending = _label_at_end(column, classes)
    if ending:
        is_distinctive = is_non_numeric(ending) and not binary_class_pair(classes)
        if is_distinctive or (known and names_a_class):
            ordered = _with_other_class(ending, classes)
            _check_not_reversed(scores, None if known else truth, ordered)
            return ordered

    event = None
    if positive is not None and len(classes) > 1:
        event = classes[find_positive(positive, classes)]
    if event and (not default_order or event == ending):
        return _with_other_class(event, classes)
    # The default order holds, unless the name ends in the class that it would not score. If the
    # user or the name mentions that class, the values must confirm the order.
    if default_order and (event or ending != default_order[0]):
        if default_order[0] in (event, ending):
            _check_not_reversed(scores, truth, default_order)
        return default_order
    raise _unknown_class_error(scores, classes, can_choose=not known)


def _check_two_classes(column: str, labels: list[str], known: list[str] | None) -> None:
    if known and len(known) != 2 and column:
        raise CalmixError(
            f"There is one column of scores, but there are {len(known)} classes. Give one for each."
        )
    if not known and len(labels) > 2:
        raise CalmixError(
            f"One column of scores is for two classes, and there are {len(labels):,} labels: "
            f"{quote_all(labels)}. Correct the labels, or give a column for each class."
        )


def _class_given_by_name(scores: Scores, column: str, classes: list[str]) -> str | None:
    """Return the class that a lone column's name gives, or that the predicted classes show."""
    named_class = class_in(column)
    without_target = named_class.lower().removeprefix(scores.target.lower()).lstrip("_")
    matcher = Matcher(classes)
    for name in (named_class, column, without_target, scores.shown_class):
        if name:
            [respelled] = _respell_as_labels([name], classes)
            position = matcher.level(respelled, _NO_MATCH)
            if position != _NO_MATCH:
                return classes[position]
    return None


def _with_other_class(scored: str, classes: list[str]) -> list[str]:
    other = next((name for name in classes if name != scored), f"not {scored}")
    return [other, scored]


def _label_at_end(column: str, labels: list[str]) -> str | None:
    """Return the longest label with which the name ends, unless a negation stands before it."""
    words = _words(column)
    for label in sorted(labels, key=len)[::-1]:
        label_words = _words(label)
        if label_words and words[-len(label_words) :] == label_words:
            preceding = words[: -len(label_words)]
            is_negated = not _NEGATIONS.isdisjoint(preceding)
            return None if is_negated else label
    return None


def _check_not_reversed(scores: Scores, truth: Categorical | None, classes: list[str]) -> None:
    """Raise an error if scores that are taken for the second class rise with the first."""
    if truth and are_higher_in(scores.values, truth.among(classes) == 0):
        raise CalmixError(
            f"One column of scores is taken for the class {quote(classes[1])}, but these are "
            f"higher in the rows of {quote(classes[0])}. Name the column "
            f"{_name_template(scores)}, or give a column for each class."
        )


def _unknown_class_error(scores: Scores, classes: list[str], can_choose: bool) -> Ambiguous:
    subject = quote(scores.columns[0]) if scores.columns else "the one column of scores"
    choices = classes if can_choose and len(classes) == 2 else []
    return Ambiguous(
        f"Cannot tell which class {subject} is for; the labels are {quote_all(classes)}. "
        f"Name it {_name_template(scores)}.",
        {f"If it is for {quote(name)}": {"positive": name} for name in choices},
    )
