"""A model of a regression's standard deviation (std), fitted to the ensemble's held-out errors.

The ensemble consists of networks and boosted trees. The networks learn a std from their own
training errors, and the trees predict none. So once the ensemble is chosen, `VectorLearner` calls
`fit_std_correction` to correct the std of the whole ensemble:

    log std = power · (the networks' log std) + forest(features, predicted mean)

`power`, from 0 to 1, says how far the networks' std is trusted. The forest is boosted on the size
of the errors, and is itself cross-validated, so that the calibrator sees each row's std from a
model that did not learn that row's error. New rows get the mean of all the folds' models.
"""

from dataclasses import dataclass

import numpy as np
import torch

from calmix._data.dataset import Dataset
from calmix._data.splits import assign_folds
from calmix._models.forest import Forest
from calmix._models.tasks.objectives import TWEEDIE_LOSS
from calmix._models.tasks.std_power import fit_std_power
from calmix._training.learners.base import Learner
from calmix._training.learners.vectors.boosting import (
    ROUNDS_PER_EPOCH,
    ROUNDS_PER_EVALUATION,
    Booster,
    BoostingProblem,
)
from calmix._utils.arrays import Array

_FOLDS = 5
# With fewer held-out rows, no correction is fitted.
_MIN_ROWS = 200
_MAX_ROUNDS = 120
# The Tweedie loss predicts the logarithm of a mean, here the mean size of the errors.
_CATBOOST_SETTINGS = {"loss_function": TWEEDIE_LOSS, "depth": 4, "learning_rate": 0.15}
# Boosting goes on while the last two evaluations have lowered the loss by more than this.
_MIN_NLL_GAIN = 0.001


@dataclass(frozen=True)
class StdCorrection:
    """A fitted correction of the ensemble's std. Saved runs call it "spread"."""

    power: float  # the networks' std is raised to this power
    forest: Forest  # its prediction is added to the log std
    held_out_log_std: Array  # out of fold


def fit_std_correction(
    learner: Learner, rows: Dataset, outputs: Array, seed: int
) -> StdCorrection | None:
    """Fit the correction, or return None if the rows are too few or it does not help.

    `outputs` holds the ensemble's mean and log std for each of the held-out `rows`. The `learner`
    supplies the regression task, its loss, and the user's limit on epochs.
    """
    mean, network_log_std = outputs.T
    standardised_targets = learner.task.encode(rows.y)
    errors = standardised_targets - mean
    power, _ = fit_std_power(errors, network_log_std, rows.weight)
    base_log_std = power * network_log_std

    relative_errors = np.abs(errors) / np.exp(base_log_std)
    problem = _problem(rows, mean, relative_errors, seed)
    if problem is None:
        return None
    max_rounds = _MAX_ROUNDS
    if learner.epochs:
        max_rounds = min(max_rounds, ROUNDS_PER_EPOCH * learner.epochs)
    booster = Booster(problem, seed, torch.get_num_threads())

    # In both lists, entry k is the result of k × `ROUNDS_PER_EVALUATION` rounds, and entry 0 has no
    # correction. A loss is the negative log-likelihood (NLL) after calibrating the std.
    log_stds = [network_log_std]
    losses = [learner.losses(outputs, rows).scaled]

    def is_improving() -> bool:
        return min(losses[-2:]) < min(losses[:-2]) - _MIN_NLL_GAIN

    for forest_outputs in booster.grow(max_rounds, is_improving):
        log_stds.append(base_log_std + forest_outputs[:, 0])
        losses.append(learner.losses(np.column_stack([mean, log_stds[-1]]), rows).scaled)
    best = int(np.argmin(losses))
    if best == 0:
        return None

    # Add a constant to the log std, so that error / std has a mean square of 1 before calibration.
    shift = np.log(rows.average(errors**2 / np.exp(2 * log_stds[best]))) / 2
    forest = booster.forest(ROUNDS_PER_EVALUATION * best, shift)
    return StdCorrection(power, forest, log_stds[best] + shift)


def _problem(rows: Dataset, mean: Array, error_sizes: Array, seed: int) -> BoostingProblem | None:
    """Set up boosting on the size of the errors, unless there is nothing to learn from."""
    x = np.column_stack([rows.features, mean.astype(np.float32)])
    folds = assign_folds(len(rows), _FOLDS, np.random.default_rng(seed), cluster=rows.cluster)
    has_several_folds = folds.any()
    has_varying_feature = np.ptp(x, axis=0).any()
    can_learn = has_several_folds and has_varying_feature and error_sizes.any()
    if len(rows) < _MIN_ROWS or not can_learn:
        return None
    return BoostingProblem(
        x=x,
        labels=error_sizes / rows.average(error_sizes),
        weight=rows.weight,
        folds=folds,
        bias=np.zeros(1),
        settings=_CATBOOST_SETTINGS,
        held_out_x=x,
        held_out_folds=folds,
    )
