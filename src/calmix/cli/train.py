import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import calmix
from calmix.cli._options import METHODS, READING, TRAINING, Data, Json, Overwrite, takes
from calmix.cli._terminal import call, say


@takes(*TRAINING, "weight", "group", "positive", "seed", "calibrator", *READING, "date_order")
def train(
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the model and its report in.")],
    method: Annotated[str, Option(metavar="NAME", help=f"auto, {METHODS}.")] = "auto",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the method. Repeatable.")
    ] = None,
    devices: Annotated[int | None, Option(metavar="N", help="GPUs, or CPU processes, on each machine.")] = None,
    nodes: Annotated[int | None, Option(metavar="N", help="Machines that each run this command.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last finished epoch in --out.")] = False,
    overwrite: Overwrite = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Train a calibrated model on a table or on images, and report on it."""
    from calmix._folders import CHECKPOINT, EMBEDDINGS, REPORT
    from calmix._pipeline.layout import ProcessLayout
    from calmix.cli._summary import say_report

    options |= {"devices": devices, "nodes": nodes, "resume": resume, "overwrite": overwrite}
    try:
        summary = call(calmix.train, json, data, out=out, method=method, settings=settings, **options)
    except KeyboardInterrupt:
        if ProcessLayout.from_options(devices, nodes).is_first and (out / CHECKPOINT).exists():
            print("Stopped. The finished epochs are saved: repeat the command with --resume.", file=sys.stderr)
        elif (out / EMBEDDINGS).exists():
            print("Stopped. The embeddings so far are saved: repeat the command to go on.", file=sys.stderr)
        raise
    if summary:
        say("")
        say_report(summary, "test rows")
        say("", f"Saved the run in {out}. Open {out / REPORT} for the report.")
