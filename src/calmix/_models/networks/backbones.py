"""Load a pretrained image network of timm or Hugging Face, from its hub or from a folder.

Such a network without its classification head is a backbone: it outputs embeddings. Given a name
such as "timm/resnet18" or "hf/facebook/dinov2-small", `load_backbone`:

1. loads the network with its library, which is never allowed to run code that came with it;
2. measures how that library resizes and normalises images, so that calmix can do the same;
3. checks that the network embeds a test image;
4. describes the network in JSON, from which a saved model rebuilds it without the hub.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple, TypedDict

import torch
from PIL import Image
from torch import Tensor, nn

from calmix._models.networks.hugging_face_encoder import HuggingFaceEncoder
from calmix._models.networks.preprocessing import Transform, measure_preprocessing
from calmix._models.networks.pretrained import (
    explain_backbone_errors,
    load_model,
    model_config,
    quiet_transformers,
    short_reason,
)
from calmix._models.networks.timm_registry import (
    timm_module,
)
from calmix._utils.errors import CalmixError, needs_extra
from calmix._utils.files import Json
from calmix._utils.messages import option


class ResizeSettings(TypedDict):
    """The keyword arguments of the image `Decoder` that crop and resize images for a backbone."""

    size: tuple[int, int]  # height and width
    crop: float  # the central fraction of each side that is kept
    stretch: bool  # whether to change the aspect ratio instead of cutting the longer side
    resample: int  # Pillow's resampling filter


class Backbone(NamedTuple):
    """A pretrained network without its head, and how to prepare images for it."""

    architecture: Json  # the description from which `images.build_network` rebuilds the network
    module: nn.Module  # maps standardised pixels to embeddings
    resize_settings: ResizeSettings


class _LibraryModel(NamedTuple):
    """A model as timm or transformers gives it."""

    architecture: Json
    module: nn.Module
    transform: Transform  # the library's own preprocessing
    resample: int  # the Pillow filter that it resizes with


def load_backbone(model_name: str, requested_side: int | None, max_side: int) -> Backbone:
    """Load "hf/NAME" or "timm/NAME", where NAME is on the hub or is a folder.

    The images' longer side will be `requested_side`, or else the model's own, up to `max_side`.
    """
    library, _, name = model_name.partition("/")
    load = _load_hugging_face if library == "hf" else _load_timm
    with torch.random.fork_rng(devices=[]):  # Loading must not change the caller's random state.
        model = load(os.path.expanduser(name))
    preprocessing = measure_preprocessing(model.transform, model_name)

    native_side = max(preprocessing.size)
    longer_side = requested_side or min(max_side, native_side)
    native_height, native_width = preprocessing.size
    height = round(native_height * longer_side / native_side)
    width = round(native_width * longer_side / native_side)
    resize_settings = ResizeSettings(
        size=(height, width),
        crop=preprocessing.crop,
        stretch=preprocessing.stretch,
        resample=int(model.resample),
    )

    if requested_side:
        remedy = f"Leave {option('size')} out."
    else:
        remedy = "Choose a model that embeds one image."
    embedding_length = _measure_embedding_length(
        model.module.eval(), model_name, height, width, remedy
    )
    architecture = model.architecture | {
        "mean": preprocessing.mean,
        "std": preprocessing.std,
        "reverse": preprocessing.is_bgr,  # Whether the colours are in the order blue, green, red.
        "width": embedding_length,  # The width of the embedding, and not of the image.
    }
    return Backbone(architecture, model.module, resize_settings)


def _load_timm(name: str) -> _LibraryModel:
    """Load a model from a folder that timm saved, or else by its name."""
    with needs_extra("vision", f"The model timm/{name}"):
        import timm
        from timm.data.transforms import str_to_pil_interp

    architecture: Json = {"kind": "timm", "name": name}
    config_file = Path(name, "config.json")
    if config_file.is_file():
        with explain_backbone_errors(f"timm/{name}"):
            module = timm.create_model(f"local-dir:{name}", pretrained=True, num_classes=0)
            folder_config = json.loads(config_file.read_bytes())
            architecture["name"] = folder_config["architecture"]
            architecture["arguments"] = folder_config.get("model_args", {})
            # Check now that a saved model can rebuild the network without the folder.
            rebuilt = timm_module(architecture["name"], architecture["arguments"])
            rebuilt.load_state_dict(module.state_dict())
    else:
        module = timm_module(name, pretrained=True)

    data_config = timm.data.resolve_model_data_config(module)
    transform = timm.data.create_transform(**data_config)
    resample = str_to_pil_interp(data_config["interpolation"])
    return _LibraryModel(architecture, module, transform, resample)


def _load_hugging_face(name: str) -> _LibraryModel:
    """Load a model and its image processor from the hub, or from a folder."""
    with needs_extra("vision", "A model from Hugging Face"):
        import torchvision  # noqa: F401 (image processors need it)
    with quiet_transformers("vision") as transformers, explain_backbone_errors(f"hf/{name}"):
        model, has_trained_pooler = load_model(transformers, name)
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    model = getattr(model, "vision_model", model)  # the image half of a model such as CLIP
    architecture: Json = {"kind": "hf", "config": model_config(model), "pooled": has_trained_pooler}

    def transform(image: Image.Image) -> Tensor:
        return processor(images=[image], return_tensors="pt")["pixel_values"][0]

    resample = getattr(processor, "resample", None)
    if resample is None:
        resample = Image.Resampling.BILINEAR
    module = HuggingFaceEncoder(model, has_trained_pooler)
    return _LibraryModel(architecture, module, transform, resample)


def _measure_embedding_length(
    module: nn.Module, model_name: str, height: int, width: int, remedy: str
) -> int:
    """Return the length of an embedding, from a test image of `height` × `width` pixels.

    The image is embedded twice, and an error is raised unless both give the same vector.
    `remedy` ends the error message if the image cannot be embedded at all.
    """
    try:
        image = torch.linspace(-1, 1, 3 * height * width).view(1, 3, height, width)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            first = module(image)
            second = module(image)
        _, embedding_length = first.shape
    except Exception as error:  # whatever a model raises for input that it does not take
        raise CalmixError(
            f"{model_name} cannot embed {width}×{height} pixels: {short_reason(error)}. {remedy}"
        ) from None
    if not torch.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True):
        raise CalmixError(
            f"{model_name} embeds the same image differently each time. Choose another model."
        )
    return embedding_length
