"""Searching a method's settings, on validation rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from calmix._accelerator import on_accelerator
from calmix._errors import CalmixError, check_count, collect_warnings, needs_extra, option, quote, suppress_warnings
from calmix._folders import Json, PathLike, finite
from calmix._learners.base import Callback
from calmix._learners.methods import AUTO, describe_method
from calmix._pipeline.options import TrainOptions
from calmix._progress import print_description, progress_bar
from calmix._shell import command, path_word
from calmix._workflows.experiment import Experiment, TrainingData
from calmix._workflows.plans import ExperimentFolder
from calmix._workflows.settings import parse_settings, pixel_method
from calmix.metrics._table import metrics_for
from calmix.mixing import Method, NoMixup
from calmix.report import Tuning
from calmix.report._result import write_result
from calmix.report._tuning import SCORE, setting_words

MAX_TRIALS = 10_000
# By the setting's name, in whichever method has it: the least and greatest value, and whether the scale is log.
_SEARCH_SPACE = {
    "tau_max": (1e-4, 10, True),
    "tau_std": (0.1, 2, True),
    "alpha": (0.01, 10, True),
    "bandwidth": (0.01, 10, True),
    "eta": (0.1, 3, True),
    "weight": (0.01, 1, True),
    "margin": (0.1, 0.9, False),
    "low": (0, 0.45, False),
    "high": (0.5, 1, False),
}


@on_accelerator
def tune(
    data: Any,
    target: str | None = None,
    *,
    out: PathLike,
    method: str | Method = "sk",
    settings: Mapping[str, Any] | Sequence[str] | None = None,
    trials: int = 20,
    storage: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
    test: Any = None,
    task: str | None = None,
    drop: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    text: str | Sequence[str] = (),
    text_model: PathLike | None = None,
    weight: str | None = None,
    split_by: str | None = None,
    time: str | None = None,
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
) -> Tuning:
    """Search a method's settings with Optuna, without scoring a test row. A second call adds to the same study.

    Args:
        data: A table (a file name, a data frame or a dict of columns), a folder with a folder of images for each class,
            an .npz file of images, or a public data set's name.
        target: The column to predict. Folders of images and .npz files need none.
        out: The folder for the study and its page.
        method: A method's name, or a `calmix.mixing.Method`.
        settings: The settings to keep fixed.
        trials: How many trials this call adds.
        storage: The URL of a database that several workers share; by default an SQLite file in `out`.
        epochs: How many epochs to run. For a table it turns early stopping off.
        seed: Decides the split, the starting weights and the mixing.
        test: Rows to test on in place of a fifth of `data`, in any form that `data` takes.
        task: "classification" or "regression", where the target does not make it plain.
        drop: Columns not to learn from.
        categorical: Columns whose numbers are codes.
        text: Columns of free text, which a frozen encoder embeds.
        text_model: That encoder: a name on Hugging Face, or a folder. By default it is all-MiniLM-L6-v2.
        weight: The column of sampling weights.
        split_by: A column whose equal values mark a cluster, such as one patient's rows. A cluster is never split.
        time: A column by which to order the rows: later ones calibrate, and the latest test.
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
    options, fixed = TrainOptions.of(locals() | {"studies_mixing": True}), parse_settings(settings)
    with needs_extra("tune", "Tuning"):
        from calmix._workflows import studies
    check_count(option("trials"), trials, 0, MAX_TRIALS)
    studies.check_storage(storage)
    folder = ExperimentFolder.open(Path(out), "tuning", options)
    options = replace(options, pixel_method=pixel_method([(method, fixed)]), format1=folder.format == 1)
    with collect_warnings() as notes:
        read = TrainingData.read(options)
        read.check_method(method, fixed)
        experiment, plan = folder.first_experiment(read, seed)
    if options.format1:  # the printed command must not fall to another default
        options = replace(options, model=experiment.prepared.learner.settings.get("model", options.model))
    start, space = _starting_point(experiment, method, fixed)
    plan |= {"method": start, "tuned settings": list(space)}
    ExperimentFolder.open(folder.path, folder.kind, options).check(plan)  # another worker may have begun meanwhile
    plan = folder.saved or plan  # the study is named for the plan as it was first written
    folder.save_plan(plan)
    folder.save_split(experiment)
    with studies.shared_study(storage, folder.path, plan) as study, progress_bar(verbose) as progress:
        ranges = ", ".join(f"{key} from {low:g} to {high:g}" for key, (low, high, _) in space.items())
        description = experiment.prepared.description | {
            "Tuning": f"{start['name']}: {ranges}",
            "Study": study.study_name,
        }
        print_description(description if verbose else {})
        if "unmixed" not in study.user_attrs:
            study.set_user_attr("unmixed", _validate(experiment, NoMixup(), {}, {}, Callback(progress)))
        validate = partial(_validate, experiment, method, fixed)
        studies.run_trials(study, trials, seed, space, _flatten(start), validate, progress)
        unmixed, written = dict(study.user_attrs["unmixed"]), None
        about = {"task": experiment.data.source.task.name, "method": start, "study": study.study_name, "notes": notes}
        about |= {"spans": {key: dict(zip(("low", "high", "log"), ends, strict=True)) for key, ends in space.items()}}
        about |= {"rows": unmixed.pop("rows"), "unmixed": unmixed, "description": description}
        # Another worker may finish while this one draws, and its page must not be replaced by an older one.
        while (done := studies.describe_trials(study)) != written:
            line = _train_command(options, method, start, fixed, _best(done), seed, folder.path)
            write_result(tuning := Tuning(about | {"trials": done, "command": line}, options.name), folder.path)
            written = done
    return tuning


