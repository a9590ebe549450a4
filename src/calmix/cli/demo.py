from pathlib import Path
from typing import Annotated

from typer import Option

from calmix.cli import _options as shared
from calmix.cli._terminal import progress_bar, say, say_facts, say_metrics


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to save the kernel's run in.")] = Path("calmix-demo"),
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
) -> None:
    """Train on bundled data without mixing, with Mixup and with the kernel."""
    from calmix._folders import METRICS, REPORT, check_writable, to_json

    overwrite = overwrite or ((out / METRICS).is_file() and b'"demo": true' in (out / METRICS).read_bytes())
    check_writable(out, overwrite)
    with progress_bar() as progress:
        from calmix._experiments import demo as experiment
        from calmix.report._measures import HEADLINE

        run, results = experiment.demo(progress)
    run.save(out, overwrite)
    if json:
        print(to_json(run.report.to_dict()), end="")
        return
    context = run.report._context
    say(f"{context.title}.")
    say_facts({name: context.facts[name] for name in ("Task", "Rows")})
    for title, key in (("Before calibration", "uncalibrated"), ("After calibration", "metrics")):
        say_metrics(title, {name: result[key] for name, result in results.items()}, only=HEADLINE)
    say("", "In brackets are 95% intervals. Lower is better, except for accuracy.")
    say(f"Saved the kernel's run in {out}. Open {out / REPORT} for the report.")
