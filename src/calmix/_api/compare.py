"""`calmix.compare`: train several mixing methods on the same splits, model and epochs.

A mixing method is a variant of Mixup. A *run* is one method trained with one seed, and a *label* is
the name under which the user lists a method. Each run is compared with its *baseline*: the run with
the same seed and no mixing. `_training/paired_differences.py` computes the statistics.

Every finished run is kept in the output folder, so a second call trains only what is missing. The
folder's *plan* records the options and a digest of the data, and a second call must match it.
`folder.saved` is that plan, or None in a new folder. `folder.earlier` is set if an earlier calmix
version, which trained differently, began the work.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter

from calmix._runs.checkpoint import Checkpoint
from calmix._runs.comparison_runs import ComparisonRuns, write_scores
from calmix._runs.experiments import ExperimentFolder
from calmix._runs.migrate.unfinished import repeat_method
from calmix._runs.plans import SavedPlan
from calmix._runs.run import trained_run
from calmix._runs.stopped import EARLIER_DATA, cannot_continue
from calmix._training.compared_methods import parse_compared_methods
from calmix._training.comparison import ComparisonPlan, FailedRun
from calmix._training.experiment import Experiment, TrainingData
from calmix._training.learners.cost import CostMeter
from calmix._training.learners.method_descriptions import describe_method, method_title
from calmix._training.learners.methods import AUTO
from calmix._training.options import MAX_SEEDS, CompareOptions
from calmix._training.paired_differences import compare_runs
from calmix._training.run_scores import score_run
from calmix._training.settings import MethodSpec, parse_settings
from calmix._utils.arguments import expand_options
from calmix._utils.devices import on_accelerator
from calmix._utils.errors import CalmixError
from calmix._utils.files import CHECKPOINT_FILE, Json
from calmix._utils.messages import option, quote
from calmix._utils.notes import Note, collect_warnings, warn
from calmix._utils.progress import Progress, print_description, progress_bar
from calmix._utils.validation import check_count
from calmix.calibrators._base import is_built_in
from calmix.report import Comparison
from calmix.report._comparison import ComparisonReport, describe_methods, pairing_notes
from calmix.report._model_titles import with_titles
from calmix.report._options import describe_options
from calmix.report._result import write_result
from calmix.report._run import describe_setup, report_on_run


@expand_options(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Train each method on several splits, and pair it with no mixing. A second call continues."""
    specs = parse_compared_methods(options.methods, parse_settings(options.settings))
    check_count(option("seeds"), options.seeds, 1, MAX_SEEDS)
    with on_accelerator(options.accelerator), collect_warnings() as notes:
        folder = ExperimentFolder.open(options)
        try:
            trainer = _start(folder, specs, options.seeds, notes)
        except CalmixError as error:
            # The user can correct most errors. But if this folder's work can never continue, as
            # when the data have changed, report on the finished runs before raising the error.
            if not folder.cannot_continue_after(error):
                raise
            finished = _compare_finished_runs(folder, error)
            if finished is None:
                raise
            raise cannot_continue(error, finished, folder.path) from None
        if options.verbose:
            print_description(trainer.description)
        with progress_bar(options.verbose) as progress:
            trainer.train_missing_runs(progress)

        runs = trainer.runs.finished(options.seeds)
        if not any(runs.values()):
            raise CalmixError(f"Every run failed. The first error was: {trainer.failed[0].error}")
        result = compare_runs(trainer.plan, runs, trainer.failed)
        for note in pairing_notes(result, trainer.runs.earlier_runs):
            warn(note)
    warning_texts = [*(note.text for note in notes), *folder.saved_notes()]
    report = ComparisonReport(
        result=result,
        data_name=folder.request.data_name,
        description=trainer.description,
        notes=list(dict.fromkeys(warning_texts)),  # Each warning once, in order.
        options=describe_options(options),
    )
    comparison = Comparison(report)
    write_result(comparison, folder.path)
    return comparison


