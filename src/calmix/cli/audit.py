import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from calmix._errors import CalmixError, warn
from calmix._progress import printable
from calmix.cli._options import PREDICTIONS, READING, Json, takes
from calmix.cli._terminal import say, say_json


@takes("positive", "group", "weight", "cluster", *PREDICTIONS, "correct", "multilabel", *READING)
def audit(
    predictions: Annotated[Path, Argument(help="A table or an .npz file of predictions, with their labels.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Write report.html and metrics.json here.")] = None,
    bins: Annotated[int, Option(metavar="N", help="How many bins the calibration errors use.")] = 15,
    threshold: Annotated[
        list[float] | None, Option(metavar="P", help="Give the counts and net benefit at this risk. Repeatable.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="Compare with another model's predictions for the same rows.")
    ] = None,
    level: Annotated[
        float | None, Option(metavar="SHARE", help="Judge the intervals in 'low' and 'high', which should hold this.")
    ] = None,
    fail_if_miscalibrated: Annotated[
        bool, Option("--fail-if-miscalibrated", help="Exit with 1 if any finding is material.")
    ] = False,
    max_ece: Annotated[
        float | None, Option(metavar="X", help="Exit with 1 if the ECE's whole 95% interval is above this.")
    ] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Judge any model's confidence from its predictions."""
    from calmix._folders import REPORT, check_replaceable_report
    from calmix.cli._summary import say_report
    from calmix.report._audit import audit_file
    from calmix.report._result import write_result

    if max_ece is not None and not 0 <= max_ece <= 1:
        raise CalmixError(f"--max-ece must be a fraction from 0 to 1, not {max_ece:g}. Write 5% as 0.05.")
    if out is not None:
        check_replaceable_report(out)
    report = audit_file(predictions, bins, options | {"threshold": threshold, "baseline": baseline, "level": level})
    summary = report.to_dict()
    if max_ece is not None and summary["task"] == "regression":
        raise CalmixError("--max-ece is for classification, and these are a regression's predictions.")
    if out is not None:
        write_result(report, out)
    if say_json(summary, json):
        say_report(summary, "rows")
        say(*summary["notes"][-1:] if summary.get("zero_probability_rows") else ())  # the others were warnings
        say("", "Add --out DIR for a report with plots." if out is None else f"Open {out / REPORT} for the report.")
    failures = []
    material = next((one["text"] for one in summary["verdict"]["findings"] if one["material"]), None)
    if fail_if_miscalibrated and material:
        failures.append(f"the model has a material fault. {material}")
    if (
        max_ece is not None
        and (low := max(one["metrics"]["ece"]["low"] for one in summary.get("labels", [summary]))) > max_ece
    ):
        failures.append(f"the ECE is at least {low:.4g}, which is above --max-ece {max_ece:g}.")
    if max_ece is not None and material and not failures:
        warn(
            f"--max-ece {max_ece:g} passes this model, but it has a material fault. {material} To fail on such a "
            "fault, pass --fail-if-miscalibrated."
        )
    for failure in failures:
        print(f"Failed: {printable(failure)}", file=sys.stderr)
    if failures:
        raise Exit(1)
