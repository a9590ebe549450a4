"""Cross-validate a calibrator, so that each row is calibrated by a fit that never saw it.

A calibrator looks too good on the rows that it was fitted on. A caller therefore
splits the labelled rows with `fold_masks`, and calibrates each fold with `predict_out_of_fold`.

`Predictions` holds a model's scores with their labels, and indexing it selects rows. Correlated
rows, such as one patient's visits, form a *cluster*, which is never divided between folds.
"""

import copy
from collections.abc import Callable

import numpy as np

from calmix._data.predictions import Predictions
from calmix._data.splits import assign_folds
from calmix._utils.arrays import Array
from calmix._utils.notes import suppress_warnings
from calmix.calibrators._auto import FOLDS, Auto
from calmix.calibrators._base import Calibrator
from calmix.calibrators._isotonic import Isotonic

# With more than two classes and fewer rows than this, the smallest probabilities from isotonic
# regression depend on how many rows it was fitted on. Fits on the usual 80% of the rows would then
# differ from the final fit on all rows, which would bias the out-of-fold predictions.
_FEW_ISOTONIC_ROWS = 5000
# This many folds are then used, so that each fold's fit sees nearly all the rows.
_ISOTONIC_FOLDS = 40


def fold_masks(held_out: Predictions, n_outputs: int, calibrator_name: str) -> Array:
    """Return a mask of the rows in each fold, (folds, n)."""
    n_folds = FOLDS  # 5
    is_isotonic = calibrator_name == Isotonic.name
    is_multiclass = n_outputs > 2
    if is_isotonic and is_multiclass and len(held_out) < _FEW_ISOTONIC_ROWS:
        n_folds = _ISOTONIC_FOLDS
    rng = np.random.default_rng(seed=1)
    fold_of_row = assign_folds(len(held_out), n_folds, rng, cluster=held_out.cluster)
    return fold_of_row == np.unique(fold_of_row)[:, None]


def predict_out_of_fold(
    held_out: Predictions,
    folds: Array,
    fit_and_predict: Callable[[Predictions, Predictions], Array],
) -> Predictions:
    """Calibrate each fold by `fit_and_predict(the other folds, that fold)`."""
    with suppress_warnings():  # The final fit on all rows gives its own warnings.
        in_fold_order = np.concatenate(
            [fit_and_predict(held_out[~in_fold], held_out[in_fold]) for in_fold in folds]
        )
    # `nonzero` lists the first fold's rows, then the second's, and so on, as in `in_fold_order`.
    _, row_indices = np.nonzero(folds)
    in_row_order = np.empty_like(in_fold_order)
    in_row_order[row_indices] = in_fold_order
    return held_out.with_calibrated(in_row_order)


def refit_choice(auto: Auto, fit: Callable[[Calibrator], Calibrator]) -> Auto:
    """Return a copy of a fitted `Auto`, in which `fit` has fitted the chosen method again.

    The choice is not repeated, because doing so in each fold could take as long as training.
    """
    chosen_class = type(auto.calibrator_)
    refitted = copy.copy(auto)
    refitted.calibrator_ = fit(chosen_class(inputs="logits"))  # `Auto` passes logits to its choice.
    return refitted
