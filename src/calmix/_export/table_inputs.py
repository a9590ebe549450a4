"""The inputs of an exported ONNX graph, for a model that was trained on a table.

Each column becomes one named input: floats for a number, seconds for a date, strings for a
category, and token ids for a text. An `_add_*` function declares that input, and returns the torch
function (table_features.py) that turns it into the model's features.

Each input also gets synthetic values, on which the export checks that the graph agrees with the
Python model. The two take some columns in different forms, so the values are kept twice: in
`GraphInput.sample` for the graph, and in `inputs.python_sample` for the Python model.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from calmix._export.graph_inputs import (
    NO_OOD_DETECTION,
    SAMPLE_ROWS,
    GraphInput,
    GraphInputs,
    add_date_input,
    add_string_input,
    sample_categories,
)
from calmix._export.precision import input_needs_float64
from calmix._export.table_features import category_encoder, encode_number, encode_text
from calmix._models.tables.columns import (
    Category,
    Date,
    FineTunedText,
    Number,
    TargetEncoding,
    Text,
)
from calmix._models.tables.encoder import TableEncoder
from calmix._utils.arrays import Array
from calmix._utils.text import missing_markers

# This fraction of the synthetic numbers is NaN, so that the check covers missing values.
_MISSING_FRACTION = 0.05
# The synthetic texts differ in length, so that the check covers padding.
_SAMPLE_TEXTS = ("", "a question", "the first of two rather longer sentences, with 3 marks in it!")

# A function from one input's tensor to its features, (rows, width).
_ColumnEncoder: TypeAlias = Callable[[Tensor], Tensor]


def table_inputs(encoder: TableEncoder, rng: np.random.Generator) -> GraphInputs:
    """Return one input for each column, with the function that encodes them all as features."""
    inputs = GraphInputs(entries=[], python_sample={}, limitations=[NO_OOD_DETECTION])
    schema = encoder.schema  # how each column was encoded in training
    # A category with many values also has a `TargetEncoding`, directly after it in the schema.
    # Both read the same column, so they share one input.
    target_encodings = {column.name: column for column in schema.of_kind(TargetEncoding)}
    column_encoders = []  # each with the index of the input that it reads
    for column in schema.columns:
        if isinstance(column, Date):
            encode = _add_date(inputs, column, rng)
        elif isinstance(column, Number):
            encode = _add_number(inputs, column, rng)
        elif isinstance(column, Category):
            target_encoding = target_encodings.get(column.name)
            encode = _add_category(inputs, column, target_encoding, encoder.na, rng)
        elif isinstance(column, FineTunedText):  # It shares the input of the column's `Text`.
            assert encoder.fine_tuned_embedder is not None
            encode = _text_encoder(inputs, column, encoder.fine_tuned_embedder.network)
        elif isinstance(column, Text):
            encode = _add_text(inputs, column, encoder)
        else:
            assert isinstance(column, TargetEncoding), f"{type(column)} has no torch version."
            continue
        input_names = [entry.name for entry in inputs.entries]
        column_encoders.append((encode, input_names.index(column.name)))
    inputs.encode = partial(_encode_columns, column_encoders)
    return inputs


def _encode_columns(
    column_encoders: Sequence[tuple[_ColumnEncoder, int]], tensors: Sequence[Tensor]
) -> Tensor:
    """Return all columns' features side by side, (rows, features)."""
    features = [encode(tensors[index]).float() for encode, index in column_encoders]
    return torch.cat(features, dim=1)


def _add_date(inputs: GraphInputs, column: Date, rng: np.random.Generator) -> _ColumnEncoder:
    """Add a date column as seconds since 1970."""
    seconds = _sample_numbers(column, rng)
    inputs.python_sample[column.name] = add_date_input(inputs, column.name, seconds)
    return partial(encode_number, column)


def _add_number(inputs: GraphInputs, column: Number, rng: np.random.Generator) -> _ColumnEncoder:
    """Add a numeric column, as float32 if that is precise enough, and otherwise as float64."""
    sample = _sample_numbers(column, rng)
    if not input_needs_float64(column):
        sample = sample.astype(np.float32)
    # The sample starts with the column's markers, such as -999.9 for a missing value. The Python
    # model compares those exactly, so it gets them without the rounding to float32.
    n_markers = len(column.markers)
    inputs.python_sample[column.name] = np.concatenate([column.markers, sample[n_markers:]])
    description = f"{sample.dtype} (rows), with NaN for missing"
    inputs.entries.append(GraphInput(column.name, description, sample))
    inputs.add_limitation(
        "It parses no text such as 1,250 € or 1:30:00. Pass numbers, and durations in seconds."
    )
    return partial(encode_number, column)


