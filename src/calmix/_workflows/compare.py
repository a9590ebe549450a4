"""Methods × seeds on the same splits, model and epochs. Every finished run is kept, so a second call continues."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import safetensors
import safetensors.numpy

from calmix._accelerator import on_accelerator
from calmix._errors import CalmixError, check_count, collect_warnings, option, quote, warn
from calmix._folders import CHECKPOINT, Json, PathLike, is_run, write_file
from calmix._learners.checkpoint import Checkpoint
from calmix._learners.cost import CostMeter
from calmix._learners.methods import AUTO, describe_method, method_title
from calmix._pipeline.options import TrainOptions
from calmix._progress import Progress, print_description, progress_bar
from calmix._splits import jackknife_blocks
from calmix._workflows.candidates import Candidate, candidates, folder_name
from calmix._workflows.experiment import Experiment, TrainingData
from calmix._workflows.plans import ExperimentFolder
from calmix._workflows.settings import parse_settings, pixel_method
from calmix.calibrators import Calibrator, VarianceScaling
from calmix.calibrators._base import is_built_in
from calmix.mixing import Method
from calmix.report import Comparison
from calmix.report._result import write_result
from calmix.report._run_scores import RunScores

MAX_SEEDS = 1000
_SCORES = "scores.safetensors"  # written last, so a run that has it is finished


@on_accelerator
def compare(
    data: Any,
    target: str | None = None,
    *,
    out: PathLike,
    methods: str | Sequence[str | Method] | Mapping[str, str | Method] = ("none", "mixup", "sk"),
    settings: Mapping[str, Any] | Sequence[str] | None = None,
    seeds: int = 3,
    epochs: int | None = None,
    test: Any = None,
    task: str | None = None,
    drop: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    text: str | Sequence[str] = (),
    text_model: PathLike | None = None,
    weight: str | None = None,
    split_by: str | None = None,
    time: str | None = None,
    calibrator: str | Calibrator | VarianceScaling = "auto",
    model: str | None = None,
    freeze: bool | None = None,
    size: int | None = None,
    augment: str | None = None,
    accelerator: str | None = None,
    verbose: bool = False,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    skip_rows: int = 0,
    sheet: str | None = None,
    na: str | Sequence[str] = (),
    date_order: str | None = None,
) -> Comparison:
    """Train each method on several splits, and pair it with no mixing. A second call trains only what is missing.

    Args:
        data: A table (a file name, a data frame or a dict of columns), a folder with a folder of images for each class,
            an .npz file of images, or a public data set's name.
        target: The column to predict. Folders of images and .npz files need none.
        out: The folder for the runs and the page.
        methods: Names or `calmix.mixing.Method`s, or a dict of them by label. No mixing is always among them.
        settings: Settings by KEY, for each method that has it, or by LABEL.KEY for one.
        seeds: How often to train each method, each time on a new split.
        epochs: How many epochs to run. For a table it turns early stopping off.
        test: Rows to test on in place of a fifth of `data`, in any form that `data` takes.
        task: "classification" or "regression", where the target does not make it plain.
        drop: Columns not to learn from.
        categorical: Columns whose numbers are codes.
        text: Columns of free text, which a frozen encoder embeds.
        text_model: That encoder: a name on Hugging Face, or a folder. By default it is all-MiniLM-L6-v2.
        weight: The column of sampling weights.
        split_by: A column whose equal values mark a cluster, such as one patient's rows. A cluster is never split.
        time: A column by which to order the rows: later ones calibrate, and the latest test.
        calibrator: "auto", another name that `calmix.calibrators` has, or a calibrator, of which a copy is fitted.
        model: For images: "fastnet", "convnet", "resnet18" or "resnet34"; or a pretrained "hf/NAME" or "timm/NAME",
            where NAME may be a folder.
        freeze: For images: whether to embed them once with a pretrained model, and train only heads on that.
        size: For images: the longer side, in pixels.
        augment: For images: "auto", "none", "crop", "crop-flip", "jitter", "autoaugment" or "randaugment".
        accelerator: "cpu", "cuda" or "mps". By default it is a GPU if there is one.
        verbose: Whether to print what was understood, and show progress.
        encoding: A text file's encoding, if it is not UTF-8.
        sep: What separates the cells: one character, or "tab".
        decimal: The decimal mark, "." or ",".
        skip_rows: How many lines stand above the header.
        sheet: The sheet to read from a workbook.
        na: Further markers of a missing value.
        date_order: "dmy", "mdy" or "ymd", where the dates do not show it.
    """
    options, labelled = (
        TrainOptions.of(locals() | {"studies_mixing": True}),
        candidates(methods, parse_settings(settings)),
    )
    check_count(option("seeds"), seeds, 1, MAX_SEEDS)
    folder = ExperimentFolder.open(Path(out), "comparison", options)
    with collect_warnings() as notes, progress_bar(verbose) as progress:
        options = replace(options, pixel_method=pixel_method(labelled.values()), format1=folder.format == 1)
        read = TrainingData.read(options)
        for candidate in labelled.values():
            read.check_method(*candidate)
        experiment, plan = folder.first_experiment(read, seed=0)
        built = {label: experiment.method(*candidate) for label, candidate in labelled.items()}
        describe = Method.to_dict if folder.format == 1 else describe_method
        described = {label: describe(method) if method else {"name": AUTO} for label, method in built.items()}
        folder.check(plan)
        _check_grown(folder, described, seeds)
        folder.save_plan(plan | {"methods": described, "seeds": seeds})
        if not is_built_in(calibrator):
            warn(f"The calibrator {type(calibrator).__name__} cannot be stored, so the runs keep only their reports.")
        titles = {label: method_title(method) if method else AUTO for label, method in built.items()}
        learner, description = experiment.prepared.learner, dict(experiment.prepared.description)
        description["Methods"] = "; ".join(
            title if title.split()[0] == label else f"{label} = {title}" for label, title in titles.items()
        )
        description["Epochs"] = f"{learner.planned_epochs} for each, keeping the best"
        print_description(description if verbose else {})
        runs, failed = _train_all(folder, experiment, labelled, seeds, list(notes), progress)
    if not any(runs.values()):
        raise CalmixError(f"Every run failed. The first said: {failed[0]['error']}")
    about = {"task": learner.task.name, "seeds": seeds, "epochs": learner.planned_epochs, "methods": described}
    about |= {"baseline": next(iter(labelled)), "failed": failed, "notes": notes, "description": description}
    comparison = Comparison(about, runs, experiment.data.source.name)
    write_result(comparison, folder.path)
    return comparison


def _check_grown(folder: ExperimentFolder, described: Json, seeds: int) -> None:
    """Methods and seeds may be added, but nothing that the folder holds may be lost or redefined."""
    saved = folder.saved or {}
    for label, method in saved.get("methods", {}).items():
        if described.get(label) != method:
            raise folder.refusal(f"{'other settings for' if label in described else 'the method'} {quote(label)}")
    if saved.get("seeds", 0) > seeds:
        raise folder.refusal(f"{saved['seeds']} seeds")


def _train_all(
    folder: ExperimentFolder,
    experiment: Experiment,
    labelled: Mapping[str, Candidate],
    seeds: int,
    notes: list[str],
    progress: Progress,
) -> tuple[dict[str, dict[int, RunScores]], list[Json]]:
    """The methods take turns, so that a slow spell of the machine falls on all of them."""
    runs: dict[str, dict[int, RunScores]] = {label: {} for label in labelled}
    failed, data, epochs = [], experiment.data, experiment.prepared.learner.planned_epochs
    for seed in range(seeds):
        for label, candidate in labelled.items():
            path = folder.path / "runs" / f"{folder_name(label)}-{seed}"
            try:
                if (scores := _finished(path, is_built_in(data.options.calibrator))) is None:
                    experiment = experiment if experiment.seed == seed else folder.experiment(data, seed)
                    folder.save_split(experiment)
                    scores = _train_one(experiment.with_epochs(epochs), candidate, path, notes, progress)
                runs[label][seed] = scores
            except Exception as error:  # such as a method that does not fit the data, or a full GPU
                reason = str(error) if isinstance(error, CalmixError) else f"{type(error).__name__}: {error}"
                failed.append({"method": label, "seed": seed, "error": reason})
                warn(f"Left out seed {seed} of {quote(label)}, which failed: {reason}")
    return runs, failed


def _train_one(
    experiment: Experiment, candidate: Candidate, path: Path, notes: list[str], progress: Progress
) -> RunScores:
    start, split = perf_counter(), experiment.split
    meter = CostMeter(lambda name, *done: progress(f"{name}, seed {experiment.seed}", *done))
    with collect_warnings() as own:
        fitted = experiment.fit(experiment.method(*candidate), meter, Checkpoint(path, {}, split, resume=True))
        run, after, before = experiment.evaluate(fitted, [*notes, *own], repeated=True)
    if is_built_in(experiment.data.options.calibrator):
        run.save(path, overwrite=True)
    else:
        write_result(run.report, path)
        (path / CHECKPOINT).unlink(missing_ok=True)
    cost, test = fitted.training.cost | {"seconds": perf_counter() - start}, experiment.prepared.test
    assert test is not None
    if experiment.format1:  # its blocks must be those of the earlier runs, which knew only the training data's clusters
        test = experiment.data.source.parts["train"][split.test] if len(split.test) else replace(test, cluster=None)
    scores = RunScores.of(
        run.report.to_dict(), after, before, jackknife_blocks(test.position, test.cluster, test.time), cost
    )
    write_file(path / _SCORES, safetensors.numpy.save(scores.tensors))
    return scores


def _finished(path: Path, with_model: bool) -> RunScores | None:
    """A run whose scores are missing or damaged is trained again."""
    try:
        return (
            RunScores(safetensors.numpy.load((path / _SCORES).read_bytes())) if is_run(path) or not with_model else None
        )
    except (OSError, safetensors.SafetensorError):
        return None
