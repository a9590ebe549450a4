"""The results of `calmix.tune`, a hyperparameter search for a variant of Mixup.

As in Optuna, a trial trains a model with one choice of hyperparameters ("settings"), and a study is
all the trials of one search. Trials are ranked by `SCORE`, and compared with a model that was
trained without mixing.

`tuner.py` runs the trials. The classes here are plain data, so that a report can use them without
importing Optuna.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self, TypeAlias

from calmix._training.search_space import SearchSpace
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option
from calmix.metrics._table import METRICS

# The name of the objective: the negative log-likelihood of the validation rows, after temperature
# scaling or, in a regression, variance scaling. It is always present for a complete trial.
SCORE = "score"

# `SCORE` and the other validation metrics, by name. A metric other than `SCORE` is None if its
# value is not finite.
ValidationMetrics: TypeAlias = Mapping[str, float | None]


@dataclass(frozen=True)
class ValidationResult:
    """The results of one model on the validation set."""

    rows: int  # the size of the validation set
    metrics: ValidationMetrics


class TrialState(StrEnum):
    """The state of a trial. A pruned one was stopped early, because it trailed the others."""

    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Trial:
    """One choice of settings, and how the model that was trained with it did.

    Attributes:
        number: The trial's position in the study, from 0.
        state: Whether it ran to the end.
        settings: The values that were drawn, such as {"alpha": 0.4}.
        metrics: The validation metrics, or None unless the trial is complete.
        error: The reason for which it failed, if it did.
    """

    number: int
    state: TrialState
    settings: Mapping[str, float]
    metrics: ValidationMetrics | None
    error: str | None

    def value(self, metric: str) -> float | None:
        """Return a metric's value, or None if the trial has none."""
        return self.metrics.get(metric) if self.metrics else None


@dataclass(frozen=True, kw_only=True)
class TuningResult:
    """The results of a study.

    Attributes:
        task: "classification" or "regression".
        study_name: The study's name in its database.
        space: The method, and the ranges in which its settings were searched.
        unmixed: The results of a model trained without mixing, as the baseline for the trials.
        trials: All the trials, in any state.
        best_by_metric: The best trial for each metric that every complete trial has.
    """

    task: str
    study_name: str
    space: SearchSpace
    unmixed: ValidationResult
    trials: Sequence[Trial]
    best_by_metric: Mapping[str, Trial]

    @property
    def best(self) -> Trial:
        """The trial with the lowest `SCORE`."""
        return self.best_by_metric[SCORE]

    @property
    def beats_no_mixing(self) -> bool:
        """Whether the best trial has a lower `SCORE` than training without mixing."""
        best_score = self.best.value(SCORE)
        unmixed_score = self.unmixed.metrics[SCORE]
        assert best_score is not None
        assert unmixed_score is not None
        return best_score < unmixed_score

    def ranked_by_score_alone(self) -> Self:
        """Return these results with a best trial for `SCORE` only.

        This is for a study that an earlier calmix version began. Its other metrics may not be
        comparable between the old trials and the new.
        """
        return replace(self, best_by_metric={SCORE: self.best})


def best_trials(trials: Sequence[Trial]) -> dict[str, Trial]:
    """Map each metric that every complete trial has to the trial that does best in it."""
    complete = [trial for trial in trials if trial.state is TrialState.COMPLETE]
    if not complete:
        errors = [trial.error for trial in trials if trial.error]
        advice = f"Ask for some with {option('trials')}."
        if errors:
            advice = f"The first error was: {errors[0]}"
        raise CalmixError(f"The study has no finished trial. {advice}")

    best_by_metric = {}
    metric_names = complete[0].metrics or ()
    for name in metric_names:
        values = [trial.value(name) for trial in complete]
        losses = [_as_loss(name, value) for value in values if value is not None]
        every_trial_has_it = len(losses) == len(complete)
        if every_trial_has_it:
            best_index = losses.index(min(losses))
            best_by_metric[name] = complete[best_index]
    return best_by_metric


def _as_loss(metric: str, value: float) -> float:
    """Turn a metric's value into a number for which lower is better."""
    # A metric with an ideal value, such as 1 for accuracy, is ranked by its distance from it.
    ideal = None if metric == SCORE else METRICS[metric].ideal
    return value if ideal is None else abs(value - ideal)
