"""The commands for a saved run: `predict` and `export`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from calmix._models.options import Accelerator, PredictOptions
from calmix._utils.arguments import Flag
from calmix._utils.files import Json, to_json
from calmix._utils.messages import plural, quote
from calmix._utils.options import FRACTION_FLAG, PATH_ARGUMENT, SWITCH_FLAG
from calmix.cli._terminal import command, say, say_table, say_wrapped

if TYPE_CHECKING:
    from calmix._api.predict import PredictSummary
    from calmix._audit.review import ReviewedRow
    from calmix._models.tasks.rules import AppliedRules, DecisionRule, SetRule

# `--per-class` is suggested if the coverage of a class is this far below the level of the sets.
_MAX_COVERAGE_SHORTFALL = 0.05

OverwriteFile = Annotated[
    bool, SWITCH_FLAG, "Replace the output file even if this command did not write it."
]


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The arguments of `calmix export`."""

    run: Annotated[Path, PATH_ARGUMENT, "A folder written by `train` or `calibrate`."]
    out: Annotated[Path, Flag(Path, "FILE", required=True), "The .onnx file to write."]
    level: Annotated[
        float | None,
        FRACTION_FLAG,
        "The coverage of a regression's prediction intervals. The default is 0.9.",
    ] = None
    overwrite: OverwriteFile = False


@dataclass(frozen=True, kw_only=True)
class PredictFileOptions(PredictOptions):
    """The arguments of `calmix predict`."""

    run: Annotated[Path, PATH_ARGUMENT, "A folder written by `train` or `calibrate`."]
    data: Annotated[
        Path,
        PATH_ARGUMENT,
        "The new data: a table or images, or for a calibrator a file of predictions.",
    ]
    out: Annotated[
        Path,
        Flag(Path, "FILE", required=True),
        "The file to write: .csv, .tsv, .csv.gz, .parquet or .feather.",
    ]
    accelerator: Accelerator = None
    overwrite: OverwriteFile = False


@command(PredictFileOptions)
def predict(options: PredictFileOptions, json: bool) -> None:
    """Apply a saved model or calibrator to new data.

    Writes one row for each input row, and can add prediction sets or intervals, abstention and
    decisions.
    """
    from calmix._api.predict import predict_file
    from calmix._api.predict_output import check_output
    from calmix._runs.load import load

    check_output(options.out, options, options.run, options.overwrite)
    predictor = load(options.run, accelerator=options.accelerator)
    summary = predict_file(predictor, options, options.out)
    if json:
        print(to_json(_summary_json(summary)), end="")
        return
    say(
        f"Wrote {plural(summary.n_rows, 'prediction')} to {options.out}, computed on "
        f"{summary.device}.",
        *_summary_lines(summary),
    )


def _summary_json(summary: "PredictSummary") -> Json:
    """Return what `predict --json` prints."""
    from calmix.report._calibrator import rules_json
    from calmix.report._drift import drift_to_json
    from calmix.report._json import review_json

    result = {"task": summary.task, "rows": summary.n_rows, "review": review_json(summary.review)}
    result |= rules_json(summary.rules)
    if summary.outlier_fraction is not None:
        result["outliers"] = summary.outlier_fraction
    if summary.drift is not None:
        result["drift"] = drift_to_json(summary.drift)
    result["device"] = summary.device
    return result


def _summary_lines(summary: "PredictSummary") -> list[str]:
    """Put the summary into sentences."""
    lines = _guarantee_lines(summary.rules)
    shift = summary.rules.prevalence
    if shift:
        lines.append(
            f"The risks of {quote(shift.positive)} were adjusted from a prevalence of "
            f"{shift.old:.3g} to {shift.new:g}."
        )
    lines += _decision_lines(summary.rules)
    if summary.outlier_fraction:
        lines.append(
            f"The column 'outlier' marks {summary.outlier_fraction:.1%} of the rows as "
            "out-of-distribution; about 1% is normal."
        )
    review = summary.review
    if review.least_certain:
        lines.append(f"Least certain: {_places(review.least_certain)} of the input.")
    if review.confidently_wrong:
        lines.append(f"Most confident mistakes: {_places(review.confidently_wrong)}.")
    return lines


