import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from calmix._errors import suppress_warnings
from calmix.cli import _options as shared
from calmix.cli._terminal import progress_bar, say, say_facts, say_report


def train(
    data: shared.Data,
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the model and its report in.")],
    target: shared.Target = None,
    task: shared.Task = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
    group: shared.Group = None,
    test: shared.Test = None,
    split_by: shared.SplitBy = None,
    time: shared.Time = None,
    method: Annotated[str, Option(metavar="NAME", help=f"auto, {shared.METHODS}.")] = "auto",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the method. Repeatable.")
    ] = None,
    epochs: shared.Epochs = None,
    seed: shared.Seed = 0,
    calibrator: shared.Calibrator = "auto",
    model: shared.Model = None,
    size: shared.Size = None,
    augment: shared.Augment = None,
    devices: Annotated[int | None, Option(metavar="N", help="GPUs, or CPU processes, on each machine.")] = None,
    nodes: Annotated[int | None, Option(metavar="N", help="Machines that each run this command.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last finished epoch in --out.")] = False,
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    encoding: shared.Encoding = None,
    sep: shared.Sep = None,
    decimal: shared.Decimal = None,
    skip_rows: shared.SkipRows = 0,
    sheet: shared.Sheet = None,
    na: shared.Na = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Train a calibrated model on a table or on images, and report on it."""
    setup = shared.setup(locals())
    from calmix._folders import CHECKPOINT, REPORT, to_json
    from calmix._training import command
    from calmix._training.layout import Layout

    layout = Layout.asked(devices, nodes)
    first, told = layout.is_first, set[str]()

    def understood(facts: Mapping[str, str]) -> None:
        if first and not json:
            say_facts({name: fact for name, fact in facts.items() if name not in told})
            told.update(facts)

    try:
        with progress_bar(shown=first) as progress, nullcontext() if first else suppress_warnings():
            request = command.Request(
                setup=setup,
                out=out,
                method=method,
                settings=settings or (),
                seed=seed,
                layout=layout,
                resume=resume,
                overwrite=overwrite,
                understood=understood,
                progress=progress,
            )
            run = command.train(request)
    except KeyboardInterrupt:
        if first and (out / CHECKPOINT).exists():
            print("Stopped. The finished epochs are saved: repeat the command with --resume.", file=sys.stderr)
        raise
    if run is None:
        return
    if json:
        print(to_json(run.report.to_dict()), end="")
        return
    understood(run.report._context.facts)
    say("")
    say_report(run.report.to_dict(), "test rows")
    say("", f"Saved the run in {out}. Open {out / REPORT} for the report.")
