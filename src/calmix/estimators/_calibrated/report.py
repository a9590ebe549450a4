"""The report of a wrapper, which is computed when it is first read.

The audit can take longer than the rest of `fit`, and a search or a cross-validation never reads it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._utils.notes import collect_warnings
from calmix.report import Report
from calmix.report._context import ReportContext

Audit: TypeAlias = Callable[[], AuditResult | MultiLabelResult]


@dataclass(frozen=True)
class PendingReport:
    """An audit that has not run yet, with the description of the fit."""

    audit: Audit
    context: ReportContext

    def compute(self) -> Report:
        """Run the audit, and return a report that lists its warnings after those of the fit."""
        with collect_warnings() as notes:
            result = self.audit()
        return Report(result, replace(self.context, notes=[*self.context.notes, *notes]))


class LazyReport:
    """A report that is computed once, when it is first read or pickled.

    A pending audit holds the rows' features, to search them for miscalibrated subgroups. A finished
    report does not, so the features never reach a pickle.
    """

    def __init__(self, pending: PendingReport) -> None:
        self._report: PendingReport | Report = pending

    def get(self) -> Report:
        """Return the report."""
        report = self._report
        if isinstance(report, PendingReport):
            report = report.compute()
            self._report = report
        return report

    def __getstate__(self) -> dict[str, Any]:
        return {"_report": self.get()}
