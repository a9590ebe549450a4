"""The images for training as they were read, with the network that was chosen for them.

`read.py` builds one `LoadedImages`, from which every train/test split is prepared. The images are
not yet decoded or resized. An `ImageList` holds the file paths (or raw arrays) of one source, and
a `Dataset` refers to some of them by index:

- `dataset.features` is a `RowSelection`, which points to the whole `ImageList`.
- `dataset.position` is an array with each example's index in that list.

The functions at the end follow those references, to the images and to the table that lists them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from calmix._data.dataset import Dataset, RowSelection
from calmix._models.images.decode import MAX_SIZE, Decoder
from calmix._models.images.frozen import EmbeddingCache
from calmix._models.images.images import Images
from calmix._models.images.listing import ImageList
from calmix._training.data_options import DataOptions
from calmix._training.inputs.base import LoadedData
from calmix._training.setup import ModelChoice

if TYPE_CHECKING:
    from calmix._models.networks.backbones import Backbone

# `read.py` and `pixels.py` estimate the images' typical size from this many of them.
SIZE_SAMPLE = 200


@dataclass
class LazyPretrained:
    """A pretrained network, which is loaded when it is first needed, because that is slow.

    Attributes:
        name: Its name, such as "hf/facebook/dinov2-small".
        options: The user's options, which give any image size and the folder for the cache.
    """

    name: str
    options: DataOptions

    @cached_property
    def backbone(self) -> "Backbone":
        """The pretrained network, with the preprocessing that it expects."""
        from calmix._models.networks.backbones import load_backbone

        return load_backbone(self.name, self.options.size, MAX_SIZE)

    @cached_property
    def embedding_cache(self) -> EmbeddingCache:
        """An embedder that remembers its results. It is used only if the network is frozen."""
        from calmix._models.networks.images import network_from_backbone, saved_weights
        from calmix._models.networks.pixel_scorer import ImageEmbedder, with_middle_layers

        # With 0 outputs, the network ends at its embedding. The embedder rebuilds the network from
        # an architecture and weights, so both must leave the output layer out.
        architecture = self.backbone.architecture | {"outputs": 0}
        headless_network = network_from_backbone(self.backbone, outputs=0)
        architecture = with_middle_layers(architecture, headless_network)
        embedder = ImageEmbedder(architecture, saved_weights(headless_network))
        return EmbeddingCache(embedder, self.options.out_folder, self.options.verbose)


@dataclass(frozen=True, kw_only=True)
class LoadedImages(LoadedData):
    """The images as they were read, with the network that was chosen for them.

    It inherits the user's options (`request`), the `task` and the labelled images (`given_sets`).

    Attributes:
        network: The network's name, and whether it is frozen or trained.
        pretrained: The pretrained model and its embeddings, which all splits share. It is never
            loaded if the network is trained from scratch.
    """

    network: ModelChoice
    pretrained: LazyPretrained


def image_list_of(selection: RowSelection) -> ImageList:
    """Return the whole list from which these images were selected."""
    image_list: ImageList = selection.raw_data
    return image_list


def images_of(dataset: Dataset, decoder: Decoder) -> Images:
    """Return a set's images, which `decoder` will decode and resize when they are read."""
    image_list = image_list_of(dataset.features)
    return Images.from_raw(image_list.items[dataset.position], decoder)


def unused_columns(loaded: LoadedImages, image_list: ImageList) -> list[str]:
    """Return the columns beside the images' paths that have no role in training, for the report."""
    options = loaded.request.options
    table = image_list.table
    groups = options.reporting.group or ()
    roles = [options.weight, options.split_by, options.time]
    named = [image_list.path_column, loaded.task.target, *groups, *roles]
    used = [table.find(name) for name in named if name]
    return [name for name in table.columns if name not in used]
