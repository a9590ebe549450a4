"""The description that an exported ONNX file carries, for whoever serves it.

A server that has only the file must know what to feed it, what comes out, and how to act on that.
So the file's metadata lists the inputs, the outputs, the classes and the graph's limitations. It
also holds the thresholds, fitted on the calibration set, for abstaining and for prediction sets.
Each value is a string, so lists and dicts are stored as JSON.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from calmix._audit.decisions import CONFORMAL_LEVELS, ERROR_RATES
from calmix._export.graph_inputs import GraphInputs
from calmix._models.postprocessor import PostProcessor
from calmix._models.predictor import Predictor
from calmix._utils.files import Json
from calmix._version import __version__

# The metadata key that holds calmix's version, and so marks a graph as calmix's own.
_VERSION_KEY = "calmix"


@dataclass(frozen=True)
class GraphDescription:
    """A description of a graph's inputs and outputs. Each field is also a key of its metadata.

    Attributes:
        task: "classification" or "regression".
        classes: The names of the columns of probabilities.
        outputs: The names of the outputs.
        inputs: What each input holds, by its name.
        limits: What the graph does not do, though `calmix predict` does.
        thresholds: The thresholds that a server needs for abstention and prediction sets.
    """

    task: str
    classes: list[str] | None
    outputs: list[str]
    inputs: dict[str, str]
    limits: list[str]
    thresholds: Json


def add_metadata(
    model: onnx.ModelProto, predictor: Predictor, inputs: GraphInputs, interval_level: float | None
) -> GraphDescription:
    """Store the description of a predictor's graph in `model`, and return that description."""
    description = GraphDescription(
        task=predictor.task,
        classes=predictor.classes,
        outputs=[output.name for output in model.graph.output],
        inputs={entry.name: entry.description for entry in inputs.entries},
        limits=inputs.limitations,
        thresholds=_thresholds_json(predictor.postprocessor, interval_level),
    )
    metadata = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in asdict(description).items()
    }
    onnx.helper.set_model_props(model, metadata | inputs.metadata | {_VERSION_KEY: __version__})
    return description


def _thresholds_json(postprocessor: PostProcessor, interval_level: float | None) -> Json:
    """Return the thresholds that a server can apply to the graph's outputs.

    "abstain" maps an error rate to the least confidence at which to answer. "conformal" maps a
    level to the least probability at which a class joins a prediction set. "positive" names the
    class whose risk is acted on, and "level" is the coverage of a regression's intervals.
    """
    task = postprocessor.task
    statistics = postprocessor.calibration_statistics  # saved from the calibration set, or None
    result: Json = {"positive": None}
    if task.classes and task.positive is not None:
        result["positive"] = task.classes[task.positive]
    if statistics and statistics.has_risk_curve:  # the error rate at each confidence
        result["abstain"] = {f"{rate:g}": statistics.abstention(rate) for rate in ERROR_RATES}
    if statistics and task.classes and statistics.has_conformal_scores:
        # A class's conformal score is minus its probability. So a cut-off of -0.2 on the score
        # admits the classes with a probability of at least 0.2.
        result["conformal"] = {
            f"{level:g}": max(0.0, -statistics.conformal(level)) for level in CONFORMAL_LEVELS
        }
    if interval_level:
        result["level"] = interval_level
    return result


def is_calmix_graph(path: Path) -> bool:
    """Return whether calmix exported this file, which may then be replaced without `overwrite`."""
    try:
        model = onnx.load(path, load_external_data=False)
    except (OSError, DecodeError):
        return False
    return any(entry.key == _VERSION_KEY for entry in model.metadata_props)
