"""The data checks for a model's labelled predictions, as `audit` and `calibrate` read them.

`check_prediction_labels` looks for markers of a missing value. `check_prediction_rows` presents the
predictions to the gate, which looks for repeated ids, duplicates and leaks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from calmix._data.predictions import Gaussians, MultiLabel, Predictions, TopLabels
from calmix._data.splits import dense_rank
from calmix._io.checks.examples import Examples
from calmix._io.checks.gate import check_examples
from calmix._io.checks.labels import check_class_markers, check_markers
from calmix._io.checks.leaks import check_leaks, sample_for_leaks
from calmix._io.checks.policy import CheckPolicy
from calmix._utils.arrays import Array, check_elements
from calmix._utils.text import matching_key

if TYPE_CHECKING:
    from calmix._io.tables.table import Table

# Predictions are compared by this many of their columns of scores.
_COMPARED_SCORES = 3
# In a multi-label task, the features are checked against this many of the labels.
_MAX_LABELS_CHECKED_FOR_LEAKS = 50


@dataclass(frozen=True, kw_only=True)
class OtherColumns:
    """The columns that came with some predictions.

    Attributes:
        table: A table that has them all, or None if there are none.
        id_candidates: Those that may turn out to be ids.
        compared: Those in which duplicate rows are equal, as they are in their predictions.
        named_features: The features that the user named one by one.
    """

    table: "Table | None" = None
    id_candidates: Sequence[str] = ()
    compared: Sequence[str] = ()
    named_features: Sequence[str] = ()


def check_prediction_labels(
    predictions: Predictions, policy: CheckPolicy, *, label_name: str, follow_up_name: str
) -> Predictions:
    """Check the labels, and any follow-up times, for a marker such as -999.

    Returns:
        The predictions, with no label where a numeric target is one of the user's own markers.
    """
    y = predictions.y
    if y is None:
        return predictions
    declared = [key for key in map(matching_key, policy.na) if isinstance(key, float)]
    if isinstance(predictions, TopLabels):
        check_class_markers(label_name, y, predictions.classes, policy)
    elif isinstance(predictions, Gaussians):
        if declared:
            predictions = replace(predictions, y=np.where(np.isin(y, declared), np.nan, y))
        check_markers(label_name, predictions.y, policy)
    if predictions.follow_up is not None:
        times = predictions.follow_up.time
        remedy = "Each labelled row needs one, so leave out the rows that have none."
        check_elements(~np.isin(times, declared), times, "The follow-up", remedy)
        # Many rows share the time at which a study ended, so only 9999 and the like count.
        check_markers(follow_up_name, times, policy, usual_only=True)
    return predictions


def check_prediction_rows(
    predictions: Predictions, others: OtherColumns, policy: CheckPolicy
) -> tuple[Predictions, str | None]:
    """Find the rows that are not independent, and check the features for ids and leaks.

    Returns:
        The predictions with their clusters and their safe features, and the name of the repeated id
        that defines the clusters, if there is one.
    """
    if predictions.y is None:
        return predictions, None
    examples = replace(
        as_examples(predictions),
        table=others.table,
        id_candidates=others.id_candidates,
        compared=others.compared,
        named_features=others.named_features,
    )
    checked = check_examples(examples, policy)
    predictions = replace(predictions, cluster=checked.cluster, features=checked.features)
    if isinstance(predictions, MultiLabel):
        _check_each_label_for_leaks(predictions, policy)
    return predictions, checked.id_column


def as_examples(predictions: Predictions) -> Examples:
    """Present labelled predictions to the gate, with one label and one score for each row."""
    # A weighted sum of the scores is equal only where the predictions are. They count as a single
    # column, since equal values of p and of 1 − p are one coincidence, and not two.
    first_scores = islice(predictions.drift_scores().values(), _COMPARED_SCORES)
    scores = np.zeros(len(predictions))
    for index, values in enumerate(first_scores):
        scores += np.sqrt(index + 1) * values

    y = predictions.y
    if isinstance(predictions, MultiLabel):
        # Each combination of labels counts as a class.
        label_weights = np.random.default_rng(0).integers(2**40, size=y.shape[1])
        combinations = dense_rank((y + 1) @ label_weights)
        y = np.where(predictions.is_labelled(), combinations, -1)
    elif predictions.follow_up is not None:  # This is the label as the user gave it.
        y = np.where(predictions.is_labelled(), predictions.follow_up.event, -1)
    return Examples(
        y=y,
        cluster=predictions.cluster,
        features=predictions.features,
        scores=scores,
        residuals=lambda rows: _centred_residuals(predictions, rows),
    )


def _centred_residuals(predictions: Predictions, rows: Array) -> Array:
    """Return these labelled rows' errors, less their mean."""
    selected = replace(predictions, features=None)[rows]
    if isinstance(selected, MultiLabel):
        residuals = np.where(selected.y < 0, 0, selected.y - selected.probs).sum(axis=1)
    else:
        residuals = selected.calibration_residuals()
    return residuals - residuals.mean()


def _check_each_label_for_leaks(predictions: MultiLabel, policy: CheckPolicy) -> None:
    if not predictions.features:
        return
    for y in predictions.y.T[:_MAX_LABELS_CHECKED_FOR_LEAKS]:
        rows = sample_for_leaks(np.flatnonzero(y >= 0))
        if len(rows):
            features = predictions.features[rows].columns
            columns = {name: feature.values for name, feature in features.items()}
            check_leaks(columns, y[rows].astype(int), policy)
