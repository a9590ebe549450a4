"""The rows by which stopping, the ensemble and calibration go."""

from typing import NamedTuple

import numpy as np

from calmix._arrays import Array
from calmix._pipeline.dataset import Dataset
from calmix._pipeline.split import Datasets

_MOST_ROWS, _MOST_CELLS = 100_000, 5_000_000


class HeldOut(NamedTuple):
    rows: Dataset
    folds: Array | None  # each one's, and so the member that did not learn from it; None if they are validation rows
    places: Array  # among the training rows

    @classmethod
    def of(cls, data: Datasets, outputs: int, few_folds: bool) -> "HeldOut":
        """A sample of a large table. With `few_folds` it comes from the first, and the others need no trees."""
        train, folds, validation, _ = data
        most = min(_MOST_ROWS, _MOST_CELLS // outputs)
        if validation is not None:
            return cls(validation[:: -(-len(validation) // most)], None, np.empty(0, int))
        if len(train) <= most or not few_folds:
            return cls(train[:most], folds[:most], np.arange(min(most, len(train))))
        places = np.flatnonzero(folds < max(1, np.sum(np.bincount(folds).cumsum() <= most)))[:most]
        return cls(train[places], folds[places], places)
