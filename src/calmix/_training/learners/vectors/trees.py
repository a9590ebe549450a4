"""Training boosted trees as candidates for the ensemble, and deciding when they stop.

`VectorLearner` calls `train_trees` after it has trained the networks. The `EnsembleSearch` that it
passes holds the data, the held-out rows that models are scored on, and the best ensemble so far.

The trees are cross-validated by `boosting.py`, which runs CatBoost. They stop at a limit on rounds
(`tree_settings.py`), or when their held-out loss levels off. They are abandoned if they neither
improve the ensemble nor are likely to overtake it.

A round adds one tree to each fold's model, and the held-out loss is evaluated every few rounds. A
candidate records each evaluation as a network records an epoch, so `epochs_done` counts them.

Losses are negative log-likelihoods (NLL) after temperature or variance scaling. The limits below
were chosen on the benchmark tables; see docs/benchmarks.md.
"""

import time

import numpy as np
import torch

from calmix._models.tasks.base import Task
from calmix._models.tasks.objectives import Link, Objective
from calmix._training.learners.task_settings import settings_for
from calmix._training.learners.vectors.boosting import (
    ROUNDS_PER_EPOCH,
    Booster,
    BoostingProblem,
)
from calmix._training.learners.vectors.search import SELECTION_STEPS, EnsembleSearch
from calmix._training.learners.vectors.tree_candidate import TreesCandidate
from calmix._training.learners.vectors.tree_settings import catboost_settings, round_limit
from calmix._utils.arrays import Array
from calmix.mixing import NoMixup

# With more classes, "auto" grows no trees, since every leaf holds a value for each class.
MAX_TREE_CLASSES = 50

# Boosting goes on while this last fraction of the rounds...
_PATIENCE_FRACTION = 0.25
# ...has lowered the loss by more than this fraction.
_MIN_GAIN = 0.002
# Trees are not abandoned before this many rounds.
_GRACE_ROUNDS = 30
# With a log link, predictions are multiplied by a factor in this range, so that their sum matches
# the sum of the held-out targets.
_TOTAL_CORRECTION_RANGE = (0.5, 2)


def train_trees(search: EnsembleSearch) -> None:
    """Add boosted trees to the search, once for each of the task's objectives.

    An objective is a CatBoost loss with its labels. Most tasks have one. A skewed regression target
    gets a second, whose trees predict the logarithm of the mean (a log link).
    """
    learner = search.learner
    objectives = learner.task.objectives(learner.data.train)
    search.add([_fit(search, objective) for objective in objectives])


def _fit(search: EnsembleSearch, objective: Objective) -> TreesCandidate:
    """Boost until the held-out loss levels off, and keep the best number of rounds."""
    start = time.perf_counter()
    task = search.learner.task
    n_outputs = len(objective.bias)  # The bias holds each output's starting value.
    max_rounds = _max_rounds(search, n_outputs)
    # Every candidate records a Mixup variant. Trees train on unmixed rows, hence `NoMixup`. Its
    # seed is a tuple, to which networks add an index that tells them apart.
    candidate = TreesCandidate(
        NoMixup(), link=objective.link, max_rounds=max_rounds, seed=(search.seed,)
    )
    label = candidate.label
    booster = Booster(_problem(search, objective, max_rounds), search.seed, torch.get_num_threads())
    outputs = np.empty(0)  # for the held-out rows; the loop below updates them at each evaluation
    best_shift = 0.0  # what was added to the leaf sums at the best evaluation so far

    def should_continue() -> bool:
        """Return whether to go on boosting, and mark a hopeless candidate as abandoned.

        `grow` calls this between stages of boosting, and first after three evaluations.
        """
        candidate.abandoned = _is_hopeless(search, candidate, outputs)
        return not candidate.abandoned and _is_improving(candidate, task)

    for leaf_sums in booster.grow(max_rounds, should_continue):
        shift = _log_total_correction(search, objective.link, leaf_sums)
        outputs = objective.link(leaf_sums + shift)
        if task.has_std and search.best:
            # A regression's outputs are the mean and the log std. Trees predict only the mean, so
            # they are scored with the log std of the best ensemble so far.
            outputs[:, 1] = search.best.outputs[:, 1]
        losses = search.learner.losses(outputs, search.held_out.rows)
        is_best_so_far = candidate.record_losses(*losses)
        if is_best_so_far:
            candidate.outputs = outputs
            best_shift = shift
        search.callback.progress(label, candidate.rounds_done, max_rounds)

    candidate.forest = booster.forest(candidate.best_rounds, best_shift)
    candidate.seconds = time.perf_counter() - start
    return candidate


