from pathlib import Path
from typing import Annotated

from typer import Option

from calmix.cli._options import Json, Overwrite
from calmix.cli._terminal import say, say_json, say_metrics, say_wrapped


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the run, reports and samples.")] = Path(
        "calmix-demo"
    ),
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """See mixing, an audit and a calibrator at work, on bundled data. It leaves sample files to try."""
    from calmix._folders import REPORT
    from calmix._workflows.demo import SAMPLES
    from calmix._workflows.demo import demo as run_demo

    if not (summary := say_json(run_demo(out, overwrite).report.to_dict(), json)):
        return
    steps = summary["steps"]
    say("1. Mix")
    say_wrapped(steps["setting"])
    for title, key in (("Before calibration", "uncalibrated"), ("With a temperature", "metrics")):
        columns = {name: result[key] for name, result in summary["methods"].items()}
        say_metrics(title, columns, only=("accuracy", "nll", "ece"))
    say(
        "",
        f"Means of {steps['seeds']} seeds on {summary['rows']:,} test rows, with 95% intervals.",
    )
    say(steps["outcome"])
    say("", "2. Audit the unmixed network")
    say_wrapped("{headline} {text}".format_map(steps["audit"]["verdict"]))
    say("", f"3. Calibrate it with a temperature on {steps['calibration_rows']} other rows, and audit it again")
    say_wrapped("{headline} {text}".format_map(steps["calibrated"]["verdict"]))
    say("", f"Open {out / REPORT} for the report. The README's commands run on the files in {out / SAMPLES}.")
