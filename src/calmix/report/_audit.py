"""The report on an audit, as users get it.

An audit tests whether a model's predicted probabilities or intervals match the outcomes. `Report`
is a thin public wrapper around an `AuditDocument`, which holds the statistics and their wording.
The base class `Result` provides the public methods, and calls the underscore methods here to get
the verdict, the JSON and the HTML page.
"""

from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._utils.files import Json
from calmix.report._audit_json import all_metrics_json, audit_json
from calmix.report._context import ReportContext
from calmix.report._document import AuditDocument
from calmix.report._result import Result, VerdictText
from calmix.report._verdict_json import verdict_json


class Report(Result):
    """The result of `calmix.audit`, and a run's `report`.

    Print it for the verdict; a notebook shows the whole page.
    """

    def __init__(self, result: AuditResult | MultiLabelResult, context: ReportContext) -> None:
        self._document = AuditDocument.of(result, context)

    @property
    def metrics(self) -> Json:
        """The `value`, `low` and `high` of each metric, by name.

        A metric that the predictions do not define is None.
        """
        return all_metrics_json(self._document.result)

    def __repr__(self) -> str:
        document = self._document
        lines = [str(document.verdict)]
        lines += [f"Also found: {finding.text}" for finding in document.verdict.further_findings]
        if isinstance(document.result, AuditResult) and document.result.baseline:
            lines.append(document.describe_baseline(document.result))
        return "\n".join(lines)

    def _verdict_text(self) -> VerdictText:
        return self._document.verdict

    def _verdict_json(self) -> Json:
        return verdict_json(self._document.verdict)

    def _to_json(self) -> Json:
        return audit_json(self._document)

    def _render(self) -> str:
        from calmix.report._page import render  # matplotlib takes a second to import

        return render(self._document)


def audit_document(report: Report) -> AuditDocument:
    """Return the private `AuditDocument` of a report, for calmix's own use, as in the CLI."""
    return report._document  # noqa: SLF001
