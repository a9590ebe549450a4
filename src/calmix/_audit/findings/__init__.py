"""The records in which an audit describes calibration errors. They hold no statistical tests.

finding.py      A statistically significant error.
evidence.py     All the findings, and the errors that could not be ruled out.
kinds.py        What is miscalibrated, and in which direction.
places.py       The subset of the rows that has the error.
comparison.py   The predicted and the observed value in those rows.
"""

from calmix._audit.findings.comparison import SLIGHT_GAP, Comparison, EventCounts, SubsetMeans
from calmix._audit.findings.evidence import Evidence, OpenQuestion, SegmentSensitivity
from calmix._audit.findings.finding import Finding, scale_severity, severity_order
from calmix._audit.findings.kinds import Direction, Kind, Quantity, Status, status_of_overall_error
from calmix._audit.findings.places import (
    ALL_ROWS,
    Axis,
    Condition,
    Group,
    LevelCondition,
    Place,
    PredictionRange,
    RangeCondition,
)

__all__ = [
    "ALL_ROWS",
    "SLIGHT_GAP",
    "Axis",
    "Comparison",
    "Condition",
    "Direction",
    "EventCounts",
    "Evidence",
    "Finding",
    "Group",
    "Kind",
    "LevelCondition",
    "OpenQuestion",
    "Place",
    "PredictionRange",
    "Quantity",
    "RangeCondition",
    "SegmentSensitivity",
    "Status",
    "SubsetMeans",
    "scale_severity",
    "severity_order",
    "status_of_overall_error",
]
