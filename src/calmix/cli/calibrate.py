from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from calmix._progress import print_description
from calmix.cli import _options as shared
from calmix.cli._terminal import say, say_json, say_report


def calibrate(
    predictions: Annotated[Path, Argument(help="Labelled predictions for rows that the model did not train on.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the calibrator and its report in.")],
    calibrator: shared.Calibrator = "auto",
    group: shared.Group = None,
    weight: shared.Weight = None,
    cluster: shared.Cluster = None,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    label: shared.Label = None,
    probs: shared.Probs = None,
    logits: shared.Logits = None,
    prediction: shared.Prediction = None,
    confidence: shared.Confidence = None,
    mean: shared.Mean = None,
    std: shared.Std = None,
    encoding: shared.Encoding = None,
    sep: shared.Sep = None,
    decimal: shared.Decimal = None,
    skip_rows: shared.SkipRows = 0,
    sheet: shared.Sheet = None,
    na: shared.Na = None,
) -> None:
    """Fit a calibrator to a model's predictions. Apply it with `predict`."""
    arguments = dict(locals())
    from calmix._folders import REPORT
    from calmix._workflows.calibrate import calibrate_file

    if not (
        summary := say_json(calibrate_file(predictions, out, calibrator, overwrite, arguments).report.to_dict(), json)
    ):
        return
    print_description(summary["description"])
    say("")
    say_report(summary, "rows")
    say("", f"Saved the calibrator in {out}. Open {out / REPORT} for the report.")
    say(f"Apply it with: calmix predict {out} NEW_PREDICTIONS --out calibrated.csv")
