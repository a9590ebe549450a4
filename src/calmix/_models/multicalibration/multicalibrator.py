"""Multicalibration (Hébert-Johnson et al. 2018) by boosting shallow trees.

A model can be calibrated overall, and still overstate the risk for the young and understate it for
the old. Trees that see such features, and the calibrated predictions themselves, correct that.

If the user gives features to `calmix.calibrate`, a `Multicalibrator` is fitted after the ordinary
calibrator. Its input, `calibrated`, holds that calibrator's predictions, and each row's label,
features, weight and cluster. The steps are:

1. Encode the features, and list the splits that a tree may make.
2. Boost trees on each cross-validation fold, until the held-out negative log-likelihood (NLL) stops
   falling. Correlated rows (a cluster, such as one patient's visits) stay in one fold.
3. Average the folds' trees, and keep them only if they clearly lowered that NLL.

The trees output adjustments, such as a shift of the log-odds, which `corrections.py` applies.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from calmix._data.covariates import ColumnKind, Covariates
from calmix._data.predictions import Predictions
from calmix._data.splits import assign_folds
from calmix._models.forest import Forest
from calmix._models.multicalibration.boosting import Booster, empty_forest
from calmix._models.multicalibration.corrections import correction_of
from calmix._models.multicalibration.features import (
    FeatureEncoding,
    clip_to_float32,
    fit_encodings,
)
from calmix._models.multicalibration.splits import BinnedColumn, CandidateSplits
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json, Tensors
from calmix._utils.messages import option

# The limits below bound the time and memory of a fit, which grow with rows × labels × folds.

# A multi-label model with more labels than this is refused.
_MAX_OUTPUTS = 100
# With more rows than this, the trees are fitted to a random sample of this size.
_MAX_ROWS = 250_000
# The number of cross-validation folds.
_N_FOLDS = 5
# With more rows than this, only the first fold is held out, and not each in turn.
_MAX_ROWS_FOR_ALL_FOLDS = 50_000
# Each fold grows at most this many trees.
_MAX_TREES = 300
# Boosting stops early after this many trees in a row that did not lower the held-out loss.
_PATIENCE = 12
# The trees are kept if they lower the held-out loss by over this many standard errors. The margin
# is more than one because the same rows chose the number of trees.
_MIN_GAIN_IN_STANDARD_ERRORS = 2.0


@dataclass(frozen=True)
class Multicalibrator:
    """A fitted multicalibration.

    Attributes:
        feature_encodings: The features that the trees split on.
        forest: The trees. Their input is the predicted values, and then those encoded features.
    """

    feature_encodings: Sequence[FeatureEncoding]
    forest: Forest

    @classmethod
    def fit(cls, calibrated: Predictions) -> Self:
        """Fit to calibrated predictions that have features. With no clear gain, keep no trees."""
        # The trees have an output for each adjustment, such as one for each label of a multi-label
        # model. That number is the same for every row, so the first row suffices to find it.
        n_outputs = correction_of(calibrated[:1]).n_outputs
        if n_outputs > _MAX_OUTPUTS:
            raise CalmixError(
                f"Multicalibration takes at most {_MAX_OUTPUTS} labels, and there are "
                f"{n_outputs:,}. Split the labels up, or leave {option('features')} out."
            )
        rng = np.random.default_rng(0)
        if len(calibrated) > _MAX_ROWS:
            sample = rng.permutation(len(calibrated))[:_MAX_ROWS]
            calibrated = calibrated[np.sort(sample)]
        assert calibrated.features is not None
        # Only a category's common values are encoded. One patient's many visits count once there.
        encodings = fit_encodings(calibrated.features, calibrated.one_row_per_person())
        prediction_columns = _prediction_columns(calibrated)
        splits = _possible_splits(prediction_columns, encodings, calibrated.features)

        boosters = _booster_per_fold(splits, calibrated, rng)
        forest = _boost_with_early_stopping(boosters, calibrated) if boosters else None
        if forest is None:
            return cls([], empty_forest(n_outputs))
        encodings, forest = _drop_unused_features(encodings, forest, prediction_columns.shape[1])
        return cls(encodings, forest)

    @property
    def n_trees(self) -> int:
        """The number of trees."""
        return len(self.forest.leaves)

    def apply(self, calibrated: Predictions) -> Array:
        """Return the corrected probabilities or, for a regression, the columns [mean, std]."""
        columns = [_prediction_columns(calibrated)]
        for encoding in self.feature_encodings:
            assert calibrated.features is not None
            columns.append(encoding.encode(calibrated.features))
        adjustments = self.forest(np.hstack(columns, dtype=np.float32))
        return correction_of(calibrated).adjust(adjustments)

    def dump(self) -> tuple[Json, Tensors]:
        """Return the features as JSON, and the trees as tensors."""
        features = [asdict(encoding) for encoding in self.feature_encodings]
        return {"features": features}, self.forest.tensors()

    @classmethod
    def restore(cls, saved: Json, tensors: Tensors) -> Self:
        """Rebuild a multicalibration from `dump`."""
        encodings = []
        for feature in saved["features"]:
            arguments = feature | {"kind": ColumnKind(feature["kind"])}  # JSON holds it as text.
            encodings.append(FeatureEncoding(**arguments))
        return cls(encodings, Forest(**tensors))


def _prediction_columns(calibrated: Predictions) -> Array:
    """Return the predicted values on which the trees may split, such as the log-odds."""
    return clip_to_float32(correction_of(calibrated).tree_inputs()).astype(np.float32)


def _possible_splits(
    prediction_columns: Array, encodings: list[FeatureEncoding], features: Covariates
) -> CandidateSplits:
    """Bin the predicted values, and then the features."""
    columns = [BinnedColumn.of_numbers(column) for column in prediction_columns.T]
    for encoding in encodings:
        values = encoding.read(features)
        if encoding.kind == ColumnKind.CATEGORY:
            columns.append(BinnedColumn.of_levels(values, len(encoding.levels)))
        else:
            columns.append(BinnedColumn.of_numbers(values))
    return CandidateSplits.of(columns)


def _booster_per_fold(
    splits: CandidateSplits, calibrated: Predictions, rng: np.random.Generator
) -> list[Booster]:
    """Return a booster, still without trees, for each fold that is held out for validation."""
    fold_of_row = assign_folds(len(calibrated), _N_FOLDS, rng, cluster=calibrated.cluster)
    held_out_folds = np.unique(fold_of_row)
    if len(held_out_folds) < 2:  # All rows are in one cluster, which leaves none to validate on.
        return []
    if len(calibrated) > _MAX_ROWS_FOR_ALL_FOLDS:
        held_out_folds = held_out_folds[:1]
    return [Booster(splits, calibrated, is_held_out=fold_of_row == fold) for fold in held_out_folds]


def _boost_with_early_stopping(boosters: list[Booster], calibrated: Predictions) -> Forest | None:
    """Boost all folds in step, and average their trees up to the round of the best held-out loss.

    Returns:
        The average, or None if it is not clearly better than no trees.
    """
    held_out = calibrated[np.concatenate([booster.held_out_rows for booster in boosters])]

    def held_out_nll() -> Array:
        """Return the loss of each row of `held_out`, under the trees that did not learn from it."""
        return np.concatenate([booster.held_out_nll() for booster in boosters])

    initial_nll = held_out_nll()
    best_nll = initial_nll
    best_n_trees = 0
    for n_trees in range(1, _MAX_TREES + 1):
        for booster in boosters:
            booster.add_tree()
        nll = held_out_nll()
        if held_out.average(nll) < held_out.average(best_nll):
            best_nll = nll
            best_n_trees = n_trees
        elif n_trees - best_n_trees >= _PATIENCE:
            break

    gain_by_row = initial_nll - best_nll
    min_gain = _MIN_GAIN_IN_STANDARD_ERRORS * held_out.standard_error(gain_by_row)
    if held_out.average(gain_by_row) > min_gain:
        trees = [tree for booster in boosters for tree in booster.trees[:best_n_trees]]
        return Forest.join(trees, scale=1 / len(boosters))
    return None


def _drop_unused_features(
    encodings: list[FeatureEncoding], forest: Forest, n_prediction_columns: int
) -> tuple[list[FeatureEncoding], Forest]:
    """Remove the features that no tree splits on, so that new rows need not have them."""
    # A forest's `borders` are its splits' thresholds, and its `features` are their column indices.
    is_real_split = np.isfinite(forest.borders)  # An infinite threshold only pads a shallow tree.
    split_columns = forest.features[is_real_split]
    used_encodings = []
    is_kept = [True] * n_prediction_columns  # One entry for each column of the forest's input.
    for encoding in encodings:
        first_column = len(is_kept)
        own_columns = first_column + np.arange(encoding.width)  # several, if it is one-hot
        is_used = bool(np.isin(own_columns, split_columns).any())
        is_kept += [is_used] * encoding.width
        if is_used:
            used_encodings.append(encoding)
    # The splits refer to columns by index, so they are renumbered among the kept columns.
    # For example, if `is_kept` is [True, False, True], then column 2 becomes column 1.
    new_column = (np.cumsum(is_kept) - 1).astype(np.int32)
    return used_encodings, replace(forest, features=new_column[forest.features])
