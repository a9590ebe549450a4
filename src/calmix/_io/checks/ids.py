"""Finding an id that repeats, such as a `patient_id` in a table with a row for each visit.

Such rows are not independent. A model that is tested on another visit of a training patient looks
far better than it is, and an audit that counts each visit finds errors that are only chance. As a
feature, the id would also put personal data into the saved model.

A column counts as an id in three cases:

1. Its name is on a fixed list, as `patient_id` and `request_id` are (`columns/id_names.py`).
2. It holds e-mail addresses.
3. It has many values, and all rows with the same value have the same label. This is not tested for
   a column that is named like a category, such as `postcode`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from calmix._data.clusters import count_disagreements, split_clusters
from calmix._data.rows import MANY_CLUSTERS, Rows
from calmix._io.checks.policy import CheckPolicy
from calmix._io.columns.id_names import ends_in_id, names_category, names_event, names_individual
from calmix._io.tables.cells import any_contains, is_text, matches
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote

# A column with fewer distinct values than this is a category, whatever its name.
_MIN_DISTINCT_IDS = 10

# In a table of at least this many rows, repeats are first looked for in this fraction of them.
_MIN_ROWS_FOR_SAMPLING = 100_000
_SAMPLED_FRACTION = 0.1

_EMAIL_ADDRESS = r"^\s*[^@\s]+@[^@\s]+\.[^@\s]+\s*$"
# A column holds e-mail addresses if, among this many first rows...
_ROWS_SEARCHED_FOR_ADDRESSES = 200
# ...at least this fraction have one. The others may be empty.
_MIN_ADDRESS_FRACTION = 0.25

# Case 3 counts the rows whose label differs from that of their id's first row. The count may be at
# most this fraction of what it would be if the labels had nothing to do with the ids...
MAX_RELATIVE_DISAGREEMENT = 0.05
# ...and that count by chance must be at least this, or else a low count would prove nothing.
_MIN_EXPECTED_DISAGREEMENTS = 20
# Case 3 needs between these numbers of rows for each value, on average. A column with more rows for
# each is more likely a finer kind of label, which the check for leaks reports.
_MIN_ROWS_PER_ID = 1.5
_MAX_ROWS_PER_ID = 50


@dataclass(frozen=True)
class RepeatedId:
    """A column of ids, some of which occur in several rows.

    Attributes:
        name: The column's name.
        cluster: Each row's id as a number from 0. A row with an empty cell has one of its own.
    """

    name: str
    cluster: Array

    @property
    def n_clusters(self) -> int:
        """The number of distinct ids."""
        return int(self.cluster.max()) + 1

    def describe(self) -> str:
        """Return the sentence with which a warning or an error about the column opens."""
        return (
            f"Column {quote(self.name)} looks like an id, and repeats: "
            f"{plural(len(self.cluster), 'row')} have {self.n_clusters:,} distinct values."
        )


def find_repeated_ids(
    table: Table,
    names: Iterable[str],
    y: Array,
    policy: CheckPolicy,
    categories: Collection[str] = (),
) -> list[RepeatedId]:
    """Return the ids that repeat. The one that should define the clusters comes first.

    Args:
        table: The table.
        names: The columns to examine.
        y: Each row's class id or numeric target, with -1 or NaN where it is missing.
        policy: The user's options. Columns in its `categorical` or `allow_leak` are never ids.
        categories: The categorical features. Case 3 is tested on these, and on any column whose
            name ends in "id".
    """
    exempt = {table.find(name) for name in (*policy.categorical, *policy.allow_leak)}
    is_labelled = Rows(y=y).is_labelled()
    repeated = []
    unread = set(table.unread)  # columns whose cells could not be loaded
    for name in sorted(set(names) - exempt - unread):
        is_known_id = is_id_column(table, name)  # cases 1 and 2
        may_be_id = (ends_in_id(name) or name in categories) and not names_category(name)
        if not (is_known_id or may_be_id) or _seems_unique(table, name):
            continue
        codes = table.codes(name)  # the distinct values numbered from 0, with -1 for an empty cell
        n_filled = np.count_nonzero(codes >= 0)
        n_distinct = codes.max() + 1
        has_repeats = n_distinct < n_filled
        if n_distinct < _MIN_DISTINCT_IDS or not has_repeats:
            continue
        cluster = _with_own_clusters(codes)
        has_small_groups = _MIN_ROWS_PER_ID <= n_filled / n_distinct <= _MAX_ROWS_PER_ID
        repeats_like_id = n_distinct >= MANY_CLUSTERS and has_small_groups
        if is_known_id or (repeats_like_id and follows_id(cluster[is_labelled], y[is_labelled])):
            repeated.append(RepeatedId(name, cluster))
    return _outermost_first(repeated)


def is_id_column(table: Table, name: str) -> bool:
    """Return whether a column's name, or the e-mail addresses in it, show that it holds ids."""
    if names_individual(name) or names_event(name):
        return True
    first_cells = table.columns[name][:_ROWS_SEARCHED_FOR_ADDRESSES]
    if not is_text(first_cells) or not any_contains(first_cells, "@"):
        return False
    return bool(matches(first_cells, _EMAIL_ADDRESS).mean() >= _MIN_ADDRESS_FRACTION)


def _seems_unique(table: Table, name: str) -> bool:
    """Return whether a long column has no repeat in a random tenth of its rows.

    A pair of rows is in that sample with a chance of 1%, so this overlooks a few hundred repeats at
    most, which are too few to matter.
    """
    if len(table) < _MIN_ROWS_FOR_SAMPLING:
        return False
    rows = np.flatnonzero(np.random.default_rng(0).random(len(table)) < _SAMPLED_FRACTION)
    codes = table.codes(name, rows)
    return bool(codes.max() + 1 == np.count_nonzero(codes >= 0))


def _with_own_clusters(codes: Array) -> Array:
    """Give each row whose code is -1, for an empty cell, a cluster of its own."""
    is_empty = codes < 0
    return np.where(is_empty, codes.max() + np.cumsum(is_empty), codes)


def follows_id(cluster: Array, values: Array) -> bool:
    """Return whether there is clear evidence that rows with the same id have the same value."""
    n_differing, n_expected = count_disagreements(cluster, values)
    has_evidence = n_expected >= _MIN_EXPECTED_DISAGREEMENTS
    return has_evidence and n_differing <= MAX_RELATIVE_DISAGREEMENT * n_expected


def _outermost_first(ids: Sequence[RepeatedId]) -> list[RepeatedId]:
    """Order the ids so that the first is the one that should define the clusters.

    That is the id with the most values, unless it is nested in a coarser one. Each order belongs to
    one customer, so customer_id is chosen over order_id. A customer may be served by several
    employees, so customer_id is also chosen over the coarser employee_id.
    """
    if not ids:
        return []
    by_size = sorted(ids, key=lambda column: -column.n_clusters)
    chosen = by_size[0]
    for coarser in by_size[1:]:
        n_pairs = split_clusters(chosen.cluster, coarser.cluster).max() + 1
        is_nested = n_pairs == chosen.n_clusters  # Each id occurs with only one coarser id.
        if is_nested:
            chosen = coarser
    return [chosen, *(column for column in by_size if column is not chosen)]
