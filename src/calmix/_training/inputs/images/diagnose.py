"""Scoring test images under growing noise and blur, and collecting the most confident mistakes.

The report on an image model shows both: how its metrics change as the images degrade, and the
images that it got most wrong. Each corruption is applied at four strengths to one random sample of
the test images. The strength 0 stands for the clean images.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calmix._audit.metrics import headline_metrics
from calmix._audit.review import Review
from calmix._data.dataset import Dataset
from calmix._data.predictions import Predictions
from calmix._models.images.decode import Decoder
from calmix._models.images.encoder import ImageEncoder
from calmix._models.images.images import Images
from calmix._models.prediction_steps import predict_uncalibrated
from calmix._training.diagnostics import CorruptionResult, ImageDiagnostics, Mistake
from calmix._training.inputs.base import TestedModel
from calmix._training.inputs.images.loaded import images_of
from calmix._utils.arrays import Array, available_cores

# The test images that are scored at each strength hold about this many pixels in all.
_SAMPLE_PIXELS = 2**19
# Their number stays within these limits.
_MIN_SAMPLE = 100
_MAX_SAMPLE = 1000
# If a frozen pretrained network (a backbone) must embed them at every strength, so many images
# could take longer than training. There is then one test image for this many training images...
_TRAINING_IMAGES_PER_EMBEDDED = 32
# ...within these limits.
_MIN_EMBEDDED_SAMPLE = 30
_MAX_EMBEDDED_SAMPLE = 100


def _add_noise(pixels: Array, strength: float, rng: np.random.Generator) -> Array:
    """Add Gaussian noise, whose std is this fraction of the range from black to white."""
    noise = rng.standard_normal(pixels.shape, np.float32) * (255 * strength)
    return (pixels + noise).clip(0, 255)


def _blur(pixels: Array, strength: float, rng: np.random.Generator) -> Array:
    """Apply a Gaussian blur, whose std is this fraction of the image's longer side.

    `rng` is unused. It is there so that all corruptions have the same signature.
    """
    from scipy.ndimage import gaussian_filter

    std = strength * max(pixels.shape[1:3])
    return gaussian_filter(pixels, std, output=np.float32, mode="nearest", axes=(1, 2))


@dataclass(frozen=True)
class _Corruption:
    """A function that degrades images (n, H, W, 3), and the strengths at which it is applied."""

    apply: Callable[[Array, float, np.random.Generator], Array]
    strengths: tuple[float, ...]


_CORRUPTIONS = {
    "noise": _Corruption(_add_noise, (0.02, 0.05, 0.1, 0.2)),
    "blur": _Corruption(_blur, (0.015, 0.03, 0.05, 0.08)),
}


def diagnose_images(tested: TestedModel) -> ImageDiagnostics:
    """Score a sample of the test images under each corruption, and collect the worst mistakes."""
    predictor = tested.predictor
    encoder = predictor.encoder
    test = tested.raw_sets.test
    assert isinstance(encoder, ImageEncoder)
    assert test is not None
    has_frozen_backbone = encoder.backbone is not None

    rng = np.random.default_rng(tested.seed)
    if has_frozen_backbone:
        sample_size = _sample_size_for_embedding(len(tested.raw_sets.train))
    else:
        sample_size = _sample_size_for_pixels(encoder.decoder)
    chosen = rng.permutation(len(test))[:sample_size]
    clean_pixels = images_of(test, encoder.decoder)[chosen].read(available_cores())
    clean_result = _score(tested.predictions[chosen], strength=0)
    metadata = test[chosen].metadata()  # their labels, weights and other fields, without features

    def predict(pixels: Array) -> Predictions:
        """Return the calibrated predictions for corrupted versions of the chosen images."""
        features = encoder.features(Images.decoded(np.rint(pixels).astype(np.uint8)))
        return predictor.postprocessor.calibrate(
            predict_uncalibrated(predictor, features, **metadata)
        )

    robustness = {name: [clean_result] for name in _CORRUPTIONS}
    # `calmix.compare` tests many models. Embedding the corrupted images for each takes too long.
    is_too_slow = tested.in_comparison and has_frozen_backbone
    if not is_too_slow:
        for name, corruption in _CORRUPTIONS.items():
            for strength in corruption.strengths:
                predictions = predict(corruption.apply(clean_pixels, strength, rng))
                robustness[name].append(_score(predictions, strength))
    mistakes = _mistakes(test, tested.predictions, encoder.decoder)
    return ImageDiagnostics(len(chosen), robustness, mistakes)


def _sample_size_for_embedding(n_training_images: int) -> int:
    """Return how many test images to corrupt if a frozen pretrained network must embed each."""
    wanted = n_training_images // _TRAINING_IMAGES_PER_EMBEDDED
    return int(np.clip(wanted, _MIN_EMBEDDED_SAMPLE, _MAX_EMBEDDED_SAMPLE))


def _sample_size_for_pixels(decoder: Decoder) -> int:
    """Return how many test images to corrupt for a network that was trained on pixels."""
    height, width = decoder.size
    return int(np.clip(_SAMPLE_PIXELS // (height * width), _MIN_SAMPLE, _MAX_SAMPLE))


def _score(predictions: Predictions, strength: float) -> CorruptionResult:
    """Return the metrics at one strength, and the fraction flagged as out of distribution."""
    outlier_rate = predictions.average(np.asarray(predictions.outlier))
    return CorruptionResult(strength, headline_metrics(predictions), outlier_rate)


def _mistakes(test: Dataset, predictions: Predictions, decoder: Decoder) -> list[Mistake]:
    """Return the most confident mistakes, each with its image."""
    mistakes = Review.of(predictions).confidently_wrong
    if not mistakes:
        return []
    # A mistake's `row` is its position in the data as they were read. Find it in the test set.
    indices = np.searchsorted(test.position, [mistake.row for mistake in mistakes])
    images = images_of(test, decoder)[indices].read()
    return [Mistake(pixels, mistake) for pixels, mistake in zip(images, mistakes, strict=True)]
