"""Conversions to JSON that audits, monitoring, comparisons and predictions share.

Standard JSON has no infinity, so an infinite estimate is written as null.
"""

from collections.abc import Mapping

from calmix._audit.review import Review, ReviewedRow
from calmix._utils.files import Json, finite_or_none
from calmix.metrics._estimates import Interval


def estimate_json(interval: Interval) -> Json:
    """Convert an estimate and its 95% confidence interval to {"value", "low", "high"}."""
    return {key: finite_or_none(value) for key, value in interval._asdict().items()}


def metrics_json(values: Mapping[str, Interval | float | None]) -> Json:
    """Convert metrics by name. An estimate becomes a dict, and a plain count or None is kept."""
    return {
        name: estimate_json(value) if isinstance(value, Interval) else value
        for name, value in values.items()
    }


def review_json(review: Review) -> Json:
    """Convert the rows that deserve a second look: the least certain, and confident mistakes."""
    return {
        "least_certain": [_reviewed_row_json(row) for row in review.least_certain],
        "confidently_wrong": [_reviewed_row_json(row) for row in review.confidently_wrong],
    }


def _reviewed_row_json(row: ReviewedRow) -> Json:
    """Say where a row is in the user's data, followed by its label and its prediction."""
    location = {"row": row.row, "line": row.line, "file": row.file}
    known_location = {key: value for key, value in location.items() if value is not None}
    return known_location | dict(row.values)
