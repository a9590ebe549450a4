from pathlib import Path
from typing import Annotated

from typer import Option

import calmix
from calmix.cli import _options as shared
from calmix.cli._terminal import call, say, say_table, say_verdict

_STORAGE = "A database that several workers share. By default it is an SQLite file in --out."


def tune(
    data: shared.Data,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the study and its page. A second call continues.")],
    target: shared.Target = None,
    task: shared.Task = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
    weight: shared.Weight = None,
    test: shared.Test = None,
    split_by: shared.SplitBy = None,
    time: shared.Time = None,
    method: Annotated[str, Option(metavar="NAME", help="The method whose settings to tune, as for train.")] = "sk",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting to keep fixed. Repeatable.")
    ] = None,
    trials: Annotated[int, Option(metavar="N", help="How many trials this call adds to the study.")] = 20,
    storage: Annotated[str | None, Option(metavar="URL", help=_STORAGE)] = None,
    epochs: shared.Epochs = None,
    seed: shared.Seed = 0,
    model: shared.Model = None,
    size: shared.Size = None,
    augment: shared.Augment = None,
    json: shared.Json = False,
    encoding: shared.Encoding = None,
    sep: shared.Sep = None,
    decimal: shared.Decimal = None,
    skip_rows: shared.SkipRows = 0,
    sheet: shared.Sheet = None,
    na: shared.Na = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Search a method's settings on validation rows, and print the train command for the best."""
    arguments = dict(locals())
    from calmix._folders import REPORT
    from calmix.report._format import figure
    from calmix.report._tuning import metric_titles, setting_words

    if not (summary := call(calmix.tune, arguments)):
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
