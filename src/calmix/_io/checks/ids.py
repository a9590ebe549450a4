"""Finding an id that repeats, such as a `patient_id` in a table with a row for each visit.

Such rows are not independent. A model that is tested on another visit of a training patient looks
far better than it is, and an audit that counts each visit finds errors that are only chance. As a
feature, the id would also put personal data into the saved model. The rows that share an id are
called a *cluster*.

A column counts as an id in three cases:

1. Its name is on a fixed list, as `patient_id` and `request_id` are (`columns/id_names.py`). An
   unclear name, such as `subject`, counts only if the values are written as ids are.
2. It holds e-mail addresses.
3. It has many values, and rows with the same value nearly always have the same label. This is not
   tested for a column that is named like a category, such as `postcode`.

`numeric_ids.py` extends the third case to features that are read as quantities.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from calmix._data.clusters import split_clusters, with_own_clusters
from calmix._data.rows import MANY_CLUSTERS, Rows
from calmix._io.checks.policy import CheckPolicy
from calmix._io.checks.repeats import MAX_ROWS_PER_ID, RepeatedId, follows_id
from calmix._io.columns.id_names import (
    ends_in_id,
    may_name_individual,
    names_category,
    names_event,
    names_individual,
)
from calmix._io.columns.placeholder_ids import find_placeholder_rows, warn_of_placeholders
from calmix._io.tables.cells import any_contains, is_text, matches
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.text import to_text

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

# Case 3 needs at least this many rows for each value, on average.
_MIN_ROWS_PER_ID = 1.5

# An id is written as one word, such as 1042, S07, j.smith or a UUID.
_ONE_WORD = re.compile(r"[\w.@#-]+")
# Or it is a number after a fixed prefix, as in 7, S07 or "Subject 7".
_SERIAL_NUMBER = re.compile(r"([^\d\s]*) ?\d+")
# Under an unclear name, this fraction of the values must be written so...
_MIN_ID_LIKE_FRACTION = 0.9
# ...among this many first distinct values.
_VALUES_EXAMINED = 200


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
        categories: The names of the categorical features.
    """
    exempt = {table.find(name) for name in (*policy.categorical, *policy.allow_leak)}
    repeated = []
    unread = set(table.unread)  # columns whose cells could not be loaded
    for name in sorted(set(names) - exempt - unread):
        is_known_id = is_id_column(table, name)  # cases 1 and 2
        if not is_known_id and not _is_candidate_by_labels(name, categories):
            continue
        if _seems_unique(table, name):
            continue
        codes = table.codes(name)  # the distinct values numbered from 0, with -1 for an empty cell
        is_filled = codes >= 0
        n_distinct = codes.max() + 1
        has_repeats = n_distinct < np.count_nonzero(is_filled)
        if n_distinct < _MIN_DISTINCT_IDS or not has_repeats:
            continue
        # A placeholder, such as 0 or "unknown", stands for no id, and is treated as an empty cell.
        is_placeholder = find_placeholder_rows(table, name, codes, is_filled)
        codes[is_placeholder] = -1
        if is_known_id or _behaves_like_id(codes, y):
            warn_of_placeholders(table, name, is_placeholder)
            cluster_of_row = with_own_clusters(codes)  # A row with no id is a cluster by itself.
            repeated.append(RepeatedId(name, cluster_of_row))
    return _outermost_first(repeated)


def _is_candidate_by_labels(name: str, categories: Collection[str]) -> bool:
    """Return whether to test a column for case 3, in which the labels show that it holds ids."""
    has_hint = ends_in_id(name) or may_name_individual(name) or name in categories
    return has_hint and not names_category(name)


def is_id_column(table: Table, name: str) -> bool:
    """Return whether a column's name, or the e-mail addresses in it, show that it holds ids."""
    if names_individual(name) or names_event(name):  # patient_id, or request_id
        return True
    if may_name_individual(name) and _is_written_like_ids(table, name):  # an unclear name
        return True
    first_cells = table.columns[name][:_ROWS_SEARCHED_FOR_ADDRESSES]
    if not is_text(first_cells) or not any_contains(first_cells, "@"):
        return False
    return bool(matches(first_cells, _EMAIL_ADDRESS).mean() >= _MIN_ADDRESS_FRACTION)


def _is_written_like_ids(table: Table, name: str) -> bool:
    """Return whether the values are serial numbers such as S07, or many single words.

    A column named `subject` fails both tests if it holds the subjects of e-mails, which have
    spaces, or school subjects, which are few.
    """
    distinct = table.filled(name).drop_null().unique()[:_VALUES_EXAMINED]
    texts = [to_text(value) for value in distinct.to_pylist()]
    n_required = _MIN_ID_LIKE_FRACTION * len(texts)
    n_words = sum(1 for text in texts if _ONE_WORD.fullmatch(text))
    if n_words >= max(MANY_CLUSTERS, n_required):
        return True
    prefixes = Counter(match[1] for match in map(_SERIAL_NUMBER.fullmatch, texts) if match)
    n_with_commonest_prefix = max(prefixes.values(), default=0)
    return n_with_commonest_prefix >= max(2, n_required)


def _behaves_like_id(codes: Array, y: Array) -> bool:
    """Return whether there are many small groups of rows, each with one label (case 3)."""
    has_id = codes >= 0
    n_distinct = np.count_nonzero(np.bincount(codes[has_id]))
    if n_distinct < MANY_CLUSTERS:
        return False
    rows_per_id = np.count_nonzero(has_id) / n_distinct
    if not _MIN_ROWS_PER_ID <= rows_per_id <= MAX_ROWS_PER_ID:
        return False
    has_id_and_label = has_id & Rows(y=y).is_labelled()
    return follows_id(codes[has_id_and_label], y[has_id_and_label])


def _seems_unique(table: Table, name: str) -> bool:
    """Return whether a long column has no repeat in a random tenth of its rows.

    A pair of rows is in that sample with a chance of 1%, so this overlooks a few hundred repeats at
    most, which are too few to matter.
    """
    if len(table) < _MIN_ROWS_FOR_SAMPLING:
        return False
    rows = np.flatnonzero(np.random.default_rng(0).random(len(table)) < _SAMPLED_FRACTION)
    codes = table.codes(name, rows)
    n_distinct = codes.max() + 1
    n_filled = np.count_nonzero(codes >= 0)
    return bool(n_distinct == n_filled)


def _outermost_first(ids: Sequence[RepeatedId]) -> list[RepeatedId]:
    """Order the ids so that the first is the one that should define the clusters.

    That is the id with the most values, unless it is nested in a coarser one. Each order belongs to
    one customer, so customer_id is chosen over order_id. A customer may be served by several
    employees, so customer_id is also chosen over the coarser employee_id.
    """
    if not ids:
        return []
    finest_first = sorted(ids, key=lambda column: -column.n_clusters)
    chosen = finest_first[0]
    for coarser in finest_first[1:]:
        if _is_nested(chosen, coarser):
            chosen = coarser
    return [chosen, *(column for column in finest_first if column is not chosen)]


def _is_nested(finer: RepeatedId, coarser: RepeatedId) -> bool:
    """Return whether each value of the finer id occurs with only one value of the coarser."""
    n_distinct_pairs = split_clusters(finer.cluster, coarser.cluster).max() + 1
    return bool(n_distinct_pairs == finer.n_clusters)
