"""The interface through which a task, classification or regression, chooses what to report.

The search for calibration errors (search.py) tests each calibration curve separately, such as each
class's probability against how often that class occurs. It tests the whole curve, ranges of the
predicted value ("risks above 0.8") and segments of the features ("age ≥ 65").

Every significant error is a `Finding`. One cause can give many: general overconfidence distorts the
curve of every class. Which findings repeat each other depends on the task, so the search leaves
that choice to a `TaskChecks`.

The subclasses are `ClassChecks` (classes.py) and `RegressionChecks` (regression.py).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from calmix._audit.findings import Evidence, Finding
from calmix._audit.search.alphas import Alphas, FamilyWeights
from calmix._audit.search.curve_set import CurveSet
from calmix._data.predictions import Predictions
from calmix._utils.arrays import Array


@dataclass(frozen=True)
class CurveFindings:
    """The significant errors of one curve, in the data as a whole.

    Attributes:
        whole_curve_finding: The mean error over all predicted values, if it is significant.
        range_findings: The errors in ranges of the predicted value.
        ranges_beyond_whole_curve: Those of `range_findings` that the mean error does not explain,
            such as one in the opposite direction, or a clearly larger one.
    """

    whole_curve_finding: Finding | None
    range_findings: Sequence[Finding]
    ranges_beyond_whole_curve: Sequence[Finding]

    @property
    def nonredundant_ranges(self) -> Sequence[Finding]:
        """The range findings, except those that only repeat a significant mean error."""
        return self.ranges_beyond_whole_curve if self.whole_curve_finding else self.range_findings


class TaskChecks(ABC):
    """A task's calibration curves, and its rules for findings that have the same cause.

    Attributes:
        rows: The labelled predictions.
        curve_sets: The curves to search. A classifier's form one set. A regression has a set for
            the coverage of its intervals and, if it predicts a mean, one for its bias.
        weights: How the task's families of tests divide the false-alarm rate.
    """

    rows: Predictions
    curve_sets: Sequence[CurveSet[Any]]
    weights: FamilyWeights

    @abstractmethod
    def overall_findings(
        self, findings_by_curve: Sequence[CurveFindings], alphas: Alphas
    ) -> list[Finding]:
        """Choose which errors to report for the data as a whole.

        Args:
            findings_by_curve: The findings of each curve, in the order of `curve_sets`.
            alphas: The significance levels, for any further test that the task runs itself.
        """

    @abstractmethod
    def count_group_tests(self) -> int:
        """Count the tests in all groups, such as hospitals, for their Bonferroni correction."""

    @abstractmethod
    def add_open_questions(self, evidence: Evidence) -> None:
        """Record in `evidence`, the search's results, what this task's own tests cannot rule out.

        An open question is a confidence interval that allows an error large enough to matter. One
        example is a classifier's expected calibration error, when there are few rows.
        """

    @abstractmethod
    def distinct_segments(self, segments: Sequence[tuple[Finding, Array]]) -> list[Finding]:
        """Choose which segments to report, given each one's finding and the mask of its rows."""
