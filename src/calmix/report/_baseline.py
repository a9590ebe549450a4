"""The sentences, the table and the JSON that compare an audited model with a baseline model.

An audit can be given a second model's predictions for the same rows: the baseline. A `PairedMetric`
holds one metric of both models, and their difference with its confidence interval. A difference is
clear if that interval excludes 0.
"""

from collections.abc import Sequence
from dataclasses import replace

from calmix._audit.baseline import BaselineResult, PairedMetric
from calmix._audit.results import AuditResult, MultiLabelResult
from calmix._utils.files import Json
from calmix._utils.messages import quote, quote_all
from calmix.metrics._table import METRICS, RISK_METRICS
from calmix.report._format import (
    NO_CLEAR_DIFFERENCE,
    confidence_interval,
    format_number_or_infinity,
    join_sentences,
    lower_first,
)
from calmix.report._json import estimate_json
from calmix.report._worded_verdict import WordedVerdict

# The words for each result of `better_or_worse`, as in "the model is clearly better in ...".
_CLAUSES = {
    "better": "is clearly better in",
    "worse": "is clearly worse in",
    NO_CLEAR_DIFFERENCE: f"shows {NO_CLEAR_DIFFERENCE} in",
}

_DEFINITIONS = RISK_METRICS | METRICS  # `RISK_METRICS` are for the probability of one event.

UNCONFIRMED_ORDER = (
    "The baseline's rows were paired by position, and neither ids nor labels confirm that order."
)


def better_or_worse(paired: PairedMetric) -> str:
    """Say whether the model is better or worse than the baseline in one metric, or neither."""
    if paired.is_clear:
        return "better" if paired.is_better else "worse"
    return NO_CLEAR_DIFFERENCE


def add_comparison(verdict: WordedVerdict, result: AuditResult | MultiLabelResult) -> WordedVerdict:
    """Add to a verdict on calibration whether the model is better or worse than any baseline."""
    baseline = result.baseline
    if baseline is None:
        return verdict
    compared = {name: baseline.metrics[name] for name in baseline.verdict_metrics}
    deciding = baseline.deciding
    worse = [_title(name) for name, paired in compared.items() if paired.is_clearly_worse]
    better = [
        _title(name) for name, paired in compared.items() if better_or_worse(paired) == "better"
    ]
    found = [describe_difference(name, paired) for name, paired in compared.items()]
    if isinstance(result, MultiLabelResult):
        found.append(_describe_labels(result))

    uncertain = ""
    if not deciding.is_clear:
        uncertain = "These rows do not show that the model is as good as the baseline, or better."
    action = verdict.action
    if deciding.is_clearly_worse:
        action = (
            f"Do not replace the baseline with this model as it is. Also, {lower_first(action)}"
        )
    elif worse:
        action = (
            f"Weigh the worse {worse[0]} before you replace the baseline, since recalibrating the "
            f"baseline may give a better model than this one. {action}"
        )
    return replace(
        verdict,
        headline=f"{verdict.headline} {_headline(better, worse)}",
        found=join_sentences(verdict.found, *found),
        uncertain=join_sentences(verdict.uncertain, uncertain),
        action=action,
        baseline_outcome=better_or_worse(deciding),
        is_worse_than_baseline=bool(worse),
    )


def _title(name: str) -> str:
    """Return a metric's name as it stands inside a sentence: "AUROC", but "accuracy"."""
    title = _DEFINITIONS[name].title
    return title.lower() if title.istitle() else title


def _headline(better: Sequence[str], worse: Sequence[str]) -> str:
    """Word the comparison, from the metrics in which the model is clearly better and worse."""
    if worse:
        exception = f", though better in {better[0]}" if better else ""
        return f"The model is clearly worse than the baseline in {' and '.join(worse)}{exception}."
    if better:
        return f"The model is clearly better than the baseline in {' and '.join(better)}."
    return "The model is not clearly better or worse than the baseline."


