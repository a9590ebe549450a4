"""Finding a log whose labels have stopped, so that they no longer speak for its newest rows.

A few late labels do not make a log current. The last *useful* labels are those after which the rows
are labelled at only a small fraction of the log's usual rate. Labels always lag a little, so they
are stale only if that was long ago. Rows that are newer than the user's label delay do not count.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from calmix._audit.monitor.calendar import read_unix_times
from calmix._audit.monitor.checkpoints import Checkpoints
from calmix._data.covariates import SECONDS_PER_DAY
from calmix._data.log import Log

# The limits below are judgement calls.
# Labels are useful while they come at this fraction of the usual rate.
_MIN_RELATIVE_LABEL_RATE = 0.1
# They are stale if they ended more than this fraction of the log ago, or more than a quarter.
_MAX_UNLABELLED_FRACTION = 0.2
_MAX_UNLABELLED_DAYS = 92


@dataclass(frozen=True)
class StaleLabels:
    """Labels that stopped long before the end of the log.

    Attributes:
        since: The time of the last useful labels.
        later_rows: The number of later rows.
        later_labels: How many of them have a label.
    """

    kind: ClassVar[str] = "stale_labels"
    since: float
    later_rows: int
    later_labels: int


def count_usefully_labelled_rows(log: Log) -> int:
    """Return the number of rows up to the time of the last useful labels, or 0 without labels."""
    is_labelled = log.rows.is_labelled()
    labelled_rows = np.flatnonzero(is_labelled)
    if not len(labelled_rows):
        return 0
    # The usual rate is that between the quartiles of the labels, which stray ones do not move.
    lower = len(labelled_rows) // 4
    upper = 3 * len(labelled_rows) // 4
    start = np.searchsorted(log.time, log.time[labelled_rows[lower]])
    stop = np.searchsorted(log.time, log.time[labelled_rows[upper]], "right")
    min_rate = _MIN_RELATIVE_LABEL_RATE * is_labelled[start:stop].mean()

    # The labels in excess of that rate accumulate for as long as they are useful (a CUSUM).
    checkpoints = Checkpoints.from_times(log.time[start:])
    rows_seen = start + checkpoints.rows_seen
    n_labels = np.searchsorted(labelled_rows, rows_seen)
    best = int((n_labels - min_rate * rows_seen).argmax())
    is_last_checkpoint = best == len(checkpoints) - 1  # A few rows may follow it.
    last_useful_row = labelled_rows[-1 if is_last_checkpoint else n_labels[best] - 1]
    return int(np.searchsorted(log.time, log.time[last_useful_row], "right"))


def are_labels_stale(log: Log, n_useful: int) -> bool:
    """Return whether the first `n_useful` rows end long before the rows whose labels are due."""
    n_due = log.n_due
    if not 0 < n_useful < n_due:
        return False
    times = log.time[[0, n_useful - 1, n_due - 1]]
    seconds = times if log.is_dated else read_unix_times(times)
    if seconds is None:
        # Plain numbers need not be evenly spaced, as 202412 and 202501 show, so count the rows.
        unlabelled_weight = log.rows[n_useful:n_due].total_weight
        return unlabelled_weight > _MAX_UNLABELLED_FRACTION * log.rows[:n_due].total_weight
    first, last_useful, last_due = seconds
    limit = min(
        _MAX_UNLABELLED_FRACTION * (last_due - first), _MAX_UNLABELLED_DAYS * SECONDS_PER_DAY
    )
    return bool(last_due - last_useful > limit)


def describe_stale_labels(log: Log, n_useful: int) -> StaleLabels:
    """Say when the useful labels ended, and what came after."""
    later = log.rows[n_useful:]
    return StaleLabels(float(log.time[n_useful - 1]), len(later), int(later.is_labelled().sum()))
