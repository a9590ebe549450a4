"""The description of the inputs of an exported ONNX graph.

`inputs.py` fills in a `GraphInputs`, and `graph.py` builds the graph from it.
Each input comes with synthetic values, on which the graph is traced and then checked against the
*predictor*, the Python model that it reproduces. The values are therefore kept in two forms:

- `GraphInput.sample` is for the graph. A date, for example, is a number of seconds.
- `GraphInputs.python_sample` is for the predictor. There, the same date is "2020-01-31T00:00:00".

The functions at the end add an input of dates or of categories. `table_inputs.py` and
`calibrator_inputs.py` both use them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from calmix._utils.arrays import Array

# The export is checked on this many synthetic rows.
SAMPLE_ROWS = 200
# Synthetic dates are random, and could fall outside the years that pandas' timestamps hold (1678 to
# 2261). So they are clipped to two round numbers of seconds since 1970, well inside those years.
_EARLIEST_SAMPLE_SECONDS = -2e9  # in 1906
_LATEST_SAMPLE_SECONDS = 7e9  # in 2191

# `calmix export` lists a graph's limitations for the user, in sentences such as these. There,
# "It detects" means "The graph detects". OOD stands for out-of-distribution.
NO_OOD_DETECTION = (
    "It detects neither out-of-distribution rows nor drift. For those, use calmix predict."
)
_NO_DATE_PARSING = "It parses no dates. Pass each as seconds since 1970-01-01 UTC."
_EXACT_CATEGORIES_ONLY = (
    "A category must be spelled exactly as in training. Any other string counts as a new level."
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
        needs_float64_outputs: Whether a regression's outputs are float64 (see `precision.py`).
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


def add_date_input(inputs: GraphInputs, name: str, sample: Array) -> list[str | None]:
    """Add an input of dates, whose synthetic values `sample` are in seconds since 1970.

    Returns:
        The same dates as text, for the predictor, with None where a date is missing.
    """
    seconds = sample.clip(_EARLIEST_SAMPLE_SECONDS, _LATEST_SAMPLE_SECONDS).round()
    description = "float64 (rows): seconds since 1970-01-01 UTC, or NaN"
    inputs.entries.append(GraphInput(name, description, seconds))
    inputs.add_limitation(_NO_DATE_PARSING)
    return [None if np.isnan(time) else str(np.datetime64(int(time), "s")) for time in seconds]


def sample_categories(categories: Sequence[str], rng: np.random.Generator) -> Array:
    """Return a synthetic column of the categories, with missing values and an unknown category."""
    return rng.choice(np.array([*categories, "", "a level never seen"], object), SAMPLE_ROWS)


def add_string_input(
    inputs: GraphInputs, name: str, sample: Array, code_by_string: dict[str, int], unknown_code: int
) -> None:
    """Add an input of strings, which the graph converts to integer codes."""
    description = 'string (rows), with "" for missing'
    inputs.entries.append(GraphInput(name, description, sample, code_by_string, unknown_code))
    inputs.add_limitation(_EXACT_CATEGORIES_ONLY)
