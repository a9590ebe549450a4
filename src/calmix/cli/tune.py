from pathlib import Path
from typing import Annotated

from typer import Option

from calmix._errors import needs_extra
from calmix.cli import _options as shared
from calmix.cli._terminal import progress_bar, say, say_facts, say_table, say_verdict

_STORAGE = "A database that several workers share. By default it is an SQLite file in --out."


def tune(
    data: shared.Data,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the study and its page. A second call continues.")],
    target: shared.Target = None,
    task: shared.Task = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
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
    setup = shared.setup(locals())
    with needs_extra("tune", "calmix tune"):
        from calmix._experiments.tune import Tuner
    from calmix._folders import REPORT, to_json
    from calmix.report._measures import figure
    from calmix.report._tuning import spelled

    with progress_bar() as progress:
        tuning = Tuner(
            setup=setup,
            out=out,
            method=method,
            settings=settings or (),
            trials=trials,
            seed=seed,
            storage=storage,
            understood=(lambda _: None) if json else say_facts,
            progress=progress,
        ).run()
    summary = tuning.to_dict()
    if json:
        print(to_json(summary), end="")
        return
    say("")
    say_verdict(summary["verdict"])
    lines = (
        [title, figure(summary["unmixed"][key]), figure(best["metrics"][key]), ", ".join(spelled(best["settings"]))]
        for (key, best), title in zip(summary["best_by_metric"].items(), tuning._titles.values(), strict=True)
    )
    say_table([f"{summary['rows']:,} validation rows", "No mixing", "Best", "With"], lines)
    say("", f"Open {out / REPORT} for the landscapes. To train with the best settings:", "", summary["command"])
