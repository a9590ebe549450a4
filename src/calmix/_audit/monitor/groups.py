"""Dividing the monitor's false-alarm rate between all the rows and the user's groups.

Each group gets its own sequential test. The monitor's evidence is a weighted sum of all the tests'
evidence. If the weights sum to at most 1, the chance of any false alarm stays 5%.

A group may first appear at any time, so the weights cannot depend on the number of groups. They
follow the order of appearance, and always leave some weight for groups that are yet to come.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from calmix._audit.findings import Group
from calmix._data.predictions import Predictions
from calmix._data.rows import Groups
from calmix._utils.arrays import Array

# The weight of the test of all rows. The group columns share the rest equally.
_WEIGHT_OF_ALL_ROWS = 0.5

# The first k groups of a column share the fraction k / (k + _HALF_WEIGHT_GROUPS) of its weight.
# Any value keeps the false-alarm rate. This one suits the usual column of a few groups.
_HALF_WEIGHT_GROUPS = 5


@dataclass(frozen=True)
class WeightedTest:
    """One sequential test, and its part in the monitor's evidence.

    Attributes:
        group: The group that it tests, or None for all the rows.
        weight: The weight of the test's evidence.
    """

    group: Group | None
    weight: float


def weighted_tests(groups: Groups | None, times: Array) -> Iterator[WeightedTest]:
    """Yield the test of all rows, and then that of each group that has rows."""
    if groups is None:
        yield WeightedTest(None, 1.0)
        return
    yield WeightedTest(None, _WEIGHT_OF_ALL_ROWS)
    column_weight = (1 - _WEIGHT_OF_ALL_ROWS) / len(groups.columns)
    for column, (codes, values) in groups.columns.items():
        present, first_rows = np.unique(codes, return_index=True)
        weights = column_weight * weights_by_appearance(times[first_rows])
        for code, weight in zip(present.tolist(), weights.tolist(), strict=True):
            yield WeightedTest(Group(column, values[code]), weight)


def select_group(rows: Predictions, times: Array, group: Group | None) -> tuple[Predictions, Array]:
    """Return a group's rows and their times, or all of them for None."""
    ungrouped = replace(rows, group=None)
    if group is None:
        return ungrouped, times
    assert rows.group is not None
    codes, values = rows.group.columns[group.column]
    is_member = codes == values.index(group.value)
    if is_member.all():  # This saves a copy.
        return ungrouped, times
    members = np.flatnonzero(is_member)
    return ungrouped[members], times[members]


def weights_by_appearance(first_times: Array) -> Array:
    """Return the weights of groups that first appear at these times. Ties share theirs equally."""
    ordered = np.sort(first_times)
    n_earlier = np.searchsorted(ordered, first_times)
    n_so_far = np.searchsorted(ordered, first_times, "right")
    used_earlier = n_earlier / (n_earlier + _HALF_WEIGHT_GROUPS)
    used_so_far = n_so_far / (n_so_far + _HALF_WEIGHT_GROUPS)
    return (used_so_far - used_earlier) / (n_so_far - n_earlier)
