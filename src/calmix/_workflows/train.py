"""`calmix.train`: one run, which an interrupted call continues."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calmix._accelerator import on_accelerator
from calmix._errors import CalmixError, collect_warnings, option, quote_path, suppress_warnings, warn
from calmix._folders import CHECKPOINT, EMBEDDINGS, Json, PathLike, check_writable, is_run
from calmix._learners.checkpoint import Checkpoint, read_beginning
from calmix._pipeline.layout import ProcessLayout
from calmix._pipeline.options import TrainOptions
from calmix._pipeline.run import Run
from calmix._progress import print_description, progress_bar
from calmix._workflows import format1
from calmix._workflows.experiment import TrainingData
from calmix._workflows.plans import first_difference
from calmix._workflows.settings import parse_settings, pixel_method
from calmix.calibrators._base import check_saveable

if TYPE_CHECKING:
    from calmix.calibrators import Calibrator, VarianceScaling
    from calmix.mixing import Method


@on_accelerator
def train(
    data: Any,
    target: str | None = None,
    *,
    out: PathLike | None = None,
    method: "str | Method" = "auto",
    settings: Mapping[str, Any] | Sequence[str] | None = None,
    calibrator: "str | Calibrator | VarianceScaling" = "auto",
    epochs: int | None = None,
    seed: int = 0,
    task: str | None = None,
    drop: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    text: str | Sequence[str] = (),
    text_model: PathLike | None = None,
    group: str | Sequence[str] | None = None,
    positive: object = None,
    weight: str | None = None,
    test: Any = None,
    split_by: str | None = None,
    time: str | None = None,
    model: str | None = None,
    freeze: bool | None = None,
    size: int | None = None,
    augment: str | None = None,
    devices: int | None = None,
    nodes: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    accelerator: str | None = None,
    verbose: bool = False,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    skip_rows: int = 0,
    sheet: str | None = None,
    na: str | Sequence[str] = (),
    date_order: str | None = None,
) -> Run:
    """Train a calibrated model on a table, texts or images, and report on test rows that it never saw.

    Args:
        data: A table (a file name, a data frame or a dict of columns), a folder with a folder of images for each class,
            an .npz file of images, or a public data set's name.
        target: The column to predict. Folders of images and .npz files need none.
        out: A folder to save the run in. Without one, nothing is written.
        method: "auto", a method's name such as "sk", or a `calmix.mixing.Method`.
        settings: The method's settings, such as `{"tau_max": 0.5}`. Those of a wrapped mixer are under "mixer.NAME".
        calibrator: "auto", another name that `calmix.calibrators` has, or a calibrator, of which a copy is fitted.
        epochs: How many epochs to run. For a table it turns the networks' early stopping off, and trees get at most
            20 rounds for each.
        seed: Decides the split, the starting weights and the mixing.
        task: "classification" or "regression", where the target does not make it plain.
        drop: Columns not to learn from.
        categorical: Columns whose numbers are codes.
        text: Columns of free text, which a frozen encoder embeds.
        text_model: That encoder: a name on Hugging Face, or a folder. By default it is all-MiniLM-L6-v2.
        group: One or more columns by which the report breaks its results down.
        positive: The class whose risk the report judges and `predict` decides on. With two classes, it is the rarer.
        weight: The column of sampling weights.
        test: Rows to test on in place of a fifth of `data`, in any form that `data` takes.
        split_by: A column whose equal values mark a cluster, such as one patient's rows. A cluster is never split.
        time: A column by which to order the rows: later ones calibrate, and the latest test.
        model: For a table: "mlp", "trees", or "auto", which is an ensemble of both unless a method is named. For
            images: "fastnet", "convnet", "resnet18" or "resnet34"; or a pretrained "hf/NAME" or "timm/NAME", where NAME
            may be a folder.
        freeze: For images: whether to embed them once with a pretrained model, and train only heads on that.
        size: For images: the longer side, in pixels.
        augment: For images: "auto", "none", "crop", "crop-flip", "jitter", "autoaugment" or "randaugment".
        devices: For images: GPUs, or CPU processes, on each machine. Each further one runs the calling script again,
            and exits when training ends.
        nodes: For images: how many machines make this same call.
        resume: For images: whether to go on from the checkpoint in `out`.
        overwrite: Whether to replace a run that is already there.
        accelerator: "cpu", "cuda" or "mps". By default it is a GPU if there is one.
        verbose: Whether to print what was understood, and show progress.
        encoding: A text file's encoding, if it is not UTF-8.
        sep: What separates the cells: one character, or "tab".
        decimal: The decimal mark, "." or ",".
        skip_rows: How many lines stand above the header.
        sheet: The sheet to read from a workbook.
        na: Further markers of a missing value.
        date_order: "dmy", "mdy" or "ymd", where the dates do not show it.

    >>> rows = {"x": range(0, 600, 3), "y": [number % 7 + number // 50 > 4 for number in range(200)]}
    >>> train(rows, "y", method="sk", settings={"tau_max": 0.1}, epochs=2).predictor.classes
    ['False', 'True']
    """
    options = TrainOptions.of(locals() | {"layout": ProcessLayout.from_options(devices, nodes)})
    folder, first = options.folder, options.layout.is_first
    with nullcontext() if first else suppress_warnings(), collect_warnings() as notes:
        replacing = first and _check_folder(folder, options, overwrite)
        unfinished = folder if folder and resume and (folder / CHECKPOINT).exists() else None
        began, split = read_beginning(unfinished) if unfinished else (None, None)
        parsed = parse_settings(settings)
        needs, old = pixel_method([(method, parsed)]), began is not None and split is None
        read = TrainingData.read(replace(options, pixel_method=needs, format1=old))
        read.check_method(method, parsed)
        if split and read.source.cross_validated:
            raise _not_the_same(option("freeze", False), folder)
        plan = {"seed": seed, "data": "" if read.source.cross_validated else read.source.digest("train", "validation")}
        _check_same(began if split else None, plan, folder)
        experiment = read.prepare(split or read.split(seed, format1=began is not None), seed)
        from calmix._learners.base import Callback
        from calmix._learners.methods import describe_method

        learner, chosen = experiment.prepared.learner, experiment.method(method, parsed)
        plan |= learner.settings | {
            "method": describe_method(chosen) if chosen else "auto",
            "epochs": learner.planned_epochs,
        }
        _check_same(began, format1.checkpoint_settings(experiment, chosen) if old else plan, folder)
        known = experiment.prepared.description
        print_description(known if verbose and first else {})
        checkpoint = None if folder is None else Checkpoint(folder, plan, experiment.split, resume)
        with progress_bar(verbose and first) as progress:
            fitted = experiment.fit(chosen, Callback(progress), checkpoint)
        run = experiment.evaluate(fitted, notes).run
    if verbose:
        print_description(
            {name: text for name, text in run.report.to_dict()["description"].items() if name not in known}
        )
    if folder:
        run.save(folder, overwrite=replacing or (folder / CHECKPOINT).exists())  # that checkpoint is its own
    return run


def _check_folder(folder: Path | None, options: TrainOptions, overwrite: bool) -> bool:
    """Whether a finished run in the folder may be replaced."""
    if folder is None:
        if options.resume:
            raise CalmixError(f"{option('resume')} continues the run in a folder. Name it with {option('out')}.")
        return False
    unfinished = (folder / CHECKPOINT).exists()
    if options.resume and not unfinished:
        if is_run(folder) and not (overwrite and (folder / EMBEDDINGS).exists()):
            raise CalmixError(f"The run in {quote_path(folder)} is finished, so there is nothing to resume.")
        if not (folder / EMBEDDINGS).exists():
            warn(f"{quote_path(folder)} has no checkpoint, so training starts from the beginning.")
    check_saveable(options.calibrator)
    options.check_outside(folder)
    replacing = overwrite or (options.resume and unfinished)
    check_writable(
        folder, replacing, [Path(one) for one in (options.data, options.test) if isinstance(one, str | Path)]
    )
    return replacing


def _check_same(began: Json | None, plan: Json, folder: Path | None) -> None:
    if difference := first_difference(began, plan, "other images or labels"):
        raise _not_the_same(difference, folder)


def _not_the_same(difference: str, folder: Path | None) -> CalmixError:
    return CalmixError(
        f"Cannot resume {quote_path(folder)}: it was started with {difference}. Repeat the first call with "
        f"{option('resume', True)}, or start again with {option('overwrite', True)}."
    )
