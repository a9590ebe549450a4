"""The data checks for a model's labelled predictions, as `audit` and `calibrate` read them.

`check_prediction_labels` looks for markers: numbers such as -999 that stand for a missing value.
`check_prediction_rows` looks for repeated ids, duplicate rows, and features that give the label
away (leaks). It converts the predictions to `Examples`, and passes those to `gate.check_examples`.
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

# Two predictions count as equal if their first few scores are, such as three probabilities.
_COMPARED_SCORES = 3
# In a multi-label task, the features are checked against this many of the labels.
_MAX_LABELS_CHECKED_FOR_LEAKS = 50


@dataclass(frozen=True, kw_only=True)
class OtherColumns:
    """The columns that came with some predictions.

    Attributes:
        table: A table that has them all, or None if there are none.
        id_candidates: The names of the columns that are checked for being ids.
        compared: The names of the columns in which two rows must be equal to be duplicates.
        named_features: The features that the user asked for by name. They are kept even if ids.
    """

    table: "Table | None" = None
    id_candidates: Sequence[str] = ()
    compared: Sequence[str] = ()
    named_features: Sequence[str] = ()


def check_prediction_labels(
    predictions: Predictions, policy: CheckPolicy, *, label_name: str, follow_up_name: str
) -> Predictions:
    """Check the labels, and any follow-up times, for a marker such as -999.

    A follow-up time is how long a row of survival data was observed. The two names are those of
    the columns, for messages.

    Returns:
        The predictions. A regression's target becomes NaN where it is a marker that the user
        declared in `policy.na`.
    """
    y = predictions.y
    if y is None:
        return predictions
    # The numbers among the user's markers. `matching_key` turns the text "-999" into -999.0.
    declared = [key for key in map(matching_key, policy.na) if isinstance(key, float)]
    if isinstance(predictions, TopLabels):  # a classifier's, with or without all probabilities
        check_class_markers(label_name, y, predictions.classes, policy)
    elif isinstance(predictions, Gaussians):  # a regression's means and standard deviations
        if declared:
            predictions = replace(predictions, y=np.where(np.isin(y, declared), np.nan, y))
        check_markers(label_name, predictions.y, policy)
    if predictions.follow_up is not None:
        times = predictions.follow_up.time
        remedy = "Each labelled row needs one, so leave out the rows that have none."
        has_time = ~np.isin(times, declared)
        check_elements(has_time, times, "The follow-up", remedy)  # raises unless all are True
        # Many rows share the time at which a study ended, and that could pass for a marker. So only
        # the usual markers, such as 9999, are looked for.
        check_markers(follow_up_name, times, policy, usual_only=True)
    return predictions


def check_prediction_rows(
    predictions: Predictions, others: OtherColumns, policy: CheckPolicy
) -> tuple[Predictions, str | None]:
    """Find the rows that are not independent, and check the features for ids and leaks.

    Rows that depend on each other, such as duplicates or one patient's visits, form a *cluster*.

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
    """Convert labelled predictions to `Examples`, with one label and one score for each row."""
    return Examples(
        y=_one_label_per_row(predictions),
        cluster=predictions.cluster,
        features=predictions.features,
        scores=one_score_per_row(predictions),
        residuals=lambda rows: _centred_residuals(predictions, rows),
    )


def one_score_per_row(predictions: Predictions) -> Array:
    """Return a number for each row that is equal where the predictions are equal.

    The scores are combined, because the search for duplicates takes columns to be independent. It
    would count a match in both p and 1 − p as two coincidences, when it is only one.
    """
    score_columns = predictions.drift_scores().values()  # probabilities, or a mean and a std
    combined = np.zeros(len(predictions))
    for index, values in enumerate(islice(score_columns, _COMPARED_SCORES)):
        # With the weights 1, √2 and √3, different scores hardly ever have the same sum.
        combined += np.sqrt(index + 1) * values
    return combined


def _one_label_per_row(predictions: Predictions) -> Array:
    """Return each row's class id or numeric target, with -1 or NaN where it is missing."""
    y = predictions.y
    if isinstance(predictions, MultiLabel):
        # Each combination of labels counts as a class. A row of y holds 1, 0, or -1 for missing,
        # and is hashed to one integer by a sum with large random weights.
        label_weights = np.random.default_rng(0).integers(2**40, size=y.shape[1])
        combinations = dense_rank((y + 1) @ label_weights)
        return np.where(predictions.is_labelled(), combinations, -1)
    if predictions.follow_up is not None:
        # In survival data, y is derived from the follow-up. The user's own label says what ended
        # that: 0 for censoring, 1 for the event and 2 for a competing event.
        ending = predictions.follow_up.event.astype(int)
        if predictions.follow_up.competing is not None:
            ending[predictions.follow_up.competing] = 2
        return np.where(predictions.is_labelled(), ending, -1)
    return y


def _centred_residuals(predictions: Predictions, rows: Array) -> Array:
    """Return these labelled rows' errors, less their mean.

    They show whether duplicates would change a test of calibration.
    """
    selected = replace(predictions, features=None)[rows]  # This saves copying the features.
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
