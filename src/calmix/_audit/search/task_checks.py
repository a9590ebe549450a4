"""The interface through which a task, classification or regression, chooses what to report.

The search for calibration errors (search.py) tests each calibration curve separately, such as each
class's probability against how often that class occurs. Every significant error is a `Finding`.
One cause can give many: general overconfidence distorts the curve of every class. Which findings
repeat each other depends on the task, so the search leaves that choice to a `TaskChecks`.

The subclasses are `ClassChecks` (classes.py) and `RegressionChecks` (regression.py).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from calmix._audit.findings import Evidence, Finding
from calmix._audit.search.alphas import Alphas
from calmix._audit.search.curve_set import CurveSet
from calmix._data.predictions import Predictions
from calmix._utils.arrays import Array


@dataclass(frozen=True)
class CurveFindings:
    """The significant errors of one curve in all rows.

    Attributes:
        whole_curve: The error of the whole curve, if that is significant.
        ranges: The ranges with the strongest evidence of predictions that are too high or too low.
        further_ranges: The subset of `ranges` whose error is opposite to the whole curve's, or
            clearly larger, or the only one beyond a tolerance.
    """

    whole_curve: Finding | None
    ranges: Sequence[Finding]
    further_ranges: Sequence[Finding]

    @property
    def informative_ranges(self) -> Sequence[Finding]:
        """The ranges that are worth reporting beside `whole_curve`."""
        return self.further_ranges if self.whole_curve else self.ranges


class TaskChecks(ABC):
    """A task's calibration curves, and its rules for findings that have the same cause.

    Attributes:
        rows: The labelled predictions.
        curve_sets: The curves to search. A classifier has one set, and a regression up to two.
    """

    rows: Predictions
    curve_sets: Sequence[CurveSet[Any]]

    @abstractmethod
    def overall_findings(self, curves: Sequence[CurveFindings], alphas: Alphas) -> list[Finding]:
        """Choose which errors in all rows to report, given the findings of every curve."""

    @abstractmethod
    def add_open_questions(self, evidence: Evidence) -> None:
        """Add the open questions that only this task has to `evidence`, the search's results."""

    @abstractmethod
    def distinct_segments(self, segments: Sequence[tuple[Finding, Array]]) -> list[Finding]:
        """Choose which segments to report, given each one's finding and the mask of its rows."""
