"""Run the trials of `calmix.tune`, a hyperparameter search for a variant of Mixup, with Optuna.

The project calls the variant a "method", and its hyperparameters "settings".

    tuner = Tuner.create(experiment, spec)        # Decide which settings to search.
    with open_study(storage, folder, name) as study:
        tuner.add_trials(study, 20, progress)

Each trial draws settings, trains a model with them, and is scored by its negative log-likelihood
on validation rows. No test row is used. The first trial has the method's default settings, the next
few are random, and the rest are drawn by the tree-structured Parzen estimator (TPE), which favours
values near the best so far. Several worker processes may add trials to one study at the same time.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import optuna
from optuna.trial import TrialState as OptunaState

from calmix._training.experiment import Experiment
from calmix._training.learners.base import Callback
from calmix._training.learners.method_descriptions import describe_method
from calmix._training.learners.methods import AUTO
from calmix._training.pruning import PruningCallback
from calmix._training.search_space import SearchSpace, flatten_settings
from calmix._training.settings import MethodSpec
from calmix._training.studies import (
    BASELINE_KEY,
    ERROR_KEY,
    VALIDATION_KEY,
    round_settings,
    validation_to_json,
)
from calmix._training.summary import TrainingProgress
from calmix._training.tuning import SCORE, ValidationResult
from calmix._utils.errors import CalmixError
from calmix._utils.files import finite_or_none
from calmix._utils.messages import option, quote
from calmix._utils.notes import suppress_warnings, warn
from calmix.metrics._table import metrics_for
from calmix.mixing._mixup import NoMixup

# The number of trials before TPE takes over from random search. It is a rule of thumb, a little
# below Optuna's default of 10.
_RANDOM_TRIALS = 8


@dataclass(frozen=True)
class Tuner:
    """The runner of a study's trials.

    Attributes:
        experiment: The split of the data on which every trial trains, already encoded.
        spec: The mixing method, and the settings that the user fixed.
        space: The ranges of its other settings, which are searched.
    """

    experiment: Experiment
    spec: MethodSpec
    space: SearchSpace

    @classmethod
    def create(cls, experiment: Experiment, spec: MethodSpec) -> Self:
        """Find the settings to search, and check that the method accepts their whole ranges."""
        # "auto" names no particular method, so it has nothing to tune and gets the error below.
        method = (
            None if spec.method == AUTO else experiment.build_method(spec.method, spec.settings)
        )
        description = describe_method(method) if method else {}
        fixed_by_user = {key.replace("-", "_") for key in spec.settings}
        to_search = [key for key in flatten_settings(description) if key not in fixed_by_user]
        space = SearchSpace.for_settings(description, to_search)
        if not space.ranges:
            name = getattr(spec.method, "name", spec.method)
            raise CalmixError(
                f"The method {quote(name)} has no setting left to tune. Name one such as sk, and "
                f"keep at least one of its settings out of {option('settings')}."
            )
        lowest = {key: bounds.low for key, bounds in space.ranges.items()}
        highest = {key: bounds.high for key, bounds in space.ranges.items()}
        for extremes in (lowest, highest):
            # Building the method raises an error if a setting is invalid.
            experiment.build_method(spec.method, spec.settings | extremes)
        return cls(experiment, spec, space)

    def add_trials(self, study: optuna.Study, n_trials: int, progress: TrainingProgress) -> None:
        """Run `n_trials` new trials, and also rerun any trial whose worker process was killed.

        A new study first trains the model without mixing that the trials are compared with.
        """
        if BASELINE_KEY not in study.user_attrs:
            baseline = self._train_and_validate(MethodSpec(NoMixup(), {}), Callback(progress))
            study.set_user_attr(BASELINE_KEY, validation_to_json(baseline))

        objective = partial(self._run_trial, study, progress)
        n_started = 0  # Only new trials count, and not reruns.
        while True:
            optuna.storages.fail_stale_trials(study)  # This queues a killed worker's trial again.
            queued_reruns = study.get_trials(deepcopy=False, states=[OptunaState.WAITING])
            if not queued_reruns:
                if n_started == n_trials:
                    return
                n_started += 1
            # Optuna runs a queued trial if there is one, and otherwise starts a new one.
            study.optimize(objective, n_trials=1, catch=Exception)

    def _run_trial(
        self, study: optuna.Study, progress: TrainingProgress, trial: optuna.Trial
    ) -> float:
        """Draw the trial's settings, train with them, and return the score to minimise."""
        study.sampler = self._sampler(trial.number)
        try:
            drawn = {
                key: trial.suggest_float(key, bounds.low, bounds.high, log=bounds.log)
                for key, bounds in self.space.ranges.items()
            }
            spec = MethodSpec(self.spec.method, self.spec.settings | round_settings(drawn))
            validation = self._train_and_validate(spec, PruningCallback(progress, trial=trial))
        except optuna.TrialPruned:
            raise
        except BaseException as error:  # This includes Ctrl-C, which is recorded without a warning.
            trial.set_user_attr(ERROR_KEY, str(error) or type(error).__name__)
            if isinstance(error, Exception):
                warn(f"A trial failed: {error}")
            raise
        trial.set_user_attr(VALIDATION_KEY, validation_to_json(validation))
        score = validation.metrics[SCORE]
        assert score is not None
        return float(score)

    def _sampler(self, trial_number: int) -> optuna.samplers.BaseSampler:
        """Return one trial's sampler. The first trial has the method's default settings."""
        # A seed for each trial keeps two workers from drawing the same settings.
        seeds = np.random.SeedSequence([self.experiment.seed, trial_number])
        sampler = optuna.samplers.TPESampler(
            seed=int(seeds.generate_state(1)[0]),
            n_startup_trials=_RANDOM_TRIALS,
            constant_liar=True,  # Avoid the settings that other workers are trying now.
        )
        fixed_values = {}
        if trial_number == 0:
            defaults = flatten_settings(self.space.method_description)
            fixed_values = {key: defaults[key] for key in self.space.ranges}
        return optuna.samplers.PartialFixedSampler(fixed_values, sampler)

    def _train_and_validate(self, spec: MethodSpec, callback: Callback) -> ValidationResult:
        """Train with this method, and measure the model on the validation rows.

        `SCORE` is the negative log-likelihood after temperature (or variance) scaling. The other
        metrics are those of the uncalibrated predictions.
        """
        with suppress_warnings():
            method = self.experiment.build_method(spec.method, spec.settings)
            model = self.experiment.fit(method, callback)
        predictions = model.held_out
        metrics: dict[str, float | None] = {SCORE: model.training.validation_nll}
        for name, metric in metrics_for(predictions.task, compared=True).items():
            estimate = metric.estimate(predictions)
            if estimate is not None:
                metrics[name] = finite_or_none(estimate.value)
        return ValidationResult(len(predictions), metrics)
