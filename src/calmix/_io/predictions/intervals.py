"""Check a regression's prediction intervals, and attach them to its predictions.

Each row's interval runs from `low` to `high`, and `level` is the fraction of the targets that the
intervals should contain. `build_predictions` calls the three functions here in their order. A
regression's predictions are always `Gaussians`, a mean and a std for each row, so intervals that
come alone are given those too.
"""

from dataclasses import replace

import numpy as np

from calmix._data.predictions import Gaussians, Predictions
from calmix._io.predictions.columns import PredictionColumns
from calmix._utils.arrays import as_floats, as_vector, check_elements, check_rows
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, plural
from calmix._utils.notes import warn
from calmix._utils.validation import check_fraction
from calmix.metrics._estimates import two_sided_z

# An interval of no width still needs a std above 0, and gets this fraction of the mean std.
_MIN_RELATIVE_STD = 1e-3


def check_intervals(columns: PredictionColumns) -> PredictionColumns:
    """Return the columns with any `low` and `high` as checked arrays. An end may be infinite."""
    if columns.level is not None:
        check_fraction(option("level"), columns.level)
    if columns.low is None and columns.high is None:
        return columns
    if columns.low is None or columns.high is None or columns.level is None:
        raise CalmixError(
            f"Intervals need low, high, and {option('level')}: the fraction of the targets that "
            "they should contain."
        )

    low = as_floats(columns.low, "low")
    high = as_floats(columns.high, "high")
    check_rows(low, "low")
    check_rows(high, "high", len(low))
    check_elements(low < np.inf, low, "low", "It must be a number, or -inf.")
    check_elements(high > -np.inf, high, "high", "It must be a number, or inf.")

    n_crossed = int((low > high).sum())
    if n_crossed > len(low) / 2:
        remedy = "That is above high, as in most rows. The two seem to be swapped."
        check_elements(low <= high, low, "low", remedy)  # This raises, naming the first such row.
    if n_crossed:
        warn(
            f"low is above high in {plural(n_crossed, 'row')}. "
            "Such an interval is empty, and counts as a miss."
        )
    return replace(columns, low=low, high=high)


def with_implied_normal(columns: PredictionColumns) -> PredictionColumns:
    """Add the std, and if need be the mean, of a normal distribution that has these intervals.

    The interval is mean ± z · std, where z is the normal quantile for the level: 1.96 for 0.95.
    """
    assert columns.level is not None
    low = as_vector(columns.low, "low")
    high = as_vector(columns.high, "high")
    centred = ", centred in each" if columns.mean is None else ""
    warn(
        "The intervals come with no std, so the verdict is on their coverage alone. The other "
        f"results are those of a normal distribution of the same width{centred}."
    )
    # Each end is halved first, so that huge ones do not overflow.
    mean = low / 2 + high / 2 if columns.mean is None else columns.mean
    std = (high / 2 - low / 2) / two_sided_z(columns.level)
    mean_std = std.clip(min=0).mean()  # Crossed ends give a negative std.
    min_std = _MIN_RELATIVE_STD * mean_std
    if min_std == 0:  # No interval has any width.
        min_std = 1
    return replace(columns, mean=mean, std=std.clip(min_std))


def with_intervals(
    predictions: Predictions, columns: PredictionColumns, std_is_implied: bool
) -> Predictions:
    """Attach the intervals to judge, if there is a level: those given, or else mean ± z · std.

    Args:
        predictions: The predictions that were built from the columns.
        columns: What `check_intervals` returned.
        std_is_implied: Whether the std was only worked out from the intervals.
    """
    if columns.level is None:
        return predictions
    if not isinstance(predictions, Gaussians):
        raise CalmixError(
            f"{option('level')} applies to a regression's intervals, but these predictions are a "
            "classifier's. Leave it out."
        )
    low = columns.low
    high = columns.high
    if low is None:
        half_width = two_sided_z(columns.level) * predictions.std
        low = predictions.mean - half_width
        high = predictions.mean + half_width
    check_rows(low, "low", len(predictions))
    return replace(
        predictions, low=low, high=high, level=float(columns.level), implied=std_is_implied
    )
