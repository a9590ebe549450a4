"""Embed texts with a pretrained transformer.

This turns each text in a table's column into one vector, which then serves as features:

    embedder = TextEmbedder.load("sentence-transformers/all-MiniLM-L6-v2")
    for batch in embedder.batches(texts):
        embeddings[batch.positions] = embedder(batch.token_ids)

An embedder's `architecture` and `weights` are saved with the model, and the constructor rebuilds it
from those with no download. In shapes, B is the number of texts in a batch, and T of tokens.
"""

import json
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from calmix._models.networks.devices import best_device, without_tf32
from calmix._models.networks.pooling import PooledEncoder, encoder_of, pad_token_ids
from calmix._models.networks.pretrained import (
    explain_load_errors,
    load_model,
    model_config,
    model_title,
    model_weights,
    quiet_transformers,
    restore_model,
)
from calmix._models.networks.sentence_transformers_config import read_encoder_config
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.files import Json, Tensors, add_prefix, strip_prefix
from calmix._utils.messages import option
from calmix._utils.validation import check_count

# A batch has at most this many tokens, padding included, unless it is a single text.
_BATCH_TOKENS = 1024
# Texts are truncated to this many tokens at most, unless the model's own files give a length.
_DEFAULT_MAX_TOKENS = 512
# A huge text is cut to this many characters per allowed token before it is tokenized, to save time.
# Tokens are far shorter on average, so this normally cuts only text that would be truncated anyway.
_MAX_TOKEN_CHARACTERS = 50
_TEXTS_TOKENIZED_AT_ONCE = 4096


class TokenBatch(NamedTuple):
    """Some texts of similar length."""

    positions: Array  # the index of each text among all the texts that were given
    token_ids: Array  # (B, T), padded with -1
    was_truncated: Array  # (B,), whether each text was too long for the encoder


