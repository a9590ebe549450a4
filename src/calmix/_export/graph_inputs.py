"""The description of the inputs of an exported ONNX graph.

`inputs.py` fills in a `GraphInputs`, and `graph.py` builds the graph from it.
Each input comes with synthetic values, on which the graph is traced and then checked against the
*predictor*, the Python model that it reproduces. The values are therefore kept in two forms:

- `GraphInput.sample` is for the graph. A date, for example, is a number of seconds.
- `GraphInputs.python_sample` is for the predictor. There, the same date is "2020-01-31T00:00:00".

Dates and categories occur both as a table's columns and as the features of multicalibration, so
the functions that add them are here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from calmix._utils.arrays import Array

# The export is checked on this many synthetic rows.
SAMPLE_ROWS = 200
# Synthetic dates stay between these times in seconds, which are in 1906 and 2191.
_SAMPLE_SECONDS = (-2e9, 7e9)
# Standard deviations outside this range are too near the limits of float32.
MIN_FLOAT32_SCALE = 1e-30
MAX_FLOAT32_SCALE = 1e30
# A regression's outputs need float64 if a mean is over this many stds from zero. Below that, their
# rounding is well within the tolerance of the export's check.
_MAX_FLOAT32_OUTPUT_OFFSET = 250

# The descriptions of two kinds of input, as the user reads them.
_SECONDS = "float64 (rows): seconds since 1970-01-01 UTC, or NaN"
_STRINGS = 'string (rows), with "" for missing'
# Limitations are shown to the user, and "It" in each of them means the graph. This one applies to
# every model that calmix trained. OOD stands for out-of-distribution.
NO_OOD_DETECTION = (
    "It detects neither out-of-distribution rows nor drift. For those, use calmix predict."
)


@dataclass(frozen=True)
class GraphInput:
    """One named input of the graph.

    Attributes:
        name: Its name.
        description: Its type, shape and content, for the user.
        sample: Its synthetic values.
        code_by_string: For an input of strings, the integer code that torch gets for each one.
        unknown_code: The code for any other string.
        has_token_axis: Whether it has a second axis, of token ids, that may have any length.
    """

    name: str
    description: str
    sample: Array
    code_by_string: dict[str, int] | None = None
    unknown_code: int = -1
    has_token_axis: bool = False


@dataclass
class GraphInputs:
    """All the inputs of a graph, and how they are encoded.

    Attributes:
        entries: The inputs, in order.
        python_sample: Their synthetic values, as `Predictor.predict` takes them: an array, or a
            dict of columns.
        encode: The torch function from the inputs' tensors to the model's features. The default
            passes the tensors on as a list.
        limitations: Sentences on what `calmix predict` does and the graph does not.
        networks: The networks that `encode` calls.
        metadata: Further text to store in the ONNX file.
        needs_float64_outputs: Whether float32 is too coarse for a regression's outputs.
        subgroup_features: The synthetic values, by name, of the columns that multicalibration uses
            to correct predictions within subgroups. None if there is no multicalibration.
    """

    entries: list[GraphInput]
    python_sample: Any
    encode: Callable[[Sequence[Tensor]], Any] = list
    limitations: list[str] = field(default_factory=list)
    networks: list[nn.Module] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    needs_float64_outputs: bool = False
    subgroup_features: dict[str, Any] | None = None

    def add_limitation(self, sentence: str) -> None:
        """Record a limitation of the graph, unless it is already listed."""
        if sentence not in self.limitations:
            self.limitations.append(sentence)


def outputs_need_float64(mean: Array, std: Array) -> bool:
    """Return whether float32 would round a regression's outputs too coarsely."""
    is_far_from_zero = np.max(np.abs(mean) / std) > _MAX_FLOAT32_OUTPUT_OFFSET
    is_scale_safe = std.min() > MIN_FLOAT32_SCALE and std.max() < MAX_FLOAT32_SCALE
    return bool(is_far_from_zero or not is_scale_safe)


def add_date_input(inputs: GraphInputs, name: str, sample: Array) -> list[str | None]:
    """Add an input of seconds, and return its sample as the dates that the predictor takes."""
    seconds = sample.clip(*_SAMPLE_SECONDS).round()
    inputs.entries.append(GraphInput(name, _SECONDS, seconds))
    inputs.add_limitation("It parses no dates. Pass each as seconds since 1970-01-01 UTC.")
    return [None if np.isnan(time) else str(np.datetime64(int(time), "s")) for time in seconds]


def sample_categories(categories: Sequence[str], rng: np.random.Generator) -> Array:
    """Return a synthetic column of the categories, with missing values and an unknown category."""
    return rng.choice(np.array([*categories, "", "a level never seen"], object), SAMPLE_ROWS)


def add_string_input(
    inputs: GraphInputs, name: str, sample: Array, code_by_string: dict[str, int], unknown_code: int
) -> None:
    """Add an input of strings, which the graph converts to integer codes."""
    inputs.entries.append(GraphInput(name, _STRINGS, sample, code_by_string, unknown_code))
    inputs.add_limitation(
        "A category must be spelled exactly as in training. Any other string counts as a new level."
    )
