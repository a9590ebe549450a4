"""What the functions that fit a column's encoding have in common.

Each is given the training rows, and returns an encoding or raises `LeftOut`. `encodings.py` calls
them for every column, and lists the columns that were left out in the report.
"""

from typing import NamedTuple

from calmix._utils.arrays import Array

# Reasons for leaving a column out, as the report words them.
ID_REASON = "an id"
RARE_VALUES_REASON = "an id or free text: the values hardly repeat"


class TrainingRows(NamedTuple):
    """The rows on which the encodings are fitted.

    Attributes:
        positions: Their positions in the table.
        targets: Their standardised targets, (rows, outputs).
        cluster: For each row, the id of its group of dependent rows, such as one patient's. It is
            None if all rows are independent.
    """

    positions: Array
    targets: Array
    cluster: Array | None


class LeftOut(Exception):
    """A column cannot be learned from. The message is the reason."""
