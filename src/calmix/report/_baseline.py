"""The sentence, the table and the JSON that compare an audited model with a baseline model.

An audit can be given a second model's predictions for the same rows: the baseline. A `PairedMetric`
holds one metric of both models, and their difference with its confidence interval. A difference is
clear if that interval excludes 0.
"""

from calmix._audit.baseline import BaselineResult, PairedMetric
from calmix._utils.files import Json
from calmix._utils.messages import quote
from calmix.metrics._table import METRICS, RISK_METRICS
from calmix.report._format import NO_CLEAR_DIFFERENCE
from calmix.report._json import estimate_json

# The words for each result of `better_or_worse`, as in "the model is clearly better in ...".
_CLAUSES = {
    "better": "is clearly better in",
    "worse": "is clearly worse in",
    NO_CLEAR_DIFFERENCE: f"shows {NO_CLEAR_DIFFERENCE} in",
}


def better_or_worse(paired: PairedMetric) -> str:
    """Say whether the model is better or worse than the baseline in one metric, or neither."""
    if paired.difference.low > 0 or paired.difference.high < 0:
        return "better" if paired.is_better else "worse"
    return NO_CLEAR_DIFFERENCE


def baseline_rows(baseline: BaselineResult) -> list[tuple[str, PairedMetric]]:
    """Return the rows of the comparison's table, each with its title."""
    metrics = dict(baseline.metrics)
    # If there is a positive class, show the Brier score of its probability in place of the Brier
    # score over all classes.
    if baseline.binary_brier:
        del metrics["brier"]
    definitions = RISK_METRICS | METRICS  # `RISK_METRICS` are for the probability of one event.
    rows = [(definitions[name].title, paired) for name, paired in metrics.items()]
    if baseline.binary_brier:
        rows.append((RISK_METRICS["brier"].title, baseline.binary_brier))
    # Net benefit, from decision curve analysis, is compared at each decision threshold.
    for threshold, paired in baseline.net_benefits:
        rows.append((f"Net benefit at {threshold:g}", paired))
    return rows


def describe_baseline(baseline: BaselineResult, name: str) -> str:
    """Sum up, as in "Compared with 'old.csv', the model is clearly better in NLL.".

    `name` is that of the baseline's file, or empty if it has none.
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
