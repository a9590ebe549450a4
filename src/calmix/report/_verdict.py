"""The verdict: one sentence on whether the confidence can be trusted, and one on what to do."""

from calmix._folders import Json
from calmix._predictions import Gaussians, Probabilities, TopLabels
from calmix.metrics._binned import ece_estimate
from calmix.metrics._regression import coverage_estimate, ence_estimate, error_ratio
from calmix.report._result import make_verdict

# A model is called calibrated when the rows rule out a gap of more than this.
TOLERANCE = 0.05
# Several tests can each raise the alarm. At these levels, together they do so for under 5% of calibrated models.
_STRICT = 0.99
_SLIGHT = 0.02

_MORE_ROWS = "Measure it on more labelled rows before relying on its confidence."
_TRUST = "Its confidence can be taken at face value on rows like these."


def _remedy(summary: Json) -> str:
    if "uncalibrated" in summary:
        return "Calibration did not remove this. Calibrate on more rows, or on rows more like these."
    return "Correct it with `calmix calibrate`, using rows that the model did not train on."


def _points(share: float) -> str:
    return f"{100 * share:.1f}"


def judge_classes(rows: TopLabels, summary: Json) -> Json:
    metrics, bins, p_value = summary["metrics"], summary["bins"], summary["noise_floor"]["p_value"]
    confidence, accuracy, ece = rows.average(rows.confidence), metrics["accuracy"]["value"], metrics["ece"]
    averages = f"On average it is {confidence:.1%} sure, and it is right {accuracy:.1%} of the time."
    size = f"{_points(ece['value'])} points (95% interval {_points(ece['low'])} to {_points(ece['high'])})"
    misplaced = _misplaced(rows, metrics, bins) if isinstance(rows, Probabilities) else 0
    if (ece["low"] > 0 or p_value < 1 - _STRICT) and misplaced <= max(2 * ece["high"], _SLIGHT):
        gap, slight = confidence - accuracy, ece["high"] <= _SLIGHT
        advice = "That is small enough to ignore for most uses." if slight else _remedy(summary)
        if abs(gap) < ece["value"] / 2:
            text = f"It is too sure at some levels of confidence and too unsure at others, by {size}. {averages}"
            return make_verdict("miscalibrated", "The model is miscalibrated.", text, advice)
        status = "overconfident" if gap > 0 else "underconfident"
        headline = f"The model is {'slightly ' * slight}{status}, by {_points(abs(gap))} points."
        return make_verdict(status, headline, f"{averages} Level by level, its confidence is off by {size}.", advice)
    if misplaced > 0:
        text = (
            f"{averages} But it gives some classes too much probability and others too little, which the average hides."
        )
        return make_verdict("miscalibrated", "The model is miscalibrated between classes.", text, _remedy(summary))
    if ece["high"] <= TOLERANCE:
        text = f"{averages} Any gap between confidence and accuracy is below {_points(ece['high'])} points."
        return make_verdict("calibrated", "The model is well calibrated.", text, _TRUST)
    text = (
        f"{averages} No miscalibration stands out from chance, but a gap of up to {_points(ece['high'])} points "
        f"could hide in {summary['effective_rows']:,.0f}{' effective' * (not rows.is_simple)} rows."
    )
    return make_verdict(
        "inconclusive", "These rows are too few to tell whether the model is calibrated.", text, _MORE_ROWS
    )


def _misplaced(rows: Probabilities, metrics: Json, bins: int) -> float:
    """At least this much probability goes to the wrong classes. In the top label's ECE, such errors can cancel out."""
    if len(rows.classes) == 2:
        return ece_estimate(rows, bins, positive=1).interval(_STRICT).low
    return metrics["classwise_ece"]["low"] * len(rows.classes) / 2


def judge_spread(rows: Gaussians, summary: Json, bins: int) -> Json:
    # Clusters show their own variance poorly, and least when their errors are small, so their tests are stricter.
    levels = (0.975, 0.95) if rows.cluster is None else (_STRICT, _STRICT)
    held, strict, ratio = (
        summary["metrics"]["coverage"],
        coverage_estimate(rows).interval(levels[0]),
        error_ratio(rows).value,
    )
    averages = (
        f"Its 90% intervals hold {held['value']:.1%} of the true values (95% interval {held['low']:.1%} to "
        f"{held['high']:.1%}), and its errors are {ratio:.2f} times as large as it predicts."
    )
    if not strict.low <= 0.9 <= strict.high:
        status, shape = ("overconfident", "narrow") if strict.value < 0.9 else ("underconfident", "wide")
        slight = max(0.9 - held["low"], held["high"] - 0.9) <= _SLIGHT
        headline = f"The model is {'slightly ' * slight}{status}: its intervals are too {shape}."
        advice = "That is small enough to ignore for most uses." if slight else _remedy(summary)
        return make_verdict(status, headline, averages, advice)
    if ence_estimate(rows, bins).interval(levels[1]).low > 0:
        text = f"{averages} But the predicted error is too small for some rows and too large for others."
        advice = "Trust its intervals on average, not row by row. One scale for all rows cannot correct this."
        return make_verdict("miscalibrated", "The model is calibrated on average only.", text, advice)
    if max(0.9 - held["low"], held["high"] - 0.9) <= TOLERANCE:
        return make_verdict("calibrated", "The model is well calibrated.", averages, _TRUST)
    return make_verdict(
        "inconclusive", "These rows are too few to tell whether the model is calibrated.", averages, _MORE_ROWS
    )
