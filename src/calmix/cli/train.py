import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from calmix._errors import quietly
from calmix.cli import _options as shared
from calmix.cli._terminal import progress_bar, say, say_facts, say_report

_DATA = "A table; a folder of class folders; an .npz of x and y; or cifar10, cifar100 or fashion-mnist."
_AUGMENTS = "auto, none, crop, crop-flip, jitter, autoaugment or randaugment."
_METHODS = "auto, sk, none, mixup, manifold, local, cmixup, quantile, mixup-io, regmixup, mit, rankmixup or cutmix."


def train(
    data: Annotated[Path, Argument(help=_DATA)],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the model and its report in.")],
    target: Annotated[str | None, Option(metavar="COL", help="The column to predict.")] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="classification or regression, if not plain.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="COL", help="A column not to learn from. Repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COL", help="A column whose numbers are codes. Repeatable.")
    ] = None,
    group: shared.Group = None,
    test: Annotated[Path | None, Option(metavar="DATA", help="Test on these rows, not on a fifth of DATA.")] = None,
    split_by: Annotated[
        str | None, Option(metavar="COL", help="Keep the rows that share a value here, such as a patient's, together.")
    ] = None,
    time: Annotated[str | None, Option(metavar="COL", help="Split in this column's order; test on the latest.")] = None,
    method: Annotated[str, Option(metavar="NAME", help=_METHODS)] = "auto",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the method. Repeatable.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Run this many epochs, and keep the best.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Decides the split, the starting weights and the mixing.")] = 0,
    calibrator: shared.Calibrator = "auto",
    model: Annotated[str | None, Option(metavar="NAME", help="convnet, resnet18, resnet34 or timm/NAME.")] = None,
    size: Annotated[int | None, Option(metavar="N", help="The longer side, in pixels, to scale pictures to.")] = None,
    augment: Annotated[str | None, Option(metavar="NAME", help=_AUGMENTS)] = None,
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
    """Train a calibrated model on a table or on pictures, and report on it."""
    from calmix._folders import CHECKPOINT, REPORT, to_json
    from calmix._training import command
    from calmix._training.layout import Layout
    from calmix._training.rows import Columns

    layout = Layout.asked(devices, nodes)
    first, told = layout.is_first, set[str]()

    def understood(facts: Mapping[str, str]) -> None:
        if first and not json:
            say_facts({name: fact for name, fact in facts.items() if name not in told})
            told.update(facts)

    try:
        with progress_bar(shown=first) as progress, nullcontext() if first else quietly():
            request = command.Request(
                data=data,
                out=out,
                test=test,
                reading=shared.reading(encoding, sep, decimal, skip_rows, sheet, na, date_order),
                columns=Columns(target, task, drop or (), categorical or (), group, split_by, time),
                method=method,
                settings=settings or (),
                epochs=epochs,
                seed=seed,
                calibrator=calibrator,
                model=model,
                size=size,
                augment=augment,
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
