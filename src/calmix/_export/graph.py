"""Trace a model into an ONNX graph, and give that graph the inputs and outputs that users see.

torch's exporter traces the model's torch version (predictor_modules.py). The traced graph has
generated names, and cannot take strings. So `to_onnx` wraps it in one more node at each end:

    "age"    ── Identity ─────────────────────┐
                                              ├── traced graph ── Identity ── "probabilities"
    "region" ── LabelEncoder (string → code) ─┘

Every input and output accepts any number of rows.
"""

import onnx
import torch
from onnx import helper
from torch import nn

from calmix._export.graph_inputs import GraphInput, GraphInputs
from calmix._export.predictor_modules import predictor_module
from calmix._models.predictor import Predictor

# "low" and "high" are the ends of the prediction interval, and are left out if there is none.
REGRESSION_OUTPUTS = ("mean", "std", "low", "high")

# A prefix for the graph's inner names, so that none can clash with a column's name.
_INNER_PREFIX = "calmix/"

# The size of the batch that is traced. torch would treat a size of 0 or 1 as a constant, and the
# graph would then accept no other batch size.
_TRACED_ROWS = 3

# The ONNX operator set, and its version, that has `LabelEncoder`, which maps strings to integers.
_ML_DOMAIN = "ai.onnx.ml"
_ML_VERSION = 2


def to_onnx(
    predictor: Predictor, inputs: GraphInputs, interval_level: float | None
) -> onnx.ModelProto:
    """Return the graph that computes the predictor's calibrated outputs.

    Args:
        predictor: The saved model.
        inputs: The graph's inputs, with sample values to trace.
        interval_level: The coverage of a regression's prediction intervals, or None for none.
    """
    module = predictor_module(predictor, inputs, interval_level)
    model = _trace(module.eval(), inputs)
    onnx.compose.add_prefix(model, _INNER_PREFIX, inplace=True)
    graph = model.graph
    _remove_debug_information(graph)
    for traced_input, public_input in zip(graph.input, inputs.entries, strict=True):
        _name_input(graph, traced_input, public_input)
    model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_VERSION))

    names = _output_names(graph, is_classifier=bool(predictor.classes))
    for traced_output, name in zip(graph.output, names, strict=True):
        _name_output(graph, traced_output, name)
    return model


def _trace(module: nn.Module, inputs: GraphInputs) -> onnx.ModelProto:
    """Export the module with a small sample batch, whose size the graph leaves open."""
    samples = []
    dynamic_axes = []
    for graph_input in inputs.entries:
        if graph_input.code_by_string is None:
            samples.append(torch.tensor(graph_input.sample[:_TRACED_ROWS]))
        else:  # torch has no strings, so a category is traced as its integer code.
            samples.append(torch.zeros(_TRACED_ROWS, dtype=torch.int64))
        axes = (0, 1) if graph_input.has_token_axis else (0,)  # rows, and a text's tokens
        dynamic_axes.append(dict.fromkeys(axes, torch.export.Dim.DYNAMIC))
    with torch.no_grad():
        program = torch.onnx.export(
            module,
            (samples,),
            dynamic_shapes=(dynamic_axes,),
            dynamo=True,
            verbose=False,
            optimize=False,
        )
    assert program is not None
    return program.model_proto


def _remove_debug_information(graph: onnx.GraphProto) -> None:
    """Remove the inferred shapes, and the stack traces, which hold this machine's paths."""
    del graph.value_info[:]
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        element.ClearField("metadata_props")


def _name_input(
    graph: onnx.GraphProto, traced_input: onnx.ValueInfoProto, public_input: GraphInput
) -> None:
    """Give an input its public name, with a node that feeds the traced graph from it.

    For a category, that node looks each string up, and passes on its integer code.
    """
    if public_input.code_by_string is None:
        node = helper.make_node("Identity", [public_input.name], [traced_input.name])
    else:
        node = helper.make_node(
            "LabelEncoder",
            [public_input.name],
            [traced_input.name],
            domain=_ML_DOMAIN,
            default_int64=public_input.unknown_code,
            keys_strings=list(public_input.code_by_string),
            values_int64s=list(public_input.code_by_string.values()),
        )
        traced_input.type.tensor_type.elem_type = onnx.TensorProto.STRING
    graph.node.insert(0, node)
    traced_input.name = public_input.name
    _name_axis(traced_input, 0, "rows")
    if public_input.has_token_axis:
        _name_axis(traced_input, 1, f"{public_input.name} tokens")


def _name_output(graph: onnx.GraphProto, traced_output: onnx.ValueInfoProto, name: str) -> None:
    """Give an output its public name, with a node that passes the traced value on."""
    graph.node.append(helper.make_node("Identity", [traced_output.name], [name]))
    traced_output.name = name
    _name_axis(traced_output, 0, "rows")


def _name_axis(tensor: onnx.ValueInfoProto, axis: int, name: str) -> None:
    """Name an axis of an input or an output. In ONNX, a named axis may have any length."""
    _shape(tensor).dim[axis].dim_param = name


def _shape(tensor: onnx.ValueInfoProto) -> onnx.TensorShapeProto:
    return tensor.type.tensor_type.shape


def _output_names(graph: onnx.GraphProto, is_classifier: bool) -> list[str]:
    """Return the outputs' names. If an input is called "mean", say, they get a prefix."""
    if not is_classifier:
        names = list(REGRESSION_OUTPUTS[: len(graph.output)])
    elif len(_shape(graph.output[0]).dim) == 1:  # one value per row, not one per class
        names = ["confidence"]
    else:
        names = ["probabilities"]
    input_names = {value.name for value in graph.input}
    while input_names.intersection(names):
        names = [f"calibrated_{name}" for name in names]
    return names
