from pathlib import Path
from typing import Annotated, Any

from typer import Option

import calmix
from calmix.cli._options import READING, TRAINING, Data, Json, takes
from calmix.cli._terminal import call, say, say_table, say_verdict

_STORAGE = "A database that several workers share. By default it is an SQLite file in --out."


@takes(*TRAINING, "weight", "seed", *READING, "date_order")
def tune(
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the study and its page. A second call continues.")],
    method: Annotated[str, Option(metavar="NAME", help="The method whose settings to tune, as for train.")] = "sk",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting to keep fixed. Repeatable.")
    ] = None,
    trials: Annotated[int, Option(metavar="N", help="How many trials this call adds to the study.")] = 20,
    storage: Annotated[str | None, Option(metavar="URL", help=_STORAGE)] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Search a method's settings on validation rows, and print the train command for the best."""
    from calmix._folders import REPORT
    from calmix.report._format import figure
    from calmix.report._tuning import metric_titles, setting_words

    options |= {"method": method, "settings": settings, "trials": trials, "storage": storage}
    if not (summary := call(calmix.tune, json, data, out=out, **options)):
        return
    say("")
    say_verdict(summary["verdict"])
    lines = (
        [
            title,
            figure(summary["unmixed"][key]),
            figure(best["metrics"][key]),
            ", ".join(setting_words(best["settings"])),
        ]
        for (key, best), title in zip(summary["best_by_metric"].items(), metric_titles(summary).values(), strict=True)
    )
    say_table([f"{summary['rows']:,} validation rows", "No mixing", "Best", "With"], lines)
    say("", f"Open {out / REPORT} for the landscapes. To train with the best settings:", "", summary["command"])
