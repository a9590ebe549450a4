"""The check that an exported ONNX graph predicts the same as the Python model it was made from.

The graph is a second implementation, in torch, of what calmix computes in NumPy. A server would not
notice if the two disagreed. So before a graph is written, both predict the same synthetic rows, and
`largest_difference` measures how far apart their results are.
"""

from dataclasses import replace

import numpy as np
import onnxruntime

from calmix._export.graph import REGRESSION_OUTPUTS
from calmix._export.graph_inputs import GraphInputs
from calmix._models.predictions_encoder import PredictionsEncoder
from calmix._models.predictor import Predictor
from calmix._utils.arrays import Array

# The log level at which onnxruntime prints errors, but no warnings.
_ONNXRUNTIME_ERRORS_ONLY = 3


def largest_difference(
    graph: bytes, predictor: Predictor, inputs: GraphInputs, interval_level: float | None
) -> float:
    """Return the largest difference: in probability, or for a regression, in predicted stds.

    Args:
        graph: The serialised ONNX graph.
        predictor: The Python model.
        inputs: The synthetic rows, in the form that each of the two takes.
        interval_level: The coverage of a regression's prediction intervals, or None for none.
    """
    graph_outputs = _run_graph(graph, inputs)
    if isinstance(predictor.encoder, PredictionsEncoder):
        # A calibrator may read columns of log-probabilities, but its graph takes probabilities. So
        # the predictor is told to expect no such columns, and can take the same rows as the graph.
        predictor = replace(predictor, encoder=replace(predictor.encoder, n_logprob_columns=0))
    rows = inputs.python_sample
    features = inputs.subgroup_features
    is_regression = predictor.classes is None
    if is_regression:
        frame = predictor.predict_frame(rows, features=features, level=interval_level)
        output_names = list(REGRESSION_OUTPUTS[: len(graph_outputs)])
        expected = frame[output_names].to_numpy().T  # (outputs, rows)
        # An interval's end may be infinite in both, and their difference would then be NaN.
        differences = np.where(expected == graph_outputs, 0, np.abs(expected - graph_outputs))
        return float(np.max(differences / frame["std"].to_numpy()))
    [probs] = graph_outputs
    if probs.ndim == 1:  # Only the predicted class's confidence is calibrated.
        expected = predictor.predict_frame(rows, features=features)["confidence"].to_numpy()
    else:
        expected = predictor.predict_proba(rows, features=features)
    return float(np.abs(probs - expected).max())


def _run_graph(graph: bytes, inputs: GraphInputs) -> list[Array]:
    """Run the graph in onnxruntime on the synthetic rows."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONNXRUNTIME_ERRORS_ONLY
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return session.run(None, {entry.name: entry.sample for entry in inputs.entries})