def _flatten(described: Json) -> Json:
    """A method's settings under the keys that `settings` takes, a wrapped mixer's first."""
    inner = _flatten(described["mixer"]) if "mixer" in described else {}
    return {f"mixer.{key}": value for key, value in inner.items()} | {
        k: v for k, v in described.items() if k != "mixer"
    }


def search_space(described: Json, fixed: Json) -> dict[str, tuple[float, float, bool]]:
    free = [key for key in _flatten(described) if key not in {name.replace("-", "_") for name in fixed}]
    return {key: _SEARCH_SPACE[name] for key in free if (name := key.removeprefix("mixer.")) in _SEARCH_SPACE}


def _starting_point(experiment: Experiment, given: str | Method, fixed: Json) -> tuple[Json, Json]:
    """The method with its defaults and its search space, once it is known to take every value that will be tried."""
    method = None if given == AUTO else experiment.method(given, fixed)
    if method is None or not (space := search_space(describe_method(method), fixed)):
        raise CalmixError(
            f"The method {quote(getattr(given, 'name', given))} has no setting left to tune. Name one such as sk, and "
            f"keep at least one of its settings out of {option('settings')}."
        )
    for end in (0, 1):
        experiment.method(given, fixed | {key: ends[end] for key, ends in space.items()})
    return describe_method(method), space


def _validate(experiment: Experiment, method: str | Method, fixed: Json, drawn: Json, callback: Callback) -> Json:
    with suppress_warnings():
        fitted = experiment.fit(experiment.method(method, fixed | drawn), callback)
    rows = fitted.held_out
    estimates = {key: metric.estimate(rows) for key, metric in metrics_for(rows.task, compared=True).items()}
    values = {key: finite(estimate.value) for key, estimate in estimates.items() if estimate}
    return {"rows": len(rows), SCORE: fitted.training.score} | values


def _best(trials: Sequence[Json]) -> Json:
    if not (done := [trial for trial in trials if trial["state"] == "complete"]):
        errors = "".join([f" One said: {trial['error']}" for trial in trials if trial["error"]][:1])
        advice = errors or f" Ask for some with {option('trials')}."
        raise CalmixError(f"The study has no finished trial.{advice}")
    return min(done, key=lambda trial: trial["metrics"][SCORE])["settings"]


def _train_command(
    options: TrainOptions, method: str | Method, start: Json, fixed: Json, best: Json, seed: int, out: Path
) -> str | None:
    """None if the data or the method exists only in memory."""
    own = _flatten(start)
    if (words := options.command_line()) is None or any(key.endswith("class") for key in own):
        return None
    if isinstance(method, Method) or any(isinstance(value, Method) for value in fixed.values()):
        fixed = {key: value for key, value in own.items() if key != "name" and value is not None}
    words += ["--method", start["name"], *(word for one in setting_words(fixed | best) for word in ("--set", one))]
    return command(["calmix", "train", *words, "--seed", str(seed), "--out", path_word(out / "best")])
