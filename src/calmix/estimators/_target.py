"""Reading the argument `y` of `fit`, in the same way for all four estimators."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d

from calmix._io.checks.labels import refuse_missing_labels
from calmix._utils.arrays import Array, ArrayLike
from calmix._utils.errors import CalmixError


def read_target(estimator: BaseEstimator, y: ArrayLike) -> tuple[str, Array]:
    """Return the target's name, and its values as an array of shape (n,) with none missing."""
    if y is None:
        raise CalmixError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    series_name = getattr(y, "name", None)
    name = series_name if series_name and isinstance(series_name, str) else "target"
    labels = np.asarray(y)
    if labels.ndim == 1:  # scikit-learn explains any other shape.
        refuse_missing_labels(labels)
    return name, column_or_1d(
        check_array(y, dtype=None, ensure_2d=False, input_name="y"), warn=True
    )
