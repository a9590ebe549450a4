"""Load Hugging Face models, and save and restore them, without running any code of theirs.

Image and text models share these functions. Training gets a model from `load_model`, and saves its
`model_config` and `model_weights`. `restore_model` rebuilds it from those, with no download.
The last few functions word the error messages about a model, and its name in a report.

transformers is an optional dependency. Several functions take `pip_extra`, "vision" or "text",
which is the extra of calmix that the user is told to install if it is missing.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import safetensors.numpy
import torch

from calmix._utils.errors import CalmixError, needs_extra
from calmix._utils.files import Json, Tensors
from calmix._utils.messages import option, quote

# Configuration keys with these endings could make transformers fetch or run something.
_UNSAFE_SUFFIXES = (
    "auto_map",
    "_name_or_path",
    "_implementation",
    "use_pretrained_backbone",
    "quantization_config",
)
# Configuration keys with these endings are of no use to a model without its head.
_UNUSED_SUFFIXES = ("_internal", "id2label", "label2id")
# Another library's error message is cut to this many characters.
_MAX_REASON_LENGTH = 300


def load_model(transformers: ModuleType, name: str) -> tuple[Any, bool]:
    """Load a model without its head, from the hub or from a folder.

    Returns:
        The model, and `has_trained_pooler`. That is False only if the model has a pooling layer
        whose weights are missing from its files, and so are random.
    """
    config, _ = transformers.PretrainedConfig.get_config_dict(name)
    has_own_code = bool(config.get("auto_map"))  # This key names Python files in the repository.
    if has_own_code and config.get("model_type") not in transformers.CONFIG_MAPPING:
        # transformers has no class of its own for this model either.
        raise CalmixError(
            f"hf/{name} needs code of its own, which calmix never runs. Choose another model."
        )
    model, loading_info = transformers.AutoModel.from_pretrained(
        name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
    )
    missing = loading_info["missing_keys"]
    # A classifier's files often have no pooler, which the embedding can do without.
    missing_outside_pooler = [key for key in missing if "pooler" not in key]
    if missing_outside_pooler:
        raise CalmixError(
            f"hf/{name} lacks weights, such as {quote(min(missing_outside_pooler))}. Choose "
            "another model."
        )
    has_trained_pooler = not missing
    return model, has_trained_pooler


def model_config(model: Any) -> Json:
    """Return a model's whole configuration, in a form that is safe to save and load."""
    return _safe_config(json.loads(model.config.to_json_string(use_diff=False)))


def model_weights(model: Any, pip_extra: str) -> Tensors:
    """Return a model's weights under the names that its files use.

    Every release of transformers can read the names in a checkpoint file, whereas the names in
    `state_dict()` change between releases. So the model is saved to a folder and read back.
    """
    weights: Tensors = {}
    with tempfile.TemporaryDirectory() as folder, quiet_transformers(pip_extra):
        model.save_pretrained(folder)
        for file in Path(folder).glob("*.safetensors"):
            weights |= safetensors.numpy.load(file.read_bytes())
    return weights


def restore_model(config: Json, weights: Tensors, pip_extra: str) -> Any:
    """Rebuild a saved model with no download, from a class in transformers' own table."""
    state = {name: torch.tensor(array) for name, array in weights.items()}
    with quiet_transformers(pip_extra) as transformers:
        parsed_config = transformers.AutoConfig.for_model(**_safe_config(config))
        model_class = transformers.MODEL_MAPPING[type(parsed_config)]
        model, loading_info = model_class.from_pretrained(
            pretrained_model_name_or_path=None,
            config=parsed_config,
            state_dict=state,
            output_loading_info=True,
            dtype=torch.float32,
        )
    missing = loading_info["missing_keys"]
    if missing:
        # The loader of saved models puts this fragment into a sentence about the damaged model.
        raise CalmixError(f"its backbone lacks the weight {quote(min(missing))}")
    return model


def _safe_config(config: Json) -> Json:
    """Return a configuration without its unsafe and unused keys, also in nested dicts."""
    return {
        key: _safe_config(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.endswith(_UNSAFE_SUFFIXES + _UNUSED_SUFFIXES)
    }


@contextmanager
def quiet_transformers(pip_extra: str) -> Iterator[ModuleType]:
    """Import and yield transformers, without its progress bars and its notes on unused weights."""
    with needs_extra(pip_extra, "A model from Hugging Face"):
        import transformers

    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


@contextmanager
def explain_load_errors(model_name: str, further_advice: str = "") -> Iterator[None]:
    """Turn any failure to load "hf/NAME" or "timm/NAME" into a `CalmixError` with a remedy.

    `further_advice` is appended if a download fails, and so must start with a space.
    """
    try:
        yield
    except CalmixError:
        raise
    except Exception as error:  # the hub's client raises types of its own and of its HTTP library
        if _local_folder(model_name):
            raise CalmixError(
                f"Cannot load {model_name}: {short_reason(error)}. Give a folder that its library "
                "saved."
            ) from None
        raise CalmixError(
            f"Cannot download the weights of {model_name}: {short_reason(error)}. Check the name "
            f"and the network, or give a folder that holds them.{further_advice}"
        ) from None


def explain_backbone_errors(model_name: str) -> AbstractContextManager[None]:
    """Return `explain_load_errors` for an image model, which suggests training from scratch."""
    return explain_load_errors(model_name, f" {option('model', 'fastnet')} trains from scratch.")


def model_title(model_name: str) -> str:
    """Return "hf/NAME" or "timm/NAME" for a report. If NAME is a folder, its path is left out."""
    library, _, _ = model_name.partition("/")
    folder = _local_folder(model_name)
    return f"{library}/{folder.resolve().name}" if folder else model_name


def _local_folder(model_name: str) -> Path | None:
    """Return the NAME of "hf/NAME" or "timm/NAME" as a path, if it is an existing folder."""
    _, _, name = model_name.partition("/")
    folder = Path(os.path.expanduser(name))
    return folder if name and folder.is_dir() else None


def short_reason(error: Exception) -> str:
    """Return a library's error message on one short line, to be quoted in a sentence."""
    return " ".join(str(error).split())[:_MAX_REASON_LENGTH].rstrip(".")
