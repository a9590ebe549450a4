"""Stop the unpromising trials of a hyperparameter search early, which Optuna calls pruning.

While a trial trains, `PruningCallback` reports its best validation loss so far at evenly spaced
epochs. The pruner compares each report with those that earlier trials made at the same step, and
stops the trial if it is among the worst.
"""

from dataclasses import dataclass, field

import optuna

from calmix._training.learners.base import Callback
from calmix._training.learners.history import History

# The counts below are rules of thumb. They lean toward letting a trial finish.
# The number of times that the loss is reported during one network's training.
_REPORTS_PER_NETWORK = 8
# No trial is pruned before this report.
_WARM_UP_REPORTS = 3
# No trial is pruned before this many trials are complete.
_UNPRUNED_TRIALS = 4
# A trial is pruned if this percentage of the others did better. Pruning at the median would leave
# too few complete trials for the report's plots of each metric against the settings.
_PRUNING_PERCENTILE = 75


def create_pruner() -> optuna.pruners.BasePruner:
    """Return the rule by which a study stops a trial that trails the others."""
    return optuna.pruners.PercentilePruner(
        _PRUNING_PERCENTILE, n_startup_trials=_UNPRUNED_TRIALS, n_warmup_steps=_WARM_UP_REPORTS
    )


@dataclass(kw_only=True)
class PruningCallback(Callback):
    """A training callback that reports to the pruner, and raises `TrialPruned` when it says so.

    A table's model is an ensemble, so one trial may train several networks in turn. Their reports
    are numbered consecutively: steps 1 to 8 for the first network, 9 to 16 for the second, etc.

    Attributes:
        trial: The trial that is being trained.
        histories: The loss history of each network that it has trained so far, by object id.
    """

    trial: optuna.Trial
    histories: dict[int, History] = field(default_factory=dict)

    def epoch(self, history: History, planned: int) -> None:
        """Make a report if one is due after this epoch, of the `planned` number of epochs."""
        self.histories[id(history)] = history
        reports_due = _reports_due(history.epochs_done, planned)
        reports_made = _reports_due(history.epochs_done - 1, planned)
        if reports_due == reports_made:
            return

        best_loss = min(network_history.best_nll for network_history in self.histories.values())
        n_earlier_networks = len(self.histories) - 1
        step = n_earlier_networks * _REPORTS_PER_NETWORK + reports_due
        self.trial.report(best_loss, step)
        is_last_epoch = reports_due >= _REPORTS_PER_NETWORK
        if not is_last_epoch and self.trial.should_prune():
            raise optuna.TrialPruned


def _reports_due(epochs_done: int, planned_epochs: int) -> int:
    """Count a network's reports up to this epoch. With 80 planned, there is one every 10 epochs."""
    return epochs_done * _REPORTS_PER_NETWORK // planned_epochs