def _decision_lines(rules: "AppliedRules") -> list[str]:
    """Give the threshold of each column of decisions, and any recall or precision that it has."""
    if rules.decision:
        lines = [_decision_line("decision", quote(rules.decision.positive), rules.decision)]
        target = rules.decision.target
        subject = "Its"
    elif rules.label_decisions:
        lines = [
            _decision_line(f"decision_{rule.positive}", "yes", rule)
            for rule in rules.label_decisions
        ]
        target = rules.label_decisions[0].target
        subject = "Each label's"
    else:
        return []
    if target:
        population = "data like the calibration set"
        if rules.prevalence:
            population += f" but with a prevalence of {rules.prevalence.new:g}"
        lines.append(
            f"{subject} {target.rate} is at least {target.minimum:g} with 95% confidence, for "
            f"{population}."
        )
    return lines


def _decision_line(column: str, answer: str, rule: "DecisionRule") -> str:
    """Say how many rows a column flags, and from which risk."""
    # A threshold that calmix chose is printed in full, since rounding it could break its guarantee.
    digits = 15 if rule.target else 6
    return (
        f"The column {quote(column)} says {answer} for {rule.acted:.1%} of the rows: those with a "
        f"risk of {rule.threshold:.{digits}g} or more."
    )


def _guarantee_lines(rules: "AppliedRules") -> list[str]:
    """Describe the rules that carry a guarantee: abstention, prediction sets and intervals."""
    lines = []
    abstention = rules.abstention
    if abstention and abstention.threshold is not None:
        lines.append(
            f"At an error rate of {abstention.error_rate:g}, {abstention.answered:.1%} of the rows "
            f"can be answered: those with a confidence of {abstention.threshold:.6g} or more. "
            "The column 'abstain' marks the rest."
        )
    if rules.sets:
        lines += _set_lines(rules.sets)
    intervals = rules.intervals
    if intervals and math.isfinite(intervals.mean_width):
        lines.append(
            f"At a level of {intervals.coverage:g}, the prediction intervals are "
            f"{intervals.mean_width:.4g} wide on average."
        )
    if lines:
        lines.append("That holds for data like the calibration set.")
    return lines


def _set_lines(sets: "SetRule") -> list[str]:
    """Describe the size of the prediction sets, and the class that they cover least."""
    lines = [
        f"At a level of {sets.coverage:g}, the prediction sets contain "
        f"{sets.mean_size:.2f} classes on average."
    ]
    worst = sets.worst_class
    if worst:
        line = (
            f"Their worst class is {quote(worst.name)}: they covered {worst.coverage:.1%} of its "
            "rows in the calibration set."
        )
        if worst.coverage < sets.coverage - _MAX_COVERAGE_SHORTFALL:
            line += " Pass --per-class to cover each class."
        lines.append(line)
    return lines


def _places(rows: "tuple[ReviewedRow, ...]") -> str:
    """Say where the rows are in the input, as in "lines 4, 17"."""
    if rows[0].line is not None:
        unit = "line"
    elif rows[0].file is not None:
        unit = "file"
    else:
        unit = "row"
    places = ", ".join(str(getattr(row, unit)) for row in rows)
    ending = "s" if len(rows) > 1 else ""
    return f"{unit}{ending} {places}"


@command(ExportOptions)
def export(options: ExportOptions, json: bool) -> None:
    """Export a saved model or calibrator to ONNX.

    Writes one graph, which onnxruntime can serve without calmix.
    """
    from calmix._export import export_run

    result = export_run(options.run, options.out, options.level, options.overwrite)
    if json:
        print(to_json(result.to_dict()), end="")
        return
    say(
        f"Wrote {options.out}. On synthetic rows it differs from the run by at most "
        f"{result.difference:.1g}."
    )
    graph = result.graph
    say_table(["Input", "Contents"], graph.inputs.items())
    say(
        "",
        f"Its outputs are {', '.join(graph.outputs)}.",
        "The classes and thresholds are in its metadata.",
    )
    for limit in graph.limits:
        say_wrapped(limit, "- ")
