"""The unlabelled rows that could hide an error from the monitor's audit of the latest rows.

An audit of a file assumes the worst of every missing label (`_audit/missing_labels.py`). A log is
different, because it is normal to label only a sample of it, and its other rows are still needed to
watch the scores. So its unlabelled rows count only if the labelled ones are clearly not a random
sample: their predictions differ from those of the unlabelled rows of the same time.
"""

from dataclasses import dataclass, replace

import numpy as np

from calmix._audit.missing_labels import unlabelled_rows
from calmix._audit.monitor.label_arrival import are_labelled_at_random
from calmix._audit.tolerances import Tolerances
from calmix._data.log import Log
from calmix._data.predictions import Predictions
from calmix.metrics._drift import sample_indices

# At most this many of the latest rows are sampled, which bounds the memory.
_MAX_ROWS = 200_000


@dataclass(frozen=True)
class LatestUnlabelled:
    """A sample of the unlabelled rows, and the number of labelled rows in that sample."""

    rows: Predictions
    n_labelled: int

    def beside(self, audited: Predictions) -> Predictions:
        """Weight the rows so that they are in the same proportion to the audited rows."""
        weight = np.full(len(self.rows), len(audited) / self.n_labelled)
        return replace(self.rows, weight=weight)


def find_latest_unlabelled(
    log: Log, n_audited: int, tolerances: Tolerances
) -> LatestUnlabelled | None:
    """Return the unlabelled rows among the last `n_audited` labelled ones, unless they are random.

    The result is also None if weights stand for the unlabelled rows, or if the user has said, with
    a delay of 0, that labels do not depend on the outcome.
    """
    if log.rows.weight is not None or log.label_delay == 0:
        return None
    audited = np.flatnonzero(log.rows.is_labelled())[-n_audited:]
    n_rows = int(audited[-1] + 1 - audited[0])
    if n_rows == len(audited):
        return None
    sampled = audited[0] + np.sort(sample_indices(n_rows, _MAX_ROWS))
    rows = log.rows[sampled]
    if are_labelled_at_random(rows, log.time[sampled], tolerances):
        return None
    [unlabelled] = unlabelled_rows(rows)
    return LatestUnlabelled(unlabelled, n_labelled=len(rows) - len(unlabelled))
