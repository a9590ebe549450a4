"""All of `calmix train`, from what the user typed to a run that is ready to save."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from calmix._errors import CalmixError, check_count, noted, shown, warn
from calmix._folders import CHECKPOINT, check_writable, is_run
from calmix._images.listing import Listing
from calmix._images.sources import read_source
from calmix._saved.predictor import Run
from calmix._saved.repairing import check_calibrator
from calmix._tables.options import ReadOptions
from calmix._tables.read import read_table
from calmix._tables.table import Table
from calmix._training import table_rows
from calmix._training.layout import Layout
from calmix._training.rows import MAX_EPOCHS, Columns


@dataclass(frozen=True, kw_only=True)
class Request:
    data: Path
    out: Path
    test: Path | None
    reading: ReadOptions
    columns: Columns
    method: str
    settings: Sequence[str]
    epochs: int | None
    seed: int
    calibrator: str
    model: str | None
    size: int | None
    augment: str | None
    layout: Layout
    resume: bool
    overwrite: bool
    understood: Callable[[Mapping[str, str]], None]  # told the facts before training starts
    progress: Callable[[str, float, int], None]


def train(request: Request) -> Run | None:
    """Saves the run and returns it, in the first process. Torch is imported only once the input has passed."""
    if request.epochs is not None:
        check_count("--epochs", request.epochs, 1, MAX_EPOCHS)
    check_calibrator(request.calibrator)
    with noted() as notes:
        replacing = request.layout.is_first and _check_folder(request)
        source = read_source(request.data, request.reading, request.columns.names)
        run = _table(source, request, notes) if isinstance(source, Table) else _pictures(source, request, notes)
    if run is not None:
        run.save(request.out, replacing or not isinstance(source, Table))  # its own checkpoint is there by now
    return run


def _check_folder(request: Request) -> bool:
    """Whether a finished run in the folder may be replaced."""
    folder, unfinished = request.out, (request.out / CHECKPOINT).exists()
    if request.resume and not unfinished:
        if is_run(folder):
            raise CalmixError(f"The run in {shown(folder, 200)} is finished, so there is nothing to resume.")
        warn(f"{shown(folder, 200)} has no checkpoint, so training starts from the beginning.")
    if request.data.is_dir() and folder.resolve().is_relative_to(request.data.resolve()):
        raise CalmixError(
            f"--out {shown(folder, 200)} would be read as a class. Choose a folder outside the pictures'."
        )
    replacing = request.overwrite or (request.resume and unfinished)
    check_writable(folder, replacing, [request.data, request.test])
    return replacing


def _table(table: Table, request: Request, notes: list[str]) -> Run:
    asked = {
        "--model": request.model not in (None, "mlp"),
        "--size": request.size is not None,
        "--resume": request.resume,
    }
    asked |= {"--augment": request.augment not in (None, "none"), "More than one process": request.layout.size > 1}
    if flag := next((flag for flag, given in asked.items() if given), None):
        raise CalmixError(
            f"{flag} is for pictures, and {table.source} was read as a table: none of its columns names pictures "
            "that exist. Paths are taken from the table's folder."
        )
    test = None if request.test is None else read_table(request.test, request.reading)
    rows = table_rows.prepare(table, request.columns, test, request.seed)
    check_calibrator(request.calibrator, rows.target.task)
    from calmix._training.methods import named

    method = named(request.method, request.settings, rows.target.task)
    request.understood(rows.facts)
    from calmix._training import tables

    return tables.train(
        rows,
        method,
        epochs=request.epochs,
        seed=request.seed,
        calibrator=request.calibrator,
        progress=request.progress,
        notes=notes,
    )


def _pictures(listings: dict[str, Listing], request: Request, notes: list[str]) -> Run | None:
    from calmix._training import images, picture_rows

    wishes = picture_rows.Wishes(request.model, request.size, request.augment)
    rows = picture_rows.prepare(listings, request.columns, request.test, request.reading, wishes, request.seed)
    check_calibrator(request.calibrator, rows.target.task)
    epochs = request.epochs or images.planned_epochs(rows)
    method = images.chosen_method(request.method, request.settings, rows, epochs)
    request.understood(rows.facts)
    return images.train(
        rows,
        method,
        epochs=epochs,
        folder=request.out,
        resume=request.resume,
        layout=request.layout,
        seed=request.seed,
        calibrator=request.calibrator,
        progress=request.progress,
        notes=notes,
    )
