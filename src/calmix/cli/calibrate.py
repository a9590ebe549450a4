from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from calmix._progress import print_description
from calmix._shell import command, path_word
from calmix.cli._options import PREDICTIONS, READING, Json, Overwrite, takes
from calmix.cli._terminal import say, say_json


@takes("calibrator", "positive", "group", "weight", "cluster", *PREDICTIONS, "correct", "multilabel", *READING)
def calibrate(
    predictions: Annotated[Path, Argument(help="Labelled predictions for rows that the model did not train on.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the calibrator and its report in.")],
    overwrite: Overwrite = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Fit a calibrator to a model's predictions. Apply it with `predict`."""
    from calmix._folders import REPORT
    from calmix._workflows.calibrate import calibrate_file
    from calmix.cli._summary import say_report

    run = calibrate_file(predictions, out, overwrite, options)
    if not (summary := say_json(run.report.to_dict(), json)):
        return
    print_description(summary["description"])
    say("")
    say_report(summary, "rows")
    say("", f"Saved the calibrator in {out}. Open {out / REPORT} for the report.")
    say(
        f"Apply it with: {command(['calmix', 'predict', path_word(out), 'NEW_PREDICTIONS', '--out', 'calibrated.csv'])}"
    )
