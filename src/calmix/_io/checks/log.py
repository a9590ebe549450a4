"""Removing the rows that a monitored log has recorded more than once.

Retries and replayed messages log one prediction several times. The monitor takes each row as new
evidence, so such repeats would raise false alarms. `without_repeats` leaves them out, and a warning
gives their number.

1. Each column of ids is examined. It is *known* if its name shows it, as request_id or patient_id
   do. A few others with many distinct values are *possible* ids, and need clearer evidence.

       the rows of one id share    known id                               possible id
       their label and score       one is kept                            one is kept
       only their label            one is kept for a request_id; for a    a warning
                                   patient_id, it raises an error
       neither                     a warning                              nothing

2. Of the remaining rows, those with the same time, prediction and label are repeats, if that
   happens more often than chance explains. So are those of a whole log that was replayed later.

If the user named the clusters, the monitor allows for dependent rows. Only the repeats that an id
reveals are then left out, and there is no warning or error.

A long log is read in parts, and its ids are kept only as hashes (`find_id_columns`, `hash_ids`).

An array `cluster` has a number for each row, which rows with the same id share. Two tests ask
whether such rows also share a value, such as their label. `_rarely_differ` is the weak one.
`follows_id` is stricter: it also needs enough repeats to show that this is no coincidence.
"""

from dataclasses import dataclass, replace

import numpy as np

from calmix._data.clusters import count_disagreements, split_clusters
from calmix._data.log import Log
from calmix._data.rows import MANY_CLUSTERS
from calmix._data.splits import dense_rank
from calmix._io.checks.duplicate_examples import find_duplicate_rows
from calmix._io.checks.ids import is_id_column
from calmix._io.checks.predictions import as_examples
from calmix._io.checks.repeats import (
    MAX_RELATIVE_DISAGREEMENT,
    MAX_ROWS_PER_ID,
    RepeatedId,
    follows_id,
)
from calmix._io.columns.id_names import names_event
from calmix._io.columns.placeholder_ids import find_placeholder_rows
from calmix._io.tables.cells import as_text, is_numeric, is_text, matches, mean_length
from calmix._io.tables.hashes import hash_texts
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote
from calmix._utils.notes import Doubt, warn_of_doubt, warn_of_exclusion

# The hash that stands for an empty cell, or a placeholder such as "unknown", in a column of ids.
NO_ID = np.uint64(0)

# The constants below are rules of thumb.
# Columns whose names do not show them to be ids are judged by this many first rows.
_ROWS_EXAMINED = 2000
# Such a column may be an id if it has this many distinct values for each row, and at least
# `MANY_CLUSTERS` in all (fewer are more likely sites or shops)...
_MIN_VALUES_PER_ROW = 0.1
# ...and if its texts have at most this many characters, on average.
_MAX_ID_LENGTH = 100
# At most this many are tried, since each takes 8 bytes for each row of the log.
_MAX_POSSIBLE_IDS = 3
# In a long log, such a column is first tested on about this many of its repeats.
_SCREENED_REPEATS = 10_000
# A measurement such as 0.25, a date or a time of day is no id.
_DECIMAL_OR_TIME = r"^\s*[-+]?\d*[.,]\d*[1-9]\d*\s*$|^\s*\d{4}-\d\d-\d\d([T ]|$)|\d:\d\d:\d\d"


@dataclass(frozen=True)
class IdColumn:
    """A column of a log that holds ids, or may.

    Attributes:
        name: The column's name.
        is_known: Whether its name, or e-mail addresses in it, show that it holds ids.
    """

    name: str
    is_known: bool


def find_id_columns(table: Table, names: list[str]) -> list[IdColumn]:
    """Return the ids of events (request_id), then those of people, and then the possible ids."""
    readable = sorted(name for name in names if name not in table.unread)
    known = [name for name in readable if is_id_column(table, name)]
    known.sort(key=lambda name: not names_event(name))

    n_values = {name: _count_id_like_values(table, name) for name in readable if name not in known}
    min_values = max(MANY_CLUSTERS, _MIN_VALUES_PER_ROW * min(len(table), _ROWS_EXAMINED))
    possible = [name for name in n_values if n_values[name] >= min_values]
    possible.sort(key=lambda name: -n_values[name])
    return [IdColumn(name, name in known) for name in (*known, *possible[:_MAX_POSSIBLE_IDS])]


