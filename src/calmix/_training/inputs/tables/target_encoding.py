"""Target encoding: replacing each category by the mean target of its training rows.

It suits a column with too many categories for one-hot encoding. Each mean is shrunk toward the
overall mean, the more so the fewer rows the category has (Micci-Barreca 2001).

A training row must not be encoded with a mean that includes its own target, or the model would
learn to rely on that leak. So the training rows are cross-fitted: each fold is encoded with the
means of the other folds. All other rows are encoded with the means of all the training rows.
"""

import numpy as np

from calmix._io.tables.table import Table
from calmix._models.tables.columns import TargetEncoding, soft_clip
from calmix._models.tables.schema import Schema
from calmix._training.inputs.tables.fitting import TrainingRows
from calmix._utils.arrays import Array

# With this many rows, a category's mean target counts as much as the overall mean does.
_PRIOR_ROWS = 10
# Mean targets vary less than a standardised feature does, and so are multiplied by this.
_TARGET_AVERAGE_SCALE = 2


def shrunk_target_means(category_ids: Array, targets: Array, n_categories: int) -> Array:
    """Return each category's encoding: its mean target, shrunk, scaled and softly clipped.

    Args:
        category_ids: Each row's category, from 0, or -1 if it has none of them.
        targets: The standardised targets, (rows, outputs). Their overall mean is 0, so adding
            `_PRIOR_ROWS` to a category's count shrinks its mean toward the overall mean.
        n_categories: The number of categories.

    Returns:
        An array (categories + 1, outputs). Its last row is zeros, which the id -1 selects.
    """
    is_known = category_ids >= 0
    known_ids = category_ids[is_known]
    sums = np.column_stack(
        [
            np.bincount(known_ids, weights=target, minlength=n_categories + 1)
            for target in targets[is_known].T
        ]
    )
    counts = np.bincount(known_ids, minlength=n_categories + 1)
    # `soft_clip` squashes large values, and leaves small ones nearly alone.
    return soft_clip(_TARGET_AVERAGE_SCALE * sums / (counts[:, None] + _PRIOR_ROWS))


def cross_fit_target_encodings(
    schema: Schema, encoded: Array, table: Table, training: TrainingRows, folds: Array
) -> None:
    """Recompute each training row's target encodings, in place, from the other folds alone.

    Args:
        schema: The fitted encoding of each column.
        encoded: The training rows' feature matrix, which is modified.
        table: The whole table.
        training: The training rows' positions in the table, and their targets.
        folds: Each training row's fold.
    """
    for encoding, feature_slice in schema.with_spans(TargetEncoding):
        categories = encoding.levels
        # `among` gives each row's index in the list of categories, or -1.
        category_ids = table.text(encoding.name).among(categories)[training.positions]
        for fold in np.unique(folds):
            in_fold = folds == fold
            means = shrunk_target_means(
                category_ids[~in_fold], training.targets[~in_fold], len(categories)
            )
            encoded[in_fold, feature_slice] = means[category_ids[in_fold]]
