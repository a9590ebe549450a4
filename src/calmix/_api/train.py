"""`calmix.train`: read the data, train and calibrate a model, test it, and save it as a *run*.

The work is done by an `Experiment`, which is one split of the data, encoded and ready to train on.
This module adds the checks of the output folder, the report, and resuming after an interruption.

Only training on images' pixels writes checkpoints. A checkpoint's *plan* records the seed, a digest
of the data and the settings, and a call resumes from it only if all of those match.
"""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from calmix._runs.checkpoint import Checkpoint, UnfinishedRun
from calmix._runs.migrate.unfinished import repeat_method, with_earlier_defaults
from calmix._runs.plans import SavedPlan
from calmix._runs.run import Run, trained_run
from calmix._training.evaluation import FittedModel
from calmix._training.experiment import Experiment, TrainingData
from calmix._training.inputs.request import TrainingRequest
from calmix._training.options import TrainOptions
from calmix._training.settings import MethodSpec, parse_settings
from calmix._utils.arguments import expand_options
from calmix._utils.devices import ProcessLayout, on_accelerator
from calmix._utils.errors import CalmixError
from calmix._utils.files import CHECKPOINT_FILE, EMBEDDINGS_FOLDER, Json, file_digests
from calmix._utils.messages import option, quote_path
from calmix._utils.notes import collect_warnings, suppress_warnings, warn
from calmix._utils.progress import print_description, progress_bar
from calmix._utils.run_folder import check_outside_data, check_writable, is_run, is_unfinished
from calmix.calibrators._base import check_saveable
from calmix.report._model_titles import with_titles
from calmix.report._options import describe_options
from calmix.report._run import describe_outcome, describe_setup, report_on_run


# Callers pass the fields of TrainOptions as arguments, which that class documents.
@expand_options(TrainOptions)
def train(options: TrainOptions) -> Run:
    """Train a calibrated model on a table, texts or images, and report on unseen test rows.

    >>> rows = {"x": range(0, 600, 3), "y": [row % 7 + row // 50 > 4 for row in range(200)]}
    >>> train(rows, "y", method="sk", settings={"tau_max": 0.1}, epochs=2).predictor.classes
    ['False', 'True']
    """
    # `layout` is this process's place in distributed training, and `spec` the Mixup variant.
    layout = ProcessLayout.from_options(options.devices, options.nodes)
    spec = MethodSpec(options.method, parse_settings(options.settings))
    folder = options.out_folder
    # Of several processes, only the main one warns. The others exit when training ends.
    quiet = nullcontext() if layout.is_main_process else suppress_warnings()
    with on_accelerator(options.accelerator), quiet, collect_warnings() as notes:
        may_replace = layout.is_main_process and _check_folder(options)
        experiment, model = _fit(options, layout, spec)
        evaluation = experiment.evaluate(model)
        digests = file_digests(options.data, options.test)
        report = report_on_run(evaluation, notes, digests, options=describe_options(options))
    if options.verbose:
        print_description(describe_outcome(model, brief=True))
    run = trained_run(evaluation, report)
    if folder:
        # Any checkpoint that is there by now is this run's own.
        run.save(folder, overwrite=may_replace or (folder / CHECKPOINT_FILE).exists())
    return run


def _fit(
    options: TrainOptions, layout: ProcessLayout, spec: MethodSpec
) -> tuple[Experiment, FittedModel]:
    """Read the data and train, from the folder's checkpoint if the call resumes."""
    folder = options.out_folder
    unfinished = None  # The interrupted run to resume, if any. Its `saved` is its plan.
    if folder and options.resume and (folder / CHECKPOINT_FILE).exists():
        unfinished = UnfinishedRun.read(folder, TrainingRequest(options, layout))
        # An earlier calmix version may have written the checkpoint with different defaults. Resume
        # with the options and the mixing method that the interrupted run used.
        options = with_earlier_defaults(options, unfinished.saved)
        spec = repeat_method(spec, unfinished.saved)
    data = TrainingData.read(TrainingRequest(options, layout), [spec])
    experiment, plan = _prepare(data, options.seed, unfinished)

    # These load torch, so they wait until the input has passed its checks.
    from calmix._training.learners.base import Callback
    from calmix._training.learners.method_descriptions import describe_method
    from calmix._training.learners.methods import AUTO

    method = experiment.build_method(*spec)  # None stands for "auto", which training decides.
    # Complete the plan with the training settings, which a resumed call must also match.
    plan |= options.optimizer_settings | experiment.prepared.learner.settings
    plan["method"] = describe_method(method) if method else AUTO
    plan["epochs"] = experiment.planned_epochs
    if unfinished:
        unfinished.check(plan)
    saved_plan = replace(unfinished.saved, plan=plan) if unfinished else SavedPlan(plan)
    checkpoint = None
    if folder:  # This only says where checkpoints would go. Training on pixels writes them.
        checkpoint = Checkpoint(folder, saved_plan, experiment.split, options.resume)

    verbose = options.verbose and layout.is_main_process
    if verbose:
        print_description(describe_setup(experiment.setup))
    with progress_bar(verbose) as progress:
        return experiment, experiment.fit(method, Callback(with_titles(progress)), checkpoint)


def _prepare(
    data: TrainingData, seed: int, unfinished: UnfinishedRun | None
) -> tuple[Experiment, Json]:
    """Split and encode the data, reusing the checkpoint's split if the call resumes.

    Return the experiment, and the first entries of the plan: the seed and the data's digest.
    """
    source = data.loaded
    trains_on_pixels = not source.cross_validated  # Every other model is trained in folds.
    # Only a checkpoint needs the digest, and only training on pixels writes one.
    digest = source.digest("train", "validation") if trains_on_pixels else ""
    plan = {"seed": seed, "data": digest}
    if unfinished is None:
        return data.prepare(data.split(seed), seed), plan
    if not trains_on_pixels:
        # The checkpoint's network was training on pixels, but this call asks for a frozen network.
        # `refusal` makes the error "Cannot resume ...: it was started with ...".
        raise unfinished.refusal(started_with=option("freeze", False))
    unfinished.check(plan)  # A saved split fits only the rows that it was drawn from.
    assert unfinished.split is not None
    return data.prepare(unfinished.split, seed), plan


def _check_folder(options: TrainOptions) -> bool:
    """Check that the run can be saved, and return whether it may replace a finished one."""
    folder = options.out_folder
    if folder is None:
        if options.resume:
            raise CalmixError(
                f"{option('resume')} continues the run in a folder. Name it with {option('out')}."
            )
        return False
    has_checkpoint = is_unfinished(folder)
    if options.resume and not has_checkpoint:
        # A run with a frozen model has no checkpoint, and resumes from its saved embeddings.
        has_hidden_layers = (folder / EMBEDDINGS_FOLDER).exists()
        # An interrupted `overwrite` leaves the old, finished run beside the new embeddings.
        resumes_overwrite = options.overwrite and has_hidden_layers
        if is_run(folder) and not resumes_overwrite:
            raise CalmixError(
                f"The run in {quote_path(folder)} is finished, so there is nothing to resume."
            )
        if not has_hidden_layers:
            warn(f"{quote_path(folder)} has no checkpoint, so training starts from the beginning.")
    check_saveable(options.calibrator)
    check_outside_data(folder, options.data_path)
    may_replace = options.overwrite or (options.resume and has_checkpoint)
    inputs = [Path(data) for data in (options.data, options.test) if isinstance(data, str | Path)]
    check_writable(folder, may_replace, inputs)
    return may_replace
