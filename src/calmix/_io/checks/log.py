"""Removing the rows that a monitored log has recorded more than once.

Retries and replayed messages log one prediction several times. The monitor takes each row as new
evidence, so such repeats would raise false alarms. An audit would treat them as one cluster, but
the monitor cannot. So `without_repeats` leaves them out, and a warning gives their number.

1. If an id repeats, and its rows record the same prediction, one row is kept for each id.
2. Of the remaining rows, those with the same time, prediction and label are repeats, if that
   happens more often than chance explains. So are those of a whole log that was replayed later.

A long log is read in parts, and its ids are kept only as hashes (`find_id_columns`, `hash_ids`).
"""

from dataclasses import replace

import numpy as np

from calmix._data.clusters import count_disagreements
from calmix._data.log import Log
from calmix._data.splits import dense_rank
from calmix._io.checks.duplicate_examples import find_duplicate_rows
from calmix._io.checks.ids import MAX_RELATIVE_DISAGREEMENT, RepeatedId, follows_id, is_id_column
from calmix._io.checks.predictions import as_examples
from calmix._io.columns.id_names import names_event
from calmix._io.tables.cells import is_numeric
from calmix._io.tables.table import Table
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural, quote
from calmix._utils.notes import Doubt, warn_of_doubt, warn_of_exclusion

# The hash that stands for an empty cell in a column of ids.
_NO_ID = np.uint64(0)


def find_id_columns(table: Table, names: list[str]) -> list[str]:
    """Return the columns that hold ids: first those of events (request_id), then of people."""
    ids = [name for name in names if name not in table.unread and is_id_column(table, name)]
    return sorted(ids, key=lambda name: (not names_event(name), name))


def hash_ids(table: Table, name: str) -> Array:
    """Return a 64-bit hash of each id, which is the same in every part of a long file."""
    from pandas.util import hash_array  # pandas is slow to import.

    cells = table.filled(name)  # a pyarrow array, with null for a missing id
    if is_numeric(cells):
        hashes = hash_array(cells.fill_null(0).to_numpy())
        # The id 0 hashes to 0, which is `_NO_ID`. Setting the lowest bit keeps the two apart.
        hashes = hashes | np.uint64(1)
    else:
        hashes = hash_array(cells.to_numpy(), categorize=False)
    return np.where(np.array(cells.is_null()), _NO_ID, hashes)


def without_repeats(log: Log, id_hashes: dict[str, Array]) -> Log:
    """Return the log with one row for each prediction.

    Args:
        log: The log.
        id_hashes: The result of `hash_ids` for each column of ids, in the order of the log's rows.
    """
    if log.rows.y is None:
        return log
    for name in list(id_hashes):
        repeated_id = _as_repeated_id(name, id_hashes[name])
        if repeated_id and _repeats_predictions(repeated_id, log):
            is_kept = _one_row_of_each(repeated_id.cluster, log)
            log = _leave_out(log, is_kept, f"the same {quote(name)}")
            id_hashes = {other: hashes[is_kept] for other, hashes in id_hashes.items()}

    examples = replace(as_examples(log.rows), time=log.time)
    cluster = find_duplicate_rows(examples, np.flatnonzero(log.rows.is_labelled()))
    if cluster is None:
        return log
    return _leave_out(log, _one_row_of_each(cluster, log), "the same prediction and label")


def _as_repeated_id(name: str, hashes: Array) -> RepeatedId | None:
    """Return the clusters that a column of ids defines, or None if no id repeats."""
    ordered = np.sort(hashes)
    if not np.any((ordered[1:] == ordered[:-1]) & (ordered[1:] != _NO_ID)):
        return None
    # An empty cell takes its row number as its hash, and so forms a cluster of its own.
    row_numbers = np.arange(len(hashes), dtype=np.uint64)
    return RepeatedId(name, dense_rank(np.where(hashes == _NO_ID, row_numbers, hashes)))


def _repeats_predictions(column: RepeatedId, log: Log) -> bool:
    """Return whether the rows that share an id are one prediction, logged several times.

    If they are different predictions, such as a patient's visits, they may still depend on each
    other. That is an error if they clearly share their label, and otherwise gets a warning.
    """
    is_labelled = log.rows.is_labelled()
    cluster = column.cluster[is_labelled]
    labels = log.rows.y[is_labelled]
    scores = as_examples(log.rows).scores
    assert scores is not None
    if _agree(cluster, labels) and _agree(column.cluster, scores):
        return True
    if follows_id(cluster, labels):
        if names_event(column.name):  # One request has one outcome, even if it was scored again.
            return True
        raise CalmixError(
            f"{column.describe()} All rows of an id have the same label, and counting it several "
            "times would raise false alarms. Keep one row for each id or, if the rows are "
            f"independent, pass {option('drop', column.name)}."
        )
    advice = "If the rows of an id are not independent, an alarm may be false."
    warn_of_doubt(Doubt(column.describe(), advice))
    return False


def _agree(cluster: Array, values: Array) -> bool:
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
    return Log(log.rows[is_kept], log.time[is_kept], log.is_dated)
