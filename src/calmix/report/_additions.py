"""Sentences that complete an audit's verdict, beyond the calibration errors themselves.

A report opens with a `WordedVerdict`: a `headline`, and paragraphs on what was `found`, what is
`uncertain` and what `action` to take. Each `add_` function returns a copy of it with more text:

- `add_other_results`: "The area under the ROC curve (AUROC) is 0.812 ...".
- `add_limitations`: "No subgroups were checked, and errors in them can cancel out overall."
- `add_data_warnings`: a warning in the headline that the results may be too optimistic.
"""

from collections.abc import Sequence
from dataclasses import replace

from calmix._audit.bands import Band
from calmix._audit.findings import ALL_ROWS, Quantity, Status
from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._audit.risk import positive_class
from calmix._data.predictions import TopLabels
from calmix._utils.messages import option, plural, quote_all
from calmix.metrics._risk import reaches_threshold
from calmix.report._context import ReportContext
from calmix.report._format import confidence_interval, format_percent, join_sentences, lower_first
from calmix.report._performance import describe_auroc, describe_performance
from calmix.report._worded_verdict import WordedVerdict

# Up to this many columns that were not checked are named. More are only counted.
_MAX_NAMED_COLUMNS = 10


def add_other_results(
    verdict: WordedVerdict, result: AuditResult, context: ReportContext
) -> WordedVerdict:
    """Add how well the model predicts, where its error is largest, and any useless threshold."""
    sentences = [verdict.found, _describe_worst_range(result)]
    if context.has_run_model:
        sentences.insert(0, describe_performance(result, context.rows_label))
    elif verdict.status is Status.CALIBRATED:
        sentences.append(describe_auroc(result))

    action = verdict.action
    useless_thresholds = _describe_useless_thresholds(result)
    if useless_thresholds:
        action = f"Do not use the model at that threshold. {action}"
    return replace(verdict, found=join_sentences(*sentences, useless_thresholds), action=action)


def add_limitations(
    verdict: WordedVerdict, result: AuditResult | MultiLabelResult, context: ReportContext
) -> WordedVerdict:
    """Add the audit's limits: unchecked subgroups, and the assumption that the rows are unseen."""
    if isinstance(result, AuditResult):
        sample = result.verdict.sample
    else:  # A multi-label audit has a verdict for each label.
        sample = result.verdict.worst.sample
    sentences = [context.caveat, verdict.uncertain]
    has_subgroups = sample.has_groups or bool(result.features and result.features.names)
    sentences.append(_describe_unchecked(context.unsearched, has_subgroups=has_subgroups))
    how_to = verdict.how_to
    # `unsearched` lists the file's columns that could have been searched for subgroups.
    if context.unsearched:
        flag = option("all_features", True)
        how_to = join_sentences(
            how_to,
            f"To look for subgroups with errors, add `{flag}`. Use only columns that are known at "
            "the time of prediction.",
        )
    may_exceed_tolerances = any(finding.is_material for finding in verdict.findings)
    is_favourable = verdict.status is not Status.INCONCLUSIVE and not may_exceed_tolerances
    if is_favourable and not context.training_section:
        sentences.append("The result holds only if these rows were not used to build the model.")
    return replace(verdict, uncertain=join_sentences(*sentences), how_to=how_to)


def add_data_warnings(verdict: WordedVerdict, context: ReportContext) -> WordedVerdict:
    """Add to the headline any sign that the results are too optimistic, such as a data leak."""
    # A warning has a `doubt` if it suggests that the results are too optimistic.
    doubts = [note.doubt for note in context.notes if note.doubt]
    if not doubts:
        return verdict
    # `style` is CALIBRATED only if the model passed with no findings or warnings at all.
    is_otherwise_clean = verdict.style is Status.CALIBRATED
    condition = "If it proves harmless" if is_otherwise_clean else "Apart from that"
    observations = " ".join(doubt.observation for doubt in doubts)
    return replace(
        verdict,
        headline=f"{verdict.headline} Warning: {lower_first(observations)}",
        action=(
            "First resolve the warning in the headline, which may invalidate these results. "
            f"{condition}, {lower_first(verdict.action)}"
        ),
        how_to=join_sentences(*map(str, doubts), verdict.how_to),
        has_data_warning=True,
    )


def _describe_worst_range(result: AuditResult) -> str:
    """Name the bin of predicted probabilities (band) in which the observed rate differs most.

    This says where an error over all of a classifier's rows is concentrated. The result is "" if
    the most serious error is of another kind.
    """
    findings = result.verdict.material_findings
    if result.classifier is None or not findings or findings[0].place != ALL_ROWS:
        return ""
    # The bands divide the positive class's probability if there is such a class, and otherwise the
    # top class's probability (the confidence). The finding must be about that same quantity.
    if result.risk:
        is_same_quantity = findings[0].class_name == result.risk.counts.positive
    else:
        is_same_quantity = findings[0].quantity is Quantity.CONFIDENCE
    bands = result.classifier.bands
    miscalibrated_bands = [band for band in bands if _is_miscalibrated(band)]
    if not is_same_quantity or len(bands) < 2 or not miscalibrated_bands:
        return ""
    worst = max(
        miscalibrated_bands, key=lambda band: abs(band.predicted_rate - band.observed_rate.value)
    )
    observed = worst.observed_rate
    return (
        f"The gap is largest where about {format_percent(worst.predicted_rate)} was predicted: "
        f"{format_percent(observed.value)} was observed "
        f"{confidence_interval(observed, format_percent)}."
    )


def _is_miscalibrated(band: Band) -> bool:
    """Return whether a bin's predicted rate is outside the observed rate's confidence interval."""
    observed = band.observed_rate
    return band.predicted_rate < observed.low or band.predicted_rate > observed.high


def _describe_useless_thresholds(result: AuditResult) -> str:
    """Name the user's thresholds at which the model flags every row, or no row.

    A row is flagged if its predicted risk reaches the threshold.
    """
    rows = result.rows.model
    if result.risk is None or not result.risk.thresholds:
        return ""
    assert isinstance(rows, TopLabels)
    risks = rows.events(positive_class(rows)).probability
    lowest_and_highest = risks[[risks.argmin(), risks.argmax()]]  # These two decide for all rows.
    flagging_all = []
    flagging_none = []
    for threshold_result in result.risk.thresholds:
        threshold = threshold_result.threshold
        is_flagged = reaches_threshold(lowest_and_highest, threshold)
        if is_flagged.all():
            flagging_all.append(threshold)
        elif not is_flagged.any():
            flagging_none.append(threshold)

    sentences = []
    if flagging_all:
        sentences.append(
            f"At a threshold of {100 * max(flagging_all):g}% or less, every row is flagged, so "
            "the model adds nothing to treating all."
        )
    if flagging_none:
        sentences.append(
            f"At a threshold of {100 * min(flagging_none):g}% or more, no row is flagged, so "
            "the model misses every event."
        )
    return " ".join(sentences)


def _describe_unchecked(columns: Sequence[str], *, has_subgroups: bool) -> str:
    """Say that no subgroup was checked, or else which of the file's columns were not."""
    names = quote_all(columns, None)
    if len(columns) > _MAX_NAMED_COLUMNS:
        names = plural(len(columns), "other column")
    if has_subgroups:
        return f"Subgroups by {names} were not checked." if columns else ""
    examples = f" (such as by {names})" if columns else ""
    return f"No subgroups were checked{examples}, and errors in them can cancel out overall."
