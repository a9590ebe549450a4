"""Out-of-distribution (OOD) detection for the models that calmix trains.

A model gives each input an *embedding*, usually its last hidden layer. A detector is fitted once
after training, and a predictor then flags each new input that scores above the threshold. That is a
conformal quantile of the scores of held-out inputs, so about 1% of ordinary inputs are flagged.

Images and text get a `GaussianDetector`, which judges an embedding by its direction. Tables get a
`NeighbourDetector`, because an embedding far from zero reveals an extreme row. So does fastnet,
the network for small images: on CIFAR-10, neighbours found more grey images and handwritten digits.
"""

from typing import TypeAlias

from calmix._models.gaussian_detector import GaussianDetector
from calmix._models.neighbour_detector import NeighbourDetector
from calmix._models.trained_model import TrainedModel
from calmix._utils.files import Json, Tensors
from calmix._utils.validation import lookup

__all__ = ["OutlierDetector", "TrainedModel", "fit_detector", "restore_detector"]

OutlierDetector: TypeAlias = GaussianDetector | NeighbourDetector

# The class of each kind of detector, by its name in a saved model.
_DETECTORS: dict[str, type[OutlierDetector]] = {
    GaussianDetector.kind: GaussianDetector,
    NeighbourDetector.kind: NeighbourDetector,
}


def fit_detector(model: TrainedModel) -> OutlierDetector:
    """Fit the detector that suits the model's embeddings."""
    if model.unit_length and not model.prefers_neighbours:
        return GaussianDetector.fit(model)
    return NeighbourDetector.fit(model)


def restore_detector(description: Json, tensors: Tensors) -> OutlierDetector:
    """Rebuild a detector from what its `dump` returned."""
    kind = description.get("kind", NeighbourDetector.kind)
    return lookup("kind of outlier detector", kind, _DETECTORS).restore(description, tensors)
