"""An audit's statistics and text, shared by the JSON, HTML and terminal versions of its report.

An audit tests whether a model's predictions match the outcomes. `AuditDocument.of` puts its verdict
into words once, so that all versions of the report say the same. It then adds, in order, what
calibration changed, how well the model predicts, how it compares with a baseline, what was not
checked, and any warning about the data.
"""

from dataclasses import dataclass, replace
from typing import Self

from calmix._audit.results import AuditResult, MultiLabelResult, MultiLabelVerdict
from calmix._audit.verdict import Verdict
from calmix.report._additions import add_data_warnings, add_limitations, add_other_results
from calmix.report._baseline import add_comparison, describe_baseline
from calmix.report._calibration_effect import add_calibration_effect
from calmix.report._context import ReportContext
from calmix.report._deviations import add_deviations
from calmix.report._labels import word_label_verdicts
from calmix.report._robustness import add_robustness
from calmix.report._sample_notes import statistical_notes
from calmix.report._verdict import word_verdict
from calmix.report._worded_verdict import WordedVerdict


@dataclass(frozen=True)
class AuditDocument:
    """Everything that the report of an audit shows.

    Attributes:
        result: The audit's statistics.
        context: Where the predictions came from, and the warnings that were issued.
        verdict: The verdict in words.
        uncalibrated_verdict: The verdict before calibration, if the model was audited then too.
    """

    result: AuditResult | MultiLabelResult
    context: ReportContext
    verdict: WordedVerdict
    uncalibrated_verdict: WordedVerdict | None = None

    @classmethod
    def of(cls, result: AuditResult | MultiLabelResult, context: ReportContext) -> Self:
        """Put an audit's verdicts into words.

        The text is built now, and not when the report is shown, because the advice names options.
        Their spelling (`seed=1` or `--seed 1`) is known only while the audit's call is running.
        """
        context = replace(context, notes=tuple(context.notes))  # The caller's list may still grow.
        # If calmix ran the model, the headline names the split, such as "test rows".
        rows_label = context.rows_label if context.has_run_model else "rows"
        verdict = _word_any_verdict(
            result.verdict, has_calibrator=has_calibrator(result), rows_label=rows_label
        )
        before = None
        if result.uncalibrated_verdict is not None:
            before = _word_any_verdict(result.uncalibrated_verdict, has_calibrator=False)
            verdict = add_calibration_effect(verdict, before, result)
        if isinstance(result, AuditResult):
            verdict = add_other_results(verdict, result, context)
        if context.robustness:
            verdict = add_robustness(verdict, context.robustness)
        verdict = add_comparison(verdict, result)
        verdict = add_deviations(verdict, result)
        verdict = add_limitations(verdict, result, context)
        verdict = add_data_warnings(verdict, context)
        return cls(result, context, verdict, uncalibrated_verdict=before)

    @property
    def notes(self) -> list[str]:
        """The warnings that were issued, followed by the notes on the statistics."""
        warnings = [note.text for note in self.context.notes]
        if isinstance(self.result, MultiLabelResult):
            return warnings
        return warnings + statistical_notes(self.result)

    def describe_baseline(self, result: AuditResult) -> str:
        """Return the sentence on the baseline, if any, for this audit or for one of its labels."""
        if result.baseline is None:
            return ""
        return describe_baseline(result.baseline, self.context.baseline_name)


def has_calibrator(result: AuditResult | MultiLabelResult) -> bool:
    """Return whether calmix applied a calibrator to the predictions before auditing them."""
    if isinstance(result, MultiLabelResult):
        result = next(iter(result.labels.values()))  # All labels are calibrated, or none.
    return result.uncalibrated_metrics is not None


def _word_any_verdict(
    verdict: Verdict | MultiLabelVerdict, *, has_calibrator: bool, rows_label: str = "rows"
) -> WordedVerdict:
    """Turn a single-label or a multi-label verdict into sentences."""
    if isinstance(verdict, MultiLabelVerdict):
        return word_label_verdicts(verdict, has_calibrator=has_calibrator)
    return word_verdict(verdict, has_calibrator=has_calibrator, rows_label=rows_label)