def describe_difference(name: str, paired: PairedMetric) -> str:
    """Give one metric of both models, and the confidence interval of their difference."""
    model = format_number_or_infinity(paired.model, decimals_of=paired.baseline.value)
    baseline = format_number_or_infinity(paired.baseline.value)
    difference = paired.difference

    def format_difference(value: float) -> str:
        return format_number_or_infinity(value, decimals_of=difference.value)

    interval = confidence_interval(difference, format_difference)
    title = lower_first(_DEFINITIONS[name].full_title)
    return (
        f"The model's {title} is {model} and the baseline's {baseline}, a difference of "
        f"{format_difference(difference.value)} {interval}."
    )


def _describe_labels(result: MultiLabelResult) -> str:
    """Say what a multi-label NLL is, and name the labels for which the model is clearly worse."""
    worse = [
        label
        for label, audit in result.labels.items()
        if audit.baseline and audit.baseline.metrics["nll"].is_clearly_worse
    ]
    exceptions = f" Taken one by one, it is clearly worse for {quote_all(worse)}." if worse else ""
    return f"That NLL is summed over the labels.{exceptions}"


def describe_pairing(ids: Sequence[str], agreeing_ids: Sequence[str], has_labels: bool) -> str:
    """Say how the rows of the baseline's file were paired with the model's.

    Args:
        ids: The columns by which they were matched, if any.
        agreeing_ids: Otherwise, the ids that agree in every position.
        has_labels: Whether the baseline's file has labels, which have been found to agree.
    """
    if ids:
        return f"By {quote_all(ids)}"
    evidence = [quote(name) for name in agreeing_ids[:1]]
    if has_labels:
        evidence.append("the labels")
    return f"By position, checked against {' and '.join(evidence)}" if evidence else "By position"


def baseline_rows(baseline: BaselineResult) -> list[tuple[str, PairedMetric]]:
    """Return the rows of the comparison's table, each with its title."""
    metrics = dict(baseline.metrics)
    # If there is a positive class, show the Brier score of its probability in place of the Brier
    # score over all classes.
    if baseline.binary_brier:
        del metrics["brier"]
    rows = [(_DEFINITIONS[name].title, paired) for name, paired in metrics.items()]
    if baseline.binary_brier:
        rows.append((RISK_METRICS["brier"].title, baseline.binary_brier))
    # Net benefit, from decision curve analysis, is compared at each decision threshold.
    for threshold, paired in baseline.net_benefits:
        rows.append((f"Net benefit at {threshold:g}", paired))
    return rows


def describe_baseline(baseline: BaselineResult, name: str) -> str:
    """Sum up, as in "Compared with 'old.csv', the model is clearly better in NLL.".

    `name` is that of the baseline's file or columns, or empty if it has none.
    """
    rows = baseline_rows(baseline)
    clauses = []
    for verdict, words in _CLAUSES.items():
        titles = [title for title, paired in rows if better_or_worse(paired) == verdict]
        if titles:
            clauses.append(f"{words} {', '.join(titles)}")
    baseline_name = quote(name) if name else "the baseline"
    return f"Compared with {baseline_name}, the model {'; and '.join(clauses)}."


def baseline_json(baseline: BaselineResult, name: str) -> Json:
    """Convert the baseline's metrics, and the model's differences from them, to JSON."""
    metrics = dict(baseline.metrics)
    if baseline.binary_brier:
        metrics["binary_brier"] = baseline.binary_brier
    thresholds = [
        {
            "threshold": threshold,
            "net_benefit": estimate_json(paired.baseline),
            "difference": _difference_json(paired),
        }
        for threshold, paired in baseline.net_benefits
    ]
    return {
        "name": name,
        "verdict": better_or_worse(baseline.deciding),
        "deciding_metric": baseline.verdict_metrics[0],
        "metrics": {key: estimate_json(paired.baseline) for key, paired in metrics.items()},
        "difference": {key: _difference_json(paired) for key, paired in metrics.items()},
        "thresholds": thresholds,
        "text": describe_baseline(baseline, name),
    }


def _difference_json(paired: PairedMetric) -> Json:
    return estimate_json(paired.difference) | {
        "model": paired.model,
        "verdict": better_or_worse(paired),
    }
