"""What the searches for repeated ids share: their result, and a test of whether labels follow ids.

The searches are in `ids.py`, `numeric_ids.py` and `log.py`.
"""

from dataclasses import dataclass

from calmix._data.clusters import count_disagreements
from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote

# `follows_id` counts the rows whose label differs from that of their id's first row. The count may
# be at most this fraction of what it would be if the labels had nothing to do with the ids...
MAX_RELATIVE_DISAGREEMENT = 0.05
# ...and that count by chance must be at least this, or else a low count would prove nothing.
_MIN_EXPECTED_DISAGREEMENTS = 20
# An id that is known only by its values has at most this many rows for each. A column with more is
# more likely a finer kind of label, which the check for leaks reports.
MAX_ROWS_PER_ID = 50


@dataclass(frozen=True)
class RepeatedId:
    """A column of ids, some of which occur in several rows.

    Attributes:
        name: The column's name.
        cluster: Each row's id as a number from 0. A row with no id has a number of its own.
    """

    name: str
    cluster: Array

    @property
    def n_clusters(self) -> int:
        """The number of distinct ids."""
        return int(self.cluster.max()) + 1

    def describe(self) -> str:
        """Return the sentence with which a warning or an error about the column opens."""
        if self.n_clusters == len(self.cluster):  # Only a placeholder such as 0 repeats.
            return f"Column {quote(self.name)} looks like an id."
        return (
            f"Column {quote(self.name)} looks like an id, and repeats: "
            f"{plural(len(self.cluster), 'row')} have {self.n_clusters:,} distinct values."
        )


def follows_id(cluster: Array, values: Array) -> bool:
    """Return whether there is clear evidence that rows with the same id have the same value."""
    n_differing, n_expected = count_disagreements(cluster, values)
    has_evidence = n_expected >= _MIN_EXPECTED_DISAGREEMENTS
    return has_evidence and n_differing <= MAX_RELATIVE_DISAGREEMENT * n_expected