@dataclass(kw_only=True)
class _Trainer:
    """A trainer for the runs of a comparison that the output folder does not hold yet.

    Attributes:
        folder: The output folder.
        runs: The finished runs in the folder.
        plan: The task, the methods, and the numbers of seeds and epochs.
        specs: Each label's method and settings.
        description: The report's lines about the data, the model and the methods.
        experiment: The split that was prepared last, encoded and ready to train on.
        data_notes: The warnings about the data.
        split_notes: The warnings about the data and about the split that was prepared last.
        failed: The runs that raised an error during this call.
    """

    folder: ExperimentFolder
    runs: ComparisonRuns
    plan: ComparisonPlan
    specs: Mapping[str, MethodSpec]
    description: Mapping[str, str]
    experiment: Experiment
    data_notes: list[Note]
    split_notes: list[Note]
    failed: list[FailedRun] = field(default_factory=list)

    def train_missing_runs(self, progress: Progress) -> None:
        """Train each missing run.

        The methods alternate, so that other load on the machine affects their timings equally.
        """
        for seed in range(self.plan.n_seeds):
            for label in self.specs:
                self._train_if_missing(label, seed, self.runs.path(label, seed), progress)
            # A run and its baseline must be trained the same way. If an earlier calmix version
            # trained this seed's baseline, train a second baseline for the new runs.
            if self.runs.needs_second_baseline(seed):
                path = self.runs.second_baseline_path(seed)
                self._train_if_missing(self.plan.baseline_label, seed, path, progress)

    def _train_if_missing(self, label: str, seed: int, path: Path, progress: Progress) -> None:
        """Train one run unless it is finished. A failure is recorded, and stops no other run."""
        try:
            if self.runs.read(path) is None:
                self._prepare(seed)
                self._train(self.specs[label], path, progress)
        except Exception as error:  # Such as a method that does not fit the data, or a full GPU.
            reason = str(error)
            if not isinstance(error, CalmixError):
                reason = f"{type(error).__name__}: {reason}"
            self.failed.append(FailedRun(label, seed, reason))
            warn(f"Left out seed {seed} of {quote(label)}, which failed: {reason}")

    def _prepare(self, seed: int) -> None:
        """Set `self.experiment` to this seed's split of the data, and save the split."""
        if self.experiment.seed != seed:
            with collect_warnings() as notes:
                self.experiment = self.folder.experiment(self.experiment.data, seed)
            self.split_notes = [*self.data_notes, *notes]
            self.folder.save_notes(seed, self.split_notes)
        self.folder.save_split(seed, self.experiment.split)

    def _train(self, spec: MethodSpec, path: Path, progress: Progress) -> None:
        """Train on the prepared split, and save the run and then its scores."""
        start = perf_counter()
        experiment = self.experiment.with_epochs(self.plan.epochs)

        def show_progress(title: str, done: float, planned: int) -> None:
            progress(f"{title}, seed {experiment.seed}", done, planned)

        # A checkpoint's plan guards against resuming with other options. It can be empty here,
        # because `_start` has already checked the options against the folder's plan.
        checkpoint = Checkpoint(path, SavedPlan(plan={}), experiment.split, resume=True)
        with collect_warnings() as notes:
            # This training callback measures the cost of the run, and updates the progress bar.
            meter = CostMeter(with_titles(show_progress))
            model = experiment.fit(experiment.build_method(*spec), meter, checkpoint)
            all_notes = [*self.split_notes, *notes]
            evaluation = experiment.evaluate(model, skip_slow_diagnostics=True)
            report = report_on_run(evaluation, all_notes)
        if self.runs.keeps_models:
            trained_run(evaluation, report).save(path, overwrite=True)
        else:
            write_result(report, path)
            (path / CHECKPOINT_FILE).unlink(missing_ok=True)
        assert experiment.prepared.test is not None
        seconds = perf_counter() - start
        write_scores(path, score_run(evaluation, experiment.prepared.test, seconds))


