"""Read how a text encoder is meant to be used, from the files of sentence-transformers.

Most published encoders come with that library's JSON files. They say how to pool the tokens, how
long a text may be, and what to put before it. Ignoring them would give other embeddings than the
authors intended. A model that has no such files gets the mean of its tokens.

    modules.json                       The layers, such as Transformer, Pooling and Normalize.
    1_Pooling/config.json              The kinds of pooling.
    sentence_bert_config.json          The most tokens, and whether to lower-case the texts.
    config_sentence_transformers.json  The prompts.

A setting that calmix does not follow causes a warning.
"""

import json
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict

from calmix._utils.errors import CalmixError
from calmix._utils.files import Json
from calmix._utils.messages import quote
from calmix._utils.notes import warn

_SUPPORTED_LAYERS = {"Transformer", "Pooling", "Normalize"}

# A pooling's config.json either names its modes, or has one of these boolean keys for each mode.
# They are in the order in which sentence-transformers concatenates the results.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


class EncoderConfig(TypedDict):
    """The settings of a text encoder. A saved model holds these keys in its JSON."""

    pooling: list[str]  # the names of the poolings, such as ["mean"]
    normalize: bool  # whether to scale embeddings to unit length
    tokens: int  # the most tokens in a text
    lower: bool  # whether to lower-case texts
    prompt: str  # what to put before each text, such as "query: "


def read_encoder_config(
    transformers: ModuleType, model_name: str, default_max_tokens: int
) -> EncoderConfig:
    """Read the files of a model on the hub or in a folder, and warn of unsupported settings."""

    def read_json(file: str, required: bool = False) -> Any:
        """Return a file's content, or an empty dict if it is missing and not required."""
        path = transformers.utils.cached_file(
            model_name, file, _raise_exceptions_for_missing_entries=False
        )
        if path:
            return json.loads(Path(path).read_bytes())
        if required:
            raise CalmixError(
                f"The text encoder's modules.json names {quote(file)}, which is missing. "
                "Restore it."
            )
        return {}

    folder_by_layer = {}  # such as {"Pooling": "1_Pooling"}
    for layer in read_json("modules.json"):
        class_name = layer["type"].rpartition(".")[2]  # of "sentence_transformers.models.Pooling"
        folder_by_layer[class_name] = layer["path"]
    _warn_of_unsupported_layers(folder_by_layer)

    pooling: Json = {}
    if "Pooling" in folder_by_layer:
        pooling = read_json(f"{folder_by_layer['Pooling']}/config.json", required=True)
    tokenization: Json = {}
    prompting: Json = {}
    if folder_by_layer:  # Without modules.json, the model is not one of sentence-transformers.
        tokenization = read_json("sentence_bert_config.json")
        prompting = read_json("config_sentence_transformers.json")
    prompt_by_name = prompting.get("prompts", {})
    prompt = prompt_by_name.get(prompting.get("default_prompt_name"), "")
    if prompt and not pooling.get("include_prompt", True):
        warn(
            f"The text encoder is meant to leave its prompt {quote(prompt)} out of the pooling. "
            "calmix pools all tokens, so its embeddings differ from those of sentence-transformers."
        )
    return EncoderConfig(
        pooling=_pooling_modes(pooling),
        normalize="Normalize" in folder_by_layer,
        tokens=tokenization.get("max_seq_length") or default_max_tokens,
        lower=bool(tokenization.get("do_lower_case")),
        prompt=prompt,
    )


def _warn_of_unsupported_layers(folder_by_layer: dict[str, str]) -> None:
    """Warn of layers that calmix leaves out, and of a transformer in a subfolder."""
    unsupported = sorted(folder_by_layer.keys() - _SUPPORTED_LAYERS)
    if unsupported:
        warn(
            f"The text encoder's {' and '.join(unsupported)} layer is left out: "
            "calmix trains on the pooled embeddings that come before it."
        )
    transformer_folder = folder_by_layer.get("Transformer", "")  # such as "0_Transformer"
    if transformer_folder not in ("", "."):
        warn(
            f"The text encoder's modules.json puts its transformer in {quote(transformer_folder)}, "
            "but calmix uses the one in the top folder. If they differ, copy that subfolder's "
            "files to the top folder."
        )


def _pooling_modes(config: Json) -> list[str]:
    """Return the names of the poolings, which a configuration gives by name or by flags."""
    named = config.get("pooling_mode")
    if named:
        return [named] if isinstance(named, str) else list(named)
    flagged = [mode for mode, flag in _POOLING_FLAGS.items() if config.get(flag)]
    return flagged or ["mean"]
