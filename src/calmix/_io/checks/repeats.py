"""What the searches for repeated ids share: their result, and a test of whether labels follow ids.

Rows with the same id, such as one patient's visits, are not independent. Ignoring that leaks labels
into the test set, and makes confidence intervals too narrow.

The searches are in `ids.py`, `numeric_ids.py` and `log.py`.
"""

from dataclasses import dataclass

from calmix._data.clusters import count_disagreements
from calmix._utils.arrays import Array
from calmix._utils.messages import plural, quote

# A *disagreement* is a row whose label differs from that of its id's first row. Labels follow the
# ids if the disagreements are at most this fraction of those that chance would give.
MAX_RELATIVE_DISAGREEMENT = 0.05
# If chance would give fewer disagreements than this, having none proves nothing.
_MIN_EXPECTED_DISAGREEMENTS = 20
# In a column that is not named like an id, a value with more rows than this is not taken for one.
# It is more likely a finer label, as a breed is for the label "dog", and so is reported as a leak.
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
        # A column may repeat only a placeholder such as 0, whose rows count as having no id.
        if self.n_clusters == len(self.cluster):
            return f"Column {quote(self.name)} looks like an id."
        return (
            f"Column {quote(self.name)} looks like an id, and repeats: "
            f"{plural(len(self.cluster), 'row')} have {self.n_clusters:,} distinct values."
        )


def follows_id(cluster: Array, labels: Array) -> bool:
    """Return whether there is clear evidence that rows with the same id have the same label."""
    n_differing, n_expected = count_disagreements(cluster, labels)
    has_evidence = n_expected >= _MIN_EXPECTED_DISAGREEMENTS
    return has_evidence and n_differing <= MAX_RELATIVE_DISAGREEMENT * n_expected