class TextEmbedder:
    """A tokenizer and an encoder, whose weights never change. Fine-tuning trains a copy.

    Attributes:
        architecture: The encoder's "name", its "config" for transformers, and the keys of
            `EncoderConfig`, which say how to prepare the texts and pool their tokens.
        weights: The encoder's weights under the prefix "model", and under "tokenizer" the bytes of
            the tokenizer's JSON.
        network: The torch module that maps token ids to embeddings.
    """

    def __init__(self, architecture: Json, weights: Tensors) -> None:
        self.architecture = architecture
        self.weights = weights
        self.device = best_device()
        model = restore_model(architecture["config"], strip_prefix("model", weights), "text")
        network = PooledEncoder(
            model,
            poolings=architecture["pooling"],
            pad_token_id=architecture["config"].get("pad_token_id") or 0,
            normalize=architecture["normalize"],
        )
        self.network = network.eval().to(self.device)
        self._max_tokens = architecture["tokens"]
        check_count("The number of tokens", self._max_tokens)
        # This optional dependency comes with transformers, which `restore_model` has checked for.
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_buffer(weights["tokenizer"].tobytes())
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._max_tokens)

    @classmethod
    def load(cls, name: str) -> Self:
        """Load an encoder from the hub, or from a folder."""
        name = os.path.expanduser(name)
        with (
            torch.random.fork_rng(devices=[]),
            quiet_transformers("text") as transformers,
            explain_load_errors(f"hf/{name}"),
        ):
            # If the checkpoint lacks weights for the model's own pooling layer, they are random.
            # That layer is unused, but is saved. The seed makes every saved copy the same.
            torch.default_generator.manual_seed(0)
            model, _ = load_model(transformers, name)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            takes_text = model.main_input_name == "input_ids"
            has_fast_tokenizer = hasattr(tokenizer, "backend_tokenizer")
            if not (takes_text and has_fast_tokenizer):
                raise CalmixError(
                    f"{option('text_model', name)} is not a text encoder with a fast tokenizer. "
                    "Choose one."
                )

            max_positions = getattr(model.config, "max_position_embeddings", _DEFAULT_MAX_TOKENS)
            max_tokens = min(tokenizer.model_max_length, max_positions, _DEFAULT_MAX_TOKENS)
            architecture = {
                "name": model_title(f"hf/{name}").removeprefix("hf/"),
                "config": model_config(model),
                **read_encoder_config(transformers, name, max_tokens),
            }
            weights = add_prefix("model", model_weights(model, "text"))
            tokenizer_json = tokenizer.backend_tokenizer.to_str()
            weights["tokenizer"] = np.frombuffer(tokenizer_json.encode(), np.uint8)
            return cls(architecture, weights)

    def with_network(self, network: PooledEncoder) -> "TextEmbedder":
        """Return an embedder with the weights of a fine-tuned copy of this one's `network`."""
        model = restore_model(
            self.architecture["config"], strip_prefix("model", self.weights), "text"
        )
        encoder_of(model).load_state_dict(network.model.state_dict())
        weights = self.weights | add_prefix("model", model_weights(model, "text"))
        return TextEmbedder(self.architecture, weights)

    def weights_changed_from(self, original: "TextEmbedder") -> Tensors:
        """Return the weights that fine-tuning has changed. The others need not be saved twice."""
        return {
            name: array
            for name, array in self.weights.items()
            if not np.array_equal(array, original.weights.get(name, ()))
        }

    def batches(self, texts: Sequence[str]) -> Iterator[TokenBatch]:
        """Yield tokenized texts from the longest down, so that they need little padding."""
        token_ids, was_truncated = self.tokenize(texts)
        longest_first = np.argsort([-len(ids) for ids in token_ids], kind="stable")
        start = 0
        while start < len(longest_first):
            max_length = len(token_ids[longest_first[start]])
            batch_size = max(1, _BATCH_TOKENS // max_length)
            positions = longest_first[start : start + batch_size]
            padded = pad_token_ids([token_ids[position] for position in positions])
            yield TokenBatch(positions, padded, was_truncated[positions])
            start += len(positions)

    def tokenize(self, texts: Sequence[str]) -> tuple[list[Array], Array]:
        """Return each text's token ids, and whether it was truncated."""
        max_characters = _MAX_TOKEN_CHARACTERS * self._max_tokens
        token_ids = []
        was_truncated = []
        for start in range(0, len(texts), _TEXTS_TOKENIZED_AT_ONCE):
            chunk = texts[start : start + _TEXTS_TOKENIZED_AT_ONCE]
            prompted = [self.architecture["prompt"] + text[:max_characters] for text in chunk]
            if self.architecture["lower"]:
                prompted = [text.lower() for text in prompted]
            for text, encoding in zip(chunk, self._tokenizer.encode_batch(prompted), strict=True):
                # An empty text may have no tokens at all, and the encoder needs one.
                token_ids.append(np.array(encoding.ids or [0], np.int32))
                was_truncated.append(len(text) > max_characters or bool(encoding.overflowing))
        return token_ids, np.array(was_truncated)

    @torch.no_grad()
    def __call__(self, token_ids: Array) -> Array:
        """Return float32 embeddings (B, width) for the token ids of one of the `batches`."""
        with without_tf32(self.device):  # Some encoders, such as ConvBERT, have convolutions.
            embeddings = self.network(torch.from_numpy(token_ids).to(self.device))
        return embeddings.cpu().numpy()

    def unknown_token_fraction(self, texts: Sequence[str]) -> float:
        """Return the fraction of the texts' tokens that are not in the tokenizer's vocabulary."""
        model = json.loads(self.tokenizer_json)["model"]
        # A Unigram (SentencePiece) tokenizer gives the unknown token's id, and the others its text.
        unknown_id = model.get("unk_id")
        if model.get("unk_token"):
            unknown_id = self._tokenizer.token_to_id(model["unk_token"])
        encodings = self._tokenizer.encode_batch(list(texts), add_special_tokens=False)
        token_ids = [token_id for encoding in encodings for token_id in encoding.ids]
        return token_ids.count(unknown_id) / len(token_ids) if token_ids else 0.0

    @property
    def tokenizer_json(self) -> str:
        """The whole tokenizer, in the JSON format of the library tokenizers."""
        return self._tokenizer.to_str()
