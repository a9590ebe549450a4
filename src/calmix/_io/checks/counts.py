"""The check for a table of counts that was passed as weighted rows.

Validators often have only a summary: for each rating grade, one row with the number of defaults and
one with the number of other borrowers. calmix reads a weight as a sampling weight, so each row is
one observation, whatever its weight. The estimates are right, but their confidence intervals are
those of a few rows, and a large error goes unreported.
"""

import numpy as np

from calmix._data.predictions import Predictions, TopLabels
from calmix._data.splits import dense_rank
from calmix._io.checks.predictions import one_score_per_row
from calmix._utils.arrays import Array, ArrayLike, as_vector
from calmix._utils.messages import plural
from calmix._utils.notes import Doubt, warn_of_doubt

# A longer table is not checked. It has enough rows for an audit in any case.
_MAX_ROWS = 100_000

# The weights look like counts if at least this fraction of the rows is laid out like a summary.
_MIN_SUMMARY_FRACTION = 0.5


def warn_if_weights_are_counts(predictions: Predictions, weights: ArrayLike | None) -> None:
    """Warn if a classifier's weights look like numbers of cases. The verdict repeats the warning.

    Args:
        predictions: The rows, whose own weights are rescaled.
        weights: The weights as the user gave them.
    """
    if not isinstance(predictions, TopLabels) or predictions.weight is None:
        return
    if predictions.y is None or len(predictions) > _MAX_ROWS:
        return
    counts = as_vector(weights, "sample_weight")
    if (counts % 1).any() or not _is_summary(predictions, dense_rank(counts)):
        return
    warn_of_doubt(
        Doubt(
            f"The weights look like counts of {counts.sum():,.0f} cases, but each of the "
            f"{plural(len(counts), 'row')} was treated as one case, so an error can go undetected.",
            "If they are counts, repeat each row as often as its count says, drop the count, and "
            "audit the result without weights. With pandas and a count called n, that is "
            "`table.loc[table.index.repeat(table.n)].drop(columns='n')`.",
        )
    )


def _is_summary(predictions: TopLabels, weight_ids: Array) -> bool:
    """Return whether the rows are laid out as one for each outcome of each prediction.

    A sample has more rows of the likelier outcome. A sample that was balanced by design has not,
    but its rows repeat the same few weights.
    """
    prediction_ids = dense_rank(one_score_per_row(predictions))
    cells, cell_of_row, cell_sizes = np.unique(
        np.column_stack([prediction_ids, predictions.y]),
        axis=0,
        return_inverse=True,
        return_counts=True,
    )
    n_outcomes = np.bincount(cells[:, 0])[prediction_ids]
    n_rows = np.bincount(prediction_ids)[prediction_ids]
    is_balanced = (n_outcomes > 1) & (cell_sizes[cell_of_row] * n_outcomes == n_rows)

    n_distinct_rows = len(np.unique(np.column_stack([cell_of_row, weight_ids]), axis=0))
    # A case-control study has one weight for each outcome.
    weights_vary = weight_ids.max() >= len(np.unique(predictions.y)) or len(predictions) == 2
    min_rows = _MIN_SUMMARY_FRACTION * len(predictions)
    return bool(weights_vary and is_balanced.sum() >= min_rows and n_distinct_rows > min_rows)
