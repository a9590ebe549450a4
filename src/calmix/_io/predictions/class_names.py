"""Find the classes in the names of columns, such as "cat" in "p_cat" or in "rf_cat_score".

Throughout, `labels` are the distinct observed labels, as text. `class_in` reads one name by the
naming conventions of known tools. This module also handles other names, by comparing them with
each other and with the labels.
"""

import os
import re
from collections.abc import Iterator, Sequence

from calmix._io.predictions.conventions import class_in
from calmix._utils.text import Matcher, is_non_numeric, natural_sort_key

# The classes' own names may share a prefix or a suffix of up to this many characters, as
# "Iris-setosa" and "Iris-virginica" do. It bounds the search for them in the columns' names.
_MAX_SHARED_CHARACTERS = 24
# The position of a text that is not among the classes.
NO_MATCH = -1
# A word is a number, a run of capitals, or lower-case letters after at most one capital.
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


def count_matches(labels: Sequence[str], classes: Sequence[str]) -> int:
    """Count the labels that are one of the classes, allowing for spellings like 1 and 1.0."""
    matcher = Matcher(classes)
    return sum(matcher.level(label, NO_MATCH) != NO_MATCH for label in labels)


def classes_in(columns: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Return the class in each column's name.

    Each way to shorten the names is tried, and the first that matches the most labels wins. If
    none matches any label, the result is that of `class_in`.
    """
    best = [class_in(column) for column in columns]
    if not labels:
        return best
    best_count = 0
    for shortened in _shortenings(columns):
        names = respell_as_labels(shortened, labels)
        are_distinct = len(set(names)) == len(names)
        count = count_matches(labels, names) if are_distinct else 0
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
    """Yield each way to cut the columns' names down to what may be their classes.

    First come the classes by a convention, and then the whole names. After those, any part of the
    shared prefix and suffix is cut. For rf_cat_score and rf_cow_score, one such cut gives cat and
    cow. Cutting all that they share would give "at" and "ow".
    """
    yield [class_in(column) for column in columns]
    yield list(columns)
    if len(columns) < 2:
        return
    shared_prefix = _shared_prefix_length([column.lower() for column in columns])
    shared_suffix = _shared_prefix_length([column[::-1].lower() for column in columns])
    min_prefix = max(0, shared_prefix - _MAX_SHARED_CHARACTERS)
    min_suffix = max(0, shared_suffix - _MAX_SHARED_CHARACTERS)
    for prefix_length in range(min_prefix, shared_prefix + 1):
        for suffix_length in range(min_suffix, shared_suffix + 1):
            yield [column[prefix_length : len(column) - suffix_length] for column in columns]


def _shared_prefix_length(names: list[str]) -> int:
    return len(os.path.commonprefix(names))  # noqa: RUF071 (by character is what is wanted)


def respell_as_labels(names: list[str], labels: Sequence[str]) -> list[str]:
    """Restore the spaces and hyphens of a class, which R and SAS turn into "." or "_".

    With the label "high risk", the name "high.risk" becomes "high risk". Other names are kept.
    """
    if count_matches(labels, names) == len(labels):
        return names
    find_label = Matcher([re.sub(r"\W", "_", label) for label in labels])
    respelled = []
    for name in names:
        may_be_respelled = name not in labels and is_non_numeric(name)
        position = find_label(re.sub(r"\W", "_", name)) if may_be_respelled else NO_MATCH
        respelled.append(labels[position] if position != NO_MATCH else name)
    return respelled


def split_words(text: str) -> list[str]:
    """Split a name into lower-case words: "probHighRisk_2" gives prob, high, risk and 2."""
    return [word.casefold() for word in _WORD.findall(text)]
