"""Permutation importance: the test loss that shuffling each column adds (Breiman 2001).

The report on a model that was trained on a table shows this ranking. One column of the table may
be encoded as several features, as a one-hot category is, and those are shuffled together. Each
added loss has a confidence interval, from its variation over the rows.
"""

import numpy as np

from calmix._data.dataset import Dataset
from calmix._models.prediction_steps import predict_uncalibrated
from calmix._models.predictor import Predictor
from calmix._models.tables.schema import Schema
from calmix._training.diagnostics import ColumnImportance
from calmix._training.inputs.base import TestedModel
from calmix._utils.arrays import Array
from calmix.metrics._estimates import Mean
from calmix.metrics._table import METRICS

# At most this × sqrt(training rows) rows are predicted in all, which keeps the ranking under a
# tenth of the time that fitting takes.
_PREDICTION_BUDGET = 150
# If the budget leaves fewer rows than this for each column, there is no ranking.
_MIN_ROWS = 20
# If it leaves more rows than the test set has, each column is shuffled up to this many times.
_MAX_SHUFFLES = 5


def column_importance(tested: TestedModel, schema: Schema) -> ColumnImportance | None:
    """Rank the columns on the test rows, or on a sample of them.

    Returns:
        The ranking, or None if there are so many columns that too few rows are left for each.
    """
    test = tested.encoded_test
    features_by_column = _features_by_column(schema)
    n_passes = len(features_by_column) + 1  # One pass shuffles nothing.
    n_train = len(tested.raw_sets.train)
    rows_per_pass = int(_PREDICTION_BUDGET * n_train**0.5 / n_passes)
    if rows_per_pass < _MIN_ROWS or len(test) < 2:
        return None

    order = np.random.default_rng(tested.seed).permutation(len(test))
    sample = test[order[:rows_per_pass]]
    max_shuffles = min(_MAX_SHUFFLES, len(test) - 1)
    n_shuffles = int(np.clip(rows_per_pass // len(test), 1, max_shuffles))
    # To shuffle a column, each sampled row takes that column's value from another test row, its
    # donor. The donors are the random order rotated by 1, 2, ..., so no row is its own donor.
    donors = np.concatenate(
        [np.roll(order, shift)[: len(sample)] for shift in range(1, n_shuffles + 1)]
    )

    predictor = tested.predictor
    task = predictor.postprocessor.task
    metric = task.importance_metric  # the name of a loss that is a mean over the rows
    unshuffled_losses = _row_losses(predictor, metric, sample.features, sample)
    added_loss = {}
    for name, feature_indices in features_by_column.items():
        shuffled = np.tile(sample.features, (n_shuffles, 1))
        shuffled[:, feature_indices] = test.features[donors[:, None], feature_indices]
        losses = _row_losses(predictor, metric, shuffled, sample)
        # `Mean` averages a value over the rows of `sample`, and gives its confidence interval.
        added_loss[name] = Mean(losses - unshuffled_losses, sample).interval()
    ranked = sorted(added_loss, key=lambda name: -added_loss[name].value)
    return ColumnImportance(metric, len(sample), {name: added_loss[name] for name in ranked})


def _features_by_column(schema: Schema) -> dict[str, list[int]]:
    """Map each column to its features. A category with many levels has two encodings."""
    indices: dict[str, list[int]] = {}
    for encoding, feature_slice in zip(schema.columns, schema.spans, strict=True):
        indices.setdefault(encoding.name, []).extend(range(feature_slice.start, feature_slice.stop))
    return indices


def _row_losses(predictor: Predictor, metric: str, features: Array, sample: Dataset) -> Array:
    """Return each sampled row's loss, averaged over its shuffled versions.

    `features` is (versions × sampled rows, features), with one whole version after another.
    """
    labels = np.resize(sample.y, len(features))  # repeated for each version
    uncalibrated = predict_uncalibrated(predictor, [features], score_outliers=False, y=labels)
    calibrated = predictor.postprocessor.calibrate(uncalibrated)
    estimate = METRICS[metric].estimate(calibrated)
    assert isinstance(estimate, Mean)  # so its `scores` hold each row's loss
    return estimate.scores.reshape(-1, len(sample)).mean(axis=0)
