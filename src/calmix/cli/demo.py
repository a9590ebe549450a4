from pathlib import Path
from typing import Annotated

from typer import Option

from calmix._progress import print_description
from calmix.cli._options import Json, Overwrite
from calmix.cli._terminal import say, say_json, say_metrics


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to save the kernel's run in.")] = Path("calmix-demo"),
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Train on bundled data without mixing, with Mixup and with the kernel."""
    from calmix._folders import REPORT
    from calmix._workflows.demo import demo as run_demo
    from calmix.report._format import HEADLINE

    if not (summary := say_json(run_demo(out, overwrite).report.to_dict(), json)):
        return
    say("Trained on scikit-learn's handwritten digits.")
    print_description({name: summary["description"][name] for name in ("Task", "Rows")})
    for title, key in (("Before calibration", "uncalibrated"), ("After calibration", "metrics")):
        say_metrics(title, {name: result[key] for name, result in summary["methods"].items()}, only=HEADLINE)
    say("", "In brackets are 95% intervals. Lower is better, except for accuracy.")
    say(f"Saved the kernel's run in {out}. Open {out / REPORT} for the report.")
