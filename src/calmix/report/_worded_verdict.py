"""The records that hold an audit's verdict once it has been put into words.

`word_verdict` builds them, and the terminal, the JSON and the HTML page all show them. They keep
each finding beside its text, so that a report can sort the findings and choose which to show.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from calmix._audit.findings import Finding, Status
from calmix._audit.skill import SkillFinding
from calmix.report._result import VerdictText


@dataclass(frozen=True)
class WordedFinding:
    """A problem that the audit detected, with its sentences.

    Attributes:
        finding: A statistically significant calibration error, or a `SkillFinding`, which says that
            the predictions are useless or too good to be true.
        text: The headline and the numbers.
        label: The label that it is about, in a multi-label audit.
    """

    finding: Finding | SkillFinding
    text: str
    label: str | None = None

    @property
    def is_about_skill(self) -> bool:
        """Whether it says that the predictions are useless or too good."""
        return isinstance(self.finding, SkillFinding)

    @property
    def is_material(self) -> bool:
        """Whether it is a calibration error that may exceed what the user accepts (tolerances)."""
        return isinstance(self.finding, Finding) and self.finding.material

    @property
    def is_within_tolerances(self) -> bool:
        """Whether it is a calibration error that is shown to be within the tolerances."""
        return not self.is_material and not self.is_about_skill


@dataclass(frozen=True, kw_only=True)
class WordedVerdict(VerdictText):
    """An audit's verdict in words.

    Attributes:
        findings: The findings, with the most serious first and those on skill last.
        rows_needed: How many rows would settle an inconclusive verdict.
        has_data_warning: Whether a warning says that the data may flatter the model.
        baseline_outcome: "better", "worse" or "no clear difference", if there is a baseline.
        is_worse_than_baseline: Whether the headline says so, of any metric.
    """

    status: Status
    findings: Sequence[WordedFinding]
    rows_needed: int | None
    has_data_warning: bool = False
    baseline_outcome: str | None = None
    is_worse_than_baseline: bool = False

    @property
    def further_findings(self) -> Sequence[WordedFinding]:
        """The findings other than the one that the verdict opens with."""
        opens_with_first_finding = self.status.has_error
        return self.findings[1:] if opens_with_first_finding else self.findings

    @property
    def style(self) -> Status:
        """The status whose colour the page uses.

        A calibrated model with a finding on skill or a data warning must not look like a pass, nor
        must one that is worse than its baseline. Any other finding would have given it another
        status.
        """
        has_reservation = self.findings or self.has_data_warning or self.is_worse_than_baseline
        if self.status is Status.CALIBRATED and has_reservation:
            return Status.INCONCLUSIVE
        return self.status