def _start(
    folder: ExperimentFolder, specs: Mapping[str, MethodSpec], seeds: int, notes: list[Note]
) -> _Trainer:
    """Read the data, check the options against any saved plan, and save the new plan.

    `notes` is the caller's list of collected warnings, which grows while this function runs.
    """
    # If an earlier version began the work, "auto" keeps the method that it chose then.
    specs = {label: repeat_method(spec, folder.saved, label) for label, spec in specs.items()}
    data = TrainingData.read(folder.request, specs.values())
    calibrator = data.options.calibration.calibrator
    keeps_models = is_built_in(calibrator)  # A model with a custom calibrator cannot be saved.
    if not keeps_models:
        name = type(calibrator).__name__
        warn(f"The calibrator {name} cannot be stored, so the runs keep only their reports.")
    data_notes = list(notes)  # A copy, since the first split adds its own warnings to `notes`.
    # `shared_plan` is the part of the plan that is the same for every method and seed.
    experiment, shared_plan = folder.first_experiment(data, seed=0)

    method_plans: dict[str, Json] = {}  # Each label's method and settings, as the plan saves them.
    titles = {}
    for label, spec in specs.items():
        method = experiment.build_method(*spec)  # None stands for "auto", which training decides.
        method_plans[label] = describe_method(method) if method else {"name": AUTO}
        titles[label] = method_title(method) if method else AUTO
    folder.check(shared_plan, data.loaded)
    _check_nothing_is_dropped(folder, method_plans, seeds)

    runs = ComparisonRuns.open(folder.path, list(specs), folder.earlier, keeps_models)
    # Record in the plan which runs an earlier calmix version trained, if any.
    earlier = replace(folder.earlier, runs=runs.earlier_runs) if folder.earlier else None
    folder.save_plan(SavedPlan(shared_plan | {"methods": method_plans, "seeds": seeds}, earlier))
    epochs = experiment.planned_epochs
    return _Trainer(
        folder=folder,
        runs=runs,
        plan=ComparisonPlan(
            task=data.loaded.task.family, n_seeds=seeds, epochs=epochs, methods=method_plans
        ),
        specs=specs,
        description=describe_setup(experiment.setup) | describe_methods(titles, epochs),
        experiment=experiment,
        data_notes=data_notes,
        split_notes=list(notes),
    )


def _check_nothing_is_dropped(folder: ExperimentFolder, methods: Json, seeds: int) -> None:
    """Allow more methods and seeds, but refuse to lose or redefine any that the folder holds."""
    if folder.saved is None:
        return
    saved_plan = folder.saved.plan
    for label, saved_method in saved_plan.get("methods", {}).items():
        if label not in methods:
            # `refusal` makes an error that says what the folder's work was started with.
            raise folder.refusal(f"the method {quote(label)}")
        if methods[label] != saved_method:
            raise folder.refusal(f"other settings for {quote(label)}")
    if saved_plan.get("seeds", 0) > seeds:
        raise folder.refusal(f"{saved_plan['seeds']} seeds")


def _compare_finished_runs(folder: ExperimentFolder, reason: CalmixError) -> Comparison | None:
    """Compare any runs that earlier calls finished. This needs no data."""
    assert folder.saved is not None
    saved_plan = folder.saved.plan
    plan = ComparisonPlan(
        task=saved_plan["task"][0],  # The entry holds the task's name, target and classes.
        n_seeds=saved_plan["seeds"],
        epochs=saved_plan["epochs"],
        methods=saved_plan["methods"],
    )
    runs = ComparisonRuns.open(folder.path, list(plan.methods), folder.earlier, keeps_models=False)
    finished = runs.finished(plan.n_seeds)
    n_finished = sum(len(label_runs) for label_runs in finished.values())
    if not n_finished:
        return None
    result = compare_runs(plan, finished, failed=[])
    n_planned = plan.n_seeds * len(plan.methods)
    notes = [
        f"{n_finished} of the {n_planned} runs are finished. A later call could "
        f"not continue: {reason}",
        *pairing_notes(result, runs.earlier_runs),
        *dict.fromkeys(folder.saved_notes()),
    ]
    return Comparison(
        ComparisonReport(result=result, data_name=EARLIER_DATA, description={}, notes=notes)
    )