def _is_improving(candidate: TreesCandidate, task: Task) -> bool:
    """Return whether the latest rounds have lowered the held-out loss by enough to go on."""
    n_evaluations = candidate.epochs_done  # at least 3
    n_recent_evaluations = max(2, round(_PATIENCE_FRACTION * n_evaluations))
    earlier_best_nll = min(candidate.scaled_nlls[:-n_recent_evaluations])
    return task.relative_gain(earlier_best_nll, candidate.best_nll) > _MIN_GAIN


def _is_hopeless(search: EnsembleSearch, candidate: TreesCandidate, outputs: Array) -> bool:
    """Return whether the trees add nothing to the ensemble, and are unlikely to overtake it."""
    ensemble = search.best
    if ensemble is None or candidate.rounds_done < _GRACE_ROUNDS:
        return False
    task = search.learner.task
    lag = -task.relative_gain(ensemble.nll, candidate.best_nll)
    if lag < settings_for(task).min_tree_lag:
        return False
    # An ensemble is built from up to `SELECTION_STEPS` equal shares. Try giving the trees one.
    with_smallest_weight = ensemble.outputs + (outputs - ensemble.outputs) / SELECTION_STEPS
    adds_nothing = search.nll_of(with_smallest_weight) >= ensemble.nll
    return adds_nothing and candidate.extrapolated_nll() > ensemble.nll


def _log_total_correction(search: EnsembleSearch, link: Link, leaf_sums: Array) -> float:
    """Return the shift that makes log-scale predictions add up to the held-out targets.

    Trees with a log link are trained by the Tweedie loss, which does not get that total right by
    itself. Other links need no shift.
    """
    if link.name != "log":
        return 0.0
    rows = search.held_out.rows
    targets = search.learner.task.encode(rows.y)
    observed = rows.average(targets - link.offset)  # The link predicts exp(leaf sum) + offset.
    predicted = rows.average(np.exp(leaf_sums[:, 0]))
    return np.log(float(np.clip(observed / predicted, *_TOTAL_CORRECTION_RANGE)))


def _max_rounds(search: EnsembleSearch, n_outputs: int) -> int:
    """Return the limit on rounds, from the table's size and any epochs that the user asked for."""
    learner = search.learner
    data = learner.data
    n_rows, n_features = data.train.features.shape
    if search.held_out.folds is None:  # A separate validation set is scored by every fold's model.
        scored_folds = data.folds
    else:  # Only the folds whose rows are scored need a model.
        scored_folds = search.held_out.folds
    trees_per_round = len(np.unique(scored_folds)) * n_outputs
    rounds = round_limit(n_rows, n_features, len(learner.numeric_columns), trees_per_round)
    if learner.epochs:
        return min(rounds, ROUNDS_PER_EPOCH * learner.epochs)
    return rounds


def _problem(search: EnsembleSearch, objective: Objective, max_rounds: int) -> BoostingProblem:
    """Gather the data and CatBoost's settings for one objective."""
    data = search.learner.data
    held_out = search.held_out
    n_rows, n_features = data.train.features.shape
    return BoostingProblem(
        x=data.train.features,
        labels=objective.labels,
        weight=data.train.weight,
        folds=data.folds,
        bias=objective.bias,
        settings=objective.settings | catboost_settings(n_rows, n_features, max_rounds),
        held_out_x=held_out.rows.features,
        held_out_folds=held_out.folds,
    )