def _count_id_like_values(table: Table, name: str) -> int:
    """Count the distinct values in the first rows, or return 0 if they are not written like ids."""
    cells = table.columns[name][:_ROWS_EXAMINED]
    if not (is_text(cells) or is_numeric(cells)):
        return 0
    texts = as_text(cells)
    if mean_length(texts) > _MAX_ID_LENGTH or matches(texts, _DECIMAL_OR_TIME).any():
        return 0
    return len(texts.unique())


def hash_cells(table: Table, name: str) -> Array:
    """Return a 64-bit hash of each cell, which is the same in every part of a long file."""
    from pandas.util import hash_array  # pandas is slow to import.

    cells = table.filled(name)  # a pyarrow array, with null for a missing id
    if is_numeric(cells):
        hashes = hash_array(cells.fill_null(0).to_numpy())
        # The id 0 hashes to 0, which is `NO_ID`. Setting the lowest bit keeps the two apart.
        hashes = hashes | np.uint64(1)
    else:
        hashes = hash_texts(cells)
    return np.where(np.array(cells.is_null()), NO_ID, hashes)


def hash_ids(table: Table, name: str) -> Array:
    """Return the `hash_cells` of a column of ids, in which a placeholder counts as empty."""
    hashes = hash_cells(table, name)
    is_placeholder = find_placeholder_rows(table, name, hashes, hashes != NO_ID)
    return np.where(is_placeholder, NO_ID, hashes)


def without_repeats(log: Log, id_hashes: dict[IdColumn, Array]) -> Log:
    """Return the log with one row for each prediction.

    Args:
        log: The log.
        id_hashes: The result of `hash_ids` for each column of ids, in the order of the log's rows.
    """
    if log.rows.y is None:  # Without labels there can be no alarm, true or false.
        return log
    for column in list(id_hashes):
        find_repeats = _repeats_of_known_id if column.is_known else _repeats_of_possible_id
        repeats = find_repeats(column.name, id_hashes[column], log)
        if repeats is not None:
            is_kept = _one_row_of_each(repeats, log)
            log = _leave_out(log, is_kept, f"the same {quote(column.name)}")
            id_hashes = {other: hashes[is_kept] for other, hashes in id_hashes.items()}

    if log.rows.cluster is not None:  # A customer's rows may well be equal.
        return log
    examples = replace(as_examples(log.rows), time=log.time)
    cluster = find_duplicate_rows(examples, np.flatnonzero(log.rows.is_labelled()))
    if cluster is None:
        return log
    return _leave_out(log, _one_row_of_each(cluster, log), "the same prediction and label")


def _repeats_of_known_id(name: str, hashes: Array, log: Log) -> Array | None:
    """Return the clusters of rows that repeat one prediction, or None if there are none."""
    if not _count_repeats(hashes):
        return None
    column = _as_repeated_id(name, hashes)
    return column.cluster if _repeats_predictions(column, log) else None


def _repeats_of_possible_id(name: str, hashes: Array, log: Log) -> Array | None:
    """Return the clusters of repeats, or None, for a column that may be an ordinary feature.

    That needs clear evidence. Retries share both their label and their score. Rows that share a
    feature's value by chance differ in their scores or, if the feature decides the score, in their
    labels. If the rows clearly share only their label, they are kept, with a warning.
    """
    has_id = hashes != NO_ID
    n_repeats = _count_repeats(hashes)
    n_distinct = np.count_nonzero(has_id) - n_repeats
    repeats_too_often_for_an_id = n_repeats > MAX_ROWS_PER_ID * n_distinct
    if not n_repeats or repeats_too_often_for_an_id:
        return None

    labels = log.rows.y
    is_sampled = has_id & log.rows.is_labelled() & _sample_ids(hashes, n_repeats)
    if not is_sampled.any() or not _rarely_differ(hashes[is_sampled], labels[is_sampled]):
        return None

    column = _as_repeated_id(name, hashes)
    if follows_id(column.cluster, _scores(log)):
        # Split each id's rows by their label. A row with another label is no repeat, and to leave
        # it out could hide a real change.
        return split_clusters(column.cluster, dense_rank(labels))
    if follows_id(hashes[is_sampled], labels[is_sampled]):
        _warn_of_dependence(column, log)
    return None


