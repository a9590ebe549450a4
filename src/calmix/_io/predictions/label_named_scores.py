"""Find probabilities in columns that are named only for the labels: No and Yes, or rf_0 and rf_1.

Such names follow no tool's convention, so the values must show that they are probabilities. A
*family* is a set of columns with the same prefix before the label, such as "rf_" or none. Only the
header's `free` columns are searched: those to which the user gave no other use.

`candidates.py` weighs the families against any other columns that could be the predictions, by the
`Rank` that each gets here.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from calmix._io.predictions.conventions import BARE_CLASS_NAMES
from calmix._io.predictions.header import MAX_SUM_ERROR, Header
from calmix._io.predictions.ranks import Rank, Ranked
from calmix._io.predictions.roles import Roles
from calmix._utils.arrays import Array
from calmix._utils.scores import PROBABILITY_TOLERANCE

# The longest prefix before a class in a column's name. It bounds the work on very long names.
_MAX_PREFIX_LENGTH = 100


def scores_named_for_labels(header: Header) -> Iterator[Ranked]:
    """Yield each family with its rank. One that has a prefix counts only if it sums to 1."""
    for prefix, columns in _families_by_prefix(header).items():
        columns = _with_absent_classes(header, prefix, columns)
        family = Roles(probs=columns, convention=BARE_CLASS_NAMES)
        if header.sum_error(columns) < MAX_SUM_ERROR:
            yield Ranked(Rank.EVERY_CLASS, family)
        elif not prefix:
            yield Ranked(Rank.POSSIBLE, family)


def _families_by_prefix(header: Header) -> dict[str, list[str]]:
    """Group the columns that could be probabilities by what stands before the label."""
    labels = header.likely_classes
    if not labels:  # With no column named as the labels, any column may hold the classes.
        discrete = [column for column in header.free if not header.holds_fractions(column)]
        labels = header.levels(discrete)
    endings = {label.casefold() for label in labels}

    families = defaultdict(list)
    for column in header.free:
        prefix = _prefix_before(endings, column.casefold())
        if prefix is None:
            continue
        if prefix:  # A dummy feature such as sex_1 ends in a label too, but holds only 0 and 1.
            fits = column not in header.recognised and header.holds_fractions(column)
        else:
            fits = header.is_in_unit_range(column)
        if fits:
            families[prefix].append(column)
    return families


def _with_absent_classes(header: Header, prefix: str, columns: list[str]) -> list[str]:
    """Add the columns of classes that never occur as a label, if the family then sums to 1.

    For example, if no row has the label bird, only rf_cat and rf_dog are found, and not rf_bird.
    Such a column has the same prefix, and never exceeds the probability that the family leaves.
    """
    sums = header.source.sample.stacked_numbers(columns).sum(axis=1)
    remainder = 1 + PROBABILITY_TOLERANCE - sums
    additions = [
        column
        for column in header.free
        if column not in columns
        and column.casefold().startswith(prefix)
        and _varies_within(header, column, remainder)
    ]
    if not additions:
        return columns
    completed = [*columns, *additions]
    error_to_beat = min(MAX_SUM_ERROR, header.sum_error(columns))
    return completed if header.sum_error(completed) < error_to_beat else columns


def _varies_within(header: Header, column: str, upper_bounds: Array) -> bool:
    """Return whether a column is not constant, and lies from 0 to each sampled row's bound."""
    values = header.source.sample.numbers(column)
    if values.shape != upper_bounds.shape:
        return False
    spread = np.ptp(values)  # the maximum minus the minimum
    is_within = (values >= 0) & (values <= upper_bounds)
    return bool(spread != 0 and is_within.all())


def _prefix_before(endings: set[str], name: str) -> str | None:
    """Return the shortest prefix that leaves one of the endings, or None if there is none.

    With the endings 1 and 11, the name rf_11 gives "rf_", and the name 11 gives "".
    """
    for length in range(min(len(name), _MAX_PREFIX_LENGTH)):
        if name[length:] in endings:
            return name[:length]
    return None
