"""Gathering the embeddings to which an ensemble's outlier detector is fitted.

The detector flags a new row if its embedding is far from those of the training rows. It needs:

- Reference embeddings, which show what is familiar.
- Embeddings of unseen rows, which the embedding model was not trained on. They show how far
  ordinary new rows lie from the reference, and so set the detector's threshold.

The embedding comes from a frozen pretrained model (the backbone) if there is one. Otherwise it
comes from the ensemble itself, usually from a network's hidden layer.

If the rows come in many clusters, such as patients, the reference takes one row of each. A saved
detector holds only averages of a few rows, and an average of one person's rows would reveal them.

The result is a `TrainedModel`, the detector's input. That record describes a trained model by its
embeddings, and holds no weights. Its `held_out_*` fields take the unseen rows.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from calmix._data.dataset import Dataset, Datasets
from calmix._models.ensemble import EnsembleScorer
from calmix._models.outliers import TrainedModel
from calmix._training.learners.vectors.candidates import HeldOut
from calmix._utils.arrays import Array

if TYPE_CHECKING:
    from calmix._training.learners.vectors.learner import VectorLearner

# These limits bound the detector's size, and the time to fit it.
_MAX_REFERENCE_ROWS = 5120
_MAX_UNSEEN_ROWS = 20_000


def gather_outlier_data(
    learner: "VectorLearner", scorer: EnsembleScorer, scored: HeldOut, scored_outputs: Array
) -> TrainedModel:
    """Return the reference embeddings and the unseen ones.

    Args:
        learner: It supplies the data, the task and any backbone.
        scorer: The trained ensemble, which maps features to outputs and embeddings.
        scored: The rows on which the ensemble was selected. They are training rows with their
            cross-validation `folds`, or a validation set, for which `folds` is None.
        scored_outputs: The ensemble's outputs for those rows.
    """
    data = learner.data
    n_rows = len(data.train) + len(data.validation or ())
    if learner.backbone:
        return _from_backbone(learner, scored, scored_outputs, n_rows)

    unseen_rows = _unseen_rows(data)
    _, reference_embeddings = scorer(_reference_features(data))
    _, unseen_embeddings = scorer(unseen_rows.features)
    return TrainedModel(
        n_rows=n_rows,
        reference_embeddings=reference_embeddings,
        held_out_embeddings=unseen_embeddings,
        held_out_rows=unseen_rows,
        unit_length=scorer.unit_length,
    )


def _from_backbone(
    learner: "VectorLearner", scored: HeldOut, scored_outputs: Array, n_rows: int
) -> TrainedModel:
    """Return the frozen backbone's embeddings, which are the last of the rows' features."""
    if scored.folds is None:
        stride = math.ceil(len(scored.rows) / _MAX_UNSEEN_ROWS)
        unseen = np.arange(0, len(scored.rows), stride)
        train = learner.data.train
        not_scored = np.setdiff1d(train.one_row_per_person(), scored.train_indices)
        reference_rows = train[not_scored[:_MAX_REFERENCE_ROWS]]
    else:
        # A frozen backbone was trained on none of the rows, so the same rows can be both reference
        # and unseen. Given `folds`, the detector scores each fold against the other folds, so that
        # no row is compared with itself.
        unseen = scored.rows.one_row_per_person()[:_MAX_REFERENCE_ROWS]
        reference_rows = scored.rows[unseen]

    unseen_rows = scored.rows[unseen]
    return TrainedModel(
        n_rows=n_rows,
        reference_embeddings=_backbone_embeddings(learner, reference_rows),
        held_out_embeddings=_backbone_embeddings(learner, unseen_rows),
        held_out_rows=unseen_rows,
        unit_length=True,  # Embeddings are compared by their direction alone.
        early_layer_widths=learner.early_layer_widths,
        folds=None if scored.folds is None else scored.folds[unseen],
        logits=scored_outputs[unseen] if learner.task.classes else None,
        reference_labels=reference_rows.y,
    )


def _backbone_embeddings(learner: "VectorLearner", rows: Dataset) -> Array:
    """Return the last layer's values, after any statistics of earlier layers."""
    last_layer = rows.features[:, learner.first_embedded :]
    return last_layer if rows.early_layers is None else np.hstack([rows.early_layers, last_layer])


def _reference_features(data: Datasets) -> Array:
    """Return the features of some training rows outside cross-validation fold 0.

    A network has one model for each fold. The embedding comes from the first of them, which was
    trained on all folds but fold 0.
    """
    indices = data.train.one_row_per_person()
    outside_first_fold = indices[data.folds[indices] > 0]
    return data.train.features[outside_first_fold[:_MAX_REFERENCE_ROWS]]


def _unseen_rows(data: Datasets) -> Dataset:
    """Return a sample of the validation set if there is one, and otherwise of fold 0."""
    if data.validation:
        stride = math.ceil(len(data.validation) / _MAX_UNSEEN_ROWS)
        return data.validation[::stride]
    first_fold = np.flatnonzero(data.folds == 0)
    return data.train[first_fold[:_MAX_UNSEEN_ROWS]]