def _sample_ids(hashes: Array, n_repeats: int) -> Array:
    """Flag all the rows of some ids, which together have about `_SCREENED_REPEATS` repeats."""
    step = np.uint64(max(1, n_repeats // _SCREENED_REPEATS))  # One id in this many is taken.
    # Skip the lowest bit, which `hash_cells` sets to 1 for every numeric id.
    return (hashes >> np.uint64(1)) % step == 0


def _scores(log: Log) -> Array:
    """Return one number for each row, which is equal where the predictions are equal."""
    scores = as_examples(log.rows).scores
    assert scores is not None
    return scores


def _count_repeats(hashes: Array) -> int:
    """Count the rows whose id an earlier row has too."""
    ordered = np.sort(hashes)
    return int(np.count_nonzero((ordered[1:] == ordered[:-1]) & (ordered[1:] != NO_ID)))


def _as_repeated_id(name: str, hashes: Array) -> RepeatedId:
    """Return the clusters that a column of ids defines."""
    # A row with no id takes its row number as its hash, and so forms a cluster of its own.
    row_numbers = np.arange(len(hashes), dtype=np.uint64)
    return RepeatedId(name, dense_rank(np.where(hashes == NO_ID, row_numbers, hashes)))


def _repeats_predictions(column: RepeatedId, log: Log) -> bool:
    """Return whether the rows that share an id are one prediction, logged several times.

    If they are different predictions, such as a patient's visits, they may still depend on each
    other. That is an error if they clearly share their label, and otherwise gets a warning.
    """
    is_labelled = log.rows.is_labelled()
    cluster = column.cluster[is_labelled]
    labels = log.rows.y[is_labelled]
    scores = _scores(log)
    if _rarely_differ(cluster, labels) and _rarely_differ(column.cluster, scores):
        return True
    if follows_id(cluster, labels):
        if names_event(column.name):  # One request has one outcome, even if it was scored again.
            return True
        if log.rows.cluster is not None:
            return False
        raise CalmixError(
            f"{column.describe()} All rows of an id have the same label, and counting it several "
            f"times would raise false alarms. Pass {option('cluster', column.name)} or, if the "
            f"rows are independent, {option('drop', column.name)}."
        )
    _warn_of_dependence(column, log)
    return False


def _warn_of_dependence(column: RepeatedId, log: Log) -> None:
    """Advise naming the column as the cluster, unless the log has clusters already."""
    if log.rows.cluster is not None:
        return
    advice = (
        "If the rows of an id are not independent, an alarm may be false. To allow for that, pass "
        f"{option('cluster', column.name)}."
    )
    warn_of_doubt(Doubt(column.describe(), advice))


def _rarely_differ(cluster: Array, values: Array) -> bool:
    """Return whether values differ within a cluster far less often than by chance, or never."""
    n_differing, n_expected = count_disagreements(cluster, values)
    return n_differing <= MAX_RELATIVE_DISAGREEMENT * n_expected


def _one_row_of_each(cluster: Array, log: Log) -> Array:
    """Flag each cluster's first labelled row, or its first row if it has no label."""
    labelled_first = np.argsort(~log.rows.is_labelled(), kind="stable")
    _, first_positions = np.unique(cluster[labelled_first], return_index=True)
    is_kept = np.zeros(len(cluster), bool)
    is_kept[labelled_first[first_positions]] = True
    return is_kept


def _leave_out(log: Log, is_kept: Array, shared: str) -> Log:
    """Drop the repeats, with a warning. `shared` is a phrase such as "the same 'request_id'"."""
    n_repeats = int(np.count_nonzero(~is_kept))
    warn_of_exclusion(f"Left out {plural(n_repeats, 'repeated row')} with {shared} as another.")
    return replace(log, rows=log.rows[is_kept], time=log.time[is_kept])
