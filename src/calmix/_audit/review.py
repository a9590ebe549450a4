"""A model's least certain predictions, and its most confident mistakes.

A report lists both for a person to check: the first because those rows are most worth labelling,
and the second because a confident mistake may be a wrong label.

A classifier's rows are ranked by their confidence in both lists. A regression's are ranked by their
predicted standard deviation in the first, and by their error in standard deviations in the second.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from calmix._data.predictions import Predictions
from calmix._utils.arrays import Array

# The length of each list.
REVIEW_ROWS = 10


@dataclass(frozen=True, kw_only=True)
class ReviewedRow:
    """A row that deserves a person's attention.

    Attributes:
        row: Its position among the rows as they were given.
        line: Its line in the input file, if there was one.
        file: The path of its image, if it is one.
        values: Its label and its prediction, by the names under which the report shows them.
        priority: What the list is sorted by. The largest comes first.
    """

    row: int
    line: int | None
    file: str | None
    values: Mapping[str, str | float | None]
    priority: float


@dataclass(frozen=True)
class Review:
    """The least certain rows, and the most confident mistakes."""

    least_certain: tuple[ReviewedRow, ...] = ()
    confidently_wrong: tuple[ReviewedRow, ...] = ()

    @classmethod
    def of(cls, rows: Predictions) -> Self:
        """Select the rows to review."""
        # Both have one value per row. `contradiction` is NaN for a row that is not a mistake.
        uncertainty, contradiction = rows.review_priorities()
        return cls(_top_rows(rows, uncertainty), _top_rows(rows, contradiction))

    def merge(self, later: "Review") -> "Review":
        """Combine this review with the next one, when a large file is predicted in blocks."""
        return Review(
            _keep_top(self.least_certain + later.least_certain),
            _keep_top(self.confidently_wrong + later.confidently_wrong),
        )


def _keep_top(candidates: tuple[ReviewedRow, ...]) -> tuple[ReviewedRow, ...]:
    """Return the `REVIEW_ROWS` rows of the highest priority, the highest first."""
    ranked = sorted(candidates, key=lambda row: -row.priority)
    return tuple(ranked[:REVIEW_ROWS])


def _top_rows(rows: Predictions, priority: Array) -> tuple[ReviewedRow, ...]:
    """Return the rows of the highest priority. NaN keeps a row off the list."""
    candidates = np.flatnonzero(~np.isnan(priority))
    if len(candidates) > REVIEW_ROWS:
        # Keep only the top priorities, and any ties, to avoid sorting every row.
        cutoff = np.partition(priority[candidates], -REVIEW_ROWS)[-REVIEW_ROWS]
        candidates = candidates[priority[candidates] >= cutoff]
    order = np.argsort(-priority[candidates], kind="stable")
    top_indices = candidates[order[:REVIEW_ROWS]].tolist()

    def reviewed(index: int) -> ReviewedRow:
        # `rows.row` holds the original positions, if some rows have been left out.
        position = index if rows.row is None else int(rows.row[index])
        return ReviewedRow(
            row=position,
            line=None if rows.line is None else int(rows.line[index]),
            file=None if rows.file is None else rows.file[index],
            values=rows.describe(index),
            priority=float(priority[index]),
        )

    return tuple(reviewed(index) for index in top_indices)