def _sample_numbers(column: Number, rng: np.random.Generator) -> Array:
    """Draw values with the column's centre and spread, and some NaNs.

    The first values are the column's markers: numbers that stand for missing, such as -999.
    """
    is_missing = rng.random(SAMPLE_ROWS) < _MISSING_FRACTION
    sample = np.where(is_missing, np.nan, rng.normal(column.centre, column.scale, SAMPLE_ROWS))
    sample[: len(column.markers)] = column.markers
    return sample


def _add_category(
    inputs: GraphInputs,
    column: Category,
    target_encoding: TargetEncoding | None,
    na_values: tuple[str, ...],
    rng: np.random.Generator,
) -> _ColumnEncoder:
    """Add a categorical column as strings, which the graph maps to integer codes.

    `na_values` are the user's own words for a missing value.
    """
    # `category_encoder` expects the codes in this order: frequent, rare, unknown, missing.
    frequent_categories = column.levels
    rare_categories = target_encoding.levels if target_encoding else ()
    categories = [*frequent_categories, *rare_categories]
    codes = {category: code for code, category in enumerate(categories)}
    unknown_code = len(categories)
    missing_code = unknown_code + 1
    codes |= dict.fromkeys(missing_markers(na_values), missing_code)
    sample = sample_categories(categories, rng)
    inputs.python_sample[column.name] = sample
    add_string_input(inputs, column.name, sample, codes, unknown_code)
    return category_encoder(column, target_encoding)


def _add_text(inputs: GraphInputs, column: Text, encoder: TableEncoder) -> _ColumnEncoder:
    """Add a text column as token ids. The server must tokenize, so the tokenizer is saved too."""
    embedder = encoder.embedder  # the frozen pretrained text model, with its tokenizer
    assert embedder is not None
    # Each batch has the positions of its texts, and their token ids, (texts, tokens).
    batches = list(embedder.batches(_SAMPLE_TEXTS))
    width = max(token_ids.shape[1] for _, token_ids, _ in batches)
    padded_ids = np.full((len(_SAMPLE_TEXTS), width), -1)
    for text_indices, token_ids, _ in batches:
        padded_ids[text_indices, : token_ids.shape[1]] = token_ids
    # `np.resize` repeats the few texts until they fill all the rows.
    inputs.python_sample[column.name] = np.resize(np.array(_SAMPLE_TEXTS, object), SAMPLE_ROWS)
    sample = np.resize(padded_ids, (SAMPLE_ROWS, width))
    description = "int64 (rows, tokens): token ids, padded with -1"
    inputs.entries.append(GraphInput(column.name, description, sample, has_token_axis=True))

    architecture = embedder.architecture
    inputs.add_limitation(
        _tokenizing_instructions(
            max_tokens=architecture["tokens"],
            needs_lower_case=architecture["lower"],
            prompt=architecture["prompt"],
        )
    )
    inputs.metadata["tokenizer"] = embedder.tokenizer_json
    return _text_encoder(inputs, column, embedder.network)


def _text_encoder(inputs: GraphInputs, column: Text, network: nn.Module) -> _ColumnEncoder:
    """Add a network to the graph, and return the function that embeds a text column with it."""
    if network not in inputs.networks:  # All text columns share it.
        inputs.networks = [*inputs.networks, network]
    return partial(encode_text, network, column)


def _tokenizing_instructions(max_tokens: int, needs_lower_case: bool, prompt: str) -> str:
    """Return the sentences that tell the user how to turn a text into token ids for the graph."""
    instructions = (
        f"It holds no tokenizer. Pass each text's token ids, at most {max_tokens}, "
        "from the tokenizer whose JSON is in the metadata. tokenizers.Tokenizer.from_str opens it."
    )
    if needs_lower_case:
        instructions += " Put each text in lower case first."
    if prompt:
        instructions += f" Start each with {prompt!r}."
    return instructions
