"""Build the inputs of an exported ONNX graph, according to what the saved model takes.

- A model that was trained on a table has one input for each column (table_inputs.py).
- A model that was trained on images has one input of decoded pixels (below).
- A calibrator of another model takes that model's predictions (calibrator_inputs.py).

The model's encoder, the part that reads the user's input, tells these apart. `build_inputs`
returns the named inputs, the torch version of that encoder, and synthetic rows. The export predicts
those rows with both the graph and the Python model, to check that they agree.
"""

import math

import numpy as np
import torch

from calmix._export.calibrator_inputs import calibrator_inputs
from calmix._export.graph_inputs import NO_OOD_DETECTION, GraphInput, GraphInputs
from calmix._export.precision import outputs_need_float64
from calmix._export.table_inputs import table_inputs
from calmix._models.images.encoder import ImageEncoder
from calmix._models.images.images import Images
from calmix._models.networks.batches import to_network_input
from calmix._models.predictions_encoder import PredictionsEncoder
from calmix._models.predictor import Predictor
from calmix._models.tables.encoder import TableEncoder
from calmix._models.tasks.regression import Regression
from calmix._utils.arrays import Array

# The export of an image model is checked on this many synthetic images.
_SAMPLE_IMAGES = 5
# Synthetic images are made of squares of random colours, with this side in pixels.
_SAMPLE_SQUARE = 4


def build_inputs(predictor: Predictor) -> GraphInputs:
    """Return the graph's named inputs, with their torch encoding and their synthetic rows.

    For a regression, the predictions for those rows also decide whether the outputs are float64.
    """
    encoder = predictor.encoder
    rng = np.random.default_rng(0)
    if isinstance(encoder, PredictionsEncoder):
        return calibrator_inputs(encoder, predictor.postprocessor, rng)

    if isinstance(encoder, TableEncoder):
        inputs = table_inputs(encoder, rng)
    else:
        assert isinstance(encoder, ImageEncoder)
        inputs = _image_inputs(encoder, rng)
    if isinstance(predictor.postprocessor.task, Regression):
        mean, std = predictor.predict(inputs.python_sample, return_std=True)
        inputs.needs_float64_outputs = outputs_need_float64(mean, std)
    return inputs


def _image_inputs(encoder: ImageEncoder, rng: np.random.Generator) -> GraphInputs:
    """Return one input of decoded pixels.

    If the model was trained on a frozen network's embeddings, that network joins the graph.
    """
    height, width = encoder.decoder.size
    images = _sample_images(height, width, rng)
    # The graph takes the pixels as they are after calmix has cropped and scaled the images.
    pixels = Images.from_raw(images, encoder.decoder).read()
    inputs = GraphInputs(
        entries=[GraphInput("images", f"uint8 (rows, {height}, {width}, 3): RGB pixels", pixels)],
        encode=lambda tensors: to_network_input(tensors[0]),
        python_sample=images,
        limitations=[
            NO_OOD_DETECTION,
            f"It decodes no image files. {_describe_decoding(encoder)}.",
        ],
    )
    if encoder.backbone:  # The frozen network, with the mean and std of its embeddings.
        network = encoder.backbone.embedder.network
        mean = torch.tensor(encoder.backbone.mean)
        std = torch.tensor(encoder.backbone.std)
        inputs.encode = lambda tensors: (network(to_network_input(tensors[0])) - mean) / std
        inputs.networks = [network]
    return inputs


def _sample_images(height: int, width: int, rng: np.random.Generator) -> Array:
    """Return synthetic RGB images, uint8 (images, height, width, 3)."""
    grid = (math.ceil(height / _SAMPLE_SQUARE), math.ceil(width / _SAMPLE_SQUARE))
    squares = rng.integers(256, size=(_SAMPLE_IMAGES, *grid, 3), dtype=np.uint8)
    enlarged = squares.repeat(_SAMPLE_SQUARE, axis=1).repeat(_SAMPLE_SQUARE, axis=2)
    return np.ascontiguousarray(enlarged[:, :height, :width])


def _describe_decoding(encoder: ImageEncoder) -> str:
    """Return a sentence that tells the user how to resize and scale images for the graph."""
    decoder = encoder.decoder
    height, width = decoder.size
    verb = "Stretch" if decoder.stretch else "Scale and centre-crop"
    text = f"{verb} each to {width}×{height} pixels"
    if decoder.crop < 1:
        text += f", keeping the central {decoder.crop:.1%} of its side"
    if decoder.levels is not None and decoder.levels != (0, 255):
        black, white = decoder.levels  # The raw pixel values that map to 0 and 255.
        text += f", with {black:g} as 0 and {white:g} as 255"
    return text
