"""The default MLPs for feature vectors: their sizes, their optimizer settings and their epochs.

A `Recipe` describes one network that is trained as a candidate for the ensemble.

- `table_recipes` is for a table's columns. Its values were chosen on the training rows of the
  benchmark tables; see docs/benchmarks.md.
- `head_recipes` is for small networks (heads) on a frozen pretrained model's embeddings of texts or
  images. Its formulas are rules of thumb.

Both take the numbers of training rows, of numeric features and of cross-validation folds, and the
epochs that the user asked for, if any. With `user_epochs`, there is no early stopping.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from calmix._models.mlp import MLPArchitecture
from calmix._models.tasks.base import Task
from calmix._training.learners.task_settings import InitialGains, MLPHyperparameters, settings_for

# The piecewise-linear encoding has at most this many bins for one numeric feature...
_MAX_BINS = 16
# ...and this many for all of them together.
_MAX_TOTAL_BINS = 512

_WIDTH = 64
_LARGE_WIDTH = 128
# With more outputs than this, a table's networks get the large width.
_MAX_OUTPUTS_FOR_WIDTH = 16

# The batch size aims at this many steps in an epoch, within limits.
_STEPS_PER_EPOCH = 10

# On this many rows a head gets the epochs below. On more it gets fewer, and less weight decay.
_HEAD_REFERENCE_ROWS = 1200
_HEAD_REFERENCE_EPOCHS = 40


@dataclass(frozen=True)
class Recipe:
    """A network, and how to train it."""

    name: str  # as the report's JSON shows it
    architecture: MLPArchitecture
    epochs: int
    patience: int  # training stops after this many epochs without a better loss
    batch_size: int
    learning_rate: float
    weight_decay: float
    initial_gains: InitialGains = field(default_factory=InitialGains)
    min_gain: float = 0.0  # for `patience`, a loss must be better by more than this fraction


def table_recipes(
    task: Task, n_rows: int, n_numeric: int, n_folds: int, user_epochs: int | None
) -> list[Recipe]:
    """Return an MLP with piecewise-linear encodings, named "stepped", and a plain one, "smooth".

    The encoding cuts each numeric feature into bins at its quantiles. That lets the first MLP
    change its prediction abruptly at a threshold, as a tree does.
    """
    defaults = settings_for(task)  # for classification, or for regression
    default_epochs = max(4, round(defaults.mlp_epochs.for_table(n_rows)))
    width = _LARGE_WIDTH if task.n_outputs > _MAX_OUTPUTS_FOR_WIDTH else _WIDTH

    def recipe(name: str, hyperparameters: MLPHyperparameters, n_numeric_encoded: int) -> Recipe:
        return Recipe(
            name=name,
            architecture=_architecture(hyperparameters, n_folds, width, n_numeric_encoded),
            epochs=user_epochs or default_epochs,
            patience=user_epochs or max(3, default_epochs // defaults.patience_divisor),
            min_gain=defaults.min_gain,
            batch_size=int(np.clip(n_rows / _STEPS_PER_EPOCH, 32, 512)),
            learning_rate=hyperparameters.learning_rate,
            weight_decay=hyperparameters.weight_decay,
            initial_gains=hyperparameters.initial_gains,
        )

    return [
        recipe("stepped", defaults.piecewise_linear_mlp, n_numeric),
        recipe("smooth", defaults.plain_mlp, n_numeric_encoded=0),
    ]


def larger_recipe(plain: Recipe) -> Recipe:
    """Return a larger and slower network, for a table on which the first ones underfit.

    It doubles the epochs, so it is not used if the user set them.
    """
    depth = plain.architecture.depth + 1
    return replace(
        plain,
        name="large",
        architecture=replace(plain.architecture, width=_LARGE_WIDTH, depth=depth),
        epochs=2 * plain.epochs,
        patience=2 * plain.patience,
        learning_rate=plain.learning_rate / 2,
    )


def head_recipes(
    n_rows: int, n_numeric: int, n_folds: int, user_epochs: int | None
) -> list[Recipe]:
    """Return two heads for a backbone's embeddings: one with a hidden layer, and a linear one.

    Weight decay falls in proportion to the rows, as the influence of a fixed prior would. With many
    rows there are few epochs, so the head with a hidden layer gets a higher learning rate.
    """
    # Ten times the rows get a little under half the epochs: 17 on 12,000 rows.
    unclipped_epochs = _HEAD_REFERENCE_EPOCHS * (_HEAD_REFERENCE_ROWS / n_rows) ** 0.35
    default_epochs = int(np.clip(unclipped_epochs, 8, 60))
    decay_factor = min(1, _HEAD_REFERENCE_ROWS / n_rows)

    def recipe(name: str, hyperparameters: MLPHyperparameters) -> Recipe:
        return Recipe(
            name=name,
            architecture=_architecture(hyperparameters, n_folds, _LARGE_WIDTH, n_numeric),
            epochs=user_epochs or default_epochs,
            patience=user_epochs or max(3, default_epochs // 3),
            batch_size=int(np.clip(n_rows / _STEPS_PER_EPOCH, 16, 256)),
            learning_rate=hyperparameters.learning_rate,
            weight_decay=hyperparameters.weight_decay,
            initial_gains=hyperparameters.initial_gains,
        )

    hidden = MLPHyperparameters(
        depth=1,
        activation="relu",
        # 0.003 up to 2,000 rows, and then in proportion to the rows, up to 0.008 at about 5,300.
        learning_rate=float(np.clip(1.5e-6 * n_rows, 0.003, 0.008)),
        weight_decay=3 * decay_factor,
        dropout=0.1,
    )
    linear = MLPHyperparameters(
        depth=0,
        activation="relu",
        learning_rate=0.005,
        weight_decay=4 * decay_factor,
        input_dropout=0.25,
    )
    return [recipe("hidden", hidden), recipe("linear", linear)]


def _architecture(
    hyperparameters: MLPHyperparameters, n_folds: int, width: int, n_numeric: int
) -> MLPArchitecture:
    """Describe one MLP for each fold, with a piecewise-linear encoding of any numeric features."""
    n_bins = min(_MAX_BINS, _MAX_TOTAL_BINS // n_numeric) if n_numeric else 0
    # A single bin would only repeat its feature.
    is_encoded = n_bins > 1
    return MLPArchitecture(
        members=n_folds,  # the number of copies of the MLP
        width=width,
        numbers=n_numeric if is_encoded else 0,  # how many features are encoded
        bins=n_bins if is_encoded else 0,
        depth=hyperparameters.depth,
        activation=hyperparameters.activation,
        input_dropout=hyperparameters.input_dropout,
        dropout=hyperparameters.dropout,
    )
