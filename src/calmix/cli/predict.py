from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from calmix._errors import plural, quote
from calmix.cli._options import PREDICTIONS, READING, Json, takes
from calmix.cli._terminal import say, say_json


@takes("positive", "accelerator", *PREDICTIONS, *READING, "date_order")
def predict(
    run: Annotated[Path, Argument(help="A folder written by `train` or `calibrate`.")],
    data: Annotated[Path, Argument(help="A table, images, or for a calibrator a file of predictions.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write: .csv, .tsv, .csv.gz, .parquet or .feather.")],
    keep: Annotated[list[str] | None, Option(metavar="COL", help="A column to copy across. Repeatable.")] = None,
    error_rate: Annotated[
        float | None, Option(metavar="RATE", help="Mark the rows to abstain on, to keep errors below this.")
    ] = None,
    level: Annotated[
        float | None, Option(metavar="SHARE", help="Add sets or intervals that hold the truth this often.")
    ] = None,
    per_class: Annotated[bool, Option("--per-class", help="Keep that --level within each class.")] = False,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Add a decision: the positive class from this risk on.")
    ] = None,
    costs: Annotated[
        str | None, Option(metavar="FP:FN", help="Set that threshold from the costs of the two errors, such as 1:9.")
    ] = None,
    prevalence: Annotated[
        float | None, Option(metavar="P", help="Move the risks to rows in which the positive class has this share.")
    ] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Apply a saved model or calibrator: one row out for each row in."""
    from calmix._workflows.predict import predict_file

    options |= {"keep": keep, "error_rate": error_rate, "level": level, "per_class": per_class}
    options |= {"threshold": threshold, "costs": costs, "prevalence": prevalence}
    if summary := say_json(predict_file(run, data, out, options), json):
        wrote = f"Wrote {plural(summary['rows'], 'prediction')} to {out}, computed on {summary['device']}."
        say(wrote, *_summary_lines(summary))


def _summary_lines(summary: dict[str, Any]) -> list[str]:
    lines = []
    if (rule := summary.get("abstain")) and rule["threshold"] is not None:
        lines.append(
            f"At an error rate of {rule['error_rate']:g}, {rule['answered']:.1%} of the rows can be answered: those "
            f"with a confidence of {rule['threshold']:.6g} or more. The column 'abstain' marks the rest."
        )
    if (rule := summary.get("conformal")) and rule["size"] is not None:
        what = "intervals are {:.4g} wide" if summary["task"] == "regression" else "sets hold {:.2f} classes"
        lines.append(f"At a level of {rule['level']:g}, the {what.format(rule['size'])} on average.")
        if worst := rule.get("worst_class"):
            short = worst["covered"] < rule["level"] - 0.05
            lines.append(
                f"Their worst class is {quote(worst['class'])}: they held {worst['covered']:.1%} of its held-out rows."
                + " Pass --per-class to cover each class." * short
            )
    if lines:
        lines.append("This is approximate: the held-out rows that it rests on also served to calibrate.")
    if rule := summary.get("prevalence"):
        lines.append(
            f"The risks of {quote(rule['positive'])} were moved from a prevalence of {rule['old']:.3g} to "
            f"{rule['new']:g}."
        )
    if rule := summary.get("decision"):
        lines.append(
            f"The column 'decision' says {quote(rule['positive'])} for {rule['acted']:.1%} of the rows: those with a "
            f"risk of {rule['threshold']:.6g} or more."
        )
    if share := summary.get("outliers"):
        lines.append(f"The column 'outlier' marks {share:.1%} of the rows as unlike the training rows; 1% is normal.")
    for key, title in (("least_certain", "Least certain, to label next"), ("confidently_wrong", "Confidently wrong")):
        if rows := summary["review"][key]:
            unit = next(key for key in ("line", "file", "row") if key in rows[0])
            lines.append(f"{title}: {unit}{'s' * (len(rows) > 1)} {', '.join(str(row[unit]) for row in rows)}.")
    return lines
