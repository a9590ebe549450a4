import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import calmix
from calmix.cli import _options as shared
from calmix.cli._terminal import call, say, say_report


def train(
    data: shared.Data,
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the model and its report in.")],
    target: shared.Target = None,
    task: shared.Task = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
    group: shared.Group = None,
    weight: shared.Weight = None,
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
    arguments = dict(locals())
    from calmix._folders import CHECKPOINT, REPORT
    from calmix._pipeline.layout import ProcessLayout

    try:
        summary = call(calmix.train, arguments)
    except KeyboardInterrupt:
        if ProcessLayout.from_options(devices, nodes).is_first and (out / CHECKPOINT).exists():
            print("Stopped. The finished epochs are saved: repeat the command with --resume.", file=sys.stderr)
        raise
    if summary:
        say("")
        say_report(summary, "test rows")
        say("", f"Saved the run in {out}. Open {out / REPORT} for the report.")
