"""Pair each column of scores (probabilities, logits or log-probabilities) with a class.

`build_probabilities` calls this module. A name that gives a class, as p_cat does, always wins over
the column's position. Columns that name no class go to the labels in sorted order, as scikit-learn
writes them. docs/files.md lists the rules, and `lone_column.py` has those for a single column.

Throughout, `labels` are the distinct observed labels, and `known` are classes that were fixed
beforehand, by a saved calibrator or by the caller. `scores.found_by_name` says that calmix picked
the columns itself. Otherwise the user listed them, and so chose their order.
"""

from collections.abc import Sequence

from calmix._io.predictions.class_names import NO_MATCH, classes_in, count_matches, split_words
from calmix._io.predictions.lone_column import classes_of_lone_column
from calmix._io.predictions.scores import Scores
from calmix._utils.errors import Ambiguous, CalmixError
from calmix._utils.messages import quote, quote_all
from calmix._utils.notes import warn
from calmix._utils.text import Categorical, Matcher, is_non_numeric, match_texts, numbered_classes

# A word with fewer letters than this is too often a part of a label by chance.
_MIN_HINT_LENGTH = 3


def name_classes(
    scores: Scores, truth: Categorical | None, known: list[str] | None, positive: object
) -> list[str]:
    """Return the class of each column. For one column, return [other class, scored class].

    Args:
        scores: The scores.
        truth: The labels, if there are any.
        known: The classes of a saved calibrator, or those that the caller listed.
        positive: The class that the user named as the event.
    """
    if scores.is_lone:
        return classes_of_lone_column(scores, truth, known, positive)
    labels = truth.levels if truth else []
    if scores.columns:
        return _classes_of_named_columns(scores, labels, known)
    return _classes_of_unnamed_columns(scores, labels, known)


def in_order_of(classes: list[str], scores: Scores) -> Scores:
    """Order the columns as the caller's `classes` are, if the columns are named for them."""
    if len(scores.columns) < 2:
        return scores
    # Find each class's column: p_dog and p_cat give [1, 0, NO_MATCH] for cat, dog and fox.
    matcher = Matcher(classes_in(scores.columns, classes))
    order = [matcher.level(name, NO_MATCH) for name in classes]
    if sorted(order) == list(range(len(classes))):
        return scores.reordered(order)
    # Only some columns are named for a class. They must then be in their classes' places already.
    is_any_misplaced = any(
        position not in (NO_MATCH, index) for index, position in enumerate(order)
    )
    # Names that merely count the columns, such as V1 and V2, cannot be misplaced.
    if is_any_misplaced and not _numbering(scores.columns):
        raise CalmixError(
            f"classes is {quote_all(classes)}, but the columns are named "
            f"{quote_all(scores.columns)}. Name them alike."
        )
    return scores


def _classes_of_named_columns(
    scores: Scores, labels: list[str], known: list[str] | None
) -> list[str]:
    """Return the class of each named column: the class in its name, such as cat for p_cat.

    If the names give none of the classes, the columns are paired with them by position instead.
    A label that is left without a column raises an error later, when the labels are read.
    """
    columns = scores.columns
    wanted = known or labels  # the classes that need a column
    names = classes_in(columns, wanted)
    if len(set(names)) < len(names):
        raise CalmixError(
            f"The columns {quote_all(columns)} name a class twice. Give one column for each class."
        )
    n_matches = count_matches(wanted, names)
    if n_matches == len(wanted):
        return names
    if scores.found_by_name and known:  # A name such as p_cat is never paired with another class.
        return names
    # Some matches are enough too, unless they are a coincidence: beside the labels 0 and 1, the 1
    # in V1 and V2 counts the columns, and is not the class 1.
    numbering = _numbering(columns)
    classes_are_numbers = not any(map(is_non_numeric, wanted))
    numbers_are_positions = numbering and classes_are_numbers and len(wanted) == len(names)
    if n_matches and not numbers_are_positions:
        return names

    paired = _pair_by_position(columns, numbering, wanted, are_ordered=bool(known))
    if paired:
        _flag_pairing_by_position(scores, wanted, paired)
        return paired
    if scores.found_by_name:
        return names
    raise CalmixError(
        f"Cannot pair the columns {quote_all(columns)} with the labels {quote_all(wanted)}. Name "
        f"each column {scores.name_template}, or number the labels from 0 to "
        f"{len(names) - 1} in the columns' order."
    )


