"""Open the Optuna study of `calmix.tune`, and store and read the results that it holds.

A study is one hyperparameter search for a variant of Mixup, and each of its trials trains one
model. It lives in a database, so that later calls and parallel workers can add trials to it.

Optuna itself records each trial's hyperparameters and objective. calmix stores three more things,
as Optuna's "user attributes":

- On the study: the validation metrics of a baseline model, which was trained without mixing.
- On a complete trial: its validation metrics.
- On a failed trial: its error message.

The readers here convert all of that to a `TuningResult`, which is plain data for the report.
"""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as OptunaState

from calmix._training.pruning import create_pruner
from calmix._training.search_space import SearchSpace
from calmix._training.study_database import DATABASE_FILE, open_database
from calmix._training.tuning import Trial, TrialState, TuningResult, ValidationResult, best_trials
from calmix._utils.files import Json

# The names of those three attributes in the database.
BASELINE_KEY = "unmixed"
VALIDATION_KEY = "validation"
ERROR_KEY = "error"

# Any other state of Optuna's, such as running or waiting, counts as unfinished.
_STATES = {
    OptunaState.COMPLETE: TrialState.COMPLETE,
    OptunaState.PRUNED: TrialState.PRUNED,
    OptunaState.FAIL: TrialState.FAILED,
}


@contextlib.contextmanager
def open_study(storage: str | None, folder: Path, name: str) -> Iterator[optuna.Study]:
    """Create or join the study of this name, at the database URL `storage` or else in `folder`."""
    pruner = create_pruner()
    with open_database(storage, folder) as database:
        yield optuna.create_study(
            storage=database, study_name=name, pruner=pruner, load_if_exists=True
        )


def read_finished(
    storage: str | None, folder: Path, name: str, task: str, space: SearchSpace
) -> TuningResult | None:
    """Read a study's results without adding to it. Return None if no trial is complete."""
    if storage is None and not (folder / DATABASE_FILE).exists():
        return None
    with open_database(storage, folder) as database:
        if name not in optuna.get_all_study_names(database):
            return None
        study = optuna.load_study(study_name=name, storage=database)
        if not study.get_trials(deepcopy=False, states=[OptunaState.COMPLETE]):
            return None
        return _read_result(study, task, space)


def latest_results(study: optuna.Study, task: str, space: SearchSpace) -> Iterator[TuningResult]:
    """Yield the study's results, and again whenever they have changed in the meantime.

    Another worker may finish, and write its report, while the caller is writing one. The caller
    must then write again, so that an outdated report is not the one that stays.
    """
    previous_trials = None
    while True:
        result = _read_result(study, task, space)
        if result.trials == previous_trials:
            return
        yield result
        previous_trials = result.trials


def _read_result(study: optuna.Study, task: str, space: SearchSpace) -> TuningResult:
    """Convert an Optuna study to the plain data that reports use."""
    trials = [_read_trial(trial) for trial in study.trials]
    return TuningResult(
        task=task,
        study_name=study.study_name,
        space=space,
        unmixed=_validation_from_json(study.user_attrs[BASELINE_KEY]),
        trials=trials,
        best_by_metric=best_trials(trials),
    )


def _read_trial(trial: FrozenTrial) -> Trial:
    """Convert an Optuna trial to plain data, with the metrics or error that are stored on it."""
    state = _STATES.get(trial.state, TrialState.UNFINISHED)
    metrics = None
    if state is TrialState.COMPLETE:
        metrics = _validation_from_json(trial.user_attrs[VALIDATION_KEY]).metrics
    error = trial.user_attrs.get(ERROR_KEY)
    if error is None and state is TrialState.FAILED:  # A worker that lived would have stored one.
        error = "Its worker was killed."
    return Trial(trial.number, state, round_settings(trial.params), metrics, error)


def validation_to_json(validation: ValidationResult) -> Json:
    """Return validation results as they are stored, such as {"rows": 500, "nll": 0.31, ...}."""
    return {"rows": validation.rows, **validation.metrics}


def _validation_from_json(stored: Json) -> ValidationResult:
    """Reverse `validation_to_json`."""
    metrics = {name: value for name, value in stored.items() if name != "rows"}
    return ValidationResult(stored["rows"], metrics)


def round_settings(settings: Mapping[str, float]) -> dict[str, float]:
    """Round the hyperparameters that Optuna drew to three significant digits.

    A trial trains with the rounded values, and the report prints them in a `calmix train` command.
    That command therefore trains the very model that was scored.
    """
    return {key: float(f"{value:.3g}") for key, value in settings.items()}
