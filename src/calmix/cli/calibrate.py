from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from calmix._errors import collect_warnings, quote
from calmix.cli import _options as shared
from calmix.cli._terminal import say, say_facts, say_report


def calibrate(
    predictions: Annotated[Path, Argument(help="Labelled predictions for rows that the model did not train on.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the calibrator and its report in.")],
    calibrator: shared.Calibrator = "auto",
    group: shared.Group = None,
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
    """Fit a repair for a model's confidence. Apply it with `predict`."""
    roles, options = shared.predictions(locals())
    from calmix._folders import REPORT, check_writable, to_json
    from calmix._saved import repairing
    from calmix._tables.predictions import read_predictions

    repairing.check_calibrator(calibrator)
    check_writable(out, overwrite, [predictions])
    with collect_warnings() as notes:
        given = read_predictions(predictions, roles, options)
        run = repairing.calibrate(given, calibrator, roles, quote(predictions.name), notes)
    run.save(out, overwrite)
    if json:
        print(to_json(run.report.to_dict()), end="")
        return
    say_facts(run.report._context.facts)
    say("")
    say_report(run.report.to_dict(), "rows")
    say("", f"Saved the calibrator in {out}. Open {out / REPORT} for the report.")
    say(f"Apply it with: calmix predict {out} NEW_PREDICTIONS --out calibrated.csv")
