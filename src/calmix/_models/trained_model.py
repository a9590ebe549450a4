"""What post-processing needs to know of a model that calmix trained: mostly its embeddings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calmix._data.rows import Rows
from calmix._utils.arrays import Array


class Standardisation(NamedTuple):
    """The mean and standard deviation by which a frozen network's embeddings became features."""

    mean: Array
    std: Array


class TrainedModel(NamedTuple):
    """The embeddings of a model that calmix trained, and the facts needed to post-process it.

    Attributes:
        n_rows: The number of rows that it was trained and calibrated on.
        reference_embeddings: Those of training rows, which show the detector what is familiar.
        held_out_embeddings: Those of held-out rows, whose scores set the detector's threshold.
        held_out_rows: The sample weights and clusters of the held-out rows.
        unit_length: Whether embeddings are compared by their direction alone, as for images and
            text.
        early_layer_widths: The width of each block of statistics from earlier layers. With
            (24, 24), an embedding has two blocks of 24 columns, and then the last layer's values.
        folds: Each reference row's fold, or None. If given, the threshold comes from scoring each
            fold against the others, and not from `held_out_embeddings`. This suits a frozen
            pretrained network, which has learned from none of the rows.
        logits: The logits of the held-out rows, if they are to count in the score.
        sharpening: The factor by which the final model's logits are scaled up, relative to the
            scale that suits its out-of-fold predictions. Only training reads this.
        reference_labels: The reference rows' class ids or numeric targets.
        standardisation: How the embeddings were standardised, if they were.
        prefers_neighbours: Whether to detect by nearest neighbours, even with `unit_length`.
    """

    n_rows: int
    reference_embeddings: Array
    held_out_embeddings: Array
    held_out_rows: Rows
    unit_length: bool
    early_layer_widths: tuple[int, ...] = ()
    folds: Array | None = None
    logits: Array | None = None
    sharpening: float = 1.0
    reference_labels: Array | None = None
    standardisation: Standardisation | None = None
    prefers_neighbours: bool = False


def split_layers(embeddings: Array, earlier_widths: Sequence[int]) -> list[Array]:
    """Split embeddings into the columns of each earlier layer, and then those of the last."""
    return np.hsplit(embeddings, np.cumsum(earlier_widths, dtype=int))
