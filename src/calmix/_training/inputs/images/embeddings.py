"""Preparing images as the embeddings of a frozen pretrained network (the backbone).

A split is one division of the images into training, validation and test sets. A comparison of
methods draws a split for each seed, and they all share the same embeddings.

Each image passes through the backbone once, and becomes a vector. The vectors are standardised by
the training set, and a small model then learns from them as it would from a table's features.

The result holds an encoder, which turns image files into such vectors and is saved with the model,
and a learner, which will train on the training and validation sets. The test set is kept apart from
the learner.
"""

from dataclasses import replace

import numpy as np

from calmix._data.dataset import Dataset, Datasets
from calmix._models.images.decode import Decoder
from calmix._models.images.encoder import ImageEncoder
from calmix._models.images.frozen import FrozenBackbone
from calmix._models.images.levels import Levels
from calmix._training.inputs.base import PreparedSplit
from calmix._training.inputs.images.loaded import (
    LoadedImages,
    image_list_of,
    images_of,
    unused_columns,
)
from calmix._training.setup import ImageSetup
from calmix._utils.arrays import Array


def prepare_embeddings(
    loaded: LoadedImages, sets: Datasets, pixel_levels: Levels | None
) -> PreparedSplit:
    """Embed the images, and build the learner that trains a small model on the embeddings.

    Args:
        loaded: All the images, with the chosen network.
        sets: The training, validation and test sets of this split.
        pixel_levels: The pixel values that count as black and white, or None for 8-bit images.
    """
    # These load torch, so they wait until the input has passed its checks.
    from calmix._models.networks.pretrained import model_title
    from calmix._training.learners.vectors.learner import VectorLearner

    options = loaded.request.options
    pretrained = loaded.pretrained
    # The network prescribes how its images must be scaled and cropped.
    decoder = Decoder(levels=pixel_levels, **pretrained.backbone.resize_settings)
    all_embeddings = _Embeddings(loaded, decoder)
    # This wraps the embedder with the mean and standard deviation of the training embeddings.
    scaled_embedder = FrozenBackbone.fit(
        pretrained.embedding_cache.embedder, all_embeddings.of(sets.train)
    )

    def encode(dataset: Dataset) -> Dataset:
        """Return images for the learner, which learns from the last layer alone."""
        early_layers, features = scaled_embedder.split(all_embeddings.of(dataset))
        return replace(dataset, features=features, early_layers=early_layers)

    validation = encode(sets.validation) if sets.validation else None
    test = None
    if sets.test:  # These go to the trained model, which takes the whole embedding.
        test_embeddings = scaled_embedder.standardise(all_embeddings.of(sets.test))
        test = replace(sets.test, features=test_embeddings)
    title = model_title(pretrained.name)
    backbone_settings = {"model": title, "size": decoder.size}  # for the report
    learner = VectorLearner(
        task=loaded.task,
        data=Datasets(encode(sets.train), sets.folds, validation, test=None),
        epochs=options.epochs,
        backbone=backbone_settings,
        early_layer_widths=scaled_embedder.embedder.early_layer_widths,
    )
    image_list = image_list_of(sets.train.features)
    encoder = ImageEncoder(
        decoder=decoder,
        path_column=image_list.path_column,
        backbone=scaled_embedder,
        na=tuple(options.na),  # markers of a missing value, for reading later tables of paths
    )
    details = ImageSetup(
        model=title,
        choice=loaded.network,
        recipe=None,
        unused_columns=unused_columns(loaded, image_list),
    )
    return PreparedSplit(encoder, learner, test, details=details)


class _Embeddings:
    """The embeddings of all the images, from which those of any split can be selected.

    A source is a collection of images as the user gave it, such as a folder "train" or "test". Each
    is embedded whole and in its own order, so that every split finds the same batches in the cache.
    """

    def __init__(self, loaded: LoadedImages, decoder: Decoder) -> None:
        self._sources = {_source_id(source): source for source in loaded.given_sets.values()}
        images = {key: images_of(source, decoder) for key, source in self._sources.items()}
        self._embeddings = loaded.pretrained.embedding_cache.embed(images)

    def of(self, dataset: Dataset) -> Array:
        """Return the embeddings of these images, which all come from one source."""
        key = _source_id(dataset)
        # `position` holds each image's index in the list as it was read. A source's positions
        # ascend, with gaps where images were skipped: in [0, 2, 3], position 2 has embedding 1.
        indices = np.searchsorted(self._sources[key].position, dataset.position)
        return self._embeddings[key][indices]


def _source_id(dataset: Dataset) -> int:
    """Identify a dataset's source by its `ImageList` object, which all subsets of it share."""
    return id(image_list_of(dataset.features))
