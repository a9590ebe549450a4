"""Training on images: in folders, in a table of paths, in an .npz file, or a public data set.

`ImageFiles` is the entry point that training calls. Each of its steps has a module of its own:

1. `sources.py` decides whether the user's data are images, and lists them.
2. `read.py` checks the images and their labels, and chooses the task and the network.
3. Each split is prepared in one of two ways. `embeddings.py` passes the images once through a
   frozen pretrained network, for a small model to learn from. `pixels.py` decodes them, for a
   network that is itself trained.
4. `diagnose.py` tests the trained model on noisy and blurred images.
"""

from pathlib import Path

from calmix._data.dataset import Datasets
from calmix._io.tables.table import Table
from calmix._models.images.encoder import ImageEncoder
from calmix._models.images.levels import fit_levels
from calmix._training.diagnostics import ImageDiagnostics
from calmix._training.inputs.base import InputKind, LoadedData, PreparedSplit, TestedModel
from calmix._training.inputs.images.diagnose import diagnose_images
from calmix._training.inputs.images.embeddings import prepare_embeddings
from calmix._training.inputs.images.loaded import LoadedImages, image_list_of
from calmix._training.inputs.images.pixels import prepare_pixels
from calmix._training.inputs.images.read import read_images
from calmix._training.inputs.images.sources import holds_images, lists_image_paths
from calmix._training.inputs.request import TrainingRequest


class ImageFiles(InputKind):
    """Images with a class or a number each."""

    encoder = ImageEncoder

    def claims_path(self, path: Path) -> bool:
        """Return whether the path is a folder, an .npz file, an image or a public data set."""
        return holds_images(path)

    def claims_table(self, table: Table, request: TrainingRequest) -> bool:
        """Return whether the table lists the paths of images to learn from."""
        return lists_image_paths(table, request)

    def read(self, request: TrainingRequest, table: Table | None) -> LoadedData:
        """List and check the images, and choose the task and the network."""
        return read_images(request, table)

    def prepare(self, loaded: LoadedData, sets: Datasets) -> PreparedSplit:
        """Decode or embed the images of one split, and build the learner that trains on them."""
        assert isinstance(loaded, LoadedImages)
        # For images that are not 8-bit, find the pixel values that count as black and as white.
        image_list = image_list_of(sets.train.features)
        pixel_levels = fit_levels(
            image_list.value_ranges[sets.train.position], image_list.items.dtype
        )
        if loaded.network.frozen:
            return prepare_embeddings(loaded, sets, pixel_levels)
        return prepare_pixels(loaded, sets, pixel_levels)

    def diagnose(self, tested: TestedModel) -> ImageDiagnostics:
        """Score the model on noisy and blurred test images, and collect its worst mistakes."""
        return diagnose_images(tested)
