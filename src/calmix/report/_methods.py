"""The paragraph on statistical methods that closes an audit's page.

It lets someone who keeps the page as a record of a model's validation see what was tested. The
tolerances are the largest calibration errors that the user accepts.
"""

from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._audit.sample import Sample
from calmix._audit.search.alphas import FALSE_ALARM_RATE
from calmix._utils.messages import plural
from calmix.report._clauses import has_censoring, intervals_title
from calmix.report._format import join_sentences
from calmix.report._sample_notes import risk_estimator
from calmix.report._tolerances import describe_tolerances


def describe_audit_methods(result: AuditResult | MultiLabelResult) -> str:
    """Say what the audit tested, at which significance level, and how it reached its verdict."""
    is_multilabel = isinstance(result, MultiLabelResult)
    # All labels of a multi-label audit are tested alike, so the worst one stands for them.
    verdict = result.verdict.worst if isinstance(result, MultiLabelResult) else result.verdict
    sample = verdict.sample

    if sample.interval_level is None:  # a classifier
        compared = "Predicted probabilities were compared with observed frequencies"
    else:
        intervals = intervals_title(sample.interval_level)
        compared = f"Predictions and their {intervals} were compared with the true values"
    tested_subsets = ["over all rows", "in ranges of the predictions"]
    if sample.has_groups:
        tested_subsets.append("in each group")
    if result.features and result.features.names:
        tested_subsets.append("in subgroups defined by one or two features")
    tests = "all tests of all labels" if is_multilabel else "all tests"
    return join_sentences(
        "Each label was audited as a binary outcome." if is_multilabel else "",
        f"{compared} {', '.join(tested_subsets[:-1])}, and {tested_subsets[-1]}.",
        "The calibration slope was tested too." if sample.interval_level is None else "",
        f"A weighted Bonferroni correction over {tests} limits the chance of reporting an error in "
        f"a calibrated model to {FALSE_ALARM_RATE:.0%}.",
        "A model is called well calibrated only if no error is found, and the 95% confidence "
        "intervals lie within the tolerances over all rows, in each quintile of the predictions, "
        "and in any groups that were given.",
        "If they are too wide for that, the audit is inconclusive.",
        f"The tolerances are {describe_tolerances(verdict.tolerances)}.",
        _describe_design(sample),
    )


def _describe_design(sample: Sample) -> str:
    """Say how the audit allows for censoring, weights and clusters."""
    sentences = []
    if sample.follow_up and has_censoring(sample):
        estimator = risk_estimator(sample.follow_up)
        sentences.append(f"Observed risks are {estimator} estimates, which adjust for censoring.")
    elif sample.is_weighted:
        sentences.append("All results use the rows' weights.")
    if sample.clusters:
        clusters = plural(sample.clusters, "cluster")
        sentences.append(f"The confidence intervals allow for dependence within {clusters}.")
    else:
        sentences.append(
            "The rows are assumed to be independent, so that no person or case appears twice."
        )
    return " ".join(sentences)
