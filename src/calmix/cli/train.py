from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from calmix._errors import check_count, noted
from calmix.cli import _options as shared
from calmix.cli._terminal import progress_bar, say, say_facts, say_report

_METHODS = "auto, sk, none, mixup, manifold, local, cmixup, quantile, mixup-io, regmixup, mit, rankmixup or cutmix."


def train(
    data: Annotated[Path, Argument(help="A table: CSV, TSV, Parquet or a spreadsheet.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the model and its report in.")],
    target: Annotated[str | None, Option(metavar="COL", help="The column to predict.")] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="classification or regression, if not plain.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="COL", help="A column not to learn from. Repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COL", help="A column whose numbers are codes. Repeatable.")
    ] = None,
    group: shared.Group = None,
    test: Annotated[Path | None, Option(metavar="DATA", help="Test on this table, not on a fifth of DATA.")] = None,
    method: Annotated[str, Option(metavar="NAME", help=_METHODS)] = "auto",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the method. Repeatable.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Run this many epochs, and keep the best.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Decides the split, the starting weights and the mixing.")] = 0,
    calibrator: shared.Calibrator = "auto",
    overwrite: shared.Overwrite = False,
    json: shared.Json = False,
    encoding: shared.Encoding = None,
    sep: shared.Sep = None,
    decimal: shared.Decimal = None,
    skip_rows: shared.SkipRows = 0,
    sheet: shared.Sheet = None,
    na: shared.Na = None,
) -> None:
    """Train a calibrated model on a table, and report on it."""
    from calmix._folders import REPORT, check_writable, to_json
    from calmix._saved.repairing import check_calibrator
    from calmix._tables.read import read_table
    from calmix._training.rows import Columns, prepare

    if epochs is not None:
        check_count("--epochs", epochs, 1, 100_000)
    options = shared.reading(encoding, sep, decimal, skip_rows, sheet, na)
    check_writable(out, overwrite, [data, test])
    with noted() as notes:
        columns = Columns(target, task, drop or (), categorical or (), group)
        rows = prepare(read_table(data, options), columns, None if test is None else read_table(test, options), seed)
        check_calibrator(calibrator, rows.target.task)

        from calmix._training.methods import candidates

        methods = candidates(method, settings or (), rows.target.task)
        if not json:
            say_facts(rows.facts())
        with progress_bar() as progress:
            from calmix._training import tables

            run = tables.train(
                rows, methods, epochs=epochs, seed=seed, calibrator_name=calibrator, progress=progress, notes=notes
            )
    run.save(out, overwrite)
    if json:
        print(to_json(run.report.to_dict()), end="")
        return
    say_facts({name: fact for name, fact in run.report._context.facts.items() if name not in rows.facts()})
    say("")
    say_report(run.report.to_dict(), "test rows")
    say("", f"Saved the run in {out}. Open {out / REPORT} for the report.")
