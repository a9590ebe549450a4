"""All of `calmix train`, from what the user typed to a saved run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from calmix._errors import CalmixError, collect_warnings, quote, warn
from calmix._folders import CHECKPOINT, check_writable, is_run
from calmix._saved.predictor import Run
from calmix._tables.table import Table
from calmix._training.layout import Layout
from calmix._training.setup import Setup


@dataclass(frozen=True, kw_only=True)
class Request:
    setup: Setup
    out: Path
    method: str
    settings: Sequence[str]
    seed: int
    layout: Layout
    resume: bool
    overwrite: bool
    understood: Callable[[Mapping[str, str]], None]  # told the facts before training starts
    progress: Callable[[str, float, int], None]


def train(request: Request) -> Run | None:
    """Saves the run and returns it, in the first process. Torch is imported only once the input has passed."""
    setup = request.setup
    with collect_warnings() as notes:
        replacing = request.layout.is_first and _check_folder(request)
        setup.refuse_for_a_table({"--resume": request.resume, "More than one process": request.layout.size > 1})
        trainer = setup.trainer(request.seed, request.layout)
        from calmix._training.fit import Watch

        method = trainer.method(request.method, request.settings)
        request.understood(trainer.rows.facts)
        fitted = trainer.fit(method, request.progress, Watch(), request.out, request.resume)
        if fitted is None:
            return None
        run = trainer.test(fitted, notes)
    run.save(request.out, replacing or not isinstance(setup.source, Table))  # its own checkpoint is there by now
    return run


def _check_folder(request: Request) -> bool:
    """Whether a finished run in the folder may be replaced."""
    folder, unfinished = request.out, (request.out / CHECKPOINT).exists()
    if request.resume and not unfinished:
        if is_run(folder):
            raise CalmixError(f"The run in {quote(folder, 200)} is finished, so there is nothing to resume.")
        warn(f"{quote(folder, 200)} has no checkpoint, so training starts from the beginning.")
    request.setup.check_outside(folder)
    replacing = request.overwrite or (request.resume and unfinished)
    check_writable(folder, replacing, [request.setup.data, request.setup.test])
    return replacing
