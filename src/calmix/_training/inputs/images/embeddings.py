"""Preparing one split of images as the embeddings of a frozen pretrained network (the backbone).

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
    # This pairs the network with the mean and standard deviation of the training embeddings.
    backbone = FrozenBackbone.fit(pretrained.cache.embedder, all_embeddings.of(sets.train))

    def encode(dataset: Dataset) -> Dataset:
        return replace(dataset, features=backbone.standardise(all_embeddings.of(dataset)))

    validation = encode(sets.validation) if sets.validation else None
    test = encode(sets.test) if sets.test else None
    title = model_title(pretrained.name)
    learner = VectorLearner(
        task=loaded.task,
        data=Datasets(encode(sets.train), sets.folds, validation, test=None),
        epochs=options.epochs,
        backbone={"model": title, "size": decoder.size},
    )
    image_list = image_list_of(sets.train.features)
    encoder = ImageEncoder(
        decoder=decoder, path_column=image_list.path_column, backbone=backbone, na=tuple(options.na)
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

    Each set that the user gave is embedded whole and in its own order, and not split by split, so
    that the cached batches are the same for every split.
    """

    def __init__(self, loaded: LoadedImages, decoder: Decoder) -> None:
        self._given_sets = {self._key(dataset): dataset for dataset in loaded.given_sets.values()}
        images = {key: images_of(dataset, decoder) for key, dataset in self._given_sets.items()}
        self._embeddings = loaded.pretrained.cache.embed(images)

    def of(self, dataset: Dataset) -> Array:
        """Return the embeddings of these images, which were drawn from one of the given sets."""
        key = self._key(dataset)
        indices = np.searchsorted(self._given_sets[key].position, dataset.position)
        return self._embeddings[key][indices]

    @staticmethod
    def _key(dataset: Dataset) -> int:
        """Identify a given set by its `ImageList` object, which all subsets of it share."""
        return id(image_list_of(dataset.features))
