"""The words, JSON and plots for a model's results under shifts and on out-of-distribution sets.

`calmix train` shows only the plots for noise and blur, and `calmix.nn.evaluate` shows all of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from calmix._audit.ood import OodResult
from calmix._audit.robustness import CorruptionResult, Robustness, ShiftResult
from calmix._data.scored import ScoredSet
from calmix._utils.files import Json
from calmix._utils.messages import plural, quote, quote_all
from calmix.report._format import confidence_interval, format_percent, join_sentences
from calmix.report._json import metrics_json
from calmix.report._worded_verdict import WordedVerdict

if TYPE_CHECKING:
    from markupsafe import Markup

# The title of the horizontal axis in the plot of each corruption.
_CORRUPTION_AXES = {
    "noise": "Noise (% of the pixel range)",
    "blur": "Blur (% of the image's side)",
}


def corruption_figures(levels: Mapping[str, Sequence[CorruptionResult]]) -> dict[str, "Markup"]:
    """Draw the metrics against the level of each corruption that was applied."""
    # matplotlib takes a second to import.
    from calmix.plots._experiments import draw_robustness
    from calmix.report._html import svg

    figures = {}
    for name, results in levels.items():
        if len(results) > 1:
            draw = partial(draw_robustness, results=results, cause=_CORRUPTION_AXES[name])
            figures[name] = svg(f"Results under {name}", draw)
    return figures


def robustness_figures(robustness: Robustness | None) -> dict[str, "Markup"]:
    """Draw the plots for any corruptions among the shifts."""
    shifts = robustness.shifts if robustness else {}
    return corruption_figures({name: shift.levels for name, shift in shifts.items()})


def describe_test_set(test_set: ScoredSet, calibrator_name: str | None) -> dict[str, str]:
    """Say, by heading, what the audited rows are, and which calibrator was applied."""
    examples = plural(test_set.n_examples, "example")
    rows = f"{examples}, numbered in the order of the loader"
    if test_set.is_dense:
        rows = f"The {test_set.n_labels:,} labelled pixels or tokens of {examples}"
        if len(test_set.y) < test_set.n_labels:
            rows += f", sampled at random down to {len(test_set.y):,}"
        rows += ". A row has the number of its example, in the order of the loader."
    return {"Rows": rows, "Calibrator": calibrator_name} if calibrator_name else {"Rows": rows}


def levels_json(results: Sequence[CorruptionResult]) -> list[Json]:
    """Give the metrics at each level of a corruption."""
    return [
        {"level": result.level, **metrics_json(result.metrics), "outliers": result.outlier_rate}
        for result in results
    ]


def robustness_json(robustness: Robustness) -> Json:
    """Return the keys that `calmix.nn.evaluate` adds to an audit's JSON."""
    score = "outlier_score" if robustness.has_detector else "confidence"
    return {
        "outliers": robustness.unshifted.outlier_rate,
        "shifts": {name: _shift_json(shift) for name, shift in robustness.shifts.items()},
        "ood": {name: _ood_json(result, score) for name, result in robustness.ood.items()},
    }


def _shift_json(shift: ShiftResult) -> Json:
    content: Json = {"examples": shift.examples, "status": str(shift.verdict.status)}
    content |= metrics_json(shift.metrics)
    content["outliers"] = shift.outlier_rate
    if shift.levels:
        content["level"] = shift.levels[-1].level
        content["levels"] = levels_json(shift.levels)
    return content


def _ood_json(result: OodResult, score: str) -> Json:
    estimates = {
        "auroc": result.auroc,
        "fpr_at_95_tpr": result.false_positive_rate,
        "flagged": result.flagged,
    }
    return {"examples": result.rows, "score": score, **metrics_json(estimates)}


def add_robustness(verdict: WordedVerdict, robustness: Robustness) -> WordedVerdict:
    """Add the shifts that break calibration, and the OOD set that is hardest to detect.

    Without them, a reader could take a good verdict to hold for every input on the page.
    """
    failed = [name for name, shift in robustness.shifts.items() if shift.has_material_error]
    under_shift = ""
    action = verdict.action
    if failed:
        noun = "the shift" if len(failed) == 1 else "the shifts"
        under_shift = f"Calibration errors were found under {noun} {quote_all(failed)}."
        if not any(finding.is_material for finding in verdict.findings):
            action = (
                f"{action} Do not rely on the probabilities for inputs with {noun} named above."
            )
    found = join_sentences(verdict.found, under_shift, _describe_hardest_ood_set(robustness.ood))
    how_to = verdict.how_to  # Any text here is the command that recalibrates a file of predictions.
    if how_to:
        how_to = "To recalibrate, wrap the model in `calmix.nn.Calibrated`."
    return replace(verdict, found=found, action=action, how_to=how_to)


def _describe_hardest_ood_set(results: Mapping[str, OodResult]) -> str:
    """Describe the out-of-distribution set with the lowest AUROC, or return "" without any."""
    if not results:
        return ""
    name = min(results, key=lambda name: results[name].auroc.value)
    result = results[name]
    subject = f"the out-of-distribution set {quote(name)}"
    if len(results) > 1:
        subject = f"the hardest out-of-distribution set, {quote(name)}"
    auroc = f"{result.auroc.value:.3f} {confidence_interval(result.auroc, '{:.3f}'.format)}"
    if result.flagged is None:
        return f"For {subject}, low confidence detects the examples with an AUROC of {auroc}."
    return (
        f"For {subject}, {format_percent(result.flagged.value)} of the examples are flagged "
        f"{confidence_interval(result.flagged, format_percent)}, and the AUROC is {auroc}."
    )
