"""Turn a user's images into the input of a trained model, and save how that is done.

When a model predicts, `ImageEncoder.read` finds the images and their labels, and `encode` prepares
them in one of two ways:

- A network that was trained on pixels gets the `Images` themselves, and decodes them as it goes.
- A model that was trained on a frozen pretrained network's embeddings gets those embeddings.

The base class `Encoder`, which tables share, documents the methods. An `ImageList` holds images
that have been found, with a table of their labels. `Images` holds them ready for decoding.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from calmix._models.encoder import Encoder, Input
from calmix._models.images.decode import MAX_SIZE, Decoder
from calmix._models.images.frozen import FrozenBackbone
from calmix._models.images.images import Images
from calmix._models.images.inspection import warn_of_pages
from calmix._models.images.listing import LABEL, ImageList
from calmix._models.images.sources import list_new_images
from calmix._models.options import PredictOptions
from calmix._models.tasks.base import Task
from calmix._models.trained_model import Standardisation
from calmix._utils.arrays import Array
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix._utils.text import match_texts
from calmix._utils.validation import check_count, check_positive


@dataclass(frozen=True, kw_only=True)
class ImageEncoder(Encoder):
    """The step of a saved image model that prepares its input.

    Attributes:
        decoder: How each image is scaled and cropped.
        path_column: The column that held the paths, if the model was trained from a table.
        backbone: The frozen pretrained network, or None if the model takes pixels.
    """

    kind = "images"

    decoder: Decoder
    path_column: str | None
    backbone: FrozenBackbone | None = None

    def read(self, data: Any, options: PredictOptions, task: Task) -> Input:
        """List the images without decoding them, and find their labels."""
        images = list_new_images(data, self.path_column, task.classes, options)
        warn_of_pages(images)
        # This also refuses options that do not apply to images, so it is called in every case.
        label_column = self._label_column(images.table, options, task)
        is_users_table = images.path_column is not None
        if not is_users_table:
            label_column = _generated_label_column(images, task)
        return Input(images, options, images.table, label_column)

    def encode(self, new_rows: Input, task: Task) -> tuple[Iterable[Any], dict[str, Any]]:
        """Return the model's input in chunks, and each image's index, file and label ("y")."""
        image_list: ImageList = new_rows.data
        per_image = image_list.origins()
        per_image["y"] = new_rows.read_labels(image_list.table, task)
        images = Images.from_raw(image_list.items, self.decoder)
        return self.features(images), per_image

    def features(self, images: Images) -> Iterable[Any]:
        """Return batches of embeddings or, without a backbone, the images as one chunk."""
        return self.backbone(images) if self.backbone else [images]

    @property
    def device(self) -> str | None:
        """The type of device on which the backbone runs, or None if there is no backbone."""
        return self.backbone.embedder.device.type if self.backbone else None

    @property
    def embedding_standardisation(self) -> Standardisation | None:
        """How the backbone's embeddings are standardised, or None if there is no backbone."""
        return Standardisation(self.backbone.mean, self.backbone.std) if self.backbone else None

    def sources(self, new_rows: Input) -> Iterable[object]:
        """Return the paths of the image files, so that no output overwrites one."""
        image_list: ImageList = new_rows.data
        return image_list.items if image_list.display_paths is not None else ()

    def example(self, task: Task) -> Array:
        """Return one black image, with which a model is tested when it is loaded."""
        return np.zeros((1, *self.decoder.size, 3), np.uint8)

    def dump(self) -> tuple[Json, Tensors]:
        """Return the decoder's settings as JSON, and any backbone's weights as tensors."""
        saved: Json = {
            "decoder": asdict(self.decoder),
            "column": self.path_column,
            "na": self.na,  # The user's markers of a missing value.
            "backbone": None,
        }
        if self.backbone is None:
            return saved, {}
        embedder = self.backbone.embedder
        saved["backbone"] = embedder.architecture
        tensors = {"mean": self.backbone.mean, "std": self.backbone.std}
        return saved, tensors | add_prefix("backbone", embedder.weights)

    @classmethod
    def restore(cls, saved: Json, tensors: Tensors) -> Self:
        """Rebuild the encoder from what `dump` returned."""
        from calmix._models.networks.pixel_scorer import ImageEmbedder  # This imports torch.

        decoder = _restore_decoder(saved["decoder"])
        backbone = None
        if saved["backbone"]:
            embedder = ImageEmbedder(saved["backbone"], strip_prefix("backbone", tensors))
            backbone = FrozenBackbone(embedder, tensors["mean"], tensors["std"])
        return cls(
            decoder=decoder, path_column=saved["column"], backbone=backbone, na=tuple(saved["na"])
        )


def _generated_label_column(images: ImageList, task: Task) -> str | None:
    """Return the column of labels in a table that calmix made for a folder or an array, or None.

    A file's label is its subfolder's name, such as "cat" for cat/1.jpg. Subfolders may also stand
    for days or cameras, so their names are labels only if at least one is a class of the model.
    """
    are_files = images.display_paths is not None
    if are_files and not _has_model_class(images, task):
        return None
    return images.table.find(LABEL)


def _has_model_class(images: ImageList, task: Task) -> bool:
    """Return whether any class of these images is one that the model was trained on."""
    class_indices = match_texts(images.classes or [], task.classes or [])  # -1 if unknown
    return any(index >= 0 for index in class_indices)


def _restore_decoder(saved: Json) -> Decoder:
    """Rebuild a saved decoder, and check its values, since the file may have been damaged."""
    arguments: Json = {  # JSON has turned the tuples into lists.
        name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()
    }
    decoder = Decoder(**arguments)
    for side in decoder.size:
        check_count("The size", side, least=1, most=MAX_SIZE)
    check_positive("The crop", decoder.crop)
    return decoder