def _numbering(columns: Sequence[str]) -> list[int]:
    """Return the positions that numbered names give, or [] if they do not count from 0 or 1.

    For example, the columns V2, V1, V3 give [1, 0, 2].
    """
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

    Labels from 0 to K - 1 are taken for the positions of the K columns. Other labels must be as
    many as the columns: with the labels dog and cat, the columns a and b are cat and dog.

    Args:
        columns: The columns' names.
        numbering: The positions that names such as V2 and V1 give, or [] if there are none.
        labels: The classes that need a column.
        are_ordered: Whether the order of these labels is fixed. If not, words are sorted.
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
    words_by_column = [set(split_words(column)) for column in columns]
    shared_words = set.intersection(*words_by_column)
    plain_labels = ["".join(split_words(label)) for label in labels]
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
    """Warn of a pairing by position, or ask the user to confirm it if calmix picked the columns.

    `paired` is the class of each column. `Ambiguous` is an error that offers the user an option to
    pass, here the list of columns.
    """
    columns = scores.columns
    pairs = f"{quote(columns[0])} is {quote(paired[0])}, {quote(columns[1])} is {quote(paired[1])}"
    if len(columns) > 2:
        pairs += ", and so on"
    if scores.found_by_name:
        raise Ambiguous(
            f"The columns {quote_all(columns)} are not named for the labels {quote_all(labels)}. "
            f"Name each {scores.name_template}.",
            {f"Or, if {pairs}": {scores.role: ",".join(columns)}},
        )
    class_ids = numbered_classes(len(paired))
    # Labels or column names that count from 0 leave no doubt about the order.
    counts_from_zero = set(paired) == set(class_ids) or list(columns) == class_ids
    if not counts_from_zero:
        warn(
            "The columns are not named for the labels, so they are taken in the labels' sorted "
            f"order, as scikit-learn writes them: {pairs}. To say otherwise, name each "
            f"{scores.name_template}."
        )


def _classes_of_unnamed_columns(
    scores: Scores, labels: list[str], known: list[str] | None
) -> list[str]:
    """Return the classes of a matrix with K columns and no names. The first that applies decides.

    1. K classes are known: those, unless every label is a column's position, from 0 to K - 1.
    2. The labels are K words: those, sorted.
    3. The labels are 1 to K, or the pair -1 and 1: those.
    4. Otherwise: the ids from 0 to K - 1.
    """
    count = scores.class_count
    classes = numbered_classes(count)
    if known and len(known) == count:
        labels_are_ids = all(position >= 0 for position in match_texts(labels, classes))
        return classes if labels_are_ids else known
    if len(labels) == count and any(map(is_non_numeric, labels)):
        return sorted(labels)
    # Case 3 is narrow because other numbers, such as -100, more often mark a missing label.
    counted_from_one = [str(number) for number in range(1, count + 1)]
    if len(labels) == count and labels in (counted_from_one, ["-1", "1"]):
        classes = labels

    # scikit-learn sorts labels that are stored as text alphabetically, so "10" comes before "2".
    has_two_orders = scores.labels_are_text and not known and classes != sorted(classes)
    if has_two_orders and count_matches(labels, classes) == len(labels):
        raise CalmixError(
            "The labels are numbers stored as text, so the columns may be in the order "
            f"{quote_all(classes, 4)}, or in scikit-learn's: {quote_all(sorted(classes), 4)}. "
            f"Name each column {scores.name_template}; or give their order, with classes= in "
            "Python or an array 'classes' in an .npz file."
        )
    return classes
