"""The verdict of `calmix compare` in words: whether any mixing method beats no mixing.

A comparison trains a model with each method (Mixup or a variant) on several seeds, and pairs each
run with the run without mixing on the same seed. The verdict rests on one deciding metric, the test
negative log-likelihood (NLL) after calibration. A method is clearly better or worse only if the
confidence interval of its difference excludes 0.

In a `ComparisonResult`, a label is the name of a method, and a `Stage` is before or after
calibration.
"""

import math

from calmix._training.comparison import ComparisonResult, Outcome
from calmix._training.run_scores import Stage
from calmix._utils.files import finite_or_none
from calmix._utils.messages import plural, quote, quote_all
from calmix.metrics._table import METRICS
from calmix.report._comparison_table import STAGE_TITLES
from calmix.report._format import (
    NO_CLEAR_DIFFERENCE,
    confidence_interval,
    format_number,
    lower_first,
)
from calmix.report._result import VerdictText

_OUTCOME_CLAUSES = {
    Outcome.BETTER: "is clearly lower with",
    Outcome.WORSE: "is clearly higher with",
    Outcome.UNCLEAR: f"shows {NO_CLEAR_DIFFERENCE} with",
}


def comparison_verdict(result: ComparisonResult) -> VerdictText:
    """Say whether any method beats no mixing, going by its NLL after calibration."""
    if not result.primary_differences(Stage.CALIBRATED):
        return VerdictText(
            status="inconclusive",
            headline="Inconclusive: there is nothing to compare yet.",
            found="No method has a finished run with the same seed as a run without mixing.",
            action="Fix what failed, and run the comparison again.",
        )

    # The methods whose NLL is clearly lower than without mixing, with the largest gain first.
    winners = result.methods_with_outcome(Stage.CALIBRATED, Outcome.BETTER)
    how_to = ""
    if winners:
        best = quote(winners[0])
        time_ratio = result.methods[winners[0]].time_ratio
        status = "better"
        headline = f"{best} is clearly better than no mixing."
        action = (
            f"Train with {best}, which gains the most. It takes "
            f"{time_ratio:.2f} times as long as training without mixing."
        )
    elif result.methods_with_outcome(Stage.CALIBRATED, Outcome.UNCLEAR):
        status = "inconclusive"
        headline = "Inconclusive: after calibration, no method is clearly better than no mixing."
        action = (
            "Nothing here justifies the cost of mixing yet. More seeds would narrow the confidence "
            "intervals, and other settings may do better."
        )
        how_to = "To search for better settings, run `calmix tune`."
    else:
        status = "worse"
        headline = "On these data, mixing is clearly worse than no mixing."
        action = "Train without mixing, or look for milder settings."
        how_to = "To search for milder settings, run `calmix tune`."
    return VerdictText(
        status=status,
        headline=headline,
        found=f"{_describe_best_difference(result)} {_describe_stage(result, Stage.CALIBRATED)}",
        uncertain=_describe_uncertainty(result),
        action=action,
        further_doubts=_describe_stage(result, Stage.UNCALIBRATED),
        how_to=how_to,
    )


def _describe_best_difference(result: ComparisonResult) -> str:
    """Give the size of the largest clear gain after calibration, or else of the best result."""
    differences = result.primary_differences(Stage.CALIBRATED)
    ranked_methods: list[str] = []
    for outcome in (Outcome.BETTER, Outcome.UNCLEAR, Outcome.WORSE):
        ranked_methods += result.methods_with_outcome(Stage.CALIBRATED, outcome)
    best_method = ranked_methods[0]
    change = differences[best_method].interval
    metric = METRICS[result.primary_metric].full_title
    return (
        f"Compared with no mixing, {quote(best_method)} changes the test {lower_first(metric)} by "
        f"{_signed(change.value)} {confidence_interval(change, _signed)}; lower is better."
    )


def _signed(change: float) -> str:
    """Format a change with an explicit plus or minus sign, or as "?" if it is NaN."""
    if math.isnan(change):
        return "?"
    return ("−" if change < 0 else "+") + format_number(finite_or_none(abs(change)))


def _describe_uncertainty(result: ComparisonResult) -> str:
    """Say what the results and their confidence intervals leave out."""
    sentences = []
    # `n_pairs` counts the seeds on which both the method and the baseline have a run.
    if any(method.n_pairs == 1 for method in result.methods.values()):
        sentences.append(
            "With one seed, the confidence intervals leave out how much training itself varies."
        )
    if result.failed:
        sentences.append(f"The results leave out {plural(len(result.failed), 'failed run')}.")
    sentences.append("The results apply to these data and these settings only.")
    return " ".join(sentences)


def _describe_stage(result: ComparisonResult, stage: Stage) -> str:
    """Say, for example, "After calibration, the NLL is clearly lower with 'sk'."."""
    clauses = []
    for outcome, words in _OUTCOME_CLAUSES.items():
        labels = result.methods_with_outcome(stage, outcome)
        if labels:
            clauses.append(f"{words} {quote_all(labels, None)}")
    metric = METRICS[result.primary_metric].title
    return f"{STAGE_TITLES[stage]}, the {metric} {', and '.join(clauses)}."
