"""`calmix.tune`: search the hyperparameters of a mixing method, on validation rows alone.

A mixing method is a variant of Mixup, and its *settings* are hyperparameters such as `alpha`. Each
*trial* trains a model with one choice of them. The trials form an Optuna *study*, which is kept in
a database, so that later calls and parallel workers can add to it. `_training/tuner.py` runs the
trials. This module checks the output folder, and writes the report.

The folder's *plan* records the options and a digest of the data. A second call, or another worker,
joins the study only if it matches that plan. `folder.saved` is the plan, or None in a new folder.
`folder.earlier` is set if an earlier calmix version, which trained differently, began the study.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from calmix._runs.experiments import ExperimentFolder
from calmix._runs.migrate.unfinished import with_earlier_defaults
from calmix._runs.plans import SavedPlan
from calmix._runs.stopped import EARLIER_DATA, cannot_continue
from calmix._training.experiment import TrainingData
from calmix._training.options import MAX_TRIALS, TuneOptions
from calmix._training.search_space import SearchSpace
from calmix._training.settings import MethodSpec, parse_settings
from calmix._utils.arguments import expand_options
from calmix._utils.devices import on_accelerator
from calmix._utils.errors import CalmixError, needs_extra
from calmix._utils.messages import option
from calmix._utils.notes import collect_warnings, warn
from calmix._utils.progress import print_description, progress_bar
from calmix._utils.validation import check_count
from calmix.report import Tuning
from calmix.report._model_titles import with_titles
from calmix.report._options import describe_options
from calmix.report._result import write_result
from calmix.report._run import describe_setup
from calmix.report._train_command import train_command
from calmix.report._tuning import EARLIER_TRIALS_NOTE, TuningReport, describe_search

if TYPE_CHECKING:
    from calmix._training.tuner import Tuner


@expand_options(TuneOptions)
def tune(options: TuneOptions) -> Tuning:
    """Search a method's settings with Optuna, scoring no test row. A second call adds trials."""
    with needs_extra("tune", "Tuning"):
        from calmix._training import studies, study_database
    spec = MethodSpec(options.method, parse_settings(options.settings))
    check_count(option("trials"), options.trials, 0, MAX_TRIALS)
    study_database.check_storage(options.storage)
    with on_accelerator(options.accelerator):
        folder = ExperimentFolder.open(options)
        # If an earlier version began the study, keep the defaults that it chose.
        options = with_earlier_defaults(options, folder.saved)
        try:
            with collect_warnings() as notes:
                tuner, study_name = _start(folder, spec, options.seed)
        except CalmixError as error:
            # The user can correct most errors. But if this study can never continue, as when the
            # data have changed, report on its finished trials before raising the error.
            if not folder.cannot_continue_after(error):
                raise
            finished = _report_finished_trials(folder, options.storage, error)
            if finished is None:
                raise
            raise cannot_continue(error, finished, folder.path) from None
        setup = tuner.experiment.setup
        description = describe_setup(setup) | describe_search(tuner.space, study_name)

        with studies.open_study(options.storage, folder.path, study_name) as study:
            if options.verbose:
                print_description(description)
            with progress_bar(options.verbose) as progress:
                tuner.add_trials(study, options.trials, with_titles(progress))
            # `latest_results` yields again if another worker changed the study while the report was
            # being written, so the report on disk ends up current.
            for result in studies.latest_results(study, setup.task.family, tuner.space):
                # A report normally names the best trial by each secondary metric too. Leave that
                # out if an earlier calmix version ran some trials: only their tuning score is
                # comparable with that of new trials.
                shown = result.ranked_by_score_alone() if folder.earlier else result
                report = TuningReport(
                    result=shown,
                    data_name=setup.data_name,
                    description=description,
                    notes=[note.text for note in notes],
                    command=train_command(options, spec.settings, result),
                    options=describe_options(options),
                )
                tuning = Tuning(report)
                write_result(tuning, folder.path)
    return tuning


def _start(folder: ExperimentFolder, spec: MethodSpec, seed: int) -> tuple["Tuner", str]:
    """Read the data, check the options against any saved plan, and save the new plan.

    Return the `Tuner`, which runs the trials, and the name of the Optuna study.
    """
    from calmix._training.tuner import Tuner

    data = TrainingData.read(folder.request, [spec])
    experiment, plan = folder.first_experiment(data, seed)
    tuner = Tuner.create(experiment, spec)
    plan["method"] = tuner.space.method_description
    plan["tuned settings"] = list(tuner.space.ranges)
    if folder.saved is None and folder.plan_file.is_file():  # Another worker has just begun.
        folder = replace(folder, saved=folder.read_plan())
    folder.check(plan, data.loaded)

    saved_plan = SavedPlan(plan, folder.earlier)
    folder.save_plan(saved_plan)
    folder.save_split(seed, experiment.split)
    if folder.earlier:
        warn(EARLIER_TRIALS_NOTE)
    return tuner, saved_plan.study


def _report_finished_trials(
    folder: ExperimentFolder, storage: str | None, reason: CalmixError
) -> Tuning | None:
    """Report on any trials that previous calls finished. This needs no data."""
    from calmix._training.studies import read_finished

    assert folder.saved is not None
    plan = folder.saved.plan
    space = SearchSpace.for_settings(plan["method"], plan["tuned settings"])
    task_name = plan["task"][0]  # The entry holds the task's name, target and classes.
    result = read_finished(storage, folder.path, folder.saved.study, task_name, space)
    if result is None:
        return None
    report = TuningReport(
        result=result.ranked_by_score_alone() if folder.earlier else result,
        data_name=EARLIER_DATA,
        description=describe_search(space, result.study_name),
        notes=[f"A later call could not add to these trials: {reason}"],
        command=None,
    )
    return Tuning(report)
